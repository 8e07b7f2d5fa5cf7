"""A result as a prompt or a notebook shows it: a line for each field, and its warnings in full."""

import textwrap
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from typing import Any

_WIDTH = 100


def brief(result: Any) -> str:
    shown = (f.name for f in fields(result) if f.name not in ("warnings", "version"))
    lines = [
        textwrap.shorten(f"{name}={_short(value)}", _WIDTH * (1 + is_dataclass(value)))
        for name in shown
        if (value := getattr(result, name)) is not None
    ]
    lines += (f"warning: {text}" for text in getattr(result, "warnings", ()))
    return "\n  ".join([f"<{type(result).__name__}", *lines]) + ">"


def _short(value: Any, nested: bool = False) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, Mapping):
        return "{" + ", ".join(map(str, value)) + "}"
    if isinstance(value, tuple):
        return f"({len(value)} item{'s' * (len(value) != 1)})"
    if not is_dataclass(value):
        return repr(value) if isinstance(value, str) else str(value)
    parts = (f"{f.name}={_short(getattr(value, f.name), True)}" for f in fields(value))
    whole = nested or hasattr(value, "warnings")
    return f"{type(value).__name__}({'...' if whole else ', '.join(parts)})"


def plain(value: Any, skip: str = "") -> Any:
    """A result as lists, dictionaries, numbers and text."""
    if is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in fields(value) if f.name != skip}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.isoformat() if isinstance(value, date) else value
