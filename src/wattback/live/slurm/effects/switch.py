"""Switches nodes off and on, through Slurm's own power saving."""

import time
from collections.abc import Sequence

from wattback.live.adapter import Action, Node, Service
from wattback.live.slurm.client import Client, names_of
from wattback.live.slurm.nodes import SlurmNode
from wattback.policy.view import Power

_DRAIN_WATCH_S, _DRAIN_POLL_S = 60, 0.5


def sleep(client: Client, action: Action) -> dict[str, str]:
    """Power down the nodes that are still on, empty and ours to switch."""
    nodes, refused = client.recheck(action.nodes, _may_sleep)
    power_down(client, names_of(nodes))
    return refused


def wake(client: Client, action: Action) -> dict[str, str]:
    """Power up the nodes that are still off and ours to switch."""
    nodes, refused = client.recheck(action.nodes, _may_wake)
    client.update(names_of(nodes), "State=POWER_UP")
    return refused


def finish(client: Client, action: Action) -> dict[str, str]:
    """Resume the nodes that booted late, and set again the drains that a power-down cleared."""
    nodes, refused = client.recheck(action.nodes, lambda node: node.unfinished and not node.held)
    _finish(client, nodes)
    return refused


def power_down(client: Client, names: Sequence[str]) -> None:
    """Power these nodes down, and see that each keeps its drain.

    POWER_DOWN waits for a job that has just arrived. As it takes effect, Slurm clears any drain: a
    quarantine, or one that was set since our check. Slurm gives the node no job for SuspendTimeout,
    so none can come before the drain is set again.
    """
    if not names:
        return
    client.update(names, "State=POWER_DOWN")
    deadline_s = time.monotonic() + _DRAIN_WATCH_S
    while True:
        idle = [one for one in client.nodes(names) if not one.node.held]
        _finish(client, [one for one in idle if one.node.unfinished])
        names = [one.node.name for one in idle if {"DRAIN", "POWER_DOWN"} <= one.flags]
        if not names or time.monotonic() > deadline_s:
            return
        time.sleep(_DRAIN_POLL_S)


def _finish(client: Client, nodes: Sequence[SlurmNode]) -> None:
    booted = [one for one in nodes if one.node.service in {Service.BOOT_FAILED, Service.DOWN}]
    client.update(names_of(booted), "State=RESUME")
    for one in nodes:
        if one.node.service == Service.DRAINED:
            client.update([one.node.name], "State=DRAIN", f"Reason={one.reason}")


def _may_sleep(node: Node) -> bool:
    is_ours = node.service in {Service.FREE, Service.QUARANTINED}
    return is_ours and node.power == Power.ON and node.held == 0


def _may_wake(node: Node) -> bool:
    return node.service in {Service.FREE, Service.BOOT_FAILED} and node.power == Power.OFF
