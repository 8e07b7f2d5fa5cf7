"""Keeps new jobs off nodes that fail, or crash jobs, far more than the others."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from wattback.levers import Candidate, Candidates, Lever, Options, Reason, Search
from wattback.levers.options import TIME, duration
from wattback.policy.protocol import AnyPolicy


class QuarantineOptions(Options):
    """Whether to quarantine suspect nodes, and for how long."""

    quarantine: bool = Field(
        False, description="Keep new jobs off nodes that fail far more than others."
    )
    quarantine_for: Annotated[float | None, duration(60), TIME] = Field(
        None, description="How long a quarantine lasts. The default is 7d."
    )


class QuarantineLever(Lever):
    """It is an action wherever `wattback run` can drain a node."""

    kind = "quarantine"
    title = "Taking bad nodes out of service"
    options = QuarantineOptions
    search_order = (20,)

    def policies(
        self, options: QuarantineOptions, others: tuple[AnyPolicy, ...]
    ) -> list[AnyPolicy]:
        from wattback.levers.quarantine.policy import Quarantine

        if options.quarantine_for:
            return [Quarantine(for_s=options.quarantine_for)]
        return [Quarantine()] if options.quarantine else []

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.quarantine.search import candidates

        return candidates(search)

    def saved_policies(self) -> Mapping[str, type]:
        from wattback.levers.quarantine.policy import Quarantine

        return {"quarantine": Quarantine}


LEVER = QuarantineLever()
