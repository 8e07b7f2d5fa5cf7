"""Converts columns whose every value is spelt the usual way, far faster than SQL can."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.readers.tables.columns import Column

_BLANKS = " \t\0"
_NOTHING = ("", "Unknown", "None", "UNLIMITED", "Partition_Limit")


def trimmed(values: pa.ChunkedArray) -> pa.ChunkedArray:
    texts = (np.frombuffer(chunk.buffers()[-1] or b"", np.uint8) for chunk in values.chunks)
    inked = values.type == pa.string() and all(text.min(initial=255) > ord(" ") for text in texts)
    return values if inked else pc.ascii_trim(values, _BLANKS)


def converted(values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | None:
    """Whole numbers as floats, ISO times as local timestamps and epoch seconds as integers.

    None if any value needs a closer look.
    """
    if column.kind not in {"number", "time"}:
        return None
    missing = pc.is_in(values, pa.array(_NOTHING))
    if pc.any(missing).as_py():
        values = pc.if_else(missing, None, values)
    shortest, longest = (length.as_py() for length in pc.min_max(pc.binary_length(values)).values())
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
