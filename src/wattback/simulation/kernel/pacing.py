"""How fast jobs run in the nodes' power modes, and how a power limit is kept."""

import numpy as np

from wattback.core.jit import inlined, inner, int64
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.nodes import mark_dirty, schedule
from wattback.simulation.kernel.records import Sim

_ROUNDING = 1 + 1e-6  # the error allowed in a sum of watts


@inner
def schedule_end(sim: Sim, j: int) -> None:
    """Schedule the end of a job's `work_left`, at its speed in the setting that is in force."""
    state, task = sim.state[0], sim.tasks[j]
    task.paced_at, task.run_time, lasts = state.now, 1.0, task.work_left
    if state.has_paces:
        task.run_time = sim.paces[sim.settings[state.setting].row, j].run_time
        lasts = round(task.work_left * task.run_time)
    schedule(sim, j, state.now + lasts, k.END)


@inlined
def work_done(sim: Sim, j: int) -> int:
    """Return how long a running job's work so far would have taken at the usual speed [µs]."""
    task = sim.tasks[j]
    since = round((sim.state[0].now - task.paced_at) / task.run_time)
    return int(task.work - max(0, task.work_left - since))


@inner
def _change_speeds(sim: Sim) -> None:
    """Move the end of each running job whose speed the setting in force has changed."""
    state = sim.state[0]
    for i in range(state.running):
        j = int64(sim.numbered[sim.running[i].job])
        task, run_time = sim.tasks[j], sim.paces[sim.settings[state.setting].row, j].run_time
        if task.state == k.RUNNING and task.kill_outcome < 0 and task.run_time != run_time:
            task.work_left = task.work - work_done(sim, j)
            schedule_end(sim, j)


@inlined
def _lower_to_fit(sim: Sim) -> bool:
    """Go to the first setting that keeps the limit, or the last. Returns whether it moved."""
    state, before = sim.state[0], sim.state[0].setting
    while (
        state.now >= state.limit_from
        and state.setting < len(sim.settings) - 1
        and sim.settings[state.setting].watts > state.limit_w * _ROUNDING
    ):
        state.setting += 1
        sim.settings[state.setting].since = state.now
    return bool(state.setting != before)


@inner
def choose_setting(sim: Sim) -> None:
    """Go to the highest setting that keeps the limit, after Python has changed either of them."""
    state = sim.state[0]
    for s in range(len(sim.settings)):
        sim.settings[s].watts = 0.0
    state.limited_jobs = 0
    for i in range(state.running):
        j = int64(sim.numbered[sim.running[i].job])
        sim.tasks[j].under_limit = _may_reach_limit(sim, j, int64(sim.tasks[j].given))
        if sim.tasks[j].under_limit:
            _add_watts(sim, j, int64(1))
    state.setting, sim.settings[0].since = 0, state.now
    _lower_to_fit(sim)
    _change_speeds(sim)
    if state.limit_w < np.inf:
        _mark_all_dirty(sim)


@inlined
def _expected_length(sim: Sim, j: int) -> int:
    """Return the longest that a job is expected to take [µs].

    That is its time limit, or if it has none the longest run so far, in the setting that policies
    ask for.
    """
    limit = sim.tasks[j].limit if sim.tasks[j].limit < k.NEVER else sim.state[0].longest_run
    return int(limit * sim.paces[sim.settings[0].row, j].run_time)


@inlined
def _may_reach_limit(sim: Sim, j: int, since: int) -> bool:
    """Return whether a job that got its nodes at `since` may be running while the limit holds."""
    state = sim.state[0]
    if state.limit_w == np.inf:
        return False
    return bool(
        state.now >= state.limit_from or since + _expected_length(sim, j) > state.limit_from
    )


@inner
def _add_watts(sim: Sim, j: int, sign: int) -> None:
    sim.state[0].limited_jobs += sign
    for s in range(len(sim.settings)):
        sim.settings[s].watts += sign * np.float64(sim.paces[sim.settings[s].row, j].watts)


@inner
def _mark_all_dirty(sim: Sim) -> None:
    for z in range(len(sim.zones)):
        mark_dirty(sim, z)


@inner
def limit_allows(sim: Sim, j: int) -> bool:
    """Return whether a job may start: whether the lowest setting would keep the limit with it.

    It counts at the assumed load, or at that of the hungriest job so far if that is lower. A job
    that is too large by itself runs alone, unless it can run between the limit's hours.
    """
    state = sim.state[0]
    if sim.tasks[j].continued or not _may_reach_limit(sim, j, int64(state.now)):
        return True
    lowest = sim.settings[len(sim.settings) - 1]
    load = min(1.0, state.hungriest) if state.hungriest else 1.0
    if lowest.watts + load * sim.paces[lowest.row, j].expected_w <= state.limit_w * _ROUNDING:
        return True
    cannot_avoid = state.now < state.limit_from and _expected_length(sim, j) > state.limit_gap
    return bool(not state.limited_jobs and (cannot_avoid or not state.limit_gap))


@inner
def count_start(sim: Sim, j: int) -> None:
    """Add a job that has been given nodes to the limit, and lower the setting if need be."""
    state = sim.state[0]
    if state.limit_w < np.inf:
        pace = sim.paces[sim.settings[len(sim.settings) - 1].row, j]
        if pace.expected_w > 0:
            state.hungriest = max(state.hungriest, np.float64(pace.watts) / pace.expected_w)
    sim.tasks[j].under_limit = _may_reach_limit(sim, j, int64(state.now))
    if sim.tasks[j].under_limit:
        _add_watts(sim, j, int64(1))
        if _lower_to_fit(sim):
            _change_speeds(sim)


@inner
def count_end(sim: Sim, j: int) -> None:
    """Take a job off the limit, which may let a job start in any zone."""
    if sim.tasks[j].under_limit:
        sim.tasks[j].under_limit = False
        _add_watts(sim, j, int64(-1))
        _mark_all_dirty(sim)
