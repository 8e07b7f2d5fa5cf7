"""Replay against cases worked by hand. Unless said, nodes have 4 CPUs and draw 100 to 300 W.

A stop takes 60 s and a boot 300 s, both at 200 W; a node that is off draws 10 W.
"""

import json

import numpy as np
import pytest

import wattback
from tests.support.helpers import CLUSTER, EXAMPLE, at, cli, close, csv, wh
from wattback.ledger import coverage, engine
from wattback.policies import Hold, IdleTimer, Plan, Power
from wattback.simulation import outcome

ONE = CLUSTER.replace("n[1-3]", "n1")
TWO = CLUSTER.replace("n[1-3]", "n[1-2]")


def jobs(*rows, more=""):
    """Rows of a job, its submit, start and end in hours, its state, its nodes and its CPUs."""
    timed = ((r[0], *map(at, r[1:4]), *r[4:]) for r in rows)
    return csv(f"job submit start end state nodes cpus {more}".strip(), *timed)


def down(*rows):
    return csv("node start end kind", *((n, at(a), at(b), kind) for n, a, b, kind in rows))


@pytest.fixture
def replay(write, monkeypatch):
    """Replays a log that is known to hold all that ran in the hours asked for."""
    monkeypatch.setattr(coverage, "find_gaps", lambda *_: ())

    def run(log, cluster=CLUSTER, outages=None, hours=10, **options):
        return wattback.replay(
            write("log.csv", log),
            cluster=write("cluster.toml", cluster),
            outages=outages and write("outages.csv", outages),
            since=at(0),
            until=at(hours),
            **options,
        )

    return run


TWICE = jobs((1, 0, 0, 1, "completed", "n1", 4), (2, 5, 5, 6, "completed", "n1", 4))


@pytest.mark.parametrize("log", [TWICE, TWICE.replace(",n1,", ",,")], ids=["named", "nameless"])
def test_an_idle_timer_by_hand(replay, log):
    result = replay(log, ONE, idle_timer="30m", price=2)
    assert wh(result.baseline) == close({"completed": 600, "idle": 800})
    # Off from 1:31 to 5:00, and from 6:36 to 10:00.
    off_wh, transition_wh = 10 * (209 + 204) / 60, 200 * 7 / 60
    assert wh(result.scenario) == close(
        {"completed": 600, "idle": 100, "transition": transition_wh, "off": off_wh}
    )
    saved_kwh = (700 - off_wh - transition_wh) / 1000
    change = result.change
    assert (change.saved_kwh, change.saved_cost) == close((saved_kwh, 2 * saved_kwh))
    assert (change.added_wait_s, change.boots, result.scenario.mean_wait_s) == (150, 1, 150)


def test_switches_are_priced_alike_a_few_nodes_at_a_time(replay, monkeypatch):
    monkeypatch.setattr(outcome, "_SWITCHES", 4)
    monkeypatch.setattr(engine, "PART_ROWS", 4)
    # n2 and n3 idle for half an hour and stop for a minute. n1 is off for 209 + 204 minutes.
    lines = wh(replay(TWICE, idle_timer="30m").scenario)
    assert lines["off"] == close((2 * 569 + 209 + 204) / 6)
    assert lines["transition"] == close((4 * 1 + 5) * 200 / 60)


def test_a_changing_price_is_that_of_the_time_when_a_pooled_node_was_off(replay, write):
    prices = csv("time value", *((at(h), 1 if h < 5 else 3) for h in range(11)))
    options = {"idle_timer": "30m", "price": write("prices.csv", prices)}
    named, pooled = (replay(log, ONE, **options) for log in (TWICE, TWICE.replace(",n1,", ",,")))
    early_wh, late_wh = 350 + 200 / 60 + 2090 / 60, 350 + 1200 / 60 + 2040 / 60
    assert (named.scenario.cost, pooled.scenario.cost) == close(
        [(early_wh + 3 * late_wh) / 1e3] * 2
    )


