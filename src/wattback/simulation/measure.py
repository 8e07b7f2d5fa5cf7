"""The finished work and boots of a run, and what it changes against the baseline."""

from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Flags, Floats
from wattback.core.goal import Goal
from wattback.core.units import HOUR_US, SECOND_US
from wattback.history.history import Span
from wattback.history.schema import OUTAGE_KINDS
from wattback.ledger.result import Audit, Totals
from wattback.simulation import doubtful, freed, mapped, mode_spells, pushed, slowdown, waits
from wattback.simulation.kernel import records as k
from wattback.simulation.noise import WaitNoise
from wattback.simulation.outcome import Baseline
from wattback.simulation.run import Trace
from wattback.simulation.workload import Workload


@dataclass(frozen=True)
class Change:
    """A scenario against its baseline. A negative saving is a loss.

    `saved_kwh` is the fall in the ledger less `undone_kwh`: the energy of work that was pushed
    past the end, or cut short though it would have succeeded. `freed_node_hours` is capacity,
    which saves energy only as far as `saved_kwh` says. `saved_cost` is after `boot_cost`.
    `doubtful_kwh` is the part of `saved_kwh` that the log cannot support, and likewise for cost
    and carbon. Rescheduled, the added waits are means over several runs, and `wait_noise` says how
    they varied.

    `slowdown` is how much longer the work took on nodes that have a power mode, by node-hours: 0.04
    for 4%. Four applications in five lie within `slowdown_error` of it, and within
    `saved_error_kwh` of the saving; both are null if no spread was measured. `jobs_past_limit` kept
    their time limits in the log, and would now pass them unless limits rose by `limit_rise`.

    The jobs that may be deferred are in `deferred_wait`, and in no other wait. `jobs_unplaced` ran
    in the baseline, and now find no nodes at all. Cost and carbon are at the site's `marginal_pue`.
    `changed_requests` is null unless a rule changes what jobs ask for.
    """

    saved_kwh: float
    saved_cost: float | None
    saved_co2_kg: float | None
    undone_kwh: float
    freed_node_hours: float
    added_wait_s: float
    p95_added_wait_s: float
    wait: waits.Wait
    unfinished_jobs: int
    jobs_cut_short: int
    boots: int
    doubtful_kwh: float
    doubtful_cost: float | None
    doubtful_co2_kg: float | None
    wait_noise: WaitNoise | None = None
    slowdown: float = 0.0
    slowdown_error: float | None = None
    saved_error_kwh: float | None = None
    jobs_past_limit: int = 0
    limit_rise: float = 0.0
    deferred_wait: waits.Wait | None = None
    jobs_unplaced: int = 0
    changed_requests: freed.ChangedRequests | None = None

    @property
    def supported_kwh(self) -> float:
        """The part of `saved_kwh` that the log supports."""
        return self.saved_kwh - self.doubtful_kwh

    @property
    def supported_cost(self) -> float | None:
        """The part of `saved_cost` that the log supports."""
        return None if self.saved_cost is None else self.saved_cost - (self.doubtful_cost or 0)

    @property
    def supported_co2_kg(self) -> float | None:
        """The part of `saved_co2_kg` that the log supports."""
        if self.saved_co2_kg is None:
            return None
        return self.saved_co2_kg - (self.doubtful_co2_kg or 0)

    def saved(self, goal: Goal) -> float:
        """Return the whole saving in what the goal counts."""
        return goal.pick(self.saved_kwh, self.saved_cost, self.saved_co2_kg)

    def supported(self, goal: Goal) -> float:
        """Return the part of that which the log supports."""
        return goal.pick(self.supported_kwh, self.supported_cost, self.supported_co2_kg)


def _relative(workload: Workload, span: Span) -> Span:
    return span[0] - workload.origin_us, span[1] - workload.origin_us


def finished(workload: Workload, trace: Trace, span: Span, ever_before: bool = False) -> Flags:
    """Return which tasks' work was completed within the span, or with `ever_before` by its end."""
    tasks, (since, until) = trace.changed.tasks, _relative(workload, span)
    done = np.zeros(len(tasks), bool)
    for runs in mapped.parts(trace.runs):
        final = tasks["final"][runs["job"]]
        good = workload.useful[final] & (runs["outcome"] == tasks["outcome"][final])
        good &= (runs["end"] <= until) & (ever_before | (runs["end"] >= since))
        done[final[good]] = True
    return done


def node_hours(workload: Workload, chosen: Flags) -> float:
    """Return the logged node-hours of the chosen tasks."""
    return float(workload.node_us[chosen].sum() / HOUR_US)


def boots(workload: Workload, trace: Trace, span: Span) -> int:
    """Return how many boots a run began within the span."""
    since, until = _relative(workload, span)
    time = trace.switches["time"][trace.switches["power"] == k.STARTING]
    return int(((time >= since) & (time < until)).sum())


def added_boots(workload: Workload, trace: Trace, span: Span) -> int:
    """Return the run's boots, less those of the site's own power saving if it replaces that."""
    added = boots(workload, trace, span)
    if trace.scenario.switches_power:
        since, until = _relative(workload, span)
        ends = workload.outages.spells.end[workload.outages.kind == OUTAGE_KINDS.index("off")]
        added -= int(((ends >= since) & (ends < until)).sum())
    return added


def run_s(workload: Workload, trace: Trace, span: Span) -> Floats:
    """Return each task's seconds of running within the span."""
    since, until = _relative(workload, span)
    total = np.zeros(len(workload.tasks))
    for runs in mapped.parts(trace.runs):
        inside = runs["end"].clip(since, until) - runs["start"].clip(since, until)
        np.add.at(total, runs["job"].astype(np.int64), inside.astype(float))
    return total / SECOND_US


