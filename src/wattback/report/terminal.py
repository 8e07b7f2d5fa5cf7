"""Renders a report for the terminal: about one screen, with the finding first."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table as RichTable
from rich.text import Text as RichText

from wattback.core.text import printable
from wattback.report.blocks import (
    Bar,
    Block,
    Bullets,
    Cards,
    Cell,
    Code,
    Entry,
    Report,
    Section,
    Table,
    Text,
    shown_in,
)

_STYLES = {"soft": "dim", "strong": "bold", "first-step": "bold", "warning": "bold yellow"}
_INDENT_CELLS = 3
_MIN_BAR_CELLS, _MAX_BAR_CELLS = 6, 16
_GAP_CELLS = 2  # between columns
_MIN_WRAPPED_CELLS = 16  # no column of text is wrapped to less


def render(report: Report) -> RenderableType:
    """Return a report for a Rich console to print."""
    lines = [(report.context, "dim")] if report.context else []
    lines.append((report.headline, "bold"))
    if report.result.generated:
        lines[0] = (f"Generated data. {lines[0][0]}", lines[0][1])
    body = shown_in("terminal", [*report.opening, *report.blocks])
    return Group(*(_styled(text, style) for text, style in lines), *_rendered(body))


def _rendered(blocks: Iterable[Block], indent: int = 0) -> Iterator[RenderableType]:
    for block in blocks:
        match block:
            case Text(text, role):
                yield _paragraph(text, role, indent)
            case Bullets(items, role):
                yield from (_paragraph(item, role, indent) for item in items)
            case Code(lines):
                yield _verbatim(lines)
            case Cards(cards):
                rows = [(card.label, card.value, card.detail) for card in cards]
                yield Grid([("", "", ""), *rows], text_columns=[2], dim_columns=[2])
            case Table():
                yield _FittedTable(block)
            case Section(role="plain" | "pair"):
                yield from _rendered(block.blocks, indent)
            case Section():
                yield ""
                yield _styled(". ".join(filter(None, [block.title, block.intro])), "bold")
                yield from _rendered(block.blocks, _INDENT_CELLS)


def _styled(text: object, style: str = "") -> RichText:
    """Return text in one style, with nothing in it that Rich or a terminal would obey."""
    return RichText(printable(str(text)), style=style)


def _paragraph(text: str, role: str, indent: int) -> RenderableType:
    styled = _styled(text, _STYLES.get(role, ""))
    return Padding(styled, (0, 0, 0, indent), expand=False) if indent else styled


def _verbatim(lines: Sequence[str]) -> Segments:
    """Return lines to copy, neither broken nor indented, since either would change what they do."""
    return Segments(
        Segment(f"{printable(line)}\n", Style.parse("dim" if line.startswith("#") else "cyan"))
        for line in lines
    )


@dataclass(frozen=True)
class _FittedTable:
    """A table that has its optional columns, and its bars, only where the terminal has room."""

    table: Table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        table = self.table
        numbers = range(len(table.rows))[table.terminal_rows or slice(None)]
        rows = [table.rows[number] for number in numbers]
        every = table.columns_in("terminal")
        columns = {index: column for index, column in every.items() if column.holds != "bars"}
        cells: dict[int, list[str | RichText]] = {
            index: [column.header, *(_text_of(row[index]) for row in rows)]
            for index, column in columns.items()
        }

        def spare_cells() -> int:
            return options.max_width - _width(_sizes(list(zip(*cells.values(), strict=True))))

        bar_cells = min(_MAX_BAR_CELLS, spare_cells() - _GAP_CELLS)
        for index in sorted(columns, reverse=True):
            if columns[index].optional and spare_cells() < 0:
                del columns[index], cells[index]
        if bar_cells >= _MIN_BAR_CELLS:
            mark = "#" if options.ascii_only else "█"
            for index, column in every.items():
                if column.holds == "bars":
                    columns[index] = column
                    cells[index] = ["", *(_bar(row[index], mark, bar_cells) for row in rows)]
        yield Grid(
            list(zip(*cells.values(), strict=True)),
            text_columns=[n for n, each in enumerate(columns.values()) if each.holds != "figures"],
            dim_columns=[n for n, each in enumerate(columns.values()) if each.soft],
            bold_rows=[n for n, number in enumerate(numbers, 1) if number in table.total_rows],
        )


def _text_of(entry: Entry) -> str:
    if isinstance(entry, Cell):
        return entry.text
    return entry if isinstance(entry, str) else ""


def _bar(entry: Entry, mark: str, cells: int) -> RichText:
    if not isinstance(entry, Bar):
        return RichText()
    text = " " * round(cells * entry.start) + mark * round(cells * entry.length)
    return RichText(text, entry.paint.light)


@dataclass(frozen=True)
class Grid:
    """A header and its rows: names on the left, figures on the right, and no figure ever broken.

    Columns that do not fit go on in another table below. The first column may wrap, as may the
    `text_columns`. Rows and columns are given by index, and the header is row 0.
    """

    rows: Sequence[Sequence[object]]
    text_columns: Collection[int] = ()
    dim_columns: Collection[int] = ()
    bold_rows: Collection[int] = ()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        cells = [[c if isinstance(c, RichText) else _styled(c) for c in row] for row in self.rows]
        first, *others = self._split(cells, options.max_width)
        yield self._table(cells, first, keep_empty_rows=True)
        for columns in others:
            table = self._table(cells, columns, keep_empty_rows=False)
            if table.row_count:
                yield Padding(table, (1, 0, 0, 0), expand=False)

    def _split(self, cells: list[list[RichText]], max_width: int) -> list[list[int]]:
        """Return the columns of each table that is needed. Each repeats the first column."""
        widths = [
            min(_MIN_WRAPPED_CELLS, size) if column in self.text_columns else size
            for column, size in enumerate(_sizes(cells))
        ]
        longest_word = max(cell_len(word) for row in cells for word in row[0].plain.split(" "))
        widths[0] = min(longest_word, max_width - max(widths[1:], default=0) - _GAP_CELLS)
        tables = [[0]]
        for column in range(1, len(widths)):
            width = _width([widths[each] for each in (*tables[-1], column)])
            if len(tables[-1]) > 1 and width > max_width:
                tables.append([0])
            tables[-1].append(column)
        return tables

    def _table(
        self, cells: list[list[RichText]], columns: list[int], keep_empty_rows: bool
    ) -> RichTable:
        table = RichTable(box=None, pad_edge=False, header_style="dim")
        for column in columns:
            wraps = column == 0 or column in self.text_columns
            table.add_column(
                cells[0][column],
                justify="left" if wraps else "right",
                no_wrap=not wraps,
                overflow="fold",
                style="dim" if column in self.dim_columns else "",
            )
        for number, row in enumerate(cells[1:], 1):
            if keep_empty_rows or any(row[column] for column in columns[1:]):
                style = "bold" if number in self.bold_rows else ""
                table.add_row(*(row[column] for column in columns), style=style)
        return table


def _sizes(rows: Sequence[Sequence[object]]) -> list[int]:
    return [max(cell_len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]


def _width(sizes: Sequence[int]) -> int:
    return sum(sizes) + _GAP_CELLS * (len(sizes) - 1)