def test_a_job_that_comes_while_its_node_stops_waits_for_that_and_the_boot(replay):
    log = jobs((1, 0, 0, 1, "completed", "n1", 4), (2, 0, 1.5 + 1 / 180, 2, "completed", "n1", 4))
    assert replay(log, ONE, idle_timer="30m").change.added_wait_s == (40 + 300) / 2


@pytest.mark.parametrize("kept", [{"warm_pool": 1}, {"min_on": 1}])
def test_a_node_that_is_kept_on_spares_the_boot(replay, kept):
    log = jobs((1, 0, 0, 1, "completed", "n1", 4), (2, 5, 5, 6, "completed", "n2", 4))
    change = replay(log, idle_timer="30m", **kept).change
    assert (change.added_wait_s, change.boots) == (0, 0)
    assert change.saved_kwh > 2 * 0.09 * 8


def test_a_late_job_delays_the_one_that_needs_its_node(replay):
    log = jobs(*((n, h, h, h + 1, "completed", "n1", 4) for n, h in enumerate([0, 5, 6])))
    assert replay(log, ONE, idle_timer="30m").change.added_wait_s == 600 / 3


def test_a_job_does_not_share_its_node_with_one_that_had_no_node_names(replay):
    """The log shows two nodes busy in the second hour, so n2 must boot for it."""
    log = jobs((1, 0, 0, 2, "completed", "", 4), (2, 1, 1, 2, "completed", "n1", 4))
    scenario = replay(log, TWO, idle_timer="10m").to_dict()["scenario"]
    assert scenario["mean_wait_s"] == close(300 / 2)
    assert scenario["lines"]["completed"]["kwh"] == close(3 * 0.3)


def test_work_pushed_past_the_end_is_no_saving(replay):
    log = jobs((1, 0, 0, 1, "failed", "n1", 4), (1, 1, 1, 3, "completed", "n1", 4))
    result = replay(log, ONE, hours=3, backoff="1h")
    assert result.baseline.total_kwh - result.scenario.total_kwh == close(0.2)
    assert (result.change.undone_kwh, result.change.unfinished_jobs) == (close(0.3), 1)
    assert result.change.saved_kwh < 0 == result.scenario.finished_jobs


def test_a_cap_on_retries_saves_the_load_and_counts_what_would_have_succeeded(replay):
    doomed = [(1, h, h, h + 1, "failed", "n1", 4) for h in range(5)]
    lucky = [(2, h, h, h + 1, "failed" if h < 3 else "completed", "n2", 4) for h in range(4)]
    result = replay(jobs(*doomed, *lucky), max_retries=1)
    assert wh(result.scenario) == close({"failed": 4 * 300, "idle": 26 * 100})
    change = result.change
    assert (change.jobs_cut_short, change.saved_kwh) == (1, close(5 * 0.2 - 0.3))
    assert replay(jobs(*doomed, *lucky), max_retries=3).change.jobs_cut_short == 0
    assert replay(jobs(*doomed, *lucky), max_restarts=1).change == change


# The same work ran unbroken the day before, which shows that the retry did all of it again.
USUAL = (0, -24, -24, -20, "completed", "n1", 4)
STRUCK = [(1, 0, 0, 2.5, "node_failure", "n1", 4), (1, 2.5, 3, 7, "completed", "n2", 4)]


def test_checkpoints_save_work_and_charge_for_it(replay):
    result = replay(jobs(USUAL, *STRUCK), TWO, checkpoint="1h", checkpoint_cost="6m")
    # Two are taken by 2:12, and 18 minutes are lost. The retry restarts, and takes one more.
    assert wh(result.scenario) == close(
        {"completed": 1200, "checkpoint": 120, "node_failure": 90, "idle": (20 - 4.7) * 100}
    )
    assert result.change.saved_kwh == close(1.8 * 0.2)


