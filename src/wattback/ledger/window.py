"""The period that is priced, which parts of it the log covers, and its time buckets."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from wattback import limits
from wattback.errors import InputError
from wattback.history.history import Span
from wattback.units import DAY_US, SECOND_US, from_us, to_us

NEVER_US = 2**62
EDGE_US = DAY_US  # how long a log may take to get going, or to tail off
HOLE_US = 7 * DAY_US  # with nothing running for this long, we take it that a log is missing
_STEPS_S = (10, 60, 300, 900, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200)


class OutsideLogError(InputError):
    """The period asked for lies outside the log, whose `extent` is given in words."""

    def __init__(self, extent: str) -> None:
        super().__init__(
            f"{extent}, which is outside the period asked for. Change --since or --until."
        )
        self.extent = extent


@dataclass(frozen=True)
class Window:
    """`uncovered` are the spans whose unused energy is not known; `holes` have no jobs at all.

    The `asked` times are the user's own, or out of reach if they gave none.
    """

    since_us: int
    until_us: int
    asked_since_us: int = -NEVER_US
    asked_until_us: int = NEVER_US
    uncovered: tuple[Span, ...] = ()
    holes: tuple[Span, ...] = ()
    beyond_log: bool = False

    @property
    def timed(self) -> bool:
        return self.until_us > self.since_us


def find_window(
    extent: Mapping[str, Any],
    outages: Mapping[str, Any],
    busy: Sequence[Span],
    blind: Sequence[Span],
    asked: tuple[int | None, int | None],
    vouched: bool = True,
) -> Window:
    """The window, from the first start to the last end unless `asked` otherwise.

    The log is taken to cover an edge that the user chose, if they have `vouched` for it.
    """
    since, until = asked
    bounds = (-NEVER_US if since is None else since, NEVER_US if until is None else until)
    if bounds[0] >= bounds[1]:
        raise InputError("--since must come before --until.")
    if extent["ran"] and not extent["timed"]:
        return Window(0, 0, *bounds)
    first, last = extent["first_start_us"], extent["last_end_us"]
    gaps: list[Span] = list(blind)
    holes = _holes(busy)
    if first is None:
        first, last = outages["first_us"], outages["last_us"]
        if first is None:
            return Window(0, 0, *bounds)
        gaps.append((-NEVER_US, NEVER_US))
    else:
        late, early = extent["first_end_us"], extent["last_start_us"]
        if since is None or not vouched:
            gaps.append((-NEVER_US, late if late - first > EDGE_US else first))
        if until is None or not vouched:
            gaps.append((early if last - early > EDGE_US else last, NEVER_US))
        if None in asked or not vouched:
            gaps += holes
    since, until = first if since is None else since, last if until is None else until
    if since > last or until < first:
        raise OutsideLogError(f"The log runs from {_spelt(first)} to {_spelt(last)} (UTC)")
    if until - since > limits.SPAN_YEARS * 366 * DAY_US:
        raise InputError(
            f"The period from {_spelt(since)} to {_spelt(until)} is longer than "
            f"{limits.SPAN_YEARS} years, which is the limit. Mend any stray date, or give "
            "--since and --until."
        )
    beyond = vouched and (
        first - since > EDGE_US
        or until - last > EDGE_US
        or (None not in asked and bool(_clipped(holes, since, until)))
    )
    spans = _clipped(gaps, since, until), _clipped(holes, since, until)
    return Window(since, until, *bounds, *spans, beyond)


def buckets(window: Window, tz: ZoneInfo, most: int, also: Iterable[int] = ()) -> pa.Table:
    """About `most` time buckets, or a day each. None spans a local midnight or a covered edge."""
    since, until = window.since_us, window.until_us
    logged_s = (until - since - sum(end - start for start, end in window.holes)) / SECOND_US
    step_s = next((step for step in _STEPS_S if logged_s / step <= most), None)
    days = midnights(since, until, tz)
    edges = {since, until, *days, *also}
    edges |= {edge for span in (*window.uncovered, *window.holes) for edge in span}
    if step_s:
        for day, next_day in itertools.pairwise(days):
            steps = np.arange(day, next_day, step_s * SECOND_US)
            edges.update(steps[~_within(steps, window.holes)].tolist())
    return _between(edges, window)


def fewest_buckets(window: Window) -> pa.Table:
    """One for each stretch that is covered, and each that is not."""
    return _between({window.since_us, window.until_us, *itertools.chain(*window.uncovered)}, window)


def _between(edges: set[int], window: Window) -> pa.Table:
    times = np.array(sorted(edge for edge in edges if window.since_us <= edge <= window.until_us))
    return pa.table(
        {
            "bucket": np.arange(1, len(times), dtype=np.int32),
            "start_us": times[:-1],
            "end_us": times[1:],
            "covered": ~_within(times[:-1], window.uncovered),
        }
    )


def midnights(since_us: int, until_us: int, tz: ZoneInfo) -> list[int]:
    """The local midnights from the one before `since_us` to the one after `until_us`."""
    first, last = from_us(since_us, tz).date(), from_us(until_us, tz).date()
    days = (first + timedelta(days=n) for n in range((last - first).days + 2))
    return [to_us(datetime.combine(day, time(), tz)) for day in days]


def _within(times: Any, spans: Iterable[Span]) -> Any:
    inside = np.zeros(len(times), bool)
    for start, end in spans:
        inside |= (times >= start) & (times < end)
    return inside


def _holes(busy: Sequence[Span]) -> list[Span]:
    merged = merge(busy)
    gaps = ((before[1], after[0]) for before, after in itertools.pairwise(merged))
    return [(start, end) for start, end in gaps if end - start > HOLE_US]


def merge(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _clipped(spans: Iterable[Span], since: int, until: int) -> tuple[Span, ...]:
    cut = ((max(start, since), min(end, until)) for start, end in spans)
    return tuple(merge(span for span in cut if span[0] < span[1]))


def _spelt(time_us: int) -> str:
    return f"{from_us(time_us):%Y-%m-%d %H:%M}"
