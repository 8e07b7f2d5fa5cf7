"""Doing without nodes, in replay and in advice. Expected values are worked out by hand.

Unless a test says otherwise, a node has 4 CPUs, and draws 100 W idle, 300 W busy and 10 W off.
"""

import json
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import wattback
from tests.support import clusters
from tests.support.clusters import cluster, office_hours
from tests.support.helpers import at, cli, close, csv
from wattback import InputError
from wattback.commands import inputs
from wattback.levers.candidates import PlanLimits, Search
from wattback.levers.power.timer import IdleTimer, SchedulerTimer
from wattback.levers.retire import search
from wattback.levers.retire.policy import WithoutNodes
from wattback.levers.schedulers import Scheduler
from wattback.report.commands.advise import text
from wattback.simulation import waits, without
from wattback.simulation.kernel import records as k
from wattback.simulation.run import prepare, simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.scoring import Scorer

APRIL_H = 30 * 24  # the logs begin on 2 March


def jobs(*rows, columns="nodes cpus"):
    """Rows of a start and an end in hours, and the values of the other columns."""
    timed = (
        (n, "completed", at(a), at(a), at(b), *rest) for n, (a, b, *rest) in enumerate(rows, 1)
    )
    return csv(f"job state submit start end {columns}", *timed)


def kind(names, watts, more=""):
    return (
        f'[[nodes]]\nnames = "{names}"\nkind = "{names[:3]}"\ncpus = 4\nwatts = {watts}\n{more}\n'
    )


@pytest.fixture
def replay(write):
    def run(log, nodes, **given):
        return wattback.replay(write("jobs.csv", log), cluster=write("c.toml", nodes), **given)

    return run


@pytest.fixture
def loaded(write):
    @contextmanager
    def load(log, nodes):
        given = {"cluster": write("c.toml", nodes)}
        with inputs.opened((write("jobs.csv", log),), given) as (history, settings):
            yield prepare(history, settings)

    return load


