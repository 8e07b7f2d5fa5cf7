"""The event loop, and the calls by which Python steers it between steps."""

import numpy as np

from wattback.core.arrays import Ints
from wattback.core.jit import inlined, inner, int64, jit
from wattback.core.jit.reference import by_reference
from wattback.core.random_numbers import SPLITMIX_STEP, splitmix64
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.jobs import block, doom, end, start
from wattback.simulation.kernel.nodes import (
    parked,
    refresh,
    schedule,
    stir,
    switch,
    time_out,
    trim,
    wake,
)
from wattback.simulation.kernel.records import Sim
from wattback.simulation.kernel.scheduling import has_room, run_pass, try_start
from wattback.simulation.kernel.watching import become, tell_failure

WAKE, SLEEP, HOLD, FREE, REFRESH, RESTORE = range(6)


@jit
def advance(sim: Sim, orders: Ints, until: int) -> bool:
    """Carry out `orders`, which are rows of a verb and a node, then all events up to `until`.

    False means that an array must grow first: call again, with no orders.
    """
    return _advance(by_reference(sim), orders, until)


@inner
def _advance(sim: Sim, orders: Ints, until: int) -> bool:
    state = sim.state[0]
    for i in range(len(orders)):  # each node switches once at most, for which there is room
        _obey(sim, orders[i, 0], orders[i, 1])
    last = until * k.EVENTS + k.EVENTS - 1
    while has_room(sim):
        scripted = sim.script[state.cursor]
        timed = state.heap > 0 and sim.heap[0, 0] < scripted.key
        key = sim.heap[0, 0] if timed else scripted.key
        if state.dirty and key >= state.now * k.EVENTS + k.PASS:
            _settle(sim)
        elif key > last:
            state.now = until
            return True
        elif timed:
            state.now, slot = key // k.EVENTS, sim.heap[0, 1]
            schedule(sim, slot, state.now, k.NONE)
            _happen(sim, key % k.EVENTS, slot)
        else:
            state.now, subject = key // k.EVENTS, int64(scripted.subject)
            state.cursor += 1
            if key % k.EVENTS == k.DOWN:
                _go_down(sim, subject, int64(scripted.cause), scripted.brief)
            else:
                _happen(sim, key % k.EVENTS, subject)
    return False


@inner
def _obey(sim: Sim, verb: int, n: int) -> None:
    state, node = sim.state[0], sim.nodes[n]
    if verb == WAKE and node.usable and node.power == k.OFF and not node.wanted:
        switch(sim, n, k.STARTING)
    elif verb == SLEEP and node.idle:
        switch(sim, n, k.STOPPING)
    elif HOLD <= verb <= FREE:
        node.out += 1 if verb == HOLD else -1
        node.reserved = 0 if verb == FREE else k.NEVER
        refresh(sim, n)
        stir(sim, int64(node.zone))
    elif verb == REFRESH:
        refresh(sim, n)
        if (
            node.idle
            and state.timer >= 0
            and not node.overdue
            and sim.places[len(sim.tasks) + n] < 0
        ):
            schedule(sim, len(sim.tasks) + n, state.now + state.timer, k.TIMER)
    elif verb == RESTORE:  # on at once, and for free
        node.overdue = False
        if (node.power == k.OFF or node.power == k.STOPPING) and not node.jobs:
            schedule(sim, len(sim.tasks) + n, state.now, k.NONE)
            switch(sim, n, k.ON)
        refresh(sim, n)


@inlined
def _settle(sim: Sim) -> None:
    for z in range(len(sim.zones)):
        if sim.zones[z].dirty and not run_pass(sim, z):
            return
        sim.zones[z].dirty = sim.zones[z].overfull = False
    sim.state[0].dirty = False
    if sim.state[0].timer >= 0 and not (sim.state[0].heap and _ends_now(sim)):
        for kind in range(len(sim.kinds)):
            trim(sim, kind)


@inlined
def _ends_now(sim: Sim) -> bool:
    return bool(sim.heap[0, 0] == sim.state[0].now * k.EVENTS + k.END)


