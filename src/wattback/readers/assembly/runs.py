"""Makes the job rows of one read count each run once."""

import numpy as np
import pyarrow as pa

from wattback.core.database import literal, run_on, scalar
from wattback.history import hostlist
from wattback.readers import zones
from wattback.readers.assembly import repeats, same_run
from wattback.readers.intake import STAGES, Intake

_TASK = 'cluster, job, task, "user"'
_NODES_AS_TEXT = "coalesce(hostlist, array_to_string(nodes, ','))"
_REPEATED = "the same run is on another line"
_NUMBERED = "(SELECT rowid AS id, * FROM job_rows)"
# A query of the `id` (its rowid) and `chain` of each job row that shares its job id with another.
CHAINS = repeats.chains(f"FROM shared_ids JOIN {_NUMBERED} USING (id)")


def count_once(intake: Intake) -> None:
    """Drop the job rows that repeat a run, and make the pieces of a resized run follow on."""
    intake.settle_clock()
    if intake.times == "local":
        _record_timing(intake)
    _find_shared_ids(intake)
    if _fold_records(intake):
        _find_shared_ids(intake)
    _drop_duplicates(intake)
    _warn_of_missing_reruns(intake)
    _join_resized(intake)


def _record_timing(intake: Intake) -> None:
    """Keep what `zones` needs to place a run that spans a clock change."""
    intake.db.execute(f"""
        UPDATE job_rows SET timed_by = 'elapsed' WHERE run_s IS NOT NULL;
        UPDATE job_rows SET timed_by = 'clock change' FROM problem_rows odd
        WHERE odd.file = job_rows.file AND odd.line = job_rows.line
          AND starts_with(odd.reason, {literal(zones.CLOCK_CHANGE)})
    """)


def _find_shared_ids(intake: Intake) -> None:
    """Create `shared_ids`: the few rows that share a job id, which alone need comparing."""
    keyed = "SELECT hash(job, task) FROM job_rows WHERE job IS NOT NULL"
    keys = np.sort(intake.db.sql(keyed).to_arrow_table()[0].to_numpy())  # quicker than grouping
    run_on(
        intake.db,
        pa.table({"shared": keys[1:][keys[1:] == keys[:-1]]}),
        """CREATE OR REPLACE TABLE shared_ids AS
           SELECT rowid AS id, hash(job, task) AS key, submit_us AS asked_us, start_us AS began_us,
                  end_us AS ended_us, outcome = 'pending' AS waits, state = 'RESIZING' AS resizes
           FROM job_rows WHERE job IS NOT NULL AND key IN (FROM block)""",
    )


def _fold_records(intake: Intake) -> bool:
    """Make one row of the differing records of each run, and return whether there were any."""
    db = intake.db
    # Only an export of Slurm's that we did not run ourselves can have been truncated.
    slurm = intake.may_lack_reruns
    if not scalar(db, "SELECT count(*) FROM shared_ids") or not (slurm or len(intake.rows) > 1):
        return False
    alike = same_run.may_share_a_run(
        "SELECT id, key, asked_us AS submit_us, began_us AS start_us, ended_us AS end_us "
        "FROM shared_ids"
    )
    db.execute(f"CREATE OR REPLACE TABLE alike AS {alike}")
    if not scalar(db, "SELECT count(*) FROM alike"):
        return False
    db.execute("""
        CREATE OR REPLACE TABLE differing AS
        SELECT rowid AS id, * FROM job_rows WHERE rowid IN (FROM alike);
        DELETE FROM differing WHERE hash(job, task) IN (
            SELECT key
            FROM (SELECT hash(job, task) AS key,
                         hash(*COLUMNS(* EXCLUDE (id, file, line))) AS content FROM differing)
            GROUP BY key HAVING min(content) = max(content))
    """)
    hostlist.expand(
        db,
        """SELECT hostlist, {'file': arg_min(file, line), 'line': min(line)} AS place
           FROM differing WHERE hostlist NOT LIKE '%+' GROUP BY hostlist""",
    )
    rows = """SELECT differing.*, file AS origin,
                     coalesce(differing.nodes, hostlists.nodes) AS node_names
              FROM differing LEFT JOIN hostlists USING (hostlist)"""
    found = same_run.fold(db, rows, STAGES["job_rows"], slurm, intake.options.timezone.key)
    if found:
        others = "rowid IN (FROM run_records EXCEPT SELECT id FROM folded)"
        intake.flag("job_rows", "duplicate", _REPEATED, others)
        db.execute("DELETE FROM job_rows WHERE rowid IN (SELECT id FROM run_records)")
        intake.add("job_rows", "SELECT * EXCLUDE (id) FROM folded ORDER BY id")
        db.execute("DROP TABLE run_records; DROP TABLE folded")
    db.execute("DROP TABLE differing")
    return found


