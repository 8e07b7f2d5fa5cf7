"""Switches nodes off and on, and decides when that is safe."""

from collections.abc import Iterator

import numpy as np

from wattback.core.arrays import Flags, Ints
from wattback.live.adapter import Service, Verb
from wattback.live.guard import Change, Guard, Requests, among
from wattback.live.journal import Holdings
from wattback.live.snapshot import Snapshot
from wattback.policy.limits import SLEEPS_A_DAY, max_not_ready
from wattback.policy.view import Power

_LATE_COMMAND_S = 120  # a command that outlived us, or timed out, may take effect for this long
_ZONE_LIMIT = "with more of a zone NotReady, Kubernetes would not replace a failed node's pods"


def restore(guard: Guard, requests: Requests) -> None:
    """Wake the nodes that the cluster needs, and those that the policies ask for."""
    finish(guard)
    _replace_failed_boots(guard)
    for reason, nodes in guard.snapshot.wanted.items():
        wake(guard, np.flatnonzero(nodes & guard.wakeable), reason)
    _restore_minimum(guard)
    for plan in requests.plans:
        wake(guard, among(plan.wake, guard.wakeable), plan.reason)
    _restore_zones(guard)


def apply(guard: Guard, requests: Requests) -> None:
    """Switch off the nodes that one policy asks to sleep and none asks to wake."""
    asked_to_wake = np.zeros_like(guard.on)
    for plan in requests.plans:
        asked_to_wake[plan.wake] = True
    for plan in requests.plans:
        _sleep(guard, among(plan.sleep, ~asked_to_wake), plan.reason)
    if requests.switches_power:
        _sleep_quarantined(guard)


def undo(guard: Guard) -> None:
    """Wake every node that we switched off."""
    wake(guard, np.flatnonzero(guard.wakeable & guard.ours), "release")


def finish(guard: Guard) -> None:
    """Complete the switches that an adapter makes in several steps. No limit applies to this."""
    nodes = np.flatnonzero(guard.snapshot.unfinished & guard.ours)
    guard.add(Verb.FINISH, nodes, "an earlier action needs one more step")


def wake(guard: Guard, nodes: Ints, reason: str) -> None:
    """Wake as many of these nodes as the limit on actions allows."""
    nodes = guard.within_rate(nodes)
    guard.wakeable[nodes] = False
    guard.add(Verb.WAKE, nodes, reason)


def changes(before: Snapshot | None, snapshot: Snapshot, holdings: Holdings) -> Iterator[Change]:
    """Yield the nodes that are on again, that have failed to boot, and that have been repaired."""
    view = snapshot.view
    took_effect = snapshot.flags(
        name for name, asked_s in holdings.asleep.items() if view.now_s - asked_s > _LATE_COMMAND_S
    )
    if before:
        took_effect |= before.view.power != Power.ON
    on, boot_failed = view.power == Power.ON, snapshot.service == Service.BOOT_FAILED
    settled = (on | (view.power == Power.OFF)) & ~snapshot.unfinished
    down = boot_failed | (snapshot.service == Service.DOWN)
    back = snapshot.flags(holdings.asleep) & on & took_effect & settled & ~down
    yield Change("back", "on again", back)
    newly_failed = boot_failed & settled & ~on & ~snapshot.flags(holdings.failed_at)
    yield Change("boot_failed", "it did not come up in time", newly_failed)
    repaired = snapshot.flags(holdings.failures) & settled & ~boot_failed
    yield Change("mended", "its boot no longer counts as failed", repaired)


def still_held(snapshot: Snapshot, holdings: Holdings) -> tuple[dict[str, str], dict[str, str]]:
    """Return our nodes that are on their way back and those that are stuck, with the causes."""
    view = snapshot.view
    coming, stuck = {}, {}
    for node in np.flatnonzero(snapshot.marked | snapshot.flags(holdings.asleep)):
        name, power, service = view.site.names[node], view.power[node], snapshot.service[node]
        retried = service == Service.BOOT_FAILED and name not in holdings.failed_at
        if power == Power.STOPPING and view.held[node]:
            stuck[name] = "it goes off when its jobs end"
        elif snapshot.unfinished[node] or retried or (view.usable[node] and power != Power.ON):
            coming[name] = f"it is {Power(power).name.lower()}"
        elif service == Service.BOOT_FAILED:
            stuck[name] = "it failed to boot"
        elif power != Power.ON:
            stuck[name] = f"it is off, and {Service(service).name.lower()}"
        elif service == Service.DOWN:
            stuck[name] = "it is on, and down"
    return coming, stuck


