"""The attempts that the ledger prices, where rules changed what jobs asked for."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Records
from wattback.core.database import Connection
from wattback.history.history import ROW_GROUP
from wattback.history.schema import OUTCOMES
from wattback.simulation.workload import Workload

# Each row stays as long as in the log, since a run scales its amounts by how long it now lasts.
# So the CPU time of a job that slows is spread thinner here, and stays the same in all. Without
# node names, only a count of GPUs above 0 keeps a job among the nodes on which it ran.
_CHANGED = """
CREATE OR REPLACE TEMP TABLE changed_attempts AS
SELECT a.* REPLACE (
    CASE WHEN is_smaller THEN coalesce(a.cpus * c.cpus, c.total_cpus) ELSE a.cpus END AS cpus,
    a.memory_bytes * c.memory_gb AS memory_bytes,
    CASE WHEN c.gpus = 0 AND a.nodes IS NULL THEN 1e-9 ELSE a.gpus * c.gpus END AS gpus,
    CASE WHEN NOT is_smaller THEN a.node_cpus END AS node_cpus,
    CASE WHEN NOT is_smaller THEN a.node_gpus END AS node_gpus,
    CASE WHEN is_smaller THEN c.width ELSE a.node_count END AS node_count,
    coalesce(c.limit_s, a.limit_s) AS limit_s,
    m.cpu_used_s * c.scale / c.run_time AS cpu_used_s, m.energy_j * c.scale AS energy_j,
    CASE WHEN c.gpus = 0 THEN 0 WHEN m.gpu_load NOTNULL
         THEN least(1, m.gpu_load / c.gpus / c.run_time) END AS gpu_load)
FROM requests c JOIN attempts a USING (attempt) JOIN attempts m ON m.attempt = c.source"""
_ALL = """
SELECT * EXCLUDE (nodes)
FROM (FROM changed_attempts UNION ALL FROM attempts ANTI JOIN changed_attempts USING (attempt))"""


def parts(db: Connection, workload: Workload, changed: Workload) -> Iterator[pa.Table]:
    """Yield the attempts as they were changed. `db` has the log's own, and `changed` requests."""
    assert changed.requests is not None
    is_raised = changed.tasks["limit"] > workload.tasks["limit"]
    rows = np.flatnonzero(changed.requests["is_resized"] | is_raised)
    requests, tasks = changed.requests[rows], changed.tasks[rows]
    lasted = (workload.tasks["end"] - workload.tasks["start"]).clip(1)
    shares = {name: requests[name].copy() for name in ("cpus", "memory_gb", "gpus")}
    columns = {
        "attempt": workload.attempts[rows],
        "source": workload.attempts[requests["source"]],
        "scale": lasted[rows] / lasted[requests["source"]],
        "is_smaller": np.min(list(shares.values()), axis=0) < 1,
        "run_time": requests["run_time"].copy(),
        "limit_s": pa.array(tasks["limit"] / 1e6, mask=~is_raised[rows]),
        **{name: tasks[name].copy() for name in ("total_cpus", "width")},
        **shares,
    }
    db.register("requests", pa.table(columns))
    db.execute(_CHANGED)
    for batch in db.sql(_ALL).to_arrow_reader(ROW_GROUP):
        yield pa.Table.from_batches([batch])


def split_reruns(runs: pa.Table, requests: Records) -> tuple[pa.Table, pa.Table]:
    """Return these runs without the part that failed before a rerun, and those parts.

    `requests` has a row for each run.
    """
    share, start_us = requests["lost_share"], runs["start_us"].to_numpy()
    rerun_us = start_us + np.round(share * (runs["end_us"].to_numpy() - start_us)).astype(np.int64)

    def part(share: np.ndarray, **columns: object) -> pa.Table:
        for name in ("stretch", "metered_stretch", "saved_s", "spent_s"):
            values = runs[name].to_numpy() * share
            columns[name] = pa.array(values, mask=np.isnan(values))
        return pa.table({name: columns.get(name, runs[name]) for name in runs.column_names})

    outcome = pa.array(OUTCOMES).take(requests["lost_outcome"].clip(0))
    lost = part(share, end_us=rerun_us, outcome=outcome)
    return part(1 - share, start_us=rerun_us), lost.filter(share > 0)
