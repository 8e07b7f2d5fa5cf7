"""Sonar's CSV of sacct fields, in which each value is written `Name=value`."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.slurm.sacct import add_jobs
from wattback.readers.slurm.sacct_columns import COLUMNS
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.rows import in_batches, lines_of

_NAMES = [column.name for column in COLUMNS if column.kept]


def recognise(source: Source, _: ReadOptions) -> int:
    """Claim a file that starts with Sonar's version and a JobID."""
    return CERTAIN if re.match(r"\s*v=[\d.]+,JobID=", source.head) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add each line as a row of sacct's, and reject those with no JobID or State."""
    for source in sources:
        blocks = in_batches(_blocks(source), source, intake)
        typed.load_blocks(source, blocks, {n: n for n in _NAMES}, COLUMNS, intake)
        typed.reject(intake, "it has no JobID or State", "JobID IS NULL OR State IS NULL")
        add_jobs(set(_NAMES) - {"Eligible", "CPUTime", "CPUTimeRAW"}, intake)


def _blocks(source: Source) -> Iterator[pa.Table]:
    for first, data in source.blocks():
        lines = pc.ascii_trim_whitespace(lines_of(data + b"\n"))
        blank = pa.nulls(len(lines), pa.string())
        table = pa.table(
            {n: _values(lines, n) if f"{n}=".encode() in data else blank for n in _NAMES}
        )
        # A line with none of our fields must still be seen, to be rejected.
        table = table.set_column(
            _NAMES.index("JobName"), "JobName", pc.coalesce(table["JobName"], "?")
        ).append_column("line", pa.array(np.arange(first, first + len(lines))))
        yield table.filter(pc.not_equal(lines, ""))


def _values(lines: pa.Array, name: str) -> pa.Array:
    """Return the value of the field `name` in each line, whether or not it is quoted."""
    found = pc.extract_regex(
        lines, f',(?:{name}=(?P<bare>[^,]*)|"{name}=(?P<quoted>(?:[^"]|"")*)")'
    )
    return pc.binary_join_element_wise(pc.struct_field(found, 0), pc.struct_field(found, 1), "")


FORMAT = Format("sonar", recognise, read)
