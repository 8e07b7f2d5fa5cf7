"""When jobs start: as logged, or in their turn, with backfill and preemption."""

import numpy as np

from wattback.core.arrays import Records
from wattback.core.jit import inlined, inner, int64
from wattback.simulation.kernel import lifetimes
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.jobs import kill, put_off, start_when_on
from wattback.simulation.kernel.nodes import now_s, schedule
from wattback.simulation.kernel.pacing import limit_allows
from wattback.simulation.kernel.placing import (
    by_size,
    holds,
    need_of,
    pick,
    pick_logged,
    scatter,
    share_of,
    take_picks,
)
from wattback.simulation.kernel.queueing import ANY_CPUS, closed_until, next_in_turn, open_lanes
from wattback.simulation.kernel.records import Sim
from wattback.simulation.kernel.rules import by_lifetime

MAX_FAILED_TRIES = 100  # jobs that one pass tries in vain, like Slurm's bf_max_job_test
_NO_LIMIT_US = 365 * 86_400_000_000  # what the scheduler assumes of a job without one
_HOLDS_BACK_US = 86_400_000_000  # how long a late job keeps others off the nodes that it waits for


@inlined
def arrays_have_space(sim: Sim) -> bool:
    """Return whether the arrays that grow can take all that one event may add."""
    state, nodes = sim.state[0], len(sim.nodes)
    return bool(
        len(sim.allocations) - state.live_allocations > 2 * nodes
        and len(sim.switches) - state.switches > 4 * nodes
        and len(sim.placed) - state.placed > nodes
        and min(len(sim.seats) - state.seats, len(sim.starts) - state.starts)
        > state.live_allocations
        and min(len(sim.runs) - state.runs, len(sim.ended) - state.ended) > 0
        and min(len(sim.failed) - state.failed, len(sim.overcommitted) - state.overcommitted) > 0
    )


@inner
def try_start(sim: Sim, j: int, reservation: int) -> bool:
    """Give a job nodes if there is room for it, and return whether there was.

    In the baseline every job starts, and those that had no room are marked `may_overcommit`.
    """
    state, task = sim.state[0], sim.tasks[j]
    if not limit_allows(sim, j):
        return False
    if state.tracks_lifetimes:
        lifetimes.note_ready(sim, j, now_s(sim))
    named = task.first_logged >= 0 and not state.reschedule
    if task.first_logged < 0:
        sim.zones[sim.families[task.family].zone].has_unnamed = True
    if state.is_baseline and not named:
        zone = sim.zones[sim.families[task.family].zone]
        task.may_overcommit = (
            zone.overcommitted >= 0 or task.total_cpus > zone.free_cpus + 1e3 * k.SLACK
        )
    if state.is_baseline and named:
        task.may_overcommit = not pick_logged(sim, j)
    elif named and task.may_overcommit and _stays_overcommitted(sim, j):
        pick_logged(sim, j)
    elif not pick(sim, j, reservation):
        if state.reschedule:  # uneven parts may fit only as they did in the log
            if not (task.first_part >= 0 and reservation < 0 and pick_logged(sim, j)):
                return False
        elif not named:
            return _start_scattered(sim, j)
        elif not pick_logged(sim, j) and not task.may_overcommit:
            return False
    take_picks(sim, j)
    start_when_on(sim, j)
    return True


@inlined
def _stays_overcommitted(sim: Sim, j: int) -> bool:
    """Return whether a job that overfilled its nodes in the log has no reason to leave them.

    Where some jobs have no node names, it may have met one that the replay itself put there. The
    two did not share a node in the log, and sharing one now would pass for a saving.
    """
    task = sim.tasks[j]
    has_unnamed = sim.zones[sim.families[task.family].zone].has_unnamed
    for i in range(task.first_logged, task.first_logged + task.width):
        node = sim.nodes[sim.logged[i].node]
        if node.power != k.ON or node.on_hold:
            return False
        p = int64(node.allocation)
        while has_unnamed and p >= 0:
            if not sim.tasks[sim.allocations[p].job].on_logged_nodes:
                return False
            p = int64(sim.allocations[p].next_on_node)
    return not (sim.state[0].ordered or by_lifetime(sim, j))


