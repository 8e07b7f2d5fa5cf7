"""Meter files with several devices, units in their cells, and faulty sensors."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.helpers import at, close, csv, us
from wattback import InputError
from wattback.readers.intake import ReadOptions
from wattback.readers.series.meters import read_meters
from wattback.readers.series.parsing import Choices

NODES = '[[nodes]]\nnames = "n[1-2]"\ncpus = 4\nwatts = [100, 300]\n'


def polls(header, *rows, apart_s=0):
    """The rows at each of four hours, each `apart_s` after the one before."""
    lines = (
        (f"{at(hour)[:-2]}{apart_s * turn:06.3f}", row)
        for hour in range(4)
        for turn, row in enumerate(rows)
    )
    return "\n".join([header, *map(",".join, lines), ""])


@pytest.fixture
def meters(write, tmp_path):
    def run(text, **choices):
        return read_meters(str(write("m.csv", text)), Choices(**choices), ReadOptions(), tmp_path)

    return run


FILES = {
    "feeds in turn": (polls("time,feed,watts", "A,300", "B,400", apart_s=3), {}),
    "an unknown header": (polls("time,where,watts", "left,300", "right,400", apart_s=3), {}),
    "two labels": (polls("time,pdu,outlet,W", "a,1,100", "a,2,200", "b,1,150", "b,2,250"), {}),
    "a total among rows": (polls("time,phase,kW", "L1,0.3", "L2,0.4", "Total,0.7"), {}),
    "GPUs by index": (
        polls(
            "timestamp, index, power.draw [W], power.limit [W]",
            " 0, 300.00 W, 450 W",
            " 1, 400.00 W, 450 W",
        ),
        {},
    ),
    "GPUs by turn": (
        polls("timestamp,name,power.draw [W]", "X,300 W", "X,400 W", apart_s=0.004),
        {},
    ),
    "GPUs of a host": (polls("time,host,gpu,watts", "n1,0,300", "n1,1,400"), {}),
    "ipmitool": (polls("time,sensor,value,unit", "Pwr,700,Watts", "Fan1,5400,RPM"), {}),
    "ipmitool dcmi": (
        "".join(
            "\n    Instantaneous power reading:   700 Watts\n    Minimum: 9 Watts"
            f"\n    IPMI timestamp:   Mon Mar  2 0{hour}:00:00 2026\n"
            for hour in range(4)
        ),
        {},
    ),
    "supplies and their sum": (
        polls("time,sensor,watts", "PS1,350", "PS2,350", "Pwr Consumption,700"),
        {},
    ),
    "a dashboard": (polls("Time,pdu-a,pdu-b", "300 W,0.4 kW"), {}),
    "phases": (polls("time,L1 (W),L2 (W),Voltage (V)", "300,400,230"), {}),
    "a total among columns": (polls("time,L1 (W),L2 (W),Total (W)", "300,400,700"), {}),
    "columns by option": (
        polls("time,IT (kW),Fans (W),UPS (kW)", "0.6,100,9"),
        {"column": "IT,Fans"},
    ),
    "milliwatts": (polls("time,power (mW)", "700000"), {}),
    "mw, large": (polls("time,power_mw", "700000"), {}),
    "mw, small": (polls("time,power_mw", "0.0007"), {}),
    "a wrong header overruled": (polls("time,watts", "700000"), {"unit": "mW"}),
}


@pytest.mark.parametrize(("text", "choices"), FILES.values(), ids=FILES)
def test_each_layout_gives_700_watts(meters, text, choices):
    [gauge] = meters(text, **choices).gauges
    assert list(gauge.watts) == close([700] * len(gauge.watts))
    assert gauge.start_us[0] == us(0) and gauge.end_us[-1] >= us(4)
    assert (gauge.start_us[1:] == gauge.end_us[:-1]).all()


def test_parquet_with_a_nested_column(tmp_path):
    times = pa.array([us(0), us(1)], pa.timestamp("us", "UTC"))
    file = tmp_path / "m.parquet"
    pq.write_table(pa.table({"when": times, "watts": [5, 7], "tags": [{"rack": 1}] * 2}), file)
    assert list(read_meters(str(file), Choices(), ReadOptions(), tmp_path).gauges[0].watts) == [
        5,
        7,
    ]


def test_unlike_columns_are_not_added_unasked(meters):
    with pytest.raises(InputError, match="--meter-column"):
        meters(polls("time,IT (kW),UPS (kW)", "1,2"))


def test_a_remark_is_no_device(meters):
    rows = ((at(hour), "ok" if hour % 2 else "warn", 700) for hour in range(4))
    found = meters(csv("time status watts", *rows))
    assert list(found.gauges[0].watts) == [700] * 4
    assert found.warnings[0].startswith("Unused columns of the meter's file: status.")


@pytest.mark.parametrize(("feeds", "hours"), [((300, ""), 3), ((300, 0), 3), ((700, 0), 4)])
def test_a_sum_needs_every_device(meters, feeds, hours):
    rows = ((at(hour), *(feeds if hour == 1 else (300, 400))) for hour in range(4))
    assert list(meters(csv("time a_watts b_watts", *rows)).gauges[0].watts) == [700] * hours


def test_a_counter_that_stalls_and_catches_up(meters):
    rows = ((at(hour), kwh) for hour, kwh in enumerate([10, 12, 14, 14, 14, 20, 22]))
    assert list(meters(csv("time kwh_counter", *rows)).gauges[0].watts) == close([2000] * 4)


def test_dead_and_stuck_sensors_are_gaps_but_an_idle_nodes_zero_is_a_reading(audit, write):
    log = csv("start end nodes cpus", (at(0), at(15), "n1", 4), (at(0), at(5), "n2", 4))
    n1 = [299, 301] * 5 + [0, 0, 65535] + [301] + [250] * 10 + [299, 301, 299, 301, 299, 300]
    n2 = [300] * 10 + [0] * 20
    rows = [(at(step / 2), *pair) for step, pair in enumerate(zip(n1, n2, strict=True))]
    result = audit(log, NODES, meter=write("m.csv", csv("Time n1 n2", *rows)), meter_unit="W")
    found = {row["meter"]: row for row in result.tables["by_meter"].to_pylist()}
    assert (found["n1"]["hours"], found["n1"]["unexplained_kwh"]) == close((8.5, 0))
    assert (found["n2"]["hours"], found["n2"]["unexplained_kwh"]) == close((15, -1))
    assert "while jobs ran (12)" in result.warnings[0]


@pytest.mark.parametrize(("header", "value", "unit"), [("W", 0.4, "kW"), ("kW", 400, "W")])
def test_a_meter_a_thousand_times_off_is_refused(audit, write, header, value, unit):
    log = csv("start end nodes cpus", (at(0), at(4), "n1", 4))
    file = write("m.csv", polls(f"time,{header}", str(value)))
    with pytest.raises(InputError, match=f"--meter-unit {unit} "):
        audit(log, NODES, meter=file)
    assert audit(log, NODES, meter=file, meter_unit=unit).meter.unexplained_kwh == close(0)
