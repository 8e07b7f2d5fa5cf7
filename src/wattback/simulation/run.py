"""Drives the kernel: to the end at once, or step by step with policies in between."""

import copy
import heapq
import threading
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

from wattback.core import parallel, progress
from wattback.core.errors import InputError
from wattback.core.units import SECOND_US
from wattback.history.history import History
from wattback.ledger.fleet import Fleet
from wattback.ledger.settings import Settings
from wattback.policy.protocol import Policy, ask, switches_power
from wattback.readers.slurm.limits import SlurmLimits
from wattback.simulation import mapped
from wattback.simulation.kernel import records as k
from wattback.simulation.limiter import Limiter, is_zoned
from wattback.simulation.loading import load
from wattback.simulation.rules import changes_since
from wattback.simulation.scenario import Scenario
from wattback.simulation.stepping import Seen, Simulation, Trace
from wattback.simulation.workload import Workload

__all__ = ["Simulation", "Trace", "prepare", "simulate"]

MAX_STEPS = 20_000_000
_PROGRESS_STEPS = 20  # how often a run shows its progress in each period
# Runs that ask a policy at every step spend their time in Python, and would only slow each other.
_STEPPING = threading.Lock()


def prepare(
    history: History,
    settings: Settings,
    slurm_limits: SlurmLimits | None = None,
    fleet: Fleet | None = None,
) -> Workload:
    """Return a History's workload, with the jobs marked that had no room at their logged start.

    Replay allows overcommit only for those jobs: if a policy could cause more, it would hide a
    wait. A `fleet` takes the place of the History's own.
    """
    workload = replace(load(history, settings, fleet), slurm_limits=slurm_limits)
    mapped.release_all()
    progress.tell("Replaying the baseline")
    simulation = Simulation(workload, Scenario())
    simulation.advance(int(k.NEVER))
    trace, may_overcommit = simulation.trace(), simulation.may_overcommit
    for block in mapped.blocks(len(may_overcommit)):
        workload.tasks["may_overcommit"][block] = may_overcommit[block]
    return workload.with_baseline(trace)


def simulate(
    workload: Workload, scenario: Scenario, until_us: int | None = None, doing: str = ""
) -> Trace:
    """Return the trace of a run until every job has ended, or only to `until_us`.

    `doing` names the run in its progress. Policies act only while the log covers the time, since a
    gap in the log is not an idle cluster.
    """
    made = workload.as_it_ran
    if made and until_us is None and scenario.is_baseline and scenario == made.scenario:
        fields = ("tasks", "nodes", "outages")
        if all(getattr(workload, name) is getattr(made.changed, name) for name in fields):
            return replace(made, changed=workload)
    last = int(k.NEVER) if until_us is None else until_us - workload.origin_us
    with parallel.holding(_STEPPING) if scenario.watches and parallel.is_on() else nullcontext():
        driver = _Driver(workload, scenario)
        for period in _acting_periods(workload, scenario, last):
            driver.act_during(period, doing)
        driver.simulation.advance(last)
        return driver.simulation.trace(driver.policies)


class _ActingPeriod(NamedTuple):
    """A time in which policies act. Only if it is `switching` may they switch nodes."""

    since: int
    until: int
    switching: bool


def _acting_periods(workload: Workload, scenario: Scenario, last: int) -> Iterator[_ActingPeriod]:
    """Yield the parts of the covered time in which the scenario lets policies act, in order."""
    power_us = scenario.power_since_us or 0
    without_power = [(start, min(end, power_us), False) for start, end in workload.covered]
    with_power = [(max(start, power_us), end, True) for start, end in workload.covered]
    for start_us, end_us, switching in (*without_power, *with_power):
        since = max(start_us, scenario.since_us or start_us) - workload.origin_us
        until = min(min(end_us, scenario.until_us or end_us) - workload.origin_us, last)
        if since < until:
            yield _ActingPeriod(since, until, switching)


class _Driver:
    """Asks copies of a scenario's policies at their intervals, and applies their plans."""

    def __init__(self, workload: Workload, scenario: Scenario) -> None:
        self.simulation = Simulation(workload, scenario)
        self.policies = copy.deepcopy(scenario.deciding)
        self._seen = [Seen() for _ in self.policies]
        self._limiter, self._watches = None, scenario.watches
        self._changes_since = changes_since(workload, scenario)
        if scenario.live_limits:
            keeps_one_on = self.simulation.rules.idle_timeout is None
            zoned = is_zoned(workload.history.origin)
            self._limiter = Limiter(len(workload.nodes), keeps_one_on, zoned)

    def act_during(self, period: _ActingPeriod, doing: str) -> None:
        """Run to the end of a period, with the policies acting from its start."""
        simulation, limiter, (since, until, switching) = self.simulation, self._limiter, period
        asked = {
            p: policy
            for p, policy in enumerate(self.policies)
            if switching or not switches_power(policy)
        }
        progress_step, reported = max(1, (until - since) // _PROGRESS_STEPS), since
        simulation.advance(since)
        simulation.start_acting(switching)
        steps = _steps(asked, since, until, progress_step)
        if len(asked) == 1 and not self._watches:
            steps = _fewest(steps, self._changes_since, progress_step)
        for time, p in steps:
            if limiter and limiter.wakes:
                self._wake_held_back(limiter, time)
            simulation.advance(time)
            if p >= 0:
                self._ask(p)
            if time >= reported + progress_step:
                reported = time
                parallel.stop_if_asked()
                if doing:
                    progress.tell(f"{doing}: {(time - since) / (until - since):.0%}")
        if limiter:
            limiter.wakes.clear()  # every node is about to be on
        simulation.advance(until)
        simulation.stop_acting()

    def _ask(self, p: int) -> None:
        """Ask one policy, and apply as much of its plan as the limits allow."""
        view = self.simulation.view(self._seen[p])
        plan = ask(self.policies[p], view)
        self.simulation.apply(self._limiter.allowed(p, plan, view) if self._limiter else plan)

    def _wake_held_back(self, limiter: Limiter, until: int) -> None:
        """Each minute before `until`, wake more of the nodes that the limits held back."""
        simulation = self.simulation
        while limiter.wakes and (time := simulation.now + 60 * SECOND_US) < until:
            simulation.advance(time)
            view = simulation.view(copy.copy(self._seen[0]))  # no policy sees this one
            simulation.apply(limiter.overdue(view))


def _steps(
    policies: Mapping[int, Policy], since: int, until: int, progress_step: int
) -> Iterator[tuple[int, int]]:
    """Return each time at which to stop, with the policy to ask then, or -1 for none."""
    periods = {p: round(policy.every_s * SECOND_US) for p, policy in policies.items()}
    if any(period <= 0 or (until - since) / period > MAX_STEPS for period in periods.values()):
        raise InputError(f"A policy may be asked {MAX_STEPS:,} times at most. Raise its `every_s`.")
    ticks = (zip(range(since, until, us), repeat(p)) for p, us in periods.items())
    return heapq.merge(*ticks) if periods else zip(range(since, until, progress_step), repeat(-1))


def _fewest(
    steps: Iterator[tuple[int, int]], first_change: int, progress_step: int
) -> Iterator[tuple[int, int]]:
    """Yield the steps of one constant policy that can change anything, and a few for progress."""
    due = 0
    for time, p in steps:
        if time >= due:
            yield time, p
            due = min(time + progress_step, first_change if time < first_change else k.NEVER)
