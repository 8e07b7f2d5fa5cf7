"""Improves a packing by ruin and recreate, with simulated annealing.

Each round takes some VMs off a few machines of like uptime, and puts each back where it costs
least. Uptime alone is flat for most moves, so a machine's cost falls a little with the square of
its use. That draws VMs off the machines that are nearly free to sleep.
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

_ROUNDS_A_VM, _ROUNDS_AT_ONCE = 2_000, 1_000
_HEAT, _COOLING = 0.03, 0.01  # a share of a machine's cost, and what is left of that at the end
_SETTLED = 300  # rounds for each VM; with fewer, heat would undo more than it gains
_USE_BONUS = 0.3
_MAX_RUINED, _MAX_TAKEN = 6, 48
_SPARE_EVERY = 16
# `work` is share times run time. A load's VMs are a list, linked from `first` by `next`.
_VM = np.dtype(
    [("run_s", "f8"), ("work", "f8"), ("key", "f8"), ("load", "i8"), ("was", "i8"), ("next", "i8")]
)
_LOAD = np.dtype([("up_s", "f8"), ("work", "f8"), ("rate", "f8"), ("whole", "f8"), ("first", "i8")])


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
    """The cheapest packing seen by `until` on the monotonic clock, or once it costs `enough`."""
    load, kind = _with_spares(batch, packing)
    vms, loads = np.zeros(len(batch), _VM), np.zeros(len(kind), _LOAD)
    size, room = batch.sizes[batch.type], batch.capacity[kind]
    vms["run_s"], vms["work"], vms["load"] = (
        batch.run_s,
        batch.run_s * (size @ batch.scarcity),
        load,
    )
    loads["rate"], loads["whole"], loads["first"] = (
        kind_cost[kind],
        room.clip(max=1) @ batch.scarcity,
        -1,
    )
    state = _State(vms, size, loads, room, np.zeros(_MAX_TAKEN, np.int64), np.array([seed]))
    _anneal(state, True, 0, 0.0)
    least, began = loads["up_s"] @ loads["rate"], time.monotonic()
    most_rounds, rounds, done, expected = _ROUNDS_A_VM * len(batch), 0, 0.0, 0.0
    at_once = int(np.clip(20 * _ROUNDS_AT_ONCE // np.bincount(load).max(), 1, _ROUNDS_AT_ONCE))
    while done < 1 and least > enough * (1 + 1e-9) and until > began:
        heat = _HEAT * _COOLING**done * min(1, expected / len(batch) / _SETTLED)
        _anneal(state, False, at_once, heat)
        if (cost := loads["up_s"] @ loads["rate"]) < least:
            least, load = cost, vms["load"].copy()
        rounds += at_once
        done = max(rounds / most_rounds, (time.monotonic() - began) / (until - began))
        expected = rounds / done
    used, load = np.unique(load, return_inverse=True)
    return Packing(load, kind[used])


def _with_spares(batch: Batch, packing: Packing) -> tuple[Ints, Ints]:
    """Loads by falling uptime, with an empty machine now and then while the inventory has one."""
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
def _anneal(state: _State, fresh: bool, rounds: int, heat: float) -> None:
    vms, taken = state.vms, state.taken
    for vm in range(len(vms) if fresh else 0):
        _put(state, vm, vms[vm].load)
    for _ in range(rounds):
        centre = vms[int(quick_uniform(state.random) * len(vms))].load
        allowed = -heat * math.log(quick_uniform(state.random)) * _cost(state, centre, 0.0, 0.0)
        reach = 8 if quick_uniform(state.random) < 0.7 else 40
        n, change = _ruin(state, centre, reach)
        first, last = max(0, centre - reach - 16), min(len(state.loads), centre + reach + 17)
        placed = 0
        for _ in range(n):
            m = _cheapest(state, taken[placed], first, last)
            if m < 0:
                break
            change += _put(state, taken[placed], m)
            placed += 1
        if placed < n or change > allowed:
            for i in range(placed):
                _lift(state, taken[i])
            for i in range(n):
                _put(state, taken[i], vms[taken[i]].was)


@inner
def _ruin(state: _State, centre: int, reach: int) -> tuple[int, float]:
    """Take VMs off machines near the centre, in the order to put them back."""
    vms, taken, random = state.vms, state.taken, state.random
    n, change, m, rule = 0, 0.0, centre, quick_uniform(random)
    for _ in range(2 + int(quick_uniform(random) * _MAX_RUINED)):
        longest_s = state.loads[m].up_s if quick_uniform(random) < 0.3 else math.inf
        share, vm = quick_uniform(random), state.loads[m].first
        while vm >= 0 and n < len(taken):
            own, after = vms[vm], vms[vm].next
            if own.run_s >= longest_s or quick_uniform(random) < share:
                own.was = m
                change += _lift(state, vm)
                luck = quick_uniform(random)
                own.key = luck if rule < 0.2 else own.run_s if rule < 0.5 else own.work * (1 + luck)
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
    """Now and then the best is passed over, so that a ruin need not be mended the same way."""
    best, least, own = -1, math.inf, state.vms[vm]
    for m in range(first, last):
        if fits(state.size, vm, state.room, m):
            cost = _cost(state, m, own.run_s, own.work) - _cost(state, m, 0.0, 0.0)
            if cost < least and quick_uniform(state.random) > 0.02:
                best, least = m, cost
    return best


@inner
def _cost(state: _State, m: int, run_s: float, work: float) -> float:
    """Of a machine, if it had one more VM like this."""
    load = state.loads[m]
    up_s = max(load.up_s, run_s)
    use = (load.work + work) / (up_s * load.whole + 1e-100)
    return float(load.rate * up_s * (1 - _USE_BONUS * min(use * use, 1.0)))


@inner
def _put(state: _State, vm: int, m: int) -> float:
    own, load = state.vms[vm], state.loads[m]
    change = _cost(state, m, own.run_s, own.work) - _cost(state, m, 0.0, 0.0)
    own.load, own.next, load.first = m, load.first, vm
    load.up_s = max(load.up_s, own.run_s)
    load.work += own.work
    for d in range(state.size.shape[1]):
        state.room[m, d] -= state.size[vm, d]
    return change


@inner
def _lift(state: _State, vm: int) -> float:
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
