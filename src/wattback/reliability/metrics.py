"""The paper's measures of availability (its section 3), for any grouping of nodes."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.arrays import Flags, Floats, Ints
from wattback.core.spells import Spells
from wattback.core.units import DAY_S, HOUR_S
from wattback.reliability.record import OutageRecord

CLASSES = ("dedicated", "temporal", "on_demand", "unknown")
# The least availability of a dedicated and of a temporal node. The paper (section 2) classes nodes
# by their owners' policies, which a log does not show, so these limits are our judgement.
_MIN_AVAILABILITY = (0.9, 0.3)
_EPOCH_WEEKDAY = 3  # 1970 began on a Thursday


@dataclass(frozen=True)
class UpTimes:
    """Intervals in service. One is `complete` if it runs from an outage to a failure.

    The others are censored: cut off by the record's ends, or ended by planned work.
    """

    node: Ints
    seconds: Floats
    complete: Flags


def out_of_service(record: OutageRecord) -> Spells:
    """Return the failures and planned outages, merged and cut to each node's time in the fleet."""
    spells = (record.failures + record.planned).merged()
    life = record.joined[spells.node], record.left[spells.node]
    return Spells(spells.node, spells.start.clip(*life), spells.end.clip(*life))


def up_times(record: OutageRecord) -> UpTimes:
    """Return the intervals between each node's outages, with the censored ones marked."""
    everyone = np.arange(len(record))
    edges = Spells(everyone, record.joined - 1, record.joined)
    edges += Spells(everyone, record.left, record.left + 1)
    outages = record.failures + record.planned
    out = (outages + edges).merged()
    gap = np.flatnonzero(out.node[1:] == out.node[:-1])
    node, opens, closes = out.node[gap], out.end[gap], out.start[gap + 1]
    inside = (opens >= record.joined[node]) & (closes <= record.left[node])

    def among(times: Floats, nodes: Ints, known: Floats) -> Flags:
        """Return which (node, time) pairs are known ones. A complex number holds each pair."""
        return np.isin(node + 1j * times, nodes + 1j * np.nan_to_num(known, posinf=0))

    complete = among(opens, outages.node, outages.end)
    complete &= among(closes, record.failures.node, record.failures.start)
    return UpTimes(node[inside], (closes - opens)[inside], complete[inside])


def survival(ups: UpTimes, group: Ints) -> tuple[Ints, Floats, Floats]:
    """Return each interval's group, length [s] and probability, sorted by group and length.

        S(t) = Π (1 - d_i / n_i) over t_i ≤ t,    P(t_i) = S(before t_i) · d_i / n_i

    d_i is 1 for a complete interval and 0 for a censored one, and n_i counts those at least as
    long: Kaplan and Meier (1958), doi:10.1080/01621459.1958.10501452. It assumes that censoring
    says nothing about the next failure, which is untrue if nodes are drained because they are about
    to fail. The probability left after a group's last failure goes to its longest interval, so
    means are lower bounds.
    """
    order = np.lexsort((~ups.complete, ups.seconds, group[ups.node]))
    groups, complete = group[ups.node][order], ups.complete[order]
    first = np.searchsorted(groups, groups)
    at_risk = np.searchsorted(groups, groups, "right") - np.arange(len(groups))
    hazard = np.where(at_risk == 1, 1, complete / at_risk)
    logs = np.log1p(-np.where(at_risk == 1, 0, hazard))
    before = np.cumsum(logs) - logs
    return groups, ups.seconds[order], np.exp(before - before[first]) * hazard


