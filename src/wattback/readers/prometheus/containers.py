"""Container runs, pieced together from when each value of each series was last seen."""

from wattback.core.database import literal
from wattback.readers.intake import Intake
from wattback.readers.prometheus import queries
from wattback.readers.prometheus.period import SampledPeriod

_POD, _CONTAINER = ", ".join(queries.POD), ", ".join(queries.CONTAINER)
_OWN = ", ".join(f"run.{label}" for label in queries.CONTAINER)
_SAME = " AND ".join(f"other.{label} = run.{label}" for label in queries.CONTAINER)
_USUAL_GRACE_S = 30  # a pod's deletion time is that of the request, plus its grace period
_MIN_RESTART_GAP_S = 5  # no kubelet restarts a container more often, for long


def add(intake: Intake, file: str, period: SampledPeriod) -> None:
    """Fill the table `runs`, but for what they held and used.

    kube-state-metrics calls a pod's DeadlineExceeded `Other`. The other reasons that it hides so
    are those of a pod that never started, or come with a disruption that it does name.
    """
    _find_seen(intake, period)
    _find_unseen(intake, period)
    step = period.step_s

    def of_pod(table: str, value: str, name: str) -> str:
        return (
            f"LEFT JOIN (SELECT {_POD}, {value} AS {name} FROM {table} GROUP BY ALL) USING ({_POD})"
        )

    intake.db.execute(f"""
        INSERT INTO runs BY NAME
        WITH waiting AS (
            SELECT DISTINCT {_CONTAINER}, seen_s,
                   CASE WHEN seen_s < last_beat() - {step} THEN seen_s END AS end_s
            FROM (SELECT {_POD}, max(t) AS seen_s FROM unplaced WHERE value = 1 GROUP BY ALL)
            ANTI JOIN seen USING ({_POD}) JOIN requests USING ({_POD})
        ), every AS (
            SELECT {_CONTAINER}, start_s, end_s, reason, restarts, seen_s, own_reason FROM seen
            UNION ALL BY NAME FROM unseen UNION ALL BY NAME FROM waiting
        ), looping AS (
            SELECT DISTINCT {_CONTAINER}, start_s FROM every JOIN loops USING ({_CONTAINER})
            WHERE end_s BETWEEN since - {period.slack_s} AND t
              AND reason NOTNULL AND own_reason IS NULL
        )
        SELECT {literal(file)} AS file, namespace || '/' || pod || '/' || uid AS uid, namespace,
               pod, container, cluster, node, coalesce(owner_kind, '') AS owner_kind,
               coalesce(owner, '') AS owner, coalesce(policy, '') AS restart_policy, created_s,
               CASE WHEN start_s IS NULL THEN end_s ELSE deleted_s END AS deleted_s,
               CASE WHEN pod_reason NOTNULL THEN pod_reason
                    WHEN has_other_reason AND start_s NOTNULL THEN 'DeadlineExceeded'
                    WHEN (deleted_s NOTNULL OR reason IS NULL)
                         AND phase IS DISTINCT FROM 'Succeeded'
                         AND abs(overdue_s - end_s) <= {period.slack_s} THEN 'DeadlineExceeded'
               END AS pod_reason,
               coalesce(phase, 'Running') AS phase, restarts, start_s, end_s, reason,
               greatest(start_s, {period.until_s}) AS seen_s, coalesce(looping, false) AS looping
        FROM every
        LEFT JOIN (SELECT *, true AS looping FROM looping) USING ({_CONTAINER}, start_s)
        LEFT JOIN (SELECT {_POD}, nullif(max(cluster), '') AS cluster,
                          nullif(max(node), '') AS node,
                          arg_max(created_by_kind, t) AS owner_kind,
                          arg_max(created_by_name, t) AS owner
                   FROM pods GROUP BY ALL) USING ({_POD})
        {of_pod("creations", "min(value)", "created_s")}
        {of_pod("deletions", f"min(least(t - {step}, value - {_USUAL_GRACE_S}))", "deleted_s")}
        {of_pod("policies", "max(type)", "policy")}
        {of_pod("phases", "max(phase)", "phase")}
        {of_pod("pod_reasons", "min(nullif(reason, 'Other'))", "pod_reason")}
        {of_pod("pod_reasons", "bool_or(reason = 'Other')", "has_other_reason")}
        LEFT JOIN (SELECT namespace, 'Job' AS owner_kind, job_name AS owner, min(t) AS overdue_s
                   FROM overdue_jobs GROUP BY ALL) USING (namespace, owner_kind, owner)
        WHERE coalesce(end_s >= {period.since_s}, true)
          AND coalesce(start_s < {period.until_s}, true)
    """)


