"""The default predictor, which is our own: the chance that a node fails within a horizon.

    P = 1 - exp(-exp(level + weights · (x - mean x)))

This is a complementary log-log regression, which is the proportional hazards model for an interval
of time. The features x come from a `FeatureTracker`. Comparing each node only with the others at
the same moment keeps the weights apart from the fleet's level, which follows its recent rate. Both
are fitted to earlier forecasts whose outcome is known, so the result is calibrated on the site's
own past. It cannot foresee a kind of failure that the site has not had.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from wattback.core.arrays import Flags, Floats
from wattback.reliability.features import FEATURE_GROUPS, FeatureTracker, track
from wattback.reliability.record import OutageRecord

MIN_FAILURES = 10  # a judgement: with fewer, nothing is predicted

# These four were chosen by trial on the first 60% of five public traces: LANL's systems 2, 18, 19
# and 20, and Google's machines of 2011.
_PENALTY = 10.0  # of the ridge, which pulls the weights toward PRIOR_WEIGHTS
PRIOR_WEIGHTS = np.array([0.5 if group in {"record", "kind"} else 0.0 for group in FEATURE_GROUPS])
_WEIGHTS_HALF_LIFE = 0.3  # of a past forecast's weight, as a share of the history so far
_LEVEL_HALF_LIFE = 0.1

# These bound the work of a fit.
_MIN_FORECASTS, _MAX_FORECASTS = 20, 400  # past times to train on
_MAX_ROWS = 400_000  # those times, multiplied by the nodes
_FORECASTS_PER_HORIZON = 4
_WANTED_FAILURES = 500  # within the horizons of those forecasts
_MAX_ITERATIONS = 50
_TOLERANCE = 2e-3  # a fit has converged once no weight moves by more


@dataclass(frozen=True)
class Panel:
    """Features and outcomes, with a row for each forecast time and a column for each node."""

    times: Floats
    horizon_s: float
    features: NDArray[np.float32]
    present: Flags  # whether the node was in the fleet
    known: Flags  # whether it was observed until it failed or the horizon ended
    failed: Flags  # whether a failure began within the horizon


@dataclass(frozen=True)
class RiskModel:
    """The fitted weights and level, for the horizon that they were trained on."""

    weights: Floats
    level: float
    horizon_s: float

    def probability(self, features: NDArray[np.float32], horizon_s: float | None = None) -> Floats:
        """Return the chance of a failure, from centred features.

        For another horizon than the fitted one, the hazard is taken to stay as it is.
        """
        stretch = (horizon_s or self.horizon_s) / self.horizon_s
        return np.asarray(-np.expm1(-stretch * np.exp(self.level + features @ self.weights)))

    def now(
        self, tracker: FeatureTracker, present: Flags, horizon_s: float | None = None
    ) -> Floats:
        """Return each node's chance of a failure, from the tracker's present state."""
        return self.probability(centred(tracker, present, self.horizon_s), horizon_s)


def centred(tracker: FeatureTracker, present: Flags, horizon_s: float) -> NDArray[np.float32]:
    """Return each node's features, less their means over the nodes that are present."""
    features = tracker.features(horizon_s)
    if present.any():
        features[:, :-1] -= features[present, :-1].mean(axis=0)  # the last is the fleet's own
    return features


def panel(
    record: OutageRecord, times: Floats, horizon_s: float, training_s: float | None = None
) -> Panel:
    """Return the features at each of the sorted times, and the failures that followed.

    `training_s` is the horizon of the model that will read the features, if that is another.
    """
    present = (record.joined <= times[:, None]) & (times[:, None] < record.left)
    features = np.zeros((len(times), len(record), len(FEATURE_GROUPS)), np.float32)
    for i, tracker in enumerate(track(record, times)):
        features[i] = centred(tracker, present[i], training_s or horizon_s)
    failed = record.failures_between(times, times + horizon_s) > 0
    known = present & (failed | (times[:, None] + horizon_s <= record.left))
    return Panel(times, horizon_s, features, present, known, failed)


def training_horizon_s(record: OutageRecord, horizon_s: float, failures: int) -> float:
    """Return the horizon to train on: a longer one, if the given one would see too few failures."""
    apart_s = (record.until - record.since) / _max_forecasts(record)
    return max(horizon_s, apart_s * min(1, _WANTED_FAILURES / max(1, failures)))


