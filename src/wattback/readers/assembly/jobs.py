"""Turns the job rows that readers found into attempts: checked, counted once, and chained."""

import pyarrow as pa

from wattback.core import limits, progress
from wattback.core.database import literal, scalar
from wattback.core.units import DAY_US, HOUR_US
from wattback.history import hostlist, schema
from wattback.history.history import ROW_GROUP
from wattback.readers import zones
from wattback.readers.assembly import periods, runs
from wattback.readers.intake import STAGES, Intake
from wattback.readers.states import outcomes

_AMOUNTS = (
    *("run_s", "cpus", "gpus", "node_count", "memory_bytes", "limit_s"),
    *("cpu_held_s", "cpu_used_s", "peak_memory_bytes", "saved_s", "checkpoint_s"),
)
_HUGE = 1e20  # SQL puts NaN above it too
# SQL for the run time past which the scheduler is taken to have lost a job's record: one that is
# still open, and one that it closed later. Both margins are a judgement.
RUNAWAY_S = "limit_s + greatest(3600, limit_s / 4)"
_CLOSED_RUNAWAY_S = "3 * limit_s + 86400"
_LIMIT_SLACK_S = 60  # schedulers send their warning signal about this long before the limit
_SPAN_S = "(end_us - start_us) / 1e6"
# A missing run time is filled in only as the rows are stored, since updating them all is slow.
_RUN_S = f"coalesce(run_s, {_SPAN_S})"
_WALL_S = "(run_s + coalesce(suspended_s, 0))"
# A spreadsheet's last row, whose summed energy would make it pass for a run.
_IS_TOTAL = "start_us IS NULL AND regexp_full_match(job, '(?i)(grand |sub)?totals?:?|sum:?')"
_NODES = "coalesce(job_rows.nodes, hostlists.nodes)"


def finish(intake: Intake) -> None:
    """Check `job_rows`, count each run once, and write the rows as the History's attempts."""
    progress.tell("Checking jobs")
    _name_outcomes(intake)
    _check_amounts(intake)
    _settle_times(intake)
    _reject_strays(intake)
    _cut_runaways(intake)
    periods.record(intake)
    runs.count_once(intake)
    _close_open_jobs(intake)
    _find_time_outs(intake)
    _check_sizes(intake)
    _store(intake)


def _store(intake: Intake) -> None:
    """Write `job_rows` as attempts, with node lists expanded and retries chained."""
    others = ", ".join(name for name in STAGES["job_rows"] if name not in schema.ATTEMPTS)
    attempts = intake.db.sql(f"""
        WITH chains AS ({runs.CHAINS})
        SELECT job_rows.* EXCLUDE ({others}) REPLACE (
                   {_NODES} AS nodes, coalesce(len({_NODES}), node_count) AS node_count,
                   {_RUN_S} AS run_s,
                   coalesce(energy_j,
                            watts_per_node * {_RUN_S} * coalesce(len({_NODES}), node_count))
                       AS energy_j),
               {intake.attempt_count} + coalesce(chain, job_rows.rowid) AS chain
        FROM job_rows LEFT JOIN hostlists USING (hostlist)
        LEFT JOIN chains ON chains.id = job_rows.rowid
    """)
    intake.write_attempts(map(pa.table, attempts.to_arrow_reader(ROW_GROUP)))
    intake.db.execute("DROP TABLE job_rows")


def _name_outcomes(intake: Intake) -> None:
    """Give each row the outcome that its state means, and clear the runs that never began."""
    outcome = outcomes(intake.db, "state", "job_rows WHERE outcome IS NULL")
    files = intake.db.execute("SELECT DISTINCT file FROM job_rows WHERE outcome IS NULL").fetchall()
    intake.tables_of_jobs += [file for (file,) in files]
    intake.db.execute(f"""
        UPDATE job_rows SET outcome = {outcome} WHERE outcome IS NULL;
        UPDATE job_rows SET ran = false WHERE outcome = 'pending' OR state IN ('REVOKED', 'RV');
        UPDATE job_rows SET start_us = NULL, run_s = NULL, hostlist = NULL, nodes = NULL,
                            energy_j = NULL
        WHERE NOT ran
    """)


