"""Runs the live loop on a Slurm while things go wrong at random, and checks what must hold.

The Slurm is `SlurmModel`, or a real one with the same methods. The loop is killed before or after
any command, boots fail or end late, slurmctld restarts, and an administrator marks nodes.
"""

import random
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import numpy as np

from tests.support.fake_cluster import KilledError
from wattback import InputError
from wattback.live import service
from wattback.live.guard import Limits
from wattback.live.loop import Loop, Setup
from wattback.live.slurm.adapter import Slurm
from wattback.policy.plan import Hold, Plan
from wattback.policy.view import Power

SLURMS_REASONS = {"", "ResumeTimeout reached", "Node unexpectedly rebooted"}
BUSY = {"ALLOCATED", "MIXED", "COMPLETING"}
QUARANTINE_TICKS = 3
SHOW_NODES = ["scontrol", "--all", "--local", "--oneliner", "show", "node"]


@dataclass
class Restless:
    """A policy that asks for anything at random, safe or not. Once `calm`, only for sleep."""

    rng: random.Random
    tick_s: float
    calm: bool = False
    every_s: float = 0
    switches_power = True

    def decide(self, view):
        nodes = range(len(view.power))
        if self.calm:
            return Plan(sleep=np.flatnonzero((view.power == Power.ON) & (len(view.queue) == 0)))
        sleep, wake = ([n for n in nodes if self.rng.random() < share] for share in (0.5, 0.15))
        order = np.array(self.rng.sample(nodes, len(nodes)), float)
        hold = Hold(self.rng.choice(nodes), view.now_s + QUARANTINE_TICKS * self.tick_s, "odd")
        return Plan(
            np.array(wake, int),
            np.array(sleep, int),
            order if self.rng.random() < 0.2 else None,
            (hold,) if self.rng.random() < 0.3 else (),
        )


@dataclass
class Mark:
    """An administrator's DRAIN or DOWN. It is `seen` once the loop has had a look at it."""

    reason: str
    seen: bool = False


def read_nodes(listing):
    """Return each node's flags, reason and weight, read without wattback's parser."""
    line = r"(?m)^NodeName=(\S+) .*? State=(\S+) .*?Weight=(\d+) .*?(?: Reason=(.*) \[.*)?$"
    found = re.findall(line, listing.decode())
    return {name: (set(state.split("+")), why, weight) for name, state, weight, why in found}


