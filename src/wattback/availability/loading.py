"""Makes a Record of a History's outages, or failing those, of its jobs that lost their node."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.availability.record import Record, Spells
from wattback.availability.result import Cleaning
from wattback.errors import InputError
from wattback.history.history import Origin
from wattback.ledger.fleet import Fleet, Node
from wattback.ledger.queries import Queries
from wattback.ledger.settings import Settings
from wattback.units import SECOND_US

_OUTAGES = """
SELECT node, start_us, end_us, kind = 'failure' AS failure
FROM site_outages WHERE kind <> 'reserved'"""
# A wide job does not say which of its nodes failed.
_LOST_NODES = """
SELECT DISTINCT nodes[1] AS node, end_us AS start_us, end_us, true AS failure FROM stated
WHERE logged = 'node_failure' AND len(nodes) = 1 AND end_us NOTNULL"""


def load(
    queries: Queries, fleet: Fleet, origin: Origin, settings: Settings
) -> tuple[Record, list[Node | None], Cleaning]:
    """The record, the fleet's description of each of its nodes, and what had to be cleaned."""
    extent, outages = queries.context["extent"], queries.context["outage_extent"]
    from_jobs = not outages["row_count"]
    rows = queries.engine.fetch(_LOST_NODES if from_jobs else _OUTAGES)
    described = {n.name: n for n in (*fleet.listed, *fleet.nodes) if not n.kind.pool}
    names = sorted({*described, *rows["node"].unique().to_pylist()}, key=_in_rack_order)
    if not names or not (outages["row_count"] or extent["named"]):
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
    since, until = _span(spells[failure] if failure.any() else spells, extent, settings)

    def edge(name: str, default: float) -> np.ndarray:
        times = (getattr(node, name, None) for node in nodes)
        return np.array([default if t is None else t / SECOND_US for t in times]).clip(since, until)

    joined, left = edge("joined_us", since), edge("left_us", until)
    inside = (spells.start <= until) & (spells.end >= since)
    logged = spells[failure & inside]
    failures = logged.merged()
    cleaning = Cleaning(
        failures=len(failures),
        merged=len(logged) - len(failures),
        zero_length=0 if from_jobs else int((failures.start == failures.end).sum()),
        open=int((failures.end > until).sum()),
        planned=int((~failure & inside).sum()),
        from_jobs=from_jobs,
    )
    if any(file.format == "avt" for file in origin.files):
        # In a trace of sessions, a host that never comes back has gone down, and not retired.
        gone = np.flatnonzero((left < until) & (left > since))
        failures = (failures + Spells(gone, left[gone], np.full(len(gone), np.inf))).merged()
        left[gone] = until
        cleaning = replace(cleaning, failures=len(failures), open=cleaning.open + len(gone))
    kind = np.unique([node.kind.name if node else "" for node in nodes], return_inverse=True)[1]
    planned = spells[~failure & inside].merged()
    record = Record(tuple(names), kind, joined, left, failures, planned, since, until)
    return record.before(until), nodes, cleaning


def _span(spells: Spells, extent: dict[str, int], settings: Settings) -> tuple[float, float]:
    """From the first failure or job to the last, unless the user says otherwise."""
    jobs = [
        extent[name] / SECOND_US for name in ("first_start_us", "last_end_us") if extent["timed"]
    ]
    times = np.concatenate([spells.start, spells.end[np.isfinite(spells.end)], jobs])
    first, last = (times.min(), times.max()) if len(times) else (0.0, 0.0)
    since = first if settings.since_us is None else settings.since_us / SECOND_US
    until = last if settings.until_us is None else settings.until_us / SECOND_US
    if since > until or since > last or until < first:
        raise InputError("The logs lie outside the period asked for. Change --since or --until.")
    return float(since), float(until)


def _in_rack_order(name: str) -> list[object]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,18})", name))]
