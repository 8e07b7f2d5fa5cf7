"""What is known of the downloads of power exchanges and grid operators, beyond their headers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from wattback.readers.tables.columns import key


@dataclass(frozen=True)
class Download:
    """A publisher's table. Patterns are matched against headers without case or punctuation.

    It is recognised if each of `header_patterns` matches a header. `value` matches the column to
    read, `unit` is the unit of its prices, and `only` is a column and the text of the rows to read.
    Its times are in `zone`, unless their header names another. `end` matches a column of times that
    end their period, and with `wrong_ends` the column of ends is not to be trusted.
    """

    name: str
    header_patterns: tuple[str, ...]
    value: str | None = None
    unit: str | None = None
    zone: str | None = None
    dates: str | None = None
    only: tuple[str, str] | None = None
    end: str | None = None
    wrong_ends: bool = False


_GERMANY = "deutschlandluxemburg.*|germanyluxembourg.*"
DOWNLOADS = (
    Download("SMARD", ("datumvon",), _GERMANY, zone="Europe/Berlin", wrong_ends=True),
    Download(
        "SMARD",
        ("startdate", ".*mwh(original|calculated)resolutions|germanyluxembourgmwh.*"),
        _GERMANY,
        zone="Europe/Berlin",
        wrong_ends=True,
    ),
    Download("ENTSO-E", ("mtu.*",), "dayahead.*", dates="dmy"),
    Download("Nord Pool", ("deliverystartcet",), unit="MWh", dates="dmy", wrong_ends=True),
    Download(
        "Octopus Agile", ("agileimport.*",), "agileimport.*", zone="Europe/London", dates="dmy"
    ),
    Download("Octopus", ("valueincvat", "validfrom"), "valueincvat", "ct/kWh"),
    Download(
        "CAISO",
        ("intervalstarttimegmt", "lmptype"),
        "mw|value|prc",
        "MWh",
        only=("lmptype", "LMP"),
    ),
    Download(
        "ERCOT",
        ("deliverydate", "settlementpointprice"),
        "settlementpointprice",
        "MWh",
        "America/Chicago",
        "mdy",
    ),
    Download(
        "PJM",
        ("datetimebeginning(utc|ept)", "totallmp.*"),
        "totallmp.*",
        "MWh",
        dates="mdy",
        only=("rowiscurrent", "TRUE"),
    ),
    Download("NYISO", ("ptid", "lbmp.*"), "lbmp.*", "MWh", "America/New_York", "mdy"),
    # Australia's market keeps standard time all year.
    Download(
        "AEMO", ("settlementdate", "rrp"), "rrp", "MWh", "Etc/GMT-10", "dmy", end="settlementdate"
    ),
    Download(
        "Electricity Maps", ("zoneid", "carbonintensity.*"), "carbonintensity.*(lca|lifecycle)"
    ),
)
NONE = Download("", ())  # a table from no publisher that we know


def recognise(headers: Sequence[str]) -> Download:
    """Return the download that has these headers, or else `NONE`."""
    known = (
        d for d in DOWNLOADS if all(matching(headers, pattern) for pattern in d.header_patterns)
    )
    return next(known, NONE)


def matching(headers: Sequence[str], pattern: str | None) -> list[int]:
    """Return the positions of the headers whose `key` matches the pattern, if there is one."""
    return [i for i, header in enumerate(headers) if pattern and re.fullmatch(pattern, key(header))]
