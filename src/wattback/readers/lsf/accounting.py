"""Makes job rows of LSF's `lsb.acct`, which has a record for each run that has ended."""

import re
from collections.abc import Sequence

from wattback.core.database import scalar
from wattback.readers import lines
from wattback.readers.intake import CERTAIN, Format, Intake, NearMiss, ReadOptions
from wattback.readers.lsf import exits, records, resources
from wattback.readers.source import Source

# A shorter gap between two times of one record may be only the daemons' delay. It is our judgement.
_DELAY_S = 60
# Peaks this many times the reserved memory show that its unit is not MB. It is our judgement.
_OTHER_UNIT_TIMES = 30
_SAME_RUN = 'job, array_index, "user", start_s'

# A row for each run, or for each piece of a resized one. A JOB_RESIZE is the piece that ends with
# it, and takes the rest from the run's JOB_FINISH. A rerun keeps its job's submit time.
_RUNS = f"""
CREATE OR REPLACE TABLE lsf_runs AS
SELECT *, rowid AS run, end_s - start_s AS span_s, start_s AS from_s,
       lag(end_s) OVER (PARTITION BY job, array_index, "user", submit_s
                        ORDER BY end_s, start_s) AS last_end_s
FROM lsf_records WHERE NOT resizes;

INSERT INTO lsf_runs BY NAME
SELECT piece.*, finish.* EXCLUDE (file, line, {_SAME_RUN}, end_s, from_s, slot_hosts, task_hosts,
                                  resizes, resized_s)
FROM (SELECT file, line, {_SAME_RUN}, end_s, greatest(start_s, resized_s) AS from_s, slot_hosts,
             task_hosts, resizes FROM lsf_records WHERE resizes) piece
LEFT JOIN (FROM lsf_runs WHERE job IN (SELECT job FROM lsf_records WHERE resizes)
           QUALIFY row_number() OVER (PARTITION BY {_SAME_RUN} ORDER BY end_s DESC) = 1) finish
    USING ({_SAME_RUN});

UPDATE lsf_runs SET from_s = least(last_s, end_s)
FROM (SELECT run, max(end_s) AS last_s FROM lsf_runs WHERE resizes GROUP BY run) pieces
WHERE lsf_runs.run = pieces.run AND NOT resizes"""
_LACKS_RESIZE = f"""NOT resizes AND from_s = start_s
                    AND resized_s BETWEEN start_s + {_DELAY_S} AND end_s - 1"""

# LSF measures a run as a whole, so its pieces share its use by the CPU-seconds that they held.
# `awake` is the share of the run that was not suspended.
_HELD = f"""
CREATE OR REPLACE TEMP VIEW lsf_held AS
SELECT lsf_runs.*, lsf_requests.* EXCLUDE (request), slots.nodes, slots.counts,
       coalesce(slots.total, asked_slots) AS cpus, coalesce(used.total, asked_slots) AS tasks,
       CASE WHEN span_s - running_s > {_DELAY_S} THEN running_s / span_s END AS awake,
       nullif(from_s > start_s, false) AS continued,
       greatest(submit_s, CASE WHEN last_end_s <= coalesce(start_s, end_s) THEN last_end_s END,
                CASE WHEN requeued_s BETWEEN 1 AND start_s THEN requeued_s END) AS queued_s
FROM lsf_runs LEFT JOIN lsf_requests USING (request)
LEFT JOIN lsf_places slots ON slots.place = hash(slot_hosts) AND start_s NOTNULL
LEFT JOIN lsf_places used ON used.place = hash(task_hosts) AND start_s NOTNULL"""

# A job that depended on another is taken to have been free to start only when it did, unless LSF
# tracked that time. One that never started may have been held throughout.
_JOBS = rf"""
WITH cut AS (
    SELECT run, sum(cpus * (end_s - from_s)) AS cpu_s, sum(end_s - from_s) / max(span_s) AS seen
    FROM lsf_held WHERE run IN (SELECT run FROM lsf_runs WHERE resizes OR from_s > start_s)
    GROUP BY run
), shared AS (
    SELECT *, if(cut.run IS NULL, 1, seen * cpus * (end_s - from_s) / nullif(cpu_s, 0)) AS share,
           {resources.total("gpus")} AS gpus
    FROM lsf_held LEFT JOIN cut USING (run)
)
SELECT file, line, job::VARCHAR AS job,
       CASE WHEN array_index > 0 THEN '_' || array_index
            WHEN len(ranges) > 2 THEN '_[' || ranges[1] || '-' || ranges[-2] || ']' END AS task,
       CASE WHEN len(ranges) > 2 AND start_s IS NULL THEN TRY_CAST(list_sum(list_transform(
           range(1, len(ranges), 3),
           lambda i: greatest(0, (ranges[i + 1] - ranges[i]) // greatest(ranges[i + 2], 1)) + 1
       )) AS INTEGER) END AS copies,
       CASE WHEN array_index = 0 THEN name ELSE regexp_replace(name, '\[[^\]]*\](%\d+)?$', '') END
           AS name, "user", account, queue, {exits.STATE} AS state, {exits.OUTCOME} AS outcome,
       start_s NOTNULL AS ran, continued, 1000000 * if(continued, from_s, queued_s) AS submit_us,
       1000000 * CASE WHEN continued OR start_s + queued_s IS NULL THEN NULL
                      WHEN depends AND ineligible_s IS NULL THEN start_s
                      ELSE least(start_s, greatest(queued_s, begin_s, queued_s + ineligible_s))
                 END AS eligible_us,
       from_s * 1000000 AS start_us, end_s * 1000000 AS end_us, limit_s,
       (end_s - from_s) * awake AS run_s, (end_s - from_s) * (1 - awake) AS suspended_s,
       cpus, nodes, CASE WHEN len(nodes) > 1 THEN counts END AS node_cpus, gpus,
       CASE WHEN len(nodes) > 1 AND gpus > 0 THEN list_transform(counts, lambda n: CASE
           WHEN gpus_per IN ('', 'host') THEN gpus_each ELSE gpus * n / cpus END) END AS node_gpus,
       CASE WHEN exclusive AND nodes NOTNULL THEN true END AS exclusive,
       {resources.total("bytes")} AS memory_bytes, cpu_used_s * share AS cpu_used_s,
       peak_memory_bytes, CASE WHEN len(nodes) = 1 THEN energy_j * share END AS energy_j
FROM shared ORDER BY file, line"""

