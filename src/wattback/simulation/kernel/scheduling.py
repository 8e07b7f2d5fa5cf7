"""When jobs start: as logged, or by priority with EASY backfill and preemption."""

import numpy as np

from wattback.core.arrays import Records
from wattback.core.jit import inlined, inner, int64
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.indexes import next_waiting
from wattback.simulation.kernel.jobs import doom, given
from wattback.simulation.kernel.nodes import schedule
from wattback.simulation.kernel.placing import (
    by_size,
    holds,
    need_of,
    pick,
    pick_home,
    predicted_end,
    scatter,
    share_of,
    take_picks,
)
from wattback.simulation.kernel.records import Sim
from wattback.simulation.kernel.rules import by_lifetime

DEPTH = 100  # jobs that one pass tries in vain, like Slurm's bf_max_job_test
_NO_LIMIT = 365 * 86_400_000_000  # what the scheduler assumes of a job without one
_CLAIM = 86_400_000_000  # how long a late job keeps others off the nodes that it waits for


@inlined
def has_room(sim: Sim) -> bool:
    """Whether the arrays that grow can take all that one event may add."""
    state, nodes = sim.state[0], len(sim.nodes)
    return bool(
        len(sim.pieces) - state.live_pieces > 2 * nodes
        and len(sim.switches) - state.switches > 4 * nodes
        and len(sim.placed) - state.placed > nodes
        and min(len(sim.seats) - state.seats, len(sim.starts) - state.starts) > state.live_pieces
        and min(len(sim.runs) - state.runs, len(sim.ended) - state.ended) > 0
        and min(len(sim.failed) - state.failed, len(sim.debtors) - state.debtors) > 0
    )


@inner
def try_start(sim: Sim, j: int, barred: int) -> bool:
    state, task = sim.state[0], sim.tasks[j]
    if state.placing:
        task.expected = predicted_end(sim, j)
    named = task.seat >= 0 and not state.reschedule
    if state.faithful and not named:
        zone = sim.zones[sim.families[task.family].zone]
        task.tolerated = zone.homeless >= 0 or task.need > zone.free_cpus + 1e3 * k.SLACK
    if state.faithful and named:
        task.tolerated = not pick_home(sim, j)
    elif named and task.tolerated and _home_is_on(sim, j):
        pick_home(sim, j)
    elif not pick(sim, j, barred):
        if state.reschedule:  # unequal pieces may fit only as they did in the log
            if not (task.part >= 0 and barred < 0 and pick_home(sim, j)):
                return False
        elif not named:
            return _start_scattered(sim, j)
        elif not pick_home(sim, j) and not task.tolerated:
            return False
    take_picks(sim, j)
    given(sim, j)
    return True


@inlined
def _home_is_on(sim: Sim, j: int) -> bool:
    """Whether a job that overfilled its nodes in the log has no reason to leave them."""
    task = sim.tasks[j]
    for i in range(task.seat, task.seat + task.width):
        node = sim.nodes[sim.logged[i].node]
        if node.power != k.ON or node.reserved:
            return False
    return not (sim.state[0].ordered or by_lifetime(sim, j))


@inner
def _start_scattered(sim: Sim, j: int) -> bool:
    """A log without node names says only how much was in use, and that may exceed the cluster.

    What finds no node is owed, and takes the next CPUs that come free: they are not idle.
    """
    state, task = sim.state[0], sim.tasks[j]
    zone = sim.zones[sim.families[task.family].zone]
    if task.need > zone.free_cpus + 1e3 * k.SLACK and not task.tolerated:
        return False
    task.owed, task.home = task.need, False
    scatter(sim, j)
    if task.owed:
        debtor = sim.debtors[state.debtors]
        debtor.job, debtor.next, zone.homeless = j, zone.homeless, state.debtors
        state.debtors += 1
    given(sim, j)
    return True


