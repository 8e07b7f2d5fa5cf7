"""Where an axis ends, where its ticks are, and what they say."""

from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

from wattback.report.plots import Amounts, Axis, Clock, Names

# NumPy's name for a unit of time, the steps in that unit, and how a tick is labelled.
_CLOCK_STEPS = (
    ("m", (1, 5, 15, 30, 60, 120, 180, 360, 720), "{0.day} {0:%b %H:%M}"),
    ("D", (1, 2, 4, 7, 14, 28), "{0.day} {0:%b}"),
    ("M", (1, 2, 3, 6), "{0:%b %Y}"),
    ("Y", (1, 2, 5, 10, 20, 50, 100), "{0:%Y}"),
)


@dataclass(frozen=True)
class Ticks:
    """An axis's two ends, and its labels."""

    limits: tuple[float, float]
    labels: dict[float, str]  # by position, in ascending order


def ticks_of(axis: Axis, extent: tuple[float, float], count: int) -> Ticks:
    """Return about `count` ticks for an axis whose marks span `extent`."""
    match axis:
        case Names(names):
            return Ticks((-0.5, len(names) - 0.5), dict(enumerate(names)))
        case Clock(limits):
            return _clock_ticks(*limits, count)
        case Amounts():
            return _amount_ticks(axis, *extent, count)


def _amount_ticks(axis: Amounts, low: float, high: float, count: int) -> Ticks:
    if axis.limits:
        low, high = axis.limits
    elif axis.scale != "log":
        low, high = min(low, 0), max(high, 0)
    if high <= low:
        low, high = (low / 2, low * 2) if axis.scale == "log" else (low, low + 1)
    if axis.scale == "log":
        values = 10.0 ** np.arange(np.ceil(np.log10(low)), np.floor(np.log10(high)) + 1)
    else:
        locator = MaxNLocator(count, steps=[1, 2, 5, 10], integer=axis.unit == "count")
        values = np.array(axis.ticks or locator.tick_values(low, high), float)
        if not axis.limits:  # out to the nearest ticks
            low = max(values[values <= low], default=low)
            high = min(values[values >= high], default=high)
    slack = (high - low) * 1e-9
    inside = values[(values >= low - slack) & (values <= high + slack)].tolist()
    return Ticks((low, high), {value: _number(value, axis) for value in inside or [low, high]})


def _number(value: float, axis: Amounts) -> str:
    if axis.unit == "share":
        return f"{value * 100:g}%"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:g}"


def _clock_ticks(start_ms: float, end_ms: float, count: int) -> Ticks:
    """Return ticks at the shortest step of which no more than `count` fit."""
    end_ms = max(end_ms, start_ms + 60_000)
    start, end = (np.datetime64(int(ms), "ms") for ms in (start_ms, end_ms))
    for unit, sizes, pattern in _CLOCK_STEPS:
        first, last = (time.astype(f"datetime64[{unit}]").astype(int) for time in (start, end))
        if size := next((size for size in sizes if last - first <= size * count), None):
            steps = np.arange(first - first % size, last + 1, size)
            times = steps.astype(f"datetime64[{unit}]").astype("datetime64[ms]")
            times = times[times >= start]
            labels = {
                float(time.astype(int)): pattern.format(time.item())
                for time in (times if len(times) else [start])
            }
            return Ticks((start_ms, end_ms), labels)
    return Ticks((start_ms, end_ms), {})
