"""A node's life: what it holds, its power states, and Slurm's idle timer."""

import numpy as np

from wattback.core.jit import inlined, inner, int64
from wattback.simulation.kernel import lifetimes
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.indexes import set_room, set_timer
from wattback.simulation.kernel.records import Sim


@inlined
def schedule(sim: Sim, slot: int, time: int, event: int) -> None:
    """Set the one pending event of a slot. An event of NONE clears it."""
    state = sim.state[0]
    key = time * k.EVENTS + event if event >= 0 else k.NONE
    state.heap = set_timer(sim.heap, sim.heap_rows, state.heap, slot, key)


@inlined
def now_s(sim: Sim) -> float:
    """Return the present time in epoch seconds."""
    return float(sim.state[0].origin_s + sim.state[0].now / 1e6)


@inner
def refresh(sim: Sim, n: int) -> None:
    """Bring the indexes, the counts and the idle timer up to date with a node."""
    state, node = sim.state[0], sim.nodes[n]
    node.usable = node.outages == 0
    tier = k.NONE
    if node.usable:
        if node.power == k.ON:
            tier = k.BUSY if node.jobs or state.ordered else k.IDLE
        elif node.power == k.STARTING or node.wake_pending:
            tier = k.WAKING
        else:
            tier = k.ASLEEP if node.power == k.OFF else k.LEAVING
    if node.tier >= 0 and node.tier != tier:
        set_room(sim.room, int64(node.tier), int64(node.leaf), -np.inf, -np.inf, -np.inf)
    node.tier = tier
    if tier >= 0:
        cpus, memory, gpus = node.free_cpus, node.free_memory, node.free_gpus
        set_room(sim.room, tier, int64(node.leaf), max(0.0, cpus), max(0.0, memory), max(0.0, gpus))
    zone, counted = sim.zones[node.zone], max(0.0, node.free_cpus) * node.usable
    zone.free_cpus += counted - node.counted_cpus
    node.counted_cpus = counted
    node.held = max(
        1 - node.free_cpus / node.cpus,
        1 - node.free_memory / node.memory,
        1 - node.free_gpus / node.gpus if node.gpus else 0.0,
        k.SLACK if node.jobs else 0.0,
    )

    kind = sim.kinds[node.kind]
    awake = node.usable and node.power == k.ON
    idle = awake and not node.jobs
    kind.awake += int(awake) - int(node.awake)
    node.awake = awake
    if idle != node.idle:
        kind.idle += 1 if idle else -1
        node.idle, node.overdue = idle, False
        if idle:
            node.idle_since_s = now_s(sim)
        if state.idle_timeout >= 0 and node.power == k.ON:
            schedule(
                sim, len(sim.tasks) + n, state.now + state.idle_timeout, k.TIMER if idle else k.NONE
            )
    if state.stops_held_nodes and is_held_and_empty(sim, n):
        schedule(sim, len(sim.tasks) + n, state.now, k.TIMER)


@inlined
def is_held_and_empty(sim: Sim, n: int) -> bool:
    """Return whether a node is on and empty, and out of service only because it is on hold."""
    node = sim.nodes[n]
    return bool(node.on_hold and node.outages == 1 and node.power == k.ON and not node.jobs)


@inlined
def mark_dirty(sim: Sim, zone: int) -> None:
    """Ask for a scheduling pass in a zone, once this instant's events are over."""
    sim.zones[zone].dirty = sim.state[0].dirty = True


@inner
def switch(sim: Sim, n: int, power: int) -> None:
    """Put a node in a power state, record that, and schedule the end of a state that passes."""
    state, node = sim.state[0], sim.nodes[n]
    logged = sim.switches[state.switches]
    logged.time, logged.node, logged.power = state.now, n, power
    state.switches += 1
    node.power, node.since_s = power, now_s(sim)
    lasts = node.boot if power == k.STARTING else node.stop if power == k.STOPPING else state.repair
    if power != k.ON and power != k.OFF:
        schedule(sim, len(sim.tasks) + n, state.now + lasts, k.SWITCHED)
    node.wake_pending = node.wake_pending and power == k.STOPPING
    refresh(sim, n)


@inlined
def _next_turn(sim: Sim, row: int) -> int:
    """Return the first time from now at which Slurm's rate limit allows one more switch."""
    bucket = sim.rate_limits[row]
    return int(max(sim.state[0].now, bucket.full_at - (bucket.burst - 1) * bucket.gap))


