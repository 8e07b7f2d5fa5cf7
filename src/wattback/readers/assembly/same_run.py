"""Makes one record of the differing records of one run.

Records of one run differ when exports have other columns or spell node lists differently, when
one was taken while the job ran, and when `sacct --truncate` has clipped the run to each export's
period. A retry is told apart by its own submit time, or by not overlapping the run before it.
"""

import math
from collections.abc import Iterable

from wattback.core.database import Connection, literal, scalar

_BATCH_ROWS = 30_000  # DuckDB cannot spill the aggregates of text and lists
_MEASURED = {
    *("energy_j", "watts_per_node"),
    *("cpu_used_s", "cpu_held_s", "gpu_load", "peak_memory_bytes"),
}
_PLACEMENT = {"hostlist", "nodes", "node_cpus", "node_gpus"}
_COMPARED = ("origin", "owner", "outcome", "submit_us", "start_us", "until_us", "hosts")
_FIRST = "arg_min({0}, preference)"  # of the records that have a value
_AGGREGATES = {
    "id": "arg_min(id, preference)",
    "chain": "min(chain)",
    "start_us": "coalesce(min(start_us) FILTER (open OR until_us > start_us), min(start_us))",
    "end_us": "arg_min_null(end_us, (open, -until_us))",
}


def may_share_a_run(rows: str) -> str:
    """Return a query of the `id` of each row whose `key` may have two records of one run.

    Every test in `_is_same_run` needs records that were submitted together, or that meet in time.
    Most rows that share an id are retries, which do neither.
    """
    return f"""
        SELECT id FROM ({rows}) WHERE key IN (
            SELECT key FROM ({rows}) GROUP BY key, submit_us HAVING count(submit_us) > 1
            UNION ALL
            SELECT key FROM ({rows}) WHERE start_us IS NOT NULL
            QUALIFY start_us - 1000000 <= lag(coalesce(end_us, {2**62})) OVER (
                PARTITION BY key ORDER BY start_us))"""


def fold(db: Connection, rows: str, columns: Iterable[str], slurm: bool, zone: str = "UTC") -> bool:
    """Return whether any run has differing records, and fill `run_records` and `folded`.

    `rows` is a query of job rows with a unique `id`, the `origin` that each came from, and its
    `node_names`. `run_records` gets the `id` of each record of such a run. `folded` gets one
    row for each of those runs, with the `id` of its best record and the `columns` of them all.
    Only records that may be from `slurm` are taken for pieces of a truncated run.
    """
    db.execute(f"CREATE OR REPLACE TABLE to_fold AS {rows}")
    batches = math.ceil(scalar(db, "SELECT count(*) FROM to_fold") / _BATCH_ROWS)
    joined = ", ".join(f'{_aggregate(name)} AS "{name}"' for name in ("id", *columns))
    found = False
    for batch in range(batches):
        some = f"FROM to_fold WHERE hash(job, task) % {batches} = {batch}"
        db.execute(f"CREATE OR REPLACE TABLE batch_records AS {_records(some, slurm, zone)}")
        if not scalar(db, "SELECT count(*) FROM batch_records"):
            continue
        into = "INSERT INTO {}" if found else "CREATE OR REPLACE TABLE {} AS"
        db.execute(f"""
            {into.format("run_records")} SELECT id FROM batch_records;
            {into.format("folded")}
            SELECT * EXCLUDE (best_us) REPLACE (
                run_s + coalesce((end_us - start_us - best_us) / 1e6, 0) AS run_s)
            FROM (SELECT {joined},
                         arg_min(end_us - start_us, preference) FILTER (run_s NOTNULL) AS best_us
                  FROM batch_records GROUP BY task_key, run)
        """)
        found = True
    db.execute("DROP TABLE to_fold; DROP TABLE IF EXISTS batch_records")
    return found


