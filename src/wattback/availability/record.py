"""A fleet's record of ups and downs, as arrays. Times are epoch seconds."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

TOGETHER_S = 300  # failures this close may be one incident


@dataclass(frozen=True)
class Spells:
    """Spans of time on nodes. An `end` of infinity had not come when the record ends."""

    node: Ints
    start: Floats
    end: Floats

    def __len__(self) -> int:
        return len(self.node)

    def __getitem__(self, rows: Flags | Ints | slice) -> "Spells":
        return Spells(self.node[rows], self.start[rows], self.end[rows])

    def __add__(self, other: "Spells") -> "Spells":
        start, end = np.append(self.start, other.start), np.append(self.end, other.end)
        return Spells(np.append(self.node, other.node), start, end)

    def merged(self) -> "Spells":
        """Those of one node that overlap or touch made one, in order of node and time."""
        if not len(self):
            return self
        times, ranks = np.unique(np.concatenate([self.start, self.end]), return_inverse=True)
        # On one axis, node after node, a running maximum never reaches into the next node.
        start, end = ranks.reshape(2, -1) + self.node * len(times)
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        first = np.flatnonzero(np.append(True, start[1:] > reach[:-1]))
        last = np.append(first[1:], len(start)) - 1
        node = start[first] // len(times)
        return Spells(node, times[start[first] % len(times)], times[reach[last] % len(times)])


@dataclass(frozen=True)
class Record:
    """Node `i` is watched from `joined[i]` to `left[i]`, within `since` to `until`.

    Nodes are in the order of their names, so that neighbours in the array are likely to be so in
    the rack. `failures` are merged. `planned` are maintenance and power saving.
    Failures that only jobs show have no `lengths`: each ends as it starts.
    """

    names: tuple[str, ...]
    kind: Ints
    joined: Floats
    left: Floats
    failures: Spells
    planned: Spells
    since: float
    until: float
    lengths: bool = True

    def __len__(self) -> int:
        return len(self.names)

    def before(self, time: float) -> "Record":
        """The record as it stood at that time."""

        def cut(spells: Spells) -> Spells:
            known = spells[spells.start <= time]
            return replace(known, end=np.where(known.end <= time, known.end, np.inf))

        left = np.minimum(self.left, np.maximum(time, self.joined))
        return replace(
            self, left=left, failures=cut(self.failures), planned=cut(self.planned), until=time
        )

    def failures_between(self, opens: Floats, closes: Floats) -> Ints:
        """How many failures each node (a column) began in each span `(opens, closes]` (a row)."""
        return self._count(self.failures.start, closes) - self._count(self.failures.start, opens)

    def down_at(self, times: Floats) -> Flags:
        return self._count(self.failures.start, times) > self._count(self.failures.end, times)

    def _count(self, events: Floats, times: Floats) -> Ints:
        """Each node's events up to each of the sorted times."""
        counts = np.zeros((len(times) + 1, len(self)), np.int32)
        np.add.at(counts, (np.searchsorted(times, events), self.failures.node), 1)
        return np.asarray(counts.cumsum(axis=0, dtype=np.int32)[:-1])


def in_incident(nodes: Ints, starts: Floats, usual_per_s: float) -> Flags:
    """Which failures, in order of time, came with far more of other nodes than chance brings."""
    order = np.argsort(nodes, kind="stable")
    again = np.zeros(len(nodes), bool)
    again[order[1:]] = (np.diff(nodes[order]) == 0) & (np.diff(starts[order]) <= 2 * TOGETHER_S)
    firsts = starts[~again]
    together = np.searchsorted(firsts, starts + TOGETHER_S, "right")
    together -= np.searchsorted(firsts, starts - TOGETHER_S)
    expected = usual_per_s * 2 * TOGETHER_S
    return np.asarray(together >= 3 + expected + 4 * np.sqrt(expected))
