"""Packs a batch in one pass: the longest VM left opens a machine, and the best recipe fills it.

A VM is worth its run time times its share of the resources that are scarce. Recipes are drawn from
the next few VMs of each type, so a machine's VMs both fit well and end together.
"""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.jit import inner, jit
from wattback.studies.placement.fit import ZERO, Inventory, fits, unused_inventory
from wattback.studies.placement.model import Batch, Packing
from wattback.studies.placement.recipes import FillScratch, Groups, best_recipe, fill_scratch

# These bound the work for each machine.
_LOOK_AHEAD, _CANDIDATES = 1_000, 32  # groups
_OF_A_TYPE = 6  # VMs
_STEPS = 150


class _GroupList(NamedTuple):
    """The groups by falling run time, as a linked list from which empty ones drop out."""

    type: Ints
    density: Floats  # value over size
    after: Ints  # the next group
    seen: Ints  # scratch space: the candidate VMs of each type so far


def by_value(batch: Batch, kind_cost: Floats) -> Packing:
    """Return the packing, with each machine of the kind that holds most value for `kind_cost`."""
    vms = batch.longest_first
    # A group is the VMs of one type and run time.
    types, run_s = batch.type[vms], batch.run_s[vms]
    starts = np.flatnonzero(np.diff(types, prepend=-1) | (np.diff(run_s, prepend=-1) != 0))
    types, sizes = types[starts], batch.sizes[types[starts]]
    value = (sizes @ batch.scarcity).clip(1e-9) * run_s[starts]
    density = value / sizes.sum(1).clip(1e-9)
    load, kind = np.zeros(len(vms), np.int64), np.zeros(len(vms), np.int64)
    have = np.diff(starts, append=len(vms))
    groups = Groups(vms, starts, (sizes, value, have))
    after, seen = np.arange(1, len(starts) + 1), np.zeros(len(batch.sizes), np.int64)
    links = _GroupList(types, density, after, seen)
    inventory, scratch = unused_inventory(batch), fill_scratch(_CANDIDATES, sizes.shape[1])
    opened = _fill_machines(groups, links, inventory, kind_cost, _STEPS, scratch, load, kind)
    return Packing(load, kind[:opened].copy())


@jit
def _fill_machines(
    groups: Groups,
    links: _GroupList,
    inventory: Inventory,
    kind_cost: Floats,
    steps: int,
    scratch: FillScratch,
    load: Ints,
    kind: Ints,
) -> int:
    """Fill in each VM's `load` and each load's `kind`, and return the number of loads.

    The leader is the group of the longest VM left. After its machine's recipe, any VM that still
    fits is added.
    """
    vms, starts, stock = groups
    sizes, value, have = stock
    types, density, after, seen = links
    capacity, left, order = inventory
    candidates, recipe, room, search = scratch
    trial = search[0]  # where `best_recipe` leaves its counts
    opened = leader = ZERO
    while leader < len(have):
        if have[leader] == 0:
            leader = after[leader]
            continue
        _take(vms, starts, have, leader, ZERO + 1, opened, load)
        n = _find_candidates(leader, have, types, density, after, seen, candidates)
        best, chosen = 0.0, order[0]
        for k in order:
            if fits(sizes, leader, capacity, k):
                for d in range(sizes.shape[1]):
                    room[0, d] = capacity[k, d] - sizes[leader, d]
                found, _ = best_recipe(stock, candidates, n, room, ZERO, steps, search)
                merit = (found + value[leader]) / kind_cost[k]
                if left[k] <= 0:
                    merit *= 1e-12  # beyond the inventory only if nothing else will do
                if merit > best * (1 + 1e-9):
                    best, chosen = merit, k
                    for p in range(n):
                        recipe[p] = trial[p]
        for d in range(sizes.shape[1]):
            room[0, d] = capacity[chosen, d] - sizes[leader, d]
            for p in range(n):
                room[0, d] -= recipe[p] * sizes[candidates[p], d]
        for p in range(n):
            _take(vms, starts, have, candidates[p], recipe[p], opened, load)
        g = leader
        for _ in range(_LOOK_AHEAD):
            while have[g] and fits(sizes, g, room, ZERO):
                _take(vms, starts, have, g, ZERO + 1, opened, load)
                for d in range(sizes.shape[1]):
                    room[0, d] -= sizes[g, d]
            g = _next(g, have, after)
            if g == len(have):
                break
        kind[opened] = chosen
        left[chosen] -= 1
        opened += 1
    return opened


@inner
def _take(vms: Ints, starts: Ints, have: Ints, g: int, count: int, onto: int, load: Ints) -> None:
    """Put the next `count` VMs of group g on the load `onto`."""
    for place in range(starts[g], starts[g] + count):
        load[vms[place]] = onto
    starts[g] += count
    have[g] -= count


@inner
def _next(g: int, have: Ints, after: Ints) -> int:
    """Return the next group with VMs left. Empty ones are unlinked on the way."""
    while after[g] < len(have) and have[after[g]] == 0:
        after[g] = after[after[g]]
    return int(after[g])


@inner
def _find_candidates(
    g: int, have: Ints, types: Ints, density: Floats, after: Ints, seen: Ints, candidates: Ints
) -> int:
    """Fill `candidates` with groups from g on, by falling density, and return their number.

    Only the first few VMs of each type are taken.
    """
    n = 0
    for _ in range(_LOOK_AHEAD):
        if have[g] and seen[types[g]] < _OF_A_TYPE:
            seen[types[g]] += have[g]
            p = n
            while p and density[candidates[p - 1]] < density[g]:
                candidates[p] = candidates[p - 1]
                p -= 1
            candidates[p] = g
            n += 1
        g = _next(g, have, after)
        if g == len(have) or n == len(candidates):
            break
    for p in range(n):
        seen[types[candidates[p]]] = 0
    return n
