"""Finds the levers: the folders beside this file, and those of other packages."""

import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

from wattback.levers.lever import Lever
from wattback.levers.options import RESERVED

GROUP = "wattback.levers"
_KIND = re.compile(r"[a-z][a-z0-9_]*")


class Registry(NamedTuple):
    """The levers in the order of the search, and a warning for each that could not be loaded."""

    levers: tuple[Lever, ...]
    warnings: tuple[str, ...]


def levers() -> tuple[Lever, ...]:
    """Return every lever, in the order in which `advise` last tries each."""
    return registry().levers


def lever_of(kind: str) -> Lever | None:
    """Return the lever of this kind, if one is installed."""
    return next((lever for lever in levers() if lever.kind == kind), None)


@cache
def registry() -> Registry:
    """Return our own levers and the installed ones. A broken one stops no other."""
    found, warnings = list(_built_in()), []
    for point in sorted(entry_points(group=GROUP), key=lambda each: each.name):
        try:
            found.append(_checked(point.load(), found))
        except Exception as error:  # another package's code may raise anything
            cause = f"{type(error).__name__}: {error}"
            warnings.append(f"The lever plug-in {point.name} was left out. {cause}.")
    return Registry(tuple(sorted(found, key=lambda each: max(each.search_order))), tuple(warnings))


def _built_in() -> Iterator[Lever]:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.ispkg:
            yield import_module(f"{__package__}.{module.name}").LEVER


def _checked(lever: Any, others: list[Lever]) -> Lever:
    if not isinstance(lever, Lever):
        raise TypeError("its entry point must name an instance of wattback.levers.Lever")
    if not _KIND.fullmatch(lever.kind) or not lever.title or not lever.search_order:
        raise ValueError("it needs a `kind` in lower case, a `title` and a `search_order`")
    for name, field in lever.options.model_fields.items():
        if field.is_required() or field.default_factory:
            raise ValueError(f"its option {name} needs a plain default")
    if taken := RESERVED.intersection(lever.options.model_fields):
        raise ValueError(f"`replay` has the option {min(taken)} already")
    for other in others:
        if lever.kind == other.kind:
            raise ValueError(f"another lever has the kind {lever.kind}")
        if shared := lever.options.model_fields.keys() & other.options.model_fields.keys():
            raise ValueError(f"the lever {other.kind} has the option {min(shared)} already")
    return lever
