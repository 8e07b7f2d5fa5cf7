"""Has jobs save their work, so that a retry resumes it."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from wattback.core import checks
from wattback.levers import Candidate, Candidates, Lever, Options, Reason, Search, Seconds
from wattback.levers.checkpoint.policies import EVERY_QUEUE, checkpoint_policies
from wattback.levers.options import TIME
from wattback.policy.protocol import AnyPolicy


def _intervals_s(given: Any) -> dict[str, float | None]:
    """Return the interval of each queue, from `auto`, a duration, or a list: `gpu=30m,auto`."""
    if isinstance(given, str):
        items = (item.rpartition("=") for item in given.split(","))
        given = {queue.strip() or EVERY_QUEUE: value.strip() for queue, _, value in items}
    elif isinstance(given, timedelta):
        given = {EVERY_QUEUE: given}
    return {
        queue: None if str(value).lower() == "auto" else checks.seconds("--checkpoint", value, 1)
        for queue, value in (given or {}).items()
    }


class CheckpointOptions(Options):
    """When jobs take checkpoints, and how long one takes."""

    checkpoint: Annotated[dict[str, float | None] | None, BeforeValidator(_intervals_s), TIME] = (
        Field(
            None,
            description="Save each job's work this often: 1h, auto to suit the failure rate, or by "
            "queue as in gpu=30m,auto.",
        )
    )
    checkpoint_cost: Seconds = Field("60s", description="How long it takes to write a checkpoint.")  # type: ignore[assignment]
    checkpoint_before_limit: bool = Field(
        False, description="Take a checkpoint just before a job's time limit."
    )


class CheckpointLever(Lever):
    """It is always an offer, since users' programs must save their state."""

    kind = "checkpoint"
    title = "Taking checkpoints"
    options = CheckpointOptions
    search_order = (60,)

    def policies(
        self, options: CheckpointOptions, others: tuple[AnyPolicy, ...]
    ) -> list[AnyPolicy]:
        cost_s = options.checkpoint_cost or 0.0
        return list(
            checkpoint_policies(options.checkpoint or {}, cost_s, options.checkpoint_before_limit)
        )

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.checkpoint.search import candidates

        return candidates(search)


LEVER = CheckpointLever()
