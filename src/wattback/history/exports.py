"""Works out, from an export's own jobs, the period in which it saw every job."""

import duckdb

from wattback.database import Connection
from wattback.history.history import Export, History
from wattback.units import DAY_US, HOUR_US


def find_exports(db: Connection, rows: str) -> tuple[Export, ...]:
    """Return the period of each `file` in a query of `file`, `start_us` and `end_us`.

    An export may hold the jobs that started in its period, those that ended in it, or both. So
    it is sure to be complete only from its first end to its last start. Even its shortest job
    could not have slipped in just outside those, so the period is wider by that job's run time.
    """
    found = db.execute(f"""
        WITH hours AS (
            SELECT file, min(start_us) AS first_start_us, max(start_us) AS last_start_us,
                   min(end_us) AS first_end_us, min(end_us - start_us) AS shortest_us
            FROM ({rows}) WHERE start_us IS NOT NULL AND end_us IS NOT NULL
            GROUP BY file, start_us // {HOUR_US}
        ), pauses AS (
            SELECT *, first_start_us - lag(last_start_us) OVER (
                          PARTITION BY file ORDER BY first_start_us) AS pause_us,
                   min(first_end_us) OVER (PARTITION BY file) AS opening_us
            FROM hours
        )
        SELECT min(first_end_us) - min(shortest_us), max(last_start_us) + min(shortest_us),
               coalesce(max(pause_us) FILTER (first_start_us - pause_us >= opening_us), 0)
        FROM pauses GROUP BY file ORDER BY ALL
    """).fetchall()
    # An export of under a day cannot show how quiet the rest of a day is.
    return tuple(
        Export(since_us, until_us, max(pause_us, DAY_US - (until_us - since_us)))
        for since_us, until_us, pause_us in found
    )


def exports_of(history: History) -> tuple[Export, ...]:
    """Return the History's exports. One that records none is taken for a single export."""
    if history.origin.exports:
        return history.origin.exports
    with duckdb.connect() as db:
        rows = f"SELECT 0 AS file, start_us, end_us FROM ({history.query('attempts')})"
        return find_exports(db, rows)
