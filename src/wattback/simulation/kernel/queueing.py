"""Whose turn it is in the queue, by the site's limits, its fair share and its maintenance.

A lane is a run of ranks whose tasks count toward the same quotas. A pass takes the lanes' waiting
tasks in turn, and leaves a lane at its first task that a quota stops. So a user who is at a limit
costs one step, however many jobs they have waiting.
"""

import numpy as np

from wattback.core.jit import inlined, inner, int64
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.indexes import next_waiting
from wattback.simulation.kernel.nodes import mark_dirty
from wattback.simulation.kernel.records import Sim

ANY_CPUS = 1e300  # more than any job needs, but less than the mark of a rank that is not waiting


@inner
def open_lanes(sim: Sim, z: int) -> None:
    """Begin a pass: put each of a zone's lanes that has a waiting task in `sim.cursors`."""
    state, zone = sim.state[0], sim.zones[z]
    state.cursors = 0
    rank = int64(next_waiting(sim.waiting, int64(zone.first), ANY_CPUS))
    while rank < zone.stop:
        row = sim.tasks[sim.ranked[rank]].lane
        lane, cursor = sim.lanes[row], sim.cursors[state.cursors]
        cursor.rank, cursor.lane = rank, row
        cursor.recent_use = _recent_use(sim, int64(lane.share)) if lane.share >= 0 else 0.0
        state.cursors += 1
        rank = int64(next_waiting(sim.waiting, int64(lane.stop), ANY_CPUS))


@inner
def next_in_turn(sim: Sim, max_cpus: float) -> int:
    """Return the next task of a pass that keeps its quotas and needs at most `max_cpus`, or NONE.

    It is that of the lane with the least recent use, and among equals the first in `turn`.
    """
    state, leaves = sim.state[0], len(sim.waiting) // 2
    best, best_task, at = k.NONE, k.NONE, int64(0)
    while at < state.cursors:
        cursor = sim.cursors[at]
        if sim.waiting[leaves + cursor.rank] > max_cpus:
            cursor.rank = next_waiting(sim.waiting, cursor.rank, max_cpus)
        if cursor.rank >= sim.lanes[cursor.lane].stop or _is_stopped(sim, cursor.rank):
            state.cursors -= 1
            sim.cursors[at] = sim.cursors[state.cursors]
            continue
        j = int64(sim.ranked[cursor.rank])
        if best < 0 or (cursor.recent_use, sim.tasks[j].turn) < (
            sim.cursors[best].recent_use,
            sim.tasks[best_task].turn,
        ):
            best, best_task = at, j
        at += 1
    if best >= 0:
        sim.cursors[best].rank += 1
    return int(best_task)


@inlined
def _amount(sim: Sim, j: int, resource: int) -> float:
    """Return how much of a quota's resource a task takes."""
    task = sim.tasks[j]
    if resource == k.CPUS:
        return float(task.total_cpus)
    if resource == k.GPUS:
        return float(task.total_gpus)
    if resource == k.MEMORY:
        return float(task.total_memory)
    return float(task.size) if resource == k.NODES else 1.0


@inner
def _is_stopped(sim: Sim, rank: int) -> bool:
    """Return whether a task would exceed a quota. One that is too large by itself runs alone."""
    j = int64(sim.ranked[rank])
    lane = sim.lanes[sim.tasks[j].lane]
    for i in range(lane.first_quota, lane.stop_quota):
        quota = sim.quotas[sim.lane_quotas[i]]
        amount = _amount(sim, j, int64(quota.resource))
        if quota.used > 1e3 * k.SLACK and amount and quota.used + amount > quota.most + k.SLACK:
            quota.stopped_a_job = True
            return True
    return False


@inner
def count_use(sim: Sim, j: int, sign: float) -> None:
    """Add a task to its quotas and its fair share, or with a `sign` of -1 take it off again."""
    lane = sim.lanes[sim.tasks[j].lane]
    if lane.share >= 0:
        share = sim.shares[lane.share]
        share.recent_use, share.since = _recent_use(sim, int64(lane.share)), sim.state[0].now
        share.running += sign * sim.tasks[j].size
    for i in range(lane.first_quota, lane.stop_quota):
        quota = sim.quotas[sim.lane_quotas[i]]
        quota.used += sign * _amount(sim, j, int64(quota.resource))
        if sign < 0 and quota.stopped_a_job:  # which may be waiting in any zone
            quota.stopped_a_job = False
            for z in range(len(sim.zones)):
                mark_dirty(sim, z)


@inner
def _recent_use(sim: Sim, row: int) -> float:
    """Return the mean of the nodes that a user has had running, with the past fading away."""
    state, share = sim.state[0], sim.shares[row]
    kept = np.exp2((share.since - state.now) / state.half_life)
    return float(kept * share.recent_use + (1 - kept) * share.running)


@inner
def closed_until(sim: Sim, j: int) -> int:
    """Return the end of the maintenance that keeps a task from starting now, or NONE.

    Once it is announced, a job may start only if its time limit ends before it begins.
    """
    state, limit = sim.state[0], sim.tasks[j].limit
    while sim.closures[state.closure].end <= state.now:
        state.closure += 1
    closure = sim.closures[state.closure]
    would_overlap = limit < k.NEVER and state.now + limit > closure.start
    if state.now >= closure.start or (state.now >= closure.announced and would_overlap):
        return int(closure.end)
    return int(k.NONE)
