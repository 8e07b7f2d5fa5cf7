"""Whether our own scheduler gives waits like those in the log."""

from wattback.history.history import Span
from wattback.simulation import waits
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

_CLOSE_SHARE, _CLOSE_S = 0.2, 60.0  # for rescheduled waits to count as like the log's
_MAX_RESCHEDULED = 300_000  # tasks
_MAX_PAIRS = 1_000_000_000  # tasks times nodes, since a waiting task may be tried on every node


def reschedules_closely(workload: Workload, span: Span) -> bool:
    """Return whether our scheduler's mean wait in the span is close to the log's."""
    tasks = len(workload.tasks)
    if tasks > _MAX_RESCHEDULED or tasks * len(workload.members) > _MAX_PAIRS:
        return False
    traces = (simulate(workload, Scenario(reschedule=way), span[1]) for way in (False, True))
    logged_s, ours_s = (waits.mean_s(workload, waits.of_tasks(workload, t, span)) for t in traces)
    return abs(ours_s - logged_s) <= max(_CLOSE_S, _CLOSE_SHARE * logged_s)
