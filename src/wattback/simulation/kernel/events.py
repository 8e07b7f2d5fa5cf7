"""The event loop, and the handlers of its events."""

import numpy as np

from wattback.core.arrays import Ints
from wattback.core.jit import inlined, inner, int64, jit_for_threads
from wattback.core.jit.reference import by_reference
from wattback.core.random_numbers import SPLITMIX_STEP, splitmix64
from wattback.simulation.kernel import lifetimes
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.effects import apply_command
from wattback.simulation.kernel.jobs import block, end, kill, start
from wattback.simulation.kernel.nodes import (
    is_held_and_empty,
    mark_dirty,
    refresh,
    schedule,
    stop_overdue,
    switch,
    time_out,
    wake,
)
from wattback.simulation.kernel.records import Sim
from wattback.simulation.kernel.rules import rule_row
from wattback.simulation.kernel.scheduling import arrays_have_space, run_pass, try_start
from wattback.simulation.kernel.views import report_failure, set_state


@jit_for_threads
def advance(sim: Sim, commands: Ints, until: int) -> bool:
    """Carry out `commands`, which are rows of a command and a node, and all events up to `until`.

    Returns False if an array must grow first. Then grow it and call again, with no commands.
    """
    return _advance(by_reference(sim), commands, until)


@inner
def _advance(sim: Sim, commands: Ints, until: int) -> bool:
    state = sim.state[0]
    for i in range(len(commands)):  # each node switches once at most, for which there is room
        apply_command(sim, commands[i, 0], commands[i, 1])
    last = until * k.EVENTS + k.EVENTS - 1
    while arrays_have_space(sim):
        scripted = sim.script[state.cursor]
        timed = state.heap > 0 and sim.heap[0, 0] < scripted.key
        key = sim.heap[0, 0] if timed else scripted.key
        if state.dirty and key >= state.now * k.EVENTS + k.PASS:
            _schedule_dirty_zones(sim)
        elif key > last:
            state.now = until
            return True
        elif timed:
            state.now, slot = key // k.EVENTS, sim.heap[0, 1]
            schedule(sim, slot, state.now, k.NONE)
            _handle_event(sim, key % k.EVENTS, slot)
        else:
            state.now, subject = key // k.EVENTS, int64(scripted.subject)
            state.cursor += 1
            if key % k.EVENTS == k.DOWN:
                _go_down(sim, subject, int64(scripted.cause), scripted.instant)
            else:
                _handle_event(sim, key % k.EVENTS, subject)
    return False


@inlined
def _schedule_dirty_zones(sim: Sim) -> None:
    """Run a scheduling pass in each dirty zone, and then stop the nodes that are still overdue."""
    for z in range(len(sim.zones)):
        if sim.zones[z].dirty and not run_pass(sim, z):
            return
        sim.zones[z].dirty = sim.zones[z].overfull = False
    sim.state[0].dirty = False
    if sim.state[0].idle_timeout >= 0 and not (sim.state[0].heap and _ends_now(sim)):
        for kind in range(len(sim.kinds)):
            stop_overdue(sim, kind)


@inlined
def _ends_now(sim: Sim) -> bool:
    """Return whether the next event ends a job at this instant."""
    return bool(sim.heap[0, 0] == sim.state[0].now * k.EVENTS + k.END)


@inlined
def _handle_event(sim: Sim, event: int, slot: int) -> None:
    """Pass an event to its handler. For BACK, `slot` is the node itself."""
    n = slot - len(sim.tasks)
    if event == k.END:
        if sim.tasks[slot].never_started:
            set_state(sim, slot, k.DONE)
        else:
            end(sim, slot)
    elif event == k.SUBMIT:
        _submit(sim, slot)
    elif event == k.READY:
        _start_or_block(sim, slot)
    elif event == k.BACK:
        _come_back(sim, slot)
    elif event == k.SWITCHED:
        _finish_switch(sim, n)
    elif event == k.TIMER:
        _timer_runs_out(sim, n)
    else:
        mark_dirty(sim, n - len(sim.nodes))


@inlined
def _submit(sim: Sim, j: int) -> None:
    """Put a task in the queue until it is due, or until it left the queue in the log."""
    task = sim.tasks[j]
    set_state(sim, j, k.QUEUED)
    if sim.state[0].tracks_lifetimes:
        lifetimes.note_submission(sim, j)
    if task.never_started:
        schedule(sim, j, task.end, k.END)
        return
    state = sim.state[0]
    held_until = state.now
    if state.now >= state.changes_since and not task.continued:
        held_until += sim.rules[rule_row(sim, j)].min_wait
    schedule(sim, j, max(held_until, task.due), k.READY)


