"""Turns container runs into attempts, whether files, the API server or Prometheus told of them."""

from collections.abc import Iterable
from itertools import islice

import pyarrow as pa

from wattback.core.database import run_on, scalar
from wattback.readers.intake import Intake
from wattback.readers.kubernetes.objects import ContainerRun, owner_of

# A service hands over its work as it goes, so only this much of a run goes by how it ended.
AT_STAKE_S = 3600
# How far apart the ends of one pod's containers, or of a pod and its node's failure, may be logged.
_TOGETHER_S = 300
_BATCH = 20_000
# The fields of a ContainerRun, after those that say where and when it was last seen.
_COLUMNS = """
    file VARCHAR, line BIGINT, seen_s DOUBLE, uid VARCHAR, namespace VARCHAR, pod VARCHAR,
    container VARCHAR, owner_kind VARCHAR, owner VARCHAR, restart_policy VARCHAR, node VARCHAR,
    priority BIGINT, created_s DOUBLE, deleted_s DOUBLE, pod_reason VARCHAR, phase VARCHAR,
    cpus DOUBLE, memory_bytes DOUBLE, gpu_units DOUBLE, gpu_cards DOUBLE, gpu_memory_mib DOUBLE,
    gpu_sliced BOOLEAN, restarts BIGINT, start_s DOUBLE, end_s DOUBLE,
    reason VARCHAR, looping BOOLEAN, cluster VARCHAR, cpus_used DOUBLE, gpu_load DOUBLE,
    node_w DOUBLE"""
_NODE_LOST = ("NodeLost", "DeletionByTaintManager", "DeletionByPodGC")
_PREEMPTED = (
    *("Evicted", "EvictionByEvictionAPI", "TerminationByKubelet", "PreemptionByScheduler"),
    *("Preempting", "Shutdown", "NodeShutdown", "Terminated"),
)
# The first that holds gives the outcome, and the word for `state`. `cut` runs ended with the pod.
_ENDINGS = (
    ("start_s IS NULL AND deleted_s IS NULL AND phase <> 'Failed'", "pending", "'Pending'"),
    ("start_s IS NULL", "cancelled", "coalesce(pod_reason, 'Deleted')"),
    ("reason = 'OOMKilled'", "out_of_memory", "reason"),
    ("lost_s NOTNULL OR reason = 'Unknown'", "node_failure", "'NodeLost'"),
    ("end_s IS NULL", "running", "'Running'"),
    (f"cut AND pod_reason IN {_NODE_LOST}", "node_failure", "pod_reason"),
    (f"cut AND pod_reason IN {_PREEMPTED}", "preempted", "pod_reason"),
    ("cut AND pod_reason = 'DeadlineExceeded'", "timed_out", "pod_reason"),
    ("stopped AND service", "completed", "'ServiceStopped'"),
    ("looping", "failed", "'CrashLoopBackOff'"),
    # A sidecar is killed once its pod has done its work.
    ("reason = 'Completed' OR (cut AND phase = 'Succeeded')", "completed", "'Completed'"),
    ("stopped", "cancelled", "'Deleted'"),
    ("reason NOTNULL", "failed", "reason"),
    ("NOT last OR phase = 'Failed'", "failed", "'Error'"),
    ("service", "completed", "'ServiceStopped'"),
    ("true", "unknown", "'Vanished'"),
)
# A node whose containers ask for parts of its units offers slices, whatever it failed to say.
_HIDDEN_SLICES = """
UPDATE node_rows SET gpu_slices = gpus, gpus = NULL
WHERE node IN (SELECT node FROM runs WHERE gpu_sliced AND gpu_units > 0)
  AND node NOT IN (SELECT node FROM node_rows WHERE gpu_slices NOTNULL AND node NOTNULL)"""