def _replace_failed_boots(guard: Guard) -> None:
    """Wake one node of the same pool for each that has failed to boot."""
    snapshot, pool = guard.snapshot, guard.snapshot.pool
    unreplaced = np.flatnonzero(snapshot.flags(guard.holdings.owed))
    for each in np.unique(pool[unreplaced]):
        failed = unreplaced[pool[unreplaced] == each]
        nodes = guard.within_rate(np.flatnonzero(guard.wakeable & (pool == each))[: len(failed)])
        guard.wakeable[nodes] = False
        names = snapshot.names(failed[: len(nodes)])
        guard.add(Verb.WAKE, nodes, "in place of a node that failed to boot", instead_of=names)


def _restore_minimum(guard: Guard) -> None:
    up = guard.snapshot.serving & np.isin(guard.view.power, (Power.ON, Power.STARTING))
    lacking = guard.limits.min_on - up.sum() - guard.count(Verb.WAKE)
    reason = f"fewer than {guard.limits.min_on} nodes are on"
    wake(guard, np.flatnonzero(guard.wakeable)[: max(0, lacking)], reason)


def _restore_zones(guard: Guard) -> None:
    """Wake nodes where failures have taken a zone past its limit."""
    power = guard.view.power
    woken = guard.view.usable & (power == Power.OFF) & ~guard.wakeable
    staying_down = guard.not_ready & (power != Power.STARTING) & ~woken
    for members, limit in _zones(guard.snapshot):
        excess = max(0, np.count_nonzero(staying_down & members) - limit)
        wake(guard, np.flatnonzero(guard.wakeable & members)[:excess], _ZONE_LIMIT)


def _zones(snapshot: Snapshot) -> Iterator[tuple[Flags, int]]:
    """Yield each zone's nodes, and how many of them may be not ready."""
    zone = snapshot.zone
    for number in np.unique(zone[zone >= 0]):
        yield zone == number, max_not_ready(int(np.count_nonzero(zone == number)))


def _sleep(guard: Guard, nodes: Ints, reason: str) -> None:
    nodes = among(nodes, guard.on & guard.view.usable & (guard.view.held == 0))
    at_limit = (name for name, n in guard.holdings.sleeps_today.items() if n >= SLEEPS_A_DAY)
    allowed = among(nodes, ~guard.snapshot.flags(at_limit))
    guard.withhold(f"at most {SLEEPS_A_DAY} power cycles a day", len(nodes) - len(allowed))
    allowed = guard.take_out_of_service(_dispensable(guard, allowed))
    guard.not_ready[allowed] = True
    guard.add(Verb.SLEEP, allowed, reason)


def _sleep_quarantined(guard: Guard) -> None:
    """Switch off the empty nodes in quarantine, as a replay does.

    That is done only once in a quarantine: whoever switches the node on again is working on it.
    """
    snapshot, view = guard.snapshot, guard.view
    held = (snapshot.service == Service.QUARANTINED) & (snapshot.quarantined_until_s > view.now_s)
    empty = (view.power == Power.ON) & (view.held == 0)
    nodes = np.flatnonzero(held & empty & ~snapshot.flags(guard.holdings.parked))
    nodes = guard.within_rate(_dispensable(guard, nodes))
    guard.add(Verb.SLEEP, nodes, "it is empty, and in quarantine", quarantined=True)


def _dispensable(guard: Guard, nodes: Ints) -> Ints:
    """Return those of these nodes that the cluster's own controllers can do without."""
    for reason, wanted in guard.snapshot.wanted.items():
        guard.withhold(reason, int(np.count_nonzero(wanted[nodes])))
        nodes = among(nodes, ~wanted)
    for members, limit in _zones(guard.snapshot):
        room = max(0, limit - np.count_nonzero(guard.not_ready & members))
        beyond = among(nodes, members)[room:]
        guard.withhold(_ZONE_LIMIT, len(beyond))
        nodes = nodes[~np.isin(nodes, beyond)]
    return nodes
