"""Prices and carbon in the layouts of exchanges and grid operators, and in the wrong unit."""

import pytest

from tests.support.helpers import close, us
from wattback import InputError
from wattback.commands import options
from wattback.energy.tariff import filled
from wattback.readers.intake import ReadOptions
from wattback.readers.series.parsing import Choices


@pytest.fixture
def steps(write, tmp_path):
    def run(text, what="price", **choices):
        file = write("rates.csv", text.replace(" // ", "\n") + "\n")
        return options.rate(what, file, Choices(**choices), ReadOptions(), tmp_path)

    return run


def hours(times_us):
    """Hours after midnight UTC on 2 March 2026."""
    return [(time - us(0)) / 3.6e9 for time in times_us]


def two_rows(header, first=30, second=50):
    return f"{header} // 2026-03-02T00:00Z,{first} // 2026-03-02T01:00Z,{second}"


# Each has 0.03 and then 0.05 a kWh, from the hour given, for periods of the length given.
PRICES = {
    "unknown header": (two_rows("applies,Spot (EUR/MWh)"), {}, 0, 1),
    "day numbers": ("applies,EUR/MWh // 46083.25,30 // 46083.5,50", {"time": "applies"}, 6, 6),
    "day numbers and clocks": ("date,time,EUR/MWh // 46083,01:00,30 // 46083,02:00,50", {}, 1, 1),
    "compact dates": ("date,hour,EUR/MWh // 20260302,0,30 // 20260302,1,50", {}, 0, 1),
    "nameless index": (two_rows(",Spot (EUR/MWh)"), {}, 0, 1),
    "title and no header": (two_rows("Prices in EUR/MWh"), {}, 0, 1),
    "notes above": (two_rows("Site,Kiel // Date,2026-03-09 //  // when,EUR/MWh"), {}, 0, 1),
    "row of units": (two_rows("time,spot // ,EUR/MWh"), {}, 0, 1),
    "units in cells": (two_rows("time,price", "30 EUR/MWh", "5 ct/kWh"), {}, 0, 1),
    "currency in cells": (two_rows("time,$/MWh", "$30.00", "$50.00"), {}, 0, 1),
    "column of units": (two_rows("time,price,unit", "3,p/kWh", "5,p/kWh"), {}, 0, 1),
    "ends only": (two_rows("Interval Ending,$/MWh"), {}, -1, 1),
    "ends by option": (two_rows("time,$/MWh"), {"time": "end=time"}, -1, 1),
    "zone by option": (
        "time,$/MWh // 2026-03-02 00:00,30 // 2026-03-02 01:00,50",
        {"time": "zone=Asia/Tokyo"},
        -9,
        1,
    ),
    "offset in header": (
        "Time (UTC+2),$/MWh // 2026-03-02 00:00,30 // 2026-03-02 01:00,50",
        {},
        -2,
        1,
    ),
    "day runs on": (
        "time,$/MWh // 01/03/2026 22:00,30 // 01/03/2026 23:00,50 // 02/03/2026 00:00,",
        {},
        -2,
        1,
    ),
    "hour from 0": ("day,hour,EUR/MWh // 2026-03-02,0,30 // 2026-03-02,1,50", {}, 0, 1),
    "hour to 24": ("date,hour,EUR/MWh // 2026-03-02,23,30 // 2026-03-02,24,50", {}, 22, 1),
    "hour ranges": (
        "Date;Hours;EUR/MWh // 02.03.2026;22 - 23;30 // 02.03.2026;23 - 00;50",
        {},
        22,
        1,
    ),
    "date and clock": (
        "Date,Time,EUR/MWh // 2026-03-02,00:30,50 // 2026-03-02,00:00,30",
        {},
        0,
        0.5,
    ),
    "half hours": (
        "SettlementDate,SettlementPeriod,GBP/MWh // 2026-03-02,3,30 // 2026-03-02,4,50",
        {},
        1,
        0.5,
    ),
    "Agile": (
        "Period from,Period to,Agile Import price (p/kWh),Agile Export price (p/kWh) // "
        "02/03/2026 05:00,02/03/2026 05:30,3,1 // 02/03/2026 05:30,02/03/2026 06:00,5,2",
        {},
        5,
        0.5,
    ),
    "CAISO": (
        "INTERVALSTARTTIME_GMT,INTERVALENDTIME_GMT,OPR_DT,OPR_HR,NODE,LMP_TYPE,MW // "
        + " // ".join(
            f"2026-03-02T0{h}:00:00-00:00,2026-03-02T0{h + 1}:00:00-00:00,"
            f"2026-03-01,{17 + h},X,{row}"
            for h, row in ((1, "LMP,50"), (0, "MCC,2"), (0, "LMP,30"), (1, "MCC,-1"))
        ),
        {},
        0,
        1,
    ),
    "ERCOT day-ahead": (
        "DeliveryDate,HourEnding,SettlementPoint,SettlementPointPrice,DSTFlag // "
        "03/02/2026,23:00,HB_WEST,30,N // 03/02/2026,23:00,HB_NORTH,9,N // "
        "03/02/2026,24:00,HB_WEST,50,N // 03/02/2026,24:00,HB_NORTH,9,N",
        {"column": "hb_west"},
        28,
        1,
    ),
    "ERCOT real-time": (
        "DeliveryDate,DeliveryHour,DeliveryInterval,SettlementPointName,SettlementPointPrice // "
        "03/02/2026,1,4,HB_WEST,30 // 03/02/2026,2,1,HB_WEST,50",
        {},
        6.75,
        0.25,
    ),
    "PJM": (
        "datetime_beginning_utc,datetime_beginning_ept,pnode_name,system_energy_price_da,"
        "total_lmp_da,row_is_current // 3/2/2026 5:00:00 AM,3/2/2026 12:00:00 AM,RTO,1,30,True // "
        "3/2/2026 6:00:00 AM,3/2/2026 1:00:00 AM,RTO,1,77,False // "
        "3/2/2026 6:00:00 AM,3/2/2026 1:00:00 AM,RTO,1,50,True",
        {},
        5,
        1,
    ),
    "Nord Pool": (
        "Delivery Start (CET);Delivery End (CET);SE3 Price (EUR);SE4 Price (EUR) // "
        "02.03.2026 00:00:00;02.03.2026 01:00:00;1;30 // "
        "02.03.2026 01:00:00;02.03.2026 02:00:00;2;50",
        {"column": "SE4"},
        -1,
        1,
    ),
    "AEMO": (
        "REGION,SETTLEMENTDATE,TOTALDEMAND,RRP,PERIODTYPE // "
        "SA1,2026/03/02 10:30:00,1400,30,TRADE // SA1,2026/03/02 11:00:00,1300,50,TRADE",
        {},
        0,
        0.5,
    ),
    "column and area": (
        "HourUTC,HourDK,Market,SpotDKK,SpotEUR // "
        + " // ".join(
            f"2026-03-02 0{h}:00,2026-03-02 0{h + 1}:00,{area},400,{price}"
            for h, area, price in ((1, "DK1", 9), (1, "DK2", 50), (0, "DK1", 9), (0, "DK2", 30))
        ),
        {"column": "SpotEUR,DK2", "unit": "MWh"},
        0,
        1,
    ),
    "a wrong header overruled": (two_rows("time,EUR/kWh"), {"unit": "MWh"}, 0, 1),
}