def work_s(workload: Workload, trace: Trace, span: Span) -> Floats:
    """Return how long the work that each task did within the span takes at the usual speed."""
    total, edges = np.zeros(len(workload.tasks)), _relative(workload, span)
    for runs in mapped.parts(trace.runs):
        job = runs["job"].astype(np.int64)
        start, end = runs["start"].clip(*edges), runs["end"].clip(*edges)
        np.add.at(total, job, mode_spells.work_between(trace.modes, job, start, end))
    return total / SECOND_US


def going_on(workload: Workload, trace: Trace, span: Span) -> tuple[Floats | float, Floats | float]:
    """Return each task's run time and energy, over the usual, in the modes at the span's end."""
    running = mode_spells.in_force_at(trace.modes, span[1] - workload.origin_us)
    return (running.run_time, running.energy_share) if running else (1.0, 1.0)


def undone_s(workload: Workload, baseline: Trace, trace: Trace, span: Span) -> Floats:
    """Return each task's seconds of the baseline's work in the span that the run has yet to do."""
    later = (span[1], workload.origin_us + k.NEVER)
    logged = work_s(workload, baseline, span)
    deferred = work_s(workload, trace, later) - work_s(workload, baseline, later)
    deferred[trace.states == k.CUT] = 0
    never = np.isin(trace.states, (k.UNSEEN, k.BLOCKED))
    deferred[never] = logged[never]
    # Work done earlier than in the baseline is set against work put off, but is no saving either.
    if not deferred @ workload.watts > 0:
        deferred[:] = 0
    return np.where((trace.states == k.CUT) & workload.useful, logged, deferred)


def change(
    workload: Workload, before: Baseline, after: tuple[Trace, Audit | Totals], span: Span
) -> Change:
    """Return what a run saves and costs.

    Undone work is charged as the ledger charged its task, and as if the power modes in force at the
    span's end went on. Where jobs are deferred, it is charged more if it then costs more.
    """
    baseline, old, (trace, new) = before.trace, before.totals, after
    done_s, undone = work_s(workload, baseline, span), undone_s(workload, baseline, trace, span)
    run_time, energy_share = going_on(workload, trace, span)
    undone_share = np.divide(undone, done_s, out=np.zeros(len(done_s)), where=done_s > 0)
    undone_share *= energy_share / going_on(workload, baseline, span)[1]

    more_cost, more_co2_kg = pushed.surcharges(workload, before, trace, span, undone, undone_share)

    def saved(
        was: float | None, now: float | None, by_task: Floats | None, more: float
    ) -> float | None:
        if was is None or now is None or by_task is None:
            return None
        return (was - now - float(undone_share @ by_task) - more) * workload.settings.marginal_share

    undone_kwh = float(undone_share @ before.by_task.kwh)
    saved_kwh = old.total_kwh - new.total_kwh - undone_kwh
    cost = saved(old.cost, new.cost, before.by_task.cost, more_cost)
    co2_kg = saved(old.co2_kg, new.co2_kg, before.by_task.co2_kg, more_co2_kg)
    cycles = added_boots(workload, trace, span) - added_boots(workload, baseline, span)
    wear = workload.settings.config.boot_cost * cycles
    doubtful_share = _doubtful_share(workload, baseline, trace, span, saved_kwh)
    held_s = run_s(workload, baseline, span), run_s(workload, trace, span) + undone * run_time
    lacking = finished(workload, baseline, span) & ~finished(workload, trace, span, True)
    cut, (since, until) = trace.states == k.CUT, _relative(workload, span)
    touches = (workload.column("end") >= since) & (workload.column("start") <= until)
    first = ~workload.column("continued")  # a resized run counts once
    wait = waits.summary(workload, waits.added(workload, baseline, trace, span))
    return Change(
        saved_kwh=saved_kwh,
        saved_cost=None if cost is None else cost - wear,
        saved_co2_kg=co2_kg,
        undone_kwh=undone_kwh,
        freed_node_hours=float(freed.freed_hours(baseline.changed, trace.changed, *held_s).sum()),
        added_wait_s=wait.mean_s,
        p95_added_wait_s=wait.p95_s,
        wait=wait,
        unfinished_jobs=int((lacking & ~cut & first).sum()),
        jobs_cut_short=int((cut & workload.useful & touches & first).sum()),
        boots=boots(workload, trace, span) - boots(workload, baseline, span),
        doubtful_kwh=doubtful_share * saved_kwh,
        doubtful_cost=None if cost is None else doubtful_share * cost,
        doubtful_co2_kg=None if co2_kg is None else doubtful_share * co2_kg,
        deferred_wait=waits.summary(workload, waits.added(workload, baseline, trace, span, True))
        if trace.deferrable.any()
        else None,
        jobs_unplaced=int(((trace.states == k.BLOCKED) & (done_s > 0) & first).sum()),
        changed_requests=freed.in_all(baseline.changed, trace.changed, *held_s),
        **vars(slowdown.of(workload, trace, span)),
    )


def _doubtful_share(
    workload: Workload, baseline: Trace, trace: Trace, span: Span, saved_kwh: float
) -> float:
    """Return the share of a saving that the log cannot support."""
    if saved_kwh <= 0:
        return 0.0
    before_kwh, after_kwh = (doubtful.doubtful_kwh(workload, t, span) for t in (baseline, trace))
    switched = min(1.0, max(0.0, after_kwh - before_kwh) / saved_kwh)
    return switched + (1 - switched) * doubtful.moved_share(workload, trace, span)
