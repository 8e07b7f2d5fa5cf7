"""A log of `ipmitool dcmi power reading`, as a table of times and watts."""

import re
from datetime import datetime

import pyarrow as pa

from wattback.core.errors import InputError
from wattback.readers.source import Source

_READING = re.compile(r"\s*Instantaneous power reading:\s*(\d+) Watts")
_TIME = re.compile(
    r"\s*IPMI timestamp:\s*(\w{3} \w{3} +\d+ [\d:]{8} \d{4}|[\d/]+ [\d:]{8}(?: [AP]M)?)"
)


def is_log(source: Source) -> bool:
    """Return whether one of the file's first lines is a power reading of ipmitool's."""
    return any(map(_READING.match, source.head.split("\n", 20)[:20]))


def read_log(source: Source) -> pa.Table:
    """Return a table of each reading's time and watts, as text, and its line."""
    times, watts, lines = [], [], []
    in_utc = False
    with source.text() as text:
        for number, line in enumerate(text, 1):
            if reading := _READING.match(line):
                times.append("")
                watts.append(reading[1])
                lines.append(number)
            elif (stamp := _TIME.match(line)) and times:
                times[-1] = _readable_time(stamp[1], source, number)
                in_utc = line.rstrip().endswith("UTC")
    return pa.table({"time (UTC)" if in_utc else "time": times, "watts": watts, "line": lines})


def _readable_time(stamp: str, source: Source, line: int) -> str:
    """Return a stamp in a form that the table reader knows.

    Old releases print `Mon Mar 2 10:00:00 2026`, and newer ones the locale's date.
    """
    if stamp[0].isdigit():
        return stamp
    try:
        return datetime.strptime(stamp, "%a %b %d %H:%M:%S %Y").isoformat()
    except ValueError:
        raise InputError(f"{source.name}, line {line}: {stamp!r} is no time. Mend it.") from None
