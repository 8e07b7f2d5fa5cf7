"""Spans of time on nodes, as arrays."""

from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints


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
        """Return the spells in order of node and time, with those that overlap or touch joined."""
        if not len(self):
            return self
        times, ranks = np.unique(np.concatenate([self.start, self.end]), return_inverse=True)
        # On one axis, node after node, a running maximum never reaches into the next node.
        start, end = ranks.reshape(2, -1) + self.node * len(times)
        order = np.argsort(start, kind="stable")
        start, latest_end = start[order], np.maximum.accumulate(end[order])
        first = np.flatnonzero(np.append(True, start[1:] > latest_end[:-1]))
        last = np.append(first[1:], len(start)) - 1
        node = start[first] // len(times)
        return Spells(node, times[start[first] % len(times)], times[latest_end[last] % len(times)])
