"""Turns the chosen changes into a result's actions and offers, with their figures and evidence."""

from dataclasses import replace
from itertools import pairwise
from types import MappingProxyType

import numpy as np

from wattback.advice import instructions, policy_file
from wattback.advice.candidates import Candidate, Candidates
from wattback.advice.result import Action, Alternative, Combined, Evidence
from wattback.advice.scoring import Scorer
from wattback.provisioning.controller import Controller
from wattback.provisioning.schedulers import Scheduler
from wattback.simulation import measure, notes
from wattback.simulation.periods import Judged
from wattback.simulation.policies import Quarantine

_SHOWN = 5


def combined(scorer: Scorer, plan: Candidates) -> Combined:
    """Return the effect of all the actions in one replay."""
    audit = scorer.judge().audit
    if not plan:
        return Combined(baseline_kwh=audit.covered_kwh)
    effect = scorer.effect(plan)
    wasted_kwh = audit.group_kwh("lost") + audit.group_kwh("unused")
    share = effect["saves_kwh"] / wasted_kwh if wasted_kwh else None
    return Combined(**effect, baseline_kwh=audit.covered_kwh, recovered_share=share)


def actions(scorer: Scorer, plan: Candidates, way: str, scheduler: Scheduler) -> tuple[Action, ...]:
    """Return the actions, the largest first. Each adds to those before it in the search."""
    steps = (scorer.run(plan[:count], way).change.supported_kwh for count in range(len(plan) + 1))
    added = (after - before for before, after in pairwise(steps))
    found = (_described(scorer, *pair, scheduler) for pair in zip(plan, added, strict=True))
    return tuple(sorted(found, key=lambda action: -action.adds_kwh))


def offers(scorer: Scorer, offered: Candidates, scheduler: Scheduler) -> tuple[Action, ...]:
    """Return the offers, the largest first. They add nothing to the plan."""
    found = (_described(scorer, candidate, 0.0, scheduler) for candidate in offered)
    return tuple(sorted(found, key=lambda offer: -offer.saves_kwh))


def _described(
    scorer: Scorer, candidate: Candidate, adds_kwh: float, scheduler: Scheduler
) -> Action:
    alone, told = scorer.run((candidate,), beside=candidate.beside), candidate.instructions
    if isinstance(candidate.policy, Quarantine):
        # The setting is as chosen. The nodes that it held are only examples.
        held = _nodes(scorer, candidate, alone)
        told = replace(
            instructions.quarantine(held, candidate.policy.for_s, scheduler), needs=told.needs
        )
    effect, rival = scorer.effect((candidate,), candidate.beside), candidate.rival
    return Action(
        **effect,
        kind=candidate.kind,
        summary=told.summary,
        adds_kwh=adds_kwh,
        settings=MappingProxyType(dict(told.settings)),
        evidence=_evidence(scorer, candidate, alone),
        assumptions=told.assumptions,
        apply=(*_not_in_file(candidate, scheduler), *told.apply),
        needs=told.needs,
        alternative=_alternative(scorer, rival, effect["way"]) if rival else None,
    )


def _not_in_file(candidate: Candidate, scheduler: Scheduler) -> tuple[str, ...]:
    """Return how to get an offer that `wattback run` carries out into the policy file."""
    runs = scheduler.runs_live and "policies" in candidate.changes
    if not (runs and candidate.policy and candidate.instructions.needs):
        return ()
    if isinstance(candidate.policy, Controller):
        return ("# The plan's policy file leaves this out. `wattback capacity` writes its own.",)
    first = "# The plan's policy file leaves this out. To take it, add these lines to the file:"
    return first, *policy_file.table(candidate.policy)


def _alternative(scorer: Scorer, rival: Candidate, way: str) -> Alternative:
    change = scorer.run((rival,), way).change
    return Alternative(
        rival.instructions.summary,
        change.supported_kwh,
        change.supported_cost,
        change.added_wait_s,
        change.boots,
    )


def _evidence(scorer: Scorer, candidate: Candidate, alone: Judged) -> Evidence:
    """Return the nodes that a change is about, and the jobs whose runs it spares, with users."""
    workload, trace = scorer.workload, alone.trace
    nodes = tuple(_nodes(scorer, candidate, alone)[:_SHOWN])
    if trace.scenario.switches_power:
        return Evidence(nodes=nodes)
    baseline = scorer.judge(beside=candidate.beside).baseline.trace
    before_s, after_s = (measure.run_s(workload, run, scorer.later) for run in (baseline, trace))
    spared_j = (before_s - after_s) * workload.watts
    top = np.argsort(-spared_j, kind="stable")[: min(200, (spared_j > 1e-6).sum())]
    if not len(top):
        return Evidence(nodes=nodes)
    user = workload.tasks["user"] + 1
    rows = notes.jobs_of(workload, top, ["user"])
    by_user = dict(
        zip(rows["user"].to_pylist(), np.bincount(user, spared_j)[user[top]], strict=True)
    )
    users = sorted(filter(None, by_user), key=lambda name: -by_user[name])
    jobs = dict.fromkeys(filter(None, rows["job"].to_pylist()))
    return Evidence(tuple(users[:_SHOWN]), tuple(jobs)[:_SHOWN], nodes)


def _nodes(scorer: Scorer, candidate: Candidate, alone: Judged) -> list[str]:
    """Return the nodes most often quarantined, or last in the order, or else idle for longest."""
    workload, trace = scorer.workload, alone.trace
    names = np.array(workload.site.names)
    if len(trace.holds):
        holds = trace.holds[trace.holds.end + workload.origin_us > scorer.later[0]]
        nodes, counts = np.unique(holds.node, return_counts=True)
        return list(names[nodes[np.argsort(-counts, kind="stable")]].tolist())
    for policy in trace.policies:
        if (order := getattr(policy, "order", None)) is not None:
            return list(
                names[np.argsort(-order, kind="stable")[: np.count_nonzero(order)]].tolist()
            )
    if candidate.kind == "power" and workload.named:
        by_node = scorer.judge().audit.tables["by_node"]
        return list(by_node.sort_by([("idle_kwh", "descending")])["node"][:_SHOWN].to_pylist())
    return []
