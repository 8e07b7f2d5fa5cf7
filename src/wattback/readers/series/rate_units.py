"""The units of prices and of carbon, and whether an amount can be in its unit."""

import re

import numpy as np

from wattback.core.errors import InputError

# What each unit is in money, or in grams, a kWh. The first is the default.
UNITS = {
    "price": {"kWh": 1.0, "MWh": 1e-3, "ct/kWh": 1e-2},
    "carbon": {
        **{"g/kWh": 1.0, "kg/kWh": 1e3, "kg/MWh": 1.0, "t/MWh": 1e3, "g/MWh": 1e-3},
        **{"lb/MWh": 0.45359237, "lb/kWh": 453.59237},
    },
}
# An amount for a kWh outside these is far more likely to be in another unit.
_USUAL = {"price": (0.001, 10.0), "carbon": (2.0, 2_500.0)}
# Currencies in which a kWh often costs more than that.
_SMALL_CURRENCIES = r"\b(jpy|yen|huf|krw|inr|isk|clp|cop|idr|vnd|pkr|rub|rsd|kes|ngn|ars)\b|[¥₩₹]"
_MONEY = r"euro?|usd|gbp|chf|sek|nok|dkk|pln|czk|cad|aud|jpy|€|\$|£|¥|price|value|cost"
_MASS = r"(lbs?|kg|g|t|tonnes?|grams?) ?(?:of )?(?:co[2₂] ?(?:eq|e)?)?"


def default(what: str) -> str:
    return next(iter(UNITS[what]))


def named_in(what: str, header: str) -> str | None:
    """The unit that a header, or the text after a number, names."""
    text = _plain(header)
    if what == "carbon":
        found = re.search(rf"\b{_MASS} ?([km])wh\b", text)
        mass = found and re.sub("onnes?|rams?|s", "", found[1])
        unit = found and f"{mass}/{found[2].replace('m', 'M')}Wh"
        return unit if unit in UNITS[what] else None
    if re.search(r"co[2₂]|carbon|volume|\b(lbs?|kg|g) [km]wh", text):
        return None
    if re.search(r"(\b(ct|c|cents?|p|pence|öre|øre|ore|rp)|¢) ?kwh\b", text):
        return "ct/kWh"
    # Before a slash, any three letters are a currency. Without one, `net_kwh` is energy.
    money = (
        rf"({_MONEY}|\b[a-z]{{3}})"
        if re.search(r"(/|per.?) ?[km]wh", header.lower())
        else f"({_MONEY})"
    )
    found = re.search(rf"(?:^|{money} ?)([km])whr?\b", text)
    return found and f"{found[2].replace('m', 'M')}Wh"


def _plain(header: str) -> str:
    return " ".join(re.sub(r"[_/()\[\]]|per ", " ", header.lower().replace("_", " ")).split())


def stated(what: str, unit: str) -> str:
    """The unit that the option --WHAT-unit gives."""
    if told := named_in(what, unit):
        return told
    raise InputError(f"--{what}-unit {unit} is not known. Choose from {', '.join(UNITS[what])}.")


def spelt(unit: str) -> str:
    return unit if "/" in unit else f"per {unit}"


def misfit(what: str, per_kwh: np.ndarray, header: str = "") -> str | None:
    """`high` or `low` if these amounts are too far from any real ones, and else None."""
    least, most = _USUAL[what]
    sizes = np.abs(per_kwh)
    if np.median(sizes) > most and not re.search(_SMALL_CURRENCIES, _plain(header)):
        return "high"
    return "low" if 0 < np.quantile(sizes, 0.9) < least else None


def check_size(
    what: str, values: np.ndarray, unit: str, given: bool, header: str, subject: str
) -> None:
    """Refuse `values` that cannot be in `unit`, with the option that mends it.

    If the user has `given` the unit, a high price (a small currency) and low carbon are believed.
    So is a low price, if the `header` names that unit too.
    """
    side = misfit(what, values * UNITS[what][unit], header)
    possible = (what, side) in {("price", "high"), ("carbon", "low")}
    possible |= what == "price" and named_in(what, header) == unit
    if not side or (given and possible):
        return
    factor = UNITS[what][unit] * (1e-3 if side == "high" else 1e3)
    likely = [name for name, size in UNITS[what].items() if np.isclose(size, factor)]
    mend = f"Give --{what}-unit {likely[0]} if that is its unit" if likely else "Check its unit"
    if possible:
        mend += f", or --{what}-unit {unit} if it is right"
    raise InputError(
        f"{subject} about {np.median(np.abs(values)):.3g} {spelt(unit)}, which is far too {side} "
        f"for {'a price' if what == 'price' else 'carbon'}. {mend}."
    )
