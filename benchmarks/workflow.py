"""Measures `wattback workflow`, and reruns the paper's experiment on LANL system 2.

python benchmarks/workflow.py [speed] [memory] [forms] [heft] [paper] [--data DIR]
"""

import argparse
import bisect
import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
from nodes import LANL
from run import measure

from wattback.commands import inputs
from wattback.commands.workflow import workflow
from wattback.core.units import DAY_S, HOUR_S
from wattback.studies.workflow import failures, formats, generator, scores, site
from wattback.studies.workflow.analysis import study
from wattback.studies.workflow.graph import DEFAULT_BYTES_PER_S, Graph
from wattback.studies.workflow.simulator import MODES, Simulator

MONTAGE = "workflows/wfinstances/montage-chameleon-dss-15d-001.json.gz"
PERIOD = {"since": "2001-01-01", "until": "2003-01-01"}
PUBLISHED_MICRO = 0.44
HOURS = (0.25, 1, 3, 6, 12, 24, 48, 64, 96)


def timed(label: str, *arguments: object) -> None:
    cost = measure("-m", "wattback", "workflow", *arguments, "--nodes", 32, "--json")
    runs = [outcome["runs"] for outcome in json.loads(cost.output)["modes"].values()]
    print(
        f"{label}: {cost.cpu_s:.1f} CPU s, {cost.wall_s:.1f} s wall, {cost.memory_gb:.2f} GB, "
        f"runs {runs}"
    )


def speed(data: Path, scratch: Path) -> None:
    """The whole command: all four modes, and the search for remedies."""
    os.environ["NUMBA_CACHE_DIR"] = str(scratch / "cache")
    montage = data / MONTAGE, "--runs", 1_000
    timed("Montage, MTBF 30d, with the first compile", *montage, "--mtbf", "30d", "--mttr", "1h")
    for mtbf in ("30d", "1d", "6h", "1h"):
        timed(f"Montage, MTBF {mtbf}", *montage, "--mtbf", mtbf, "--mttr", "1h")
    timed("Montage, LANL 2", *montage, "--outages", data / LANL, "--pool", "2.*")


def memory(data: Path, scratch: Path) -> None:
    graph = generator.generate(60, 0.01, 100, 1_000, 0)
    tasks = [
        {
            "name": name,
            "id": name,
            "parents": [],
            "children": [],
            "inputFiles": [],
            "outputFiles": [f"{name}.out"],
        }
        for name in graph.ids
    ]
    for parent, child in zip(graph.parent, graph.child, strict=True):
        tasks[parent]["children"].append(graph.ids[child])
        tasks[child]["parents"].append(graph.ids[parent])
        tasks[child]["inputFiles"].append(f"{graph.ids[parent]}.out")
    files = [
        {"id": f"{n}.out", "sizeInBytes": int(b)}
        for n, b in zip(graph.ids, graph.output_bytes, strict=True)
    ]
    runs = [{"id": n, "runtimeInSeconds": s} for n, s in zip(graph.ids, graph.run_s, strict=True)]
    parts = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": runs}}
    with (scratch / "large.json").open("w") as file:
        json.dump({"workflow": parts}, file, indent=4)
    del tasks, files, runs, parts
    law = "--mtbf", "30d", "--mttr", "1h"
    timed(
        "100,000 generated tasks as WfFormat",
        scratch / "large.json",
        *law,
        "--html",
        scratch / "p.html",
    )


def forms(data: Path, scratch: Path) -> None:
    """A chain on one node keeps the closed forms' assumptions."""
    for mtbf in ("50h", "10h", "5h", "2h"):
        result = workflow("random:height=5,width=1", nodes=1, mtbf=mtbf, mttr="1h", runs=200_000)
        for mode, scheme in (("micro_saved", "micro"), ("macro", "macro")):
            found, form = result.usage_efficiency[mode], result.closed_forms["exponential"][scheme]
            print(f"MTBF {mtbf}, {scheme}: {found:.4f} against {form:.4f}, {found / form - 1:+.2%}")


def offline_heft_s(simulator: Simulator) -> float:
    """HEFT as published: a whole plan beforehand, with insertion, and data sent ahead."""
    graph = simulator.graph
    first = np.searchsorted(graph.child, np.arange(len(graph) + 1))
    node, end_s = np.zeros(len(graph), int), np.zeros(len(graph))
    booked: list[list[tuple[float, float]]] = [[] for _ in range(simulator.nodes)]
    for task in np.argsort(-simulator.rank_s, kind="stable"):
        edges, run_s = slice(first[task], first[task + 1]), graph.run_s[task]
        parents, starts = graph.parent[edges], []
        for n, spans in enumerate(booked):
            start = (end_s[parents] + simulator.transfer_s[edges] * (node[parents] != n)).max(
                initial=0
            )
            for opens, closes in spans:
                if start + run_s <= opens:
                    break
                start = max(start, closes)
            starts.append(start)
        node[task], end_s[task] = np.argmin(starts), min(starts) + run_s
        bisect.insort(booked[node[task]], (min(starts), end_s[task]))
    return float(end_s.max())


