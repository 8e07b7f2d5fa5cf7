"""What to replay a History under."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from wattback.simulation.policies import IdleTimer
from wattback.simulation.policy import Policy

EVERY_QUEUE = "*"


@dataclass(frozen=True)
class Checkpoints:
    """`every_s` is by queue, with EVERY_QUEUE for the rest; None stands for Daly's interval.

    A restart from a checkpoint costs as much as taking one.
    """

    every_s: Mapping[str, float | None] = field(default_factory=dict)
    cost_s: float = 60.0
    before_limit: bool = False


@dataclass(frozen=True)
class Scenario:
    """With nothing set, the site as it ran. `preempt` is by default as the log shows.

    The timer and the policies act from `since_us` to `until_us`, if given; those that switch nodes,
    not before `power_since_us` either. `max_retries` caps failures in a row, whatever the job's id.
    `max_restarts` caps the restarts under one id, whatever their cause, as a scheduler can. With
    `live_limits`, the policies are held to the limits of `wattback run`.
    """

    reschedule: bool = False
    preempt: bool | None = None
    timer: IdleTimer | None = None
    always_on: bool = False
    boot_failure: float = 0.0
    max_retries: int | None = None
    max_restarts: int | None = None
    live_limits: bool = False
    backoff_s: float = 0.0
    checkpoints: Checkpoints | None = None
    pack: bool = False
    policies: tuple[Policy, ...] = ()
    since_us: int | None = None
    until_us: int | None = None
    power_since_us: int | None = None
    seed: int = 0

    @property
    def baseline(self) -> "Scenario":
        return Scenario(self.reschedule, self.preempt)

    @property
    def is_baseline(self) -> bool:
        at_any_time = replace(self, since_us=None, until_us=None, power_since_us=None)
        return replace(at_any_time, seed=0, live_limits=False) == self.baseline

    @property
    def moves_jobs(self) -> bool:
        return bool(self.reschedule or self.timer or self.pack or self.policies)

    @property
    def switches_power(self) -> bool:
        """If so, the site's own power saving gives way."""
        return bool(self.timer or self.always_on or any(map(switches_power, self.policies)))


def switches_power(policy: Policy) -> bool:
    return getattr(policy, "switches_power", False)
