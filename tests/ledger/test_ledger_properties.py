"""The ledger against an independent brute-force sum, on seeded random clusters."""

import random
from collections import Counter

import pytest

from tests.support import brute_force
from tests.support.helpers import CLUSTER, START, at, close, csv
from tests.support.random_history import random_history
from wattback.commands import inputs
from wattback.ledger import engine
from wattback.ledger.audit import totals
from wattback.ledger.pricing import price


def summed(kwh, position):
    sums = Counter()
    for key, amount in kwh.items():
        sums[key[position]] += amount
    return sums


@pytest.mark.parametrize("seed", range(12))
def test_every_figure_meets_the_brute_force(audit, seed, monkeypatch):
    h = random_history(seed)
    if seed % 3 == 0:
        monkeypatch.setattr(engine, "PART_ROWS", 8)
    first, last = min(j["start"] for j in h.jobs), max(j["end"] for j in h.jobs)
    window = {}
    if seed % 2:
        first, last = first + 37, last + seed * 9 - 70
        window = {"since": at(first / 60), "until": at(last / 60)}
    expected = brute_force.ledger(h.nodes, h.jobs, h.outages, range(first, last), **h.loads)
    for key in [key for key in expected if key[0] >= max(j["end"] for j in h.jobs)]:
        if key[2] != "transition":  # the log says nothing of the time after its last job
            expected[key[0], key[1], "uncovered", None] += expected.pop(key)

    result = audit(h.log, h.cluster, h.outage_log, **window)

    assert result.total_kwh == close(sum(expected.values()))
    for name, line in result.lines.items():
        assert line.kwh == close(summed(expected, 2)[name]), name
    for row in result.tables["by_node"].to_pylist():
        assert row["kwh"] == close(summed(expected, 1)[row["node"]])
    for row in result.tables["by_user"].to_pylist():
        assert row["kwh"] == close(summed(expected, 3)[row["user"]])
    timeline = result.tables["timeline"].to_pylist()
    assert sum(row["kwh"] for row in timeline) == close(result.total_kwh)
    for row in timeline:
        start, end = ((row[edge] - START).total_seconds() / 60 for edge in ("start", "end"))
        inside = (v for k, v in expected.items() if start <= k[0] < end and k[2] == row["line"])
        assert row["kwh"] == close(sum(inside))


@pytest.mark.parametrize("seed", range(4))
def test_with_meters_every_breakdown_still_adds_up(audit, seed, monkeypatch):
    monkeypatch.setattr(engine, "PART_ROWS", 10 if seed % 2 else 1000)
    h, rng = random_history(seed), random.Random(seed)
    rows = [
        (
            at(j["start"] / 60),
            at(j["end"] / 60),
            " ".join(j["nodes"]),
            j["cpus"],
            j["gpus"],
            j["state"],
            rng.choice(["", 1e18, (j["end"] - j["start"]) * 60 * 200 * len(j["nodes"])]),
        )
        for j in h.jobs
    ]
    result = audit(csv("start end nodes cpus gpus state energy_j", *rows), h.cluster, h.outage_log)

    assert result.readings.kept and result.readings.impossible
    for name in ("timeline", "by_node", "by_kind", "by_day"):
        assert sum(result.tables[name]["kwh"].to_pylist()) == close(result.total_kwh), name
    for name, line in result.lines.items():
        assert sum(result.tables["by_day"][f"{name}_kwh"].to_pylist()) == close(line.kwh), name


def test_two_halves_of_a_window_add_up_to_the_whole(audit):
    h = random_history(99)
    whole, early, late = (
        audit(h.log, h.cluster, h.outage_log, since=at(since), until=at(until))
        for since, until in [(0, 9), (0, 2.5), (2.5, 9)]
    )
    for name, line in whole.lines.items():
        assert early.lines[name].kwh + late.lines[name].kwh == close(line.kwh)
        assert early.lines[name].cpu_hours + late.lines[name].cpu_hours == close(line.cpu_hours)


@pytest.mark.parametrize("seed", range(3))
def test_the_quick_total_meets_the_brute_force(write, seed, monkeypatch):
    monkeypatch.setattr(engine, "PART_ROWS", 10 if seed else 1000)
    h = random_history(seed)
    minutes = range(min(j["start"] for j in h.jobs), max(j["end"] for j in h.jobs))
    kwh = sum(brute_force.ledger(h.nodes, h.jobs, h.outages, minutes, **h.loads).values())
    given = {"cluster": write("c.toml", h.cluster), "outages": write("out.csv", h.outage_log)}
    total = quick_total(write("log.csv", h.log), **given, price=0.5)
    assert (total.total_kwh, total.cost, total.co2_kg) == (close(kwh), close(kwh / 2), None)


def test_the_quick_total_counts_a_shared_reading_once(write):
    rows = [(at(0), at(1), "n1", 1, 150 * 3600)] * 2
    log = write("log.csv", csv("start end nodes cpus energy_j", *rows))
    assert quick_total(log, cluster=write("c.toml", CLUSTER)).total_kwh == close(0.15 + 2 * 0.1)


def quick_total(log, **given):
    with inputs.opened((log,), given) as (history, settings), inputs.open_engine(history) as sql:
        return totals(price(sql, history.origin, settings, in_full=False))


def test_idle_while_work_waited_meets_a_count_of_the_seconds(audit):
    rng = random.Random(0)
    starts = sorted(rng.sample(range(200, 4000), 60))
    waits = [(start - rng.choice([0, 1, 7, 30, 60, 150]), start) for start in starts]
    rows = [(at(a / 3600), at(b / 3600), at((b + 1) / 3600), "n1", 4) for a, b in waits]
    waited = {second for a, b in waits for second in range(max(a, starts[0]), b)}
    node_s = sum(2 if second in starts else 3 for second in waited)
    idle = audit(csv("submit start end nodes cpus", *rows)).idle
    assert idle.work_waiting_kwh == close(node_s * 100 / 3.6e6)
