"""The loop's safety rules, journal and sums, on a cluster in memory."""

import json
import math

import pytest

from tests.support.fake_cluster import GROUP, START_S, Asks, FakeCluster, KilledError, Timer
from tests.support.helpers import close
from wattback import InputError
from wattback.energy.kinds import Facts
from wattback.levers.node_order.policy import NodeOrder
from wattback.levers.power.timer import IdleTimer
from wattback.live.adapter import Service, Verb
from wattback.live.journal import Journal
from wattback.policy.plan import Hold
from wattback.policy.view import Power

ALL = (0, 1, 2, 3)


@pytest.fixture
def cluster():
    return FakeCluster()


def entries(state, event, mode="apply"):
    files = sorted((state / mode).glob("*.jsonl"))
    lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return [entry for entry in lines if entry["event"] == event]


@pytest.mark.parametrize(
    "facts", [{"held": 0.25}, *({"service": service} for service in list(Service)[1:])], ids=str
)
def test_a_node_that_is_busy_or_not_ours_is_left_alone(cluster, tmp_path, facts):
    cluster.set("n1", **facts)
    with cluster.loop(tmp_path, Asks(sleep=(1, 2))) as loop:
        cluster.run(loop, 3)
    assert cluster.did(Verb.SLEEP) == ["n2"]


def test_nodes_that_are_off_and_not_ours_are_not_woken(cluster, tmp_path):
    cluster.set("n0", "n1", "n2", "n3", power=Power.OFF)
    cluster.set("n0", service=Service.DRAINED)
    cluster.set("n1", service=Service.RESERVED)
    with cluster.loop(tmp_path, Asks(wake=ALL), exclude=frozenset({"n2"})) as loop:
        cluster.run(loop, 3)
    assert cluster.did(Verb.WAKE) == ["n3"]


def test_a_misspelt_exclusion_stops_all_sleep(cluster, tmp_path):
    with cluster.loop(tmp_path, Asks(sleep=ALL), exclude=frozenset({"n01"})) as loop:
        cluster.run(loop)
    assert (cluster.actions, "n01" in loop.trouble) == ([], True)


def test_the_minimum_stays_on_and_is_restored(cluster, tmp_path):
    with cluster.loop(tmp_path, Asks(sleep=ALL), min_on=2) as loop:
        cluster.run(loop, 3)
        assert cluster.having(power=Power.ON) == ["n2", "n3"]
        cluster.set("n3", service=Service.DOWN)
        cluster.run(loop, 4)
    assert cluster.having(power=Power.ON, service=Service.FREE) == ["n0", "n2"]


def test_the_rate_limit_holds_across_restarts(tmp_path):
    cluster = FakeCluster(20)
    for _ in range(4):  # at 0, 20, 40 and 60 s
        with cluster.loop(tmp_path, Asks(sleep=range(20)), actions_a_minute=3) as loop:
            cluster.run(loop, every_s=20)
    assert [len(action.nodes) for action in cluster.actions] == [3, 3]
    assert entries(tmp_path, "withheld")[0]["counts"]["the limit of 3 actions a minute"] == 16


def test_a_wake_outlasts_the_rate_limit_and_beats_a_sleep(cluster, tmp_path):
    cluster.set("n1", "n2", "n3", power=Power.OFF)
    policies = Asks(wake=(1, 2, 3), every_s=3600), Asks(sleep=(1,))
    with cluster.loop(tmp_path, *policies, actions_a_minute=1) as loop:
        cluster.run(loop, 3)
    assert [(a.verb, *a.nodes) for a in cluster.actions] == [("wake", f"n{n}") for n in (1, 2, 3)]


class Raises(Asks):
    def decide(self, view):
        raise ZeroDivisionError("no luck")


@pytest.mark.parametrize(
    ("fault", "policy", "cause"),
    [
        ({"uncertainty": "just restarted"}, Asks(), "just restarted"),
        ({"look_s": 31}, Asks(), "over 30 s old"),
        ({"look_s": -5}, Asks(), "over 30 s old"),
        ({}, Raises(), "Raises failed: no luck"),
        ({}, Asks(sleep=(-1,)), "does not exist"),
    ],
)
def test_in_doubt_nodes_are_woken_and_none_is_taken_away(cluster, tmp_path, fault, policy, cause):
    vars(cluster).update(fault)
    cluster.set("n0", power=Power.OFF)
    wishes = Asks(wake=(0,), sleep=(1,), quarantine=(Hold(2, math.inf, "odd"),))
    with cluster.loop(tmp_path, wishes, policy) as loop:
        cluster.run(loop, 2)
    assert [action.verb for action in cluster.actions] == [Verb.WAKE]
    assert [cause in entry["reason"] for entry in entries(tmp_path, "trouble")] == [True]


