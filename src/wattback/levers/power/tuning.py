"""Tries settings on the earlier part of a history, and finds the best idle timers."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from wattback.core import progress
from wattback.core.arrays import Floats
from wattback.core.parallel import Memo
from wattback.core.spells import Spells
from wattback.core.units import KWH_J, SECOND_US
from wattback.energy import tariff
from wattback.energy.steps import Steps
from wattback.history.history import Span
from wattback.history.schema import OUTAGE_KINDS
from wattback.ledger.settings import Settings
from wattback.levers.candidates import PlanLimits
from wattback.levers.power import margin
from wattback.levers.power.timer import IdleTimer, SchedulerTimer
from wattback.policy.protocol import AnyPolicy, Policy
from wattback.simulation import measure, waits
from wattback.simulation.doubtful import doubtful_kwh
from wattback.simulation.kernel import records as k
from wattback.simulation.outcome import power_spells
from wattback.simulation.run import Trace, simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

TIMERS_S = (60, 180, 600, 1_200, 2_400, 4_800, 10_800, 28_800, 86_400)
_GIVE_UP_SHARE = 0.9  # of the best saving so far: below it, longer timers are not tried


@dataclass(frozen=True)
class Trial:
    """One setting's figures in a span, from the switches alone: quicker than the ledger.

    `net_kwh` is `saved_kwh` less the boots' cost as energy; both leave out `doubtful_kwh`.
    `cautious_wait_s` is the added wait with a margin for how it varied in the span.
    """

    scenario: Scenario
    saved_kwh: float
    net_kwh: float
    doubtful_kwh: float
    added_wait_s: float
    cautious_wait_s: float
    boots_per_node_day: float
    policies: tuple[Policy, ...]  # with their state at the end

    @property
    def rank(self) -> tuple[float, float]:
        """The key that trials are ranked by. Doubtful savings only break ties."""
        return round(self.net_kwh, 6), self.doubtful_kwh

    @property
    def pays(self) -> bool:
        """Whether it saves anything."""
        return self.rank > (0, 0)

    def keeps(self, limits: PlanLimits) -> bool:
        """Return whether it keeps the limits, with the margin on its wait."""
        return self.cautious_wait_s <= limits.wait_s and self.boots_per_node_day <= limits.cycles


class Trials:
    """Tries power control on one span, beside whatever else `base` changes.

    Savings are those of the switching alone. Waits are all that is added to the site as it ran.
    `label` names the work in progress messages.
    """

    def __init__(
        self, workload: Workload, base: Scenario, span: Span, label: str = "Tuning the timer"
    ) -> None:
        self._label, self._count = label, 0
        self.workload, self.base, self.span = workload, base, span
        self.boot_kwh = boot_kwh(workload.settings, span) or 0.0
        self._baseline_waits_s = waits.of_tasks(
            workload, simulate(workload, base.baseline, span[1]), span
        )
        self._logged_kwh = _logged_saving_kwh(workload, span)
        self._logged_boots = _logged_boots(workload, span)
        elapsed = (workload.column("start") + workload.origin_us - span[0]) / (span[1] - span[0])
        self._batch = (elapsed * margin.BATCHES).astype(int).clip(0, margin.BATCHES - 1)

    def __call__(self, policy: AnyPolicy, live_limits: bool = True) -> Trial:
        """Return a policy's figures. By default it keeps to the limits of `wattback run`."""
        scenario = replace(
            self.base.plus(policy), live_limits=live_limits, power_since_us=self.span[0]
        )
        self._count += 1
        progress.tell(f"{self._label}: trial {self._count}")
        return self.of(simulate(self.workload, scenario, self.span[1]))

    def of(self, trace: Trace) -> Trial:
        """Return the figures of a run that has been made."""
        workload, span = self.workload, self.span
        added_s = waits.of_tasks(workload, trace, span) - self._baseline_waits_s
        whole_kwh = switched_kwh(workload, trace, span) - self._logged_kwh
        uncertain_kwh = min(doubtful_kwh(workload, trace, span), max(0.0, whole_kwh))
        saved_kwh, boots = whole_kwh - uncertain_kwh, measure.boots(workload, trace, span)
        # A node that is still off at the end has its boot to come.
        cycles = max(boots, _stops(workload, trace, span))
        return Trial(
            scenario=trace.scenario,
            saved_kwh=saved_kwh,
            net_kwh=saved_kwh - (cycles - self._logged_boots) * self.boot_kwh,
            doubtful_kwh=uncertain_kwh,
            added_wait_s=waits.mean_s(workload, added_s),
            cautious_wait_s=self._cautious_s(added_s),
            boots_per_node_day=boots / workload.node_days(span),
            policies=trace.policies,
        )

    def _cautious_s(self, added_s: Floats) -> float:
        """Return the mean of these added waits, with a margin for how it varied over time."""
        known = ~np.isnan(added_s)
        jobs, batch = self.workload.jobs[known], self._batch[known]
        share = 1 / np.bincount(jobs)[jobs]  # of its job, that each attempt is
        return margin.cautious_mean_s(
            np.bincount(batch, share * added_s[known], margin.BATCHES).astype(float),
            np.bincount(batch, share, margin.BATCHES).astype(float),
        )


