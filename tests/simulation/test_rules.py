"""Replay's rules, on the kernel's own trace: limits, pacing, restarts, and what policies see."""

import numpy as np
import pytest

from tests.support.helpers import START, at, close, csv, table
from wattback.levers.checkpoint.policies import checkpoint_policies
from wattback.levers.power.timer import SchedulerTimer
from wattback.levers.retry_cap.policies import Backoff, RestartLimit, RetryLimit
from wattback.policies import Hold, IdleTimer, Plan, Power
from wattback.simulation import measure
from wattback.simulation.kernel import records as k
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario

COLUMNS = "job submit start end state nodes cpus"
HOUR = 3_600_000_000  # in the kernel's microseconds
T0 = START.timestamp()


def nodes(names, cpus=4, more=""):
    return f'[[nodes]]\nnames = "{names}"\ncpus = {cpus}\nwatts = [100, 300]\n{more}\n'


def jobs(*rows, more=""):
    """Rows of a job, its submit, start and end in hours, its state, its nodes and its CPUs."""
    return csv(f"{COLUMNS} {more}".strip(), *((r[0], *map(at, r[1:4]), *r[4:]) for r in rows))


def asking(decide, every_s=60):
    members = {"every_s": every_s, "switches_power": True, "decide": lambda _, view: decide(view)}
    return type("Mine", (), members)()


def switched_s(trace, power):
    return trace.switches["time"][trace.switches["power"] == power] / 1e6


def views(workload, every_s=600, **options):
    """All that a policy is shown, step by step."""
    seen = []

    def keep(view):
        seen.append({name: np.copy(value) for name, value in vars(view).items() if name != "site"})

    simulate(workload, Scenario(policies=(asking(keep, every_s),), **options))
    return seen


class TestRestarts:
    def test_every_cause_counts_and_a_success_that_is_cut_shows(self, load):
        states = ["failed", "preempted", "timed_out", "completed"]
        workload = load(jobs(*((1, h, h, h + 1, s, "n1", 4) for h, s in enumerate(states))))
        assert workload.restarts[np.argsort(workload.tasks["start"])].tolist() == [0, 1, 2, 3]
        span = (workload.window.since_us, workload.window.until_us)
        for most in range(4):
            trace = simulate(workload, Scenario(policies=(RestartLimit(most),)))
            assert len(trace.runs) == most + 1
            assert measure.finished(workload, trace, span).sum() == (most == 3)
            assert ((trace.states == k.CUT) & workload.useful).sum() == (most < 3)

    def test_resubmissions_are_untouched(self, load):
        ids = [1, 1, 1, *range(2, 14)]
        rows = ((n, h, h, h + 1, "failed", "n1", 4, "ann", "x") for h, n in enumerate(ids))
        workload = load(jobs(*rows, more="user name"))
        started = simulate(workload, Scenario(policies=(RestartLimit(1),))).runs["start"] // HOUR
        assert started.tolist() == [0, 1, *range(3, 15)]
        assert len(simulate(workload, Scenario(policies=(RetryLimit(3),))).runs) == 4


class TestResizedRun:
    @pytest.fixture
    def workload(self, load):
        parts = [("RESIZING", 1.5, 4, "n1"), ("RESIZING", 2.25, 3, "n1"), ("FAILED", 3.5, 2, "n1")]
        rows = [(1, state, at(0), at(0), at(end), cpus, node) for state, end, cpus, node in parts]
        rival = (2, "COMPLETED", at(1), at(3.5), at(4), 4, "n1")
        return load(table("JobID State Submit Start End NCPUS NodeList", *rows, rival), nodes("n1"))

    @pytest.mark.parametrize("reschedule", [False, True])
    def test_it_is_not_capped_and_never_waits(self, workload, reschedule):
        scenario = Scenario(reschedule, policies=(RetryLimit(0), RestartLimit(0), Backoff(600)))
        runs = simulate(workload, scenario).runs
        assert (runs["end"] / HOUR).tolist() == [1.5, 2.25, 3.5, 4]
        assert (runs["start"] == runs["submit"])[:3].all() and not workload.restarts.any()

    def test_it_takes_the_checkpoints_of_one_run(self, workload):
        runs = simulate(workload, Scenario(policies=checkpoint_policies({"*": 3_600}))).runs
        assert (runs["spent"][:3] / 60e6).tolist() == [1, 1, 1]

    def test_it_crashes_once(self, workload):
        ended = np.concatenate([view["ended"] for view in views(workload)])
        assert ended["crashed"].tolist() == [False, False, True]