# A stated part of a card counts first. Otherwise a unit is a card, or its share of the node's.
_WITH_CARDS = """
SELECT runs.*, CASE
           WHEN gpu_cards > 0 OR gpu_memory_mib / card_mib > 0
           THEN greatest(gpu_cards, gpu_memory_mib / card_mib)
           WHEN gpu_units = 0 THEN if(gpu_sliced, NULL, 0)
           WHEN node_slices NOTNULL THEN gpu_units * node_cards / node_slices
           WHEN NOT gpu_sliced THEN gpu_units END AS gpus
FROM runs
LEFT JOIN (SELECT node, arg_max_null(gpus, gpu_slices) AS node_cards, max(gpu_slices) AS node_slices
           FROM node_rows GROUP BY node) USING (node)
LEFT JOIN (SELECT node, nullif(max(mib), 0) AS card_mib FROM card_memory GROUP BY node) USING (node)
"""


def begin(intake: Intake) -> None:
    """Make the table `runs`, and `card_memory` for the memory of each node's GPUs."""
    intake.db.execute(f"""CREATE OR REPLACE TABLE runs ({_COLUMNS});
                          CREATE OR REPLACE TABLE card_memory (node VARCHAR, mib DOUBLE)""")


def add(
    intake: Intake, file: str, seen: Iterable[tuple[int | None, float | None, ContainerRun]]
) -> None:
    """Add runs, each with its object's place in the file and when it was seen."""
    rows = ((file, line, seen_s, *run) for line, seen_s, run in seen)
    while batch := list(islice(rows, _BATCH)):
        block = pa.table(
            list(zip(*batch, strict=True)), ["file", "line", "seen_s", *ContainerRun._fields]
        )
        run_on(intake.db, block, "INSERT INTO runs BY NAME FROM block")


def finish(intake: Intake) -> None:
    """Turn `runs` into `job_rows`. The nodes and their failures must have been added by now."""
    db = intake.db
    _name_owners(intake)
    db.execute(_HIDDEN_SLICES)
    outcome = " ".join(f"WHEN {when} THEN '{name}'" for when, name, _ in _ENDINGS)
    state = " ".join(f"WHEN {when} THEN {word}" for when, _, word in _ENDINGS)
    db.execute(f"""
        CREATE OR REPLACE TABLE endings AS
        WITH latest AS (
            SELECT *, coalesce(end_s, seen_s) AS until_s FROM ({_WITH_CARDS})
            QUALIFY row_number() OVER (
                        PARTITION BY uid, container, start_s
                        ORDER BY end_s IS NULL, seen_s DESC) = 1
                AND (start_s NOTNULL OR count(start_s) OVER (PARTITION BY uid, container) = 0)
        ), ordered AS (
            SELECT *, start_s = max(start_s) OVER (PARTITION BY uid, container) AS last,
                   last AND (until_s > max(start_s) OVER pod OR until_s = max(until_s) OVER pod)
                        AND until_s >= max(until_s) OVER pod - {_TOGETHER_S} AS cut,
                   cut AND deleted_s <= until_s AS stopped
            FROM latest WINDOW pod AS (PARTITION BY uid)
        ), with_failures AS (
            -- A pod is still shown as running long after its node has gone silent.
            SELECT ordered.*, CASE WHEN (end_s NOTNULL OR deleted_s NOTNULL)
                        AND coalesce(reason, '') NOT IN ('Completed', 'OOMKilled')
                        AND down.start_us >= start_s * 1e6
                        AND coalesce(down.end_us / 1e6, until_s) >= until_s - CASE
                            WHEN reason = 'Error' THEN 0 ELSE {_TOGETHER_S} END
                   THEN down.start_us / 1e6 END AS lost_s
            FROM ordered ASOF LEFT JOIN (SELECT node, start_us, end_us FROM outage_rows
                                         WHERE kind = 'failure') down
                ON down.node = ordered.node AND down.start_us <= until_s * 1e6
        )
        SELECT *, CASE {outcome} END AS outcome, upper(CASE {state} END) AS state
        FROM with_failures JOIN owners USING (owner_kind, owner, pod, restart_policy)
    """)
    run_s = "(end_us - start_us) / 1e6"
    intake.add(
        "job_rows",
        f"""SELECT file, line, cluster, namespace || '/' || job AS job,
                   '/' || pod || '/' || container AS task, workload AS name, namespace AS account,
                   namespace || '/' || workload AS "user", kind AS queue, priority, state, outcome,
                   start_s NOTNULL AS ran, CAST(start_s * 1e6 AS BIGINT) AS start_us,
                   CAST(coalesce(lost_s, until_s) * 1e6 AS BIGINT) AS end_us,
                   CAST(CASE WHEN restarts > 0 THEN start_s ELSE least(created_s, start_s) END * 1e6
                        AS BIGINT) AS submit_us, submit_us AS eligible_us,
                   cpus, nullif(memory_bytes, 0) AS memory_bytes, gpus, true AS elastic,
                   CASE WHEN gpus IS NULL THEN nullif(gpu_units, 0) END AS gpu_slices,
                   1 AS node_count, CASE WHEN node NOTNULL THEN [node] END AS nodes,
                   cpus_used * {run_s} AS cpu_used_s, node_w AS watts_per_node,
                   CASE WHEN gpus IS DISTINCT FROM 0 THEN gpu_load END AS gpu_load,
                   CASE WHEN service AND outcome <> 'completed' AND {run_s} > {AT_STAKE_S}
                        THEN {run_s} - {AT_STAKE_S} END AS saved_s
            FROM endings WHERE NOT daemon OR outcome IN ('failed', 'out_of_memory')
            ORDER BY start_s, uid, container""",
    )
    _state_assumptions(intake)
    _warn_of_uncounted_cards(intake)
    db.execute("DROP TABLE runs; DROP TABLE endings; DROP TABLE owners; DROP TABLE card_memory")


