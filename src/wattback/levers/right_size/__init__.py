"""Has jobs ask for fewer CPUs, less memory and fewer GPUs, where earlier runs left them unused."""

from pydantic import Field

from wattback.levers import Candidate, Candidates, Lever, Options, Reason, Search
from wattback.levers.right_size.policies import RightSize
from wattback.policy.protocol import AnyPolicy, RulePolicy


class RightSizeOptions(Options):
    """Whether jobs ask for less."""

    right_size: bool = Field(
        False,
        description="Shrink each job's CPUs, memory and GPUs to suit what its earlier runs used.",
    )


class RightSizeLever(Lever):
    """It is always an offer, since users must change their requests."""

    kind = "right_size"
    title = "Asking for less"
    options = RightSizeOptions
    search_order = (80,)

    def policies(self, options: RightSizeOptions, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        return [RightSize()] if options.right_size else []

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.right_size.search import candidates

        return candidates(search, plan)

    def user_policies(self) -> list[RulePolicy]:
        return [RightSize()]


LEVER = RightSizeLever()
