"""Runs a policy over a demand series: the nodes that it has on, their energy, and the waits.

Demand changes at the start of a step, and the policy then acts. What the nodes that are ready
cannot hold waits for a boot, first come first served.
"""

import math
from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.jit import inner, jit
from wattback.core.units import DAY_S, KWH_J
from wattback.levers.power.margin import BATCHES, cautious_mean_s
from wattback.studies.capacity.mpc import ROUNDING
from wattback.studies.capacity.series_setting import Setting

# Margins added, by the account's credit in reserves. Below zero, each reserve adds _IN_DEBT more.
_EMPTY, _FULL, _IN_DEBT = 5.0, -2.0, 5.0


@dataclass(frozen=True, eq=False)
class Orders:
    """In each step, nodes wake up to `wake_to` or sleep down to `sleep_to`. Demand wakes them too.

    A policy may keep an account of the wait that it has been `allowed_s` and has not caused, in
    node-seconds. In debt, both levels rise by some `margin`s. If it `saves_up`, they also do as
    the credit falls under one `reserve`, and they fall when it is over.
    """

    wake_to: Floats
    sleep_to: Floats
    least_on_s: float = 0.0
    least_off_s: float = 0.0
    max_cycles: float = math.inf  # stops in any day, for each node of the fleet
    margin: Floats | None = None
    allowed_s: float = 0.0
    reserve: float = 1.0
    saves_up: bool = False


@dataclass(frozen=True, eq=False)
class Run:
    """In each step: the nodes on or starting, the boots, and the energy saved.

    `short` is the demand that waits, before and after the moment at which boots end in a step.
    """

    on: Floats
    boots: Floats
    saved_kwh: Floats
    short: Floats


def run(setting: Setting, orders: Orders) -> Run:
    """Over as many steps as the orders have. The account opens again where scoring starts."""
    node, step_s, steps = setting.node, setting.step_s, len(orders.wake_to)
    blind, (on, boots, starting, stopping) = setting.blind[:steps], np.zeros((4, steps))
    short = np.zeros((steps, 2))
    _switch(
        setting.demand,
        np.where(blind, np.inf, orders.wake_to),
        np.where(setting.gaps[:steps], np.inf, orders.sleep_to),
        np.zeros(steps) if orders.margin is None else orders.margin,
        np.array([node.boot_s, node.stop_s, orders.least_on_s, orders.least_off_s, DAY_S]) / step_s,
        (orders.allowed_s / step_s, orders.reserve / step_s, orders.saves_up),
        (setting.nodes, setting.split, float(orders.max_cycles * setting.nodes)),
        (on, boots, starting, stopping, short, np.zeros(steps + 1), np.zeros(steps + 1)),
    )
    # Work that waits is charged as if it had run, nodes and all: a wait saves nothing.
    off = setting.nodes - on - stopping - np.ceil(short - ROUNDING) @ _parts(setting)
    saved_w = off * (node.idle_w - node.off_w) - (starting + stopping) * (node.boot_w - node.idle_w)
    saved_w[blind] = saved_w[blind].clip(None, 0)
    return Run(on, boots, saved_w * step_s / KWH_J, short)


def bound(setting: Setting) -> Run:
    """Only the nodes that the demand needs are on, and boots are free."""
    node = setting.node
    on = np.where(setting.blind | (node.idle_w <= node.off_w), setting.nodes, setting.needed)
    saved_kwh = (setting.nodes - on) * (node.idle_w - node.off_w) * setting.step_s / KWH_J
    return Run(on, np.diff(on, prepend=on[0]).clip(0), saved_kwh, np.zeros((len(on), 2)))


def rises(setting: Setting) -> Floats:
    """The demand that is new in each step."""
    return np.diff(setting.demand, prepend=setting.demand[0]).clip(0)


def mean_wait_s(setting: Setting, ran: Run, steps: slice) -> float:
    """By Little's law: the node-seconds waited, over the nodes' worth that came."""
    waited = float((ran.short[steps] @ _parts(setting)).sum()) * setting.step_s
    carried = ran.short[steps.start - 1, 1] if steps.start else 0.0
    return waited and waited / float(rises(setting)[steps].sum() + carried)


def cautious_wait_s(setting: Setting, ran: Run) -> float:
    """Return the run's mean wait, with a margin for how it varied."""
    steps = len(ran.on)
    batch = np.arange(steps) * BATCHES // steps
    waited_s, came = (ran.short @ _parts(setting)) * setting.step_s, rises(setting)[:steps]
    totals = (np.bincount(batch, each, BATCHES).astype(float) for each in (waited_s, came))
    return cautious_mean_s(*totals)


