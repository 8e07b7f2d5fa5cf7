"""A fleet's failures and planned outages, as arrays. Times are epoch seconds."""

from dataclasses import dataclass, replace

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.core.spells import Spells

# Failures this close together may be one incident. This and the next two are judgements.
INCIDENT_S = 300
_INCIDENT_MIN_NODES = 3
_INCIDENT_SIGMAS = 4


@dataclass(frozen=True)
class OutageRecord:
    """The outages of a fleet between `since` and `until`.

    Nodes are in the order of their names, so that neighbours in the arrays are likely to be
    neighbours in the rack.
    """

    names: tuple[str, ...]
    kind: Ints  # a code for each node's hardware
    joined: Floats  # when each node's observation begins
    left: Floats  # and when it ends
    failures: Spells  # merged where they overlap
    planned: Spells  # maintenance and power saving
    since: float
    until: float
    has_durations: bool = True  # False if only jobs show the failures: each ends as it starts

    def __len__(self) -> int:
        return len(self.names)

    def before(self, time: float) -> "OutageRecord":
        """Return the record as it was known at that time, when later ends had not come."""

        def cut(spells: Spells) -> Spells:
            known = spells[spells.start <= time]
            return replace(known, end=np.where(known.end <= time, known.end, np.inf))

        left = np.minimum(self.left, np.maximum(time, self.joined))
        return replace(
            self, left=left, failures=cut(self.failures), planned=cut(self.planned), until=time
        )

    def failures_between(self, opens: Floats, closes: Floats) -> Ints:
        """Return the failures that each node (column) began in each `(opens, closes]` (row)."""
        return self._count(self.failures.start, closes) - self._count(self.failures.start, opens)

    def down_at(self, times: Floats) -> Flags:
        """Return whether each node (column) was in a failure at each of the sorted times (row)."""
        return self._count(self.failures.start, times) > self._count(self.failures.end, times)

    def _count(self, events: Floats, times: Floats) -> Ints:
        """Return the number of each node's events up to each of the sorted times."""
        counts = np.zeros((len(times) + 1, len(self)), np.int32)
        np.add.at(counts, (np.searchsorted(times, events), self.failures.node), 1)
        return np.asarray(counts.cumsum(axis=0, dtype=np.int32)[:-1])


def in_incident(nodes: Ints, starts: Floats, usual_per_s: float) -> Flags:
    """Return which failures came with far more failures of other nodes than chance brings.

    `starts` must be sorted. Independent failures at the fleet's rate `usual_per_s` give a Poisson
    count within `INCIDENT_S` either way, whose mean is m. An incident has at least 3 + m +
    4·sqrt(m). A node that fails again and again counts once.
    """
    order = np.argsort(nodes, kind="stable")
    again = np.zeros(len(nodes), bool)
    again[order[1:]] = (np.diff(nodes[order]) == 0) & (np.diff(starts[order]) <= 2 * INCIDENT_S)
    firsts = starts[~again]
    together = np.searchsorted(firsts, starts + INCIDENT_S, "right")
    together -= np.searchsorted(firsts, starts - INCIDENT_S)
    expected = usual_per_s * 2 * INCIDENT_S
    return np.asarray(
        together >= _INCIDENT_MIN_NODES + expected + _INCIDENT_SIGMAS * np.sqrt(expected)
    )