def test_slurm_stops_a_node_a_second_and_starts_five_after_a_first_batch(load):
    log = jobs(
        (1, 0, 0, 0.01, "completed", '"n[1-200]"', 800),
        (2, 2, 2, 3, "completed", '"n[1-200]"', 800),
    )
    trace = simulate(
        load(log, nodes("n[1-200]")), Scenario(policies=(SchedulerTimer(IdleTimer(564)),))
    )
    assert switched_s(trace, k.STOPPING).tolist() == [600] * 10 + list(range(601, 791))
    assert switched_s(trace, k.STARTING) == close(
        [7_200] * 50 + [7_200 + n / 5 for n in range(1, 151)]
    )
    assert trace.runs["start"][-1] / 1e6 == 7_200 + 30 + 300


class TestLiveLimits:
    @pytest.fixture
    def run(self, load):
        def run(policy, count=200, hours=2, **options):
            log = jobs(
                *((n, h, h, h + 0.001, "completed", "n1", 4) for n, h in enumerate([0, hours]))
            )
            workload = load(log, nodes(f"n[1-{count}]"))
            return simulate(workload, Scenario(policies=(policy,), live_limits=True, **options))

        return run

    def test_sixty_actions_a_minute_and_one_node_on(self, run):
        times, counts = np.unique(switched_s(run(IdleTimer(0)), k.STOPPING), return_counts=True)
        assert (times.tolist(), counts.tolist()) == ([0, 60, 120, 180], [60, 60, 60, 19])

    def test_wakes_that_were_held_back_follow_minute_by_minute(self, run):
        def decide(view):
            everything = np.arange(200)
            return Plan(sleep=everything) if view.now_s < T0 + 3_600 else Plan(wake=everything)

        started_s = switched_s(run(asking(decide, 600)), k.STARTING)
        times, counts = np.unique(started_s, return_counts=True)
        assert (times.tolist(), counts.tolist()) == ([3_600, 3_660, 3_720, 3_780], [60, 60, 60, 19])

    def test_a_node_sleeps_24_times_a_day(self, run):
        def decide(view):
            return Plan(wake=[1]) if view.power[1] == Power.OFF else Plan(sleep=[1])

        days = switched_s(run(asking(decide), 2, hours=47), k.STOPPING) // 86_400
        assert np.bincount(days.astype(int)).tolist() == [24, 24]

    def test_a_tenth_of_the_nodes_are_in_quarantine_for_30_days_at_most(self, run):
        def decide(view):
            if view.now_s == T0:
                return Plan(quarantine=[Hold(n, T0 + 40 * 86_400, "") for n in (5, 6, 7)])

        holds = run(asking(decide, 86_400), 20, hours=24 * 50).holds
        days = zip(holds.node, holds.start / 86_400e6, holds.end / 86_400e6, strict=True)
        assert sorted(days) == [(5, 0, 30), (6, 0, 30), (7, 30, 40)]


def test_a_job_is_counted_at_its_first_task_alone(load):
    ids = ["1", "1", "2_1", "2_2", "2_3", "3"]
    rows = [(n, "FAILED", at(h), at(h), at(h + 0.5), 4, "n1") for h, n in enumerate(ids)]
    workload = load(table("JobID State Submit Start End NCPUS NodeList", *rows))
    running = np.concatenate([view["running"] for view in views(workload, 3_600)])
    assert running["repeat"].tolist() == [False, True, False, True, True, False]


