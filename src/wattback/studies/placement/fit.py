"""First fit, and the small compiled parts that all ways of packing share."""

from typing import NamedTuple, cast

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.jit import inner, jit
from wattback.studies.placement.model import Batch, Packing

# A counter that starts from a bare 0 makes Numba compile each of its callees twice.
ZERO = cast(int, np.int64(0))
_BLOCK = 64  # machines whose largest room is noted, so that a scan can skip them at once


class Inventory(NamedTuple):
    """The kinds of machine, as compiled code takes them."""

    capacity: Floats
    left: Ints  # the machines of each kind that are not yet in use
    order: Ints  # in which the kinds are opened


class _Vms(NamedTuple):
    sizes: Floats  # of each type
    type: Ints
    run_s: Floats


class _OpenMachines(NamedTuple):
    kind: Ints
    room: Floats
    until_s: Floats  # the longest run that each may take
    block_room: Floats  # as `_update_block` gives it
    first: Ints  # for each type, where its last search stopped. Room only shrinks


def unused_inventory(batch: Batch) -> Inventory:
    """Return a batch's inventory, with counts that the caller may change."""
    return Inventory(batch.capacity, batch.count.copy(), batch.order)


@inner
def fits(sizes: Floats, row: int, room: Floats, machine: int) -> bool:
    """Return whether a row of `sizes` is within a row of `room`, in every resource."""
    fit = True
    for d in range(sizes.shape[1]):
        fit &= sizes[row, d] <= room[machine, d]
    return fit


@inner
def kind_for(sizes: Floats, row: int, capacity: Floats, left: Ints, order: Ints) -> int:
    """Return the first kind that holds a size and is not used up, or else the first to hold it."""
    found = -1
    for place in range(len(order)):
        if fits(sizes, row, capacity, order[place]):
            if left[order[place]] > 0:
                return int(order[place])
            if found < 0:
                found = order[place]
    return found


def first_fit(batch: Batch, vms: Ints, bin_of: Ints, onto: Packing | None = None) -> Packing:
    """Return the packing that puts each of `vms` in turn on its bin's first machine with room.

    The other VMs stay where `onto` has them, and its machines take only VMs that end in time.
    """
    load = np.full(len(batch), -1)
    opened = len(onto.kind) if onto else 0
    kind = np.zeros(opened + len(vms), np.int64)
    room = np.zeros((len(kind), batch.sizes.shape[1]))
    until_s = np.full(len(kind), np.inf)
    inventory = unused_inventory(batch)
    if onto:
        load[:], kind[:opened] = onto.load, onto.kind
        room[:opened] = batch.capacity[onto.kind] - held(batch, onto)
        until_s[:opened] = onto.uptime_s(batch.run_s)
        inventory.left[:] -= np.bincount(onto.kind, minlength=len(batch.count))
    block_room = np.full((len(kind) // _BLOCK + 1, room.shape[1] + 1), np.inf)
    first = np.zeros(len(batch.sizes), np.int64)
    table = _Vms(batch.sizes, batch.type, batch.run_s)
    machines = _OpenMachines(kind, room, until_s, block_room, first)
    opened = _first_fit(vms, bin_of, table, inventory, machines, opened, load)
    return Packing(load, kind[:opened].copy())


def held(batch: Batch, packing: Packing) -> Floats:
    """Return how much of each resource each load holds at its start."""
    sizes, bins = batch.sizes[batch.type].T, len(packing.kind) + 1
    return np.column_stack([np.bincount(packing.load + 1, size, bins)[1:] for size in sizes])


@jit
def _first_fit(
    vms: Ints,
    bin_of: Ints,
    table: _Vms,
    inventory: Inventory,
    machines: _OpenMachines,
    opened: int,
    load: Ints,
) -> int:
    """Fill in the `load` of each of `vms`, and return how many machines are then open."""
    sizes, types, run_s = table
    capacity, left, order = inventory
    kind, room, until_s, block_room, first = machines
    base = 0
    for place in range(len(vms)):
        if place and bin_of[place] != bin_of[place - 1]:
            base = opened
        vm = vms[place]
        own = types[vm]
        smallest = _smallest(sizes, own)
        m, too_short = max(base, first[own]), opened
        while m < opened:
            if smallest > block_room[m // _BLOCK, -1] or not fits(
                sizes, own, block_room, m // _BLOCK
            ):
                m = min(opened, (m // _BLOCK + 1) * _BLOCK)
            elif not fits(sizes, own, room, m):
                m += 1
                if m % _BLOCK == 0:
                    _update_block(room, block_room, m // _BLOCK - 1)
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
def _smallest(table: Floats, row: int) -> float:
    smallest: float = table[row, 0]
    for d in range(1, table.shape[1]):
        smallest = min(smallest, table[row, d])
    return smallest


@inner
def _update_block(room: Floats, block_room: Floats, block: int) -> None:
    """Store a block's largest room in each resource, then the largest in all of them at once."""
    block_room[block, -1] = 0.0
    for m in range(block * _BLOCK, (block + 1) * _BLOCK):
        block_room[block, -1] = max(block_room[block, -1], _smallest(room, m))
    for d in range(room.shape[1]):
        largest = 0.0
        for m in range(block * _BLOCK, (block + 1) * _BLOCK):
            largest = max(largest, room[m, d])
        block_room[block, d] = largest
