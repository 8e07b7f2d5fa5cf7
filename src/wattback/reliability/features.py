"""The risk model's features of each node at one moment, kept up to date event by event."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from wattback.core.arrays import Floats, Ints
from wattback.core.units import DAY_S
from wattback.reliability.record import OutageRecord, in_incident

# The features and their settings were chosen by trial on the same traces as those in `risk.py`.
_MEMORIES_S = np.array([0.25, 1, 4, 16, 64, 256]) * DAY_S  # counts fall by 1/e in these times
_MIDDLE, _LONG = 3, 5  # the indexes of the memories used for incidents and neighbours
_NEIGHBOURS = (1, 4, 16)  # nodes on either side
_RACK_SIZES = (16, 32, 64)  # a log does not give the size of a rack, so each of these is tried
# Each of these is a number of failures, at which the evidence weighs as much as the prior.
_SHRINKAGE = 2.0
_SLOT_SHRINKAGE = 10.0
_RECENT_SHRINKAGE = 0.5
_RHYTHM_SHRINKAGE, _FLEET_RHYTHM_SHRINKAGE = 4, 100
_FRESH_HORIZONS = 4  # the effect of the last outage's length falls by 1/e in this many horizons

# The group of each column of `FeatureTracker.features`. A group is one reason for a high risk.
FEATURE_GROUPS = (
    "record",  # its failures, against those of its kind
    *["recent"] * len(_MEMORIES_S),
    *["incidents"] * 2,
    *["neighbours"] * (len(_NEIGHBOURS) + 1),
    *["slot"] * len(_RACK_SIZES),  # failures in the same place in other racks
    "kind",  # its kind's failures, against the fleet's
    *["pace"] * 2,  # how soon it leaves the state that it is in
    *["outage"] * 3,  # the length of its last one
    *["state"] * 3,  # whether it is down, and the time since that changed
    *["rhythm"] * 2,  # failures at this time of day: its own, then the fleet's
)


class FeatureTracker:
    """Keeps each node's features as failures and repairs happen, so it cannot see the future.

    Each call costs time in proportion to the nodes, however long the history.
    """

    def __init__(self, kind: Ints, joined: Floats, left: Floats, now: float) -> None:
        count = len(kind)
        self.now, self._began = now, now
        self._kind, self._joined, self._left = kind, joined, left
        self.down = np.zeros(count, bool)
        self.failures = np.zeros(count)
        self._changed = joined.copy()  # when it last went down or came up
        self._alone = np.zeros(count)  # its failures outside incidents
        self._last_failed = joined.copy()
        self._ends_less_starts_s = np.zeros(count)  # of its outages, counted from `_began`
        # Counts that fade with each memory, of lone failures and of those in incidents.
        self._recent = np.zeros((2, count, len(_MEMORIES_S)))
        self._daily = np.zeros(count, complex)  # the sum of its failures' angles on a 24-hour clock

    def advance(self, now: float) -> None:
        """Move the clock to `now` [epoch s], and let the recent counts decay."""
        self._recent *= np.exp((self.now - now) / _MEMORIES_S)
        self.now = now

    def failed(self, nodes: Ints, times: Floats) -> None:
        """Add failures that began up to now. They must be in order of time."""
        usual_per_s = (self.failures.sum() + len(times)) / max(self.now - self._began, DAY_S)
        together = in_incident(nodes, times, usual_per_s)
        fading = np.exp((times - self.now)[:, None] / _MEMORIES_S)
        np.add.at(self._recent, (together.astype(int), nodes), fading)
        np.add.at(self.failures, nodes, 1)
        np.add.at(self._alone, nodes, ~together)
        np.add.at(self._daily, nodes, np.exp(2j * np.pi * times / DAY_S))
        np.add.at(self._ends_less_starts_s, nodes, self._began - times)
        self.down[nodes] = True
        np.maximum.at(self._last_failed, nodes, times)
        np.maximum.at(self._changed, nodes, times)

    def repaired(self, nodes: Ints, times: Floats) -> None:
        """Add repairs up to now. One from before a node's latest failure leaves it down."""
        self.down[nodes[times >= self._changed[nodes]]] = False
        np.add.at(self._ends_less_starts_s, nodes, times - self._began)
        np.maximum.at(self._changed, nodes, times)

    def features(self, horizon_s: float) -> NDArray[np.float32]:
        """Return a row for each node, with a column for each entry of `FEATURE_GROUPS`."""
        alone, together = self._recent
        observed_s = (self._left.clip(max=self.now) - self._joined).clip(0)
        expected = _expected_counts(self._alone, observed_s)
        kind = _relative_rate(
            *(np.bincount(self._kind, n).astype(float) for n in (self._alone, expected))
        )
        kind = kind[self._kind]
        usual = alone.mean(axis=0) + _RECENT_SHRINKAGE
        age = np.log1p((self.now - self._changed).clip(0) / horizon_s)
        # How well the hours ahead match the time of day of earlier failures.
        turn = np.exp(-2j * np.pi * (self.now + horizon_s / 2) / DAY_S)
        rhythm = (self._daily * turn).real * np.sinc(min(1, horizon_s / DAY_S))
        columns = [
            np.log(_relative_rate(self._alone, expected * kind)),
            *np.log1p(alone / usual).T,
            *np.log1p(together[:, [_MIDDLE, _LONG]]).T,
            *(np.log(_neighbours_rate(alone[:, _LONG], reach)) for reach in _NEIGHBOURS),
            np.log(_neighbours_rate(alone[:, _MIDDLE], _NEIGHBOURS[1])),
            *(np.log(_slot_rate(self._alone, size)) for size in _RACK_SIZES),
            np.log(kind),
            *self._pace(observed_s),
            *self._last_outage(horizon_s),
            self.down,
            self.down * age,
            ~self.down * age / 2,
            rhythm / (self.failures + _RHYTHM_SHRINKAGE),
            np.full(len(kind), rhythm.sum() / (self.failures.sum() + _FLEET_RHYTHM_SHRINKAGE)),
        ]
        return np.array(columns, np.float32).T

    def _pace(self, observed_s: Floats) -> list[Floats]:
        """Return each node's log failure rate: per time up if it is up, or else per time down."""
        down_s = (self._ends_less_starts_s + self.down * (self.now - self._began)).clip(0)
        return [
            state * np.log(_relative_rate(self.failures, _expected_counts(self.failures, spent_s)))
            for state, spent_s in ((~self.down, (observed_s - down_s).clip(0)), (self.down, down_s))
        ]

    def _last_outage(self, horizon_s: float) -> list[Floats]:
        """Return whether each node had an outage, its log length, and that length fading with time.

        The length hints at the cause: a reboot is short, and a change of hardware is long.
        """
        had = self.failures > 0
        length = np.log1p((np.where(self.down, self.now, self._changed) - self._last_failed) / 60)
        length = had * (length - length[had].sum() / max(1, had.sum())) / 2
        fresh = np.exp((self._changed - self.now).clip(max=0) / (_FRESH_HORIZONS * horizon_s))
        return [had.astype(float), length, length * fresh]