@inner
def run_pass(sim: Sim, z: int) -> bool:
    """Start what can start in a zone. False if it stopped for want of room in the arrays."""
    state, zone = sim.state[0], sim.zones[z]
    while zone.homeless >= 0 and zone.free_cpus > 1e3 * k.SLACK:
        if not has_room(sim):
            return False
        j = int64(sim.debtors[zone.homeless].job)
        if sim.tasks[j].owed:
            scatter(sim, j)
            if sim.tasks[j].owed:
                break
        zone.homeless = sim.debtors[zone.homeless].next

    rank, tried, head = int64(zone.first) - 1, 0, k.NONE
    claimed, refused, planned = k.NEVER, k.NONE, False
    while tried < DEPTH:
        most = zone.free_cpus + 1e3 * k.SLACK if head >= 0 else 1e300
        rank = int64(next_waiting(sim.waiting, rank + 1, most))
        if rank >= zone.stop:
            break
        if not has_room(sim):
            return False
        j = int64(sim.ranked[rank])
        task, barred = sim.tasks[j], k.NONE
        # Once the log itself overfills the cluster, late jobs are no longer what is in the way.
        task.tolerated = task.tolerated or (zone.overfull and task.seat < 0)
        if head >= 0:
            if not planned and (zone.head != head or state.now >= zone.next_pass):
                if state.now < zone.next_pass:
                    schedule(sim, len(sim.tasks) + len(sim.nodes) + z, zone.next_pass, k.PASS)
                    break
                _reserve(sim, head, z)
            planned = True
            if state.now + min(task.limit, _NO_LIMIT) > zone.shadow:
                barred = zone.stamp
        elif task.start >= claimed:
            break  # in the log, it ran after a job that is still waiting here
        hopeless = barred >= 0 and refused >= 0 and _no_smaller(sim.tasks, j, refused)
        if not hopeless and try_start(sim, j, barred):
            continue
        tried += 1
        if not state.reschedule:
            if task.seat < 0 and state.now < task.due + _CLAIM:
                claimed = min(claimed, task.end)
        elif head >= 0:
            refused = j if barred >= 0 and not hopeless else refused
        elif state.preempt and (zone.head != j or state.now >= zone.next_pass) and _preempt(sim, j):
            break
        else:
            head = j
    return True


@inner
def _no_smaller(tasks: Records, j: int, other: int) -> bool:
    a, b = tasks[j], tasks[other]
    alike = a.family == b.family and (a.cpus < 0) == (b.cpus < 0) and a.last >= b.last
    return bool(
        alike
        and b.part < 0
        and a.width >= b.width
        and a.cpus >= b.cpus
        and a.memory >= b.memory
        and a.gpus >= b.gpus
    )


@inlined
def _expected_end(sim: Sim, j: int) -> int:
    task = sim.tasks[j]
    return int(max(sim.state[0].now + 1, task.given + min(task.limit, _NO_LIMIT)))


@inner
def _free_by(sim: Sim, n: int, time: int, below: float) -> tuple[bool, float, float, float, int]:
    """A node's free room at a time, by the jobs' limits, if those `below` a priority make way.

    Also when the next of its jobs ends after that.
    """
    node = sim.nodes[n]
    cpus, memory, gpus, following = node.free_cpus, node.free_memory, node.free_gpus, k.NEVER
    p = node.piece
    while p >= 0:
        piece = sim.pieces[p]
        task, ends = sim.tasks[piece.job], _expected_end(sim, int64(piece.job))
        if ends <= time or (task.preemptible and task.priority < below):
            cpus, memory, gpus = cpus + piece.cpus, memory + piece.memory, gpus + piece.gpus
        else:
            following = min(following, int64(ends))
        p = piece.behind
    return following == k.NEVER, cpus, memory, gpus, int(following)


