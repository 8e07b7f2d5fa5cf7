"""Local search that moves and swaps items until no bin is over its capacity.

    cost = Σ weight·(excess + _ANY_EXCESS) over the bins and resources with an excess

A weight grows while no move lessens its excess, so the search leaves a local minimum by making it
costly. An item that has just moved is tabu: it stays for a few steps.
"""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.jit import inner, jit
from wattback.core.random_numbers import quick_uniform

# These were chosen by trial on 44 of the 1,200 Panigrahy instances that the benchmark uses.
_ANY_EXCESS = 0.02  # of a bin: what any excess costs, beside its size
_GROWTH = 1.1  # of a weight, at each step that brings no gain
_TABU_STEPS = 3

_MAX_WEIGHT = 1e9  # past this, all weights are scaled down


class BinState(NamedTuple):
    """The state of the search. Arrays by item have a row for each resource, so loops vectorise."""

    size: Floats
    type: Ints
    bin: Ints
    excess: Floats  # of each bin in each resource: what it holds, less its capacity
    weight: Floats  # of each bin in each resource
    cost: Floats  # of each bin
    changed: Ints  # whether each bin's cost is out of date
    rest: Floats  # the excess of each item's bin without it
    bin_weight: Floats  # the weights of each item's bin
    delta: Floats  # scratch space: the cost of a swap with each item
    tabu: Ints  # the step at which each item may move again
    counters: Ints  # the random generator's state, and the steps so far


def initial_state(size: Floats, types: Ints, bin_of: Ints, excess: Floats, seed: int) -> BinState:
    """Return the state of a new search, which changes `bin_of` and `excess` in place."""
    (items, resources), bins = size.shape, len(excess)
    return BinState(
        size=np.ascontiguousarray(size.T),
        type=types,
        bin=bin_of,
        excess=excess,
        weight=np.ones((bins, resources)),
        cost=np.zeros(bins),
        changed=np.ones(bins, np.int64),
        rest=np.zeros((resources, items)),
        bin_weight=np.zeros((resources, items)),
        delta=np.zeros(items),
        tabu=np.zeros(items, np.int64),
        counters=np.array([seed, 0]),
    )


@jit
def repair(state: BinState, steps: int) -> bool:
    """Search for up to `steps` more steps, and return whether no bin is over its capacity."""
    while True:
        over = _an_overfull_bin(state)
        if over < 0 or steps == 0:
            return over < 0
        steps -= 1
        state.counters[1] += 1
        cost, item, to, other = _best_move(state, over)
        state.changed[over] = 1
        if cost >= state.cost[over] * (1 - 1e-9):
            _raise_weights(state, over)
        if item >= 0:
            state.changed[to] = 1
            state.tabu[item] = (
                state.counters[1] + 1 + int(quick_uniform(state.counters) * _TABU_STEPS)
            )
            _move(state, item, to)
            if other >= 0:
                _move(state, other, over)


@inner
def _move(state: BinState, item: int, to: int) -> None:
    for d in range(state.size.shape[0]):
        state.excess[state.bin[item], d] -= state.size[d, item]
        state.excess[to, d] += state.size[d, item]
    state.bin[item] = to


@inner
def _penalty(excess: float, weight: float) -> float:
    return weight * (excess + _ANY_EXCESS) if excess > 0 else 0.0


@inner
def _an_overfull_bin(state: BinState) -> int:
    """Update the changed bins' costs, and return a random bin that is over, or -1."""
    for item in range(len(state.bin)):
        b = state.bin[item]
        if state.changed[b]:
            for d in range(state.size.shape[0]):
                state.rest[d, item] = state.excess[b, d] - state.size[d, item]
                state.bin_weight[d, item] = state.weight[b, d]
    chosen, seen = -1, 0
    for b in range(len(state.cost)):
        if state.changed[b]:
            state.changed[b] = 0
            state.cost[b] = 0.0
            for d in range(state.size.shape[0]):
                state.cost[b] += _penalty(state.excess[b, d], state.weight[b, d])
        if state.cost[b] > 0:
            seen += 1
            if quick_uniform(state.counters) * seen < 1:
                chosen = b
    return chosen


@inner
def _best_move(state: BinState, over: int) -> tuple[float, int, int, int]:
    """Return the best move or swap of an item out of the bin `over`.

    The result is what `over` would then cost, net of the change to the other bin; the item; where
    it goes; and the item that comes back, or -1.
    """
    size, delta, step = state.size, state.delta, state.counters[1]
    best, chosen, to, back, tried = np.inf, -1, -1, -1, -1
    for item in range(len(state.bin)):
        if state.bin[item] != over or state.tabu[item] > step or state.type[item] == tried:
            continue
        tried, without = state.type[item], 0.0
        for other in range(len(state.bin)):
            delta[other] = 0.0
        for d in range(size.shape[0]):
            rest, weight, own = state.rest[d, item], state.weight[over, d], size[d, item]
            without += _penalty(rest, weight)
            for other in range(len(state.bin)):
                delta[other] += _penalty(rest + size[d, other], weight) + _penalty(
                    state.rest[d, other] + own, state.bin_weight[d, other]
                )
        for b in range(len(state.cost)):
            cost = without - state.cost[b]
            if cost < best and b != over:
                for d in range(size.shape[0]):
                    cost += _penalty(state.excess[b, d] + size[d, item], state.weight[b, d])
                if cost < best:
                    best, chosen, to, back = cost, item, b, -1
        for other in range(len(state.bin)):
            b = state.bin[other]
            cost = delta[other] - state.cost[b]
            if (
                cost < best
                and b != over
                and state.type[other] != tried
                and state.tabu[other] <= step
            ):
                best, chosen, to, back = cost, item, b, other
    return best, chosen, to, back


@inner
def _raise_weights(state: BinState, over: int) -> None:
    """Make a bin's excesses cost more."""
    for d in range(state.size.shape[0]):
        if state.excess[over, d] > 0:
            state.weight[over, d] *= _GROWTH
        if state.weight[over, d] > _MAX_WEIGHT:
            for b in range(len(state.cost)):
                state.changed[b] = 1
                for e in range(state.size.shape[0]):
                    state.weight[b, e] = max(state.weight[b, e] / 1e3, 1e-3)
