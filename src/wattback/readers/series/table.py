"""Opens a file of values over time: finds its header, and gives its cells as text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wattback.core import limits
from wattback.core.database import connect
from wattback.core.errors import InputError
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.series import ipmitool
from wattback.readers.series.time_columns import DATE, is_time, names_time
from wattback.readers.source import Source, find_sources
from wattback.readers.tables.columns import Column, key
from wattback.readers.tables.header import BLANKS, Layout, find_layout, split
from wattback.readers.tables.repair import is_filler
from wattback.readers.tables.rows import read_rows

HOST_HEADERS = "node nodes host hosts hostname nodelist nodename"
# A number, with any sign of a currency before it and any unit after it.
AMOUNT = (
    r"^(?P<sign>[-+−]?)[€$£¥]? ?(?P<number>\(?[-+−]?[.,]?\d[\d.,' \xa0]*?(?:[eE][-+]?\d+)?\)?-?)"  # noqa: RUF001
    r"[ \xa0]*(?P<unit>(?:[A-Za-z€$£¢%°][^:]*)?)$"
)
_TITLE_LINES = 50
_SAMPLE_ROWS = 200
_UNIT = re.compile(r"(?i)[(\[]?(.*\b|.*/)?([kmg]?(wh?|j)|watts?|v|a|%|utc|gmt)[)\]]?")
_HOSTS = r"[^\[\]]*(\[[^\[\]]*\][^\[\]]*)*"


class OddRows(NamedTuple):
    """The rows of a file that were repaired or rejected for one reason."""

    reason: str
    rows: int
    first_line: int


@dataclass(frozen=True, eq=False)
class Table:
    """A file's table as text: the trimmed `cells` of each column, and the `lines` of the rows."""

    source: Source
    layout: Layout
    cells: tuple[pa.ChunkedArray, ...]
    lines: pa.ChunkedArray
    odd: tuple[OddRows, ...]

    @property
    def headers(self) -> tuple[str, ...]:
        """The columns' names, as the file has them."""
        return self.layout.headers

    @cached_property
    def sample(self) -> list[list[str]]:
        """Each column's first distinct cells that are not blank."""
        firsts = (pc.unique(cells)[:_SAMPLE_ROWS].to_pylist() for cells in self.cells)
        return [[cell for cell in cells if cell] for cells in firsts]

    def column(self, names: str) -> int | None:
        """Return the position of the first of these space-separated names that is a header."""
        keys = [key(header) for header in self.headers]
        return next((keys.index(name) for name in names.split() if name in keys), None)

    def holds_amounts(self, position: int) -> bool:
        """Return whether most of a column's sample cells with digits are amounts, and not dates."""
        cells = [cell for cell in self.sample[position] if re.search(r"\d", cell)]
        amounts = [cell for cell in cells if re.match(AMOUNT, cell) and not DATE.match(cell)]
        return 2 * len(amounts) > len(cells)

    def where(self, keep: pa.ChunkedArray) -> "Table":
        """Return the table with only the rows that `keep` marks."""
        cells = tuple(column.filter(keep) for column in self.cells)
        return replace(self, cells=cells, lines=self.lines.filter(keep))

    def error(self, cause: str) -> InputError:
        """Return a refusal that points to the header."""
        return InputError(f"{self.source.name}, line {self.layout.skip or 1}: {cause}")


def open_table(name: str, folder: Path) -> Table:
    """Return the table in the file `name`, whose header may stand below a title."""
    source, *others = find_sources([name], folder)
    if others:
        raise InputError(f"{name}: a folder of several files. Join them into one table.")
    if not source.head.strip():
        raise InputError(f"{source.name}: the file is empty. Did the export fail?")
    if ipmitool.is_log(source):
        log = ipmitool.read_log(source)
        return Table(source, Layout(tuple(log.column_names[:2])), (log[0], log[1]), log["line"], ())
    layout = find_layout(source, (), ReadOptions()) if source.is_parquet else _find_header(source)
    if not layout or len(layout.headers) < 2:
        raise InputError(
            f"{source.name}, line 1: no header with a column of times. Save the table as CSV "
            "(UTF-8), with a header such as time,value."
        )
    return read_table(source, layout, folder)


def read_table(source: Source, layout: Layout, folder: Path) -> Table:
    """Return every column as text, without blank rows and repeats of the header."""
    columns = tuple(
        Column(f"c{i}", free_text=True, shape=_HOSTS)
        if key(header) in HOST_HEADERS.split()
        else Column(f"c{i}", shape=r"[^\[\]]*")
        for i, header in enumerate(layout.headers)
    )
    if source.is_parquet:
        # A nested column has no text, and no series is kept in one.
        nested = (
            pa.types.is_struct(t) or pa.types.is_map(t) for t in pq.read_schema(source.path).types
        )
        columns = tuple(replace(c, kept=not skip) for c, skip in zip(columns, nested, strict=True))
    with connect(folder) as db:
        intake = Intake(db, folder, ReadOptions())
        blocks = list(read_rows(source, replace(layout, columns=columns), intake))
        odd = odd_rows(intake)
    rows = pa.concat_tables(blocks) if blocks else None
    if rows is None or not len(rows):
        cause = f", line {odd[0].first_line}: {odd[0].reason}, and" if odd else ":"
        raise InputError(
            f"{source.name}{cause} no row has both a time and a value. Check the columns against "
            "the header."
        )
    rows = rows.sort_by("line")
    blank = pa.chunked_array([pa.repeat("", len(rows))])
    cells = tuple(
        pc.utf8_trim_whitespace(rows[c.name].fill_null("")) if c.kept else blank for c in columns
    )
    headers = tuple(header.strip() for header in layout.headers)
    table = Table(source, replace(layout, headers=headers), cells, rows["line"], tuple(odd))
    return _without_headers(table)


