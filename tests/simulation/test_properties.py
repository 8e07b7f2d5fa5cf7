"""Replay against queueing theory, Daly's formula, the audit, and its own invariants."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wattback
from tests.support.formulas import daly_expected_s
from tests.support.helpers import START, close, wh
from tests.support.random_history import random_history
from wattback.commands import inputs
from wattback.levers.checkpoint.policies import checkpoint_policies
from wattback.levers.node_order.policy import NodeOrder
from wattback.levers.packing import Packing
from wattback.levers.power.timer import IdleTimer, SchedulerTimer
from wattback.levers.quarantine.policy import Quarantine
from wattback.simulation import daly
from wattback.simulation.kernel import records as k
from wattback.simulation.outcome import power_spells
from wattback.simulation.run import prepare, simulate
from wattback.simulation.scenario import Scenario

T0 = START.timestamp()


@pytest.fixture
def workload(tmp_path, write):
    def load(jobs, nodes, cpus=1, outages=None):
        pq.write_table(pa.table(jobs), tmp_path / "jobs.parquet")
        cluster = f'[[nodes]]\nnames = "n[0-{nodes - 1}]"\ncpus = {cpus}\nwatts = [100, 300]\n'
        given = {"cluster": write("cluster.toml", cluster)}
        if outages:
            given["outages"] = tmp_path / "outages.parquet"
            pq.write_table(pa.table(outages), given["outages"])
        with (
            inputs.opened((tmp_path / "jobs.parquet",), given) as (history, settings),
        ):
            return prepare(history, settings)

    return load


def test_the_wait_is_erlang_cs(workload):
    rng, count, servers, load = np.random.default_rng(0), 200_000, 4, 2.8
    submit = T0 + rng.exponential(1_000 / load, count).cumsum()
    jobs = {"start": submit, "end": submit + rng.exponential(1_000, count), "cpus": np.ones(count)}
    runs = simulate(workload(jobs, servers), Scenario(reschedule=True)).runs
    last = load**servers / math.factorial(servers) / (1 - load / servers)
    waiting = last / (last + sum(load**n / math.factorial(n) for n in range(servers)))
    batches = (runs["start"] - runs["submit"]).reshape(20, -1).mean(axis=1) / 1e6
    error = batches.std(ddof=1) / math.sqrt(20)
    assert abs(batches.mean() - waiting * 1_000 / (servers - load)) < 3 * error < 40


def test_the_run_time_is_dalys(workload):
    rng, count, work_s, mtbf_s = np.random.default_rng(0), 200, 360_000, 20_000
    down = T0 + rng.exponential(mtbf_s, (count, 60)).cumsum(axis=1).ravel().round()
    outages = {
        "node": [f"n{n}" for n in range(count) for _ in range(60)],
        "start": down,
        "end": down,
    }
    jobs = {"start": [T0] * count, "end": [T0 + work_s] * count, "cpus": [1] * count}
    scenario = Scenario(reschedule=True, policies=checkpoint_policies({"*": 3_600}, cost_s=300))
    runs = simulate(workload(jobs, count, outages=outages), scenario).runs
    lasted_s = np.bincount(runs["job"], runs["end"] - runs["start"]) / 1e6
    expected_s = daly_expected_s(work_s, 3_600, 300, 300, mtbf_s)
    # The last interval needs no checkpoint.
    assert abs(lasted_s.mean() + 300 - expected_s) < 3 * lasted_s.std() / math.sqrt(count) < 3_000


def test_dalys_interval_is_the_best():
    tried = np.linspace(500, 10_000, 2_000)
    best = tried[daly_expected_s(1e6, tried, 300, 300, 20_000).argmin()]
    assert daly.interval_s(20_000, 300) == pytest.approx(best, rel=0.005)


@pytest.mark.parametrize("seed", range(4))
def test_with_no_policy_it_gives_back_the_audit(seed, write):
    made = random_history(seed)
    log = write("log.csv", made.log)
    options = {"cluster": write("c.toml", made.cluster), "outages": write("o.csv", made.outage_log)}
    # A cap that no job reaches takes the path of a policy, and must change nothing.
    result, expected = (
        wattback.replay(log, max_retries=99, **options),
        wattback.audit(log, **options),
    )
    assert wh(result.baseline) == close(wh(expected)) == wh(result.scenario)


@pytest.mark.parametrize(
    "name",
    [
        "pbs-iu-mason",
        "slurm-xdmod-ub/pozidriv.log.gz",
        "slurm-lab/sacct-all.txt",
    ],
)
def test_real_logs_give_back_their_audit(data, name):
    source = data / "jobs" / name
    assert wh(wattback.replay(source).scenario) == close(wh(wattback.audit(source)), rel=1e-6)


def random_jobs(rng, count=400):
    submit = T0 + rng.integers(100_000, size=count)
    width = rng.choice([1, 1, 1, 2, 3], count)
    return {
        "job": rng.integers(count, size=count),
        "submit": submit,
        "wait_s": rng.integers(100, size=count),
        "run_s": rng.integers(4_000, size=count),
        "limit_s": rng.integers(1, 9_000, size=count),
        "cpus": width * rng.integers(1, 5, count),
        "nodes": [",".join(f"n{n}" for n in rng.choice(8, w, replace=False)) for w in width],
        "priority": rng.integers(3, size=count),
        "user": [f"u{n}" for n in rng.integers(5, size=count)],
        "state": rng.choice(["completed"] * 4 + ["failed", "node_failure", "preempted"], count),
    }


@pytest.mark.parametrize("seed", range(6))
def test_no_node_is_overfull_or_works_while_it_is_not_on(workload, seed):
    rng = np.random.default_rng(seed)
    down = T0 + rng.integers(100_000, size=20)
    outages = {
        "node": [f"n{n}" for n in rng.integers(8, size=20)],
        "start": down,
        "end": down + 900,
    }
    loaded = workload(random_jobs(rng), 8, 4, outages)
    for reschedule in (True, False):
        scenario = Scenario(reschedule=reschedule, boot_failure=0.2, seed=seed).plus(
            SchedulerTimer(IdleTimer(int(rng.choice([0, 300])), int(rng.integers(2)))),
            *checkpoint_policies({"*": [None, 600][seed % 2]}, before_limit=True),
            Quarantine(3, 5_000),
        )
        if seed % 3 == 0:
            scenario = scenario.plus(Packing())
        if seed > 2:
            scenario = scenario.plus(NodeOrder())
        trace = simulate(loaded, scenario)
        assert np.isin(trace.states, (k.DONE, k.NEEDLESS)).all()
        assert (trace.runs["submit"] <= trace.runs["start"]).all()
        runs, [(spells, _)] = np.repeat(trace.runs, trace.runs["width"]), power_spells(trace)
        assert (
            len(spells) and (trace.runs["width"] == loaded.tasks["width"][trace.runs["job"]]).all()
        )
        for node in range(8):
            here, away = trace.placed["node"] == node, spells[spells.node == node]
            start, end = runs["start"][here, None], runs["end"][here, None]
            assert not ((start < away.end) & (end > away.start)).any()
            # Only what had no room in the log may go without it now.
            strict = reschedule | ~loaded.tasks["may_overcommit"][runs["job"][here]]
            held = ((start <= start.T) & (end > start.T)) * (trace.placed["cpus"][here] * strict)[
                :, None
            ]
            assert held.sum(axis=0).max(initial=0) <= 4 + 1e-6


def test_what_comes_later_changes_nothing_earlier(workload):
    jobs = random_jobs(np.random.default_rng(9)) | {"job": np.arange(400)}
    late = jobs["submit"] > T0 + 60_000
    other = jobs | {
        "run_s": np.where(late, 9, jobs["run_s"]),
        "state": np.where(late, "failed", jobs["state"]),
    }
    scenario = Scenario(reschedule=True, preempt=True).plus(
        SchedulerTimer(IdleTimer(300)),
        Packing(),
        Quarantine(3, 5_000),
        NodeOrder(),
        *checkpoint_policies({"*": None}),
    )
    one, two = (simulate(workload(log, 8, 4), scenario).runs for log in (jobs, other))
    early = [runs[runs["end"] < 59_000e6].tolist() for runs in (one, two)]
    assert early[0] == early[1] and len(early[0]) > 100 and one.tolist() != two.tolist()
