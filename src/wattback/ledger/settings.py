"""What a History is priced with."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

from wattback.energy.config import Config
from wattback.energy.tariff import Rates


@dataclass(frozen=True)
class Settings:
    """The site, its rates, and the period asked for.

    No time bucket spans one of the `edges_us`. `by_cell` keeps each node's energy in each bucket.
    """

    config: Config
    tz: ZoneInfo
    rates: Rates
    since_us: int | None = None
    until_us: int | None = None
    edges_us: tuple[int, ...] = ()
    by_cell: bool = False
    zone_given: bool = False

    @property
    def pue(self) -> float:
        return self.config.pue or 1.0
