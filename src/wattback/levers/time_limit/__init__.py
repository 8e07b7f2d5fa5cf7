"""Raises the time limits of jobs that timed out, and were then run again from nothing."""

from pydantic import Field

from wattback.levers import Candidate, Candidates, Lever, Options, Reason, Search
from wattback.levers.time_limit.policies import RaiseLimits
from wattback.policy.protocol import AnyPolicy, RulePolicy


class TimeLimitOptions(Options):
    """Whether jobs ask for more time."""

    raise_limits: bool = Field(
        False,
        description="Give jobs that tend to time out the time that their earlier runs needed.",
    )


class TimeLimitLever(Lever):
    """It is always an offer, since users must change their requests."""

    kind = "time_limit"
    title = "Raising time limits"
    options = TimeLimitOptions
    search_order = (85,)

    def policies(self, options: TimeLimitOptions, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        return [RaiseLimits()] if options.raise_limits else []

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.time_limit.search import candidates

        return candidates(search)

    def user_policies(self) -> list[RulePolicy]:
        return [RaiseLimits()]


LEVER = TimeLimitLever()
