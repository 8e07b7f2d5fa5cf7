"""Pairs `pbs_records` into the SQL table `pbs_runs`: a row for each run, or job that had none."""

from wattback.core.database import literal
from wattback.readers.intake import Intake
from wattback.readers.pbs import pieces

# A line's stamp is local time. Records that also give that moment as an epoch show the offset,
# and the others take it from the nearest of those.
_MARKS = """
CREATE OR REPLACE TABLE pbs_offsets AS
SELECT stamp_s, min(offset_s) AS offset_s FROM (
    SELECT stamp_s, stamp_s - CASE type WHEN 'S' THEN start_s WHEN 'Q' THEN queued_s
                                        ELSE end_s END AS ahead_s,
           CAST(round(ahead_s / 900) * 900 AS BIGINT) AS offset_s
    FROM pbs_records)
WHERE abs(ahead_s - offset_s) <= 60 AND abs(offset_s) <= 14 * 3600 GROUP BY stamp_s;

CREATE OR REPLACE TABLE pbs_marks AS
SELECT file, line, id, type, mark.stamp_s - coalesce(
           CASE WHEN later.stamp_s - mark.stamp_s < mark.stamp_s - earlier.stamp_s
                THEN later.offset_s END,
           earlier.offset_s, later.offset_s,
           mark.stamp_s - epoch(timezone({zone}, make_timestamp(mark.stamp_s * 1000000)))::BIGINT
       ) AS time_s
FROM (FROM pbs_records WHERE type NOT IN ('S', 'E', 'R') OR (type = 'R' AND end_s IS NULL)) mark
ASOF LEFT JOIN pbs_offsets earlier ON mark.stamp_s >= earlier.stamp_s
ASOF LEFT JOIN pbs_offsets later ON mark.stamp_s <= later.stamp_s"""

_CHANGES = f"""
CREATE OR REPLACE TABLE pbs_changes AS
SELECT record.*, time_s FROM pbs_records record JOIN pbs_marks USING (file, line)
WHERE record.type IN {pieces.TYPES};
DELETE FROM pbs_records WHERE type IN {pieces.TYPES}"""

# An E, or an R with fields, describes a whole run. A job that is deleted while it waits to rerun
# gets an E that repeats the last run's start.
_ENDED = """
UPDATE pbs_records SET start_s = end_s - wall_s
WHERE start_s IS NULL AND placement NOTNULL AND wall_s BETWEEN 1 AND end_s;
CREATE OR REPLACE TABLE pbs_runs AS
SELECT *, type AS ending, row_number() OVER (
           PARTITION BY id, start_s, run_count ORDER BY end_s, type) > 1 AS repeats
FROM pbs_records WHERE type IN ('E', 'R') AND start_s NOTNULL AND end_s NOTNULL"""

# Only an S says what the server set aside, which for an exclusive vnode is all of it.
_ASSIGNED = """
UPDATE pbs_runs run SET assigned_cpus = s.assigned_cpus FROM pbs_records s
WHERE s.type = 'S' AND s.assigned_cpus NOTNULL
  AND s.id = run.id AND s.start_s = run.start_s AND s.placement = run.placement"""

# Any other S ends at its R, or else is lost by the next start, or else ends when it is deleted.
_STARTED = """
CREATE OR REPLACE TABLE pbs_starts AS
SELECT *, (SELECT min(start_s) FROM pbs_records later
           WHERE later.id = s.id AND later.start_s > s.start_s) AS next_s
FROM (FROM pbs_records s WHERE type = 'S' AND NOT EXISTS (
          FROM pbs_runs run WHERE run.id = s.id
          AND s.start_s BETWEEN run.start_s AND greatest(run.start_s, run.end_s - 1))
      QUALIFY row_number() OVER (PARTITION BY id, start_s ORDER BY stamp_s DESC) = 1) s;

INSERT INTO pbs_runs BY NAME
SELECT * EXCLUDE (next_s, rerun_s, deleted_s) REPLACE (
           CASE WHEN rerun_s NOTNULL THEN rerun_s
                WHEN next_s NOTNULL THEN least(next_s, start_s + TRY_CAST(limit_s AS INTEGER))
                ELSE deleted_s END AS end_s),
       CASE WHEN rerun_s NOTNULL THEN 'R' WHEN next_s NOTNULL THEN 'lost'
            WHEN deleted_s NOTNULL THEN 'D' ELSE 'S' END AS ending
FROM (SELECT *,
             (SELECT min(time_s) FROM pbs_marks m WHERE m.id = s.id AND m.type = 'R'
              AND time_s BETWEEN s.start_s AND coalesce(s.next_s, time_s)) AS rerun_s,
             (SELECT max(time_s) FROM pbs_marks m WHERE m.id = s.id AND m.type IN ('D', 'A')
              AND time_s >= s.start_s) AS deleted_s
      FROM pbs_starts s)"""

# A rerun whose start is in no file waits from its R, by which a store can end that run.
_NEVER_STARTED = """
INSERT INTO pbs_runs BY NAME
SELECT r.* REPLACE (NULL AS start_s, NULL AS placement, NULL AS energy_j,
                    coalesce(rerun_s, created_s, first_s) AS created_s,
                    coalesce(end_s, gone_s) AS end_s),
       CASE WHEN coalesce(end_s, gone_s) IS NULL THEN 'Q' ELSE 'D' END AS ending
FROM pbs_records r LEFT JOIN (
    SELECT id, min(time_s) FILTER (type = 'Q') AS first_s,
           min(time_s) FILTER (type = 'R') AS rerun_s,
           max(time_s) FILTER (type IN ('D', 'A')) AS gone_s
    FROM pbs_marks GROUP BY id) USING (id)
WHERE id NOT IN (SELECT id FROM pbs_records WHERE start_s NOTNULL)
QUALIFY row_number() OVER (PARTITION BY id ORDER BY type IN ('D', 'A'), stamp_s DESC, line DESC) = 1
"""


def pair(intake: Intake) -> None:
    """Create `pbs_runs` by matching each start with the record that ends it."""
    db = intake.db
    db.execute(_MARKS.format(zone=literal(intake.options.timezone.key)))
    db.execute(_CHANGES)
    db.execute(_ENDED)
    intake.drop("pbs_runs", "duplicate", "the same run ended on another line", "repeats")
    db.execute(_ASSIGNED)
    db.execute(_STARTED)
    intake.flag(
        "pbs_runs",
        "repaired",
        "a run with no end, so charged up to the job's next start or its limit",
        "ending = 'lost'",
        "id",
    )
    intake.flag(
        "pbs_marks m",
        "unpaired",
        "a rerun whose start is not in these files",
        """type = 'R' AND NOT EXISTS (
               FROM pbs_runs run WHERE run.id = m.id AND ending = 'R' AND end_s = time_s)""",
        "id",
    )
    db.execute(_NEVER_STARTED)
    db.execute("DROP TABLE pbs_records; DROP TABLE pbs_offsets; DROP TABLE pbs_starts")
