"""The tables of `wattback nodes` that describe a record, and one node's own."""

from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Floats, Ints
from wattback.core.database import literal
from wattback.core.units import DAY_S
from wattback.ledger.queries import Queries, codes
from wattback.ledger.tables import readable
from wattback.reliability import metrics
from wattback.reliability.record import INCIDENT_S, OutageRecord, in_incident

MAP_NODES, MAP_STEPS = 40, 160
_SLOTS = [*(("hour", n) for n in range(24)), *(("weekday", n) for n in range(7))]


def nullable(values: np.ndarray) -> pa.Array:
    """Return the values as an Arrow array in which NaN is null."""
    return pa.array(values, from_pandas=True)


def zoned(seconds: Floats, tz: ZoneInfo) -> pa.Array:
    """Return epoch seconds as Arrow timestamps in that time zone."""
    return pa.array(np.round(seconds * 1e6).astype(np.int64), pa.timestamp("us", tz.key))


def by_class(
    record: OutageRecord, classes: Ints, horizon_s: float, tz: ZoneInfo
) -> dict[str, pa.Table]:
    """Return the tables `classes`, `curves`, `profiles` and `node_profiles`.

    The first three describe each class of node, and then the whole fleet.
    """
    everyone = np.zeros(len(record), np.int64)
    members = [classes == i for i in range(len(metrics.CLASSES))] + [everyone == 0]
    names = np.array([*metrics.CLASSES, "fleet"])
    sizes = np.array([rows.sum() for rows in members])
    each = metrics.summarise(record, classes, len(metrics.CLASSES), horizon_s)
    whole = metrics.summarise(record, everyone, 1, horizon_s)
    figures = {name: nullable(np.append(each[name], whole[name])) for name in each}
    figures["failures"] = figures["failures"].cast(pa.int64())
    observed, out = metrics.profiles(record, tz)
    sums = (
        np.array([amounts[rows].sum(axis=0) for rows in members]) for amounts in (observed, out)
    )
    curves = metrics.curves(record, classes, metrics.CLASSES)
    return {
        "classes": pa.table({"class": names, "nodes": sizes, **figures}).filter(sizes > 0),
        "curves": pa.Table.from_pylist(curves + metrics.curves(record, everyone, ("fleet",))),
        "profiles": _profiles("class", names, *sums).filter(np.repeat(sizes > 0, len(_SLOTS))),
        "node_profiles": _profiles("node", np.array(record.names), observed, out),
    }


def _profiles(key: str, names: np.ndarray, observed: Floats, out: Floats) -> pa.Table:
    down = np.divide(out, observed, out=np.full(out.shape, np.nan), where=observed > 0)
    by, slot = (pa.array(values) for values in zip(*_SLOTS, strict=True))
    name, place = np.divmod(np.arange(out.size), len(_SLOTS))
    columns = {key: pa.array(names).take(name), "by": by.take(place), "slot": slot.take(place)}
    return pa.table(columns | {"availability": nullable((1 - down.ravel()).clip(0, 1))})


def incidents(record: OutageRecord, tz: ZoneInfo) -> tuple[pa.Table, Floats]:
    """Return a table of the times when many nodes failed together, and those failures' starts."""
    failures = record.failures[np.argsort(record.failures.start)]
    usual_per_s = len(failures) / max(record.until - record.since, DAY_S)
    starts = failures.start[in_incident(failures.node, failures.start, usual_per_s)]
    first = np.flatnonzero(np.diff(starts, prepend=-np.inf) > INCIDENT_S)
    sizes = np.diff(first, append=len(starts))
    return pa.table({"start": zoned(starts[first], tz), "failures": sizes}), starts


def outage_map(record: OutageRecord, worst_first: Ints, tz: ZoneInfo) -> pa.Table:
    """Return the steps of time in which each of the worst nodes was out of service."""
    edges = np.linspace(record.since, record.until, MAP_STEPS + 1)
    shown = worst_first[:MAP_NODES]
    place = np.full(len(record), -1)
    place[shown] = np.arange(len(shown))
    state = np.zeros((len(shown), MAP_STEPS), int)
    for code, spells in enumerate((record.planned, record.failures), 1):
        own = spells[place[spells.node] >= 0]
        first, last = (
            (np.searchsorted(edges, times, "right") - 1).clip(0, MAP_STEPS - 1)
            for times in (own.start, own.end)
        )
        steps = np.zeros((len(shown), MAP_STEPS + 1), int)
        np.add.at(steps, (place[own.node], first), 1)
        np.add.at(steps, (place[own.node], last + 1), -1)
        state[steps.cumsum(axis=1)[:, :-1] > 0] = code
    row, step = np.nonzero(state)
    return pa.table(
        {
            "node": pa.array(record.names).take(shown[row]),
            "start": zoned(edges[step], tz),
            "end": zoned(edges[step + 1], tz),
            "kind": pa.array(["planned", "failure"]).take(state[row, step] - 1),
        }
    )


def of_node(
    queries: Queries, record: OutageRecord, name: str, has_jobs: bool, tz: ZoneInfo
) -> dict[str, pa.Table]:
    """Return one node's tables `outages` and `failed_jobs`, latest first."""
    period = f"start_us <= {record.until * 1e6} AND coalesce(end_us >= {record.since * 1e6}, true)"
    found = {
        "outages": f"""SELECT start_us, end_us, kind, reason FROM site_outages
                       WHERE node = {literal(name)} AND {period} ORDER BY start_us DESC"""
    }
    if has_jobs:
        found["failed_jobs"] = f"""
            SELECT job || coalesce(task, '') AS job, "user", name,
                   line, start_us, end_us, run_s, node_count
            FROM classified WHERE line IN {codes("failed", "node_failure")}
                              AND list_contains(nodes, {literal(name)})
            ORDER BY end_us DESC, job"""
    return {key: readable(queries.engine.fetch(query), tz) for key, query in found.items()}
