"""Which nodes a job gets: its logged ones, or the first that are awake and have room."""

import numpy as np

from wattback.core.arrays import Records
from wattback.core.jit import inlined, inner, int64
from wattback.policy.lifetime import lifetime_cost
from wattback.predict.runtimes import remaining_s
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.indexes import next_room
from wattback.simulation.kernel.nodes import take
from wattback.simulation.kernel.records import Sim
from wattback.simulation.kernel.rules import by_lifetime

_COMPARED = 64  # busy nodes, when packing by lifetime
Need = tuple[float, float, float]  # CPUs, memory and GPUs of one node; CPUs below 0 for all of it


@inner
def need_of(sim: Sim, j: int, i: int) -> Need:
    """Return what the part `i` of a job needs of its node."""
    task = sim.tasks[j]
    if task.first_part >= 0:
        part = sim.parts[task.first_part + i]
        return part.cpus, part.memory, part.gpus
    scale = task.last_scale if i == task.width - 1 else 1.0
    return task.cpus * scale, task.memory * scale, task.gpus * scale


@inlined
def by_size(sim: Sim, j: int, place: int) -> int:
    """Return which part of a job has this place among them, the largest being first."""
    task = sim.tasks[j]
    return (
        int64(sim.parts[task.first_part + place].by_size) if task.first_part >= 0 else int64(place)
    )


@inlined
def holds(need: Need, empty: bool, cpus: float, memory: float, gpus: float) -> bool:
    """Return whether this much free room holds a part of a job."""
    return bool(
        (empty if need[0] < 0 else cpus >= need[0] - k.SLACK)
        and max(0.0, memory) >= need[1] - k.SLACK
        and max(0.0, gpus) >= need[2] - k.SLACK
    )


@inlined
def fits(nodes: Records, n: int, need: Need) -> bool:
    """Return whether a node is in service and has room for a part of a job."""
    node = nodes[n]
    return bool(node.usable) and holds(
        need, node.jobs == 0, node.free_cpus, node.free_memory, node.free_gpus
    )


@inner
def pick_logged(sim: Sim, j: int) -> bool:
    """Pick the job's logged nodes, and return whether they have room."""
    task, room = sim.tasks[j], True
    for i in range(task.width):
        sim.picks[i].node = sim.logged[task.first_logged + i].node
        room &= fits(sim.nodes, sim.picks[i].node, need_of(sim, j, int64(i)))
    return room


@inner
def pick(sim: Sim, j: int, reservation: int) -> bool:
    """Pick a node for each part of a job, in `sim.picks`, and return whether all have one.

    Of a node in the backfill `reservation`, if one is given, the job gets only the spare share.
    """
    state, task = sim.state[0], sim.tasks[j]
    if task.total_cpus > sim.zones[sim.families[task.family].zone].free_cpus + 1e3 * k.SLACK:
        return False
    state.stamp += 1
    for i in range(task.width):
        sim.picks[i].node = k.NONE
    is_steered = state.ordered or by_lifetime(sim, j)
    if task.first_logged >= 0 and reservation < 0 and not is_steered:
        if state.reschedule and _stand_ins_are_on(sim, j):
            _pick_stand_ins(sim, j, k.IDLE)  # and where they have no room, any other node will do
        else:
            for tier in (k.IDLE, k.WAKING, k.ASLEEP):
                _pick_stand_ins(sim, j, tier)
                stop_tier = k.TIERS if tier == k.ASLEEP else tier + 1
                _pick_first_fit(sim, j, reservation, tier, stop_tier, int64(1))
    return _pick_first_fit(sim, j, reservation, k.BUSY, k.TIERS, int64(0))


@inlined
def _stand_ins_are_on(sim: Sim, j: int) -> bool:
    task = sim.tasks[j]
    for i in range(task.first_logged, task.first_logged + task.width):
        if sim.nodes[sim.nodes[sim.logged[i].node].stand_in].power != k.ON:
            return False
    return True


@inlined
def _pick_stand_ins(sim: Sim, j: int, tier: int) -> None:
    """Pick the nodes that stand in for a job's logged ones, if their tier is no later than this."""
    task, stamp = sim.tasks[j], sim.state[0].stamp
    for i in range(task.width):
        chosen, n = sim.picks[i], int64(sim.logged[task.first_logged + i].node)
        stand_in = int64(sim.nodes[n].stand_in)
        if not (sim.nodes[n].idle and sim.nodes[stand_in].jobs == 0):
            n = stand_in
        node = sim.nodes[n]
        free = chosen.node < 0 and node.pick_stamp != stamp and node.tier <= tier
        if free and fits(sim.nodes, n, need_of(sim, j, int64(i))):
            chosen.node, node.pick_stamp = n, stamp