@pytest.mark.parametrize(("text", "choices", "first", "length"), PRICES.values(), ids=PRICES)
def test_layouts_of_prices(steps, text, choices, first, length):
    found = steps(text, **choices)
    assert list(found.values) == close([0.03, 0.05])
    assert hours(found.start_us) == close([first, first + length])
    assert hours(found.end_us) == close([first + length, first + 2 * length])
    assert not any("odd row" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("day", "numbers", "first"),
    [
        ("2026-10-25", [1, 2, 3, 3, *range(4, 25)], -2),
        ("2026-10-25", range(1, 26), -2),
        ("2026-03-29", [1, 2, *range(4, 25)], -1),
        ("2026-03-29", range(1, 24), -1),
    ],
)
def test_numbered_hours_when_the_clocks_change(steps, day, numbers, first):
    rows = (f"{day},{number},{n + 1}" for n, number in enumerate(numbers))
    found = steps(" // ".join(["date,hour ending,ct/kWh", *rows]), time="zone=Europe/Berlin")
    midnight = 24 * {"2026-10-25": 237, "2026-03-29": 27}[day]
    assert hours(found.start_us) == [midnight + first + n for n in range(len(numbers))]
    assert list(found.values) == close([(n + 1) / 100 for n in range(len(numbers))])


