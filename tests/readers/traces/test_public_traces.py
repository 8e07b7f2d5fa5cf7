"""SWF, Google 2019, Alibaba, and the public tables that are read through --columns."""

import csv
import gzip
import json
import random

import pytest

import wattback
from tests.support.helpers import close, pluck, read_history, us
from wattback import InputError

SWF = f"; UnixStartTime: {us(0) // 10**6}\n; MaxNodes: 2\n; MaxProcs: 8\n"


def swf(job, wait, run, status, limit=100, cpus=4):
    return f"{job} 10 {wait} {run} {cpus} -1 -1 2 {limit} -1 {status} 1 1 -1 1 -1 -1 -1\n"


def test_swf_statuses_times_and_nodes(read):
    rows = [(5, 99, 1), (0, 100, 1), (0, 100, 1, -1), (0, 1, 0, 9, -1), (-1, -1, 5), (0, -1, 1)]
    history = read(SWF + "".join(swf(job, *row) for job, row in enumerate(rows)))
    assert pluck(history.attempts, "outcome", "ran", "cpus") == [
        ("completed", True, 4),
        ("timed_out", True, 4),
        ("completed", True, 4),
        ("failed", True, 2),
        ("cancelled", False, 4),
    ]
    assert history.attempts[0]["end_us"] == us(0) + (10 + 5 + 99) * 10**6
    assert pluck(history.problems, "line", "action") == [(9, "rejected")]
    assert pluck(history.nodes, "node", "cpus") == [("node1", 4), ("node2", 4)]
    assert any("timed out (1)" in text for text in history.origin.assumptions)


def test_swf_parts_of_a_job_count_once(read):
    summed = swf(1, 0, 30, 1) + swf(1, 0, 10, 2) + swf(1, 5, 20, 3)
    history = read(summed + swf(2, 0, 10, 2) + swf(2, 5, 20, 4))
    assert pluck(history.attempts, "start_us", "run_s", "outcome") == [
        (10e6, 30, "completed"),
        (10e6, 10, "failed"),
        (25e6, 20, "failed"),
    ]


def test_a_truncated_swf_is_refused(read):
    with pytest.raises(InputError, match="line 5: the file is truncated"):
        read(SWF + swf(1, 0, 1, 1) + "2 10 0")


def test_ricc_meets_its_totals(data):
    result = wattback.audit(data / "jobs/swf")
    rows = result.tables["by_outcome"].to_pylist()
    totals = {"STATUS_1": [431_549, 23_789_007.18], "STATUS_5": [16_245, 2_438_298.66]}
    for state, expected in totals.items():
        chosen = [row for row in rows if row["state"] == state]
        found = [sum(pluck(chosen, name)) for name in ("attempts", "cpu_hours")]
        assert found == pytest.approx(expected, abs=0.006)
    # The published 5,409 includes two jobs that requested no time.
    assert result.lines["timed_out"].attempts == 5_409 - 2 + 1_689
    assert result.coverage.nodes_listed == 1_024


def event(second, kind, **fields):
    """One line as BigQuery exports it, with its integers as strings."""
    values = {"time": second * 10**6, "type": kind, **fields}
    return json.dumps({k: str(v) if isinstance(v, int) else v for k, v in values.items()}) + "\n"


def instance(second, kind, job, **fields):
    fields |= {"collection_id": 380_000_000_000 + job, "instance_index": 0, "machine_id": 9}
    return event(second, kind, resource_request={"cpus": 0.25, "memory": 0.1}, **fields)


