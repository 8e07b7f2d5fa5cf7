"""Rows that share a job id: two records of one run, or a run and its retry.

Each function takes a query of such rows, with a unique `id` that is higher for later records.
"""

from wattback.core.units import DAY_US

# A later run under the same id is a retry if it was submitted this soon after the last one ended.
RETRY_GAP_US = 7 * DAY_US


def duplicates(rows: str) -> str:
    """Return a query of the ids to drop, so that each run counts once and finished records win.

    The column `place` has a row's nodes as text. A value that one export leaves out matches
    whatever another has.
    """
    filled = ", ".join(
        f"coalesce({name}, max({name}) OVER run) AS {name}"
        for name in ("cluster", '"user"', "submit_us", "place")
    )
    return f"""
        SELECT id FROM (
            SELECT id, job, task, start_us, end_us, outcome, {filled},
                   (outcome IN ('running', 'pending') OR (end_us IS NULL AND start_us NOTNULL))
                       AND state IS DISTINCT FROM 'RESIZING' AS open,
                   state IS NOT DISTINCT FROM 'RESIZING' AS resized,
                   list_count([energy_j, cpu_used_s, gpu_load, gpus, memory_bytes]) AS detail
            FROM ({rows}) WHERE coalesce(submit_us, start_us) IS NOT NULL
            WINDOW run AS (PARTITION BY job, task, start_us))
        WINDOW submission AS (PARTITION BY cluster, job, task, "user", submit_us),
               run AS (PARTITION BY cluster, job, task, "user", submit_us, start_us, place)
        QUALIFY row_number() OVER (
                    PARTITION BY cluster, job, task, "user", submit_us, start_us, place, outcome,
                                 resized, CASE WHEN NOT open THEN end_us END
                    ORDER BY end_us DESC NULLS LAST, detail DESC, id DESC) > 1
             OR (open AND bool_or(NOT open AND NOT resized) OVER run)
             OR (resized AND bool_or(NOT resized) OVER (
                    PARTITION BY cluster, job, task, "user", start_us, end_us, place))
             OR (outcome = 'pending' AND bool_or(outcome <> 'pending') OVER submission)"""


def unnamed_duplicates(rows: str) -> str:
    """Return a query of the ids to drop among rows that only their `content` tells apart.

    One `origin` may hold equal rows for different jobs, so as many are kept as any one has.
    """
    return f"""
        SELECT id FROM (SELECT id, content, row_number() OVER (PARTITION BY content, origin
                                                               ORDER BY id) AS copy
                        FROM ({rows}))
        QUALIFY row_number() OVER (PARTITION BY content, copy ORDER BY id) > 1"""


def unnamed_outdated(rows: str, dropped: str) -> str:
    """Return a query of the open rows with no job id, for which another `origin` has later ones.

    Rows that were submitted and started alike stand for as many jobs as any one origin has. Open
    rows beyond that number go, the oldest first. Those in the table `dropped` have gone already.
    """
    submission = 'cluster, "user", name, queue, submit_us'
    kinds = (
        (submission, "submit_us", "outcome = 'pending'"),
        (
            f"{submission}, start_us, cpus, gpus, place",
            "start_us",
            "(outcome = 'running' OR end_us IS NULL)",
        ),
    )
    return " UNION ALL ".join(
        f"""SELECT id FROM (
            SELECT *, max(own) OVER (PARTITION BY alike) AS jobs FROM (
                SELECT id, end_us, hash({key}) AS alike, {is_open} AS open,
                       count(*) OVER (PARTITION BY alike, origin) AS own
                FROM ({rows})
                WHERE {moment} NOTNULL
                  AND alike IN (SELECT hash({key}) FROM ({rows}) WHERE {is_open})))
        WHERE id NOT IN (FROM {dropped})
        QUALIFY open AND row_number() OVER (
            PARTITION BY alike ORDER BY open, end_us DESC, id DESC) > jobs"""
        for key, moment, is_open in kinds
    )


def chains(rows: str) -> str:
    """Return a query of each `id` and its `chain`: the lowest id among its retries."""
    task = 'cluster, job, task, "user"'
    in_turn = f"PARTITION BY {task} ORDER BY coalesce(start_us, submit_us), id"
    return f"""
        SELECT id, min(id) OVER (PARTITION BY {task}, reuse) AS chain
        FROM (SELECT id, {task}, sum(is_new) OVER in_turn AS reuse
              FROM (SELECT id, {task}, start_us, submit_us,
                           CASE WHEN submit_us - lag(end_us) OVER in_turn > {RETRY_GAP_US}
                                THEN 1 ELSE 0 END AS is_new
                    FROM ({rows})
                    WINDOW in_turn AS ({in_turn}))
              WINDOW in_turn AS ({in_turn}))"""
