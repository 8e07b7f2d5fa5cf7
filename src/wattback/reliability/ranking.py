"""Each node's risk now, why it is what it is, and which node to choose for a job."""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Flags, Floats
from wattback.core.ranges import TUNING_SHARE
from wattback.reliability import risk
from wattback.reliability.features import FEATURE_GROUPS, track
from wattback.reliability.record import OutageRecord, in_incident

# Each of the two tests for a signal passes by chance once in 200 times.
_CRITICAL_Z = 2.58  # the normal distribution's 99.5th percentile
_DRAWS, _MAX_AS_LARGE = 399, 1  # p = (1 + 1) / (399 + 1)
# A node is given reasons if its log hazard is this far above the fleet's, and a reason is named if
# it adds this much. Both are judgements, and change no probability.
_MIN_TOTAL_EFFECT, _MIN_REASON_EFFECT = 0.2, 0.15
_MIN_HORIZONS = 8  # in a record; a longer horizon is extended from a shorter one
_REASONS = {
    "record": "fails more than its kind",
    "recent": "failed often or lately",
    "incidents": "went down in incidents",
    "neighbours": "its neighbours fail",
    "slot": "nodes in its place in other racks fail",
    "pace": "goes up and down often",
    "outage": "outages like its last tend to recur",
    "kind": "its kind fails more",
    "state": "changed state lately",
    "rhythm": "fails at this time of day",
}


class Ranking(NamedTuple):
    """Each node's probability of failing within the horizon, and the reasons for a high one.

    `probability` is NaN for a node that has left. `signal` is whether the record shows that nodes
    differ. If it does not, every node has the fleet's mean.
    """

    probability: Floats
    why: list[str | None]
    signal: bool


def rank(record: OutageRecord, horizon_s: float, seed: int) -> Ranking | None:
    """Return the nodes' risks at the record's end, or None if too few failed to predict from."""
    span_s = record.until - record.since
    if len(record.failures) < risk.MIN_FAILURES or not span_s:
        return None
    training_s = min(
        risk.training_horizon_s(record, horizon_s, len(record.failures)), span_s / _MIN_HORIZONS
    )
    past = risk.training_data(record, training_s)
    present = (record.joined <= record.until) & (record.left >= record.until)
    signal = _counts_differ(record, seed) or _forecasts_rank(record, past)
    model = risk.fit(past, record.until)
    if not model:
        return None
    features = risk.centred(next(track(record, np.array([record.until]))), present, training_s)
    probability = np.where(present, model.probability(features, horizon_s), np.nan)
    if not signal:
        fleet = np.where(present, np.nanmean(probability) if present.any() else np.nan, np.nan)
        return Ranking(fleet, [None] * len(record), signal=False)
    groups = np.array(FEATURE_GROUPS[:-1])
    effects = features[:, :-1] * model.weights[:-1]
    by_group = np.array([effects[:, groups == group].sum(axis=1) for group in _REASONS]).T
    return Ranking(probability, [_reasons(row) for row in by_group], signal=True)


def _reasons(effects: Floats) -> str | None:
    """Return up to two reasons for a node's risk, from each feature group's effect on it."""
    if effects.sum() <= _MIN_TOTAL_EFFECT:
        return None
    reasons = list(_REASONS.values())
    largest = np.argsort(-effects)[:2]
    return "; ".join(reasons[i] for i in largest if effects[i] > _MIN_REASON_EFFECT) or None


def _counts_differ(record: OutageRecord, seed: int) -> bool:
    """Return whether failures outside incidents fall on some nodes more than chance allows.

    This is a G-test against counts in proportion to the time observed, with a simulated p-value.
    """
    failures = record.failures[np.argsort(record.failures.start)]
    together = in_incident(
        failures.node, failures.start, len(failures) / (record.until - record.since)
    )
    share = (record.left - record.joined) / (record.left - record.joined).sum()
    counts = np.bincount(failures.node[~together], minlength=len(record))[share > 0]
    share, rng = share[share > 0], np.random.default_rng(seed)

    def statistic(sample: np.ndarray) -> float:
        return float((sample * np.log(sample.clip(1) / share)).sum())

    observed = statistic(counts)
    as_large = sum(
        statistic(rng.multinomial(counts.sum(), share)) >= observed for _ in range(_DRAWS)
    )
    return as_large <= _MAX_AS_LARGE


def _forecasts_rank(record: OutageRecord, past: risk.Panel) -> bool:
    """Return whether the nodes that failed ranked above the others in held-out forecasts.

    Each forecast gives the z score of a rank-sum test, and those are combined as Σz / sqrt(n).
    """
    split = record.since + TUNING_SHARE * (record.until - record.since)
    stride = int(np.ceil(past.horizon_s / np.diff(past.times).min()))
    rows = np.flatnonzero((past.times >= split) & (past.times + past.horizon_s <= record.until))
    model = risk.fit(past, split)
    z_sum = tests = 0.0
    if not model:
        return False
    for row in rows[::stride]:
        known = past.known[row]
        chance, failed = model.probability(past.features[row, known]), past.failed[row, known]
        if 0 < failed.sum() < len(failed):
            ordered = np.sort(chance)
            ranks = np.searchsorted(ordered, chance) + np.searchsorted(ordered, chance, "right")
            rank_variance = ranks.var() * failed.sum() * (~failed).sum() / (len(failed) - 1)
            if rank_variance:
                # Each forecast counts alike, so that one incident cannot decide the test.
                z_sum += (ranks[failed] - ranks.mean()).sum() / np.sqrt(rank_variance)
                tests += 1
    return bool(z_sum > _CRITICAL_Z * np.sqrt(tests))


def selection_risk_s(probability: Floats, speed: Floats, usable: Flags, job_s: float) -> Floats:
    """Return the expected loss [s] of choosing each node i, where k is the best of the others.

        risk = p·(T_i/2 + T_k) - (1 - p)·(T_k - T_i)

    T [s] is the job's run time on a node, and p is the chance that node i fails within it. A
    failure at a uniform moment loses half the run and sends the job to k. Otherwise the job gains
    the difference in run time. This is the conditional risk of the paper's section 5.3.

    `probability` is for `job_s`, the run time at speed 1, and is scaled to other lengths at a
    steady hazard. The job has no checkpoints, and is taken to succeed on k. The result is NaN for a
    node that is not `usable`, and for all if fewer than two are.
    """
    if usable.sum() < 2:
        return np.full(len(speed), np.nan)
    run_s = job_s / speed
    chance = 1 - (1 - probability) ** (1 / speed)
    expected_s = np.where(usable, run_s * (1 + chance / (2 * (1 - chance)).clip(1e-12)), np.inf)
    best, second = np.argsort(expected_s, kind="stable")[:2]
    other_s = np.where(np.arange(len(speed)) == best, run_s[second], run_s[best])
    loss_s = chance * (run_s / 2 + other_s) - (1 - chance) * (other_s - run_s)
    return np.where(usable, loss_s, np.nan)
