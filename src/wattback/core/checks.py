"""Checks the durations and counts that users give as options."""

from datetime import timedelta

from wattback.core import limits, units
from wattback.core.errors import InputError

Duration = str | timedelta


def seconds(option: str, value: Duration, min_s: float = 60) -> float:
    """Return an option's seconds, from `min_s` up to the longest span. Raises `InputError`."""
    given_s = (
        value.total_seconds() if isinstance(value, timedelta) else units.duration_s(str(value))
    )
    given_s = 0.0 if value in (0, "0") else given_s
    if given_s is None or not min_s <= given_s <= limits.SPAN_YEARS * 366 * 86_400:
        shortest = "a minute" if min_s == 60 else units.format_duration(min_s)
        raise InputError(
            f"{option} {value} is no duration from {shortest} to {limits.SPAN_YEARS} years. "
            "Write it like 600s, 90m or 7d."
        )
    return given_s


def check_counts(**counts: int | None) -> None:
    """Raise `InputError` for an option that is negative or absurdly large."""
    for name, count in counts.items():
        if count is not None and not 0 <= count < 2**53:
            raise InputError(f"--{name.replace('_', '-')} cannot be negative, or that large.")
