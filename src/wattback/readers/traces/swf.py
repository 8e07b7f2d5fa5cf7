"""The Standard Workload Format: 18 numbers a job, with -1 for unknown, under a `;` header.

Some archives add columns of their own after those, which are not read.
"""

import re
from collections.abc import Sequence

from wattback.core.database import scalar
from wattback.core.errors import InputError
from wattback.readers import lines
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.source import Source

_FIELDS = (
    "job",
    "submit_s",  # from the log's start
    "wait_s",
    "run_s",
    "given_cpus",
    "mean_cpu_s",  # CPU time used, for each processor
    "used_kb",  # memory, for each processor
    "asked_cpus",
    "limit_s",  # the requested time
    "asked_kb",  # memory, for each processor
    "status",  # 0 failed, 1 completed, 2 to 4 a part of a job, 5 cancelled
    "uid",
    "gid",
    "program",
    "queue",
    "partition_number",
    "after_job",  # the job that this one follows
    "think_s",  # from that job's end to this one's submission
)
_NUMBER = r"\s+-?\d+(\.\d*)?"
# Other formats have long rows of numbers too, so a longer row must have a status in its place.
_ROW = rf"\d+({_NUMBER}){{17}}|\d+({_NUMBER}){{9}}\s+(-1|[0-5])({_NUMBER}){{7}}\s.*"
_VALUES = ", ".join(
    f"CASE WHEN v[{i}] >= 0 THEN v[{i}] END AS {name}" for i, name in enumerate(_FIELDS, 1)
)
_PARSE = rf"""
SELECT {lines.LINE_COLUMNS}, {_VALUES} FROM (
    SELECT *, len(v) = 18 AND list_count(v) = 18 AND list_max(v) < 1e15
              AND list_max(v[2:4]) < {lines.LAST_S}
              -- These are two rows that have lost the line break between them.
              AND NOT (len(numbers) IN (35, 36) AND numbers[len(numbers) - 7] BETWEEN -1 AND 5)
              AS is_valid
    FROM (SELECT *, TRY_CAST(list_filter(string_split(replace(text, chr(9), ' '), ' '),
                                         lambda word: word <> '') AS DOUBLE[]) AS numbers,
                 numbers[1:18] AS v
          FROM block OFFSET 0))"""
# Statuses 2 to 4 are the parts of a job that was swapped out. Each waits from the last one's end.
_IS_PART = "status IN (2, 3, 4)"
_JOIN_PARTS = f"""
UPDATE swf SET wait_s = waited_s, status = last_status, limit_s = NULL FROM (
    SELECT rowid AS id,
           sum(coalesce(wait_s, 0) + run_s) OVER (PARTITION BY job ORDER BY line) - run_s
               AS waited_s,
           max(status) OVER (PARTITION BY job) AS last_status
    FROM swf WHERE {_IS_PART}) WHERE swf.rowid = id"""
_YEAR_2000_S = 946_684_800
_AT_LIMIT = "run_s >= limit_s AND limit_s > 0"


def recognise(source: Source, _: ReadOptions) -> int:
    """Claim a file whose first lines are mostly SWF's rows, or that has its header and a row."""
    rows = lines.first_lines(source, ";")
    fitting = sum(bool(re.fullmatch(_ROW, row)) for row in rows)
    headed = re.search(r"(?m)^\s*;\s*(MaxJobs|MaxProcs|UnixStartTime):", source.head)
    return CERTAIN if 2 * fitting > len(rows) or (headed and fitting) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add each log's jobs, and the nodes that its header describes."""
    for source in sources:
        lines.load([source], intake, "swf", _PARSE, "18 numbers", ";")
        intake.reject("swf", "it has no submit time", "submit_s IS NULL")
        summed = f"{_IS_PART} AND job IN (SELECT job FROM swf WHERE status IN (0, 1, 5))"
        intake.drop("swf", "duplicate", "a part of a job that another line sums up", summed)
        intake.db.execute(_JOIN_PARTS)
        intake.add("job_rows", _jobs(_origin_s(source, intake)))
        intake.estimated_limits.append(source.name)
        _add_nodes(source, intake)
        _state_assumptions(intake)
    intake.db.execute("DROP TABLE swf")