def test_checkpoints_get_no_credit_where_the_log_cannot_tell_that_work_was_lost(replay):
    result = replay(jobs(*STRUCK), TWO, checkpoint="1h", checkpoint_cost="6m")
    assert result.change.saved_kwh == close(-3 * 0.1 * 0.2)
    assert any("nothing for 1 interrupted run" in text for text in result.warnings)


def test_checkpoints_lose_where_nothing_fails_and_only_in_the_queues_named(replay):
    rows = [(n, 0, 0, 4, "completed", f"n{n}", 4, queue) for n, queue in [(1, "a"), (2, "b")]]
    log = jobs(*rows, more="queue")
    assert replay(log, checkpoint="a=1h", checkpoint_cost="6m").change.saved_kwh == close(-0.06)
    assert replay(log, checkpoint="auto").change.saved_kwh == 0
    with pytest.raises(wattback.InputError, match="queues are: a, b"):
        replay(log, checkpoint="c=1h")


def test_a_checkpoint_before_the_limit_saves_energy_only_if_the_retry_began_again(replay):
    first = (1, 0, 0, 2, "timed_out", "n1", 4, 7200)
    options = {"checkpoint_before_limit": True, "checkpoint_cost": "6m"}
    alone = replay(jobs(first, more="limit_s"), **options)
    assert (wh(alone.scenario)["completed"], alone.change.saved_kwh) == close((570, 0))
    usual = (0, -24, -24, -21, "completed", "n1", 4, 36_000)
    again = jobs(usual, first, (1, 2, 2, 5, "completed", "n1", 4, 36_000), more="limit_s")
    assert replay(again, **options).change.saved_kwh == close((1.9 - 0.1) * 0.2)


class Avoid:
    every_s = 3600

    def __init__(self, node):
        self.node = node

    def decide(self, view):
        return Plan(order=np.array([name == self.node for name in view.site.names], float))


def test_an_outage_stays_with_its_node(replay):
    outage = down(("n1", 2.5, 3, "failure"))
    log = jobs(USUAL, (1, 0, 1, 2.5, "failed", "n1", 4), (1, 2.5, 3, 7, "completed", "n2", 4))
    spared = replay(log, TWO, outage, policy=Avoid("n1"))
    assert wh(spared.baseline)["node_failure"] == close(450)
    assert wh(spared.scenario) == close({"completed": 1200, "unavailable": 50, "idle": 1550})
    moved_in = replay(jobs((1, 0, 1, 5, "completed", "n2", 4)), TWO, outage, policy=Avoid("n2"))
    assert (wh(moved_in.scenario)["node_failure"], moved_in.scenario.finished_jobs) == (
        close(450),
        1,
    )


@pytest.mark.parametrize("state", ["failed", "node_failure"])
def test_a_failure_with_no_retry_to_show_the_run_time_stays_with_the_job(replay, state):
    result = replay(jobs((1, 0, 1, 3, state, "n1", 4)), policy=Avoid("n1"))
    assert wh(result.scenario) == close({state: 600, "idle": 2800})


def test_node_order_takes_the_efficient_node_within_a_queue(replay):
    cluster = TWO + CLUSTER.replace("n[1-3]", "n3").replace("300", "200")
    rows = [(1, 1, 1, 5, "completed", "n1", 4, "a"), (2, 6, 6, 7, "completed", "n3", 4, "a")]
    assert replay(jobs(*rows, more="queue"), cluster, node_order=True).change.saved_kwh == close(
        0.4
    )
    apart = jobs(rows[0], (*rows[1][:-1], "b"), more="queue")
    assert replay(apart, cluster, node_order=True).change.saved_kwh == 0


