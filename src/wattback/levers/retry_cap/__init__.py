"""Stops jobs that fail again and again."""

from pydantic import Field

from wattback.levers import Candidate, Candidates, Count, Lever, Options, Reason, Search, Seconds
from wattback.policy.protocol import AnyPolicy


class RetryOptions(Options):
    """Limits on retries."""

    max_retries: Count = Field(
        None, description="Retry a failed job at most N times, under any job id."
    )
    max_restarts: Count = Field(
        None,
        description="Restart a job at most N times under one id, as a scheduler can enforce.",
    )
    backoff: Seconds = Field(
        None,
        description="Wait this long before the first retry, and double that for each next one.",
    )


class RetryCapLever(Lever):
    """It comes first in the search, since it frees nodes for the other levers."""

    kind = "retry_cap"
    title = "Stopping crash loops"
    options = RetryOptions
    search_order = (10,)

    def policies(self, options: RetryOptions, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        from wattback.levers.retry_cap.policies import Backoff, RestartLimit, RetryLimit

        found: list[AnyPolicy] = []
        if options.max_retries is not None:
            found.append(RetryLimit(options.max_retries))
        if options.max_restarts is not None:
            found.append(RestartLimit(options.max_restarts))
        if options.backoff:
            found.append(Backoff(options.backoff))
        return found

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.retry_cap.search import candidates

        return candidates(search)


LEVER = RetryCapLever()
