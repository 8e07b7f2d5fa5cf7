"""Turns the levers' settings into options of the command line."""

from typing import Annotated, Any, get_args

from pydantic.fields import FieldInfo
from typer import Option

from wattback.cli.options import Group
from wattback.levers.options import Metavar, flag_of
from wattback.levers.registry import levers

_METAVARS = {bool: None, int: "N", float: "NUMBER"}


def lever_options() -> Group:
    """Return an option for each setting of each installed lever."""
    fields = (item for lever in levers() for item in lever.options.model_fields.items())
    return {name: (_annotation(name, field), field.default) for name, field in fields}


def _annotation(name: str, field: FieldInfo) -> Any:
    """Return an option's type. A value with a Metavar stays text, for its lever to parse."""
    metavar = next((each.word for each in field.metadata if isinstance(each, Metavar)), None)
    types = (field.annotation, *get_args(field.annotation))
    kind: Any = next((each for each in _METAVARS if each in types and not metavar), str)
    word = metavar or _METAVARS.get(kind, "TEXT")
    return Annotated[kind | None, Option(flag_of(name), metavar=word, help=field.description)]
