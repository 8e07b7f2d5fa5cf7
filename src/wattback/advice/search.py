"""Chooses the actions and the offers. It is given a History cut at the split, and sees no more."""

from dataclasses import dataclass, replace
from functools import partial

from wattback.advice.result import Tried
from wattback.advice.scenarios import scenario_of
from wattback.core import parallel, progress
from wattback.core.text import listed
from wattback.history.history import Span
from wattback.levers.candidates import (
    NEAR_SHARE,
    ROUNDING,
    Candidate,
    Candidates,
    PlanLimits,
    Reason,
    Search,
)
from wattback.levers.lever import Lever, candidates_of
from wattback.levers.registry import lever_of, levers
from wattback.levers.schedulers import Scheduler
from wattback.simulation.measure import Change
from wattback.simulation.scenario import Scenario
from wattback.simulation.scoring import Scorer
from wattback.simulation.waits import DELAYED_S
from wattback.simulation.workload import Workload

MIN_SAVING_SHARE = 0.0005  # of what the goal counts, for a change to be worth its trouble
MIN_FREED_SHARE = 0.005  # likewise of the capacity, for an offer that only frees some

TOO_LITTLE = Reason("it saved next to nothing")
FREES_LITTLE = Reason("it saved and freed next to nothing, after the jobs that it harmed")
BOOTS_COST = Reason("its boots cost more than it saved")
CUTS_JOBS = Reason("it cut short jobs that would have succeeded")
LEAVES_JOBS = Reason("it left jobs with no nodes to run on")
TOO_MUCH_WAIT = Reason("it added more wait than is allowed")
TOO_SLOW = Reason("it slowed jobs more than is allowed")
TOO_MANY_BOOTS = Reason("it needed too many power cycles")
_UNSUPPORTED = (
    "Evidence that these nodes were on and unused: node events, and the jobs' node names."
)
_MINOR = "Your decision. It adds little to the plan's saving, and makes some jobs wait."
_INSTEAD = "It adds nothing to the plan, so its figures are for doing it instead of {}."


@dataclass(frozen=True)
class SearchResult:
    """The actions in the order of the search, the offers, and what was left out."""

    actions: Candidates
    offers: Candidates
    tried: tuple[Tried, ...]


def choose(
    earlier: Workload, span: Span, limits: PlanLimits, scheduler: Scheduler, seed: int
) -> SearchResult:
    """Return the plan for a workload that ends with `span`.

    Slower jobs use up wait and idle time that other actions could have had. So a plan that slows
    jobs must save clearly more than the best one that does not.
    """
    search = Search(Scorer(earlier, Scenario(), span), limits, scheduler, seed)
    plan = _searched(search, may_slow=True)
    if not _change(search, plan.actions).slowdown:
        return plan
    simpler = _searched(search, may_slow=False)
    enough = (1 - NEAR_SHARE) * _gain(search, plan.actions)
    return simpler if _gain(search, simpler.actions) >= enough else plan


