"""Meters' readings over time, and the units that they come in."""

from dataclasses import dataclass

import numpy as np

from wattback.core.units import KWH_J
from wattback.energy.steps import Fault

# The size of each unit, in watts and in joules.
WATTS = {"mW": 1e-3, "W": 1.0, "kW": 1e3, "MW": 1e6}
JOULES = {
    **{"mWh": KWH_J / 1e6, "Wh": KWH_J / 1e3, "kWh": KWH_J, "MWh": KWH_J * 1e3},
    **{"mJ": 1e-3, "J": 1.0, "kJ": 1e3, "MJ": 1e6},
}


@dataclass(frozen=True, eq=False)
class Gauge:
    """One meter's mean watts over spans that do not overlap.

    A meter with no `nodes` is that of the whole facility.
    """

    name: str
    nodes: tuple[str, ...]
    start_us: np.ndarray
    end_us: np.ndarray
    watts: np.ndarray


@dataclass(frozen=True)
class Meters:
    """The readings of all the meters in one file."""

    file: str
    gauges: tuple[Gauge, ...]
    unit: str
    basis: str  # a sentence on how the file was read
    warnings: tuple[str, ...]
    devices: tuple[Gauge, ...] = ()  # those that were added up to give the facility's meter
    faults: tuple[Fault, ...] = ()

    @property
    def facility(self) -> bool:
        """Whether the readings are of the whole facility, and not of named nodes."""
        return not self.gauges[0].nodes

    @property
    def by_period(self) -> bool:
        """Whether the readings are energy, and not power."""
        return self.unit in JOULES
