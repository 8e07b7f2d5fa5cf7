"""What each job needs of a node, and which nodes it may use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.units import GIB, SECOND_US
from wattback.ledger.fleet import Node
from wattback.policy.view import least_of_kind
from wattback.simulation import mapped
from wattback.simulation.kernel import records as k
from wattback.simulation.sorting import numbered

UNKNOWN_MEMORY = 1e9  # GiB, of a node whose memory is not known
_RESOURCES = ("cpus", "memory", "gpus")
# What `lay_out` reads of each task.
COLUMNS = (
    *("nodes", "node_count", "cpus", "gpus", "memory_bytes"),
    *("node_cpus", "node_gpus", "exclusive", "awake"),
)
_SIZES = ("cpu_size", "memory_size", "gpu_size")


class Shape(NamedTuple):
    """The fields of a `Workload` that describe the sizes of its nodes and jobs."""

    nodes: Records
    logged: Records
    parts: Records
    families: Records
    eligible: Flags
    watts: Floats
    unfit: Flags


def numbers(column: Any, missing: float) -> Floats:
    """Return an Arrow column as floats, with `missing` in place of nulls."""
    return np.asarray(column.cast(pa.float64(), safe=False).fill_null(missing).to_numpy())


def lay_out(tasks: Records, rows: pa.Table, members: Sequence[Node], by_gpus: bool) -> Shape:
    """Fill in the tasks' sizes and families, and return the arrays that those refer to.

    With `by_gpus`, the nodes that have GPUs are a pool apart.
    """
    counts = numbers(pc.list_value_length(rows["nodes"]), 0).astype(np.int64)
    named = counts > 0
    logged = np.zeros(counts.sum(), k.LOGGED_NODE)
    logged["node"] = pc.list_flatten(rows["nodes"]).to_numpy()
    tasks["first_logged"] = np.where(named, counts.cumsum() - counts, -1)
    nodes = _nodes(members, by_gpus, bool(named.any()))
    wants_gpus = numbers(rows["gpus"], 0) > 0
    membership = _membership(tasks, logged, counts, len(nodes))
    families, eligible, typical = _families(tasks, logged, counts, nodes, wants_gpus, membership)
    mapped.release_all()
    example = typical[tasks["family"]]
    example[named] = logged["node"][tasks["first_logged"][named]]
    usual = _usual_nodes(nodes, membership, by_gpus)
    full_w = np.array([node.kind.full_w for node in members])
    watts, unfit = np.empty(len(tasks)), np.empty(len(tasks), bool)
    for block in mapped.blocks(len(tasks)):
        own = tasks[block]
        _split_evenly(own, rows[block], counts[block], nodes, example[block])
        _fill_requests(own, rows[block], counts[block], nodes, usual)
        watts[block], own["first_part"] = own["size"] * full_w[example[block]], k.NONE
        largest = {name: own[name] for name in _RESOURCES}
        unfit[block] = fitting_nodes(own, largest, nodes, eligible) < own["width"]

    uneven = _uneven(tasks, rows, logged, counts, nodes)
    if not uneven.any():
        return Shape(nodes, logged, np.zeros(0, k.PART), families, eligible, watts, unfit)
    widths, node = counts[uneven], logged["node"][np.repeat(uneven, counts)]
    parts, first = _uneven_parts(rows.filter(uneven), widths, nodes[node]), widths.cumsum() - widths
    tasks["first_part"][uneven] = first
    shares = [_share(parts[name], nodes[name][node]) for name in _RESOURCES]
    held = np.maximum.reduce(shares)
    owner_first = np.repeat(first, widths)
    parts["by_size"] = np.lexsort((-parts["cpus"], -parts["gpus"], owner_first)) - owner_first
    for name, size, share in zip(_RESOURCES, _SIZES, shares, strict=True):
        largest[name] = np.maximum.reduceat(parts[name], first)
        tasks[size][uneven] = np.add.reduceat(share, first)
    tasks["size"][uneven] = np.add.reduceat(held, first)
    tasks["total_cpus"][uneven] = np.add.reduceat(parts["cpus"], first)
    watts[uneven] = np.add.reduceat(held * full_w[node], first)
    unfit[uneven] = fitting_nodes(tasks[uneven], largest, nodes, eligible) < tasks["width"][uneven]
    unfit[uneven] &= np.maximum.reduceat(held, first) > 1 + k.SLACK
    return Shape(nodes, logged, parts, families, eligible, watts, unfit)


def _share(amount: Floats, of: Floats) -> Floats:
    """Return `amount / of`, and 0 where there is none to share."""
    return np.asarray(np.divide(amount, of, out=np.zeros(len(of)), where=of > 0))


def _uneven(tasks: Records, rows: pa.Table, logged: Records, counts: Ints, nodes: Records) -> Flags:
    """Return which jobs may hold different amounts of their logged nodes."""
    uneven = rows["node_cpus"].is_valid().to_numpy() | rows["node_gpus"].is_valid().to_numpy()
    size_of = np.unique(nodes[list(_RESOURCES)], return_inverse=True)[1].astype(np.int32)
    sizes, first = size_of[logged["node"]], tasks["first_logged"][counts > 0]
    uneven[counts > 0] |= np.minimum.reduceat(sizes, first) < np.maximum.reduceat(sizes, first)
    states_size = rows["cpus"].is_valid().to_numpy() | (numbers(rows["gpus"], 0) > 0)
    return np.asarray(uneven & (counts > 1) & states_size)


def _uneven_parts(rows: pa.Table, widths: Ints, nodes: Records) -> Records:
    """Return what these jobs hold of each of their nodes, by the rule of ledger/sql/shares.sql.

    That is what the log says, or else an amount in proportion to the node's size.
    """
    owner = np.repeat(np.arange(len(widths)), widths)

    def split(total: Floats, size: Floats, column: str | None = None) -> Floats:
        amount = total[owner] * _share(size, np.bincount(owner, size).astype(float)[owner])
        if column:
            stated = numbers(pc.list_value_length(rows[column]), 0) == widths
            amount[stated[owner]] = numbers(pc.list_flatten(rows[column].filter(stated)), 0)
        return np.asarray(amount * numbers(rows["awake"], 1)[owner])

    parts = np.zeros(len(owner), k.PART)
    parts["gpus"] = split(numbers(rows["gpus"], 0), nodes["gpus"], "node_gpus") * (
        nodes["gpus"] > 0
    )
    cpus = split(numbers(rows["cpus"], np.nan), nodes["cpus"], "node_cpus")
    gpu_share = np.where(parts["gpus"] > 0, _share(parts["gpus"], nodes["gpus"]), 1)
    parts["cpus"] = np.where(np.isnan(cpus), gpu_share * nodes["cpus"], cpus)
    any_unknown = np.bincount(owner, nodes["memory"] == UNKNOWN_MEMORY)[owner] > 0
    memory = np.where(any_unknown, 1.0, nodes["memory"])
    parts["memory"] = split(numbers(rows["memory_bytes"], 0) / GIB, memory)
    return parts


def _membership(tasks: Records, logged: Records, counts: Ints, node_count: int) -> Flags:
    """Return whether each node was seen in each queue. The first column is for jobs with none."""
    queue = tasks["queue"].astype(np.int64) + 1
    seen = np.zeros((node_count, queue.max() + 1), bool)
    seen[logged["node"], np.repeat(queue, counts)] = True
    if seen.any(axis=0).sum() == 1:
        seen[:] = seen.any(axis=0)
    return seen


def _usual_nodes(nodes: Records, membership: Flags, by_gpus: bool) -> Ints:
    """Return a node of the commonest sort in each queue: for jobs without GPUs, and with them."""
    sorts = nodes[["kind", *_RESOURCES]]
    _, example, sort_of = np.unique(sorts, return_index=True, return_inverse=True)
    usual = np.zeros((membership.shape[1], 2), np.int64)
    for queue, seen in enumerate(membership.T):
        members = seen if seen.any() else ~seen
        for wants_gpus in (0, 1):
            suited = members & ((nodes["gpus"] > 0) == wants_gpus)
            among = suited if suited.any() and (by_gpus or wants_gpus) else members
            usual[queue, wants_gpus] = example[np.bincount(sort_of[among]).argmax()]
    return usual


def _fill_requests(
    tasks: Records, rows: pa.Table, counts: Ints, nodes: Records, usual: Ints
) -> None:
    """Fill in the kind and sizes that a waiting job shows, from its request and its queue."""
    gpus = numbers(rows["gpus"], 0)
    tasks["total_gpus"], tasks["total_memory"] = gpus, numbers(rows["memory_bytes"], 0) / GIB
    node = usual[tasks["queue"] + 1, (gpus > 0).astype(np.int64)]
    gpu_size = _share(gpus, nodes["gpus"][node])
    memory_size = numbers(rows["memory_bytes"], 0) / GIB / nodes["memory"][node]
    node_count = np.where(counts > 0, counts, numbers(rows["node_count"], 1)).clip(1)
    cpu_size = numbers(rows["cpus"], np.nan) / nodes["cpus"][node]
    cpu_size = np.where(np.isnan(cpu_size) & (gpu_size > 0), gpu_size, cpu_size)
    whole = np.isnan(cpu_size) | (numbers(rows["exclusive"], 0) > 0)
    cpu_size = np.where(whole, node_count, cpu_size)
    tasks["asked_kind"] = nodes["kind"][node]
    tasks["asked_size"] = np.maximum.reduce([cpu_size, memory_size, gpu_size])
    for name, size in zip(_SIZES, (cpu_size, memory_size, gpu_size), strict=True):
        tasks[f"asked_{name}"] = size


def _nodes(members: Sequence[Node], by_gpus: bool, named: bool) -> Records:
    """Return the kernel's row for each node, with its sizes, switching times and kind."""
    nodes, kinds = np.zeros(len(members), k.NODE_ROW), [node.kind for node in members]
    nodes["cpus"] = [kind.cpus for kind in kinds]
    nodes["memory"] = [
        kind.memory_bytes / GIB if kind.memory_bytes else UNKNOWN_MEMORY for kind in kinds
    ]
    nodes["gpus"] = [kind.gpus for kind in kinds]
    nodes["boot"] = [kind.boot_s * SECOND_US for kind in kinds]
    nodes["stop"] = [kind.stop_s * SECOND_US for kind in kinds]
    # A run time holds only on nodes like the logged ones. Without names, the ledger's pools do.
    keys = [kind.interchange_key if named else by_gpus and kind.gpus > 0 for kind in kinds]
    nodes["kind"] = np.unique(keys, return_inverse=True)[1]
    return nodes


