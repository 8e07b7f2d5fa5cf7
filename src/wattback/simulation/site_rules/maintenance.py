"""Finds the times at which the whole machine was closed to jobs."""

import numpy as np

from wattback.core.arrays import Ints
from wattback.core.spells import Spells
from wattback.core.units import HOUR_US, SECOND_US
from wattback.history import spans
from wattback.history.history import Span
from wattback.simulation.kernel import records as k
from wattback.simulation.site_rules.evidence import Evidence
from wattback.simulation.workload import Workload

# These thresholds are our judgement.
_MIN_JOBS, _MIN_USERS = 3, 2  # that waited for the machine to open; fewer may have been on hold
OPENING_US = HOUR_US  # after its end, in which those jobs start
_BREACH_WEIGHT = 4  # jobs kept back by a drain that one job let through outweighs


def find(workload: Workload) -> tuple[Span, ...]:
    """Return the maintenance of the whole log, in the workload's microseconds.

    It is evident where the machine stood empty for over an hour, and jobs of several users that had
    waited for an hour started within an hour of its end. Work that lasts under an hour, such as a
    test, does not end it.
    """
    rows = np.flatnonzero(~workload.column("never_started"))
    rows = rows[np.argsort(workload.column("start")[rows], kind="stable")]
    names = ("start", "end", "submit", "hold", "user")
    tasks = {name: workload.column(name)[rows] for name in names}
    busy = Spells(np.zeros(len(rows), np.int64), tasks["start"], tasks["end"]).merged()
    empty: list[Span] = []
    for start, end in zip(busy.end[:-1], busy.start[1:], strict=True):
        if end - start > HOUR_US:
            goes_on = (
                bool(empty) and start - empty[-1][1] < HOUR_US and not _opens(tasks, empty[-1][1])
            )
            empty.append((empty.pop()[0] if goes_on else int(start), int(end)))
    covered = [(a - workload.origin_us, b - workload.origin_us) for a, b in workload.covered]
    return tuple(
        span for span in empty if _opens(tasks, span[1]) and not spans.without([span], covered)
    )


def _opens(by_start: dict[str, Ints], time: int) -> bool:
    """Return whether enough jobs that had been waiting started soon after this time."""
    soon = slice(*np.searchsorted(by_start["start"], [time, time + OPENING_US]))
    tasks = {name: column[soon] for name, column in by_start.items()}
    users = tasks["user"][tasks["submit"] + tasks["hold"] < time - HOUR_US]
    return len(users) >= _MIN_JOBS and (users.max() < 0 or len(np.unique(users)) >= _MIN_USERS)


def notice_us(evidence: Evidence, maintenance: list[Span]) -> int:
    """Return how long before a maintenance the site kept jobs from running into it.

    For each, that is the time since which nearly every job whose time limit reached past it waited
    until its end. Shorter jobs show nothing, since a machine can be empty before it closes. The
    result is the longest notice, since an outage that was not planned has none.
    """
    tasks, longest = evidence.tasks, 0
    eligible = evidence.eligible_s * SECOND_US
    for start, end in maintenance:
        reaches = (
            (eligible < start) & (tasks["limit"] < k.NEVER) & (eligible + tasks["limit"] > end)
        )
        latest_first = np.flatnonzero(reaches)[np.argsort(-eligible[reaches], kind="stable")]
        support = np.where(tasks["start"][latest_first] >= end, 1, -_BREACH_WEIGHT).cumsum()
        if support.max(initial=0) >= _MIN_JOBS:
            longest = max(longest, int(start - eligible[latest_first[support.argmax()]]))
    return longest