@inlined
def _use_turn(sim: Sim, row: int) -> None:
    """Take one token from a rate limit's bucket."""
    bucket = sim.rate_limits[row]
    bucket.full_at = max(bucket.full_at, sim.state[0].now) + bucket.gap


@inner
def wake(sim: Sim, n: int) -> None:
    """Start a node in its turn. One that is stopping finishes that first."""
    node = sim.nodes[n]
    if node.power == k.OFF and not node.wake_pending:
        turn = _next_turn(sim, k.STARTS)
        _use_turn(sim, k.STARTS)
        if turn == sim.state[0].now:
            switch(sim, n, k.STARTING)
        else:
            schedule(sim, len(sim.tasks) + n, turn, k.SWITCHED)
    if node.power == k.OFF or node.power == k.STOPPING:
        node.wake_pending = True
        refresh(sim, n)


@inner
def time_out(sim: Sim, n: int) -> None:
    """Mark a node as overdue. It stays on until `stop_overdue` can spare it."""
    node = sim.nodes[n]
    node.overdue = True
    if not node.in_overdue_list:
        kind = sim.kinds[node.kind]
        node.in_overdue_list, node.next_overdue, kind.overdue = True, kind.overdue, n


@inner
def stop_overdue(sim: Sim, of_kind: int) -> None:
    """Stop the overdue nodes that the warm pool can spare, as fast as Slurm would."""
    state, kind = sim.state[0], sim.kinds[of_kind]
    while kind.overdue >= 0 and kind.idle > state.warm_pool and kind.awake > state.min_on:
        n = int64(kind.overdue)
        node = sim.nodes[n]
        turn = _next_turn(sim, k.STOPS)
        if node.overdue and turn > state.now:
            schedule(sim, len(sim.heap_rows) - 1, turn, k.TIMER)
            return
        node.in_overdue_list, kind.overdue = False, node.next_overdue
        if node.overdue:
            _use_turn(sim, k.STOPS)
            switch(sim, n, k.STOPPING)


@inner
def take(sim: Sim, j: int, n: int, cpus: float, memory: float, gpus: float) -> None:
    """Allocate this much of a node to a job, and wake the node."""
    state, task, node = sim.state[0], sim.tasks[j], sim.nodes[n]
    p = state.free_allocation
    if p >= 0:
        state.free_allocation = sim.allocations[p].next_of_job
    else:
        p = state.allocations
        state.allocations += 1
    state.live_allocations += 1
    allocation = sim.allocations[p]
    allocation.cpus, allocation.memory, allocation.gpus, allocation.job, allocation.node = (
        cpus,
        memory,
        gpus,
        j,
        n,
    )
    allocation.next_of_job, task.allocation = task.allocation, p
    allocation.previous_on_node, allocation.next_on_node = k.NONE, node.allocation
    if node.allocation >= 0:
        sim.allocations[node.allocation].previous_on_node = p
    node.allocation = p
    node.jobs += 1
    node.free_cpus -= cpus
    node.free_memory -= memory
    node.free_gpus -= gpus
    if state.tracks_lifetimes:
        lifetimes.note_allocation(sim, int64(p), now_s(sim))
    refresh(sim, n)
    if node.power != k.ON:
        task.booting += 1
        wake(sim, n)


@inner
def release(sim: Sim, j: int) -> None:
    """Free all of a job's allocations."""
    state, task = sim.state[0], sim.tasks[j]
    while task.allocation >= 0:
        p = task.allocation
        allocation = sim.allocations[p]
        node = sim.nodes[allocation.node]
        if allocation.previous_on_node >= 0:
            sim.allocations[allocation.previous_on_node].next_on_node = allocation.next_on_node
        else:
            node.allocation = allocation.next_on_node
        if allocation.next_on_node >= 0:
            sim.allocations[allocation.next_on_node].previous_on_node = allocation.previous_on_node
        node.jobs -= 1
        if state.tracks_lifetimes:
            lifetimes.note_release(sim, int64(p))
        if node.jobs:
            node.free_cpus += allocation.cpus
            node.free_memory += allocation.memory
            node.free_gpus += allocation.gpus
        else:  # and so rid of rounding errors
            node.free_cpus, node.free_memory, node.free_gpus = node.cpus, node.memory, node.gpus
        task.allocation, allocation.next_of_job, state.free_allocation = (
            allocation.next_of_job,
            state.free_allocation,
            p,
        )
        state.live_allocations -= 1
        refresh(sim, int64(allocation.node))
        mark_dirty(sim, int64(node.zone))
    task.booting, task.unplaced_cpus = 0, 0.0
