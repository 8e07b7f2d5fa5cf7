"""Meters whose energy is a running total."""

import pytest

from tests.support.helpers import at, close, csv, us
from wattback import InputError
from wattback.readers.intake import ReadOptions
from wattback.readers.series.meters import read_meters
from wattback.readers.series.parsing import Choices

RISING = list(range(500, 550, 2))


@pytest.fixture
def meters(write, tmp_path):
    def run(header, values, unit=None):
        file = write("m.csv", csv(header, *((at(hour), v) for hour, v in enumerate(values))))
        return read_meters(str(file), Choices(unit=unit), ReadOptions(), tmp_path)

    return run


@pytest.mark.parametrize(
    ("header", "values", "unit", "hours"),
    [
        ("time kwh", RISING, None, 24),
        ("time cumulative_kwh", [0, 2, 4], None, 2),
        ("time reading", [7000, 9000], "Wh counter", 1),
        ("time kwh", [*RISING[:5], "", 0, 0, *RISING[8:]], None, 24),
        ("time kwh", [*RISING, 1, 3, 5], None, 25),
        ("time kwh_counter", [500, 502, 77, 506, 508], None, 2),
        ("time kwh_counter", [500, 502, 520, 506, 508], None, 2),
        ("time kwh", [0, *RISING], None, 24),
        ("time kwh", [*RISING[:9], 999_999, *RISING[10:]], None, 22),
    ],
    ids=[
        "shape",
        "header",
        "option",
        "failed polls",
        "restart",
        "dip",
        "peak",
        "first poll",
        "leap",
    ],
)
def test_a_counter_gives_its_rises(meters, header, values, unit, hours):
    [gauge] = meters(header, values, unit).gauges
    assert list(gauge.watts) == close([2000] * len(gauge.watts))
    assert (gauge.end_us - gauge.start_us).sum() == us(hours) - us(0)


@pytest.mark.parametrize(
    ("values", "unit", "doubts"),
    [(RISING, "kWh a period", 0), ([500, 502, 504], None, 1), ([5, 6, 5, 6], None, 0)],
)
def test_other_energy_is_each_periods(meters, values, unit, doubts):
    found = meters("time kwh", values, unit)
    assert list(found.gauges[0].watts) == close([1000 * kwh for kwh in values])
    assert len(found.warnings) == doubts


def test_a_header_is_not_believed_against_the_readings(meters):
    found = meters("time counter_1_kwh", [5, 6, 5, 6, 5, 6, 5])
    assert list(found.gauges[0].watts[:2]) == close([5000, 6000]) and found.warnings
    with pytest.raises(InputError, match="names a period, but keeps rising"):
        meters("time kwh_at_end_of_interval", RISING)


def test_a_counter_with_starts_and_ends_is_refused(write, tmp_path):
    rows = ((at(hour), at(hour + 1), kwh) for hour, kwh in enumerate(RISING))
    file = write("m.csv", csv("start end kwh_counter", *rows))
    with pytest.raises(InputError, match="one time for each reading"):
        read_meters(str(file), Choices(), ReadOptions(), tmp_path)
