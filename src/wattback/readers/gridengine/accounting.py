"""Makes job rows of Grid Engine's `accounting`, which has a record for each run that has ended."""

import re
from collections.abc import Sequence

from wattback.core.text import counted
from wattback.readers import lines
from wattback.readers.gridengine import environments, exits, records, requests
from wattback.readers.intake import CERTAIN, Format, Intake, NearMiss, ReadOptions
from wattback.readers.source import Source

# The hosts' clocks may differ by this much. It is our judgement.
_CLOCK_SKEW_US = 5_000_000

# A task that a parallel job starts with `qrsh -inherit` may have a record, which repeats the whole
# job's slots. It adds only its host and its use to the run in which it began.
_TASKS = f"""
CREATE OR REPLACE TABLE sge_tasks AS
SELECT part.file, part.line, part.job, part.host, part.cpu_used_s, part.virtual_bytes,
       part.resident_bytes,
       CASE WHEN part.start_us <= master.end_us + {_CLOCK_SKEW_US} THEN run END AS run
FROM (FROM sge_records WHERE is_pe_task) part
ASOF LEFT JOIN (
    SELECT rowid AS run, job, task, end_us, greatest(
               start_us - {_CLOCK_SKEW_US},
               least(start_us, lag(end_us, 1, 0) OVER (PARTITION BY job, task ORDER BY start_us))
           ) AS from_us
    FROM sge_records WHERE NOT is_pe_task AND pe NOTNULL AND start_us NOTNULL) master
    ON master.job = part.job AND master.task = part.task AND master.from_us <= part.start_us"""

# Some releases give a rerun its job's first submit time.
_RUNS = """
CREATE OR REPLACE TABLE sge_runs AS
SELECT master.* REPLACE (
           nullif(coalesce(master.cpu_used_s, 0) + coalesce(parts.cpu_s, 0), 0) AS cpu_used_s,
           master.virtual_bytes + coalesce(parts.virtual, 0) AS virtual_bytes,
           master.resident_bytes + coalesce(parts.resident, 0) AS resident_bytes),
       CASE WHEN parts.run NOTNULL THEN list_sort(list_distinct(list_append(parts.hosts, host)))
       END AS task_hosts,
       lag(end_us) OVER (PARTITION BY job, task, "user", submit_us ORDER BY start_us, end_us)
           AS last_end_us
FROM sge_records master LEFT JOIN (
    SELECT run, list(DISTINCT host) AS hosts, sum(cpu_used_s) AS cpu_s,
           sum(virtual_bytes) AS virtual, sum(resident_bytes) AS resident
    FROM sge_tasks GROUP BY run) parts ON parts.run = master.rowid
WHERE NOT is_pe_task"""

# A run that may have spanned hosts which no record names is `unplaced`, and gets no node names.
# Its record may then have the use of its first host alone, which is half of all at most.
_HELD = """
CREATE OR REPLACE TEMP VIEW sge_held AS
SELECT *, start_us NOTNULL AS ran,
       coalesce(pe IS NULL OR slots <= 1 OR slots <= host_slots, false) AS on_one_host,
       CASE WHEN len(task_hosts) < ceil(slots / host_slots) THEN NULL
            WHEN len(task_hosts) > 0 THEN task_hosts
            WHEN on_one_host AND host NOTNULL THEN [host] END AS nodes,
       ran AND nodes IS NULL AND NOT on_one_host AS unplaced,
       NOT unplaced OR sums_tasks OR cpu_used_s > 0.5 * slots * (end_us - start_us) / 1e6
           AS is_measured
FROM sge_runs LEFT JOIN sge_requests USING (category) LEFT JOIN sge_environments USING (pe)"""

# Where a job reserves virtual memory, or has no other peak, that is what its peak is of.
_JOBS = f"""
SELECT file, line, job::VARCHAR AS job, '.' || nullif(task, 0) AS task, name, "user", account,
       queue, {exits.STATE} AS state, {exits.OUTCOME} AS outcome, ran,
       greatest(submit_us, CASE WHEN last_end_us <= start_us THEN last_end_us END) AS queued_us,
       CASE WHEN ran THEN queued_us END AS eligible_us, start_us, end_us, limit_s,
       CASE WHEN end_us IS NULL THEN wall_s END AS run_s, greatest(slots, 1) AS cpus, nodes,
       CASE WHEN nodes IS NULL THEN TRY_CAST(ceil(slots / host_slots) AS INTEGER) END AS node_count,
       if(asked_gpus < 1, asked_gpus * cpus, asked_gpus) AS gpus,
       CASE WHEN exclusive AND (nodes NOTNULL OR host_slots NOTNULL) THEN true END AS exclusive,
       coalesce(asked_resident_bytes, asked_virtual_bytes) * cpus AS memory_bytes,
       CASE WHEN is_measured AND ran THEN cpu_used_s END AS cpu_used_s,
       CASE WHEN unplaced AND sums_tasks IS NOT TRUE THEN NULL
            WHEN asked_resident_bytes IS NULL AND asked_virtual_bytes NOTNULL THEN virtual_bytes
            ELSE coalesce(resident_bytes, virtual_bytes) END AS peak_memory_bytes
FROM sge_held ORDER BY file, line"""

