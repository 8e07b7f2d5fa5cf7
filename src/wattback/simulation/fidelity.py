"""Whether our own scheduler is enough like the site's for advice to use it too."""

from wattback.history.history import Span
from wattback.simulation import closeness, periods, waits
from wattback.simulation.closeness import Closeness
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

MAX_RESCHEDULED = 300_000  # tasks
MAX_PAIRS = 1_000_000_000  # tasks times nodes, since a waiting task may be tried on every node
_CLOSE_SHARE, _CLOSE_S = 0.2, 60.0  # for a rescheduled wait to count as like the log's
_NOISE_RUNS = 2


def is_large(workload: Workload) -> bool:
    """Return whether rescheduling all of a workload takes too long to do many times."""
    return len(workload.tasks) > _most_tasks(workload)


def _most_tasks(workload: Workload) -> int:
    return min(MAX_RESCHEDULED, MAX_PAIRS // len(workload.members))


def sampled_span(workload: Workload, span: Span) -> Span:
    """Return the part of a span that a check reschedules: all, or its last weeks if it is large."""
    return periods.latest_weeks(workload, span, _most_tasks(workload))


def sample(workload: Workload, span: Span) -> tuple[Workload, Span]:
    """Return the workload and the span for a rescheduled check.

    A large workload begins with that span, from the jobs that the log then had running.
    """
    if not is_large(workload):
        return workload, span
    span = sampled_span(workload, span)
    return periods.from_time(workload, span[0]), span


def if_close(workload: Workload, span: Span) -> Closeness | None:
    """Return how close our scheduler's waits in the span are to the log's, or None unless close.

    The rules were fitted to waits, so a close mean shows little by itself. The 95th percentile and
    each week's mean must be close too.
    """
    found = closeness.of(workload, simulate(workload, Scenario(reschedule=True)), span)
    pairs = [
        (found.mean_wait_s, found.logged_mean_wait_s),
        (found.p95_wait_s, found.logged_p95_wait_s),
        *((week.mean_wait_s, week.logged_mean_wait_s) for week in found.weeks),
    ]
    is_close = all(
        abs(ours - logged) <= max(_CLOSE_S, _CLOSE_SHARE * logged) for ours, logged in pairs
    )
    return found if is_close else None


def can_judge_waits(workload: Workload, span: Span, limit_s: float) -> bool:
    """Return whether a rescheduled trial can show that a setting keeps a limit on added wait.

    Our scheduler's waits must be close to the log's. And small delays to the submissions must move
    their mean by less than the limit, or else chance would choose the setting.
    """
    if not (found := if_close(workload, span)):
        return False

    def moved_s(perturbation: int) -> float:
        trace = simulate(workload, Scenario(reschedule=True, perturbation=perturbation))
        mean_s = waits.mean_s(workload, waits.of_tasks(workload, trace, span))
        return abs(mean_s - found.mean_wait_s)

    return all(moved_s(run + 1) <= limit_s for run in range(_NOISE_RUNS))
