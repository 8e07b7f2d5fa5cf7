"""Improves a packing by ruin and recreate, with simulated annealing.

Each round takes some VMs off a few machines of similar uptime, and puts each back where it costs
least. Most moves change no uptime, so a machine's cost also falls a little with the square of its
use. That draws VMs off the machines that are nearly free to sleep. This search is our own.
"""

import math
import time
from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.jit import inner, jit
from wattback.core.random_numbers import quick_uniform
from wattback.studies.placement.fit import fits
from wattback.studies.placement.model import Batch, Packing

# These settings are judgements. They affect how good a packing is, and never whether it is valid.
_ROUNDS_A_VM, _ROUNDS_AT_ONCE = 2_000, 1_000
_TEMPERATURE = 0.03  # at the start, as a share of a machine's cost
_COOLING = 0.01  # the share of that which is left at the end
_SETTLED = 300  # rounds for each VM; with fewer, the temperature is lowered in proportion
_USE_BONUS = 0.3  # the share by which a full machine's cost is lowered
_MAX_RUINED, _MAX_TAKEN = 6, 48  # further machines, and VMs, that one round disturbs
_NEAR, _FAR, _NEAR_SHARE = 8, 40, 0.7  # machines on either side that it may disturb
_EXTRA_REACH = 16  # further machines on either side, to which VMs may go
_TAKE_LONGEST_SHARE = 0.3  # of the disturbed machines, whose longest VMs are always taken
# One draw sets the order of putting back: random below the first, by run time below the second, and
# else by work.
_RANDOM_ORDER_BELOW, _RUN_TIME_ORDER_BELOW = 0.2, 0.5
_SKIP_SHARE = 0.02  # of the cheapest places, which are passed over
_SPARE_EVERY = 16  # machines, between two empty ones

_VM = np.dtype(
    [
        ("run_s", "f8"),
        ("work", "f8"),  # its share of a machine times its run time [s]
        ("key", "f8"),  # the VM with the largest is put back first
        ("load", "i8"),
        ("was", "i8"),  # its load before this round
        ("next", "i8"),  # the next VM of its load, or -1
    ]
)
_LOAD = np.dtype(
    [
        ("up_s", "f8"),
        ("work", "f8"),  # of its VMs
        ("rate", "f8"),  # the cost of a second up
        ("whole", "f8"),  # its machine's size, as a share of the largest
        ("first", "i8"),  # its first VM, or -1
    ]
)


class _State(NamedTuple):
    vms: Records
    size: Floats
    loads: Records
    room: Floats
    taken: Ints
    random: Ints


