"""Logs with one record a line, fed to SQL in batches that span many small files."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core import limits, progress
from wattback.core.database import run_on
from wattback.core.errors import InputError
from wattback.readers.intake import Intake
from wattback.readers.source import Source
from wattback.readers.tables.rows import lines_of

_BATCH_BYTES = 16 << 20
# A query's select list starts with this. `is_valid` is whether the line could be read.
LINE_COLUMNS = "file, line, unfinished, CASE WHEN NOT is_valid THEN left(text, 120) END AS odd"
LAST_S = 7_258_118_400  # the year 2200
Blocks = Callable[[Source], Iterator[tuple[int, bytes]]]


def first_lines(source: Source, comment: str = "#", count: int = 20) -> list[str]:
    """Return the first lines that are neither blank nor comments."""
    lines = map(str.strip, source.head.split("\n"))
    return list(islice((line for line in lines if line and not line.startswith(comment)), count))


def load(
    sources: Sequence[Source],
    intake: Intake,
    table: str,
    query: str,
    form: str,
    comment: str = "#",
    blocks: Blocks = Source.blocks,
) -> None:
    """Create `table` from a query of `block(file, line, text, unfinished)`.

    The query's select list starts with LINE_COLUMNS. A line that is not `is_valid` is rejected as
    not being of this `form`. If it also lacks its line break, the file is refused as truncated.
    `blocks` may rewrite a file's text first.
    """
    intake.db.execute(f"DROP TABLE IF EXISTS {table}")
    run_on(intake.db, _rows("", 1, b"", comment), f"CREATE TABLE {table} AS {query}")
    for batch in _batches(sources, intake, comment, blocks):
        run_on(intake.db, batch, f"INSERT INTO {table} {query}")
    cut = f"SELECT file, line FROM {table} WHERE unfinished AND odd NOTNULL LIMIT 1"
    for file, line in intake.db.execute(cut).fetchall():
        raise InputError(
            f"{file}, line {line}: the file is truncated: it ends in the middle of a "
            "record. Copy or export it again, or delete that line."
        )
    intake.reject(table, f"it is not {form}", "odd NOTNULL", "odd")


def _batches(
    sources: Sequence[Source], intake: Intake, comment: str, blocks: Blocks
) -> Iterator[pa.Table]:
    """Yield the files' lines in tables of about `_BATCH_BYTES`, and count them."""
    batch: list[pa.Table] = []
    size = 0
    for source in sources:
        for first, data in blocks(source):
            rows = _rows(source.name, first, data, comment)
            too_long = rows.filter(pc.greater(pc.binary_length(rows["text"]), limits.LINE_BYTES))
            if len(too_long):
                raise source.too_long(too_long["line"][0].as_py())
            intake.rows[source.name] += len(rows)
            batch.append(rows)
            size += len(data)
            if size >= _BATCH_BYTES:
                progress.tell(f"Reading {source.name}: {intake.rows.total():,} rows")
                yield pa.concat_tables(batch)
                batch, size = [], 0
    if batch:
        yield pa.concat_tables(batch)


def _rows(name: str, first: int, data: bytes, comment: str) -> pa.Table:
    """Return a block's trimmed lines, without blank ones and comments."""
    # The added line break ends an unfinished last line, or else makes a blank one.
    text = pc.utf8_trim(lines_of(data + b"\n"), " \t\r\n\0\x1a\xa0")
    numbers = np.arange(first, first + len(text))
    rows = pa.table(
        {
            "file": pa.repeat(name, len(text)),
            "line": numbers,
            "text": text,
            "unfinished": numbers == numbers[-1],
        }
    )
    return rows.filter(pc.and_not(pc.not_equal(text, ""), pc.starts_with(text, comment)))
