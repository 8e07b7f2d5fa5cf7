"""Finds a table's header, separator and columns from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from wattback.core import limits
from wattback.core.errors import InputError
from wattback.readers.intake import ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables.columns import Column, key, vocabulary

BLANKS = " "  # as a separator: any run of blanks, or columns of fixed width
_USUAL_SEPARATORS = ("|", ",", ";", "\t")
_TITLE_LINES = 50
_SAMPLE_LINES = 100
_SCORE_PER_COLUMN = 100
_UNKNOWN = Column("", kept=False)


@dataclass(frozen=True)
class Layout:
    """How a table is laid out, and which of a reader's `columns` stands under each header.

    `skip` lines come before the data. `starts` are the byte offsets of fixed-width columns.
    """

    headers: tuple[str, ...]
    separator: str = ","
    skip: int = 0
    quoted: bool = False
    starts: tuple[int, ...] = ()
    columns: tuple[Column, ...] = ()

    @property
    def kept(self) -> dict[str, int]:
        """The position of each column that the reader wants."""
        return {column.name: i for i, column in enumerate(self.columns) if column.kept}

    def without(self, name: str) -> "Layout":
        """Return the layout with this column no longer kept."""
        columns = (replace(c, kept=False) if c.name == name else c for c in self.columns)
        return replace(self, columns=tuple(columns))

    @property
    def score(self) -> int:
        """How well the header fits: recognised columns count first, and then exact spellings."""
        exact = sum(c.name == h.strip() for c, h in zip(self.columns, self.headers, strict=True))
        return _SCORE_PER_COLUMN * sum(column is not _UNKNOWN for column in self.columns) + exact


def find_layout(
    source: Source,
    columns: tuple[Column, ...],
    options: ReadOptions,
    headerless: Sequence[Sequence[str]] = (),
) -> Layout | None:
    """Return the layout in which most of `columns` are recognised, or None.

    A file with no header is matched against `options.columns`, or else against the `headerless`
    column lists, one of which must fit its values.
    """
    asked = (columns, options.columns, *options.renames.items(), *map(tuple, headerless))
    if asked not in source.layouts:
        source.layouts[asked] = _best_layout(source, columns, options, headerless)
    layout: Layout | None = source.layouts[asked]
    return layout


def lone_header(source: Source, columns: tuple[Column, ...], options: ReadOptions) -> Layout | None:
    """Return the first line as a header, for a table that may have only one of `columns`."""
    if source.is_parquet:
        return None
    lines = source.head.split("\n", 2)[:2]
    layouts = (_named(layout, columns, options.renames) for layout in _headers(lines[:1]))
    return next((layout for layout in layouts if layout.kept), None)


def _best_layout(
    source: Source,
    columns: tuple[Column, ...],
    options: ReadOptions,
    headerless: Sequence[Sequence[str]],
) -> Layout | None:
    if source.is_parquet:
        return _named(Layout(_parquet_names(source)), columns, options.renames)
    lines = source.head.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    words = {*vocabulary(columns), *map(key, options.renames.values())}
    headed = (
        _named(layout, columns, options.renames)
        for layout, keys in _keyed_headers(tuple(lines[: _TITLE_LINES + 1]))
        if not words.isdisjoint(keys)
    )
    best = max(headed, key=lambda layout: layout.score, default=None)
    if best and best.score >= 2 * _SCORE_PER_COLUMN:
        return best
    for names in [options.columns] if options.columns else headerless:
        for layout in _headerless_layouts(lines, tuple(names)):
            named = _named(layout, columns, {})
            header = _own_header(named, lines)
            if options.columns:
                return replace(named, skip=header)
            # A header that we do not know may mean other columns or units than we would guess.
            if not header and _values_fit(named, lines):
                return named
    return None


def _own_header(layout: Layout, lines: Sequence[str]) -> int:
    """Return the line of a header above the first row, or 0 if there is none.

    Such a line has words in all the columns of numbers and times.
    """
    places = [i for i, column in enumerate(layout.columns) if column.kind != "text"]
    header = 0
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        cells = [cell.strip() for cell in split(line, layout.separator, layout.quoted)]
        if len(cells) != len(layout.columns) or not places:
            continue
        if all(cells[i][:1].isalpha() and not layout.columns[i].fits(cells[i]) for i in places):
            header = number
        elif any(re.search(r"\d", cells[i]) for i in places):
            break
    return header


def split(line: str, separator: str, quoted: bool) -> list[str]:
    """Return one line's values. If `quoted`, a value in quotation marks may hold the separator."""
    if separator == BLANKS:
        return line.split()
    if quoted and '"' in line:
        try:
            return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error:
            pass
    return line.split(separator)


