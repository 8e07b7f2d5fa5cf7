"""The site's rules: what is learnt from a log, what the kernel does with it, and queue noise."""

import heapq
from dataclasses import replace

import numpy as np
import pytest

import wattback
from tests.simulation.test_rules import HOUR, nodes
from tests.support.helpers import at, csv, table
from wattback.commands import inputs
from wattback.levers.power.timer import IdleTimer, SchedulerTimer
from wattback.readers.slurm import limits
from wattback.report.commands.replay import headline
from wattback.report.rescheduled import closeness_text, noise_text
from wattback.simulation import closeness, fidelity, noise
from wattback.simulation.periods import known_at, split
from wattback.simulation.run import prepare, simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.site_rules import learning, words
from wattback.simulation.site_rules.record import Backfill, Limit, Order, Resource, SiteRules
from wattback.simulation.waits import Wait

COLUMNS = "job user queue submit start end cpus limit_s"
RESCHEDULED = Scenario(reschedule=True)


@pytest.fixture
def loaded(load):
    """Load rows of a user, a queue, the submit, start and end in hours, the CPUs and a limit."""

    def run(rows, count=10, cpus=4):
        return load(log_of(rows), nodes(f"n[1-{count}]", cpus))

    return run


def log_of(rows):
    return csv(COLUMNS, *((n, *r[:2], *map(at, r[2:5]), *r[5:]) for n, r in enumerate(rows)))


def served(arrivals, slots):
    """Start each of (user, queue, submit, hours, cpus) in the first free one of its `slots`."""
    rows = []
    for user, queue, submit, hours, cpus in sorted(arrivals, key=lambda job: job[2]):
        free = slots(user, queue)
        start = max(submit, heapq.heappop(free))
        heapq.heappush(free, start + hours)
        rows.append((user, queue, submit, start, start + hours, cpus, 86_400))
    return rows


def bursts(users, cpus=lambda user, rng: rng.integers(1, 3), queue="batch"):
    """Each user submits 16 jobs a day, a minute apart, for ten days."""
    rng = np.random.default_rng(0)
    return [
        (user, queue, 24 * day + place + n / 60, rng.integers(30, 90) / 60, cpus(user, rng))
        for day in range(10)
        for place, user in enumerate(users)
        for n in range(16)
    ]


def capped(arrivals, most):
    free = {}
    return served(arrivals, lambda user, _: free.setdefault(user, [0] * most(user)))


def starts_h(workload, **rules):
    workload = replace(workload, site_rules=SiteRules(**rules)) if rules else workload
    runs = simulate(workload, RESCHEDULED).runs
    return (runs["start"][np.argsort(runs["job"])] / HOUR).round(6).tolist()


def learnt(workload):
    workload, later = learning.for_rescheduling(workload)
    return workload, closeness.of(workload, simulate(workload, RESCHEDULED), later)


def summary(workload):
    rules, users = workload.site_rules, workload.submitters.names["user"].to_pylist()
    return [(x.resource, x.most, sorted({users[s] for s in x.submitters})) for x in rules.limits]


