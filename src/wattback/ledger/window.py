"""The period that is priced, which parts of it the log covers, and its time buckets."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from wattback.core import limits
from wattback.core.errors import InputError
from wattback.core.units import DAY_US, SECOND_US, from_us, to_us
from wattback.history import spans
from wattback.history.history import Span
from wattback.history.spans import NEVER_US
from wattback.ledger.coverage import MAX_PAUSE_US, Gap
from wattback.ledger.extent import Extent, OutageExtent

_STEPS_S = (10, 60, 300, 900, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200)  # bucket lengths
_EMPTY_CAUSES = ("no_export", "no_jobs")  # long gaps of these causes get one bucket a day


class OutsideLogError(InputError):
    """The period asked for lies outside the log, whose `extent` is given in words."""

    def __init__(self, extent: str) -> None:
        super().__init__(
            f"{extent}, which is outside the period asked for. Change --since or --until."
        )
        self.extent = extent


@dataclass(frozen=True)
class Window:
    """The period that is priced.

    `gaps` are the spans whose unused energy is not known. The `asked` times are the user's own, or
    beyond any real time if they gave none.
    """

    since_us: int
    until_us: int
    asked_since_us: int = -NEVER_US
    asked_until_us: int = NEVER_US
    gaps: tuple[Gap, ...] = ()

    @property
    def timed(self) -> bool:
        """Whether the period has any length. That of a log with no times has none."""
        return self.until_us > self.since_us

    @cached_property
    def uncovered(self) -> tuple[Span, ...]:
        """The gaps of all causes, joined into sorted spans."""
        return tuple(spans.union(gap[:2] for gap in self.gaps))

    @cached_property
    def covered(self) -> list[Span]:
        """The spans of the window in which the log shows all that ran."""
        return spans.without([(self.since_us, self.until_us)], self.uncovered) if self.timed else []

    def part(self, span: Span) -> "Window":
        """Return the window that asking for this span of it would give."""
        return Window(*span, *span, _clipped(self.gaps, *span))


def find_window(
    extent: Extent,
    outages: OutageExtent,
    gaps: Sequence[Gap],
    asked: tuple[int | None, int | None],
) -> Window:
    """Return the window, from the first start to the last end unless `asked` otherwise.

    Asking for a period verifies nothing: the log's `gaps` stay as they are.
    """
    since, until = asked
    bounds = (-NEVER_US if since is None else since, NEVER_US if until is None else until)
    if bounds[0] >= bounds[1]:
        raise InputError("--since must come before --until.")
    if extent.ran and not extent.timed:
        return Window(0, 0, *bounds)
    logged = extent.span_us or outages.span_us
    if not logged:
        return Window(0, 0, *bounds)
    first, last = logged
    if not extent.span_us:
        gaps = [Gap(*spans.ALWAYS, "no_export")]
    since, until = first if since is None else since, last if until is None else until
    if since > last or until < first:
        raise OutsideLogError(
            f"The log runs from {_format_time(first)} to {_format_time(last)} (UTC)"
        )
    if until - since > limits.SPAN_YEARS * 366 * DAY_US:
        raise InputError(
            f"The period from {_format_time(since)} to {_format_time(until)} is longer than "
            f"{limits.SPAN_YEARS} years, which is the limit. Correct any stray date, or give "
            "--since and --until."
        )
    return Window(since, until, *bounds, _clipped(gaps, since, until))


def buckets(
    window: Window, tz: ZoneInfo, max_count: int, extra_edges_us: Iterable[int] = ()
) -> pa.Table:
    """Return about `max_count` time buckets, or one for each day if that is more.

    None spans a local midnight, the edge of a gap, or one of the `extra_edges_us`.
    """
    since, until = window.since_us, window.until_us
    long_gaps = [
        gap[:2]
        for gap in window.gaps
        if gap.cause in _EMPTY_CAUSES and gap[1] - gap[0] > MAX_PAUSE_US
    ]
    logged_s = (until - since - spans.length_us(long_gaps)) / SECOND_US
    step_s = next((step for step in _STEPS_S if logged_s / step <= max_count), None)
    days = midnights(since, until, tz)
    edges = {since, until, *days, *extra_edges_us}
    edges |= {edge for span in (*window.uncovered, *long_gaps) for edge in span}
    if step_s:
        for day, next_day in itertools.pairwise(days):
            steps = np.arange(day, next_day, step_s * SECOND_US)
            edges.update(steps[~_within(steps, long_gaps)].tolist())
    return _between(edges, window)


def fewest_buckets(window: Window, extra_edges_us: Iterable[int] = ()) -> pa.Table:
    """Return a bucket for each covered and each uncovered stretch, cut at `extra_edges_us`."""
    edges = {window.since_us, window.until_us, *itertools.chain(*window.uncovered), *extra_edges_us}
    return _between(edges, window)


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
    """Return the local midnights from the one before `since_us` to the one after `until_us`."""
    first, last = from_us(since_us, tz).date(), from_us(until_us, tz).date()
    days = (first + timedelta(days=n) for n in range((last - first).days + 2))
    return [to_us(datetime.combine(day, time(), tz)) for day in days]


def _within(times_us: np.ndarray, disjoint: Sequence[Span]) -> np.ndarray:
    """Return whether each time is in one of these sorted spans, which do not overlap."""
    return np.asarray(np.searchsorted(np.ravel(disjoint), times_us, "right") % 2 == 1)


def _clipped(gaps: Iterable[Gap], since: int, until: int) -> tuple[Gap, ...]:
    cut = (Gap(max(start, since), min(end, until), cause) for start, end, cause in gaps)
    return tuple(gap for gap in cut if gap.since_us < gap.until_us)


def _format_time(time_us: int) -> str:
    return f"{from_us(time_us):%Y-%m-%d %H:%M}"
