"""What do failures cost this workflow?"""

import os
from dataclasses import replace
from datetime import timedelta
from typing import Unpack

from wattback.commands import inputs, options
from wattback.commands.inputs import CommonOptions
from wattback.commands.options import File
from wattback.core import checks, progress, units
from wattback.core.errors import InputError
from wattback.ledger.anonymise import anonymised
from wattback.studies.workflow import formats, generator, site
from wattback.studies.workflow.analysis import study
from wattback.studies.workflow.failures import FailureLaw
from wattback.studies.workflow.graph import DEFAULT_BYTES_PER_S, Graph
from wattback.studies.workflow.result import Workflow
from wattback.studies.workflow.simulator import Simulator

MAX_NODES, MAX_RUNS, MAX_NODE_RUNS = 20_000, 1_000_000, 50_000_000


def workflow(
    graph: File,
    *,
    nodes: int,
    mtbf: str | timedelta | None = None,
    mttr: str | timedelta | None = None,
    shape: float | None = None,
    pool: str | None = None,
    runs: int | None = None,
    time_scale: float = 1.0,
    bandwidth: float = DEFAULT_BYTES_PER_S / 1e6,
    checkpoint_cost: str | timedelta = "1m",
    seed: int = 0,
    anonymise: bool = False,
    **given: Unpack[CommonOptions],
) -> Workflow:
    """Return what failures cost a task graph on this many nodes, and what protects it best.

    `graph` is a WfFormat, DAX or STG file, or a recipe such as `random:height=20,width=8`.
    Failures come from `outages`, on the nodes that `pool` names, or from `mtbf` and `mttr`, with
    a Weibull `shape`. `bandwidth` is in MB/s. Raises `InputError`.
    """
    ranges = {
        "--nodes": (nodes, 1, MAX_NODES),
        "--runs": (runs, 1, min(MAX_RUNS, MAX_NODE_RUNS // max(1, nodes))),
        "--shape": (shape, 0.1, 20),
        "--time-scale": (time_scale, 1e-6, 1_000_000_000),
        "--bandwidth": (bandwidth, 1e-6, 1_000_000_000),
    }
    for option, (value, low, high) in ranges.items():
        if value is not None and not low <= value <= high:
            raise InputError(f"{option} {value} is out of range. Give {low:g} to {high:,}.")
    checks.check_counts(seed=seed)
    checkpoint_s = _seconds("--checkpoint-cost", checkpoint_cost, 0.001)
    law = _law(mtbf, mttr, shape, pool, given)
    format = _pop_graph_format(given)
    unused = format if generator.is_recipe(os.fspath(graph)) else None
    unused = unused or (given.get("format") if law else None)
    tasks = _graph(os.fspath(graph), format, seed)
    if law:
        with options.scratch() as folder:
            settings, _ = inputs.prepared(given, folder)
        cluster = site.of_law(law, settings)
    else:
        with inputs.opened((), given) as (history, settings), inputs.open_engine(history) as engine:
            cluster = site.of_trace(engine, history.origin, settings, pool)
    progress.tell("Scheduling the tasks")
    simulator = Simulator(replace(tasks, run_s=tasks.run_s * time_scale), nodes, bandwidth * 1e6)
    result = study(simulator, cluster, runs, checkpoint_s, seed, settings.tz)
    if unused:
        warning = f"--format {unused} is ignored: it is the format of no file here."
        result = replace(result, warnings=(warning, *result.warnings))
    return anonymised(result) if anonymise else result


def _pop_graph_format(given: CommonOptions) -> str | None:
    """Take --format out of `given` and return it, if it is a graph's. Any other is the trace's."""
    if (format := (given.get("format") or "").lower()) not in formats.FORMATS:
        return None
    del given["format"]
    return format


def _graph(name: str, format: str | None, seed: int) -> Graph:
    if generator.is_recipe(name):
        return generator.from_recipe(name, seed)
    with options.scratch() as folder:
        return formats.read(name, folder, format)


def _law(
    mtbf: str | timedelta | None,
    mttr: str | timedelta | None,
    shape: float | None,
    pool: str | None,
    given: CommonOptions,
) -> FailureLaw | None:
    """Return how generated failures are distributed, or None if they come from a trace."""
    if any(map(given.get, ("outages", "slurm", "prometheus"))):
        if (mtbf, mttr, shape) != (None, None, None):
            raise InputError("Give either a trace (--outages) or --mtbf, --mttr and --shape.")
        return None
    if mtbf is None or mttr is None:
        raise InputError(
            "Say how the nodes fail: --outages FILE, or both --mtbf and --mttr, such as "
            "--mtbf 30d --mttr 4h."
        )
    if pool or given.get("since") or given.get("until"):
        raise InputError("--pool, --since and --until choose from a trace, and need --outages.")
    return FailureLaw(_seconds("--mtbf", mtbf, 0.001), _seconds("--mttr", mttr, 0), shape or 1.0)


def _seconds(option: str, value: str | timedelta, min_s: float) -> float:
    """Return an option's seconds, with no practical upper limit: a node may hardly ever fail."""
    text = "0s" if value == "0" else str(value)
    seconds = value.total_seconds() if isinstance(value, timedelta) else units.duration_s(text)
    if seconds is None or not min_s <= seconds <= 1e18:
        raise InputError(
            f"{option} {value} is no duration from {min_s:g} to 1e18 seconds. Write it like 90s, "
            "10m, 12h or 7d."
        )
    return seconds
