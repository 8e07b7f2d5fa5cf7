"""Values over time, such as prices or meter readings: one row for each time and label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.database import connect, literal, run_on
from wattback.core.errors import InputError
from wattback.core.text import counted
from wattback.core.units import DAY_US, HOUR_US, SECOND_US
from wattback.energy.steps import Fault
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.series import downloads, time_columns
from wattback.readers.series.downloads import Download
from wattback.readers.series.table import AMOUNT, OddRows, Table, odd_rows
from wattback.readers.series.time_columns import TimeColumns
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column

_COLUMNS = (
    Column("time", "time", vital=True),
    Column("value", "number"),
    Column("end", "time", vital=True),
    Column("label"),
    Column("unit"),
)
# How gaps are found in a series that has no column of ends. All three are a judgement.
_PACE_TOLERANCE = 0.12  # steps that differ by less than this share are at one pace
_MIN_PACED_SHARE = 0.6  # a series keeps a pace if more than this share of its steps do
_GAP_FACTOR = 1.5  # a step that is this many times as long as the pace holds a gap

Spans = tuple[np.ndarray, np.ndarray, np.ndarray]  # starts, ends and values


@dataclass(frozen=True)
class Choices:
    """What the user says of a file: its column of values, their unit, and its column of times."""

    column: str | None = None
    unit: str | None = None
    time: str | None = None


@dataclass(frozen=True)
class Series:
    """The values of a file at their times.

    `rows` is sorted, and has label, time_us, end_us, value, unit, line, last_line and clashes. A
    blank value is null. `clashes` marks a time with two values, on `line` and `last_line`. If
    `ending`, each time ends its period. `zone` is the one that the file's times were read in.
    """

    rows: pa.Table
    ending: bool
    zone: str
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Values:
    """Cells to read, one for each row of a table, with each one's label and unit if it has any."""

    header: str
    cells: pa.ChunkedArray
    labels: pa.ChunkedArray | str = ""
    units: pa.ChunkedArray | None = None


def times_of(table: Table, asked: str | None, what: str) -> TimeColumns:
    """Return the table's columns of times. `asked` is the text of the option --WHAT-time."""
    try:
        return time_columns.find_times(table.headers, table.sample, asked, f"--{what}-time")
    except InputError as error:
        raise table.error(str(error)) from None


def read_series(
    table: Table,
    times: TimeColumns,
    values: Sequence[Values],
    options: ReadOptions,
    folder: Path,
    what: str,
    download: Download = downloads.NONE,
) -> Series:
    """Return the values at their times.

    `what` is the file's subject, such as `price`. It names the file in warnings, which show no
    path.
    """
    source, option = table.source, f"--{what}-time"
    when = " ".join(
        table.headers[i] for i in times.positions if i != times.end or times.start is None
    )
    try:
        texts = time_columns.joined(dict(enumerate(table.cells)), table.headers, times, option)
        zone = times.zone or time_columns.zone_in(when, options.zone_given, option) or download.zone
    except InputError as error:
        raise table.error(str(error)) from None
    dates = time_columns.date_order(texts["time"]) if options.dates != "serial" else None
    # A download keeps its own spelling, whatever was said for the logs.
    options = replace(
        options,
        timezone=ZoneInfo(zone) if zone else options.timezone,
        dates=(dates or download.dates) if download.dates else (options.dates or dates),
        decimal=None if download.name else options.decimal,
        zone_given=options.zone_given or bool(zone),
    )
    whole: dict[str, pa.ChunkedArray] = {
        name: texts.pop(name) for name in ("time", "end") if name in texts
    }
    headers = {"time": when, "value": values[0].header, "label": "label", "unit": "unit"}
    if "end" in whole:
        headers["end"] = when if times.end is None else table.headers[times.end]
    block = pa.concat_tables(
        pa.table({**whole, **_amounts(one), "line": table.lines}) for one in values
    )
    absent = {name: pa.nulls(len(table.lines), pa.int64()) for name in ("end_shift", "length_s")}
    with connect(folder) as db:
        intake = Intake(db, folder, options)
        typed.load_blocks(source, iter([block]), headers, _COLUMNS, intake, table.layout.separator)
        intake.flag("typed", "rejected", "no time", "time IS NULL")
        shifts = pa.table({**absent, **texts, "line": table.lines})
        run_on(db, shifts, "CREATE TABLE shifts AS FROM block")
        rows = db.sql(_once_each(options.timezone.key, times.date is not None)).to_arrow_table()
        odd = sorted([*table.odd, *odd_rows(intake)], key=lambda found: found.first_line)
    if rows["value"].null_count == len(rows):
        cause = f", line {odd[0].first_line}: {odd[0].reason}, and" if odd else ":"
        raise InputError(
            f"{source.name}{cause} no row has both a time and a value under "
            f"{headers['value']!r}. Check the columns against the header."
        )
    if repeats := rows.filter(rows["repeats"])["last_line"].to_pylist():
        odd.append(OddRows("a repeat of another row, so counted once", len(repeats), min(repeats)))
    warnings = (
        f"{counted(count, 'odd row')} in the {what} file, from line {line}: {reason}."
        for reason, count, line in odd
    )
    ending = times.start is None and "end" not in whole and "length_s" not in texts
    return Series(rows.drop_columns("repeats"), ending, options.timezone.key, tuple(warnings))