def test_carbon_takes_the_actual_value_and_keeps_its_forecast_apart(steps):
    text = (
        "date,from,to,forecast,actual // 2026-03-02,22:00,23:00,9,80 // 2026-03-02,23:00,00:00,9,90"
    )
    found = steps(text, "carbon")
    assert (list(found.values), hours(found.end_us)) == ([80, 90], [23, 24])
    assert (found.forecast.values.tolist(), found.warnings) == ([9, 9], ())
    pounds = steps(two_rows("point_time,MOER (lb/MWh)", 500, 1000), "carbon")
    assert list(pounds.values) == close([226.796185, 453.59237])


@pytest.mark.parametrize(
    ("header", "cells", "forecast", "warning"),
    [
        ("forecast (kg/kWh)", (0.42, 0.31), [420, 310], None),
        ("forecast", (420, "about 310"), [420], "line 3: forecast is not a number"),
        ("forecast", (0.42, 0.31), None, "typically 0.365 g/kWh, and its carbon 350"),
        ("forecast", (420, -1), None, "line 3: carbon cannot be negative"),
    ],
)
def test_a_forecast_is_read_rightly_or_a_warning_says_why(steps, header, cells, forecast, warning):
    rows = (f"2026-03-02T0{h}:00Z,{400 - 100 * h},{cell}" for h, cell in enumerate(cells))
    found = steps(" // ".join([f"time,actual,{header}", *rows]), "carbon")
    assert list(found.values) == [400, 300]
    assert list(found.forecast.values) == close(forecast) if forecast else found.forecast is None
    assert [warning in each for each in found.warnings] == ([True] if warning else [])


def test_a_conflict_matters_only_in_the_period(steps):
    rows = ((0, 1), (1, 1), (1, 2), (2, 3), (3, 4))
    found = steps(" // ".join(["time,value", *(f"2026-03-02T0{h}:00Z,{v}" for h, v in rows)]))
    assert list(filled(found, us(2), us(4)).values) == [3, 4]
    with pytest.raises(InputError, match="lines 3 and 4: two values"):
        filled(found, us(1.5), us(4))


@pytest.mark.parametrize(
    ("text", "what", "message"),
    [
        (two_rows("time,value"), "price", "far too high.*--price-unit MWh"),
        (two_rows("time,EUR/kWh"), "price", "far too high.*--price-unit MWh"),
        (two_rows("time,EUR/MWh", 0.2, 0.3), "price", "far too low.*--price-unit kWh"),
        (two_rows("time,value", 0.2, 0.3), "carbon", "far too low.*--carbon-unit kg/kWh"),
        (two_rows("time,g/kWh", 2e5, 3e5), "carbon", "far too high.*--carbon-unit g/MWh"),
        (two_rows("point_time,MOER"), "carbon", "names no unit"),
        (two_rows("time,EUR/MWh") + " // time,ct/kWh", "price", "line 4: another header"),
        ("date,hour,value // 2026-03-02,1,1 // 2026-03-02,2,1", "price", "start=hour or end=hour"),
        ("a,b,value // 2026-03-02,2026-03-01,1", "price", "--price-time with one of: a; b"),
        ("Time (EST),value // 2026-03-02,1", "price", "--price-time zone="),
    ],
)
def test_what_a_file_cannot_tell_is_asked(steps, text, what, message):
    with pytest.raises(InputError, match=message):
        steps(text, what)


@pytest.mark.parametrize(
    ("what", "number", "unit", "per_kwh"),
    [("price", 250, "MWh", 0.25), ("price", 250, "kWh", 250), ("carbon", 0.4, "kg/kWh", 400)],
)
def test_a_number_far_from_any_real_one_needs_its_unit(tmp_path, what, number, unit, per_kwh):
    with pytest.raises(InputError, match=f"--{what}-unit {unit}"):
        options.rate(what, number, Choices(), ReadOptions(), tmp_path)
    assert options.rate(what, number, Choices(unit=unit), ReadOptions(), tmp_path) == close(per_kwh)
