"""The part of a history on which settings are chosen, and the later part that scores them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from wattback.errors import InputError
from wattback.history.cut import as_known_at
from wattback.history.history import Span
from wattback.ledger.result import Audit, Period, Totals
from wattback.simulation import measure, outcome
from wattback.simulation.measure import Change
from wattback.simulation.run import Trace, prepare, simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload
from wattback.units import from_us

TUNING_SHARE = 0.6


def split(workload: Workload, share: float = TUNING_SHARE) -> tuple[Span, Span]:
    """The covered time up to the last submission, cut at this share of it."""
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
        yield prepare(history, replace(workload.settings, until_us=time_us))


@dataclass(frozen=True, eq=False)
class Judged:
    trace: Trace
    totals: Audit | Totals
    change: Change


class Judge:
    """Prices scenarios over one span with the ledger, against the site as it ran."""

    def __init__(self, workload: Workload, base: Scenario, span: Span) -> None:
        self.workload, self.base, self.span = workload, base, span
        self._window = workload.window.part(span)
        trace = simulate(workload, base)
        self._before = outcome.baseline_of(workload, trace, self._window, workload.metered_part)
        self.audit = self._before.audit
        unchanged = measure.change(workload, self._before, (trace, self.audit), span)
        self.baseline = Judged(trace, self.audit, unchanged)

    @property
    def period(self) -> Period:
        return Period(*(from_us(edge, self.workload.settings.tz) for edge in self.span))

    def __call__(self, scenario: Scenario, doing: str = "Replaying") -> Judged:
        if scenario.is_baseline and self.base.is_baseline:
            return self.baseline
        return self.of(simulate(self.workload, scenario, doing=doing))

    def of(self, trace: Trace) -> Judged:
        workload = self.workload
        after = trace, outcome.totals_of(workload, trace, self._window, workload.metered_part)
        return Judged(*after, measure.change(workload, self._before, after, self.span))
