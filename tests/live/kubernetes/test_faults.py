"""The live loop on a model of Kubernetes, under seeded faults."""

import os
import random
from dataclasses import dataclass
from math import inf
from types import SimpleNamespace

import pytest

from tests.support.kubernetes_model import (
    BOOT_S,
    GPU,
    NOTICE_S,
    STOP_S,
    TICK_S,
    Killed,
    Model,
    looping,
    requests_of,
)
from wattback.levers.power.timer import IdleTimer
from wattback.live import service
from wattback.live.kubernetes import editor
from wattback.live.kubernetes.effects import switch
from wattback.policy.plan import Hold, Plan

SEEDS = int(os.environ.get("WATTBACK_FAULT_SEEDS", "4"))
TICKS = 90
GPU_TAINT = {"key": "gpu", "effect": "NoSchedule"}
NO_ZONE = {"node.kubernetes.io/exclude-disruption": ""}
IN_ZONE = [f"z{n}" for n in range(6)]


@dataclass
class Suspicious:
    """Puts some node in quarantine for ten minutes, every ten minutes."""

    every_s: float = 600

    def decide(self, view):
        node = int(view.now_s // 7) % len(view.held)
        return Plan(quarantine=Hold(node, view.now_s + 600, "it is its turn"))


class Trial:
    """One seed's cluster, with its users, its administrator, and what must hold."""

    def __init__(self, folder, seed):
        self.random, self.model = random.Random(seed), Model(folder)
        model = self.model
        for name in IN_ZONE:
            model.add_node(name)
        for name in ("n0", "n1", "n2"):
            model.add_node(name, labels=NO_ZONE)
        for name in ("g0", "g1"):
            model.add_node(name, {GPU: "1"}, labels=NO_ZONE, spec={"taints": [GPU_TAINT]})
        model.add_node("kept", cpus=1, labels=NO_ZONE | {"wattback/exclude": ""})
        model.next_boot_s = self.boot_s
        self.found = self.state()
        self.cordoned, self.bad_boots, self.due_s = set(), set(), {}
        self.kills = 0

    def state(self):
        return {
            name: (item.get("spec", {}), item["metadata"].get("annotations"))
            for name, item in self.model.nodes.items()
        }

    def boot_s(self, name):
        boot_s = self.random.choices([BOOT_S, 2 * BOOT_S, 5 * BOOT_S, inf], [17, 1, 1, 1])[0]
        self.bad_boots.discard(name)
        if boot_s > BOOT_S:
            self.bad_boots.add(name)
        return boot_s

    def meanwhile(self, seconds):
        """Let time pass, in which users submit pods and the administrator cordons nodes."""
        model, chance = self.model, self.random.random
        if chance() < 0.12:
            for _ in range(self.random.choice([1, 2, 5])):
                gpu = {"devices": {GPU: "1"}, "spec": {"tolerations": [GPU_TAINT]}}
                more = gpu if chance() < 0.25 else {}
                model.submit(f"p{len(model.ends_s)}", self.random.choice([60, 200]), **more)
        if chance() < 0.15:
            name = self.random.choice([*sorted(self.cordoned) * 5, *model.nodes])
            self.set_cordon(name, name not in self.cordoned)
        model.advance(seconds)

    def settle(self, seconds):
        """The scheduler may have chosen a node just before it was tainted."""
        model = self.model
        for name in model.nodes:
            if model.mark(name).get("state") == "emptying" and self.random.random() < 0.15:
                model.submit(f"p{len(model.ends_s)}", model.now_s + 60, on=name)
        self.meanwhile(seconds)

    def set_cordon(self, name, wanted):
        """Like kubectl, it sends nothing if the node is already as wanted."""
        model = self.model
        if bool(model.spec(name).get("unschedulable")) != wanted:
            model.change(name, {"spec": {"unschedulable": wanted or None}})
        self.cordoned = self.cordoned | {name} if wanted else self.cordoned - {name}
        self.due_s.clear()

    def tick(self, loop):
        model, began_s, cordoned = self.model, self.model.now_s, self.cordoned
        model.api_is_up = self.random.random() > 0.04
        if model.calls_left == inf and self.random.random() < 0.5:
            model.calls_left = self.random.randrange(40)
        if loop.cycle():
            half_stopped = (name for name in model.nodes if model.mark(name).get("unsent"))
            assert all(name in model.off() or name in cordoned for name in half_stopped)
        else:
            self.due_s.clear()
        self.meanwhile(began_s + TICK_S - model.now_s)
        self.check()

    def check(self):
        model = self.model
        assert self.cordoned == {n for n in model.nodes if model.spec(n).get("unschedulable")}
        assert all(GPU_TAINT in model.spec(name)["taints"] for name in ("g0", "g1"))
        # If a third node failed, 3 of 6 would be NotReady, which is still under 55%.
        assert sum(not model.is_ready(name) for name in IN_ZONE) <= 2
        if any(model.mark(name).get("state") == "starting" for name in self.bad_boots):
            self.due_s.clear()
        for gpus in (False, True):
            pods = [p for p in model.waiting() if (GPU in requests_of(model.pods[p])) == gpus]
            free = [n for n in model.nodes if n.startswith("g") == gpus and self.could_serve(n)]
            for name in pods[len(free) :]:
                self.due_s.pop(name, None)
            for name in pods[: len(free)]:
                # It is first seen here up to a tick after it came, which leaves one tick.
                due_s = self.due_s.setdefault(name, model.now_s + BOOT_S + TICK_S)
                assert model.now_s < due_s, f"{name} fits {free}, and still waits"

    def could_serve(self, name):
        model, mark = self.model, self.model.mark(name)
        if model.is_protected(name) or model.work_on(name) or "until_s" in mark:
            return False
        # A node that has been told to stop must be seen to be off before it can be woken.
        stopping = model.now_s <= model.machines[name].down_s + NOTICE_S < inf
        about_to_stop = mark.get("state") == "stopping" and model.now_s - mark["since_s"] <= STOP_S
        return not (stopping or about_to_stop or mark.get("unsent"))

    def run(self):
        model, policies = self.model, (IdleTimer(after_s=60), Suspicious())
        end_s = model.now_s + TICKS * TICK_S
        while model.now_s < end_s:
            try:
                with looping(model, *policies) as loop:
                    while model.now_s < end_s:
                        self.tick(loop)
            except Killed:
                self.kills, model.calls_left = self.kills + 1, inf
                self.meanwhile(self.random.choice([5, 30, 150]))
                self.due_s.clear()

    def release(self):
        model = self.model
        model.api_is_up, model.calls_left, model.next_boot_s = True, inf, lambda _: BOOT_S
        for name in sorted(self.cordoned):
            self.set_cordon(name, False)
        with looping(model) as loop:
            return service.release(loop, lambda _: model.advance(TICK_S))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_faults_do_no_harm_and_release_undoes_everything(tmp_path, monkeypatch, seed):
    trial = Trial(tmp_path, seed)
    monkeypatch.setattr(editor, "_AT_ONCE", 1)  # so that a seed always does the same
    monkeypatch.setattr(switch, "time", SimpleNamespace(sleep=trial.settle))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    trial.run()
    assert trial.kills and trial.model.switched
    monkeypatch.setattr(switch, "time", SimpleNamespace(sleep=trial.model.advance))
    # A bad boot that was already under way is reported, and the next release tries it again.
    left, finished = trial.release()
    assert finished and left.items() <= dict.fromkeys(trial.bad_boots, "it failed to boot").items()
    assert trial.release() == ({}, True)
    assert (trial.state(), trial.model.off()) == (trial.found, set())
    assert all(map(trial.model.is_ready, trial.model.nodes))
