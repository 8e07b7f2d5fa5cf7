"""Gathers the plan, what was tried in vain, and what replay cannot prove."""

from collections.abc import Iterator
from dataclasses import replace
from types import MappingProxyType

from wattback import __version__
from wattback.advice import actions, policy_file, search
from wattback.advice.result import KINDS, Advice, Tried, UpperBound
from wattback.advice.search import Found
from wattback.availability.result import Nodes
from wattback.errors import InputError
from wattback.ledger.result import Audit
from wattback.provisioning import charting
from wattback.provisioning.tuning import Limits
from wattback.simulation import notes
from wattback.simulation.periods import split
from wattback.simulation.policy import Policy
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload
from wattback.units import DAY_US

_METHOD = (
    "Actions are chosen on the first 60% of the covered time and scored on the rest. One that "
    "breaks a limit there is made more cautious, or dropped.",
    "A range takes in the earlier part's rate, both ways to start jobs where both were replayed, "
    "and any doubt about the hardware. It is no confidence interval.",
)


def is_kubernetes(audit: Audit) -> bool:
    return any(file.format in ("kubernetes", "prometheus") for file in audit.input.files)


def unreplayed(audit: Audit, nodes: Nodes | None, limits: Limits, need: str | None) -> Advice:
    """What the audit alone supports. `need` is what the actions lack."""
    return Advice(
        actions=(),
        combined=replace(actions.NOTHING, baseline_kwh=audit.covered_kwh),
        scored=None,
        max_wait_s=limits.wait_s,
        tried=tuple(Tried(kind, need) for kind in KINDS if need),
        upper_bounds=tuple(bound for bound in _upper_bounds(audit) if bound.kwh > 1e-9),
        user=None,
        input=audit.input,
        assumptions=audit.assumptions,
        warnings=audit.warnings,
        generated=audit.generated,
        version=__version__,
        policy_file=None,
        audit=audit,
        nodes=nodes,
        tables=MappingProxyType({"problems": audit.tables["problems"]}),
    )


def study(
    workload: Workload, audit: Audit, nodes: Nodes | None, limits: Limits, seed: int
) -> Advice:
    try:
        early, late = split(workload)
    except InputError:
        return unreplayed(audit, nodes, limits, "needs a longer log: a week or more")
    found = search.find(workload, (early, late), limits, seed)
    plan = actions.combined(found)
    last = (found.steps[-1].together if found.steps else found.late.baseline).trace
    timeline = charting.timeline(workload, found.late.baseline.trace, {"plan": last}, late)
    days = (late[1] - late[0]) / DAY_US
    file = policy_file.PolicyFile(_policies(last.scenario), plan.saves_kwh / days, limits.wait_s)
    short = ["The log covers less than a week, so the plan may not suit other days."]
    return replace(
        unreplayed(audit, nodes, limits, None),
        actions=actions.actions(found, plan, is_kubernetes(audit)),
        combined=plan,
        scored=found.late.period,
        tried=found.tried,
        assumptions=(
            *_METHOD,
            _ways(found),
            *notes.assumptions(workload, last.scenario),
            *audit.assumptions,
        ),
        warnings=(
            *short * (late[1] - early[0] < 7 * DAY_US),
            *_rescheduled_wait(found, limits),
            *notes.of_trace(workload, last),
            *notes.warnings(workload, last.scenario),
            *audit.warnings,
        ),
        policy_file=policy_file.dumps(file) if file.policies else None,
        tables=MappingProxyType({"timeline": timeline, "problems": audit.tables["problems"]}),
    )


def _policies(scenario: Scenario) -> tuple[Policy, ...]:
    return (*filter(None, [scenario.timer]), *scenario.policies)


def _ways(found: Found) -> str:
    if found.rescheduled:
        return (
            "Our scheduler's waits are like the log's, so savings are the smaller of the two ways."
        )
    return "Savings are with jobs started as logged; rescheduling them was not used."


def _rescheduled_wait(found: Found, limits: Limits) -> Iterator[str]:
    if (plan := found.rescheduled_plan) and plan.added_wait_s > limits.wait_s:
        yield (
            f"The added wait is with jobs started as logged. Rescheduled, the plan adds "
            f"{plan.added_wait_s:,.0f} s, which is over the limit."
        )


def _upper_bounds(audit: Audit) -> Iterator[UpperBound]:
    lines = audit.lines
    yield UpperBound("time-outs, if they saved no work", lines["timed_out"].kwh)
    yield UpperBound("cancelled jobs, if they saved no work", lines["cancelled"].kwh)
    yield UpperBound("jobs' own crashes", lines["failed"].kwh + lines["out_of_memory"].kwh)
    for noun, unused in (("CPUs", audit.unused_cpus), ("GPUs", audit.unused_gpus)):
        yield UpperBound(f"{noun} asked for and not used", unused.kwh if unused else 0.0)
