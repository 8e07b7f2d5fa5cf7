"""Where a node stands, going by our mark and its own record, and what to do with it next.

on ─▶ emptying ─▶ stopping ─▶ off ─▶ starting ─▶ on
                               failure ◀─┘
"""

from enum import Enum, auto
from typing import NamedTuple

from wattback.energy.kinds import Kind
from wattback.live.adapter import Service
from wattback.live.kubernetes.marks import State
from wattback.live.kubernetes.model import Machine
from wattback.policy.view import Power

# A node is given this many times its stop_s or boot_s. Kubernetes takes up to a minute to notice
# that one has gone silent.
_STOP_TIMES, _NOTICE_S, _BOOT_TIMES = 3, 420, 3
_DEVICES_S = 600  # for device plug-ins to start, which they do after the node is Ready


class Next(Enum):
    """The step that a switch of a node needs next."""

    RELEASE = auto()  # take our mark off, and our taint with it. A quarantine stays
    STOP = auto()  # run --power-off, which a kill may have prevented
    MARK_OFF = auto()
    MARK_FAILURE = auto()
    WAKE = auto()


class Phase(NamedTuple):
    """Where a node stands in being switched off and on."""

    power: Power
    service: Service
    next: Next | None = None
    marked: bool = True  # its mark shows that we switched it, or is ours to take off


def phase_of(machine: Machine, kind: Kind, now_s: float, needed: bool = False) -> Phase:
    """Return a node's phase. `needed` says that a pod waits for it, or has been put on it."""
    mark, ready, service = machine.mark, machine.ready, _service(machine)
    if not mark or mark.state == State.QUARANTINE:
        if not ready and not machine.drained:
            service = Service.DOWN
        undone = mark is not None and not machine.in_force
        return Phase(Power.ON, service, Next.RELEASE if undone else None, marked=undone)
    may_switch = not (machine.drained or machine.excluded)
    age_s = now_s - mark.since_s
    if mark.state == State.EMPTYING:
        return Phase(Power.STOPPING, service, Next.RELEASE)
    if mark.state == State.STOPPING and ready:
        if not machine.in_force or age_s > _STOP_TIMES * kind.stop_s + _NOTICE_S:
            return Phase(Power.STOPPING, service, Next.RELEASE)
        return Phase(Power.STOPPING, service, Next.STOP if mark.unsent and may_switch else None)
    if mark.state == State.STOPPING and age_s < kind.stop_s:
        return Phase(Power.STOPPING, service)
    if ready:
        early = machine.lacks_devices and now_s - machine.ready_s < _DEVICES_S
        return Phase(Power.STARTING, service, None if early else Next.RELEASE)
    if mark.state == State.FAILURE:
        return Phase(Power.OFF, Service.BOOT_FAILED if may_switch else service)
    if mark.state == State.STARTING:
        late = age_s > _BOOT_TIMES * kind.boot_s
        return Phase(Power.STARTING, service, Next.MARK_FAILURE if late else None)
    if may_switch and (needed or not machine.in_force):
        return Phase(Power.OFF, service, Next.WAKE)
    return Phase(Power.OFF, service, Next.MARK_OFF if mark.state == State.STOPPING else None)


def _service(machine: Machine) -> Service:
    if machine.drained:
        return Service.DRAINED
    if machine.quarantined:
        return Service.DRAINED if machine.excluded else Service.QUARANTINED
    return Service.EXCLUDED if machine.excluded else Service.FREE
