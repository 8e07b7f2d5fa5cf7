"""Gathers the four modes, the closed forms and the remedies of one graph on one cluster."""

import math
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from wattback import __version__
from wattback.core import progress
from wattback.core.arrays import Ints, Records
from wattback.core.ranges import TUNING_SHARE, Period
from wattback.core.text import counted
from wattback.core.units import SECOND_US, from_us
from wattback.reliability import risk
from wattback.reliability.record import OutageRecord
from wattback.studies.workflow import closed_forms, failures, scores, tables
from wattback.studies.workflow.failures import Draws, FailureLaw
from wattback.studies.workflow.protection import FailureSamples, RemedySearch
from wattback.studies.workflow.result import Failures, Outcome, Shape, Workflow
from wattback.studies.workflow.simulator import MODES, Simulator
from wattback.studies.workflow.site import WorkflowCluster

_MIN_RUNS, _MAX_DEFAULT_RUNS = 30, 10_000
_DEFAULT_WORK = 2.2e6  # runs times tasks and nodes: it sets how long a study takes by default
_TUNING_EFFORT, _SCORING_EFFORT = 0.1, 0.2  # shares of that work, for each remedy that is tried
_FEW_SETBACKS = 20  # a judgement: if fewer runs lost work, the intervals are not to be trusted
_NODE_SETS = 200  # over which the closed forms are averaged


def default_runs(size: int, effort: float = 1) -> int:
    """Return a round number of runs that takes about the same time, whatever the graph's size."""
    runs = np.clip(effort * _DEFAULT_WORK / size, _MIN_RUNS, effort * _MAX_DEFAULT_RUNS)
    return int(float(f"{runs:.1g}"))


