"""The live loop drives the replay kernel, through random faults, and breaks no safety rule."""

import math
import os
import uuid
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.fake_cluster import START_S, KilledError
from wattback.commands import inputs
from wattback.energy.config import NodeGroup
from wattback.energy.kinds import Facts
from wattback.levers.power.timer import IdleTimer
from wattback.live.adapter import JOBS, ClusterError, Node, Observation, Service, Verb
from wattback.live.guard import Limits
from wattback.live.loop import Loop, Setup
from wattback.policy.plan import Hold, Plan
from wattback.policy.view import Power
from wattback.simulation.kernel import records as k
from wattback.simulation.outcome import power_spells
from wattback.simulation.run import prepare, simulate
from wattback.simulation.scenario import Scenario

NODES, SPAN_S, RELEASE_S = 12, 9_000, 1_500
NAMES = [f"n{n}" for n in range(NODES)]
LIMITS = Limits(min_on=3, actions_a_minute=4, exclude=frozenset({"n0"}))
CLUSTER = '[[nodes]]\nnames = "n[0-11]"\ncpus = 4\nwatts = [100, 300]\nboot_s = 70\nstop_s = 40\n'


class Reckless:
    """Asks for anything, of any node."""

    every_s = 30

    def decide(self, view):
        rng = np.random.default_rng(int(view.now_s))
        wake, sleep, held = (np.flatnonzero(rng.random(NODES) < p) for p in (0.04, 0.4, 0.02))
        holds = tuple(Hold(int(node), view.now_s + 300, "a whim") for node in held)
        return Plan(wake, sleep, rng.random(NODES) if rng.random() < 0.05 else None, holds)


class Bridge:
    """To the kernel a policy, and to the loop a cluster. `act` judges each action."""

    every_s, apply = 30, True
    setup = Setup((IdleTimer(60), Reckless()), limits=LIMITS)

    def __init__(self, seed, state):
        self.rng, self.state, self.name = np.random.default_rng(seed), state, uuid.uuid4().hex
        self.seen = Counter()
        self.others, self.quarantined, self.weights = {}, {}, [10] * NODES
        self.spent, self.put_off, self.now_s, self.loop = [], set(), 0, None
        self.release_s = START_S + SPAN_S - RELEASE_S

    def __deepcopy__(self, _):
        return self

    def fault(self, name, chance):
        happens = self.now_s < self.release_s and self.rng.random() < chance
        self.seen[name] += happens
        return happens

    def decide(self, view):
        if view.now_s < self.now_s:  # the last look is not over
            return Plan()
        self.view, self.now_s = view, view.now_s
        self.asked = {verb: [] for verb in Verb}
        self.others = {n: other for n, other in self.others.items() if other.until_s > view.now_s}
        node = int(self.rng.integers(NODES))
        if view.usable[node] and self.fault("drain or reservation", 0.1):
            self.others[node] = Hold(
                node, view.now_s + 400, self.rng.choice(["DRAINED", "RESERVED"])
            )
        if not self.loop:
            loop = Loop(self, self.setup, self.state, self.apply, clock=lambda: self.now_s)
            self.loop = loop.__enter__()
        try:
            self.loop.cycle() if view.now_s < self.release_s else self.loop.undo(retry=False)
        except KilledError:
            self.die()
        holds = [Hold(n, self.quarantined[n], "") for n in self.asked[Verb.QUARANTINE]]
        wake, sleep = (np.array(self.asked[verb], int) for verb in (Verb.WAKE, Verb.SLEEP))
        return Plan(wake, sleep, np.array(self.weights, float), (*holds, *self.others.values()))

    def die(self):
        self.loop.__exit__()
        if self.fault("state lost", 0.5):
            (self.loop.folder / "state").unlink(missing_ok=True)
        if self.fault("torn line", 0.5):
            with max(self.loop.folder.glob("*.jsonl")).open("a") as journal:
                journal.write('{"event": "wa')
        self.loop = None

    def service(self, n):
        if n in self.others:
            return Service[self.others[n].reason]
        if self.view.power[n] == k.BROKEN:
            return Service.BOOT_FAILED
        if n in self.quarantined:
            return Service.QUARANTINED
        return Service.FREE if self.view.usable[n] else Service.DOWN

    def observe(self):
        if self.fault("no answer", 0.05):
            raise ClusterError("no answer")
        doubt, slow = self.fault("uncertainty", 0.05), self.fault("slow look", 0.05)
        self.now_s += 45 * slow
        self.unsure, view = doubt or slow, self.view
        nodes = [
            Node(
                name,
                Facts(cpus=4),
                Power.OFF if view.power[n] == k.BROKEN else Power(view.power[n]),
                self.service(n),
                view.held[n],
                quarantined_until_s=self.quarantined.get(n, math.nan),
                weight=self.weights[n],
            )
            for n, name in enumerate(view.site.names)
        ]
        return Observation(self.name, nodes, JOBS.empty_table(), "a doubt" * doubt)

    def act(self, action):
        self.interrupt("before")
        nodes = [self.view.site.names.index(name) for name in action.nodes]
        self.judge(action, nodes)
        self.asked[action.verb] += nodes
        self.seen[action.verb] += 1
        self.seen["substitute"] += "in place of" in action.reason
        for n in nodes:
            if action.verb == Verb.QUARANTINE:
                self.quarantined[n] = action.until_s
            elif action.verb == Verb.LIFT:
                del self.quarantined[n]
            elif action.verb == Verb.WEIGH:
                self.weights[n] = action.weight
            elif action.verb == Verb.SLEEP:
                self.put_off.add(n)
        self.interrupt("after")
        return {}

    def interrupt(self, when):
        if self.fault(f"killed {when}", 0.06):
            raise KilledError
        if self.fault(f"timed out {when}", 0.06):
            raise ClusterError("timed out")

    def judge(self, action, nodes):
        view, verb = self.view, action.verb
        self.spent += [self.now_s] * (1 if verb == Verb.WEIGH else len(nodes))
        assert sum(self.now_s - time_s < 60 for time_s in self.spent) <= LIMITS.actions_a_minute
        assert "n0" not in action.nodes
        services = {self.service(n) for n in nodes}
        if verb == Verb.WAKE:
            assert services <= {Service.FREE, Service.BOOT_FAILED}
            assert set(view.power[nodes]) <= {Power.OFF, k.BROKEN}
        elif verb == Verb.LIFT:
            assert action.reason == "release" or all(
                self.quarantined[n] <= view.now_s for n in nodes
            )
        elif "in quarantine" in action.reason:
            assert (verb, services, self.unsure) == (Verb.SLEEP, {Service.QUARANTINED}, False)
            assert not view.held[nodes].any()
            self.seen["off in quarantine"] += 1
            return
        elif action.reason != "release":
            assert services == {Service.FREE}
        if verb in {Verb.SLEEP, Verb.QUARANTINE}:
            assert not self.unsure
            gone = {*self.asked[Verb.SLEEP], *self.asked[Verb.QUARANTINE]}
            on = {n for n in range(NODES) if view.power[n] == Power.ON} - gone
            on = {n for n in on if self.service(n) == Service.FREE}
            assert set(nodes) <= on
            assert len(on) - len(nodes) >= LIMITS.min_on
        if verb == Verb.SLEEP:
            assert not view.held[nodes].any()
        if verb == Verb.QUARANTINE:
            assert not self.quarantined  # a tenth of 12 nodes


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("replay")
    bursts = rng.choice(np.arange(0, SPAN_S - 2 * RELEASE_S, 600), 80) + rng.integers(60, size=80)
    start = START_S + np.array([0, *bursts, SPAN_S])
    jobs = {
        "start": start,
        "end": start + rng.integers(1, 300, len(start)),
        "cpus": rng.integers(1, 9, len(start)),
    }
    down = START_S + rng.integers(SPAN_S - 2 * RELEASE_S, size=5)
    outages = {"node": [f"n{n}" for n in range(2, 7)], "start": down, "end": down + 300}
    for name, table in (("jobs", jobs), ("outages", outages)):
        pq.write_table(pa.table(table), folder / f"{name}.parquet")
    (folder / "cluster.toml").write_text(CLUSTER)
    given = {"cluster": folder / "cluster.toml", "outages": folder / "outages.parquet"}
    with (
        inputs.opened((folder / "jobs.parquet",), given) as (history, settings),
    ):
        return prepare(history, settings)


