"""Builds the record of outages from a History's node events, or else from its NODE_FAIL jobs."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.errors import InputError
from wattback.core.spells import Spells
from wattback.core.units import DAY_S, HOUR_S, SECOND_US
from wattback.history.history import Origin
from wattback.ledger.extent import Extent
from wattback.ledger.fleet import Fleet, Node
from wattback.ledger.queries import Queries
from wattback.ledger.settings import Settings
from wattback.reliability.record import OutageRecord
from wattback.reliability.result import OutageCounts

# With this many outage records, a silence of this many of their usual gaps is taken to mean that
# the log is missing. Both are judgements.
_MIN_RECORDS, _QUIET_GAPS = 10, 12
_OUTAGES = """
SELECT node, start_us, end_us, kind = 'failure' AS failure
FROM site_outages WHERE kind <> 'reserved'"""
# A wide job does not say which of its nodes failed.
_LOST_NODES = """
SELECT DISTINCT nodes[1] AS node, end_us AS start_us, end_us, true AS failure FROM site_attempts
WHERE logged = 'node_failure' AND len(nodes) = 1 AND end_us NOTNULL"""


def load(
    queries: Queries, fleet: Fleet, origin: Origin, settings: Settings
) -> tuple[OutageRecord, list[Node | None], OutageCounts]:
    """Return the record, the fleet's entry for each of its nodes, and counts of its outages."""
    extent, outages = queries.extent, queries.outage_extent
    rows = queries.engine.fetch(_OUTAGES)
    lost = queries.engine.fetch(_LOST_NODES) if not outages.failures else rows[:0]
    from_jobs = bool(len(lost)) or not outages.row_count
    rows = pa.concat_tables([rows, lost.cast(rows.schema)])
    described = {n.name: n for n in (*fleet.listed, *fleet.nodes) if not n.kind.pool}
    names = sorted({*described, *rows["node"].unique().to_pylist()}, key=_in_rack_order)
    if not names or not (outages.row_count or extent.named):
        raise InputError(
            "These files have no outages, and no jobs with node names. Give `sacctmgr show event`, "
            "a table with node, start and end, or a job log with NodeList."
        )
    nodes = [described.get(name) for name in names]
    start, end = (
        rows[name].to_numpy().astype(float) / SECOND_US for name in ("start_us", "end_us")
    )
    node = pc.index_in(rows["node"], pa.array(names)).to_numpy().astype(np.int64)
    spells = Spells(node, start, np.where(np.isnan(end), np.inf, end))
    failure = rows["failure"].to_numpy().astype(bool)
    since, until, beyond = _span(spells, from_jobs, extent, settings)

    def edge(name: str, default: float) -> np.ndarray:
        times = (getattr(node, name, None) for node in nodes)
        return np.array([default if t is None else t / SECOND_US for t in times]).clip(since, until)

    joined, left = edge("joined_us", since), edge("left_us", until)
    inside = (spells.start <= until) & (spells.end >= since)
    logged = spells[failure & inside]
    failures = logged.merged()
    outage_counts = OutageCounts(
        failures=len(failures),
        merged=len(logged) - len(failures),
        zero_length=0 if from_jobs else int((failures.start == failures.end).sum()),
        open=int((failures.end > until).sum()),
        planned=int((~failure & inside).sum()),
        from_jobs=from_jobs,
        beyond_log=beyond,
    )
    if origin.traits.lists_sessions:
        # In a trace of sessions, a host that never comes back has gone down, and not retired.
        gone = np.flatnonzero((left < until) & (left > since))
        failures = (failures + Spells(gone, left[gone], np.full(len(gone), np.inf))).merged()
        left[gone] = until
        outage_counts = replace(
            outage_counts, failures=len(failures), open=outage_counts.open + len(gone)
        )
    kind = np.unique([node.kind.name if node else "" for node in nodes], return_inverse=True)[1]
    planned = spells[~failure & inside].merged()
    record = OutageRecord(
        tuple(names), kind, joined, left, failures, planned, since, until, not from_jobs
    )
    return record.before(until), nodes, outage_counts


def _span(
    spells: Spells, from_jobs: bool, extent: Extent, settings: Settings
) -> tuple[float, float, bool]:
    """Return the period's start and end, and whether the jobs or the period reach beyond the log.

    The period is that in which outages were being logged, unless the user gives another. Time that
    was not logged must not count as time up.
    """
    jobs = [time_us / SECOND_US for time_us in extent.span_us or ()]
    ends = spells.end[np.isfinite(spells.end)]
    times = np.concatenate([spells.start, ends])
    if len(ends):
        # An outage that began long before all others was already there when the log began.
        times = times[times >= ends.min() - max(DAY_S, (times.max() - ends.min()) / 4)]
    if not len(times) and not jobs:
        raise InputError("These files have no failures, maintenance or job times to go by.")
    reach = [-np.inf, np.inf]
    if len(spells) >= _MIN_RECORDS and not from_jobs:
        moments = np.unique(times // HOUR_S)
        quiet_s = DAY_S + _QUIET_GAPS * (times.max() - times.min()) / len(moments)
        reach = [times.min() - quiet_s, times.max() + quiet_s]
    logged = [*times, *(time for time in jobs if reach[0] <= time <= reach[1])]
    first, last = min(logged), max(logged)
    since = first if settings.since_us is None else settings.since_us / SECOND_US
    until = last if settings.until_us is None else settings.until_us / SECOND_US
    if since > until or since > last or until < first:
        raise InputError("The logs lie outside the period asked for. Change --since or --until.")
    beyond = any(not reach[0] <= time <= reach[1] for time in (since, until, *jobs))
    return float(since), float(until), beyond


def _in_rack_order(name: str) -> list[object]:
    """Return a sort key that puts `n2` before `n10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", name))]
