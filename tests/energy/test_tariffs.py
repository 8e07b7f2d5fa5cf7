"""Prices and carbon over time."""

import csv as csv_module
import gzip
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import brute_force
from tests.support.helpers import at, close, csv
from tests.support.random_history import random_history
from wattback import InputError
from wattback.core.units import to_us, zone
from wattback.ledger import engine
from wattback.readers.intake import ReadOptions
from wattback.readers.series.parsing import Choices
from wattback.readers.series.tariffs import read_steps

KILOWATT = '[[nodes]]\nnames = "n1"\ncpus = 4\nwatts = [1000, 1000]\n'
SMARD = "smard-prices/Gro_handelspreise_202401010000_202501010000_Stunde.csv.gz"


def job(start, end):
    return csv("start end nodes cpus state", (start, end, "n1", 4, "completed"))


def prices(*values, header="time value"):
    return csv(header, *((at(hour), v) for hour, v in enumerate(values) if v is not None))


@pytest.mark.parametrize("seed", range(6))
def test_cost_and_carbon_meet_the_brute_force(audit, write, seed, monkeypatch):
    h, rng = random_history(seed), random.Random(seed)
    monkeypatch.setattr(engine, "PART_ROWS", 8 if seed % 3 == 0 else 1000)
    first, last = min(j["start"] for j in h.jobs), max(j["end"] for j in h.jobs)
    window = {}
    if seed % 2:
        first, last = first + 37, 240
        window = {"since": at(first / 60), "until": at(last / 60)}
    price = [rng.uniform(-0.2, 0.6) for _ in range(40)]
    carbon = [rng.uniform(20, 700) for _ in range(10)]
    kwh = brute_force.ledger(h.nodes, h.jobs, h.outages, range(first, last), **h.loads)
    cost, co2 = Counter(), Counter()
    for (minute, _, line, user), amount in kwh.items():
        for key in (line, user, "all"):
            cost[key] += 1.3 * amount * price[minute // 15]
            co2[key] += 1.3 * amount * carbon[minute // 60] / 1000

    quarters = csv("time value", *((at(n / 4), value) for n, value in enumerate(price)))
    files = {"price": write("p.csv", quarters), "carbon": write("c.csv", prices(*carbon))}
    result = audit(h.log, "pue = 1.3\n" + h.cluster, h.outage_log, **files, **window)

    for name, line in result.lines.items():
        assert (line.cost, line.co2_kg) == close((cost[name], co2[name])), name
    for row in result.tables["by_user"].to_pylist():
        assert (row["cost"], row["co2_kg"]) == close((cost[row["user"]], co2[row["user"]]))
    assert result.tables["by_day"]["cost"].to_pylist() == close([cost["all"]])


@pytest.mark.parametrize("seed", range(3))
def test_with_readings_cost_is_each_hours_energy_at_its_price(audit, write, seed, monkeypatch):
    monkeypatch.setattr(engine, "PART_ROWS", 10 if seed % 2 else 1000)
    h, rng = random_history(seed), random.Random(seed)
    rows = [
        (
            *(at(j["start"] / 60), at(j["end"] / 60), " ".join(j["nodes"]), j["cpus"], j["state"]),
            rng.choice(["", (j["end"] - j["start"]) * 60 * 200 * len(j["nodes"])]),
        )
        for j in h.jobs
    ]
    price = [rng.uniform(-0.2, 0.6) for _ in range(10)]
    log = csv("start end nodes cpus state energy_j", *rows)
    result = audit(log, h.cluster, h.outage_log, price=write("p.csv", prices(*price)))
    cost = Counter()
    for row in result.tables["timeline"].to_pylist():
        cost[row["line"]] += row["kwh"] * price[row["start"].hour]
    assert result.readings.kept
    assert {name: line.cost for name, line in result.lines.items()} == close(
        {name: cost[name] for name in result.lines}
    )


def test_a_reading_is_spread_over_its_hours(audit, write):
    log = csv("start end nodes cpus energy_j", (at(0.5), at(2), "n1", 4, 1.8 * 3.6e6))
    assert audit(log, KILOWATT, price=write("p", prices(1, 4))).cost == close(0.6 * 1 + 1.2 * 4)


@pytest.mark.parametrize("hole", [None, ""])
def test_gaps_are_filled_and_counted(audit, write, hole):
    result = audit(job(at(0), at(8)), KILOWATT, price=write("p", prices(1, 2, hole, 3, 4, 0)))
    assert result.cost == close(10 + 2 + 2 * 2)  # the value before, and twice the mean
    assert "3 hours of the period, with 37.5% of the energy" in result.warnings[0]


@pytest.mark.parametrize("minus", ["-0.5", "\N{MINUS SIGN}0.5", "(0.5)", "0.5-"])
def test_negative_prices_however_spelt(audit, write, minus):
    assert audit(job(at(0), at(2)), KILOWATT, price=write("p", prices(0.1, minus))).cost == close(
        -0.4
    )


def test_uneven_steps_hold_until_the_next(audit, write):
    table = csv("time value", (at(0), 1), (at(6), 3), (at(22), 1), (at(30), 3))
    result = audit(job(at(5), at(23)), KILOWATT, price=write("p", table))
    assert result.cost == close(1 + 16 * 3 + 1)
    assert not any("price" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("header", "options", "cost"),
    [
        ("time EUR/MWh", {}, 0.03),
        ("time price_ct_per_kwh", {}, 0.3),
        ("time price", {"price_unit": "MWh"}, 0.03),
        ("time value", {"price_unit": "EUR/MWh"}, 0.03),
    ],
)
def test_units(audit, write, header, options, cost):
    file = write("p", prices(10, 20, header=header))
    assert audit(job(at(0), at(2)), KILOWATT, price=file, **options).cost == close(cost)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (prices(1, 2, header="time price"), "line 1: 'price' names no unit.*--price-unit"),
        (prices(1, 2, header="time gCO2eq/kWh"), "names no unit of price"),
        (prices("1,2", "3,4", header="time FR[€/MWh] BE[€/MWh]"), "--price-column"),
        (csv("time value", (at(50), 1), (at(51), 1)), "none is in the period"),
        (csv("time value", (at(0), 1), (at(0), 2)), "lines 2 and 3: two values"),
        (csv("time zone value", (at(0), "A", 1), (at(0), "B", 2)), "one of: A; B"),
        (prices("x", "y"), "line 2: value is not a number"),
    ],
)
def test_what_cannot_be_told_is_asked(audit, write, table, message):
    with pytest.raises(InputError, match=message):
        audit(job(at(0), at(2)), KILOWATT, price=write("p", table))


