"""The one placement rule, as `place` and a replay each use it."""

import numpy as np
import pytest

import wattback
from tests.support.helpers import csv
from wattback.commands import inputs
from wattback.ledger import coverage
from wattback.levers.packing import Packing
from wattback.levers.power.timer import IdleTimer, SchedulerTimer
from wattback.simulation.run import prepare, simulate
from wattback.simulation.scenario import Scenario

EPOCH_S = 1_700_000_000
HOUR_S = 3_600


def cluster(count):
    names = f"n[001-{count:03}]"
    return f'[[nodes]]\nnames = "{names}"\ncpus = 16\nmemory_gb = 64\nwatts = [100, 180, 300]\n'


@pytest.fixture
def replayed(monkeypatch):
    """Return the node of each job, in the order of the log, and the longest wait in seconds."""
    monkeypatch.setattr(coverage, "find_gaps", lambda *_: ())

    def run(log, cluster, *policies, reschedule=False):
        with inputs.opened((log,), {"cluster": cluster}) as (history, settings):
            workload = prepare(history, settings)
        trace = simulate(workload, Scenario(reschedule, policies=(Packing(), *policies)))
        runs = np.sort(trace.runs, order="job")
        names = [workload.site.names[n] for n in trace.placed["node"][runs["first"]]]
        return names, (runs["start"] - runs["submit"]).max() / 1e6

    return run


def generated(seed, bursts=250):
    """Bursts of jobs by six users, two of whom run for days. A burst's jobs end together."""
    random, rows, start = np.random.default_rng(seed), [], EPOCH_S
    for _ in range(bursts):
        start, user = start + int(random.integers(60, 2_400)), int(random.integers(6))
        usual_s = (30 if user < 2 else 1.5) * HOUR_S * random.lognormal(0, 1)
        for _ in range(random.choice([1, 1, 2] if user < 2 else [1, 3, 6])):
            end = start + 60 + int(usual_s * random.uniform(0.9, 1.1))
            size = random.integers(1, 9), random.uniform(1, 30)
            rows.append((len(rows) + 1, start, end, *size, f"u{user}", f"job{user}"))
    return rows


@pytest.mark.parametrize("seed", range(3))
def test_place_and_a_replay_choose_the_same_nodes(write, replayed, seed):
    rows = generated(seed)
    log = write("jobs.csv", csv("job start end cpus memory_gb user name", *rows))
    nodes = write("cluster.toml", cluster(100))

    def placed(plan):
        table = wattback.place(log, cluster=nodes, plan=plan).tables["plan"]
        return table["machine"].to_pylist()

    chosen, wait_s = replayed(log, nodes, reschedule=True)
    assert chosen == placed("default") and wait_s == 0
    assert np.mean(np.array(chosen) != placed("best_fit")) > 0.5


def far_longer_than_its_neighbour(write):
    """Ann's jobs always take 30 hours. Her last arrives beside a job with a ten-minute limit."""
    ann = [(n + 1, 31 * n, 31 * n + 30, "ann", 48) for n in range(12)]
    rows = [*ann, (13, 400, 400.1, "bob", 1 / 6), (14, 400.05, 430, "ann", 48)]
    timed = (
        (job, EPOCH_S + round(a * HOUR_S), EPOCH_S + round(b * HOUR_S), user, limit * HOUR_S, 4)
        for job, a, b, user, limit in rows
    )
    return write("jobs.csv", csv("job start end user limit_s cpus", *timed))


def test_a_job_that_suits_no_busy_node_gets_an_idle_one(write, replayed):
    log = far_longer_than_its_neighbour(write)
    chosen, wait_s = replayed(log, write("cluster.toml", cluster(2)), reschedule=True)
    assert (chosen[-2:], wait_s) == (["n001", "n002"], 0)


def test_with_no_idle_node_it_takes_the_busy_one_and_does_not_wait(write, replayed):
    log = far_longer_than_its_neighbour(write)
    chosen, wait_s = replayed(log, write("one.toml", cluster(1)), reschedule=True)
    assert (chosen[-2:], wait_s) == (["n001", "n001"], 0)
    # The second node is off by then, and booting it would delay the job.
    timer = SchedulerTimer(IdleTimer(100 * HOUR_S))
    chosen, wait_s = replayed(log, write("two.toml", cluster(2)), timer, reschedule=True)
    assert (chosen[-2:], wait_s) == (["n001", "n001"], 0)
