"""Turns the steps that held into actions: their savings as ranges, their evidence and words."""

from collections.abc import Sequence
from dataclasses import fields
from types import MappingProxyType
from typing import Any

import numpy as np

from wattback.advice import snippets
from wattback.advice.result import Action, Combined, Effect, Evidence, Saving
from wattback.advice.search import Found, Step
from wattback.ledger.result import Range
from wattback.provisioning.study import Chosen
from wattback.simulation import measure, notes
from wattback.simulation.measure import Change
from wattback.simulation.periods import Judge, Judged
from wattback.simulation.policy import Floats
from wattback.units import DAY_US, SECOND_US

_SHOWN = 5
_YEAR_FROM_DAYS = 90
_NONE = Range(0.0, 0.0)
NOTHING = Combined(0.0, Saving(_NONE, None, None), None, 0.0, 0.0, 0, 0, 0, 0.0, None)


def _days(judge: Judge) -> float:
    since, until = judge.span
    covered = (min(b, until) - max(a, since) for a, b in judge.workload.covered)
    return sum(max(0, length) for length in covered) / DAY_US


def _early_kwh(found: Found, step: Step) -> float:
    """What the scored period would have saved at the earlier part's rate, if that is known."""
    if not step.early:
        return step.alone.change.saved_kwh
    return step.early.saved_kwh * _days(found.late) / _days(found.early)


def _effect(
    found: Found, change: Change, other: Change | None, early_kwh: float | None
) -> dict[str, Any]:
    """The figure is the smaller of the two ways to start jobs. The range also takes in the larger,
    the earlier part's rate, and any doubt about the hardware."""
    late, audit = found.late, found.late.audit
    quoted = min(filter(None, (change, other)), key=lambda each: each.saved_kwh)
    figures = [each.saved_kwh for each in (change, other) if each]
    figures += [early_kwh] if early_kwh else []
    doubt = audit.uncertainty.covered_kwh if audit.uncertainty and audit.covered_kwh else None
    factors = [doubt.low / audit.covered_kwh, doubt.high / audit.covered_kwh] if doubt else []
    reach = np.outer(figures, [1.0, *factors])

    def saving(scale: float) -> Saving:
        def worth(amount: float | None) -> Range | None:
            if amount is None:
                return None
            ends = reach * scale * (amount / quoted.saved_kwh if quoted.saved_kwh else 0.0)
            return Range(float(ends.min()), float(ends.max()))

        return Saving(
            worth(quoted.saved_kwh) or _NONE, worth(quoted.saved_cost), worth(quoted.saved_co2_kg)
        )

    long_enough = _days(found.early) + _days(late) >= _YEAR_FROM_DAYS
    shared = {field.name for field in fields(Effect)} & {field.name for field in fields(Change)}
    return {name: getattr(change, name) for name in shared} | {
        "saves_kwh": quoted.saved_kwh,
        "saves_cost": quoted.saved_cost,
        "saves_co2_kg": quoted.saved_co2_kg,
        "saves": saving(1.0),
        "yearly": saving(365 / _days(late)) if long_enough else None,
    }


def combined(found: Found) -> Combined:
    audit = found.late.audit
    change = (found.steps[-1].together if found.steps else found.late.baseline).change
    alone_kwh = sum(step.alone.change.saved_kwh for step in found.steps)
    early_kwh = sum(_early_kwh(found, step) for step in found.steps)
    early_kwh *= change.saved_kwh / alone_kwh if alone_kwh > 0 else 0
    effect = _effect(found, change, found.rescheduled_plan, early_kwh)
    wasted_kwh = audit.group_kwh("lost") + audit.group_kwh("unused")
    share = effect["saves_kwh"] / wasted_kwh if wasted_kwh else None
    return Combined(**effect, baseline_kwh=audit.covered_kwh, recovered_share=share)


