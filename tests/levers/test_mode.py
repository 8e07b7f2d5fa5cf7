"""Power modes and power limits, in replay and in advice. Expected values are worked out by hand."""

import numpy as np
import pytest

import wattback
from tests.support.helpers import at, close, csv
from wattback import InputError
from wattback.policies import Plan

# A node draws 100 + 2 × 50 = 200 W idle, 300 + 2 × 400 = 1,100 W busy, and 800 W capped.
GPU_NODES = """
[[nodes]]
names = "{names}"
cpus = 4
watts = [100, 300]
gpus = 2
gpu_watts = [50, 400]
[[nodes.modes]]
name = "cap250"
gpu_cap_watts = 250
run_time = 1.04
gpu_watts = [50, 250]
"""
# A node draws 100 W idle and 300 W busy, or in the mode 80 W and 200 W.
CPU_NODES = """
[[nodes]]
names = "{names}"
cpus = 4
watts = [100, 300]
[[nodes.modes]]
name = "eco"
cpu_clock_mhz = 2000
run_time = 1.25
watts = [{idle_w}, 200]
"""


def jobs(*rows, more="", gpus=2):
    """Rows of a start and an end in hours, a node, and the values of the columns in `more`."""
    header = f"job state submit start end nodes cpus gpus {more}".strip()
    return csv(
        header,
        *(
            (n, "completed", at(start), at(start), at(end), node, 4, gpus, *rest)
            for n, (start, end, node, *rest) in enumerate(rows, 1)
        ),
    )


def gpu_nodes(names="n1", top=""):
    return top + GPU_NODES.format(names=names)


def cpu_nodes(names="n1", idle_w=100):
    return CPU_NODES.format(names=names, idle_w=idle_w)


@pytest.fixture
def replay(write):
    def run(log, cluster, **given):
        return wattback.replay(write("jobs.csv", log), cluster=write("c.toml", cluster), **given)

    return run