# What is assumed of the rows that meet each condition.
_ASSUMPTIONS = {
    "true": (
        "LSF logs a job only when it ends, so jobs that were still running are missing. A slot "
        "counts as one CPU."
    ),
    "bytes_each NOTNULL": (
        "LSF's rusage[mem=…] is taken as MB on each host, unless it names a unit, /task or /job. "
        "The log does not show LSF_UNIT_FOR_LIMITS or RESOURCE_RESERVE_PER_TASK."
    ),
    "gpus_each NOTNULL": (
        "The GPUs in LSF's rusage[…] are taken as whole cards on each host, unless they are "
        "given by /task or /job."
    ),
    "cpu_used_s NOTNULL AND len(nodes) > 1": (
        "LSF's CPU time misses processes that a job starts on other hosts without LSF, as by ssh. "
        "The load of such jobs is understated."
    ),
    "awake NOTNULL": (
        "An LSF job whose runTime is over a minute short of its start to end was suspended for "
        "the difference. The log does not say when."
    ),
    "energy_j NOTNULL AND len(nodes) = 1": "LSF's serial_job_energy is taken to be in joules.",
}


def recognise(source: Source, _: ReadOptions) -> int:
    """Claim a file in which one of the first lines starts as an accounting record does."""
    return CERTAIN if any(re.match(records.START, t) for t in lines.first_lines(source)) else 0


def _near_miss(source: Source, _: ReadOptions) -> NearMiss | None:
    if not re.search(r'^"JOB_(NEW|START|STATUS)" "|^Accounting information ab', source.head, re.M):
        return None
    reason = "LSF's event log or bacct's report, and not its accounting file"
    return NearMiss(reason, f"this is {reason}. Give lsb.acct, from LSB_SHAREDIR/CLUSTER/logdir.")


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add a job row for each run, or each piece of one, and state what was assumed."""
    db = intake.db
    records.load(sources, intake)
    db.execute(_RUNS)
    _settle_missing_resizes(intake)
    for statement in (resources.PLACES, resources.REQUESTS, _HELD):
        db.execute(statement)
    _leave_out_memory_in_another_unit(intake)
    intake.add("job_rows", _JOBS)
    tests = ", ".join(f"bool_or({condition})" for condition in _ASSUMPTIONS)
    (holds,) = db.execute(f"SELECT {tests} FROM lsf_held").fetchall()
    intake.assumptions += [t for t, held in zip(_ASSUMPTIONS.values(), holds, strict=True) if held]
    db.execute("DROP VIEW lsf_held")
    for table in ("records", "runs", "places", "requests"):
        db.execute(f"DROP TABLE lsf_{table}")


def _leave_out_memory_in_another_unit(intake: Intake) -> None:
    """Forget the reserved memory if it cannot be in MB, as where LSF_UNIT_FOR_LIMITS is GB.

    Taken as MB, it would let a replay put far more jobs on a host than fit. Brief runs use little
    in any unit, so each run counts by its length.
    """
    too_large = f"peak_memory_bytes > {_OTHER_UNIT_TIMES} * {resources.total('bytes')}"
    query = f"""SELECT sum(span_s) FILTER ({too_large}) > sum(span_s) / 2 FROM lsf_held
                WHERE lacks_unit AND bytes_each + peak_memory_bytes NOTNULL"""
    if scalar(intake.db, query):
        intake.db.execute("UPDATE lsf_requests SET bytes_each = NULL WHERE lacks_unit")
        intake.warnings.append(
            f"Most LSF jobs used over {_OTHER_UNIT_TIMES} times their rusage[mem=…] if that is in "
            "MB, so LSF_UNIT_FOR_LIMITS is probably GB. Their reserved memory is left out: a job "
            "is charged for its slots and GPUs alone, and savings from packing may be too high."
        )


def _settle_missing_resizes(intake: Intake) -> None:
    """Decide what a resized run held before its last resize, where no record here tells.

    If that was before these files begin, an earlier file has the piece, and may be in the store.
    """
    first_s = scalar(intake.db, "SELECT coalesce(min(end_s), 0) FROM lsf_records")
    intake.repair(
        "lsf_runs",
        "it was resized before these files begin, so is charged from then",
        f"{_LACKS_RESIZE} AND resized_s < {first_s}",
        "from_s = resized_s",
        "job",
    )
    intake.flag(
        "lsf_runs",
        "repaired",
        "it was resized, but has no JOB_RESIZE record, so is charged for its last size throughout",
        _LACKS_RESIZE,
        "job",
    )


FORMAT = Format("lsf", recognise, read, near_miss=_near_miss, ignores_renames=True)
