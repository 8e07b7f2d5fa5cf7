"""Values over time, such as prices or meter readings: one row for each time and label."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback import limits
from wattback.database import connect, literal
from wattback.errors import InputError
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.source import Source, find_sources
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column, key
from wattback.readers.tables.layout import BLANKS, Layout, find_layout, split
from wattback.readers.tables.rows import read_rows
from wattback.units import DAY_US, HOUR_US

_COLUMNS = (
    Column("time", "time", vital=True),
    Column("value", "number"),
    Column("end", "time", vital=True),
    Column("label", free=True, shape=r"[^\[\]]*(\[[^\[\]]*\][^\[\]]*)*"),
    Column("variant"),
)
_TIMES = "time timestamp datetime mtu datumvon start starttime startdate from since date day"
_ENDS = "end endtime enddate datumbis to until"
_TITLE_LINES = 50
_ZONES = {
    "UTC": "UTC",
    "CET/CEST": "Europe/Brussels",
    "EET/EEST": "Europe/Helsinki",
    "WET/WEST": "Europe/Lisbon",
}


@dataclass(frozen=True)
class Series:
    """`rows` has label, time_us, end_us, value and line, sorted. A blank value is null."""

    rows: pa.Table
    warnings: tuple[str, ...]


def open_table(name: str, folder: Path) -> tuple[Source, Layout]:
    """The file, and its first header that has a column of times."""
    source, *others = find_sources([name], folder)
    if others:
        raise InputError(f"{name}: a folder of several files. Join them into one table.")
    if not source.head.strip():
        raise InputError(f"{source.name}: the file is empty. Did the export fail?")
    for layout in _layouts(source):
        if 1 < len(layout.headers) <= limits.COLUMNS and time_column(layout) is not None:
            return source, layout
    if not source.is_parquet and (
        bare := find_layout(source, _COLUMNS[:2], ReadOptions(), [("time", "value")])
    ):
        return source, bare
    raise InputError(
        f"{source.name}, line 1: no header with a column `time`. Save the table as CSV (UTF-8), "
        "with `time` and a column of values."
    )


def _layouts(source: Source) -> Iterator[Layout]:
    if source.is_parquet:
        yield find_layout(source, (), ReadOptions()) or Layout(())
        return
    lines = source.head.split("\n")
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for separator in [s for s in ";\t,|" if s in line] or [BLANKS]:
            headers = tuple(cell.strip() for cell in split(line, separator, True))
            below = [split(row, separator, True) for row in lines[number : number + 20]]
            widths = [len(row) for row in below if row and re.search(r"\d", row[0] + row[-1])]
            if separator == BLANKS and len(headers) not in widths[:1]:
                continue
            # ENTSO-E's old export names its zone in a last header, with no values under it.
            if headers[-1:] and "|" in headers[-1] and set(widths) == {len(headers) - 1}:
                headers = headers[:-1]
            if sum(map(bool, headers)) > 1:
                yield Layout(headers, separator, number, separator != BLANKS)


def column(layout: Layout, names: str) -> int | None:
    """The place of the first of these names, whatever zone follows it."""
    keys = [key(re.sub(r"\(.*\)|\[.*\]|(?i:[ _]utc$)", "", header)) for header in layout.headers]
    return next((keys.index(name) for name in names.split() if name in keys), None)


def time_column(layout: Layout) -> int | None:
    return column(layout, _TIMES)


def end_column(layout: Layout) -> int | None:
    return column(layout, _ENDS)


def own_zone(source: Source, layout: Layout) -> str | None:
    """The time zone that the header of the times names."""
    header = layout.headers[time_column(layout) or 0]
    found = re.search(r"(?i)[(\[](.*(?:UTC|GMT|[CEW]ES?T).*)[)\]]|[ _](UTC)$", header)
    if not found:
        return None
    if (name := (found[1] or found[2]).upper()) not in _ZONES:
        raise InputError(
            f"{source.name}, line {layout.skip}: the zone in {header!r} is none of "
            f"{', '.join(_ZONES)}. Export it in UTC, or name the column `time` and give --timezone."
        )
    return _ZONES[name]


def read_series(
    source: Source,
    layout: Layout,
    places: Mapping[str, int | None],
    options: ReadOptions,
    folder: Path,
    what: str,
    clean: Callable[[pa.Table], pa.Table] = lambda block: block,
) -> Series:
    """Read the columns at `places`. `what` names the file in warnings, which show no path."""
    known = {places.get(c.name): c for c in _COLUMNS} | {time_column(layout): _COLUMNS[0]}
    unused = Column("", kept=False)
    layout = replace(
        layout, columns=tuple(known.get(i, unused) for i in range(len(layout.headers)))
    )
    headers = {name: layout.headers[i] for name, i in layout.kept.items()}
    with connect(folder) as db:
        intake = Intake(db, folder, options)
        blocks = (_with_plain_minus(clean(block)) for block in read_rows(source, layout, intake))
        typed.load_blocks(source, blocks, headers, _COLUMNS, intake, layout.separator)
        intake.flag("typed", "rejected", "no time", "time IS NULL")
        rows = db.sql(_once_each(options.timezone.key)).to_arrow_table()
        odd = db.execute("""SELECT reason, count(*), min(line) FROM problem_rows
                            GROUP BY reason ORDER BY 3""").fetchall()
    if rows["value"].null_count == len(rows):
        cause = f", line {odd[0][2]}: {odd[0][0]}, and" if odd else ":"
        raise InputError(
            f"{source.name}{cause} no row has both a time and a value under "
            f"{headers['value']!r}. Check the columns against the header."
        )
    if clash := rows.filter(rows["clashes"])[:1].to_pylist():
        raise InputError(
            f"{source.name}, lines {clash[0]['line']} and {clash[0]['last_line']}: two values "
            "for one time. Keep one series, with the date and the time in one column; if the "
            "clocks changed then, give --timezone."
        )
    if repeats := rows.filter(rows["repeats"])["last_line"].to_pylist():
        odd.append(("a repeat of another row, so counted once", len(repeats), min(repeats)))
    warnings = (
        f"{count:,} odd row{'s' * (count > 1)} in the {what} file, from line {line}: {reason}."
        for reason, count, line in odd
    )
    return Series(rows.select(["label", "time_us", "end_us", "value", "line"]), tuple(warnings))


def _with_plain_minus(block: pa.Table) -> pa.Table:
    """A negative price may be saved with a true minus sign, a trailing one, or brackets."""
    values = pc.replace_substring_regex(
        block["value"], r"^\s*(?:\x{2212}(.+)|\((.+)\)|(.*\d)-)\s*$", r"-\1\2\3"
    )
    return block.set_column(block.column_names.index("value"), "value", values)


def _once_each(zone: str) -> str:
    """Both rows of an hour that the clock repeats were read as the second: move one back."""

    def repeated(time: str) -> str:
        now, before = (
            f"timezone({literal(zone)}, to_timestamp(({time} - {us}) / 1e6))" for us in (0, HOUR_US)
        )
        return "false" if zone == "UTC" else f"{now} = {before}"

    return f"""
        WITH rows AS (
            SELECT concat_ws(' ', label, variant) AS label, time, "end", value,
                   line, line * sign(coalesce(nullif(covar_pop(line, time) OVER (), 0), 1)) AS place
            FROM typed WHERE time IS NOT NULL
        ), moved AS (
            SELECT *, time - CASE WHEN place < max(place) OVER (PARTITION BY label, time)
                                  THEN CASE WHEN {repeated("time")} THEN {HOUR_US} ELSE 0 END
                                  ELSE 0 END AS time_us
            FROM rows
        ), ended AS (
            -- An end in the repeated hour is the first such time after its start.
            SELECT *, "end" - CASE WHEN "end" - {HOUR_US} > time_us AND {repeated('"end"')}
                                   THEN {HOUR_US} ELSE 0 END AS end_us
            FROM moved
        )
        SELECT label, time_us, max(end_us) AS end_us, max(value) AS value, min(line) AS line,
               max(line) AS last_line, min(value) < max(value) AS clashes,
               count(value) > 1 AS repeats
        FROM ended GROUP BY label, time_us ORDER BY label, time_us"""


def spans(source: Source, rows: pa.Table, mend: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts, ends and values (NaN if blank) of one label's rows. `mend` is for a lone row."""
    start = rows["time_us"].to_numpy()
    given = rows["end_us"].fill_null(-1).to_numpy()
    refuse(source, rows, (given < 0) & (len(rows) == 1), "one row is no series", mend)
    end = np.where(given < 0, _ends_us(start), given) if len(rows) > 1 else given
    refuse(source, rows, end <= start, "it does not end after its start")
    refuse(source, rows, end[:-1] > start[1:], "it ends after the next row starts")
    # A bill for "the 1st to the 30th" means the 30th too.
    short = _opens_month(start) & _opens_month(given + DAY_US) & (given > start + DAY_US)
    cause = "it ends as the month's last day begins, which would leave that day out"
    refuse(source, rows, short, cause, "Give the first of the next month as its end.")
    return start, end, rows["value"].to_numpy()


