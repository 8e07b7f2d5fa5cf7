"""Works out, from an export's own jobs, the period in which it saw every job."""

from collections.abc import Iterable

from wattback.core.database import Connection, connect
from wattback.core.units import DAY_US, HOUR_US
from wattback.history import spans
from wattback.history.history import Export, History, Span
from wattback.history.spans import NEVER_US

_LONGEST_DAY_US = 25 * HOUR_US  # when the clocks go back

# One row for each file and hour in which a job started. Engines other than DuckDB run it too.
_HOURS = f"""
    SELECT file, min(start_us) AS first_start_us, max(start_us) AS last_start_us,
           min(end_us) AS first_end_us, max(end_us) AS last_end_us,
           min(end_us - start_us) AS shortest_us
    FROM ({{rows}}) AS timed WHERE start_us IS NOT NULL AND end_us IS NOT NULL
    GROUP BY file, floor(start_us / {HOUR_US}e0)"""
_FILES = f"""
    SELECT file, min(first_start_us) AS first_start_us, max(last_start_us) AS last_start_us,
           min(first_end_us) AS first_end_us, max(last_end_us) AS last_end_us,
           min(shortest_us) AS shortest_us,
           coalesce(max(CASE WHEN previous_us >= opening_us THEN first_start_us - previous_us END),
                    0) AS pause_us
    FROM (SELECT *, min(first_end_us) OVER (PARTITION BY file) AS opening_us,
                 lag(last_start_us) OVER (PARTITION BY file ORDER BY first_start_us) AS previous_us
          FROM ({_HOURS}) AS hours) AS pauses
    GROUP BY file ORDER BY file"""


def extents_query(rows: str) -> str:
    """Return a query of the arguments of `export_of`, for each `file` of the query `rows`."""
    return _FILES.format(rows=rows)


def export_of(
    *,
    first_start_us: int,
    last_start_us: int,
    first_end_us: int,
    last_end_us: int,
    shortest_us: int,
    pause_us: int,
) -> Export:
    """Return the period in which an export with these jobs saw every job.

    An export may hold the jobs that started in its period, those that ended in it, or both. So
    it is sure to be complete only from its first end to its last start. Even its shortest job
    could not have slipped in just outside those, so the period is wider by that job's run time.
    Starts, or ends, that all fall within one day are that day's export, and so are in its period.
    `pause_us` is the longest time between two starts.
    """
    since_us, until_us = first_end_us - shortest_us, last_start_us + shortest_us
    starts_us, ends_us = last_start_us - first_start_us, last_end_us - first_end_us
    if starts_us <= min(_LONGEST_DAY_US, ends_us):
        since_us = first_start_us
    if ends_us <= min(_LONGEST_DAY_US, starts_us):
        until_us = last_end_us
    # An export of under a day cannot show how quiet the rest of a day is.
    quiet_us = max(pause_us, DAY_US - (until_us - since_us))
    return Export(since_us, until_us, quiet_us, since_us - first_start_us, last_end_us - until_us)


def find_exports(db: Connection, rows: str) -> dict[str, Export]:
    """Return the export of each `file` in a query of `file`, `start_us` and `end_us`."""
    extents = db.sql(extents_query(rows)).to_arrow_table().to_pylist()
    return {extent.pop("file"): export_of(**extent) for extent in extents}


def recorded_period(blind: Iterable[Span]) -> tuple[Export, ...]:
    """Return the exact period of a History that was recorded from a server, or else nothing.

    Such a History's `blind` spans reach without end before its period and after it.
    """
    outside = [span for span in blind if span[0] <= -NEVER_US or span[1] >= NEVER_US]
    if not any(end >= NEVER_US for _, end in outside):
        return ()
    return tuple(Export(*span) for span in spans.complement(outside))


def exports_of(history: History) -> tuple[Export, ...]:
    """Return the History's exports. One that records none is taken for a single export."""
    if known := history.origin.exports or recorded_period(history.origin.blind):
        return known
    with connect() as db:
        rows = f"SELECT '' AS file, start_us, end_us FROM ({history.query('attempts')})"
        return tuple(find_exports(db, rows).values())


def merged_exports(exports: Iterable[Export]) -> tuple[Export, ...]:
    """Return each export once, with exact periods that touch joined into one."""
    distinct = dict.fromkeys(exports)
    exact = spans.union((e.since_us, e.until_us) for e in distinct if _is_plain_period(e))
    return (*(e for e in distinct if not _is_plain_period(e)), *(Export(*span) for span in exact))


def _is_plain_period(export: Export) -> bool:
    return export.quiet_us is None and not export.gaps