@inlined
def _happen(sim: Sim, event: int, slot: int) -> None:
    state, n = sim.state[0], slot - len(sim.tasks)
    if event == k.END:
        if sim.tasks[slot].never_started:
            become(sim, slot, k.DONE)
        else:
            end(sim, slot)
    elif event == k.SUBMIT:
        task = sim.tasks[slot]
        become(sim, slot, k.QUEUED)
        if task.never_started:
            schedule(sim, slot, task.end, k.END)
        else:
            schedule(sim, slot, max(state.now, task.due), k.READY)
    elif event == k.READY:
        task = sim.tasks[slot]
        at_once = task.tolerated or sim.waiting[1] == np.inf or task.seat >= 0
        if task.tolerated and task.seat < 0 and not state.reschedule and sim.waiting[1] < np.inf:
            sim.zones[sim.families[task.family].zone].overfull = True
            stir(sim, int64(sim.families[task.family].zone))
        at_once = task.continued or (at_once and not state.reschedule)
        if not (at_once and try_start(sim, slot, k.NONE)):
            block(sim, slot)
    elif event == k.BACK:
        sim.nodes[slot].out -= 1
        refresh(sim, slot)
        stir(sim, int64(sim.nodes[slot].zone))
    elif event == k.SWITCHED:
        _switched(sim, n)
    elif event == k.TIMER and n >= len(sim.nodes):  # the rate limit allows another stop
        for kind in range(len(sim.kinds) if state.timer >= 0 else 0):
            trim(sim, kind)
    elif event == k.TIMER:
        if state.parking and parked(sim, n):
            switch(sim, n, k.STOPPING)
        elif state.timer >= 0 and sim.nodes[n].idle:
            time_out(sim, n)
            trim(sim, int64(sim.nodes[n].kind))
    else:
        stir(sim, n - len(sim.nodes))


@inner
def _switched(sim: Sim, n: int) -> None:
    state, node = sim.state[0], sim.nodes[n]
    if node.power == k.STOPPING:
        wanted = node.wanted
        switch(sim, n, k.OFF)
        if wanted:
            wake(sim, n)
        return
    if node.power == k.OFF:  # its turn to start has come
        switch(sim, n, k.STARTING)
        return
    broken = node.power == k.STARTING and _draw(sim) < state.boot_failure
    node.out += int(broken) - int(node.power == k.BROKEN)
    switch(sim, n, k.BROKEN if broken else k.ON)
    stir(sim, int64(node.zone))
    p = node.piece
    while p >= 0:
        j = int64(sim.pieces[p].job)
        task = sim.tasks[j]
        if task.state == k.GIVEN and broken:
            doom(sim, j, k.NODE_FAILURE)
        elif task.state == k.GIVEN and task.doom < 0:
            task.booting -= 1
            if not task.booting:
                start(sim, j)
        p = sim.pieces[p].behind


@inner
def _draw(sim: Sim) -> float:
    """Uniform from 0 to 1, by SplitMix64."""
    sim.state[0].draws += 1
    bits = splitmix64(np.uint64(sim.state[0].draws) * SPLITMIX_STEP)
    return float(bits >> np.uint64(11)) / 2.0**53


@inner
def _go_down(sim: Sim, n: int, cause: int, brief: bool) -> None:
    state, node = sim.state[0], sim.nodes[n]
    if not brief:
        node.out += 1
        refresh(sim, n)
        stir(sim, int64(node.zone))
        if cause != k.ABSENT:
            wake(sim, n)  # the ledger has a node in an outage on, as the baseline does
    state.failures += cause == k.FAILURE
    if cause == k.FAILURE and state.watched:
        tell_failure(sim, n)
    p = node.piece if cause == k.FAILURE or cause == k.NODE_CAUSED_CRASH else k.NONE
    while p >= 0:
        j = int64(sim.pieces[p].job)
        if _is_hit(sim, j, n, cause):
            doom(sim, j, k.NODE_FAILURE if cause == k.FAILURE else k.FAILED)
            if cause == k.NODE_CAUSED_CRASH:
                break
        p = sim.pieces[p].behind


@inner
def _is_hit(sim: Sim, j: int, n: int, cause: int) -> bool:
    """An outage kills what runs there, unless the log shows how this job fared in it."""
    state, task = sim.state[0], sim.tasks[j]
    if task.seat < 0:
        return bool(state.reschedule)  # as logged, its failures are in its outcome already
    logged_here = False
    for i in range(task.seat, task.seat + task.width):
        logged_here |= sim.logged[i].node == n
    if cause == k.NODE_CAUSED_CRASH:
        return not logged_here and task.state == k.RUNNING
    outlived = logged_here and task.start <= state.now <= task.end
    return not outlived or (task.blame == k.NODE and not task.fated)
