"""Works out when nodes joined and left, from the inventories of successive imports.

An inventory is dated by the jobs that were read with it, and all those of one read are one. A
History keeps each inventory's period, and each node's first and last listing. The nodes' dates
are worked out afresh from those whenever it is opened, so the order of imports does not matter.
"""

from dataclasses import replace
from pathlib import Path

from wattback.core.database import connect, literal, scalar
from wattback.core.units import HOUR_US
from wattback.history.history import History, Span, write_table
from wattback.readers.intake import EVER_US, Intake

# Jobs date an inventory only roughly: to this, or to a quarter of their period if that is less.
_ROUGH_US = 12 * HOUR_US


def period(intake: Intake) -> Span | None:
    """Return the period of the jobs read with an inventory, whose end is the inventory's date.

    It is None if there is no inventory or no job, or if the source itself tells when nodes leave.
    """
    is_snapshot = scalar(intake.db, "SELECT count(*) > 0 AND count(left_us) = 0 FROM node_rows")
    if not is_snapshot or any(until_us == EVER_US for _, until_us in intake.blind):
        return None
    [(since_us, until_us)] = intake.db.execute(f"""
        SELECT min(start_us), max(start_us) + min(end_us - start_us)
        FROM read_parquet({literal([str(path) for path in intake.attempt_files])})
    """).fetchall()
    return None if until_us is None else (since_us, until_us)


def with_dates(history: History, folder: Path) -> History:
    """Return the History with the dates that its inventories give to its nodes.

    A node joined after the last whole inventory that lacks it. It has left if a later whole
    inventory lacks it.
    """
    if len(history.origin.inventories) < 2:
        return history
    folder.mkdir()
    periods = ", ".join(map(str, history.origin.inventories))
    with connect(folder) as db:
        history.attach(db)
        listings = "SELECT count(DISTINCT (first_listed_us, last_listed_us)) FROM nodes"
        if scalar(db, listings) < 2:
            return history
        db.execute(f"""
            CREATE TABLE seen AS
            SELECT * FROM nodes FULL JOIN (
                SELECT node, min(start_us) AS first_run_us, max(end_us) AS last_run_us
                FROM (SELECT unnest(nodes) AS node, start_us, end_us FROM attempts) GROUP BY node
            ) USING (node);
            -- An inventory that lacks a node which ran jobs at its date is of part of the cluster.
            CREATE TABLE whole AS
            FROM (SELECT date_us, least({_ROUGH_US}, (date_us - since_us) // 4) AS rough_us
                  FROM (VALUES {periods}) periods(since_us, date_us))
            WHERE NOT EXISTS (
                FROM seen
                WHERE first_run_us < date_us - rough_us AND last_run_us > date_us - rough_us
                  AND coalesce(date_us NOT BETWEEN first_listed_us AND last_listed_us, true))
        """)
        dated = """
            SELECT * REPLACE (
                coalesce(joined_us, CASE WHEN absent_us NOTNULL
                                         THEN least(absent_us, first_run_us) END) AS joined_us,
                coalesce(left_us, CASE WHEN gone THEN greatest(last_listed_us, last_run_us) END)
                    AS left_us)
            FROM (SELECT *,
                         (SELECT max(date_us) FROM whole
                          WHERE date_us + rough_us < first_listed_us) AS absent_us,
                         last_listed_us < (SELECT max(date_us - rough_us) FROM whole) AS gone
                  FROM seen SEMI JOIN nodes USING (node))
            ORDER BY node"""
        write_table(db, "nodes", dated, folder / "nodes.parquet")
    return replace(history, files={**history.files, "nodes": (folder / "nodes.parquet",)})
