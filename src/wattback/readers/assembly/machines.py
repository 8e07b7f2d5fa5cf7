"""Turns the node and outage rows that readers found into a History's tables."""

import time

from wattback.core.database import literal, scalar
from wattback.core.units import DAY_US, HOUR_US
from wattback.history import hostlist
from wattback.history.schema import NODES, OUTAGE_KINDS
from wattback.readers import zones
from wattback.readers.assembly import inventories
from wattback.readers.intake import Intake

_MAX_SIZES = {"cpus": 1e6, "threads_per_core": 1e3, "memory_bytes": 1e16, "gpus": 1e4}
_YEAR_US = 365 * DAY_US
_DECADE_US = 10 * _YEAR_US


def finish(intake: Intake) -> dict[str, str]:
    """Check `node_rows` and `outage_rows`, and return the queries of `nodes` and `outages`."""
    hostlist.expand(
        intake.db,
        """SELECT hostlist, {'file': file, 'line': line} AS place FROM node_rows UNION ALL
           SELECT hostlist, {'file': file, 'line': line} AS place FROM outage_rows""",
    )
    nameless = """node IS NULL AND (hostlist IS NULL OR hostlist LIKE '%+'
                                    OR hostlist NOT IN (SELECT hostlist FROM hostlists))"""
    for table in ("node_rows", "outage_rows"):
        intake.reject(table, "the node is missing, cut short or malformed", nameless, "hostlist")
    sane = {name: f"{name} BETWEEN 0 AND {maximum}" for name, maximum in _MAX_SIZES.items()}
    intake.repair(
        "node_rows",
        "a size that is negative or beyond belief, so left out",
        f"NOT ({' AND '.join(sane.values())})",
        ", ".join(f"{name} = CASE WHEN {test} THEN {name} END" for name, test in sane.items()),
    )
    intake.reject("outage_rows", "it has no start", "start_us IS NULL")
    _settle_repeated_hour(intake)
    _repair_absurd_dates(intake)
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
    if period := inventories.period(intake):
        intake.inventories.append(period)
        intake.db.execute(
            f"UPDATE node_rows SET first_listed_us = {period[1]}, last_listed_us = {period[1]}"
        )
    facts = ", ".join(f"max({name}) AS {name}" for name in NODES if name != "node")
    return {
        "nodes": f"""SELECT node, {facts} FROM ({each_node.format("node_rows")})
                     GROUP BY node ORDER BY node""",
        "outages": "FROM each_outage WHERE NOT repeats ORDER BY start_us, node",
    }


def _repair_absurd_dates(intake: Intake) -> None:
    """Repair the dates that stand for "never" or "not known", such as 2106 and 1970."""
    db = intake.db
    attempts = f"read_parquet({literal([str(path) for path in intake.attempt_files])})"
    now_us = round(time.time() * 1e6)
    latest_us = scalar(
        db,
        f"""SELECT coalesce(greatest(
                (SELECT max(end_us) FROM {attempts}),
                (SELECT max(start_us) FROM outage_rows WHERE start_us < {now_us + _DECADE_US}),
                (SELECT max(joined_us) FROM node_rows WHERE joined_us < {now_us})
            ), 0)""",
    )
    far_us = max(now_us, latest_us) + _DECADE_US
    # Some traces count time from zero. Only beside real dates is 1970 absurd.
    early_us = _YEAR_US if latest_us > 2 * _DECADE_US else -_YEAR_US
    intake.reject(
        "outage_rows",
        "it starts in 1970 or decades ahead",
        f"start_us NOT BETWEEN {early_us} AND {far_us}",
    )
    intake.repair(
        "outage_rows",
        "it ends decades ahead, so it is read as still open",
        f"end_us > {latest_us + _DECADE_US}",
        "end_us = NULL",
    )
    # Slurm ends a reservation of unlimited duration 365 days after its start. One that ran from
    # midnight and is over may well have been meant for a year.
    zone = literal(intake.options.timezone.key)
    intake.repair(
        "outage_rows",
        "it ends a year ahead, as Slurm's unlimited reservations do, so it is read as still open",
        f"""kind IN ('reserved', 'maintenance') AND end_us > {latest_us}
            AND abs(end_us - start_us - {_YEAR_US}) IN (0, {HOUR_US})
            AND (end_us > {now_us}
                 OR timezone({zone}, to_timestamp(start_us / 1e6))::TIME <> '00:00')""",
        "end_us = NULL",
    )
    for column in ("joined_us", "left_us"):
        intake.repair(
            "node_rows",
            "a node's date is in 1970 or decades ahead, so left out",
            f"{column} NOT BETWEEN {early_us} AND {far_us}",
            f"{column} = NULL",
        )


def _settle_repeated_hour(intake: Intake) -> None:
    """Move back an hour the outages that start after they end, in an hour that the clock repeats.

    A time in that hour is read as its second pass, so such a start was in the first.
    """
    intake.db.execute(f"""
        UPDATE outage_rows SET start_us = start_us - {HOUR_US}
        WHERE CASE WHEN start_us - end_us BETWEEN 1 AND {HOUR_US}
                   THEN {zones.is_repeated(intake.options.timezone.key, "start_us")} END
    """)
