"""Prices and carbon over time: plain tables, and the downloads of exchanges and grid operators."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.errors import InputError
from wattback.energy.steps import Steps
from wattback.readers.intake import ReadOptions
from wattback.readers.series import downloads, label_columns, parsing, rate_units
from wattback.readers.series.downloads import Download
from wattback.readers.series.parsing import Choices
from wattback.readers.series.rate_units import UNITS
from wattback.readers.series.table import Table, open_table
from wattback.readers.series.time_columns import TimeColumns, words
from wattback.readers.tables import unused
from wattback.readers.tables.columns import key

_ZONE_HEADERS = (
    "area zoneid pricearea biddingzone region regionid settlementpoint settlementpointname "
    "pnodename node location zone name pnodeid sequence marketrunid"
)
# Headers that name no unit, and whose values are in the default one.
_PLAIN = {
    "price": "value",
    "carbon": "value|(actual|forecast|carbon|co2|intensity|avg|average|mean)+",
}
_SUBJECT = {"price": "price|preis|prix|lmp|rate|cost", "carbon": "carbon|co2|intensity|moer|actual"}
_SECOND_CHOICES = {"export", "forecast", "feed", "sell"}
_MOST_FORECAST_RATIO = 100  # between the medians of a forecast and of what it forecasts


def read_steps(name: str, what: str, choices: Choices, options: ReadOptions, folder: Path) -> Steps:
    """Return the `what` (`price` or `carbon`) in a file, in money or grams a kWh.

    `choices.column` may name a zone of its rows as well as a column.
    """
    table = open_table(name, folder)
    download = downloads.recognise(table.headers)
    times = _times(table, download, choices.time, what)
    table = _wanted_rows(table, download)
    unclaimed = [i for i, header in enumerate(table.headers) if header and i not in times.positions]
    position, zone_names = _value_column(table, download, what, unclaimed, choices.column)
    unit_position = table.column("unit units")
    unclaimed = [i for i in unclaimed if i not in {position, unit_position}]
    table, labels, zone = _one_zone(table, times, what, position, unclaimed, zone_names)

    units = None if unit_position is None else table.cells[unit_position]

    def steps_in(column: int, unit: str | None) -> tuple[Steps, str]:
        """Return one column's values, and the unit that they were read in."""
        header = table.headers[column]
        cells = parsing.Values(header, table.cells[column], units=units)
        read = parsing.read_series(table, times, [cells], options, folder, what, download)
        rows, read_as, warnings = _per_kwh(table, read.rows, what, header, download, unit)
        basis = f"{header!r}{f' of {zone}' if zone else ''}, read as {rate_units.in_words(read_as)}"
        basis += f", with times in {read.zone} unless they have a zone"
        if read.ending:
            basis += ", each the end of its period"
        return _steps(table, rows, read.ending, what, basis, (*read.warnings, *warnings)), read_as

    steps, read_as = steps_in(position, choices.unit)
    others = [i for i in unclaimed if i not in labels]
    if what == "carbon" and (column := _forecast_column(table, position, others)) is not None:
        has_unit = rate_units.named_in(what, table.headers[column])
        others.remove(column)
        try:
            forecast = steps_in(column, None if has_unit else read_as)[0]
            steps = _with_forecast(table, steps, forecast)
        except InputError as error:
            warning = f"The carbon forecast is not used. {error}"
            steps = replace(steps, warnings=(*steps.warnings, warning))
    if others and not download.name:
        headers = [table.headers[i] for i in others]
        warning = unused.warning(f"the {what} file", headers, f"--{what}-column reads another.")
        steps = replace(steps, warnings=(*steps.warnings, warning))
    return steps


def _steps(
    table: Table, rows: pa.Table, ending: bool, what: str, basis: str, warnings: tuple[str, ...]
) -> Steps:
    """Return rows of times and values as steps. With `ending`, each time ends its period."""
    (start, end, values), faults = parsing.spans(
        table.source, rows, ending, f"Give its value as --{what}."
    )
    parsing.refuse(
        table.source, rows, (values < 0) & (what == "carbon"), "carbon cannot be negative"
    )
    known = ~np.isnan(values)
    if not known.any():
        raise InputError(faults[0].message)
    return Steps(
        table.source.name, start[known], end[known], values[known], basis, warnings, tuple(faults)
    )