def _drop_duplicates(intake: Intake) -> None:
    """Drop the rows that repeat another row's run, with or without a job id."""
    # Runs that all started at different times are retries, and need no closer look.
    rows = f"""SELECT *, {_NODES_AS_TEXT} AS place
               FROM {_NUMBERED} SEMI JOIN (
                   FROM shared_ids SEMI JOIN (
                       SELECT key FROM shared_ids GROUP BY key, began_us
                       HAVING count(*) > 1 OR bool_or(waits)) USING (key)) USING (id)"""
    intake.db.execute(f"CREATE OR REPLACE TABLE duplicates AS {repeats.duplicates(rows)}")
    unnamed = f"""SELECT rowid AS id, *, file AS origin, {_NODES_AS_TEXT} AS place,
                         hash(*COLUMNS(* EXCLUDE (file, line))) AS content
                  FROM job_rows WHERE job IS NULL AND coalesce(submit_us, start_us) NOTNULL"""
    if len(intake.rows) > 1:
        intake.db.execute(f"""
            INSERT INTO duplicates {repeats.unnamed_duplicates(unnamed)};
            INSERT INTO duplicates {repeats.unnamed_outdated(unnamed, "duplicates")}""")
    again = "rowid IN (FROM duplicates)"
    intake.drop("job_rows", "duplicate", _REPEATED, again)


def _warn_of_missing_reruns(intake: Intake) -> None:
    """Warn if no job of an sacct export ran twice, which suggests a missing --duplicates.

    Overlapping exports repeat ids too, so call it once their duplicates are gone.
    """
    lacks = """SELECT (SELECT count(*) FROM job_rows) >= 20 AND count(*) = count(DISTINCT key)
               FROM shared_ids WHERE resizes IS NOT TRUE AND id NOT IN (FROM duplicates)"""
    if intake.may_lack_reruns and scalar(intake.db, lacks):
        intake.warnings.append(
            "No job has a second run. If sacct ran without --duplicates, requeued runs are "
            "missing, and losses to preemption and node failure are understated."
        )


def _join_resized(intake: Intake) -> None:
    """Make the rows of a resized job follow one another. Slurm gives each the first one's start."""
    intake.db.execute(f"""
        UPDATE job_rows SET
            start_us = coalesce(resized_us, start_us), continued = resized_us IS NOT NULL,
            eligible_us = CASE WHEN resized_us IS NULL THEN eligible_us END,
            state = coalesce(last_state, state), outcome = coalesce(last_outcome, outcome),
            run_s = NULL, cpu_used_s = NULL, energy_j = NULL
        FROM (
            SELECT rowid AS id,
                   CASE WHEN lag(state) OVER w = 'RESIZING'
                        THEN least(greatest(lag(end_us) OVER w, start_us), end_us)
                   END AS resized_us,
                   first_value(nullif(state, 'RESIZING') IGNORE NULLS) OVER later AS last_state,
                   first_value(CASE WHEN state <> 'RESIZING' THEN outcome END IGNORE NULLS)
                       OVER later AS last_outcome
            FROM job_rows WHERE ran AND job IN (SELECT job FROM job_rows WHERE state = 'RESIZING')
            WINDOW w AS (PARTITION BY {_TASK} ORDER BY end_us NULLS LAST, state <> 'RESIZING'),
                   later AS (w ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
        ) pieces
        WHERE job_rows.rowid = id AND (resized_us IS NOT NULL OR state = 'RESIZING')
    """)
