"""Scores each method by rolling origin: forecasts over the last 40%, each from its own past."""

from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from wattback.core import progress
from wattback.core.arrays import Floats, Ints
from wattback.core.ranges import TUNING_SHARE, Period
from wattback.core.units import SECOND_US, from_us
from wattback.reliability import paper, risk, scores
from wattback.reliability.record import OutageRecord
from wattback.reliability.result import Score

MAX_CELLS = 2_000_000  # nodes times steps; a longer record gives its latest part
_MAX_STEPS = 50_000
_STEPS_AHEAD = (12, 7, 4, 2, 1)  # steps to a horizon: the most that the limits allow is used
_REFITS = 12  # how often the default is fitted again within the scored period
# The sweeps of the paper's figure 7: Bayes' history as a share of all steps, and a pattern's steps.
_HISTORY_SHARES = (0.05, 0.1, 0.25, 0.5)
_PATTERN_LENGTHS = (1, 2, 4, paper.PATTERN_STEPS, 16)


class Backtest(NamedTuple):
    """Each method's scores over `period`, and the rows of the calibration and sweep tables."""

    scores: dict[str, Score]
    period: Period
    step_s: float
    calibration: list[dict[str, float]]
    sweeps: list[dict[str, object]]


def default_forecasts(record: OutageRecord, scored: risk.Panel, training_s: float) -> Floats | None:
    """Return the default's probabilities at the scored times, refitting it now and then.

    The result is None if no node had failed before the first of those times.
    """
    past, model = risk.training_data(record, training_s), None
    chance = np.zeros(scored.known.shape)
    for rows in np.array_split(np.arange(len(chance)), min(_REFITS, len(chance))):
        model = risk.fit(past, scored.times[rows[0]], model)
        if model is None:
            return None
        chance[rows] = model.probability(scored.features[rows], scored.horizon_s)
    return chance


def run(record: OutageRecord, horizon_s: float, tz: ZoneInfo, seed: int) -> Backtest | None:
    """Return the backtest, or None if the record is too short to train and score on.

    The baselines are the fleet's base rate in the training part, "same as now", and each node's own
    past rate, to which one forecast at the base rate is added as a prior.
    """
    max_steps = min(_MAX_STEPS, max(20, MAX_CELLS // len(record)))
    span_s = min(record.until - record.since, max_steps * horizon_s)
    training_count = int(TUNING_SHARE * span_s / horizon_s)
    scored_count = int((1 - TUNING_SHARE) * span_s / horizon_s + 1e-9)
    if training_count < 1 or scored_count < 1:
        return None
    split = record.until - (1 - TUNING_SHARE) * span_s
    ahead = next(n for n in _STEPS_AHEAD if n * span_s <= max_steps * horizon_s * 1.000001)
    times = split + np.arange(-training_count * ahead, scored_count * ahead + 1) * (
        horizon_s / ahead
    )
    at = np.arange(training_count, training_count + scored_count) * ahead

    progress.tell("Backtest: the default")
    earlier = int((record.failures.start <= split).sum())
    training_s = risk.training_horizon_s(record, horizon_s, earlier)
    scored = risk.panel(record, times[at], horizon_s, training_s)
    steps = paper.sample(record, times, ahead, tz)
    observed, failed = steps.present[: at[-1] : ahead], steps.fails[: at[-1] : ahead]
    if not scored.known.any() or not (failed & observed)[:training_count].any():
        return None
    base_rate = float(failed[:training_count][observed[:training_count]].mean())
    default = default_forecasts(record, scored, training_s)
    if default is None:
        return None

    def score(chances: Floats) -> Score:
        """Return the scores of a method's chances of each of `paper.LABELS`."""
        skill = scores.skill(chances[0], scored.failed, scored.known, base_rate, seed)
        accuracy = paper.accuracy(steps, at, scored.known, *(chances[1:] > 0.5))
        figures: dict[str, Any] = vars(skill) | accuracy
        return Score(**figures)

    def as_labels(chance: Floats) -> Floats:
        """Return the chances of `paper.LABELS` that follow from a chance of failing."""
        return np.array([chance, steps.up[at], steps.up[at] * (1 - chance)])

    progress.tell("Backtest: the paper's predictors")
    own_rate = (failed.cumsum(axis=0) + base_rate) / (observed.cumsum(axis=0) + 1)
    everywhere = np.ones(scored.known.shape)
    same = steps.up[at].astype(float)
    results = {
        "default": score(as_labels(default)),
        "base_rate": score(np.array([base_rate * everywhere, everywhere, everywhere])),
        "same_as_now": score(np.array([1 - same, same, same])),
        "own_rate": score(as_labels(own_rate[training_count - 1 :])),
        "nearest_neighbour": score(paper.nearest_neighbour(steps, at)),
    }
    histories = [max(ahead, round(share * len(times))) for share in _HISTORY_SHARES]
    by_history = [score(chances) for chances in paper.bayes(steps, at, [*histories, None])]
    by_length = [score(paper.pattern_matching(steps, at, n)) for n in _PATTERN_LENGTHS]
    results["bayes"] = by_history[-1]
    results["pattern_matching"] = by_length[_PATTERN_LENGTHS.index(paper.PATTERN_STEPS)]
    step_s = horizon_s / ahead
    return Backtest(
        scores=results,
        period=Period(*(from_us(int(time * SECOND_US), tz) for time in (split, times[-1]))),
        step_s=step_s,
        calibration=scores.calibration(default[scored.known], scored.failed[scored.known]),
        sweeps=_sweep("bayes", np.array([*histories, len(times)]), step_s, by_history)
        + _sweep("pattern_matching", np.array(_PATTERN_LENGTHS), step_s, by_length),
    )


def _sweep(method: str, steps: Ints, step_s: float, found: list[Score]) -> list[dict[str, object]]:
    return [
        {"method": method, "steps": int(count), "length_h": count * step_s / 3_600}
        | {name: value for name, value in vars(score).items() if name != "intervals"}
        for count, score in zip(steps, found, strict=True)
    ]