def test_an_unreadable_cluster_is_tried_again(cluster, tmp_path):
    with cluster.loop(tmp_path, Asks(sleep=(1,))) as loop:
        cluster.error = "no answer"
        cluster.run(loop, 2)
        assert (loop.trouble, cluster.actions) == ("no answer", [])
        cluster.error = None
        cluster.run(loop)
    assert (loop.trouble, cluster.did(Verb.SLEEP)) == ("", ["n1"])


def test_a_failed_boot_gets_one_substitute_and_three_more_tries(cluster, tmp_path):
    with cluster.loop(tmp_path, Asks(sleep=(1, 2, 3))) as loop:
        cluster.run(loop, 2)
    cluster.broken.add("n1")
    with cluster.loop(tmp_path, Asks(wake=(1,))) as loop:
        cluster.run(loop, 200)
    assert cluster.did(Verb.WAKE) == ["n1", "n2", "n1", "n1", "n1"]
    times = [entry["time_s"] for entry in entries(tmp_path, "wake") if entry["nodes"] == ["n1"]]
    assert [b - a for a, b in zip(times, times[1:], strict=False)] == [720, 1320, 2520]  # noqa: RUF007
    assert loop.journal.holdings.totals["failed_boots"] == 4


class Flaps(Asks):
    def decide(self, view):
        return (Asks(sleep=(1,)) if view.power[1] == Power.ON else Asks(wake=(1,))).decide(view)


def test_a_flapping_policy_is_stopped_until_the_next_day(cluster, tmp_path):
    with cluster.loop(tmp_path / "a", Flaps()) as loop:
        cluster.run(loop, 100, every_s=120)
        assert len(cluster.did(Verb.SLEEP)) == 24
        cluster.wait(86_400)
        cluster.run(loop, 2)
    assert len(cluster.did(Verb.SLEEP)) == 25


def test_quarantine_is_capped_and_ends_on_time_with_no_journal(cluster, tmp_path):
    holds = tuple(Hold(node, START_S + 300, "eats jobs") for node in (1, 2))
    with cluster.loop(tmp_path / "a", Asks(quarantine=holds)) as loop:
        cluster.run(loop, 4)
    (action,) = cluster.actions
    assert (action.nodes, action.reason, action.until_s) == (("n1",), "eats jobs", START_S + 300)
    with cluster.loop(tmp_path / "b") as loop:
        cluster.run(loop)
        assert not cluster.did(Verb.LIFT)
        cluster.run(loop)
    assert cluster.did(Verb.LIFT) == ["n1"]


def test_an_administrator_may_end_a_quarantine(cluster, tmp_path):
    with cluster.loop(tmp_path, Asks(quarantine=(Hold(1, START_S + 3600, "odd"),))) as loop:
        cluster.run(loop)
        cluster.set("n1", service=Service.FREE, quarantined_until_s=math.nan)
        cluster.run(loop, 3)
    assert cluster.did(Verb.QUARANTINE) == ["n1"]


class Switches(Asks):
    switches_power = True


@pytest.mark.parametrize("apply", [True, False])
def test_beside_power_control_an_empty_node_in_quarantine_is_off(cluster, tmp_path, apply):
    """Its job ends at 120 s. It is seen off from 180 s, and is free again at 600 s."""
    cluster.set("n1", held=0.5)
    policy = Switches(quarantine=(Hold(1, START_S + 600, "odd"),))
    with cluster.loop(tmp_path, policy, apply=apply) as loop:
        cluster.run(loop, 2)
        assert not loop.journal.holdings.asleep
        cluster.set("n1", held=0.0)
        cluster.run(loop, 10 if apply else 11)  # in shadow mode, it looks once more for a new job
    assert (loop.snapshot.view.power[1], loop.snapshot.service[1]) == (Power.OFF, Service.FREE)
    assert loop.journal.holdings.totals["off_j"] >= (100 - 10) * 480


@pytest.mark.parametrize(("policy", "exclude"), [(Asks, ()), (Switches, ("n1",))])
def test_a_node_in_quarantine_stays_on_if_it_is_not_ours_to_switch(
    cluster, tmp_path, policy, exclude
):
    cluster.set("n1", service=Service.QUARANTINED, quarantined_until_s=START_S + 100)
    with cluster.loop(tmp_path, policy(), exclude=frozenset(exclude)) as loop:
        cluster.run(loop, 3)
    assert [action.verb for action in cluster.actions] == [Verb.LIFT]