class Trial:
    def __init__(self, slurm, state, seed):
        self.slurm, self.state, self.rng = slurm, state, random.Random(seed)
        self.policy = Restless(random.Random(seed), slurm.tick_s)
        self.marks, self.commands = {}, []
        self.resumed = set()  # by the administrator, since the loop's last look
        self.just_stopped = set()  # the nodes that this cycle has told Slurm to power down
        self.shown = {}  # each node as the loop last read it
        self.loop, self.locks = None, ExitStack()
        self.commands_to_live = None  # each command counts twice: before and after it
        self.found = self.nodes()
        self.others = [name for name in self.found if name != slurm.protected]

    def nodes(self):
        return read_nodes(self.slurm.call(SHOW_NODES, 60))

    def run(self, ticks):
        with self.locks:
            self.disturb(ticks)
            self.recover()
            self.release()

    # The three parts of a trial.

    def disturb(self, ticks):
        rng, dead_until = self.rng, 0
        for tick in range(ticks):
            with suppress(InputError):  # slurmctld may be restarting
                self.act_as_others()
            if tick >= dead_until:
                self.commands_to_live = rng.randrange(24) if rng.random() < 0.25 else None
                if not self.cycle():
                    dead_until = tick + rng.choice((1, 1, 4))
            self.slurm.sleep(self.slurm.tick_s)

    def recover(self):
        """Once boots succeed and the loop runs, a job that needs every unmarked node starts."""
        slurm = self.slurm
        self.commands_to_live, self.policy.calm = None, True
        self.locks.close()
        self.loop = None
        for name in self.others:
            slurm.set_boot(name, "normal")
        self.wait_for(lambda: slurm.cancel_waiting() or self.is_quiet())
        slurm.cancel_waiting()
        self.allow_for_erasures(self.nodes())
        job, began_s = slurm.submit(len(self.found) - len(self.marks)), slurm.time()
        # A node that was stopping has to finish that first.
        allowed_s = slurm.stop_s + slurm.boot_s + 2 * slurm.tick_s
        while job not in slurm.runs()[0]:
            assert slurm.time() - began_s <= allowed_s, f"a job waits too long: {self.nodes()}"
            self.cycle()
            slurm.sleep(slurm.tick_s)
        for _ in range(3):  # nodes go off again, so that there is something to release
            self.cycle()
            slurm.sleep(slurm.tick_s)

    def release(self):
        left, finished = service.release(self.loop, lambda _: self.slurm.sleep(self.slurm.tick_s))
        assert finished, left
        assert left.keys() <= self.marks.keys(), left
        self.check_marks()

        def unmarked(nodes):
            return {name: node for name, node in nodes.items() if name not in self.marks}

        self.wait_for(lambda: unmarked(self.nodes()) == unmarked(self.found))
        assert [node[2] for node in self.nodes().values()] == [n[2] for n in self.found.values()]
        started, ended = self.slurm.runs()
        assert started == ended, "a job was ended"

    # The loop.

    def cycle(self):
        """Return False if the loop was killed."""
        if not self.loop:
            setup = Setup([self.policy], limits=Limits(min_on=1))
            loop = Loop(Slurm(self.call), setup, self.state, True, clock=self.slurm.time)
            self.loop = self.locks.enter_context(loop)
        self.just_stopped.clear()
        marks, resumed, observed_s = [*self.marks.values()], {*self.resumed}, self.loop.observed_s
        try:
            answered = self.loop.cycle()
        except KilledError:
            answered = None
        if self.loop.observed_s != observed_s:
            self.resumed -= resumed
            for mark in marks:
                mark.seen = True
        if answered is None:
            self.locks.close()
            self.loop = None
        elif answered:
            self.check_marks()
        return answered is not None

    def call(self, command, timeout_s):
        """Run one of the loop's commands."""
        self.maybe_kill()
        if command[1] == "update":
            names = command[2].removeprefix("NodeName=").split(",")
            assert self.slurm.protected not in names, f"a protected node was touched: {command}"
            if command[3] in {"State=RESUME", "State=UNDRAIN", "State=POWER_UP"}:
                assert not self.marks.keys() & names, f"a mark was overridden: {command}"
            if command[3].startswith("State=POWER_DOWN") and not self.policy.calm:
                self.step_in(self.rng.choice(names))
                self.just_stopped.update(names)
            self.commands.append(command[3])
        answer = self.slurm.call(command, timeout_s)
        if command[: len(SHOW_NODES)] == SHOW_NODES:
            self.shown |= read_nodes(answer)
        if command == SHOW_NODES:
            self.allow_for_erasures(self.shown)
        self.maybe_kill()
        return answer

    def maybe_kill(self):
        if self.commands_to_live == 0:
            raise KilledError
        if self.commands_to_live:
            self.commands_to_live -= 1

    # Everyone else.

    def step_in(self, name):
        """Take a node between the loop's last look at it and its power-down."""
        chance = self.rng.random()
        if chance < 0.15:
            job = self.slurm.submit(ticks=2, only=name)
            for _ in range(25):
                if job not in self.slurm.runs()[0]:
                    self.slurm.sleep(self.slurm.tick_s / 150)
        elif chance < 0.3 and name not in self.marks:
            self.mark(name, "DRAIN")

    def act_as_others(self):
        rng, slurm = self.rng, self.slurm
        if rng.random() < 0.4:
            slurm.submit(rng.choice((1, 1, 2, 3)), ticks=rng.choice((0.5, 2)))
        if rng.random() < 0.4:
            slurm.set_boot(rng.choice(self.others), rng.choice(("normal", "late", "never")))
        if rng.random() < 0.3:
            self.act_as_administrator(rng.choice(self.others))
        if rng.random() < 0.05:
            slurm.restart()

    def act_as_administrator(self, name):
        self.allow_for_erasures(nodes := self.nodes())
        flags = nodes[name][0]
        if name not in self.marks and len(self.marks) >= len(self.others) // 2:
            name = min(self.marks)
            flags = nodes[name][0]
        if name not in self.marks:
            # DOWN would end the jobs of a node that is on.
            off = "POWERED_DOWN" in flags
            self.mark(name, self.rng.choice(("DRAIN", "DOWN")) if off else "DRAIN")
        elif not flags & {"DRAIN", "DOWN"}:
            return  # a power-down has cleared it for now
        elif "POWERED_DOWN" in flags and "POWER_UP" not in flags and self.rng.random() < 0.5:
            self.update(name, "State=POWER_UP")  # to examine it
        elif "POWERING_DOWN" not in flags:
            self.update(name, "State=RESUME")
            if self.marks.pop(name).seen:
                self.resumed.add(name)

    def mark(self, name, state):
        reason = f"ticket {self.rng.randrange(1000)}"
        self.update(name, f"State={state}", f"Reason={reason}")
        self.marks[name] = Mark(reason)

    def update(self, name, *settings):
        self.slurm.call(["scontrol", "update", f"NodeName={name}", *settings], 60)

    # What must hold.

    def allow_for_erasures(self, nodes):
        """Allow for what Slurm has erased while the loop was not looking.

        A mark that went with a boot is lost. And a node that was resumed, and is down again, cannot
        be told from one that never was: it stays the administrator's.
        """
        for name, (flags, reasons, _) in nodes.items():
            mark, reason = self.marks.get(name), reasons.partition(" : ")[0]
            erased = mark and reason != mark.reason and "DRAIN" not in flags
            if name in self.resumed and "DOWN" in flags and reason in SLURMS_REASONS:
                self.marks[name] = Mark(reason, seen=True)
            elif erased and not (mark.seen and "DOWN" in flags):
                del self.marks[name]

    def check_marks(self):
        for name, (flags, reasons, _) in self.nodes().items():
            reason = reasons.partition(" : ")[0]  # Slurm may add its own after a colon
            # A power-down that waited for a job clears a drain at a time of Slurm's choosing. The
            # loop has until its next cycle to set that again.
            shown = self.shown[name][0]
            waited = shown & BUSY and shown & {"POWER_DOWN", "POWERED_DOWN"}
            if (mark := self.marks.get(name)) and not waited:
                assert flags & {"DRAIN", "DOWN"}, f"{name} is in service despite {mark}"
                doomed = name in self.just_stopped and "POWER_DOWN" in flags
                assert not doomed, f"the loop did not stay to set {mark} again"
                assert reason in SLURMS_REASONS | {mark.reason}, f"{name} has lost {mark}"

    def is_quiet(self):
        busy = BUSY | {"UNKNOWN", "POWER_UP", "POWERING_UP"}
        return not any(flags & busy for flags, _, _ in self.nodes().values())

    def wait_for(self, condition):
        for _ in range(100):
            with suppress(InputError):
                if condition():
                    return
            self.slurm.sleep(self.slurm.tick_s)
        raise AssertionError(f"Slurm did not get there in time: {self.nodes()}")
