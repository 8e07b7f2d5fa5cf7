"""What a policy may tell the scheduler before a run: rules for jobs, and for the whole cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from wattback.core.arrays import Flags, Floats, Ints
from wattback.core.errors import InputError
from wattback.core.hours import DailyHours

# As `checkpoint_every_s`: Daly's best interval, for the rate of failures seen so far.
DALY_INTERVAL = -1.0


class Placement(IntEnum):
    """How a job's nodes are chosen."""

    AS_LOGGED = 0  # its logged nodes, or else the first that have room
    BY_LIFETIME = 1  # by the rule of policy.placement, so that nodes empty sooner


class Resources(NamedTuple):
    """An amount of each resource for each attempt. What is not known is NaN."""

    cpus: Floats
    memory_gb: Floats
    gpus: Floats


@dataclass(frozen=True, eq=False)
class Sizes:
    """What each attempt asks for on each node, and what like jobs had used by its submission.

    Like jobs have the same user, name and size of request. Only runs that had ended count.
    """

    asked: Resources  # NaN if it cannot be resized
    most_used: Resources  # of a run's mean CPUs, its peak memory, and its GPUs' worth of load
    runs: Resources  # how many measured runs there were, without crashes and brief ones
    node: Resources  # the size of its node; unknown memory is the least that the node can have
    cpus_hold_memory: Flags  # its memory or its node's is not known, so only CPUs set it aside


@dataclass(frozen=True, eq=False)
class TimeOuts:
    """What the time-outs of like jobs had shown by each attempt's submission."""

    count: Ints
    redone: Ints  # those whose work a longer run, under a longer limit, had done from nothing
    needed_s: Floats  # the longest of those runs, or NaN
    limit_s: Floats  # the longest of their limits, or NaN


@dataclass(frozen=True, eq=False)
class Submissions:
    """What was known of each attempt when it was submitted. There is one element for each.

    `user`, `name` and `queue` are whole numbers that stand for names, with -1 for none. A `queue`
    is a place in `queues`. `size` is in nodes' worth, and `limit_s` is infinite if there is none.
    `sizes()` and `time_outs()` give what earlier runs had shown, which takes longer to work out.
    `time_outs(until_s)` judges whether programs resume only from the runs that had ended by then.
    `varying_rates` are those of `cost` and `carbon` whose rates change over time.
    """

    queues: tuple[str, ...]
    queue: Ints
    user: Ints
    name: Ints
    size: Floats
    limit_s: Floats
    sizes: Callable[[], Sizes]
    time_outs: Callable[..., TimeOuts]
    varying_rates: tuple[str, ...] = ()

    def place_of(self, queue: str, option: str) -> int:
        """Return the place in `queues` of a queue that an option names. Raises `InputError`."""
        return place_of(queue, self.queues, option)


def place_of(queue: str, queues: tuple[str, ...], option: str) -> int:
    """Return the place among a log's `queues` of one that an option names. Raises `InputError`."""
    if queue not in queues:
        known = ", ".join(sorted(queues)[:10]) or "none"
        mend = " Write * for all jobs." if option == "--defer" and not queues else ""
        raise InputError(f"{option} names the queue {queue}. The log's queues are: {known}.{mend}")
    return queues.index(queue)


@dataclass(frozen=True)
class IdleTimeout:
    """The scheduler's own power saving, which stops a node that has been idle for `after_s`.

    Of each kind of node, `warm_pool` idle ones stay on, and `min_on` in all.
    """

    after_s: float
    warm_pool: int = 0
    min_on: int = 0


@dataclass(frozen=True)
class PowerLimit:
    """The most that the nodes may draw together, all day or in some `hours` of it.

    The nodes go into ever lower power modes to keep it, and then jobs wait to start.
    """

    watts: float
    hours: DailyHours | None = None


@dataclass(frozen=True)
class Without:
    """Nodes, by name, that take no job.

    They are gone and draw nothing, or with `months`, from 1 to 12, are switched off in those.
    """

    nodes: tuple[str, ...]
    months: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Rules:
    """Rules for the attempts that `where` marks, or for all. A rule that is None stays as it was.

    Each rule for jobs is one value, or an array with a value for each attempt.
    """

    where: Flags | None = None
    max_retries: int | Ints | None = None  # after failures in a row, whatever the job's id
    max_restarts: int | Ints | None = None  # under one id, whatever their cause
    backoff_s: float | Floats | None = None  # before the first retry; it doubles with each
    checkpoint_every_s: float | Floats | None = None  # of work; or DALY_INTERVAL
    checkpoint_cost_s: float | Floats | None = None  # to take one, and to restart from one
    checkpoint_before_limit: bool | Flags | None = None
    placement: Placement | None = None
    # How long it is held unless a Plan gives it a start. Its waits are then reported apart.
    min_wait_s: float | Floats | None = None
    ignores_modes: bool | Flags | None = None  # it runs as usual, whatever its nodes' mode
    # The shares of its request that it keeps on each node, up to 1. They hold only for a run whose
    # use of that resource was measured, and that has no meter reading unless `by_model` is set.
    cpu_share: float | Floats | None = None
    memory_share: float | Floats | None = None
    gpu_share: float | Floats | None = None
    limit_s: float | Floats | None = None  # its time limit, if that is longer than its own
    idle_timeout: IdleTimeout | None = None  # for the whole cluster
    by_model: bool = False  # likewise: the model replaces every meter reading
    power_limit: PowerLimit | None = None  # likewise
    without: Without | None = None  # likewise