def test_a_node_in_quarantine_that_someone_switches_on_stays_on(cluster, tmp_path):
    with cluster.loop(tmp_path, Switches(quarantine=(Hold(1, math.inf, "odd"),))) as loop:
        cluster.run(loop, 4)
    cluster.set("n1", power=Power.ON)
    with cluster.loop(tmp_path, Switches()) as loop:
        cluster.run(loop, 4)
    assert cluster.did(Verb.SLEEP) == ["n1"]


def test_a_warm_pool_spans_partitions_as_in_replay_and_a_substitute_does_not(tmp_path):
    cluster = FakeCluster(6)
    cluster.set("n3", "n4", "n5", pool="debug")
    with cluster.loop(tmp_path, IdleTimer(0, warm_pool=1)) as loop:
        cluster.run(loop, 3)
    assert cluster.having(power=Power.ON) == ["n0"]
    cluster.broken.add("n3")
    with cluster.loop(tmp_path, Asks(wake=(3,))) as loop:
        cluster.run(loop, 5)
    assert cluster.did(Verb.WAKE) == ["n3", "n4"]


def test_a_job_waits_only_for_nodes_of_its_own_partition(cluster, tmp_path):
    cluster.set("n3", pool="debug")
    cluster.jobs.append({"job": 1, "cpus": 4, "like": "n0"})
    with cluster.loop(tmp_path, Asks(sleep=(3,))) as loop:
        cluster.run(loop, 3)
        assert "wait_s" not in loop.journal.holdings.totals
        cluster.jobs.append({"job": 2, "cpus": 4, "like": "n3"})
        cluster.run(loop)
    assert loop.journal.holdings.totals["wait_s"] == 60


def test_policies_start_afresh_when_a_node_becomes_a_new_kind(cluster, tmp_path):
    with cluster.loop(tmp_path, Timer(3600)) as loop:
        cluster.run(loop)
        before = loop._state.runners[0].policy
        cluster.set("n1", facts=Facts(cpus=8))
        cluster.run(loop)
        assert loop._state.runners[0].policy is not before


def weights(cluster):
    return [node.weight for node in cluster.nodes.values()]


def test_one_frugal_node_is_put_ahead_of_the_rest_of_its_kind(tmp_path):
    cluster = FakeCluster(20)
    frugal = {"n3": GROUP.model_copy(update={"watts": (100, 200)})}
    with cluster.loop(tmp_path, NodeOrder(), groups=frugal) as loop:
        cluster.run(loop, 2)
    assert weights(cluster) == [11] * 3 + [10] + [11] * 16


def test_weights_follow_the_order_within_the_sites_own_ranking(tmp_path):
    cluster = FakeCluster(6)
    cluster.set("n4", "n5", weight=14)
    with cluster.loop(tmp_path, Asks(order=(9, 7, 7, 1, 0, -1))) as loop:
        cluster.run(loop, 2)
        assert (weights(cluster), len(cluster.actions)) == ([13, 11, 11, 10, 18, 14], 3)
        cluster.set("n0", "n1", "n2", weight=10)  # as when slurmctld restarts
        cluster.run(loop)
        assert weights(cluster) == [13, 11, 11, 10, 18, 14]
        cluster.set("n0", weight=500)  # an administrator
        loop.undo(retry=False)
    assert weights(cluster) == [500, 10, 10, 10, 14, 14]


@pytest.mark.parametrize("landed", [False, True])
def test_release_after_a_kill_in_mid_action(cluster, tmp_path, monkeypatch, landed):
    act = cluster.act

    def killed(action):
        if action.verb != Verb.SLEEP or landed:
            act(action)
        if action.verb == Verb.SLEEP:
            raise KilledError
        return {}

    cluster.set("n0", power=Power.OFF)  # not by us
    wishes = Asks(sleep=(1,), order=(0, 1, 2, 3), quarantine=(Hold(2, math.inf, "odd"),))
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "act", killed)
        with pytest.raises(KilledError), cluster.loop(tmp_path, wishes) as loop:
            loop.cycle()
    with next((tmp_path / "apply").glob("*.jsonl")).open("a") as journal:
        journal.write('{"event": "outc')
    with cluster.loop(tmp_path) as loop:
        for _ in range(5):
            loop.undo(retry=False)
            cluster.wait(60)
    assert cluster.having(power=Power.ON, service=Service.FREE, weight=10) == ["n1", "n2", "n3"]
    journal = Journal(tmp_path / "apply")
    held = journal.holdings
    assert (held.asleep, held.weights, held.quarantined, journal.damaged) == ({}, {}, {}, 1)


