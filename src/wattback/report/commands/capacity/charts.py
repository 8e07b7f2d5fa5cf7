"""The charts of a capacity study."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.report import charts, palette
from wattback.report.blocks import (
    Chart,
)
from wattback.report.palette import Paint
from wattback.report.plots import Amounts, Area, Clock, Line, Mark, Plot, Points, Rule
from wattback.studies.capacity.result import Capacity

PAINTS = {
    "always_on": palette.SPACED,
    "timer": palette.DASHED,
    "mpc": palette.DOTTED,
    "default": palette.OURS_LINE,
    "oracle": palette.SOLID,
}


def timeline(table: pa.Table, lines: Mapping[str, str], description: str) -> Chart:
    """Return a chart of mean demand as an area, under lines of the nodes that are on.

    `lines` maps each of the table's columns to the policy in whose paint it is drawn.
    """

    def plot(width: int) -> Plot:
        firsts = charts.groups(len(table), width)
        counts = np.diff(firsts, append=len(table))
        times_ms = np.maximum.accumulate(charts.local_ms(table["time"]))[firsts]

        def mean(name: str) -> np.ndarray:
            return np.asarray(np.add.reduceat(table[name].to_numpy(), firsts) / counts)

        demand = Area(times_ms, 0, mean("demand"), palette.DEMAND)
        nodes_on = (Line(times_ms, mean(name), PAINTS[like]) for name, like in lines.items())
        return Plot(Clock((times_ms[0], times_ms[-1])), Amounts("Nodes"), (demand, *nodes_on))

    legend = {f"On under {'the plan' if n == 'plan' else n}": PAINTS[p] for n, p in lines.items()}
    return Chart(plot, {"Demand, in full nodes": palette.DEMAND, **legend}, description)


def _legend(table: pa.Table) -> Mapping[str, Paint]:
    drawn = set(table["policy"].to_pylist())
    return {name: paint for name, paint in PAINTS.items() if name in drawn}


def _curve(table: pa.Table, policy: str, x: str, y: str) -> tuple[np.ndarray, np.ndarray]:
    """Return two columns of a policy's rows, in the order of the first."""
    own = table.filter(pc.field("policy") == policy).sort_by(x)
    return own[x].to_numpy(), own[y].to_numpy()


def waits(result: Capacity) -> Chart:
    """Return a chart of the share of jobs whose added wait was longer than each time."""
    table = result.tables["waits"]
    table = table.filter(~pc.field("policy").isin(["always_on", "oracle"]))  # which add none
    legend = _legend(table)

    def plot(_: int) -> Plot:
        return Plot(
            Amounts("Added wait, s", scale="symlog", ticks=(0, 10, 60, 300, 1_800, 10_000)),
            Amounts("Share that waited longer", unit="share"),
            tuple(Line(*_curve(table, name, "wait_s", "share"), legend[name]) for name in legend),
            height_px=200,
        )

    return Chart(plot, legend, "The share whose added wait was longer than each time.", small=True)


def frontier(result: Capacity) -> Chart:
    """Return a chart of saving against wait, with large points for the tuned settings."""
    table = result.tables["frontier"]
    legend = _legend(table)

    def plot(_: int) -> Plot:
        tuned = table.filter(pc.field("setting") == "as tuned")
        marks: list[Mark] = [Rule(result.max_wait_s, palette.GUIDE)]
        for name, paint in legend.items():
            curve = _curve(table, name, "mean_wait_s", "saved_kwh")
            marks += [Line(*curve, paint, width_px=1), Points(*curve, paint, size_px=4)]
        for name, paint in legend.items():
            marks.append(Points(*_curve(tuned, name, "mean_wait_s", "saved_kwh"), paint, size_px=9))
        ticks = (0, 10, 30, 100, 300, 1_000, 10_000)
        x = Amounts("Mean added wait, s", scale="symlog", ticks=ticks)
        return Plot(x, Amounts("kWh saved"), tuple(marks), height_px=200)

    description = "Energy saved against mean added wait, for several settings of each policy."
    return Chart(plot, legend, description, small=True, has_points=True)
