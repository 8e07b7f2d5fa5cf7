"""Turns the job rows that readers found into attempts: checked, counted once, and chained."""

import pyarrow as pa

from wattback import limits, progress
from wattback.database import literal, scalar
from wattback.history import hostlist, schema
from wattback.history.history import ROW_GROUP
from wattback.readers import repeats
from wattback.readers.intake import STAGES, Intake
from wattback.readers.states import outcomes
from wattback.units import DAY_US, HOUR_US

_AMOUNTS = (
    *("run_s", "cpus", "gpus", "node_count", "memory_bytes", "limit_s"),
    *("cpu_held_s", "cpu_used_s", "saved_s", "checkpoint_s"),
)
_HUGE = 1e20  # SQL puts NaN above it too
RUNAWAY_S = "limit_s + greatest(3600, limit_s / 4)"
_SPAN_S = "(end_us - start_us) / 1e6"
_WALL_S = "(run_s + coalesce(suspended_s, 0))"
_NODES = "coalesce(job_rows.nodes, hostlists.nodes)"
_TASK = 'cluster, job, task, "user"'
_PLACE = "coalesce(hostlist, array_to_string(nodes, ','))"
_NUMBERED = "(SELECT rowid AS id, * FROM job_rows)"


def finish(intake: Intake) -> None:
    progress.tell("Checking jobs")
    _name_outcomes(intake)
    _check_amounts(intake)
    _settle_times(intake)
    _reject_strays(intake)
    _find_shared_ids(intake)
    _drop_duplicates(intake)
    _note_missing_reruns(intake)
    _join_resized(intake)
    _close_open_jobs(intake)
    _check_sizes(intake)
    _store(intake)


def _store(intake: Intake) -> None:
    others = ", ".join(name for name in STAGES["job_rows"] if name not in schema.ATTEMPTS)
    attempts = intake.db.sql(f"""
        WITH chains AS ({repeats.chains(f"FROM shared_ids JOIN {_NUMBERED} USING (id)")})
        SELECT job_rows.* EXCLUDE ({others}) REPLACE (
                   {_NODES} AS nodes, coalesce(len({_NODES}), node_count) AS node_count,
                   coalesce(energy_j, watts_per_node * run_s * coalesce(len({_NODES}), node_count))
                       AS energy_j),
               {intake.attempt_count} + coalesce(chain, job_rows.rowid) AS chain
        FROM job_rows LEFT JOIN hostlists USING (hostlist)
        LEFT JOIN chains ON chains.id = job_rows.rowid
    """)
    intake.write_attempts(map(pa.table, attempts.to_arrow_reader(ROW_GROUP)))
    intake.db.execute("DROP TABLE job_rows")


def _name_outcomes(intake: Intake) -> None:
    outcome = outcomes(intake.db, "state", "job_rows WHERE outcome IS NULL")
    intake.db.execute(f"""
        UPDATE job_rows SET outcome = {outcome} WHERE outcome IS NULL;
        UPDATE job_rows SET ran = false WHERE outcome = 'pending' OR state IN ('REVOKED', 'RV');
        UPDATE job_rows SET start_us = NULL, run_s = NULL, hostlist = NULL, nodes = NULL,
                            energy_j = NULL
        WHERE NOT ran
    """)


def _check_amounts(intake: Intake) -> None:
    intake.reject(
        "job_rows", "a negative run time or size", "least(run_s, cpus, gpus, node_count) < 0"
    )
    longest_s = limits.SPAN_YEARS * 366 * 86_400
    intake.reject(
        "job_rows",
        "its run time or size is beyond belief",
        f"greatest(run_s, suspended_s) > {longest_s} OR greatest(cpus, gpus) > 1e9",
    )
    intake.repair(
        "job_rows",
        "a negative amount, so left out",
        f"least({', '.join(_AMOUNTS)}) < 0",
        ", ".join(f"{name} = CASE WHEN {name} >= 0 THEN {name} END" for name in _AMOUNTS),
    )
    intake.repair(
        "job_rows",
        "an amount beyond belief, so left out",
        f"greatest({', '.join(_AMOUNTS)}) > {_HUGE}",
        ", ".join(f"{name} = CASE WHEN {name} <= {_HUGE} THEN {name} END" for name in _AMOUNTS),
    )


