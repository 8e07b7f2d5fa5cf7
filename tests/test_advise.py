"""`wattback advise` on clusters with planted causes. Of 20 days, the last 8 are scored."""

import json

import kubernetes_objects as k8s
import pytest
from clusters import cluster, full, log, office_hours
from helpers import EXAMPLE, at, cli, close, csv

import wattback
from wattback.advice import snippets
from wattback.simulation.scenario import Checkpoints


@pytest.fixture
def advise(write):
    def run(rows, nodes, **options):
        text = rows if isinstance(rows, str) else log(rows)
        return wattback.advise(write("log.csv", text), cluster=write("c.toml", nodes), **options)

    return run


def only(advice, kind):
    (action,) = (action for action in advice.actions if action.kind == kind)
    assert action.saves.kwh.low <= action.saves_kwh <= action.saves.kwh.high
    assert action.added_wait_s <= 30 and not action.jobs_cut_short
    return action


def near(kwh):
    return pytest.approx(kwh, rel=0.1)


def test_a_full_faultless_cluster_gets_no_advice(advise):
    advice = advise(full(range(1, 5), 20), cluster(4))
    assert (advice.actions, advice.combined.saves_kwh, advice.policy_file) == ((), 0, None)
    assert len(advice.tried) == 6


def test_idle_nodes(advise):
    advice = advise(full(range(1, 5), 20), cluster(7), price=0.5, carbon=100)
    action = only(advice, "power")
    assert action.saves_kwh == near(3 * 192 * 0.09) == advice.combined.saves_kwh
    assert action.saves.cost.high == close(action.saves.kwh.high / 2)
    assert action.saves_cost == close(action.saves_kwh / 2)
    assert action.saves.co2_kg.low == close(action.saves.kwh.low / 10)
    assert advice.combined.recovered_share == near(0.9) and action.yearly is None
    assert "SuspendTime=60" in action.apply and "idle_timer" in advice.policy_file


def loops(last="failed"):
    """Each day on n5, a job of bob's fails 20 times, for an hour each."""
    return [
        (f"loop{d}", h, h, h + 1, last if h % 24 == 19 else "failed", "n5", "bob")
        for d in range(20)
        for h in range(24 * d, 24 * d + 20)
    ]


def test_crash_loops_and_their_overlap_with_power(advise):
    advice = advise(full(range(1, 5), 20) + loops(), cluster(5))
    cap, power = only(advice, "retry_cap"), only(advice, "power")
    assert (cap.settings["max_retries"], cap.evidence.users) == (1, ("bob",))
    assert (cap.saves_kwh, cap.freed_node_hours) == close((8 * 18 * 0.2, 8 * 18))
    # The freed hours save their idle watts only together with power control.
    assert advice.combined.saves_kwh == near(8 * (18 * 0.2 + 22 * 0.09))
    assert advice.combined.saves_kwh > cap.saves_kwh + power.saves_kwh
    assert sum(action.adds_kwh for action in advice.actions) == close(advice.combined.saves_kwh)


def test_no_cap_is_advised_where_retries_succeed(advise):
    advice = advise(full(range(1, 5), 20) + loops("completed"), cluster(5), max_cycles=0)
    assert "retry_cap" in [tried.kind for tried in advice.tried]


def test_work_lost_to_preemption(advise):
    rows = []
    for h in range(0, 481, 24):
        rows += [
            (h, h, h, h + 10, "preempted", "n1", "ann"),
            (h, h + 10, h + 10, h + 24, "completed", "n1", "ann"),
        ]
    action = only(advise(rows, cluster(1), max_cycles=0), "checkpoint")
    assert action.saves_kwh == near(8 * 9.5 * 0.2)


def test_a_node_that_eats_jobs(advise):
    rows = []
    for h in range(481):
        user = f"u{h % 7}"
        rows += [
            (h, h, h, h + 0.25, "failed", "n1", user),
            (h, h + 0.25, h + 0.25, h + 0.75, "completed", "n2", user),
        ]
        rows.append((f"other{h}", h, h, h + 1, "completed", "n3", user))
    action = only(advise(rows, cluster(3)), "quarantine")
    assert (action.saves_kwh, action.evidence.nodes) == (near(192 * 0.25 * 0.2), ("n1",))
    assert (
        action.apply[0] == 'scontrol update NodeName=n1 State=DRAIN Reason="wattback: fails jobs"'
    )


