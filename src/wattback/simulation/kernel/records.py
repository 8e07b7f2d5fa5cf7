"""The kernel's arrays. Times are whole microseconds from the workload's origin."""

from typing import Any, NamedTuple

import numpy as np

from wattback.core.arrays import Records
from wattback.core.jit import int64
from wattback.history.schema import OUTCOMES
from wattback.policy.rules import Placement


def _codes(count: int) -> list[int]:
    return list(map(int64, range(count)))


NEVER = int64(1 << 57)
NONE = int64(-1)
SLACK = 1e-6  # by which a sum of shares may miss

ON, STOPPING, OFF, STARTING, BROKEN = _codes(5)  # as policy.Power, and after a failed boot
# Where a job looks for nodes, in this order.
BUSY, IDLE, WAKING, ASLEEP, LEAVING, TIERS = _codes(6)
# Events of one instant come in this order. A key is `time * EVENTS + event`.
END, SWITCHED, BACK, DOWN, SUBMIT, READY, PASS, TIMER, EVENTS = _codes(9)
# What takes a node down: a FAILURE kills all its jobs, and a NODE_CAUSED_CRASH the last job
# that was moved there.
PLANNED, FAILURE, NODE_CAUSED_CRASH, ABSENT = _codes(4)
UNSEEN, QUEUED, BLOCKED, GIVEN, RUNNING, DONE, NEEDLESS, CUT = _codes(8)
# Why a logged run ended: by itself, or by its node's failure, a node that eats jobs, preemption,
# its time limit, or the failure of a node that the log does not name.
OWN, NODE, BAD_NODE, SITE, LIMIT, CHANCE = _codes(6)
BY_LIFETIME = int64(Placement.BY_LIFETIME)
COMPLETED, FAILED, OUT_OF_MEMORY, NODE_FAILURE, PREEMPTED = (
    int64(OUTCOMES.index(name))
    for name in ("completed", "failed", "out_of_memory", "node_failure", "preempted")
)


def _record(*first: np.dtype[Any], **names: str) -> np.dtype[Any]:
    """A row that begins with the fields of `first`, at the same places."""
    fields = [(n, dtype[n]) for dtype in first for n in dtype.names or ()]
    fields += [(n, np.dtype(kind)) for kind, text in names.items() for n in text.split()]
    return np.dtype(fields, align=True)


# One logged attempt. `after` is its retry, and `final` the attempt that shows how long its work is.
# Each of its `width` pieces holds `cpus`, `memory` and `gpus`, the last piece times `last`. If its
# pieces differ otherwise, they begin at the row `part` of PART. `cpus` is -1 for whole nodes.
# `same_id` means that it follows an attempt with its id, and `continued` that it is a later part of
# that same run, which had then lasted `earlier`. Policies know it by `number`, and while it waits
# they see only the `asked_` kind and sizes.
ATTEMPT = _record(
    i8="submit start end limit earlier",
    f8="cpus memory gpus last size need asked_size",  # `size` is in nodes' worth, `need` in CPUs
    f4="priority cpu_size memory_size gpu_size asked_cpu_size asked_memory_size asked_gpu_size",
    i4="after final seat part width family user name queue number asked_kind",
    i1="outcome blame",
    b1="never_started tolerated same_id continued repeat",
)
# And how it fares in one run. `owed` are its CPUs that have no node.
TASK = _record(
    ATTEMPT,
    i8="submitted due given started saved expected interval",
    f8="owed",
    i4="rank piece booting failures restarts listed busy",
    i1="state doom",
    b1="preemptible home fated",
)
# A job's rules, as in policy.rules.Rules. A `checkpoint_every` below 0 is Daly's interval.
RULE = _record(
    i8="max_retries max_restarts backoff checkpoint_every checkpoint_cost",
    i1="placement",
    b1="checkpoint_before_limit",
)
SEAT = _record(i4="node", b1="bites")
# What a job holds of one logged node. A job's n-th row names its n-th largest piece in `by_size`.
PART = _record(f8="cpus memory gpus", i4="by_size")
# `out` counts the reasons for which it is out of service. A `group` is a kind and a set of queues.
# The jobs logged on it now go to its `host`, and it takes those of its `guest`.
NODE_ROW = _record(
    i8="power boot stop fit_at empty_at picked reserved",
    f8="cpus memory gpus free_cpus free_memory free_gpus counted spare held since_s idle_since_s",
    i4="kind group zone leaf piece jobs out next_overdue host guest",
    i1="tier",
    b1="usable wanted idle awake overdue stacked",
)
# A job's hold on a node, in a list of the job's and a two-way list of the node's.
PIECE = _record(f8="cpus memory gpus", i4="job node sibling before behind")
KIND = _record(i4="idle awake overdue")
# Nodes that share no queue with others, and the ranks from `first` to `stop` of their jobs.
ZONE = _record(
    i8="head shadow stamp next_pass", f8="free_cpus", i4="first stop homeless", b1="dirty overfull"
)
# Jobs that may use the same nodes. `mask` has the bit `group % 63` of each of their groups.
FAMILY = _record(i8="mask preempted", f8="ran", i4="zone kind")
SCRIPTED = _record(i8="key", i4="subject", i1="cause", b1="brief")
PICK = _record(i8="node fit_at")
# A token bucket that gains a token each `gap`, holds `burst` at most, and is full at `full_at`.
PACE = _record(i8="gap burst full_at")
STOPS, STARTS = _codes(2)  # its rows
DEBTOR = _record(i4="job next")
RUN = _record(
    i8="submit given start end saved spent first", i4="job width", i1="outcome", b1="as_logged"
)
START = _record(i8="submit given start", i4="job busy")  # `busy` nodes of its kind, with it
PLACED = _record(f8="cpus", i4="node")
SWITCH = _record(i8="time", i4="node power")
STATE = _record(
    i8="now cursor heap stamp free_piece pieces live_pieces runs placed switches queue running "
    "ended seats failed starts debtors draws failures "
    "timer warm_pool min_on backfill repair",
    f8="origin_s boot_failure",
    b1="faithful reschedule preempt watched ordered placing parking dirty",
)


class Sim(NamedTuple):
    """All of a replay. Each count in `state[0]` says how much of the array of its name is used."""

    state: Records
    tasks: Records
    rules: Records  # RULE: one for each task, or one for all
    logged: Records  # SEAT
    parts: Records
    paces: Records
    nodes: Records
    kinds: Records
    zones: Records
    families: Records
    eligible: Records  # by family and group
    script: Records  # events known beforehand, in order
    heap: Records  # rows of a key and a slot: a task, a node, a zone, or last the next stop
    places: Records  # each slot's row in the heap
    room: Records  # a tree over the nodes: the most that is free in each tier
    masks: Records  # the groups below each branch of that tree
    leaves: Records  # the node at each of its leaves
    waiting: Records  # a tree over the ranks: the least CPUs that a waiting job needs
    ranked: Records  # the task of each rank
    numbered: Records  # the task of each number
    pieces: Records
    picks: Records
    debtors: Records
    model: Records  # of run times
    starts: Records
    runs: Records
    placed: Records
    switches: Records
    # What policies see.
    queue: Records
    running: Records
    ended: Records
    seats: Records
    failed: Records
