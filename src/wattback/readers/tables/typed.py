"""Loads a file into the SQL view `typed`, with one typed column for each that a reader knows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wattback.core.arrays import Flags
from wattback.core.database import literal, run_on
from wattback.core.errors import InputError
from wattback.history import schema
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables import quick, values
from wattback.readers.tables.columns import Column, key, vocabulary
from wattback.readers.tables.header import Layout, find_layout
from wattback.readers.tables.rows import read_rows
from wattback.readers.tables.spelling import find_spelling

_TYPES = {"text": "VARCHAR", "time": "BIGINT"}


def header_score(columns: tuple[Column, ...], source: Source, options: ReadOptions) -> int:
    """Return how well the file's header fits these columns, or 0 if it does not."""
    layout = find_layout(source, columns, options)
    return layout.score if layout else 0


def layout_of(
    source: Source,
    columns: tuple[Column, ...],
    options: ReadOptions,
    headerless: Sequence[Sequence[str]] = (),
) -> Layout:
    """Return the file's layout as `find_layout` does, but refuse a file that has none."""
    layout = find_layout(source, columns, options, headerless)
    if layout and layout.kept:
        _check_renames(source, layout, columns, options)
        return layout
    names = ", ".join(column.name for column in columns if column.vital)
    remedy = "Add a header, or name its columns with --columns."
    if options.columns:
        remedy = f"Its rows do not have the {len(options.columns)} values that --columns names."
    raise InputError(f"{source.name}: no header with columns such as {names}. {remedy}")


def _check_renames(
    source: Source, layout: Layout, columns: tuple[Column, ...], options: ReadOptions
) -> None:
    """Refuse a rename to a column that the file lacks, which would quietly do nothing."""
    known, headers = vocabulary(columns), set(map(key, layout.headers))
    for ours, theirs in options.renames.items():
        if key(ours) in known and key(theirs) not in headers and not source.in_folder:
            raise InputError(
                f"{source.name}: no column {theirs!r}, which --columns names. "
                f"It has {', '.join(layout.headers[:40])}."
            )


def require(source: Source, present: set[str], *needs: Sequence[str], remedy: str) -> None:
    """Refuse a file unless it meets one choice of each need. `a+b` is a choice of two columns."""
    lacking = [
        " or ".join(choice.replace("+", " with ") for choice in need)
        for need in needs
        if not any(set(choice.split("+")) <= present for choice in need)
    ]
    if lacking:
        raise InputError(f"{source.name}: missing columns: {'; and '.join(lacking)}. {remedy}")


def load(source: Source, layout: Layout, columns: tuple[Column, ...], intake: Intake) -> None:
    """Load one file into `typed`, and record the values that cannot be read as problems."""
    load_all([(source, layout)], columns, intake)


def load_all(
    files: Sequence[tuple[Source, Layout]], columns: tuple[Column, ...], intake: Intake
) -> None:
    """Load files that keep the same columns. `record` numbers the rows of them all."""
    parts = [
        _Part(
            source,
            read_rows(source, layout, intake),
            {name: layout.headers[i].strip() for name, i in layout.kept.items()},
            layout.separator,
        )
        for source, layout in files
    ]
    _load(parts, columns, intake)


def load_blocks(
    source: Source,
    blocks: Iterator[pa.Table],
    headers: dict[str, str],
    columns: tuple[Column, ...],
    intake: Intake,
    separator: str = ",",
) -> None:
    """Load blocks of text columns, whose own names in the file are `headers`."""
    _load([_Part(source, blocks, headers, separator)], columns, intake)


def reject(intake: Intake, reason: str, where: str) -> None:
    """Take the rows that meet the SQL condition out of `typed`. Call it once for a load."""
    intake.flag("typed", "rejected", reason, where)
    intake.db.execute(f"CREATE OR REPLACE VIEW typed AS FROM parsed WHERE ({where}) IS NOT TRUE")


class _Part(NamedTuple):
    source: Source
    blocks: Iterator[pa.Table]
    headers: dict[str, str]
    separator: str


