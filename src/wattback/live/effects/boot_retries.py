"""Decides when a node that failed to boot is switched on again."""

from collections.abc import Iterable

import numpy as np

from wattback.core.arrays import Flags
from wattback.live.adapter import Service
from wattback.live.effects import switch
from wattback.live.guard import Guard

# A node that no job waits for is tried after a pause that doubles, and then given up.
FIRST_PAUSE_S = 600
MAX_TRIES = 4
# A node that a job may be waiting for is tried at once, up to a point, and then once an hour.
MAX_URGENT_TRIES = 24
URGENT_PAUSE_S = 3_600


def retry_due(guard: Guard) -> None:
    """Wake the nodes whose next try is due."""
    snapshot, holdings, now_s = guard.snapshot, guard.holdings, guard.view.now_s
    failed = snapshot.flags(holdings.failed_at)
    urgent = set(snapshot.names(np.flatnonzero(failed & _awaited(guard))))
    due = (
        name
        for name, failed_s in holdings.failed_at.items()
        if _is_due(holdings.failures[name], now_s - failed_s, name in urgent)
    )
    _retry(guard, due)


def retry_all(guard: Guard) -> None:
    """Wake every node that failed to boot, however often and however lately it did."""
    _retry(guard, guard.holdings.failed_at)


def _awaited(guard: Guard) -> Flags:
    """Return the nodes that a job may be waiting for, if they are down.

    Nodes that are `marked` belong to a scheduler that wakes none itself, and its adapter shows a
    waiting job as holding its node. Slurm wakes any node in service that a job can use, so a job
    that still waits there may need any node that is down.
    """
    return np.where(guard.snapshot.marked, guard.view.held > 0, len(guard.view.queue) > 0)


def _is_due(failures: int, since_failure_s: float, is_urgent: bool) -> bool:
    if is_urgent and (failures < MAX_URGENT_TRIES or since_failure_s >= URGENT_PAUSE_S):
        return True
    return failures < MAX_TRIES and since_failure_s >= FIRST_PAUSE_S * 2.0 ** (failures - 1)


def _retry(guard: Guard, names: Iterable[str]) -> None:
    snapshot = guard.snapshot
    failed = guard.ours & (snapshot.service == Service.BOOT_FAILED) & ~snapshot.unfinished
    nodes = np.flatnonzero(snapshot.flags(names) & failed)
    switch.wake(guard, nodes, "another try after a failed boot")
