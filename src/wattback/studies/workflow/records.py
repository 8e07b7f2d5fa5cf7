"""The arrays that the simulator reads and writes."""

from typing import Any, NamedTuple

import numpy as np

from wattback.core.arrays import Records

NONE = -1
MAX_COPIES = 3


def _record(floats: str = "", ints: str = "", bits: str = "") -> np.dtype[Any]:
    kinds = {"f8": floats, "i8": ints, "u8": bits}
    return np.dtype([(n, kind) for kind, names in kinds.items() for n in names.split()], align=True)


# Tasks are in order of priority, and a last row ends the ranges of edges. A task is `wanted` until
# it finishes, and again if its output is lost and needed. `live` counts its copies that are
# running or queued, `held` those of its output, and `missing` its parents whose output has none.
# The columns `stack` and `finals` are two stacks of tasks: each array more slows the compiler.
TASK = _record(
    "work_s save_s kept_s",
    "parents children copies safe final wanted live held missing stack finals",
)
EDGE = _record("transfer_s", "task")
# MAX_COPIES rows a task: where a copy of its output lies, and the next row on that node.
# `runner` is the node that last ran or queued that copy of the task.
OUTPUT = _record("", "node next runner")
# A node's task has its inputs at `begin_s` and had `kept_s` in checkpoints. The node next fails or
# comes back at `change_s`. It replays the trace's node `source`, whose life began anew at `lap_s`.
NODE = _record(
    "begin_s end_s kept_s change_s lap_s", "up task copy queued outputs source spell", "random"
)
# A node of the trace, and its outages, which count from the start of its life.
SOURCE = _record("life_s", "first stop")
SPELL = _record("start_s end_s")
# With no sources, times up are Weibull and repairs exponential. A run whose first failure comes
# after `calm_s` is like the failure-free one.
RULES = _record(
    "scale_s shape repair_s interval_s checkpoint_s calm_s most_events", "macro finished logged"
)
# One run. `left` counts its final tasks that have not finished.
RUN = _record("makespan_s busy_s events failures setbacks", "left")
# A task's time on a node, or with no task an outage. Checkpoints kept the work up to `kept_s`.
SPAN = _record("start_s end_s kept_s", "node task finished")


class State(NamedTuple):
    """`ready`, `free` and `events` are trees of minima over tasks, nodes and nodes."""

    rules: np.void
    run: np.void
    tasks: Records
    edges: Records
    outputs: Records
    nodes: Records
    ready: Records
    free: Records
    events: Records
    log: Records
