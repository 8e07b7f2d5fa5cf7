"""The finished work and boots of a run, and what it changes against the baseline."""

from dataclasses import dataclass

import numpy as np

from wattback.history.history import Span
from wattback.ledger.result import Audit, Totals
from wattback.simulation import waits
from wattback.simulation.kernel import layout as k
from wattback.simulation.policy import Flags, Floats
from wattback.simulation.run import Trace
from wattback.simulation.workload import Workload
from wattback.units import HOUR_US, KWH_J, SECOND_US


@dataclass(frozen=True)
class Change:
    """A scenario against its baseline. A negative saving is a loss.

    `saved_kwh` is the fall in the ledger less `undone_kwh`: the energy of work that was pushed
    past the end, or cut short though it would have succeeded. `freed_node_hours` is capacity,
    which saves energy only as far as `saved_kwh` says.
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


def _relative(workload: Workload, span: Span) -> Span:
    return span[0] - workload.origin_us, span[1] - workload.origin_us


def finished(workload: Workload, trace: Trace, span: Span, ever_before: bool = False) -> Flags:
    """The logged attempts whose work was completed within the span, or by its end."""
    tasks, runs = workload.tasks, trace.runs
    since, until = _relative(workload, span)
    final = tasks["final"][runs["job"]]
    good = workload.useful[final] & (runs["outcome"] == tasks["outcome"][final])
    good &= (runs["end"] <= until) & (ever_before | (runs["end"] >= since))
    return np.bincount(final[good], minlength=len(tasks)) > 0


def node_hours(workload: Workload, chosen: Flags) -> float:
    tasks = workload.tasks
    return float((tasks["size"] * (tasks["end"] - tasks["start"]))[chosen].sum() / HOUR_US)


def boots(workload: Workload, trace: Trace, span: Span) -> int:
    since, until = _relative(workload, span)
    time = trace.switches["time"][trace.switches["power"] == k.STARTING]
    return int(((time >= since) & (time < until)).sum())


def run_s(workload: Workload, trace: Trace, span: Span) -> Floats:
    """Each task's seconds of running within the span."""
    since, until = _relative(workload, span)
    runs = trace.runs
    inside = runs["end"].clip(since, until) - runs["start"].clip(since, until)
    return np.asarray(np.bincount(runs["job"], inside, len(workload.tasks)) / SECOND_US)


def undone_s(workload: Workload, baseline: Trace, trace: Trace, span: Span) -> Floats:
    """Each task's seconds of the baseline's work in the span that the scenario has yet to do."""
    later = (span[1], workload.origin_us + k.NEVER)
    logged = run_s(workload, baseline, span)
    deferred = run_s(workload, trace, later) - run_s(workload, baseline, later)
    deferred[trace.states == k.CUT] = 0
    never = np.isin(trace.states, (k.UNSEEN, k.BLOCKED))
    deferred[never] = logged[never]
    # Work done earlier than in the baseline is set against work put off, but is no saving either.
    deferred *= deferred @ workload.watts > 0
    return np.where((trace.states == k.CUT) & workload.useful, logged, deferred)


def change(
    workload: Workload,
    before: tuple[Trace, Audit | Totals],
    after: tuple[Trace, Audit | Totals],
    span: Span,
) -> Change:
    (baseline, old), (trace, new) = before, after
    undone = undone_s(workload, baseline, trace, span)
    undone_kwh = float(undone @ workload.watts) / KWH_J

    def saved(was: float | None, now: float | None) -> float | None:
        if was is None or now is None:
            return None
        return was - now - (undone_kwh * was / old.total_kwh if old.total_kwh else 0.0)

    freed_s = run_s(workload, baseline, span) - run_s(workload, trace, span) - undone
    lacking = finished(workload, baseline, span) & ~finished(workload, trace, span, True)
    cut, (since, until) = trace.states == k.CUT, _relative(workload, span)
    touches = (workload.tasks["end"] >= since) & (workload.tasks["start"] <= until)
    wait = waits.summary(workload, waits.added(workload, baseline, trace, span))
    return Change(
        saved_kwh=old.total_kwh - new.total_kwh - undone_kwh,
        saved_cost=saved(old.cost, new.cost),
        saved_co2_kg=saved(old.co2_kg, new.co2_kg),
        undone_kwh=undone_kwh,
        freed_node_hours=float(freed_s @ workload.tasks["size"]) / 3_600,
        added_wait_s=wait.mean_s,
        p95_added_wait_s=wait.p95_s,
        wait=wait,
        unfinished_jobs=int((lacking & ~cut).sum()),
        jobs_cut_short=int((cut & workload.useful & touches).sum()),
        boots=boots(workload, trace, span),
    )
