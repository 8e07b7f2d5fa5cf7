"""When a node that failed to boot is tried again sooner than the safety rules' own schedule."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf

from wattback.live.journal import Holdings
from wattback.live.snapshot import Picture

QUICK_TRIES = 24  # in a row with no pause. After that, a node is tried once in SLOW_S
SLOW_S = 3_600


def needed(picture: Picture, holdings: Holdings) -> list[str]:
    """Return the failed nodes to try now because jobs wait.

    Slurm by itself wakes any node in service that a job can use, so a job that still waits may
    need one that is down. Nodes that are `marked` belong to a scheduler that wakes none itself.
    """
    if not len(picture.view.queue):
        return []
    return [
        name
        for name, failed_s in holdings.failed_at.items()
        if name in picture.index and not picture.marked[picture.index[name]]
        if holdings.failures[name] < QUICK_TRIES or picture.view.now_s - failed_s >= SLOW_S
    ]


def made_due(holdings: Holdings, names: Iterable[str]) -> Holdings:
    """Return a copy in which each of these nodes failed only once, and long ago."""
    names = list(names)
    return replace(
        holdings,
        failures=holdings.failures | dict.fromkeys(names, 1),
        failed_at=holdings.failed_at | dict.fromkeys(names, -inf),
    )
