"""Drives the kernel: to the end at once, or step by step with policies in between."""

import copy
import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from wattback.core import progress
from wattback.core.arrays import Floats, Ints, Records
from wattback.core.errors import InputError
from wattback.core.spells import Spells
from wattback.core.units import SECOND_US
from wattback.history.history import History
from wattback.ledger.engine import DuckDB
from wattback.ledger.settings import Settings
from wattback.policy.plan import Plan
from wattback.policy.protocol import Policy, ask, switches_power
from wattback.policy.view import View
from wattback.simulation import initial_state
from wattback.simulation.kernel import events
from wattback.simulation.kernel import records as k
from wattback.simulation.limiter import Limiter, is_zoned
from wattback.simulation.rules import in_force
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload, load

MAX_STEPS = 20_000_000
_NO_ORDERS = np.empty((0, 2), np.int64)
_STRETCHES = 20  # of a run without policies, between which it shows progress


@dataclass(frozen=True, eq=False)
class Trace:
    """What happened in one run, in the workload's microseconds.

    `policies` are those that decided, with their state at the end.
    """

    scenario: Scenario
    starts: Records
    runs: Records
    placed: Records
    switches: Records
    holds: Spells
    states: Records  # each task's last
    policies: tuple[Policy, ...]
    reordered: bool  # whether a placement rule or an order of nodes chose where jobs went
    order: Floats | None  # the last order of nodes that a policy gave


class Simulation:
    """One run, which can be advanced to any time."""

    def __init__(self, workload: Workload, scenario: Scenario) -> None:
        self._workload, self._scenario = workload, scenario
        self.rules = in_force(workload, scenario)
        self._sim = initial_state.build(workload, scenario, self.rules)
        self._orders = [self._to_all(events.REFRESH)]
        self._held: dict[int, tuple[int, int]] = {}
        self._holds: list[tuple[int, int, int]] = []
        self._counts = self._sim.state.view(np.int64)[_LISTS]
        self._shown = [_frozen(self._sim.nodes[name]) for name in _SHOWN]
        self._queue, self._running = _frozen(self._sim.queue), _frozen(self._sim.running)
        self.now, self._ordered, self._ever_ordered = 0, False, False
        self._last_order: Floats | None = None

    def advance(self, until: int) -> None:
        while self._held and (soonest := min(end for _, end in self._held.values())) <= until:
            self._advance(soonest)
            for node in [n for n, (_, end) in self._held.items() if end == soonest]:
                self._holds.append((node, *self._held.pop(node)))
                self._order(events.FREE, np.array([node]))
        self._advance(until)

    def _advance(self, until: int) -> None:
        orders = np.concatenate(self._orders) if self._orders else _NO_ORDERS
        self._orders = []
        while not events.advance(self._sim, orders, until):
            self._sim, orders = initial_state.grown(self._sim), _NO_ORDERS
        self.now = until

    @property
    def tolerated(self) -> Records:
        return self._sim.tasks["tolerated"]

    def act(self, active: bool, switching: bool = False) -> None:
        """Let the idle time-out and the placement rules act, or stop them and turn nodes on."""
        state, timer = self._sim.state, self.rules.idle_timeout
        state["parking"] = switching and self._scenario.switches_power
        state["placing"] = active and self.rules.places_jobs
        state["ordered"] = active and self._ordered
        state["timer"] = timer.after_s * SECOND_US if timer and switching else k.NONE
        if timer:
            state["warm_pool"], state["min_on"] = timer.warm_pool, timer.min_on
        self._orders.append(self._to_all(events.REFRESH if active else events.RESTORE))

    def view(self, read: list[int]) -> View:
        """`read` says how much of the ends, their seats and the failures a policy has seen."""
        if self._orders:
            self._advance(self.now)
        sim, (power, since_s, usable, held, idle_since_s) = self._sim, self._shown
        queue, running, *written = self._counts.tolist()
        seats = sim.seats[read[1] : written[1]]
        if len(seats):
            seats = seats.copy()
            seats["ended"] -= read[0]
        view = View(
            (self._workload.origin_us + self.now) / SECOND_US,
            self._workload.site,
            power,
            since_s,
            usable,
            held,
            idle_since_s,
            self._queue[:queue],
            self._running[:running],
            sim.ended[read[0] : written[0]],
            seats,
            sim.failed[read[2] : written[2]],
        )
        read[:] = written
        return view

    def apply(self, plan: Plan) -> None:
        if plan.order is not None:
            order = self._last_order = np.array(plan.order, float)
            initial_state.reorder(self._sim, order)
            self._sim.state["ordered"] = self._ordered = bool(np.ptp(order))
            self._ever_ordered |= self._ordered
            self._orders.append(self._to_all(events.REFRESH))
        for hold in plan.quarantine:
            until = round(min(k.NEVER, hold.until_s * SECOND_US - self._workload.origin_us))
            if hold.node not in self._held and until > self.now:
                self._order(events.HOLD, np.array([hold.node]))
                self._held[hold.node] = (self.now, until)
        if len(plan.wake):
            self._order(events.WAKE, plan.wake)
        if len(plan.sleep):
            self._order(events.SLEEP, plan.sleep)

    def _order(self, verb: int, nodes: Ints) -> None:
        orders = np.empty((len(nodes), 2), np.int64)
        orders[:, 0], orders[:, 1] = verb, nodes
        self._orders.append(orders)

    def _to_all(self, verb: int) -> Ints:
        return np.column_stack(
            [np.full(len(self._sim.nodes), verb), np.arange(len(self._sim.nodes))]
        )

    def trace(self, policies: Sequence[Policy] = ()) -> Trace:
        sim, state = self._sim, self._sim.state[0]
        holds = [*self._holds, *((node, *span) for node, span in self._held.items())]
        node, start, end = np.array(holds, np.int64).reshape(-1, 3).T
        logs = {n: getattr(sim, n)[: state[n]] for n in ("starts", "runs", "placed", "switches")}
        return Trace(
            scenario=self._scenario,
            holds=Spells(node, start.astype(float), end.astype(float)),
            states=sim.tasks["state"].copy(),
            policies=tuple(policies),
            reordered=self._ever_ordered or self.rules.places_jobs,
            order=self._last_order,
            **logs,
        )