def _header(source: Source, name: str) -> int | None:
    """Return the whole number that the header gives for `name`, or None."""
    found = re.search(rf"(?mi)^\s*;\s*{name}\s*:\s*(\d{{1,18}})", source.head)
    return int(found[1]) if found else None


def _origin_s(source: Source, intake: Intake) -> int:
    """Return the epoch seconds from which the log's submit times count."""
    origin_s = _header(source, "UnixStartTime")
    if origin_s is None:
        intake.assumptions.append("The log has no UnixStartTime, so it is dated from 1970.")
    elif origin_s > lines.LAST_S:
        raise InputError(f"{source.name}: UnixStartTime is past the year 2200. Give it in seconds.")
    elif origin_s > _YEAR_2000_S and origin_s <= (
        scalar(intake.db, "SELECT median(submit_s) FROM swf") or 0
    ):
        intake.assumptions.append("Submit times are epoch seconds, so UnixStartTime is not added.")
        return 0
    return origin_s or 0


def _jobs(origin_s: int) -> str:
    """Return the query of `job_rows`, for a log whose times count from `origin_s`."""
    return f"""
    SELECT file, line, job::BIGINT AS job, uid::BIGINT AS "user", gid::BIGINT AS account,
           program::BIGINT AS name, queue::BIGINT AS queue, 'STATUS_' || status::BIGINT AS state,
           CASE WHEN {_AT_LIMIT} THEN 'timed_out' WHEN status IN (1, 3) THEN 'completed'
                WHEN status IN (0, 4) THEN 'failed' WHEN status = 5 THEN 'cancelled'
                ELSE 'unknown' END AS outcome,
           run_s NOTNULL OR status IS DISTINCT FROM 5 AS ran,
           ({origin_s} + submit_s) * 1e6 AS submit_us, submit_us AS eligible_us,
           CASE WHEN run_s NOTNULL THEN submit_us + coalesce(wait_s, 0) * 1e6 END AS start_us,
           start_us + run_s * 1e6 AS end_us, run_s, nullif(limit_s, 0) AS limit_s,
           coalesce(nullif(given_cpus, 0), nullif(asked_cpus, 0)) AS cpus,
           nullif(asked_kb, 0) * 1024 * cpus AS memory_bytes,
           nullif(mean_cpu_s, 0) * cpus AS cpu_used_s
    FROM swf"""


def _state_assumptions(intake: Intake) -> None:
    guesses = {
        _AT_LIMIT: "SWF has no status for a time-out, so jobs that ran for their requested time "
        "or longer count as timed out",
        "run_s NOTNULL AND wait_s IS NULL": "Jobs with no wait time start when submitted",
        "run_s > 0 AND coalesce(given_cpus, 0) = 0 AND asked_cpus > 0": "Jobs with no count of "
        "processors hold those they asked for",
    }
    for where, text in guesses.items():
        if count := scalar(intake.db, f"SELECT count(*) FROM swf WHERE {where}"):
            intake.assumptions.append(f"{text} ({count:,}).")


def _add_nodes(source: Source, intake: Intake) -> None:
    """Add the header's MaxNodes nodes, with its MaxProcs spread evenly over them."""
    nodes, cpus = _header(source, "MaxNodes"), _header(source, "MaxProcs")
    if not nodes or not cpus:
        intake.warnings.append("MaxNodes and MaxProcs in the header would give the cluster's size.")
        return
    names = f"node[1-{nodes}]"
    row = {"file": source.name, "line": 1, "hostlist": names, "cpus": cpus / nodes}
    intake.add_records("node_rows", [row])
    intake.assumptions.append(
        f"The header's {cpus:,} processors are spread evenly over {nodes:,} nodes, unless "
        "cluster.toml lists others."
    )


FORMAT = Format("swf", recognise, read, ignores_renames=True)
