"""The ledger's rule on cases that can be priced on paper."""

import math
from dataclasses import astuple

import pytest

import wattback
from tests.support.formulas import log_normal_range
from tests.support.helpers import CLUSTER, EXAMPLE, at, close, csv, pluck, table, us, wh
from wattback.energy.catalogue import estimates

JOBS = "start end nodes cpus state"
ONE_NODE = CLUSTER.replace("n[1-3]", "n1")
GPU_NODE = ONE_NODE + "gpus = 4\ngpu_watts = [50, 400]\n"


def test_the_example_gives_its_table():
    result = wattback.audit(
        EXAMPLE / "sacct.txt", cluster=EXAMPLE / "cluster.toml", outages=EXAMPLE / "outages.csv"
    )
    assert wh(result) == close(
        {
            "completed": 600 + 50 + 175 * 2 / 3 + 200,
            "node_failure": 200,
            "failed": 25 + 175 / 3,
            "timed_out": 300,
            "stranded": 125,
            "idle": 300,
            "unavailable": 100,
            "off": 20,
        }
    )
    assert result.total_kwh == close(2.095)
    assert (result.lines["completed"].attempts, result.lines["completed"].cpu_hours) == (2, 12)
    assert (result.lines["cancelled"].attempts, result.coverage.never_started) == (0, 1)
    assert (result.outages.count, result.outages.nodes, result.outages.failures) == (2, 2, 1)
    useful, lost = 2.9 / 3, 0.85 / 3
    assert result.usage_efficiency.high == close(useful / (useful + lost))
    assert result.usage_efficiency.low == close(useful / (useful + lost + 0.3))
    assert result.coverage.unused_verified
    # The watts may be 10% off, but for the 20 Wh of a node that is off. The jobs' 1,550 Wh less
    # 475 Wh of idle power rest on the load, which may be half.
    low, high = log_normal_range((1 / 1.1, 1.1), (1 - 1.075 / 2 / 2.075, 1))
    assert astuple(result.uncertainty.total_kwh) == close((0.02 + 2.075 * low, 0.02 + 2.075 * high))


def test_price_carbon_and_metrics_are_the_facilitys(audit):
    log = csv(JOBS, (at(0), at(10), "n1", 4, "completed"), (at(10), at(20), "n1", 4, "failed"))
    result = audit(log, "pue = 1.5\nspue = 1.2\n" + ONE_NODE, price=0.2, carbon=400)
    assert (result.total_kwh, result.facility_kwh) == close((6, 9))
    assert (result.cost, result.co2_kg, result.lines["failed"].cost) == close((1.8, 3.6, 0.9))
    metrics = result.metrics
    assert (metrics.dcie, metrics.ppe) == close((1 / 1.5, 40 / 9))
    assert metrics.dcpe == close((1 / 1.5) * (1 / 1.2) * 80 / (6 / 1.2))


def test_a_node_failure_takes_only_what_ended_badly_inside_it(audit):
    states = ["failed", "cancelled", "preempted", "out_of_memory", "timed_out", "completed"]
    rows = [(at(0), at(1), "n1 n2", 1, state) for state in states]
    rows += [(at(0), at(2), "n2", 1, "failed"), (at(0), at(2.5), "n2", 1, "failed")]
    result = audit(csv(JOBS, *rows), outages=csv("node start end", ("n2", at(1), at(2))))
    counts = {name: line.attempts for name, line in result.lines.items() if line.attempts}
    assert counts == {
        "node_failure": 4,
        "failed": 1,
        "out_of_memory": 1,
        "timed_out": 1,
        "completed": 1,
    }


def test_gpus_are_charged_at_their_load_and_free_ones_are_stranded(audit):
    log = csv(f"{JOBS} gpus gpu_load", (at(0), at(1), "n1", 1, "completed", 2, 0.5))
    result = audit(log, GPU_NODE)
    assert wh(result) == close({"completed": 50 + 50 + 2 * 225, "stranded": 50 + 2 * 50})
    unused = result.unused_gpus
    assert (unused.held_hours, unused.unused_hours, unused.kwh) == close((2, 1, 0.05))


def test_cpus_held_but_unused(audit):
    log = csv(f"{JOBS} cpu_used_s", (at(0), at(1), "n1", 4, "completed", 3600))
    result = audit(log, ONE_NODE)
    assert wh(result) == close({"completed": 150})
    assert (result.unused_cpus.unused_hours, result.unused_cpus.kwh) == close((3, 0.075))