def test_one_instance_at_a_time(cluster, tmp_path):
    with cluster.loop(tmp_path / "a") as first:
        first.cycle()
        with pytest.raises(InputError, match=r"process \d+"), cluster.loop(tmp_path / "a"):
            pass
        with pytest.raises(InputError, match="on this host"), cluster.loop(tmp_path / "b") as other:
            other.cycle()
    with pytest.raises(InputError, match="journal of"), FakeCluster().loop(tmp_path / "a") as loop:
        loop.cycle()


def test_a_policy_hears_of_each_ended_job_once_even_from_cron(cluster, tmp_path):
    job = {"user": "ann", "cpus": 6, "like": "n1", "given_s": START_S, "start_s": START_S}
    for number in range(6):
        ended = {"job": number, "end_s": cluster.now_s, "nodes": f"n[1,{2 + number % 2}]"}
        cluster.jobs.append(job | ended)
        with cluster.loop(tmp_path, Asks(every_s=180)) as loop:
            cluster.run(loop)
    first, second = loop._state.runners[0].policy.views
    assert (first.ended["job"].tolist(), second.ended["job"].tolist()) == ([0], [1, 2, 3])
    assert second.seats.tolist() == [(0, 1), (0, 3), (1, 1), (1, 2), (2, 1), (2, 3)]
    assert second.ended[["size", "cpu_size", "gpu_size", "name"]][0].item() == (1.5, 1.5, 0, -1)
    assert second.ended["user"][0] == first.ended["user"][0] >= 0


@pytest.mark.parametrize("apply", [True, False])
def test_the_saving_of_a_night_and_a_boot(cluster, tmp_path, apply):
    """n1 sleeps at 23:00 and is seen off from 23:01 to 01:00. Then a job needs it."""
    cluster.now_s -= 3600
    cluster.set("n0", "n2", "n3", held=1.0)
    with cluster.loop(tmp_path, Timer(0), apply=apply, predicted=2.4) as loop:
        cluster.run(loop, 121)
        cluster.set("n1", held=1.0)
        if apply:
            cluster.set("n1", power=Power.STARTING)
            cluster.due["n1"] = cluster.now_s + 120
        cluster.run(loop, 4)
    totals = loop.journal.holdings.totals
    assert totals["off_j"] == (100 - 10) * 119 * 60
    assert totals["switching_j"] == (250 - 100) * (60 + 120)
    assert (totals["boots"], totals["wait_s"], totals["watched_s"]) == (1, 120, 124 * 60)
    assert totals["predicted_j"] == close(100 * 124 * 60)
    days = loop.journal.days()
    assert [day["watched_s"] for day in days.values()] == [59 * 60, 65 * 60]
    assert bool(cluster.actions) == apply


def test_time_unwatched_or_off_by_other_hands_saves_nothing(cluster, tmp_path):
    cluster.set("n0", power=Power.OFF)
    with cluster.loop(tmp_path, Asks(sleep=(1,))) as loop:
        cluster.run(loop, 3)
        cluster.wait(3600)
        cluster.run(loop, 2)
    assert loop.journal.holdings.totals["off_node_s"] == 120


def test_no_time_counts_twice_after_a_kill(cluster, tmp_path):
    with cluster.loop(tmp_path, Asks()) as loop:
        cluster.run(loop)
        saved = (loop.folder / "state").read_bytes()
        cluster.run(loop)
        (loop.folder / "state").write_bytes(saved)  # as if killed before it saved again
    with cluster.loop(tmp_path, Asks()) as loop:
        cluster.run(loop, 2)
    assert loop.journal.holdings.totals["watched_s"] == 120


def test_shadow_moves_a_job_to_a_node_that_would_be_on(cluster, tmp_path):
    with cluster.loop(tmp_path, Timer(0), apply=False) as loop:
        cluster.run(loop, 3)
        cluster.set("n0", held=0.5)
        cluster.run(loop, 3)
        assert loop.snapshot.view.held.tolist() == [0, 0, 0, 0.5]
        cluster.set("n1", held=0.5)
        cluster.run(loop)
        assert loop.snapshot.view.power.tolist() == [Power.OFF, Power.STARTING, Power.OFF, Power.ON]
    assert (cluster.actions, loop.journal.holdings.totals["boots"]) == ([], 1)


def test_shadow_lets_a_delayed_job_end_later(cluster, tmp_path):
    cluster.set("n0", "n2", "n3", held=1.0)
    with cluster.loop(tmp_path, Timer(0), apply=False) as loop:
        cluster.run(loop, 3)
        cluster.set("n1", held=1.0)
        cluster.run(loop, 6)  # last seen busy at 480 s
        cluster.set("n1", held=0.0)
        cluster.run(loop, 4)
    assert [e["time_s"] - START_S for e in entries(tmp_path, "sleep", "shadow")] == [0, 480 + 120]
