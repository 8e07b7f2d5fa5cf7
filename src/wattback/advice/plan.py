"""Gathers the plan, what was tried in vain, and what replay cannot prove."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from wattback import __version__
from wattback.advice import actions, sampling, search
from wattback.advice.result import Advice, Combined, UpperBound
from wattback.advice.scoring import RESCHEDULED, PlanScorer
from wattback.core import parallel
from wattback.core.errors import InputError
from wattback.core.ranges import Period
from wattback.core.units import DAY_US, from_us
from wattback.history.history import Span
from wattback.ledger.result import Audit
from wattback.levers import policy_file
from wattback.levers.candidates import Candidates, PlanLimits, Reason
from wattback.levers.registry import registry
from wattback.levers.schedulers import Scheduler
from wattback.reliability.result import Nodes
from wattback.simulation import caveats, fidelity
from wattback.simulation.periods import known_at, split
from wattback.simulation.site_rules import words
from wattback.simulation.site_rules.learning import with_learnt_rules
from wattback.simulation.timeline import nodes_on
from wattback.simulation.workload import Workload

NO_TIMES = Reason("needs jobs' times (Start and End)")
TOO_SHORT = Reason("needs a longer log: a week or more")
_ONE_WAY = "Jobs start as logged. Rescheduling them was not used."
_METHOD = (
    "Every choice is made on the first 60% of the covered time. The rest is only scored, so a "
    "change can break a limit there, and the plan then says so.",
    "A range runs from the worst week of the whole log to the best, and takes in what the audit "
    "assumed. It is no confidence interval.",
    "In waits, a job's retries, a crash loop or an array count as one job.",
)


def unreplayed(
    audit: Audit, nodes: Nodes | None, limits: PlanLimits, scheduler: Scheduler, lack: Reason | None
) -> Advice:
    """Return what the audit alone supports. `lack` is why no change could be tried."""
    return Advice(
        name=audit.name,
        currency=audit.currency,
        scheduler=scheduler.name,
        actions=(),
        offers=(),
        combined=Combined(baseline_kwh=audit.covered_kwh),
        chosen_on=None,
        scored=None,
        max_wait_s=limits.wait_s,
        max_slowdown=limits.slowdown,
        goal=limits.goal,
        tried=tuple(search.tried_in_vain(lever, lack) for lever in registry().levers if lack),
        upper_bounds=tuple(bound for bound in _upper_bounds(audit) if bound.kwh > 1e-9),
        replacements=audit.replacements,
        user=None,
        input=audit.input,
        assumptions=audit.assumptions,
        warnings=(*registry().warnings, *audit.warnings),
        generated=audit.generated,
        version=__version__,
        policy_file=None,
        audit=audit,
        nodes=nodes,
        tables=MappingProxyType({"problems": audit.tables["problems"]}),
    )


def make_plan(
    workload: Workload,
    audit: Audit,
    nodes: Nodes | None,
    limits: PlanLimits,
    scheduler: Scheduler,
    seed: int,
) -> Advice:
    """Return the plan that the earlier part of the workload gives, scored once on the rest."""
    try:
        earlier, later = split(workload)
    except InputError:
        return unreplayed(audit, nodes, limits, scheduler, TOO_SHORT)
    searched = sampling.span_to_search(workload, earlier)
    choose = partial(_chosen, workload, earlier, searched, limits, scheduler, seed)
    workload = _at_pue_of(workload, later)
    scorer = PlanScorer(workload, audit, earlier, later, limits)
    # With a core to spare, the baselines are made meanwhile.
    (plan, checked), *_ = parallel.together(choose, *([scorer.prepare] if parallel.is_on() else []))

    its_actions, together, file, offers = parallel.together(
        partial(actions.actions, scorer, plan.actions, scheduler),
        partial(actions.combined, scorer, plan.actions),
        partial(_policy_file, scorer, plan.actions),
        partial(actions.offers, scorer, plan.offers, scheduler),
    )
    baseline, trace = scorer.against().baseline.trace, scorer.run(plan.actions).trace
    timeline = nodes_on(workload, baseline, {"plan": trace}, later)
    has_changes = bool(plan.actions or plan.offers)
    closeness = scorer.closeness if has_changes else None
    compared = fidelity.sampled_span(workload, later) if has_changes else later
    sampled = sampling.record(workload, (searched, earlier), (checked, searched), (compared, later))
    return replace(
        unreplayed(audit, nodes, limits, scheduler, None),
        actions=its_actions,
        offers=offers,
        combined=together,
        marginal_pue=workload.settings.marginal_pue,
        chosen_on=Period(*(from_us(edge, workload.settings.tz) for edge in searched)),
        scored=scorer.against().period,
        tried=plan.tried,
        closeness=closeness,
        sampled=sampled,
        assumptions=(
            *_METHOD,
            *sampling.sentences(sampled),
            *(_both_ways(scorer.with_rules) if closeness else [_ONE_WAY]),
            *caveats.assumptions(workload, trace.scenario),
            *caveats.of_modes(workload, trace),
            *audit.assumptions,
        ),
        warnings=(
            *_about_plan(scorer, together),
            *(scorer.with_rules.site_rules.warnings if closeness else ()),
            *caveats.of_trace(workload, trace),
            *caveats.warnings(workload, trace.scenario),
            *registry().warnings,
            *audit.warnings,
        ),
        policy_file=file,
        tables=MappingProxyType({"timeline": timeline, "problems": audit.tables["problems"]}),
    )


def _chosen(
    workload: Workload,
    earlier: Span,
    searched: Span,
    limits: PlanLimits,
    scheduler: Scheduler,
    seed: int,
) -> tuple[search.SearchResult, Span]:
    """Return the plan that `searched` gives, and the part of it that was rescheduled."""
    since_us = None if searched == earlier else searched[0]
    with known_at(_at_pue_of(workload, searched), searched[1], since_us) as known:
        plan = search.choose(with_learnt_rules(known, searched), searched, limits, scheduler, seed)
        return plan, fidelity.sampled_span(known, searched)


def _policy_file(scorer: PlanScorer, plan: Candidates) -> str | None:
    if not (policies := tuple(action.live for action in plan if action.live)):
        return None
    predicted = scorer.predicted_kwh_a_day(plan)
    return policy_file.dumps(policy_file.PolicyFile(policies, predicted, scorer.limits.wait_s))


def _both_ways(workload: Workload) -> Iterator[str]:
    yield (
        "Our scheduler's waits are like the log's, so each change was also replayed from the "
        "jobs' submit times. Its figures are those of the way that saves less."
    )
    if fidelity.is_large(workload):
        yield "The log is large, so a rescheduled wait is that of one run, with the queue's noise."
    yield from words.assumptions(workload)


def _about_plan(scorer: PlanScorer, plan: Combined) -> Iterator[str]:
    other = plan.other_way
    is_noise = other and other.wait_noise and other.wait_noise.within_noise
    if plan.breaks:
        yield f"The plan broke its limits in the scored period: {'; '.join(plan.breaks)}."
    elif other and not is_noise and other.added_wait_s > scorer.limits.wait_s:
        how = "Rescheduled" if other.way == RESCHEDULED else "With jobs started as logged"
        yield f"{how}, the plan adds {other.added_wait_s:,.0f} s, which is over the limit."
    if scorer.later[1] - scorer.earlier[0] < 7 * DAY_US:
        yield "The log covers less than a week, so the plan may not suit other days."
    if scorer.workload.settings.config.boot_cost and scorer.audit.cost is None:
        yield "boot_cost is not charged, since there is no --price to set it against."


def _upper_bounds(audit: Audit) -> Iterator[UpperBound]:
    lines = audit.lines
    yield UpperBound("time-outs, if they saved no work", lines["timed_out"].kwh)
    yield UpperBound("cancelled jobs, if they saved no work", lines["cancelled"].kwh)
    yield UpperBound("jobs' own crashes", lines["failed"].kwh + lines["out_of_memory"].kwh)
    for noun, unused in (("CPUs", audit.unused_cpus), ("GPUs", audit.unused_gpus)):
        yield UpperBound(f"{noun} asked for and not used", unused.kwh if unused else 0.0)


def _at_pue_of(workload: Workload, span: Span) -> Workload:
    """Return the workload with the PUE at which savings in this span are counted."""
    settings = workload.settings.during(*span)
    return workload if settings is workload.settings else replace(workload, settings=settings)
