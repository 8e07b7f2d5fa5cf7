"""Whether our own scheduler is enough like the site's for advice to use it too."""

from wattback.history.history import Span
from wattback.simulation import closeness, waits
from wattback.simulation.closeness import Closeness
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.site_rules.learning import with_learnt_rules
from wattback.simulation.workload import Workload

_CLOSE_SHARE, _CLOSE_S = 0.2, 60.0  # for a rescheduled wait to count as like the log's
_MAX_RESCHEDULED = 300_000  # tasks
_MAX_PAIRS = 1_000_000_000  # tasks times nodes, since a waiting task may be tried on every node
_NOISE_RUNS = 2


def _is_too_large(workload: Workload) -> bool:
    tasks = len(workload.tasks)
    return tasks > _MAX_RESCHEDULED or tasks * len(workload.members) > _MAX_PAIRS


def ready_for_both_ways(workload: Workload, span: Span) -> Workload:
    """Return the workload with the rules that the span shows, unless it is too large for them."""
    return workload if _is_too_large(workload) else with_learnt_rules(workload, span)


def if_close(workload: Workload, span: Span) -> Closeness | None:
    """Return how close our scheduler's waits in the span are to the log's, or None unless close.

    The rules were fitted to waits, so a close mean shows little by itself. The 95th percentile and
    each week's mean must be close too.
    """
    if _is_too_large(workload):
        return None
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
    for perturbation in range(1, _NOISE_RUNS + 1):
        trace = simulate(workload, Scenario(reschedule=True, perturbation=perturbation))
        if (
            abs(waits.mean_s(workload, waits.of_tasks(workload, trace, span)) - found.mean_wait_s)
            > limit_s
        ):
            return False
    return True
