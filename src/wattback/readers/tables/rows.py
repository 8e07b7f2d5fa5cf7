"""Splits a table into blocks of columns, with each row's line number."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pcsv
import pyarrow.parquet as pq

from wattback.core import limits, progress
from wattback.core.errors import InputError
from wattback.readers.intake import Intake
from wattback.readers.source import Source
from wattback.readers.tables.columns import FLOAT, key
from wattback.readers.tables.header import BLANKS, Layout, split
from wattback.readers.tables.repair import RepairedRow, can_start_row, is_filler, repair_lines

_UNIT_SEPARATOR = "\x1f"  # ASCII's own, which stands in for separators that Arrow cannot split on
_BATCH_ROWS = 120_000
# A file is refused once over this many of its rows, and over half of them, are rejected.
_MIN_REJECTED_TO_REFUSE = 2_000


def read_rows(source: Source, layout: Layout, intake: Intake) -> Iterator[pa.Table]:
    """Yield tables of `line` and the kept columns: `float` ones as numbers, others as text."""
    parts = _parquet_parts(source, layout) if source.is_parquet else _parts(source, layout, intake)
    return in_batches(parts, source, intake)


def in_batches(parts: Iterable[pa.Table], source: Source, intake: Intake) -> Iterator[pa.Table]:
    """Count the rows, and join them into tables that are worth planning a query for."""
    batch: list[pa.Table] = []
    for part in parts:
        intake.rows[source.name] += len(part)
        batch.append(part)
        if sum(map(len, batch)) >= _BATCH_ROWS:
            progress.tell(f"Reading {source.name}: {intake.rows.total():,} rows")
            yield pa.concat_tables(batch)
            batch = []
    if batch:
        yield pa.concat_tables(batch)


def lines_of(data: bytes) -> pa.Array:
    """Return a block's lines, each with its line break, without copying them."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
    offsets = np.concatenate([[0], ends]).astype(np.int32)
    return pa.StringArray.from_buffers(len(ends), pa.py_buffer(offsets), pa.py_buffer(data))


def _parquet_parts(source: Source, layout: Layout) -> Iterator[pa.Table]:
    names = {name: layout.headers[i] for name, i in layout.kept.items()}
    first = 1
    try:
        for batch in pq.ParquetFile(source.path).iter_batches(columns=list(names.values())):
            columns = {ours: _as_text(batch[theirs]) for ours, theirs in names.items()}
            yield pa.table({**columns, "line": np.arange(first, first + len(batch))})
            first += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{source.name}: the Parquet file cannot be read: {error}") from None


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        return pc.binary_join(values.cast(pa.list_(pa.string())), ",")
    if pa.types.is_duration(values.type):
        values = pc.divide(values.cast(pa.duration("us"), safe=False).cast(pa.int64()), 1e6)
    return values.cast(pa.string())


def _parts(source: Source, layout: Layout, intake: Intake) -> Iterator[pa.Table]:
    """Yield a text file's rows: each block's regular ones, and then those that needed repair."""
    simple = len(layout.separator.encode()) == 1 and layout.separator != BLANKS
    plain = layout if simple else replace(layout, separator=_UNIT_SEPARATOR)
    held: list[tuple[int, str]] = []
    rejected = 0
    for lines, block in source.numbered_blocks(layout.skip):
        unfinished = not block.endswith(b"\n")
        last = lines.stop if unfinished else lines.stop - 1
        data = block + b"\n" if unfinished else block
        data = data if simple else _with_unit_separators(data, layout)
        if layout.quoted and b'"' in data:
            data = data.replace(f'{layout.separator} "'.encode(), f'{layout.separator}"'.encode())
        table, odd = _split_block(data, np.arange(lines.start, last + 1), plain, source)
        _refuse_other_header(table, layout, source)
        yield table
        odd = held + odd
        # Odd lines at the block's end may go on in the next block.
        runs = _runs(odd)
        held = runs.pop() if runs and not unfinished and _may_go_on(runs[-1], last) else []
        if not runs:
            continue
        rows = _repair(runs, plain)
        if unfinished and rows and _is_cut(rows[-1], last, plain):
            raise InputError(
                f"{source.name}, line {last}: the file is truncated: it ends in the middle of a "
                "row. Copy or export it again, or delete that line."
            )
        yield _record(rows, source, plain, intake)
        rejected += sum(row.action == "rejected" for row in rows)
        if rejected > max(_MIN_REJECTED_TO_REFUSE, intake.rows[source.name] / 2):
            bad = next(row for row in rows if row.action == "rejected")
            raise InputError(
                f"{source.name}, line {bad.line}: {bad.reason}, as on most lines. "
                "Check the header, or --columns."
            )
    yield _record(_repair(_runs(held), plain), source, plain, intake)