class TestLearning:
    def test_a_shared_limit_binds_new_users_and_not_an_exempt_one(self, loaded):
        late = [job for job in bursts(["new"]) if job[2] > 24 * 7]
        rows = capped(bursts(["a", "b", "c", "vip"]) + late, lambda u: 16 if u == "vip" else 3)
        workload, found = learnt(loaded(rows, 20))
        assert summary(workload) == [(Resource.JOBS, 3, ["a", "b", "c", "new"])]
        assert found.mean_ratio == pytest.approx(1) and found.near_weeks == len(found.weeks)
        assert "3 running jobs for each of 4 users" in " ".join(words.assumptions(workload))

    def test_a_limit_on_cpus_is_told_from_one_on_jobs(self, loaded):
        sizes = {"a": 1, "b": 2, "c": 4}
        rows = capped(bursts(sizes, lambda user, _: sizes[user]), lambda user: 8 // sizes[user])
        workload, found = learnt(loaded(rows))
        assert summary(workload) == [(Resource.CPUS, 8, ["a", "b", "c"])]
        assert found.mean_ratio == pytest.approx(1)

    def test_a_queues_limit(self, loaded):
        free = {"small": [0] * 4, "batch": [0] * 99}
        arrivals = bursts(["a", "b"], queue="small") + bursts(["c"])
        workload, found = learnt(loaded(served(arrivals, lambda _, queue: free[queue]), 20))
        assert [(x.most, x.queue, x.per_user) for x in workload.site_rules.limits] == [
            (4, "small", False)
        ]
        assert found.mean_ratio == pytest.approx(1)

    @pytest.mark.parametrize(("count", "unused"), [(4, ()), (10, (6,))])
    def test_a_plain_queue_gets_no_rule_but_its_capacity(self, loaded, count, unused):
        """Four servers take a hundred users' jobs in turn, as in Erlang's model."""
        rng, free = np.random.default_rng(0), [0] * 4
        submits = (rng.exponential(1_200, 1_500).round() / 3_600).cumsum()
        hours = (1 + rng.exponential(3_600, 1_500).round()) / 3_600
        arrivals = [(f"u{n % 100}", "q", submits[n], hours[n], 1) for n in range(1_500)]
        workload, found = learnt(loaded(served(arrivals, lambda *_: free), count, 1))
        rules = workload.site_rules
        assert (rules.limits, rules.holds, rules.maintenance) == ((), None, ())
        assert (rules.order, rules.backfill) == (Order.PRIORITY, Backfill.EASY)
        assert rules.unused_cpus == unused and found.mean_ratio == pytest.approx(1, abs=0.01)

    def test_the_order_of_service(self, loaded):
        """One node. Each day, five long jobs of one user come just before twenty short ones."""
        rows = []
        for day in range(0, 240, 24):
            rows.append(("a", "q", day, day, day + 3, 4, 86_400))
            for n in range(20):
                rows.append(("b", "q", day + 1, day + 3 + n / 10, day + 3.1 + n / 10, 4, 86_400))
            for n in range(4):
                rows.append(("a", "q", day + 0.5, day + 5 + 3 * n, day + 8 + 3 * n, 4, 86_400))
        workload, found = learnt(loaded(rows, 1))
        assert workload.site_rules.order is Order.FAIR_SHARE
        assert found.mean_ratio == pytest.approx(1)

    def test_unrecorded_holds_are_drawn_for_their_own_user(self, loaded):
        rows = [("a", "q", h, h + 2, h + 2.5, 1, 3_600) for h in range(200)]
        rows += [("b", "q", h + 0.2, h + 0.2, h + 1.7, 1, 7_200) for h in range(200)]
        workload, found = learnt(loaded(rows))
        assert workload.site_rules.holds and found.mean_ratio == pytest.approx(1)

    def test_maintenance_and_its_notice(self, loaded):
        """It closes at 40 h and 160 h for 5 h, and from 10 h before, long jobs wait for it."""
        rows = []
        for h in range(200):
            closes = 40 if h < 100 else 160
            for user, limit_h in (("a", 1), ("b", 20)):
                waits = closes - (10 if user == "b" else 0) <= h < closes + 5
                start = closes + 5 if waits else h
                rows.append((user, "q", h, start, start + 1, 1, limit_h * 3_600))
        workload, found = learnt(loaded(rows))
        rules = workload.site_rules
        assert rules.maintenance == ((40 * HOUR, 45 * HOUR), (160 * HOUR, 165 * HOUR))
        assert rules.notice_us == 10 * HOUR and found.mean_ratio == pytest.approx(1)

    def test_later_starts_change_neither_the_rules_nor_the_replay(self, loaded):
        arrivals = bursts(["a", "b", "c"])
        rows = capped(arrivals, lambda _: 3)
        unlimited = [(u, q, s, s, s + e - b, *rest) for u, q, s, b, e, *rest in rows]
        other = [new if old[2] >= 24 * 6 else old for old, new in zip(rows, unlimited, strict=True)]
        one, two = (learnt(loaded(each))[0] for each in (rows, other))
        assert summary(one) == summary(two) != [] and starts_h(one) == starts_h(two)

    def test_a_history_cut_at_the_split_gives_the_same_rules(self, write):
        log = write("jobs.csv", log_of(capped(bursts(["a", "b", "c"]), lambda _: 3)))
        with inputs.opened((log,), {"cluster": write("c.toml", nodes("n[1-9]"))}) as opened:
            whole = prepare(*opened)
            earlier = split(whole)[0]
            with known_at(whole, earlier[1]) as known:
                one, two = (learning.with_learnt_rules(each, earlier) for each in (whole, known))
        assert list(words.assumptions(one)) == list(words.assumptions(two))
        assert fidelity.if_close(one, earlier) and not fidelity.if_close(whole, earlier)


class TestKernel:
    @pytest.mark.parametrize(
        ("rules", "expected"),
        [
            ({"backfill": Backfill.EASY}, [0, 2, 3, 0.3]),
            ({"backfill": Backfill.FIRST_FIT}, [0, 5.2, 0.2, 2]),
            ({"backfill": Backfill.NONE}, [0, 2, 3, 3]),
            ({"order": Order.SMALLEST}, [0, 5.2, 0.2, 2]),
        ],
    )
    def test_backfill(self, loaded, rules, expected):
        jobs = [(0, 2, 3), (0.1, 1, 4), (0.2, 5, 1), (0.3, 1, 1)]
        rows = [("a", "q", at, at, at + h, cpus, h * 3_600) for at, h, cpus in jobs]
        assert starts_h(loaded(rows, 1), **rules) == expected

    def test_a_limit_holds_across_partitions_and_lets_too_large_a_job_run_alone(self, load):
        rows = [(1, "x", "n1", 4), (2, "y", "n2", 1), (3, "x", "n1", 1)]
        log = csv(
            "job queue nodes cpus user submit start end",
            *((*row, "a", at(n / 10), at(n / 10), at(n / 10 + 1)) for n, row in enumerate(rows)),
        )
        limit = Limit(Resource.CPUS, 2, np.arange(2), per_user=True)
        assert starts_h(load(log), limits=(limit,)) == [0, 1, 1]

    def test_a_job_waits_for_its_logged_eligible_time(self, load):
        rows = [(1, at(0), at(0), at(0), at(1)), (2, at(0), at(3), at(5), at(6))]
        log = table(
            "JobID Submit Eligible Start End State NCPUS", *((*r, "COMPLETED", 1) for r in rows)
        )
        assert starts_h(load(log)) == [0, 3]


class TestGivenLimits:
    ASSOCIATIONS = """\
Cluster|Account|User|Partition|ParentName|GrpJobs|GrpTRES|MaxJobs|QOS|Def QOS
c|root||||||||
c|lab|||root||cpu=3||normal|
c|team|||lab||||normal|
c|team|ann|||||1|normal|
c|team|bob|||||1|normal,wide|wide
c|solo|cy|||||2|normal|
"""
    QOS = "Name|MaxJobsPU|MaxTRESPU\nnormal||\nwide|9|\nrare|1|billing=5\ndebug||cpu=1\n"

    def test_they_follow_slurms_precedence(self, load, write, tmp_path):
        who = (
            [("ann", "team", "q")] * 2 + [("bob", "team", "q")] * 3 + [("cy", "solo", "debug")] * 2
        )
        rows = [(n, *w, 1, at(n / 100), at(n / 100), at(n / 100 + 1)) for n, w in enumerate(who)]
        log = csv("job user account queue cpus submit start end", *rows)
        files = [str(write("assoc.txt", self.ASSOCIATIONS)), str(write("qos.txt", self.QOS))]
        workload = load(log)
        workload = replace(workload, slurm_limits=limits.read(files, tmp_path))
        workload, _ = learning.for_rescheduling(workload)
        # Ann has one job, Bob's QOS lifts his limit, their lab has three CPUs, and debug has one.
        assert starts_h(workload) == [0, 1, 0.02, 0.03, 1.02, 0.05, 1.05]
        assert [text[:19] for text in workload.site_rules.warnings] == [
            "The limits of 1 QOS",
            "Limits on 'billing'",
        ]

    def test_they_replace_a_learnt_one(self, loaded, write, tmp_path):
        stated = limits.read([str(write("qos.txt", "Name|MaxJobsPU\nnormal|5\n"))], tmp_path)
        workload = loaded(capped(bursts(["a", "b", "c"]), lambda _: 3))
        workload, _ = learning.for_rescheduling(replace(workload, slurm_limits=stated))
        assert summary(workload) == [(Resource.JOBS, 5, [user]) for user in "abc"]

    def test_they_need_rescheduling(self):
        with pytest.raises(wattback.InputError, match="needs --reschedule"):
            wattback.replay("log.csv", slurm_limits="qos.txt")


class TestNoise:
    def test_the_interval_is_students(self):
        mean, spread = noise.averaged([Wait(mean_s=s, max_s=2 * s) for s in (-10, 0, 10, 20, 30)])
        reach = 2.7764 * 250**0.5 / 5**0.5
        assert (mean.mean_s, mean.max_s, spread.within_noise) == (10, 60, True)
        assert spread.interval_s.high == pytest.approx(10 + reach, rel=1e-4)
        assert "cannot tell the wait from the queue's noise" in noise_text(spread)
        assert not noise.averaged([Wait(mean_s=s) for s in (90, 100, 110)])[1].within_noise

    @pytest.mark.parametrize(("timer", "added_s"), [("30d", 0), ("10m", 300 * 9 / 10)])
    def test_a_replay_gives_the_mean_and_its_closeness(self, write, timer, added_s):
        """One job a day finds its node off, and waits 300 s for a boot; but not the first."""
        rows = [("a", "q", 24 * day, 24 * day, 24 * day + 1, 4, 7_200) for day in range(10)]
        cluster = write("c.toml", nodes("n1"))
        result = wattback.replay(
            write("jobs.csv", log_of(rows)), cluster=cluster, reschedule=True, idle_timer=timer
        )
        spread = result.change.wait_noise
        assert result.change.added_wait_s == pytest.approx(added_s)
        assert (spread.runs, spread.std_s, spread.within_noise) == (5, pytest.approx(0), False)
        assert "noise" not in headline(result)
        assert result.to_dict()["closeness"]["jobs"] == 4
        assert "mean wait of 0 s against the log's 0 s" in closeness_text(result.closeness)

    def test_a_perturbation_moves_both_sides_alike(self, loaded):
        workload = loaded(capped(bursts(["a", "b"]), lambda _: 16), 2)
        perturbed = replace(RESCHEDULED, perturbation=1)
        idle = perturbed.plus(SchedulerTimer(IdleTimer(10**7)))
        plain, one, two = (simulate(workload, s).runs for s in (RESCHEDULED, idle.baseline, idle))
        assert one.tolist() == two.tolist() != plain.tolist()
        delay_us = one["submit"] - workload.tasks["submit"][one["job"]]
        assert 0 <= delay_us.min() < delay_us.max() < 60e6
