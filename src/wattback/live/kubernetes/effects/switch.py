"""Switches nodes off and on with the site's commands. A node is tainted before it goes off."""

import time

from wattback.live.adapter import Action, Service
from wattback.live.kubernetes.editor import Editor, Precondition, for_each
from wattback.live.kubernetes.marks import State
from wattback.live.kubernetes.model import Machine
from wattback.live.kubernetes.phases import Next, Phase
from wattback.policy.view import Power

SETTLE_S = 5.0  # for a pod that the scheduler had already chosen the node for to be bound


def sleep(editor: Editor, action: Action) -> dict[str, str]:
    """Taint the nodes, and switch off those that are still empty a moment later."""

    def taint(name: str) -> str:
        if not (editor.power_off.arguments and editor.power_on.arguments):
            return "it takes both --power-off and --power-on"
        if name in editor.needed:
            return "a pod is waiting for it"
        return editor.set_mark(name, editor.new_mark(State.EMPTYING, action.reason), _may_sleep)

    refused = for_each(taint, action.nodes)
    if tainted := [name for name in action.nodes if name not in refused]:
        time.sleep(SETTLE_S)
        refused |= for_each(lambda name: _stop(editor, name, action.reason, _is_emptying), tainted)
    return refused


def wake(editor: Editor, action: Action) -> dict[str, str]:
    """Switch on the nodes that are still off and ours to switch."""
    return for_each(lambda name: _start(editor, name, action.reason), action.nodes)


def finish(editor: Editor, action: Action) -> dict[str, str]:
    """Take each node through the step that its phase calls for next."""
    return for_each(lambda name: _take_next_step(editor, name), action.nodes)


def _stop(editor: Editor, name: str, reason: str, precondition: Precondition) -> str:
    """Run --power-off on a tainted node, unless a pod has arrived.

    Until the command has run, the mark says that it is still to run, in case we are killed.
    """
    if not editor.power_off.arguments:
        return "it takes --power-off"
    if not editor.is_empty(name):
        editor.set_mark(name, None, precondition)
        return "a pod arrived"
    unsent = editor.new_mark(State.STOPPING, reason)._replace(unsent=True)
    if cause := editor.set_mark(name, unsent, precondition):
        return cause
    # If the command fails the node may yet go down, so it stays tainted for a while.
    cause = editor.power_off.run(name)
    editor.set_mark(name, editor.new_mark(State.STOPPING, reason), _is_stopping)
    return cause


def _start(editor: Editor, name: str, reason: str) -> str:
    """Run --power-on, and then mark the node. If we are killed between, it is merely run again."""
    if not editor.power_on.arguments:
        return "it takes --power-on"
    if cause := editor.test(name, _may_wake):
        return cause
    cause = editor.power_on.run(name)
    mark = editor.new_mark(State.FAILURE if cause else State.STARTING, cause or reason)
    editor.set_mark(name, mark, lambda phase, _: phase.power == Power.OFF)
    return cause


def _take_next_step(editor: Editor, name: str) -> str:
    needed = name in editor.needed
    with editor.mirror.lock:
        machine = editor.mirror.machines.get(name)
    step = machine and editor.phase(machine, needed).next
    if not machine or not machine.mark or not step:
        return "nothing is left to do"
    if step == Next.WAKE:
        return _start(editor, name, "a pod is waiting for it" if needed else "it is wanted back")
    if step == Next.STOP:
        return _stop(editor, name, machine.mark.reason, lambda phase, _: phase.next == step)
    mark = {
        Next.RELEASE: None,
        Next.MARK_OFF: editor.new_mark(State.OFF, machine.mark.reason),
        Next.MARK_FAILURE: editor.new_mark(State.FAILURE, "it did not come up in time"),
    }[step]
    return editor.set_mark(name, mark, lambda phase, _: phase.next == step)


def _may_sleep(phase: Phase, machine: Machine) -> bool:
    ours = phase.service in {Service.FREE, Service.QUARANTINED} and not machine.excluded
    return ours and phase.power == Power.ON


def _may_wake(phase: Phase, machine: Machine) -> bool:
    return phase.power == Power.OFF and not (machine.drained or machine.excluded)


def _is_emptying(_: Phase, machine: Machine) -> bool:
    ours = machine.in_force and not (machine.drained or machine.excluded)
    return bool(ours and machine.mark and machine.mark.state == State.EMPTYING)


def _is_stopping(_: Phase, machine: Machine) -> bool:
    return bool(machine.mark and machine.mark.state == State.STOPPING)
