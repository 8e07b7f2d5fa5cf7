"""Keeps the lists of jobs that policies see, so that a View costs nothing to make."""

import numpy as np

from wattback.core.arrays import Records
from wattback.core.jit import inlined, inner, int64
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.records import Sim


@inlined
def set_state(sim: Sim, j: int, new: int) -> None:
    """Change a task's state, and move it between the lists of waiting and running jobs."""
    state, task = sim.state[0], sim.tasks[j]
    old, task.state = task.state, new
    if not state.has_view:
        return
    if old == k.QUEUED or old == k.BLOCKED:
        state.queue -= 1
        _fill_gap(sim, sim.queue, task.view_row, state.queue)
    elif old == k.GIVEN or old == k.RUNNING:
        state.running -= 1
        _fill_gap(sim, sim.running, task.view_row, state.running)
    if new == k.QUEUED or new == k.BLOCKED:
        task.view_row = state.queue
        state.queue += 1
        _describe(sim, j, sim.queue, int64(task.view_row))
    elif new == k.GIVEN or new == k.RUNNING:
        task.view_row = state.running
        state.running += 1
        _describe(sim, j, sim.running, int64(task.view_row))


@inner
def report_end(sim: Sim, j: int, crashed: bool) -> None:
    """Add a task that is ending, and its nodes, to the lists of ended jobs."""
    state = sim.state[0]
    _describe(sim, j, sim.ended, state.ended)
    row = sim.ended[state.ended]
    row.end_s, row.crashed = state.origin_s + state.now / 1e6, crashed
    p = sim.tasks[j].allocation
    while p >= 0:
        seat = sim.seats[state.seats]
        seat.ended, seat.node = state.ended, sim.allocations[p].node
        state.seats += 1
        p = sim.allocations[p].next_of_job
    state.ended += 1


@inlined
def report_failure(sim: Sim, n: int) -> None:
    """Add a node to the list of those that policies have seen fail."""
    sim.failed[sim.state[0].failed] = n
    sim.state[0].failed += 1


@inner
def _fill_gap(sim: Sim, rows: Records, gap: int, last: int) -> None:
    """Remove the row `gap` from a list, by moving its last row there."""
    rows[gap] = rows[last]
    sim.tasks[sim.numbered[rows[gap].job]].view_row = gap


@inner
def _describe(sim: Sim, j: int, rows: Records, at: int) -> None:
    """Write what a policy may know of a task into the row `at` of a list."""
    task, row, origin_s = sim.tasks[j], rows[at], sim.state[0].origin_s
    row.job, row.user, row.name, row.queue = task.number, task.user, task.name, task.queue
    row.priority, row.repeat = task.priority, task.repeat or task.restarts > 0
    if task.state >= k.GIVEN:
        row.kind, row.size = sim.families[task.family].kind, task.size
        row.cpu_size, row.memory_size, row.gpu_size = task.cpu_size, task.memory_size, task.gpu_size
    else:
        row.kind, row.size, row.cpu_size = task.asked_kind, task.asked_size, task.asked_cpu_size
        row.memory_size, row.gpu_size = task.asked_memory_size, task.asked_gpu_size
    row.limit_s = task.limit / 1e6 if task.limit < k.NEVER else np.inf
    row.submit_s = origin_s + task.submitted / 1e6
    row.given_s = origin_s + task.given / 1e6 if task.state >= k.GIVEN else np.nan
    row.start_s = origin_s + task.started / 1e6 if task.state == k.RUNNING else np.nan
    row.end_s, row.crashed = np.nan, False
