"""The capacity that changed requests free, and the jobs that they help or harm."""

from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.units import HOUR_S
from wattback.simulation.workload import Workload


@dataclass(frozen=True)
class ChangedRequests:
    """What came of changing the requests of some `jobs`. The hours are after all harm.

    `slowed_jobs` got fewer CPUs or GPUs than they used. `rerun_jobs` ran out of memory or time, or
    lost a GPU that they needed, and were run again as they first asked. Under longer limits,
    `spared_time_outs` finished, and `longer_time_outs` only ran on.
    """

    jobs: int
    freed_cpu_hours: float
    freed_gpu_hours: float
    slowed_jobs: int
    rerun_jobs: int
    spared_time_outs: int
    longer_time_outs: int


def freed_hours(
    before: Workload, after: Workload, before_s: Floats, after_s: Floats, of: str = "size"
) -> Floats:
    """Return the hours that each task frees `of` a field, given how long it ran on each side."""
    return np.asarray((before_s * before.column(of) - after_s * after.column(of)) / HOUR_S)


def by_task(
    before: Workload, after: Workload, before_s: Floats, after_s: Floats
) -> dict[str, Floats]:
    """Return what each task adds to each field of `ChangedRequests`. `after` has `requests`."""
    assert after.requests is not None
    requests, ran = after.requests, after_s > 0
    finishes = requests["source"] != np.arange(len(requests))
    flags = {
        "jobs": requests["is_resized"] | requests["is_extended"],
        "slowed_jobs": requests["run_time"] > 1,
        "rerun_jobs": requests["lost_share"] > 0,
        "spared_time_outs": finishes,
        "longer_time_outs": requests["is_extended"] & ~finishes,
    }
    return {
        "freed_cpu_hours": freed_hours(before, after, before_s, after_s, "total_cpus"),
        "freed_gpu_hours": freed_hours(before, after, before_s, after_s, "total_gpus"),
        **{name: (marked & ran).astype(np.int64) for name, marked in flags.items()},
    }


def in_all(
    before: Workload, after: Workload, before_s: Floats, after_s: Floats
) -> ChangedRequests | None:
    """Return what came of the changed requests, or None if no rule was about any."""
    if after.requests is None:
        return None
    parts = by_task(before, after, before_s, after_s)
    return ChangedRequests(**{name: values.sum().item() for name, values in parts.items()})