class TestReplay:
    def test_the_saving_is_for_the_same_work_though_it_passes_the_end(self, replay):
        log = jobs((0, 5, "n1"), (5, 10, "n1"))
        change = replay(log, gpu_nodes(), mode="CAP250", price=0.5, carbon=100).change
        saved_kwh = 10 * 1.1 - 10.4 * 0.8
        assert (change.saved_kwh, change.slowdown) == close((saved_kwh, 0.04))
        assert (change.saved_cost, change.saved_co2_kg) == close((saved_kwh / 2, saved_kwh / 10))
        assert change.undone_kwh == close(0.4 * 0.8)
        assert change.added_wait_s == close(0.2 * 3600 / 2)
        assert change.freed_node_hours == close(-0.4)

    def test_longer_runs_take_the_place_of_idle_time_in_the_modes_own_idle_watts(self, replay):
        log = jobs((0, 4, "n1"), (0, 1, "n2"), (6, 10, "n2"), gpus=0)
        result = replay(log, cpu_nodes("n[1-2]", idle_w=80), mode="eco")
        # Within the ten hours, jobs run for 5 + 1.25 + 4 of twenty, and one hour is left to run.
        assert result.scenario.total_kwh == close(10.25 * 0.2 + 9.75 * 0.08)
        assert result.change.saved_kwh == close(9 * 0.3 + 11 * 0.1 - (11.25 * 0.2 + 9.75 * 0.08))

    @pytest.mark.parametrize(
        ("load", "removed_w", "slowdown"), [(0.5, 0, 0), (0.8, 80, 0.04 * 80 / 150)]
    )
    def test_a_cap_takes_off_only_what_lies_above_it(self, replay, load, removed_w, slowdown):
        cluster = gpu_nodes(top=f"assumed_gpu_load = {load}")
        change = replay(jobs((0, 10, "n1")), cluster, mode="cap250").change
        usual_w = 300 + 2 * (50 + 350 * load)
        saved_kwh = 10 * (usual_w - (1 + slowdown) * (usual_w - 2 * removed_w)) / 1e3
        assert (change.saved_kwh, change.slowdown) == close((saved_kwh, slowdown))

    @pytest.mark.parametrize(("watts", "capped_w", "slowdown"), [(700, 700, 0), (950, 800, 0.02)])
    def test_a_reading_tells_what_the_gpus_drew(self, replay, watts, capped_w, slowdown):
        log = jobs((0, 10, "n1", watts), more="watts_per_node")
        change = replay(log, gpu_nodes(), mode="cap250").change
        saved_kwh = 10 * (watts - (1 + slowdown) * capped_w) / 1e3
        assert (change.saved_kwh, change.slowdown) == close((saved_kwh, slowdown))

    def test_a_clock_lowers_only_the_part_of_a_reading_above_idle(self, replay):
        log = csv("start end node_count watts_per_node", (at(0), at(8), 1, 140))
        change = replay(log, cpu_nodes(), mode="eco").change
        assert change.saved_kwh == close(8 * 0.14 - 10 * 0.12)  # which is a loss

    def test_other_queues_and_other_hardware_run_as_usual(self, replay):
        log = jobs((0, 10, "n1", "a"), (0, 10, "n2", "b"), (0, 10, "m1", "a"), more="queue")
        plain = '[[nodes]]\nnames = "m1"\ncpus = 4\ngpus = 2\nwatts = [9, 9]\ngpu_watts = [9, 400]'
        change = replay(log, gpu_nodes("n[1-2]") + plain, mode="cap250", mode_queues="a").change
        assert (change.saved_kwh, change.slowdown) == close((11 - 10.4 * 0.8, 0.02))

    def test_jobs_that_would_pass_their_limits_are_counted(self, replay):
        rows = [(0, 10, f"n{n}", hours * 3600) for n, hours in enumerate((10.1, 10.2, 11), 1)]
        change = replay(jobs(*rows, more="limit_s"), gpu_nodes("n[1-3]"), mode="cap250").change
        assert (change.jobs_past_limit, change.limit_rise) == close((2, 10.4 / 10.1 - 1))

    def test_slack_slows_nothing_on_a_full_machine_and_all_on_one_with_room(self, replay):
        log = jobs(*((h, h + 2, "n1") for h in range(0, 10, 2)))
        full = replay(log, gpu_nodes(), mode="cap250", mode_when="slack").change
        assert (full.saved_kwh, full.slowdown, full.added_wait_s) == close((0, 0, 0))
        roomy = replay(log, gpu_nodes("n[1-3]"), mode="cap250", mode_when="slack").change
        assert (roomy.slowdown, roomy.added_wait_s) == close((0.04, 0))

    def test_dear_slows_a_running_job_only_while_the_price_is_high(self, replay, write):
        prices = csv("time value", *((at(h), 0.5 if 2 <= h < 7 else 0.1) for h in range(48)))
        log = jobs((0, 10, "n1"), (19, 20, "n1"), gpus=0)
        price = write("prices.csv", prices)
        change = replay(log, cpu_nodes(), mode="eco", mode_when="dear", price=price).change
        # Five hours at 200 W do four hours' work. The fifth follows at 300 W, in place of idling.
        assert (change.saved_kwh, change.slowdown) == close((5 * 0.1 - 0.2, 1 / 11))
        assert change.saved_cost == close(5 * 0.1 * 0.5 - 0.2 * 0.1)

    def test_a_site_in_a_mode_gains_nothing_from_it_again(self, replay):
        cluster = gpu_nodes().replace("gpus = 2", 'gpus = 2\nmode = "cap250"')
        result = replay(jobs((0, 10, "n1")), cluster, mode="cap250")
        assert (result.baseline.total_kwh, result.change.saved_kwh) == close((8, 0))

    def test_a_stored_replay_keeps_its_modes(self, replay, write, tmp_path):
        log, stored = jobs((0, 5, "n1"), (6, 10, "n1")), tmp_path / "stored"
        replay(log, gpu_nodes(), mode="cap250", output=stored)
        audit = wattback.audit(stored, cluster=tmp_path / "c.toml")
        assert audit.lines["completed"].kwh == close(9 * 1.04 * 0.8)
        for wrong in (
            lambda: wattback.audit(stored),
            lambda: wattback.replay(stored, cluster=tmp_path / "c.toml"),
            lambda: wattback.audit(stored, tmp_path / "jobs.csv"),
        ):
            with pytest.raises(InputError, match="mode"):
                wrong()

    @pytest.mark.parametrize(
        ("given", "message"),
        [
            ({"mode": "cap9"}, "No node has the mode cap9. Choose from cap250"),
            ({"mode_when": "slack"}, "needs --mode"),
            ({"mode": "cap250", "mode_when": "dear"}, "needs a --price"),
            ({"mode": "cap250", "mode_queues": "x"}, "names the queue x"),
            ({"power_limit": "400"}, "like 400kW"),
            ({"power_limit": "4mW"}, "like 400kW"),
            ({"power_limit": "4kW@17:00-25:00"}, "like 17:00-19:00"),
        ],
    )
    def test_bad_options_are_named(self, replay, given, message):
        with pytest.raises(InputError, match=message):
            replay(jobs((0, 1, "n1")), gpu_nodes(), **given)