def odd_rows(intake: Intake) -> list[OddRows]:
    """Return the recorded problems, grouped by reason, in the order of their first lines."""
    found = intake.db.execute("""SELECT reason, count(DISTINCT line), min(line) FROM problem_rows
                                 GROUP BY reason ORDER BY 3""").fetchall()
    return [OddRows(*row) for row in found]


def _without_headers(table: Table) -> Table:
    """Return the table without repeats of its header, which joined files have.

    A different header is refused, since it would give the rows below it other units.
    """
    wordy = pc.invert(pc.match_substring_regex(table.cells[0], r"^[^\pL]*\d|\d:\d\d"))
    for cells in table.cells[1:]:
        wordy = pc.and_(wordy, pc.invert(pc.match_substring_regex(cells, r"^[^\pL]*\d|\d:\d\d")))
    if not pc.any(wordy).as_py():
        return table
    found = table.where(wordy)
    names = [key(header) for header in table.headers]
    dropped = []
    columns = (cells.to_pylist() for cells in found.cells)
    for line, *row in zip(found.lines.to_pylist(), *columns, strict=True):
        keys = [key(cell) for cell in row]
        # A header may have been joined with the row of units below it.
        same = all(
            k and (name.startswith(k) or name.endswith(k))
            for k, name in zip(keys, names, strict=True)
            if name
        )
        if same or not any(keys):
            dropped.append(line)
        elif all(keys) and any(names_time(cell) or key(cell) in names for cell in row):
            raise InputError(
                f"{table.source.name}, line {line}: another header, which differs from the first. "
                "Give the file one order of columns and one unit."
            )
    return table.where(pc.invert(pc.is_in(table.lines, pa.array(dropped, pa.int64()))))


def _find_header(source: Source) -> Layout | None:
    """Return the layout of the last line above the rows that names times, or else heads them."""
    lines = source.head.split("\n")[: _TITLE_LINES + _SAMPLE_ROWS]
    named, unnamed, title = None, None, None
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        if is_filler(line):
            continue
        for separator in _separators(line):
            cells = _cells(line, separator)
            if _is_row(cells):
                # With no header, a title may hold the unit, so it stands for the values' header.
                bare = Layout(("time", title or "value"), separator, number - 1, True)
                return named or unnamed or (bare if len(cells) == 2 else None)
        for layout, rows in _headers(lines, number):
            if any(map(names_time, layout.headers)):
                named = layout if named is None or rows else named
                break
            if rows and _is_row(rows[0]) and not _are_units(layout.headers):
                unnamed = layout
                break
        title = line.strip()
    return named or unnamed


def _separators(line: str) -> list[str]:
    return [separator for separator in ";\t,|" if separator in line] or [BLANKS]


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in split(line, separator, True)]


def _is_row(cells: Sequence[str]) -> bool:
    """Return whether the cells are data: all numbers, or a time with an amount."""
    amounts = [cell for cell in cells if re.match(AMOUNT, cell) and not is_time(cell)]
    filled = [cell for cell in cells if cell]
    plain = len(filled) > 1 and all(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in filled)
    return plain or (bool(amounts) and any(map(is_time, cells)))


def _are_units(cells: Sequence[str]) -> bool:
    return any(cells) and all(_UNIT.fullmatch(cell) and len(cell) < 16 for cell in cells if cell)


def _headers(lines: Sequence[str], number: int) -> Iterator[tuple[Layout, list[list[str]]]]:
    """Yield each way to read line `number` as a header, with the first rows of its width."""
    line = lines[number - 1]
    for separator in _separators(line):
        headers, skip = _cells(line, separator), number
        below = [_cells(row, separator) for row in lines[number : number + 20]]
        if not 1 < len(headers) <= limits.COLUMNS or any(map(is_time, headers)):
            continue
        if below and len(below[0]) == len(headers) and _are_units(below[0]):
            units, skip = below.pop(0), number + 1
            pairs = zip(headers, units, strict=True)
            headers = [f"{header} {unit}".strip() for header, unit in pairs]
        rows = [row for row in below if re.search(r"\d", "".join(row))]
        # ENTSO-E's old export names its zone in a last header, with no values under it.
        if "|" in headers[-1] and {len(row) for row in rows} == {len(headers) - 1}:
            headers = headers[:-1]
        if separator == BLANKS and len(headers) not in [len(row) for row in rows[:1]]:
            continue
        fitting = [row for row in rows if len(row) >= len(headers)]
        if any(headers):
            yield Layout(tuple(headers), separator, skip, separator != BLANKS), fitting
