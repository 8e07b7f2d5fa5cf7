"""The part of a replay's saving that the log cannot support, and that advice does not claim.

It has five sources: nodes switched off in idle time that is doubtful; nodes that come free only
if jobs with no node names were packed as tightly as replay packs them; idle power that a meter
could not tell from a fixed load; work moved to nodes that may not have been there; and what a
smaller request gains only from the bend of a power curve.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.units import KWH_J, SECOND_US
from wattback.history.history import Span
from wattback.history.spans import NEVER_US
from wattback.ledger.doubts import DoubtfulIdle
from wattback.simulation.kernel import records as k
from wattback.simulation.outcome import power_spells
from wattback.simulation.run import Trace
from wattback.simulation.workload import Workload

# Spans in the workload's microseconds, each with the watts that it adds while it lasts.
_Loads = tuple[Floats, Floats, Floats]


def doubtful_kwh(workload: Workload, trace: Trace, span: Span) -> float:
    """Return what a run saved in the span, so far as the log cannot support it."""
    return float(between(workload, trace, span).sum())


def between(workload: Workload, trace: Trace, edges_us: Sequence[int]) -> Floats:
    """Return `doubtful_kwh` between each two of these times.

    Nodes of a kind stand in for one another. So whichever of them are off, the first to count as
    doubtful are as many as are in doubt at that instant.
    """
    off_w = np.array([node.kind.off_w for node in trace.changed.members], float)  # 0 if retired
    workload = replace(workload, site=replace(workload.site, off_w=off_w))
    column, site = trace.changed.column, workload.site
    edges = np.array(edges_us, float) - workload.origin_us
    found = _curve_gains_kwh(trace, edges)
    packed = (column("first_logged") < 0) & ~column("never_started")
    if packed.any():
        packed &= column("size") < column("width") - k.SLACK
    maybe_fixed_w = np.array([n.entry.doubtful_idle_w if n.entry else 0 for n in workload.members])
    if not len(trace.switches) or not (workload.suspects or packed.any() or maybe_fixed_w.any()):
        return found
    gain_w = site.idle_w - site.off_w
    for kind in np.unique(site.kind):
        off, switching = _switched(workload, trace, kind)
        loads = [off, switching, _doubtful_gains(workload, kind)]
        if packed.any():
            loads.append(_unshared(workload, trace, kind))
        times, (off_w, switching_w, doubtful_w, *unshared_w) = _levels(loads, edges)
        in_doubt_kwh = _kwh(times, np.minimum(off_w, doubtful_w), edges)
        if packed.any():
            free_w = gain_w[site.kind == kind].sum() - unshared_w[0]
            packing_kwh = _kwh(times, (off_w - np.maximum(free_w, doubtful_w)).clip(0), edges)
            # Those nodes' boots go with them.
            gross_kwh = _kwh(times, (off_w - doubtful_w).clip(0), edges)
            net_kwh = (gross_kwh - _kwh(times, switching_w, edges)).clip(0, gross_kwh)
            in_doubt_kwh += packing_kwh * net_kwh / gross_kwh.clip(1e-12)
        found += in_doubt_kwh
        if maybe_fixed_w.any():
            # Of the time off that is not in doubt already, only the idle power that is sure counts.
            off_kwh = _kwh(times, off_w, edges)
            sure_share = (1 - in_doubt_kwh / np.where(off_kwh > 0, off_kwh, 1)).clip(0, 1)
            maybe_fixed = _spells_in(workload, trace, kind, [k.OFF], maybe_fixed_w)
            fixed_times, (fixed_w,) = _levels([maybe_fixed], edges)
            found += sure_share * _kwh(fixed_times, fixed_w, edges)
    return found


def _curve_gains_kwh(trace: Trace, edges: Floats) -> Floats:
    """Return what smaller jobs gain between each two edges, though no node is switched off for it.

    The ledger prices a job with no node names as if it were packed.
    """
    if (requests := trace.changed.requests) is None:
        return np.zeros(len(edges) - 1)
    is_packed = trace.reordered or trace.scenario.reschedule or trace.scenario.switches_power
    gain_w = np.where(
        is_packed | (trace.changed.tasks["first_logged"] < 0),
        requests["packed_gain_w"],
        requests["curve_gain_w"],
    )
    runs = trace.runs[gain_w[trace.runs["job"]] > 0]
    loads = runs["start"].astype(float), runs["end"].astype(float), gain_w[runs["job"]]
    times, (watts,) = _levels([loads], edges)
    return _kwh(times, watts, edges)


def moved_share(workload: Workload, trace: Trace, span: Span) -> float:
    """Return the share of the moved work that went to doubtful nodes.

    It was moved by an order of nodes, or to another kind because its own was taken out.
    """
    if not (trace.reordered or trace.changed.taken_out) or not workload.suspects:
        return 0.0
    since, until = (edge - workload.origin_us for edge in span)
    runs = np.repeat(trace.runs, trace.runs["width"])
    seconds = runs["end"].clip(since, until) - runs["start"].clip(since, until)
    in_doubt = np.zeros(len(runs), bool)
    for suspect in workload.suspects:
        there = np.flatnonzero(np.isin(trace.placed["node"], _members(workload, suspect)))
        times_us = runs["start"][there] + workload.origin_us
        in_doubt[there] |= np.searchsorted(np.ravel(suspect.spans), times_us, "right") % 2 == 1
    if not trace.reordered:  # within a kind, `between` has counted the doubt already
        own_kind = workload.families["kind"][workload.tasks["family"][runs["job"]]]
        in_doubt &= workload.site.kind[trace.placed["node"]] != own_kind
    moved_s = seconds[~runs["as_logged"]].sum()
    return float(min(1, seconds[in_doubt].sum() / moved_s)) if moved_s else 0.0


def _members(workload: Workload, suspect: DoubtfulIdle) -> Ints:
    """Return the places of the suspect's nodes. For a pool, those are all the nodes in it."""
    first = suspect.nodes[0].kind
    if first.pool:
        apart = len(np.unique(workload.site.kind)) > 1
        alike = (not apart or bool(n.kind.gpus) == bool(first.gpus) for n in workload.members)
        return np.flatnonzero(list(alike))
    names = {node.name for node in suspect.nodes}
    return np.flatnonzero([name in names for name in workload.site.names])