class TestPowerLimit:
    TWO = jobs((0, 4, "n1"), (0, 4, "n2"), (9, 10, "n1"))

    def test_modes_come_first_and_are_lifted_again(self, replay):
        result = replay(self.TWO, gpu_nodes("n[1-2]"), power_limit="1.7kW")
        kept = result.power_limit
        assert (kept.baseline.peak_kw, kept.baseline.over_hours) == close((2.2, 4))
        assert (result.scenario.peak_kw, kept.scenario.over_hours) == close((1.6, 0))
        assert (kept.mode_hours, kept.delayed_jobs, result.change.added_wait_s) == close((5, 0, 0))

    def test_then_starts_wait_and_no_job_is_ended(self, replay):
        result = replay(self.TWO, gpu_nodes("n[1-2]"), power_limit="1300W")
        kept = result.power_limit
        assert result.scenario.peak_kw == close(1.3)
        assert (kept.delayed_jobs, kept.displaced_node_hours) == close((1, 4))
        assert (result.change.wait.max_s, result.scenario.finished_jobs) == close((4 * 3600, 3))

    def test_a_job_that_could_run_into_the_hours_waits_for_them_to_pass(self, replay):
        rows = [(0, 1, "n1"), (0, 1, "n2"), (16, 18, "n1"), (16, 18, "n2"), (22, 23, "n1")]
        log = jobs(*((*row, 2 * 3600) for row in rows), more="limit_s")
        cluster = gpu_nodes("n[1-2]", 'timezone = "Asia/Tokyo"')
        result = replay(log, cluster, power_limit="1.3kW@17:00-18:00")
        kept = result.power_limit
        assert (result.scenario.peak_kw, kept.scenario.peak_kw) == close((2.2, 1.3))
        assert (kept.delayed_jobs, kept.displaced_node_hours) == close((1, 1))
        assert result.change.wait.max_s == close(2 * 3600)

    def test_a_limit_above_all_that_the_meters_showed_changes_nothing(self, replay):
        log = jobs((0, 4, "n1", 700), (0, 4, "n2", 700), more="watts_per_node")
        result = replay(log, gpu_nodes("n[1-2]").split("[[nodes.modes]]")[0], power_limit="1.5kW")
        assert (result.scenario.peak_kw, result.change.added_wait_s) == close((2 * 0.7, 0))

    def test_a_job_that_has_yet_to_start_tells_nothing_of_the_load(self, replay):
        # Two jobs at 700 W keep 1.5 kW. At the 1,100 W of the later one, the second would wait.
        rows = (0, 4, "n1", 700), (0, 4, "n2", 700), (10, 11, "n1", 1100)
        cluster = gpu_nodes("n[1-2]").split("[[nodes.modes]]")[0]
        result = replay(jobs(*rows, more="watts_per_node"), cluster, power_limit="1.5kW")
        assert (result.scenario.peak_kw, result.change.added_wait_s) == close((2 * 0.7, 0))

    def test_a_job_that_has_run_does(self, replay):
        rows = (0, 1, "n1", 1100), (2, 6, "n1", 700), (2, 6, "n2", 700)
        cluster = gpu_nodes("n[1-2]").split("[[nodes.modes]]")[0]
        result = replay(jobs(*rows, more="watts_per_node"), cluster, power_limit="1.5kW")
        assert result.change.wait.max_s == close(4 * 3_600)

    def test_retired_nodes_take_none_of_the_limit(self, replay):
        result = replay(self.TWO, gpu_nodes("n[1-9]"), power_limit="2.3kW", without="n[3-9]")
        assert (result.power_limit.idle_kw, result.scenario.peak_kw) == close((2 * 0.2, 2 * 1.1))
        assert result.change.added_wait_s == 0

    def test_anonymising_keeps_its_hours(self, replay):
        result = replay(self.TWO, gpu_nodes("n[1-2]"), power_limit="3kW@1:00-2:30", anonymise=True)
        assert result.policies == ("a limit of 3 kW from 01:00 to 02:30",)

    def test_a_job_too_large_by_itself_runs_and_the_excess_is_reported(self, replay):
        result = replay(jobs((0, 2, "n1")), gpu_nodes(), power_limit="0.5kW")
        excess = result.power_limit.scenario
        assert (excess.over_hours, excess.over_kwh) == close((2, 2 * 0.3))


def random_jobs(seed, named):
    rng, rows = np.random.default_rng(seed), []
    for node in range(1, 5):
        edges = np.sort(rng.choice(48 * 60, 24, replace=False)).reshape(-1, 2) / 60
        for start, end in edges:
            where = f"n{node}" if named else 1
            limit_s = round(3600 * (end - start) * rng.uniform(1, 3))
            rows.append((at(start), at(start), at(end), "completed", where, limit_s))
    return csv(f"submit start end state {'nodes' if named else 'node_count'} limit_s", *rows)


