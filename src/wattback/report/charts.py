"""Charts as plain SVG, so that the page needs no script."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import vl_convert

from wattback.ledger.lines import LINES
from wattback.ledger.result import Audit
from wattback.report.words import LINE_STYLES
from wattback.units import HOUR_US

_MOST_STEPS = 300
_WIDTH = 860


def power_over_time(audit: Audit) -> str | None:
    """Mean power, stacked by line. Long stretches in which no job was logged are cut out."""
    timeline = audit.tables["timeline"]
    if not len(timeline) or not audit.coverage.attempts:
        return None
    starts, ends = (
        pc.local_timestamp(timeline[n]).cast(pa.int64()).to_numpy() for n in ("start", "end")
    )
    instants, at = np.unique(timeline["start"].cast(pa.int64()).to_numpy(), return_index=True)
    step = np.searchsorted(instants, timeline["start"].cast(pa.int64()).to_numpy())
    kwh = np.zeros((len(instants), len(LINES)))
    lines = pc.index_in(timeline["line"], pa.array(LINES)).to_numpy()
    np.add.at(kwh, (step, lines), timeline["kwh"].to_numpy())
    hours = (timeline["end"].cast(pa.int64()).to_numpy()[at] - instants) / HOUR_US
    stretches = list(_stretches(kwh, hours))
    panels = [
        _panel(starts[at][rows], ends[at][rows], hours[rows], kwh[rows], first=not n)
        | {"width": _WIDTH * max(0.15, hours[rows].sum() / sum(hours[s].sum() for s in stretches))}
        for n, rows in enumerate(stretches)
    ]
    return svg({"hconcat": panels, "resolve": {"scale": {"y": "shared"}}})


def svg(chart: dict[str, Any]) -> str:
    """A Vega-Lite chart in the page's style. Text in it is escaped."""
    return vl_convert.vegalite_to_svg(
        {
            **chart,
            "background": None,
            "config": {
                "view": {"stroke": None},
                "axis": {"labelFontSize": 12, "titleFontSize": 12, "gridOpacity": 0.35},
                "aria": False,
            },
        }
    )


def _stretches(kwh: np.ndarray, hours: np.ndarray) -> Iterator[slice]:
    empty = kwh.sum(1) == kwh[:, LINES.index("uncovered")]
    edges = np.flatnonzero(np.diff(empty, prepend=False, append=False)).reshape(-1, 2)
    holes = [
        (a, b) for a, b in edges if hours[a:b].sum() > hours.sum() / 3 and a > 0 and b < len(hours)
    ]
    first = 0
    for start, stop in holes:
        yield slice(first, start)
        first = stop
    yield slice(first, len(hours))


def _panel(
    starts: np.ndarray, ends: np.ndarray, hours: np.ndarray, kwh: np.ndarray, first: bool
) -> dict[str, Any]:
    groups = np.arange(0, len(starts), -(-len(starts) // _MOST_STEPS))
    kw = np.add.reduceat(kwh, groups) / np.add.reduceat(hours, groups)[:, None]
    # Local clock times, drawn as if UTC. When the clock goes back, the steps stay in order.
    times_ms = np.maximum.accumulate(np.append(starts[groups], ends[-1])) // 1_000
    times_ms += np.arange(len(times_ms))
    kw = np.vstack([kw, kw[-1]])
    used = np.flatnonzero(kwh.sum(0))
    values = [
        {"time": int(time), "order": int(line), "kw": float(kw[i, line])}
        for i, time in enumerate(times_ms)
        for line in used
    ]
    spelling = (
        "%b %Y" if hours.sum() > 24 * 180 else "%-d %b" if hours.sum() > 96 else "%-d %b %H:%M"
    )
    time_axis = {
        "title": None,
        "grid": False,
        "format": spelling,
        "labelOverlap": True,
        "labelSeparation": 12,
        "tickCount": 7,
    }
    colours = {"domain": list(range(len(LINES))), "range": [LINE_STYLES[n][1] for n in LINES]}
    return {
        "data": {"values": values},
        "height": 260,
        "mark": {"type": "area", "interpolate": "step-after"},
        "encoding": {
            "x": {"field": "time", "type": "temporal", "scale": {"type": "utc"}, "axis": time_axis},
            "y": {
                "field": "kw",
                "type": "quantitative",
                "axis": {"title": "kW", "tickCount": 5} if first else None,
            },
            "color": {"field": "order", "type": "nominal", "scale": colours, "legend": None},
            "order": {"field": "order"},
        },
    }
