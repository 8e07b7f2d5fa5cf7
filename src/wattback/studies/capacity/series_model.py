"""Runs a policy over a demand series: the nodes that it has on, their energy, and the waits.

The model is our own. Demand changes at the start of a step, and the policy then acts. What the
nodes that are ready cannot hold waits for a boot, first come first served. Work fills whole nodes
and moves freely, which real jobs do not, so savings are higher than a job log would give.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.jit import inner, jit
from wattback.core.units import DAY_S, KWH_J
from wattback.levers.power.margin import BATCHES, cautious_mean_s
from wattback.studies.capacity.mpc import ROUNDING
from wattback.studies.capacity.series_data import DemandSeries

# How many margins a policy adds, by the credit in its account. These are judgements.
_EMPTY, _FULL = 5.0, -2.0  # with no credit, and with much
_PER_LOG_CREDIT = 2  # between those, for each factor of e by which the credit is under a reserve
_IN_DEBT = 5.0  # for each reserve of debt


@dataclass(frozen=True, eq=False)
class Orders:
    """What a policy asks for in each step, in nodes. Demand wakes nodes too.

    A policy may keep an account, whose credit is the wait that it has been allowed and has not
    caused. In debt, both levels rise by some `margin`s. If it `saves_up`, they also rise as the
    credit falls under one `reserve`, and fall when it is over.
    """

    wake_to: Floats  # nodes are woken until this many are on
    sleep_to: Floats  # and put to sleep until this many are left
    min_on_s: float = 0.0
    min_off_s: float = 0.0
    max_cycles: float = math.inf  # stops in any day, for each node of the fleet
    margin: Floats | None = None  # [nodes]
    allowed_s: float = 0.0  # the mean wait that new demand may have
    reserve: float = 1.0  # [node-seconds]
    saves_up: bool = False


@dataclass(frozen=True, eq=False)
class SeriesRun:
    """What happened in each step: the nodes on or starting, the boots, and the energy saved.

    `waiting` is the demand [nodes] that waits, before and after the moment at which boots end in a
    step.
    """

    on: Floats
    boots: Floats
    saved_kwh: Floats
    waiting: Floats


class _Rules(NamedTuple):
    """The settings of `_switch`. Times are in steps."""

    fleet: int
    split: int
    boot: float
    stop: float
    min_on: float
    min_off: float
    day: float
    max_stops: float  # in any day, over the fleet
    allowed_wait: float
    reserve: float  # [node-steps]
    saves_up: bool


class _Counts(NamedTuple):
    """What `_switch` fills in for each step, in nodes."""

    on: Floats
    boots: Floats
    starting: Floats
    stopping: Floats
    waiting: Floats
    woken: Floats  # in all earlier steps
    slept: Floats  # likewise


def run(series: DemandSeries, orders: Orders) -> SeriesRun:
    """Return the run of some orders, over as many steps as they have.

        saved power [W] = nodes off·(idle_w - off_w) - nodes switching·(boot_w - idle_w)

    The account of waits opens again where scoring starts. Nothing is saved in a long gap.
    """
    node, step_s, steps = series.node, series.step_s, len(orders.wake_to)
    long_gaps = series.long_gaps[:steps]
    on, boots, starting, stopping = np.zeros((4, steps))
    woken, slept = np.zeros((2, steps + 1))
    waiting = np.zeros((steps, 2))
    rules = _Rules(
        fleet=series.nodes,
        split=series.split,
        boot=node.boot_s / step_s,
        stop=node.stop_s / step_s,
        min_on=orders.min_on_s / step_s,
        min_off=orders.min_off_s / step_s,
        day=DAY_S / step_s,
        max_stops=float(orders.max_cycles * series.nodes),
        allowed_wait=orders.allowed_s / step_s,
        reserve=orders.reserve / step_s,
        saves_up=orders.saves_up,
    )
    _switch(
        series.demand,
        np.where(long_gaps, np.inf, orders.wake_to),
        np.where(series.gaps[:steps], np.inf, orders.sleep_to),
        np.zeros(steps) if orders.margin is None else orders.margin,
        rules,
        _Counts(on, boots, starting, stopping, waiting, woken, slept),
    )
    # Work that waits is charged as if it had run, nodes and all: a wait saves nothing.
    off = series.nodes - on - stopping - np.ceil(waiting - ROUNDING) @ _parts(series)
    saved_w = off * (node.idle_w - node.off_w) - (starting + stopping) * (node.boot_w - node.idle_w)
    saved_w[long_gaps] = saved_w[long_gaps].clip(None, 0)
    return SeriesRun(on, boots, saved_w * step_s / KWH_J, waiting)


def oracle(series: DemandSeries) -> SeriesRun:
    """Return the bound in which only the nodes that demand needs are on, and boots are free."""
    node = series.node
    on = np.where(series.long_gaps | (node.idle_w <= node.off_w), series.nodes, series.needed)
    saved_kwh = (series.nodes - on) * (node.idle_w - node.off_w) * series.step_s / KWH_J
    return SeriesRun(on, np.diff(on, prepend=on[0]).clip(0), saved_kwh, np.zeros((len(on), 2)))


def rises(series: DemandSeries) -> Floats:
    """Return the demand [nodes] that is new in each step."""
    return np.diff(series.demand, prepend=series.demand[0]).clip(0)


def mean_wait_s(series: DemandSeries, outcome: SeriesRun, steps: slice) -> float:
    """Return the mean wait in those steps, by Little's law.

        mean wait [s] = node-seconds of demand that waited / the sum of the rises in demand

    A series shows neither work that replaces other work, which would lower this mean, nor bursts
    within a step, which would raise it.
    """
    waited = float((outcome.waiting[steps] @ _parts(series)).sum()) * series.step_s
    carried = outcome.waiting[steps.start - 1, 1] if steps.start else 0.0
    return waited / float(rises(series)[steps].sum() + carried) if waited else 0.0


def cautious_wait_s(series: DemandSeries, outcome: SeriesRun) -> float:
    """Return the run's mean wait, with a margin for how it varied."""
    steps = len(outcome.on)
    batch = np.arange(steps) * BATCHES // steps
    waited_s, arrived = (outcome.waiting @ _parts(series)) * series.step_s, rises(series)[:steps]
    totals = (np.bincount(batch, each, BATCHES).astype(float) for each in (waited_s, arrived))
    return cautious_mean_s(*totals)


