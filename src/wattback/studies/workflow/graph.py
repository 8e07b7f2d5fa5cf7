"""A task graph, and the checks that every reader's tasks pass to become one."""

import graphlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.errors import InputError
from wattback.core.text import counted

MAX_TASKS, MAX_EDGES = 1_000_000, 5_000_000
LONGEST_S = 1e10
DEFAULT_BYTES_PER_S = 1e9  # the default bandwidth, at which a stated transfer time is a size


@dataclass(frozen=True)
class Graph:
    """A directed acyclic graph of tasks, in topological order. Edges are sorted by `child`."""

    name: str
    ids: Sequence[str]
    run_s: Floats
    parent: Ints  # for each edge, the task that it leaves
    child: Ints  # and the task that it enters
    edge_bytes: Floats
    output_bytes: Floats | None  # for each task; None if the source gives no sizes
    generated: bool = False
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.run_s)

    @property
    def final(self) -> np.ndarray:
        """Return which tasks have no child."""
        return np.asarray(np.bincount(self.parent, minlength=len(self)) == 0)

    def upward_rank_s(self, edge_s: Floats) -> Floats:
        """Return the longest path [s] from each task's start to the graph's end.

            rank(i) = run(i) + the largest of edge(i, j) + rank(j) over i's children j

        This is HEFT's upward rank: Topcuoglu, Hariri and Wu (2002), doi:10.1109/71.993206.
        """
        return _longest_s(self.run_s, self.child[::-1], self.parent[::-1], edge_s[::-1])

    def earliest_finish_s(self, edge_s: Floats) -> Floats:
        """Return the longest path [s] from the graph's start to each task's end."""
        return _longest_s(self.run_s, self.parent, self.child, edge_s)

    def critical_path(self) -> Ints:
        """Return the tasks of the longest chain in order, by run time alone."""
        earliest_finish_s = self.earliest_finish_s(np.zeros(len(self.parent)))
        first = np.searchsorted(self.child, np.arange(len(self) + 1))
        path = [int(earliest_finish_s.argmax())]
        while len(parents := self.parent[first[path[-1]] : first[path[-1] + 1]]):
            path.append(int(parents[earliest_finish_s[parents].argmax()]))
        return np.array(path[::-1])


def _longest_s(run_s: Floats, tails: Ints, heads: Ints, edge_s: Floats) -> Floats:
    """Return the longest path that ends with each task, for edges in topological order."""
    own, longest = run_s.tolist(), run_s.tolist()
    for tail, head, cost in zip(tails.tolist(), heads.tolist(), edge_s.tolist(), strict=True):
        longest[head] = max(longest[head], longest[tail] + cost + own[head])
    return np.array(longest)


@dataclass(slots=True)
class Task:
    """A task as its file gives it. `outputs` are sizes in bytes, by file; None is not known."""

    id: str
    run_s: float | None
    line: int | None = None
    inputs: set[str] = field(default_factory=set)
    outputs: dict[str, float | None] = field(default_factory=dict)


Edge = tuple[str, str, int | None]  # parent, child, line


def location(name: str, line: int | None) -> str:
    """Return a file's name with the line, if that is known, to begin a message."""
    return name if line is None else f"{name}, line {line}"


def quoted(text: str) -> str:
    """Return a user's text in quotes, cut to 60 characters."""
    return repr(text if len(text) <= 60 else text[:59] + "…")


def check_size(name: str, tasks: int, edges: int) -> None:
    """Raise `InputError` if a graph has more tasks or dependencies than the limits."""
    if tasks > MAX_TASKS or edges > MAX_EDGES:
        raise InputError(
            f"{name}: more than {MAX_TASKS:,} tasks or {MAX_EDGES:,} dependencies, which is the "
            "limit. Study a part of the workflow."
        )


def assemble(name: str, tasks: Sequence[Task], edges: Iterable[Edge], time_field: str) -> Graph:
    """Return the graph of a file's tasks and dependencies. Raises `InputError`.

    An edge carries the files that its parent writes and its child reads. `time_field` is how the
    format gives a run time, for the message about a missing one.
    """
    index = _index(name, tasks)
    parents: dict[int, dict[int, None]] = {i: {} for i in range(len(tasks))}
    for parent, child, line in edges:
        if parent not in index or child not in index:
            role, unknown, known = (
                ("parent", parent, child) if parent not in index else ("child", child, parent)
            )
            raise InputError(
                f"{location(name, line)}: task {quoted(known)} has the unknown {role} "
                f"{quoted(unknown)}. Add that task, or remove the dependency."
            )
        parents[index[child]][index[parent]] = None
    try:
        order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        cycle = [tasks[i] for i in error.args[1]]
        chain = " -> ".join(quoted(task.id) for task in cycle[:8])
        if len(cycle) > 8:
            chain += " -> …"
        raise InputError(
            f"{location(name, cycle[0].line)}: these tasks form a cycle: {chain}. Remove one of "
            "those dependencies."
        ) from None
    _check_times(name, tasks, time_field)

    pairs = [(parent, child) for child in order for parent in parents[child]]
    edge_bytes = [
        _known_bytes(tasks[a], tasks[a].outputs.keys() & tasks[b].inputs) for a, b in pairs
    ]
    ends = np.argsort(order)[np.array(pairs, np.int64).reshape(-1, 2)]
    ordered = [tasks[i] for i in order]
    sizes = [size for task in tasks for size in task.outputs.values()]
    unknown_sizes = sum(not _is_size(size) for size in sizes)
    sized = unknown_sizes < len(sizes)
    warning = (
        f"{name}: {counted(unknown_sizes, 'output file')} with no usable size, taken as empty."
    )
    return Graph(
        name,
        [task.id for task in ordered],
        np.array([task.run_s for task in ordered], float),
        ends[:, 0].copy(),
        ends[:, 1].copy(),
        np.array(edge_bytes, float),
        np.array([_known_bytes(task, task.outputs) for task in ordered]) if sized else None,
        warnings=(warning,) if sized and unknown_sizes else (),
    )


def _is_size(size: float | None) -> bool:
    return size is not None and 0 <= size <= LONGEST_S * DEFAULT_BYTES_PER_S


def _known_bytes(task: Task, files: Iterable[str]) -> float:
    sizes = (task.outputs[file] for file in files)
    return math.fsum(size for size in sizes if size and _is_size(size))


def _index(name: str, tasks: Sequence[Task]) -> dict[str, int]:
    if not tasks:
        raise InputError(f"{name}: it holds no tasks. Give a workflow with at least one.")
    index: dict[str, int] = {}
    for i, task in enumerate(tasks):
        if index.setdefault(task.id, i) != i:
            raise InputError(
                f"{location(name, task.line)}: two tasks are named {quoted(task.id)}. Rename one."
            )
    return index


def _check_times(name: str, tasks: Sequence[Task], time_field: str) -> None:
    if missing := [task for task in tasks if task.run_s is None]:
        some = ", ".join(quoted(task.id) for task in missing[:3])
        if len(missing) > 3:
            some += ", …"
        raise InputError(
            f"{location(name, missing[0].line)}: the run time is missing for {len(missing):,} of "
            f"{counted(len(tasks), 'task')}: {some}. Give each task {time_field}."
        )
    for task in tasks:
        if not 0 <= (task.run_s or 0) <= LONGEST_S:
            raise InputError(
                f"{location(name, task.line)}: task {quoted(task.id)} has the run time "
                f"{task.run_s:g}. Give seconds, from 0 to {LONGEST_S:g}."
            )
    if not any(task.run_s for task in tasks):
        raise InputError(f"{name}: every run time is zero. Give each task {time_field}.")