def annealed(
    batch: Batch, packing: Packing, kind_cost: Floats, enough: float, until: float, seed: int
) -> Packing:
    """Return the cheapest packing seen by `until` on the monotonic clock.

    The cost is the sum of uptime [s] times `kind_cost`. The search stops early at a cost of
    `enough`.
    """
    load, kind = _with_spares(batch, packing)
    vms, loads = np.zeros(len(batch), _VM), np.zeros(len(kind), _LOAD)
    size, room = batch.sizes[batch.type], batch.capacity[kind]
    vms["run_s"], vms["load"] = batch.run_s, load
    vms["work"] = batch.run_s * (size @ batch.scarcity)
    loads["rate"], loads["first"] = kind_cost[kind], -1
    loads["whole"] = room.clip(max=1) @ batch.scarcity
    state = _State(vms, size, loads, room, np.zeros(_MAX_TAKEN, np.int64), np.array([seed]))
    _anneal(state, True, 0, 0.0)
    best_cost, began = loads["up_s"] @ loads["rate"], time.monotonic()
    max_rounds, rounds, done, expected = _ROUNDS_A_VM * len(batch), 0, 0.0, 0.0
    at_once = int(np.clip(20 * _ROUNDS_AT_ONCE // np.bincount(load).max(), 1, _ROUNDS_AT_ONCE))
    while done < 1 and best_cost > enough * (1 + 1e-9) and until > began:
        temperature = _TEMPERATURE * _COOLING**done * min(1, expected / len(batch) / _SETTLED)
        _anneal(state, False, at_once, temperature)
        if (cost := loads["up_s"] @ loads["rate"]) < best_cost:
            best_cost, load = cost, vms["load"].copy()
        rounds += at_once
        done = max(rounds / max_rounds, (time.monotonic() - began) / (until - began))
        expected = rounds / done
    used, load = np.unique(load, return_inverse=True)
    return Packing(load, kind[used])


def _with_spares(batch: Batch, packing: Packing) -> tuple[Ints, Ints]:
    """Return each VM's load and each load's kind, with the loads sorted by falling uptime.

    An empty machine is put in now and then, while the inventory has one.
    """
    order = np.argsort(-packing.uptime_s(batch.run_s), kind="stable")
    left = batch.count - np.bincount(packing.kind, minlength=len(batch.count))
    kinds = np.flatnonzero(left > 0)
    places = np.repeat(np.arange(0, len(order), _SPARE_EVERY), len(kinds))
    spares = np.resize(kinds, len(places))
    there = places // _SPARE_EVERY < left[spares]
    slots = np.insert(order, places[there], -1)
    load = np.empty(len(order), np.int64)
    load[order] = np.flatnonzero(slots >= 0)
    return load[packing.load], np.insert(packing.kind[order], places[there], spares[there])


@jit
def _anneal(state: _State, fresh: bool, rounds: int, temperature: float) -> None:
    """Run that many rounds in place. If the state is `fresh`, first put each VM on its load.

    A round that raises the cost by Δ is kept with the chance exp(-Δ / (temperature·cost)), where
    the cost is that of the machine at its centre.
    """
    vms, taken = state.vms, state.taken
    for vm in range(len(vms) if fresh else 0):
        _put(state, vm, vms[vm].load)
    for _ in range(rounds):
        centre = vms[int(quick_uniform(state.random) * len(vms))].load
        allowed = (
            -temperature * math.log(quick_uniform(state.random)) * _cost(state, centre, 0.0, 0.0)
        )
        reach = _NEAR if quick_uniform(state.random) < _NEAR_SHARE else _FAR
        n, change = _ruin(state, centre, reach)
        first = max(0, centre - reach - _EXTRA_REACH)
        last = min(len(state.loads), centre + reach + _EXTRA_REACH + 1)
        placed = 0
        for _ in range(n):
            m = _cheapest(state, taken[placed], first, last)
            if m < 0:
                break
            change += _put(state, taken[placed], m)
            placed += 1
        if placed < n or change > allowed:
            for i in range(placed):
                _remove(state, taken[i])
            for i in range(n):
                _put(state, taken[i], vms[taken[i]].was)


@inner
def _ruin(state: _State, centre: int, reach: int) -> tuple[int, float]:
    """Take VMs off machines near the centre, and return their number and the change in cost.

    They are left in `state.taken`, in the order in which to put them back.
    """
    vms, taken, random = state.vms, state.taken, state.random
    n, change, m, rule = 0, 0.0, centre, quick_uniform(random)
    for _ in range(2 + int(quick_uniform(random) * _MAX_RUINED)):
        longest_s = state.loads[m].up_s if quick_uniform(random) < _TAKE_LONGEST_SHARE else math.inf
        share, vm = quick_uniform(random), state.loads[m].first
        while vm >= 0 and n < len(taken):
            own, after = vms[vm], vms[vm].next
            if own.run_s >= longest_s or quick_uniform(random) < share:
                own.was = m
                change += _remove(state, vm)
                noise = quick_uniform(random)
                if rule < _RANDOM_ORDER_BELOW:
                    own.key = noise
                elif rule < _RUN_TIME_ORDER_BELOW:
                    own.key = own.run_s
                else:
                    own.key = own.work * (1 + noise)
                p = n
                while p and vms[taken[p - 1]].key < own.key:
                    taken[p] = taken[p - 1]
                    p -= 1
                taken[p] = vm
                n += 1
            vm = after
        first, last = max(0, centre - reach), min(len(state.loads), centre + reach + 1)
        m = first + int(quick_uniform(random) * (last - first))
    return n, change


@inner
def _cheapest(state: _State, vm: int, first: int, last: int) -> int:
    """Return the machine on which a VM adds the least cost, or -1 if it fits none.

    Now and then the best is passed over, so that the same VMs need not go back the same way.
    """
    best, best_cost, own = -1, math.inf, state.vms[vm]
    for m in range(first, last):
        if fits(state.size, vm, state.room, m):
            cost = _cost(state, m, own.run_s, own.work) - _cost(state, m, 0.0, 0.0)
            if cost < best_cost and quick_uniform(state.random) > _SKIP_SHARE:
                best, best_cost = m, cost
    return best


@inner
def _cost(state: _State, m: int, run_s: float, work: float) -> float:
    """Return a machine's cost, if it had one more VM of that run time and work.

    cost = rate·uptime·(1 - _USE_BONUS·use²),    use = work / (uptime·size)
    """
    load = state.loads[m]
    up_s = max(load.up_s, run_s)
    use = (load.work + work) / (up_s * load.whole + 1e-100)
    return float(load.rate * up_s * (1 - _USE_BONUS * min(use * use, 1.0)))


@inner
def _put(state: _State, vm: int, m: int) -> float:
    """Put a VM on a machine, and return the change in cost."""
    own, load = state.vms[vm], state.loads[m]
    change = _cost(state, m, own.run_s, own.work) - _cost(state, m, 0.0, 0.0)
    own.load, own.next, load.first = m, load.first, vm
    load.up_s = max(load.up_s, own.run_s)
    load.work += own.work
    for d in range(state.size.shape[1]):
        state.room[m, d] -= state.size[vm, d]
    return change


@inner
def _remove(state: _State, vm: int) -> float:
    """Take a VM off its machine, and return the change in cost."""
    vms, m = state.vms, state.vms[vm].load
    load, before = state.loads[m], _cost(state, m, 0.0, 0.0)
    if load.first == vm:
        load.first = vms[vm].next
    load.up_s = load.work = 0.0
    other = load.first
    while other >= 0:
        if vms[other].next == vm:
            vms[other].next = vms[vm].next
        load.up_s = max(load.up_s, vms[other].run_s)
        load.work += vms[other].work
        other = vms[other].next
    for d in range(state.size.shape[1]):
        state.room[m, d] += state.size[vm, d]
    return _cost(state, m, 0.0, 0.0) - before
