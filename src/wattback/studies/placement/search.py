"""Local search that moves and swaps items until no bin is over its capacity.

Each bin's excess in each resource has a weight, which grows while no move lessens it. The
search therefore leaves a dead end by making it dear.
"""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.jit import inner, jit
from wattback.core.random_numbers import quick_uniform

_ANY_EXCESS = 0.02  # of a bin: what any excess costs, beside its size
_GROWTH = 1.1
_HEAVIEST = 1e9
_TABU_STEPS = 3


class Board(NamedTuple):
    """`size`, `rest` and `burden` have a row for each resource, so loops over items vectorise."""

    size: Floats
    type: Ints
    bin: Ints
    excess: Floats  # of each bin in each resource: what it holds, less its capacity
    weight: Floats
    cost: Floats
    changed: Ints
    rest: Floats  # the excess of each item's bin without it
    burden: Floats  # the weights of each item's bin
    delta: Floats
    tabu: Ints
    state: Ints  # the random generator, and steps so far


def board_of(size: Floats, types: Ints, bin_of: Ints, excess: Floats, seed: int) -> Board:
    """The search changes `bin_of` and `excess` in place."""
    (items, resources), bins = size.shape, len(excess)
    return Board(
        size=np.ascontiguousarray(size.T),
        type=types,
        bin=bin_of,
        excess=excess,
        weight=np.ones((bins, resources)),
        cost=np.zeros(bins),
        changed=np.ones(bins, np.int64),
        rest=np.zeros((resources, items)),
        burden=np.zeros((resources, items)),
        delta=np.zeros(items),
        tabu=np.zeros(items, np.int64),
        state=np.array([seed, 0]),
    )


@jit
def repair(board: Board, steps: int) -> bool:
    """Search on for up to `steps`. Whether no bin is over."""
    while True:
        over = _an_overfull_bin(board)
        if over < 0 or steps == 0:
            return over < 0
        steps -= 1
        board.state[1] += 1
        cost, item, to, other = _best_move(board, over)
        board.changed[over] = 1
        if cost >= board.cost[over] * (1 - 1e-9):
            _burden(board, over)
        if item >= 0:
            board.changed[to] = 1
            board.tabu[item] = board.state[1] + 1 + int(quick_uniform(board.state) * _TABU_STEPS)
            _move(board, item, to)
            if other >= 0:
                _move(board, other, over)


@inner
def _move(board: Board, item: int, to: int) -> None:
    for d in range(board.size.shape[0]):
        board.excess[board.bin[item], d] -= board.size[d, item]
        board.excess[to, d] += board.size[d, item]
    board.bin[item] = to


@inner
def _penalty(excess: float, weight: float) -> float:
    return weight * (excess + _ANY_EXCESS) if excess > 0 else 0.0


@inner
def _an_overfull_bin(board: Board) -> int:
    """Bring the notes on changed bins up to date, and draw one that is over, or -1."""
    for item in range(len(board.bin)):
        b = board.bin[item]
        if board.changed[b]:
            for d in range(board.size.shape[0]):
                board.rest[d, item] = board.excess[b, d] - board.size[d, item]
                board.burden[d, item] = board.weight[b, d]
    chosen, seen = -1, 0
    for b in range(len(board.cost)):
        if board.changed[b]:
            board.changed[b] = 0
            board.cost[b] = 0.0
            for d in range(board.size.shape[0]):
                board.cost[b] += _penalty(board.excess[b, d], board.weight[b, d])
        if board.cost[b] > 0:
            seen += 1
            if quick_uniform(board.state) * seen < 1:
                chosen = b
    return chosen


@inner
def _best_move(board: Board, over: int) -> tuple[float, int, int, int]:
    """What `over` would cost after the best move, net of the change to the other bin.

    Then the item to take off it, where that goes, and the item that comes back or -1.
    """
    size, delta, step = board.size, board.delta, board.state[1]
    best, chosen, to, back, tried = np.inf, -1, -1, -1, -1
    for item in range(len(board.bin)):
        if board.bin[item] != over or board.tabu[item] > step or board.type[item] == tried:
            continue
        tried, without = board.type[item], 0.0
        for other in range(len(board.bin)):
            delta[other] = 0.0
        for d in range(size.shape[0]):
            rest, weight, own = board.rest[d, item], board.weight[over, d], size[d, item]
            without += _penalty(rest, weight)
            for other in range(len(board.bin)):
                delta[other] += _penalty(rest + size[d, other], weight) + _penalty(
                    board.rest[d, other] + own, board.burden[d, other]
                )
        for b in range(len(board.cost)):
            cost = without - board.cost[b]
            if cost < best and b != over:
                for d in range(size.shape[0]):
                    cost += _penalty(board.excess[b, d] + size[d, item], board.weight[b, d])
                if cost < best:
                    best, chosen, to, back = cost, item, b, -1
        for other in range(len(board.bin)):
            b = board.bin[other]
            cost = delta[other] - board.cost[b]
            if (
                cost < best
                and b != over
                and board.type[other] != tried
                and board.tabu[other] <= step
            ):
                best, chosen, to, back = cost, item, b, other
    return best, chosen, to, back


@inner
def _burden(board: Board, over: int) -> None:
    for d in range(board.size.shape[0]):
        if board.excess[over, d] > 0:
            board.weight[over, d] *= _GROWTH
        if board.weight[over, d] > _HEAVIEST:
            for b in range(len(board.cost)):
                board.changed[b] = 1
                for e in range(board.size.shape[0]):
                    board.weight[b, e] = max(board.weight[b, e] / 1e3, 1e-3)
