"""What a History is priced with."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

from wattback.energy.config import Config
from wattback.energy.tariff import Rates


@dataclass(frozen=True)
class Settings:
    """The site, its rates, and the period asked for."""

    config: Config
    tz: ZoneInfo
    rates: Rates
    since_us: int | None = None
    until_us: int | None = None
    edges_us: tuple[int, ...] = ()  # times that no time bucket may span
    by_cell: bool = False  # whether to keep each node's energy in each bucket
    zone_given: bool = False  # whether the user named `tz`

    @property
    def pue(self) -> float:
        """The facility's energy over the nodes'. It is 1 if the site gave none."""
        return self.config.pue or 1.0
