"""What the risk model knows of each node at one moment, kept up to date event by event."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wattback.core.arrays import Floats, Ints
from wattback.core.units import DAY_S
from wattback.reliability.record import Record, in_incident

MEMORIES_S = np.array([0.25, 1, 4, 16, 64, 256]) * DAY_S
_MIDDLE, _LONG = 3, 5  # the memories for incidents and neighbours
_SHRINKAGE = 2.0  # a node's own failures, before they count as much as its kind's rate
_RACKS = (1, 4, 16)  # nodes on either side
_RACK_SIZES = (16, 32, 64)
_SLOT_SHRINKAGE = 10.0
# What each feature is evidence of.
CAUSES = (
    "record",
    *["recent"] * len(MEMORIES_S),
    *["incidents"] * 2,
    *["neighbours"] * (len(_RACKS) + 1),
    *["slot"] * len(_RACK_SIZES),
    "kind",
    *["pace"] * 2,
    *["outage"] * 3,
    *["state"] * 3,
    *["rhythm"] * 2,
)


class Watch:
    """Told of failures and repairs as they happen, it can know nothing of the future.

    Each call costs time in proportion to the nodes, however long the history.
    """

    def __init__(self, kind: Ints, joined: Floats, left: Floats, now: float) -> None:
        count = len(kind)
        self.now, self._began = now, now
        self._kind, self._joined, self._left = kind, joined, left
        self.down = np.zeros(count, bool)
        self.failures = np.zeros(count)
        self._changed = joined.copy()
        self._alone = np.zeros(count)
        self._last_failed = joined.copy()
        self._ends_less_starts_s = np.zeros(count)  # of its outages, counted from `_began`
        # Counts that fade with each memory, of lone failures and of those in incidents.
        self._recent = np.zeros((2, count, len(MEMORIES_S)))
        self._daily = np.zeros(count, complex)

    def advance(self, now: float) -> None:
        self._recent *= np.exp((self.now - now) / MEMORIES_S)
        self.now = now

    def failed(self, nodes: Ints, times: Floats) -> None:
        """Failures up to now, in order of time."""
        usual_per_s = (self.failures.sum() + len(times)) / max(self.now - self._began, DAY_S)
        together = in_incident(nodes, times, usual_per_s)
        fading = np.exp((times - self.now)[:, None] / MEMORIES_S)
        np.add.at(self._recent, (together.astype(int), nodes), fading)
        np.add.at(self.failures, nodes, 1)
        np.add.at(self._alone, nodes, ~together)
        np.add.at(self._daily, nodes, np.exp(2j * np.pi * times / DAY_S))
        np.add.at(self._ends_less_starts_s, nodes, self._began - times)
        self.down[nodes] = True
        np.maximum.at(self._last_failed, nodes, times)
        np.maximum.at(self._changed, nodes, times)

    def repaired(self, nodes: Ints, times: Floats) -> None:
        """Repairs up to now. One from before a node's latest failure leaves it down."""
        self.down[nodes[times >= self._changed[nodes]]] = False
        np.add.at(self._ends_less_starts_s, nodes, times - self._began)
        np.maximum.at(self._changed, nodes, times)

    def features(self, horizon_s: float) -> NDArray[np.float32]:
        """A row for each node, with a column for each of CAUSES."""
        alone, together = self._recent
        watched_s = (self._left.clip(max=self.now) - self._joined).clip(0)
        expected = _shared_out(self._alone, watched_s)
        kind = _shrunk(*(np.bincount(self._kind, n).astype(float) for n in (self._alone, expected)))
        kind = kind[self._kind]
        usual = alone.mean(axis=0) + 0.5
        age = np.log1p((self.now - self._changed).clip(0) / horizon_s)
        # How well the hours ahead match the time of day of earlier failures.
        turn = np.exp(-2j * np.pi * (self.now + horizon_s / 2) / DAY_S)
        rhythm = (self._daily * turn).real * np.sinc(min(1, horizon_s / DAY_S))
        columns = [
            np.log(_shrunk(self._alone, expected * kind)),
            *np.log1p(alone / usual).T,
            *np.log1p(together[:, [_MIDDLE, _LONG]]).T,
            *(np.log(_around(alone[:, _LONG], reach)) for reach in _RACKS),
            np.log(_around(alone[:, _MIDDLE], _RACKS[1])),
            *(np.log(_in_slot(self._alone, size)) for size in _RACK_SIZES),
            np.log(kind),
            *self._pace(watched_s),
            *self._last_outage(horizon_s),
            self.down,
            self.down * age,
            ~self.down * age / 2,
            rhythm / (self.failures + 4),
            np.full(len(kind), rhythm.sum() / (self.failures.sum() + 100)),
        ]
        return np.array(columns, np.float32).T

    def _pace(self, watched_s: Floats) -> list[Floats]:
        """How soon a node leaves the state that it is in: its failures for its time up, or down."""
        down_s = (self._ends_less_starts_s + self.down * (self.now - self._began)).clip(0)
        return [
            state * np.log(_shrunk(self.failures, _shared_out(self.failures, spent_s)))
            for state, spent_s in ((~self.down, (watched_s - down_s).clip(0)), (self.down, down_s))
        ]

    def _last_outage(self, horizon_s: float) -> list[Floats]:
        """Whether it had one, and its length, which hints at its cause; also fading with time."""
        had = self.failures > 0
        length = np.log1p((np.where(self.down, self.now, self._changed) - self._last_failed) / 60)
        length = had * (length - length[had].sum() / max(1, had.sum())) / 2
        fresh = np.exp((self._changed - self.now).clip(max=0) / (4 * horizon_s))
        return [had.astype(float), length, length * fresh]


