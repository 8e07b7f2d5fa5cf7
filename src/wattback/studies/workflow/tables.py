"""The tables of a workflow's result."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Records
from wattback.core.units import HOUR_S
from wattback.reliability import tables
from wattback.reliability.record import OutageRecord
from wattback.studies.workflow import failures
from wattback.studies.workflow.failures import Draws
from wattback.studies.workflow.records import NONE
from wattback.studies.workflow.scores import NodePower
from wattback.studies.workflow.simulator import MODES, Simulator

MAX_SPANS = 2_000_000


def runs(by_mode: Mapping[str, Records], power: NodePower, nodes: int) -> pa.Table:
    """Return a row for each run that was played, in each mode."""
    rows = np.concatenate(list(by_mode.values()))
    sizes = [len(mode) for mode in by_mode.values()]
    return pa.table(
        {
            "mode": pa.array(list(by_mode)).take(np.arange(len(sizes)).repeat(sizes)),
            "run": np.concatenate([np.arange(size) for size in sizes]),
            "finished": rows["left"] == 0,
            "elapsed_s": rows["makespan_s"].copy(),
            "busy_s": rows["busy_s"].copy(),
            "kwh": power.kwh(rows, nodes),
            **{name: rows[name].astype(np.int64) for name in ("failures", "setbacks")},
        }
    )


def nodes(record: OutageRecord, within_s: float) -> pa.Table:
    """Return each node's failures, its mean times up and down, and its chance of failing.

    That chance is the paper's P_i (section 3), here 1 - exp(-within_s / MTBF).
    """
    count, up_s, down_s = failures.exposure(record)
    some = np.where(count > 0, count, np.nan)
    columns = {
        "node": np.array(record.names),
        "failures": count,
        "mtbf_h": up_s / some / HOUR_S,
        "mttr_h": down_s / some / HOUR_S,
        "failure_probability": -np.expm1(-within_s * count / up_s.clip(1e-3)),
    }
    return pa.table({name: tables.nullable(values) for name, values in columns.items()})


def gantt(simulator: Simulator, draws: Draws, lost: Records, names: tuple[str, ...]) -> pa.Table:
    """Return what each node did in the median run of `micro_lost`, among those that lost work.

    A row's `kind` is `useful`, `killed` while it ran, `lost` after it finished, or `outage`.
    """
    hit = np.flatnonzero(lost["setbacks"] > 0)
    run = int(hit[np.argsort(lost["makespan_s"][hit])[len(hit) // 2]]) if len(hit) else 0
    max_rows = int(min(MAX_SPANS, lost["events"][run]))
    spans = simulator.spans(MODES["micro_lost"], draws[run : run + 1], max_rows)
    outage, finished = spans["task"] == NONE, spans["finished"] > 0
    # Spans are logged as they end, so a task's last finished one is the one that counted.
    last = np.full(len(simulator.graph), NONE)
    np.maximum.at(last, spans["task"][finished], np.flatnonzero(finished))
    counts = last[spans["task"]] == np.arange(len(spans))
    kind = np.select([outage, counts, finished], [0, 1, 2], 3)
    labels = [str(slot + 1) for slot in range(simulator.nodes)]
    if names:
        labels = [names[node] for node in draws.nodes[run]]
    return pa.table(
        {
            "slot": spans["node"].copy(),
            "node": pa.array(labels).take(spans["node"].copy()),
            "task": pa.array(simulator.graph.ids).take(pa.array(spans["task"], mask=outage)),
            "kind": pa.array(["outage", "useful", "lost", "killed"]).take(kind),
            "start_s": spans["start_s"].copy(),
            "end_s": spans["end_s"].clip(max=lost["makespan_s"][run]),
        }
    )
