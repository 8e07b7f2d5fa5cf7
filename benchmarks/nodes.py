"""Scores `wattback nodes` on the public traces, and on generated clusters with planted faults.

python benchmarks/nodes.py DATA [--clusters 100]
"""

import argparse
import gzip
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from planted import job_log
from run import measure

import wattback

LANL = "outages/lanl-failures/LA-UR-05-7318-failure-data-1996-2005.csv.gz"
MEASURES = ("auc", "brier_skill", "top_tenth")


def traces(data: Path, scratch: Path) -> None:
    header, *rows = gzip.decompress((data / LANL).read_bytes()).splitlines(keepends=True)
    cases = {}
    for system in (2, 18, 19, 20):
        path = scratch / f"{system}.csv"
        path.write_bytes(header + b"".join(row for row in rows if row.startswith(b"%d," % system)))
        cases[f"LANL {system}"] = path, "7d"
    cases["Google 2011"] = data / "jobs/google-2011/machine_events", "1d"
    found = []
    for name, (path, horizon) in cases.items():
        result = wattback.nodes(path, horizon=horizon, backtest=True)
        found.append(
            [
                [getattr(result.backtest[method], m) for m in MEASURES]
                for method in ("default", "own_rate")
            ]
        )
        span = result.backtest["default"].intervals["brier_skill"]
        print(
            name,
            result.fleet["nodes"],
            np.round(found[-1], 3).tolist(),
            f"skill {span.low:.3f} to {span.high:.3f}",
        )
    print(
        "Mean",
        MEASURES,
        "of the default, and of the own rate:",
        np.mean(found, axis=0).round(3).tolist(),
    )
    for horizon in ("1h", "6h", "1d"):
        scores = wattback.nodes(
            data / "outages/skype-availability", horizon=horizon, backtest=True
        ).backtest
        for method, score in scores.items():
            print(
                f"Skype {horizon} {method}: Brier {score.brier:.4f}, accuracy "
                f"{score.instant_accuracy:.1%} and {score.duration_accuracy:.1%}"
            )
    for extra in ([], ["--backtest"]):
        cost = measure(
            "-m", "wattback", "nodes", cases["Google 2011"][0], "--horizon", "1d", "--json", *extra
        )
        count = len(json.loads(cost.output)["nodes"])
        print(
            f"{count:,} machines {extra}: {cost.wall_s:.1f} s wall, {cost.cpu_s:.1f} CPU s, "
            f"{cost.memory_gb:.2f} GB"
        )


def planted(clusters: int, scratch: Path) -> None:
    def suspects(seed: int, bad: list[int]) -> set[int]:
        pq.write_table(job_log(seed, bad), scratch / "log")
        rows = wattback.nodes(scratch / "log").tables["nodes"].to_pylist()
        return {int(row["node"][1:]) for row in rows if row["suspect"]}

    alarms = sum(bool(suspects(1_000 + n, [])) for n in range(clusters))
    print(f"Clean clusters with a suspect: {alarms} of {clusters}")
    found = false = 0
    for n in range(clusters // 2):
        bad = np.random.default_rng(n).choice(100, 3, replace=False).tolist()
        named = suspects(2_000 + n, bad)
        found, false = found + len(named & set(bad)), false + len(named - set(bad))
    print(f"Planted nodes found: {found} of {clusters // 2 * 3}, with {false} false suspects")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--clusters", type=int, default=100)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        traces(args.data, Path(folder))
        planted(args.clusters, Path(folder))
