"""Turns the levers' settings into options of the command line."""

from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from typer import Option

from wattback.cli.options import Group, under
from wattback.levers.options import Metavar, flag_of
from wattback.levers.registry import levers

_METAVARS = {bool: None, int: "N", float: "NUMBER"}


def lever_options() -> Group:
    """Return an option for each setting of each installed lever, under the lever's title."""
    found: Group = {}
    for lever in levers():
        fields = lever.options.model_fields.items()
        own = {name: (_annotation(name, field), field.default) for name, field in fields}
        found |= under(lever.title, own)
    return found


def _annotation(name: str, field: FieldInfo) -> Any:
    """Return an option's type. A value with a Metavar stays text, for its lever to parse."""
    parts = [*field.metadata, *_parts(field.annotation)]
    metavar = next((each.word for each in parts if isinstance(each, Metavar)), None)
    kind: Any = next((each for each in _METAVARS if each in parts and not metavar), str)
    word = metavar or _METAVARS.get(kind, "TEXT")
    return Annotated[kind | None, Option(flag_of(name), metavar=word, help=field.description)]


def _parts(annotation: Any) -> Iterator[Any]:
    """Yield a type, the members of its unions and their annotations."""
    yield annotation
    if get_origin(annotation) in (Union, UnionType, Annotated):
        for argument in get_args(annotation):
            yield from _parts(argument)
