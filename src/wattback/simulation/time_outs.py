"""Finds the time-outs whose work a longer run, under a longer limit, did again from nothing."""

from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.units import DAY_US, SECOND_US
from wattback.policy.rules import TimeOuts
from wattback.simulation import end_causes, like_jobs, resuming
from wattback.simulation.kernel import records as k
from wattback.simulation.workload import Workload

_LONGEST_GAP_US = 7 * DAY_US  # from a time-out to the submission that counts as its next try


@dataclass(frozen=True, eq=False)
class NextTries:
    """What followed each task that timed out."""

    timed_out: Flags
    retry: Ints  # its next try, or NONE
    final: Ints  # the first later try that did not time out, or else the last
    outgrown: Flags  # `final` completed and ran longer, and each try had a longer limit
    redone: Flags  # it is `outgrown`, and the log shows that `final` began again from nothing


def next_tries(workload: Workload, until: int = k.NEVER) -> NextTries:
    """Return what followed the time-outs of a log, as the runs that ended by `until` show it."""
    if (key := (next_tries, until)) not in workload.derived:
        workload.derived[key] = _next_tries(workload, until)
    found: NextTries = workload.derived[key]
    return found


def _next_tries(workload: Workload, until: int) -> NextTries:
    tasks, own = workload.tasks.copy(), np.arange(len(workload.tasks))
    is_later = tasks["end"] > until
    tasks["never_started"] |= is_later
    tasks["end_cause"][is_later] = k.BY_ITSELF
    tasks["retry"][is_later | is_later[tasks["retry"]]] = k.NONE
    lasted, limit = tasks["end"] - tasks["start"], tasks["limit"]
    timed_out = (tasks["end_cause"] == k.BY_TIME_LIMIT) & (lasted > 0) & (limit < k.NEVER)
    retry = _links(tasks, like_jobs.groups(workload), timed_out)
    tasks["retry"] = np.where(retry >= 0, retry, tasks["retry"])
    final = end_causes.last_retry(tasks, retry >= 0)

    def of_any_try(flags: Flags) -> Flags:
        return np.asarray(np.bincount(final, flags, len(tasks))[final] > 0)

    # One more try at the same limit is a deliberate restart, and so the job resumes its work.
    is_no_rise = (retry >= 0) & ((limit[retry] <= limit) | (lasted[retry] <= lasted))
    outgrown = (final != own) & (tasks["outcome"][final] == k.COMPLETED) & ~of_any_try(is_no_rise)
    outgrown &= ~of_any_try(tasks["continued"])
    restarts = (retry >= 0) & (limit[retry] <= limit) & timed_out[retry]
    saved = workload.saved_work | restarts
    redone = outgrown & resuming.began_again(tasks, final, saved) if outgrown.any() else outgrown
    return NextTries(timed_out, retry, final, outgrown, redone)


def _links(tasks: Records, group: Ints, timed_out: Flags) -> Ints:
    """Return each time-out's retry under its id, or else the next like job that has its name."""
    logged = tasks["retry"].astype(np.int64)
    retry = np.where(timed_out & (logged >= 0) & (group[logged] == group), logged, k.NONE)
    is_a_retry = np.bincount(logged[logged >= 0], minlength=len(tasks)) > 0
    named = np.flatnonzero((tasks["name"] >= 0) & ~tasks["never_started"])
    order = named[np.lexsort((tasks["start"][named], group[named]))]
    a, b = order[:-1], order[1:]
    gap = tasks["submit"][b] - tasks["end"][a]
    follows = timed_out[a] & (logged[a] < 0) & ~is_a_retry[b] & (group[a] == group[b])
    follows &= (gap >= 0) & (gap <= _LONGEST_GAP_US)
    retry[a[follows]] = b[follows]
    return retry


def known(
    workload: Workload, in_hindsight: bool = False, judged_until_s: float | None = None
) -> TimeOuts:
    """Return what like jobs' time-outs had shown by each submission, or else by the log's end.

    Unless `in_hindsight`, only the runs that ended by `judged_until_s` show which programs resume.
    """
    tasks, tries, group = workload.tasks, next_tries(workload), like_jobs.groups(workload)
    at = np.full(len(tasks), k.NEVER) if in_hindsight else tasks["submit"]
    final = tasks[["start", "end", "limit"]][tries.final]
    is_redone = tries.redone
    if judged_until_s is not None and not in_hindsight:
        is_redone = _taken_as_redone(workload, round(judged_until_s * SECOND_US))

    def of_redone(values_us: Floats) -> tuple[Floats, Ints]:
        values_s = np.where(is_redone, values_us / SECOND_US, np.nan)
        return like_jobs.most_so_far(group, values_s, final["end"], at)

    count = like_jobs.most_so_far(group, np.where(tries.timed_out, 1, np.nan), tasks["end"], at)[1]
    needed_s, redone = of_redone(final["end"] - final["start"])
    limit_s, _ = of_redone(np.where(final["limit"] < k.NEVER, final["limit"], np.inf))
    return TimeOuts(count, redone, needed_s, limit_s)


def _taken_as_redone(workload: Workload, until_us: int) -> Flags:
    """Return the time-outs that count as done again, if programs are judged at this instant.

    A later one that was outgrown counts if most earlier ones of its like jobs were done again.
    """
    until, group = until_us - workload.origin_us, like_jobs.groups(workload)
    earlier, whole = next_tries(workload, until), next_tries(workload)
    begins_again = 2 * np.bincount(group, earlier.redone) > np.bincount(group, earlier.outgrown)
    is_later = workload.tasks["end"][whole.final] > until
    return np.where(is_later, whole.outgrown & begins_again[group], earlier.redone)