@inner
def _pick_first_fit(
    sim: Sim, j: int, reservation: int, first_tier: int, stop_tier: int, empty: int
) -> bool:
    """Pick, for each part without a node, the first with room in these tiers.

    Returns whether every part now has one. If `empty` is 1, only nodes without jobs are picked.
    """
    state, task = sim.state[0], sim.tasks[j]
    mask = sim.families[task.family].mask
    tier, leaf, need = first_tier, int64(0), (np.inf, np.inf, np.inf)
    for place in range(task.width):
        i = by_size(sim, j, place)
        chosen = sim.picks[i]
        if chosen.node >= 0:
            continue
        before, need = need, need_of(sim, j, i)
        if need[0] < before[0] or need[1] < before[1] or need[2] < before[2]:
            tier, leaf = first_tier, int64(0)  # a smaller part may fit where the others did not
        cpus, memory, gpus = (
            task.total_cpus / task.width if need[0] < 0 else need[0],
            need[1],
            need[2],
        )
        best, compared = np.inf, 0
        while tier < stop_tier:
            leaf = next_room(sim.room, sim.masks, tier, leaf, mask, cpus, memory, gpus)
            if leaf < 0:
                if compared:
                    break
                tier, leaf = tier + 1, int64(0)
                continue
            n = sim.leaves[leaf]
            node = sim.nodes[n]
            leaf += 1
            if (
                node.pick_stamp == state.stamp
                or (empty > 0 and node.jobs > 0)
                or not sim.eligible[task.family, node.group]
                or not fits(sim.nodes, n, need)
                or (node.reservation == reservation and share_of(sim.nodes, n, need) > node.spare)
            ):
                continue
            if not (by_lifetime(sim, j) and tier == k.BUSY and task.width == 1):
                chosen.node = n
                break
            cost = _lifetime_cost(sim, j, n)
            if cost < best or chosen.node < 0:
                best, chosen.node = cost, n
            compared += 1
            if compared == _COMPARED:
                break
        if chosen.node < 0:
            return False
        sim.nodes[chosen.node].pick_stamp = state.stamp
    return True


@inner
def share_of(nodes: Records, n: int, need: Need) -> float:
    """Return the share of a node that a part takes: the largest over CPUs, memory and GPUs."""
    node = nodes[n]
    if need[0] < 0:
        return 1.0
    gpus = need[2] / node.gpus if node.gpus else 0.0
    return float(max(need[0] / node.cpus, need[1] / node.memory, gpus))


@inner
def predicted_end(sim: Sim, j: int) -> int:
    """Return the median of a job's predicted end [µs]."""
    task, now = sim.tasks[j], sim.state[0].now
    age_s = (now - task.started) / 1e6 if task.state == k.RUNNING else 0.0
    limit_s = task.limit / 1e6 if task.limit < k.NEVER else np.inf
    left_s = remaining_s(sim.model, int64(task.user), int64(task.name), limit_s, age_s, 0.5)
    return int(now + left_s * 1e6)


@inner
def _lifetime_cost(sim: Sim, j: int, n: int) -> float:
    node, now = sim.nodes[n], sim.state[0].now
    if not node.jobs:
        return np.inf
    if node.empty_at <= now:
        p = node.allocation
        while p >= 0:
            other = int64(sim.allocations[p].job)
            if sim.tasks[other].expected <= now:
                sim.tasks[other].expected = predicted_end(sim, other)
            node.empty_at = max(node.empty_at, sim.tasks[other].expected)
            p = sim.allocations[p].next_on_node
    job_s, node_s = (sim.tasks[j].expected - now) / 1e6, (node.empty_at - now) / 1e6
    return lifetime_cost(
        job_s, node_s, node.held, share_of(sim.nodes, n, need_of(sim, j, int64(0)))
    )


@inlined
def take_picks(sim: Sim, j: int) -> None:
    """Allocate the picked nodes to a job."""
    task = sim.tasks[j]
    task.on_logged_nodes = task.first_logged >= 0
    for i in range(task.width - 1, -1, -1):  # the job's list then has them in order
        n, need = sim.picks[i].node, need_of(sim, j, int64(i))
        node = sim.nodes[n]
        task.on_logged_nodes = task.on_logged_nodes and sim.logged[task.first_logged + i].node == n
        if task.first_logged >= 0 and not node.jobs:
            logged = int64(sim.logged[task.first_logged + i].node)
            if not sim.state[0].reschedule or sim.nodes[sim.nodes[logged].stand_in].power != k.ON:
                _make_stand_in(sim.nodes, logged, n)
        if node.reservation and sim.state[0].reschedule:
            node.spare -= share_of(sim.nodes, n, need)
        if need[0] < 0:
            take(sim, j, n, node.cpus, node.memory, node.gpus)
        else:
            take(sim, j, n, need[0], need[1], need[2])


@inner
def _make_stand_in(nodes: Records, logged: int, n: int) -> None:
    """Let the empty node `n` stand in for a logged one, so that jobs share nodes as they did."""
    if nodes[logged].group == nodes[n].group:
        stand_in, stands_for = nodes[logged].stand_in, nodes[n].stands_for
        nodes[stands_for].stand_in, nodes[stand_in].stands_for = stand_in, stands_for
        nodes[logged].stand_in, nodes[n].stands_for = n, logged


@inner
def scatter(sim: Sim, j: int) -> None:
    """Allocate a job's unplaced CPUs wherever any are free. It is for logs without node names."""
    task = sim.tasks[j]
    mask = sim.families[task.family].mask
    for tier in range(k.TIERS):
        leaf = int64(0)
        while task.unplaced_cpus > 1e3 * k.SLACK:
            leaf = int64(next_room(sim.room, sim.masks, tier, leaf, mask, 1e3 * k.SLACK, 0.0, 0.0))
            if leaf < 0:
                break
            n = sim.leaves[leaf]
            leaf += 1
            if sim.eligible[task.family, sim.nodes[n].group]:
                cpus = min(task.unplaced_cpus, sim.nodes[n].free_cpus)
                task.unplaced_cpus -= cpus
                take(sim, j, n, cpus, 0.0, 0.0)
    if task.unplaced_cpus <= 1e3 * k.SLACK:
        task.unplaced_cpus = 0.0
