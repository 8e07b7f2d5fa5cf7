"""The paper's three predictors (its section 4), on each node's string of up and down steps.

Each estimates the chance of three labels: that the node fails within the horizon, that it is up at
the next step, and that it is up throughout the horizon. It uses only earlier steps of the same node
whose label was already known. Results are arrays of labels by forecast steps by nodes.

The paper only outlines the predictors, so their details are ours. None shares evidence between
nodes, so they say little of a node that seldom fails.
"""

from dataclasses import dataclass
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.core.units import DAY_S, HOUR_S
from wattback.reliability.metrics import local_s
from wattback.reliability.record import OutageRecord

PATTERN_STEPS = 8  # a judgement: the backtest also reports other lengths
LABELS = ("fails", "instant", "duration")


@dataclass(frozen=True)
class SampledRecord:
    """A record sampled at even `times`, of which `ahead` make a horizon. Rows are times."""

    times: Floats
    ahead: int
    tz: ZoneInfo
    present: Flags  # whether the node is in the fleet
    up: Flags
    fails: Flags  # whether a failure begins within the horizon
    stays_up: Floats  # the share of the horizon before the node is first down

    @cached_property
    def labels(self) -> Flags:
        """Return what really followed each step, in the order of `LABELS`."""
        return np.array([self.fails, np.roll(self.up, -1, axis=0), self.stays_up >= 1])

    @cached_property
    def calendar(self) -> tuple[Ints, Ints]:
        """Return each step's local hour, and its weekday from 0 for Monday."""
        clock = local_s(self.times, self.tz)[:, None].astype(np.int64)
        return clock // HOUR_S % 24, clock // DAY_S % 7


def sample(record: OutageRecord, times: Floats, ahead: int, tz: ZoneInfo) -> SampledRecord:
    """Return the record sampled at even times, for a horizon of `ahead` steps."""
    horizon_s = ahead * (times[1] - times[0])
    # Each failure is the next one from the last step before it, and from earlier steps.
    upcoming = np.full((len(times), len(record)), np.inf)
    spells = record.failures[record.failures.start > times[0]]
    np.minimum.at(upcoming, (np.searchsorted(times, spells.start) - 1, spells.node), spells.start)
    wait = (np.minimum.accumulate(upcoming[::-1])[::-1] - times[:, None]) / horizon_s
    up = ~record.down_at(times)
    present = (record.joined <= times[:, None]) & (times[:, None] < record.left)
    return SampledRecord(times, ahead, tz, present, up, wait <= 1, up * wait.clip(max=1))


class Matches:
    """Finds a node's earlier steps that had the same value of some feature.

    One sort answers every search, where a string search would scan once for each forecast.
    """

    def __init__(self, steps: SampledRecord, values: np.ndarray, at: Ints) -> None:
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
        """Return how many matches lie in the last `history` steps, and how many had each label."""
        first = np.minimum(self._stop, self._find(self._at - (history or self._at.max())))
        return self._stop - first, self._sums[:, self._stop] - self._sums[:, first]

    def latest(self) -> Floats:
        """Return the labels of the latest match, or NaN where there is none."""
        labels = self._sums[:, self._stop] - self._sums[:, (self._stop - 1).clip(0)]
        return np.where(self.counts()[0] > 0, labels, np.nan)


def bayes(steps: SampledRecord, at: Ints, histories: list[int | None]) -> list[Floats]:
    """Return the naive Bayes forecasts at the steps `at`, once for each length of history.

        odds(label) = prior odds · Π P(x | label) / P(x | not label)

    The features x are the hour, the weekday and the current state, taken as independent. Each count
    has one added (Laplace smoothing). A history is a number of steps, or None for all.
    """
    everything = Matches(steps, np.zeros(1, np.int64), at)
    totals = [everything.counts(history) for history in histories]
    odds = [(positives + 1) / (count - positives + 1) for count, positives in totals]
    hour, weekday = steps.calendar
    for values, choices in ((hour, 24), (weekday, 7), (steps.up.astype(np.int64), 2)):
        matches = Matches(steps, values, at)
        for i, (count, positives) in enumerate(totals):
            alike, alike_positives = matches.counts(histories[i])
            odds[i] *= (alike_positives + 1) / (positives + choices)
            odds[i] /= (alike - alike_positives + 1) / (count - positives + choices)
    return [ratio / (1 + ratio) for ratio in odds]


def nearest_neighbour(steps: SampledRecord, at: Ints) -> Floats:
    """Return the labels that followed the latest step with the same state, hour and weekday.

    Where there is no such step, the weekday is ignored, and then the hour. The chances are 0 or 1.
    """
    hour, weekday = steps.calendar
    chance = _as_now(steps, at)
    for values in (steps.up, steps.up + 2 * hour, steps.up + 2 * (hour + 24 * weekday)):
        nearer = Matches(steps, values, at).latest()
        chance = np.where(np.isnan(nearer), chance, nearer)
    return chance


def pattern_matching(steps: SampledRecord, at: Ints, length: int = PATTERN_STEPS) -> Floats:
    """Return how often each label followed earlier occurrences of the last `length` states.

    This is the method of the paper's section 4.2. A new pattern is forecast as "same as now".
    """
    padded = np.vstack([np.ones((length - 1, steps.up.shape[1]), bool), steps.up])
    pattern = np.zeros(steps.up.shape, np.int32)
    for age in range(length):
        pattern = pattern * 2 + padded[age : age + len(steps.up)]
    count, positives = Matches(steps, pattern, at).counts()
    return np.where(count > 0, positives / count.clip(1), _as_now(steps, at))


def _as_now(steps: SampledRecord, at: Ints) -> Floats:
    """Return the forecast that nothing fails, and that each node keeps its state."""
    return np.array([np.zeros_like(steps.up[at]), steps.up[at], steps.up[at]], float)


def accuracy(
    steps: SampledRecord, at: Ints, known: Flags, instant: Flags, duration: Flags
) -> dict[str, float]:
    """Return the paper's two accuracies (its section 5), for forecasts that a node is up.

    Each is the share of true forecasts. A forecast of "up throughout" that holds for a part of the
    horizon gets that part as credit. Where nodes seldom fail, "same as now" scores near 1.
    """
    stays_up = steps.stays_up[at]
    credit = np.where(duration, stays_up, stays_up < 1)
    return {
        "instant_accuracy": float((instant == steps.labels[1][at])[known].mean()),
        "duration_accuracy": float(credit[known].mean()),
    }
