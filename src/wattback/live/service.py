"""Turns the loop: once, until it is stopped, or until it holds nothing."""

from collections.abc import Callable
from contextlib import ExitStack
from threading import Event
from typing import Protocol

import numpy as np

from wattback.core import progress
from wattback.core.errors import InputError
from wattback.live import metrics
from wattback.live.adapter import Service
from wattback.live.loop import Loop
from wattback.policy.view import Power

RELEASE_PATIENCE_S = 900  # with no node coming any nearer
_RELEASE_EVERY_S = 2
_RELEASE_ERRORS = 3


class Chore(Protocol):
    """Slow work that goes on beside the cycles."""

    def tend(self, now_s: float) -> None: ...

    def finish(self, wait: bool) -> None: ...


def serve(
    loop: Loop,
    every_s: float,
    stop: Event | None,
    address: tuple[str, int] | None,
    chore: Chore | None,
) -> None:
    """Cycle until `stop` is set, or once if there is none."""
    gauges = metrics.Metrics(loop, every_s)
    metrics_file = loop.folder.parent / "wattback.prom"
    metrics.refuse_foreign(metrics_file)
    with ExitStack() as stack:
        if address and stop:
            stack.enter_context(metrics.serving(gauges, address))
        if chore:
            stack.callback(chore.finish, wait=not stop)
        while True:
            began_s = loop.clock()
            loop.cycle()
            if loop.looked_s is None:
                raise InputError(loop.trouble)
            gauges.update(began_s)
            gauges.write(metrics_file)
            if chore:
                chore.tend(loop.clock())
            if not stop or stop.wait(np.clip(began_s + every_s - loop.clock(), 0, every_s)):
                return


def release(loop: Loop, wait: Callable[[float], bool]) -> tuple[dict[str, str], bool]:
    """Give back all that we hold. Returns what is left, with causes, and whether we saw it through.

    `wait` pauses, and is true if we are to stop.
    """
    errors, changed_s, first = 0, loop.clock(), True
    left: dict[str, str] = {}
    while True:
        errors = 0 if loop.undo(retry=first) else errors + 1
        if loop.looked_s is None or errors == _RELEASE_ERRORS:
            raise InputError(loop.trouble)
        before, (coming, stuck) = left, _still_held(loop)
        left, first = coming | stuck, False
        if not coming and not errors:
            return left, True
        changed_s = changed_s if left == before else loop.clock()
        progress.tell(f"Waiting for {len(coming):,} nodes")
        if loop.clock() - changed_s > RELEASE_PATIENCE_S or wait(_RELEASE_EVERY_S):
            return left, False


def _still_held(loop: Loop) -> tuple[dict[str, str], dict[str, str]]:
    """Nodes that are on their way back, and those that are not ours to bring back."""
    picture, holdings = loop.picture, loop.journal.holdings
    assert picture
    view = picture.view
    coming = dict.fromkeys(picture.index.keys() & holdings.weights, "its weight is still ours")
    quarantined = np.flatnonzero(~np.isnan(picture.quarantined_until_s))
    coming |= dict.fromkeys(picture.names(quarantined), "it is still in quarantine")
    stuck = {}
    for node in np.flatnonzero(picture.marked | picture.flags(holdings.asleep)):
        name, power, service = view.site.names[node], view.power[node], picture.service[node]
        retried = service == Service.BOOT_FAILED and name not in holdings.failed_at
        if power == Power.STOPPING and view.held[node]:
            stuck[name] = "it goes off when its jobs end"
        elif picture.unfinished[node] or retried or (view.usable[node] and power != Power.ON):
            coming[name] = f"it is {Power(power).name.lower()}"
        elif service == Service.BOOT_FAILED:
            stuck[name] = "it failed to boot"
        elif power != Power.ON:
            stuck[name] = f"it is off, and {Service(service).name.lower()}"
        elif service == Service.DOWN:
            stuck[name] = "it is on, and down"
    return coming, stuck
