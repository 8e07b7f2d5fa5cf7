"""The availability paper's three predictors, on each node's string of up and down steps.

Each estimates the chance of a label (fails within the horizon, up at the next step, up
throughout) from the earlier steps of the same node whose label was already known.
"""

from dataclasses import dataclass
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.core.units import DAY_S, HOUR_S
from wattback.reliability.metrics import local_s
from wattback.reliability.record import Record

PATTERN_STEPS = 8
LABELS = ("fails", "instant", "duration")


@dataclass(frozen=True)
class Steps:
    """A record sampled at even `times`, of which `ahead` make a horizon. Rows are times."""

    times: Floats
    ahead: int
    tz: ZoneInfo
    present: Flags
    up: Flags
    fails: Flags
    stays_up: Floats  # the share of the horizon before the node is first down

    @cached_property
    def labels(self) -> Flags:
        """In the order of LABELS."""
        return np.array([self.fails, np.roll(self.up, -1, axis=0), self.stays_up >= 1])

    @cached_property
    def calendar(self) -> tuple[Ints, Ints]:
        clock = local_s(self.times, self.tz)[:, None].astype(np.int64)
        return clock // HOUR_S % 24, clock // DAY_S % 7


def sample(record: Record, times: Floats, ahead: int, tz: ZoneInfo) -> Steps:
    horizon_s = ahead * (times[1] - times[0])
    # Each failure is the next one from the last step before it, and from earlier steps.
    upcoming = np.full((len(times), len(record)), np.inf)
    spells = record.failures[record.failures.start > times[0]]
    np.minimum.at(upcoming, (np.searchsorted(times, spells.start) - 1, spells.node), spells.start)
    wait = (np.minimum.accumulate(upcoming[::-1])[::-1] - times[:, None]) / horizon_s
    up = ~record.down_at(times)
    present = (record.joined <= times[:, None]) & (times[:, None] < record.left)
    return Steps(times, ahead, tz, present, up, wait <= 1, up * wait.clip(max=1))


class Matches:
    """Finds a node's earlier steps that had the same value of some feature.

    One sort answers every search, where a string search would scan once for each forecast.
    """

    def __init__(self, steps: Steps, values: np.ndarray, at: Ints) -> None:
        count, nodes = steps.up.shape
        values = np.broadcast_to(values, steps.up.shape).astype(np.int64)
        group = (np.arange(nodes) * (values.max() + 1) + values) * count
        self._keys = np.sort((group + np.arange(count)[:, None])[steps.present])
        step, node = self._keys % count, self._keys // (count * (values.max() + 1))
        self._sums = np.zeros((len(LABELS), len(self._keys) + 1), np.int32)
        np.cumsum(steps.labels[:, step, node], axis=1, out=self._sums[:, 1:])
        self._group, self._at = group[at], at[:, None]
        self._stop = self._find(self._at - steps.ahead + 1)

    def _find(self, step: Ints) -> Ints:
        return np.asarray(np.searchsorted(self._keys, (self._group + step.clip(0)).T).T)

    def counts(self, history: int | None = None) -> tuple[Ints, Ints]:
        """The matches within the last `history` steps, and how many of them had each label."""
        first = np.minimum(self._stop, self._find(self._at - (history or self._at.max())))
        return self._stop - first, self._sums[:, self._stop] - self._sums[:, first]

    def latest(self) -> Floats:
        """The labels of the latest match; NaN where there is none."""
        labels = self._sums[:, self._stop] - self._sums[:, (self._stop - 1).clip(0)]
        return np.where(self.counts()[0] > 0, labels, np.nan)


def bayes(steps: Steps, at: Ints, histories: list[int | None]) -> list[Floats]:
    """Bayes' rule on hour, weekday and current state, taken as independent; for each history."""
    everything = Matches(steps, np.zeros(1, np.int64), at)
    totals = [everything.counts(history) for history in histories]
    odds = [(true + 1) / (count - true + 1) for count, true in totals]
    hour, weekday = steps.calendar
    for values, choices in ((hour, 24), (weekday, 7), (steps.up.astype(np.int64), 2)):
        matches = Matches(steps, values, at)
        for i, (count, true) in enumerate(totals):
            alike, alike_true = matches.counts(histories[i])
            odds[i] *= (alike_true + 1) / (true + choices)
            odds[i] /= (alike - alike_true + 1) / (count - true + choices)
    return [ratio / (1 + ratio) for ratio in odds]


def nearest_neighbour(steps: Steps, at: Ints) -> Floats:
    """What followed the latest step of the same state, hour and weekday; or of fewer of them."""
    hour, weekday = steps.calendar
    chance = _as_now(steps, at)
    for values in (steps.up, steps.up + 2 * hour, steps.up + 2 * (hour + 24 * weekday)):
        nearer = Matches(steps, values, at).latest()
        chance = np.where(np.isnan(nearer), chance, nearer)
    return chance


def pattern_matching(steps: Steps, at: Ints, length: int = PATTERN_STEPS) -> Floats:
    """How often each label followed the node's last `length` states, where they came before."""
    padded = np.vstack([np.ones((length - 1, steps.up.shape[1]), bool), steps.up])
    pattern = np.zeros(steps.up.shape, np.int32)
    for age in range(length):
        pattern = pattern * 2 + padded[age : age + len(steps.up)]
    count, true = Matches(steps, pattern, at).counts()
    return np.where(count > 0, true / count.clip(1), _as_now(steps, at))


def _as_now(steps: Steps, at: Ints) -> Floats:
    return np.array([np.zeros_like(steps.up[at]), steps.up[at], steps.up[at]], float)


def accuracy(
    steps: Steps, at: Ints, known: Flags, instant: Flags, duration: Flags
) -> dict[str, float]:
    """The paper's scores for predictions of "up". One that holds for a while gets that share."""
    stays_up = steps.stays_up[at]
    credit = np.where(duration, stays_up, stays_up < 1)
    return {
        "instant_accuracy": float((instant == steps.labels[1][at])[known].mean()),
        "duration_accuracy": float(credit[known].mean()),
    }