def test_checkpoints_move_saved_work_and_their_overhead(audit):
    log = csv(f"{JOBS} saved_s checkpoint_s", (at(0), at(1), "n1", 4, "failed", 1800, 360))
    result = audit(log, ONE_NODE)
    assert wh(result) == close({"completed": 150, "checkpoint": 30, "failed": 120})
    assert (result.coverage.attempts, result.usage_efficiency.high) == (1, close(0.5))


def test_a_site_maps_states_outcomes_and_reasons(audit):
    rules = """
        states = {"Passed by QA" = "completed"}
        remap = [
            {queue = "LONG_*", outcome = "timed_out", to = "completed"},
            {user = "o'b", to = "failed"},
        ]
        outage_rules = [{reason = "*planned*", kind = "maintenance"}]
    """
    rows = [
        (at(0), at(1), "n1", 4, "passed by qa", "", ""),
        (at(0), at(1), "n2", 4, "TIMEOUT", "long_a", ""),
        (at(0), at(1), "n3", 4, "TIMEOUT", "longer", ""),
        (at(1), at(2), "n1", 4, "cancelled", "", ""),
        (at(1), at(2), "n2", 4, "completed", "", "o'b"),
        (at(1), at(2), "n3", 4, "odd", "", ""),
    ]
    outages = csv("node start end reason", ("n1", at(2), at(3), "Planned work"))
    result = audit(csv(f"{JOBS} queue user", *rows), rules + CLUSTER, outages)
    assert wh(result) == close(
        {"completed": 600, "timed_out": 300, "cancelled": 300, "failed": 300, "unknown": 300}
    )


def test_idle_energy_is_split_by_whether_work_waited(audit):
    log = csv(
        f"{JOBS} submit",
        (at(0), at(1), "n1", 4, "completed", at(0)),
        (at(5), at(6), "n1", 4, "completed", at(4)),
    )
    idle = audit(log, ONE_NODE).idle
    assert (idle.work_waiting_kwh, idle.queue_empty_kwh) == close((0.1, 0.3))


def test_days_are_local_and_follow_the_clock_change(audit):
    log = csv(JOBS, ("2026-03-28T12:00", "2026-03-30T06:00", "n1", 4, "failed"))
    days = audit(log, ONE_NODE, timezone="Europe/Berlin").tables["by_day"].to_pydict()
    assert days["kwh"] == close([12 * 0.3, 23 * 0.3, 6 * 0.3])
    assert days["failed_attempts"] == [0, 0, 1]


class TestCoverage:
    def test_a_missing_month_is_not_idle(self, audit):
        rows = [(at(0), at(1), "n1", 4, "completed"), (at(721), at(722), "n1", 4, "completed")]
        assert wh(audit(csv(JOBS, *rows), ONE_NODE)) == close(
            {"completed": 600, "uncovered": 72_000}
        )

    @pytest.mark.parametrize(
        ("window", "message"),
        [
            ({"since": at(5)}, "outside the period"),
            ({"since": at(1), "until": at(0)}, "must come before"),
            ({"since": "1980-01-01"}, "longer than 30 years"),
            ({"since": "soon"}, "is not a time"),
        ],
    )
    def test_impossible_windows_are_refused(self, audit, window, message):
        with pytest.raises(wattback.InputError, match=message):
            audit(csv(JOBS, (at(0), at(1), "n1", 4, "completed")), **window)


def in_2012(hours):
    """A time at which a node of 16 cores is taken for a PowerEdge R620, of 56.1 to 258 W."""
    return at(hours).replace("2026", "2012")