def _settle_times(intake: Intake) -> None:
    """Make start, end and run time agree, each filling in for a missing one."""
    db = intake.db
    tz = literal(intake.options.timezone.key)
    db.execute(f"""
        CREATE OR REPLACE MACRO repeated(t) AS
            timezone({tz}, to_timestamp(t / 1e6)) = timezone({tz}, to_timestamp(t / 1e6 - 3600));
        UPDATE job_rows SET start_us = start_us - {HOUR_US}
        WHERE CASE WHEN {_WALL_S} - {_SPAN_S} > 3540 OR end_us < start_us
                   THEN repeated(start_us) END;
        UPDATE job_rows SET end_us = end_us - {HOUR_US}
        WHERE CASE WHEN {_SPAN_S} - {_WALL_S} > 3540 THEN repeated(end_us) END;
        UPDATE job_rows
        SET submit_us = submit_us - {HOUR_US}, eligible_us = least(eligible_us, start_us)
        WHERE CASE WHEN submit_us > start_us THEN repeated(submit_us) END;
        UPDATE job_rows SET start_us = end_us - {_WALL_S} * 1e6 WHERE ran AND start_us IS NULL;
    """)
    hour_off = f"""abs({_WALL_S} - {_SPAN_S}) BETWEEN 3599 AND 3601
                   AND ({_WALL_S} > {_SPAN_S} OR suspended_s IS NOT NULL)"""
    to_wall = f"end_us = start_us + {_WALL_S} * 1e6"
    intake.repair(
        "job_rows",
        "an hour off its elapsed time: a clock change? Set --timezone",
        hour_off,
        to_wall,
    )
    # Spreadsheets drop the seconds from times, but not from durations.
    db.execute(f"""UPDATE job_rows SET {to_wall} WHERE run_s - {_SPAN_S} BETWEEN 1e-6 AND 60
                   OR (end_us IS NULL AND run_s IS NOT NULL AND start_us IS NOT NULL)""")
    intake.reject(
        "job_rows",
        "it has no time and no state, so it is no job",
        "NOT ran AND state IS NULL AND coalesce(submit_us, end_us) IS NULL",
    )
    intake.reject("job_rows", "it ends before it starts", "end_us < start_us")
    intake.repair(
        "job_rows",
        "it ran longer than from start to end, so those were used",
        f"run_s > {_SPAN_S} + 1e-3",
        "run_s = NULL",
    )
    intake.reject(
        "job_rows",
        "it ended, but has no end or run time",
        "start_us IS NOT NULL AND end_us IS NULL AND outcome NOT IN ('running', 'unknown')",
    )
    intake.reject(
        "job_rows",
        "it ran, but has no start or run time",
        "ran AND coalesce(start_us, run_s, cpu_held_s, energy_j) IS NULL",
    )


def _reject_strays(intake: Intake) -> None:
    """One date from 1970 or 2106 must not stretch the window."""
    years = limits.SPAN_YEARS // 2
    middle_us = scalar(intake.db, "SELECT quantile_disc(end_us, 0.5) FROM job_rows")
    if middle_us is not None:
        reach_us = years * 366 * DAY_US
        far = f"start_us < {middle_us - reach_us} OR end_us > {middle_us + reach_us}"
        intake.reject("job_rows", f"it is over {years} years from the other jobs", far)


def _find_shared_ids(intake: Intake) -> None:
    """Few rows share an id with another, so only those are sorted and compared."""
    intake.db.execute("""
        CREATE OR REPLACE TABLE shared_ids AS
        SELECT rowid AS id, hash(job, task) AS key, start_us AS began_us,
               outcome = 'pending' AS waits, state = 'RESIZING' AS resizes
        FROM job_rows
        WHERE job IS NOT NULL AND key IN (
            SELECT hash(job, task) AS h FROM job_rows GROUP BY h HAVING count(*) > 1)
    """)


