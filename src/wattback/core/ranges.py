"""A range of amounts, and a period of time."""

from dataclasses import dataclass
from datetime import datetime

# Settings are chosen on this share of a period, and scored on the rest.
TUNING_SHARE = 0.6


@dataclass(frozen=True)
class Range:
    """The lowest and the highest value that an amount may have."""

    low: float
    high: float


@dataclass(frozen=True)
class Period:
    """The time from `since` up to, but not including, `until`."""

    since: datetime
    until: datetime
