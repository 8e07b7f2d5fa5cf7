"""The part of a history on which settings are chosen, and the later part that scores them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from wattback.core.errors import InputError
from wattback.core.ranges import TUNING_SHARE
from wattback.history.cut import as_known_at
from wattback.history.history import Span
from wattback.simulation.run import prepare
from wattback.simulation.workload import Workload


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


@contextmanager
def known_at(workload: Workload, time_us: int) -> Iterator[Workload]:
    """Yield the workload of the History cut at this instant. Every setting is chosen on this.

    Its nodes, kinds and queues can be numbered differently from those of the whole workload.
    """
    with TemporaryDirectory(prefix="wattback-") as folder:
        history = as_known_at(workload.history, time_us, workload.covered, Path(folder))
        yield prepare(history, replace(workload.settings, until_us=time_us), workload.slurm_limits)
