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
from wattback.reliability.record import Record
from wattback.studies.workflow import closed_forms, failures, scores, tables
from wattback.studies.workflow.failures import Draws, FailureLaw
from wattback.studies.workflow.protection import Bench, Trial
from wattback.studies.workflow.result import Failures, Outcome, Shape, Workflow
from wattback.studies.workflow.simulator import MODES, Simulator
from wattback.studies.workflow.site import Site

FEWEST_RUNS = 30
_FEW_HITS = 20
_NODE_SETS = 200  # over which the closed forms are averaged


def usual_runs(size: int, effort: float = 1) -> int:
    """As many as take about the same time, whatever the number of tasks and nodes."""
    runs = np.clip(effort * 2.2e6 / size, FEWEST_RUNS, effort * 10_000)
    return int(float(f"{runs:.1g}"))


def study(
    simulator: Simulator, site: Site, runs: int | None, checkpoint_s: float, seed: int, tz: ZoneInfo
) -> Workflow:
    graph, nodes, source = simulator.graph, simulator.nodes, site.failures
    record = source if isinstance(source, Record) else None
    size = len(graph) + nodes + (len(record) // 10 if record else 0)
    runs = runs or usual_runs(size)
    draws = _draw(source, nodes, runs, [seed, 0])
    played = {mode: simulator.run(plan, draws, mode) for mode, plan in MODES.items()}
    every = {"no_failure": np.full(runs, simulator.calm), **played}
    modes = {mode: scores.outcome(simulator, site.power, rows) for mode, rows in every.items()}

    calm_s = float(simulator.calm["makespan_s"])
    counts = [min(max(runs, FEWEST_RUNS), usual_runs(size, effort)) for effort in (0.1, 0.2)]
    tuning, scoring, scored = _trials(source, nodes, counts, seed, calm_s)
    protections, recommendation = Bench(simulator, site.power, checkpoint_s).compare(
        tuning, scoring
    )

    def period(part: Record | None) -> Period | None:
        edges = (part.since, part.until) if part else ()
        return Period(*(from_us(int(time * SECOND_US), tz) for time in edges)) if part else None

    path, law = graph.critical_path(), draws.law
    forms, path_table = _closed_forms(simulator, path, draws, record)
    found = {
        "runs": tables.runs(played, site.power, nodes),
        "gantt": tables.gantt(
            simulator, draws, played["micro_lost"], record.names if record else ()
        ),
        "critical_path": path_table,
        **({"nodes": tables.nodes(record, calm_s)} if record else {}),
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
        most_events=simulator.most_events,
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
        tables=MappingProxyType(found),
    )


def _draw(source: FailureLaw | Record, nodes: int, runs: int, seed: list[int]) -> Draws:
    rng = np.random.default_rng(seed)
    if isinstance(source, FailureLaw):
        return failures.from_law(source, nodes, runs, rng)
    return failures.from_trace(source, nodes, runs, rng)


def _trials(
    source: FailureLaw | Record, nodes: int, counts: list[int], seed: int, horizon_s: float
) -> tuple[Trial, Trial, Record | None]:
    """Failures to tune on and to score on, and the later part of a trace if it could be split."""
    parts, risks, scored = [source, source], None, None
    if isinstance(source, Record) and len(source.failures) >= risk.ENOUGH_FAILURES:
        split = source.since + TUNING_SHARE * (source.until - source.since)
        early = failures.within(source, source.since, split)
        late = failures.within(source, split, source.until)
        if all(len(part.failures) for part in (early, late)):
            progress.tell("Fitting the risk model")
            parts, risks, scored = [early, late], failures.forecaster(source, horizon_s), late
    trials = []
    for stream, (part, runs) in enumerate(zip(parts, counts, strict=True), 1):
        reliable = None
        if risks and isinstance(part, Record):
            rng = np.random.default_rng([seed, stream])
            reliable = failures.from_trace(part, nodes, runs, rng, risks)
        trials.append(Trial(_draw(part, nodes, runs, [seed, stream]), reliable))
    return trials[0], trials[1], scored


def _closed_forms(
    simulator: Simulator, path: Ints, draws: Draws, record: Record | None
) -> tuple[Mapping[str, Mapping[str, float]], pa.Table]:
    """Each task of the path stays on its node of the failure-free run, at that node's own rate."""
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
                f"unfinished at the bound of {simulator.most_events:,} task starts and failures, "
                "so there is no mean."
            )
        elif outcome.runs < runs:
            yield (
                f"{mode}: so much fails that only {outcome.runs:,} of {runs:,} runs were played."
            )
    hits = int((lost["setbacks"] > 0).sum())
    if hits < min(_FEW_HITS, len(lost)) and not lost["left"].any():
        yield (
            f"Failures destroyed work in {hits:,} of {counted(len(lost), 'run')}, too few to trust "
            "the intervals. Raise --runs."
        )


def _about_trace(record: Record, nodes: int, lost: Outcome, split: bool) -> Iterator[str]:
    if (most := failures.most_in_service(record)) < nodes:
        yield (
            f"The trace has {counted(most, 'node')} at most, so {nodes - most:,} more replay their "
            "records from other times."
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
