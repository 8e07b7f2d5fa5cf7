"""What a job held: unequal, exclusive and uncounted nodes, shared cards, and nodes' names."""

import pytest

import wattback
from tests.support.formulas import log_normal_range
from tests.support.helpers import CLUSTER, at, close, csv, pluck, table, wh

JOBS = "start end nodes cpus state"
SACCT = "JobID State Start End AllocCPUS AllocTRES NodeList"
GPU_NODE = CLUSTER.replace("n[1-3]", "n1") + "gpus = 2\ngpu_watts = [50, 250]\n"
EXACT = GPU_NODE + "watts_error = 0\n"


def entry(names, watts="[100, 300]", **keys):
    lines = (f"{key} = {value}\n" for key, value in {"cpus": 4, "watts": watts, **keys}.items())
    return f"[[nodes]]\nnames = '{names}'\n{''.join(lines)}"


def test_a_job_is_split_in_proportion_to_its_nodes(audit):
    cluster = entry("small") + entry("big", "[200, 1000]", cpus=12, gpus=2, gpu_watts=[10, 110])
    log = csv("start end nodes cpus gpus state", (at(0), at(1), "small big", 8, 2, "completed"))
    # Half of each node's CPUs are busy, and both cards, and so the whole node, are held on `big`.
    small, big = 50 + 100, 200 + 400 + 2 * 110
    assert wh(audit(log, cluster)) == close({"completed": small + big, "stranded": 50})


def test_a_job_with_no_node_names_keeps_its_node_count_on(audit):
    rows = [(at(0), at(2), 2, 2, "completed"), (at(1), at(3), 1, 1, "failed")]
    result = audit(csv("start end node_count cpus state", *rows))
    # Two nodes are on for two hours and one for the third, with 0.5, 0.75 and 0.25 of one held.
    assert wh(result) == close(
        {"completed": 300, "failed": 150, "stranded": 150 + 125 + 75, "idle": 100 + 100 + 200}
    )


def test_slices_are_parts_of_the_nodes_cards(audit):
    log = table(SACCT, (1, "COMPLETED", at(0), at(1), 4, "cpu=4,gres/shard=3", "n1"))
    result = audit(log, GPU_NODE + "gpu_slices = 12\n")
    assert result.lines["completed"].gpu_hours == close(0.5)
    assert wh(result) == close({"completed": 300 + 125, "stranded": 75})


def test_gpus_that_slurm_does_not_track_are_unknown_and_widen_the_range(audit):
    result = audit(table(SACCT, (1, "COMPLETED", at(0), at(1), 4, "cpu=4,node=1", "n1")), EXACT)
    assert wh(result) == close({"completed": 300 + 2 * 50})
    assert result.lines["completed"].gpu_hours is None
    # The CPUs' 200 Wh of load may be half, and the GPUs may add 400 Wh to the 400.
    assert result.uncertainty.total_kwh.high == close(0.4 * log_normal_range((0.75, 1), (1, 2))[1])
    assert any("does not say which GPUs" in warning for warning in result.warnings)


def test_a_blank_gpu_count_beside_others_is_none(audit):
    rows = [(at(0), at(1), "n1", 2, 2, "completed"), (at(0), at(1), "n1", 2, "", "failed")]
    result = audit(csv("start end nodes cpus gpus state", *rows), EXACT)
    assert result.total_kwh == close(0.3 + 2 * 0.25)
    assert result.uncertainty.total_kwh.high == close(result.total_kwh)


def test_a_reading_below_the_nodes_idle_power_is_not_the_whole_node(audit):
    log = csv("start end nodes cpus gpus state energy_j", (at(0), at(1), "n1", 4, 2, "CD", 540_000))
    result = audit(log, GPU_NODE)
    assert (result.total_kwh, result.measured_kwh) == close((0.8, 0))
    assert any("meter_covers" in warning for warning in result.warnings)
    assert audit(log, GPU_NODE + "meter_covers = 'cpu'").total_kwh == close(0.15 + 0.5)


def test_cost_and_carbon_inherit_the_range(audit):
    log = csv(JOBS, (at(0), at(1), "n1", 4, "completed"))
    result = audit(log, entry("n1", watts_error=0), price=2, carbon=500)
    span = result.uncertainty
    assert (span.cost.low, span.cost.high, span.co2_kg.low) == close((0.4, 0.6, 0.1))