def _max_forecasts(record: OutageRecord) -> int:
    return min(_MAX_FORECASTS, max(_MIN_FORECASTS, _MAX_ROWS // len(record)))


def training_data(record: OutageRecord, horizon_s: float) -> Panel:
    """Return features and outcomes at past times that are spread evenly over the record."""
    span_s = record.until - record.since
    count = min(
        _max_forecasts(record),
        max(_MIN_FORECASTS, int(_FORECASTS_PER_HORIZON * span_s / horizon_s)),
    )
    # The golden ratio keeps the times from falling on the same hour of each day.
    steps = np.arange(count) + np.arange(count) * 0.618 % 1 * 0.5
    return panel(record, record.since + steps / count * span_s, horizon_s)


def fit(past: Panel, now: float, start: RiskModel | None = None) -> RiskModel | None:
    """Return the model fitted to the forecasts whose horizon had passed by `now`.

    Older forecasts weigh less. The level is then fitted again with a shorter half-life. `start` is
    only a first guess. The result is None if none of those forecasts saw a failure.
    """
    done = int(np.searchsorted(past.times + past.horizon_s, now, "right"))
    rows = past.known[:done]
    failed = past.failed[:done][rows]
    if not failed.any():
        return None
    times, features = past.times[:done], past.features[:done][rows]
    time_of_row = np.repeat(np.arange(done), rows.sum(axis=1))
    span_s = now - times[0]
    # Forecasts that overlap see the same failures, so they share the weight of one.
    overlap = min(1.0, (past.times[1] - past.times[0]) / past.horizon_s)

    def fading(half_life: float) -> Floats:
        return np.asarray(overlap * 0.5 ** ((times[-1] - times) / (half_life * span_s)))[
            time_of_row
        ]

    guess = np.append(start.weights if start else PRIOR_WEIGHTS, np.log(failed.mean()))
    design = np.column_stack([features, np.ones(len(features), np.float32)])
    penalty = np.append(np.full(len(PRIOR_WEIGHTS), _PENALTY), 1e-3)
    # On a busy machine, BLAS's threads spin for one another, which is many times slower.
    with threadpool_limits(1, "blas"):
        prior = np.append(PRIOR_WEIGHTS, guess[-1])
        weights = _newton(design, 0.0, failed, fading(_WEIGHTS_HALF_LIFE), guess, prior, penalty)
        offset, level = features @ weights[:-1].astype(np.float32), weights[-1:]
        ones = design[:, -1:]
        level = _newton(ones, offset, failed, fading(_LEVEL_HALF_LIFE), level, level, np.ones(1))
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
    """Return the coefficients of a complementary log-log regression, by Fisher scoring.

    They minimise the weighted negative log likelihood plus Σ penalty·(coefficient - prior)² / 2.
    """

    def evaluate(estimate: Floats) -> tuple[float, Floats]:
        linear = (design @ estimate.astype(np.float32) + offset).astype(float)
        hazard = np.exp(linear.clip(-25, 25))
        likelihood = weight[failed] @ (np.log(-np.expm1(-hazard[failed])) + hazard[failed])
        return weight @ hazard - likelihood + penalty @ (estimate - prior) ** 2 / 2, hazard

    estimate = guess
    loss, hazard = evaluate(estimate)
    for _ in range(_MAX_ITERATIONS):
        chance = -np.expm1(-hazard)
        score = (weight * hazard * (failed / chance - 1)).astype(np.float32)
        # Fisher's information vanishes where a failure is near certain, even if none came.
        information = weight * np.where(
            failed | (hazard < 1), hazard**2 * (1 - chance) / chance, hazard
        )
        curvature = (design.T * information.astype(np.float32)) @ design + np.diag(penalty)
        step = np.linalg.solve(curvature, score @ design - penalty * (estimate - prior))
        # A full step can overshoot far when a few nodes have most of the failures.
        while (tried := evaluate(estimate + step))[0] > loss and np.abs(step).max() > _TOLERANCE:
            step /= 2
        estimate, (loss, hazard) = estimate + step, tried
        if np.abs(step).max() <= _TOLERANCE:
            break
    return estimate
