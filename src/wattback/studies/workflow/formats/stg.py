"""The Standard Task Graph format: a count, then `id time count predecessors…` for each task.

With communication costs, each predecessor has a line of its own: `id cost`. Times are seconds.
"""

import math
from collections.abc import Iterator

from wattback.core.errors import InputError
from wattback.readers.source import Source
from wattback.studies.workflow.graph import (
    DEFAULT_BYTES_PER_S,
    Edge,
    Graph,
    Task,
    assemble,
    check_size,
    quoted,
)

_SHAPE = "A task is its id, its run time, its number of predecessors and their ids"


def read(source: Source) -> Graph:
    """Return the graph in an STG file, without its dummy tasks. Raises `InputError`."""
    name, rows = source.name, _rows(source)
    line, head = next(rows, (1, []))
    if len(head) != 1:
        raise InputError(f"{name}, line {line}: an STG file begins with its number of tasks alone.")
    tasks: list[Task] = []
    edges: list[Edge] = []
    costs: dict[str, dict[str, float | None]] = {}
    for line, row in rows:
        if len(row) < 3:
            raise InputError(f"{name}, line {line}: a field is missing. {_SHAPE}.")
        task, listed = Task(_id(row[0]), row[1], line), row[3:]
        while len(row) == 3 and len(listed) < row[2] and len(pair := next(rows, (0, []))[1]) == 2:
            listed.append(pair[0])
            costs.setdefault(_id(pair[0]), {})[task.id] = pair[1] * DEFAULT_BYTES_PER_S
            task.inputs.add(task.id)
        if len(listed) != row[2]:
            raise InputError(
                f"{name}, line {line}: task {task.id} should have {row[2]:g} predecessors, and "
                f"lists {len(listed)}. {_SHAPE}."
            )
        tasks.append(task)
        edges += ((_id(parent), task.id, line) for parent in listed)
        check_size(name, len(tasks), len(edges))
    # The published files leave their two dummy tasks out of the count, and some copies do not.
    if len(tasks) - head[0] not in {0, 2}:
        raise InputError(
            f"{name}: it should hold {head[0]:g} tasks, or two more with the dummies, and holds "
            f"{len(tasks):,}. Is it cut short?"
        )
    for task in tasks:
        task.outputs = costs.get(task.id, {})
    return assemble(name, *_without_dummies(tasks, edges), "a time")


def _without_dummies(tasks: list[Task], edges: list[Edge]) -> tuple[list[Task], list[Edge]]:
    """Return the tasks and edges without the entry and the exit, which stand for no work."""
    if len(tasks) < 3:
        return tasks, edges
    known, dummies = {task.id for task in tasks}, set()
    if len(known) == len(tasks) and all(edge[0] in known for edge in edges):
        for task, end in ((tasks[0], 1), (tasks[-1], 0)):
            if not task.run_s and all(edge[end] != task.id for edge in edges):
                dummies.add(task.id)
    return (
        [task for task in tasks if task.id not in dummies],
        [edge for edge in edges if dummies.isdisjoint(edge[:2])],
    )


def _id(number: float) -> str:
    return f"{number:.15g}"


def _rows(source: Source) -> Iterator[tuple[int, list[float]]]:
    """Yield the number and the values of each line that is not blank or a comment."""
    for line, text in source.lines():
        if words := text.partition("#")[0].split():
            yield line, [_number(word, source, line) for word in words]


def _number(word: str, source: Source, line: int) -> float:
    try:
        if 0 <= (number := float(word)) < math.inf:
            return number
    except ValueError:
        pass
    raise InputError(
        f"{source.name}, line {line}: {quoted(word)} is no number from zero up. An STG file holds "
        "numbers like 12 or 1.5 between spaces, and comments after #."
    )