def _name_owners(intake: Intake) -> None:
    """Create `owners`, which has the fields of an `Owner` for each pod."""
    intake.db.execute("""CREATE OR REPLACE TABLE owners AS
        SELECT DISTINCT owner_kind, owner, pod, restart_policy FROM runs""")
    table: pa.Table = intake.db.sql("FROM owners").to_arrow_table()
    owners = list(map(owner_of, *(column.to_pylist() for column in table.columns)))
    for name in ("kind", "job", "workload", "service", "daemon"):
        kind = pa.bool_() if name in {"service", "daemon"} else pa.string()
        table = table.append_column(name, pa.array([getattr(o, name) for o in owners], kind))
    run_on(intake.db, table, "CREATE OR REPLACE TABLE owners AS FROM block")


def _state_assumptions(intake: Intake) -> None:
    assumptions = {
        "true": (
            "Each run of a container is an attempt, and holds its requests. Its account is its "
            "namespace, its user its workload, and its queue that workload's kind."
        ),
        "service AND NOT daemon": (
            "A service that a rollout or scale-down stopped did useful work. So did any other "
            "service, up to the last hour of its run: only that hour goes by how it ended."
        ),
        "daemon": (
            "DaemonSet pods count as part of their node unless they crash: a node with no others "
            "is idle, and the load that they put on it is not priced."
        ),
        "(gpu_sliced OR gpus <> gpu_units) AND gpu_units > 0 AND start_s NOTNULL": (
            "A container on a shared GPU holds the part of the card that it asked for, or else "
            "its slices' share of the node's cards."
        ),
        "cpus = 0 AND cpus_used IS NULL AND start_s NOTNULL AND NOT daemon": (
            "Containers that request no CPU, and whose use is not known, put no load on their node."
        ),
    }
    for where, assumption in assumptions.items():
        if scalar(intake.db, f"SELECT 1 FROM endings WHERE {where} LIMIT 1"):
            intake.assumptions.append(assumption)


def _warn_of_uncounted_cards(intake: Intake) -> None:
    warnings = {
        "gpu_units IS NULL": (
            "Some containers hold devices, by a resource claim or by a resource that we do not "
            "know, whose GPU cards cannot be counted. Their GPU-hours are missing. A listing "
            "counts claims if it also has resourceclaims, resourceclaimtemplates and "
            "resourceslices."
        ),
        "gpu_units NOTNULL": (
            "Some containers hold slices of shared GPUs, on nodes that do not say how many cards "
            "they have. Give those nodes' gpus in cluster.toml."
        ),
    }
    uncounted = "SELECT 1 FROM endings WHERE gpus IS NULL AND start_s NOTNULL AND NOT daemon"
    for where, warning in warnings.items():
        if scalar(intake.db, f"{uncounted} AND {where} LIMIT 1"):
            intake.warnings.append(warning)
