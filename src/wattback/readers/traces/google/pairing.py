"""Pairs a stream of Google task events into attempts, in bounded memory.

An attempt is a SCHEDULE and the task's next ending event. Events are sorted a batch at a
time, and those still open are carried into the next batch.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

SUBMIT, SCHEDULE, RUNNING, WAITING = 0, 1, -1, -2
# Each ending event's word and outcome. A run that has none is `RUNNING`, or `MISSING` if the
# task is scheduled again.
ENDINGS = {
    2: ("EVICT", "preempted"),
    3: ("FAIL", "failed"),
    4: ("FINISH", "completed"),
    5: ("KILL", "cancelled"),
    6: ("LOST", "unknown"),
    SCHEDULE: ("MISSING", "unknown"),
    RUNNING: ("RUNNING", "running"),
    WAITING: ("PENDING", "pending"),
}
TASK_BITS = 22  # an event's `key` is its job's id, followed by this many bits for its task


@dataclass(frozen=True)
class Paired:
    """The result of pairing one batch of events.

    `attempts` are SCHEDULE or SUBMIT events, with the `end` and `ending` that they met. `unpaired`
    are endings with no start, and `still_open` go into the next batch.
    """

    attempts: pa.Table
    unpaired: pa.Table
    still_open: pa.Table


def pair(events: pa.Table, close_at: int | None = None) -> Paired:
    """Pair events with `key`, `time`, `type` and `submit` (-1 if unknown), in order of time.

    With `close_at`, the log ends at that time and nothing is left open.
    """
    keys = events["key"].to_numpy()
    order = np.argsort(keys, kind="stable")
    key = keys[order]
    time, kind, submit = (events[name].to_numpy()[order] for name in ("time", "type", "submit"))

    goes_on = np.append(key[1:] == key[:-1], False)
    submitted = (kind == SUBMIT) & goes_on
    after_submit = np.roll(submitted, 1)
    submit = np.where(kind == SUBMIT, time, np.where(after_submit, np.roll(time, 1), submit))

    moves = np.flatnonzero(kind != SUBMIT)
    follows = np.append(key[moves[1:]] == key[moves[:-1]], False)[: len(moves)]
    scheduled = kind[moves] == SCHEDULE
    closed = np.flatnonzero(scheduled & follows)
    loose = moves[~scheduled & ~np.roll(scheduled & follows, 1)]
    dropped = loose[after_submit[loose]]
    starts = np.concatenate([moves[closed], dropped - 1])
    ends = np.concatenate([moves[closed + 1], dropped])
    end, ending = time[ends], kind[ends]

    running = moves[scheduled & ~follows]
    waiting = np.flatnonzero((kind == SUBMIT) & ~goes_on)
    still_open = np.sort(np.concatenate([running, waiting]))
    if close_at is not None:
        starts = np.concatenate([starts, still_open])
        end = np.concatenate([end, np.full(len(still_open), close_at)])
        ending = np.concatenate([ending, np.where(kind[still_open] == SCHEDULE, RUNNING, WAITING)])
        still_open = still_open[:0]

    def take(rows: NDArray[np.intp]) -> pa.Table:
        table = events.take(order[rows])
        return table.set_column(table.column_names.index("submit"), "submit", [submit[rows]])

    return Paired(
        attempts=take(starts).append_column("end", [end]).append_column("ending", [ending]),
        unpaired=take(loose[~after_submit[loose]]),
        still_open=take(still_open),
    )
