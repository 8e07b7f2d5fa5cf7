"""Runs each command on a generated cluster, on one ten times as wide, and for ten times as long.

python benchmarks/growth.py [COMMAND...]
"""

import shutil
import sys
import tempfile
from pathlib import Path

import month
from run import measure

NODES, JOBS = 200, 20_000
SIZES = {"usual": (1, 1), "wide": (10, 1), "long": (1, 10)}
COMMANDS = ("audit", "init", "import", "nodes", "replay", "capacity", "advise", "place", "workflow")


def arguments(command, folder, wide, long):
    log, cluster = folder / "jobs.parquet", ["--cluster", folder / "cluster.toml"]
    graph = f"random:height={20 * long},width={20 * wide},weight=1h"
    return {
        "init": [log, "-o", folder / "out" / "cluster.toml"],
        "import": [log, "-o", folder / "out"],
        "replay": [log, *cluster, "--idle-timer", "10m", "--max-retries", 3, "--quarantine"],
        "workflow": [graph, "--nodes", 20 * wide, "--mtbf", "30d", "--mttr", "4h"],
    }.get(command, [log, *cluster])


def cost(command, folder, size):
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    return measure("-m", "wattback", command, *arguments(command, folder, *size))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in SIZES}
        for name, (wide, long) in SIZES.items():
            folders[name].mkdir()
            month.write(folders[name], NODES * wide, JOBS * wide * long, long)
        for command in sys.argv[1:] or COMMANDS:
            cost(command, folders["usual"], SIZES["usual"])  # compiles, if need be
            usual, *larger = (cost(command, folders[name], size) for name, size in SIZES.items())
            cells = (f"{c.cpu_s / usual.cpu_s:.1f}×, {c.memory_gb:.2f} GB" for c in larger)
            print(f"| `{command}` | {usual.cpu_s:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