def _with_forecast(table: Table, steps: Steps, forecast: Steps) -> Steps:
    """Return the steps with their forecast. Raises `InputError` if that is on another scale."""
    actual, expected = np.median(steps.values), np.median(forecast.values)
    if max(actual, expected) > _MOST_FORECAST_RATIO * min(actual, expected):
        raise table.error(
            f"its forecast is typically {expected:g} g/kWh, and its carbon {actual:g}. Name each "
            "one's unit in its header."
        )
    warnings = tuple(f"In the carbon forecast: {each}" for each in forecast.warnings)
    return replace(steps, forecast=forecast, warnings=(*steps.warnings, *warnings))


def _forecast_column(table: Table, position: int, others: Sequence[int]) -> int | None:
    """Return the position of the one column that forecasts the carbon at `position`, if any."""

    def subject(i: int) -> set[str]:
        return set(words(table.headers[i])) - {"forecast"}

    found = [
        i
        for i in others
        if "forecast" in words(table.headers[i])
        and (
            subject(i) <= subject(position)
            or re.search(_SUBJECT["carbon"], key(table.headers[i]))
            or rate_units.named_in("carbon", table.headers[i])
        )
    ]
    return found[0] if len(found) == 1 else None


def _times(table: Table, download: Download, asked: str | None, what: str) -> TimeColumns:
    """Return the columns of times, corrected by what is known of the download."""
    times = parsing.times_of(table, asked, what)
    if times.start in downloads.matching(table.headers, download.end) and not times.named:
        return replace(times, start=None, end=times.start)
    return replace(times, end=None) if download.wrong_ends and times.start is not None else times


def _wanted_rows(table: Table, download: Download) -> Table:
    """Return the rows that hold the price itself.

    Some downloads have rows for the parts of a price, or for prices that were corrected.
    """
    if not download.only or (position := table.column(download.only[0])) is None:
        return table
    wanted = pc.equal(pc.utf8_upper(table.cells[position]), download.only[1])
    if not pc.any(wanted).as_py():
        raise table.error(
            f"no row has {download.only[1]} under {table.headers[position]!r}. Download the price."
        )
    return table.where(wanted)


def _matching(names: Sequence[str], wanted: str) -> list[int]:
    """Return the positions of the names that equal `wanted`, or else start with it, or hold it."""
    for test in (str.__eq__, str.startswith, str.__contains__):
        if found := [i for i, name in enumerate(names) if test(key(name), key(wanted))]:
            return found
    return []


def _value_column(
    table: Table, download: Download, what: str, unclaimed: Sequence[int], wanted: str | None
) -> tuple[int, list[str]]:
    """Return the position of the values, and the parts of `wanted` that must name a zone."""
    headers = table.headers
    if not unclaimed:
        raise table.error(f"it has only times. Add a column of the {what}.")
    amounts = [i for i in unclaimed if table.holds_amounts(i)] or list(unclaimed)
    named, zone_names = [], []
    if wanted:
        whole = _matching([headers[i] for i in amounts], wanted)
        for part in [wanted] if whole else wanted.split(","):
            if found := _matching([headers[i] for i in amounts], part):
                named = [amounts[i] for i in found]
            else:
                zone_names.append(part.strip())
    usual = downloads.matching(headers, download.value)
    with_unit = [
        i for i in amounts if key(headers[i]) == "value" or rate_units.named_in(what, headers[i])
    ]
    likely = [i for i in amounts if re.search(_SUBJECT[what], key(headers[i]))]

    def first_choices(positions: Sequence[int]) -> list[int]:
        return [i for i in positions if _SECOND_CHOICES.isdisjoint(words(headers[i]))]

    # A forecast or an export price is not preferred merely because only its header has a unit.
    choices = named or usual or first_choices(with_unit) or first_choices(likely)
    choices = choices or with_unit or likely or amounts
    choices = first_choices(choices) or choices
    if len(choices) != 1:
        cause = f"{len(choices)} columns could hold the {what}"
        raise _ask_for_column(table, what, cause, [headers[i] for i in choices])
    return choices[0], zone_names


