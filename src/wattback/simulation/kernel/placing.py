"""Which nodes a job gets: its logged ones, the first that have room, or those of its rule."""

import numpy as np

from wattback.core.arrays import Records
from wattback.core.jit import inlined, inner, int64
from wattback.policy import placement
from wattback.simulation.kernel import lifetimes
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.indexes import next_room
from wattback.simulation.kernel.nodes import take
from wattback.simulation.kernel.records import Sim
from wattback.simulation.kernel.rules import by_lifetime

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
    if by_lifetime(sim, j):
        if _pick_by_lifetime(sim, j, reservation):
            return True
        state.stamp += 1  # uneven parts may fit only in another way, so begin again with first fit
        for i in range(task.width):
            sim.picks[i].node = k.NONE
    elif task.first_logged >= 0 and reservation < 0 and not state.ordered:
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
        while tier < stop_tier and chosen.node < 0:
            leaf = next_room(sim.room, sim.masks, tier, leaf, mask, cpus, memory, gpus)
            if leaf < 0:
                tier, leaf = tier + 1, int64(0)
                continue
            n = sim.leaves[leaf]
            leaf += 1
            if not (empty > 0 and sim.nodes[n].jobs > 0) and _may_pick(
                sim, j, n, need, reservation
            ):
                chosen.node = n
        if chosen.node < 0:
            return False
        sim.nodes[chosen.node].pick_stamp = state.stamp
    return True


@inlined
def _may_pick(sim: Sim, j: int, n: int, need: Need, reservation: int) -> bool:
    """Return whether a part of a job may go on a node, which no other part of it has picked."""
    node = sim.nodes[n]
    return bool(
        node.pick_stamp != sim.state[0].stamp
        and sim.eligible[sim.tasks[j].family, node.group]
        and fits(sim.nodes, n, need)
        and not (node.reservation == reservation and share_of(sim.nodes, n, need) > node.spare)
    )


@inner
def _pick_by_lifetime(sim: Sim, j: int, reservation: int) -> bool:
    """Pick nodes by the rule of policy.placement, and return whether every part has one.

    From the first part for which no busy node has room, the rest go by first fit.
    """
    placement.predict(sim.lifetimes[j], sim.model, sim.chooser[0].now_s)
    for place in range(sim.tasks[j].width):
        i = by_size(sim, j, place)
        need = need_of(sim, j, i)
        n = _node_by_lifetime(sim, j, need, reservation) if need[0] >= 0 else k.NONE
        if n < 0:
            break
        sim.picks[i].node, sim.nodes[n].pick_stamp = n, sim.state[0].stamp
    return _pick_first_fit(sim, j, reservation, k.BUSY, k.TIERS, int64(0))


@inner
def _node_by_lifetime(sim: Sim, j: int, need: Need, reservation: int) -> int:
    """Return the node that the rule chooses for one part, or NONE if no busy node has room.

    Where the rule prefers an empty node, it gets one only if that is on. Otherwise the part goes to
    the best busy node, so that it never waits for a boot while there is room.
    """
    job, chooser, family = sim.lifetimes[j], sim.chooser[0], sim.families[sim.tasks[j].family]
    for d in range(3):
        job.size[d] = need[d] / chooser.unit[d]
    busy = int64(sim.kinds[family.kind].awake - sim.kinds[family.kind].idle)
    placement.begin_choice(chooser)
    n = k.NONE
    for _ in range(placement.MAX_COMPARED):
        n = _next_allowed(sim, j, need, reservation, k.BUSY, n)
        if n < 0:
            break
        if sim.nodes[n].jobs:  # under an order of nodes, the empty ones are in this tier too
            lifetimes.update_forecast(sim, n)
            placement.compare(chooser, job, sim.forecasts[n], sim.forecasts[n], n)
    if n >= 0:  # the busy nodes that were not compared count as being like these
        chooser.spare *= max(1.0, busy / placement.MAX_COMPARED)
    best, prefers_empty = placement.best_node(chooser, job, sim.model, busy)
    if best < 0 or not prefers_empty:
        return best
    tier = k.BUSY if sim.state[0].ordered else k.IDLE
    n = _next_allowed(sim, j, need, reservation, tier, k.NONE)
    while n >= 0 and sim.nodes[n].jobs:
        n = _next_allowed(sim, j, need, reservation, tier, n)
    return n if n >= 0 else best


@inner
def _next_allowed(sim: Sim, j: int, need: Need, reservation: int, tier: int, after: int) -> int:
    """Return the next node of a tier that a part may go on, after the node `after`, or NONE."""
    mask = sim.families[sim.tasks[j].family].mask
    leaf = int64(sim.nodes[after].leaf) if after >= 0 else k.NONE
    while True:
        leaf = next_room(sim.room, sim.masks, tier, leaf + 1, mask, need[0], need[1], need[2])
        if leaf < 0:
            return int(k.NONE)
        if _may_pick(sim, j, sim.leaves[leaf], need, reservation):
            return int(sim.leaves[leaf])


@inner
def share_of(nodes: Records, n: int, need: Need) -> float:
    """Return the share of a node that a part takes: the largest over CPUs, memory and GPUs."""
    node = nodes[n]
    if need[0] < 0:
        return 1.0
    gpus = need[2] / node.gpus if node.gpus else 0.0
    return float(max(need[0] / node.cpus, need[1] / node.memory, gpus))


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