def boot_kwh(settings: Settings, span: Span) -> float | None:
    """Return the energy at the node that costs as much as one boot, at the span's mean price.

    It is None if cluster.toml has a `boot_cost` but there is no price above zero to convert it by.
    """
    if not settings.config.boot_cost:
        return 0.0
    price = settings.rates.price
    if isinstance(price, Steps):
        if not tariff.reaches(price, *span):
            return None
        steps = tariff.filled(price, *span)
        price = steps.mean(steps.values)
    if price is None or price <= 0:
        return None
    return settings.config.boot_cost / (price * settings.marginal_pue)


def switched_kwh(workload: Workload, trace: Trace, span: Span) -> float:
    """Return the idle energy that switching saved, after boots, against all nodes on."""
    return sum(
        _below_idle_kwh(
            workload, spells[power != k.BROKEN], power[power != k.BROKEN] == k.OFF, span
        )
        for spells, power in power_spells(trace)
    )


def _logged_saving_kwh(workload: Workload, span: Span) -> float:
    """Return what the site's own power saving saved, which a policy must do better than."""
    spells, kind = workload.outages.spells, workload.outages.kind
    off, starting, stopping = (OUTAGE_KINDS.index(n) for n in ("off", "starting", "stopping"))
    own = np.isin(kind, (off, starting, stopping))
    parts = ((max(since, span[0]), min(until, span[1])) for since, until in workload.covered)
    return sum(
        _below_idle_kwh(workload, spells[own], kind[own] == off, part)
        for part in parts
        if part[0] < part[1]
    )


def _stops(workload: Workload, trace: Trace, span: Span) -> int:
    times_us = trace.switches["time"][trace.switches["power"] == k.STOPPING] + workload.origin_us
    return int(((times_us >= span[0]) & (times_us < span[1])).sum())


def _logged_boots(workload: Workload, span: Span) -> int:
    """Return how many boots the site's own power saving made in the span."""
    outages = workload.outages
    ends_us = outages.spells.end[outages.kind == OUTAGE_KINDS.index("off")] + workload.origin_us
    return int(((ends_us >= span[0]) & (ends_us < span[1])).sum())


def _below_idle_kwh(workload: Workload, spells: Spells, is_off: np.ndarray, span: Span) -> float:
    """Return the energy below idle of spells in which nodes were off, or else switching."""
    site = workload.site
    since, until = (edge - workload.origin_us for edge in span)
    seconds = (spells.end.clip(since, until) - spells.start.clip(since, until)) / SECOND_US
    watts = np.where(is_off, site.off_w[spells.node], site.boot_w[spells.node])
    return float(seconds @ (site.idle_w[spells.node] - watts)) / KWH_J


def best_of(trials: Iterable[Trial | None]) -> Trial | None:
    """Return the trial that saves most, or None if none pays. The first wins a tie."""
    paying = (trial for trial in trials if trial and trial.pays)
    return max(paying, key=lambda trial: trial.rank, default=None)


