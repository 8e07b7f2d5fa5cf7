"""Vector packing's .vbp: dimensions; capacities; item types; each type's sizes and its count."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.arrays import Floats, Ints
from wattback.core.errors import InputError
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables.rows import lines_of

MAX_ITEMS, MAX_DIMENSIONS, MAX_NUMBERS = 200_000, 1_000, 10_000_000
_MAX_CAPACITY = 1e9


def recognise(source: Source, options: ReadOptions) -> bool:
    """Return whether the file is named `.vbp`, or its first numbers are laid out as one's are."""
    if ".vbp" in (suffix.lower() for suffix in source.path.suffixes):
        return True
    shape = re.match(r"\s*(\d{1,4})\s*\n([\d \t.]+)\n\s*\d+\s*\n[-\d\s.]*$", source.head[:20_000])
    return bool(shape and len(shape[2].split()) == int(shape[1]))


def read(source: Source, intake: Intake) -> tuple[Floats, Floats, Ints]:
    """Return the capacities, and each item type's sizes and count. Any bad number is refused."""
    values, lines = _numbers(source)

    def refuse(at: int, fault: str) -> InputError:
        return InputError(f"{source.name}, line {lines[min(at, len(lines) - 1)]}: {fault}.")

    if not 1 <= values[0] <= MAX_DIMENSIONS or values[0] % 1:
        raise refuse(0, f"give the number of dimensions first, from 1 to {MAX_DIMENSIONS:,}")
    dimensions = int(values[0])
    capacity, first = values[1 : dimensions + 1], dimensions + 2
    if len(values) < first or not ((capacity > 0) & (capacity <= _MAX_CAPACITY)).all():
        raise refuse(1, f"give {dimensions} capacities, above 0 and up to 1e9, then the item types")
    types = values[first - 1]
    if types < 1 or types * (dimensions + 1) != len(values) - first:
        raise refuse(
            first - 1,
            f"{types:g} item types of {dimensions} sizes and a count each need "
            f"{types * (dimensions + 1):,.0f} numbers, and {len(values) - first:,} follow",
        )
    rows = values[first:].reshape(-1, dimensions + 1)
    size, count = rows[:, :-1], rows[:, -1]
    for odd, fault in (
        ((rows < 0).any(1), "has a negative size or count"),
        (count % 1 > 0, "has a count that is not whole"),
        ((size > capacity).any(1) & (count > 0), "fits no bin: a size is above the capacity"),
    ):
        if odd.any():
            row = int(odd.argmax())
            raise refuse(first + row * (dimensions + 1), f"item {row + 1} {fault}")
    if not 1 <= count.sum() <= min(MAX_ITEMS, MAX_NUMBERS / dimensions):
        raise refuse(
            first - 1,
            f"it has {count.sum():,.0f} items. The limits are 1 to {MAX_ITEMS:,} items, and "
            f"{MAX_NUMBERS:,} sizes",
        )
    intake.rows[source.name] = len(rows)
    return capacity, size[count > 0], count[count > 0].astype(np.int64)


def _numbers(source: Source) -> tuple[Floats, Ints]:
    """Return every number in the file, and the line of each."""
    values, lines = [np.empty(0)], [np.empty(0, np.int64)]
    for first, data in source.blocks():
        split = pc.utf8_split_whitespace(lines_of(data + b"\n"))
        given = pc.not_equal(split.flatten(), "")
        words = split.flatten().filter(given)
        lines.append(first + pc.list_parent_indices(split).filter(given).to_numpy())
        odd = pc.index(pc.match_substring_regex(words, r"^[-+]?\d{1,18}(\.\d*)?$"), False).as_py()
        if odd >= 0:
            raise InputError(
                f"{source.name}, line {lines[-1][odd]}: {words[odd].as_py()[:40]!r} is not a "
                "number. A .vbp file holds only numbers, with blanks between them."
            )
        values.append(words.cast(pa.float64()).to_numpy())
        if sum(map(len, values)) > 2 * MAX_NUMBERS:
            raise InputError(f"{source.name}: over {MAX_NUMBERS:,} sizes, which is the limit.")
    if not sum(map(len, values)):
        raise InputError(f"{source.name}: the file is empty. Did the export fail?")
    return np.concatenate(values), np.concatenate(lines)
