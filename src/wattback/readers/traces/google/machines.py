"""Nodes and failures from Google's machine events, in the SQL table `machine_events`."""

from wattback.core.database import literal
from wattback.readers.intake import Intake
from wattback.readers.traces.google.tasks import (
    AFTER_US,
    LARGEST_MEMORY_BYTES,
    LAST_US,
    TRACE_START_US,
)

ADD, REMOVE = 0, 1
DEFINITION = (
    "file VARCHAR, line BIGINT, time DOUBLE, machine DOUBLE, type DOUBLE, cpus DOUBLE, "
    "memory DOUBLE"
)
_USUAL_CPUS = 0.5  # 93% of the 2011 cell
# The failure paper matches each platform to the SPECpower result of like relative capacity.
_MODEL = """CASE WHEN cpus < 0.375 THEN 'proliant-dl365-g5' WHEN cpus < 0.75 THEN '1022g-ntf'
                 ELSE 'primergy-rx200-s7' END"""


def add_machines(intake: Intake, offset_us: int) -> None:
    """Add the trace's machines as nodes, and their failures.

    Every REMOVE is a failure until the next ADD: the trace does not mark maintenance.
    """
    intake.reject(
        "machine_events",
        "its time, machine or event type is missing or out of range",
        f"""NOT coalesce((time BETWEEN 0 AND {LAST_US} OR time >= {AFTER_US})
                         AND machine BETWEEN 0 AND 9e15 AND type IN (0, 1, 2), false)""",
    )
    intake.repair(
        "machine_events",
        "its capacity is out of range, so left out",
        "least(cpus, memory) < 0 OR greatest(cpus, memory) > 1e6",
        "cpus = NULL, memory = NULL",
    )
    utc = f"CAST(greatest(time, {TRACE_START_US}) AS BIGINT) + {offset_us}"
    intake.db.execute(f"""
        CREATE OR REPLACE VIEW machines AS
        SELECT *, CAST(CAST(machine AS BIGINT) AS VARCHAR) AS node, {utc} AS time_us
        FROM machine_events WHERE time < {AFTER_US}
    """)
    intake.add(
        "outage_rows",
        f"""SELECT file, line, node, time_us AS start_us, 'failure' AS kind, 'REMOVE' AS reason,
                   min(CASE WHEN type = {ADD} THEN time_us END) OVER (
                       PARTITION BY node ORDER BY time, file, line
                       ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS end_us
            FROM machines QUALIFY type = {REMOVE}""",
    )
    seen = "SELECT NULL::VARCHAR AS node WHERE false"
    if intake.attempt_files:
        files = literal([str(path) for path in intake.attempt_files])
        seen = f"SELECT DISTINCT nodes[1] AS node FROM read_parquet({files}) WHERE nodes NOTNULL"
    intake.add(
        "node_rows",
        f"""SELECT *, {_MODEL} AS model, 'CPU ' || cpus AS kind FROM (
                SELECT node, coalesce(stated_cpus, {_USUAL_CPUS}) AS cpus, memory_bytes, joined_us
                FROM (SELECT node, nullif(max(cpus), 0) AS stated_cpus,
                             nullif(max(memory), 0) * {LARGEST_MEMORY_BYTES} AS memory_bytes,
                             CASE WHEN arg_min(type, time) = {ADD} AND min(time) > {TRACE_START_US}
                                  THEN min(time_us) END AS joined_us
                      FROM machines GROUP BY node)
                FULL JOIN ({seen}) USING (node))""",
    )
    intake.assumptions.append(
        "Google's CPUs and memory are shares of the largest machine, so a CPU-hour is an hour of "
        f"that whole machine. A machine that states no capacity has {_USUAL_CPUS} CPUs."
    )
    if intake.db.execute("FROM machine_events LIMIT 1").fetchall():
        intake.assumptions.append("Every REMOVE of a machine is a failure, planned or not.")
    else:
        intake.partial = True
        intake.warnings.append(
            "machine_events would give the machines' sizes, and tell node failures from others."
        )