def test_a_download_that_goes_from_hours_to_quarters(audit, write):
    times = ["00:00", "01:00", "02:00", "02:15", "02:30", "02:45", "03:00"]
    rows = [
        f'"02/03/2026 {a}:00 - 02/03/2026 {b}:00","BZN|FI","Without Sequence","{1000 * n}"\n'
        for n, (a, b) in enumerate(zip(times, times[1:], strict=False), 1)  # noqa: RUF007
    ]
    header = '"MTU (CET/CEST)","Area","Sequence","Day-ahead Price (EUR/MWh)"\n'
    result = audit(job(at(-1), at(2)), KILOWATT, price=write("p", header + "".join(rows)))
    assert result.cost == close(1 + 2 + (3 + 4 + 5 + 6) / 4)


@pytest.mark.parametrize(
    ("file", "first", "count", "minutes", "negative"),
    [
        (SMARD, "2023-12-31T23", 8784, 60, 457),
        ("entsoe-prices/FR_Day-ahead_Prices_2022.csv.gz", "2021-12-31T23", 8760, 60, 4),
        ("entsoe-prices/DE-LU_Day-ahead_Prices_2024.csv.gz", "2023-12-31T23", 8784 - 2137, 60, 413),
        ("entsoe-prices/FI_GUI_ENERGY_PRICES_2024.csv.gz", "2023-12-31T23", 8784, 60, 725),
        ("entsoe-prices/FI_GUI_ENERGY_PRICES_2025.csv.gz", "2024-12-31T23", 35040, 15, 1835),
        *(
            (f"electricitymaps-carbon/{name}_2024_hourly.csv.gz", "2024-01-01T00", 8784, 60, 0)
            for name in ("DE-LU", "GB", "US-CAL-CISO", "US-MIDA-PJM")
        ),
    ],
)
def test_real_downloads_have_every_hour_once(data, tmp_path, file, first, count, minutes, negative):
    path, what = data / "tariffs" / file, "carbon" if "carbon" in file else "price"
    elsewhere = ReadOptions(timezone=zone("Asia/Tokyo"))
    steps = read_steps(str(path), what, Choices(), elsewhere, tmp_path)
    start = datetime.fromisoformat(first).replace(tzinfo=UTC)
    edges = [to_us(start + timedelta(minutes=minutes * n)) for n in range(count + 1)]
    assert (steps.start_us.tolist(), steps.end_us.tolist()) == (edges[:-1], edges[1:])
    assert (steps.values < 0).sum() == negative
    assert not steps.warnings

    with gzip.open(path, "rt", encoding="utf-8-sig") as text:
        rows = list(csv_module.reader(text, delimiter=";" if file == SMARD else ","))[1:]
    place = 5 if what == "carbon" else 2 if file == SMARD else 3 if "GUI" in file else 1
    cells = [row[place].replace(",", ".") for row in rows if row[place] not in ("", "-")]
    assert steps.values * (1 if what == "carbon" else 1000) == close(list(map(float, cells)))


def test_another_zone_over_the_repeated_hour(audit, data):
    log = job("2024-10-27T00:00:00Z", "2024-10-27T01:30:00Z")
    result = audit(log, KILOWATT, price=data / "tariffs" / SMARD, price_column="norwegen")
    assert result.cost == close((44.86 + 44.38 / 2) / 1000)