@inlined
def _start_or_block(sim: Sim, j: int) -> None:
    """Start a task that is due, unless it must take its turn in a scheduling pass."""
    state, task = sim.state[0], sim.tasks[j]
    named, others_wait = task.first_logged >= 0, sim.waiting[1] < np.inf
    if task.may_overcommit and others_wait and not named and not state.reschedule:
        z = int64(sim.families[task.family].zone)
        sim.zones[z].overfull = True
        mark_dirty(sim, z)
    skips_queue = not state.reschedule and (task.may_overcommit or named or not others_wait)
    if not ((task.continued or skips_queue) and try_start(sim, j, k.NONE)):
        block(sim, j)


@inlined
def _come_back(sim: Sim, n: int) -> None:
    """End one of a node's outages."""
    sim.nodes[n].outages -= 1
    refresh(sim, n)
    mark_dirty(sim, int64(sim.nodes[n].zone))


@inlined
def _timer_runs_out(sim: Sim, n: int) -> None:
    """Stop a node that has been idle for long enough.

    An `n` past the last node means that the rate limit allows another stop.
    """
    state = sim.state[0]
    if n >= len(sim.nodes):
        if state.idle_timeout >= 0:
            for kind in range(len(sim.kinds)):
                stop_overdue(sim, kind)
    elif state.stops_held_nodes and is_held_and_empty(sim, n):
        switch(sim, n, k.STOPPING)
    elif state.idle_timeout >= 0 and sim.nodes[n].idle:
        time_out(sim, n)
        stop_overdue(sim, int64(sim.nodes[n].kind))


@inner
def _finish_switch(sim: Sim, n: int) -> None:
    """Move a node on to its next power state. Jobs that waited for it start, or lose it."""
    state, node = sim.state[0], sim.nodes[n]
    if node.power == k.STOPPING:
        wanted = node.wake_pending
        switch(sim, n, k.OFF)
        if wanted:
            wake(sim, n)
        return
    if node.power == k.OFF:  # its turn to start has come
        switch(sim, n, k.STARTING)
        return
    broken = node.power == k.STARTING and _random(sim) < state.boot_failure
    node.outages += int(broken) - int(node.power == k.BROKEN)
    switch(sim, n, k.BROKEN if broken else k.ON)
    mark_dirty(sim, int64(node.zone))
    p = node.allocation
    while p >= 0:
        j = int64(sim.allocations[p].job)
        task = sim.tasks[j]
        if task.state == k.GIVEN and broken:
            kill(sim, j, k.NODE_FAILURE)
        elif task.state == k.GIVEN and task.kill_outcome < 0:
            task.booting -= 1
            if not task.booting:
                start(sim, j)
        p = sim.allocations[p].next_on_node


@inner
def _random(sim: Sim) -> float:
    """Return a uniform number from 0 to 1, by the SplitMix64 generator."""
    sim.state[0].random_state += 1
    bits = splitmix64(np.uint64(sim.state[0].random_state) * SPLITMIX_STEP)
    return float(bits >> np.uint64(11)) / 2.0**53


@inner
def _go_down(sim: Sim, n: int, cause: int, instant: bool) -> None:
    """Begin an outage of a node, and kill the jobs that it hits."""
    state, node = sim.state[0], sim.nodes[n]
    if not instant:
        node.outages += 1
        refresh(sim, n)
        mark_dirty(sim, int64(node.zone))
        if cause != k.ABSENT:
            wake(sim, n)  # the ledger counts a node in an outage as on, as in the baseline
    state.failures += cause == k.FAILURE
    if cause == k.FAILURE and state.has_view:
        report_failure(sim, n)
    p = node.allocation if cause == k.FAILURE or cause == k.NODE_CAUSED_CRASH else k.NONE
    while p >= 0:
        j = int64(sim.allocations[p].job)
        if _is_hit(sim, j, n, cause):
            kill(sim, j, k.NODE_FAILURE if cause == k.FAILURE else k.FAILED)
            if cause == k.NODE_CAUSED_CRASH:
                break
        p = sim.allocations[p].next_on_node


@inner
def _is_hit(sim: Sim, j: int, n: int, cause: int) -> bool:
    """Return whether an outage kills this job. It does, unless the log shows the job surviving."""
    state, task = sim.state[0], sim.tasks[j]
    if task.first_logged < 0:
        return bool(state.reschedule)  # as logged, its failures are in its outcome already
    logged_here = False
    for i in range(task.first_logged, task.first_logged + task.width):
        logged_here |= sim.logged[i].node == n
    if cause == k.NODE_CAUSED_CRASH:
        return not logged_here and task.state == k.RUNNING
    outlived = logged_here and task.start <= state.now <= task.end
    return not outlived or (task.end_cause == k.BY_NODE_FAILURE and not task.ends_as_logged)
