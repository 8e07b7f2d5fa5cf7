"""The charts of `wattback place`: machines by time, and the policies beside the bound."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.report import charts, palette
from wattback.report.blocks import Chart
from wattback.report.plots import Amounts, Line, Names, Plot, Rule
from wattback.studies.placement.result import Placement

FULLNESS = {
    "At least 90% full": palette.WORK,
    "Half full or more": palette.SOME_WORK,
    "Under half full": palette.STRANDED,
}
_COLUMNS = ("full", "part_full", "nearly_empty")


def policies(result: Placement) -> Chart:
    """Return a chart with a bar for each policy's machine hours, and a line at the bound."""

    def plot(_: int) -> Plot:
        bars = (
            charts.spans(
                row, 0, outcome.machine_hours, palette.OURS if name == "default" else palette.OTHER
            )
            for row, (name, outcome) in enumerate(result.policies.items())
        )
        return Plot(
            Amounts("Bins", unit="count") if result.mode == "vectors" else Amounts("Machine hours"),
            Names(tuple(result.policies)),
            (*bars, Rule(result.bound.machine_hours, palette.SOLID, width_px=2)),
            height_px=20 * len(result.policies),
        )

    return Chart(plot, {"The bound": palette.SOLID}, "Each policy's result, and the lower bound.")


def timeline(result: Placement, policy: str) -> Chart:
    """Return a chart of the machines that a policy has up. All policies have the same scale."""

    def plot(_: int) -> Plot:
        table, shown = result.tables["timeline"], {"logged", "first_fit", result.planned}
        table = table.filter(pc.is_in(table["policy"], pa.array(shown)))
        peak = np.sum([table[name].to_numpy() for name in _COLUMNS], axis=0).max()
        steps = table.filter(pc.equal(table["policy"], policy))
        edges_s = np.append(steps["start_s"].to_numpy(), steps["end_s"][-1].as_py())
        edges_s = edges_s - edges_s[0]
        unit, unit_s = ("Days", 86_400) if edges_s[-1] > 3 * 86_400 else ("Hours", 3_600)
        edges, needed = edges_s / unit_s, steps["free_migration"].to_numpy()
        layers = zip((steps[name].to_numpy() for name in _COLUMNS), FULLNESS.values(), strict=True)
        fewest = Line(edges, np.append(needed, needed[-1]), palette.SOLID, width_px=1, steps=True)
        return Plot(
            Amounts(f"{unit} from the start", limits=(0, edges[-1]), grid=False),
            Amounts("Machines up", limits=(0, max(peak, needed.max()) * 1.03), unit="count"),
            (*charts.stacked(edges, layers), fewest),
            height_px=170,
        )

    legend = FULLNESS | {"Needed with free migration": palette.SOLID}
    return Chart(plot, legend, f"Machines up over time under {policy}, and the fewest needed.")
