"""The ledger on a real Spark cluster of two executors, against DuckDB."""

import json
import random
import shutil
import subprocess
import sys

import pytest

import wattback
from tests.support.helpers import at, close, csv
from tests.support.random_history import random_history

# In a process of its own, so that the JVM and its sockets end with it.
SCRIPT = """
import json, sys, tempfile
from pathlib import Path
import wattback
from wattback.ledger.spark import _session

spark = _session("local-cluster[2,1,1024]", Path(tempfile.mkdtemp(dir=".")))
results = [
    {engine: wattback.audit(case["store"], engine=engine, **case["options"]).to_dict()
     for engine in ("duckdb", "spark")}
    for case in json.loads(sys.argv[1])
]
tracker = spark.sparkContext._jsc.sc().statusTracker()
print(json.dumps({"executors": len(tracker.getExecutorInfos()) - 1, "results": results}))
spark.stop()
"""


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}/{key}")
    else:
        yield path, value


@pytest.mark.real
def test_spark_agrees_with_duckdb(write, tmp_path, data):
    if not shutil.which("java"):
        pytest.skip("needs Java: run `make test-real`")
    h, rng = random_history(5), random.Random(5)
    rows = [
        (
            n // 3,
            j["user"],
            "o'k",
            at(0),
            at(j["start"] / 60),
            at(j["end"] / 60),
            " ".join(j["nodes"]) if n else "",
            j["cpus"],
            j["gpus"],
            j["state"],
            rng.choice(["", (j["end"] - j["start"]) * 12_000]),
            rng.choice([0, 60]),
        )
        for n, j in enumerate(h.jobs)
    ]
    # Enough earlier readings on each node that those which are blank are estimated from them.
    for node in h.nodes:
        full_w = node["watts"][-1] + node["gpus"] * node["gpu_watts"][-1]
        for minute in range(-90, -58):
            times = (at(-2), at(minute / 60), at((minute + 1) / 60))
            held = (node["name"], node["cpus"], node["gpus"])
            rows.append((len(rows), "a", "early", *times, *held, "completed", 72 * full_w, 0))
    log = csv("job user name submit start end nodes cpus gpus state energy_j checkpoint_s", *rows)
    rules = (
        "remap = [{name = \"o'_*\", to = 'failed'}, "
        "{user = 'A', outcome = 'unknown', to = 'completed'}]\n"
    )
    prices = csv("time value", *((at(hour), rng.uniform(-0.1, 0.5)) for hour in range(10)))
    options = {
        "cluster": str(write("c.toml", "fixed_watts = 500\n" + rules + h.cluster)),
        "price": str(write("p.csv", prices)),
    }
    wattback.import_history(
        write("log.csv", log), outages=write("o.csv", h.outage_log), output=tmp_path / "a"
    )
    wattback.import_history(data / "jobs/slurm-xdmod-ub", output=tmp_path / "b", timezone="UTC")
    # A job that is split unevenly, and one with no times.
    times = "start=1483142400 end=1483146000 Exit_status=0"
    for name, text in {
        "pbs": f"12/31/2016 01:00:00;E;1.srv;{times} exec_host=big/0-29+small/0-1\n",
        "sacct": "JobID|AllocCPUS|Elapsed|State|NodeList\n2|4|02:00:00|FAILED|big\n",
    }.items():
        wattback.import_history(write(f"{name}.txt", text), output=tmp_path / "b", timezone="UTC")
    cases = [{"store": "a", "options": options}, {"store": "b", "options": {}}]

    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, json.dumps(cases)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr[-3000:]
    outcome = json.loads(done.stdout.splitlines()[-1])
    assert outcome["executors"] == 2
    assert outcome["results"][0]["spark"]["readings"]["estimated_kwh"] > 0
    for result in outcome["results"]:
        duckdb, spark = dict(leaves(result["duckdb"])), dict(leaves(result["spark"]))
        assert duckdb["/total_kwh"] > 0 and spark.keys() == duckdb.keys()
        for path, value in duckdb.items():
            assert spark[path] == (close(value) if isinstance(value, float) else value), path
