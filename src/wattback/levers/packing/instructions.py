"""How to pack jobs on each scheduler."""

from wattback.levers.instructions import Instructions, run_lines
from wattback.levers.schedulers import KUBERNETES, Scheduler


def instructions(scheduler: Scheduler, of_memory: tuple[str, ...] = ()) -> Instructions:
    """Return the offer to fill busy nodes first, with what is assumed `of_memory`."""
    summary = "Fill busy nodes first, with jobs that should end at about the same time."
    if scheduler.name == KUBERNETES:
        lines = run_lines(scheduler, summary, places_pods=True)
        needs = "Whoever runs kube-scheduler. Its own scores count too, so it may save less."
    else:
        lines = (f"# {summary}", "# We know of no scheduler setting that does this.")
        needs = "A change to how the scheduler picks nodes, such as a plug-in of your own."
    assumption = "Jobs that share a node do not slow each other."
    return Instructions(summary, {}, (assumption, *of_memory), lines, needs)