def actions(found: Found, plan: Combined, kubernetes: bool) -> tuple[Action, ...]:
    """The largest first. Their `adds_kwh`, in the order found, sum to the plan's saving."""
    totals = np.array([0.0, *(step.together.change.saved_kwh for step in found.steps)])
    added = np.diff(totals) * (plan.saves_kwh / totals[-1] if found.steps else 0)
    others: Sequence[Change | None] = found.rescheduled or [None] * len(found.steps)
    listed = []
    for step, other, adds_kwh in zip(found.steps, others, added, strict=True):
        words, nodes = _words(found.late, step, kubernetes)
        listed.append(
            Action(
                **_effect(found, step.alone.change, other, _early_kwh(found, step)),
                kind=step.kind,
                summary=words.summary,
                adds_kwh=float(adds_kwh),
                settings=MappingProxyType(words.settings),
                evidence=_evidence(found.late, step, nodes),
                assumptions=words.assumptions,
                apply=words.apply,
            )
        )
    return tuple(sorted(listed, key=lambda action: -action.adds_kwh))


def _words(late: Judge, step: Step, kubernetes: bool) -> tuple[snippets.Words, list[str]]:
    """Also the nodes that the action is about."""
    workload, setting, trace = late.workload, step.setting, step.alone.trace
    names = np.array(workload.site.names)
    if step.kind == "power":
        lines = Chosen(setting.get("timer"), setting.get("other"), None).slurm_lines(workload)
        idlest = late.audit.tables["by_node"].sort_by([("idle_kwh", "descending")])["node"]
        nodes = idlest[:_SHOWN].to_pylist() if workload.named else []
        return snippets.power(setting.get("timer"), lines, kubernetes), nodes
    if step.kind == "retry_cap":
        return snippets.retry_cap(setting["max_retries"], kubernetes), []
    if step.kind == "checkpoint":
        return snippets.checkpoint(setting["checkpoints"], _typical_s(step.alone), kubernetes), []
    if step.kind == "quarantine":
        holds = trace.holds[trace.holds.end + workload.origin_us > late.span[0]]
        nodes, counts = np.unique(holds.node, return_counts=True)
        worst = names[nodes[np.argsort(-counts, kind="stable")]].tolist()
        held = names[np.unique(holds.node[holds.end + workload.origin_us > late.span[1]])].tolist()
        return snippets.quarantine(held, setting["policies"][0].for_s, kubernetes), worst[:_SHOWN]
    if step.kind == "node_order":
        order: Floats = trace.policies[0].order  # type: ignore[attr-defined]
        last = np.argsort(-order, kind="stable")[: min(_SHOWN, np.count_nonzero(order))]
        return snippets.node_order(workload.site, order, kubernetes), names[last].tolist()
    return snippets.packing(kubernetes), []


def _typical_s(judged: Judged) -> float | None:
    """The mean work between two checkpoints, to five minutes."""
    runs, checkpoints = judged.trace.runs, judged.trace.scenario.checkpoints
    runs = runs[runs["spent"] > 0]
    if not len(runs) or not checkpoints or not checkpoints.cost_s:
        return None
    taken = runs["spent"].sum() / SECOND_US / checkpoints.cost_s + len(runs) / 2
    return float(300 * max(1, round((runs["end"] - runs["start"]).sum() / SECOND_US / taken / 300)))


def spared_j(late: Judge, step: Step) -> Floats:
    before, after = (
        measure.run_s(late.workload, j.trace, late.span) for j in (late.baseline, step.alone)
    )
    return np.asarray((before - after) * late.workload.watts)


def _evidence(late: Judge, step: Step, nodes: list[str]) -> Evidence:
    if step.kind in ("power", "packing"):
        return Evidence(nodes=tuple(nodes))
    tasks, spared = late.workload.tasks, spared_j(late, step)
    top = np.argsort(-spared, kind="stable")[: min(200, (spared > 1e-6).sum())]
    if not len(top):
        return Evidence(nodes=tuple(nodes))
    by_user = np.bincount(tasks["user"] + 1, spared)
    rows = notes.jobs_of(late.workload, top, ["user"])
    users = dict(zip(rows["user"].to_pylist(), by_user[tasks["user"][top] + 1], strict=True))
    ranked = sorted(filter(None, users), key=lambda user: -users[user])
    jobs = dict.fromkeys(filter(None, rows["job"].to_pylist()))
    return Evidence(tuple(ranked[:_SHOWN]), tuple(jobs)[:_SHOWN], tuple(nodes))