# What is assumed of the rows that meet each condition.
_ASSUMPTIONS = {
    "true": (
        "Grid Engine logs a job only when it ends, so jobs that were still running are missing. "
        "A slot counts as one CPU. Time suspended counts as run, and time on hold as waiting."
    ),
    "failed IN (17, 37, 100)": (
        "A Grid Engine job that was killed counts as timed out, or out of memory, if it had "
        "reached a limit that it asked for. The log does not show a queue's own limits."
    ),
    "slots > 1 AND coalesce(asked_resident_bytes, asked_virtual_bytes) NOTNULL": (
        "A Grid Engine job's request for memory is taken to be for each slot."
    ),
    "slots > 1 AND asked_gpus NOTNULL": (
        "A Grid Engine job's request for GPUs is taken to be for the whole job, or for each slot "
        "if it is under 1. The log does not say which the site means."
    ),
    "task_hosts NOTNULL": (
        "The records of a parallel job's tasks add their hosts and their use to it, and no slots."
    ),
    "guessed AND slots > 1": (
        "A parallel environment with a name such as smp or threads keeps each job on one host."
    ),
    "unplaced AND is_measured IS NOT TRUE": (
        "The CPU time of a job that may have spanned hosts is left out if it is under half of "
        "what its slots could give, since it may be of the first host alone."
    ),
}


def recognise(source: Source, _: ReadOptions) -> int:
    """Claim accounting records, the comment that heads a new file, or `qconf -sp`'s output."""
    first = lines.first_lines(source)
    is_new = not first and source.head.startswith("# Version: ")
    has_record = any(re.match(records.START, line) for line in first)
    return CERTAIN if has_record or is_new or environments.is_listing(source) else 0


def _near_miss(source: Source, _: ReadOptions) -> NearMiss | None:
    if not re.search(r"^={20,}\nqname |^\d+:(acct|job_log|new_job|host):", source.head, re.M):
        return None
    reason = "qacct's report or Grid Engine's reporting file, and not its accounting file"
    return NearMiss(reason, f"this is {reason}. Give $SGE_ROOT/$SGE_CELL/common/accounting.")


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add a job row for each run, and state what was assumed."""
    db = intake.db
    listings = [source for source in sources if environments.is_listing(source)]
    records.load([source for source in sources if source not in listings], intake)
    # A rejected row marks the time round it as uncovered, so the lost run is not taken for idle.
    intake.reject(
        "sge_records",
        "its run was rescheduled or lost, and Grid Engine logged no times for it",
        f"coalesce(submit_us, start_us) IS NULL AND failed IN {exits.UNREPORTED}",
        "job",
    )
    db.execute(_TASKS)
    intake.flag(
        "sge_tasks",
        "unpaired",
        "a task of a parallel job whose own record is not in these files",
        "run IS NULL",
        "job",
    )
    for statement in (_RUNS, requests.MACROS, requests.TABLE):
        db.execute(statement)
    environments.load(listings, intake)
    db.execute(_HELD)
    intake.add("job_rows", f"SELECT * RENAME (queued_us AS submit_us) FROM ({_JOBS})")
    tests = ", ".join(f"bool_or({condition})" for condition in _ASSUMPTIONS)
    (holds,) = db.execute(f"SELECT {tests} FROM sge_held").fetchall()
    intake.assumptions += [t for t, held in zip(_ASSUMPTIONS.values(), holds, strict=True) if held]
    _warn_of_unplaced(intake, has_listing=bool(listings))
    db.execute("DROP VIEW sge_held")
    for table in ("records", "tasks", "runs", "requests", "environments"):
        db.execute(f"DROP TABLE sge_{table}")


def _warn_of_unplaced(intake: Intake, has_listing: bool) -> None:
    """Say how many runs have no node names, and what would place or price them better."""
    ((count,),) = intake.db.execute("SELECT count(*) FROM sge_held WHERE unplaced").fetchall()
    if not count:
        return
    warning = (
        f"{counted(count, 'parallel run')} may have spanned hosts that Grid Engine did not log, "
        "so no host is named for them. List all your hosts in cluster.toml."
    )
    if not has_listing:
        warning += (
            f" To place those that had one host, run `{environments.COMMAND}`, and give pe.txt "
            "as a second source."
        )
    intake.warnings.append(warning)


FORMAT = Format("sge", recognise, read, near_miss=_near_miss)