class TestReplay:
    @pytest.mark.parametrize("reschedule", [False, True])
    @pytest.mark.parametrize("named", [True, False])
    def test_a_retired_node_draws_nothing_and_its_job_waits(self, replay, named, reschedule):
        rows = [(0, 4, "n1", 4), (3, 5, "n2", 4), (8, 10, "n1", 4)]
        log = jobs(*rows, columns="nodes cpus" if named else "user cpus")
        result = replay(log, cluster(2), without="n2", reschedule=reschedule, runs=1, price=0.5)
        assert result.scenario.total_kwh == close(8 * 0.3 + 2 * 0.1)
        assert (result.change.saved_kwh, result.change.saved_cost) == close((1.0, 0.5))
        assert (result.change.added_wait_s, result.change.jobs_unplaced) == close((3600 / 3, 0))
        assert any("then draw nothing" in sentence for sentence in result.assumptions)

    def test_work_that_is_pushed_past_the_end_is_no_saving(self, replay):
        change = replay(jobs((0, 10, "n1", 4), (0, 10, "n2", 4)), cluster(2), without="n2").change
        assert (change.saved_kwh, change.undone_kwh, change.added_wait_s) == close((0, 3, 18_000))

    def test_jobs_of_a_kind_that_is_gone_move_only_to_nodes_that_are_no_slower(self, replay):
        log = jobs((0, 4, "old1", 4), (6, 10, "new1", 4))
        nodes = kind("old1", [200, 500]) + kind("new1", [100, 300], "speed = 2")
        assert replay(log, nodes, without="old1").change.saved_kwh == close(2 + 4 * (0.3 - 0.2))
        change = replay(log, nodes, without="new1").change
        assert (change.jobs_unplaced, change.undone_kwh) == close((1, 4 * 0.3))

    def test_beside_a_timer_it_saves_what_the_timer_leaves(self, replay):
        log, nodes = jobs((0, 10, "n1", 4)), cluster(3) + "stop_s = 0"
        result = replay(log, nodes, without="n2", idle_timer="1h")
        assert result.scenario.total_kwh == close(3 + 0.1 + 9 * 0.01)

    def test_the_sites_own_power_saving_is_not_claimed_again(self, replay, write):
        off = write("off.csv", csv("node start end kind", ("n2", at(2), at(10), "off")))
        log = jobs((0, 1, "n2", 4), (2, 10, "n1", 4))
        change = replay(log, cluster(2), without="n2", outages=off).change
        assert change.saved_kwh == close(2 * 0.1 + 8 * 0.01)

    def test_a_season_saves_down_to_the_off_watts_and_ends(self, replay):
        rows = [(APRIL_H - 4, APRIL_H - 2, "n2", 4), (APRIL_H - 3, APRIL_H + 5, "n1", 4)]
        change = replay(jobs(*rows), cluster(2), without="n2@Dec-March").change
        # The second job waits for the first, or it would start on n2 in April.
        assert change.added_wait_s == close(3600 / 2)
        assert change.saved_kwh == close(4 * 0.09 - 1 * 0.1)

    def test_a_node_that_a_timer_stopped_is_still_off_after_its_season(self, loaded):
        log = jobs((APRIL_H - 5, APRIL_H + 31 * 24, "n1", 4))
        policies = (SchedulerTimer(IdleTimer(600)), WithoutNodes(("n2",), (4,)))
        with loaded(log, cluster(2)) as workload:
            switches = simulate(workload, Scenario(policies=policies)).switches
        assert k.ON not in switches["power"][:-1]

    def test_idle_time_that_is_doubtful_is_not_claimed(self, replay):
        log = clusters.log(clusters.full([1], 20))
        change = replay(log, cluster(2), without="n2").change
        assert (change.saved_kwh, change.supported_kwh) == close((484 * 0.1, 0))

    def test_nor_is_work_that_moves_to_another_kind_which_may_not_be_there(self, replay):
        log = clusters.log(clusters.full([1], 20))
        change = replay(log, cluster(1) + kind("new1", [50, 100]), without="n1").change
        assert (change.saved_kwh, change.supported_kwh) == close((484 * 0.25, 0))

    def test_the_nodes_do_not_come_back_where_the_log_has_a_gap(self, loaded):
        with loaded(jobs((0, 4, "n1", 4), (3, 5, "n2", 4), (9, 10, "n1", 4)), cluster(2)) as full:
            gap = (full.origin_us + round(3.5 * 3600e6), full.window.until_us, "edge")
            workload = replace(full, window=replace(full.window, gaps=(gap,)))
            trace = simulate(workload, Scenario(policies=(WithoutNodes(("n2",)),)))
        assert set(trace.placed["node"]) == {0}
        assert trace.switches[["time", "power"]].tolist() == [(0, k.OFF), (3.5 * 3600e6, k.ON)]

    def test_names_are_matched_long_or_short(self, replay):
        log = jobs((0, 1, "n1.site.org", 4), (1, 2, "n2.site.org", 4))
        assert replay(log, cluster(2), without=["n2"]).change.saved_kwh == close(0.2)

    @pytest.mark.parametrize(
        ("given", "message"),
        [
            ("n[2-4]", r"no node n\[3-4\]. Its nodes are n\[1-2\]"),
            ("n[1-2]", "every node"),
            ("n[1", "no host list"),
            ("", "no host list"),
            ("n1@summer", "no season"),
            ("n[1-99999999]", "the limit"),
        ],
    )
    def test_bad_input_gets_one_message(self, replay, given, message):
        with pytest.raises(InputError, match=message):
            replay(jobs((0, 1, "n1", 4)), cluster(2), without=given)

    @pytest.mark.parametrize(
        ("season", "months"),
        [("jun-aug", (6, 7, 8)), ("December-jan", (12, 1)), ("7, 08", (7, 8)), ("sept", (9,))],
    )
    def test_seasons(self, season, months):
        assert WithoutNodes.parse(f"n[1-2] @ {season}") == WithoutNodes(("n1", "n2"), months)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_no_node_is_overfull_and_no_wait_is_hidden(loaded, seed, named):
    """Random jobs of CPUs and GPUs, which fit 6 nodes as logged, on those that are left."""
    random, rows, free_h = np.random.default_rng(seed), [], np.zeros((6, 2))
    for _ in range(60):
        nodes, half = random.choice(6, random.choice([1, 1, 2, 5]), False), random.integers(2)
        start = free_h[nodes, half].max() + random.integers(3)
        free_h[nodes, half] = end = start + random.integers(1, 5)
        names = " ".join(f"n{n + 1}" for n in nodes)
        rows.append((start, end, names, len(nodes), random.integers(1, 3) * len(nodes), len(nodes)))
    log = jobs(*rows, columns=f"{'nodes' if named else 'user'} node_count cpus gpus")
    with loaded(log, cluster(6) + "gpus = 2\ngpu_watts = [10, 100]") as workload:
        tasks, span = workload.tasks, (workload.origin_us, workload.window.until_us)
        for count, reschedule, timer in np.ndindex(3, 2, 2):
            out = random.choice(6, count + 1, False)
            policies = [WithoutNodes(tuple(f"n{n + 1}" for n in out))]
            policies += [SchedulerTimer(IdleTimer(600))] * timer
            trace = simulate(workload, Scenario(bool(reschedule), policies=tuple(policies)))
            runs, left = trace.runs, 6 - len(out)
            assert not np.isin(trace.placed["node"], out).any()
            assert sorted(runs["job"]) == np.flatnonzero(tasks["width"] <= left).tolist()
            assert (trace.states[tasks["width"] > left] == k.BLOCKED).all()
            running = (runs["start"] <= runs["start"][:, None]) & (
                runs["end"] > runs["start"][:, None]
            )
            assert (running @ tasks["total_gpus"][runs["job"]]).max() <= 2 * left
            if len(trace.placed):
                run_of = np.repeat(np.arange(len(runs)), runs["width"])
                on_node = trace.placed["node"][:, None] == np.arange(6)
                assert (running[:, run_of].astype(int) @ on_node).max() <= 2
            waited_s = (runs["start"] - tasks["submit"][runs["job"]]) / 1e6
            assert waits.of_tasks(workload, trace, span)[runs["job"]] == close(waited_s)