@pytest.mark.parametrize("seed", range(2))
def test_a_view_does_not_show_where_when_or_whether_a_waiting_job_will_run(load, seed):
    rng = np.random.default_rng(seed)
    cluster = nodes("a[1-2]") + nodes("b1", 16) + nodes("c1", 8, "memory_gb = 64")
    # Long jobs fill each node, and short ones come and go in the little room that is left.
    sizes = {"a1": 4, "a2": 4, "b1": 16, "c1": 8}
    rows = [(n, 0, 0, 5, "completed", n, cpus - 1, 5, "ann", 18_000) for n, cpus in sizes.items()]
    for n in range(20):
        start, node, user = 0.2 * n + 0.1, rng.choice(list(sizes)), f"u{rng.integers(4)}"
        rows.append((n, start - 0.05, start, start + 0.1, "completed", node, 1, 5, user, 900))
    cpus = rng.integers(2, 5)

    def shown(start, node, state, place, **options):
        waiting = ("w", 1, start, start + rng.uniform(1, 3), state, node, cpus, 1, "zoe", 9_000)
        log = jobs(*rows[:place], waiting, *rows[place:], more="priority user limit_s")
        if not node:  # it was cancelled while it waited
            log = log.replace(f"w,{at(1)},{at(start)}", f"w,{at(1)},")
        workload = load(log, cluster)
        return [views(workload, reschedule=flag)[:30] for flag in (False, True)]

    def text(seen):
        return [{name: repr(value.tolist()) for name, value in view.items()} for view in seen]

    logged, rescheduled = shown(6, "a1", "completed", 0)
    assert cpus / 4 in logged[-1]["queue"]["size"] and cpus / 4 in rescheduled[-1]["queue"]["size"]
    for node in ("b1", "c1"):
        moved = shown(rng.uniform(6, 9), node, "failed", rng.integers(24))
        assert [*map(text, moved)] == [text(logged), text(rescheduled)]
    assert text(shown(6, "", "cancelled", 24)[0]) == text(logged)


def test_a_nodes_failure_is_seen_though_no_retry_follows(load):
    log = jobs((1, 0, 0, 1, "node_failure", "n2", 4), (2, 0, 0, 2, "completed", "n1", 4))
    assert np.concatenate([view["failed"] for view in views(load(log))]).tolist() == [1]


@pytest.mark.parametrize(
    ("chains", "credited"),
    [
        ({"ann": [(3, 9), (8, 4), (2, 10), (7, 5), (5, 7)]}, 0),  # often shorter
        ({"ann": [(1, 11), (2, 10), (3, 9), (4, 8), (5, 7)]}, 0),  # they add up to 12
        ({"ann": [(1, 12), (2, 12), (9, 12), (4, 12), (11, 12)]}, 5),
        ({"ann": [(3, 12), (4, 9)]}, 0),  # too few to tell
        ({"ann": [(0, 12), (3, 9), (4, 12)]}, 1),  # the usual length tells them apart
        ({"ann": [(3, 9), (8, 4)], "bob": [(n, 12) for n in range(1, 6)]}, 5),
    ],
)
def test_only_work_that_evidently_began_again_is_claimed(load, chains, credited):
    rows = []
    for user, lengths in chains.items():
        for first, retry in lengths:
            job = hour = 30 * len(rows)
            if first:
                rows.append((job, hour, hour, hour + first, "preempted", "n1", 4, user))
            hour += first
            rows.append((job, hour, hour, hour + retry, "completed", "n1", 4, user))
    tasks = load(jobs(*rows, more="user")).tasks
    assert (tasks["final"] != np.arange(len(tasks))).sum() == credited


@pytest.mark.parametrize("reschedule", [False, True])
def test_a_job_is_split_over_unequal_nodes_by_their_sizes(load, reschedule):
    cluster = nodes("a1", 12, "memory_gb = 16") + nodes("a2", 4, "memory_gb = 48")
    rows = [(n, h, h, h + 1, "completed", '"a2,a1"', 16, 64) for n, h in enumerate([0, 3])]
    workload = load(jobs(*rows, more="memory_gb"), cluster)
    assert not workload.unfit.any() and not workload.tasks["may_overcommit"].any()
    assert (workload.tasks["size"].tolist(), workload.watts.tolist()) == ([2, 2], [600, 600])
    trace = simulate(workload, Scenario(reschedule, policies=(SchedulerTimer(IdleTimer(60)),)))
    assert trace.runs["start"][1] == 3 * HOUR + 300e6
    assert sorted(trace.placed[2:][["node", "cpus"]].tolist()) == [(0, 12), (1, 4)]


@pytest.mark.parametrize("reschedule", [False, True])
def test_the_order_of_a_logs_rows_changes_no_replay(load, reschedule):
    rng = np.random.default_rng(0)
    hours = rng.integers(0, 12, 60).tolist()
    rows = [(n, h, h, h + 1 + n % 3, "completed", "", 1 + n % 4) for n, h in enumerate(hours)]
    scenario, traces = Scenario(reschedule, policies=(SchedulerTimer(IdleTimer(60)),)), []
    for order in (range(60), rng.permutation(60)):
        workload = load(jobs(*(rows[n] for n in order)), nodes("n[1-12]"))
        traces.append(simulate(workload, scenario))
    assert len(traces[0].switches) and traces[0].runs.tolist() == traces[1].runs.tolist()