def _shared_out(counts: Floats, exposure_s: Floats) -> Floats:
    """Each node's count, if all had the fleet's rate."""
    return np.asarray(exposure_s * (counts.sum() + 1) / (exposure_s.sum() + 1))


def _shrunk(observed: Floats, expected: Floats) -> Floats:
    """The gamma-Poisson estimate of a rate relative to its expectation: 1 with no evidence."""
    return (observed + _SHRINKAGE) / (expected + _SHRINKAGE)


def _around(counts: Floats, reach: int) -> Floats:
    """The failures of each node's neighbours, relative to the fleet's."""
    sums = np.append(0, counts.cumsum())
    place = np.arange(len(counts))
    first, stop = (place - reach).clip(0), (place + reach + 1).clip(max=len(counts))
    return _shrunk((sums[stop] - sums[first] - counts).clip(0), (stop - first - 1) * counts.mean())


def _in_slot(counts: Floats, rack_size: int) -> Floats:
    """The failures of the nodes in each one's place in other racks, relative to the fleet's."""
    slot = np.arange(len(counts)) % rack_size
    others, peers = np.bincount(slot, counts)[slot] - counts, np.bincount(slot)[slot] - 1
    return np.asarray((others + _SLOT_SHRINKAGE) / (peers * counts.mean() + _SLOT_SHRINKAGE))


def replay(record: Record, times: Floats) -> Iterator[Watch]:
    """One Watch, brought up to each of the sorted times in turn."""
    watch = Watch(record.kind, record.joined, record.left, record.since)
    spells = record.failures
    starts, ends = np.argsort(spells.start), np.argsort(spells.end)
    started = np.searchsorted(spells.start[starts], times, "right")
    ended = np.searchsorted(spells.end[ends], times, "right")
    for i, time in enumerate(times):
        watch.advance(time)
        new = spells[starts[started[i - 1] if i else 0 : started[i]]]
        over = spells[ends[ended[i - 1] if i else 0 : ended[i]]]
        watch.failed(new.node, new.start)
        watch.repaired(over.node, over.end)
        yield watch