@pytest.mark.parametrize(("seed", "named", "reschedule"), [(0, 1, 0), (1, 0, 0), (2, 1, 1)])
@pytest.mark.parametrize("hours", ["", "@08:00-11:00"])
def test_a_limit_that_one_job_fits_is_always_kept(replay, seed, named, reschedule, hours):
    given = {"power_limit": f"2.1kW{hours}", "reschedule": bool(reschedule), "runs": 1}
    result = replay(random_jobs(seed, named), gpu_nodes("n[1-4]"), **given)
    kept = result.power_limit
    assert kept.baseline.peak_kw > 2.1 >= kept.scenario.peak_kw - 1e-6
    assert {name for name, line in result.scenario.lines.items() if line.attempts} == {"completed"}
    quarters = result.scenario.tables["quarter_hours"]["kw"].to_numpy()
    assert quarters.sum() / 4 == close(result.scenario.total_kwh, 1e-6)


@pytest.mark.parametrize("named", [True, False])
def test_work_is_neither_lost_nor_gained_when_modes_change_under_running_jobs(replay, named):
    class Flipping:
        every_s = 1000

        def decide(self, view):
            return Plan(modes="cap250" if view.now_s // 1000 % 3 else ())

    result = replay(random_jobs(3, named), gpu_nodes("n[1-4]"), policy=Flipping(), until=at(60))
    before, after = (side.lines["completed"] for side in (result.baseline, result.scenario))
    # With t hours capped, the runs are 0.04 t / 1.04 longer, and draw 0.3 kW less for t.
    hours, usual_hours = after.gpu_hours / 2, before.gpu_hours / 2
    capped_hours = (hours - usual_hours) * 1.04 / 0.04
    assert 0.6 < capped_hours / hours < 0.72
    assert after.kwh == close(1.1 * hours - 0.3 * capped_hours, 1e-6)


class TestAdvice:
    @pytest.fixture
    def advise(self, write):
        def run(run_hours, **given):
            rows = ((h, h + run_hours, f"n{n}") for h in range(0, 480, 6) for n in (1, 2))
            deep = '[[nodes.modes]]\nname = "cap150"\ngpu_cap_watts = 150\nrun_time = 1.15\n'
            cluster = write("c.toml", gpu_nodes("n[1-2]") + deep)
            log = write("jobs.csv", jobs(*rows))
            return wattback.advise(log, cluster=cluster, scheduler="slurm", **given)

        return run

    def test_it_is_an_offer_by_default_with_its_curve(self, advise):
        advice = advise(5.5)
        assert "mode" not in [action.kind for action in advice.actions]
        [offer] = [offer for offer in advice.offers if offer.kind == "mode"]
        assert (offer.settings["mode"], offer.slowdown) == ("cap250", close(0.04))
        curve = [(p.slowdown, p.saved_share) for p in offer.trade_offs]
        assert np.ravel(curve) == close([0.04, 1 - 1.04 * 8 / 11, 0.15, 1 - 1.15 * 6 / 11])

    @pytest.mark.parametrize(("most", "mode"), [("3%", None), ("4%", "cap250"), (0.2, "cap150")])
    def test_it_is_an_action_within_the_slowdown_allowed(self, advise, most, mode):
        advice = advise(5, max_slowdown=most)
        found = {action.kind: action for action in advice.actions}
        assert (found["mode"].settings["mode"] if "mode" in found else None) == mode
        assert ('kind = "mode"' in (advice.policy_file or "")) == bool(mode)
        assert advice.combined.keeps_limits

    def test_on_a_full_machine_the_waits_keep_it_an_offer_and_no_week_flatters_it(self, advise):
        advice = advise(6, max_slowdown="5%")
        [offer] = advice.offers
        assert not advice.actions
        assert "--max-wait" in offer.needs
        assert not offer.keeps_limits
        saved_kwh = advice.combined.baseline_kwh * (1 - 1.04 * 8 / 11)
        assert (offer.saves_kwh, offer.saves.kwh.high) == close((saved_kwh, saved_kwh), 1e-3)

    def test_guessed_hardware_gets_none(self, write):
        log = jobs(*((h, h + 6, "n1") for h in range(0, 240, 6)))
        advice = wattback.advise(write("jobs.csv", log))
        assert "measured" in next(tried.reason for tried in advice.tried if tried.kind == "mode")
