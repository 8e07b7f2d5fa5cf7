"""How good probabilities of failure were. Arrays are forecast times by nodes."""

from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.core.ranges import Range

_DRAWS = 400  # of the block bootstrap
_BLOCKS = 40
_BINS = 500  # the bootstrap's AUC is taken from this many ranks of risk


@dataclass(frozen=True)
class Skill:
    """The scores of some probabilities p of failure, against the outcomes y (0 or 1).

    A score is None where it is undefined, as when no node failed.
    """

    auc: float | None  # the chance that a node that failed had a higher p than one that did not
    brier: float  # the mean of (p - y)²
    brier_skill: float | None  # 1 - brier / the Brier score of the training period's base rate
    top_tenth: float | None  # the share of failing nodes that were among the riskiest tenth
    intervals: dict[str, Range]  # 95%, by the block bootstrap


def skill(chance: Floats, failed: Flags, known: Flags, base_rate: float, seed: int) -> Skill:
    """Return the scores of the forecasts whose outcome is `known`, with their intervals."""
    blocks = _blocks(known.shape)[known]
    count = int(blocks.max()) + 1
    p, y = chance[known], failed[known]
    rank = np.unique(p, return_inverse=True)[1]
    coarse = rank * min(_BINS, int(rank.max()) + 1) // (int(rank.max()) + 1)

    def by_block(values: Floats | Flags) -> Floats:
        return np.bincount(blocks, values, count).astype(float)

    def histogram(rows: Flags) -> Floats:
        cells = np.bincount(blocks[rows] * _BINS + coarse[rows], minlength=count * _BINS)
        return cells.reshape(count, _BINS).astype(float)

    # The first draw is the sample itself.
    draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), _DRAWS)
    draws[0] = 1
    caught = in_top_tenth(chance, known)[known] * y
    with np.errstate(divide="ignore", invalid="ignore"):
        values = {
            "auc": _auc(draws @ histogram(y), draws @ histogram(~y)),
            "brier_skill": 1
            - draws @ by_block((p - y) ** 2) / (draws @ by_block((base_rate - y) ** 2)),
            "top_tenth": draws @ by_block(caught) / (draws @ by_block(y)),
        }
        exact = (np.bincount(rank, side)[None].astype(float) for side in (y, ~y))
        values["auc"][0] = _auc(*exact)[0]
    if known.sum(axis=1).max() < 10:
        values["top_tenth"][:] = np.nan
    usable = {
        name: drawn[np.isfinite(drawn)] for name, drawn in values.items() if np.isfinite(drawn[0])
    }
    return Skill(
        brier=float(np.mean((p - y) ** 2)),
        intervals={
            name: Range(*map(float, np.quantile(v, [0.025, 0.975]))) for name, v in usable.items()
        },
        **{name: float(usable[name][0]) if name in usable else None for name in values},
    )


def _blocks(shape: tuple[int, ...]) -> Ints:
    """Return each forecast's block for the bootstrap.

    A block is a run of forecast times, since failures come in bursts. With few times, the nodes are
    split into groups as well.
    """
    times, nodes = shape
    runs = min(times, _BLOCKS)
    groups = 1 if times >= 10 else min(nodes, _BLOCKS // runs)
    return np.asarray(
        (np.arange(times) * runs // times)[:, None] * groups + np.arange(nodes) % groups
    )


def _auc(failing: Floats, others: Floats) -> Floats:
    """Return the area under the ROC curve, for rows of counts in rising order of risk."""
    wins = (failing * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
    return np.asarray(wins / (failing.sum(axis=1) * others.sum(axis=1)))


def in_top_tenth(chance: Floats, known: Flags) -> Floats:
    """Return each node's chance of being among a forecast's riskiest tenth, with ties at random."""
    risk = np.where(known, chance, -1)
    tenth = known.sum(axis=1, keepdims=True) // 10
    edge = -np.take_along_axis(np.sort(-risk, axis=1), (tenth - 1).clip(0), axis=1)
    above, tied = risk > edge, risk == edge
    room = tenth - above.sum(axis=1, keepdims=True)
    return np.asarray(above + tied * room / tied.sum(axis=1, keepdims=True))


def calibration(chance: Floats, failed: Flags) -> list[dict[str, float]]:
    """Return the mean forecast and the observed share, in groups that narrow at high risk."""
    edges = np.unique(np.quantile(chance, [0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98]))
    group = np.searchsorted(edges, chance)
    return [
        {
            "forecast": float(chance[group == g].mean()),
            "observed": float(failed[group == g].mean()),
            "forecasts": int((group == g).sum()),
        }
        for g in np.unique(group)
    ]
