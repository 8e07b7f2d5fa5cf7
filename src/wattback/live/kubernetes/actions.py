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
from wattback.readers.kubernetes.api import Api, ApiError
from wattback.simulation.policy import Power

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
        def cordon(name: str) -> str:
            if not (self._power_off.words and self._power_on.words):
                return "it takes both --power-off and --power-on"
            if name in needed:
                return "a pod is waiting for it"
            return self._mark(name, self._new(State.EMPTYING, action.reason), _may_sleep)

        def switch_off(name: str) -> str:
            if not self._is_empty(name):
                self._mark(name, None, _emptying)
                return "a pod arrived"
            # If the command fails the node may yet go down, so it stays cordoned for a while.
            mark = self._new(State.STOPPING, action.reason)
            return self._mark(name, mark, _emptying) or self._power_off.run(name)

        refused = _each(cordon, action.nodes)
        if cordoned := [name for name in action.nodes if name not in refused]:
            time.sleep(SETTLE_S)
            refused |= _each(switch_off, cordoned)
        return refused

    def _wake(self, name: str, reason: str) -> str:
        if not self._power_on.words:
            return "it takes --power-on"
        if cause := self._mark(name, self._new(State.STARTING, reason), _asleep):
            return cause
        if cause := self._power_on.run(name):
            mark = self._new(State.FAILURE, cause)
            self._mark(name, mark, lambda phase, _: phase.power == Power.STARTING)
        return cause

    def _finish(self, name: str, needed: bool) -> str:
        with self._mirror.lock:
            machine = self._mirror.machines.get(name)
        step = machine and self._phase(machine, needed).next
        if not machine or not machine.mark or not step:
            return "nothing is left to do"
        if step == Next.WAKE:
            return self._wake(name, "a pod is waiting for it" if needed else "it is wanted back")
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
            if not (machine.mark and machine.quarantined):
                return mark
            state = mark.state if mark else State.QUARANTINE
            return machine.mark._replace(state=state, since_s=self._mirror.clock())

        return self._patch(name, written, test)

    def _patch(self, name: str, mark: Callable[[Machine], Mark | None], test: Test) -> str:
        path = f"/api/v1/nodes/{name}"
        for _ in range(_TRIES):
            try:
                node = self._api.call("GET", path)
                machine = machine_of(node)
                if not test(phase := self._phase(machine), machine):
                    return f"it is now {phase.power.name} and {phase.service.name}".lower()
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
        pages = self._api.pages("pods", fieldSelector=f"spec.nodeName={name}")
        pods = (pod_of(item) for page in pages for item in page.get("items") or ())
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


def _asleep(phase: Phase, _: Machine) -> bool:
    return phase.power == Power.OFF and phase.service != Service.DRAINED


def _emptying(_: Phase, machine: Machine) -> bool:
    mark = machine.mark
    return bool(mark and mark.state == State.EMPTYING and machine.cordoned and not machine.drained)


def _quarantined(_: Phase, machine: Machine) -> bool:
    return machine.quarantined


def _lifted(machine: Machine) -> Mark | None:
    """A node that is off stays off, until it is wanted."""
    mark = machine.mark
    return mark._replace(until_s=nan) if mark and mark.state != State.QUARANTINE else None
