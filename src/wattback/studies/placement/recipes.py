"""The paper's recipes (the review's "Algorithms"): ways to fill one machine with VM types.

The paper lists all recipes beforehand, which several resources make too many. Here the best one is
searched for when it is needed.
"""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.jit import inner, jit
from wattback.studies.placement.fit import ZERO, Inventory, fits, unused_inventory
from wattback.studies.placement.model import Batch, Packing

# These bound the work of the search.
_TYPES_AT_ONCE = 32
_STEPS = 3_000_000  # shared among a batch's machines
_MIN_STEPS, _MAX_STEPS = 100, 20_000  # for one machine


# `best_recipe` takes these two as plain tuples. Python calls it in a tight loop, where named tuples
# cost a tenth more time.
# The VMs that a recipe may use: for each type or group, its size, one VM's value, and how many are
# left.
Stock = tuple[Floats, Floats, Ints]
# Its working arrays: the best recipe; a table of bounds on the value, and of the room at each depth
# of the search; and the type and count that were chosen at each depth.
RecipeScratch = tuple[Ints, Floats, Ints]


class Groups(NamedTuple):
    """VMs sorted into groups, within which any one serves as well as another."""

    vms: Ints
    starts: Ints  # the place in `vms` of each group's next VM
    stock: Stock


class FillScratch(NamedTuple):
    """The working arrays of a loop that fills machines with `best_recipe`."""

    candidates: Ints  # the groups that the next machine may draw on
    recipe: Ints  # the best so far, over the kinds of machine
    room: Floats  # one row, for the machine that is being filled
    search: RecipeScratch


def recipe_scratch(types: int, resources: int) -> RecipeScratch:
    """Return working arrays for searches among up to that many types."""
    table = np.zeros((2 * types + 3, resources + 1))
    return np.zeros(types, np.int64), table, np.zeros((types + 1, 2), np.int64)


def fill_scratch(groups: int, resources: int) -> FillScratch:
    """Return working arrays for filling each machine from up to that many groups."""
    candidates, recipe = np.zeros((2, groups), np.int64)
    return FillScratch(
        candidates, recipe, np.zeros((1, resources)), recipe_scratch(groups, resources)
    )


@jit
def best_recipe(
    stock: Stock,
    types: Ints,
    n: int,
    capacity: Floats,
    kind: int,
    steps: int,
    scratch: RecipeScratch,
) -> tuple[float, bool]:
    """Return the value of the best way to fill a machine, and whether it is proven best.

        maximise Σ value·count,  with Σ size·count ≤ capacity[kind] and count ≤ have

    This is a bounded knapsack in several dimensions over `types[:n]`, solved depth first by branch
    and bound. It stops after `steps` dead ends. The counts go to the scratch's first array.
    """
    sizes, value, have = stock
    recipe, table, path = scratch
    last = sizes.shape[1]
    # Row p of the table: the best value for a unit of each resource, and for a unit of their
    # sum, among the types from p on. Row n + 1 + depth: the room and the value at that depth.
    for d in range(last + 1):
        table[n, d] = 0.0
        table[n + 1, d] = capacity[kind, d] if d < last else 0.0
    for p in range(n - 1, -1, -1):
        recipe[p] = 0
        whole = 0.0
        for d in range(last):
            whole += sizes[types[p], d]
            table[p, d] = max(table[p + 1, d], value[types[p]] / (sizes[types[p], d] + 1e-200))
        table[p, last] = max(table[p + 1, last], value[types[p]] / (whole + 1e-200))
    best, depth, p = -1.0, 0, 0
    while True:
        at = n + 1 + depth
        while p < n and not fits(sizes, types[p], table, at):
            p += 1
        if p < n and (best < 0 or table[at, last] + _upper_bound(table, at, p) > best + 1e-9):
            count = have[types[p]]
            for d in range(last):
                if sizes[types[p], d] * count > table[at, d]:
                    count = int(table[at, d] / sizes[types[p], d])
        else:
            if table[at, last] > best:
                best = table[at, last]
                for q in range(n):
                    recipe[q] = 0
                for level in range(depth):
                    recipe[path[level, 0]] = path[level, 1]
            steps -= 1
            if depth == 0 or steps <= 0:
                return best, depth == 0
            depth -= 1
            at, p, count = at - 1, path[depth, 0], path[depth, 1] - 1
        if count > 0:
            path[depth, 0], path[depth, 1] = p, count
            for d in range(last):
                table[at + 1, d] = table[at, d] - count * sizes[types[p], d]
            table[at + 1, last] = table[at, last] + count * value[types[p]]
            depth += 1
        p += 1