def _opens_month(times_us: np.ndarray) -> np.ndarray:
    """Whether each time is, in some zone, the midnight at which a month starts."""
    days = (times_us + 13 * HOUR_US).astype("datetime64[us]").astype("datetime64[D]")
    return np.asarray(days == days.astype("datetime64[M]"))


def refuse(
    source: Source, rows: pa.Table, wrong: np.ndarray, cause: str, mend: str = "Mend or delete it."
) -> None:
    if wrong.any():
        raise InputError(
            f"{source.name}, line {rows['line'][int(wrong.argmax())]}: {cause}. {mend}"
        )


def _ends_us(times_us: np.ndarray) -> np.ndarray:
    """Until when each of two or more values holds: the next one, unless rows are missing.

    In a series that keeps a pace, a step of over 1.5 times those around it has a gap.
    The last value holds as long as the one before it.
    """
    steps = np.diff(times_us)
    alike = np.isclose(steps[1:], steps[:-1], rtol=0.12)
    usual = np.isclose(steps, np.sort(steps)[(len(steps) - 1) // 2], rtol=0.12)
    paced = (np.append(alike, False) | np.append(False, alike)) & (steps <= HOUR_US)
    paced |= usual & (usual.mean() > 0.6)
    if paced.mean() > 0.6:
        places = np.flatnonzero(paced)
        before = places[(np.searchsorted(places, np.arange(len(steps)), "right") - 1).clip(0)]
        steps = np.where(steps > 1.5 * steps[before], steps[before], steps)
    return np.asarray(times_us + np.append(steps, steps[-1]))
