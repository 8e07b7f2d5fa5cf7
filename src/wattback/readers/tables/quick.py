"""Converts columns whose every value is spelt the usual way, far faster than SQL can."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.readers.tables.columns import Column

_BLANKS = " \t\0"
_MISSING = ("", "Unknown", "None", "UNLIMITED", "Partition_Limit")


def trimmed(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the texts without surrounding blanks. A column that has none is not copied."""
    texts = (np.frombuffer(chunk.buffers()[-1] or b"", np.uint8) for chunk in values.chunks)
    has_no_blanks = values.type == pa.string() and all(
        text.min(initial=255) > ord(" ") for text in texts
    )
    return values if has_no_blanks else pc.ascii_trim(values, _BLANKS)


def without_empty(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the texts with nulls for the empty ones. A column that has none is not copied."""
    if _length_range(values)[0] != 0:
        return values
    return pc.if_else(pc.equal(values, ""), None, values)


def converted(values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | None:
    """Return whole numbers as floats, ISO times as local timestamps, or epoch seconds as integers.

    Returns None if any value is spelt another way, so that SQL must read the column.
    """
    if column.kind not in {"number", "time"}:
        return None
    if (found := _all_converted(values, column)) is not None:
        return found
    missing = pc.is_in(values, pa.array(_MISSING))
    if not pc.any(missing).as_py():
        return None
    return _all_converted(pc.if_else(missing, None, values), column)


def _all_converted(values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | None:
    shortest, longest = _length_range(values)
    try:
        if column.kind == "time" and shortest == longest == len("2026-09-01T00:00:00"):
            return values.cast(pa.timestamp("s"))
        if not longest or longest > 18 or not pc.all(pc.ascii_is_decimal(values)).as_py():
            return None
        if column.kind == "number":
            return values.cast(pa.int64()).cast(pa.float64(), safe=False)
        return values.cast(pa.int64()) if shortest == longest == 10 else None
    except pa.ArrowInvalid:
        return None


def _length_range(values: pa.ChunkedArray) -> tuple[int | None, int | None]:
    lengths = pc.min_max(pc.binary_length(values))
    return lengths["min"].as_py(), lengths["max"].as_py()
