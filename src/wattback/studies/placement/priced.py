"""Packs a batch in one pass: the longest VM left opens a machine, and the best recipe fills it.

A VM is worth its run time times its share of the resources that are scarce. Recipes are drawn from
the next few VMs of each type, so a machine's VMs both fit well and end together.
"""

from typing import Any

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.jit import inner, jit
from wattback.studies.placement.fit import ZERO, fits
from wattback.studies.placement.model import Batch, Packing
from wattback.studies.placement.recipes import best_recipe, recipe_notes

_LOOK_AHEAD, _CANDIDATES = 1_000, 32  # groups
_OF_A_TYPE = 6  # VMs
_STEPS = 150


def by_value(batch: Batch, kind_cost: Floats) -> Packing:
    """Each machine is of the kind that holds most value for its `kind_cost`."""
    vms = batch.longest_first
    # A group is the VMs of one type and run time.
    types, run_s = batch.type[vms], batch.run_s[vms]
    starts = np.flatnonzero(np.diff(types, prepend=-1) | (np.diff(run_s, prepend=-1) != 0))
    types, sizes = types[starts], batch.sizes[types[starts]]
    value = (sizes @ batch.scarcity).clip(1e-9) * run_s[starts]
    density = value / sizes.sum(1).clip(1e-9)
    load, kind = np.zeros(len(vms), np.int64), np.zeros(len(vms), np.int64)
    have = np.diff(starts, append=len(vms))
    groups = (vms, starts, have, types, sizes, value, density)
    fleet = (batch.capacity, batch.count.copy(), batch.order, kind_cost)
    links = (np.arange(1, len(starts) + 1), np.zeros(len(batch.sizes), np.int64))
    candidates, trial, recipe = np.zeros((3, _CANDIDATES), np.int64)
    scratch = (candidates, trial, recipe, np.zeros((1, sizes.shape[1])))
    notes = recipe_notes(_CANDIDATES, sizes.shape[1])
    arguments: tuple[Any, ...] = (*groups, *fleet, *links, _STEPS, *scratch, *notes, load, kind)
    opened = _pass(*arguments)
    return Packing(load, kind[:opened].copy())


@jit
def _pass(
    vms: Ints,
    starts: Ints,
    have: Ints,
    types: Ints,
    sizes: Floats,
    value: Floats,
    density: Floats,
    capacity: Floats,
    left: Ints,
    order: Ints,
    kind_cost: Floats,
    after: Ints,
    seen: Ints,
    steps: int,
    groups: Ints,
    trial: Ints,
    recipe: Ints,
    room: Floats,
    notes: Floats,
    path: Ints,
    load: Ints,
    kind: Ints,
) -> int:
    opened = leader = ZERO
    while leader < len(have):
        if have[leader] == 0:
            leader = after[leader]
            continue
        _take(vms, starts, have, leader, ZERO + 1, opened, load)
        n = _candidates(leader, have, types, density, after, seen, groups)
        best, chosen = 0.0, order[0]
        for k in order:
            if fits(sizes, leader, capacity, k):
                for d in range(sizes.shape[1]):
                    room[0, d] = capacity[k, d] - sizes[leader, d]
                found, _ = best_recipe(
                    sizes, value, have, groups, n, room, ZERO, steps, trial, notes, path
                )
                merit = (found + value[leader]) / kind_cost[k] * (1.0 if left[k] > 0 else 1e-12)
                if merit > best * (1 + 1e-9):
                    best, chosen = merit, k
                    for p in range(n):
                        recipe[p] = trial[p]
        for d in range(sizes.shape[1]):
            room[0, d] = capacity[chosen, d] - sizes[leader, d]
            for p in range(n):
                room[0, d] -= recipe[p] * sizes[groups[p], d]
        for p in range(n):
            _take(vms, starts, have, groups[p], recipe[p], opened, load)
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
    for place in range(starts[g], starts[g] + count):
        load[vms[place]] = onto
    starts[g] += count
    have[g] -= count


@inner
def _next(g: int, have: Ints, after: Ints) -> int:
    """The next group with VMs left. Empty ones are unlinked on the way."""
    while after[g] < len(have) and have[after[g]] == 0:
        after[g] = after[after[g]]
    return int(after[g])


@inner
def _candidates(
    g: int, have: Ints, types: Ints, density: Floats, after: Ints, seen: Ints, groups: Ints
) -> int:
    """The groups from g on, but only the first few VMs of each type, densest in value first."""
    n = 0
    for _ in range(_LOOK_AHEAD):
        if have[g] and seen[types[g]] < _OF_A_TYPE:
            seen[types[g]] += have[g]
            p = n
            while p and density[groups[p - 1]] < density[g]:
                groups[p] = groups[p - 1]
                p -= 1
            groups[p] = g
            n += 1
        g = _next(g, have, after)
        if g == len(have) or n == len(groups):
            break
    for p in range(n):
        seen[types[groups[p]]] = 0
    return n
