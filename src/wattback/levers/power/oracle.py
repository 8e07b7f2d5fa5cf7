"""The bound: only the nodes that the baseline's running jobs need are on, and boots are free."""

from dataclasses import replace

import numpy as np

from wattback.core.spells import Spells
from wattback.history.history import Span
from wattback.simulation.kernel import records as k
from wattback.simulation.logged import demand
from wattback.simulation.run import Trace
from wattback.simulation.workload import Workload


def oracle(workload: Workload, baseline: Trace, span: Span) -> tuple[Trace, int]:
    """Return the baseline with every unneeded node off, and the number of boots that takes."""
    since, until = (edge - workload.origin_us for edge in span)
    runs, count = np.repeat(baseline.runs, baseline.runs["width"]), len(workload.members)
    busy = Spells(baseline.placed["node"].astype(np.int64), 1.0 * runs["start"], 1.0 * runs["end"])
    if not baseline.scenario.reschedule:
        busy += _unnamed_spells(workload)
    uncovered = np.array(workload.window.uncovered).reshape(-1, 2) - workload.origin_us
    for start, end in [(-1, since), *uncovered.tolist(), (until, k.NEVER)]:
        busy += Spells(np.arange(count), np.full(count, float(start)), np.full(count, float(end)))
    busy = busy[(busy.end > busy.start) & (busy.end >= since) & (busy.start <= until)].merged()
    switches = np.zeros(2 * len(busy), k.SWITCH)
    switches["node"] = np.repeat(busy.node, 2)
    switches["time"] = np.column_stack([busy.start, busy.end]).ravel()
    switches["power"] = np.tile([k.ON, k.OFF], len(busy))
    switches = switches[switches["time"] <= until]
    boots = int(((busy.start > since) & (busy.start < until)).sum())
    scenario = replace(baseline.scenario, always_on=True)
    return replace(baseline, scenario=scenario, switches=switches), boots


def _unnamed_spells(workload: Workload) -> Spells:
    """Return when each node is needed by jobs that have no node names.

    Such jobs need as many nodes as their sizes add up to. They get those that save least by being
    off.
    """
    site, tasks = workload.site, workload.tasks
    found = Spells(np.empty(0, np.int64), np.empty(0), np.empty(0))
    kind = np.where(tasks["first_logged"] < 0, workload.families["kind"][tasks["family"]], -1)
    for each in np.unique(kind[kind >= 0]):
        nodes = np.flatnonzero(site.kind == each)
        nodes = nodes[np.argsort((site.idle_w - site.off_w)[nodes], kind="stable")]
        times, use = demand(workload, kind == each)
        level = np.ceil(use - k.SLACK).clip(0, len(nodes)).astype(np.int64)
        before = np.append(0, level[:-1])[: len(level)]
        steps = np.abs(level - before)
        within = np.arange(steps.sum()) - np.repeat(steps.cumsum() - steps, steps)
        crossed = np.repeat(np.minimum(level, before), steps) + within
        order = np.argsort(crossed, kind="stable")  # each level's crossings go up and down in turn
        at = np.repeat(times, steps)[order].astype(float)
        found += Spells(nodes[crossed[order][::2]], at[::2], at[1::2])
    return found
