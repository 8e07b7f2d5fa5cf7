"""Reads one column of texts as times, durations or numbers, and finds those that are none."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.arrays import Flags
from wattback.core.database import Connection, fetch_on, literal
from wattback.core.units import DAY_US, SECOND_US
from wattback.readers.tables import quick
from wattback.readers.tables.columns import MISSING, Column
from wattback.readers.tables.spelling import Spelling, last_plausible_us, plausible


class Read(NamedTuple):
    """A column's `values`, with times in UTC microseconds, and the rows that were `unreadable`.

    `spelt` is the column as `Spelling` needs it, to tell whether times have a zone.
    """

    values: pa.ChunkedArray
    unreadable: Flags
    spelt: pa.ChunkedArray


def read(texts: pa.ChunkedArray, column: Column, spelling: Spelling, db: Connection) -> Read:
    """Read a column the quick way if all of it is spelt as usual, and else the careful way."""
    all_readable = np.zeros(len(texts), bool)
    if column.kind == "text":
        return Read(quick.without_empty(texts), all_readable, texts)
    spelt = quick.converted(texts, column)
    if spelt is None:
        return _read_carefully(texts, column, spelling, db)
    if column.kind == "number":
        return Read(spelt, all_readable, spelt)
    times_us = pc.multiply(spelt.cast(pa.int64()), SECOND_US)
    first_us, last_us = (edge.as_py() for edge in pc.min_max(times_us).values())
    # Near the edges of what is plausible, the zone decides.
    if first_us < DAY_US or last_us > last_plausible_us(column) - DAY_US:
        return _read_carefully(texts, column, spelling, db)
    if pa.types.is_timestamp(spelt.type) and spelling.timezone != "UTC":
        times_us = _in_utc(times_us, spelling, db)
    return Read(times_us, all_readable, spelt)


def _read_carefully(
    texts: pa.ChunkedArray, column: Column, spelling: Spelling, db: Connection
) -> Read:
    """Read each distinct text once, in SQL that knows every spelling."""
    coded = texts.combine_chunks().dictionary_encode()
    good = plausible(column, "value")
    # OFFSET 0 keeps the value's expression from being copied to each place where it is used.
    distinct = fetch_on(
        db,
        pa.table({"text": coded.dictionary}),
        f"""SELECT CASE WHEN {good} THEN value END AS value,
                   CASE WHEN {good} THEN false
                        ELSE NOT list_contains({literal(MISSING)}, lower(text)) END AS unreadable
            FROM (SELECT text, {spelling.read(column, "text")} AS value FROM block OFFSET 0)""",
    )
    rows = distinct.take(coded.indices)
    unreadable = rows["unreadable"].fill_null(False).to_numpy()
    return Read(rows["value"], unreadable, pa.chunked_array([coded.dictionary]))


def _in_utc(local_us: pa.ChunkedArray, spelling: Spelling, db: Connection) -> pa.ChunkedArray:
    """Return a clock's readings in UTC. Clocks change on the minute, so each is looked up once."""
    minutes = pc.divide(local_us, 60 * SECOND_US).combine_chunks().dictionary_encode()
    minute_us = f"minute * {60 * SECOND_US}"
    offsets = fetch_on(
        db,
        pa.table({"minute": minutes.dictionary}),
        f"SELECT {spelling.local_us(f'make_timestamp({minute_us})')} - {minute_us} FROM block",
    )
    return pc.add(local_us, offsets[0].take(minutes.indices))
