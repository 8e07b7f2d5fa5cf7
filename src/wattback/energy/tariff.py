"""What a kWh costs, in money or in grams of CO2."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rates:
    """Per kWh at the facility's meter."""

    price: float | None = None
    carbon_g: float | None = None

    def assumptions(self) -> list[str]:
        found = []
        if self.price is not None:
            found.append(f"Energy costs {self.price:g} a kWh throughout.")
        if self.carbon_g is not None:
            found.append(f"A kWh emits {self.carbon_g:g} g of CO2 throughout.")
        return found
