"""The demand of a run, and the nodes that were on, at even steps of time."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Floats
from wattback.history.history import Span
from wattback.simulation.outcome import power_spells
from wattback.simulation.run import Trace
from wattback.simulation.workload import Workload

_POINTS = 300


def mean_level(start: Floats, end: Floats, amount: Floats, edges: Floats) -> Floats:
    """Return the mean, between each two edges, of the summed amounts of the spans that are open."""
    times = np.concatenate([edges[:1], start, end, edges[-1:]]).clip(edges[0], edges[-1])
    order = np.argsort(times, kind="stable")
    level = np.concatenate([[0], amount, -amount, [0]])[order].cumsum()
    area = np.append(0, (level[:-1] * np.diff(times[order])).cumsum())
    return np.asarray(np.diff(np.interp(edges, times[order], area)) / np.diff(edges)).round(9)


def demand(workload: Workload, trace: Trace, edges: Floats, field: str = "size") -> Floats:
    """Return the mean size of a run's running jobs between each two edges [nodes]."""
    runs = trace.runs
    return mean_level(runs["start"], runs["end"], 1.0 * workload.tasks[field][runs["job"]], edges)


def nodes_on(
    workload: Workload, baseline: Trace, traces: Mapping[str, Trace], span: Span
) -> pa.Table:
    """Return a table over the span of the baseline's demand and each run's nodes that were on."""
    edges = np.linspace(*span, _POINTS + 1) - workload.origin_us
    times = (edges[:-1] + workload.origin_us).astype(np.int64)
    columns = {
        "time": pa.array(times, pa.timestamp("us", workload.settings.tz.key)),
        "demand": demand(workload, baseline, edges),
    }
    for name, trace in traces.items():
        off = (mean_level(a.start, a.end, np.ones(len(a)), edges) for a, _ in power_spells(trace))
        columns[name] = len(workload.members) - sum(off, np.zeros(_POINTS))
    return pa.table(columns)
