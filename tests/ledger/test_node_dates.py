"""Nodes' dates from successive inventories, and absurd dates in outages."""

import pytest

import wattback
from tests.support.helpers import at, close, csv, pluck, table, us
from tests.support.stored import imported, opened, rows


@pytest.fixture
def week(write):
    """Write a week's jobs, one a day on each of the `busy` nodes, and its inventory."""

    def files(number, busy, listed, *more_jobs):
        days = range(7 * number, 7 * number + 7)
        jobs = [
            (f"{day}{node[1]}", "COMPLETED", at(24 * day), at(24 * day + 24), 4, node)
            for day in days
            for node in busy
        ]
        log = table("JobID State Start End NCPUS NodeList", *jobs, *more_jobs)
        inventory = "".join(f"NodeName={node} CPUTot=4 State=IDLE\n" for node in listed)
        name = f"{number}-{listed[0]}"
        return [write(f"jobs{name}.txt", log), write(f"nodes{name}.txt", inventory)]

    return files


def dates(source):
    found = rows(opened(source), "nodes", "node", "joined_us", "left_us")
    return {node: (joined_us, left_us) for node, joined_us, left_us in found}


@pytest.mark.parametrize("order", [1, -1])
def test_replaced_nodes_are_priced_between_their_dates(tmp_path, week, write, order):
    weeks = [week(0, ["n1"], ["n1", "n2"]), week(1, ["n3"], ["n3"])]
    store = imported(tmp_path, *weeks[::order])
    assert dates(store) == {"n1": (None, us(168)), "n2": (None, us(168)), "n3": (us(168), None)}
    cluster = write("c.toml", '[[nodes]]\nnames = "n[1-3]"\ncpus = 4\nwatts = [100, 300]\n')
    assert wattback.audit(store, cluster=cluster).total_kwh == close(168 * (0.3 + 0.1 + 0.3))


def test_a_node_stays_while_it_runs_jobs_and_may_come_back(tmp_path, week):
    late_job = (999, "COMPLETED", at(200), at(210), 4, "n2")
    store = imported(tmp_path, week(0, ["n1"], ["n1", "n2"]), week(1, ["n1"], ["n1"], late_job))
    assert dates(store)["n2"] == (None, us(210))
    wattback.import_history(week(2, ["n1"], ["n1", "n2"]), output=store)
    assert dates(store)["n2"] == (None, None)


def test_inventories_of_parts_of_a_cluster_date_nothing(tmp_path, week):
    first = week(0, ["n1", "n3"], ["n1", "n2", "n3", "n4"])
    parts = week(1, ["n1", "n3"], ["n1", "n2"]), week(1, ["n1", "n3"], ["n3", "n4"])
    for later in ([parts[0]], [[*parts[0], parts[1][1]]], parts):
        assert set(dates(imported(tmp_path, first, *later)).values()) == {(None, None)}


@pytest.mark.parametrize("end", ["2106-02-07T06:28:15", "9999-12-31T23:59:59", "2099-01-01"])
def test_an_outage_that_ends_decades_ahead_is_still_open(read, end):
    history = read(csv("node start end", ("n1", at(1), end), ("n2", at(1), at(2))))
    assert pluck(history.outages, "end_us") == [None, us(2)]
    assert pluck(history.problems, "line", "action") == [(2, "repaired")]


def test_an_unlimited_reservation_is_still_open(read):
    header = "Name TimeStart TimeEnd NodeName Flags"
    history = read(table(header, ("r", at(1), at(1 + 365 * 24), "n1", "MAINT")))
    assert (pluck(history.outages, "end_us"), len(history.problems)) == ([None], 1)


def test_an_outage_from_1970_is_set_aside_unless_the_trace_counts_from_zero(read):
    history = read(
        csv("node start end", ("n1", "1970-01-01T01:00:00", at(2)), ("n2", at(1), at(2)))
    )
    assert pluck(history.outages, "node") == ["n2"]
    assert pluck(history.problems, "action") == ["rejected"]
    assert len(read(csv("node start end", ("n1", 0, 50), ("n2", 7, 90))).outages) == 2
