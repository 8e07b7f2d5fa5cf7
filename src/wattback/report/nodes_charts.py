"""The charts of `wattback nodes`, as plain SVG."""

from typing import Any

import pyarrow.compute as pc

from wattback.availability.result import Nodes
from wattback.report.charts import svg

OUTAGE_COLOURS = {"failure": "#d1432b", "planned": "#8a949e"}
CLASS_COLOURS = {
    "fleet": "#8a949e",
    "dedicated": "#2a7ab9",
    "temporal": "#e69f00",
    "on_demand": "#9478c4",
}


def _colour(field: str, colours: dict[str, str]) -> dict[str, Any]:
    scale = {"domain": list(colours), "range": list(colours.values())}
    return {"field": field, "type": "nominal", "scale": scale, "legend": None}


def _amount(field: str, title: str, **scale: Any) -> dict[str, Any]:
    spelling = "~g" if scale.get("type") == "log" else "~%"
    axis = {"title": title, "format": spelling, "tickCount": 5}
    return {"field": field, "type": "quantitative", "scale": scale, "axis": axis}


def outage_map(result: Nodes) -> str | None:
    cells = result.tables["outage_map"]
    if not len(cells):
        return None
    names = pc.unique(cells["node"])
    start, end = (
        pc.local_timestamp(cells[n]).cast("int64").to_numpy() // 1_000 for n in ("start", "end")
    )
    rows = zip(
        pc.index_in(cells["node"], names).to_pylist(),
        start.tolist(),
        end.tolist(),
        cells["kind"].to_pylist(),
        strict=True,
    )
    days = (result.period.until - result.period.since).days
    spelling = "%b %Y" if days > 180 else "%-d %b" if days > 4 else "%-d %b %H:%M"
    time_axis = {
        "title": None,
        "format": spelling,
        "tickCount": 7,
        "grid": False,
        "labelOverlap": True,
    }
    labels = names.to_pylist()
    return svg(
        {
            "data": {
                "values": [
                    {"node": labels[n], "start": a, "end": b, "kind": k} for n, a, b, k in rows
                ]
            },
            "width": 800,
            "height": 15 * len(labels),
            "mark": "rect",
            "encoding": {
                "x": {
                    "field": "start",
                    "type": "temporal",
                    "scale": {"type": "utc"},
                    "axis": time_axis,
                },
                "x2": {"field": "end"},
                "y": {
                    "field": "node",
                    "type": "nominal",
                    "sort": None,
                    "scale": {"paddingInner": 0.25},
                    "axis": {"title": None, "labelLimit": 110, "ticks": False},
                },
                "color": _colour("kind", OUTAGE_COLOURS),
            },
        }
    )


def dependability(result: Nodes) -> str | None:
    points = result.tables["curves"].to_pylist()
    if len(result.tables["classes"]) == 2:  # one class, which is the fleet
        points = [point for point in points if point["group"] != "fleet"]
    if not points or not result.outages.failures:
        return None
    encoding = {
        "x": _amount("duration_h", "Job length, hours", type="log", nice=False),
        "y": _amount("dependability", "Times up that last longer", domain=[0, 1]),
        "color": _colour("group", CLASS_COLOURS),
    }
    return svg(
        {
            "data": {"values": points},
            "width": 380,
            "height": 240,
            "mark": "line",
            "encoding": encoding,
        }
    )


def calibration(result: Nodes) -> str | None:
    if "calibration" not in result.tables:
        return None
    points = result.tables["calibration"].to_pylist()
    top = min(1, 1.1 * max(max(point["forecast"], point["observed"]) for point in points))
    encoding = {
        "x": _amount("forecast", "Forecast risk", domain=[0, top]),
        "y": _amount("observed", "Share that failed", domain=[0, top]),
    }
    ideal = [{"forecast": edge, "observed": edge} for edge in (0, top)]
    layers = [
        {
            "data": {"values": ideal},
            "mark": {"type": "line", "color": "#8a949e", "strokeDash": [4, 4]},
        },
        {
            "data": {"values": points},
            "mark": {"type": "circle", "color": "#2a7ab9", "size": 70, "opacity": 1},
        },
    ]
    return svg({"layer": layers, "encoding": encoding, "width": 380, "height": 240})
