"""Meter readings in the log."""

import pytest

import wattback
from tests.support.helpers import CLUSTER, at, close, csv, table, wh
from wattback.energy.catalogue import GPUS

JOBS = "start end nodes cpus state energy_j"
ONE_NODE = CLUSTER.replace("n[1-3]", "n1")
WH = 3600


def test_a_reading_replaces_the_model_for_a_job_alone_on_its_node(audit):
    rows = [(at(0), at(1), "n1", 2, "completed", 250 * WH), (at(1), at(2), "n1", 2, "failed", 0)]
    result = audit(csv(JOBS, *rows), ONE_NODE)
    assert wh(result) == close({"completed": 250, "failed": 150, "stranded": 50})
    assert (result.measured_kwh, result.readings.missing) == (close(0.25), 1)


def test_jobs_that_shared_a_node_share_its_reading(audit):
    rows = [
        (at(0), at(1), "n1", 2, "completed", 200 * WH),
        (at(0), at(1), "n1", 1, "failed", 200 * WH),
    ]
    result = audit(csv(JOBS, *rows), ONE_NODE)
    # The model gives 150, 75 and 25 of 250 Wh, and the meter says 200.
    assert wh(result) == close({"completed": 120, "failed": 60, "stranded": 20})
    assert result.measured_kwh == close(0.2)


@pytest.mark.parametrize(
    ("covers", "completed", "measured"), [("node", 400, 400), ("cpu", 800, 400)]
)
def test_a_meter_replaces_only_what_it_covers(audit, covers, completed, measured):
    cluster = ONE_NODE + f'gpus = 1\ngpu_watts = [50, 400]\nmeter_covers = "{covers}"\n'
    result = audit(csv(f"{JOBS} gpus", (at(0), at(1), "n1", 4, "completed", 400 * WH, 1)), cluster)
    assert wh(result) == close({"completed": completed})
    assert result.measured_kwh == close(measured / 1000)


def test_impossible_readings_give_way_to_the_model(audit):
    readings = [794, -5 * WH, 2**64 - 1000, 3000 * WH]
    rows = [(at(n), at(n + 1), "n1", 4, "completed", j) for n, j in enumerate(readings)]
    result = audit(csv(JOBS, *rows), ONE_NODE)
    assert wh(result) == close({"completed": 1200})
    assert (result.readings.impossible, result.measured_kwh) == (4, 0)


def test_a_reading_is_clipped_with_its_job(audit):
    result = audit(csv(JOBS, (at(0), at(4), "n1", 4, "completed", 800 * WH)), ONE_NODE, since=at(3))
    assert wh(result) == close({"completed": 200})


def test_steps_do_not_add_their_energy_and_prefixes_are_thousands(audit):
    ids = ["1", "1.batch", "1.extern", "1.0"]
    rows = [(job, at(0), at(1), "n1", 4, "COMPLETED", "720.00K") for job in ids]
    result = audit(
        table("JobID Start End NodeList AllocCPUS State ConsumedEnergy", *rows), ONE_NODE
    )
    assert wh(result) == close({"completed": 200})


def test_on_unknown_hardware_blanks_follow_the_metered_jobs_of_their_queue(audit):
    rows = [("a", 1000, 2000, "COMPLETED")] * 30 + [("b", 1000, 8000, "COMPLETED")] * 30
    rows += [
        ("a", 3600, "", "TIMEOUT"),
        ("c", 3600, 0, "FAILED"),
        ("a", 3600, 2**64 - 5, "CANCELLED"),
    ]
    result = audit(table("Partition CPUTimeRAW ConsumedEnergyRaw State", *rows), cluster=None)
    assert wh(result) == close(
        {"completed": 300_000 / WH, "timed_out": 2, "failed": 5, "cancelled": 2}
    )
    assert result.readings.estimated_kwh == close(0.009)
    assert result.lines["timed_out"].measured_kwh == 0


def test_watts_per_node(audit):
    log = csv("start end node_count watts_per_node", (at(0), at(2), 3, 500))
    assert audit(log, cluster=None).lines["unknown"].measured_kwh == close(3)


def test_stated_watts_bound_a_reading_even_if_the_gpus_are_a_guess(audit):
    log = csv(f"{JOBS} gpus", (at(0), at(1), "n1", 4, "completed", 19_000 * WH, 1))
    result = audit(log, ONE_NODE + "gpus = 1\n")
    modelled = {"completed": 300 + GPUS["a100"].watts[-1]}
    assert (wh(result), result.readings.impossible) == (close(modelled), 1)


def by_two_users(ann_w, bob_w):
    """Forty hours in which Ann and Bob take turns on a node that is said to draw 300 W."""
    watts = {"ann": ann_w, "bob": bob_w}
    turns = enumerate(["ann", "bob"] * 20)
    return [(at(h), at(h + 1), "n1", 4, "completed", watts[user] * WH, user) for h, user in turns]


def test_a_job_with_no_reading_follows_its_users_earlier_ones(audit, write):
    rows = [
        (at(-1), at(0), "n1", 4, "cancelled", "", "ann"),
        *by_two_users(200, 280),
        (at(40), at(41), "n1", 4, "failed", "", "ann"),
        (at(41), at(42), "n1", 4, "timed_out", 9_000 * WH, "cyd"),
        (at(42), at(43), "n1", 4, "completed", 440 * WH, "ann"),
    ]
    log = csv(f"{JOBS} user", *rows)
    result = audit(log, ONE_NODE)
    # Ann's twenty readings weigh twenty times the mean of all, which a new user gets.
    estimated = {"failed": (20 * 200 + 240) / 21, "timed_out": 240}
    assert wh(result) == close({"completed": 10_040, "cancelled": 300, **estimated})
    assert result.measured_kwh == close(10.04)
    assert result.readings.estimated_kwh == close(sum(estimated.values()) / 1000)
    assert sum(result.tables["timeline"]["kwh"].to_pylist()) == close(result.total_kwh)
    replayed = wattback.replay(write("log.csv", log), cluster=write("c.toml", ONE_NODE))
    assert wh(replayed.baseline) == close(wh(result))


def test_the_model_stays_where_it_has_predicted_readings_better(audit):
    rows = [
        (at(h), at(h + 1), "n1", 4, "completed", (200 if h < 30 else 300) * WH) for h in range(40)
    ]
    result = audit(csv(JOBS, *rows, (at(40), at(41), "n1", 4, "failed", "")), ONE_NODE)
    assert (wh(result)["failed"], result.readings.estimated_kwh) == close((300, 0))
