"""Readings of the facility's, a rack's or a node's meter: power, energy a period, or a counter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.database import connect, run_on
from wattback.errors import InputError
from wattback.history import hostlist
from wattback.readers import series
from wattback.readers.intake import ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables.layout import Layout
from wattback.units import KWH_J, SECOND_US

_WATTS = {"w": 1.0, "watt": 1.0, "watts": 1.0, "kw": 1e3, "mw": 1e6}
_JOULES = {"wh": KWH_J / 1e3, "kwh": KWH_J, "mwh": KWH_J * 1e3, "j": 1.0}
_Spans = tuple[np.ndarray, np.ndarray, np.ndarray]  # starts, ends and values
_UNITS = "W, kW, MW, Wh, kWh, MWh or J"
_COUNTER_RISES = 10  # energy that rises this many times for each fall is a counter's
_COUNTER = r"counter|cumul|lifetime|z(ä|ae)hlerstand"
_LEAP = 100  # times the usual rate, for a rise to be a faulty reading
_PERIOD = r"period|interval|delta"


@dataclass(frozen=True, eq=False)
class Gauge:
    """One meter's mean watts over spans that do not overlap. With no nodes, the facility's."""

    name: str
    nodes: tuple[str, ...]
    start_us: np.ndarray
    end_us: np.ndarray
    watts: np.ndarray


@dataclass(frozen=True)
class Meters:
    file: str
    gauges: tuple[Gauge, ...]
    by_period: bool  # whether the readings are energy, and not power
    basis: str
    warnings: tuple[str, ...]

    @property
    def facility(self) -> bool:
        return not self.gauges[0].nodes


def read_meters(name: str, stated: str | None, options: ReadOptions, folder: Path) -> Meters:
    source, layout = series.open_table(name, folder)
    places = {
        "label": series.column(layout, "node nodes host hosts hostname nodelist nodename"),
        "end": series.end_column(layout),
    }
    place, unit = _value_column(source, layout, {*places.values()}, stated)
    if zone := series.own_zone(source, layout):
        options = replace(options, timezone=ZoneInfo(zone))
    read = series.read_series(source, layout, {**places, "value": place}, options, folder, "meter")
    rows = read.rows
    labels = pc.dictionary_encode(rows["label"].combine_chunks())
    names = labels.dictionary.to_pylist()
    firsts = np.flatnonzero(np.diff(labels.indices.to_numpy(), prepend=-1))
    lines = rows["line"].to_numpy()[firsts]
    hosts = _hosts(source, names, lines, folder)
    parts = [rows[first:last] for first, last in pairwise([*firsts, len(rows)])]
    series.refuse(source, rows, rows["value"].to_numpy() < 0, "a reading cannot be negative")

    header, has_ends = layout.headers[place], places["end"] is not None
    warnings, counter = list(read.warnings), False
    if unit in _JOULES:
        counter = _is_counter(source, parts, stated or "", header, has_ends, warnings)
    spans = _counted(source, parts, warnings) if counter else _given(source, parts, warnings)
    gauges = tuple(
        Gauge(label, hosts.get(label, ()), start, end, _watts(values, end - start, unit))
        for label, (start, end, values) in zip(names, spans, strict=True)
        if len(values)
    )
    what = "the energy of each period" if unit in _JOULES else "the mean power"
    what += " from its start to its end" if has_ends else " from its time to the next row's"
    what = "a counter, whose rise from one reading to the next was used" if counter else what
    basis = f"The meter's {header!r} is {what}."
    return Meters(source.name, gauges, unit in _JOULES, basis, tuple(warnings))


def _told(header: str) -> str | None:
    words = re.findall(r"[a-z]+", header.lower())
    rate = re.search(r"/ ?[km]?wh|per.[km]?wh|co2|price|cost", header.lower())
    return None if rate else next((w for w in words[::-1] if w in _WATTS | _JOULES), None)


def _value_column(
    source: Source, layout: Layout, taken: set[int | None], stated: str | None
) -> tuple[int, str]:
    unit = stated and _told(stated)
    if stated and not unit:
        raise InputError(f"--meter-unit {stated} is not known. Choose from {_UNITS}.")
    taken = taken | {series.time_column(layout)}
    rest = {
        i: _told(header) for i, header in enumerate(layout.headers) if header and i not in taken
    }
    told = [i for i in rest if rest[i]]
    sizes = _WATTS | _JOULES

    def same(other: str | None) -> bool:
        return not unit or (sizes[other or ""], other in _WATTS) == (sizes[unit], unit in _WATTS)

    choices = [i for i in told if same(rest[i])] if told else list(rest)
    where = f"{source.name}, line {layout.skip or 1}"
    if len(choices) != 1:
        raise InputError(
            f"{where}: {len(choices)} of the columns {', '.join(layout.headers[:20])} could hold "
            f"readings{f' in {stated}' if stated else ''}. Keep one, named watts or kwh, and name "
            "each row's hosts in a column `node`."
        )
    if found := rest[choices[0]] or unit:
        return choices[0], found
    raise InputError(
        f"{where}: {layout.headers[choices[0]]!r} names no unit. Call the column watts or kwh, "
        f"or give --meter-unit with one of {_UNITS}."
    )


def _hosts(
    source: Source, labels: list[str], lines: np.ndarray, folder: Path
) -> dict[str, tuple[str, ...]]:
    """Each meter's nodes. No node may be behind two, or it would count twice."""
    if labels == [""]:
        return {}
    with connect(folder) as db:
        lists = pa.table({"hostlist": labels, "line": lines, "file": [source.name] * len(labels)})
        run_on(db, lists, "CREATE TABLE lists AS FROM block")
        hostlist.expand(db, "SELECT hostlist, {'file': file, 'line': line} AS place FROM lists")
        hosts = dict(db.execute("SELECT hostlist, nodes FROM hostlists").fetchall())
    seen: set[str] = set()
    for label, line in zip(labels, lines, strict=True):
        if label not in hosts:
            raise InputError(
                f"{source.name}, line {line}: {label[:60]!r} is no host list. Write cn[01-16], "
                "and keep the facility's readings in a file with no column `node`."
            )
        if twice := seen.intersection(hosts[label]):
            raise InputError(
                f"{source.name}, line {line}: {min(twice)} is behind two meters, and would count "
                "twice. Keep racks and their nodes in separate files."
            )
        seen.update(hosts[label])
    return {label: tuple(nodes) for label, nodes in hosts.items()}


