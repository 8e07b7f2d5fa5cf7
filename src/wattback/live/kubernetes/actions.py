"""What we do to nodes. Each is read afresh first, and patched only if it has not changed since."""

import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from math import nan

from wattback.live.adapter import Action, Service, Verb
from wattback.live.kubernetes import marks
from wattback.live.kubernetes.marks import Mark, State
from wattback.live.kubernetes.mirror import Mirror
from wattback.live.kubernetes.model import Machine, machine_of, pod_of
from wattback.live.kubernetes.phases import Next, Phase, phase_of
from wattback.live.kubernetes.switch import Command
from wattback.policy.view import Power
from wattback.readers.kubernetes.api import Api, ApiError

SETTLE_S = 5.0  # for a pod that the scheduler had already chosen the node for to be bound
_AT_ONCE = 8
_TRIES = 4
_NOT_FOUND, _CONFLICT = 404, 409

Test = Callable[[Phase, Machine], object]


class Actions:
    """Each step returns why it left a node alone, or nothing."""

    def __init__(self, api: Api, mirror: Mirror, power_off: Command, power_on: Command) -> None:
        self._api, self._mirror = api, mirror
        self._power_off, self._power_on = power_off, power_on

    def do(self, action: Action, needed: Collection[str]) -> dict[str, str]:
        """`needed` are the nodes that pods are waiting for."""
        if action.verb == Verb.SLEEP:
            return self._sleep(action, needed)
        steps: dict[Verb, Callable[[str], str]] = {
            Verb.WAKE: lambda name: self._wake(name, action.reason),
            Verb.FINISH: lambda name: self._finish(name, name in needed),
            Verb.LIFT: lambda name: self._patch(name, _lifted, _quarantined),
            Verb.QUARANTINE: lambda name: self._mark(
                name, self._new(State.QUARANTINE, action.reason, action.until_s), _in_service
            ),
        }
        return _each(steps[action.verb], action.nodes)

    def _sleep(self, action: Action, needed: Collection[str]) -> dict[str, str]:
        def taint(name: str) -> str:
            if not (self._power_off.words and self._power_on.words):
                return "it takes both --power-off and --power-on"
            if name in needed:
                return "a pod is waiting for it"
            return self._mark(name, self._new(State.EMPTYING, action.reason), _may_sleep)

        refused = _each(taint, action.nodes)
        if tainted := [name for name in action.nodes if name not in refused]:
            time.sleep(SETTLE_S)
            refused |= _each(lambda name: self._stop(name, action.reason, _emptying), tainted)
        return refused

    def _stop(self, name: str, reason: str, test: Test) -> str:
        """The mark says that the command is still to run until it has, in case we are killed."""
        if not self._power_off.words:
            return "it takes --power-off"
        if not self._is_empty(name):
            self._mark(name, None, test)
            return "a pod arrived"
        if cause := self._mark(name, self._new(State.STOPPING, reason)._replace(unsent=True), test):
            return cause
        # If the command fails the node may yet go down, so it stays tainted for a while.
        cause = self._power_off.run(name)
        self._mark(name, self._new(State.STOPPING, reason), _stopping)
        return cause

    def _wake(self, name: str, reason: str) -> str:
        """The command comes before the mark: if we are killed between, it is merely run again."""
        if not self._power_on.words:
            return "it takes --power-on"
        if cause := self._patch(name, None, _asleep):
            return cause
        cause = self._power_on.run(name)
        mark = self._new(State.FAILURE, cause) if cause else self._new(State.STARTING, reason)
        self._mark(name, mark, lambda phase, _: phase.power == Power.OFF)
        return cause

    def _finish(self, name: str, needed: bool) -> str:
        with self._mirror.lock:
            machine = self._mirror.machines.get(name)
        step = machine and self._phase(machine, needed).next
        if not machine or not machine.mark or not step:
            return "nothing is left to do"
        if step == Next.WAKE:
            return self._wake(name, "a pod is waiting for it" if needed else "it is wanted back")
        if step == Next.STOP:
            return self._stop(name, machine.mark.reason, lambda phase, _: phase.next == step)
        mark = {
            Next.RELEASE: None,
            Next.NOTE_OFF: self._new(State.OFF, machine.mark.reason),
            Next.NOTE_FAILURE: self._new(State.FAILURE, "it did not come up in time"),
        }[step]
        return self._mark(name, mark, lambda phase, _: phase.next == step)

    def _new(self, state: State, reason: str, until_s: float | None = None) -> Mark:
        return Mark(state, self._mirror.clock(), reason, nan if until_s is None else until_s)

    def _phase(self, machine: Machine, needed: bool = False) -> Phase:
        return phase_of(machine, self._mirror.kind(machine), self._mirror.clock(), needed)

    def _mark(self, name: str, mark: Mark | None, test: Test) -> str:
        """Only a lift ends a quarantine."""

        def written(machine: Machine) -> Mark | None:
            new = mark and mark._replace(devices=tuple(machine.devices.items()))
            if not (machine.mark and machine.quarantined):
                return new
            new = new or self._new(State.QUARANTINE, "")
            return new._replace(reason=machine.mark.reason, until_s=machine.mark.until_s)

        return self._patch(name, written, test)

    def _patch(self, name: str, mark: Callable[[Machine], Mark | None] | None, test: Test) -> str:
        """With no `mark`, it only tests the node."""
        path = f"/api/v1/nodes/{name}"
        for _ in range(_TRIES):
            try:
                node = self._api.call("GET", path)
                machine = machine_of(node)
                if not test(phase := self._phase(machine), machine):
                    return f"it is now {phase.power.name} and {phase.service.name}".lower()
                if mark:
                    patch = marks.patch(node, mark(machine))
                    node = self._api.call("PATCH", path, patch, fieldManager=marks.MANAGER)
            except ApiError as error:
                if error.status == _NOT_FOUND:
                    return "it is gone"
                if error.status != _CONFLICT:
                    raise
            else:
                with self._mirror.lock:
                    if name in self._mirror.machines:
                        self._mirror.put_machine(machine_of(node))
                return ""
        return "it keeps changing"

    def _is_empty(self, name: str) -> bool:
        """Asks the API server itself, since the watch may be behind."""
        pods = map(pod_of, self._api.items("pods", fieldSelector=f"spec.nodeName={name}"))
        return all(pod.daemon or pod.ended for pod in pods)