def test_work_on_the_thirstier_nodes(advise):
    advice = advise(full([1, 2], 20), cluster(2, "[100, 400]") + cluster(2, "[100, 250]", 3))
    action = only(advice, "node_order")
    assert action.saves_kwh == near(2 * 192 * 0.15)
    assert "scontrol update NodeName=n[3-4] Weight=10" in action.apply


def test_small_jobs_spread_thin(advise):
    advice = advise(log(full(range(1, 5), 20)).replace(",4,u", ",1,u"), cluster(4))
    assert {action.kind for action in advice.actions} == {"power", "packing"}
    assert advice.combined.saves_kwh == near(3 * 192 * 0.09)


def test_a_year_is_given_from_ninety_days(advise):
    action = only(advise(full([1], 100, hours=12), cluster(2)), "power")
    assert action.yearly.kwh.low == near(365 * 24 * 0.09) == action.yearly.kwh.high


def test_a_log_that_cannot_be_replayed_says_what_it_needs(advise):
    advice = advise("JobID|Elapsed|AllocCPUS|State\n1|01:00:00|4|TIMEOUT\n", cluster(1))
    assert (advice.scored, advice.upper_bounds[0].kwh) == (None, close(0.3))
    assert "Start and End" in advice.tried[0].reason
    assert "longer log" in advise(office_hours([1], 0), cluster(1)).tried[0].reason
    bare = csv("start end cpus", *((at(h), at(h + 4), 4) for h in range(0, 480, 4)))
    advice = advise(bare, cluster(2))
    needs = {tried.kind: tried.reason for tried in advice.tried}
    assert (
        only(advice, "power") and "State" in needs["retry_cap"] and "NodeList" in needs["packing"]
    )


def test_states_are_not_said_to_be_missing_where_no_job_ended_early(advise):
    rows = [(n, h, h, h + 20, "timed_out", f"n{n}", "ann") for n, h in enumerate((0, 5, 10), 1)]
    reasons = {tried.kind: tried.reason for tried in advise(rows, cluster(3)).tried}
    assert "retried" in reasons["retry_cap"]


def test_a_users_note_has_only_their_jobs(advise):
    rows = full([1], 20) + loops()
    (finding,) = advise(rows, cluster(5), user="bob").user.findings
    assert (finding.kwh, finding.jobs[0][:4]) == (close(400 * 0.3), "loop")
    with pytest.raises(wattback.InputError, match="Did you mean bob"):
        advise(rows, cluster(5), user="bobb")


def test_idle_nodes_on_kubernetes(advise):
    pods = [
        k8s.pod(f"p{h}", "n1", k8s.container(k8s.ended(h, h + 4)), owner="", phase="Succeeded")
        for h in range(0, 481, 4)
    ]
    advice = advise(k8s.listing(k8s.node("n1"), k8s.node("n2"), *pods), cluster(2))
    action = only(advice, "power")
    assert action.saves_kwh == near(192 * 0.09)
    assert "--kubernetes" in action.apply[-1] and "idle_timer" in advice.policy_file


def test_kubernetes_gets_its_own_words():
    assert "backoffLimit: 3" in snippets.retry_cap(3, True).apply
    assert snippets.quarantine(["a", "b; rm"], 86_400, True).apply[0] == "kubectl cordon a"
    assert "sbatch" not in str(snippets.checkpoint(Checkpoints({"*": 60}), None, True))


def test_the_command(tmp_path, write):
    rows = [(*row[:6], "<b>x</b>") for row in full([1], 20) + loops()]
    arguments = ["--cluster", write("c.toml", cluster(5)), "--html", tmp_path / "a.html"]
    done = cli(
        "advise",
        write("a.csv", log(rows)),
        *arguments,
        "--json",
        "--policy-out",
        tmp_path / "p.toml",
    )
    document, page = json.loads(done.stdout), (tmp_path / "a.html").read_text()
    assert {"power", "retry_cap"} <= {action["kind"] for action in document["actions"]}
    assert document["scored"]["until"] == f"{at(480)}+00:00" and (tmp_path / "p.toml").exists()
    order = [
        page.index(f'id="{name}"')
        for name in ("ledger", "plan", "yield", "nodes", "capacity", "assumptions")
    ]
    assert order == sorted(order) and "<b>x</b>" not in page
    assert "Left out" in cli("advise", EXAMPLE / "sacct.txt").stdout
