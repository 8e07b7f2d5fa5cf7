"""Runs each command on a generated cluster, on one ten times as wide, and for ten times as long.

python benchmarks/growth.py [CASE...]
"""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import month
import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv
from run import measure

NODES, JOBS = 200, 20_000
SIZES = {"usual": (1, 1), "wide": (10, 1), "long": (1, 10)}
_LOG = "{folder}/jobs.parquet --cluster {folder}/cluster.toml"
_WITH_MODES = "{folder}/jobs.parquet --cluster {folder}/modes.toml"
CASES = {
    "audit": f"audit {_LOG}",
    "statement": f"audit {_LOG} --month 2026-09 --by user --price 0.25",
    "jobs": f"jobs {_LOG} --by user",
    "init": "init {folder}/jobs.parquet -o {folder}/out/cluster.toml",
    "import": "import {folder}/jobs.parquet -o {folder}/out",
    "nodes": f"nodes {_LOG}",
    "replay": f"replay {_LOG} --idle-timer 10m --max-retries 3 --quarantine",
    "mode": f"replay {_WITH_MODES} --mode slow --mode-when slack",
    "limit": f"replay {_WITH_MODES} --power-limit {{limit_kw}}kW@17:00-19:00",
    "defer": f"replay {_WITH_MODES} --defer *=6h",
    "without": f"replay {_LOG} --without n[0-9]",
    "capacity": f"capacity {_LOG}",
    "advise": f"advise {_LOG}",
    "verify": f"verify {_LOG} --change {{middle}} --meter {{folder}}/meter.csv",
    "publish": f"publish {_LOG} --price 0.25 --no-plan -o {{folder}}/out",
    "place": f"place {_LOG}",
    "workflow": "workflow random:height={height},width={width},weight=1h --nodes {width} "
    "--mtbf 30d --mttr 4h",
}
_MODE_AND_TARIFF = """
[[nodes.modes]]
name = "slow"
run_time = 1.04
watts = [150, 400]

[tariff]
price = 0.25
bands = [{ days = "mon-sun", hours = "22:00-06:00", price = 0.15 }]
"""


def write(folder, wide, long):
    """Write the log, its cluster with and without a power mode, and a meter of mere noise."""
    folder.mkdir()
    month.write(folder, NODES * wide, JOBS * wide * long, long)
    (folder / "modes.toml").write_text((folder / "cluster.toml").read_text() + _MODE_AND_TARIFF)
    times_s = month.START_S + np.arange(0, long * month.MONTH_S, 900)
    watts = NODES * wide * np.random.default_rng(1).normal(320, 10, len(times_s))
    pcsv.write_csv(pa.table({"time": times_s, "watts": watts.round()}), folder / "meter.csv")


def cost(case, folder, wide, long):
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out").mkdir()
    command = CASES[case].format(
        folder=shlex.quote(str(folder)),
        height=20 * long,
        width=20 * wide,
        limit_kw=NODES * wide * 0.3,
        middle=np.datetime64(month.START_S + long * month.MONTH_S // 2, "s"),
    )
    return measure("-m", "wattback", *shlex.split(command))


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, name) for name in SIZES}
        for name, size in SIZES.items():
            write(folders[name], *size)
        for case in sys.argv[1:] or CASES:
            cost(case, folders["usual"], *SIZES["usual"])  # compiles, if need be
            usual, *larger = (cost(case, folders[name], *size) for name, size in SIZES.items())
            cells = (f"{c.cpu_s / usual.cpu_s:.1f}×, {c.memory_gb:.2f} GB" for c in larger)
            print(f"| `{case}` | {usual.cpu_s:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
