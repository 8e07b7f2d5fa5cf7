"""What a policy sees and what it may ask for. Replay and the live loop call the same objects.

A node is its place in `Site.names`. Times are epoch seconds. Users, job names and queues are
whole numbers that stand for their names, with -1 for none.
"""

from collections.abc import Set
from dataclasses import dataclass, field
from enum import IntEnum
from inspect import getattr_static, isfunction
from numbers import Integral, Real
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from wattback.errors import InputError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Records = NDArray[Any]


class Power(IntEnum):
    ON = 0
    STOPPING = 1
    OFF = 2
    STARTING = 3


JOB = np.dtype(
    [
        ("job", "i8"),
        ("user", "i8"),
        ("name", "i8"),
        ("queue", "i8"),
        ("priority", "f8"),
        ("size", "f8"),  # in nodes' worth: the largest of the next three
        ("cpu_size", "f4"),
        ("memory_size", "f4"),
        ("gpu_size", "f4"),
        ("kind", "i8"),  # of its nodes; while it waits, of the usual node of its queue
        ("limit_s", "f8"),  # infinite if it has none
        ("submit_s", "f8"),
        ("given_s", "f8"),  # when it was given nodes, on or not; NaN in the queue
        ("start_s", "f8"),  # NaN until they are all on
        ("end_s", "f8"),  # NaN until it has ended
        ("crashed", "?"),  # it failed, or lost its node
        ("repeat", "?"),  # a retry, or a further task of an array: its job is counted already
    ],
    align=True,
)
# One node of a job that has ended: `ended` is that job's row in `View.ended`.
SEAT = np.dtype([("ended", "i8"), ("node", "i8")], align=True)


@dataclass(frozen=True, eq=False)
class Site:
    """The nodes. A job may move among those of one `kind`. Watts are the whole node's."""

    names: tuple[str, ...]
    kind: Ints
    cpus: Floats
    idle_w: Floats
    full_w: Floats
    off_w: Floats
    boot_w: Floats
    boot_s: Floats
    stop_s: Floats


@dataclass(frozen=True, eq=False)
class View:
    """What is known at one moment: never a waiting job's start, or a running one's end.

    The arrays are read-only, and good only during the call: copy what you want to keep.
    """

    now_s: float
    site: Site
    power: Ints  # each node's Power
    since_s: Floats  # when it reached that state
    usable: Flags  # in service, and ours to switch
    held: Floats  # the share of it that jobs hold, or have been given
    idle_since_s: Floats  # when it last became empty or came on
    queue: Records  # JOB: waiting for nodes
    running: Records  # JOB: given nodes
    ended: Records  # JOB: ended since the policy was last called
    seats: Records  # SEAT: where those ran
    failed: Ints  # nodes that went down since then


@dataclass(frozen=True)
class Hold:
    """A node to keep new jobs off."""

    node: int
    until_s: float
    reason: str


def _no_nodes() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Plan:
    """What a policy asks for. What is unsafe or impossible is left undone.

    Only an empty, usable node that is on goes to `sleep`, and only one that is off can `wake`.
    Each is a list of nodes, or a flag for every node. `order` has a number for each node: new jobs
    go to the lowest.
    """

    wake: Ints = field(default_factory=_no_nodes)
    sleep: Ints = field(default_factory=_no_nodes)
    order: Floats | None = None
    quarantine: tuple[Hold, ...] = ()
    reason: str = ""

    def __post_init__(self) -> None:
        for name in ("wake", "sleep"):
            object.__setattr__(self, name, _places(name, getattr(self, name)))
        holds = (self.quarantine,) if isinstance(self.quarantine, Hold) else tuple(self.quarantine)
        object.__setattr__(self, "quarantine", holds)


def _places(name: str, nodes: Any) -> Ints:
    found = np.ravel(sorted(nodes) if isinstance(nodes, Set) else nodes)
    if found.dtype == bool:
        return np.flatnonzero(found)
    if len(found) and found.dtype.kind not in "iu":
        raise InputError(
            f"A Plan's `{name}` has {found.tolist()[0]!r}. Name nodes by their places in "
            "`view.site.names`."
        )
    return found.astype(np.int64, copy=False)


NOTHING = Plan()


class Policy(Protocol):
    """Asked every `every_s` seconds. It may keep notes; each run is given a fresh copy."""

    @property
    def every_s(self) -> float: ...

    def decide(self, view: View) -> Plan | None: ...


def checked(policy: Any) -> Policy:
    if isinstance(policy, type) and isfunction(getattr_static(policy, "decide", None)):
        raise TypeError(f"a policy is an object: give {policy.__name__}(), not its class")
    if not hasattr(policy, "decide") or not isinstance(getattr(policy, "every_s", None), Real):
        raise TypeError("a policy needs `every_s`, a number of seconds, and `decide(view)`")
    return cast(Policy, policy)


def ask(policy: Policy, view: View) -> Plan:
    """The policy's plan, once it is known to be for these nodes."""
    plan = policy.decide(view)
    if plan is NOTHING or plan is None:
        return NOTHING
    who, count = type(policy).__name__, len(view.held)
    if not isinstance(plan, Plan):
        raise TypeError(f"{who}.decide must return a Plan or None, not a {type(plan).__name__}")
    switched = (nodes for nodes in (plan.wake, plan.sleep) if len(nodes))
    ends = (int(end) for nodes in switched for end in (nodes.min(), nodes.max()))
    for node in (*ends, *(hold.node for hold in plan.quarantine)):
        if not isinstance(node, Integral) or not 0 <= int(node) < count:
            raise InputError(
                f"{who} names the node {node!r}, which does not exist. Name nodes by their places "
                f"in `view.site.names`, from 0 to {count - 1}."
            )
    order = plan.order
    if order is not None and (np.shape(order) != (count,) or not np.isfinite(order).all()):
        raise InputError(f"{who}'s `order` must have one finite number for each of {count} nodes.")
    return plan