def _parquet_names(source: Source) -> tuple[str, ...]:
    try:
        return tuple(pq.read_schema(source.path).names)
    except (pa.ArrowException, OSError):
        raise InputError(
            f"{source.name}: the Parquet file is truncated or damaged. Copy or export it again."
        ) from None


def _separators(line: str) -> list[str]:
    """Return the separators to try on a line, starting with its own if that is an unusual one."""
    runs = Counter(re.findall(r"""[^\w \t"'()\[\]/.=-]+""", line))
    own = [run for run, _ in runs.most_common(1) if run not in _USUAL_SEPARATORS]
    return [*own, *(separator for separator in _USUAL_SEPARATORS if separator in line), BLANKS]


def _is_quoted(separator: str, line: str) -> bool:
    """Return whether quotation marks enclose values.

    Slurm quotes nothing, so between its pipes a quotation mark is plain text.
    """
    return separator in {",", ";", "\t"} or (separator == "|" and line.lstrip().startswith('"'))


@lru_cache(maxsize=2)
def _keyed_headers(lines: tuple[str, ...]) -> list[tuple[Layout, set[str]]]:
    """Return each possible header with its keys. This is cached, since every format asks."""
    return [(layout, set(map(key, layout.headers))) for layout in _headers(lines)]


def _headers(lines: Sequence[str]) -> Iterator[Layout]:
    """Yield each way to read one of the first lines as a header."""
    for number, line in enumerate(lines[:_TITLE_LINES]):
        below = lines[number + 1] if number + 1 < len(lines) else ""
        if re.fullmatch(r"-+( +-+)+ *", below):
            spans = [match.span() for match in re.finditer("-+", below)]
            headers = tuple(line[start:end] for start, end in spans)
            yield Layout(headers, BLANKS, number + 2, starts=tuple(start for start, _ in spans))
        for separator in _separators(line):
            quoted = _is_quoted(separator, line)
            headers = tuple(split(line, separator, quoted))
            # Prose can hold our words too, but a header's words hold no punctuation.
            prose = separator == BLANKS and not re.fullmatch(r"#?[\w:\s]+", line)
            if len(headers) <= limits.COLUMNS and not prose:
                yield Layout(headers, separator, number + 1, quoted)


def _headerless_layouts(lines: list[str], names: tuple[str, ...]) -> Iterator[Layout]:
    """Yield the layouts with no header in which most lines have one value for each name."""
    sample = [line for line in lines if line.strip()]
    if not sample:
        return
    starts = _aligned_starts(sample)
    for separator in dict.fromkeys(s for line in sample[:5] for s in _separators(line)):
        if separator == BLANKS and len(starts) == len(names):
            yield Layout(names, BLANKS, starts=starts)
        quoted = _is_quoted(separator, sample[0])
        rows = [split(line, separator, quoted) for line in sample]
        for headers in (names, (*names, "")):
            whole = [row for row in rows if len(row) == len(headers)]
            if 2 * len(whole) >= len(rows) and (headers is names or not whole[0][-1]):
                yield Layout(headers, separator, quoted=quoted)


def _aligned_starts(sample: list[str]) -> tuple[int, ...]:
    """Return where columns start, if all lines are equally wide, as sacct's are.

    sacct right-aligns every column but the first.
    """
    rows = [line.encode() for line in sample]
    if len({len(row) for row in rows}) > 1:
        return ()
    filled = bytes(32 if set(column) == {32} else 35 for column in zip(*rows, strict=True))
    return (0, *(match.end() + 1 for match in re.finditer(rb"#+", filled)))[:-1]


def _values_fit(layout: Layout, lines: list[str]) -> bool:
    """Return whether most of the first rows have values that suit the layout's columns."""
    rows = [split(line, layout.separator, layout.quoted) for line in lines[:20]]
    whole = [row for row in rows if len(row) == len(layout.columns)]
    good = [row for row in whole if all(map(Column.fits, layout.columns, row))]
    return 2 * len(good) > len(whole)


def _named(layout: Layout, columns: tuple[Column, ...], renames: Mapping[str, str]) -> Layout:
    """Match headers to columns. A rename beats a column's own name, which beats an alias."""
    known = vocabulary(columns)
    keys = [key(header) for header in layout.headers]
    claims = [(key(theirs), known.get(key(ours))) for ours, theirs in renames.items()]
    claims += [(key(column.name), column) for column in columns]
    claims += [(key(alias), column) for column in columns for alias in column.aliases]
    first = {header: i for i, header in reversed(list(enumerate(keys)))}
    matched: dict[int, Column] = {}
    for header, column in claims:
        if column and header in first and first[header] not in matched:
            taken = column in matched.values()
            matched[first[header]] = replace(column, kept=False) if taken else column
    return replace(layout, columns=tuple(matched.get(i, _UNKNOWN) for i in range(len(keys))))