def _expected_counts(counts: Floats, exposure_s: Floats) -> Floats:
    """Return each node's expected count, if all nodes had the fleet's rate."""
    return np.asarray(exposure_s * (counts.sum() + 1) / (exposure_s.sum() + 1))


def _relative_rate(observed: Floats, expected: Floats) -> Floats:
    """Return the gamma-Poisson estimate of a rate over its expectation: 1 with no evidence.

    It is (observed + k) / (expected + k), the posterior mean under a gamma prior of shape k.
    """
    return (observed + _SHRINKAGE) / (expected + _SHRINKAGE)


def _neighbours_rate(counts: Floats, reach: int) -> Floats:
    """Return the failure rate of each node's neighbours, relative to the fleet's."""
    sums = np.append(0, counts.cumsum())
    place = np.arange(len(counts))
    first, stop = (place - reach).clip(0), (place + reach + 1).clip(max=len(counts))
    return _relative_rate(
        (sums[stop] - sums[first] - counts).clip(0), (stop - first - 1) * counts.mean()
    )


def _slot_rate(counts: Floats, rack_size: int) -> Floats:
    """Return the failure rate at each node's place in the other racks, relative to the fleet's."""
    slot = np.arange(len(counts)) % rack_size
    others, peers = np.bincount(slot, counts)[slot] - counts, np.bincount(slot)[slot] - 1
    return np.asarray((others + _SLOT_SHRINKAGE) / (peers * counts.mean() + _SLOT_SHRINKAGE))


def track(record: OutageRecord, times: Floats) -> Iterator[FeatureTracker]:
    """Yield one tracker, brought up to each of the sorted times in turn."""
    tracker = FeatureTracker(record.kind, record.joined, record.left, record.since)
    spells = record.failures
    starts, ends = np.argsort(spells.start), np.argsort(spells.end)
    started = np.searchsorted(spells.start[starts], times, "right")
    ended = np.searchsorted(spells.end[ends], times, "right")
    for i, time in enumerate(times):
        tracker.advance(time)
        new = spells[starts[started[i - 1] if i else 0 : started[i]]]
        over = spells[ends[ended[i - 1] if i else 0 : ended[i]]]
        tracker.failed(new.node, new.start)
        tracker.repaired(over.node, over.end)
        yield tracker