def _searched(search: Search, may_slow: bool) -> SearchResult:
    """Return the plan from trying each lever in turn.

    An action must pay beside the actions before it. It must keep the limits both with them and
    alone, since operators apply one change at a time. If it does not, its rival is tried. An offer
    must pay and keep the limits by itself.
    """
    actions: Candidates = ()
    offers: Candidates = ()
    reasons: dict[str, Reason] = {}
    overlapping: list[tuple[Lever, Candidate]] = []  # offers to judge once the actions are known
    for lever in _in_search_order():
        if any(each.kind == lever.kind for each in (*actions, *offers)):
            continue
        progress.tell(f"Trying {lever.kind.replace('_', ' ')}")
        found = candidates_of(lever, search, actions)
        if isinstance(found, Reason):
            reasons[lever.kind] = found
            continue
        waiting = [_with_partners(search, lever, candidate, actions) for candidate in found]
        while waiting:
            candidate = waiting.pop(0)
            if not may_slow and _slows_jobs(search, candidate):
                candidate = _as_offer(candidate, _MINOR)
            if lever.overlaps and candidate.instructions.needs:
                overlapping.append((lever, candidate))
                continue
            verdict = _verdict(search, candidate, actions)
            if isinstance(verdict, Reason):
                reasons[lever.kind] = verdict
                if following := candidate.rival or candidate.otherwise:
                    waiting.append(following)
            elif verdict.instructions.needs is None:
                actions += (verdict,)
            else:
                offers += (verdict,)
    actions, minor = _without_minor(search, actions)
    offers += tuple(_as_offer(candidate, _MINOR) for candidate in minor)
    for lever, offer in overlapping:
        verdict = _overlapping_verdict(search, lever, offer, actions)
        if isinstance(verdict, Reason):
            reasons[lever.kind] = verdict
        else:
            offers += (verdict,)
    kept = {candidate.kind for candidate in (*actions, *offers)}
    left_out = (lever for lever in levers() if lever.kind not in kept)
    tried = (tried_in_vain(lever, reasons[lever.kind]) for lever in left_out)
    return SearchResult(actions, offers, tuple(tried))


def _slows_jobs(search: Search, candidate: Candidate) -> bool:
    """Return whether this is an action that makes jobs run longer."""
    return not candidate.instructions.needs and _change(search, (candidate,)).slowdown > 0


def tried_in_vain(lever: Lever, reason: Reason) -> Tried:
    """Return the result's record of a lever that gave nothing."""
    return Tried(lever.kind, reason.text, lever.title)


def _in_search_order() -> list[Lever]:
    turns = [(place, lever) for lever in levers() for place in lever.search_order]
    return [lever for _, lever in sorted(turns, key=lambda turn: turn[0])]


def _with_partners(
    search: Search, lever: Lever, candidate: Candidate, plan: Candidates
) -> Candidate:
    """Return a candidate together with the levers that it pays beside.

    If the plan has those, it is measured by what it adds to them. If not, they are tuned for it
    and become a part of it.
    """
    if planned := tuple(action for action in plan if action.kind in lever.pays_beside):
        return replace(candidate, beside=planned)
    for partner in filter(None, map(lever_of, lever.pays_beside)):
        found = candidates_of(partner, search, (candidate,))
        if not isinstance(found, Reason):
            candidate = _joined(candidate, found[0])
    return candidate


def _joined(first: Candidate, second: Candidate) -> Candidate:
    """Return two changes as one. It is an offer, since the policy file cannot hold it as one."""
    own, other = first.instructions, second.instructions
    both = replace(
        own,
        summary=f"{own.summary} {other.summary}",
        settings={**own.settings, **other.settings},
        assumptions=(*own.assumptions, *other.assumptions),
        apply=(*own.apply, *other.apply),
        needs=own.needs or other.needs or "Your decision, since the two changes pay only together.",
    )
    return Candidate(first.kind, (*first.policies, *second.policies), both)


def _verdict(search: Search, candidate: Candidate, actions: Candidates) -> Candidate | Reason:
    """Return the candidate as the action or the offer that it is, or why it is neither."""
    is_offer = candidate.instructions.needs is not None
    others = candidate.beside if is_offer else actions
    before, after = parallel.each(partial(_change, search), [others, (*others, candidate)])
    if candidate.frees_capacity and is_offer:
        return candidate if _frees_enough(search, before, after) else FREES_LITTLE
    fault = _fault(search, before, after)
    if not fault and not (is_offer and candidate.may_pass_limits):
        fault = _broken_limit(search, before, after)
    if not fault and not is_offer:
        fault = _broken_limit(search, _change(search, ()), _change(search, (candidate,)))
    if fault:
        return fault
    if _gain(search, (*others, candidate)) - _gain(search, others) <= _min_saving(search):
        return TOO_LITTLE if candidate.otherwise else _as_offer(candidate, _UNSUPPORTED)
    return candidate