class TimerSearch:
    """Finds the timers that save most within the limits. Each is replayed at most once.

    With `rescheduled`, a timer must keep the limits in those trials too.
    """

    def __init__(
        self, trials: Trials, limits: PlanLimits, rescheduled: Trials | None = None
    ) -> None:
        self._limits, self._nodes_of_kind = limits, np.bincount(trials.workload.site.kind)
        self._trial = _once_each(trials)
        self._rescheduled = _once_each(rescheduled) if rescheduled else None

    def _allows_as_logged(self, timer: IdleTimer) -> bool:
        return self._trial(timer).keeps(self._limits)

    def _allows(self, timer: IdleTimer) -> bool:
        if not self._allows_as_logged(timer):
            return False
        return not self._rescheduled or self._rescheduled(timer).keeps(self._limits)

    def best_plain(self) -> Trial | None:
        """Return the best timer that keeps no nodes on."""
        best = None
        for timer in map(IdleTimer, TIMERS_S):
            if best and self._trial(timer).rank <= best.rank:
                break
            if self._allows(timer):
                best = self._trial(timer)
        return best_of([best])

    def best_keeping(self, kept: str) -> Trial | None:
        """Return the best timer with any count of nodes in `kept`: warm_pool or min_on.

        A longer timer needs no more nodes kept, so one walk along the edge of the allowed finds it.
        """
        largest = int(self._nodes_of_kind.max())
        steps = np.linspace(0, largest, 13) if kept == "min_on" else np.geomspace(1, largest, 14)
        # 0, and a dozen counts below the size of the largest kind.
        counts = sorted({0, *steps[:-1].round().astype(int).tolist()})
        best, edge = None, len(counts)  # `edge` is the place of the least count that is allowed
        for after_s in TIMERS_S:
            timers = [IdleTimer(after_s, **{kept: count}) for count in counts]
            # The edge is sought as logged first. If it holds rescheduled too, that is one run.
            nearest = _edge(timers, edge, self._allows_as_logged)
            if nearest < edge and not self._allows(timers[nearest]):
                nearest = _edge(timers, edge, self._allows)
            edge = nearest
            found = self._best_from(timers[edge:])
            best = best_of([best, found])
            # No longer timer saves more than this one, with fewer nodes kept, does.
            most_saving = self._trial(timers[max(0, edge - 1)])
            enough = _GIVE_UP_SHARE if edge else 1.0
            if best and most_saving.saved_kwh <= enough * best.net_kwh + 1e-9:
                break
        return best

    def _best_from(self, timers: list[IdleTimer]) -> Trial | None:
        """Return the first of these, or a later one if the boots that it spares pay for it."""
        best = None
        for timer in timers:
            if best and self._trial(timer).rank <= best.rank:
                break
            if self._allows(timer):
                best = self._trial(timer)
                if best.net_kwh == best.saved_kwh:
                    break
        return best


def _once_each(trials: Trials) -> Callable[[IdleTimer], Trial]:
    made: Memo[Trial] = Memo()
    return lambda timer: made.get(timer, lambda: trials(SchedulerTimer(timer)))


def _edge(timers: list[IdleTimer], edge: int, allows: Callable[[IdleTimer], bool]) -> int:
    """Return the place of the first of these timers that is allowed, given the last such place."""
    if timers[0].after_s == TIMERS_S[0]:
        edge = bisect_left(timers, True, key=allows)
    while edge and allows(timers[edge - 1]):
        edge -= 1
    return edge


def bisect(
    attempt: Callable[[float], Trial],
    allowed: Callable[[Trial], bool],
    low: float,
    high: float,
    rounds: int,
) -> Iterator[tuple[float, Trial]]:
    """Yield trials that close in, by ratios, on the least value that is allowed."""
    for _ in range(rounds):
        value = (low * high) ** 0.5
        trial = attempt(value)
        low, high = (low, value) if allowed(trial) else (value, high)
        yield value, trial
