"""The ledger against meters, and watts fitted to readings."""

import random
import tomllib
from collections import Counter

import pytest

import wattback
from tests.support import brute_force
from tests.support.helpers import CLUSTER, at, close, csv, pluck
from tests.support.random_history import random_history
from tests.support.reports import page_of
from wattback import InputError
from wattback.ledger import overlap

# n1 draws 300 W for two hours and then 100 W; n2 the reverse; n3 always 100 W.
LOG = csv(
    "start end nodes cpus state",
    (at(0), at(2), "n1", 4, "completed"),
    (at(2), at(4), "n2", 4, "completed"),
)


def hourly(header, *values, first=0):
    return csv(header, *((at(hour), v) for hour, v in enumerate(values, first) if v is not None))


@pytest.mark.parametrize(
    ("table", "hours"),
    [
        (hourly("time watts", 800, 800, 800, 800), 4),
        (hourly("time kW", 0.8, 0.8, 0.8, 9, 9, first=1), 3),
        (hourly("time power_w", 800, "", 800, 800), 3),
        (hourly("time kwh", 9, 9, 0.8, 0.8, None, 0.8, 9, 9, first=-2), 3),
        (csv("start end kwh", (at(0.5), at(3), 2)), 2.5),
    ],
)
def test_the_facility_is_compared_with_pue_where_both_cover(audit, write, table, hours):
    meter = audit(LOG, "pue = 1.5\n" + CLUSTER, meter=write("m.csv", table)).meter
    assert (meter.hours, meter.meter_kwh) == close((hours, 0.8 * hours))
    assert (meter.ledger_kwh, meter.unexplained_kwh) == close((0.75 * hours, 0.05 * hours))


def test_racks_and_nodes_are_compared_without_pue(audit, write):
    rows = [(at(0), at(4), '"n[1,3]"', 1.3), (at(0), at(3), "n2", 0.4), (at(0), at(4), "<x>", 9)]
    file = write("m.csv", csv("start end node kwh", *rows))
    result = audit(LOG, "pue = 2\n" + CLUSTER, meter=file)
    rows = {row["meter"]: row for row in result.tables["by_meter"].to_pylist()}
    assert pluck([rows["n[1,3]"], rows["n2"]], "ledger_kwh") == close([1.2, 0.5])
    assert result.meter.unexplained_kwh == close(0)
    assert result.meter.absolute_share > 0.1
    assert "none of the nodes of 1 meter" in result.warnings[0]
    assert "n[1,3]" in page_of(result)
    hidden = audit(LOG, meter=file, anonymise=True)
    assert "n[1,3]" not in page_of(hidden) + str(hidden.to_dict())


def test_a_reading_that_reaches_beyond_the_log_is_prorated_and_flagged(audit, write):
    result = audit(LOG, meter=write("m.csv", csv("start end kwh", (at(0), at(40), 20))))
    assert result.meter.meter_kwh == close(2)
    assert any("prorated by time" in warning for warning in result.warnings)


@pytest.mark.parametrize("seed", range(3))
def test_a_meter_made_by_the_brute_force_leaves_nothing(audit, write, seed):
    h, rng = random_history(seed), random.Random(seed)
    watts = Counter()
    for key, kwh in brute_force.ledger(h.nodes, h.jobs, h.outages, range(520), **h.loads).items():
        watts[key[:2]] += kwh * 60_000
    rows = [(at(m / 60), node, w if rng.random() > 0.05 else "") for (m, node), w in watts.items()]
    file = write("m.csv", csv("time node watts", *rows))
    assert audit(h.log, h.cluster, h.outage_log, meter=file).meter.absolute_share == close(0)


