"""Times without a zone: given one later, and never put beside exact times without it."""

from datetime import datetime

import pytest

import wattback
from tests.support.helpers import at, csv, table, us
from tests.support.stored import imported, opened, rows

BERLIN = "Europe/Berlin"
HEADER = "JobID State Start End NCPUS NodeList"
LOCAL = table(HEADER, (1, "FAILED", at(2), at(4), 4, "n1"))
EPOCHS = table(HEADER, (2, "FAILED", us(2) // 10**6, us(4) // 10**6, 4, "n2"))
EVENTS = table("NodeName TimeStart TimeEnd State Reason", ("n2", at(5), at(6), "DOWN", "x"))


def utc(text):
    return round(datetime.fromisoformat(f"{text}Z").timestamp() * 1e6)


def test_a_zone_named_later_moves_the_stored_times(tmp_path, write):
    log = write("log.txt", LOCAL)
    store = imported(tmp_path, log, write("events.txt", EVENTS))
    history = opened(store, timezone=BERLIN)
    assert rows(history, "attempts", "start_us", "end_us") == [(us(1), us(3))]
    assert rows(history, "outages", "start_us", "end_us") == [(us(4), us(5))]
    assert [(e.since_us, e.until_us) for e in history.origin.exports] == [(us(1), us(3))]
    assert wattback.import_history(log, output=store, timezone=BERLIN).attempts == 1
    # From now on the store knows its zone.
    assert wattback.import_history(log, output=store).attempts == 1
    with pytest.raises(wattback.InputError, match="read in Europe/Berlin"):
        wattback.import_history(log, output=store, timezone="Asia/Tokyo")
    assert rows(opened(store, timezone="Asia/Tokyo"), "attempts", "start_us") == [(us(1),)]


@pytest.mark.parametrize(
    ("start", "end", "elapsed_s", "start_utc", "run_s"),
    [
        ("2026-03-29T01:00:00", "2026-03-29T04:00:00", "", "2026-03-29T00:00", 7200),
        ("2026-03-29T01:00:00", "2026-03-29T04:00:00", 7200, "2026-03-29T00:00", 7200),
        ("2026-10-25T01:00:00", "2026-10-25T04:00:00", "", "2026-10-24T23:00", 14400),
        ("2026-10-25T01:00:00", "2026-10-25T04:00:00", 14400, "2026-10-24T23:00", 14400),
        ("2026-10-25T02:30:00", "2026-10-25T02:10:00", 2400, "2026-10-25T00:30", 2400),
        ("2026-10-25T01:30:00", "2026-10-25T02:20:00", 3000, "2026-10-24T23:30", 3000),
    ],
)
def test_a_stored_run_across_a_clock_change(
    tmp_path, write, start, end, elapsed_s, start_utc, run_s
):
    log = write(
        "log.txt", table(f"{HEADER} ElapsedRaw", (1, "FAILED", start, end, 4, "n1", elapsed_s))
    )
    history = opened(imported(tmp_path, log), timezone=BERLIN)
    assert rows(history, "attempts", "start_us", "end_us", "run_s") == [
        (utc(start_utc), utc(start_utc) + run_s * 10**6, run_s)
    ]


@pytest.mark.parametrize("times", [(us(2) // 10**6, us(4) // 10**6), (f"{at(2)}Z", f"{at(4)}Z")])
def test_exact_times_never_move(tmp_path, write, times):
    store = imported(tmp_path, write("log.csv", csv("start end cpus", (*times, 1))))
    assert rows(opened(store, timezone=BERLIN), "attempts", "start_us") == [(us(2),)]


@pytest.mark.parametrize(
    "logs",
    [
        (EPOCHS, EVENTS),
        (EPOCHS + LOCAL.split("\n", 1)[1],),
        (EPOCHS, csv("node start end", ("n1", "02.03.2026 05:00", "02.03.2026 06:00"))),
        (LOCAL, csv("node start end", ("n1", f"{at(5)}+01:00", f"{at(6)}+01:00"))),
    ],
)
def test_zoneless_times_beside_exact_ones_need_a_zone(read, logs):
    with pytest.raises(wattback.InputError, match=r"have no zone.*--timezone"):
        read(*logs)
    assert read(*logs, timezone=BERLIN).origin.times == "fixed"


@pytest.mark.parametrize("logs", [(EPOCHS, EVENTS), (EVENTS, EPOCHS)])
def test_so_do_imports_of_each(tmp_path, write, logs):
    store, second = imported(tmp_path, write("a.txt", logs[0])), write("b.txt", logs[1])
    with pytest.raises(wattback.InputError, match=r"have no zone.*--timezone"):
        wattback.import_history(second, output=store)
    wattback.import_history(second, output=store, timezone=BERLIN)
    history = opened(store)
    assert rows(history, "attempts", "end_us") == rows(history, "outages", "start_us") == [(us(4),)]
