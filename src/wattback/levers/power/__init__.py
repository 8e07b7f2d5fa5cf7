"""Switches idle nodes off, by a timer or by a controller that learns the site's demand."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, model_validator

from wattback.core.errors import InputError
from wattback.levers import Candidate, Candidates, Count, Lever, Options, Reason, Search, Seconds
from wattback.policy.protocol import AnyPolicy


class PowerOptions(Options):
    """The settings of Slurm's idle timer."""

    idle_timer: Seconds = Field(
        None, description="Switch off a node once it has been idle this long, such as 10m."
    )
    warm_pool: Count = Field(
        0, description="Keep N idle nodes of each kind on, ready for new jobs."
    )
    min_on: Count = Field(0, description="Keep at least N nodes of each kind on, busy or not.")

    @model_validator(mode="after")
    def _has_a_timer(self) -> Self:
        if self.idle_timer is None and (self.warm_pool or self.min_on):
            raise InputError(
                "--warm-pool and --min-on need --idle-timer, such as --idle-timer 10m."
            )
        return self


class PowerLever(Lever):
    """It is tuned after the levers that free or move work, since they change what is idle."""

    kind = "power"
    title = "Switching idle nodes off"
    options = PowerOptions
    search_order = (40,)

    def policies(self, options: PowerOptions, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        from wattback.levers.power.timer import IdleTimer, SchedulerTimer

        if options.idle_timer is None:
            return []
        timer = IdleTimer(options.idle_timer, options.warm_pool or 0, options.min_on or 0)
        return [SchedulerTimer(timer)]

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.power.search import candidates

        return candidates(search, plan)

    def saved_policies(self) -> Mapping[str, type]:
        from wattback.levers.power.controller import Controller
        from wattback.levers.power.timer import IdleTimer

        return {"idle_timer": IdleTimer, "capacity": Controller}


LEVER = PowerLever()
