"""Cost and carbon of node energy, at the facility's meter."""

from collections.abc import Mapping
from typing import Any

from wattback.database import literal
from wattback.ledger.queries import Queries
from wattback.ledger.settings import Settings
from wattback.ledger.window import Window
from wattback.units import KWH_J


def with_clocks(queries: Queries, settings: Settings, window: Window) -> Queries:
    """Give the sweep its clocks."""
    return queries.given(clocks=["j"], mean_rates={"j": 1.0})


def factors(settings: Settings) -> dict[str, tuple[str, float] | None]:
    """For `cost` and `co2_kg`: the clock that it is read from and its factor, if it is known."""
    rates = settings.rates
    return {
        name: None if rate is None else ("j", rate * unit * settings.pue / KWH_J)
        for name, rate, unit in (("cost", rates.price, 1), ("co2_kg", rates.carbon_g, 1e-3))
    }


def of(amounts: Mapping[str, Any], settings: Settings) -> dict[str, Any]:
    """`cost` and `co2_kg` of amounts summed on each clock."""
    return {
        name: factor and amounts.get(factor[0], 0.0) * factor[1]
        for name, factor in factors(settings).items()
    }


def as_sql(settings: Settings) -> dict[str, str]:
    return {
        name: f"sum({factor[0]}) * {literal(factor[1])}" if factor else "CAST(NULL AS DOUBLE)"
        for name, factor in factors(settings).items()
    }
