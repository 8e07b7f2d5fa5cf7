"""The settings worth trying for each kind of action, chosen on the earlier part of the history.

Each function gives settings from the boldest to the most cautious, or else why there are none.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wattback.history.history import Span
from wattback.history.schema import OUTAGE_KINDS, OUTCOMES
from wattback.provisioning import tuning
from wattback.provisioning.controller import Controller
from wattback.provisioning.teaching import best_controller
from wattback.provisioning.tuning import Limits, Trials
from wattback.simulation import measure
from wattback.simulation.kernel import layout as k
from wattback.simulation.policies import NodeOrder, Quarantine
from wattback.simulation.policy import Floats
from wattback.simulation.run import simulate
from wattback.simulation.scenario import EVERY_QUEUE, Checkpoints, Scenario
from wattback.simulation.workload import Workload
from wattback.units import DAY_S, HOUR_S

# Changes to a Scenario.
Setting = dict[str, Any]
_CAPS = (1, 2, 3, 5, 10, 20, 50, 100)
_INTERVALS_S = (None, HOUR_S / 2, 2.0 * HOUR_S, 8.0 * HOUR_S)
_NEAR_ENOUGH = 0.97  # of all idle energy: a timer that gets this much needs no controller
_NO_NAMES = "needs node names in the log (NodeList)"
_NO_STATES = "needs how jobs ended (State)"


@dataclass(frozen=True)
class Search:
    workload: Workload
    span: Span
    limits: Limits
    seed: int
    idle_kwh: float  # in the span
    baseline_j: Floats  # each task's energy in it

    def spared_j(self, **setting: Any) -> Floats:
        """Each task's energy that a setting spares: enough to rank settings, without the ledger."""
        trace = simulate(self.workload, Scenario(**setting))
        run_s = measure.run_s(self.workload, trace, self.span)
        return np.asarray(self.baseline_j - run_s * self.workload.watts)

    def tuned_timer(self, limits: Limits, base: Scenario) -> Setting | None:
        timer, other = tuning.best_timers(Trials(self.workload, base, self.span), limits)
        return {"timer": timer, "other": other} if timer else None

    @cached_property
    def timer(self) -> Setting | None:
        return self.tuned_timer(self.limits, Scenario())

    @property
    def early(self) -> np.ndarray:
        """The tasks that had ended by the span's end."""
        tasks = self.workload.tasks
        return np.asarray(
            (tasks["end"] + self.workload.origin_us <= self.span[1]) & ~tasks["ghost"]
        )

    @property
    def stateless(self) -> bool:
        tasks = self.workload.tasks
        return bool((tasks["outcome"][~tasks["ghost"]] == OUTCOMES.index("unknown")).all())


def power(search: Search) -> list[Setting] | str:
    workload, limits = search.workload, search.limits
    if not search.idle_kwh:
        return "no node was idle"
    found = [search.timer] if search.timer else []
    timer, trials = found[0]["timer"] if found else None, Trials(workload, Scenario(), search.span)
    site = workload.site
    most_kwh = search.idle_kwh * float(1 - site.off_w.sum() / max(1e-9, site.idle_w.sum()))
    if not timer or trials(timer=timer).saved_kwh < _NEAR_ENOUGH * most_kwh:
        learnt = best_controller(workload, Scenario(), search.span, limits, search.seed, timer)
        if isinstance(learnt, Controller) and not learnt.timer_s:
            found.insert(0, {"policies": (learnt,)})
    for share in (0.5, 0.2, 0.0) if found else ():
        found.append({"limits": replace(limits, wait_s=share * limits.wait_s)})
    return found or "no timer saved energy within the wait allowed"


def resolved(search: Search, setting: Setting) -> Setting | None:
    """A cautious timer is tuned only once it is needed."""
    if "limits" not in setting:
        return setting
    return search.tuned_timer(setting["limits"], Scenario())