def test_quarantine_moves_jobs_off_a_node_that_eats_them_and_expires(replay):
    rows = []
    for n in range(240):
        hour, node, user = n / 4, f"n{n % 3 + 1}", f"u{n % 7}"
        if node == "n1":
            rows.append((n, hour, hour, hour + 0.05, "failed", node, 1, user))
            hour, node = hour + 0.05, "n2"
        rows.append((n, hour, hour, hour + 0.1, "completed", node, 1, user))
    result = replay(jobs(*rows, more="user"), hours=61, quarantine_for="1d")
    failed = result.scenario.lines["failed"].attempts
    assert result.baseline.lines["failed"].attempts == 80 and 3 < failed < 25
    assert result.change.saved_kwh == close((80 - failed) * 0.05 * 0.05)
    assert (result.scenario.finished_jobs, result.scenario.outages.nodes) == (240, 1)
    assert result.scenario.outages.count > 1


def test_one_users_crashes_convict_no_node(replay):
    rows = [(n, n / 10, n / 10, n / 10 + 0.05, "failed", "n1", 1, "ann") for n in range(90)]
    assert replay(jobs(*rows, more="user"), quarantine=True).scenario.outages.count == 0


def test_failed_boots_wake_a_substitute_and_give_an_interval(replay):
    log = jobs(*((n, 2 * n, 2 * n, 2 * n + 0.5, "completed", "n1", 4) for n in range(100)))
    result = replay(log, hours=210, idle_timer="10m", boot_failure=0.25, runs=3)
    assert result.scenario.finished_jobs == 100
    # A boot takes 300 s, and 4/3 of them are needed. Three in a row fail about once.
    assert 360 < result.spread.added_wait_s.low / 2 + result.spread.added_wait_s.high / 2 < 500
    assert result.spread.added_wait_s.low < result.spread.added_wait_s.high


def starts(replay, tmp_path, rows, cluster=TWO, **options):
    """Each row is a submit hour, hours of run, a limit, CPUs and a priority."""
    timed = (
        (n, at(s), at(s), at(s + h), "completed", c, 3600 * limit, p)
        for n, (s, h, limit, c, p) in enumerate(rows)
    )
    log = csv("job submit start end state cpus limit_s priority", *timed)
    replay(log, cluster, reschedule=True, output=tmp_path / "out", **options)
    ran = wattback.audit(tmp_path / "out", per_attempt=True).tables["attempts"].to_pylist()
    first = min(row["start"] for row in ran)
    return sorted((int(r["job"]), (r["start"] - first).total_seconds() / 3600) for r in ran)


def test_backfill_never_delays_the_first_job(replay, tmp_path):
    rows = [(0, 4, 4, 4, 0), (1, 1, 1, 8, 0), (2, 1, 3, 4, 0), (2, 1, 2, 4, 0)]
    assert starts(replay, tmp_path, rows) == [(0, 0), (1, 4), (2, 5), (3, 2)]


def test_backfill_may_use_what_the_first_job_leaves_spare(replay, tmp_path):
    rows = [(0, 4, 4, 2, 0), (1, 1, 1, 3, 0), (2, 5, 5, 2, 0), (2, 5, 5, 1, 0)]
    assert starts(replay, tmp_path, rows, ONE) == [(0, 0), (1, 4), (2, 5), (3, 2)]


@pytest.mark.parametrize(
    ("preempt", "expected"),
    [(False, [(0, 0), (1, 4), (2, 3)]), (True, [(0, 0), (0, 3), (1, 6), (2, 2)])],
)
def test_priority_goes_first_and_may_preempt(replay, tmp_path, preempt, expected):
    rows = [(0, 3, 3, 4, 1), (1, 1, 1, 4, 1), (2, 1, 1, 4, 9)]
    assert starts(replay, tmp_path, rows, ONE, preempt=preempt) == expected


@pytest.mark.parametrize("reschedule", [False, True])
def test_a_job_that_fits_no_node_is_named_and_skipped(replay, reschedule):
    log = jobs((7, 0, 0, 1, "completed", "", 99), (8, 0, 1, 2, "completed", "", 4))
    result = replay(log, reschedule=reschedule)
    assert (result.skipped_jobs, result.scenario.finished_jobs) == (1, 1)
    assert any("1 job (7) fit no node" in warning for warning in result.warnings)