@inner
def _start_scattered(sim: Sim, j: int) -> bool:
    """Start a job on any free CPUs, and return False if it must wait for more of them.

    A log without node names says only how much was in use, and that may exceed the cluster. The
    CPUs that find no node take the next ones that come free, which are therefore not idle.
    """
    state, task = sim.state[0], sim.tasks[j]
    zone = sim.zones[sim.families[task.family].zone]
    if task.total_cpus > zone.free_cpus + 1e3 * k.SLACK and not task.may_overcommit:
        return False
    task.unplaced_cpus, task.on_logged_nodes = task.total_cpus, False
    scatter(sim, j)
    if task.unplaced_cpus:
        entry = sim.overcommitted[state.overcommitted]
        entry.job, entry.next, zone.overcommitted = j, zone.overcommitted, state.overcommitted
        state.overcommitted += 1
    start_when_on(sim, j)
    return True


@inner
def run_pass(sim: Sim, z: int) -> bool:
    """Start the waiting jobs of a zone that can start. Returns False if an array must grow first.

    Rescheduled with EASY backfill, nodes are reserved for the first job that does not fit, and a
    later job may use them only if its time limit ends before that job can start.
    """
    state, zone = sim.state[0], sim.zones[z]
    while zone.overcommitted >= 0 and zone.free_cpus > 1e3 * k.SLACK:
        if not arrays_have_space(sim):
            return False
        j = int64(sim.overcommitted[zone.overcommitted].job)
        if sim.tasks[j].unplaced_cpus:
            scatter(sim, j)
            if sim.tasks[j].unplaced_cpus:
                break
        zone.overcommitted = sim.overcommitted[zone.overcommitted].next

    open_lanes(sim, z)
    tried, head = 0, k.NONE
    held_back_from, refused, planned = k.NEVER, k.NONE, False
    while tried < MAX_FAILED_TRIES:
        max_cpus = zone.free_cpus + 1e3 * k.SLACK if head >= 0 else ANY_CPUS
        j = int64(next_in_turn(sim, max_cpus))
        if j < 0:
            break
        if not arrays_have_space(sim):
            return False
        reopens = int64(closed_until(sim, j))
        if reopens >= 0:
            put_off(sim, j, reopens)
            continue
        task, reservation = sim.tasks[j], k.NONE
        # Once the log itself overfills the cluster, late jobs are no longer what is in the way.
        # But a deferred job is, since the log has it at another time.
        is_excused = zone.overfull and state.now >= zone.deferred_until
        if is_excused and task.first_logged < 0 and not task.deferred:
            task.may_overcommit = True
        if head >= 0 and state.backfill_rule == k.EASY_BACKFILL:
            if not planned and (zone.head != head or state.now >= zone.next_pass):
                if state.now < zone.next_pass:
                    schedule(sim, len(sim.tasks) + len(sim.nodes) + z, zone.next_pass, k.PASS)
                    break
                _reserve(sim, head, z)
            planned = True
            if state.now + min(task.limit, _NO_LIMIT_US) > zone.head_start:
                reservation = zone.stamp
        elif task.start >= held_back_from:
            break  # in the log, it ran after a job that is still waiting here
        # Only a job that has no more nodes to choose from than a refused one is sure not to fit.
        is_restricted = reservation >= 0 or state.backfill_rule == k.FIRST_FIT
        cannot_fit = is_restricted and refused >= 0 and _no_smaller(sim.tasks, j, refused)
        if not cannot_fit and try_start(sim, j, reservation):
            continue
        tried += 1
        if not state.reschedule:
            if task.first_logged < 0 and state.now < task.due + _HOLDS_BACK_US:
                held_back_from = min(held_back_from, task.end)
        elif head >= 0:
            refused = j if is_restricted and not cannot_fit else refused
        elif (
            state.preempt and (zone.head != j or state.now >= zone.next_pass) and _preempt(sim, j)
        ) or state.backfill_rule == k.NO_BACKFILL:
            break
        else:
            head = j
    return True


@inner
def _no_smaller(tasks: Records, j: int, other: int) -> bool:
    """Return whether a job needs at least as much as another, and so cannot fit if that did not."""
    a, b = tasks[j], tasks[other]
    alike = a.family == b.family and (a.cpus < 0) == (b.cpus < 0) and a.last_scale >= b.last_scale
    return bool(
        alike
        and b.first_part < 0
        and a.width >= b.width
        and a.cpus >= b.cpus
        and a.memory >= b.memory
        and a.gpus >= b.gpus
    )


