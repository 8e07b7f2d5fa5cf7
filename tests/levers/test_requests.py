"""Smaller requests and longer time limits. Expected values are worked out by hand."""

import json

import numpy as np
import pytest

import wattback
from tests.support.helpers import at, close, csv, us
from wattback.advice import user
from wattback.advice.suggestions import suggestions
from wattback.commands import inputs
from wattback.ledger.anonymise import anonymised
from wattback.ledger.audit import audit_history
from wattback.levers.right_size.policies import RightSize
from wattback.levers.schedulers import Scheduler
from wattback.levers.time_limit.policies import RaiseLimits
from wattback.simulation.like_jobs import most_so_far
from wattback.simulation.rules import in_force
from wattback.simulation.run import prepare, simulate
from wattback.simulation.scenario import Scenario

NODES = '[[nodes]]\nnames = "n[1-2]"\ncpus = 8\nmemory_gb = 32\nwatts = {}\n'
STRAIGHT, BENT = NODES.format([100, 300]), NODES.format([100, 280, 300])
WITH_GPUS = STRAIGHT + "gpus = 4\ngpu_watts = [50, 380, 400]\n"
USUAL = {
    "user": "ann",
    "name": "fold",
    "state": "completed",
    "nodes": "n1",
    "cpus": 8,
    "memory_gb": 32,
    "gpus": "",
    "limit_s": 24 * 3600,
    "peak_memory_gb": 4,
    "gpu_load": "",
    "energy_j": "",
}


def run(start, hours=4, busy=2, **changes):
    """A job that keeps `busy` CPUs busy. By default it should ask for 3 CPUs and 12 GB."""
    used = "" if busy is None else busy * hours * 3600
    return (at(start), at(start), at(start + hours), used, *(USUAL | changes).values())


def log(runs):
    header = f"job submit start end cpu_used_s {' '.join(USUAL)}"
    return csv(header, *((n, *each) for n, each in enumerate(runs, 1)))


def daily(days, **changes):
    return [run(24 * day, **changes) for day in range(days)]


@pytest.fixture
def files(write):
    return lambda runs, cluster=STRAIGHT: (write("log.csv", log(runs)), write("c.toml", cluster))


@pytest.fixture
def replay(files):
    def replayed(runs, cluster=STRAIGHT, **options):
        source, cluster = files(runs, cluster)
        return wattback.replay(source, cluster=cluster, **options)

    return replayed


@pytest.fixture
def asks(files):
    """The rules that a policy gives each job, in the order of submission."""

    def given(runs, cluster=STRAIGHT, policy=None):
        source, cluster = files(runs, cluster)
        with inputs.opened((source,), {"cluster": cluster}) as (history, settings):
            scenario = Scenario(policies=(policy or RightSize(),))
            return in_force(prepare(history, settings), scenario).asks

    return given


@pytest.mark.parametrize("seed", range(5))
def test_the_most_so_far_is_that_of_a_plain_search(seed):
    random = np.random.default_rng(seed)
    group, known, now = random.integers(0, [[5], [20], [20]], (3, 60))
    values = np.where(random.random(60) < 0.3, np.nan, random.integers(0, 9, 60))
    most, count = most_so_far(group, values, known, now)
    for row in range(60):
        seen = values[(group == group[row]) & (known <= now[row]) & ~np.isnan(values)]
        assert count[row] == len(seen)
        assert most[row] == seen.max() if len(seen) else np.isnan(most[row])


def test_no_run_chooses_its_own_request_or_that_of_one_submitted_before_it_ended(asks):
    def with_fourth(**use):
        return asks([*daily(3), run(72, **use), run(75, nodes="n2"), run(96)])

    light, heavy = with_fourth(), with_fourth(busy=8, peak_memory_gb=30)
    assert light["cpu_share"].tolist() == [1, 1, 1, 3 / 8, 3 / 8, 3 / 8]
    assert light["memory_share"][3] == 12 / 32
    assert heavy[:5].tolist() == light[:5].tolist()
    assert heavy[5].tolist() == (1, 1, 1, 0)


def test_what_may_be_held_for_its_memory_is_left_alone(asks):
    assert asks(daily(5, peak_memory_gb="")) is None
    # With no request for memory, 1.5 × 12 GB take 4.5 of the CPUs' 4 GB each.
    assert asks(daily(5, memory_gb="", peak_memory_gb=12))["cpu_share"][-1] == 5 / 8


def test_crashes_and_other_jobs_teach_nothing(asks):
    others = [run(100, user="bob"), run(110, name="other"), run(120, cpus=6)]
    assert asks([*daily(3), *others]) is None
    assert asks([*daily(3, state="failed"), run(100)]) is None


