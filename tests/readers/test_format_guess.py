"""Tables that look alike, and plain tables whose figures could be lost without a word."""

import pytest

import wattback
from tests.support.helpers import EXAMPLE, at, cli, csv, pluck, us
from wattback import InputError

HOUR = (at(0), at(1))


def test_a_row_that_ran_but_has_no_start_is_rejected(read):
    states = ("FAILED", "TIMEOUT", "oom", "site-word", "CANCELLED", "PENDING")
    rows = [("", at(1), 4, state) for state in states]
    history = read(csv("start end cpus state", (*HOUR, 4, "COMPLETED"), *rows))
    assert pluck(history.problems, "line", "action") == [(n, "rejected") for n in (3, 4, 5, 6)]
    assert sorted(pluck(history.attempts, "ran")) == [False, False, True]


@pytest.mark.parametrize(
    "header, values, expected",
    [
        ("job_id user account partition nodelist ncpus gpus", "1 a b c n1 4 2", (4, 2, 1)),
        ("job_id user state elapsed nnodes cpus", "1 a FAILED 01:00:00 2 3", (3, None, 2)),
        ("node cpus reason", "n1 4 x", (4, None, 1)),
    ],
)
def test_a_plain_table_keeps_its_sizes(read, header, values, expected):
    history = read(csv(f"start end {header}", (*HOUR, *values.split())))
    assert pluck(history.attempts, "cpus", "gpus", "node_count") == [expected]


def test_sacct_in_lower_case_is_still_sacct(read):
    rows = [(job, *HOUR, 4, "n1") for job in ("1", "1.0")]
    assert len(read(csv("jobid start end ncpus nodelist", *rows)).attempts) == 1


def test_a_mix_of_both_is_asked_about(read):
    log = csv("JobID Start End NCPUS gpus", ("1", *HOUR, 4, 1), ("1.batch", *HOUR, 4, 1))
    with pytest.raises(InputError, match=r"job steps.*gpus.*--format"):
        read(log)
    assert any("without its gpus" in text for text in read(log, format="sacct").origin.warnings)


def test_numbers_under_nodes_are_asked_about(read):
    log = csv("start end cpus nodes", (*HOUR, 8, 2))
    with pytest.raises(InputError, match=r"node_count=nodes.*nodes=nodes"):
        read(log)
    for columns, expected in {"node_count=nodes": (None, 2), "nodes=nodes": (["2"], 1)}.items():
        assert pluck(read(log, columns=columns).attempts, "nodes", "node_count") == [expected]


def test_watts_per_node_needs_nodes(read):
    with pytest.raises(InputError, match=r"node_count or nodes.*watts_per_node"):
        read(csv("start end cpus watts_per_node", (*HOUR, 40, 250)))
    history = read(csv("start end cpus node_count watts_per_node", (*HOUR, 40, "", 250)))
    assert pluck(history.problems, "action") == ["repaired"]


def test_an_outage_across_the_repeated_hour(read):
    log = csv("node start end", ("n1", "2026-10-25T02:30:00", "2026-10-25T02:10:00"))
    log += "n1,2026-10-26T02:30:00,2026-10-26T02:10:00\n"
    history = read(log, timezone="Europe/Berlin")
    midnight_h = 237 * 24  # 25 October, in UTC
    assert pluck(history.outages, "start_us", "end_us") == [
        (us(midnight_h + 0.5), us(midnight_h + 1) + 600e6)
    ]
    assert pluck(history.problems, "line", "action") == [(3, "rejected")]


def test_our_own_output_in_a_folder_is_passed_over(write):
    folder = write("logs/sacct.txt", (EXAMPLE / "sacct.txt").read_text()).parent
    before = wattback.audit(folder)
    write("logs/report.json", cli("audit", folder, "--json", "--tables", folder / "out").stdout)
    after = wattback.audit(folder)
    assert (after.total_kwh, after.input.rows) == (before.total_kwh, before.input.rows)
    passed_over = after.tables["problems"]["action"].to_pylist().count("unread")
    assert passed_over == len(list(folder.glob("out/[!.]*"))) + 1 > 5


def test_a_folder_with_nothing_else_says_what_is_missing(write):
    with pytest.raises(InputError, match=r"a.csv: missing columns"):
        wattback.audit(write("logs/a.csv", csv("start end state", (*HOUR, "FAILED"))).parent)