def _families(
    tasks: Records, logged: Records, counts: Ints, nodes: Records, wants_gpus: Flags, seen: Flags
) -> tuple[Records, Flags, Ints]:
    """Return the families, the groups of nodes that each may use, and a typical node of each.

    A job may use the nodes of its own kinds on which its queue was seen to run.
    """
    named, queue = counts > 0, tasks["queue"].astype(np.int64) + 1
    bit = 1 << nodes["kind"].astype(np.int64) % 62
    traits = np.column_stack([nodes["kind"], nodes["gpus"] > 0, np.packbits(seen, axis=1)])
    _, first, nodes["group"] = np.unique(traits, axis=0, return_index=True, return_inverse=True)

    kinds = np.zeros(len(tasks), np.int64)
    kinds[named] = np.bitwise_or.reduceat(bit[logged["node"]], tasks["first_logged"][named])
    # A job that never started would have used what its queue's others did.
    of_queue = np.zeros(seen.shape[1], np.int64)
    np.bitwise_or.at(of_queue, queue, kinds)
    kinds = np.where(tasks["never_started"], of_queue[queue], kinds)
    sets, which = numbered(kinds)
    keys = np.where(kinds > 0, queue, wants_gpus) * len(sets) + which
    keys, tasks["family"] = numbered(keys)
    of_kinds, other = sets[keys % len(sets)][:, None], keys // len(sets)
    has_gpus = nodes["gpus"][first] > 0
    alike = has_gpus == (other == 1)[:, None]
    if len(np.unique(nodes["kind"])) == 1 or has_gpus.all() or not has_gpus.any():
        alike[:] = True
    ran_there = seen[first].T[other.clip(max=seen.shape[1] - 1)] & (of_kinds & bit[first] > 0)
    eligible = np.where(of_kinds > 0, ran_there, alike)

    families = np.zeros(len(keys), k.FAMILY)
    assign_zones(families, nodes, eligible)
    # The commonest size in the largest group.
    _, size_of, alike_nodes = np.unique(
        nodes[["group", "cpus"]], return_inverse=True, return_counts=True
    )
    order = np.lexsort((-alike_nodes[size_of], nodes["group"]))
    usual = order[np.searchsorted(nodes["group"][order], np.arange(len(first)))]
    typical = usual[(eligible * np.bincount(nodes["group"])).argmax(axis=1)]
    families["kind"] = nodes["kind"][typical]
    return families, eligible, typical