def _overlapping_verdict(
    search: Search, lever: Lever, offer: Candidate, actions: Candidates
) -> Candidate | Reason:
    """Judge an offer by what it adds to the actions that it overlaps, or else in their place."""
    beside = tuple(action for action in actions if action.kind in lever.overlaps)
    verdict = _verdict(search, replace(offer, beside=beside), actions)
    if not (isinstance(verdict, Reason) and beside and offer.could_stand_in):
        return verdict
    alone = _verdict(search, offer, actions)
    if isinstance(alone, Reason):
        return alone
    titles = listed([each.title.lower() for each in levers() if each.kind in lever.overlaps])
    return _as_offer(alone, f"{alone.instructions.needs} {_INSTEAD.format(titles)}")


def _frees_enough(search: Search, before: Change, after: Change) -> bool:
    """Return whether a change frees a notable share of the nodes' hours, or of the GPUs'."""
    workload, changed = search.workload, after.changed_requests
    least = MIN_FREED_SHARE * 24 * workload.node_days(search.scorer.span)
    if changed and changed.freed_gpu_hours > least * workload.nodes["gpus"].mean():
        return True
    return after.freed_node_hours - before.freed_node_hours > least


def _change(search: Search, together: Candidates) -> Change:
    return search.scorer.change(scenario_of(together, Scenario(), search.scorer.span))


def _gain(search: Search, together: Candidates) -> float:
    """Return what these changes save of the goal, as far as the log supports it."""
    return _change(search, together).supported(search.limits.goal)


def _as_offer(candidate: Candidate, needs: str) -> Candidate:
    return replace(candidate, instructions=replace(candidate.instructions, needs=needs))


def _without_minor(search: Search, actions: Candidates) -> tuple[Candidates, Candidates]:
    """Return the actions to keep, and those that delay jobs though the plan hardly needs them."""
    enough = (1 - NEAR_SHARE) * _gain(search, actions)
    minor: Candidates = ()
    for candidate in reversed(actions):
        rest = tuple(each for each in actions if each is not candidate)
        if (
            _change(search, (candidate,)).wait.max_s > DELAYED_S
            and _gain(search, rest) >= enough
            and not _broken_limit(search, _change(search, ()), _change(search, rest))
        ):
            actions, minor = rest, (*minor, candidate)
    return actions, minor


def _min_saving(search: Search) -> float:
    audit = search.audit
    whole = search.limits.goal.pick(audit.covered_kwh, audit.covered_cost, audit.covered_co2_kg)
    return MIN_SAVING_SHARE * abs(whole)


def _fault(search: Search, before: Change, after: Change) -> Reason | None:
    """Return why a change that turns `before` into `after` is not worth making, if it is not."""
    if after.jobs_cut_short:
        return CUTS_JOBS
    if after.jobs_unplaced > before.jobs_unplaced:
        return LEAVES_JOBS
    goal = search.limits.goal
    added = after.saved(goal) - before.saved(goal)
    if added < -1e-6 * _min_saving(search):
        return Reason(f"it cost {goal.noun}")
    if added <= _min_saving(search):
        return TOO_LITTLE
    charged = search.workload.settings.config.boot_cost and after.boots > before.boots
    if charged and (after.saved_cost or 0) < (before.saved_cost or 0):
        return BOOTS_COST
    return None


def _broken_limit(search: Search, before: Change, after: Change) -> Reason | None:
    limits = search.limits
    if after.added_wait_s > max(limits.wait_s, before.added_wait_s):
        return TOO_MUCH_WAIT
    if after.slowdown > (limits.slowdown or 0) + ROUNDING:
        return TOO_SLOW
    if after.boots > limits.cycles * search.workload.node_days(search.scorer.span):
        return TOO_MANY_BOOTS
    return None