def retry_cap(search: Search) -> list[Setting] | str:
    """No cap is below the most failures that a job came through."""
    if search.stateless:
        return _NO_STATES
    tasks = search.workload.tasks
    lost = np.isin(tasks["outcome"], (k.FAILED, k.OUT_OF_MEMORY, k.NODE_FAILURE))
    # By doubling: how many failures in a row follow from each task on, and the task after them.
    goes_on = (lost | (tasks["outcome"] == k.PREEMPTED)) & (tasks["after"] >= 0)
    goes_on &= search.early[tasks["after"]]
    last, streak = np.where(goes_on, tasks["after"], np.arange(len(tasks))), 1 * (lost & goes_on)
    while (last[last] != last).any():
        last, streak = last[last], streak + streak[last]
    needed = streak[search.workload.useful[last]].max(initial=0)
    caps = [cap for cap in _CAPS if needed <= cap]
    if not caps or caps[0] >= streak.max():
        if streak.any():
            return "no job failed more often than some that then succeeded"
        return "no failed job was retried; sacct shows retries only with --duplicates"
    return [{"max_retries": cap} for cap in caps[:4]]


def checkpoint(search: Search) -> list[Setting] | str:
    """Each queue gets the interval that spares it most, if any does."""
    if search.stateless:
        return _NO_STATES
    tasks, queues = search.workload.tasks, search.workload.queues
    redone = (tasks["final"] != np.arange(len(tasks))) & search.early[tasks["final"]]
    if not redone.any():
        return "no interrupted job has a retry that began again from nothing"
    # Jobs in no queue can be reached only as "every queue".
    queue = tasks["queue"] if len(queues) > 1 and tasks["queue"].min() >= 0 else 0 * tasks["queue"]
    names = queues if queue.any() else (EVERY_QUEUE,)
    tried = (Checkpoints({EVERY_QUEUE: every_s}) for every_s in _INTERVALS_S)
    spared = np.array(
        [np.bincount(queue, search.spared_j(checkpoints=c), len(names)) for c in tried]
    )
    every_s = {
        n: _INTERVALS_S[j.argmax()] for n, j in zip(names, spared.T, strict=True) if j.max() > 0
    }
    found = [Checkpoints(every_s)] * bool(every_s)
    if (redone & (tasks["blame"] == k.LIMIT)).any():
        found += [Checkpoints(every_s, before_limit=True)] * bool(every_s)
        found.append(Checkpoints(before_limit=True))
        found.sort(key=lambda each: -search.spared_j(checkpoints=each).sum())
    return [{"checkpoints": each} for each in found] or "checkpoints cost more than they spared"


def quarantine(search: Search) -> list[Setting] | str:
    workload = search.workload
    if not workload.named:
        return _NO_NAMES
    if search.stateless:
        return _NO_STATES
    if not (np.isin(workload.tasks["blame"], (k.NODE, k.BITTEN)) & search.early).any():
        return "no node stood out for failing jobs"
    policies = [
        Quarantine(evidence, days * DAY_S) for evidence, days in ((12, 7), (12, 30), (18, 7))
    ]
    best = max(policies, key=lambda policy: search.spared_j(policies=(policy,)).sum())
    return [{"policies": (policy,)} for policy in dict.fromkeys([best, policies[-1]])]


def node_order(search: Search) -> list[Setting] | str:
    workload, site = search.workload, search.workload.site
    if not workload.named:
        return _NO_NAMES
    curves = np.unique(np.column_stack([site.kind, site.idle_w, site.full_w]), axis=0)
    failing = (workload.outages.kind == OUTAGE_KINDS.index("failure")).any() or len(
        workload.strikes
    )
    if len(curves) == len(np.unique(site.kind)) and not failing:
        return "nodes of a kind have the same watts, and none failed"
    return [{"policies": (NodeOrder(sleep=sleep),)} for sleep in (False, True)]


def packing(search: Search) -> list[Setting] | str:
    tasks = search.workload.tasks[~search.workload.tasks["ghost"]]
    if not search.workload.named:
        return _NO_NAMES
    return [{"pack": True}] if (tasks["size"] <= 0.5).any() else "jobs do not share nodes"


BY_KIND: dict[str, Callable[[Search], list[Setting] | str]] = {
    "power": power,
    "retry_cap": retry_cap,
    "checkpoint": checkpoint,
    "quarantine": quarantine,
    "node_order": node_order,
    "packing": packing,
}
