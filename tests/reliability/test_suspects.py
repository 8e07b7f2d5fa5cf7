"""Nodes that eat jobs, and things that only look like them."""

import pyarrow.parquet as pq
import pytest

import wattback
from benchmarks.planted import job_log
from tests.support.helpers import at, close, csv
from tests.support.reports import page_of

JOBS = "user start end nodes cpus state"


def background():
    """Ten users on twelve nodes, where one run in thirteen fails."""
    return [
        (
            f"u{n % 10}",
            at(n / 3),
            at(n / 3 + 0.2),
            f"n{n // 10 % 12}",
            1,
            "completed" if n % 13 else "failed",
        )
        for n in range(1200)
    ]


@pytest.fixture
def exclude(write):
    def run(*rows, outages=None):
        log = write("log.csv", csv(JOBS, *background(), *rows))
        return wattback.nodes(log, outages=outages and write("o.csv", outages)).exclude

    return run


def failures(nodes, users, count, state="failed"):
    return [
        (f"u{n % users}", at(500 + n / 50), at(500.01 + n / 50), nodes, 1, state)
        for n in range(count)
    ]


@pytest.mark.parametrize(("seed", "bad"), [(0, []), (1, []), (2, [10, 11, 60]), (3, [0, 99])])
def test_planted_nodes_and_no_others_are_found(tmp_path, seed, bad):
    pq.write_table(job_log(seed, bad), tmp_path / "log")
    rows = wattback.nodes(tmp_path / "log").tables["nodes"].to_pylist()
    assert {row["node"] for row in rows if row["suspect"]} == {f"n{n}" for n in bad}


def test_a_node_that_swallows_everyones_jobs_is_named_with_its_evidence(write):
    log = write("log.csv", csv(JOBS, *background(), *failures("hole", 5, 100)))
    result = wattback.nodes(
        log,
        cluster=write("c.toml", "[[nodes]]\nnames = 'hole'\ncpus = 1\nwatts = [100, 100]"),
        node="hole",
    )
    row = result.tables["nodes"].to_pylist()[0]
    assert (result.exclude, row["node"], row["failed_runs"], row["failing_users"]) == (
        "hole",
        "hole",
        100,
        5,
    )
    assert row["lost_kwh"] == close(0.1, rel=0.01) and row["expected_failed_runs"] == close(
        100 / 13, rel=0.1
    )
    assert len(result.tables["failed_jobs"]) == 100


def test_crash_loops_do_not_convict_their_node(exclude):
    assert exclude(*failures("n3", 2, 600)) == ""


def test_wide_jobs_do_not_convict_the_neighbours_of_a_bad_node(exclude):
    def spread(nodes, first):
        return [
            (f"u{n % 10}", at(first + 3 * n), at(first + 3 * n + 1), nodes, 1, "failed")
            for n in range(150)
        ]

    assert exclude(*spread("n3", 400), *spread("n3 n4", 401.5)) == "n3"


def test_one_crash_is_one_failure_however_many_jobs_it_ends(exclude):
    assert (
        exclude(*[(f"u{n % 10}", at(500), at(501), "lone", 1, "node_failure") for n in range(30)])
        == ""
    )


def test_an_incident_convicts_none_of_its_nodes(exclude):
    days = range(20, 40, 2)
    rows = [
        (f"u{d // 2 % 10}", at(24 * d - 1), at(24 * d), f"r{n}", 1, "failed")
        for d in days
        for n in range(6)
    ]
    outages = csv(
        "node start end", *((f"r{n}", at(24 * d), at(24 * d + 1)) for d in days for n in range(6))
    )
    assert (exclude(*rows), exclude(*rows, outages=outages)) == ("r[0-5]", "")


def test_without_users_a_crash_loop_is_still_no_evidence(write):
    rows = [row[1:] for row in (*background(), *failures("n3", 1, 60))]
    result = wattback.nodes(write("log.csv", csv(JOBS.removeprefix("user "), *rows)))
    assert result.exclude == "" and any("no user" in warning for warning in result.warnings)