def assign_zones(families: Records, nodes: Records, eligible: Flags) -> None:
    """Fill in the families' masks, and the zones of families and nodes."""
    family, group = np.nonzero(eligible)
    zone = _zones(family, group, eligible.shape)
    nodes["zone"], families["zone"] = zone[nodes["group"]], 0
    families["zone"][family] = zone[group]
    np.bitwise_or.at(families["mask"], family, 1 << group % 63)


def _zones(family: Ints, group: Ints, counts: tuple[int, ...]) -> Ints:
    """Return each group's zone: the connected components of groups that families link.

    SciPy has this too, but importing its graph routines would slow the start of every replay.
    """
    zone = np.arange(counts[1])
    while True:
        least = np.full(counts[0], counts[1])
        np.minimum.at(least, family, zone[group])
        if (zone[group] == least[family]).all():
            return np.unique(zone, return_inverse=True)[1]
        np.minimum.at(zone, group, least[family])


def _split_evenly(
    tasks: Records, rows: pa.Table, counts: Ints, nodes: Records, example: Ints
) -> None:
    """Split each job into one part for each node. With no node count, it fills nodes in turn."""
    cpus, memory, gpus = (nodes[name][example] for name in ("cpus", "memory", "gpus"))
    awake = numbers(rows["awake"], 1)
    all_gpus = np.where(gpus > 0, numbers(rows["gpus"], 0), 0) * awake
    all_memory = numbers(rows["memory_bytes"], 0) / GIB * awake
    gpu_share = all_gpus / np.where(gpus > 0, gpus, 1)
    all_cpus = numbers(rows["cpus"], np.nan) * awake
    all_cpus = np.where(np.isnan(all_cpus) & (all_gpus > 0), gpu_share * cpus, all_cpus)
    whole = np.isnan(all_cpus)
    size = np.fmax(all_cpus / cpus, np.maximum(all_memory / memory, gpu_share))
    stated = np.where(counts > 0, counts, numbers(rows["node_count"], 0))
    width = np.where(stated > 0, stated, np.ceil(size - k.SLACK)).clip(1, 2**30)
    in_turn = (stated <= 0) & (width > 1) & (all_cpus / cpus >= size)
    part = np.where(in_turn, 1 / size.clip(1), 1 / width)
    tasks["width"], tasks["size"] = width, np.where(whole, width, size)
    tasks["cpu_size"] = np.where(whole, width, all_cpus / cpus)
    tasks["memory_size"], tasks["gpu_size"] = all_memory / memory, gpu_share
    tasks["last_scale"] = np.where(in_turn, size - width + 1, 1)
    tasks["cpus"] = np.where(whole, -1, all_cpus * part)
    tasks["memory"], tasks["gpus"] = all_memory * part, all_gpus * part
    least = least_of_kind(nodes["cpus"], nodes["kind"])
    tasks["total_cpus"] = np.where(whole, width * least[example], all_cpus)


def fitting_nodes(
    tasks: Records, largest: dict[str, Floats], nodes: Records, eligible: Flags
) -> Ints:
    """Return how many of the nodes that each job may use can hold its largest part."""
    sizes, size_of = np.unique(nodes[["cpus", "memory", "gpus"]], return_inverse=True)
    needs = {name: amount - k.SLACK for name, amount in largest.items()}
    places = np.zeros(len(tasks), np.int64)
    for i, size in enumerate(sizes):
        count = eligible @ np.bincount(nodes["group"][size_of == i], minlength=eligible.shape[1])
        fits = np.logical_and.reduce([need <= size[name] for name, need in needs.items()])
        places += fits * count[tasks["family"]]
    return places
