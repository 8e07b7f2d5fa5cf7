"""The offer of longer time limits."""

from wattback.core.units import SECOND_US
from wattback.levers.candidates import NO_STATES, Candidate, Reason, Search
from wattback.levers.instructions import Instructions
from wattback.levers.time_limit.policies import MARGIN, RaiseLimits
from wattback.simulation import time_outs
from wattback.simulation.kernel import records as k
from wattback.simulation.rules import in_force
from wattback.simulation.scenario import Scenario

NO_TIME_OUTS = Reason("no job timed out")
NO_LIMITS = Reason("needs jobs' time limits (Timelimit)")
NO_NAMES = Reason("needs job names (JobName), to find the run that followed a time-out")
NOT_OUTGROWN = Reason("no time-out was followed by a longer run that succeeded")
NOT_REDONE = Reason("the log does not show that the runs after time-outs began again from nothing")
LEARNT = Reason("no job timed out again once an earlier run had shown what it needs")


def candidates(search: Search) -> list[Candidate] | Reason:
    """Return the offer, if a longer limit would have been known in time for some time-out."""
    workload, policy = search.workload, RaiseLimits(search.scorer.span[1] / SECOND_US)
    if not workload.has_states:
        return NO_STATES
    if not (workload.tasks["end_cause"] == k.BY_TIME_LIMIT).any():
        return NO_TIME_OUTS
    tries = time_outs.next_tries(workload)
    if not tries.timed_out.any():
        return NO_LIMITS
    if not tries.outgrown.any():
        return NOT_OUTGROWN if workload.tasks["name"].max() >= 0 else NO_NAMES
    if not tries.redone.any():
        return NOT_REDONE
    asks = in_force(workload, Scenario(policies=(policy,))).asks
    if asks is None or not asks["limit"][tries.timed_out].any():
        return LEARNT
    instructions = Instructions(
        "Ask users to request more time for these jobs, which time out and are run again.",
        settings={"margin": MARGIN},
        assumptions=(policy.assumes,),
        apply=("# `wattback advise --user NAME` writes the note for each user.",),
        needs="The users, who must change their requests, and may need a queue with longer limits.",
    )
    return [Candidate("time_limit", (policy,), instructions, may_pass_limits=True)]