def test_many_gaps_do_not_multiply_the_buckets(audit, write, monkeypatch):
    monkeypatch.setattr(overlap, "MAX_EDGES", 10)
    rows = [(at(n / 360), at(n / 360 + 1 / 720), 600) for n in range(1440)]
    result = audit(LOG, meter=write("m.csv", csv("start end watts", *rows)))
    assert len(set(result.tables["timeline"]["start"].to_pylist())) <= 250
    assert (result.meter.meter_kwh, result.meter.ledger_kwh) == close((1.2, 1))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (hourly("time value", 1, 2), "names no unit.*--meter-unit"),
        (hourly("time watts", 1, -2), "line 3: a reading cannot be negative"),
        (hourly("time watts", 1, 2, first=90), "none is in the period"),
        (hourly("time kwh_counter", 520, 500), "counter"),
        (csv("start end kwh", ("2026-03-01", "2026-03-31", 9)), "leave that day out"),
        (csv("time node watts", (at(0), "n[1-2]", 1), (at(0), "n2", 1)), "n2 is behind two"),
        (csv("time node watts", (at(0), "n[1-999999999]", 1)), "line 2.*the limit"),
        (csv("time node watts", (at(0), "x", 1), (at(1), "x", 1)), "none of its nodes"),
    ],
)
def test_refusals(audit, write, table, message):
    with pytest.raises(InputError, match=message):
        audit(LOG, meter=write("m.csv", table))


def busy_hours(seed):
    """The CPUs in use, of 8, on each of four nodes in each hour."""
    rng = random.Random(seed)
    return {(h, f"n{n}"): rng.randint(0, 8) if h else 8 for h in range(48) for n in range(4)}


@pytest.mark.parametrize("level", ["jobs", "nodes", "facility"])
def test_init_finds_the_watts_that_made_the_readings(write, level):
    cpus = busy_hours(1)
    watts = {key: 170 + 400 * count / 8 for key, count in cpus.items()}
    own = 3600 if level == "jobs" else 1000  # beside a meter, the jobs' readings do not count
    jobs = [(at(h), at(h + 1), n, c, watts[h, n] * own) for (h, n), c in cpus.items() if c]
    tables = {
        "nodes": csv("time node watts", *((at(h), n, w) for (h, n), w in watts.items())),
        "facility": hourly(
            "time watts", *(sum(watts[h, f"n{n}"] for n in range(4)) for h in range(48))
        ),
    }
    meter = write("m.csv", tables[level]) if level in tables else None
    log = write("log.csv", csv("start end nodes cpus energy_j", *jobs))
    text = wattback.init(log, meter=meter, cluster=write("given.toml", "fixed_watts = 0"))
    assert tomllib.loads(text)["nodes"][0]["watts"] == [170, 570]
    assert "error on them is 0.0%" in text


def test_init_fits_gpus_apart_from_their_node(write):
    rng = random.Random(2)
    held = [(8, 4), *((rng.randint(1, 8), rng.randint(0, 4)) for _ in range(60))]
    jobs = [
        (at(h), at(h + 1), "g1", c, g, 3600 * (500 + 50 * c + 250 * g))
        for h, (c, g) in enumerate(held)
    ]
    text = wattback.init(write("log.csv", csv("start end nodes cpus gpus energy_j", *jobs)))
    (node,) = tomllib.loads(text)["nodes"]
    (idle, full), (gpu_idle, gpu_full) = node["watts"], node["gpu_watts"]
    assert (idle + 4 * gpu_idle, full - idle, gpu_full - gpu_idle) == close((500, 400, 250))


def test_init_says_that_whole_node_jobs_do_not_show_idle(write):
    jobs = [(at(h), at(h + 1), 2, 700 + 70 * (-1) ** h) for h in range(40)]
    text = wattback.init(write("log.csv", csv("start end node_count watts_per_node", *jobs)))
    assert tomllib.loads(text)["nodes"][0]["watts"][1] == 700
    assert "Idle is NOT fitted" in text
    assert wattback.audit(
        write("log.csv", csv("start end node_count", (0, 9, 1))), cluster=write("c.toml", text)
    ).uncertainty
    assert "error on them is 10.0%" in text


def test_init_invents_nothing_from_a_steady_half_load(write):
    jobs = [(at(h), at(h + 1), f"n{h % 2}", 4) for h in range(24)]
    meter = write("m.csv", hourly("time watts", *[900] * 24))
    text = wattback.init(write("log.csv", csv("start end nodes cpus", *jobs)), meter=meter)
    assert "watts" not in tomllib.loads(text)["nodes"][0]
    assert "Not fitted" in text
