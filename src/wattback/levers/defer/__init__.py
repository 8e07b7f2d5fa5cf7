"""Starts the jobs of some queues later, in cheaper or cleaner hours."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from wattback.core import checks
from wattback.core.errors import InputError
from wattback.levers import Candidate, Candidates, Lever, Options, Reason, Search
from wattback.levers.defer.allowances import as_text
from wattback.levers.options import Metavar
from wattback.policy.protocol import AnyPolicy


def _queues(given: Any) -> Any:
    if isinstance(given, Mapping):
        return as_text(checks.seconds_by_queue("--defer", given)) or None
    return given


def _in_lower_case(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


class DeferOptions(Options):
    """Which queues' jobs may start later, by how much, and to what end."""

    defer: Annotated[str | None, BeforeValidator(_queues), Metavar("QUEUE=TIME")] = Field(
        None,
        description="Delay a queue's jobs by up to this long, to a cheaper or cleaner hour: "
        "low=12h, or '*=12h' for all.",
    )
    defer_for: Annotated[
        Literal["cost", "carbon"] | None, BeforeValidator(_in_lower_case), Metavar("GOAL")
    ] = Field(
        None,
        description="What --defer saves: cost or carbon. The default is cost if the price varies.",
    )


class DeferLever(Lever):
    """It is tried last, so that it uses only the wait that the other actions leave."""

    kind = "defer"
    title = "Deferring jobs"
    options = DeferOptions
    search_order = (95,)
    overlaps = ("power",)  # jobs that are spread out leave nodes less time to be off

    def policies(self, options: DeferOptions, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        if options.defer is None:
            if options.defer_for:
                raise InputError("--defer-for needs --defer.")
            return []
        from wattback.levers.defer.policy import Defer

        return [Defer(options.defer, options.defer_for)]

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.defer.search import candidates

        return candidates(search, plan)

    def yardsticks(
        self, policy: AnyPolicy, workload: Any, baseline: Any, span: Any, with_rivals: bool
    ) -> Iterable[tuple[str, str, AnyPolicy]]:
        from wattback.levers.defer.hindsight import yardsticks
        from wattback.levers.defer.policy import Defer

        if not isinstance(policy, Defer):
            return ()
        return yardsticks(policy, workload, baseline, span, with_rivals)

    def saved_policies(self) -> Mapping[str, type]:
        from wattback.levers.defer.policy import Defer

        return {"defer": Defer}


LEVER = DeferLever()
