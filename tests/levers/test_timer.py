"""The kernel's quick copy of the idle timer, against the policy that runs live."""

import numpy as np
import pytest

from tests.support.clusters import cluster, log
from wattback.commands import inputs
from wattback.levers.power.timer import IdleTimer, SchedulerTimer
from wattback.simulation.run import prepare, simulate
from wattback.simulation.scenario import Scenario

NODES, HOURS = 6, 96


def random_log(rng):
    """Jobs start and end on whole hours, so a policy asked each minute misses no instant."""
    rows = [("all", 0, 0, HOURS, "completed", "n1", "ann")]
    for node in range(2, NODES + 1):
        edges = np.sort(rng.choice(HOURS, 16, replace=False)).reshape(-1, 2).tolist()
        rows += [(f"{node}-{a}", a, a, b, "completed", f"n{node}", "ann") for a, b in edges]
    return log(rows)


def switches(workload, policy):
    """Return the time and the new state of each switch. At the log's end, all nodes come on."""
    found = simulate(workload, Scenario(policies=(policy,))).switches
    return sorted(found[["time", "power"]][found["time"] < HOURS * 3_600e6].tolist())


@pytest.mark.parametrize("seed", range(3))
def test_both_have_as_many_nodes_off_at_each_moment(write, seed):
    rng = np.random.default_rng(seed)
    given = {"cluster": write("c.toml", cluster(NODES))}
    with inputs.opened((write("log.csv", random_log(rng)),), given) as (history, settings):
        workload = prepare(history, settings)
    for after_s, warm_pool, min_on in ((600, 0, 0), (9_000, 0, 0), (600, 2, 0), (1_200, 0, 3)):
        timer = IdleTimer(after_s, warm_pool, min_on, every_s=60)
        live, quick = (switches(workload, each) for each in (timer, SchedulerTimer(timer)))
        assert len(live) > 10 and live == quick
