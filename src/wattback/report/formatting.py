"""Formats figures for people to read. An unknown value is a dash."""

from datetime import datetime

from wattback.core.ranges import Range


def figure(value: float | None) -> str:
    """Return a number to about three digits, with its thousands marked."""
    if value is None:
        return "–"
    size = abs(value)
    if size < 5e-7:
        return "0"
    if size >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.3g}" if size >= 0.001 else f"{value:.6f}"


def energy(kwh: float, like: float | None = None) -> str:
    """Return energy in the unit that suits `like`, which is the value itself by default."""
    size = abs(kwh if like is None else like)
    for unit, factor, from_kwh in (("GWh", 1e6, 1e6), ("MWh", 1e3, 1e4), ("kWh", 1, 1)):
        if size >= from_kwh:
            return f"{figure(kwh / factor)} {unit}"
    return f"{figure(kwh * 1e3)} Wh"


def energy_range(kwh: Range) -> str:
    """Return a range such as `9.5 to 12 MWh`, in the unit that suits its high end."""
    return f"{energy(kwh.low, kwh.high).split()[0]} to {energy(kwh.high)}"


def percent(share: float | None) -> str:
    """Return a share as a percentage, which is never rounded to all or nothing."""
    if share is None:
        return "–"
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1 - 1e-9:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.995 <= share < 0.9995 else f"{share:.0%}"


def between(low: str, high: str) -> str:
    """Return `low to high`, or just one of them if they read the same."""
    return low if low == high else f"{low} to {high}"


def shortened(name: object, max_chars: int = 40) -> str:
    """Return a name without its middle if it is too long, as names often differ at the ends."""
    text = "–" if name is None else str(name)
    if len(text) <= max_chars:
        return text
    half = max_chars // 2
    return f"{text[: half - 1]}…{text[-(max_chars - half) :]}"


def duration(seconds: float | None) -> str:
    """Return a time in the largest unit, up to days, of which it has at least two."""
    if seconds is None:
        return "–"
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{figure(round(seconds / size, 1))} {unit}"
    return f"{figure(seconds)} s"


def moment(time: datetime | None) -> str:
    """Return a date and time to the minute, in its own zone."""
    return f"{time:%Y-%m-%d %H:%M}" if time else "–"


def money(amount: float | None, currency: str | None = None) -> str:
    """Return an amount in whole units from 100, and with two decimals below that."""
    if amount is None:
        return "–"
    digits = f"{amount:,.0f}" if abs(amount) >= 99.995 else f"{amount:.2f}"
    if 0 < abs(amount) < 0.005:
        digits = f"{amount:.2g}" if abs(amount) >= 1e-4 else "0.00"
    return f"{digits} {currency}" if currency else digits


def carbon(kg: float) -> str:
    """Return a mass in kilograms, or in tonnes from ten of them."""
    return f"{figure(kg / 1e3)} t" if abs(kg) >= 1e4 else f"{figure(kg)} kg"