def in_shifts(nodes, days, at_once):
    """Office hours on so many nodes at once, which take turns from day to day."""
    return [
        (f"{d}-{n}", *[24 * d + 9] * 2, 24 * d + 17, "completed", nodes[(d + n) % len(nodes)], "a")
        for d in days
        for n in range(at_once(d))
    ]


@pytest.fixture
def chosen(loaded):
    def choose(rows, nodes):
        with loaded(clusters.log(rows), nodes) as workload:
            span = (workload.window.since_us, workload.window.until_us)
            scorer = Scorer(workload, Scenario(), span)
            found = search.candidates(Search(scorer, PlanLimits(30, 24), Scheduler(), 0))
        return found[0] if isinstance(found, list) else found

    return choose


N = [f"n{n}" for n in range(1, 9)]


class TestSearch:
    def test_the_least_efficient_go_and_a_margin_stays(self, chosen):
        nodes = cluster(5) + cluster(3, "[180, 300]", first=6)
        settings = chosen(in_shifts(N, range(10), lambda _: 4), nodes).instructions.settings
        assert settings["nodes"] == "n[6-8]"
        assert settings["peak_headroom_before"] == close(4 / 8)
        assert settings["peak_headroom_after"] == close(1 / 5)

    def test_a_slow_kind_goes_as_a_whole_though_it_draws_less(self, chosen):
        nodes = kind("old[1-3]", [90, 250]) + kind("new[1-3]", [100, 300], "speed = 2")
        names = [f"{age}{n}" for age in ("old", "new") for n in (1, 2, 3)]
        offer = chosen(in_shifts(names, range(12), lambda _: 2), nodes)
        assert offer.instructions.settings["nodes"] == "old[1-3]"

    def test_a_small_cluster_needs_no_whole_node_as_its_margin(self, chosen):
        nodes = kind("old1", [300, 600]) + kind("new1", [100, 300])
        rows = in_shifts(["old1", "new1"], range(10), lambda _: 1)
        assert chosen(rows, nodes).instructions.settings["nodes"] == "old1"

    def test_but_it_keeps_room_for_its_mean_use_to_grow(self, chosen):
        nodes = kind("old1", [300, 600]) + kind("new1", [100, 300])
        rows = [(d, 24 * d, 24 * d, 24 * d + 23, "completed", "new1", "a") for d in range(1, 10)]
        rows.append((0, 0, 0, 23, "completed", "old1", "a"))  # 23 hours in 24, and 10% more
        assert chosen(rows, nodes) is search.ALL_NEEDED

    def test_growing_demand_widens_the_margin(self, chosen):
        offer = chosen(in_shifts(N, range(10), lambda d: 2 if d < 5 else 3), cluster(8))
        assert offer.instructions.settings["margin"] == close(0.1 + 0.5)
        assert offer.instructions.settings["count"] == 8 - 5  # 3 nodes times 1.6

    def test_one_wide_job_keeps_its_nodes(self, chosen):
        wide = ("wide", 20, 20, 21, "completed", "n[1-6]", "a")
        offer = chosen([*in_shifts(N, range(10), lambda _: 1), wide], cluster(8))
        assert offer.instructions.settings["count"] == 1

    def test_a_full_cluster_needs_every_node(self, chosen):
        assert chosen(clusters.full(range(1, 5), 5), cluster(4)) is search.ALL_NEEDED

    @pytest.mark.parametrize(("days", "months"), [(366, (6, 7, 8)), (300, None)])
    def test_a_season_is_chosen_only_from_a_whole_year(self, chosen, days, months):
        rows = in_shifts(N, range(days), lambda d: 2 if "06" <= at(24 * d)[5:7] <= "08" else 8)
        found = chosen(rows, cluster(8))
        assert found.policies[0].months == months if months else found is search.ALL_NEEDED

    def test_two_summers_in_the_log_do_not_flatter_a_year(self, loaded):
        with loaded(jobs((0, 549 * 24, "n1", 4)), cluster(2)) as workload:
            span = (workload.window.since_us, workload.window.until_us)
            rule = without.Without(("n2",), (6, 7, 8))
            assert without.yearly_weight(workload, [rule], span) == close(92 / 365 * 549 / 184)