def _load(parts: Sequence[_Part], columns: tuple[Column, ...], intake: Intake) -> None:
    """Write the files' typed rows to Parquet, and make `typed` a view of it.

    Parquet keeps each repeated text once, and DuckDB then works on each once. A table would not.
    """
    types = {c: _TYPES.get(c.kind, "DOUBLE") for c in columns if c.kept}
    present = [column for column in types if column.name in parts[0].headers]
    numbering = dict.fromkeys(("part", "record", "line"), "BIGINT")
    fields = numbering | {column.name: types[column] for column in present}
    stored = pa.schema((name, schema.ARROW_TYPES[kind]) for name, kind in fields.items())
    texts = [column.name for column in present if column.kind == "text"]
    path, count = intake.new_typed_file(), 0
    with pq.ParquetWriter(
        path, stored, use_dictionary=["part", *texts], compression="none", write_statistics=False
    ) as writer:
        for number, part in enumerate(parts, 1):
            for block in _typed_blocks(part, present, intake):
                numbers = [np.full(len(block), number), np.arange(count, count + len(block))]
                writer.write_table(pa.table([*numbers, *block.columns], stored.names).cast(stored))
                count += len(block)
    files = [part.source.name for part in parts]
    file = f"{literal(files)}[part]" if len(files) > 1 else literal(files[0])
    absent = "".join(f', CAST(NULL AS {types[c]}) AS "{c.name}"' for c in types if c not in present)
    intake.db.execute(f"""
        CREATE OR REPLACE VIEW parsed AS
        SELECT {file} AS file, * EXCLUDE (part) {absent}
        FROM read_parquet({literal(str(path))}, hive_partitioning = false);
        CREATE OR REPLACE VIEW typed AS FROM parsed""")


def _typed_blocks(part: _Part, columns: Sequence[Column], intake: Intake) -> Iterator[pa.Table]:
    """Yield tables of `line` and the columns' values, without the rows that must be rejected."""
    file = part.source.name
    spelling, blocks = find_spelling(part.blocks, columns, part.separator, intake.options, file)
    for block in blocks:
        texts = {column.name: quick.trimmed(block[column.name]) for column in columns}
        rows = _without_filler(pa.table({"line": block["line"], **texts}), columns, part.headers)
        # Rows of bare separators and repeated headers were counted before they were seen as such.
        intake.rows[file] -= len(block) - len(rows)
        read = {c: values.read(rows[c.name], c, spelling, intake.db) for c in columns}
        if not intake.options.zone_given:
            times = [read[column].spelt for column in columns if column.kind == "time"]
            if any(map(spelling.has_local_times, times)):
                intake.local_files[file] = None
            if any(map(spelling.has_fixed_times, times)):
                intake.fixed_files[file] = None
        rejected = _record_unreadable(rows, read, part, intake)
        typed = pa.table([rows["line"], *(r.values for r in read.values())], rows.column_names)
        yield typed.filter(~rejected) if rejected.any() else typed


def _without_filler(rows: pa.Table, columns: Sequence[Column], headers: dict[str, str]) -> pa.Table:
    """Return the rows that are neither blank, nor a rule of dashes, nor the header again."""

    def all_of(test: Callable[[pa.ChunkedArray, str], Any], tested: Sequence[Column]) -> Flags:
        found = np.ones(len(rows), bool)
        for column in tested:
            if found.any():
                found &= test(rows[column.name], column.name).to_numpy()
        return found

    filler = all_of(
        lambda texts, _: pc.equal(pc.utf8_trim(texts, "-:\u00a0"), "").fill_null(True), columns
    ) | all_of(lambda texts, name: pc.equal(texts, headers[name]).fill_null(False), columns[:2])
    return rows.filter(~filler) if filler.any() else rows


def _record_unreadable(
    rows: pa.Table, read: Mapping[Column, values.Read], part: _Part, intake: Intake
) -> Flags:
    """Record one unreadable value of each row that has any, and return the rows to reject."""
    recorded, rejected = np.zeros((2, len(rows)), bool)
    for column in sorted(read, key=lambda column: not column.vital):
        unreadable = read[column].unreadable & ~recorded
        if not unreadable.any():
            continue
        recorded |= unreadable
        rejected |= unreadable & column.vital
        reason = f"{part.headers[column.name]} is not a {column.kind}"
        action = "rejected" if column.vital else "repaired"
        run_on(
            intake.db,
            pa.table({"line": rows["line"], "text": rows[column.name]}).filter(unreadable),
            f"""INSERT INTO problem_rows BY NAME
                SELECT {literal(part.source.name)} AS file, line, '{action}' AS action,
                       {literal(reason if column.vital else f"{reason}, so left out")} AS reason,
                       substr(text, 1, 120) AS value
                FROM block""",
        )
    return rejected