@pytest.mark.parametrize("seed", range(3))
def test_google_2019_shards_in_any_order(read, seed):
    evicted = [(600, 0), (650, 1), (660, 2), (700, 3), (800, 4), (800, 0), (800, 3), (900, 6)]
    events = [instance(*step, 1, alloc_collection_id=3) for step in evicted]
    events += [instance(700, kind, 2) for kind in (0, 3, 5)]
    events += [instance(*step, 3, collection_type=1) for step in ((600, 3), (900, 7))]
    random.Random(seed).shuffle(events)
    steps = ((0, 1), (1000, 2), (1060, 1))
    history = read(
        "".join(events[::2]),
        "".join(events[1::2]),
        "".join(event(*step, machine_id=9, capacity={"cpus": 1}) for step in steps),
        event(600, 0, collection_id=380_000_000_001, user="ann", collection_logical_name="web"),
    )
    assert pluck(history.attempts, "outcome", "run_s", "user", "name", "nodes", "cpus") == [
        ("preempted", 100, "ann", "web", ["9"], 0.25),
        ("completed", 100, "ann", "web", ["9"], 0.25),
        ("failed", 0, None, None, ["9"], 0.25),
    ]
    assert [row["end_us"] - row["start_us"] for row in history.outages] == [60e6]
    assert pluck(history.nodes, "node", "cpus") == [("9", 1)]
    assert (history.rows, history.problems) == (17, [])


def test_google_2019_odd_lines_keep_their_place(read):
    history = read(instance(600, 3, 1) + "{broken\n", instance(700, 6, 1) + instance(700, 6, 2))
    assert [(row["file"][-8:], row["line"], row["action"]) for row in history.problems] == [
        ("log0.txt", 2, "rejected"),
        ("log1.txt", 2, "unpaired"),
    ]
    with pytest.raises(InputError, match="line 2: the file is truncated"):
        read(instance(600, 3, 1) + instance(700, 6, 1)[:-9])


def test_a_total_under_alibabas_nodes_is_no_node(read):
    history = read("sn,cpu_milli,memory_mib,gpu,model\na,32000,1024,2,T4\nTotal,32000,1024,2,\n")
    assert pluck(history.nodes, "node", "cpus", "memory_bytes", "gpus") == [("a", 32, 2**30, 2)]
    assert pluck(history.problems, "line", "action") == [(3, "rejected")]


def rows_of(path):
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file))


def test_alibaba(data, tmp_path):
    folder = data / "packing/alibaba-gpu2023-packing"
    history = read_history([folder], tmp_path)
    outcomes = pluck(history.attempts, "outcome")
    counts = {"running": 5_193, "failed": 1_870, "pending": 897, "completed": 192}
    assert {outcome: outcomes.count(outcome) for outcome in outcomes} == counts
    assert (len(history.nodes), history.problems) == (1_523, [])
    gpu_s = sum(
        int(pod["num_gpu"])
        * (int(pod["gpu_milli"]) / 1000)
        * (int(pod["deletion_time"]) - int(pod["scheduled_time"]))
        for pod in rows_of(folder / "openb_pod_list_default.csv.gz")
        if pod["scheduled_time"]
    )
    assert sum(a["gpus"] * a["run_s"] for a in history.attempts if a["ran"]) == close(gpu_s)


@pytest.mark.parametrize(
    "name, more, counts",
    [("mira", ",cpus=cpu_num", [15_768, 2_007, 4_733]), ("thetagpu", "", [5_524, 12_531, 4_551])],
)
def test_alcf(data, name, more, counts):
    path = data / f"jobs/alcf-lumos/data_{name}.csv.gz"
    columns = "node_count=node_num,wait_s=wait_time,run_s=run_time,state=new_status"
    result = wattback.audit(path, columns=columns + more)
    lines = [result.lines[line] for line in ("completed", "failed", "cancelled")]
    assert [line.attempts for line in lines] == counts
    if more:
        cpu_s = sum(float(row["cpu_num"]) * float(row["run_time"]) for row in rows_of(path))
        assert sum(line.cpu_hours for line in lines) == close(cpu_s / 3600)


def test_kestrel_meets_its_totals(data, tmp_path):
    path = data / "jobs/nrel-kestrel-power/ground_truth.parquet"
    columns = "node_count=nodes,watts_per_node=avg_power_per_node"
    result = wattback.audit(path, columns=columns)
    assert result.measured_kwh == pytest.approx(553_682.92, abs=0.006)
    assert (result.input.rows, result.readings.missing) == (161_266, 6_937)
    attempts = read_history([path], tmp_path, columns=columns).attempts
    node_hours = sum(a["node_count"] * a["run_s"] for a in attempts) / 3600
    assert node_hours == pytest.approx(853_494.54, abs=0.006)
