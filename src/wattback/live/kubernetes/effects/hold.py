"""Quarantines a node with a taint, and a mark that says when the quarantine ends."""

from math import nan

from wattback.live.adapter import Action, Service
from wattback.live.kubernetes.editor import Editor, for_each
from wattback.live.kubernetes.marks import Mark, State
from wattback.live.kubernetes.model import Machine
from wattback.live.kubernetes.phases import Phase
from wattback.policy.view import Power


def quarantine(editor: Editor, action: Action) -> dict[str, str]:
    """Taint the nodes that are still on and in service."""
    mark = editor.new_mark(State.QUARANTINE, action.reason, action.until_s)
    return for_each(lambda name: editor.set_mark(name, mark, _is_in_service), action.nodes)


def lift(editor: Editor, action: Action) -> dict[str, str]:
    """End the quarantines that are still ours. A node that is off stays off until it is wanted."""
    return for_each(lambda name: editor.patch(name, _lifted, _is_quarantined), action.nodes)


def _lifted(machine: Machine) -> Mark | None:
    """Return what is left of a node's mark without its quarantine."""
    mark = machine.mark
    return mark._replace(until_s=nan) if mark and mark.state != State.QUARANTINE else None


def _is_in_service(phase: Phase, _: Machine) -> bool:
    return phase.power == Power.ON and phase.service == Service.FREE


def _is_quarantined(_: Phase, machine: Machine) -> bool:
    return machine.quarantined
