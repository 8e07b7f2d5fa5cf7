"""Recipes: ways to fill one machine with VM types. The best is searched for, and none is listed."""

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.jit import inner, jit
from wattback.studies.placement.fit import ZERO, fits
from wattback.studies.placement.model import Batch, Packing

_TYPES_AT_ONCE = 32
_STEPS = 3_000_000  # of search, shared among a batch's machines
_MIN_STEPS, _MAX_STEPS = 100, 20_000


def recipe_notes(types: int, resources: int) -> tuple[Floats, Ints]:
    """Scratch space for `best_recipe`."""
    return np.zeros((2 * types + 3, resources + 1)), np.zeros((types + 1, 2), np.int64)


@jit
def best_recipe(
    sizes: Floats,
    value: Floats,
    have: Ints,
    types: Ints,
    n: int,
    capacity: Floats,
    kind: int,
    steps: int,
    recipe: Ints,
    notes: Floats,
    path: Ints,
) -> tuple[float, bool]:
    """The most valuable way to fill a machine from `types[:n]`, as counts in `recipe[:n]`.

    Branch and bound, depth first. Gives the value, and whether the search ended within `steps`.
    """
    last = sizes.shape[1]
    # Row p of the notes: the best value for a unit of each resource, and for a unit of their
    # sum, among the types from p on. Row n + 1 + depth: the room and the value at that depth.
    for d in range(last + 1):
        notes[n, d] = 0.0
        notes[n + 1, d] = capacity[kind, d] if d < last else 0.0
    for p in range(n - 1, -1, -1):
        recipe[p] = 0
        whole = 0.0
        for d in range(last):
            whole += sizes[types[p], d]
            notes[p, d] = max(notes[p + 1, d], value[types[p]] / (sizes[types[p], d] + 1e-200))
        notes[p, last] = max(notes[p + 1, last], value[types[p]] / (whole + 1e-200))
    best, depth, p = -1.0, 0, 0
    while True:
        at = n + 1 + depth
        while p < n and not fits(sizes, types[p], notes, at):
            p += 1
        if p < n and (best < 0 or notes[at, last] + _hope(notes, at, p) > best + 1e-9):
            count = have[types[p]]
            for d in range(last):
                if sizes[types[p], d] * count > notes[at, d]:
                    count = int(notes[at, d] / sizes[types[p], d])
        else:
            if notes[at, last] > best:
                best = notes[at, last]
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
                notes[at + 1, d] = notes[at, d] - count * sizes[types[p], d]
            notes[at + 1, last] = notes[at, last] + count * value[types[p]]
            depth += 1
        p += 1


@inner
def _hope(notes: Floats, at: int, p: int) -> float:
    """The most that the types from p on could add in the room of row `at`."""
    last = notes.shape[1] - 1
    hope, room = np.inf, 0.0
    for d in range(last):
        room += notes[at, d]
        hope = min(hope, (notes[at, d] + 1e-100) * notes[p, d])
    return float(min(hope, room * notes[p, last]))


def by_recipes(batch: Batch, vms: Ints, bin_of: Ints) -> Packing:
    """The paper's rule: within each bin, keep using the fullest recipe that its VMs allow."""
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
    looked, trial, recipe = np.zeros((3, _TYPES_AT_ONCE), np.int64)
    groups = (vms, starts, have, sizes, sizes.sum(1).clip(1e-9), bins, spread)
    fleet = (batch.capacity, batch.count.copy(), batch.order)
    notes = recipe_notes(_TYPES_AT_ONCE, sizes.shape[1])
    opened = _by_recipes(*groups, *fleet, steps, looked, trial, recipe, *notes, load, kind)
    return Packing(load, kind[:opened].copy())


@jit
def _by_recipes(
    vms: Ints,
    starts: Ints,
    have: Ints,
    sizes: Floats,
    value: Floats,
    bins: Ints,
    spread: Ints,
    capacity: Floats,
    left: Ints,
    order: Ints,
    steps: int,
    groups: Ints,
    trial: Ints,
    recipe: Ints,
    notes: Floats,
    path: Ints,
    load: Ints,
    kind: Ints,
) -> int:
    opened = 0
    for b in range(len(bins) - 1):
        unseen, n = bins[b], ZERO
        while True:
            while n < len(groups) and unseen < bins[b + 1]:
                p = n
                while p and groups[p - 1] > spread[unseen]:
                    groups[p] = groups[p - 1]
                    p -= 1
                groups[p] = spread[unseen]
                n, unseen = n + 1, unseen + 1
            if n == 0:
                break
            best, chosen = 0.0, 0
            for k in order:
                found, _ = best_recipe(
                    sizes, value, have, groups, n, capacity, k, steps, trial, notes, path
                )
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
                    group = groups[p]
                    for _ in range(recipe[p]):
                        load[vms[starts[group]]] = opened
                        starts[group] += 1
                    have[group] -= recipe[p]
                    again &= have[group] >= recipe[p]
                opened += 1
            kept = ZERO
            for p in range(n):
                if have[groups[p]]:
                    groups[kept] = groups[p]
                    kept += 1
            n = kept
    return opened