def _amounts(values: Values) -> dict[str, pa.ChunkedArray]:
    """Return the `value` of each cell apart from its `unit`, and its `label`."""
    # nvidia-smi writes [N/A] or [Not Supported], and ipmitool `no reading`.
    cells = pc.replace_substring_regex(values.cells, r"(?i)^(\[[^\d]*\]|no reading|no data)$", "")
    parts = pc.extract_regex(cells, AMOUNT)
    sign, number, unit = (pc.struct_field(parts, name) for name in ("sign", "number", "unit"))
    numbers = pc.coalesce(pc.binary_join_element_wise(sign, number, ""), cells)
    # A negative price may be saved with a true minus sign, a trailing one, or brackets.
    numbers = pc.replace_substring_regex(
        numbers, r"^(?:\x{2212}(.+)|\((.+)\)|(.*\d)-)$", r"-\1\2\3"
    )
    labels = values.labels
    return {
        "value": numbers,
        "label": pa.chunked_array([pa.repeat(labels, len(cells))])
        if isinstance(labels, str)
        else labels,
        "unit": unit.fill_null("") if values.units is None else values.units,
    }


def _once_each(zone: str, dated_apart: bool) -> str:
    """Return the query that gives one row for each label and time.

    Both rows of an hour that the clock repeats were read as the second, so one is moved back.
    """

    def repeated(time: str) -> str:
        now, before = (
            f"timezone({literal(zone)}, to_timestamp(({time} - {us}) / 1e6))" for us in (0, HOUR_US)
        )
        return "false" if zone == "UTC" else f"{now} = {before}"

    # Beside a column of dates, 22:00 to 06:00 ends on the next day.
    next_day = f'CASE WHEN "end" < time - {HOUR_US} THEN {DAY_US} ELSE 0 END' if dated_apart else 0
    return f"""
        WITH shifted AS (
            SELECT coalesce(label, '') AS label, value, coalesce(unit, '') AS unit, line, length_s,
                   time + time_shift * {SECOND_US} AS time,
                   "end" + end_shift * {SECOND_US} AS "end"
            FROM typed JOIN shifts USING (line) WHERE time IS NOT NULL
        ), rows AS (
            SELECT * REPLACE ("end" + {next_day} AS "end"),
                   line * sign(coalesce(nullif(covar_pop(line, time) OVER (), 0), 1)) AS place
            FROM shifted
        ), moved AS (
            SELECT *, time - CASE WHEN place < max(place) OVER (PARTITION BY label, time)
                                  THEN CASE WHEN {repeated("time")} THEN {HOUR_US} ELSE 0 END
                                  ELSE 0 END AS time_us
            FROM rows
        ), ended AS (
            -- An end in the repeated hour is the first such time after its start.
            SELECT *, coalesce(
                time_us + length_s * {SECOND_US},
                "end" - CASE WHEN "end" - {HOUR_US} > time_us AND {repeated('"end"')}
                             THEN {HOUR_US} ELSE 0 END) AS end_us
            FROM moved
        )
        SELECT label, time_us, max(end_us) AS end_us, max(value) AS value, max(unit) AS unit,
               min(line) AS line, max(line) AS last_line,
               coalesce(min(value) < max(value), false) AS clashes,
               count(value) > 1 AND min(value) = max(value) AS repeats
        FROM ended GROUP BY label, time_us ORDER BY label, time_us"""