@pytest.mark.parametrize(
    "cluster, changes",
    [
        (BENT, {}),
        (BENT, {"nodes": ""}),
        (STRAIGHT, {"energy_j": 290 * 4 * 3600}),
        (STRAIGHT, {"energy_j": 290 * 4 * 3600, "nodes": ""}),
        (WITH_GPUS, {"gpus": 4, "gpu_load": 0.25}),
        (WITH_GPUS + STRAIGHT.replace("n[", "c["), {"gpus": 4, "gpu_load": 0, "nodes": ""}),
    ],
    ids=["bent", "bent pool", "metered", "metered pool", "bent GPUs", "two pools"],
)
def test_no_energy_is_claimed_while_the_nodes_stay_on(replay, cluster, changes):
    change = replay(daily(5, **changes), cluster, right_size=True).change
    assert change.supported_kwh == pytest.approx(0, abs=1e-6)
    assert change.changed_requests.freed_cpu_hours == close(2 * 4 * 5)


def test_a_job_that_needed_more_is_slowed_or_run_again(replay):
    runs = [*daily(3), run(72, busy=6), run(73, peak_memory_gb=20, nodes="n2"), run(120, name="z")]
    result = replay(runs, right_size=True)
    change, lines = result.change, result.scenario.lines
    assert (change.changed_requests.slowed_jobs, change.changed_requests.rerun_jobs) == (1, 1)
    # One takes 8 hours on 3 CPUs for the same CPU time. The other holds 8 CPUs for 4 hours more.
    assert change.changed_requests.freed_cpu_hours == close((32 - 24) - 32)
    assert change.saved_kwh == close(-4 * 0.050)
    assert (lines["out_of_memory"].attempts, lines["out_of_memory"].kwh) == (1, close(4 * 0.150))
    assert result.scenario.finished_jobs == result.baseline.finished_jobs == 6


def test_a_job_whose_gpu_is_gone_fails(replay):
    idle = {"gpus": 4, "gpu_load": 0}
    runs = [*daily(3, **idle), run(72, gpus=4, gpu_load=0.5), run(120, name="z")]
    change = replay(runs, WITH_GPUS, right_size=True).change
    assert (change.changed_requests.rerun_jobs, change.changed_requests.freed_gpu_hours) == (1, -16)
    assert change.saved_kwh == close(-4 * (0.050 + 4 * 0.330))


def test_nothing_changes_before_the_changes_begin(files):
    source, cluster = files(daily(6))
    with inputs.opened((source,), {"cluster": cluster}) as (history, settings):
        workload = prepare(history, settings)
        since_us = workload.origin_us + workload.tasks["submit"][5]
        trace = simulate(workload, Scenario(policies=(RightSize(),), changes_since_us=since_us))
    assert trace.changed.tasks["cpus"].tolist() == [8] * 5 + [3]


def two_users(**changes):
    """Each of two nodes is always held by a job of one day."""
    bob = {"user": "bob", "nodes": "n2"}
    return daily(21, hours=24, **changes) + daily(21, hours=24, **changes | bob)


def advice_on(files, runs, **options):
    source, cluster = files(runs)
    advice = wattback.advise(source, cluster=cluster, **options)
    return advice, {offer.kind: offer for offer in advice.offers}


def test_the_offer_saves_the_node_that_it_empties_and_lists_who_gains(files):
    advice, offers = advice_on(files, two_users())
    offer = offers["right_size"]
    # Of 8 scored days, one node is off for all but its timer of 10 minutes and its minute to stop.
    assert offer.saves_kwh == close((8 * 24 - 11 / 60) * 0.090 - 0.100 / 60, rel=1e-6)
    assert offer.freed_node_hours == close(2 * 8 * 24 * 5 / 8)
    assert not advice.actions
    assert [
        (r.user, r.name, r.asked.cpus, r.ask.cpus, r.ask.memory_gb) for r in offer.requests
    ] == [
        ("ann", "fold", 8, 3, 12),
        ("bob", "fold", 8, 3, 12),
    ]
    assert [row.saves_kwh for row in offer.requests] == close([offer.saves_kwh / 2] * 2)
    hidden = json.dumps(anonymised(advice).to_dict())
    assert not any(f'"{name}"' in hidden for name in ("ann", "bob", "fold"))


def test_the_offer_is_made_for_its_hours_where_no_node_empties(files):
    offer = advice_on(files, two_users(busy=3))[1]["right_size"]
    assert offer.saves_kwh == pytest.approx(0, abs=1e-6)
    assert offer.freed_node_hours == close(2 * 8 * 24 * 3 / 8)
    assert offer.keeps_limits


def test_a_well_used_cluster_gets_no_offer_and_is_told_why(files):
    advice, offers = advice_on(files, two_users(busy=7))
    reasons = {tried.kind: tried.reason for tried in advice.tried}
    assert not offers
    assert reasons["right_size"] == "no job's earlier runs left enough of a node unused"
    assert reasons["time_limit"] == "no job timed out"


