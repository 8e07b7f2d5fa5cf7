"""What is known of how a site's scheduler starts jobs."""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from wattback.core.arrays import Ints
from wattback.history.history import Span
from wattback.simulation.kernel import records as k


class Resource(IntEnum):
    """What a limit counts. Memory is in GiB, and a job on part of a node counts as that part."""

    JOBS = k.JOBS
    CPUS = k.CPUS
    GPUS = k.GPUS
    MEMORY = k.MEMORY
    NODES = k.NODES


class Order(Enum):
    """The order of service. Equals go by the time at which they became eligible."""

    PRIORITY = auto()
    SUBMISSION = auto()
    FAIR_SHARE = auto()
    SMALLEST = auto()
    LARGEST = auto()


class Backfill(IntEnum):
    """What a job may do when one before it has no room, as kernel.records describes."""

    EASY = k.EASY_BACKFILL
    FIRST_FIT = k.FIRST_FIT
    NONE = k.NO_BACKFILL


@dataclass(frozen=True, eq=False)
class Limit:
    """The most of a resource that the jobs of some submitters may have running at once.

    With `per_user` it holds for each of their users apart, and otherwise for all of them together.
    `queue` is its queue's name, if it was learnt of one queue. `given` means that it was not
    learnt, but read from the site's own settings.
    """

    resource: Resource
    most: float
    submitters: Ints
    per_user: bool = False
    queue: str | None = None
    given: bool = False


@dataclass(frozen=True, eq=False)
class Holds:
    """How long each earlier job waited for something that the log does not record [µs].

    Most waited for nothing of the kind, and have 0. The jobs are sorted by their `user`, which is
    a number from `Submitters.user`.
    """

    user: Ints
    held_us: Ints


@dataclass(frozen=True, eq=False)
class SiteRules:
    """The rules of one workload's site. With nothing set, it is plain EASY backfill by priority."""

    learnt_on: Span | None = None  # in epoch microseconds
    limits: tuple[Limit, ...] = ()
    order: Order = Order.PRIORITY
    backfill: Backfill = Backfill.EASY
    unused_cpus: tuple[float, ...] = ()  # of each zone: those left free although jobs wait
    maintenance: tuple[Span, ...] = ()  # of the whole machine, in the workload's microseconds
    notice_us: int = 0  # how long before a maintenance the scheduler begins to drain for it
    holds: Holds | None = None
    warnings: tuple[str, ...] = ()