def _refuse_other_header(table: pa.Table, layout: Layout, source: Source) -> None:
    """Refuse a header in mid-file whose columns differ from the first one's.

    Joined exports may repeat their header. Under another one, the rows would be misread.
    """
    headers = {name: layout.headers[i].strip() for name, i in layout.kept.items()}
    probes = [c.name for c in layout.columns if c.kept and c.kind in {"time", "number"}]
    if not probes:
        return
    names = pa.array([header for header in layout.headers if header.strip()])
    found = table.filter(pc.is_in(table[probes[0]], names))
    for row in found.to_pylist():
        cells = {name: row[name] for name in headers if isinstance(row[name], str)}
        in_header = sum(key(cell) in map(key, layout.headers) for cell in cells.values() if cell)
        if in_header > 1 and any(key(cell) != key(headers[name]) for name, cell in cells.items()):
            raise InputError(
                f"{source.name}, line {row['line']}: another header, whose columns differ from the "
                "first. Give the two tables as separate files."
            )


def _with_unit_separators(data: bytes, layout: Layout) -> bytes:
    """Rewrite fixed-width, blank-separated and many-character forms with one separator."""
    if layout.separator != BLANKS:
        return data.replace(layout.separator.encode(), _UNIT_SEPARATOR.encode())
    if not layout.starts:
        lines = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines_of(data)))
        return _joined(
            pc.binary_join_element_wise(pc.binary_join(lines, _UNIT_SEPARATOR), "", "\n")
        )
    lines = pc.ascii_rpad(pc.ascii_rtrim_whitespace(lines_of(data)), layout.starts[-1])
    lines = pc.binary_join_element_wise(lines, "", "\n")
    text = np.frombuffer(_joined(lines), np.uint8).copy()
    lengths = pc.binary_length(lines).to_numpy()
    gaps = (np.cumsum(lengths) - lengths)[:, None] + np.array(layout.starts[1:]) - 1
    text[gaps[(text[gaps] == ord(" ")).all(axis=1)]] = ord(_UNIT_SEPARATOR)
    return text.tobytes()


def _joined(lines: pa.Array) -> bytes:
    whole = pa.ListArray.from_arrays([0, len(lines)], lines)
    return bytes(pc.binary_join(whole, "")[0].as_buffer())


def _split_block(
    data: bytes, numbers: np.ndarray, layout: Layout, source: Source
) -> tuple[pa.Table, list[tuple[int, str]]]:
    """Return the block's regular rows, and its other lines with their numbers."""
    try:
        table = _parse(data, layout)
        if len(table) == len(numbers):
            return table.append_column("line", pa.array(numbers)), []
    except pa.ArrowInvalid:
        pass
    lines = lines_of(data)
    lengths = pc.binary_length(lines).to_numpy()
    if lengths.max() > limits.LINE_BYTES:
        raise source.too_long(int(numbers[lengths.argmax()]))
    mask = pc.match_substring_regex(lines, _regular_line(layout)).to_numpy(zero_copy_only=False)
    # The rest of a broken row can look like a row, so the line after an odd one is checked too.
    mask = mask & np.append(True, mask[:-1])
    regular = pa.array(mask)
    table = _parse(_joined(lines.filter(regular)), layout)
    odd = pc.utf8_rtrim(lines.filter(pc.invert(regular)), "\n").to_pylist()
    return (
        table.append_column("line", pa.array(numbers[mask])),
        list(zip(numbers[~mask].tolist(), odd, strict=True)),
    )


