"""The units of prices and of carbon, and whether an amount can be in its unit."""

import re

import numpy as np

from wattback.core.errors import InputError

# What each unit comes to in money a kWh, or in grams a kWh. The first is the default.
UNITS = {
    "price": {"kWh": 1.0, "MWh": 1e-3, "ct/kWh": 1e-2},
    "carbon": {
        **{"g/kWh": 1.0, "kg/kWh": 1e3, "kg/MWh": 1.0, "t/MWh": 1e3, "g/MWh": 1e-3},
        **{"lb/MWh": 0.45359237, "lb/kWh": 453.59237},
    },
}
# An amount for a kWh outside these is far more likely to be in another unit (a judgement).
_USUAL = {"price": (0.001, 10.0), "carbon": (2.0, 2_500.0)}
# Currencies in which a kWh often costs more than that.
_SMALL_CURRENCIES = r"\b(jpy|yen|huf|krw|inr|isk|clp|cop|idr|vnd|pkr|rub|rsd|kes|ngn|ars)\b|[¥₩₹]"
_MONEY = r"euro?|usd|gbp|chf|sek|nok|dkk|pln|czk|cad|aud|jpy|€|\$|£|¥|price|value|cost"
_MASS = r"(lbs?|kg|g|t|tonnes?|grams?) ?(?:of )?(?:co[2₂] ?(?:eq|e)?)?"


def default(what: str) -> str:
    """Return the unit in which a price or carbon is taken to be, where none is named."""
    return next(iter(UNITS[what]))


def named_in(what: str, header: str) -> str | None:
    """Return the unit that a header, or the text after a number, names; None if it names none."""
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
    """Return a header in lower case, with blanks in place of brackets, slashes and `per`."""
    return " ".join(re.sub(r"[_/()\[\]]|per ", " ", header.lower().replace("_", " ")).split())


def stated(what: str, unit: str) -> str:
    """Return the unit that the option --WHAT-unit gives, or refuse it."""
    if named := named_in(what, unit):
        return named
    raise InputError(f"--{what}-unit {unit} is not known. Choose from {', '.join(UNITS[what])}.")


def in_words(unit: str) -> str:
    """Return a unit as it follows an amount in a sentence: `per MWh` or `g/kWh`."""
    return unit if "/" in unit else f"per {unit}"


def implausible_side(what: str, per_kwh: np.ndarray, header: str = "") -> str | None:
    """Return `high` or `low` if these amounts are too far from any real ones, and else None."""
    low, high = _USUAL[what]
    sizes = np.abs(per_kwh)
    if np.median(sizes) > high and not re.search(_SMALL_CURRENCIES, _plain(header)):
        return "high"
    return "low" if 0 < np.quantile(sizes, 0.9) < low else None


def check_size(
    what: str, values: np.ndarray, unit: str, given: bool, header: str, subject: str
) -> None:
    """Refuse `values` that cannot be in `unit`, and name the option that corrects it.

    If the user has `given` the unit, a high price (a small currency) and low carbon are believed.
    So is a low price, if the `header` names that unit too.
    """
    side = implausible_side(what, values * UNITS[what][unit], header)
    possible = (what, side) in {("price", "high"), ("carbon", "low")}
    possible |= what == "price" and named_in(what, header) == unit
    if not side or (given and possible):
        return
    factor = UNITS[what][unit] * (1e-3 if side == "high" else 1e3)
    likely = [name for name, size in UNITS[what].items() if np.isclose(size, factor)]
    remedy = f"Give --{what}-unit {likely[0]} if that is its unit" if likely else "Check its unit"
    if possible:
        remedy += f", or --{what}-unit {unit} if it is right"
    raise InputError(
        f"{subject} about {np.median(np.abs(values)):.3g} {in_words(unit)}, which is far too "
        f"{side} for {'a price' if what == 'price' else 'carbon'}. {remedy}."
    )
