"""What the steps of a job say of its use of CPUs, GPUs and memory.

Slurm measures only the processes of steps. Work that it did not see is unmeasured, never unused.
"""

from wattback.core.database import literal, scalar
from wattback.history import hostlist
from wattback.readers.intake import Intake
from wattback.readers.tables.columns import MISSING
from wattback.readers.tables.spelling import duration_s

# The extern step is on every node, but holds work only where ssh sessions are adopted into it.
# Its own `sleep` takes far less than this share of one CPU on each node.
_MIN_EXTERN_LOAD = 0.01
_USAGE = ("TotalCPU", "UserCPU", "MaxRSS", "TRESUsageInTot", "TRESUsageInAve")

# SQL for the peak memory of a row. Slurm keeps each task's peak: `TRESUsageInTot` has their sum,
# and `MaxRSS` the largest. With no count of tasks, each CPU may have run one. The peaks need not
# have come together, so this is an upper bound, and so is its sum over a job's steps.
PEAK_BYTES = """nullif(coalesce(
    sized(tres_value(TRESUsageInTot, 'mem'), 1024, 1),
    size_bytes(MaxRSS) * coalesce(
        sized(NTasks, 1024, 1),
        CASE WHEN ends_with(step, '.batch') THEN 1 WHEN ends_with(step, '.extern') THEN node_total
        END, AllocCPUS, sized(tres_value(AllocTRES, 'cpu'), 1024, 1))), 0)"""
# SQL for whether a row has a peak that cannot be read, as where a column's width cut it short.
UNREAD_RSS = f"size_bytes(MaxRSS) IS NULL AND NOT list_contains({literal(MISSING)}, lower(MaxRSS))"
_UNREAD_PEAK = f"peak_bytes IS NULL AND (({UNREAD_RSS}) OR ends_with(TRESUsageInTot, '+'))"

_STEPS = f"""
CREATE OR REPLACE TABLE steps AS
WITH listed AS (
    SELECT *, coalesce(TRESUsageInTot, TRESUsageInAve) AS any_usage,
           CASE WHEN contains(any_usage, 'gres/gpu') THEN any_usage END AS usage,
           CASE WHEN used_s IS NULL THEN tres_value(cpu_usage, 'cpu') END AS cpu_clock,
           coalesce(elapsed_s, ("End" - Start) / 1e6) AS seconds, {PEAK_BYTES} AS peak_bytes
    FROM records WHERE is_step OFFSET 0
)
SELECT file, id, owner, coalesce(Start, record) AS moment, NodeList AS hostlist, node_total,
       CASE WHEN ends_with(step, '+') THEN step || line ELSE step END AS step,
       coalesce(used_s, nullif({duration_s("cpu_clock")}, 0)) AS cpu_s,
       TRY_CAST(tres_value(usage, 'gres/gpuutil') AS DOUBLE) / 100 * seconds
       * CASE WHEN TRESUsageInTot IS NULL THEN tres_gpus(AllocTRES) ELSE 1 END AS gpu_s,
       sized(tres_value(usage, 'gres/gpumem'), 1024, 1) AS gpu_bytes, peak_bytes,
       coalesce({_UNREAD_PEAK}, false) AS lacks_peak,
       coalesce(State IN ('RUNNING', 'SUSPENDED') AND cpu_s IS NULL, false) AS is_pending,
       NOT coalesce(ends_with(step, '.extern') OR JobName = 'extern', false)
       OR coalesce(cpu_s >= {_MIN_EXTERN_LOAD} * seconds * coalesce(node_total, 1), false) AS works
FROM listed"""

# Clusters repeat each other's ids, so a step finds its run in its own file and cluster. Exports
# that overlap hold some steps twice.
_RUNS = """
CREATE OR REPLACE TABLE run_rows AS
SELECT file, line, record, owner, coalesce(Start, record) AS moment, NodeList AS hostlist,
       node_total, gpu_model
FROM records LEFT JOIN lists USING (listed) WHERE NOT is_step AND id IN (SELECT id FROM steps);
CREATE OR REPLACE TABLE run_steps AS
SELECT run.owner, run.moment, max(cpu_s) AS cpu_s, max(gpu_s) AS gpu_s, max(gpu_bytes) AS gpu_bytes,
       bool_and(is_pending) AS is_pending, bool_or(works) AS works, max(hostlist) AS hostlist,
       max(node_total) AS node_total, max(peak_bytes) AS peak_bytes,
       bool_and(lacks_peak) AS lacks_peak
FROM steps ASOF JOIN (SELECT DISTINCT file, owner, moment FROM run_rows) run
    ON steps.file = run.file AND steps.owner = run.owner AND steps.moment >= run.moment
GROUP BY run.owner, run.moment, step, steps.moment;
CREATE OR REPLACE TABLE step_use AS
SELECT run_rows.*, steps_used_s, steps_gpu_s, steps_peak_bytes, is_pending,
       coalesce(steps_gpu_s = 0 AND gpu_bytes = 0, false) AS gpus_silent,
       coalesce(greatest(steps_gpu_s, gpu_bytes) > 0, false) AS gpus_report,
       coalesce(CASE WHEN hostlist IS NOT NULL AND step_lists IS NOT NULL
                     THEN NOT list_contains(step_lists, hostlist)
                     ELSE step_nodes < node_total END, false) AS lacks_steps,
       step_lists
FROM run_rows JOIN (
    SELECT owner, moment, sum(cpu_s) AS steps_used_s, sum(gpu_s) AS steps_gpu_s,
           max(gpu_bytes) AS gpu_bytes, bool_or(is_pending) AS is_pending,
           CASE WHEN NOT bool_or(lacks_peak) THEN sum(peak_bytes) END AS steps_peak_bytes,
           list(DISTINCT hostlist) FILTER (works AND hostlist IS NOT NULL) AS step_lists,
           sum(node_total) FILTER (works) AS step_nodes
    FROM run_steps GROUP BY ALL) USING (owner, moment)"""

