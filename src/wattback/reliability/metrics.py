"""The availability paper's measures, for any grouping of nodes."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.arrays import Flags, Floats, Ints
from wattback.core.spells import Spells
from wattback.core.units import DAY_S, HOUR_S
from wattback.reliability.record import Record

CLASSES = ("dedicated", "temporal", "on_demand", "unknown")
# The paper knows each site's policy. We can only go by availability.
_MIN_AVAILABILITY = (0.9, 0.3)
_EPOCH_WEEKDAY = 3  # 1970 began on a Thursday


@dataclass(frozen=True)
class UpTimes:
    """Intervals in service. One is `whole` if it runs from an outage to a failure.

    The others are censored: cut off by the record's ends, or ended by planned work.
    """

    node: Ints
    seconds: Floats
    whole: Flags


def out_of_service(record: Record) -> Spells:
    spells = (record.failures + record.planned).merged()
    life = record.joined[spells.node], record.left[spells.node]
    return Spells(spells.node, spells.start.clip(*life), spells.end.clip(*life))


def up_times(record: Record) -> UpTimes:
    everyone = np.arange(len(record))
    edges = Spells(everyone, record.joined - 1, record.joined)
    edges += Spells(everyone, record.left, record.left + 1)
    outages = record.failures + record.planned
    out = (outages + edges).merged()
    gap = np.flatnonzero(out.node[1:] == out.node[:-1])
    node, opens, closes = out.node[gap], out.end[gap], out.start[gap + 1]
    inside = (opens >= record.joined[node]) & (closes <= record.left[node])

    def among(times: Floats, nodes: Ints, known: Floats) -> Flags:
        return np.isin(node + 1j * times, nodes + 1j * np.nan_to_num(known, posinf=0))

    whole = among(opens, outages.node, outages.end)
    whole &= among(closes, record.failures.node, record.failures.start)
    return UpTimes(node[inside], (closes - opens)[inside], whole[inside])


def survival(ups: UpTimes, group: Ints) -> tuple[Ints, Floats, Floats]:
    """Kaplan-Meier: each interval's group, length and probability, in that order.

    What a group's last failure leaves over goes to its longest interval, so means are lower bounds.
    """
    order = np.lexsort((~ups.whole, ups.seconds, group[ups.node]))
    groups, whole = group[ups.node][order], ups.whole[order]
    first = np.searchsorted(groups, groups)
    at_risk = np.searchsorted(groups, groups, "right") - np.arange(len(groups))
    hazard = np.where(at_risk == 1, 1, whole / at_risk)
    logs = np.log1p(-np.where(at_risk == 1, 0, hazard))
    before = np.cumsum(logs) - logs
    return groups, ups.seconds[order], np.exp(before - before[first]) * hazard


def summarise(record: Record, group: Ints, count: int, horizon_s: float) -> dict[str, Floats]:
    """Each group's figures; NaN where its record cannot tell."""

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
    longest, longest_whole = np.zeros((2, count))
    np.maximum.at(longest, group[ups.node], ups.seconds)
    np.maximum.at(longest_whole, group[ups.node], ups.seconds * ups.whole)
    known = (longest > horizon_s) | ((longest_whole == longest) & (longest > 0))

    def mean(values: Floats | Flags) -> Floats:
        return np.where(known, np.bincount(groups, probability * values, count), np.nan)

    watched_s = total(np.arange(len(record)), record.left - record.joined)
    repair_s = ratio(total(repaired.node, repaired.end - repaired.start), total(repaired.node))
    return {
        "failures": began,
        "availability": np.where(record.lengths, ratio(up_s, watched_s), np.nan),
        "mtbf_h": ratio(up_s, began) / HOUR_S,
        "mttr_h": np.where(record.lengths, repair_s / HOUR_S, np.nan),
        "stability": mean(np.floor(seconds / horizon_s)),
        "dependability": mean(seconds > horizon_s).clip(0, 1),
    }


def classify(availability: Floats) -> Ints:
    """Each node's place in CLASSES."""
    below = (availability[:, None] < _MIN_AVAILABILITY).sum(axis=1)
    return np.where(np.isnan(availability), CLASSES.index("unknown"), below)


def curves(record: Record, group: Ints, names: tuple[str, ...]) -> list[dict[str, object]]:
    """Dependability and stability for jobs from ten minutes to each group's longest time up."""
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


def profiles(record: Record, tz: ZoneInfo) -> tuple[Floats, Floats]:
    """Each node's seconds watched, and out of service, in the 24 local hours and 7 weekdays."""
    life = Spells(np.arange(len(record)), record.joined, record.left)
    watched, out = np.zeros((2, len(record), 24 + 7))
    for sums, spells in ((watched, life), (out, out_of_service(record))):
        np.add.at(sums, spells.node, _in_slots(spells.end, tz) - _in_slots(spells.start, tz))
    return watched, np.where(record.lengths, out, np.nan)


def local_s(times: Floats, tz: ZoneInfo) -> Floats:
    """Seconds on the local clock, counted from a Monday's midnight."""
    zoned = pa.array(times.astype(np.int64), pa.timestamp("s", tz.key))
    clock = pc.local_timestamp(zoned).cast(pa.int64()).to_numpy()
    return np.asarray(clock + times % 1 + _EPOCH_WEEKDAY * DAY_S)


def _in_slots(times: Floats, tz: ZoneInfo) -> Floats:
    """The seconds that have passed in each hour of the day, and each weekday, by these times."""
    clock = local_s(times, tz)[:, None]
    return np.hstack(
        [
            clock // (slots * width) * width
            + (clock % (slots * width) - np.arange(slots) * width).clip(0, width)
            for slots, width in ((24, HOUR_S), (7, DAY_S))
        ]
    )
