"""Which time a log does not cover, and why. A gap in the log is not an idle cluster."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wattback.core.units import DAY_US, HOUR_US
from wattback.history import exports, spans
from wattback.history.history import Export, Origin, Span
from wattback.ledger.queries import Queries

# These thresholds are our judgement.
SHORTEST_EDGE_US = DAY_US  # a shorter ramp at an export's edge is taken as it is
MAX_PAUSE_US = 7 * DAY_US  # if nothing ran for longer, a log is taken to be missing
NOTABLE_SHARE = 0.05  # of the load: an edge lasts while more than this is missing
# Between two exports, a pause up to the first is always natural, and one past the second never.
_NATURAL_PAUSE_US = (HOUR_US, 20 * HOUR_US)
# A cut lowers the load beside it to about a third of the usual. Above this share, there was none.
_UNCUT_LOAD_SHARE = 0.75

CAUSES = {
    "no_export": "no export covers it",
    "edge": "the export's edge cuts off jobs that ran then",
    "rejected_rows": "rows that could not be read may have run then",
    "no_jobs": "nothing ran for over a week, so a log is probably missing",
    "not_watched": "the log says that it saw nothing then",
}


class Gap(NamedTuple):
    """A span that the log does not cover. `cause` is a key of CAUSES."""

    since_us: int
    until_us: int
    cause: str


def find_gaps(queries: Queries, origin: Origin) -> tuple[Gap, ...]:
    """Return all the time that the log does not cover, in order and without overlaps."""
    known_exports = (
        origin.exports or exports.recorded_period(origin.blind) or _as_one_export(queries)
    )
    stretches = _joined(known_exports)
    exact = [_period(export) for export in known_exports if export.quiet_us is None]
    readable = [
        span for export in known_exports for span in spans.without([_job_span(export)], export.gaps)
    ]
    causes = {
        "no_export": spans.complement(_outer_ramps_added(stretches)),
        "not_watched": [s for s in origin.blind if spans.NEVER_US not in (-s[0], s[1])],
        "rejected_rows": spans.without(
            (gap for export in known_exports for gap in export.gaps), readable
        ),
        "edge": spans.without(_edges(queries, stretches), exact),
        "no_jobs": spans.without(_long_pauses(queries), exact),
    }
    gaps: list[Gap] = []
    for cause, found in causes.items():
        gaps += [Gap(*span, cause) for span in spans.without(found, [gap[:2] for gap in gaps])]
    return tuple(sorted(gaps))


def _as_one_export(queries: Queries) -> tuple[Export, ...]:
    """Return the whole log as one export, for a History that records none."""
    query = exports.extents_query("SELECT '' AS file, start_us, end_us FROM attempts")
    extents = queries.engine.fetch(query).drop_columns("file").to_pylist()
    return tuple(exports.export_of(**extent) for extent in extents)


def _period(export: Export) -> Span:
    return export.since_us, export.until_us


def _job_span(export: Export) -> Span:
    """Return the span from the export's first start to its last end."""
    return export.since_us - export.lead_in_us, export.until_us + export.tail_us


def _joined(known_exports: Iterable[Export]) -> list[Export]:
    """Return the exports in order, with those that follow on from one another made one."""
    stretches: list[Export] = []
    for export in sorted(known_exports, key=_period):
        if not stretches or not _follows_on(stretches[-1], export):
            stretches.append(export)
            continue
        before = stretches[-1]
        last = max(before, export, key=lambda each: each.until_us)
        stretches[-1] = replace(
            last,
            since_us=before.since_us,
            lead_in_us=before.since_us - min(_job_span(before)[0], _job_span(export)[0]),
            tail_us=max(_job_span(before)[1], _job_span(export)[1]) - last.until_us,
        )
    return stretches


def _follows_on(before: Export, after: Export) -> bool:
    """Return whether the time between two exports is a pause that the cluster could have had."""
    quiet_us = [export.quiet_us for export in (before, after) if export.quiet_us is not None]
    natural_us = np.clip(2 * max(quiet_us), *_NATURAL_PAUSE_US) if quiet_us else 0
    return bool(after.since_us - before.until_us <= natural_us)


def _outer_ramps_added(stretches: Sequence[Export]) -> list[Span]:
    """Return the stretches' periods, with a ramp of under a day at either end of the log."""
    periods = list(map(_period, stretches))
    if stretches and stretches[0].lead_in_us <= SHORTEST_EDGE_US:
        periods.append((_job_span(stretches[0])[0], stretches[0].since_us))
    if stretches and stretches[-1].tail_us <= SHORTEST_EDGE_US:
        periods.append((stretches[-1].until_us, _job_span(stretches[-1])[1]))
    return periods


def _edges(queries: Queries, stretches: Iterable[Export]) -> Iterator[Span]:
    """Yield the ramps of exports that hold only the jobs which started, or ended, in their period.

    In steady use, the jobs that began before an instant take the share Σ w·max(0, d - t) / Σ w·d
    of the load a time t later, where w are the jobs' sizes and d their run times. The same holds
    backwards in time for the jobs that end after it.
    """
    extent = queries.extent
    if (extent.longest_us or 0) <= SHORTEST_EDGE_US:
        return
    runs = queries.fetch("run_lengths")
    run_us, size = runs["run_us"].to_numpy(), runs["size"].to_numpy()
    if not run_us @ size:
        return
    times_us = np.append(0, run_us)
    missing = (run_us - times_us[:, None]).clip(0) @ size / (run_us @ size)
    ramp_us, halfway_us = (
        round(np.interp(share, missing[::-1], times_us[::-1])) for share in (NOTABLE_SHARE, 0.5)
    )
    if ramp_us <= SHORTEST_EDGE_US:
        return
    for stretch in stretches:
        since, until = _period(stretch)
        first, last = _job_span(stretch)
        if until - since <= halfway_us:
            continue
        beside = [(since, since + halfway_us), (until - halfway_us, until), (since, until)]
        opening, closing, usual = queries.given(spans=beside).row("mean_loads").values()
        # An export that holds jobs from well outside its period was not cut on that side.
        if stretch.lead_in_us < ramp_us / 10 and opening < _UNCUT_LOAD_SHARE * usual:
            yield first, min(until, since + ramp_us)
        still_running = extent.running and last >= (extent.last_start_us or 0)
        if (
            stretch.tail_us < ramp_us / 10
            and not still_running
            and closing < _UNCUT_LOAD_SHARE * usual
        ):
            yield max(since, until - ramp_us), last


def _long_pauses(queries: Queries) -> list[Span]:
    """Return the spans within the log in which nothing ran for over MAX_PAUSE_US."""
    busy = [(row["start_us"], row["end_us"]) for row in queries.rows("busy_days")]
    return [
        (start, end) for start, end in spans.complement(busy)[1:-1] if end - start > MAX_PAUSE_US
    ]
