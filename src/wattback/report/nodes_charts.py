"""The charts of `wattback nodes`."""

from typing import Any

from wattback.availability.result import Nodes
from wattback.report import charts, palette
from wattback.report.charts import Chart, Spec, amount, draw, painted, stroke
from wattback.report.words import shortened

OUTAGES = {"failure": palette.FAILURE, "planned": palette.DOWN}
CLASSES = {
    "dedicated": palette.DASHED,
    "temporal": palette.DOTTED,
    "on_demand": palette.SPACED,
    "fleet": palette.SOLID,
}


def _keys(paints: charts.Keys, drawn: set[str]) -> charts.Keys:
    return {name.replace("_", " ").capitalize(): p for name, p in paints.items() if name in drawn}


def _share(field: str, title: str, top: float = 1) -> Spec:
    return amount(field, title, scale={"domain": [0, top]}, axis={"format": "~%"})


def outage_map(result: Nodes) -> Chart | None:
    cells = result.tables["outage_map"]
    if not len(cells):
        return None
    start_ms, end_ms = (charts.local_ms(cells[name]).tolist() for name in ("start", "end"))
    nodes, kinds = cells["node"].to_pylist(), cells["kind"].to_pylist()
    bars: list[dict[str, Any]] = []
    for node, kind, start, end in zip(nodes, kinds, start_ms, end_ms, strict=True):
        if bars and (bars[-1]["node"], bars[-1]["kind"], bars[-1]["end"]) == (node, kind, start):
            bars[-1]["end"] = end
        else:
            bars.append({"node": node, "kind": kind, "start": start, "end": end})
    rows = {node: row for row, node in enumerate(dict.fromkeys(nodes))}

    def spec(width: int) -> Spec:
        labels = {node: f"{row} {shortened(node, width // 26)}" for node, row in rows.items()}
        return {
            "data": {"values": [bar | {"node": labels[bar["node"]]} for bar in bars]},
            "height": {"step": 14},
            "mark": "rect",
            "encoding": {
                "x": charts.clock("start", max(end_ms) - min(start_ms)),
                "x2": {"field": "end"},
                "y": charts.numbered_rows("node"),
                **painted("kind", OUTAGES),
            },
        }

    return draw(spec, _keys(OUTAGES, set(kinds)))


def dependability(result: Nodes) -> Chart | None:
    points = result.tables["curves"].to_pylist()
    if len(result.tables["classes"]) == 2:  # one class, which is the fleet
        points = [point for point in points if point["group"] == "fleet"]
    if not points or not result.outages.failures:
        return None
    ticks = charts.ticks(*(10.0**power for power in range(-2, 6)), format=",~g")
    encoding = {
        "x": amount(
            "duration_h", "Job length, hours", scale={"type": "log", "nice": False}, axis=ticks
        ),
        "y": _share("dependability", "Times up that last longer"),
        **painted("group", CLASSES, "color", "strokeDash"),
    }
    mark = {"type": "line", "opacity": 0.75}  # the fleet's often lies on its largest class's
    spec = {"data": {"values": points}, "height": 210, "mark": mark, "encoding": encoding}
    return draw(spec, _keys(CLASSES, {point["group"] for point in points}), small=True)


def calibration(result: Nodes) -> Chart | None:
    if "calibration" not in result.tables:
        return None
    points = result.tables["calibration"].to_pylist()
    top = min(1, 1.1 * max(max(point["forecast"], point["observed"]) for point in points))
    encoding = {
        "x": _share("forecast", "Forecast risk", top),
        "y": _share("observed", "Share that failed", top),
    }
    ideal = [{"forecast": edge, "observed": edge} for edge in (0, top)]
    dots = {"type": "circle", "color": palette.OURS.colour, "size": 60, "opacity": 1}
    layers = [
        {"data": {"values": ideal}, "mark": stroke(palette.SPACED)},
        {"data": {"values": points}, "mark": dots},
    ]
    return draw({"layer": layers, "encoding": encoding, "height": 210}, {}, small=True)
