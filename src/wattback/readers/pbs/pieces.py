"""Cuts a run where it was suspended or gave nodes back, into the SQL table `pbs_pieces`.

PBS Pro writes `z` when it suspends a job and `r` when it resumes it. When a job releases nodes, a
`u` closes the phase that ends and a `c` opens the next; an `e` closes the last. An `s` follows the
S of a job that was started with spare nodes. The E record repeats what the job held at first.
"""

from wattback.readers.intake import Intake

TYPES = ("z", "r", "u", "c", "e", "s")
_HELD = "{'placement': placement, 'slots': slots, 'gpus': stated_gpus, 'bytes': job_bytes}"

_MATCHED = f"""
CREATE OR REPLACE TABLE pbs_matched AS
SELECT change.*, run.run, run.ending, run.start_s AS run_start_s, run.end_s AS run_end_s
FROM (SELECT file, line, id, type, wall_s, greatest(time_s, start_s) AS time_s,
             CASE WHEN placement NOTNULL THEN {_HELD} END AS held
      FROM pbs_changes) change
ASOF LEFT JOIN (SELECT rowid AS run, id, ending, start_s, end_s FROM pbs_runs
                WHERE start_s NOTNULL) run
    ON run.id = change.id AND run.start_s <= change.time_s"""

# A phase whose opening record is in no file began its own walltime before the record that closes
# it. An R, unlike an E, shows what the job held last, so its first phase is the first `u`'s.
_PIECES = f"""
CREATE OR REPLACE TABLE pbs_pieces AS
WITH phases AS (
    SELECT *, row_number() OVER (PARTITION BY run ORDER BY time_s, type <> 'u') AS number
    FROM pbs_matched WHERE held NOTNULL
), events AS (
    SELECT rowid AS run, start_s AS time_s, 0 AS turn, false AS suspended, {_HELD} AS held
    FROM pbs_runs WHERE rowid IN (SELECT run FROM pbs_matched)
    UNION ALL
    SELECT run, time_s, line, type = 'z', NULL FROM pbs_matched WHERE type IN ('z', 'r')
    UNION ALL
    SELECT run, time_s, line, NULL, held FROM phases WHERE type IN ('c', 's')
    UNION ALL
    SELECT run, CASE WHEN ending = 'R' THEN run_start_s
                     ELSE greatest(run_start_s, time_s - wall_s)::BIGINT END, line, NULL, held
    FROM phases WHERE type IN ('u', 'e') AND number = 1 AND (wall_s NOTNULL OR ending = 'R')
), states AS (
    SELECT run, time_s, start_s, end_s,
           last_value(suspended IGNORE NULLS) OVER in_turn AS is_suspended,
           last_value(held IGNORE NULLS) OVER in_turn AS holding
    FROM events JOIN (SELECT rowid AS run, start_s, end_s FROM pbs_runs) USING (run)
    WHERE time_s = start_s OR time_s < end_s OR end_s IS NULL
    WINDOW in_turn AS (PARTITION BY run ORDER BY time_s, turn)
    QUALIFY lead(time_s) OVER in_turn IS DISTINCT FROM time_s
), changes AS (
    FROM states WINDOW in_turn AS (PARTITION BY run ORDER BY time_s)
    QUALIFY (is_suspended, holding.placement)
            IS DISTINCT FROM lag((is_suspended, holding.placement)) OVER in_turn
)
SELECT run, time_s AS from_s, holding, time_s > start_s AS continued,
       if(is_suspended, time_s, coalesce(lead(time_s) OVER in_turn, end_s)) AS until_s,
       CASE WHEN is_suspended OR lead(is_suspended) OVER in_turn THEN 'SUSPENDED'
            WHEN lead(time_s) OVER in_turn NOTNULL THEN 'RELEASED' END AS cut_by
FROM changes WINDOW in_turn AS (PARTITION BY run ORDER BY time_s)
QUALIFY NOT is_suspended OR time_s = start_s"""


def cut(intake: Intake) -> None:
    """Make `pbs_pieces`, with rows only for the runs of which `pbs_changes` tells."""
    intake.db.execute(_MATCHED)
    intake.drop(
        "pbs_matched",
        "unpaired",
        "it changes a run that is not in these files",
        "run IS NULL OR time_s > run_end_s + 60",  # a stamp may lag its record's own times
        "id",
    )
    intake.db.execute(_PIECES)
    intake.db.execute("DROP TABLE pbs_matched; DROP TABLE pbs_changes")