def test_a_log_that_uses_more_than_the_cluster_is_named_and_leaves_no_node_idle(replay):
    log = jobs(*((n, 0, n, 4 + 3 * n, "completed", "", 4) for n in range(3)))
    result = replay(log, TWO, idle_timer="0s", warm_pool=1)
    assert any("more than the cluster has: 3 nodes' worth" in w for w in result.warnings)
    assert (result.change.saved_kwh, result.change.added_wait_s) == close((0, 0))


def test_the_sites_own_power_saving_is_in_the_baseline(replay):
    result = replay(TWICE, ONE, down(("n1", 1, 5, "off"), ("n1", 6, 10, "off")), idle_timer="30m")
    assert wh(result.baseline) == close({"completed": 600, "off": 80})
    assert wh(result.scenario)["idle"] == close(100) and result.change.saved_kwh < 0


def test_nothing_is_saved_where_the_log_is_blind(write):
    log, cluster = write("a.csv", jobs((1, 0, 0, 1, "completed", "n1", 4))), write("c.toml", TWO)
    result = wattback.replay(log, cluster=cluster, until=at(100), idle_timer="30m")
    assert result.change.saved_kwh == close((29 * 90 - 100) / 60 / 1000)


def test_a_policy_sees_the_queue_but_no_start_or_end(replay):
    seen = []

    class Spy:
        every_s = 1800

        def decide(self, view):
            rows = np.concatenate([view.queue, view.running])
            assert np.isnan(view.queue["start_s"]).all() and np.isnan(rows["end_s"]).all()
            seen.append((len(view.queue), len(view.running), len(view.ended), view.held[0]))
            return Plan()

    never = "2,2026-03-02T00:00:00,,2026-03-02T00:45:00,cancelled,,4\n"
    replay(jobs((1, 0, 1, 1.75, "completed", "n1", 2)) + never, hours=2.5, policy=Spy())
    assert seen == [(2, 0, 0, 0), (2, 0, 0, 0), (0, 1, 0, 0.5), (0, 1, 0, 0.5), (0, 0, 1, 0)]


def test_a_plan_cannot_stop_a_busy_node_or_name_a_stranger(replay):
    class Rash:
        every_s = 600

        def __init__(self, nodes):
            self.nodes = nodes

        def decide(self, view):
            assert (view.power[view.held > 0] != Power.OFF).all()
            return Plan(sleep=np.array(self.nodes), quarantine=(Hold(1, view.now_s + 60, ""),))

    assert wh(replay(TWICE, policy=Rash([0, 0, 2])).scenario)["completed"] == close(600)
    with pytest.raises(wattback.InputError, match="by their places"):
        replay(TWICE, policy=Rash([3]))


def deciding(decide, **more):
    return type("Mine", (), {"every_s": 600, "decide": lambda _, view: decide(view), **more})()


@pytest.mark.parametrize(
    "spelt",
    [np.flatnonzero, np.where, np.asarray, lambda flags: set(np.flatnonzero(flags).tolist())],
    ids=["places", "where", "flags", "set"],
)
def test_a_plan_takes_nodes_as_numpy_users_give_them(replay, spelt):
    def decide(view):  # n2 stops at once, for a minute, and is off for the rest of 10 hours
        if view.power[1] == Power.ON:
            return Plan(sleep=spelt(np.arange(2) == 1))

    assert wh(replay(TWICE, TWO, policy=deciding(decide)).scenario)["off"] == close(599 / 6)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (IdleTimer, r"give IdleTimer\(\)"),
        (deciding(lambda _: None, every_s="5m"), "a number of seconds"),
        (deciding(lambda _: {}), "Mine.decide must return a Plan or None, not a dict"),
        (deciding(lambda _: Plan(sleep=["n1"])), "`sleep` has 'n1'"),
        (deciding(lambda _: Plan(wake=[-1])), "Mine names the node -1"),
        (deciding(lambda _: Plan(quarantine=Hold("n1", 1e12, ""))), "names the node 'n1'"),
        (deciding(lambda _: Plan(order=[1, 2])), "each of 3 nodes"),
    ],
)
def test_a_mistake_in_a_policy_is_named(replay, policy, message):
    with pytest.raises((TypeError, wattback.InputError), match=message):
        replay(TWICE, policy=policy)


