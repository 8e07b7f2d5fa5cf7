"""The ledger against an independent brute-force sum, on seeded random clusters."""

import random
from collections import Counter

import brute_force
import pytest
from helpers import START, at, close, csv
from random_history import random_history

from wattback.ledger import engine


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