def _records(rows: str, slurm: bool, zone: str) -> str:
    """Return the query of the rows that share their `run` with another, by `preference`."""
    return f"""
        WITH candidates AS (
            SELECT *, outcome = 'running' OR end_us IS NULL AS open,
                   coalesce(end_us, {2**62}) AS until_us,
                   CASE WHEN NOT regexp_full_match("user", '\\d+') THEN "user" END AS owner,
                   list_transform(node_names, lambda name: lower(
                       regexp_replace(name, '^([^.]*[A-Za-z][^.]*)\\..*', '\\1'))) AS hosts,
                   bool_or(coalesce(continued OR state = 'RESIZING', false)) OVER task AS resized,
                   hash(job, task, coalesce(cluster, max(cluster) OVER task),
                        CASE WHEN resized THEN hash(submit_us, cpus) END) AS task_key
            FROM ({rows}) WHERE start_us IS NOT NULL
            WINDOW task AS (PARTITION BY job, task)
            -- The pieces of a resized job stay apart. Slurm gives each its own submit time.
            QUALIFY NOT resized OR ({slurm} AND submit_us IS NOT NULL
                                    AND (continued IS NOT TRUE OR submit_us = start_us))
        ), neighbours AS (
            SELECT *, lag(facts) OVER in_turn AS previous,
                   arg_max(facts, until_us) OVER (
                       in_turn ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS longest,
                   start_us < lag(until_us) OVER (
                       PARTITION BY task_key, origin ORDER BY start_us, until_us) AS side_by_side
            FROM (SELECT *, struct_pack({", ".join(_COMPARED)}) AS facts FROM candidates)
            WINDOW in_turn AS (PARTITION BY task_key ORDER BY start_us, until_us, id)
        ), linked AS (
            -- Outside Slurm, a log that runs one id twice at once means two things by it.
            SELECT * EXCLUDE (facts, previous, longest),
                   ({slurm} OR bool_or(side_by_side) OVER (PARTITION BY task_key) IS NOT TRUE)
                   AND ({_is_same_run("previous", slurm, zone)}
                        OR {_is_same_run("longest", slurm, zone)}) AS follows
            FROM neighbours
        ), runs AS (
            SELECT *, count(*) FILTER (follows IS NOT TRUE) OVER (
                          PARTITION BY task_key ORDER BY start_us, until_us, id) AS run
            FROM linked
        )
        SELECT *,
               row_number() OVER (
                   PARTITION BY task_key, run
                   ORDER BY open, outcome = 'unknown', until_us DESC, start_us, owner IS NULL,
                            list_count([energy_j, cpu_used_s, gpu_load, gpus, memory_bytes]) DESC,
                            id DESC) AS preference
        FROM runs QUALIFY count(*) OVER (PARTITION BY task_key, run) > 1
    """


def _aggregate(column: str) -> str:
    """Return the SQL aggregate that gives a run's value in this column from its records."""
    if column in _PLACEMENT:  # these must all come from one record
        order = "(hosts IS NULL, node_cpus IS NULL, node_gpus IS NULL, preference)"
        return f"arg_min_null({column}, {order})"
    if column in _MEASURED:  # what was measured while a job ran is only a part of the whole
        return f"{_FIRST.format(column)} FILTER (preference = 1 OR NOT open)"
    return _AGGREGATES.get(column, _FIRST.format(f'"{column}"'))


def _is_same_run(earlier: str, slurm: bool, zone: str) -> str:
    """Return the SQL test of whether a record is of the same run as the struct `earlier`."""
    overlap_us = f"least(until_us, {earlier}.until_us) - start_us"
    same_start = f"start_us = {earlier}.start_us"
    same_submit = f"submit_us = {earlier}.submit_us"
    no_submit = f"(submit_us IS NULL OR {earlier}.submit_us IS NULL)"
    other_origin = f"origin <> {earlier}.origin"
    # A spreadsheet drops the seconds.
    same_minute = f"abs(submit_us - {earlier}.submit_us) < 60e6 AND {overlap_us} > 120e6"
    tests = [
        f"""{other_origin} AND {overlap_us} > 0 AND (
                {same_start} OR {same_submit} OR ({same_minute})
                OR ({no_submit} AND until_us = {earlier}.until_us))"""
    ]
    if slurm:
        # A requeued job gets a new submit time. A period may end at 23:59:59.
        meets = f"{overlap_us} BETWEEN -1e6 AND 0"
        alike = f"{earlier}.outcome IN (outcome, 'running')"
        never_retried = f"{earlier}.outcome IN ('completed', 'running')"
        midnight = f"timezone({literal(zone)}, to_timestamp(start_us / 1e6))::TIME = '00:00'"
        # An export shows a job that started after its period as a run of no length.
        not_yet = f"{earlier}.until_us = {earlier}.start_us"
        # With neither a submit time nor nodes, jobs that only overlap may be of two clusters.
        placed = f"until_us <= {earlier}.until_us OR list_has_any(hosts, {earlier}.hosts)"
        tests += [
            f"{overlap_us} > 0 AND {same_submit}",
            f"{overlap_us} > 0 AND {no_submit} AND {other_origin} AND ({placed})",
            f"{same_submit} AND {alike} AND {never_retried}",
            f"{same_submit} AND {alike} AND {meets} AND ({other_origin} OR {midnight})",
            f"{same_submit} AND {alike} AND {not_yet} AND {other_origin}",
            f"{no_submit} AND {alike} AND {meets} AND {never_retried} AND {other_origin}",
        ]
    return f"""(({" OR ".join(f"({test})" for test in tests)})
                AND coalesce(owner = {earlier}.owner, true)
                AND coalesce(list_has_any(hosts, {earlier}.hosts), true))"""
