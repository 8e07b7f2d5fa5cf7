"""WfCommons' WfFormat: version 1.5, and the single list of tasks of 1.0 to 1.4."""

from collections.abc import Iterator
from typing import Annotated, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from wattback.core.errors import InputError
from wattback.readers import json_items
from wattback.readers.source import Source
from wattback.studies.workflow.graph import Edge, Graph, Task, assemble, check_size, quoted


class _Item(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


class _File(_Item):
    id: Annotated[str, Field(validation_alias=AliasChoices("id", "name"))]
    size: Annotated[float | None, Field(validation_alias=AliasChoices("sizeInBytes", "size"))] = (
        None
    )
    link: str = ""


class _Execution(_Item):
    id: Annotated[str, Field(validation_alias=AliasChoices("id", "name"))]
    run_s: Annotated[
        float | None, Field(validation_alias=AliasChoices("runtimeInSeconds", "runtime"))
    ] = None


class _Task(_Execution):
    name: str | None = None
    parents: tuple[str, ...] = ()
    children: tuple[str, ...] = ()
    inputs: Annotated[tuple[str, ...], Field(alias="inputFiles")] = ()
    outputs: Annotated[tuple[str, ...], Field(alias="outputFiles")] = ()
    files: tuple[_File, ...] = ()


Item = TypeVar("Item", bound=_Item)


def read(source: Source) -> Graph:
    """Return the graph in a WfFormat instance of any version. Raises `InputError`."""
    tasks, edges = _tasks(source, "specification.tasks", by_name=False)
    if not tasks:
        for key in ("tasks", "jobs"):
            tasks, edges = _tasks(source, key, by_name=True)
            if tasks:
                return assemble(source.name, tasks, edges, "a runtimeInSeconds")
        raise InputError(
            f"{source.name}: this JSON has no tasks in workflow.specification.tasks. Give a "
            "WfFormat instance."
        )
    sizes = {file.id: file.size for file in _items(source, "specification.files", _File)}
    times: dict[str, float | None] = {}
    for run in _items(source, "execution.tasks", _Execution):
        if run.id in times and times[run.id] != run.run_s:
            raise InputError(f"{source.name}: task {quoted(run.id)} has two run times. Keep one.")
        times[run.id] = run.run_s
    if unknown := times.keys() - {task.id for task in tasks}:
        raise InputError(
            f"{source.name}: workflow.execution has the unknown task {quoted(min(unknown))}. "
            "Add it to workflow.specification, or remove it."
        )
    for task in tasks:
        task.run_s = times.get(task.id, task.run_s)
        task.outputs = {file: sizes.get(file) for file in task.outputs}
    return assemble(source.name, tasks, edges, "a runtimeInSeconds in workflow.execution.tasks")


def _tasks(source: Source, key: str, by_name: bool) -> tuple[list[Task], list[Edge]]:
    """Return the tasks and dependencies listed under a key.

    Before version 1.5, tasks refer to one another by name, and each lists its own files.
    """
    tasks: list[Task] = []
    edges: list[Edge] = []
    for item in _items(source, key, _Task):
        name = item.name if by_name and item.name else item.id
        task = Task(name, item.run_s, None, set(item.inputs), dict.fromkeys(item.outputs))
        task.inputs.update(file.id for file in item.files if file.link.lower() == "input")
        task.outputs.update((f.id, f.size) for f in item.files if f.link.lower() == "output")
        tasks.append(task)
        edges += ((parent, name, None) for parent in item.parents)
        edges += ((name, child, None) for child in item.children)
        check_size(source.name, len(tasks), len(edges) // 2)  # both ends list an edge
    return tasks, edges


def _items(source: Source, key: str, model: type[Item]) -> Iterator[Item]:
    """Yield the checked items of one list in the file, without loading the whole file."""
    for number, item in enumerate(json_items.items(source, f"workflow.{key}"), 1):
        try:
            yield model.model_validate(item)
        except ValidationError as error:
            first = error.errors()[0]
            named = (
                f" ({quoted(str(item['id']))})" if isinstance(item, dict) and "id" in item else ""
            )
            where = ", ".join([f"workflow.{key}, item {number}{named}", *map(str, first["loc"])])
            raise InputError(f"{source.name}: {where}: {first['msg']}.") from None