def _doubtful_gains(workload: Workload, kind: int) -> _Loads:
    """Return the watts that switching could save on this kind's doubtful nodes."""
    site, rows = workload.site, [(0.0, 0.0, 0.0)]
    for suspect in workload.suspects:
        nodes = _members(workload, suspect)
        gains_w = (site.idle_w - site.off_w)[nodes[site.kind[nodes] == kind]]
        if len(gains_w):
            watts = gains_w.sum() if suspect.count is None else gains_w.mean() * suspect.count
            rows += [
                (a - workload.origin_us, b - workload.origin_us, watts) for a, b in suspect.spans
            ]
    start, end, watts = np.array(rows, float).T
    return start, end, watts


def _switched(workload: Workload, trace: Trace, kind: int) -> tuple[_Loads, _Loads]:
    """Return the watts that this kind's nodes save while off, and add while they start or stop."""
    site = workload.site
    return (
        _spells_in(workload, trace, kind, [k.OFF], site.idle_w - site.off_w),
        _spells_in(workload, trace, kind, [k.STARTING, k.STOPPING], site.boot_w - site.idle_w),
    )


def _spells_in(
    workload: Workload, trace: Trace, kind: int, states: Sequence[int], watts: Floats
) -> _Loads:
    """Return the spells of this kind's nodes in these power states, each with its node's watts."""
    parts = []
    for spells, power in power_spells(trace):
        own = spells[np.isin(power, states) & (workload.site.kind[spells.node] == kind)]
        parts.append(np.array([own.start, own.end.clip(max=NEVER_US), watts[own.node]]))
    start, end, own_watts = np.hstack(parts)
    return start, end, own_watts


def _unshared(workload: Workload, trace: Trace, kind: int) -> _Loads:
    """Return the watts that could not be saved if no two jobs of this kind had shared a node."""
    site, tasks = workload.site, workload.tasks
    runs = trace.runs[workload.families["kind"][tasks["family"][trace.runs["job"]]] == kind]
    gain_w = (site.idle_w - site.off_w)[site.kind == kind].mean()
    watts = tasks["width"][runs["job"]] * gain_w
    return runs["start"].astype(float), runs["end"].astype(float), watts


def _levels(loads: Sequence[_Loads], edges: Floats) -> tuple[Floats, list[Floats]]:
    """Return the times at which any load changes, and each one's watts from each time on."""
    ends = [np.concatenate([start, end]).clip(edges[0], edges[-1]) for start, end, _ in loads]
    times = np.unique(np.concatenate([edges, *ends]))
    steps = (
        np.bincount(np.searchsorted(times, at), np.concatenate([watts, -watts]), len(times))
        for at, (_, _, watts) in zip(ends, loads, strict=True)
    )
    return times, [step.cumsum() for step in steps]


def _kwh(times: Floats, watts: Floats, edges: Floats) -> Floats:
    """Return the energy between each two edges, of watts that hold from each time on."""
    joules = np.append(0, np.cumsum(watts[:-1] * np.diff(times))) / SECOND_US
    return np.asarray(np.diff(joules[np.searchsorted(times, edges)]) / KWH_J)
