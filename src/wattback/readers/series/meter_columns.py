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
    """Return the unit of power or energy that a text names, or None.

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
    """Return the replacement that makes `watt hours` one word, and `powerWatts` two."""
    return found[1] + found[2] if found[1] else " "


def stated_unit(choices: Choices) -> str | None:
    """Return the unit that --meter-unit gives, if any. Raises `InputError` if it is not known."""
    unit = unit_in(choices.unit) if choices.unit else None
    if choices.unit and not unit:
        raise InputError(f"--meter-unit {choices.unit} is not known. Choose from {UNITS}.")
    return unit


def unit_of(table: Table, position: int, unit_position: int | None) -> str | None:
    """Return the unit that a column's first cells name, or else its header or a units column."""
    found = [match for cell in table.sample[position] if (match := re.match(AMOUNT, cell))]
    digits = [float(re.sub(r"\D", "", re.sub(r"[.,]\d*$", "", m["number"])) or 0) for m in found]
    texts = [*(match["unit"] for match in found), table.headers[position]]
    if unit_position is not None:
        texts += table.sample[unit_position]
    typical = float(np.median(digits)) if digits else 0.0
    return next((unit for text in dict.fromkeys(texts) if (unit := unit_in(text, typical))), None)


def reading_columns(
    table: Table, unclaimed: Sequence[int], choices: Choices, has_ends: bool
) -> dict[int, str | None]:
    """Return the columns to read, with the unit that each names. Several are devices to add up."""
    headers, unit_position = table.headers, table.column("unit units")
    amounts = [i for i in unclaimed if table.holds_amounts(i)] or list(unclaimed)
    units = {i: unit_of(table, i, unit_position) for i in unclaimed}
    if choices.column:
        return {i: units[i] for i in _named(table, unclaimed, choices.column)}
    stated = stated_unit(choices)
    positions = [i for i in amounts if units[i]]
    likely = [i for i in amounts if re.search("power|pwr|energy|value|reading", key(headers[i]))]
    positions = positions or likely or amounts

    def prefer(better: Sequence[int]) -> list[int]:
        return list(better) or positions

    positions = prefer([i for i in positions if _OTHER_FIGURES.isdisjoint(words(headers[i]))])
    positions = prefer([i for i in positions if stated and units[i] == stated])
    # Beside a period's energy, its power is often the peak. Without ends, energy may be a counter.
    positions = prefer([i for i in positions if units[i] in (JOULES if has_ends else WATTS)])
    positions = prefer([i for i in positions if _TOTALS.intersection(words(headers[i]))])
    positions = prefer([i for i in positions if key(headers[i]) in {"powerdraww", "powerdraw"}])
    if (
        len({_stem(headers[i]) for i in positions}) != 1
        or len({units[i] in JOULES for i in positions}) != 1
    ):
        raise table.error(
            f"{len(positions)} columns could hold the readings. Give --meter-column with one, or "
            f"with several to add up: {','.join(headers[i][:50] for i in positions[:20])}"
        )
    return {i: units[i] for i in positions}


def _stem(header: str) -> str:
    """Return a header without its device's number or letter, so that `PDU A` equals `PDU B`."""
    return key(re.sub(r"\d+|(?<![A-Za-z])[A-Ha-h](?![A-Za-z])", "", header))


def device_name(header: str) -> str:
    """Return a header without its unit."""
    return re.sub(r"(?i)[ _]*([(\[].*[)\]]|[ _][km]?(wh?|watts?))$", "", header)


def _named(table: Table, unclaimed: Sequence[int], wanted: str) -> list[int]:
    """Return the columns that --meter-column names, or refuse a name that no column has."""
    keys = {key(device_name(table.headers[i])): i for i in unclaimed}
    keys |= {key(table.headers[i]): i for i in unclaimed}
    names = [wanted] if key(wanted) in keys else wanted.split(",")
    if missing := [name for name in names if key(name) not in keys]:
        listed = "; ".join(table.headers[i][:50] for i in unclaimed[:20])
        raise table.error(f"no column {missing[0]!r}, which --meter-column names. It has {listed}.")
    return list(dict.fromkeys(keys[key(name)] for name in names))