class TestMissingColumns:
    def test_without_node_names_the_inventory_is_one_pool(self, audit):
        log = csv(
            "start end cpus state", (at(0), at(1), 6, "completed"), (at(0), at(2), 2, "failed")
        )
        assert wh(audit(log)) == close({"completed": 450, "failed": 300, "idle": 100 + 250})

    def test_a_pool_never_draws_more_than_all_its_nodes(self, audit):
        result = audit(csv("start end node_count state", (at(0), at(1), 9, "completed")))
        assert wh(result) == close({"completed": 900})
        assert any("more than the cluster has" in warning for warning in result.warnings)

    def test_gpu_jobs_go_to_the_pool_with_gpus(self, audit):
        cluster = GPU_NODE + CLUSTER.replace("n[1-3]", "c[1-2]")
        log = csv(
            "start end cpus gpus state",
            (at(0), at(1), 4, 4, "completed"),
            (at(0), at(1), 4, 0, "failed"),
        )
        assert wh(audit(log, cluster)) == close({"completed": 1900, "failed": 300, "idle": 100})

    def test_without_times_only_jobs_are_priced(self, audit):
        result = audit(table("JobID AllocCPUS Elapsed State", (1, 2, "02:00:00", "FAILED")))
        assert wh(result) == close({"failed": 300})
        assert result.coverage.since is None
        assert any("Start and End would show idle" in warning for warning in result.warnings)

    def test_without_times_each_node_still_has_its_jobs(self, audit):
        log = table(
            "JobID AllocCPUS Elapsed State NodeList ConsumedEnergyRaw",
            (1, 4, "02:00:00", "FAILED", "n[1-2]", ""),
            (2, 4, "01:00:00", "COMPLETED", "n1", 250 * 3600),
        )
        rows = audit(log).tables["by_node"].to_pylist()
        assert pluck(rows, "node", "attempts", "lost_attempts") == [("n1", 2, 1), ("n2", 1, 1)]
        assert pluck(rows, "kwh") == close([0.3 + 0.25, 0.3])

    def test_a_job_without_nodes_among_others_takes_its_room_from_idle_ones(self, audit):
        log = csv(JOBS, (at(0), at(1), "n1", 4, "completed"), (at(0), at(1), "", 2, "failed"))
        assert wh(audit(log)) == close({"completed": 300, "failed": 150, "idle": 150})
        assert wh(audit(log, ONE_NODE)) == close({"completed": 300, "failed": 150})

    def test_idle_after_a_log_that_ends_with_open_jobs_is_unverified(self, audit):
        result = audit(csv(JOBS, (at(0), at(1), "n1", 4, "running")), ONE_NODE, until=at(5))
        assert not result.lines["idle"].verified

    def test_a_retired_node_is_guessed_and_flagged(self, audit):
        result = audit(csv(JOBS, (in_2012(0), in_2012(1), "old1", 16, "completed")), ONE_NODE)
        assert wh(result) == close({"completed": 258, "idle": 100})
        assert any("1 node missing from the inventory" in warning for warning in result.warnings)


class TestInferredSizes:
    def sizes(self, audit, log):
        return dict(pluck(audit(log, cluster=None).tables["by_node"].to_pylist(), "node", "kind"))

    @pytest.mark.parametrize(("overlap_s", "cpus"), [(30, 16), (600, 32)])
    def test_an_end_that_is_logged_late_does_not_double_a_node(self, audit, overlap_s, cpus):
        spans = (0, 1 + overlap_s / 3600), (1, 2)
        log = csv(JOBS, *((at(a), at(b), "n1", 16, "completed") for a, b in spans))
        assert self.sizes(audit, log) == {"n1": f"{cpus} CPUs"}

    def test_an_uneven_job_counts_as_it_was_placed(self, audit):
        times = f"start={us(0) // 10**6} end={us(1) // 10**6} Exit_status=0"
        log = f"03/02/2026 01:00:00;E;1.srv;{times} exec_host=big/0-29+small/0-1\n"
        assert self.sizes(audit, log) == {"big": "30 CPUs", "small": "2 CPUs"}

    def test_masons_nodes_have_32_cpus(self, data):
        kinds = wattback.audit(data / "jobs/pbs-iu-mason").tables["by_kind"].to_pylist()
        assert pluck(kinds, "kind", "nodes") == [("32 CPUs", 18)]


def test_with_no_cluster_file_the_total_is_a_range(audit):
    rows = [
        (in_2012(0), in_2012(1), "n1", 8, "completed"),
        (in_2012(0), in_2012(1), "n1", 8, "completed"),
        (in_2012(0), in_2012(0.5), "n2", 16, "completed"),
    ]
    result = audit(csv(JOBS, *rows), cluster=None)
    base, load, idle = 1.5 * 56.1, 1.5 * (258 - 56.1), 0.5 * 56.1
    assert result.total_kwh == close((base + load + idle) / 1000)
    span = result.uncertainty.total_kwh
    # The watts may be 0.5 to 2.1 times the guess, the load half, and the idle node off at 10 W.
    total = base + load + idle
    half_load, off = math.log(1 - load / 2 / total) / 2, math.log(1 - (idle - 5) / total)
    low = math.exp(half_load - math.hypot(half_load, math.log(0.5), off))
    # At idle, the catalogue's range reaches higher.
    idle_factor = estimates.standing_in("poweredge-r620").idle_uncertainty[1]
    most_watts = math.log((2.1 * (base + load) + idle_factor * idle) / total)
    high = math.exp(half_load + math.hypot(half_load, most_watts))
    assert astuple(span) == close((low * total / 1000, high * total / 1000))
    assert "`watts`" in result.uncertainty.best_input
    assert not result.coverage.unused_verified


def test_unnamed_gpus_are_what_to_pin_down_first(audit):
    result = audit(csv(f"{JOBS} gpus", (at(0), at(1), "g1", 16, "completed", 8)), cluster=None)
    assert "`gpu_watts`" in result.uncertainty.best_input
