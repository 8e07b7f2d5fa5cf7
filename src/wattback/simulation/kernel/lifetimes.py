"""Keeps what the rule of policy.placement needs to know of the jobs and the nodes.

All of it is learnt as the replay goes, from submissions, starts and ends, as a live extender does.
"""

import numpy as np

from wattback.core.jit import inner, int64
from wattback.policy import placement
from wattback.predict.runtimes import learn
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.records import Sim


@inner
def note_submission(sim: Sim, j: int) -> None:
    """Put a task in a group with those that its user submitted at the same instant."""
    task, job = sim.tasks[j], sim.lifetimes[j]
    of_user, of_name = sim.labels[task.user + 1], sim.labels[task.name + 1]
    group = int64(of_user.user_group if task.user >= 0 else of_name.name_group)
    if group < 0 or group == j or sim.tasks[group].submitted != task.submitted:
        group, job.group_was_ready = j, False
        job.group_size[0] = job.group_size[1] = job.group_size[2] = 0.0
    if task.user >= 0:
        of_user.user_group = group
    else:
        of_name.name_group = group
    job.group, job.was_ready, job.run_s = group, False, np.nan
    total = sim.lifetimes[group].group_size
    total[0] += task.asked_cpu_size
    total[1] += task.asked_memory_size
    total[2] += task.asked_gpu_size


@inner
def note_ready(sim: Sim, j: int, now_s: float) -> None:
    """Describe a task to the rule, each time that the scheduler tries to start it."""
    task, job, chooser = sim.tasks[j], sim.lifetimes[j], sim.chooser[0]
    first = sim.lifetimes[job.group]
    total = first.group_size
    job.group_share = min(max(total[0], total[1], total[2], 1e-6), 1.0)
    job.start_s, job.stale_s, chooser.now_s = now_s, -np.inf, now_s
    if job.was_ready:
        return
    job.was_ready, job.trains_model = True, not first.group_was_ready
    first.group_was_ready = True
    job.user, job.limit_s = task.user, task.limit / 1e6 if task.limit < k.NEVER else np.inf
    # A name says nothing until it recurs, so until then the job's size stands in for it.
    label = sim.labels[task.name + 1]
    size = int(task.total_cpus * 1e3) * 1_000_003 + int(task.memory * task.width * 1e3)
    job.name = 2 * int64(task.name) if label.name_was_ready else 2 * size + 1
    label.name_was_ready = task.name >= 0
    job.previous, job.next = chooser.last_ready, k.NONE
    if chooser.last_ready >= 0:
        sim.lifetimes[chooser.last_ready].next = j
    chooser.last_ready = j


@inner
def note_allocation(sim: Sim, p: int, now_s: float) -> None:
    """Add a new allocation to the demand, and to its node's forecast."""
    allocation = sim.allocations[p]
    node = sim.forecasts[allocation.node]
    if sim.nodes[allocation.node].jobs == 1:
        placement.clear_forecast(node, now_s)
        node.group = k.NONE
    placement.add_new_job(node, sim.lifetimes[allocation.job], now_s)
    _add_demand(sim, p, 1.0)


@inner
def note_release(sim: Sim, p: int) -> None:
    """Take an allocation from the demand, and mark its node's forecast as stale."""
    sim.forecasts[sim.allocations[p].node].stale_s = -np.inf
    _add_demand(sim, p, -1.0)


@inner
def _add_demand(sim: Sim, p: int, sign: float) -> None:
    allocation, chooser = sim.allocations[p], sim.chooser[0]
    chooser.demand[0] += sign * allocation.cpus / chooser.unit[0]
    chooser.demand[1] += sign * allocation.memory / chooser.unit[1]
    chooser.demand[2] += sign * allocation.gpus / chooser.unit[2]


@inner
def note_end(sim: Sim, j: int, run_s: float) -> None:
    """Learn from a run that has ended."""
    job = sim.lifetimes[j]
    for neighbour in (job.previous, job.next):
        if neighbour >= 0 and sim.lifetimes[neighbour].run_s >= 0:
            other = sim.lifetimes[neighbour]
            same_group = other.group == job.group
            placement.compiled_count_pair(sim.chooser[0], same_group, run_s, other.run_s)
    job.run_s = run_s
    if job.trains_model:
        learn(sim.model, job.user, job.name, job.limit_s, run_s)


@inner
def update_forecast(sim: Sim, n: int) -> None:
    """Bring a busy node's room up to date, and its forecast if that is stale."""
    node, forecast, chooser = sim.nodes[n], sim.forecasts[n], sim.chooser[0]
    forecast.room[0] = node.free_cpus / chooser.unit[0] + placement.ROUNDING
    forecast.room[1] = node.free_memory / chooser.unit[1] + placement.ROUNDING
    forecast.room[2] = node.free_gpus / chooser.unit[2] + placement.ROUNDING
    if forecast.stale_s > chooser.now_s:
        return
    placement.clear_forecast(forecast, chooser.now_s)
    p, group = node.allocation, k.NONE
    while p >= 0:
        job = sim.lifetimes[sim.allocations[p].job]
        if job.group != group:
            group = job.group
            placement.add_running_group(forecast, job, sim.model, chooser.now_s)
        p = sim.allocations[p].next_on_node
