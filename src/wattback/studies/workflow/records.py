"""The layout of the arrays that the simulator's kernel reads and writes.

Times are seconds from the run's start. Flags are integers, and `NONE` is a missing index.
"""

from typing import Any, NamedTuple

import numpy as np

from wattback.core.arrays import Records

NONE = -1
MAX_COPIES = 3


def _record(**fields: str) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


# Tasks are in order of priority. One more row at the end closes the last task's ranges of edges.
TASK = _record(
    work_s="f8",
    save_s="f8",  # the time to write its output to safe storage
    kept_s="f8",  # the work that its checkpoints hold
    parents="i8",  # its first edge from a parent
    children="i8",  # its first edge to a child
    copies="i8",  # how many to run, if nodes are free
    safe="i8",  # whether its output survives failures
    final="i8",  # whether it has no child
    wanted="i8",  # set until it finishes, and again if its output is lost and needed
    live="i8",  # its copies that are running or queued
    held="i8",  # the copies of its output that exist
    missing="i8",  # its parents whose output does not exist
    # These two columns are stacks of tasks. They are here because more arrays compile more slowly.
    stack="i8",  # scratch space
    finals="i8",  # the final tasks that have finished
)
EDGE = _record(
    transfer_s="f8",
    task="i8",  # the task at the other end
)
# Each task has MAX_COPIES rows, one for each copy.
OUTPUT = _record(
    node="i8",  # where this copy's output lies
    next="i8",  # the next output on that node
    runner="i8",  # the node that last ran or queued this copy
)
NODE = _record(
    begin_s="f8",  # when its task has its inputs
    end_s="f8",  # when its task will finish
    kept_s="f8",  # the work that its task resumed from
    change_s="f8",  # when it next fails or comes back
    lap_s="f8",  # when the life of the node that it replays last began anew
    up="i8",
    task="i8",
    copy="i8",  # which copy of the task it runs
    queued="i8",  # the task that waits for it
    outputs="i8",  # the first output on its disk
    source="i8",  # the trace's node that it replays
    spell="i8",  # that node's next outage
    random="u8",  # the state of its random numbers
)
# A node of the trace.
SOURCE = _record(
    life_s="f8",  # its time in the fleet
    first="i8",  # its first outage
    stop="i8",  # one past its last
)
# An outage of the trace, timed from the start of its node's life.
SPELL = _record(start_s="f8", end_s="f8")
RULES = _record(
    scale_s="f8",  # of the Weibull times up, which apply if there is no trace
    shape="f8",
    repair_s="f8",  # the mean of the exponential repairs
    interval_s="f8",  # the work between two checkpoints
    checkpoint_s="f8",  # the time to write or read one
    failure_free_s="f8",  # a run whose first failure comes later than this is not played
    max_events="f8",
    macro="i8",  # whether any loss of work restarts the graph
    finished="i8",  # the height of the stack `finals`
    logged="i8",  # the rows of the log that are in use
)
# The totals of one run.
RUN = _record(
    makespan_s="f8",
    busy_s="f8",  # summed over the nodes
    events="f8",  # task starts and failures
    failures="f8",
    setbacks="f8",  # failures that destroyed work
    left="i8",  # final tasks that have not finished
)
# A task's time on a node or, with no task, an outage.
SPAN = _record(
    start_s="f8",
    end_s="f8",
    kept_s="f8",  # checkpoints kept the work done up to this time
    node="i8",
    task="i8",
    finished="i8",
)


class State(NamedTuple):
    """All that the kernel reads and changes in a run."""

    rules: np.void
    run: np.void
    tasks: Records
    edges: Records
    outputs: Records
    nodes: Records
    ready: Records  # a tree of minima, whose root is the first task that can start
    free: Records  # likewise, the first free node
    events: Records  # likewise, the time of the next event on any node
    log: Records
