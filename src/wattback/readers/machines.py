"""Turns the node and outage rows that readers found into a History's tables."""

from wattback.database import literal
from wattback.history import hostlist
from wattback.history.schema import NODES, OUTAGE_KINDS
from wattback.readers.intake import Intake
from wattback.units import HOUR_US

_LARGEST = {"cpus": 1e6, "threads_per_core": 1e3, "memory_bytes": 1e16, "gpus": 1e4}


def finish(intake: Intake) -> dict[str, str]:
    """The queries of the `nodes` and `outages` tables."""
    hostlist.expand(
        intake.db,
        """SELECT hostlist, {'file': file, 'line': line} AS place FROM node_rows UNION ALL
           SELECT hostlist, {'file': file, 'line': line} AS place FROM outage_rows""",
    )
    nameless = """node IS NULL AND (hostlist IS NULL OR hostlist LIKE '%+'
                                    OR hostlist NOT IN (SELECT hostlist FROM hostlists))"""
    for table in ("node_rows", "outage_rows"):
        intake.reject(table, "the node is missing, cut short or malformed", nameless, "hostlist")
    sane = {name: f"{name} BETWEEN 0 AND {most}" for name, most in _LARGEST.items()}
    intake.repair(
        "node_rows",
        "a size that is negative or beyond belief, so left out",
        f"NOT ({' AND '.join(sane.values())})",
        ", ".join(f"{name} = CASE WHEN {test} THEN {name} END" for name, test in sane.items()),
    )
    intake.reject("outage_rows", "it has no start", "start_us IS NULL")
    _settle_repeated_hour(intake)
    intake.reject("outage_rows", "it ends before it starts", "end_us < start_us")
    intake.reject(
        "outage_rows",
        f"the kind is none of {', '.join(OUTAGE_KINDS)}",
        f"kind NOT IN {OUTAGE_KINDS}",
        "kind",
    )
    each_node = """SELECT * REPLACE (unnest(coalesce(nodes, [node])) AS node)
                   FROM {} LEFT JOIN hostlists USING (hostlist)"""
    # An open outage gives way to its finished record. Two that end differently are both kept.
    intake.db.execute(f"""
        CREATE TABLE each_outage AS
        SELECT *, row_number() OVER (PARTITION BY node, start_us, end_us, kind
                                     ORDER BY file, line) > 1
                  OR (end_us IS NULL AND count(end_us) OVER (PARTITION BY node, start_us, kind) > 0)
                  AS repeats
        FROM ({each_node.format("outage_rows")})
    """)
    intake.flag(
        "(SELECT file, line FROM each_outage GROUP BY ALL HAVING bool_and(repeats))",
        "duplicate",
        "the same outage is on another line",
        "true",
    )
    facts = ", ".join(f"max({name}) AS {name}" for name in NODES if name != "node")
    return {
        "nodes": f"""SELECT node, {facts} FROM ({each_node.format("node_rows")})
                     GROUP BY node ORDER BY node""",
        "outages": "FROM each_outage WHERE NOT repeats ORDER BY start_us, node",
    }


def _settle_repeated_hour(intake: Intake) -> None:
    """A time that the clock repeats is read as the second. A start after its end was the first."""
    zone = literal(intake.options.timezone.key)
    intake.db.execute(f"""
        UPDATE outage_rows SET start_us = start_us - {HOUR_US}
        WHERE CASE WHEN start_us - end_us BETWEEN 1 AND {HOUR_US}
                   THEN timezone({zone}, to_timestamp(start_us / 1e6))
                        = timezone({zone}, to_timestamp(start_us / 1e6 - 3600)) END
    """)
