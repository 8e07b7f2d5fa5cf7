"""A fleet's record of ups and downs, as arrays. Times are epoch seconds."""

from dataclasses import dataclass, replace

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.core.spells import Spells

TOGETHER_S = 300  # failures this close may be one incident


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
