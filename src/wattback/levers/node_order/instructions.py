"""How to order nodes on each scheduler."""

from wattback.levers.instructions import NOT_LIVE, Instructions, run_lines
from wattback.levers.schedulers import SLURM, Scheduler


def instructions(scheduler: Scheduler) -> Instructions:
    """Return how to send jobs to the best nodes first."""
    summary = "Send jobs first to the nodes that need least energy for them, failures included."
    lines = run_lines(scheduler, summary, places_pods=True)
    if scheduler.name == SLURM:
        lines += ("# It adds to your own node weights, and keeps the order that they set.",)
    needs = None if scheduler.runs_live else NOT_LIVE
    return Instructions(summary, {}, ("Nodes of one kind run a job equally fast.",), lines, needs)
