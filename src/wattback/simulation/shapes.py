"""What each job needs of a node, and which nodes it may use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.ledger.fleet import Node
from wattback.simulation.kernel import layout as k
from wattback.simulation.policies import least_of_kind
from wattback.simulation.policy import Flags, Floats, Ints, Records
from wattback.units import GIB, SECOND_US

_ANY_MEMORY = 1e9  # GiB, of a node whose memory is not known


class Shape(NamedTuple):
    nodes: Records
    logged: Records
    families: Records
    eligible: Flags
    watts: Floats
    unfit: Flags


def numbers(column: Any, missing: float) -> Floats:
    return np.asarray(column.cast(pa.float64(), safe=False).fill_null(missing).to_numpy())


def lay_out(
    tasks: Records, rows: pa.Table, members: Sequence[Node], names: pa.Array, by_gpus: bool
) -> Shape:
    """Fill in the tasks' pieces and families. `by_gpus`, nodes with GPUs are a pool apart."""
    counts = numbers(pc.list_value_length(rows["nodes"]), 0).astype(np.int64)
    named = counts > 0
    logged = np.zeros(counts.sum(), k.SEAT)
    logged["node"] = pc.index_in(pc.list_flatten(rows["nodes"]), names).to_numpy()
    logged["scale"] = 1
    tasks["seat"] = np.where(named, counts.cumsum() - counts, -1)
    nodes = _nodes(members, by_gpus, bool(named.any()))
    wants_gpus = numbers(rows["gpus"], 0) > 0
    families, eligible, typical = _families(tasks, logged, counts, nodes, wants_gpus)
    example = typical[tasks["family"]]
    example[named] = logged["node"][tasks["seat"][named]]
    _cut(tasks, rows, counts, nodes, example)

    uneven = named & rows["node_cpus"].is_valid().to_numpy() & (tasks["cpus"] > 0)
    here = numbers(pc.list_flatten(rows["node_cpus"].filter(uneven)), 0)
    if len(here) == counts[uneven].sum():
        mean = numbers(rows["cpus"], 1)[uneven] / counts[uneven]
        logged["scale"][np.repeat(uneven, counts)] = here / np.repeat(mean, counts[uneven])
    largest = np.ones(len(tasks))
    largest[named] = np.maximum.reduceat(logged["scale"], tasks["seat"][named])
    full_w = np.array([node.kind.full_w for node in members])
    unfit = _places(tasks, largest, nodes, eligible) < tasks["width"]
    return Shape(nodes, logged, families, eligible, tasks["size"] * full_w[example], unfit)


def _nodes(members: Sequence[Node], by_gpus: bool, named: bool) -> Records:
    nodes, kinds = np.zeros(len(members), k.NODE_ROW), [node.kind for node in members]
    nodes["cpus"] = [kind.cpus for kind in kinds]
    nodes["memory"] = [
        kind.memory_bytes / GIB if kind.memory_bytes else _ANY_MEMORY for kind in kinds
    ]
    nodes["gpus"] = [kind.gpus for kind in kinds]
    nodes["boot"] = [kind.boot_s * SECOND_US for kind in kinds]
    nodes["stop"] = [kind.stop_s * SECOND_US for kind in kinds]
    # A run time holds only on nodes like the logged ones. Without names, the ledger's pools do.
    keys = [kind.likeness if named else by_gpus and kind.gpus > 0 for kind in kinds]
    nodes["kind"] = np.unique(keys, return_inverse=True)[1]
    return nodes


