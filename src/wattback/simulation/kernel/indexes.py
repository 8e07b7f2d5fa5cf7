"""The three indexes: timers by time, nodes by free room, and waiting jobs by rank and size."""

from wattback.core.arrays import Records
from wattback.core.jit import inlined, inner, int64
from wattback.simulation.kernel.records import NONE, SLACK


@inner
def set_timer(heap: Records, heap_rows: Records, size: int, slot: int, key: int) -> int:
    """Give a slot this key, or none if the key is negative. Returns the heap's new size."""
    at = int64(heap_rows[slot])
    if key < 0:
        if at < 0:
            return size
        heap_rows[slot] = NONE
        size -= 1
        if at == size:
            return size
        key, slot = heap[size, 0], heap[size, 1]
    elif at < 0:
        at = int64(size)
        size += 1
    while True:
        other = (at - 1) >> 1
        if at == 0 or not _before(key, slot, heap[other, 0], heap[other, 1]):
            other = 2 * at + 1
            if other + 1 < size and _before(
                heap[other + 1, 0], heap[other + 1, 1], heap[other, 0], heap[other, 1]
            ):
                other += 1
            if other >= size or not _before(heap[other, 0], heap[other, 1], key, slot):
                break
        heap[at, 0], heap[at, 1] = heap[other, 0], heap[other, 1]
        heap_rows[heap[at, 1]] = at
        at = other
    heap[at, 0], heap[at, 1] = key, slot
    heap_rows[slot] = at
    return size


@inlined
def _before(key: int, slot: int, other_key: int, other_slot: int) -> bool:
    return key < other_key or (key == other_key and slot < other_slot)


@inner
def set_room(room: Records, tier: int, leaf: int, cpus: float, memory: float, gpus: float) -> None:
    """Record what is free at one leaf of a tier's tree, and update the maxima above it."""
    at = room.shape[1] // 2 + leaf
    while at and not (
        room[tier, at, 0] == cpus and room[tier, at, 1] == memory and room[tier, at, 2] == gpus
    ):
        room[tier, at, 0], room[tier, at, 1], room[tier, at, 2] = cpus, memory, gpus
        cpus = max(cpus, room[tier, at ^ 1, 0])
        memory = max(memory, room[tier, at ^ 1, 1])
        gpus = max(gpus, room[tier, at ^ 1, 2])
        at >>= 1


@inner
def next_room(
    room: Records,
    masks: Records,
    tier: int,
    leaf: int,
    mask: int,
    cpus: float,
    memory: float,
    gpus: float,
) -> int:
    """Return the first leaf from `leaf` on that is in `mask` and has this much free, or NONE."""
    size = room.shape[1] // 2
    if leaf >= size:
        return int(NONE)
    at = size + leaf if leaf else 1
    while at:
        if (
            room[tier, at, 0] >= cpus - SLACK
            and room[tier, at, 1] >= memory - SLACK
            and room[tier, at, 2] >= gpus - SLACK
            and masks[at] & mask
        ):
            if at >= size:
                return int(at - size)
            at *= 2
        else:
            at = _next_branch(at)
    return int(NONE)


@inlined
def _next_branch(at: int) -> int:
    """Return the branch just to the right of this one, or 0 after the last."""
    while at & 1:
        at >>= 1
    return at + 1 if at else 0


@inner
def set_leaf(tree: Records, leaf: int, value: float) -> None:
    """Set one leaf in a tree of minima, whose leaves are the second half of the array."""
    at = len(tree) // 2 + leaf
    while at and tree[at] != value:
        tree[at] = value
        value = min(value, tree[at ^ 1])
        at >>= 1


@inner
def next_waiting(waiting: Records, rank: int, max_cpus: float) -> int:
    """Return the first rank from `rank` on whose job needs at most `max_cpus`.

    If there is none, the result is past the last rank.
    """
    size = len(waiting) // 2
    at = size + rank if rank < size and waiting[1] <= max_cpus else 0
    while at:
        if waiting[at] > max_cpus:
            at = _next_branch(at)
        elif at >= size:
            return at - size
        else:
            at *= 2
    return size
