"""Repairs the few lines that do not split into one value for each column.

sacct escapes neither its separator nor line breaks, so free text can add fields or lines.
A row is repaired only if every reading that fits gives the same figures.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wattback.core import limits
from wattback.readers.tables.columns import Column
from wattback.readers.tables.header import Layout, split


class RepairedRow(NamedTuple):
    """What became of an odd line: its `values` if it gave a row, and any `action` taken."""

    line: int
    values: Sequence[str] | None
    action: str | None = None
    reason: str = ""
    text: str = ""


def is_filler(line: str) -> bool:
    """Return whether a line holds no row: it is blank, a rule, bare separators or a code fence."""
    return not re.search(r"\w", line) or line.startswith("```")


def can_start_row(line: str, layout: Layout) -> bool:
    """Return whether the line begins as a row of this table does."""
    first, *rest = split(line, layout.separator, layout.quoted) or [""]
    column = layout.columns[0]
    return column.fits(first) and (bool(rest) or column.shape is not None)


def repair_lines(first_line: int, lines: Sequence[str], layout: Layout) -> Iterator[RepairedRow]:
    """Yield what becomes of consecutive odd lines, several of which may make one row."""
    named = [
        column for header, column in zip(layout.headers, layout.columns, strict=True) if header
    ]
    text_runs_on = named[-1].free_text and not layout.quoted
    row_above = first_line > layout.skip + 1
    i = 0
    while i < len(lines):
        line, used = lines[i], 1
        if is_filler(line):
            pass
        elif row := _first_row(lines[i : i + limits.LINES_IN_A_ROW], layout):
            (values, used, reason), row_above = row, True
            yield RepairedRow(first_line + i, values, "repaired" if reason else None, reason, line)
        elif text_runs_on and row_above and not can_start_row(line, layout):
            yield RepairedRow(first_line + i, None, "repaired", "the rest of a text above", line)
        else:
            yield RepairedRow(first_line + i, None, "rejected", _fault(line, layout), line)
        i += used


def _fault(line: str, layout: Layout) -> str:
    """Return why a line is not a row, as the reason for rejecting it."""
    fields = split(line, layout.separator, layout.quoted)
    if len(fields) != len(layout.columns):
        return f"{len(fields)} values for {len(layout.columns)} columns"
    for column, value in zip(layout.columns, fields, strict=True):
        if column.kind == "float" and not column.fits(value):
            if column.fits(value.replace(",", ".")):
                return "a decimal comma, where this format has a point"
            break
    return "a value that does not suit its column"


def _first_row(lines: Sequence[str], layout: Layout) -> tuple[Sequence[str], int, str] | None:
    """Return the row that starts on the first line, how many lines it takes, and any repair."""
    width = len(layout.columns)
    text = ""
    for used, line in enumerate(lines, 1):
        text = line if used == 1 else f"{text}\n{line}"
        if layout.quoted and _ends_in_quotes(text, layout) and used < len(lines):
            continue
        fields = _without_closing_blanks(split(text, layout.separator, layout.quoted), layout)
        if len(fields) == width and (used == 1 or (layout.quoted and '"' in text)):
            pairs = zip(layout.columns, fields, strict=True)
            fits = all(column.fits(value) for column, value in pairs if column.kind == "float")
            return (fields, used, "") if fits else None
        if not can_start_row(lines[0], layout) or (used > 1 and _is_whole(line, layout)):
            break
        if len(fields) >= width:
            too_many = len(fields) > width + limits.SEPARATORS_IN_TEXT
            values = None if too_many else _only_reading(fields, layout)
            reason = "a line break in a text" if used > 1 else "a separator in a text"
            return (values, used, reason) if values else None
    return None


def _ends_in_quotes(text: str, layout: Layout) -> bool:
    return split(f"{text}{layout.separator}", layout.separator, quoted=True)[-1] != ""


def _is_whole(line: str, layout: Layout) -> bool:
    fields = split(line, layout.separator, layout.quoted)
    return len(fields) == len(layout.columns) and all(map(Column.fits, layout.columns, fields))


def _without_closing_blanks(fields: list[str], layout: Layout) -> list[str]:
    """Return the fields, with blank ones added or removed at the end to match the header.

    Closing separators may be on the header alone, or on the rows alone.
    """
    width = len(layout.columns)
    if len(fields) > width and not "".join(fields[width:]).strip():
        # Unquoted, a separator in a text adds a field too: a typed last column tells which it is.
        typed = layout.columns[-1].kind != "text" and fields[width - 1]
        if layout.quoted or (typed and all(map(Column.fits, layout.columns, fields))):
            return fields[:width]
    if len(fields) < width and layout.quoted and not "".join(layout.headers[len(fields) :]):
        return fields + [""] * (width - len(fields))
    return fields


def _only_reading(fields: list[str], layout: Layout) -> Sequence[str] | None:
    """Return the fields shared among the columns, with the spare ones going to free text.

    Returns None unless all the ways to share them give the same figures.
    """
    spare = len(fields) - len(layout.columns)
    # For each count of spare fields used so far: up to two readings that differ in a figure.
    readings: dict[int, dict[tuple[str, ...], tuple[str, ...]]] = {0: {(): ()}}
    for i, column in enumerate(layout.columns):
        grown: dict[int, dict[tuple[str, ...], tuple[str, ...]]] = {}
        for used, so_far in readings.items():
            for total in range(used, spare + 1 if column.free_text else used + 1):
                value = layout.separator.join(fields[i + used : i + total + 1])
                if not column.fits(value):
                    continue
                found = grown.setdefault(total, {})
                for figures, values in so_far.items():
                    if len(found) < 2:
                        found[(*figures, value) if _affects_figures(column) else figures] = (
                            *values,
                            value,
                        )
        readings = grown
    whole = list(readings.get(spare, {}).values())
    return whole[0] if len(whole) == 1 else None


def _affects_figures(column: Column) -> bool:
    return column.kept and (not column.free_text or column.shape is not None)
