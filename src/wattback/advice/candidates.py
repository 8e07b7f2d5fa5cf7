"""The settings worth trying for each kind of change, or the reason why there are none.

Everything here sees only the History cut at the split.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from wattback.advice import instructions
from wattback.advice.instructions import Instructions
from wattback.history.history import Span
from wattback.history.schema import OUTAGE_KINDS, OUTCOMES
from wattback.provisioning import choice
from wattback.provisioning.controller import Controller
from wattback.provisioning.schedulers import Scheduler
from wattback.provisioning.tuning import Limits
from wattback.simulation import measure
from wattback.simulation.kernel import layout as k
from wattback.simulation.periods import Judge
from wattback.simulation.policies import IdleTimer, NodeOrder, Quarantine
from wattback.simulation.policy import Flags, Floats, Ints, Policy
from wattback.simulation.run import simulate
from wattback.simulation.scenario import EVERY_QUEUE, Checkpoints, Scenario
from wattback.simulation.workload import Workload
from wattback.units import DAY_S, HOUR_S, SECOND_US

_CAPS = (1, 2, 3, 5, 10, 20, 50, 100)
_CAP_MARGIN = 2  # times the most retries that any job needed, since later jobs may need more
_NEARLY_ALL = 0.95  # of the best saving: the most cautious setting that gets this much is chosen
_INTERVALS_S = (None, HOUR_S / 2, 2.0 * HOUR_S, 8.0 * HOUR_S)


class Reason(StrEnum):
    """Why a kind of change is neither an action nor an offer."""

    NO_NAMES = "needs node names in the log (NodeList)"
    NO_STATES = "needs how jobs ended (State)"
    NO_TIMES = "needs jobs' times (Start and End)"
    TOO_SHORT = "needs a longer log: a week or more"
    NO_IDLE = "no node was idle"
    NO_TIMER = "no timer saved energy within the wait allowed"
    NO_RETRIES = "no failed job was retried; sacct shows retries only with --duplicates"
    RETRIES_SUCCEED = "no job failed far more often than some that then succeeded"
    NO_WORK_REDONE = "no interrupted job has a retry that began again from nothing"
    CHECKPOINTS_COST = "checkpoints cost more than they spared"
    NO_BAD_NODE = "no node stood out for failing jobs"
    NODES_ALIKE = "nodes of a kind have the same watts, and none failed"
    NO_SHARING = "jobs do not share nodes"
    TOO_LITTLE = "it saved next to nothing"
    COSTS_ENERGY = "it cost energy"
    BOOTS_COST = "its boots cost more than it saved"
    CUTS_JOBS = "it cut short jobs that would have succeeded"
    TOO_MUCH_WAIT = "it added more wait than is allowed"
    TOO_MANY_BOOTS = "it needed too many power cycles"


@dataclass(frozen=True)
class Candidate:
    """One change, with its setting chosen.

    `changes` are fields of a Scenario. `policy` is what a policy file holds for it, if anything.
    `rival` is the strongest other setting. A candidate that pays only `beside` others is measured
    by what it adds to them.
    """

    kind: str
    changes: Mapping[str, Any]
    instructions: Instructions
    policy: Policy | None = None
    rival: "Candidate | None" = None
    beside: tuple["Candidate", ...] = field(default=())


Candidates = tuple[Candidate, ...]


def scenario_of(candidates: Candidates, base: Scenario, span: Span) -> Scenario:
    """Return `base` with these changes. Policies that learn of nodes run before the span too."""
    scenario = base
    for candidate in candidates:
        policies = (*scenario.policies, *candidate.changes.get("policies", ()))
        scenario = replace(scenario, **{**candidate.changes, "policies": policies})
    return replace(scenario, power_since_us=span[0], until_us=span[1])


@dataclass(frozen=True)
class Search:
    """The earlier part of the History, and what the operator allows."""

    judge: Judge
    limits: Limits
    scheduler: Scheduler
    seed: int

    @property
    def workload(self) -> Workload:
        return self.judge.workload

    @property
    def has_states(self) -> bool:
        tasks = self.workload.tasks
        ended = tasks["outcome"][~tasks["ghost"] & (tasks["outcome"] != OUTCOMES.index("running"))]
        return not len(ended) or bool((ended != OUTCOMES.index("unknown")).any())

    def spared_j(self, **changes: Any) -> Floats:
        """Return each task's energy that a setting spares: enough to rank settings quickly."""
        trace = simulate(self.workload, Scenario(**changes))
        run_s = measure.run_s(self.workload, trace, self.judge.span)
        return np.asarray((self._baseline_s - run_s) * self.workload.watts)

    @cached_property
    def _baseline_s(self) -> Floats:
        return measure.run_s(self.workload, self.judge.baseline.trace, self.judge.span)


