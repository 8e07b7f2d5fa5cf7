"""Turns the chosen changes into a result's actions and offers, with their figures and evidence."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import MappingProxyType

import numpy as np

from wattback.advice import requests
from wattback.advice.result import Action, Alternative, Combined, Evidence
from wattback.advice.scoring import PlanScorer
from wattback.core import parallel
from wattback.levers import policy_file
from wattback.levers.candidates import Candidate, Candidates
from wattback.levers.registry import levers
from wattback.levers.schedulers import Scheduler
from wattback.levers.yardsticks import stand_ins
from wattback.policy.protocol import decides, switches_power
from wattback.simulation import measure
from wattback.simulation.logged import jobs_of
from wattback.simulation.measure import Change
from wattback.simulation.scoring import ScoredRun
from wattback.simulation.yardsticks import Yardstick

_SHOWN = 5


def combined(scorer: PlanScorer, plan: Candidates) -> Combined:
    """Return the effect of all the actions in one replay."""
    audit = scorer.against().audit
    baseline = Combined(
        baseline_kwh=audit.covered_kwh,
        baseline_cost=audit.covered_cost,
        baseline_co2_kg=audit.covered_co2_kg,
    )
    if not plan:
        return baseline
    effect = scorer.effect(plan)
    wasted_kwh = audit.group_kwh("lost") + audit.group_kwh("unused")
    share = effect.saves_kwh / wasted_kwh if wasted_kwh else None
    return replace(baseline, **vars(effect), recovered_share=share)


def actions(scorer: PlanScorer, plan: Candidates, scheduler: Scheduler) -> tuple[Action, ...]:
    """Return the actions, the largest first. Each adds to those before it in the search."""

    def steps() -> list[Change]:
        way, counts = scorer.ways_by_saving(plan)[0], range(len(plan) + 1)
        return parallel.each(lambda count: scorer.run(plan[:count], way).change, counts)

    if not plan:
        return ()
    described = (partial(_described, scorer, candidate, scheduler) for candidate in plan)
    *alone, changes = parallel.together(*described, steps)
    goal, found = scorer.limits.goal, []
    for action, (before, after) in zip(alone, pairwise(changes), strict=True):
        added = replace(action, adds_kwh=after.supported_kwh - before.supported_kwh)
        found.append((after.supported(goal) - before.supported(goal), added))
    return tuple(action for _, action in sorted(found, key=lambda pair: -pair[0]))


def offers(scorer: PlanScorer, offered: Candidates, scheduler: Scheduler) -> tuple[Action, ...]:
    """Return the offers, the largest first. They add nothing to the plan."""
    found = parallel.each(lambda offer: _described(scorer, offer, scheduler), offered)
    return tuple(sorted(found, key=lambda offer: -offer.saved(scorer.limits.goal)))


def _described(scorer: PlanScorer, candidate: Candidate, scheduler: Scheduler) -> Action:
    from_split, overlaps = scorer, candidate.could_stand_in and candidate.beside
    if overlaps:
        # Or it would be credited with the time that the others take to begin saving.
        scorer = scorer.settled()

    def rival() -> Alternative | None:
        if not candidate.rival:
            return None
        way = scorer.ways_by_saving((candidate,), candidate.beside)[0]
        return _alternative(scorer, candidate.rival, way, candidate.beside)

    alternative, effect = parallel.together(
        rival, partial(scorer.effect, (candidate,), candidate.beside)
    )
    alone, instructions = scorer.run((candidate,), beside=candidate.beside), candidate.instructions
    if candidate.summary_with_nodes:
        instructions = replace(
            instructions, summary=candidate.summary_with_nodes(_nodes(scorer, candidate, alone))
        )
    traces = (
        scorer.run((), effect.way, candidate.beside).trace,
        scorer.run((candidate,), effect.way, candidate.beside).trace,
    )
    return Action(
        **vars(effect),
        kind=candidate.kind,
        title=next(lever.title for lever in levers() if lever.kind == candidate.kind),
        switches_nodes=any(map(switches_power, candidate.policies)),
        summary=instructions.summary,
        adds_kwh=0.0,
        settings=MappingProxyType(dict(instructions.settings)),
        evidence=_evidence(scorer, candidate, alone),
        assumptions=instructions.assumptions,
        apply=(*_not_in_file(candidate, scheduler), *instructions.apply),
        needs=instructions.needs,
        alternative=alternative,
        trade_offs=instructions.trade_offs,
        instead=_alternative(from_split, candidate, effect.way, ()) if overlaps else None,
        requests=requests.listed(
            scorer.workload, candidate.policies, traces, scorer.later, effect.saves_kwh
        ),
        yardsticks=tuple(_yardsticks(scorer, candidate)),
    )


def _yardsticks(scorer: PlanScorer, candidate: Candidate) -> Iterator[Yardstick]:
    baseline = scorer.against().baseline.trace
    for each in stand_ins(candidate.policies, scorer.workload, baseline, scorer.later, False):
        other = replace(candidate, policies=each.policies)
        yield Yardstick.of(each, scorer.run((other,), beside=candidate.beside).change)


def _not_in_file(candidate: Candidate, scheduler: Scheduler) -> tuple[str, ...]:
    """Return how to get an offer that `wattback run` carries out into the policy file."""
    instructions, runs = (
        candidate.instructions,
        scheduler.runs_live and any(map(decides, candidate.policies)),
    )
    if not (runs and candidate.live and instructions.needs):
        return ()
    if instructions.if_offered is not None:
        return instructions.if_offered
    first = "# The plan's policy file leaves this out. To take it, add these lines to the file:"
    return first, *policy_file.table(candidate.live).splitlines()


def _alternative(scorer: PlanScorer, rival: Candidate, way: str, beside: Candidates) -> Alternative:
    change = scorer.change((rival,), way, beside)
    return Alternative(
        rival.instructions.summary,
        change.supported_kwh,
        change.supported_cost,
        change.added_wait_s,
        change.boots,
        change.slowdown,
        change.supported_co2_kg,
        change.deferred_wait.mean_s if change.deferred_wait else None,
    )


def _evidence(scorer: PlanScorer, candidate: Candidate, alone: ScoredRun) -> Evidence:
    """Return the nodes that a change is about, and the jobs whose runs it spares, with users."""
    workload, trace = scorer.workload, alone.trace
    nodes = tuple(_nodes(scorer, candidate, alone)[:_SHOWN])
    is_about_nodes = trace.scenario.switches_power or trace.modes or trace.changed.taken_out
    if is_about_nodes or trace.deferrable.any():  # a deferred job is spared nothing
        return Evidence(nodes=nodes)
    baseline = scorer.against(beside=candidate.beside).baseline.trace
    before_s, after_s = (measure.run_s(workload, run, scorer.later) for run in (baseline, trace))
    spared_j = (before_s - after_s) * workload.watts
    top = np.argsort(-spared_j, kind="stable")[: min(200, (spared_j > 1e-6).sum())]
    if not len(top):
        return Evidence(nodes=nodes)
    user = workload.tasks["user"] + 1
    rows = jobs_of(workload, top, ["user"])
    by_user = dict(
        zip(rows["user"].to_pylist(), np.bincount(user, spared_j)[user[top]], strict=True)
    )
    users = sorted(filter(None, by_user), key=lambda name: -by_user[name])
    jobs = dict.fromkeys(filter(None, rows["job"].to_pylist()))
    return Evidence(tuple(users[:_SHOWN]), tuple(jobs)[:_SHOWN], nodes)


def _nodes(scorer: PlanScorer, candidate: Candidate, alone: ScoredRun) -> list[str]:
    """Return the nodes most often quarantined, or last in the order, or else idle for longest."""
    workload, trace = scorer.workload, alone.trace
    names = np.array(workload.site.names)
    if trace.changed.taken_out:
        return []  # its settings name them
    if len(trace.holds):
        holds = trace.holds[trace.holds.end + workload.origin_us > scorer.later[0]]
        nodes, counts = np.unique(holds.node, return_counts=True)
        return list(names[nodes[np.argsort(-counts, kind="stable")]].tolist())
    if trace.order is not None:
        last_first = np.argsort(-trace.order, kind="stable")
        return list(names[last_first[: np.count_nonzero(trace.order)]].tolist())
    if any(map(switches_power, candidate.policies)) and workload.named:
        by_node = scorer.against().audit.tables["by_node"]
        return list(by_node.sort_by([("idle_kwh", "descending")])["node"][:_SHOWN].to_pylist())
    return []
