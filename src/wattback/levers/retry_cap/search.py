"""The limits on restarts and retries to advise."""

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.core.units import SECOND_US
from wattback.levers.candidates import (
    NO_STATES,
    Candidate,
    Reason,
    Search,
)
from wattback.levers.retry_cap import instructions
from wattback.levers.retry_cap.policies import RestartLimit, RetryLimit
from wattback.simulation.kernel import records as k
from wattback.simulation.workload import Workload

NO_RETRIES = Reason(
    "no failed job was retried; on Slurm, sacct shows retries only with --duplicates"
)
RETRIES_SUCCEED = Reason("no job failed far more often than some that then succeeded")
_CAPS = (1, 2, 3, 5, 10, 20, 50, 100)
_CAP_MARGIN = 2  # times the most retries that any job needed, since later jobs may need more
_NEARLY_ALL = 0.95  # of the best saving: the most cautious setting that gets this much is chosen


def candidates(search: Search) -> list[Candidate] | Reason:
    """Return a cap on restarts under one id, and one on loops that users resubmit."""
    if not search.workload.has_states:
        return NO_STATES
    tasks, found = search.workload.tasks, []
    restarts, failures = search.workload.restarts, _failures_before(search.workload)
    if not failures.any():
        return NO_RETRIES
    # A job that is preempted, or requeues itself at its limit, needs each of its restarts.
    working = search.workload.useful | np.isin(
        tasks["end_cause"], (k.BY_PREEMPTION, k.BY_TIME_LIMIT)
    )
    if cap := _cap(search, restarts, working):
        how = instructions.restart_cap(cap, search.scheduler)
        found.append(Candidate("retry_cap", (RestartLimit(cap),), how))
    if (failures > restarts).any() and (cap := _cap(search, failures, search.workload.useful)):
        how = instructions.retry_cap(cap, search.scheduler)
        found.append(Candidate("retry_cap", (RetryLimit(cap),), how, beside=tuple(found)))
    return found or RETRIES_SUCCEED


def _failures_before(workload: Workload) -> Floats:
    """Return, for each task, how many failures in a row led up to it, under whatever ids."""
    tasks = workload.tasks
    lost = np.isin(tasks["outcome"], (k.FAILED, k.OUT_OF_MEMORY, k.NODE_FAILURE))
    goes_on = np.flatnonzero((lost | (tasks["outcome"] == k.PREEMPTED)) & (tasks["retry"] >= 0))
    before, count = np.arange(len(tasks)), np.zeros(len(tasks))
    before[tasks["retry"][goes_on]], count[tasks["retry"][goes_on]] = goes_on, lost[goes_on]
    while (before[before] != before).any():  # each pass doubles the stretch that is counted
        before, count = before[before], count + count[before]
    return count


def _cap(search: Search, counts: Floats | Ints, needed: Flags) -> int | None:
    """Return the highest limit that saves nearly the most, and stops no `needed` attempt."""
    least = _CAP_MARGIN * counts[needed].max(initial=0)
    caps = [cap for cap in _CAPS if least <= cap < counts.max()]
    if not caps:
        return None
    # Capping a chain spares about its attempts past the cap, which needs no replay to find.
    tasks = search.workload.tasks
    task_j = (tasks["end"] - tasks["start"]) / SECOND_US * search.workload.watts
    spared_j = {cap: task_j[counts > cap].sum() for cap in caps}
    return max(cap for cap in caps if spared_j[cap] >= _NEARLY_ALL * spared_j[caps[0]])