def power(search: Search, plan: Candidates) -> list[Candidate] | Reason:
    """Return the simplest power control that saves nearly the most, beside the plan so far."""
    workload, span, lines = search.workload, search.judge.span, search.judge.audit.lines
    if not plan and not lines["idle"].kwh and not lines["off"].kwh:
        return Reason.NO_IDLE
    base = replace(scenario_of(plan, Scenario(), span), power_since_us=None, until_us=None)
    chosen = choice.choose(workload, base, span, search.limits, search.seed, search.scheduler)
    if not chosen.recommended:
        return Reason.NO_TIMER

    def candidate(policy: IdleTimer | Controller) -> Candidate:
        timer = policy if isinstance(policy, IdleTimer) else None
        other = chosen.other if timer and timer == chosen.timer else None
        named = workload.named or bool(workload.fleet.listed)
        told = instructions.power(timer, other, workload.site, named, search.scheduler)
        return Candidate("power", choice.changes(policy, search.scheduler), told, policy)

    rival = candidate(chosen.runner_up) if chosen.runner_up else None
    return [replace(candidate(chosen.recommended), rival=rival)]


def retry_cap(search: Search, plan: Candidates) -> list[Candidate] | Reason:
    """Return a cap on restarts under one id, and one on loops that users resubmit."""
    if not search.has_states:
        return Reason.NO_STATES
    tasks, found = search.workload.tasks, []
    restarts, failures = search.workload.restarts, _failures_before(search.workload)
    if not failures.any():
        return Reason.NO_RETRIES
    # A job that is preempted, or requeues itself at its limit, needs each of its restarts.
    working = search.workload.useful | np.isin(tasks["blame"], (k.SITE, k.LIMIT))
    if cap := _cap(search, restarts, working):
        told = instructions.restart_cap(cap, search.scheduler)
        found.append(Candidate("retry_cap", {"max_restarts": cap}, told))
    if (failures > restarts).any() and (cap := _cap(search, failures, search.workload.useful)):
        told = instructions.retry_cap(cap, search.scheduler)
        found.append(Candidate("retry_cap", {"max_retries": cap}, told, beside=tuple(found)))
    return found or Reason.RETRIES_SUCCEED


def _failures_before(workload: Workload) -> Floats:
    """Return, for each task, how many failures in a row led up to it, under whatever ids."""
    tasks = workload.tasks
    lost = np.isin(tasks["outcome"], (k.FAILED, k.OUT_OF_MEMORY, k.NODE_FAILURE))
    goes_on = np.flatnonzero((lost | (tasks["outcome"] == k.PREEMPTED)) & (tasks["after"] >= 0))
    before, count = np.arange(len(tasks)), np.zeros(len(tasks))
    before[tasks["after"][goes_on]], count[tasks["after"][goes_on]] = goes_on, lost[goes_on]
    while (before[before] != before).any():  # each pass doubles the stretch that is counted
        before, count = before[before], count + count[before]
    return count


def _cap(search: Search, counts: Floats | Ints, needed: Flags) -> int | None:
    """Return the highest cap that spares nearly the most, well above what any job `needed`."""
    least = _CAP_MARGIN * counts[needed].max(initial=0)
    caps = [cap for cap in _CAPS if least <= cap < counts.max()]
    if not caps:
        return None
    # Capping a chain spares about its attempts past the cap, which needs no replay to find.
    tasks = search.workload.tasks
    task_j = (tasks["end"] - tasks["start"]) / SECOND_US * search.workload.watts
    spared_j = {cap: task_j[counts > cap].sum() for cap in caps}
    return max(cap for cap in caps if spared_j[cap] >= _NEARLY_ALL * spared_j[caps[0]])