def _drop_duplicates(intake: Intake) -> None:
    # Runs that all started at different times are retries, and need no closer look.
    rows = f"""SELECT *, {_PLACE} AS place
               FROM {_NUMBERED} SEMI JOIN (
                   FROM shared_ids SEMI JOIN (
                       SELECT key FROM shared_ids GROUP BY key, began_us
                       HAVING count(*) > 1 OR bool_or(waits)) USING (key)) USING (id)"""
    intake.db.execute(f"CREATE OR REPLACE TABLE duplicates AS {repeats.duplicates(rows)}")
    unnamed = f"""SELECT rowid AS id, *, file AS origin, {_PLACE} AS place,
                         hash(*COLUMNS(* EXCLUDE (file, line))) AS content
                  FROM job_rows WHERE job IS NULL AND coalesce(submit_us, start_us) NOTNULL"""
    if len(intake.rows) > 1:
        intake.db.execute(f"""
            INSERT INTO duplicates {repeats.unnamed_duplicates(unnamed)};
            INSERT INTO duplicates {repeats.unnamed_outdated(unnamed, "duplicates")}""")
    again = "rowid IN (FROM duplicates)"
    intake.drop("job_rows", "duplicate", "the same run is on another line", again)


def _note_missing_reruns(intake: Intake) -> None:
    """Overlapping exports repeat ids too, so this waits until their duplicates are gone."""
    lacks = """SELECT (SELECT count(*) FROM job_rows) >= 20 AND count(*) = count(DISTINCT key)
               FROM shared_ids WHERE resizes IS NOT TRUE AND id NOT IN (FROM duplicates)"""
    if intake.may_lack_reruns and scalar(intake.db, lacks):
        intake.warnings.append(
            "No job has a second run. If sacct ran without --duplicates, requeued runs are "
            "missing, and losses to preemption and node failure are understated."
        )


def _join_resized(intake: Intake) -> None:
    """Each row of a resized job repeats its first start. Make them follow one another."""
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


def _close_open_jobs(intake: Intake) -> None:
    """An open job ran until the log's last moment, unless that is far past its limit."""
    db = intake.db
    runaway = f"outcome = 'running' AND coalesce(run_s, {_SPAN_S}) > {RUNAWAY_S}"
    for _ in ("those with an elapsed time", "those open to the last moment, which they may move"):
        intake.repair(
            "job_rows",
            "still open far past its time limit, so charged up to the limit",
            runaway,
            "end_us = start_us + limit_s * 1e6, run_s = NULL, cpu_used_s = NULL",
            "job",
        )
        last_us = scalar(db, "SELECT max(greatest(submit_us, start_us, end_us)) FROM job_rows")
        db.execute(f"""UPDATE job_rows SET end_us = {literal(last_us)}, outcome = 'running'
                       WHERE start_us IS NOT NULL AND end_us IS NULL""")
    db.execute(f"""UPDATE job_rows SET run_s = {_SPAN_S} WHERE run_s IS NULL AND ran;
                   UPDATE job_rows SET end_us = {literal(last_us)} WHERE outcome = 'pending'""")


def _check_sizes(intake: Intake) -> None:
    intake.repair(
        "job_rows",
        "over 64 TiB of memory a CPU, so left out: is it in another unit?",
        "memory_bytes > 2 ** 46 * (1 + coalesce(cpus, gpus, node_count))",
        "memory_bytes = NULL",
    )
    intake.repair(
        "job_rows",
        "more CPU time than its CPUs could give, so capped",
        "cpu_used_s > cpus * (run_s + 2) * 1.01 AND elastic IS NULL",
        "cpu_used_s = cpus * run_s",
    )
    hostlist.expand(
        intake.db,
        """SELECT hostlist, {'file': arg_min(file, line), 'line': min(line)} AS place
           FROM job_rows GROUP BY hostlist""",
    )
    intake.repair(
        "job_rows",
        "the node list is cut short or malformed, so left out",
        "hostlist LIKE '%+' OR (hostlist NOTNULL AND hostlist NOT IN (SELECT hostlist FROM "
        "hostlists))",
        "hostlist = NULL",
        "hostlist",
    )
    intake.reject(
        "job_rows",
        "it ran, but on no CPUs, GPUs or nodes",
        """ran AND hostlist IS NULL AND nodes IS NULL AND run_s IS DISTINCT FROM 0
           AND energy_j IS NULL AND cpu_held_s IS NULL
           AND coalesce(greatest(cpus, gpus, node_count), 0) = 0""",
    )
