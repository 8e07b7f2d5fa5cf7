"""The waits of a run, and what a change adds to them, as the people who submit jobs feel them.

A chain of retries, a crash loop or an array is one job, with the mean wait of its attempts.
Otherwise one job's thousand quick retries would hide everybody else's wait.
"""

from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.units import SECOND_US
from wattback.history.history import Span
from wattback.simulation import mapped
from wattback.simulation.kernel import records as k
from wattback.simulation.run import Trace
from wattback.simulation.workload import Workload

DELAYED_S = 60  # a job that waits longer than this counts as delayed


@dataclass(frozen=True)
class Wait:
    """How waits are spread over the jobs.

    `max_s` is of a single attempt, and `by_size_s` weighs each attempt by its node-hours.
    `delayed_share` is of the jobs that wait over a minute. `worst_queue` has the longest mean,
    `worst_queue_s`; both are null if the log names no queues.
    """

    mean_s: float = 0.0
    p95_s: float = 0.0
    p99_s: float = 0.0
    max_s: float = 0.0
    by_size_s: float = 0.0
    delayed_share: float = 0.0
    worst_queue: str | None = None
    worst_queue_s: float | None = None


def of_tasks(workload: Workload, trace: Trace, span: Span) -> Floats:
    """Return the wait in seconds of each task whose logged start is in the span.

    It is NaN for other tasks, and for those that the run made needless. A task that has not
    started when the replay stops has waited until the span's end.
    """
    column, (since, until) = workload.column, (edge - workload.origin_us for edge in span)
    waited = np.zeros(len(workload.tasks))
    for starts in mapped.parts(trace.starts):
        waits_us = (starts["start"] - starts["submit"]).astype(float)
        np.add.at(waited, starts["job"].astype(np.int64), waits_us)
    stuck = (trace.states >= k.QUEUED) & (trace.states <= k.GIVEN)
    waited[stuck] += (until - column("submit")[stuck]).clip(0)
    counted = (trace.states >= k.QUEUED) & (trace.states <= k.DONE) & ~column("never_started")
    counted &= (column("start") >= since) & (column("start") <= until) & ~column("continued")
    return np.where(counted, waited / SECOND_US, np.nan)


def added(
    workload: Workload, baseline: Trace, trace: Trace, span: Span, deferrable: bool = False
) -> Floats:
    """Return the seconds that `trace` adds to each task's wait; NaN where either has none.

    It is NaN too for the tasks that may be deferred, or with `deferrable` for all others.
    """
    added_s = of_tasks(workload, trace, span) - of_tasks(workload, baseline, span)
    return np.where(trace.deferrable == deferrable, added_s, np.nan)


def of_jobs(workload: Workload, waits_s: Floats) -> Floats:
    """Return one wait for each job: the mean of those of its tasks that have one."""
    known = ~np.isnan(waits_s)
    job = workload.jobs[known]
    attempts, total_s = np.bincount(job), np.bincount(job, waits_s[known])
    return np.asarray(total_s[attempts > 0] / attempts[attempts > 0])


def mean_s(workload: Workload, waits_s: Floats) -> float:
    """Return the mean over jobs of the tasks' waits. This is what --max-wait limits."""
    jobs_s = of_jobs(workload, waits_s)
    return float(jobs_s.mean()) if len(jobs_s) else 0.0


def summary(workload: Workload, waits_s: Floats) -> Wait:
    """Return the mean, the tails and the worst queue of the tasks' waits."""
    known = ~np.isnan(waits_s)
    if not known.any():
        return Wait()
    seconds, jobs_s, node_time = waits_s[known], of_jobs(workload, waits_s), workload.node_us[known]
    p95_s, p99_s = np.quantile(jobs_s, [0.95, 0.99]).tolist()
    job = workload.jobs[known]
    weight = 1 / np.bincount(job)[job]
    queue = workload.column("queue")[known] + 1  # the first place is for tasks with none
    jobs, total_s = (np.bincount(queue, each)[1:] for each in (weight, weight * seconds))
    by_queue = {workload.queues[q]: float(total_s[q] / jobs[q]) for q in np.flatnonzero(jobs)}
    worst = max(by_queue, key=lambda name: by_queue[name], default=None)
    return Wait(
        mean_s=float(jobs_s.mean()),
        p95_s=p95_s,
        p99_s=p99_s,
        max_s=float(seconds.max()),
        by_size_s=float(seconds @ node_time / node_time.sum()) if node_time.any() else 0.0,
        delayed_share=float((jobs_s > DELAYED_S).mean()),
        worst_queue=worst,
        worst_queue_s=None if worst is None else by_queue[worst],
    )
