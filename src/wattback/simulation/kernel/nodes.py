"""A node's life: what it holds, its power states, and Slurm's idle timer."""

import numpy as np

from wattback.core.jit import inlined, inner, int64
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.indexes import set_room, set_timer
from wattback.simulation.kernel.records import Sim


@inlined
def schedule(sim: Sim, slot: int, time: int, event: int) -> None:
    """Set a slot's one timer. An event of NONE clears it."""
    state = sim.state[0]
    key = time * k.EVENTS + event if event >= 0 else k.NONE
    state.heap = set_timer(sim.heap, sim.places, state.heap, slot, key)


@inlined
def now_s(sim: Sim) -> float:
    return float(sim.state[0].origin_s + sim.state[0].now / 1e6)


@inner
def refresh(sim: Sim, n: int) -> None:
    """Bring the indexes, the counts and the idle timer up to date with a node."""
    state, node = sim.state[0], sim.nodes[n]
    node.usable = node.out == 0
    tier = k.NONE
    if node.usable:
        if node.power == k.ON:
            tier = k.BUSY if node.jobs or state.ordered else k.IDLE
        elif node.power == k.STARTING or node.wanted:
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
    zone.free_cpus += counted - node.counted
    node.counted = counted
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
        if state.timer >= 0 and node.power == k.ON:
            schedule(sim, len(sim.tasks) + n, state.now + state.timer, k.TIMER if idle else k.NONE)
    if state.parking and parked(sim, n):
        schedule(sim, len(sim.tasks) + n, state.now, k.TIMER)


@inlined
def parked(sim: Sim, n: int) -> bool:
    """Whether a node is on for nothing: empty, and out of service only by quarantine."""
    node = sim.nodes[n]
    return bool(node.reserved == k.NEVER and node.out == 1 and node.power == k.ON and not node.jobs)


@inlined
def stir(sim: Sim, zone: int) -> None:
    """Have the zone's waiting jobs looked at, once this instant's events are over."""
    sim.zones[zone].dirty = sim.state[0].dirty = True


@inner
def switch(sim: Sim, n: int, power: int) -> None:
    state, node = sim.state[0], sim.nodes[n]
    logged = sim.switches[state.switches]
    logged.time, logged.node, logged.power = state.now, n, power
    state.switches += 1
    node.power, node.since_s = power, now_s(sim)
    lasts = node.boot if power == k.STARTING else node.stop if power == k.STOPPING else state.repair
    if power != k.ON and power != k.OFF:
        schedule(sim, len(sim.tasks) + n, state.now + lasts, k.SWITCHED)
    node.wanted = node.wanted and power == k.STOPPING
    refresh(sim, n)


@inlined
def _next_turn(sim: Sim, row: int) -> int:
    """Return the first time from now at which Slurm's rate limit allows one more switch."""
    pace = sim.paces[row]
    return int(max(sim.state[0].now, pace.full_at - (pace.burst - 1) * pace.gap))


@inlined
def _use_turn(sim: Sim, row: int) -> None:
    pace = sim.paces[row]
    pace.full_at = max(pace.full_at, sim.state[0].now) + pace.gap


@inner
def wake(sim: Sim, n: int) -> None:
    """Start a node in its turn. One that is stopping finishes that first."""
    node = sim.nodes[n]
    if node.power == k.OFF and not node.wanted:
        turn = _next_turn(sim, k.STARTS)
        _use_turn(sim, k.STARTS)
        if turn == sim.state[0].now:
            switch(sim, n, k.STARTING)
        else:
            schedule(sim, len(sim.tasks) + n, turn, k.SWITCHED)
    if node.power == k.OFF or node.power == k.STOPPING:
        node.wanted = True
        refresh(sim, n)


@inner
def time_out(sim: Sim, n: int) -> None:
    """A node has been idle for long enough. It waits its turn if the warm pool needs it."""
    node = sim.nodes[n]
    node.overdue = True
    if not node.stacked:
        kind = sim.kinds[node.kind]
        node.stacked, node.next_overdue, kind.overdue = True, kind.overdue, n


@inner
def trim(sim: Sim, of_kind: int) -> None:
    """Stop the overdue nodes that the warm pool can spare, as fast as Slurm would."""
    state, kind = sim.state[0], sim.kinds[of_kind]
    while kind.overdue >= 0 and kind.idle > state.warm_pool and kind.awake > state.min_on:
        n = int64(kind.overdue)
        node = sim.nodes[n]
        turn = _next_turn(sim, k.STOPS)
        if node.overdue and turn > state.now:
            schedule(sim, len(sim.places) - 1, turn, k.TIMER)
            return
        node.stacked, kind.overdue = False, node.next_overdue
        if node.overdue:
            _use_turn(sim, k.STOPS)
            switch(sim, n, k.STOPPING)


@inner
def take(sim: Sim, j: int, n: int, cpus: float, memory: float, gpus: float) -> None:
    """Give a job a piece of a node, and wake the node."""
    state, task, node = sim.state[0], sim.tasks[j], sim.nodes[n]
    p = state.free_piece
    if p >= 0:
        state.free_piece = sim.pieces[p].sibling
    else:
        p = state.pieces
        state.pieces += 1
    state.live_pieces += 1
    piece = sim.pieces[p]
    piece.cpus, piece.memory, piece.gpus, piece.job, piece.node = cpus, memory, gpus, j, n
    piece.sibling, task.piece = task.piece, p
    piece.before, piece.behind = k.NONE, node.piece
    if node.piece >= 0:
        sim.pieces[node.piece].before = p
    node.piece = p
    node.jobs += 1
    node.free_cpus -= cpus
    node.free_memory -= memory
    node.free_gpus -= gpus
    node.empty_at = max(node.empty_at, task.expected)
    refresh(sim, n)
    if node.power != k.ON:
        task.booting += 1
        wake(sim, n)


@inner
def release(sim: Sim, j: int) -> None:
    """Take all its nodes from a job."""
    state, task = sim.state[0], sim.tasks[j]
    while task.piece >= 0:
        p = task.piece
        piece = sim.pieces[p]
        node = sim.nodes[piece.node]
        if piece.before >= 0:
            sim.pieces[piece.before].behind = piece.behind
        else:
            node.piece = piece.behind
        if piece.behind >= 0:
            sim.pieces[piece.behind].before = piece.before
        node.jobs -= 1
        node.empty_at = 0  # to be predicted afresh
        if node.jobs:
            node.free_cpus += piece.cpus
            node.free_memory += piece.memory
            node.free_gpus += piece.gpus
        else:  # and so rid of rounding errors
            node.free_cpus, node.free_memory, node.free_gpus = node.cpus, node.memory, node.gpus
        task.piece, piece.sibling, state.free_piece = piece.sibling, state.free_piece, p
        state.live_pieces -= 1
        refresh(sim, int64(piece.node))
        stir(sim, int64(node.zone))
    task.booting, task.owed = 0, 0.0