@pytest.mark.parametrize("days", [5, 21])
def test_the_offer_claims_only_what_it_adds_to_power_control(write, days):
    """Power control has three nodes off throughout. Retired, they lose only their off watts."""
    log = write("jobs.csv", clusters.log(in_shifts(N, range(days), lambda _: 4)))
    advice = wattback.advise(log, cluster=write("c.toml", cluster(8)), max_wait="10m")
    [power], [offer] = advice.actions, [each for each in advice.offers if each.kind == "retire"]
    hours = (advice.scored.until - advice.scored.since).total_seconds() / 3600
    assert (power.kind, offer.settings["count"], offer.adds_kwh) == ("power", 3, 0)
    assert offer.saves_kwh == close(3 * hours * 0.01)
    assert offer.instead.saves_kwh == pytest.approx(3 * hours * 0.1, rel=0.01)
    assert all(line.startswith("# ") for line in offer.apply)
    assert "headroom would fall to 20%" in " ".join(text.about(advice, offer))


def test_an_offer_that_adds_nothing_to_power_control_is_made_in_its_place(write):
    # Nodes that are off draw nothing here, so retiring one saves no more than switching it off.
    rows = [(h, h + 8, f"new{n}", 4) for h in range(0, 240, 24) for n in (1, 2)]
    nodes = kind("new[1-5]", [100, 300], "off_watts = 0")
    advice = wattback.advise(
        write("jobs.csv", jobs(*rows)), cluster=write("c.toml", nodes), max_wait="10m"
    )
    [power], [offer] = advice.actions, advice.offers
    hours = (advice.scored.until - advice.scored.since).total_seconds() / 3600
    assert (power.kind, offer.settings["count"], offer.instead) == ("power", 2, None)
    assert offer.saves_kwh + offer.doubtful_kwh == close(2 * hours * 0.1)
    assert "instead of switching idle nodes off" in offer.needs


def test_the_command_line_hides_the_names_if_asked(write):
    rows = [(*row[:5], f"secret{row[5]}", row[6]) for row in office_hours([1, 2], 1)]
    log = write("jobs.csv", clusters.log(rows))
    done = cli("replay", log, "--without", "secretn2", "--json", "--anonymise", check=True)
    assert "secret" not in done.stdout + done.stderr
    assert json.loads(done.stdout)["policies"][0].startswith("doing without 1 node")