@inner
def _upper_bound(table: Floats, at: int, p: int) -> float:
    """Return the largest value that the types from p on could add in the room of row `at`."""
    last = table.shape[1] - 1
    bound, room = np.inf, 0.0
    for d in range(last):
        room += table[at, d]
        bound = min(bound, (table[at, d] + 1e-100) * table[p, d])
    return float(min(bound, room * table[p, last]))


def by_recipes(batch: Batch, vms: Ints, bin_of: Ints) -> Packing:
    """Return the paper's packing: in each bin, keep using the fullest recipe that its VMs allow."""
    # A group is the VMs of one type in one bin. Large types come first, as they are hard to place.
    volume = batch.sizes.sum(1)
    rank = np.argsort(np.argsort(-volume, kind="stable"))
    keys = bin_of * len(volume) + rank[batch.type[vms]]
    order = np.argsort(keys, kind="stable")
    vms, keys = vms[order], keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    have = np.diff(starts, append=len(vms))
    sizes = batch.sizes[batch.type[vms[starts]]]
    bins = np.flatnonzero(np.diff(keys[starts] // len(volume), prepend=-1, append=-1))
    load, kind = np.zeros(len(batch), np.int64), np.zeros(len(batch), np.int64)
    searches = (batch.demand.max() + len(bins)) * len(batch.count)
    steps = int(np.clip(_STEPS / searches, _MIN_STEPS, _MAX_STEPS))
    # With more types than are looked at at once, each look should see large and small alike.
    spread = np.lexsort((order[starts], keys[starts] // len(volume)))
    groups = Groups(vms, starts, (sizes, sizes.sum(1).clip(1e-9), have))
    scratch = fill_scratch(_TYPES_AT_ONCE, sizes.shape[1])
    opened = _by_recipes(groups, bins, spread, unused_inventory(batch), steps, scratch, load, kind)
    return Packing(load, kind[:opened].copy())


@jit
def _by_recipes(
    groups: Groups,
    bins: Ints,
    spread: Ints,
    inventory: Inventory,
    steps: int,
    scratch: FillScratch,
    load: Ints,
    kind: Ints,
) -> int:
    """Fill in each VM's `load` and each load's `kind`, and return the number of loads.

    `bins` has each bin's first group. `spread` is the order in which groups become candidates.
    """
    vms, starts, stock = groups
    capacity, left, order = inventory
    candidates, recipe, search = scratch.candidates, scratch.recipe, scratch.search
    have, trial = stock[2], search[0]
    opened = 0
    for b in range(len(bins) - 1):
        unseen, n = bins[b], ZERO
        while True:
            while n < len(candidates) and unseen < bins[b + 1]:
                p = n
                while p and candidates[p - 1] > spread[unseen]:
                    candidates[p] = candidates[p - 1]
                    p -= 1
                candidates[p] = spread[unseen]
                n, unseen = n + 1, unseen + 1
            if n == 0:
                break
            best, chosen = 0.0, 0
            for k in order:
                found, _ = best_recipe(stock, candidates, n, capacity, k, steps, search)
                if left[k] <= 0:
                    found *= 1e-9  # beyond the inventory only if nothing else will do
                if found > best * (1 + 1e-9):
                    best, chosen = found, k
                    for p in range(n):
                        recipe[p] = trial[p]
            again = True
            while again:
                kind[opened] = chosen
                left[chosen] -= 1
                again = left[chosen] != 0
                for p in range(n):
                    group = candidates[p]
                    for _ in range(recipe[p]):
                        load[vms[starts[group]]] = opened
                        starts[group] += 1
                    have[group] -= recipe[p]
                    again &= have[group] >= recipe[p]
                opened += 1
            kept = ZERO
            for p in range(n):
                if have[candidates[p]]:
                    candidates[kept] = candidates[p]
                    kept += 1
            n = kept
    return opened