def scaled(rows: pa.Table, factors: Mapping[str, float], what: str) -> tuple[pa.Table, list[str]]:
    """Return the rows with each value multiplied by the factor of its `unit`.

    Values in a unit that has no factor become null, and a warning of them is returned too.
    """
    positions = pc.index_in(rows["unit"], pa.array(list(factors), pa.string()))
    values = pc.multiply(
        rows["value"], pa.array(list(factors.values()), pa.float64()).take(positions)
    )
    lost = rows["line"].filter(pc.and_(pc.is_null(values), pc.is_valid(rows["value"])))
    warnings = []
    if len(lost):
        warnings.append(
            f"Values in other units ({len(lost):,}) are left out of the {what} file, from line "
            f"{pc.min(lost).as_py()}."
        )
    return rows.set_column(rows.column_names.index("value"), "value", values), warnings


def spans(source: Source, rows: pa.Table, ending: bool, remedy: str) -> tuple[Spans, list[Fault]]:
    """Return one label's starts, ends and values (NaN if blank), and the rows that conflict.

    `remedy` is the advice for a file with only one row.
    """
    start = rows["time_us"].to_numpy()
    given = rows["end_us"].fill_null(-1).to_numpy()
    clashes = rows["clashes"].to_numpy()
    if len(rows) == 1 and clashes[0]:
        raise InputError(_clash_message(source, rows, 0))
    refuse(source, rows, (given < 0) & (len(rows) == 1), "one row is no series", remedy)
    if ending:
        start, end = -_ends_us(-start[::-1])[::-1], start
    else:
        end = np.where(given < 0, _ends_us(start), given) if len(rows) > 1 else given
    # A bill for "the 1st to the 30th" means the 30th too.
    short = _opens_month(start) & _opens_month(given + DAY_US) & (given > start + DAY_US)
    cause = "it ends as the month's last day begins, which would leave that day out"
    refuse(source, rows, short, cause, "Give the first of the next month as its end.")

    following = np.append(start[1:], max(end[-1], start[-1] + 1))
    wrong = clashes | (end <= start) | (end > following)
    faults = []
    for row in np.flatnonzero(wrong).tolist():
        cause = (
            "does not end after its start"
            if end[row] <= start[row]
            else "ends after the next row starts"
        )
        message = f"{source.name}, line {rows['line'][row]}: it {cause}. Mend or delete it."
        until_us = int(end[row] if end[row] > start[row] else following[row])
        message = _clash_message(source, rows, row) if clashes[row] else message
        faults.append(Fault(int(start[row]), until_us, message))
    if wrong.all():
        raise InputError(faults[0].message)
    return (start, end, np.where(wrong, np.nan, rows["value"].to_numpy())), faults


def _clash_message(source: Source, rows: pa.Table, row: int) -> str:
    return (
        f"{source.name}, lines {rows['line'][row]} and {rows['last_line'][row]}: two values for "
        "one time. Delete one, or name each row's zone or device in a column; if the clocks "
        "changed then, give --timezone."
    )


def _opens_month(times_us: np.ndarray) -> np.ndarray:
    """Return whether each time is, in some zone, the midnight at which a month starts."""
    days = (times_us + 13 * HOUR_US).astype("datetime64[us]").astype("datetime64[D]")
    return np.asarray(days == days.astype("datetime64[M]"))


def refuse(
    source: Source,
    rows: pa.Table,
    wrong: np.ndarray,
    cause: str,
    remedy: str = "Mend or delete it.",
) -> None:
    """Raise `InputError` at the line of the first row that is `wrong`, if there is one."""
    if wrong.any():
        raise InputError(
            f"{source.name}, line {rows['line'][int(wrong.argmax())]}: {cause}. {remedy}"
        )


def _ends_us(times_us: np.ndarray) -> np.ndarray:
    """Return until when each of two or more values holds: the next one, unless rows are missing.

    In a series that keeps a pace, a value before a gap holds for one usual step. The last value
    holds as long as the one before it.
    """
    steps = np.diff(times_us)
    alike = np.isclose(steps[1:], steps[:-1], rtol=_PACE_TOLERANCE)
    usual = np.isclose(steps, np.sort(steps)[(len(steps) - 1) // 2], rtol=_PACE_TOLERANCE)
    paced = (np.append(alike, False) | np.append(False, alike)) & (steps <= HOUR_US)
    paced |= usual & (usual.mean() > _MIN_PACED_SHARE)
    if paced.mean() > _MIN_PACED_SHARE:
        positions = np.flatnonzero(paced)
        before = positions[(np.searchsorted(positions, np.arange(len(steps)), "right") - 1).clip(0)]
        steps = np.where(steps > _GAP_FACTOR * steps[before], steps[before], steps)
    return np.asarray(times_us + np.append(steps, steps[-1]))
