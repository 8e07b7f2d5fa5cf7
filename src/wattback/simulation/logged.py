"""Facts about a workload's jobs as the log has them, with no replay."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wattback.core.arrays import Flags, Floats, Ints
from wattback.simulation.workload import Workload


def jobs_of(workload: Workload, rows: Ints, columns: Sequence[str] = ()) -> pa.Table:
    """Return the `job` id and these columns of the History, for each of these tasks."""
    wanted = pa.array(workload.attempts[rows])
    files, names = list(workload.history.files["attempts"]), ["attempt", "job", "task", *columns]
    table = pq.read_table(files, columns=names, filters=pc.field("attempt").isin(wanted))
    table = table.take(pc.index_in(wanted, table["attempt"]))
    ids = pc.binary_join_element_wise(table["job"], table["task"], "", null_handling="replace")
    return table.select(columns).add_column(0, "job", ids)


def demand(workload: Workload, chosen: Flags | bool = True) -> tuple[Ints, Floats]:
    """Return the times at which the chosen tasks' use changes, and that use from each [nodes]."""
    kept = ~workload.column("never_started") & ~workload.unfit & chosen
    times = np.concatenate([workload.column(edge)[kept] for edge in ("start", "end")])
    order, size = np.argsort(times, kind="stable"), workload.column("size")[kept]
    times, use = times[order], np.concatenate([size, -size])[order].cumsum()
    is_last = np.append(times[1:] != times[:-1], True)[: len(times)]  # of its instant
    return times[is_last], use[is_last].round(6).clip(0)