def _ask_for_column(table: Table, what: str, cause: str, names: Sequence[str]) -> InputError:
    """Return a refusal that lists the `names` from which the user can choose."""
    listed = "; ".join(name.partition(" [")[0][:50] for name in names[:20])
    return table.error(f"{cause}. Give --{what}-column with one of: {listed}.")


def _one_zone(
    table: Table,
    times: TimeColumns,
    what: str,
    position: int,
    unclaimed: Sequence[int],
    wanted: Sequence[str],
) -> tuple[Table, list[int], str]:
    """Return the rows of one zone or auction, the columns that name it, and its name."""
    named = [
        i
        for name in _ZONE_HEADERS.split()
        if (i := table.column(name)) in unclaimed and i is not None
    ]
    positions = label_columns.find(table, times, named, unclaimed)
    positions = sorted({*named[:1], *positions})
    labels = label_columns.joined(table, positions)
    with_values = labels.filter(pc.match_substring_regex(table.cells[position], r"\d"))
    names = chosen = sorted(pc.unique(with_values if len(with_values) else labels).to_pylist())
    for part in wanted:
        exact = [name for name in chosen if key(part) in map(key, name.split())]
        chosen = exact or [chosen[i] for i in _matching(chosen, part)]
    if not chosen:
        cause = f"no column or zone {','.join(wanted)!r}"
        raise _ask_for_column(table, what, cause, names if positions else table.headers)
    if len(chosen) > 1:
        raise _ask_for_column(table, what, "it holds several zones or auctions", chosen)
    rows = table.where(pc.equal(labels, chosen[0]))
    return rows, positions, chosen[0].removesuffix(" Without Sequence")


def _per_kwh(
    table: Table, rows: pa.Table, what: str, header: str, download: Download, asked: str | None
) -> tuple[pa.Table, str, list[str]]:
    """Return the rows in money or grams a kWh, the unit that they were read in, and warnings."""
    texts = pc.unique(rows["unit"]).to_pylist()
    in_cells = {text: unit for text in texts if (unit := rate_units.named_in(what, text))}
    in_file = rate_units.named_in(what, header) or next(iter(in_cells.values()), None)
    in_file = in_file or (download.unit if what == "price" else None)
    stated = rate_units.stated(what, asked) if asked else None
    plain = rate_units.default(what) if re.fullmatch(_PLAIN[what], key(header)) else None
    if not (unit := stated or in_file or plain):
        raise table.error(
            f"{header!r} names no unit of {what}. Give --{what}-unit with one of "
            f"{', '.join(UNITS[what])}."
        )
    sizes = UNITS[what]
    # A bare currency after a number says nothing of the energy that it buys.
    bare = [text for text in texts if re.fullmatch(r"|[€$£]|[A-Z]{3}", text)]
    factors = dict.fromkeys(bare, 1.0) | {
        t: sizes[u] / sizes[in_file or u] for t, u in in_cells.items()
    }
    rows, warnings = parsing.scaled(rows, factors, what)
    values = rows["value"].drop_null().to_numpy()
    if not len(values):
        raise table.error(f"{texts[0]!r} is no unit of {what}. Remove it, and give --{what}-unit.")
    # The option overrules only a header that cannot be right.
    if (
        in_file
        and sizes[in_file] != sizes[unit]
        and not rate_units.implausible_side(what, values * sizes[in_file], header)
    ):
        raise table.error(f"{header!r} is not in {unit}. Leave out --{what}-unit.")
    subject = f"{table.source.name}: {header!r} is"
    rate_units.check_size(what, values, unit, bool(stated), f"{header} {in_file or ''}", subject)
    position = rows.column_names.index("value")
    return (
        rows.set_column(position, "value", pc.multiply(rows["value"], sizes[unit])),
        unit,
        warnings,
    )
