"""The part of a history on which settings are chosen, and the later part that scores them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from wattback.core.errors import InputError
from wattback.core.ranges import TUNING_SHARE
from wattback.core.units import DAY_US
from wattback.history import spans
from wattback.history.cut import as_known_at, during
from wattback.history.history import Span
from wattback.simulation import mapped
from wattback.simulation.run import prepare
from wattback.simulation.workload import Workload

_WEEK_US = 7 * DAY_US


def split(workload: Workload, share: float = TUNING_SHARE) -> tuple[Span, Span]:
    """Return the tuning span and the scored span.

    They divide the covered time up to the last submission, and the first has `share` of it.
    """
    last_us = workload.last_submit_us
    spans = [(a, min(b, last_us)) for a, b in workload.covered if a < last_us]
    left_us = round(share * sum(b - a for a, b in spans) / 1e6) * 1_000_000
    for start, end in spans:
        if 0 < left_us < end - start:
            return (spans[0][0], start + left_us), (start + left_us, spans[-1][1])
        left_us = max(1, left_us - (end - start))
    raise InputError(
        "The log covers too little time between its first start and its last to choose settings "
        "on one part and score them on another. Give a week or more."
    )


def latest_weeks(workload: Workload, span: Span, most_tasks: int, least_days: int = 1) -> Span:
    """Return as many of the span's last whole weeks as start at most this many tasks.

    That is the span itself if it starts no more, and whole days if not even a week fits. It has
    `least_days` in any case, if the span does. Nothing after the span is looked at.
    """
    since, until = (edge - workload.origin_us for edge in span)
    start = workload.column("start")
    start = start[(start >= since) & (start < until) & ~workload.column("never_started")]
    if len(start) <= most_tasks:
        return span
    days = (until - 1 - int(np.partition(start, -most_tasks - 1)[-most_tasks - 1])) // DAY_US
    days = max(least_days, days - days % 7 or days)
    # The days must reach some job, and some time that the log covers.
    reached = min(int(start.max()) + workload.origin_us, _last_covered_us(workload, span))
    days += -(-max(0, span[1] - days * DAY_US - reached) // _WEEK_US) * 7
    return max(span[0], span[1] - days * DAY_US), span[1]


def _last_covered_us(workload: Workload, span: Span) -> int:
    return max((end - 1 for _, end in workload.window.part(span).covered), default=span[0])


def from_time(workload: Workload, since_us: int) -> Workload:
    """Return the workload in which a replay begins at this time, with the jobs that then ran.

    The jobs that had ended keep their rows, but never start.
    """
    tasks = mapped.copy(workload.tasks)
    for part in mapped.parts(tasks):
        part["never_started"] |= part["end"] < since_us - workload.origin_us
    window = workload.window.part((since_us, workload.window.until_us))
    return replace(workload, tasks=tasks, window=window)


@contextmanager
def known_at(workload: Workload, time_us: int, since_us: int | None = None) -> Iterator[Workload]:
    """Yield the workload of the History cut at this instant. Every setting is chosen on this.

    Its nodes, kinds and queues can be numbered differently from those of the whole workload. With
    `since_us`, it leaves out the jobs that had ended by then.
    """
    with TemporaryDirectory(prefix="wattback-") as scratch:
        history, covered, folder = workload.history, workload.covered, Path(scratch)
        settings = replace(workload.settings, until_us=time_us)
        if since_us is not None:
            covered = spans.intersection(covered, [(since_us, time_us)])
            history = during(history, (since_us, time_us), covered, folder)
            settings = replace(settings, since_us=since_us)
        history = as_known_at(history, time_us, covered, folder)
        yield prepare(history, settings, workload.slurm_limits)
