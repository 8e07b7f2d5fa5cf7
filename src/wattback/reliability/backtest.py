"""Rolling origin: forecasts over the last 40% of a record, each from what came before it."""

from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from wattback.core import progress
from wattback.core.arrays import Floats, Ints
from wattback.core.ranges import TUNING_SHARE, Period
from wattback.core.units import SECOND_US, from_us
from wattback.reliability import paper, risk, scores
from wattback.reliability.record import Record
from wattback.reliability.result import Score

MAX_CELLS = 2_000_000  # nodes times steps; a longer record gives its latest part
_MAX_STEPS = 50_000
_STEPS_AHEAD = (12, 7, 4, 2, 1)
_REFITS = 12
_HISTORY_SHARES = (0.05, 0.1, 0.25, 0.5)
_PATTERN_LENGTHS = (1, 2, 4, paper.PATTERN_STEPS, 16)


class Backtest(NamedTuple):
    scores: dict[str, Score]
    period: Period
    step_s: float
    calibration: list[dict[str, float]]
    sweeps: list[dict[str, object]]


def default_chances(record: Record, scored: risk.Panel, learnt_s: float) -> Floats | None:
    """The default's forecasts, refitted now and then; None if nothing had failed to learn from."""
    past, model = risk.lessons(record, learnt_s), None
    chance = np.zeros(scored.known.shape)
    for rows in np.array_split(np.arange(len(chance)), min(_REFITS, len(chance))):
        model = risk.fit(past, scored.times[rows[0]], model)
        if model is None:
            return None
        chance[rows] = model.probability(scored.features[rows], scored.horizon_s)
    return chance


def run(record: Record, horizon_s: float, tz: ZoneInfo, seed: int) -> Backtest | None:
    """None if the record is too short to learn from and score on."""
    most_steps = min(_MAX_STEPS, max(20, MAX_CELLS // len(record)))
    span_s = min(record.until - record.since, most_steps * horizon_s)
    learning = int(TUNING_SHARE * span_s / horizon_s)
    scoring = int((1 - TUNING_SHARE) * span_s / horizon_s + 1e-9)
    if learning < 1 or scoring < 1:
        return None
    split = record.until - (1 - TUNING_SHARE) * span_s
    ahead = next(n for n in _STEPS_AHEAD if n * span_s <= most_steps * horizon_s * 1.000001)
    times = split + np.arange(-learning * ahead, scoring * ahead + 1) * (horizon_s / ahead)
    at = np.arange(learning, learning + scoring) * ahead

    progress.tell("Backtest: the default")
    earlier = int((record.failures.start <= split).sum())
    learnt_s = risk.learnable_s(record, horizon_s, earlier)
    scored = risk.panel(record, times[at], horizon_s, learnt_s)
    steps = paper.sample(record, times, ahead, tz)
    watched, failed = steps.present[: at[-1] : ahead], steps.fails[: at[-1] : ahead]
    if not scored.known.any() or not (failed & watched)[:learning].any():
        return None
    base_rate = float(failed[:learning][watched[:learning]].mean())
    default = default_chances(record, scored, learnt_s)
    if default is None:
        return None

    def score(chances: Floats) -> Score:
        skill = scores.skill(chances[0], scored.failed, scored.known, base_rate, seed)
        accuracy = paper.accuracy(steps, at, scored.known, *(chances[1:] > 0.5))
        figures: dict[str, Any] = vars(skill) | accuracy
        return Score(**figures)

    def as_labels(chance: Floats) -> Floats:
        return np.array([chance, steps.up[at], steps.up[at] * (1 - chance)])

    progress.tell("Backtest: the paper's predictors")
    own = (failed.cumsum(axis=0) + base_rate) / (watched.cumsum(axis=0) + 1)
    everywhere = np.ones(scored.known.shape)
    same = steps.up[at].astype(float)
    results = {
        "default": score(as_labels(default)),
        "base_rate": score(np.array([base_rate * everywhere, everywhere, everywhere])),
        "same_as_now": score(np.array([1 - same, same, same])),
        "own_rate": score(as_labels(own[learning - 1 :])),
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