class TestLimits:
    HEADER = "start end nodes cpus state limit_s"

    def test_a_failure_at_the_limit_is_a_time_out_where_there_is_no_such_state(self, read):
        rows = [(at(0), at(2), "n1", 4, "failed", 7200), (at(0), at(3), "n2", 4, "failed", 14400)]
        assert pluck(read(csv(self.HEADER, *rows)).attempts, "outcome") == ["timed_out", "failed"]
        told = read(csv(self.HEADER, *rows, (at(0), at(4), "n3", 4, "timeout", 14400)))
        assert pluck(told.attempts, "outcome") == ["failed", "failed", "timed_out"]

    def test_a_record_closed_long_after_its_limit_is_charged_up_to_it(self, read):
        rows = [(at(0), at(2), "n1", 4, "completed", 3600), (at(0), at(900), "n2", 4, "CA", 14400)]
        assert pluck(read(csv(self.HEADER, *rows)).attempts, "run_s") == [7200, 14400]

    def test_limits_that_many_jobs_pass_are_soft(self, read):
        rows = [(at(0), at(50), f"n{n}", 4, "completed", 3600) for n in range(9)]
        assert set(pluck(read(csv(self.HEADER, *rows)).attempts, "run_s")) == {180_000}


class TestNames:
    @pytest.mark.parametrize(
        ("logged", "listed"), [("n1.example.org", "n1"), ("n1", "n1.example.org")]
    )
    def test_long_and_short_host_names_are_one_node(self, audit, logged, listed):
        outage = csv("node start end", (listed, at(1), at(2)))
        rows = [(at(0), at(1), logged, 4, "failed"), (at(2), at(3), logged, 4, "completed")]
        result = audit(csv(JOBS, *rows), entry(listed), outage)
        assert wh(result) == close({"node_failure": 300, "unavailable": 100, "completed": 300})
        assert result.tables["by_node"]["node"].to_pylist() == [logged]

    def test_jobs_may_use_both_spellings(self, audit):
        rows = [(at(0), at(1), name, 2, "completed") for name in ("n1", "n1.example.org")]
        assert wh(audit(csv(JOBS, *rows), entry("n1"))) == close({"completed": 300})

    @pytest.mark.parametrize("names", [("n1.east", "n1.west"), ("10.0.0.1", "10.0.0.2")])
    def test_two_long_names_are_two_nodes(self, audit, names):
        log = csv(JOBS, *((at(0), at(1), name, 4, "completed") for name in names))
        assert audit(log, None).coverage.nodes_priced == 2

    @staticmethod
    def two_clusters(second_start):
        rows = [("east", 0), ("west", second_start)]
        return table(
            "JobID Cluster State Start End AllocCPUS NodeList",
            *((1, name, "COMPLETED", at(hour), at(hour + 1), 4, "n1") for name, hour in rows),
        )

    def test_two_clusters_have_nodes_of_the_same_name(self, audit):
        result = audit(self.two_clusters(0), entry("n1"))
        assert wh(result) == close({"completed": 600})
        assert sorted(result.tables["by_node"]["node"].to_pylist()) == ["n1.east", "n1.west"]

    def test_an_outage_that_may_be_either_clusters_is_refused(self, audit):
        with pytest.raises(wattback.InputError, match=r"n1\.east or n1\.west"):
            audit(self.two_clusters(0), entry("n1"), csv("node start end", ("n1", at(0), at(1))))

    def test_a_renamed_cluster_keeps_its_nodes(self, audit):
        assert wh(audit(self.two_clusters(2), entry("n1"))) == close(
            {"completed": 600, "idle": 100}
        )


class TestDates:
    def test_a_node_is_priced_only_between_its_dates(self, audit):
        cluster = (
            entry("n1") + entry("n2", until="2026-03-03") + entry("n3", since="2026-03-03T12:00:00")
        )
        for nodes in ("n1", ""):
            log = csv(JOBS, (at(0), at(48), nodes, 4, "completed"))
            assert wh(audit(log, cluster)) == close({"completed": 48 * 300, "idle": 36 * 100})

    def test_a_name_may_pass_to_a_new_node(self, audit, write):
        cluster = entry("n1", until="2026-03-03") + entry("n1", "[50, 200]", since="2026-03-03")
        rows = [(at(0), at(20), "n1", 4, "completed"), (at(30), at(40), "n1", 4, "failed")]
        result = audit(csv(JOBS, *rows), cluster)
        assert wh(result) == close({"completed": 6000, "failed": 2000, "idle": 400 + 300})

    def test_dates_that_overlap_are_refused(self, audit):
        cluster = entry("n1", until="2026-03-04") + entry("n1", since="2026-03-03")
        with pytest.raises(wattback.InputError, match="do not overlap"):
            audit(csv(JOBS, (at(0), at(1), "n1", 4, "completed")), cluster)