def _schema(layout: Layout) -> pa.Schema:
    return pa.schema(
        (name, pa.float64() if layout.columns[i].kind == "float" else pa.string())
        for name, i in layout.kept.items()
    )


def _parse(data: bytes, layout: Layout) -> pa.Table:
    schema = _schema(layout)
    if not data:
        return schema.empty_table()
    quoted = layout.quoted and b'"' in data
    names = [c.name if c.kept else f"_{i}" for i, c in enumerate(layout.columns)]
    return pcsv.read_csv(
        pa.py_buffer(data),
        pcsv.ReadOptions(column_names=names, use_threads=False, block_size=limits.LINE_BYTES),
        pcsv.ParseOptions(delimiter=layout.separator, quote_char='"' if quoted else False),
        pcsv.ConvertOptions(
            include_columns=schema.names, column_types=schema, check_utf8=False, null_values=[""]
        ),
    )


def _regular_line(layout: Layout) -> str:
    """Return the pattern of a line that Arrow can split without help."""
    separator = f"\\x{ord(layout.separator):02x}"
    text = f"[^{separator}\\n]*"
    if layout.quoted:
        text = f'(?:"(?:[^"]|"")*"{text}|[^"{separator}\\n]{text}|)'
    fields = (FLOAT if column.kind == "float" else text for column in layout.columns)
    return f"^{separator.join(fields)}\\n$"


def _runs(odd: list[tuple[int, str]]) -> list[list[tuple[int, str]]]:
    """Return the odd lines in groups of consecutive ones."""
    grouped = groupby(enumerate(odd), key=lambda item: item[1][0] - item[0])
    return [[line for _, line in run] for _, run in grouped]


def _may_go_on(run: list[tuple[int, str]], last: int) -> bool:
    """Return whether a group of odd lines reaches the block's `last` line and may be longer."""
    return run[-1][0] == last and len(run) <= limits.LINES_IN_A_ROW


def _repair(runs: list[list[tuple[int, str]]], layout: Layout) -> list[RepairedRow]:
    return [
        row for run in runs for row in repair_lines(run[0][0], [text for _, text in run], layout)
    ]


def _is_cut(row: RepairedRow, last: int, layout: Layout) -> bool:
    """Return whether the file's last line is the start of a row that was cut off."""
    short = len(split(row.text, layout.separator, layout.quoted)) < len(layout.columns)
    starts = can_start_row(row.text, layout) or re.match(r"\d", row.text) is not None
    return row.line == last and row.values is None and short and starts and not is_filler(row.text)


def _record(
    rows: Sequence[RepairedRow], source: Source, layout: Layout, intake: Intake
) -> pa.Table:
    """Record the odd rows as problems, and return those that were repaired."""
    intake.rows[source.name] += sum(row.action == "rejected" for row in rows)
    intake.add_records(
        "problem_rows",
        (
            {"file": source.name, "line": row.line, "action": row.action, "reason": row.reason}
            | {"value": row.text[:120].replace(_UNIT_SEPARATOR, " ")}
            for row in rows
            if row.action
        ),
    )
    good = {row.line: row.values for row in rows if row.values}
    columns = {
        name: [_value(values[i], layout.columns[i].kind) for values in good.values()]
        for name, i in layout.kept.items()
    }
    table = pa.table(columns, _schema(layout))
    return table.append_column("line", pa.array(good, pa.int64()))


def _value(text: str, kind: str) -> str | float | None:
    if kind != "float":
        return text
    text = text.strip()
    return float(text) if text and re.fullmatch(FLOAT, text) else None