@inlined
def _expected_end(sim: Sim, j: int) -> int:
    """Return when the scheduler expects a job to end, by its time limit [µs]."""
    task = sim.tasks[j]
    return int(max(sim.state[0].now + 1, task.given + min(task.limit, _NO_LIMIT_US)))


@inner
def _free_by(sim: Sim, n: int, time: int, below: float) -> tuple[bool, float, float, float, int]:
    """Return a node's room at a time, if jobs end at their limits or make way `below` a priority.

    The result is whether the node is then empty, its free CPUs, memory and GPUs, and when the next
    of its other jobs ends.
    """
    node = sim.nodes[n]
    cpus, memory, gpus, following = node.free_cpus, node.free_memory, node.free_gpus, k.NEVER
    p = node.allocation
    while p >= 0:
        allocation = sim.allocations[p]
        task, ends = sim.tasks[allocation.job], _expected_end(sim, int64(allocation.job))
        if ends <= time or (task.preemptible and task.priority < below):
            cpus, memory, gpus = (
                cpus + allocation.cpus,
                memory + allocation.memory,
                gpus + allocation.gpus,
            )
        else:
            following = min(following, int64(ends))
        p = allocation.next_on_node
    return following == k.NEVER, cpus, memory, gpus, int(following)


@inner
def _reserve(sim: Sim, j: int, z: int) -> None:
    """Reserve the nodes on which the first job of the queue can start soonest, and note when."""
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
    zone.head_start = (
        _smallest(sim.picks, count, task.width - 1) if count >= task.width else k.NEVER
    )
    left = task.width if count >= task.width else 0
    for n in range(len(sim.nodes)):
        left -= sim.nodes[n].fit_at < zone.head_start
    for n in range(len(sim.nodes) if count >= task.width else 0):
        node = sim.nodes[n]
        if node.fit_at < zone.head_start or (node.fit_at == zone.head_start and left > 0):
            left -= node.fit_at == zone.head_start
            _, cpus, memory, gpus, _ = _free_by(sim, n, zone.head_start, -np.inf)
            free = min(
                cpus / node.cpus, memory / node.memory, gpus / node.gpus if node.gpus else 1.0
            )
            node.reservation = zone.stamp
            node.spare = free - share_of(sim.nodes, n, need) + k.SLACK / 2


@inner
def _smallest(picks: Records, count: int, place: int) -> int:
    """Return the `fit_at` that sorting would put at this place, by Hoare's selection."""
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
    """Kill enough jobs of lower priority for this one to fit. Returns whether it killed any."""
    if not limit_allows(sim, j):  # a power limit ends no job
        return False
    state, task = sim.state[0], sim.tasks[j]
    need, count = need_of(sim, j, by_size(sim, j, 0)), 0
    state.stamp += 1
    for with_victims in range(2):  # nodes that have room already come first
        below = np.float64(task.priority) if with_victims else -np.inf
        for i in range(len(sim.nodes) if with_victims or task.width > 1 else 0):
            n = (i + state.runs) % len(sim.nodes)
            node = sim.nodes[n]
            if count == task.width:
                break
            if (
                node.usable
                and node.pick_stamp != state.stamp
                and sim.eligible[task.family, node.group]
            ):
                empty, cpus, memory, gpus, _ = _free_by(sim, n, state.now, below)
                if holds(need, empty, cpus, memory, gpus):
                    sim.picks[count].node, node.pick_stamp = n, state.stamp
                    count += 1
    ended = False
    for i in range(count if count == task.width else 0):
        node = sim.nodes[sim.picks[i].node]
        cpus, memory, gpus, p = node.free_cpus, node.free_memory, node.free_gpus, node.allocation
        while p >= 0 and not holds(need, False, cpus, memory, gpus):
            allocation = sim.allocations[p]  # the youngest first, which lose least
            victim = sim.tasks[allocation.job]
            if victim.preemptible and victim.priority < task.priority:
                cpus, memory, gpus = (
                    cpus + allocation.cpus,
                    memory + allocation.memory,
                    gpus + allocation.gpus,
                )
                kill(sim, int64(allocation.job), k.PREEMPTED)
                ended = True
            p = allocation.next_on_node
    return ended
