"""Looks at Slurm and changes its nodes, through `scontrol` and `squeue`."""

import os
import pwd
import time
from collections.abc import Callable, Mapping, Sequence
from math import isnan

from wattback.core.errors import InputError
from wattback.live.adapter import (
    Action,
    ClusterError,
    Finding,
    Node,
    Observation,
    Service,
    SetupFault,
    Verb,
)
from wattback.live.slurm import exclusions, queue, setup
from wattback.live.slurm import nodes as parse
from wattback.live.slurm.nodes import SlurmNode
from wattback.live.snapshot import expand
from wattback.policy.view import Power
from wattback.readers.slurm.fetch import call

TIMEOUT_S = 60
_NAMES_IN_A_COMMAND = 2_000  # Linux takes 128 kB in one argument
_DRAIN_WATCH_S = 60

# What must still be true of a node at the last look before acting.
_STILL: Mapping[Verb, Callable[[Node], bool]] = {
    Verb.SLEEP: lambda n: (
        n.service in {Service.FREE, Service.QUARANTINED} and (n.power, n.held) == (Power.ON, 0)
    ),
    Verb.WAKE: lambda n: n.service in {Service.FREE, Service.BOOT_FAILED} and n.power == Power.OFF,
    # DRAIN requeues the jobs that wait for a node to boot.
    Verb.QUARANTINE: lambda n: (n.service, n.power) == (Service.FREE, Power.ON),
    Verb.LIFT: lambda n: not isnan(n.quarantined_until_s) and n.power != Power.STOPPING,
    Verb.FINISH: lambda n: n.unfinished and not n.held,
}
# POWER_DOWN waits for a job that has just arrived. UNDRAIN, unlike RESUME, leaves DOWN as it is.
_STATES = {
    Verb.SLEEP: "POWER_DOWN",
    Verb.WAKE: "POWER_UP",
    Verb.QUARANTINE: "DRAIN",
    Verb.LIFT: "UNDRAIN",
}


