"""The capacity paper's setting on the Google 2019 and Azure demand, with real prices.

python benchmarks/capacity_paper.py [DATA]
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from wattback.commands import inputs, options
from wattback.core.units import HOUR_US
from wattback.energy.config import Config
from wattback.energy.tariff import Filled
from wattback.policy.view import JOB, Site, View
from wattback.readers.series import demand
from wattback.studies.capacity import mpc, series
from wattback.studies.capacity.result import Capacity

NODES, WAIT_S = 12_000, 10
# The paper's fleet, with idle at 60% of peak. A node that is off draws nothing there.
FLEET = Config(nodes=[{"names": f"n[1-{NODES}]", "watts": [180, 300], "off_watts": 0}])


def studies(data: Path) -> None:
    with options.scratch() as folder:
        prices = next(data.glob("tariffs/smard-prices/*.gz"))
        settings, reading = inputs.prepared({"price": prices}, folder)
        settings = replace(settings, config=FLEET)
        for name in ("google", "azure"):
            path = next(data.glob(f"demand/cluster-demand/{name}*"))
            both = demand.read([str(path)], reading, folder)
            for read in (both, replace(both, use={"cpu": both.use["cpu"]})):
                started_s = time.process_time()
                result = series.study(read, settings, WAIT_S, None)
                took_s = time.process_time() - started_s
                print(f"\n{name}, {' and '.join(read.use)}: {took_s:.1f} CPU s")
                show(result, whole=read is both)


def show(result: Capacity, whole: bool) -> None:
    for name, score in result.policies.items():
        print(
            f"  {name:10} cost {score.saved_cost / result.baseline_cost:6.1%} less, energy "
            f"{score.saved_kwh / result.baseline_kwh:6.1%} less, wait {score.mean_wait_s:5.1f} s, "
            f"{score.boots_per_node_day:.2f} boots a node and day  {dict(score.settings)}"
        )
    if not whole:
        return
    for row in result.tables["frontier"].to_pylist():
        if row["setting"].startswith("R ="):
            saved = row["saved_kwh"] / result.baseline_kwh
            print(
                f"  {row['setting']:10} energy {saved:6.1%} less, wait {row['mean_wait_s']:5.1f} s"
            )
    for row in result.tables["forecast_errors"].to_pylist():
        print("  RSE {resource:7}{method:12}{horizon_s:5.0f} s {rse:.4f}".format(**row))


def control_step(nodes: int, calls: int = 5_000) -> None:
    """Generated: a job on every second node, under hourly prices."""
    ones, zeros = np.ones(nodes), np.zeros(nodes, np.int64)
    site = Site(("",) * nodes, zeros, ones, 180 * ones, 300 * ones, *[ones] * 4)
    price = Filled(np.arange(25) * HOUR_US, np.ones(24), np.zeros(24, bool))
    policy = mpc.fit(site, {}, np.zeros(0), np.zeros(0), 300, WAIT_S, price)
    jobs, held = np.ones(nodes // 2, JOB), np.arange(nodes) % 2.0
    none = jobs[:0]
    view = View(0, site, zeros, ones, ones > 0, held, ones, none, jobs, none, none, zeros[:0])
    started_s = time.process_time()
    for _ in range(calls):
        policy.decide(view)
    print(f"One step for {nodes:,} nodes: {1e6 * (time.process_time() - started_s) / calls:.0f} µs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("data", type=Path, nargs="?", default=default)
    data = parser.parse_args().data
    for count in (24, 2_000, 10_000):
        control_step(count)
    studies(data)