def _families(
    tasks: Records, logged: Records, counts: Ints, nodes: Records, wants_gpus: Flags
) -> tuple[Records, Flags, Ints]:
    """A job may use the nodes of its own kinds on which its queue was seen to run.

    Returns the families, the groups of nodes that each may use, and a typical one of those nodes.
    """
    named, queue = counts > 0, tasks["queue"].astype(np.int64) + 1
    seen = np.zeros((len(nodes), queue.max() + 1), bool)
    seen[logged["node"], np.repeat(queue, counts)] = True
    if seen.any(axis=0).sum() == 1:
        seen[:] = seen.any(axis=0)
    bit = 1 << nodes["kind"].astype(np.int64) % 62
    traits = np.column_stack([nodes["kind"], nodes["gpus"] > 0, np.packbits(seen, axis=1)])
    _, first, nodes["group"] = np.unique(traits, axis=0, return_index=True, return_inverse=True)

    kinds = np.zeros(len(tasks), np.int64)
    kinds[named] = np.bitwise_or.reduceat(bit[logged["node"]], tasks["seat"][named])
    # A job that never started would have used what its queue's others did.
    of_queue = np.zeros(seen.shape[1], np.int64)
    np.bitwise_or.at(of_queue, queue, kinds)
    kinds = np.where(tasks["ghost"], of_queue[queue], kinds)
    sets, which = np.unique(kinds, return_inverse=True)
    keys = np.where(kinds > 0, queue, wants_gpus) * len(sets) + which
    keys, tasks["family"] = np.unique(keys, return_inverse=True)
    of_kinds, other = sets[keys % len(sets)][:, None], keys // len(sets)
    has_gpus = nodes["gpus"][first] > 0
    alike = has_gpus == (other == 1)[:, None]
    if len(np.unique(nodes["kind"])) == 1 or has_gpus.all() or not has_gpus.any():
        alike[:] = True
    ran_there = seen[first].T[other.clip(max=seen.shape[1] - 1)] & (of_kinds & bit[first] > 0)
    eligible = np.where(of_kinds > 0, ran_there, alike)

    family, group = np.nonzero(eligible)
    zone = _zones(family, group, eligible.shape)
    nodes["zone"] = zone[nodes["group"]]
    families = np.zeros(len(keys), k.FAMILY)
    families["zone"][family] = zone[group]
    np.bitwise_or.at(families["mask"], family, 1 << group % 63)
    # The commonest size in the largest group.
    _, size_of, alike_nodes = np.unique(
        nodes[["group", "cpus"]], return_inverse=True, return_counts=True
    )
    order = np.lexsort((-alike_nodes[size_of], nodes["group"]))
    usual = order[np.searchsorted(nodes["group"][order], np.arange(len(first)))]
    typical = usual[(eligible * np.bincount(nodes["group"])).argmax(axis=1)]
    families["kind"] = nodes["kind"][typical]
    return families, eligible, typical


def _zones(family: Ints, group: Ints, counts: tuple[int, ...]) -> Ints:
    """A number for each group, shared by all that some family's jobs link."""
    zone = np.arange(counts[1])
    while True:
        least = np.full(counts[0], counts[1])
        np.minimum.at(least, family, zone[group])
        if (zone[group] == least[family]).all():
            return np.unique(zone, return_inverse=True)[1]
        np.minimum.at(zone, group, least[family])


def _cut(tasks: Records, rows: pa.Table, counts: Ints, nodes: Records, example: Ints) -> None:
    """Cut each job into a piece for each node. With no node count, it fills nodes in turn."""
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
    tasks["last"] = np.where(in_turn, size - width + 1, 1)
    tasks["cpus"] = np.where(whole, -1, all_cpus * part)
    tasks["memory"], tasks["gpus"] = all_memory * part, all_gpus * part
    least = least_of_kind(nodes["cpus"], nodes["kind"])
    tasks["need"] = np.where(whole, width * least[example], all_cpus)


def _places(tasks: Records, scale: Floats, nodes: Records, eligible: Flags) -> Ints:
    """How many of the nodes that a job may use can hold its largest piece."""
    sizes, size_of = np.unique(nodes[["cpus", "memory", "gpus"]], return_inverse=True)
    needs = {name: tasks[name] * scale - k.SLACK for name in ("cpus", "memory", "gpus")}
    places = np.zeros(len(tasks), np.int64)
    for i, size in enumerate(sizes):
        count = eligible @ np.bincount(nodes["group"][size_of == i], minlength=eligible.shape[1])
        fits = np.logical_and.reduce([need <= size[name] for name, need in needs.items()])
        places += fits * count[tasks["family"]]
    return places