def study(
    simulator: Simulator,
    site: WorkflowCluster,
    runs: int | None,
    checkpoint_s: float,
    seed: int,
    tz: ZoneInfo,
) -> Workflow:
    """Return what failures cost the graph in each mode, and the remedy that pays best.

    `checkpoint_s` is the time to write or read a checkpoint. With no `runs`, the size decides.
    """
    graph, nodes, source = simulator.graph, simulator.nodes, site.failures
    record = source if isinstance(source, OutageRecord) else None
    size = len(graph) + nodes + (len(record) // 10 if record else 0)
    runs = runs or default_runs(size)
    draws = _draw(source, nodes, runs, [seed, 0])
    played = {mode: simulator.run(plan, draws, mode) for mode, plan in MODES.items()}
    every = {"no_failure": np.full(runs, simulator.failure_free), **played}
    modes = {mode: scores.outcome(simulator, site.power, rows) for mode, rows in every.items()}

    failure_free_s = float(simulator.failure_free["makespan_s"])
    counts = [
        min(max(runs, _MIN_RUNS), default_runs(size, effort))
        for effort in (_TUNING_EFFORT, _SCORING_EFFORT)
    ]
    tuning, scoring, scored = _failure_samples(source, nodes, counts, seed, failure_free_s)
    protections, recommendation = RemedySearch(simulator, site.power, checkpoint_s).compare(
        tuning, scoring
    )

    def period(part: OutageRecord | None) -> Period | None:
        if not part:
            return None
        return Period(*(from_us(int(time * SECOND_US), tz) for time in (part.since, part.until)))

    path, law = graph.critical_path(), draws.law
    forms, path_table = _closed_forms(simulator, path, draws, record)
    result_tables = {
        "runs": tables.runs(played, site.power, nodes),
        "gantt": tables.gantt(
            simulator, draws, played["micro_lost"], record.names if record else ()
        ),
        "critical_path": path_table,
        **({"nodes": tables.nodes(record, failure_free_s)} if record else {}),
        **site.tables,
    }
    work_s, path_s = float(graph.run_s.sum()), float(graph.run_s[path].sum())
    warnings = [*graph.warnings, *site.warnings]
    if law.mtbf_s < math.inf:
        warnings[:0] = _about_runs(simulator, modes, played["micro_lost"], runs)
        if record:
            warnings += _about_trace(record, nodes, modes["micro_lost"], bool(scored))
    return Workflow(
        graph=Shape(graph.name, len(graph), len(graph.parent), work_s, path_s, len(path)),
        nodes=nodes,
        runs=runs,
        failures=Failures(
            mtbf_s=law.mtbf_s if law.mtbf_s < math.inf else None,
            mttr_s=law.mttr_s,
            shape=None if record else law.shape,
            period=period(record),
            nodes=len(record) if record else None,
        ),
        makespan_s=MappingProxyType({m: o.makespan_s.mean for m, o in modes.items()}),
        usage_efficiency=MappingProxyType({m: o.usage_efficiency.mean for m, o in modes.items()}),
        unfinished=MappingProxyType({m: o.unfinished for m, o in modes.items()}),
        most_events=simulator.max_events,
        modes=MappingProxyType(modes),
        closed_forms=forms,
        protections=protections,
        recommendation=recommendation,
        scored=period(scored),
        input=site.input,
        assumptions=(*_assumptions(simulator, checkpoint_s), *site.assumptions),
        warnings=tuple(warnings),
        generated=graph.generated or site.generated,
        version=__version__,
        tables=MappingProxyType(result_tables),
    )


def _draw(source: FailureLaw | OutageRecord, nodes: int, runs: int, seed: list[int]) -> Draws:
    rng = np.random.default_rng(seed)
    if isinstance(source, FailureLaw):
        return failures.from_law(source, nodes, runs, rng)
    return failures.from_trace(source, nodes, runs, rng)


def _failure_samples(
    source: FailureLaw | OutageRecord, nodes: int, counts: list[int], seed: int, horizon_s: float
) -> tuple[FailureSamples, FailureSamples, OutageRecord | None]:
    """Return failures to tune on and to score on, and a trace's later part if it was split."""
    parts, risks, scored = [source, source], None, None
    if isinstance(source, OutageRecord) and len(source.failures) >= risk.MIN_FAILURES:
        split = source.since + TUNING_SHARE * (source.until - source.since)
        early = failures.within(source, source.since, split)
        late = failures.within(source, split, source.until)
        if all(len(part.failures) for part in (early, late)):
            progress.tell("Fitting the risk model")
            parts, risks, scored = [early, late], failures.forecaster(source, horizon_s), late
    samples = []
    for stream, (part, runs) in enumerate(zip(parts, counts, strict=True), 1):
        reliable = None
        if risks and isinstance(part, OutageRecord):
            rng = np.random.default_rng([seed, stream])
            reliable = failures.from_trace(part, nodes, runs, rng, risks)
        samples.append(FailureSamples(_draw(part, nodes, runs, [seed, stream]), reliable))
    return samples[0], samples[1], scored


def _closed_forms(
    simulator: Simulator, path: Ints, draws: Draws, record: OutageRecord | None
) -> tuple[Mapping[str, Mapping[str, float]], pa.Table]:
    """Return the critical path's usage efficiency by each formula, and a table of its tasks.

    Each task stays on its node of the failure-free run, and fails at that node's own rate.
    """
    graph, law = simulator.graph, draws.law
    rate, repair_s = (np.full((1, len(path)), value) for value in (1 / law.mtbf_s, law.mttr_s))
    if record:
        spans = simulator.spans(
            MODES["micro_lost"], failures.no_failures(simulator.nodes), len(graph)
        )
        slot = spans["node"][np.argsort(spans["task"])][path]
        chosen = draws.nodes[: max(1, min(_NODE_SETS, 1_000_000 // len(path))), slot]
        count, up_s, down_s = failures.exposure(record)
        rate, repair_s = (count / up_s.clip(1e-3))[chosen], (down_s / count.clip(1))[chosen]
    run_s = graph.run_s[path]
    timed = run_s > 0
    expected = closed_forms.on_path(run_s[timed], rate[:, timed], repair_s[:, timed])
    with np.errstate(over="ignore"):
        forms = {
            name: {scheme: float(run_s.sum() / time_s.mean()) for scheme, time_s in times.items()}
            for name, times in expected.items()
        }
    columns = {
        "task": [graph.ids[task] for task in path],
        "run_s": run_s,
        "failure_probability": -np.expm1(-rate * run_s).mean(axis=0),
    }
    return MappingProxyType({n: MappingProxyType(f) for n, f in forms.items()}), pa.table(columns)


def _about_runs(
    simulator: Simulator, modes: Mapping[str, Outcome], lost: Records, runs: int
) -> Iterator[str]:
    for mode, outcome in modes.items():
        if outcome.unfinished:
            yield (
                f"{mode}: {outcome.unfinished:,} of {counted(outcome.runs, 'run')} played stopped "
                f"unfinished at the bound of {simulator.max_events:,} task starts and failures, "
                "so there is no mean."
            )
        elif outcome.runs < runs:
            yield (
                f"{mode}: so much fails that only {outcome.runs:,} of {runs:,} runs were played."
            )
    hits = int((lost["setbacks"] > 0).sum())
    if hits < min(_FEW_SETBACKS, len(lost)) and not lost["left"].any():
        yield (
            f"Failures destroyed work in {hits:,} of {counted(len(lost), 'run')}, too few to trust "
            "the intervals. Raise --runs."
        )


def _about_trace(record: OutageRecord, nodes: int, lost: Outcome, split: bool) -> Iterator[str]:
    if (in_service := failures.max_in_service(record)) < nodes:
        yield (
            f"The trace has {counted(in_service, 'node')} at most, so {nodes - in_service:,} more "
            "replay their records from other times."
        )
    if (lost.makespan_s.mean or lost.makespan_s.low or 0) > (record.until - record.since) / 2:
        yield "A run lasts over half of the trace, so the runs meet much the same failures."
    if not split:
        yield (
            "The trace has too few failures to split in time, so the remedies are chosen and "
            "scored on the same period, and reliable nodes are not tried."
        )


def _assumptions(simulator: Simulator, checkpoint_s: float) -> Iterator[str]:
    yield (
        "Every figure is modelled. The nodes are equally fast, and each runs one task at a time, "
        "for the run time in the graph. A failure is noticed at once."
    )
    yield (
        "A failure wipes its node's disk. The workflow's inputs and final outputs are safe. "
        "`micro_saved` keeps every output for free; the remedies pay for what they keep."
    )
    if simulator.graph.output_bytes is None:
        yield (
            "The graph gives no sizes, so transfers take no time, and saving an output takes as "
            "long as a checkpoint."
        )
    else:
        yield (
            f"Data moves at {simulator.bytes_per_s / 1e6:,g} MB/s, to a node or to safe storage, "
            "with no contention (`--bandwidth`). A node waits while it fetches or saves."
        )
    yield (
        f"Any task can checkpoint. Writing one, or reading it back, takes {checkpoint_s:,g} s "
        "(`--checkpoint-cost`). The energy of storage and network is left out."
    )
