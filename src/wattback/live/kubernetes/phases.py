"""Where a node stands, going by our mark and its own record, and what is owed to it next.

on ─▶ emptying ─▶ stopping ─▶ off ─▶ starting ─▶ on
                               failure ◀─┘
"""

from enum import Enum, auto
from typing import NamedTuple

from wattback.energy.kinds import Kind
from wattback.live.adapter import Service
from wattback.live.kubernetes.marks import State
from wattback.live.kubernetes.model import Machine
from wattback.simulation.policy import Power

# A node is given this many times its stop_s or boot_s. Kubernetes takes up to a minute to notice
# that one has gone silent.
_STOP_TIMES, _NOTICE_S, _BOOT_TIMES = 3, 420, 3


class Next(Enum):
    RELEASE = auto()  # take our mark off, and our cordon with it. A quarantine stays
    NOTE_OFF = auto()
    NOTE_FAILURE = auto()
    WAKE = auto()


class Phase(NamedTuple):
    power: Power
    service: Service
    next: Next | None = None
    marked: bool = True


def phase_of(machine: Machine, kind: Kind, now_s: float, needed: bool = False) -> Phase:
    """`needed` says that a pod is waiting for this node, or has been put on it."""
    mark, ready = machine.mark, machine.ready
    service = Service.EXCLUDED if machine.excluded else Service.FREE
    if not mark or mark.state == State.QUARANTINE:
        if machine.drained:
            service = Service.DRAINED
        elif not ready:
            service = Service.DOWN
        elif machine.cordoned:
            service = Service.QUARANTINED
        return Phase(Power.ON, service, marked=False)
    if machine.drained:
        return Phase(Power.ON if ready else Power.OFF, Service.DRAINED, Next.RELEASE)
    service = Service.QUARANTINED if machine.quarantined else service
    age_s = now_s - mark.since_s
    if mark.state == State.EMPTYING or (ready and not machine.cordoned):
        return Phase(Power.STOPPING, service, Next.RELEASE)
    if mark.state == State.STOPPING and (ready or age_s < kind.stop_s):
        refused = age_s > _STOP_TIMES * kind.stop_s + _NOTICE_S
        return Phase(Power.STOPPING, service, Next.RELEASE if refused else None)
    if ready:
        return Phase(Power.STARTING, service, Next.RELEASE)
    if mark.state == State.FAILURE:
        return Phase(Power.OFF, Service.BOOT_FAILED)
    if mark.state == State.STARTING:
        late = age_s > _BOOT_TIMES * kind.boot_s
        return Phase(Power.STARTING, service, Next.NOTE_FAILURE if late else None)
    if needed or machine.excluded or not machine.cordoned:
        return Phase(Power.OFF, service, Next.WAKE)
    return Phase(Power.OFF, service, Next.NOTE_OFF if mark.state == State.STOPPING else None)
