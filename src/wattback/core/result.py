"""What the commands' results share: a brief repr, and a form that JSON can hold."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from datetime import date
from typing import Any

from wattback.core.text import counted

_LINE_WIDTH = 100


@dataclass(frozen=True, repr=False)
class Result:
    """The base of what a command returns.

    Declare a subclass with `@dataclass(frozen=True, repr=False)`, so that it keeps this repr.
    """

    def __repr__(self) -> str:
        """Return a short line for each field that has a value, and then each warning in full."""
        lines = [f"<{type(self).__name__}"]
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None and field.name not in ("warnings", "version"):
                width = 2 * _LINE_WIDTH if is_dataclass(value) else _LINE_WIDTH
                lines.append(textwrap.shorten(f"{field.name}={_summary(value)}", width))
        lines += (f"warning: {text}" for text in getattr(self, "warnings", ()))
        return "\n  ".join(lines) + ">"

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints, without the fields marked `repr=False`."""
        return {f.name: plain(getattr(self, f.name)) for f in fields(self) if f.repr}


def plain(value: Any) -> Any:
    """Return a value as the lists, dictionaries, numbers and text that JSON can hold."""
    if isinstance(value, Result):
        return value.to_dict()
    if is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.isoformat() if isinstance(value, date) else value


def _summary(value: Any, nested: bool = False) -> str:
    """Return a value in short: a mapping's keys, a tuple's length, or one level of a record."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(map(str, value)) + "}"
    if isinstance(value, tuple):
        return f"({counted(len(value), 'item')})"
    if not is_dataclass(value):
        return repr(value) if isinstance(value, str) else str(value)
    if nested or isinstance(value, Result):
        return f"{type(value).__name__}(...)"
    parts = (f"{f.name}={_summary(getattr(value, f.name), nested=True)}" for f in fields(value))
    return f"{type(value).__name__}({', '.join(parts)})"