def test_a_policy_that_switches_without_saying_so_gets_the_notes_on_switching(replay):
    policy = deciding(lambda view: Plan(sleep=view.held == 0))
    result = replay(TWICE, outages=down(("n1", 1, 5, "off")), policy=policy)
    assert any("on top of the site's own" in text for text in result.warnings)
    assert any("to boot" in text for text in result.assumptions)


def test_what_moving_jobs_saves_on_guessed_nodes_is_unverified(replay):
    def warned(cluster):
        return any("moved among" in text for text in replay(TWICE, cluster, pack=True).warnings)

    assert warned(CLUSTER.replace("watts = [100, 300]", "")) and not warned(CLUSTER)


def test_a_result_at_the_prompt_is_short_and_shows_its_warnings(replay):
    result = replay(TWICE, "", idle_timer="30m")
    assert len(repr(result)) < 2_000 and result.warnings[0] in repr(result)
    assert f"saved_kwh={result.change.saved_kwh:.6g}" in repr(result)


def test_the_timer_as_a_policy_does_what_the_kernels_does(replay):
    stepped = replay(TWICE, policy=IdleTimer(1800, warm_pool=1))
    assert wh(stepped.scenario) == close(wh(replay(TWICE, idle_timer="30m", warm_pool=1).scenario))


def test_only_a_policy_file_is_held_to_the_limits_of_run(replay, write):
    file = write("policy.toml", '[[policies]]\nkind = "idle_timer"\nafter_s = 1800\n')
    assert replay(TWICE, ONE, policy=file).change.boots == 0
    assert replay(TWICE, ONE, policy=IdleTimer(1800)).change.boots == 1


@pytest.mark.parametrize("log", [TWICE, TWICE.replace(",n1,", ",,")], ids=["named", "nameless"])
def test_a_stored_scenario_is_priced_alike_by_the_audit(replay, tmp_path, log):
    result = replay(log, idle_timer="30m", output=tmp_path / "out")
    options = {"cluster": tmp_path / "cluster.toml", "since": at(0), "until": at(10)}
    assert wh(wattback.audit(tmp_path / "out", **options)) == close(wh(result.scenario))
    with pytest.raises(wattback.InputError, match="holds a History already"):
        replay(log, output=tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"warm_pool": 1}, "need --idle-timer"),
        ({"idle_timer": "soon"}, "no duration"),
        ({"max_retries": -1}, "cannot be negative"),
        ({"checkpoint": "0s"}, "no duration"),
        ({"boot_failure": 1}, "from 0 to 0.9"),
        ({"preempt": True}, "needs --reschedule"),
    ],
)
def test_bad_options_are_named(replay, options, message):
    with pytest.raises(wattback.InputError, match=message):
        replay(TWICE, **options)


def test_the_command_gives_json_and_a_page(tmp_path):
    arguments = [EXAMPLE / "sacct.txt", "--cluster", EXAMPLE / "cluster.toml", "--idle-timer", "5m"]
    done = cli("replay", *arguments, "--json", "--html", tmp_path / "page.html")
    document = json.loads(done.stdout)
    assert (
        document["scenario"]["lines"]["off"]["kwh"]
        > 0
        == document["baseline"]["lines"]["off"]["kwh"]
    )
    assert document["scenario"]["mean_wait_s"] >= document["baseline"]["mean_wait_s"]
    assert "An idle timer of 5m would have" in (tmp_path / "page.html").read_text()