def checkpoint(search: Search, plan: Candidates) -> list[Candidate] | Reason:
    """Return checkpoints with, for each queue, the interval that spares it most, if any does."""
    if not search.has_states:
        return Reason.NO_STATES
    tasks, queues = search.workload.tasks, search.workload.queues
    redone = tasks["final"] != np.arange(len(tasks))
    if not redone.any():
        return Reason.NO_WORK_REDONE
    # Jobs in no queue can be reached only as "every queue".
    by_queue = len(queues) > 1 and tasks["queue"].min() >= 0
    queue = tasks["queue"] if by_queue else np.zeros(len(tasks), int)
    names = queues if by_queue else (EVERY_QUEUE,)
    tried = (Checkpoints({EVERY_QUEUE: every_s}) for every_s in _INTERVALS_S)
    spared = [np.bincount(queue, search.spared_j(checkpoints=c), len(names)) for c in tried]
    every_s = {
        name: _INTERVALS_S[joules.argmax()]
        for name, joules in zip(names, np.transpose(spared), strict=True)
        if joules.max() > 0
    }
    found = [Checkpoints(every_s)] if every_s else []
    if (redone & (tasks["blame"] == k.LIMIT)).any():
        found.append(Checkpoints(before_limit=True))
        if every_s:
            found.append(Checkpoints(every_s, before_limit=True))
    if not found:
        return Reason.CHECKPOINTS_COST
    best = max(found, key=lambda each: search.spared_j(checkpoints=each).sum())
    told = instructions.checkpoint(best, _typical_s(search.workload, best), search.scheduler)
    return [Candidate("checkpoint", {"checkpoints": best}, told)]


def _typical_s(workload: Workload, checkpoints: Checkpoints) -> float | None:
    """Return the mean work between two checkpoints, to five minutes."""
    runs = simulate(workload, Scenario(checkpoints=checkpoints)).runs
    runs = runs[runs["spent"] > 0]
    if not len(runs) or not checkpoints.cost_s:
        return None
    taken = runs["spent"].sum() / SECOND_US / checkpoints.cost_s + len(runs) / 2
    return float(300 * max(1, round((runs["end"] - runs["start"]).sum() / SECOND_US / taken / 300)))


def quarantine(search: Search, plan: Candidates) -> list[Candidate] | Reason:
    """Return the quarantine that spares most, if some node fails its jobs."""
    workload = search.workload
    if not workload.named:
        return Reason.NO_NAMES
    if not search.has_states:
        return Reason.NO_STATES
    if not np.isin(workload.tasks["blame"], (k.NODE, k.BITTEN)).any():
        return Reason.NO_BAD_NODE
    tried = (Quarantine(evidence, days * DAY_S) for evidence, days in ((12, 7), (12, 30), (18, 7)))
    best = max(tried, key=lambda each: search.spared_j(policies=(each,), live_limits=True).sum())
    told = instructions.quarantine([], best.for_s, search.scheduler)
    return [Candidate("quarantine", {"policies": (best,), "live_limits": True}, told, best)]


def node_order(search: Search, plan: Candidates) -> list[Candidate] | Reason:
    """Return an order of nodes, if those of a kind differ in their watts or their failures."""
    workload, site = search.workload, search.workload.site
    if not workload.named:
        return Reason.NO_NAMES
    curves = np.unique(np.column_stack([site.kind, site.idle_w, site.full_w]), axis=0)
    failed = (workload.outages.kind == OUTAGE_KINDS.index("failure")).any()
    if len(curves) == len(np.unique(site.kind)) and not failed and not len(workload.strikes):
        return Reason.NODES_ALIKE
    policy = NodeOrder(sleep=any(each.kind == "power" for each in plan))
    told = instructions.node_order(search.scheduler)
    return [Candidate("node_order", {"policies": (policy,), "live_limits": True}, told, policy)]


def packing(search: Search, plan: Candidates) -> list[Candidate] | Reason:
    """Return packing beside power control, since it saves little until emptied nodes are off."""
    tasks = search.workload.tasks[~search.workload.tasks["ghost"]]
    if not search.workload.named:
        return Reason.NO_NAMES
    if not (tasks["size"] <= 0.5).any():
        return Reason.NO_SHARING
    packed = Candidate("packing", {"pack": True}, instructions.packing(search.scheduler))
    if powered := tuple(each for each in plan if each.kind == "power"):
        return [replace(packed, beside=powered)]
    control = power(search, (packed,))
    if isinstance(control, Reason):
        return [packed]
    first, second = packed.instructions, control[0].instructions
    both = replace(
        first,
        summary=f"{first.summary} {second.summary}",
        settings={**first.settings, **second.settings},
        assumptions=(*first.assumptions, *second.assumptions),
        apply=(*first.apply, *second.apply),
    )
    return [Candidate("packing", {**control[0].changes, "pack": True}, both)]


# Changes that free or move work come first, so that power control is tuned beside them. An order
# of nodes gets a second try, since idle watts matter to it only once empty nodes are switched off.
IN_ORDER = (
    ("retry_cap", retry_cap),
    ("quarantine", quarantine),
    ("node_order", node_order),
    ("power", power),
    ("node_order", node_order),
    ("checkpoint", checkpoint),
    ("packing", packing),
)
