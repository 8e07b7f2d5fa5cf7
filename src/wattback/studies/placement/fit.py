"""First fit, and the small compiled parts that all ways of packing share."""

from typing import cast

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.jit import inner, jit
from wattback.studies.placement.model import Batch, Packing

# A counter that starts from a bare 0 makes Numba compile each of its callees twice.
ZERO = cast(int, np.int64(0))
_BLOCK = 64  # machines whose largest room is noted, so that a scan can pass them at once


@inner
def fits(sizes: Floats, row: int, room: Floats, machine: int) -> bool:
    fit = True
    for d in range(sizes.shape[1]):
        fit &= sizes[row, d] <= room[machine, d]
    return fit


@inner
def kind_for(sizes: Floats, row: int, capacity: Floats, left: Ints, order: Ints) -> int:
    """The first kind that holds a size and is not used up; failing that, the first to hold it."""
    found = -1
    for place in range(len(order)):
        if fits(sizes, row, capacity, order[place]):
            if left[order[place]] > 0:
                return int(order[place])
            if found < 0:
                found = order[place]
    return found


def first_fit(batch: Batch, vms: Ints, bin_of: Ints, onto: Packing | None = None) -> Packing:
    """Put each of `vms` in turn on the first machine of its bin with room.

    The other VMs stay where `onto` has them, and its machines take only VMs that end in time.
    """
    load = np.full(len(batch), -1)
    opened = len(onto.kind) if onto else 0
    kind = np.zeros(opened + len(vms), np.int64)
    room = np.zeros((len(kind), batch.sizes.shape[1]))
    until_s = np.full(len(kind), np.inf)
    left = batch.count.copy()
    if onto:
        load[:], kind[:opened] = onto.load, onto.kind
        room[:opened] = batch.capacity[onto.kind] - held(batch, onto)
        until_s[:opened] = onto.uptime_s(batch.run_s)
        left -= np.bincount(onto.kind, minlength=len(left))
    most = np.full((len(kind) // _BLOCK + 1, room.shape[1] + 1), np.inf)
    first = np.zeros(len(batch.sizes), np.int64)
    work = (vms, bin_of, batch.sizes, batch.type, batch.run_s)
    fleet = (batch.capacity, left, batch.order)
    opened = _first_fit(*work, *fleet, opened, room, until_s, most, first, load, kind)
    return Packing(load, kind[:opened].copy())


def held(batch: Batch, packing: Packing) -> Floats:
    """What each load holds at its start."""
    sizes, bins = batch.sizes[batch.type].T, len(packing.kind) + 1
    return np.column_stack([np.bincount(packing.load + 1, size, bins)[1:] for size in sizes])


@jit
def _first_fit(
    vms: Ints,
    bin_of: Ints,
    sizes: Floats,
    types: Ints,
    run_s: Floats,
    capacity: Floats,
    left: Ints,
    order: Ints,
    opened: int,
    room: Floats,
    until_s: Floats,
    most: Floats,
    first: Ints,
    load: Ints,
    kind: Ints,
) -> int:
    """Room only shrinks, so `first` keeps, for each type, where its last search stopped."""
    base = 0
    for place in range(len(vms)):
        if place and bin_of[place] != bin_of[place - 1]:
            base = opened
        vm = vms[place]
        own = types[vm]
        least = _least(sizes, own)
        m, too_short = max(base, first[own]), opened
        while m < opened:
            if least > most[m // _BLOCK, -1] or not fits(sizes, own, most, m // _BLOCK):
                m = min(opened, (m // _BLOCK + 1) * _BLOCK)
            elif not fits(sizes, own, room, m):
                m += 1
                if m % _BLOCK == 0:
                    _note_most(room, most, m // _BLOCK - 1)
            elif run_s[vm] > until_s[m]:
                too_short = min(too_short, m)
                m += 1
            else:
                break
        first[own] = min(m, too_short)
        if m == opened:
            kind[m] = kind_for(sizes, own, capacity, left, order)
            left[kind[m]] -= 1
            opened += 1
            for d in range(sizes.shape[1]):
                room[m, d] = capacity[kind[m], d]
        for d in range(sizes.shape[1]):
            room[m, d] -= sizes[own, d]
        load[vm] = m
    return opened


@inner
def _least(table: Floats, row: int) -> float:
    least: float = table[row, 0]
    for d in range(1, table.shape[1]):
        least = min(least, table[row, d])
    return least


@inner
def _note_most(room: Floats, most: Floats, block: int) -> None:
    """The most room in each resource, and last, the most that one machine has in all at once."""
    most[block, -1] = 0.0
    for m in range(block * _BLOCK, (block + 1) * _BLOCK):
        most[block, -1] = max(most[block, -1], _least(room, m))
    for d in range(room.shape[1]):
        largest = 0.0
        for m in range(block * _BLOCK, (block + 1) * _BLOCK):
            largest = max(largest, room[m, d])
        most[block, d] = largest