def _check_amounts(intake: Intake) -> None:
    """Reject rows with an impossible run time or size, and leave out other such amounts."""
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
    repeated = zones.is_repeated(intake.options.timezone.key, "t")
    db.execute(f"""
        CREATE OR REPLACE MACRO repeated(t) AS {repeated};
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
        periods.NO_JOB,
        f"state IS NULL AND coalesce(submit_us, end_us) IS NULL AND (NOT ran OR {_IS_TOTAL})",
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
    """Reject rows far from all others, so that a date of 1970 or 2106 cannot stretch the window."""
    years = limits.SPAN_YEARS // 2
    middle_us = scalar(intake.db, "SELECT quantile_disc(end_us, 0.5) FROM job_rows")
    if middle_us is not None:
        reach_us = years * 366 * DAY_US
        far = f"start_us < {middle_us - reach_us} OR end_us > {middle_us + reach_us}"
        intake.reject("job_rows", f"it is over {years} years from the other jobs", far)


def _cut_runaways(intake: Intake) -> None:
    """Cut a run to its time limit if the scheduler lost its record, and closed it much later.

    Nothing is cut where limits are soft: where many jobs outlast them, or a job's CPU time shows
    that it did.
    """
    estimated = ", ".join(map(literal, intake.estimated_limits))
    overran = f"""outcome <> 'running' AND start_us IS NOT NULL AND {_RUN_S} > {_CLOSED_RUNAWAY_S}
                  AND (cpu_used_s > 2 * cpus * limit_s) IS NOT TRUE
                  AND NOT list_contains([{estimated}]::VARCHAR[], coalesce(file, ''))"""
    rare = f"""SELECT count(*) FILTER ({overran}) > 0
                      AND count(*) FILTER ({_RUN_S} > {RUNAWAY_S}) <= 3 + count(limit_s) / 100
               FROM job_rows"""
    if scalar(intake.db, rare):
        intake.repair(
            "job_rows",
            "closed far past its time limit, so charged up to the limit",
            overran,
            """end_us = start_us + limit_s * 1e6, run_s = NULL, suspended_s = NULL,
               energy_j = NULL""",
            "job",
        )


def _find_time_outs(intake: Intake) -> None:
    """Mark jobs that failed at their limit as timed out, in files with no state for a time-out.

    The reader of a scheduler's own log knows its word for that, so only plain tables are changed.
    """
    if not intake.tables_of_jobs:
        return
    at_limit = f"""file IN ({", ".join(map(literal, intake.tables_of_jobs))})
        AND outcome = 'failed' AND {_RUN_S} <= {RUNAWAY_S}
        AND {_RUN_S} >= limit_s - least({_LIMIT_SLACK_S}, limit_s / 100)
        AND file NOT IN (SELECT file FROM job_rows WHERE outcome = 'timed_out')"""
    if scalar(intake.db, f"UPDATE job_rows SET outcome = 'timed_out' WHERE {at_limit}"):
        intake.assumptions.append(
            "The log has no state for a time-out, so a job that failed at its time limit timed out."
        )


def _close_open_jobs(intake: Intake) -> None:
    """End each open job at the log's last moment, or at its limit if that is far earlier."""
    db = intake.db
    runaway = f"outcome = 'running' AND {_RUN_S} > {RUNAWAY_S}"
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
    db.execute(f"UPDATE job_rows SET end_us = {literal(last_us)} WHERE outcome = 'pending'")


def _check_sizes(intake: Intake) -> None:
    """Repair memory, CPU time and node lists that cannot be right, and reject runs of no size."""
    intake.repair(
        "job_rows",
        "over 64 TiB of memory a CPU, so left out: is it in another unit?",
        "memory_bytes > 2 ** 46 * (1 + coalesce(cpus, gpus, node_count))",
        "memory_bytes = NULL",
    )
    intake.repair(
        "job_rows",
        "more CPU time than its CPUs could give, so capped",
        f"cpu_used_s > cpus * ({_RUN_S} + 2) * 1.01 AND elastic IS NULL AND exclusive IS NOT TRUE",
        f"cpu_used_s = cpus * {_RUN_S}",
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
        f"""ran AND hostlist IS NULL AND nodes IS NULL AND {_RUN_S} IS DISTINCT FROM 0
           AND energy_j IS NULL AND cpu_held_s IS NULL
           AND coalesce(greatest(cpus, gpus, node_count), 0) = 0""",
    )