def _find_seen(intake: Intake, period: SampledPeriod) -> None:
    """Create `seen`: the runs whose start was scraped.

    `alive_s` is each one's last running step.
    """
    step = period.step_s
    intake.db.execute(f"""
        CREATE TABLE seen AS
        WITH sighted AS (
            SELECT {_CONTAINER}, value AS start_s, max(alive_s) AS alive_s
            FROM (SELECT {_CONTAINER}, value, t AS alive_s FROM alive
                  UNION ALL SELECT {_CONTAINER}, value, NULL FROM starts)
            GROUP BY ALL
        ), ordered AS (
            SELECT *, coalesce(alive_s, ceil(start_s / {step}) * {step}) AS seen_s,
                   lead(start_s) OVER own AS next_s, row_number() OVER own - 1 AS before
            FROM sighted WINDOW own AS (PARTITION BY {_CONTAINER} ORDER BY start_s)
        ), stopped AS (
            -- Only a container's last run stays terminated. A pod completes with its last.
            SELECT ordered.*, CASE WHEN next_s IS NULL AND ended_s > coalesce(alive_s, 0)
                                   THEN reason END AS own_reason,
                   CASE WHEN own_reason NOTNULL AND completed_s >= start_s
                             AND seen_s + {step} >= max(seen_s) OVER (PARTITION BY {_POD})
                        THEN completed_s END AS completed_s
            FROM ordered
            LEFT JOIN (SELECT {_CONTAINER}, arg_max(reason, t) AS reason, max(t) AS ended_s
                       FROM reasons WHERE value = 1 GROUP BY ALL) USING ({_CONTAINER})
            LEFT JOIN (SELECT {_POD}, max(value) AS completed_s FROM completions GROUP BY ALL)
                USING ({_POD})
        ), timed AS (
            SELECT run.*, CASE WHEN other.value <= coalesce(next_s, other.value)
                               THEN other.value END AS exact_s
            FROM stopped run ASOF LEFT JOIN earlier_ends other ON {_SAME} AND other.value > start_s
        ), explained AS (
            -- The reason before this run's own may share the step after its last.
            SELECT run.*, coalesce(own_reason, other.reason) AS reason
            FROM timed run ASOF LEFT JOIN (FROM earlier_reasons WHERE value = 1) other
                ON {_SAME} AND other.t > seen_s + {step}
        )
        SELECT run.* EXCLUDE (before), other.t AS counted_s,
               coalesce(CAST(least(other.value, 1e9) AS BIGINT), before) AS restarts,
               CASE WHEN next_s IS NULL AND own_reason IS NULL AND exact_s IS NULL
                         AND seen_s >= last_beat() - {step} THEN NULL
                    ELSE greatest(start_s, least(next_s, coalesce(
                        exact_s, completed_s, if(own_reason IS NULL, vanished_s, changed_s),
                        alive_s, start_s))) END AS end_s
        FROM explained run LEFT JOIN middles ON middles.t = alive_s
        ASOF LEFT JOIN restarts other ON {_SAME} AND other.t >= seen_s
    """)


def _find_unseen(intake: Intake, period: SampledPeriod) -> None:
    """Create `unseen`: the runs that show only as a rise in the count of restarts.

    A count that falls has started again from zero.
    """
    step = period.step_s
    intake.db.execute(f"""
        CREATE TABLE unseen AS
        WITH marked AS (
            SELECT *, (lag(value) OVER own IS DISTINCT FROM value)::INTEGER AS new
            FROM restarts
            WINDOW own AS (PARTITION BY {_CONTAINER} ORDER BY t, value)
            QUALIFY max(value) OVER (PARTITION BY {_CONTAINER}) > 0
        ), levels AS (
            SELECT {_CONTAINER}, max(value) AS count, min(t) AS first_s, max(t) AS last_s
            FROM (SELECT *, sum(new) OVER (PARTITION BY {_CONTAINER} ORDER BY t, value) AS level
                  FROM marked)
            GROUP BY {_CONTAINER}, level
        ), rises AS (
            SELECT levels.*, coalesce(lag(last_s) OVER own, created_s) AS after_s,
                   count - coalesce(lag(count) OVER own,
                                    CASE WHEN created_s >= {period.since_s} THEN -1 END) AS begun
            FROM levels
            LEFT JOIN (SELECT {_POD}, min(value) AS created_s FROM creations GROUP BY ALL)
                USING ({_POD})
            WINDOW own AS (PARTITION BY {_CONTAINER} ORDER BY last_s)
        ), missed AS (
            SELECT {_OWN}, count, after_s, first_s,
                   least(begun, (last_s - after_s) / {_MIN_RESTART_GAP_S})
                   - count(other.start_s) AS runs
            FROM rises run LEFT JOIN seen other ON {_SAME} AND counted_s BETWEEN first_s AND last_s
            GROUP BY {_OWN}, count, after_s, first_s, begun, last_s
        )
        SELECT {_OWN}, other.reason,
               after_s + n / 1e3 AS start_s, start_s AS end_s, CAST(count AS BIGINT) AS restarts
        FROM (SELECT *, unnest(range(1, CAST(runs AS BIGINT) + 1)) AS n
              FROM missed WHERE runs >= 1) run
        ASOF LEFT JOIN (FROM earlier_reasons WHERE value = 1) other
            ON {_SAME} AND other.t > after_s + {step}
    """)
