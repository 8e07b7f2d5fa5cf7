"""Does without the least efficient nodes, for good or for a season."""

from typing import Annotated

from pydantic import Field

from wattback.levers import Candidate, Candidates, Lever, Options, Reason, Search
from wattback.levers.options import JOINED, Metavar
from wattback.policy.protocol import AnyPolicy


class RetireOptions(Options):
    """Which nodes to do without."""

    without: Annotated[str | None, JOINED, Metavar("NODES")] = Field(
        None,
        description="Take these nodes out, for good (cn[01-08]) or for a season "
        "(cn[01-08]@jun-aug).",
    )


class RetireLever(Lever):
    """It is always an offer. Power control saves much of the same idle energy."""

    kind = "retire"
    title = "Doing without some nodes"
    options = RetireOptions
    search_order = (90,)
    overlaps = ("power",)

    def policies(self, options: RetireOptions, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        if options.without is None:
            return []
        from wattback.levers.retire.policy import WithoutNodes

        return [WithoutNodes.parse(options.without)]

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.retire.search import candidates

        return candidates(search)


LEVER = RetireLever()
