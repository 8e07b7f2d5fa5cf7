"""Prices and carbon over time: plain tables, and SMARD, ENTSO-E and Electricity Maps downloads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.errors import InputError
from wattback.readers import series
from wattback.readers.intake import ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables.columns import key
from wattback.readers.tables.layout import Layout

# What each unit is in money, or in grams, a kWh. The first is the default.
UNITS = {
    "price": {"kWh": 1.0, "MWh": 1e-3, "ct/kWh": 1e-2},
    "carbon": {"g/kWh": 1.0, "kg/kWh": 1e3, "kg/MWh": 1.0, "t/MWh": 1e3, "lb/MWh": 0.45359237},
}
_PRICE = r"(eur|euro|usd|gbp|chf|sek|nok|dkk|pln|czk|cad|aud|jpy|€|\$|£|price|value|cost)"
_CARBON = r"(lbs?|kg|g|t) ?(?:of )?(?:co[2₂] ?(?:eq|e)?)?"
# The column that a download is read by, unless another is asked for.
_DEFAULTS = (r"^(Deutschland/Luxemburg|Germany/Luxembourg)", r"^Day-ahead", r"\((LCA|Life cycle)\)")
# A plain value beyond these is more likely in another unit.
_USUAL = {"price": (0.0, 5.0), "carbon": (2.0, 2_000.0)}


@dataclass(frozen=True, eq=False)
class Steps:
    """Each value, for one kWh, holds from its start to its end. `basis` says how it was read."""

    file: str
    start_us: np.ndarray
    end_us: np.ndarray
    values: np.ndarray
    basis: str
    warnings: tuple[str, ...]


def unit_factor(what: str, unit: str | None) -> float:
    stated = _stated(what, unit) if unit else next(iter(UNITS[what]))
    return UNITS[what][stated]


def read_steps(
    name: str, what: str, wanted: str | None, unit: str | None, options: ReadOptions, folder: Path
) -> Steps:
    """`what` is price or carbon. `wanted` names a column, or a zone that rows are labelled with."""
    source, layout = series.open_table(name, folder)
    label = series.column(layout, "area zoneid zone")
    named = _matching(layout.headers, wanted) if wanted else []
    if wanted and not named and label is None:
        raise _choice(source, layout, what, f"no column {wanted!r}", layout.headers)
    place = _value_column(source, layout, what, named)
    header = layout.headers[place]
    read_as = _unit(source, layout, what, header, unit)

    times = key(layout.headers[series.time_column(layout) or 0])
    entsoe = times.startswith("mtu")
    smard = times == "datumvon" or (times == "startdate" and "[€/MWh]" in header)
    zone = series.own_zone(source, layout) or ("Europe/Berlin" if smard else None)
    if zone:
        options = ReadOptions(timezone=ZoneInfo(zone), dates=options.dates, decimal=None)
    places = {
        "value": place,
        "label": label,
        "variant": series.column(layout, "sequence"),
        # The downloads' ends are wrong around a change of the clocks.
        "end": None if smard else series.end_column(layout),
    }
    if entsoe:
        options = replace(options, dates="dmy")
    clean = _starts_only if entsoe else lambda block: block
    read = series.read_series(source, layout, places, options, folder, what, clean)
    rows, chosen = _one_zone(source, layout, what, read.rows, None if named else wanted)
    start, end, values = series.spans(source, rows, f"Give its value as --{what}.")
    series.refuse(source, rows, (values < 0) & (what == "carbon"), "carbon cannot be negative")
    known = ~np.isnan(values)
    start, end, values = start[known], end[known], values[known] * UNITS[what][read_as]

    warnings = read.warnings
    low, high = _USUAL[what]
    typical = float(np.median(np.abs(values)))
    if not unit and key(header) == "value" and not low <= typical <= high:
        warnings += (
            f"The {what} file's values, about {typical:.3g}, are read as {_spelt(read_as)}. "
            f"If they are not, give --{what}-unit.",
        )
    basis = f"{header!r}{f' of {chosen}' if chosen else ''}, read as {_spelt(read_as)}"
    basis += f", with times in {options.timezone.key}{'' if zone else ' unless they have a zone'}"
    return Steps(source.name, start, end, values, basis, warnings)


def _spelt(unit: str) -> str:
    return unit if "/" in unit else f"per {unit}"


def _starts_only(block: pa.Table) -> pa.Table:
    starts = pc.replace_substring_regex(block["time"], r"( \(\w+\))? - .*", "")
    return block.set_column(block.column_names.index("time"), "time", starts)


def _matching(names: Sequence[str], wanted: str) -> list[int]:
    """The names equal to `wanted`, or else those that start with it, or else hold it."""
    for test in (str.__eq__, str.startswith, str.__contains__):
        if found := [i for i, name in enumerate(names) if test(key(name), key(wanted))]:
            return found
    return []


def _value_column(source: Source, layout: Layout, what: str, named: list[int]) -> int:
    headers = layout.headers
    taken = {series.time_column(layout), series.end_column(layout)}
    rest = [i for i, header in enumerate(headers) if header and i not in taken]
    told = [i for i in rest if key(headers[i]) == "value" or _told(what, headers[i])]
    usual = [i for i in told if any(re.search(p, headers[i], re.I) for p in _DEFAULTS)]
    choices = [i for i in named if i in rest] or usual or told or rest
    if len(choices) != 1:
        cause = f"{len(choices)} columns could hold the {what}"
        raise _choice(source, layout, what, cause, [headers[i] for i in choices])
    return choices[0]


def _choice(
    source: Source, layout: Layout, what: str, cause: str, names: Sequence[str]
) -> InputError:
    listed = "; ".join(name.partition(" [")[0][:50] for name in names[:20])
    return InputError(
        f"{source.name}, line {layout.skip or 1}: {cause}. "
        f"Give --{what}-column with one of: {listed}."
    )


def _told(what: str, header: str) -> str | None:
    """The unit that a header names."""
    text = " ".join(re.sub(r"[_/()\[\]]|per ", " ", header.lower().replace("_", " ")).split())
    if what == "carbon":
        found = re.search(rf"\b{_CARBON} ?([km])wh\b", text)
        unit = found and f"{found[1].rstrip('s')}/{found[2].replace('m', 'M')}Wh"
        return unit if unit in UNITS[what] else None
    if re.search("co[2₂]|carbon", text):
        return None
    if re.search(r"(\b(ct|c|cents?|p|pence|öre|øre)|¢) ?kwh\b", text):
        return "ct/kWh"
    found = re.search(rf"(?:^|{_PRICE} ?)([km])wh\b", text)
    return found and f"{found[2].replace('m', 'M')}Wh"


def _stated(what: str, unit: str) -> str:
    if told := _told(what, unit):
        return told
    raise InputError(f"--{what}-unit {unit} is not known. Choose from {', '.join(UNITS[what])}.")


def _unit(source: Source, layout: Layout, what: str, header: str, unit: str | None) -> str:
    told, stated = _told(what, header), unit and _stated(what, unit)
    where = f"{source.name}, line {layout.skip or 1}"
    if told and stated and UNITS[what][told] != UNITS[what][stated]:
        raise InputError(f"{where}: {header!r} is not in {stated}. Leave out --{what}-unit.")
    plain = next(iter(UNITS[what])) if key(header) == "value" else None
    if found := told or stated or plain:
        return found
    raise InputError(
        f"{where}: {header!r} names no unit of {what}. Give --{what}-unit with one of "
        f"{', '.join(UNITS[what])}."
    )


def _one_zone(
    source: Source, layout: Layout, what: str, rows: pa.Table, wanted: str | None
) -> tuple[pa.Table, str]:
    labels = pc.unique(rows.filter(pc.is_valid(rows["value"]))["label"]).to_pylist()
    chosen = [labels[i] for i in _matching(labels, wanted)] if wanted else labels
    if len(chosen) != 1:
        cause = "it holds several zones or auctions" if chosen else f"no column or zone {wanted!r}"
        raise _choice(source, layout, what, cause, labels)
    name = chosen[0].removesuffix(" Without Sequence")
    return rows.filter(pc.equal(rows["label"], chosen[0])), name