def _each(step: Callable[[str], str], names: Iterable[str]) -> dict[str, str]:
    names = list(names)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        causes = list(pool.map(step, names))
    return {name: cause for name, cause in zip(names, causes, strict=True) if cause}


def _in_service(phase: Phase, _: Machine) -> bool:
    return (phase.power, phase.service) == (Power.ON, Service.FREE)


def _may_sleep(phase: Phase, machine: Machine) -> bool:
    ours = phase.service in {Service.FREE, Service.QUARANTINED} and not machine.excluded
    return ours and phase.power == Power.ON


def _asleep(phase: Phase, machine: Machine) -> bool:
    return phase.power == Power.OFF and not (machine.drained or machine.excluded)


def _emptying(_: Phase, machine: Machine) -> bool:
    ours = machine.in_force and not (machine.drained or machine.excluded)
    return bool(ours and machine.mark and machine.mark.state == State.EMPTYING)


def _stopping(_: Phase, machine: Machine) -> bool:
    return bool(machine.mark and machine.mark.state == State.STOPPING)


def _quarantined(_: Phase, machine: Machine) -> bool:
    return machine.quarantined


def _lifted(machine: Machine) -> Mark | None:
    """A node that is off stays off, until it is wanted."""
    mark = machine.mark
    return mark._replace(until_s=nan) if mark and mark.state != State.QUARANTINE else None