class Slurm:
    def __init__(self, run: Callable[[list[str], float], bytes] = call) -> None:
        self._run = run

    def _ask(self, *command: str) -> bytes:
        try:
            return self._run(list(command), TIMEOUT_S)
        except InputError as error:
            raise ClusterError(str(error)) from None

    def _show(self, *what: str) -> str:
        shown = self._ask("scontrol", "--all", "--local", "--oneliner", "show", *what)
        return shown.decode(errors="replace")

    def _settings(self) -> tuple[dict[str, str], list[dict[str, str]]]:
        config = parse.read_config(self._show("config"))
        if not config.get("ClusterName"):
            raise ClusterError("`scontrol show config` names no cluster")
        return config, parse.read_records(self._show("partition"))

    def observe(self) -> Observation:
        config, partitions = self._settings()
        reserved = parse.reserved(parse.read_records(self._show("reservation")), time.time())
        command, end = queue.squeue()
        listing = self._ask(*command)
        found = list(parse.read_nodes(self._show("node")))  # last, so that it is the freshest
        jobs, paused = queue.read_jobs(listing, end, found)
        excluded, findings = exclusions.excluded(config, partitions, found)
        doubt = ""
        if fault := setup.release_fault(config) or setup.power_saving_fault(
            config, partitions, found
        ):
            doubt = SetupFault(fault.text.removesuffix("."))
        if unclear := [finding for finding in findings if finding.blocking]:
            doubt = unclear[0].text.removesuffix(".")
        if any("UNKNOWN" in one.flags and one.node.power == Power.ON for one in found):
            doubt = "slurmctld has just started, and has not heard from every node"
        busy = {name for hosts in paused for name in expand(hosts)}
        nodes = [_told(one.node, busy, reserved, excluded) for one in found]
        return Observation(config["ClusterName"], nodes, jobs, doubt)

    def act(self, action: Action) -> Mapping[str, str]:
        refused: dict[str, str] = {}
        for first in range(0, len(action.nodes), _NAMES_IN_A_COMMAND):
            names = action.nodes[first : first + _NAMES_IN_A_COMMAND]
            if action.verb == Verb.WEIGH:
                self._update(names, f"Weight={action.weight}")
                continue
            found = self._look(names)
            right = [one for one in found if _STILL[action.verb](one.node)]
            causes = dict.fromkeys(names, "it is no longer listed")
            causes |= {one.node.name: f"it is now {'+'.join(sorted(one.flags))}" for one in found}
            refused |= {n: causes[n] for n in causes.keys() - {one.node.name for one in right}}
            if right:
                self._do(action, right)
        return refused

    def _do(self, action: Action, nodes: Sequence[SlurmNode]) -> None:
        names = [one.node.name for one in nodes]
        if action.verb == Verb.FINISH:
            self._finish(nodes)
        elif action.until_s is not None:
            # Not ResumeAfter: its timer would also end a drain that an administrator sets later.
            reason = parse.mark(action.until_s, action.reason)
            self._update(names, f"State={_STATES[action.verb]}", f"Reason={reason}")
        else:
            # With no Reason, which would overwrite that of a drain set in this instant.
            self._update(names, f"State={_STATES[action.verb]}")
        if action.verb == Verb.SLEEP:
            self._keep_drains(names)
        elif action.verb == Verb.LIFT:
            self._record_as_off([one.node.name for one in nodes if one.node.power == Power.OFF])

    def _record_as_off(self, names: Sequence[str]) -> None:
        """Repeat the power-down of nodes that stay off, so that accounting knows of it again.

        UNDRAIN closes a node's event although it is still off, and an audit would price it as
        idle. It is not repeated while any job waits: Slurm may be giving it the node in this
        instant, and the power-down would cross the boot.
        """
        if not names or self._has_waiting_jobs():
            return
        still_off = [one.node.name for one in self._look(names) if _is_idle_and_off(one)]
        if still_off:
            self._update(still_off, "State=POWER_DOWN")
            self._keep_drains(still_off)

    def _has_waiting_jobs(self) -> bool:
        return bool(self.observe().jobs["given_s"].null_count)

    def _keep_drains(self, names: Sequence[str]) -> None:
        """Set again the drains that Slurm clears: a quarantine, or one set since our look.

        Slurm gives such a node no job for SuspendTimeout, so none can come between.
        """
        deadline_s = time.monotonic() + _DRAIN_WATCH_S
        while True:
            idle = [one for one in self._look(names) if not one.node.held]
            self._finish([one for one in idle if one.node.unfinished])
            names = [one.node.name for one in idle if {"DRAIN", "POWER_DOWN"} <= one.flags]
            if not names or time.monotonic() > deadline_s:
                return
            time.sleep(0.5)

    def _finish(self, nodes: Sequence[SlurmNode]) -> None:
        down = {Service.BOOT_FAILED, Service.DOWN}
        if booted := [one.node.name for one in nodes if one.node.service in down]:
            self._update(booted, "State=RESUME")
        for one in nodes:
            if one.node.service == Service.DRAINED:
                self._update([one.node.name], "State=DRAIN", f"Reason={one.reason}")

    def _look(self, names: Sequence[str]) -> list[SlurmNode]:
        found = {
            one.node.name: one for one in parse.read_nodes(self._show("node", ",".join(names)))
        }
        return [found[name] for name in names if name in found]

    def _update(self, names: Sequence[str], *settings: str) -> None:
        self._ask("scontrol", "update", f"NodeName={','.join(names)}", *settings)

    def check(self) -> Sequence[Finding]:
        try:
            config, partitions = self._settings()
            found = list(parse.read_nodes(self._show("node")))
        except ClusterError as error:
            return [Finding(str(error), "Make `scontrol show node` work here.", blocking=True)]
        results = list(setup.findings(config, partitions, found, *self._rights(config)))
        excluded, findings = exclusions.excluded(config, partitions, found)
        results += findings
        if not any(finding.blocking for finding in findings):
            results.append(
                Finding(
                    f"slurm.conf excludes {len(excluded)} of {len(found)} nodes, by its SuspendExc "
                    "settings or with SuspendTime=INFINITE."
                )
            )
        return results

    def _rights(self, config: Mapping[str, str]) -> tuple[str, bool]:
        uid = os.geteuid()
        try:
            user = pwd.getpwuid(uid).pw_name
        except KeyError:
            user = str(uid)
        if uid == 0 or config.get("SlurmUser", "").endswith(f"({uid})"):
            return user, True
        try:
            level = self._ask("sacctmgr", "-nP", "show", "user", f"name={user}", "format=Admin")
        except ClusterError:
            return user, False
        return user, b"Administrator" in level

    def close(self) -> None:
        pass


def _is_idle_and_off(one: SlurmNode) -> bool:
    return one.node.power == Power.OFF and "IDLE" in one.flags and "DRAIN" not in one.flags


def _told(node: Node, busy: set[str], reserved: set[str], excluded: set[str]) -> Node:
    """A node with what the queue, the reservations and slurm.conf add to it."""
    if node.name in busy and not node.held:
        node = node._replace(held=1.0)
    ours = node.service in {Service.FREE, Service.QUARANTINED, Service.BOOT_FAILED}
    if node.name in reserved and ours:
        return node._replace(service=Service.RESERVED, unfinished=False)
    return node.excluded() if node.name in excluded else node
