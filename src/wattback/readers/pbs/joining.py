"""Pairs what one import of PBS's log left open with what another says of the same job.

The log tells of a job only when something happens to it, so a run lasts until a record ends it.
The rules are those of `runs`, on attempts in place of records.
"""

from wattback.history.history import Origin
from wattback.readers.assembly.jobs import RUNAWAY_S
from wattback.readers.assembly.repeats import RETRY_GAP_US

_JOB = "cluster, job, task"
_IN_TURN = f"PARTITION BY {_JOB} ORDER BY coalesce(start_us, submit_us, end_us), ran"
_SAME_JOB = " AND ".join(f"other.{c} IS NOT DISTINCT FROM own.{c}" for c in _JOB.split(", "))

# Two imports may cut one run into different pieces. All of them come from the import that saw it
# end, or else cut it more finely, or else came later.
_ONE_SET_OF_PIECES = f"""
CREATE TABLE versions AS
WITH runs AS (
    SELECT id, {_JOB}, state, outcome, continued, id IN (SELECT attempt FROM arrivals) AS is_new,
           max(start_us) FILTER (continued IS NOT TRUE) OVER (
               PARTITION BY {_JOB} ORDER BY start_us) AS run_us
    FROM met WHERE start_us NOTNULL
    QUALIFY bool_or(continued) OVER (PARTITION BY {_JOB})
), sides AS (
    SELECT *, (bool_or(regexp_matches(state, '^(EXIT|SIGNAL)_')) OVER side,
               bool_or(outcome <> 'running') OVER side, count(*) OVER side, is_new) AS merit
    FROM runs WINDOW side AS (PARTITION BY {_JOB}, run_us, is_new)
)
SELECT id, merit = max(merit) OVER (PARTITION BY {_JOB}, run_us) AS kept FROM sides;
DELETE FROM dropped WHERE id IN (SELECT id FROM versions);
INSERT INTO dropped SELECT id FROM versions WHERE NOT kept"""

# Reads `together`, `arrivals`, `met` and `dropped`; amends `dropped` and fills `settled`.
SETTLE = f"""
{_ONE_SET_OF_PIECES};

CREATE TABLE known AS
SELECT attempt AS id, {_JOB}, state, outcome, ran, start_us, end_us, run_s, limit_s, eligible_us,
       continued, max(submit_us) OVER (PARTITION BY {_JOB}, start_us) AS requeued_us, submit_us
FROM together
WHERE hash(cluster) IN (SELECT hash(cluster) FROM arrivals)
  AND (attempt IN (SELECT id FROM met) OR state IN ('RUNNING', 'QUEUED'))
QUALIFY id NOT IN (FROM dropped);

CREATE TABLE closed AS
SELECT * EXCLUDE (next, last_us, ending, until_us) REPLACE (
           coalesce(ending, state) AS state,
           CASE ending WHEN 'RERUN' THEN 'preempted' WHEN 'MISSING' THEN 'unknown'
                WHEN 'DELETED' THEN if(until_us >= start_us + limit_s * 1e6, 'timed_out',
                                       'cancelled')
                ELSE outcome END AS outcome,
           until_us AS end_us,
           if(state = 'RUNNING', (until_us - start_us) / 1e6, run_s) AS run_s)
FROM (
    SELECT *, CASE WHEN state <> 'RUNNING' THEN NULL WHEN next.submit_us > start_us THEN 'RERUN'
                   WHEN next.ran THEN 'MISSING' WHEN next.state = 'DELETED' THEN 'DELETED'
              END AS ending,
           CAST(CASE WHEN ending = 'RERUN' THEN next.submit_us
                     WHEN ending = 'MISSING' THEN least(next.start_us, start_us + limit_s * 1e6)
                     WHEN ending = 'DELETED' THEN next.end_us
                     WHEN state NOT IN ('RUNNING', 'QUEUED') THEN end_us
                     WHEN (last_us - start_us) / 1e6 > {RUNAWAY_S} THEN start_us + limit_s * 1e6
                     ELSE last_us END AS BIGINT) AS until_us
    FROM (SELECT *, lead(known) OVER ({_IN_TURN}) AS next,
                 (SELECT max(greatest(submit_us, start_us, end_us)) FROM together) AS last_us
          FROM known));

-- A job has a row that never started only if it has no run, and then only its last such row.
-- Rows that lie far apart are of two jobs, since a server's ids wrap.
INSERT INTO dropped
SELECT id FROM closed own WHERE NOT ran AND EXISTS (
    FROM closed other WHERE {_SAME_JOB}
    AND (other.ran OR (other.state <> 'QUEUED', other.id) > (own.state <> 'QUEUED', own.id))
    AND coalesce(other.submit_us, other.start_us, other.end_us) <= own.end_us + {RETRY_GAP_US}
    AND coalesce(own.submit_us, own.end_us) <= other.end_us + {RETRY_GAP_US});

INSERT INTO settled
SELECT id, state, outcome, since_us,
       CASE WHEN state <> 'QUEUED' AND continued IS NOT TRUE
            THEN greatest(eligible_us, since_us) END, end_us, run_s
FROM (SELECT *, CASE WHEN NOT ran THEN coalesce(submit_us, requeued_us)
                     ELSE greatest(requeued_us, if(before_us > start_us, start_us, before_us))
                END AS since_us
      FROM (SELECT *, lag(if(ran, end_us, submit_us)) OVER ({_IN_TURN}) AS before_us
            FROM closed))"""


def applies(old: Origin, new: Origin) -> bool:
    """Return whether both Histories hold event logs, whose open runs SETTLE can then close."""
    return old.traits.logs_events and new.traits.logs_events