def summarise(record: OutageRecord, group: Ints, count: int, horizon_s: float) -> dict[str, Floats]:
    """Return the figures of each of `count` groups of nodes, with NaN where the record cannot tell.

    For the times up t_i [s], whose probabilities `survival` gives, and the horizon t [s]:

        stability      ζ(t) = Σ floor(t_i / t) · P(t_i)      (the paper's section 3.1)
        dependability  η(t) = Σ P(t_i) over t_i > t          (section 3.3)
        MTBF           time up / failures                    (section 3.2)
        MTTR           the mean length of the failures that have ended

    Stability is the mean number of jobs of that length that fit into one time up. All of these
    describe the period as a whole, so they hide a node that has lately got better or worse.
    """

    def total(nodes: Ints, amounts: Floats | Flags | None = None) -> Floats:
        return np.bincount(group[nodes], amounts, count).astype(float)

    def ratio(above: Floats, below: Floats) -> Floats:
        return above / np.where(below > 0, below, np.nan)

    ups, failures = up_times(record), record.failures
    up_s = total(ups.node, ups.seconds)
    began = total(failures.node, failures.start >= record.since)
    repaired = failures[failures.end <= record.until]
    groups, seconds, probability = survival(ups, group)
    # If the longest interval is censored, nothing is known of longer ones.
    longest, longest_complete = np.zeros((2, count))
    np.maximum.at(longest, group[ups.node], ups.seconds)
    np.maximum.at(longest_complete, group[ups.node], ups.seconds * ups.complete)
    known = (longest > horizon_s) | ((longest_complete == longest) & (longest > 0))

    def mean(values: Floats | Flags) -> Floats:
        return np.where(known, np.bincount(groups, probability * values, count), np.nan)

    observed_s = total(np.arange(len(record)), record.left - record.joined)
    repair_s = ratio(total(repaired.node, repaired.end - repaired.start), total(repaired.node))
    return {
        "failures": began,
        "availability": np.where(record.has_durations, ratio(up_s, observed_s), np.nan),
        "mtbf_h": ratio(up_s, began) / HOUR_S,
        "mttr_h": np.where(record.has_durations, repair_s / HOUR_S, np.nan),
        "stability": mean(np.floor(seconds / horizon_s)),
        "dependability": mean(seconds > horizon_s).clip(0, 1),
    }


def classify(availability: Floats) -> Ints:
    """Return each node's index in `CLASSES`, by its availability."""
    below = (availability[:, None] < _MIN_AVAILABILITY).sum(axis=1)
    return np.where(np.isnan(availability), CLASSES.index("unknown"), below)


def curves(record: OutageRecord, group: Ints, names: tuple[str, ...]) -> list[dict[str, object]]:
    """Return dependability and stability, from ten minutes to each group's longest time up."""
    groups, seconds, probability = survival(up_times(record), group)
    rows: list[dict[str, object]] = []
    for index in np.unique(groups):
        own, chance = seconds[groups == index], probability[groups == index]
        for job_s in np.geomspace(600, max(600, own.max() * 0.999), 40):
            rows.append(
                {
                    "group": names[index],
                    "duration_h": job_s / HOUR_S,
                    "dependability": min(1.0, chance[own > job_s].sum()),
                    "stability": chance @ np.floor(own / job_s),
                }
            )
    return rows


def profiles(record: OutageRecord, tz: ZoneInfo) -> tuple[Floats, Floats]:
    """Return each node's seconds observed and out of service, by local hour and by weekday.

    These are the patterns of the paper's section 4.1. The 24 hours come first, then the 7 days.
    """
    life = Spells(np.arange(len(record)), record.joined, record.left)
    observed, out = np.zeros((2, len(record), 24 + 7))
    for sums, spells in ((observed, life), (out, out_of_service(record))):
        np.add.at(sums, spells.node, _in_slots(spells.end, tz) - _in_slots(spells.start, tz))
    return observed, np.where(record.has_durations, out, np.nan)


def local_s(times: Floats, tz: ZoneInfo) -> Floats:
    """Return the seconds on the local clock, counted from a Monday's midnight."""
    zoned = pa.array(times.astype(np.int64), pa.timestamp("s", tz.key))
    clock = pc.local_timestamp(zoned).cast(pa.int64()).to_numpy()
    return np.asarray(clock + times % 1 + _EPOCH_WEEKDAY * DAY_S)


def _in_slots(times: Floats, tz: ZoneInfo) -> Floats:
    """Return the seconds that have passed by these times in each hour and each weekday."""
    clock = local_s(times, tz)[:, None]
    return np.hstack(
        [
            clock // (slots * width) * width
            + (clock % (slots * width) - np.arange(slots) * width).clip(0, width)
            for slots, width in ((24, HOUR_S), (7, DAY_S))
        ]
    )