_SHOWN = ("power", "since_s", "usable", "held", "idle_since_s")
_COUNTS = k.STATE.names or ()
_LISTS = slice(_COUNTS.index("queue"), _COUNTS.index("failed") + 1)


def _frozen(array: Records) -> Records:
    shown = array.view()
    shown.flags.writeable = False
    return shown


def prepare(history: History, settings: Settings) -> Workload:
    """The workload, with the jobs marked that had no room at their logged start.

    Only they may do without it again: overcommit that a policy causes would hide a wait.
    """
    with (
        TemporaryDirectory(prefix="wattback-") as scratch,
        closing(DuckDB(history, Path(scratch))) as engine,
    ):
        workload = load(engine, history, settings)
    pa.default_memory_pool().release_unused()
    simulation = Simulation(workload, Scenario())
    simulation.advance(int(k.NEVER))
    workload.tasks["tolerated"] = simulation.tolerated
    return workload


def simulate(
    workload: Workload, scenario: Scenario, until_us: int | None = None, doing: str = ""
) -> Trace:
    """Run until every job has ended, or only to `until_us`. `doing` names it in its progress.

    A gap in the log is not an idle cluster: policies act only while the log covers the time.
    """
    simulation, policies = Simulation(workload, scenario), copy.deepcopy(scenario.deciding)
    read = [[0, 0, 0] for _ in policies]
    last = k.NEVER if until_us is None else until_us - workload.origin_us
    limiter = None
    if scenario.live_limits:
        zoned = is_zoned(workload.history.origin)
        limiter = Limiter(len(workload.nodes), simulation.rules.idle_timeout is None, zoned)
    power_us = scenario.power_since_us or 0
    pieces = ((a, min(b, power_us), False) for a, b in workload.covered)
    for *span, switching in [*pieces, *((max(a, power_us), b, True) for a, b in workload.covered)]:
        since = max(span[0], scenario.since_us or span[0]) - workload.origin_us
        until = min(min(span[1], scenario.until_us or span[1]) - workload.origin_us, last)
        if since >= until:
            continue
        simulation.advance(since)
        simulation.act(True, switching)
        asked = [p for p, each in enumerate(policies) if switching or not switches_power(each)]
        stretch, told = max(1, (until - since) // _STRETCHES), since
        for time, p in _steps({p: policies[p] for p in asked}, since, until, stretch):
            if limiter and limiter.wakes:
                _catch_up(simulation, limiter, read[0], time)
            simulation.advance(time)
            if p >= 0:
                view = simulation.view(read[p])
                plan = ask(policies[p], view)
                simulation.apply(limiter.allowed(p, plan, view) if limiter else plan)
            if doing and time >= told + stretch:
                told = time
                progress.tell(f"{doing}: {(time - since) / (until - since):.0%}")
        if limiter:
            limiter.wakes.clear()  # every node is about to be on
        simulation.advance(until)
        simulation.act(False)
    simulation.advance(int(last))
    return simulation.trace(policies)


def _catch_up(simulation: Simulation, limiter: Limiter, read: list[int], until: int) -> None:
    """Each minute before `until`, wake more of the nodes that the limit on actions held back."""
    while limiter.wakes and (time := simulation.now + 60 * SECOND_US) < until:
        simulation.advance(time)
        simulation.apply(limiter.overdue(simulation.view(list(read))))


def _steps(
    policies: Mapping[int, Policy], since: int, until: int, stretch: int
) -> Iterator[tuple[int, int]]:
    """Each time at which to stop, and the policy to ask then, or -1."""
    periods = {p: round(policy.every_s * SECOND_US) for p, policy in policies.items()}
    if any(period <= 0 or (until - since) / period > MAX_STEPS for period in periods.values()):
        raise InputError(f"A policy may be asked {MAX_STEPS:,} times at most. Raise its `every_s`.")
    ticks = (zip(range(since, until, us), repeat(p)) for p, us in periods.items())
    return heapq.merge(*ticks) if periods else zip(range(since, until, stretch), repeat(-1))
