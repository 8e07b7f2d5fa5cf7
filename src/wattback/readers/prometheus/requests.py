"""What each run held: its container's requests, through any resizes, and its pod's own."""

from wattback.core.database import scalar
from wattback.readers.intake import Intake
from wattback.readers.kubernetes import gpus
from wattback.readers.prometheus.period import SampledPeriod

_UID = "namespace || '/' || pod || '/' || uid AS uid"  # as the table `runs` spells it
_COLUMNS = {"cpu": "cpus", "memory": "memory_bytes"}


def add(intake: Intake, period: SampledPeriod) -> None:
    """Fill in the sizes in the table `runs`."""
    intake.db.execute(f"""
        CREATE TABLE last_requests AS
        SELECT {_UID}, container, resource, arg_max(value, t) AS value
        FROM requests WHERE isfinite(value) GROUP BY ALL""")
    for resource, column in _COLUMNS.items():
        _add_own(intake, resource, column, period)
        _add_of_pod(intake, resource, column)
    intake.db.execute("UPDATE runs SET cpus = 0 WHERE cpus IS NULL")
    _add_gpus(intake)
    if scalar(intake.db, "SELECT count(*) FROM resizes"):
        intake.assumptions.append(
            "A container that was resized holds the mean of its requests over each run. A request "
            "for more than its node has was refused; any other counts from when it was made."
        )


def _add_own(intake: Intake, resource: str, column: str, period: SampledPeriod) -> None:
    """Give each run its container's request, or the mean over the run of one that changed."""
    overlap = "least(until_s, coalesce(end_s, seen_s) + 1e-3) - greatest(from_s, start_s)"
    intake.db.execute(f"""
        UPDATE runs SET {column} = value FROM last_requests asked
        WHERE asked.uid = runs.uid AND asked.container = runs.container AND resource = '{resource}';

        UPDATE runs SET {column} = mean FROM (
            WITH earlier AS (
                SELECT {_UID}, container, value, t - {period.step_s / 2} AS until_s
                FROM resizes WHERE resource = '{resource}'
            ), spells AS (
                FROM earlier UNION ALL
                SELECT uid, container, value, 'infinity'::DOUBLE
                FROM last_requests SEMI JOIN earlier USING (uid, container)
                WHERE resource = '{resource}'
            ), granted AS (
                SELECT runs.rowid AS id, start_s, end_s, seen_s, until_s,
                       lag(until_s, 1, 0) OVER in_turn AS from_s,
                       last_value(if(value > capacity, NULL, value) IGNORE NULLS) OVER in_turn
                           AS held
                FROM runs JOIN spells USING (uid, container)
                LEFT JOIN (SELECT node, max({column}) AS capacity FROM node_rows GROUP BY node)
                    USING (node)
                WHERE start_s NOTNULL WINDOW in_turn AS (PARTITION BY runs.rowid ORDER BY until_s)
            )
            SELECT id, weighted_avg(held, {overlap}) AS mean
            FROM granted WHERE {overlap} > 0 AND held NOTNULL GROUP BY id)
        WHERE runs.rowid = id
    """)


def _add_of_pod(intake: Intake, resource: str, column: str) -> None:
    """Share what a pod requests beyond its containers among those that ran to its end.

    Only kube-scheduler exports a pod's own request, and without the pod's uid.
    """
    intake.db.execute(f"""
        UPDATE runs SET {column} = coalesce({column}, 0) + spare FROM (
            WITH lasting AS (
                SELECT uid, namespace, pod, container, min(start_s) AS from_s,
                       max(coalesce(end_s, seen_s)) AS until_s, max(max(start_s)) OVER own AS last_s
                FROM runs WHERE start_s NOTNULL GROUP BY uid, namespace, pod, container
                WINDOW own AS (PARTITION BY uid)
                QUALIFY until_s > last_s OR max(start_s) = last_s
            ), wholes AS (
                SELECT if(exported_pod = '', namespace, exported_namespace) AS namespace,
                       if(exported_pod = '', pod, exported_pod) AS pod, since, t, value
                FROM pod_requests WHERE resource = '{resource}'
            ), totals AS (
                SELECT uid, container, min(value) AS whole
                FROM lasting JOIN wholes USING (namespace, pod)
                WHERE since < until_s AND t > from_s GROUP BY ALL
            )
            SELECT uid AS pod_uid, container AS own_container,
                   (whole - coalesce(asked, 0)) / count(*) OVER (PARTITION BY uid) AS spare
            FROM totals LEFT JOIN (SELECT uid, sum(value) AS asked FROM last_requests
                                   WHERE resource = '{resource}' GROUP BY uid) USING (uid)
            ANTI JOIN (SELECT {_UID} FROM resizes) USING (uid))
        WHERE uid = pod_uid AND container = own_container AND spare > 1e-6
    """)


def _add_gpus(intake: Intake) -> None:
    """Work out each different request for accelerators once. A claim's cards are not exported."""
    db = intake.db
    db.execute("""
        CREATE TABLE device_requests AS
        SELECT uid, container, list(resource ORDER BY resource) AS names,
               list(value ORDER BY resource) AS amounts
        FROM last_requests WHERE resource NOT IN ('cpu', 'memory') GROUP BY ALL;
        CREATE TABLE gpu_requests (names VARCHAR[], amounts DOUBLE[], units DOUBLE, cards DOUBLE,
                                   memory_mib DOUBLE, sliced BOOLEAN)""")
    rows = []
    for names, amounts in db.sql("SELECT DISTINCT names, amounts FROM device_requests").fetchall():
        request = gpus.request_of(dict(zip(names, amounts, strict=True)))
        rows.append({"names": names, "amounts": amounts, **request._asdict()})
    intake.add_records("gpu_requests", rows)
    db.execute(f"""
        UPDATE runs SET gpu_units = 0, gpu_cards = 0, gpu_memory_mib = 0, gpu_sliced = false;
        UPDATE runs
        SET gpu_units = units, gpu_cards = cards, gpu_memory_mib = memory_mib, gpu_sliced = sliced
        FROM (FROM device_requests JOIN gpu_requests USING (names, amounts)) asked
        WHERE asked.uid = runs.uid AND asked.container = runs.container;
        -- Where claims are not exported, any pod may hold the cards that a node has but does not
        -- offer as a resource.
        UPDATE runs SET gpu_units = NULL
        WHERE gpu_units = 0 AND gpu_cards = 0 AND (
            uid IN (SELECT {_UID} FROM claims) OR (
                NOT EXISTS (FROM claims)
                AND node IN (SELECT node FROM cards WHERE count > 0 AND NOT offered)))""")
