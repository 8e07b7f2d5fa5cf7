"""The tables behind a capacity study's charts."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Floats
from wattback.core.units import SECOND_US
from wattback.history.history import Span
from wattback.simulation import waits as task_waits
from wattback.simulation.run import Trace
from wattback.simulation.workload import Workload

_CLASSES = 4


def waits(added_s: Mapping[str, Floats]) -> pa.Table:
    """Return the share of jobs that each policy delayed by more than each of a range of times."""
    steps = np.append(0, np.geomspace(10, 10_000, 25).round())
    rows = [
        {"policy": name, "wait_s": float(step), "share": float((added > step).mean())}
        for name, added in added_s.items()
        if len(added)
        for step in steps
    ]
    return pa.Table.from_pylist(
        rows, pa.schema({"policy": "string", "wait_s": "f8", "share": "f8"})
    )


def by_priority(
    workload: Workload, baseline: Trace, traces: Mapping[str, Trace], span: Span
) -> pa.Table:
    """Return the added wait in each quarter of the priorities, which is named for its lowest."""
    before, priority = task_waits.of_tasks(workload, baseline, span), workload.tasks["priority"]
    known = priority[~np.isnan(before)]
    floors = np.unique(known)
    if len(floors) > _CLASSES:
        floors = np.unique(np.quantile(known, np.arange(_CLASSES) / _CLASSES, method="lower"))
    classes, rows = floors.searchsorted(priority, "right") - 1, []
    for name, trace in traces.items():
        added = task_waits.of_tasks(workload, trace, span) - before
        for place, floor in enumerate(floors):
            own = task_waits.of_jobs(workload, np.where(classes == place, added, np.nan))
            mean_s = float(own.mean()) if len(own) else 0.0
            rows.append(
                {"policy": name, "priority": float(floor), "jobs": len(own), "mean_wait_s": mean_s}
            )
    return pa.Table.from_pylist(rows)


def starts(trace: Trace, edges: Floats) -> tuple[Floats, Floats]:
    """Return the mean wait [s] of the jobs that started in each step, and their count."""
    time, waited = trace.starts["start"], trace.starts["start"] - trace.starts["submit"]
    count = np.histogram(time, edges)[0].astype(float)
    total_s = np.histogram(time, edges, weights=waited / SECOND_US)[0]
    return total_s / np.where(count > 0, count, np.nan), count