def test_a_node_that_fails_two_users_for_weeks_is_found(exclude):
    assert (
        exclude(*[(f"u{n % 2}", at(n), at(n + 0.01), "hole", 1, "failed") for n in range(400)])
        == "hole"
    )


def test_lost_nodes_count_as_failures_beside_maintenance_records(write):
    log = write("log.csv", csv(JOBS, *background(), *failures("n3", 10, 200, "node_failure")))
    result = wattback.nodes(
        log, outages=write("o.csv", csv("node start end kind", ("n1", at(1), at(2), "maintenance")))
    )
    assert (result.outages.failures, result.outages.planned, result.exclude) == (200, 1, "n3")


@pytest.mark.parametrize(("others", "named"), [("failed", ""), ("completed", "n0")])
def test_a_fault_that_fails_all_jobs_for_days_convicts_no_node(write, others, named):
    """Jobs that fail at once leave the first node free, so it gets nine in ten of them."""
    rows = [
        (f"u{n // 7 % 10}", at(410 + n / 10), at(410.01 + n / 10), node, 1, state)
        for n in range(900)
        for node, state in [("n0", "failed") if n % 10 else (f"n{1 + n // 10 % 5}", others)]
    ]
    result = wattback.nodes(write("log.csv", csv(JOBS, *background(), *rows)))
    assert result.exclude == named
    assert any("a fault that they share" in text for text in result.warnings) == (not named)


def test_several_nodes_that_swallow_jobs_at_once_are_no_shared_fault(exclude):
    rows = [
        (f"u{n // 5 % 10}", at(100 + n / 20), at(100.01 + n / 20), f"hole{n % 5}", 1, "failed")
        for n in range(2000)
    ]
    assert exclude(*rows) == "hole[0-4]"


def test_nodes_that_swallow_the_only_jobs_to_start_on_a_full_cluster_are_named(write):
    long = [
        (f"u{(n + d) % 8}", at(24 * d + 1), at(24 * d + 24.9), f"n{n}", 1, "completed")
        for d in range(14)
        for n in range(28)
    ]
    swallowed = [
        (f"u{(d + 3 * x + n) % 8}", at(h), at(h + 0.02), f"hole{n}", 1, "failed")
        for d in range(14)
        for n in range(4)
        for x in range(4)
        for h in [24 * d + 12 + x / 2 + n / 10]
    ]
    assert wattback.nodes(write("log.csv", csv(JOBS, *long, *swallowed))).exclude == "hole[0-3]"


def test_with_jobs_alone_time_out_of_service_is_not_known(write):
    result = wattback.nodes(
        write("log.csv", csv(JOBS, *background(), *failures("n3", 1, 2, "node_failure")))
    )
    assert (result.fleet["failures"], result.fleet["availability"], result.fleet["mttr_h"]) == (
        2,
        None,
        None,
    )
    assert set(result.tables["nodes"]["class"].to_pylist()) == {"unknown"}
    assert set(result.tables["profiles"]["availability"].to_pylist()) == {None}
    assert "Unknown" in page_of(result)


def test_anonymise_hides_every_name(write, tmp_path):
    log = write(
        "log.csv",
        csv(
            JOBS, *background(), *failures("hole", 5, 100), ("u1", "soon", "", "hole", 1, "failed")
        ),
    )
    outages = write("events.csv", csv("node start end reason", ("hole", at(1), at(2), "hole ate")))
    result = wattback.nodes(log, outages=outages, node="hole", anonymise=True)
    assert (result.exclude, result.node, result.tables["nodes"]["node"][0].as_py()) == (
        "node-1",
    ) * 3
    everything = str([result.to_dict(), *(table.to_pylist() for table in result.tables.values())])
    for name in ("hole", "'u1'", "'n3'", "log.csv", "events.csv"):
        assert name not in everything + page_of(result)
