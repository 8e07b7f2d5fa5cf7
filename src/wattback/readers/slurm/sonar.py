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
from wattback.readers.tables.rows import lines_of

_NAMES = [column.name for column in COLUMNS if column.kept]


def recognise(source: Source, _: ReadOptions) -> int:
    return CERTAIN if re.match(r"\s*v=[\d.]+,JobID=", source.head) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    for source in sources:
        typed.load_blocks(source, _blocks(source, intake), {n: n for n in _NAMES}, COLUMNS, intake)
        nameless = "JobID IS NULL OR State IS NULL"
        intake.flag("typed", "rejected", "it has no JobID or State", nameless)
        intake.db.execute(f"DELETE FROM parsed WHERE {nameless}")
        add_jobs(set(_NAMES) - {"Eligible", "CPUTime", "CPUTimeRAW"}, intake)


def _blocks(source: Source, intake: Intake) -> Iterator[pa.Table]:
    for first, data in source.blocks():
        lines = pc.ascii_trim_whitespace(lines_of(data + b"\n"))
        table = pa.table({name: _values(lines, name) for name in _NAMES})
        # A line with none of our fields must still be seen, to be rejected.
        table = table.set_column(
            _NAMES.index("JobName"), "JobName", pc.coalesce(table["JobName"], "?")
        ).append_column("line", pa.array(np.arange(first, first + len(lines))))
        table = table.filter(pc.not_equal(lines, ""))
        intake.rows[source.name] += len(table)
        yield table


def _values(lines: pa.Array, name: str) -> pa.Array:
    found = pc.extract_regex(
        lines, f',(?:{name}=(?P<bare>[^,]*)|"{name}=(?P<quoted>(?:[^"]|"")*)")'
    )
    return pc.binary_join_element_wise(pc.struct_field(found, 0), pc.struct_field(found, 1), "")


FORMAT = Format("sonar", recognise, read)
