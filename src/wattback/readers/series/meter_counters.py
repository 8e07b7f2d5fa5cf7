"""Meters whose energy is a running total: how to tell one, and its rise between readings."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from wattback.core.errors import InputError
from wattback.readers.series.parsing import Spans
from wattback.readers.source import Source

# These three thresholds are a judgement.
_COUNTER_RISES = 10  # energy that rises this many times for each fall is a counter's
_MAX_RATE_FACTOR = 100  # a rise at over this many times the median rate is a faulty reading
_MIN_CATCH_UP_SHARE = 0.75  # a stall is made up for if its mean rate is this share of the median
_COUNTER = r"counter|cumul|lifetime|z(ä|ae)hlerstand"
_PERIOD = r"period|interval|delta"


def _says_counter(name: str) -> bool | None:
    """Return True if a unit or header names a counter, False if a period, and None if neither."""
    if re.search(_COUNTER, name, re.IGNORECASE):
        return True
    return False if re.search(_PERIOD, name, re.IGNORECASE) else None


def is_counter(
    source: Source,
    parts: Sequence[pa.Table],
    stated: str,
    header: str,
    has_ends: bool,
    warnings: list[str],
) -> bool:
    """Return whether the energy is a running total.

    The `stated` unit decides first, then the `header`, and then whether the values keep rising. A
    guess is added to `warnings`.
    """
    steps = np.concatenate([np.diff(_polled(rows)[1]) for rows in parts])
    rises, falls = int(np.sum(steps > 0)), int(np.sum(steps < 0))
    climbs = rises >= _COUNTER_RISES * (1 + falls)
    by_option, by_header = _says_counter(stated), _says_counter(header)
    if by_option is None and by_header and falls > max(2, rises / 3):
        warnings.append(
            "The meter's energy falls too often for a counter, so it is read as each period's."
        )
        return False
    if by_option is None and by_header is False and climbs and not has_ends:
        raise InputError(
            f"{source.name}: {header!r} names a period, but keeps rising as a counter does. Give "
            "--meter-unit 'kWh counter' or 'kWh a period', with your unit."
        )
    declared = by_header if by_option is None else by_option
    if declared and has_ends and (by_option or climbs):
        raise InputError(
            f"{source.name}: a counter has one time for each reading. Remove the column of "
            "starts or of ends."
        )
    if declared is not None:
        return declared and not has_ends
    if climbs and not has_ends:
        warnings.append(
            "The meter's energy keeps rising, so it is read as a counter. If it is each period's, "
            "add `a period` to its unit, as in --meter-unit 'kWh a period'."
        )
        return True
    # Rows with ends are most likely periods, so they must rise for longer to earn the warning.
    if rises > _COUNTER_RISES * (max(falls, 1) if has_ends else falls):
        warnings.append(
            "The meter's energy is read as each period's, though it rises as a counter would. If "
            "it is one, add `counter` to its unit, as in --meter-unit 'kWh counter'."
        )
    return False


def _polled(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the times and readings, without blanks and later zeros.

    Such a zero is a failed poll, or a restart that shows as a fall anyway.
    """
    values = np.where(rows["clashes"].to_numpy(), np.nan, rows["value"].to_numpy())
    good = (values > 0) | ((values == 0) & (np.fmax.accumulate(values) == 0))
    return rows["time_us"].to_numpy()[good], values[good]


def rises_of(source: Source, parts: Sequence[pa.Table], warnings: list[str]) -> list[Spans]:
    """Return each counter's rise from one reading to the next, in the meter's unit.

    Rises into or out of a reading that may be faulty are left out, with a warning.
    """
    spans, left_out = [], 0
    for rows in parts:
        times_us, values = _without_stalls(*_polled(rows))
        rises = np.diff(values)
        fell = rises < 0
        peaked = fell & np.append(False, values[2:] >= values[:-2])[: len(fell)]
        rates = rises / np.diff(times_us).clip(1)
        leapt = (
            rates > _MAX_RATE_FACTOR * np.median(rates[rises > 0]) if (rises > 0).any() else fell
        )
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


def _without_stalls(times_us: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the readings without the repeats that the counter then makes up for.

    A coarse or stalled counter shows the energy of such a stretch all at once, at its end.
    """
    changed = np.diff(values, prepend=np.nan) != 0
    firsts = np.flatnonzero(changed)
    if len(firsts) < 2:
        return times_us, values
    rates = np.diff(values[firsts]) / np.diff(times_us[firsts])
    made_up = np.append(rates >= _MIN_CATCH_UP_SHARE * np.median(rates), False)
    kept = changed | ~made_up[np.cumsum(changed) - 1]
    return times_us[kept], values[kept]
