"""How close the waits of a rescheduled baseline come to the log's."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from wattback.core.arrays import Flags
from wattback.core.ranges import Period
from wattback.core.units import DAY_US, SECOND_US, from_us
from wattback.history.history import Span
from wattback.simulation import waits
from wattback.simulation.run import Trace
from wattback.simulation.workload import Workload

_WEEK_US = 7 * DAY_US
NEAR_FACTOR = 2


@dataclass(frozen=True)
class Week:
    """The mean waits of the jobs that were submitted in one week."""

    since: datetime
    jobs: int
    mean_wait_s: float
    logged_mean_wait_s: float


@dataclass(frozen=True)
class Closeness:
    """A rescheduled baseline's waits beside the log's, for the jobs that started in `scored`.

    `mean_ratio` is ours over the log's, and is null if no job waited there. `near_weeks` of the
    `weeks` have a mean within a factor of two of the log's, or a minute. The first week also has
    the jobs that were submitted before it.
    """

    scored: Period
    jobs: int
    mean_wait_s: float
    logged_mean_wait_s: float
    mean_ratio: float | None
    p95_wait_s: float
    logged_p95_wait_s: float
    near_weeks: int
    weeks: tuple[Week, ...]


def of(workload: Workload, baseline: Trace, span: Span, chosen: Flags | bool = True) -> Closeness:
    """Return how close a run's waits are to the log's, for the chosen tasks in a span."""
    tasks, zone = workload.tasks, workload.settings.tz
    ours_s = np.where(chosen, waits.of_tasks(workload, baseline, span), np.nan)
    counted = ~np.isnan(ours_s)
    logged_s = np.where(counted, (tasks["start"] - tasks["submit"]) / SECOND_US, np.nan)
    submitted = np.where(counted, (tasks["submit"] + workload.origin_us - span[0]).clip(0), np.nan)
    ours_s, logged_s, submitted = (
        waits.of_jobs(workload, each) for each in (ours_s, logged_s, submitted)
    )
    week = (submitted // _WEEK_US).astype(np.int64)
    jobs, our_sums, logged_sums = (np.bincount(week, each) for each in (None, ours_s, logged_s))
    weeks = tuple(
        Week(
            from_us(span[0] + n * _WEEK_US, zone),
            int(jobs[n]),
            float(our_sums[n] / jobs[n]),
            float(logged_sums[n] / jobs[n]),
        )
        for n in np.flatnonzero(jobs).tolist()
    )
    mean_s, logged_mean_s = (float(s.mean()) if len(s) else 0.0 for s in (ours_s, logged_s))
    p95_s, logged_p95_s = (
        float(np.quantile(s, 0.95)) if len(s) else 0.0 for s in (ours_s, logged_s)
    )
    return Closeness(
        scored=Period(*(from_us(edge, zone) for edge in span)),
        jobs=len(ours_s),
        mean_wait_s=mean_s,
        logged_mean_wait_s=logged_mean_s,
        mean_ratio=mean_s / logged_mean_s if logged_mean_s else None,
        p95_wait_s=p95_s,
        logged_p95_wait_s=logged_p95_s,
        near_weeks=sum(is_near(each.mean_wait_s, each.logged_mean_wait_s) for each in weeks),
        weeks=weeks,
    )


def is_near(ours_s: float, logged_s: float) -> bool:
    """Return whether two waits are within NEAR_FACTOR of each other, or within a minute."""
    shorter_s, longer_s = sorted((ours_s, logged_s))
    return longer_s <= max(NEAR_FACTOR * shorter_s, shorter_s + waits.DELAYED_S)


def distance(closeness: Closeness) -> float:
    """Return the mean of three errors: in the mean, the 95th percentile and the weekly means.

    Each is `|ln((ours + a minute) / (the log's + a minute))|`, so that twice and half count alike.
    """

    def error(ours_s: float, logged_s: float) -> float:
        return abs(float(np.log((ours_s + waits.DELAYED_S) / (logged_s + waits.DELAYED_S))))

    weekly = [error(week.mean_wait_s, week.logged_mean_wait_s) for week in closeness.weeks]
    return (
        error(closeness.mean_wait_s, closeness.logged_mean_wait_s)
        + error(closeness.p95_wait_s, closeness.logged_p95_wait_s)
        + sum(weekly) / max(1, len(weekly))
    ) / 3