def net_kwh(series: DemandSeries, outcome: SeriesRun, steps: slice = slice(None)) -> float:
    """Return the energy saved, less the boots' cost as energy."""
    return float(outcome.saved_kwh[steps].sum() - series.boot_kwh * outcome.boots[steps].sum())


def waits(series: DemandSeries, outcome: SeriesRun) -> tuple[Floats, Floats]:
    """Return the scored waits [s] in rising order, and the share of new demand with each."""
    split, step_s = series.split, series.step_s
    arrived = np.cumsum(rises(series)[split:]) + outcome.waiting[split - 1, 1]
    if not arrived[-1] > 0:
        return np.zeros(1), np.ones(1)
    served = np.maximum.accumulate(
        np.append(arrived[:, None] - outcome.waiting[split:], arrived[-1])
    )
    arrived_s = np.arange(len(arrived) + 1) * step_s
    served_s = (arrived_s[:, None] + [0, _parts(series)[0] * step_s]).ravel()
    edges = np.unique(np.concatenate([[0], arrived, served.clip(0)]))
    sizes = np.diff(edges)
    middles, sizes = (
        (edges[1:] - sizes / 2)[sizes > 1e-9 * arrived[-1]],
        sizes[sizes > 1e-9 * arrived[-1]],
    )
    wait_s = served_s[served.searchsorted(middles)] - arrived_s[arrived.searchsorted(middles)]
    order = np.argsort(wait_s)
    return wait_s[order], sizes[order] / sizes.sum()


def _parts(series: DemandSeries) -> Floats:
    """Return the shares of a step before and after the moment at which boots end."""
    before = series.node.boot_s / series.step_s % 1
    return np.array([before, 1 - before])


@jit
def _switch(
    demand: Floats,
    wake_to: Floats,
    sleep_to: Floats,
    margin: Floats,
    rules: _Rules,
    counts: _Counts,
) -> None:
    """Switch nodes step by step as the orders and the rules allow, and fill `counts`."""
    fleet, boot, stop, reserve = rules.fleet, rules.boot, rules.stop, rules.reserve
    nodes_on, boots, starting, stopping, waiting, woken, slept = counts
    on, credit = float(fleet), 0.0
    for t in range(len(nodes_on)):
        if t == rules.split:
            credit = 0.0
        margins = _IN_DEBT * max(0.0, -credit / reserve)
        if rules.saves_up:
            caution = -_PER_LOG_CREDIT * math.log(max(credit / reserve, 1e-9))
            margins += min(_EMPTY, max(_FULL, caution))
        extra = margin[t] * margins
        needed = np.ceil(demand[t] - ROUNDING)
        lower = max(needed, np.ceil(wake_to[t] + extra - ROUNDING))
        upper = max(lower, np.ceil(sleep_to[t] + extra - ROUNDING))

        # No switch is reversed mid-way, and only demand cuts a node's minimum time off short.
        rested = fleet - on - _switches_within(slept, t, math.ceil(max(stop, rules.min_off)) - 1)
        off = fleet - on - _switches_within(slept, t, math.ceil(stop) - 1)
        up = max(0.0, min(lower - on, rested), min(needed - on, off))
        idle = on - _switches_within(woken, t, math.ceil(boot) - 1) - needed
        settled = on - _switches_within(woken, t, math.ceil(boot + rules.min_on) - 1)
        stopped_today = _switches_within(slept, t, math.ceil(rules.day) - 1)
        down = max(0.0, min(on - upper, idle, settled, np.floor(rules.max_stops - stopped_today)))
        on += up - down
        nodes_on[t], boots[t], woken[t + 1], slept[t + 1] = on, up, woken[t] + up, slept[t] + down

        # A boot or a stop may end within a step, which splits the step in two.
        for half in range(2):
            part = 1 - boot % 1 if half else boot % 1
            booting = _switches_within(woken, t + 1, int(boot) + 1 - half)
            starting[t] += part * booting
            waiting[t, half] = demand[t] - on + booting if needed > on - booting else 0.0
            credit -= part * waiting[t, half]
            part = 1 - stop % 1 if half else stop % 1
            stopping[t] += part * _switches_within(slept, t + 1, int(stop) + 1 - half)
        credit += rules.allowed_wait * max(0.0, demand[t] - demand[max(0, t - 1)])


@inner
def _switches_within(so_far: Floats, t: int, steps: int) -> float:
    """Return the switches in that many steps before step t, from their running total."""
    return so_far[t] - so_far[min(t, max(0, t - steps))]  # type: ignore[no-any-return]
