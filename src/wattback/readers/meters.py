"""Readings of the facility's, a rack's or a node's meter: power over time, or energy a period."""

import re
from dataclasses import dataclass, replace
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
_UNITS = "W, kW, MW, Wh, kWh, MWh or J"
_COUNTER_ROWS = 10  # energy that rises this many times in a row is a counter's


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
    gauges = [
        _gauge(source, label, hosts.get(label, ()), rows[first:last], unit)
        for label, first, last in zip(names, firsts, [*firsts[1:], len(rows)], strict=True)
    ]
    warnings = read.warnings
    if blank := len(rows) - sum(len(gauge.watts) for gauge in gauges):
        warnings += (f"Blank meter readings ({blank:,}) are left out, and not taken for zero.",)
    basis = f"The meter's {layout.headers[place]!r} is " + (
        "the energy of each period" if unit in _JOULES else "the mean power"
    )
    basis += " from its start to its end." if places["end"] else " from its time to the next row's."
    kept = tuple(gauge for gauge in gauges if len(gauge.watts))
    return Meters(source.name, kept, unit in _JOULES, basis, warnings)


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


def _gauge(source: Source, name: str, nodes: tuple[str, ...], rows: pa.Table, unit: str) -> Gauge:
    start, end, values = series.spans(source, rows, "Give each meter two rows, or a column `end`.")
    series.refuse(source, rows, values < 0, "a reading cannot be negative")
    known = ~np.isnan(values)
    start, end, values = start[known], end[known], values[known]
    if unit in _WATTS:
        return Gauge(name, nodes, start, end, values * _WATTS[unit])
    rises = np.diff(values)
    if rows["end_us"].null_count and (rises >= 0).all() and (rises > 0).sum() >= _COUNTER_ROWS:
        raise InputError(
            f"{source.name}, line {rows['line'][0]}: the energy only rises from here, as a "
            "counter's does. Give each period as start, end and the kwh used in it."
        )
    return Gauge(name, nodes, start, end, values * _JOULES[unit] * SECOND_US / (end - start))