def test_no_fault_makes_the_loop_break_a_safety_rule(workload, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    seen = Counter()
    for seed in range(4):
        bridge = Bridge(seed, tmp_path / str(seed))
        scenario = Scenario(reschedule=True, boot_failure=0.1, policies=(bridge,), seed=seed)
        try:
            trace = simulate(workload, scenario)
        finally:
            bridge.loop and bridge.loop.__exit__()
        assert np.isin(trace.states, (k.DONE, k.NEEDLESS)).all()
        snapshot = bridge.loop.snapshot
        still_off = snapshot.view.usable & (snapshot.view.power != Power.ON)
        assert not bridge.put_off & set(np.flatnonzero(still_off)), f"seed {seed}"
        assert (bridge.quarantined, bridge.weights) == ({}, [10] * NODES), f"seed {seed}"
        seen.update(bridge.seen)
    assert (len(seen), min(seen.values()) > 0) == (17, True), seen


class Calm(Bridge):
    """No faults, an idle timer, and no release at the end."""

    every_s = 15
    group = NodeGroup(names="", watts=(100, 300), boot_s=70, stop_s=40)
    setup = Setup([IdleTimer(120, every_s=15)], groups=dict.fromkeys(NAMES, group))

    def __init__(self, state, apply):
        super().__init__(0, state)
        self.apply, self.release_s = apply, math.inf

    def fault(self, *_):
        return False

    def judge(self, *_):
        assert self.apply


def test_the_reported_saving_is_near_the_true_one(workload, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    reported_j = {}
    for apply in (False, True):
        bridge = Calm(tmp_path, apply)
        trace = simulate(workload, Scenario(reschedule=True, policies=(bridge,)))
        bridge.loop.__exit__()
        totals = bridge.loop.journal.holdings.totals
        reported_j[apply] = totals["off_j"] - totals["switching_j"]
    [(spells, power)] = power_spells(trace)
    lasted_s = (np.minimum(spells.end, (bridge.now_s - START_S) * 1e6) - spells.start).clip(0) / 1e6
    true_j = lasted_s @ np.where(power == Power.OFF, 100 - 10, 100 - 200)
    print(f"apply {reported_j[True] / true_j:.0%}, shadow {reported_j[False] / true_j:.0%}")
    assert 0.9 * true_j < reported_j[True] <= true_j
    assert 0.9 * true_j < reported_j[False] < 1.1 * true_j
