"""The memory of nodes for which none is given, as far as the log shows it.

Jobs often leave CPUs free because their node's memory is taken. If a replay took that memory to be
endless, it would stack jobs that the scheduler had to keep apart.
"""

from collections.abc import Iterator

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.simulation.kernel import records as k
from wattback.simulation.shapes import UNKNOWN_MEMORY
from wattback.simulation.use import LEAST_GB_A_CORE
from wattback.simulation.workload import Workload

# A judgement: with fewer jobs that started beside another, the log says too little of what fits.
_ENOUGH_SHARED_STARTS = 20


def room_gb(workload: Workload) -> Floats:
    """Return the memory that the jobs on each node may ask for together.

    It holds any one job that may use the node and may lack logged nodes, or that job might never
    run.
    """
    nodes, tasks, shown_gb = workload.nodes, workload.tasks, _shown_gb(workload)
    if np.isnan(shown_gb).all():
        return np.asarray(nodes["memory"])
    lacks_nodes = (workload.column("first_logged") < 0) | bool(workload.taken_out)
    owner, part_gb = _parts(
        workload, np.flatnonzero(lacks_nodes & ~workload.column("never_started"))
    )
    of_family = np.zeros(len(workload.eligible))
    np.maximum.at(of_family, tasks["family"][owner], part_gb)
    largest_gb = (workload.eligible * of_family[:, None]).max(axis=0)[nodes["group"]]
    return np.where(np.isnan(shown_gb), nodes["memory"], np.maximum(shown_gb, largest_gb))


def assumptions(workload: Workload) -> Iterator[str]:
    """Yield what is assumed of the nodes' memory, where jobs are moved onto fewer nodes."""
    is_unknown, shown_gb = workload.nodes["memory"] == UNKNOWN_MEMORY, _shown_gb(workload)
    if not workload.column("total_memory").any():
        yield "The log has no requests for memory, so jobs are taken to fit wherever their CPUs do."
        return
    if len(sizes_gb := shown_gb[~np.isnan(shown_gb)]):
        sizes = " to ".join(dict.fromkeys(f"{gb:,.0f}" for gb in (sizes_gb.min(), sizes_gb.max())))
        yield (
            f"A node with no memory_gb in cluster.toml is taken to have {sizes} GB: the most that "
            f"the log shows on it, or on a typical one like it, and at least "
            f"{LEAST_GB_A_CORE:g} GB a core."
        )
    if (is_unknown & np.isnan(shown_gb)).any():
        yield (
            "The log does not show how much memory some nodes have, so any jobs may share one. "
            "Give memory_gb in cluster.toml, or the saving may be too high."
        )


def _shown_gb(workload: Workload) -> Floats:
    """Return the most memory that each node held, or that the median node like it did.

    It is NaN where the node's memory is given, or the log says too little.
    """
    if _shown_gb not in workload.derived:
        as_logged = workload.as_it_ran.changed if workload.as_it_ran else workload
        workload.derived[_shown_gb] = _most_held_gb(as_logged)
    found: Floats = workload.derived[_shown_gb]
    return found


def _most_held_gb(workload: Workload) -> Floats:
    nodes, tasks = workload.nodes, workload.tasks
    is_unknown = nodes["memory"] == UNKNOWN_MEMORY
    if not (workload.named and is_unknown.any() and workload.column("total_memory").any()):
        return np.full(len(nodes), np.nan)
    rows = np.flatnonzero((tasks["first_logged"] >= 0) & (tasks["end"] > tasks["start"]))
    owner, part_gb = _parts(workload, rows)
    node = workload.logged["node"][tasks["first_logged"][owner] + _places(tasks, rows)]
    asks = part_gb > 0
    owner, node, part_gb = owner[asks], node[asks], part_gb[asks]
    # Ends come before starts at one instant, and each node's changes add up to nothing.
    node, step = np.tile(node, 2), np.repeat([-1, 1], len(owner))
    order = np.lexsort((np.append(tasks["end"][owner], tasks["start"][owner]), node))
    node, step, held_gb = node[order], step[order], (step * np.tile(part_gb, 2))[order].cumsum()

    sort = np.unique(nodes[["group", "cpus", "memory"]], return_inverse=True)[1]
    shared_starts = np.bincount(sort[node], (step > 0) & (step.cumsum() > 1), sort.max() + 1)
    most_gb, shown_gb = np.zeros(len(nodes)), np.full(len(nodes), np.nan)
    np.maximum.at(most_gb, node, held_gb)
    for each in np.flatnonzero(shared_starts >= _ENOUGH_SHARED_STARTS):
        alike = sort == each
        shown_gb[alike] = most_gb[alike].clip(np.median(most_gb[alike & (most_gb > 0)]))
    cores = nodes["cpus"] / [each.kind.threads_per_core for each in workload.members]
    return np.where(is_unknown, np.maximum(shown_gb, LEAST_GB_A_CORE * cores), np.nan)


def _places(tasks: Records, rows: Ints) -> Ints:
    """Return each part's place among those of its task."""
    widths = tasks["width"][rows].astype(np.int64)
    return np.asarray(np.arange(widths.sum()) - np.repeat(widths.cumsum() - widths, widths))


def _parts(workload: Workload, rows: Ints) -> tuple[Ints, Floats]:
    """Return the task and the memory of each part of these tasks."""
    tasks = workload.tasks
    owner = np.repeat(rows, tasks["width"][rows])
    part_gb, first = tasks["memory"][owner].astype(float), tasks["first_part"][owner]
    is_uneven = first != k.NONE
    part_gb[is_uneven] = workload.parts["memory"][(first + _places(tasks, rows))[is_uneven]]
    return owner, part_gb