# Several steps may reach all of a job's nodes between them, as `mpirun` and its batch step do.
_JOIN_NODES = """
UPDATE step_use SET lacks_steps = false
WHERE lacks_steps AND step_lists IS NOT NULL AND record NOT IN (
    SELECT record FROM (
        SELECT record, unnest(nodes) AS node
        FROM step_use JOIN hostlists USING (hostlist) WHERE lacks_steps
        EXCEPT
        SELECT record, unnest(nodes)
        FROM (SELECT record, unnest(step_lists) AS hostlist FROM step_use WHERE lacks_steps)
        JOIN hostlists USING (hostlist)))"""

# A card that cannot report gives 0 for both use and memory. So does one that a job never opened.
# Another job's reading from the same model, or else the same node, tells the two apart.
_TRUST_ZEROS = """
WITH cards AS (
    SELECT record, gpus_report,
           unnest(CASE WHEN gpu_model IS NULL THEN nodes ELSE ['model ' || gpu_model] END) AS card
    FROM step_use LEFT JOIN hostlists USING (hostlist) WHERE gpus_silent OR gpus_report
)
UPDATE step_use SET gpus_silent = false WHERE gpus_silent AND record IN (
    SELECT record FROM cards GROUP BY record
    HAVING bool_and(card IN (SELECT card FROM cards WHERE gpus_report)))"""


def measure(present: set[str], intake: Intake) -> None:
    """Create `step_use`, which sums the steps of each job row in `records`.

    Its columns are `record`, `steps_used_s`, `steps_gpu_s`, `steps_peak_bytes` and `unmeasured`,
    which means that the steps saw only a part of the job. `present` are the export's fields.
    """
    db = intake.db
    if present.isdisjoint(_USAGE) or not scalar(db, "SELECT 1 FROM records WHERE is_step LIMIT 1"):
        db.execute("""CREATE OR REPLACE TABLE step_use (
            record BIGINT, steps_used_s DOUBLE, steps_gpu_s DOUBLE, steps_peak_bytes DOUBLE,
            unmeasured BOOLEAN)""")
        return
    db.execute(_STEPS)
    db.execute(_RUNS)
    has_silent = scalar(db, "SELECT bool_or(gpus_silent) FROM step_use")
    uncertain = "lacks_steps OR gpus_silent OR gpus_report" if has_silent else "lacks_steps"
    if scalar(db, f"SELECT 1 FROM step_use WHERE {uncertain} LIMIT 1"):
        hostlist.expand(
            db,
            f"""SELECT unnest(list_append(step_lists, hostlist)) AS hostlist,
                       {{'file': file, 'line': line}} AS place FROM step_use WHERE {uncertain}""",
        )
        db.execute(_JOIN_NODES)
        db.execute(_TRUST_ZEROS)
    _report_unmeasured(intake)
    db.execute("""
        CREATE OR REPLACE TABLE step_use AS
        SELECT record, steps_used_s, CASE WHEN NOT gpus_silent THEN steps_gpu_s END AS steps_gpu_s,
               steps_peak_bytes, lacks_steps OR is_pending AS unmeasured
        FROM step_use;
        DROP TABLE steps; DROP TABLE run_steps; DROP TABLE run_rows""")


def _report_unmeasured(intake: Intake) -> None:
    """Say how many jobs take the assumed load because their steps did not measure it."""

    def count(where: str) -> int:
        runs = f"SELECT DISTINCT owner, moment FROM step_use WHERE {where}"
        return int(scalar(intake.db, f"SELECT count(*) FROM ({runs})"))

    if jobs := count("lacks_steps AND coalesce(steps_used_s, steps_gpu_s) IS NOT NULL"):
        intake.assumptions.append(
            "Slurm measures no node on which a job has no step, as when mpirun starts its ranks "
            f"through ssh. Such jobs take the assumed CPU and GPU load ({jobs:,})."
        )
    with_gpus = "record IN (SELECT record FROM records JOIN lists USING (listed) WHERE listed_gpus)"
    if jobs := count(f"gpus_silent AND {with_gpus}"):
        intake.warnings.append(
            "Some GPUs report neither use nor memory (gres/gpuutil and gres/gpumem are always 0), "
            f"so they cannot be measured. Their jobs take the assumed GPU load ({jobs:,})."
        )
