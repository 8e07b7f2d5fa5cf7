"""Chooses the actions and the offers. It is given a History cut at the split, and sees no more."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from wattback import progress
from wattback.advice import candidates
from wattback.advice.candidates import Candidate, Candidates, Reason, Search, scenario_of
from wattback.advice.result import KINDS, Tried
from wattback.history.history import Span
from wattback.provisioning.choice import NEAR_SHARE
from wattback.provisioning.schedulers import Scheduler
from wattback.provisioning.tuning import Limits
from wattback.simulation.measure import Change
from wattback.simulation.periods import Judge
from wattback.simulation.scenario import Scenario
from wattback.simulation.waits import DELAYED_S
from wattback.simulation.workload import Workload

LEAST_SHARE = 0.0005  # of the energy, for a change to be worth its trouble
_UNSUPPORTED = (
    "Evidence that these nodes were on and unused: node events, and the jobs' node names."
)
_MINOR = "Your decision. It adds little to the plan's saving, and makes some jobs wait."


@dataclass(frozen=True)
class Plan:
    """The actions in the order of the search, the offers, and what was left out."""

    actions: Candidates
    offers: Candidates
    tried: tuple[Tried, ...]


def choose(earlier: Workload, span: Span, limits: Limits, scheduler: Scheduler, seed: int) -> Plan:
    """Return the plan for a workload that ends with `span`.

    Each kind of change is tried in turn. An action must pay beside the actions before it. It must
    keep the limits both with them and alone, since operators apply one change at a time. If it
    does not, its rival is tried. An offer must pay and keep the limits by itself.
    """
    search = Search(Judge(earlier, Scenario(), span), limits, scheduler, seed)
    known: dict[tuple[int, ...], Change] = {(): search.judge.baseline.change}

    def change_of(together: Candidates) -> Change:
        key = tuple(id(each.changes) for each in together)
        if key not in known:
            known[key] = search.judge(scenario_of(together, Scenario(), span)).change
        return known[key]

    actions: Candidates = ()
    offers: Candidates = ()
    considered: list[Candidate] = []  # which keeps the ids in `known` from being used again
    reasons: dict[str, Reason] = {}
    for kind, propose in candidates.IN_ORDER:
        if any(each.kind == kind for each in (*actions, *offers)):
            continue
        progress.tell(f"Trying {kind.replace('_', ' ')}")
        found = propose(search, actions)
        if isinstance(found, Reason):
            reasons[kind] = found
            continue
        considered += found
        while found:
            candidate, *found = found
            is_offer = candidate.instructions.needs is not None
            others = candidate.beside if is_offer else actions
            before, after = change_of(others), change_of((*others, candidate))
            fault = _fault(search, before, after)
            if not fault and not is_offer:
                fault = _broken_limit(search, change_of(()), change_of((candidate,)))
            if fault:
                reasons[kind] = fault
                found += [candidate.rival] if candidate.rival else []
            elif after.supported_kwh - before.supported_kwh <= _least_kwh(search):
                offers += (_as_offer(candidate, _UNSUPPORTED),)
            elif is_offer:
                offers += (candidate,)
            else:
                actions += (candidate,)
    actions, minor = _without_minor(search, actions, change_of)
    offers += tuple(_as_offer(candidate, _MINOR) for candidate in minor)
    kept = {candidate.kind for candidate in (*actions, *offers)}
    tried = (Tried(kind, reasons[kind].value) for kind in KINDS if kind not in kept)
    return Plan(actions, offers, tuple(tried))


def _as_offer(candidate: Candidate, needs: str) -> Candidate:
    return replace(candidate, instructions=replace(candidate.instructions, needs=needs))


def _without_minor(
    search: Search, actions: Candidates, change_of: Callable[[Candidates], Change]
) -> tuple[Candidates, Candidates]:
    """Return the actions to keep, and those that delay jobs though the plan hardly needs them."""
    enough_kwh = (1 - NEAR_SHARE) * change_of(actions).supported_kwh
    minor: Candidates = ()
    for candidate in reversed(actions):
        rest = tuple(each for each in actions if each is not candidate)
        if (
            change_of((candidate,)).wait.max_s > DELAYED_S
            and change_of(rest).supported_kwh >= enough_kwh
            and not _broken_limit(search, change_of(()), change_of(rest))
        ):
            actions, minor = rest, (*minor, candidate)
    return actions, minor


def _least_kwh(search: Search) -> float:
    return LEAST_SHARE * search.judge.audit.covered_kwh


def _fault(search: Search, before: Change, after: Change) -> Reason | None:
    """Return why a change that turns `before` into `after` is not worth making, if it is not."""
    if after.jobs_cut_short:
        return Reason.CUTS_JOBS
    if after.saved_kwh < before.saved_kwh:
        return Reason.COSTS_ENERGY
    if after.saved_kwh - before.saved_kwh <= _least_kwh(search):
        return Reason.TOO_LITTLE
    charged = search.workload.settings.config.boot_cost and after.boots > before.boots
    if charged and (after.saved_cost or 0) < (before.saved_cost or 0):
        return Reason.BOOTS_COST
    return _broken_limit(search, before, after)


def _broken_limit(search: Search, before: Change, after: Change) -> Reason | None:
    judge, limits = search.judge, search.limits
    if after.added_wait_s > max(limits.wait_s, before.added_wait_s):
        return Reason.TOO_MUCH_WAIT
    if after.boots > limits.cycles * judge.workload.node_days(judge.span):
        return Reason.TOO_MANY_BOOTS
    return None
