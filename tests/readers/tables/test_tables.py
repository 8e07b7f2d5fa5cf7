"""Tables as people save and type them."""

import bz2
import gzip
import lzma
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.helpers import START, at, csv, pluck, read_history, us
from wattback import InputError
from wattback.readers import source

CLEAN = csv(
    "job start end cpus memory_gb state",
    (1, at(0), at(1.5), 4, 1.5, "FAILED"),
    (2, at(300), at(301), 1024, 2, "COMPLETED"),
)
FACTS = [
    ("1", us(0), us(1.5), 4, 1.5 * 2**30, "failed"),
    ("2", us(300), us(301), 1024, 2**31, "completed"),
]


def facts(history):
    return pluck(history.attempts, "job", "start_us", "end_us", "cpus", "memory_bytes", "outcome")


def dated(spell):
    text = CLEAN
    for hours in (0, 1.5, 300, 301):
        text = text.replace(at(hours), spell(START + timedelta(hours=hours)))
    return text


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


FORMS = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac, no last line break": CLEAN.replace("\n", "\r").strip(),
    "title": "sep=,\nJobs by user and state, March\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "header in words": CLEAN.replace("job,start", "Job ID , START").replace(
        "memory_gb", "Memory (GB)"
    ),
    "german": CLEAN.replace(",", ";").replace("1.5", "1,5").replace("1024", "1.024"),
    "thousands": CLEAN.replace("1024", '"1,024"'),
    "tabs": CLEAN.replace(",", "\t"),
    "long separator": CLEAN.replace(",", "^|^"),
    "aligned": CLEAN.replace(",", "   "),
    "quoted and spaced": each_line(lambda line: ", ".join(f'"{v}"' for v in line.split(","))),
    "closing separator": each_line(lambda line: line + ","),
    "reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "floats": CLEAN.replace("\n1,", "\n1.0,").replace(",4,", ",4.0,").replace("1024", "1.024e3"),
    "day first": dated(lambda t: f"{t:%d/%m/%Y %H:%M}"),
    "month first": dated(lambda t: f"{t.month}/{t.day}/{t:%y %I:%M:%S %p}"),
    "dots": dated(lambda t: f"{t:%d.%m.%Y %H:%M}"),
    "month name": dated(lambda t: f"{t:%d %b %Y %H:%M:%S}"),
    "serial": dated(lambda t: f"{t.timestamp() / 86400 + 25569:.8f}"),
    "epoch": dated(lambda t: f"{t.timestamp():.1f}"),
    "offset": dated(lambda t: f"{t + timedelta(hours=2):%Y-%m-%dT%H:%M}+02:00"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_as_the_clean_one(read, form):
    history = read(FORMS[form])
    assert (facts(history), history.rows, history.problems) == (FACTS, 2, [])


def test_parquet_with_native_types(tmp_path):
    times = pa.array([START, START + timedelta(hours=300)], pa.timestamp("ns", "Asia/Tokyo"))
    runs = pa.array([timedelta(hours=1.5), timedelta(hours=1)])
    columns = {
        "job": [1, 2],
        "begin": times,
        "run_s": runs,
        "cpus": [4, 1024],
        "memory_gb": [1.5, 2],
    }
    pq.write_table(
        pa.table(columns | {"state": ["failed", "completed"], "nodes": [["a", "b"], None]}),
        tmp_path / "t",
    )
    history = read_history([tmp_path / "t"], tmp_path, columns="start=begin")
    assert (facts(history), pluck(history.attempts, "nodes")) == (FACTS, [["a", "b"], None])


def test_columns_name_a_file_with_no_header(read):
    assert (
        facts(read(CLEAN.partition("\n")[2], columns="job,start,end,cpus,memory_gb,state")) == FACTS
    )


def test_submit_wait_and_run(read):
    attempts = read(csv("submit wait_s run_s gpus", (at(0), 1800, 3600, 2))).attempts
    assert pluck(attempts, "start_us", "end_us", "cpus") == [(us(0.5), us(1.5), None)]


def test_ambiguous_spellings_are_asked_about(read):
    dates = csv("start end cpus", ("02/03/2026 00:00", "02/03/2026 01:00", 1))
    with pytest.raises(InputError, match=r"line 2: '02/03/2026 00:00'.*--dates dmy"):
        read(dates)
    assert pluck(read(dates, dates="dmy").attempts, "start_us") == [us(0)]
    numbers = f"start;end;cpus\n{at(0)};{at(1)};1.024\n"
    with pytest.raises(InputError, match=r"line 2: '1.024'.*--decimal"):
        read(numbers)
    assert pluck(read(numbers, decimal=",").attempts, "cpus") == [1024]


def test_odd_rows_are_counted_with_their_lines_across_blocks(read, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 50)
    good = (at(0), at(1), 1, 1, "a")
    rows = [
        good,
        (at(1), at(0), 1, 1, "a"),
        ("soon", at(1), 1, 1, "a"),
        (at(0), at(1), -1, 1, "a"),
        (at(0), at(1), "inf", 1, "a"),
        (at(0), at(1), 1, "#REF!", "a"),
        (at(0), at(1)),
        (at(0), at(1), 1, 1, '"two\nlines"'),
        (at(0), at(1), "", 1, "a"),
        ("", "", 12, 8, "Total"),
        good,
    ]
    history = read(csv("start end cpus memory_gb name", *rows))
    assert pluck(history.problems, "line", "action") == [
        (3, "rejected"),
        (4, "rejected"),
        (5, "rejected"),
        (6, "rejected"),
        (7, "repaired"),
        (8, "rejected"),
        (11, "rejected"),
        (12, "rejected"),
    ]
    assert (history.rows, len(history.attempts)) == (11, 4)


UNREADABLE = {
    "the file is empty": "\n",
    "line 3: the file is truncated": CLEAN[:-25],
    "compressed file is truncated": gzip.compress(CLEAN.encode() * 50)[:-30],
    "cannot be read: it is damaged": gzip.compress(CLEAN.encode())[:12] + bytes(range(200)),
    "Parquet file is truncated": b"PAR1\x15\x00",
    "not UTF-8 text": CLEAN.encode("utf-16"),
    "not a log that we know": "Dear colleague,\nthe log follows.\n",
    "missing columns: cpus or gpus": csv("start end user", (at(0), at(1), "a")),
    "--columns node_count=nodes": csv("start end nodes", (at(0), at(1), 4)),
    "line 2: start is not a time .* no other row": csv("start end cpus", ("x", "y", 1)),
    "line 4: longer than 1,048,576 bytes": CLEAN + "x" * 3_000_000 + "\n",
}


@pytest.mark.parametrize("message", UNREADABLE)
def test_an_unreadable_file_names_its_cause(read, message):
    with pytest.raises(InputError, match=f"log0.txt.*{message}"):
        read(UNREADABLE[message])


def test_dates_without_separators(read):
    assert pluck(
        read(csv("start end cpus", (20260302, 20260303, 1))).attempts, "start_us", "end_us"
    ) == [(us(0), us(24))]


def test_overlapping_tables_count_once_without_ids_or_states(read):
    same, other = (at(0), at(1), 1), (at(1), at(2), 1)
    assert (
        len(read(csv("start end cpus", same, same), csv("start end cpus", same, other)).attempts)
        == 3
    )
    header = "job start end cpus"
    assert pluck(
        read(csv(header, (1, at(0), "", 1)), csv(header, (1, *same))).attempts, "end_us"
    ) == [us(1)]


def test_a_day_number_of_ten_characters_is_no_epoch(read):
    history = read(csv("start end cpus", ("46083.0625", "46083.125", 1)))
    assert pluck(history.attempts, "start_us", "end_us") == [(us(1.5), us(3))]


def test_files_saved_on_windows_and_joined_lose_no_row(read):
    days = (csv("start end cpus", (at(hour), at(hour + 1), 4)) for hour in (0, 24))
    history = read(b"".join(text.encode("utf-8-sig") for text in days))
    assert len(history.attempts) == 2
    assert "rejected" not in pluck(history.problems, "action")


def test_a_row_of_totals_does_not_count_the_energy_again(read):
    rows = [(1, "COMPLETED", at(0), at(1), 4, 720_000), ("Total", "", "", "", 4, 720_000)]
    history = read(csv("JobID State Start End AllocCPUS ConsumedEnergyRaw", *rows))
    assert pluck(history.attempts, "energy_j") == [720_000]
    assert pluck(history.problems, "line", "action") == [(3, "rejected")]