def heft(data: Path, scratch: Path) -> None:
    patterns = "wfinstances/*-*-*.json*", "stg/*.stg", "pegasus-dax/generated/*"
    paths = [path for pattern in patterns for path in (data / "workflows").glob(pattern)]
    ratios = {}
    for path in paths:
        graph = formats.read(str(path), scratch)
        for nodes in (4, 32):
            simulator = Simulator(graph, nodes, DEFAULT_BYTES_PER_S)
            ratios[path.name, nodes] = simulator.failure_free["makespan_s"] / offline_heft_s(
                simulator
            )
    low, median, high = np.quantile(list(ratios.values()), [0, 0.5, 1])
    print(
        f"Makespan over offline HEFT's, {len(paths)} workflows on 4 and 32 nodes: median "
        f"{median:.3f}, from {low:.3f} to {high:.3f} {max(ratios, key=ratios.get)}"
    )


def stretched(graph: Graph, hours: float, with_data: bool = False) -> Simulator:
    bandwidth = DEFAULT_BYTES_PER_S / (hours if with_data else 1)
    return Simulator(replace(graph, run_s=graph.run_s * hours), 32, bandwidth)


def paper(data: Path, scratch: Path) -> None:
    with (
        inputs.opened((), {"outages": data / LANL, **PERIOD}) as (history, settings),
        inputs.open_engine(history) as engine,
    ):
        lanl = site.of_trace(engine, history.origin, settings, "2.*")
    rng = np.random.default_rng(0)
    graphs = [
        generator.generate(
            HOUR_S * rng.uniform(0.5, 1.5),
            rng.choice([0.01, 0.1, 1]),
            *rng.integers([3, 2], [13, 17]).tolist(),
            seed,
        )
        for seed in range(50)
    ]
    draws = failures.from_trace(lanl.failures, 32, 100, rng)

    def sweep(hours: float) -> float:
        """Prints a row, and gives micro_lost's mean. An unfinished graph counts at its bound."""
        simulators, cells, means = [stretched(graph, hours) for graph in graphs], [], {}
        failure_free_s = np.array(
            [simulator.failure_free["makespan_s"] for simulator in simulators]
        )
        for mode, plan in MODES.items():
            played = [simulator.run(plan, draws) for simulator in simulators]
            found = [
                scores.outcome(s, lanl.power, runs)
                for s, runs in zip(simulators, played, strict=True)
            ]
            means[mode] = np.mean(
                [o.usage_efficiency.mean or o.usage_efficiency.high for o in found]
            )
            stuck = sum(bool(outcome.unfinished) for outcome in found)
            late = np.mean([(runs["makespan_s"] > 61 * DAY_S).mean() for runs in played])
            cells.append(
                f"{mode} {means[mode]:.1%} ({stuck} unfinished, {late:.0%} past two months)"
            )
            if mode == "micro_lost" and all(len(runs) == len(draws) for runs in played):
                tens_s = np.array([runs["makespan_s"].reshape(-1, 10).mean(1) for runs in played])
                tens = (failure_free_s[:, None] / tens_s).mean(0)
                cells.append(f"by ten windows {tens.min():.0%} to {tens.max():.0%}")
        print(
            f"Tasks of {hours:g} h, {failure_free_s.mean() / DAY_S:.2f} days: {'; '.join(cells)}",
            flush=True,
        )
        return float(means["micro_lost"])

    curve = [sweep(hours) for hours in HOURS]
    hours = HOURS[np.abs(np.subtract(curve, PUBLISHED_MICRO)).argmin()]
    for checkpoint_s, with_data in ((60, False), (1_800, False), (60, True)):
        results = [
            study(stretched(graph, hours, with_data), lanl, 200, checkpoint_s, 0, ZoneInfo("UTC"))
            for graph in graphs
        ]
        print(
            f"At {hours} h, checkpoints of {checkpoint_s} s, transfers stretched too: {with_data}"
        )
        rows: dict[str, list] = {"recommended": [result.recommendation for result in results]}
        for found in (found for result in results for found in result.protections):
            rows.setdefault(found.remedy, []).append(found)
        for remedy, found in rows.items():
            time, energy = (
                np.array([getattr(p.outcome, name).mean or 0 for p in found])
                for name in ("usage_efficiency", "energy_efficiency")
            )
            print(
                f"  {remedy}: {time.mean():.1%} by time (worst {time.min():.1%}), "
                f"{energy.mean():.1%} by energy, on {len(found)} graphs; recommended for "
                f"{sum(result.recommendation.remedy == remedy for result in results)}",
                flush=True,
            )


if __name__ == "__main__":
    cases = {case.__name__: case for case in (forms, heft, paper, speed, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(cases):
        parser.error(f"no case is named {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.cases or cases:
            cases[name](args.data, Path(folder))
