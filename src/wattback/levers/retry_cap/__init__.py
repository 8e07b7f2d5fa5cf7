"""Stops jobs that fail again and again."""

from pydantic import Field

from wattback.levers import Candidate, Candidates, Count, Lever, Options, Reason, Search, Seconds
from wattback.policy.protocol import AnyPolicy


class RetryOptions(Options):
    """Limits on retries."""

    max_retries: Count = Field(None, description="Retries after a failure.")
    max_restarts: Count = Field(None, description="Restarts under one job id.")
    backoff: Seconds = Field(None, description="Wait before a retry; it doubles.")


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
