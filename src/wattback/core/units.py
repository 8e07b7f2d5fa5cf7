"""Unit constants, and the times and durations that users type."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from wattback.core.errors import InputError

SECOND_US = 1_000_000
HOUR_S, DAY_S = 3_600, 86_400
HOUR_US = HOUR_S * SECOND_US
DAY_US = 24 * HOUR_US
KWH_J = 3.6e6
GIB = 1 << 30

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def zone(name: str) -> ZoneInfo:
    """Return the IANA time zone of that name, in any letter case. Raises `InputError`."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == name.lower():
                return ZoneInfo(known)
        raise InputError(
            f"{name!r} is not a time zone. Give an IANA name, such as Europe/Berlin."
        ) from None


def to_us(moment: datetime) -> int:
    """Return a time that has a zone as microseconds since 1970."""
    return (moment - _EPOCH) // timedelta(microseconds=1)


def from_us(time_us: int, tz: ZoneInfo | None = None) -> datetime:
    """Return microseconds since 1970 as a time in `tz`, by default UTC."""
    return (_EPOCH + timedelta(microseconds=int(time_us))).astimezone(tz or UTC)


def duration_s(text: str) -> float | None:
    """Return the seconds in `90s`, `10m`, `7d` or `1h30m`, or None if the text is no duration."""
    text = text.lower().replace(" ", "")
    part = r"(\d+(?:\.\d+)?)([smhdw])"
    if not re.fullmatch(f"(?:{part})+", text):
        return None
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, text))


def moment(value: str | datetime, tz: ZoneInfo, now: datetime) -> datetime:
    """Return the UTC time that a user means. Raises `InputError`.

    They may give ISO 8601, epoch seconds, `now`, or a duration before `now`. A time without a zone
    is in `tz`.
    """
    try:
        if isinstance(value, datetime):
            parsed = value
        elif value.strip().lower() == "now":
            parsed = now
        elif (ago_s := duration_s(value)) is not None:
            parsed = now - timedelta(seconds=ago_s)
        elif re.fullmatch(r"\d+(\.\d+)?", value) and len(value) != len("YYYYMMDD"):
            parsed = _EPOCH + timedelta(seconds=float(value))
        else:
            parsed = datetime.fromisoformat(value.strip())
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=tz)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{value!r} is not a time. Write 2026-09-01, 2026-09-01T08:00, "
            "or how long ago, such as 30d."
        ) from None


def format_duration(seconds: float) -> str:
    """Return a duration as a user would type it, in the largest unit that divides it."""
    unit = next((u for u in "dhm" if seconds and seconds % _SECONDS[u] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.10g}{unit}"
