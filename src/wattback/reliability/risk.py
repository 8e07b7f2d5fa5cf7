"""The default predictor: the probability that a node begins a failure within a horizon.

    P = 1 - exp(-exp(level + weights · (x - mean x)))

The features x come from a Watch. Comparing nodes only with their peers of the same moment keeps
the weights apart from the fleet's level, which follows its recent rate. Both are fitted to
earlier forecasts whose outcome is known, so the result is calibrated on the site's own past.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from wattback.core.arrays import Flags, Floats
from wattback.reliability.record import Record
from wattback.reliability.watch import CAUSES, Watch, replay

ENOUGH_FAILURES = 10
# The penalty and memories were chosen on the first 60% of the five public traces.
PENALTY = 10.0
PRIOR = np.array([0.5 * (cause in {"record", "kind"}) for cause in CAUSES])
WEIGHTS_MEMORY = 0.3  # half-lives, as shares of the history so far
LEVEL_MEMORY = 0.1
_LESSON_FAILURES = 500
_SETTLED = 2e-3
_LESSONS, _LESSON_ROWS = 400, 400_000  # most past forecasts to learn from, and rows in them


@dataclass(frozen=True)
class Panel:
    """Forecast times by nodes. A pair is `known` if the node was watched to the outcome."""

    times: Floats
    horizon_s: float
    features: NDArray[np.float32]
    present: Flags
    known: Flags
    failed: Flags


@dataclass(frozen=True)
class RiskModel:
    weights: Floats
    level: float
    horizon_s: float

    def probability(self, features: NDArray[np.float32], horizon_s: float | None = None) -> Floats:
        """For centred features. Another horizon than the fitted one assumes a steady hazard."""
        stretch = (horizon_s or self.horizon_s) / self.horizon_s
        return np.asarray(-np.expm1(-stretch * np.exp(self.level + features @ self.weights)))

    def now(self, watch: Watch, present: Flags, horizon_s: float | None = None) -> Floats:
        return self.probability(centred(watch, present, self.horizon_s), horizon_s)


def centred(watch: Watch, present: Flags, horizon_s: float) -> NDArray[np.float32]:
    features = watch.features(horizon_s)
    if present.any():
        features[:, :-1] -= features[present, :-1].mean(axis=0)  # the last is the fleet's own
    return features


def panel(record: Record, times: Floats, horizon_s: float, learnt_s: float | None = None) -> Panel:
    """`learnt_s` is the horizon of the model that will read the features, if it is another."""
    present = (record.joined <= times[:, None]) & (times[:, None] < record.left)
    features = np.zeros((len(times), len(record), len(CAUSES)), np.float32)
    for i, watch in enumerate(replay(record, times)):
        features[i] = centred(watch, present[i], learnt_s or horizon_s)
    failed = record.failures_between(times, times + horizon_s) > 0
    known = present & (failed | (times[:, None] + horizon_s <= record.left))
    return Panel(times, horizon_s, features, present, known, failed)


def learnable_s(record: Record, horizon_s: float, failures: int) -> float:
    """The horizon to learn from: a longer one, if the lessons would catch too few failures."""
    apart_s = (record.until - record.since) / _most_lessons(record)
    return max(horizon_s, apart_s * min(1, _LESSON_FAILURES / max(1, failures)))


def _most_lessons(record: Record) -> int:
    return min(_LESSONS, max(20, _LESSON_ROWS // len(record)))


def lessons(record: Record, horizon_s: float) -> Panel:
    """Past forecasts to learn from, spread evenly over the record."""
    span_s = record.until - record.since
    count = min(_most_lessons(record), max(20, int(4 * span_s / horizon_s)))
    # The golden ratio keeps the times from falling on the same hour of each day.
    steps = np.arange(count) + np.arange(count) * 0.618 % 1 * 0.5
    return panel(record, record.since + steps / count * span_s, horizon_s)


def fit(past: Panel, now: float, start: RiskModel | None = None) -> RiskModel | None:
    """Learn from the forecasts whose horizon had passed by `now`; None if none failed."""
    done = int(np.searchsorted(past.times + past.horizon_s, now, "right"))
    rows = past.known[:done]
    failed = past.failed[:done][rows]
    if not failed.any():
        return None
    times, features = past.times[:done], past.features[:done][rows]
    lesson = np.repeat(np.arange(done), rows.sum(axis=1))
    span_s = now - times[0]
    # Forecasts that overlap tell the same story, and share one's weight.
    overlap = min(1.0, (past.times[1] - past.times[0]) / past.horizon_s)

    def fading(half_life: float) -> Floats:
        return np.asarray(overlap * 0.5 ** ((times[-1] - times) / (half_life * span_s)))[lesson]

    guess = np.append(start.weights if start else PRIOR, np.log(failed.mean()))
    design = np.column_stack([features, np.ones(len(features), np.float32)])
    penalty = np.append(np.full(len(PRIOR), PENALTY), 1e-3)
    # On a busy machine, BLAS's threads spin for one another, which is many times slower.
    with threadpool_limits(1, "blas"):
        prior = np.append(PRIOR, guess[-1])
        weights = _newton(design, 0.0, failed, fading(WEIGHTS_MEMORY), guess, prior, penalty)
        offset, level = features @ weights[:-1].astype(np.float32), weights[-1:]
        ones = design[:, -1:]
        level = _newton(ones, offset, failed, fading(LEVEL_MEMORY), level, level, np.ones(1))
    return RiskModel(weights[:-1], float(level[0]), past.horizon_s)


def _newton(
    design: NDArray[np.float32],
    offset: NDArray[np.float32] | float,
    failed: Flags,
    weight: Floats,
    guess: Floats,
    prior: Floats,
    penalty: Floats,
) -> Floats:
    """Fisher scoring for a complementary log-log regression with a ridge about `prior`."""

    def evaluate(estimate: Floats) -> tuple[float, Floats]:
        linear = (design @ estimate.astype(np.float32) + offset).astype(float)
        hazard = np.exp(linear.clip(-25, 25))
        likelihood = weight[failed] @ (np.log(-np.expm1(-hazard[failed])) + hazard[failed])
        return weight @ hazard - likelihood + penalty @ (estimate - prior) ** 2 / 2, hazard

    estimate = guess
    loss, hazard = evaluate(estimate)
    for _ in range(50):
        chance = -np.expm1(-hazard)
        score = (weight * hazard * (failed / chance - 1)).astype(np.float32)
        # Fisher's information vanishes where a failure is near certain, even if none came.
        information = weight * np.where(
            failed | (hazard < 1), hazard**2 * (1 - chance) / chance, hazard
        )
        curvature = (design.T * information.astype(np.float32)) @ design + np.diag(penalty)
        step = np.linalg.solve(curvature, score @ design - penalty * (estimate - prior))
        # A full step can overshoot far when a few nodes have most of the failures.
        while (tried := evaluate(estimate + step))[0] > loss and np.abs(step).max() > _SETTLED:
            step /= 2
        estimate, (loss, hazard) = estimate + step, tried
        if np.abs(step).max() <= _SETTLED:
            break
    return estimate
