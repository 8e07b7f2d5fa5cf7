"""The power control to advise."""

from dataclasses import replace

from wattback.levers.candidates import (
    Candidate,
    Candidates,
    Reason,
    Search,
    policies_of,
)
from wattback.levers.power import choice
from wattback.levers.power.instructions import instructions
from wattback.levers.power.timer import IdleTimer
from wattback.simulation.scenario import Scenario

NO_IDLE = Reason("no node was idle")
NO_TIMER = Reason("no timer saved energy within the wait allowed")


def candidates(search: Search, plan: Candidates) -> list[Candidate] | Reason:
    """Return the simplest power control that saves nearly the most, beside the plan so far."""
    workload, span, lines = search.workload, search.scorer.span, search.audit.lines
    if not plan and not lines["idle"].kwh and not lines["off"].kwh:
        return NO_IDLE
    base = Scenario(policies=policies_of(plan), live_limits=True)
    tuned = choice.choose(workload, base, span, search.limits, search.seed, search.scheduler)
    if not tuned.recommended:
        return NO_TIMER

    def candidate(policy: choice.PowerPolicy) -> Candidate:
        timer = policy if isinstance(policy, IdleTimer) else None
        other = tuned.other if timer and timer == tuned.timer else None
        named = workload.named or bool(workload.fleet.listed)
        steps = instructions(timer, other, workload.site, named, search.scheduler)
        return Candidate(
            "power", (choice.as_it_runs(policy, search.scheduler),), steps, live=policy
        )

    rival = candidate(tuned.runner_up) if tuned.runner_up else None
    return [replace(candidate(tuned.recommended), rival=rival)]
