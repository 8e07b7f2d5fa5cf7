"""The charts of a capacity study."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.provisioning.result import Capacity
from wattback.report import charts, palette
from wattback.report.charts import Chart, Spec, amount, draw, painted, stroke

PAINTS = {
    "always_on": palette.SPACED,
    "timer": palette.DASHED,
    "mpc": palette.DOTTED,
    "default": palette.OURS_LINE,
    "oracle": palette.SOLID,
}
_SECONDS = {"type": "symlog", "constant": 10}


def timeline(table: pa.Table, lines: Mapping[str, str]) -> Chart:
    """Mean demand as an area, under the nodes that are on. `lines` gives each column its policy."""
    times_ms = charts.local_ms(table["time"])
    marks = {"demand": {"type": "area", "color": palette.DEMAND.colour}}
    marks |= {name: stroke(PAINTS[like]) for name, like in lines.items()}

    def spec(width: int) -> Spec:
        firsts = charts.groups(len(table), width)
        counts = np.diff(firsts, append=len(table))
        means = {name: np.add.reduceat(table[name].to_numpy(), firsts) / counts for name in marks}
        x = charts.clock("time", times_ms[-1] - times_ms[0])
        return {
            "data": {"values": pa.table({"time": times_ms[firsts], **means}).to_pylist()},
            "height": 210,
            "layer": [
                {"mark": mark, "encoding": {"x": x, "y": amount(name, "Nodes")}}
                for name, mark in marks.items()
            ],
        }

    keys = {f"On under {'the plan' if n == 'plan' else n}": PAINTS[p] for n, p in lines.items()}
    return draw(spec, {"Demand, in full nodes": palette.DEMAND, **keys})


def _keys(table: pa.Table) -> charts.Keys:
    drawn = set(table["policy"].to_pylist())
    return {name: paint for name, paint in PAINTS.items() if name in drawn}


def waits(result: Capacity) -> Chart:
    table, ticks = result.tables["waits"], charts.ticks(0, 10, 60, 300, 1_800, 10_000)
    table = table.filter(~pc.field("policy").isin(["always_on", "oracle"]))  # which add none
    encoding = {
        "x": amount("wait_s", "Added wait, s", scale=_SECONDS, axis=ticks),
        "y": amount("share", "Share that waited longer", axis={"format": "~%"}),
        **painted("policy", PAINTS, "color", "strokeDash"),
    }
    spec = {"data": {"values": table.to_pylist()}, "height": 200, "mark": "line"}
    return draw(spec | {"encoding": encoding}, _keys(table), small=True)


def frontier(result: Capacity) -> Chart:
    """Large points are the tuned settings, and the rule is the wait allowed."""
    table, ticks = result.tables["frontier"], charts.ticks(0, 10, 30, 100, 300, 1_000, 10_000)
    x = amount("mean_wait_s", "Mean added wait, s", scale=_SECONDS, axis=ticks)
    y = amount("saved_kwh", "kWh saved", scale={"padding": 8})
    size = {"condition": {"test": "datum.setting == 'as tuned'", "value": 110}, "value": 16}
    layers = [
        {
            "data": {"values": [{"mean_wait_s": result.max_wait_s}]},
            "mark": {"type": "rule", "color": "var(--soft)"},
            "encoding": {"x": x},
        },
        {
            "mark": {"type": "line", "strokeWidth": 1},
            "encoding": {"x": x, "y": y, **painted("policy", PAINTS, "color", "strokeDash")},
        },
        {
            "mark": {"type": "point", "filled": True, "opacity": 0.9},
            "encoding": {"x": x, "y": y, "size": size}
            | painted("policy", PAINTS, "color", "shape"),
        },
    ]
    spec = {"data": {"values": table.to_pylist()}, "height": 200, "layer": layers}
    return draw(spec, _keys(table), small=True)