def _watts(values: np.ndarray, span_us: np.ndarray, unit: str) -> np.ndarray:
    factor = _WATTS[unit] if unit in _WATTS else _JOULES[unit] * SECOND_US / span_us
    return np.asarray(values * factor)


def _given(source: Source, parts: Sequence[pa.Table], warnings: list[str]) -> list[_Spans]:
    spans = []
    for rows in parts:
        start, end, values = series.spans(
            source, rows, "Give each meter two rows, or a column `end`."
        )
        known = ~np.isnan(values)
        spans.append((start[known], end[known], values[known]))
    if blank := sum(rows["value"].null_count for rows in parts):
        warnings.append(f"Blank meter readings ({blank:,}) are left out, and not taken for zero.")
    return spans


def _says_counter(name: str) -> bool | None:
    told = re.search(f"{_COUNTER}|{_PERIOD}", name, re.IGNORECASE)
    return bool(re.search(_COUNTER, name, re.IGNORECASE)) if told else None


def _is_counter(
    source: Source,
    parts: Sequence[pa.Table],
    stated: str,
    header: str,
    has_ends: bool,
    warnings: list[str],
) -> bool:
    """Whether the energy is a running total: as the unit says, or its header and shape."""
    steps = np.concatenate([np.diff(_polled(rows)[1]) for rows in parts])
    rises, falls = int(np.sum(steps > 0)), int(np.sum(steps < 0))
    climbs = rises >= _COUNTER_RISES * (1 + falls)
    told, named = _says_counter(stated), _says_counter(header)
    if told is None and named and falls > max(2, rises / 3):
        warnings.append(
            f"The meter's {header!r} falls too often for a counter, so it is read as each period's."
        )
        return False
    if told is None and named is False and climbs and not has_ends:
        raise InputError(
            f"{source.name}: {header!r} names a period, but keeps rising as a counter does. Give "
            "--meter-unit 'kWh counter' or 'kWh a period', with your unit."
        )
    said = named if told is None else told
    if said and has_ends and (told or climbs):
        raise InputError(
            f"{source.name}: a counter has one time for each reading. Remove the column of "
            "starts or of ends."
        )
    if said is not None:
        return said and not has_ends
    if climbs and not has_ends:
        warnings.append(
            "The meter's energy keeps rising, so it is read as a counter. If it is each period's, "
            "add `a period` to its unit, as in --meter-unit 'kWh a period'."
        )
        return True
    if rises > _COUNTER_RISES * max(falls, has_ends):
        warnings.append(
            "The meter's energy is read as each period's, though it rises as a counter would. If "
            "it is one, add `counter` to its unit, as in --meter-unit 'kWh counter'."
        )
    return False


def _polled(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Times and readings. A later 0 is a failed poll, or a restart that shows without it."""
    values = rows["value"].to_numpy()
    good = (values > 0) | ((values == 0) & (np.fmax.accumulate(values) == 0))
    return rows["time_us"].to_numpy()[good], values[good]


def _counted(source: Source, parts: Sequence[pa.Table], warnings: list[str]) -> list[_Spans]:
    """The rises, but not those into or out of a reading that may be faulty."""
    spans, left_out = [], 0
    for rows in parts:
        times_us, values = _polled(rows)
        rises = np.diff(values)
        fell = rises < 0
        peaked = fell & np.append(False, values[2:] >= values[:-2])[: len(fell)]
        rates = rises / np.diff(times_us).clip(1)
        leapt = rates > _LEAP * np.median(rates[rises > 0]) if (rises > 0).any() else fell
        good = ~fell & ~leapt & ~np.append(peaked, False)[1:]
        good &= ~np.append(False, fell & ~peaked)[:-1]
        spans.append((times_us[:-1][good], times_us[1:][good], rises[good]))
        left_out += int(np.sum(~good))
    if not any(len(rises) for _, _, rises in spans):
        raise InputError(f"{source.name}: a counter needs two readings, the second no lower.")
    if left_out:
        warnings.append(
            f"Where a counter falls or leaps, the periods beside that reading ({left_out:,}) are "
            "left out."
        )
    return spans
