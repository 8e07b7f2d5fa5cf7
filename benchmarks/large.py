"""Measures `replay` and `advise` at a large site's size: 2 million generated jobs on 2,000 nodes.

The `table` is a year in Parquet, of jobs that each have a node to themselves. The `sacct` export is
seven weeks of shared nodes, wide jobs and requeues. With `--against`, `replay` is also measured at
that commit, from a clone with its history.

python benchmarks/large.py [replay] [advise] [--logs table sacct] [--against 62b2faa] [--scale 0.1]
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import month
import sacct_log
from run import measure

JOBS, NODES, SMALL_JOBS = 2_000_000, 2_000, 20_000
OPTIONS = {"replay": ("--idle-timer", "10m"), "advise": ()}


def written(kind, folder, jobs):
    """Return the arguments that name a log of this kind, which is written unless it is there."""
    table, export = folder / "jobs.parquet", folder / "sacct.txt"
    folder.mkdir(exist_ok=True, parents=True)
    if kind == "sacct":
        if not export.exists():
            sacct_log.write(export, jobs)
        return [export]
    if not table.exists():
        month.write(folder, NODES, jobs // NODES * NODES, 12 * jobs / JOBS)
    return [table, "--cluster", folder / "cluster.toml"]


def source_at(commit, folder):
    """Return the folder that holds the package as it was at a commit."""
    archive = subprocess.check_output(
        ["git", "archive", commit, "src"], cwd=Path(__file__).parents[1]
    )
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    return folder / "src"


def warmed_cost(command, small, log):
    """Run a command on a small log, so that compiling is not counted, and then measure it."""
    for given in (small, log):
        cost = measure("-m", "wattback", command, *given, *OPTIONS[command], "--json")
    return cost


def figures(cost):
    return f"{cost.cpu_s:.0f} CPU s, {cost.wall_s:.0f} s of wall time, {cost.memory_gb:.2f} GB"


def outcome(result):
    if "change" in result:
        return f"saves {result['change']['saved_kwh']:,.1f} kWh"
    kinds = [change["kind"] for change in (*result["actions"], *result["offers"])]
    return f"{kinds}, sampled {result['sampled']}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=list(OPTIONS))
    parser.add_argument("--logs", nargs="+", choices=("table", "sacct"), default=("table", "sacct"))
    parser.add_argument("--against", help="a commit to measure `replay` at too")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--data", type=Path, help="a folder that keeps the generated logs")
    args = parser.parse_args()
    jobs = round(JOBS * args.scale)
    with tempfile.TemporaryDirectory() as scratch:
        data = args.data or Path(scratch)
        earlier = args.against and source_at(args.against, Path(scratch))
        for kind in args.logs:
            small, log = (written(kind, data / f"{kind}-{n}", n) for n in (SMALL_JOBS, jobs))
            for command in args.commands:
                cost = warmed_cost(command, small, log)
                case = f"{command}, {kind} of {jobs:,} jobs"
                print(f"{case}: {figures(cost)}; {outcome(json.loads(cost.output))}", flush=True)
                if earlier and command == "replay":
                    with patch.dict(os.environ, PYTHONPATH=str(earlier)):
                        old = warmed_cost(command, small, log)
                    print(f"  at {args.against}: {figures(old)}; {outcome(json.loads(old.output))}")
                    print(f"  now {cost.cpu_s / old.cpu_s:.2f} of its CPU time", flush=True)


if __name__ == "__main__":
    main()