def net_kwh(setting: Setting, ran: Run, steps: slice = slice(None)) -> float:
    """Return the energy saved, less the boots' cost as energy."""
    return float(ran.saved_kwh[steps].sum() - setting.boot_kwh * ran.boots[steps].sum())


def waits(setting: Setting, ran: Run) -> tuple[Floats, Floats]:
    """The waits in the scored period, in rising order, and the share of new demand with each."""
    split, step_s = setting.split, setting.step_s
    came = np.cumsum(rises(setting)[split:]) + ran.short[split - 1, 1]
    if not came[-1] > 0:
        return np.zeros(1), np.ones(1)
    served = np.maximum.accumulate(np.append(came[:, None] - ran.short[split:], came[-1]))
    came_s = np.arange(len(came) + 1) * step_s
    served_s = (came_s[:, None] + [0, _parts(setting)[0] * step_s]).ravel()
    edges = np.unique(np.concatenate([[0], came, served.clip(0)]))
    sizes = np.diff(edges)
    middles, sizes = (
        (edges[1:] - sizes / 2)[sizes > 1e-9 * came[-1]],
        sizes[sizes > 1e-9 * came[-1]],
    )
    wait_s = served_s[served.searchsorted(middles)] - came_s[came.searchsorted(middles)]
    order = np.argsort(wait_s)
    return wait_s[order], sizes[order] / sizes.sum()


def _parts(setting: Setting) -> Floats:
    """The shares of a step before and after the moment at which boots end."""
    before = setting.node.boot_s / setting.step_s % 1
    return np.array([before, 1 - before])


@jit
def _switch(
    demand: Floats,
    wake_to: Floats,
    sleep_to: Floats,
    margin: Floats,
    times: Floats,
    account: tuple[float, float, bool],
    sizes: tuple[int, int, float],
    out: tuple[Floats, Floats, Floats, Floats, Floats, Floats, Floats],
) -> None:
    """Times are in steps. `woken` and `slept` count all switches before each step."""
    boot, stop, least_on, least_off = times[0], times[1], times[2], times[3]
    fleet, split, most_stops = sizes
    ons, boots, starting, stopping, short, woken, slept = out
    (allowed, reserve, saves_up), on, credit = account, float(fleet), 0.0
    for t in range(len(ons)):
        if t == split:
            credit = 0.0
        caution = min(_EMPTY, max(_FULL, -2 * math.log(max(credit / reserve, 1e-9))))
        more = margin[t] * (saves_up * caution + _IN_DEBT * max(0.0, -credit / reserve))
        needed = np.ceil(demand[t] - ROUNDING)
        least = max(needed, np.ceil(wake_to[t] + more - ROUNDING))
        most = max(least, np.ceil(sleep_to[t] + more - ROUNDING))
        # No switch is reversed mid-way, and only demand cuts a node's least time off short.
        rested = fleet - on - _last(slept, t, math.ceil(max(stop, least_off)) - 1)
        off = fleet - on - _last(slept, t, math.ceil(stop) - 1)
        up = max(0.0, min(least - on, rested), min(needed - on, off))
        idle = on - _last(woken, t, math.ceil(boot) - 1) - needed
        settled = on - _last(woken, t, math.ceil(boot + least_on) - 1)
        stops_left = np.floor(most_stops - _last(slept, t, math.ceil(times[4]) - 1))
        down = max(0.0, min(on - most, idle, settled, stops_left))
        on += up - down
        ons[t], boots[t], woken[t + 1], slept[t + 1] = on, up, woken[t] + up, slept[t] + down

        for half in range(2):
            part = 1 - boot % 1 if half else boot % 1
            booting = _last(woken, t + 1, int(boot) + 1 - half)
            starting[t] += part * booting
            short[t, half] = demand[t] - on + booting if needed > on - booting else 0.0
            credit -= part * short[t, half]
            part = 1 - stop % 1 if half else stop % 1
            stopping[t] += part * _last(slept, t + 1, int(stop) + 1 - half)
        credit += allowed * max(0.0, demand[t] - demand[max(0, t - 1)])


@inner
def _last(so_far: Floats, t: int, steps: int) -> float:
    """The switches in that many steps before step t."""
    return so_far[t] - so_far[min(t, max(0, t - steps))]  # type: ignore[no-any-return]
