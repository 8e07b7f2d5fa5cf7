"""How a reader describes the columns that it knows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal

Kind = Literal["text", "time", "duration", "number", "float"]

# Spellings of "no value", in lower case.
MISSING = (
    *("", "-", "n/a", "na", "nan", "nat", "null", "(null)", "none", "unknown"),
    *("unlimited", "infinite", "partition_limit", "invalid"),
)
FLOAT = r"(?:-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)?"
_SHAPES: Mapping[Kind, str] = {
    "text": r".*",
    "time": r"\d+(\.\d+)?|[\dA-Za-z][\w ,./:+-]*[ ./:-]\d[\w :+.-]*",
    "duration": r"(\d+-)?\d+(:\d+){1,2}(\.\d+)?",
    "number": r"[-+]?[\d.,]+([eE][-+]?\d+|[KMGTP])?",
    "float": FLOAT,
}


@dataclass(frozen=True)
class Column:
    """A column that a reader knows, under our `name` and its `aliases`.

    A row is rejected if a `vital` value cannot be read. Any other such value is only left out.
    `free_text` may hold separators and line breaks, and `shape` is the pattern of a value: together
    they decide how a broken row is repaired. The kind `float` is a machine-written number, which is
    read the fast way. A column that is not `kept` only helps to recognise and repair.
    """

    name: str
    kind: Kind = "text"
    aliases: tuple[str, ...] = ()
    vital: bool = False
    free_text: bool = False
    shape: str | None = None
    kept: bool = True

    def fits(self, value: str) -> bool:
        """Return whether the text could be a value of this column. A missing value could."""
        value = value.strip()
        if value.lower() in MISSING:
            return True
        if "\n" in value and not self.free_text:
            return False
        return bool(re.fullmatch(self.shape or _SHAPES[self.kind], value, re.DOTALL))


@lru_cache(maxsize=4096)
def key(header: str) -> str:
    """Return a header without case, spaces or punctuation, so that `Job ID` equals `job_id`."""
    return re.sub(r"[\W_]", "", header.lower())


@cache
def vocabulary(columns: tuple[Column, ...]) -> dict[str, Column]:
    """Return the columns by the `key` of each of their names and aliases."""
    return {key(name): column for column in columns for name in (*column.aliases, column.name)}
