"""Each node's risk now, why it is what it is, and which node to choose for a job."""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Flags, Floats
from wattback.core.ranges import TUNING_SHARE
from wattback.reliability import risk
from wattback.reliability.record import Record, in_incident
from wattback.reliability.watch import CAUSES, replay

_CRITICAL_Z = 2.58  # each of the two tests of a signal passes by chance once in 200 times
_DRAWS = 399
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
    """`probability` is NaN for a node that has left. Without `signal` it is the fleet's."""

    probability: Floats
    why: list[str | None]
    signal: bool


def rank(record: Record, horizon_s: float, seed: int) -> Ranking | None:
    """None if there are too few failures to predict from."""
    span_s = record.until - record.since
    if len(record.failures) < risk.ENOUGH_FAILURES or not span_s:
        return None
    # A horizon that the record holds only a few of is learnt from a shorter one.
    learnt_s = min(risk.learnable_s(record, horizon_s, len(record.failures)), span_s / 8)
    past = risk.lessons(record, learnt_s)
    present = (record.joined <= record.until) & (record.left >= record.until)
    signal = _counts_differ(record, seed) or _forecasts_rank(record, past)
    model = risk.fit(past, record.until)
    if not model:
        return None
    features = risk.centred(next(replay(record, np.array([record.until]))), present, learnt_s)
    probability = np.where(present, model.probability(features, horizon_s), np.nan)
    if not signal:
        fleet = np.where(present, np.nanmean(probability) if present.any() else np.nan, np.nan)
        return Ranking(fleet, [None] * len(record), signal=False)
    causes = np.array(CAUSES[:-1])
    effects = features[:, :-1] * model.weights[:-1]
    by_cause = np.array([effects[:, causes == cause].sum(axis=1) for cause in _REASONS]).T
    reasons = list(_REASONS.values())
    why = [
        "; ".join(reasons[i] for i in np.argsort(-row)[:2] if row[i] > 0.15) or None
        if row.sum() > 0.2
        else None
        for row in by_cause
    ]
    return Ranking(probability, why, signal=True)


def _counts_differ(record: Record, seed: int) -> bool:
    """Whether lone failures fall on some nodes more than chance allows, by simulation."""
    failures = record.failures[np.argsort(record.failures.start)]
    together = in_incident(
        failures.node, failures.start, len(failures) / (record.until - record.since)
    )
    share = (record.left - record.joined) / (record.left - record.joined).sum()
    counts = np.bincount(failures.node[~together], minlength=len(record))[share > 0]
    share, rng = share[share > 0], np.random.default_rng(seed)

    def spread(sample: np.ndarray) -> float:
        return float((sample * np.log(sample.clip(1) / share)).sum())

    observed = spread(counts)
    as_large = sum(spread(rng.multinomial(counts.sum(), share)) >= observed for _ in range(_DRAWS))
    return as_large <= 1


def _forecasts_rank(record: Record, past: risk.Panel) -> bool:
    """Whether, within each later forecast, the nodes that failed ranked above the others."""
    split = record.since + TUNING_SHARE * (record.until - record.since)
    stride = int(np.ceil(past.horizon_s / np.diff(past.times).min()))
    rows = np.flatnonzero((past.times >= split) & (past.times + past.horizon_s <= record.until))
    model = risk.fit(past, split)
    excess = variance = 0.0
    if not model:
        return False
    for row in rows[::stride]:
        known = past.known[row]
        chance, failed = model.probability(past.features[row, known]), past.failed[row, known]
        if 0 < failed.sum() < len(failed):
            ordered = np.sort(chance)
            ranks = np.searchsorted(ordered, chance) + np.searchsorted(ordered, chance, "right")
            spread = ranks.var() * failed.sum() * (~failed).sum() / (len(failed) - 1)
            # Each forecast counts alike, so that one incident cannot decide the test.
            excess += (ranks[failed] - ranks.mean()).sum() / np.sqrt(spread) if spread else 0
            variance += bool(spread)
    return bool(excess > _CRITICAL_Z * np.sqrt(variance))


def selection_risk_s(probability: Floats, speed: Floats, usable: Flags, job_s: float) -> Floats:
    """The paper's expected loss of choosing each node i, where k is the best of the others.

        risk = p·(T_i/2 + T_k) - (1 - p)·(T_k - T_i)

    A failure, at a uniform moment, loses that time and sends the job to k; else the job gains
    the difference in run time. `probability` is for `job_s`, which is the run time at speed 1.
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
