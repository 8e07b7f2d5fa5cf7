"""The weeks of a large log on which advice is chosen, and how a result says so."""

from collections.abc import Iterator

from wattback.advice.result import Sampled
from wattback.core.ranges import Period
from wattback.core.text import counted
from wattback.core.units import from_us
from wattback.history.history import Span
from wattback.simulation import periods
from wattback.simulation.workload import Workload

MAX_SEARCHED = 300_000  # tasks, each of which the search replays over a hundred times
_LEAST_DAYS = 14  # since one week may be unlike the others


def span_to_search(workload: Workload, earlier: Span) -> Span:
    """Return the earlier part of the log, or its last weeks if it has too many jobs.

    Weeks in a row keep the queue as it was, and the last are most like what is to come.
    """
    return periods.latest_weeks(workload, earlier, MAX_SEARCHED, _LEAST_DAYS)


def record(workload: Workload, *pairs: tuple[Span, Span]) -> Sampled | None:
    """Return what was sampled, from each field's span and the whole that it stood for."""
    tz = workload.settings.tz
    found = [
        None if part == whole else Period(from_us(part[0], tz), from_us(part[1], tz))
        for part, whole in pairs
    ]
    return Sampled(*found) if any(found) else None


def sentences(sampled: Sampled | None) -> Iterator[str]:
    """Yield what was sampled, in words."""
    if not sampled:
        return
    if sampled.search:
        yield f"The log is large, so the changes were chosen on a sample: {_named(sampled.search)}."
    if period := sampled.rescheduled_in_search:
        yield f"Meanwhile, jobs were rescheduled only on a sample: {_named(period)}."
    if period := sampled.rescheduled:
        yield f"Our scheduler's waits were compared with the log's on a sample: {_named(period)}."
    yield "No saving or wait comes from a sample: each is of the whole tested period."


def _named(period: Period) -> str:
    days = round((period.until - period.since).total_seconds() / 86_400)
    length = counted(days, "day") if days % 7 else counted(days // 7, "week")
    return (
        f"the {length.removeprefix('1 ')} from {period.since:%Y-%m-%d} to {period.until:%Y-%m-%d}"
    )
