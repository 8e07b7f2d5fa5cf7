"""Public outage traces, against a plain reading of the same files."""

import csv
import gzip
from datetime import UTC, datetime

import pytest

from tests.support.helpers import at, close, pluck, read_history
from tests.support.helpers import csv as table
from wattback import InputError

LANL = "System,nodes,procsinnode,nodenumz,node prod,node decom,Prob Started,Prob Fixed,Hardware\n"
FTA = (
    "# event_id component_id node_id platform_id node_name event_type event_start_time "
    "event_stop_time event_end_reason\n"
)


def utc_us(*date):
    return datetime(*date, tzinfo=UTC).timestamp() * 1e6


def down_s(history):
    return sum(row["end_us"] - row["start_us"] for row in history.outages) / 1e6


def lines_of(folder, pattern):
    with gzip.open(next(folder.glob(pattern)), "rt") as file:
        return file.read().splitlines()


def test_lanl_dates_lives_and_nodes_that_never_failed(read):
    history = read(
        LANL
        + "2,3,4,1,Nov-96,5-Apr,2/3/2001 1:00,2/3/2001 2:00,Disk\n"
        + "7,1,8,0,before tracking,current,2/3/2001 1:00,2/3/2001 2:00,\n"
    )
    assert pluck(history.outages, "node", "start_us", "reason") == [
        ("2.001", utc_us(2001, 2, 3, 1), "Hardware: Disk"),
        ("7.000", utc_us(2001, 2, 3, 1), None),
    ]
    assert pluck(history.nodes, "node", "cpus", "joined_us", "left_us") == [
        *((f"2.00{n}", 4, utc_us(1996, 11, 1), utc_us(2005, 5, 1)) for n in range(3)),
        ("7.000", 8, None, None),
    ]


def test_fta_takes_a_cause_from_the_interval_before(read):
    history = read(FTA + "0 0 5 3 10.000 1 100 200 4022\n1\t0 5 3 10.000 0 200 260 NULL\n")
    assert pluck(history.outages, "node", "end_us", "reason") == [("10.000", 260e6, "4022")]
    assert pluck(history.nodes, "joined_us", "left_us") == [(100e6, 260e6)]


def test_fta_nodes_that_share_a_name_stay_apart(read):
    history = read(FTA + "0 0 5 3 9.100 0 1 2 NULL\n0 0 6 3 9.100 0 1 2 NULL\n")
    assert pluck(history.outages, "node") == ["9.100_3_5", "9.100_3_6"]


def test_avt_counts_only_the_gaps_between_sessions(read):
    history = read("# up\na 3 10 20 50 60 60 70\nb 1 0 100\nc 2 30 40 10 20\nd 2 1 2\n")
    assert pluck(history.outages, "node", "start_us", "end_us") == [("a", 20e6, 50e6)]
    assert pluck(history.nodes, "joined_us", "left_us") == [(10e6, 70e6), (0, 100e6)]
    assert pluck(history.problems, "line", "action") == [(4, "rejected"), (5, "rejected")]
    with pytest.raises(InputError, match="line 3: the file is truncated"):
        read("a 1 0 9\nb 1 0 9\nc 2 0 9 1")


def test_a_trace_given_as_outages_strikes_jobs(audit):
    log = table("start end cpus nodes state", (at(0), at(1), 4, "n1", "FAILED"))
    start_s = int(utc_us(2026, 3, 2) / 1e6)
    outages = f"{FTA}0 0 1 1 n1 0 {start_s + 3000} {start_s + 4000} NULL\n"
    assert audit(log, outages=outages, timezone="UTC").lines["node_failure"].attempts == 1


def test_lanl(data, tmp_path):
    folder = data / "outages/lanl-failures"
    history = read_history([folder], tmp_path)
    rows = [row for row in csv.DictReader(lines_of(folder, "*.csv.gz")) if row["nodenumz"]]

    def time(text):
        return datetime.strptime(text, "%m/%d/%Y %H:%M")

    spans = {
        (row["System"], row["nodenumz"], time(row["Prob Started"]), time(row["Prob Fixed"]))
        for row in rows
    }
    assert down_s(history) == close(sum((end - start).total_seconds() for *_, start, end in spans))
    assert len(history.nodes) == sum({row["System"]: int(row["nodes"]) for row in rows}.values())
    actions = pluck(history.problems, "action")
    assert (history.rows, actions.count("rejected")) == (23_739, 126)
    assert len(history.outages) == len(spans) == 23_739 - 126 - actions.count("duplicate")


def test_fta(data, tmp_path):
    folder = data / "outages/fta-lanl05"
    history = read_history([folder], tmp_path)
    rows = map(str.split, lines_of(folder, "*.gz")[1:])
    assert down_s(history) == close(sum(int(r[7]) - int(r[6]) for r in rows if r[5] == "0"))
    assert (history.rows, len(history.outages), len(history.nodes)) == (43_325, 23_451, 3_577)


def test_skype(data, tmp_path):
    folder = data / "outages/skype-availability"
    history = read_history([folder], tmp_path)
    nodes = [list(map(int, line.split()[2:])) for line in lines_of(folder, "*.gz")]
    assert down_s(history) == close(sum(sum(t[2::2]) - sum(t[1:-1:2]) for t in nodes))
    assert (len(history.outages), len(history.nodes)) == (29_217 - 2_081, 2_081)
