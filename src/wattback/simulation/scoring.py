"""Prices scenarios over one span with the ledger, each against the same baseline."""

from dataclasses import dataclass, replace

from wattback.core.arrays import Floats
from wattback.core.parallel import Memo
from wattback.core.ranges import Period
from wattback.core.units import from_us
from wattback.history.history import Span
from wattback.ledger.result import Audit, Totals
from wattback.simulation import measure, outcome
from wattback.simulation.measure import Change
from wattback.simulation.noise import RUNS
from wattback.simulation.perturbed import Perturbed
from wattback.simulation.run import Trace, simulate
from wattback.simulation.scenario import Scenario, ScenarioKey
from wattback.simulation.workload import Workload


@dataclass(frozen=True, eq=False)
class ScoredRun:
    """One replay, its totals in the span, and what it changed against the baseline."""

    trace: Trace
    totals: Audit | Totals
    change: Change


class Scorer:
    """Replays scenarios, and prices them over `span` against `base`. Each is replayed once.

    Unless `audited`, the base's full audit is made only if it is asked for. A `parent` is a scorer
    of the same workload and span, whose runs need not be made again. A rescheduled wait is the
    mean of `runs`.
    """

    def __init__(
        self,
        workload: Workload,
        base: Scenario,
        span: Span,
        audited: bool = True,
        parent: "Scorer | None" = None,
        runs: int = RUNS,
    ) -> None:
        self.workload, self.base, self.span = workload, base, span
        self._window, unmetered = workload.window.part(span), workload.metered_part
        made = parent._runs.known(ScenarioKey(base)) if parent else None
        trace = made.trace if made else simulate(workload, base)
        self._audit: Audit | None = None
        if audited:
            self._before, self._audit = outcome.audited_baseline(
                workload, trace, self._window, unmetered
            )
        else:
            self._before = outcome.baseline_of(workload, trace, self._window, unmetered)
        totals = self._before.totals
        unchanged = measure.change(workload, self._before, (trace, totals), span)
        self.baseline = ScoredRun(trace, totals, unchanged)
        self._perturbed: Perturbed = (
            parent._perturbed.against(base) if parent else Perturbed(workload, base, span, runs)
        )
        self._runs: Memo[ScoredRun] = Memo()
        self._changes: Memo[Change] = Memo()

    @property
    def audit(self) -> Audit:
        """The audit of the base's run in the span."""
        if self._audit is None:
            trace, unmetered = self.baseline.trace, self.workload.metered_part
            self._audit = outcome.audit_of(self.workload, trace, self._window, unmetered)
        return self._audit

    @property
    def period(self) -> Period:
        """The span, in the site's time zone."""
        return Period(*(from_us(edge, self.workload.settings.tz) for edge in self.span))

    def first_run(self, scenario: Scenario, doing: str = "Replaying") -> ScoredRun:
        """Return a scenario's whole run, with its own waits. `doing` names it in the progress."""
        return self._runs.get(ScenarioKey(scenario), lambda: self._replayed(scenario, doing))

    def run(self, scenario: Scenario, doing: str = "Replaying") -> ScoredRun:
        """Return the same with the change that `change` gives."""
        return replace(self.first_run(scenario, doing), change=self.change(scenario))

    def change(self, scenario: Scenario, doing: str = "Replaying") -> Change:
        """Return what a scenario changes, and keep no more of its run than that.

        Rescheduled, its added waits are the means of several runs.
        """
        key = ScenarioKey(scenario)

        def measured() -> Change:
            run = self._runs.known(key) or self._replayed(scenario, doing)
            if run is self.baseline:
                return run.change
            return self._perturbed.averaged(run.change, scenario)

        return self._changes.get(key, measured)

    def spared_j(self, scenario: Scenario) -> Floats:
        """Return each task's energy that a scenario spares. It needs no ledger, so it is quick."""
        workload, trace = self.workload, simulate(self.workload, scenario)
        before_s = measure.run_s(workload, self.baseline.trace, self.span)
        return (before_s - measure.run_s(workload, trace, self.span)) * workload.watts

    def priced(self, trace: Trace) -> ScoredRun:
        """Return a run that has been made, with its price."""
        workload = self.workload
        after = trace, outcome.totals_of(workload, trace, self._window, workload.metered_part)
        return ScoredRun(*after, measure.change(workload, self._before, after, self.span))

    def _replayed(self, scenario: Scenario, doing: str) -> ScoredRun:
        if scenario.is_baseline and self.base.is_baseline:
            return self.baseline
        return self.priced(simulate(self.workload, scenario, doing=doing))