@inner
def _reserve(sim: Sim, j: int, z: int) -> None:
    """Mark the nodes on which the first job of the queue can start soonest, and say when."""
    state, task, zone = sim.state[0], sim.tasks[j], sim.zones[z]
    need, count = need_of(sim, j, int64(0)), 0
    for n in range(len(sim.nodes)):
        node = sim.nodes[n]
        node.fit_at = k.NEVER
        time = state.now if node.usable and sim.eligible[task.family, node.group] else k.NEVER
        while time < k.NEVER:
            empty, cpus, memory, gpus, following = _free_by(sim, n, time, -np.inf)
            if holds(need, empty, cpus, memory, gpus):
                node.fit_at = sim.picks[count].fit_at = time
                count += 1
                break
            time = following
    state.stamp += 1
    zone.head, zone.stamp, zone.next_pass = j, state.stamp, state.now + state.backfill
    # With too few nodes in service there is nothing to keep for it.
    zone.shadow = _smallest(sim.picks, count, task.width - 1) if count >= task.width else k.NEVER
    left = task.width if count >= task.width else 0
    for n in range(len(sim.nodes)):
        left -= sim.nodes[n].fit_at < zone.shadow
    for n in range(len(sim.nodes) if count >= task.width else 0):
        node = sim.nodes[n]
        if node.fit_at < zone.shadow or (node.fit_at == zone.shadow and left > 0):
            left -= node.fit_at == zone.shadow
            _, cpus, memory, gpus, _ = _free_by(sim, n, zone.shadow, -np.inf)
            free = min(
                cpus / node.cpus, memory / node.memory, gpus / node.gpus if node.gpus else 1.0
            )
            node.reserved = zone.stamp
            node.spare = free - share_of(sim.nodes, n, need) + k.SLACK / 2


@inner
def _smallest(picks: Records, count: int, place: int) -> int:
    """The `fit_at` that sorting would put at this place: Hoare's selection."""
    low, high = int64(0), int64(count - 1)
    while low < high:
        pivot, left, right = picks[place].fit_at, low, high
        while left <= right:
            while picks[left].fit_at < pivot:
                left += 1
            while picks[right].fit_at > pivot:
                right -= 1
            if left <= right:
                picks[left].fit_at, picks[right].fit_at = picks[right].fit_at, picks[left].fit_at
                left, right = left + 1, right - 1
        if right < place:
            low = left
        if place < left:
            high = right
    return int(picks[place].fit_at)


@inner
def _preempt(sim: Sim, j: int) -> bool:
    """End enough jobs of lower priority for this one to fit, if there are enough."""
    state, task = sim.state[0], sim.tasks[j]
    need, count = need_of(sim, j, by_size(sim, j, 0)), 0
    state.stamp += 1
    for victims in range(2):  # nodes that have room already come first
        below = np.float64(task.priority) if victims else -np.inf
        for i in range(len(sim.nodes) if victims or task.width > 1 else 0):
            n = (i + state.runs) % len(sim.nodes)
            node = sim.nodes[n]
            if count == task.width:
                break
            if node.usable and node.picked != state.stamp and sim.eligible[task.family, node.group]:
                empty, cpus, memory, gpus, _ = _free_by(sim, n, state.now, below)
                if holds(need, empty, cpus, memory, gpus):
                    sim.picks[count].node, node.picked = n, state.stamp
                    count += 1
    ended = False
    for i in range(count if count == task.width else 0):
        node = sim.nodes[sim.picks[i].node]
        cpus, memory, gpus, p = node.free_cpus, node.free_memory, node.free_gpus, node.piece
        while p >= 0 and not holds(need, False, cpus, memory, gpus):
            piece = sim.pieces[p]  # the youngest first, which lose least
            victim = sim.tasks[piece.job]
            if victim.preemptible and victim.priority < task.priority:
                cpus, memory, gpus = cpus + piece.cpus, memory + piece.memory, gpus + piece.gpus
                doom(sim, int64(piece.job), k.PREEMPTED)
                ended = True
            p = piece.behind
    return ended
