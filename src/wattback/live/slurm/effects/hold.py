"""Quarantines a node with a drain, whose reason says that it is ours and when it ends."""

from collections.abc import Sequence
from math import isnan

from wattback.live.adapter import Action, Node, Service
from wattback.live.slurm import observation
from wattback.live.slurm.client import Client, names_of
from wattback.live.slurm.effects import switch
from wattback.live.slurm.nodes import SlurmNode, mark
from wattback.policy.view import Power


def quarantine(client: Client, action: Action) -> dict[str, str]:
    """Drain the nodes that are still on and in service."""
    assert action.until_s is not None
    nodes, refused = client.recheck(action.nodes, _may_drain)
    # Not ResumeAfter: its timer would also end a drain that an administrator sets later.
    client.update(names_of(nodes), "State=DRAIN", f"Reason={mark(action.until_s, action.reason)}")
    return refused


def lift(client: Client, action: Action) -> dict[str, str]:
    """Undrain the nodes whose drain is still ours."""
    nodes, refused = client.recheck(action.nodes, _may_undrain)
    client.update(names_of(nodes), "State=UNDRAIN")  # which, unlike RESUME, leaves DOWN as it is
    _record_as_off(client, [one.node.name for one in nodes if one.node.power == Power.OFF])
    return refused


def _record_as_off(client: Client, names: Sequence[str]) -> None:
    """Repeat the power-down of nodes that stay off, so that accounting knows of it again.

    UNDRAIN closes a node's event although it is still off, and an audit would price it as idle. It
    is not repeated while any job waits: Slurm may be giving it the node in this instant, and the
    power-down would cross the boot.
    """
    if names and not _has_waiting_jobs(client):
        still_off = [one for one in client.nodes(names) if _is_idle_and_off(one)]
        switch.power_down(client, names_of(still_off))


def _has_waiting_jobs(client: Client) -> bool:
    return bool(observation.observe(client).jobs["given_s"].null_count)


def _may_drain(node: Node) -> bool:
    # It must be on, since DRAIN requeues the jobs that wait for a node to boot.
    return node.service == Service.FREE and node.power == Power.ON


def _may_undrain(node: Node) -> bool:
    return not isnan(node.quarantined_until_s) and node.power != Power.STOPPING


def _is_idle_and_off(one: SlurmNode) -> bool:
    return one.node.power == Power.OFF and "IDLE" in one.flags and "DRAIN" not in one.flags
