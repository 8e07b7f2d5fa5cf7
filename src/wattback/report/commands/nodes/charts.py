"""The charts of `wattback nodes`."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.reliability.result import Nodes
from wattback.report import charts, palette
from wattback.report.blocks import (
    Chart,
)
from wattback.report.palette import Paint
from wattback.report.plots import Amounts, Clock, Line, Plot, Points

OUTAGES = {"failure": palette.FAILURE, "planned": palette.DOWN}
CLASSES = {
    "dedicated": palette.DASHED,
    "temporal": palette.DOTTED,
    "on_demand": palette.SPACED,
    "fleet": palette.SOLID,
}


def _legend(paints: Mapping[str, Paint], drawn: set[str]) -> Mapping[str, Paint]:
    return {name.replace("_", " ").capitalize(): p for name, p in paints.items() if name in drawn}


def outage_map(result: Nodes) -> Chart | None:
    """Return a chart of nodes by time with their outages marked, if there are any."""
    cells = result.tables["outage_map"]
    if not len(cells):
        return None
    legend = _legend(OUTAGES, set(cells["kind"].to_pylist()))
    return Chart(partial(_outage_plot, cells), legend, "Nodes by time, with their outages marked.")


def _outage_plot(cells: pa.Table, width: int) -> Plot:
    start_ms, end_ms = (charts.local_ms(cells[name]) for name in ("start", "end"))
    nodes = pc.unique(cells["node"])
    row = pc.index_in(cells["node"], nodes).to_numpy()
    kind = pc.index_in(cells["kind"], pa.array(list(OUTAGES))).to_numpy()
    # Cells that follow on from each other are one bar.
    apart = (np.diff(row) != 0) | (np.diff(kind) != 0) | (start_ms[1:] != end_ms[:-1])
    first, last = np.flatnonzero(np.append(True, apart)), np.flatnonzero(np.append(apart, True))
    bars = []
    for code, paint in enumerate(OUTAGES.values()):
        own = kind[first] == code
        bars.append(charts.spans(row[first[own]], start_ms[first[own]], end_ms[last[own]], paint))
    return Plot(
        Clock((start_ms.min(), end_ms.max())),
        charts.node_rows(nodes.to_pylist(), width),
        tuple(bars),
        height_px=charts.ROW_PX * len(nodes),
    )


def dependability(result: Nodes) -> Chart | None:
    """Return a chart, by class, of the share of times up that outlast a job of each length."""
    curves = result.tables["curves"]
    if len(result.tables["classes"]) == 2:  # one class, which is the fleet
        curves = curves.filter(pc.field("group") == "fleet")
    if not len(curves) or not result.outages.failures:
        return None

    def plot(_: int) -> Plot:
        lines = []
        for group, paint in CLASSES.items():
            own = curves.filter(pc.field("group") == group).sort_by("duration_h")
            hours, share = (own[name].to_numpy() for name in ("duration_h", "dependability"))
            # The fleet's line often lies on that of its largest class.
            lines.append(Line(hours, share, paint, opacity=0.75))
        return Plot(
            Amounts("Job length, hours", scale="log"),
            Amounts("Times up that last longer", limits=(0, 1), unit="share"),
            tuple(lines),
        )

    legend = _legend(CLASSES, set(curves["group"].to_pylist()))
    description = "The share of times up that outlast a job of each length."
    return Chart(plot, legend, description, small=True)


def calibration(result: Nodes) -> Chart | None:
    """Return a backtest's chart of the share of nodes that failed, against their forecast risk."""
    if "calibration" not in result.tables:
        return None

    def plot(_: int) -> Plot:
        points = result.tables["calibration"]
        forecast, observed = (points[name].to_numpy() for name in ("forecast", "observed"))
        limits = (0, min(1, 1.1 * max(forecast.max(), observed.max())))
        ideal = Line(limits, limits, palette.SPACED)
        return Plot(
            Amounts("Forecast risk", limits, unit="share"),
            Amounts("Share that failed", limits, unit="share"),
            (ideal, Points(forecast, observed, palette.OURS, size_px=8)),
        )

    description = "The share of nodes that failed, against their forecast risk."
    return Chart(plot, {}, description, small=True)
