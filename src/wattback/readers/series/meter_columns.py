"""Which columns of a meter's file hold its readings, and in which unit."""

import re
from collections.abc import Sequence

import numpy as np

from wattback.core.errors import InputError
from wattback.energy.meters import JOULES, WATTS
from wattback.readers.series.parsing import Choices
from wattback.readers.series.table import AMOUNT, Table
from wattback.readers.series.time_columns import words
from wattback.readers.tables.columns import key

SIZES = WATTS | JOULES
UNITS = "mW, W, kW, MW, Wh, kWh, MWh or J"
_SPELLINGS = {"milli": "m", "kilo": "k", "mega": "M", "watts?": "W", "hours?": "h", "joules?": "J"}
_UNIT_WORD = r"(?i)(milli|kilo|mega|[km])?((w|watts?)(h|hours?)?|j|joules?)"
# Power that is not what was drawn.
_OTHER_FIGURES = {
    *("limit", "cap", "max", "maximum", "min", "minimum", "peak", "rated", "capacity"),
    *("apparent", "reactive", "threshold", "export"),
}
_TOTALS = {"total", "sum", "overall", "gesamt", "summe"}
_MAX_MEGA = 1_000  # no cluster draws a gigawatt


def unit_in(text: str, typical: float = 0.0) -> str | None:
    """The unit of power or energy that a text names.

    `mW` and `MW` differ by their case alone. Where a text has none, the `typical` value decides.
    """
    if re.search(r"/ ?[km]?wh|per.[km]?wh|co2|price|cost", text.lower()):
        return None
    text = re.sub(r"(?i)(watt)[ _-](hour)|(?<=[a-z]{2})(?=(?-i:Watt|KW|Kw))", _rejoined, text)
    for word in re.findall("[A-Za-z]+", text)[::-1]:
        if not re.fullmatch(_UNIT_WORD, word):
            continue
        for long, short in _SPELLINGS.items():
            word = re.sub(f"(?i){long}", short, word)
        if word in SIZES:
            return str(word)
        alike = [unit for unit in SIZES if unit.lower() == word.lower()]
        return alike[0] if word.lower() == "mw" and typical >= _MAX_MEGA else alike[-1]
    return None


def _rejoined(found: re.Match[str]) -> str:
    """`watt hours` as one word, and `powerWatts` as two."""
    return found[1] + found[2] if found[1] else " "


def stated_unit(choices: Choices) -> str | None:
    unit = unit_in(choices.unit) if choices.unit else None
    if choices.unit and not unit:
        raise InputError(f"--meter-unit {choices.unit} is not known. Choose from {UNITS}.")
    return unit


def unit_of(table: Table, place: int, unit_place: int | None) -> str | None:
    """The unit that a column's first cells name, or else its header, or the column of units."""
    found = [match for cell in table.sample[place] if (match := re.match(AMOUNT, cell))]
    digits = [float(re.sub(r"\D", "", re.sub(r"[.,]\d*$", "", m["number"])) or 0) for m in found]
    texts = [*(match["unit"] for match in found), table.headers[place]]
    if unit_place is not None:
        texts += table.sample[unit_place]
    typical = float(np.median(digits)) if digits else 0.0
    return next((unit for text in dict.fromkeys(texts) if (unit := unit_in(text, typical))), None)


def reading_columns(
    table: Table, free: Sequence[int], choices: Choices, has_ends: bool
) -> dict[int, str | None]:
    """The columns to read, each with the unit that it names. Several are devices to be added."""
    headers, unit_place = table.headers, table.column("unit units")
    amounts = [i for i in free if table.holds_amounts(i)] or list(free)
    units = {i: unit_of(table, i, unit_place) for i in free}
    if choices.column:
        return {i: units[i] for i in _named(table, free, choices.column)}
    stated = stated_unit(choices)
    places = [i for i in amounts if units[i]]
    likely = [i for i in amounts if re.search("power|pwr|energy|value|reading", key(headers[i]))]
    places = places or likely or amounts

    def prefer(better: Sequence[int]) -> list[int]:
        return list(better) or places

    places = prefer([i for i in places if _OTHER_FIGURES.isdisjoint(words(headers[i]))])
    places = prefer([i for i in places if stated and units[i] == stated])
    # Beside a period's energy, its power is often the peak. Without ends, energy may be a counter.
    places = prefer([i for i in places if units[i] in (JOULES if has_ends else WATTS)])
    places = prefer([i for i in places if _TOTALS.intersection(words(headers[i]))])
    places = prefer([i for i in places if key(headers[i]) in {"powerdraww", "powerdraw"}])
    if (
        len({_stem(headers[i]) for i in places}) != 1
        or len({units[i] in JOULES for i in places}) != 1
    ):
        raise table.error(
            f"{len(places)} columns could hold the readings. Give --meter-column with one, or with "
            f"several to add up: {','.join(headers[i][:50] for i in places[:20])}"
        )
    return {i: units[i] for i in places}


def _stem(header: str) -> str:
    """A header without what numbers a device: `PDU A` and `PDU B`, or `L1` and `L2`, share it."""
    return key(re.sub(r"\d+|(?<![A-Za-z])[A-Ha-h](?![A-Za-z])", "", header))


def device_name(header: str) -> str:
    """A header without its unit."""
    return re.sub(r"(?i)[ _]*([(\[].*[)\]]|[ _][km]?(wh?|watts?))$", "", header)


def _named(table: Table, free: Sequence[int], wanted: str) -> list[int]:
    keys = {key(device_name(table.headers[i])): i for i in free}
    keys |= {key(table.headers[i]): i for i in free}
    names = [wanted] if key(wanted) in keys else wanted.split(",")
    if missing := [name for name in names if key(name) not in keys]:
        listed = "; ".join(table.headers[i][:50] for i in free[:20])
        raise table.error(f"no column {missing[0]!r}, which --meter-column names. It has {listed}.")
    return list(dict.fromkeys(keys[key(name)] for name in names))