def timed_out(start, hours=2, **changes):
    return run(start, hours, 8, state="timed_out", limit_s=hours * 3600, **changes)


def redone(days, hours=3):
    """Each day a job times out after 2 hours, and then completes under a limit of 6."""
    tries = ((timed_out(24 * d), run(24 * d + 8, hours, 8, limit_s=6 * 3600)) for d in range(days))
    return [each for pair in tries for each in pair]


def test_a_longer_limit_spares_a_time_out_or_lets_it_run_on(replay):
    result = replay([*redone(6), timed_out(150), run(170, name="z")], raise_limits=True)
    changed = result.change.changed_requests
    # The first day teaches a limit of 4 hours. Five time-outs finish, and one runs 2 hours more.
    assert (changed.spared_time_outs, changed.longer_time_outs) == (5, 1)
    assert result.change.saved_kwh == close((5 * 2 - 2) * 0.200)
    assert result.scenario.finished_jobs == result.baseline.finished_jobs == 7
    assert result.change.unfinished_jobs == 0


def test_a_spared_time_out_is_priced_as_the_run_that_did_the_work(replay):
    runs = redone(6)
    runs[::2] = [run(24 * d, 2, 0.1, state="timed_out", limit_s=7200) for d in range(6)]
    assert replay(runs, raise_limits=True).change.saved_kwh == close(5 * 2 * 0.200 * 0.1 / 8)


@pytest.mark.parametrize(
    "runs",
    [
        [timed_out(3 * n) for n in range(20)],
        [each for d in range(6) for each in (timed_out(24 * d - 3), *redone(d + 1)[-2:])],
        redone(6, hours=1),
        redone(2),
    ],
    ids=["restarts", "restarts, then longer", "resumed", "too few to tell"],
)
def test_no_limit_rises_unless_work_was_done_again(asks, runs):
    assert asks(runs, policy=RaiseLimits()) is None


def test_whether_a_program_resumes_is_judged_on_the_earlier_part_alone(asks):
    policy, again, resumed = RaiseLimits(us(6 * 24) / 1e6), redone(12), redone(12, hours=1)
    # Six chains show that it begins again, so each job after the first day asks for 4 hours.
    for later in (again, resumed):
        limits_h = asks([*again[:12], *later[12:]], policy=policy)["limit"] / 3600e6
        assert sorted(limits_h)[-6:] == [4] * 6
    # Two are too few to tell, however many follow.
    assert asks([*again[:4], *again[12:]], policy=policy) is None


def test_advice_judges_that_at_its_split(files):
    """The later part shows that the program resumes, which the offer could not have known."""
    offer = advice_on(files, [*redone(13), *redone(21, hours=1)[26:]])[1]["time_limit"]
    changed = offer.changed_requests
    assert (changed.spared_time_outs, changed.longer_time_outs) == (0, 8)
    assert offer.saves_kwh < 0


def test_the_offer_of_longer_limits(files):
    offer = advice_on(files, redone(21))[1]["time_limit"]
    [row] = offer.requests
    assert (row.user, row.asked.limit_s, row.ask.limit_s) == ("ann", 2 * 3600, 4 * 3600)
    # The scored days are the last 8. In the log, the last day's rerun comes after them.
    assert row.spared_time_outs == 8
    assert offer.saves_kwh == close((7 * 2 - 1) * 0.200)


def test_every_user_gets_a_note_from_one_call(files):
    idle = {"gpus": 4, "gpu_load": 0}
    runs = [
        *daily(5, **idle),
        run(0, user="bob", nodes="n2", **idle),
        run(24, 4, 8, user="cy", nodes="n2", gpus=4, gpu_load=1),
    ]
    source, cluster = files(runs, WITH_GPUS)
    with inputs.opened((source,), {"cluster": cluster}) as (history, settings):
        with inputs.open_engine(history) as engine:
            audit = audit_history(engine, history.origin, settings, per_attempt=True)
        suggested = suggestions(history, settings, audit)
    notes = {n: user.user_note(audit, n, Scheduler(), suggested) for n in ("ann", "bob", "cy")}
    [ann], [bob] = notes["ann"].findings, notes["bob"].findings
    assert ann.what == "5 runs of 'fold' did not need 80 GPU-hours and 100 CPU-hours"
    assert ann.fix.startswith("Ask for no GPU, 3 CPUs and 12 GB, not 4 GPUs, 8 CPUs and 32 GB.")
    assert ann.kwh == close(20 * (0.100 * 5 / 8 + 4 * 0.050))
    assert (bob.what, bob.kwh) == ("1 run held 16 GPU-hours and used no GPU", close(16 * 0.050))
    assert not notes["cy"].findings
    alone = wattback.advise(source, cluster=cluster, user="ann")
    assert alone.user == notes["ann"]
    assert "fold" not in json.dumps(anonymised(alone).to_dict())
