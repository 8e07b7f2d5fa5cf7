"""A column is read the quick way if it can be, and one odd value sends it the careful way."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from wattback.core.database import connect
from wattback.readers.tables import values
from wattback.readers.tables.columns import Column
from wattback.readers.tables.spelling import Spelling


def read(texts, kind, zone="UTC"):
    chunks = pa.chunked_array([texts[:1], texts[1:]], pa.string())
    with connect() as db:
        found = values.read(chunks, Column("x", kind), Spelling(zone), db)
    return found.values.to_pylist(), np.flatnonzero(found.unreadable).tolist()


@pytest.mark.parametrize("odd", [[], ["soon"]], ids=["quick", "careful"])
@pytest.mark.parametrize(
    ("zone", "changes"),
    [
        ("UTC", "2026-03-29"),
        ("Europe/Berlin", "2026-03-29 2026-10-25"),
        ("Australia/Lord_Howe", "2026-04-05 2026-10-04"),  # whose clocks move by half an hour
        ("America/St_Johns", "2010-03-14 2010-11-07"),  # which changed them at 00:01
    ],
)
def test_times_around_a_clock_change_agree_with_zoneinfo(zone, changes, odd):
    seconds = np.random.default_rng(1).integers(-2 * 3600, 5 * 3600, 500).tolist()
    days = map(datetime.fromisoformat, changes.split())
    times = [day + timedelta(seconds=s) for day in days for s in seconds]
    # A repeated time is the second one, and a skipped time is read by the clock before the change.
    expected = [
        round(max(t.replace(tzinfo=ZoneInfo(zone), fold=fold).timestamp() for fold in (0, 1)) * 1e6)
        for t in times
    ]
    found, unreadable = read(["Unknown", "", *(t.isoformat() for t in times), *odd], "time", zone)
    assert found == [None, None, *expected, *[None] * len(odd)]
    assert unreadable == [len(times) + 2] * len(odd)


def test_a_time_out_of_range_is_unreadable_although_it_is_spelt_as_usual():
    texts = ["1970-01-02T00:00:00", "1969-12-31T23:59:59", "2300-01-01T00:00:00"]
    assert read(texts, "time") == ([86_400_000_000, None, None], [1, 2])


def test_each_row_of_a_repeated_odd_value_is_found():
    assert read(["4", "four", None, "4", "four", "n/a"], "number") == (
        [4, None, None, 4, None, None],
        [1, 4],
    )
    assert read([None, None], "duration") == ([None, None], [])
