"""Charts as plain SVG, so that the page needs no script."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import vl_convert
from markupsafe import Markup

from wattback.report.palette import Paint

Spec = dict[str, Any]
Keys = Mapping[str, Paint]  # by the name that the legend shows
# Text shrinks with a drawing, so a phone has one of its own.
WIDE, NARROW = 780, 340
_FINE_DIGITS = re.compile(r"(?<=\.\d)\d+")


@dataclass(frozen=True)
class Chart:
    """A small chart has no `wide` drawing."""

    wide: Markup | None
    narrow: Markup
    keys: Keys


def draw(spec: Spec | Callable[[int], Spec], keys: Keys, small: bool = False) -> Chart:
    """From Vega-Lite, or a function that gives it for a width. Text in it is escaped."""

    def svg(width: int) -> Markup:
        chart = spec(width) if callable(spec) else spec
        fit = {"width": width, "autosize": {"type": "fit-x", "contains": "padding"}}
        size = {} if "hconcat" in chart else fit
        text = vl_convert.vegalite_to_svg(chart | size | {"config": _style(width)})
        return Markup(re.sub(r' d="[^"]*"', lambda path: _FINE_DIGITS.sub("", path[0]), text))

    return Chart(None if small else svg(WIDE), svg(NARROW), keys)


def _style(width: int) -> Spec:
    axis = {f"{part}Color": "var(--soft)" for part in ("label", "title", "domain", "tick")}
    axis |= {"gridColor": "var(--rule)", "titleFontWeight": "normal"}
    return {
        "background": None,
        "padding": {"left": 12, "right": 5, "top": 5, "bottom": 2},
        "font": "Arial, Liberation Sans, Helvetica, sans-serif",
        "view": {"stroke": None},
        "axis": axis
        | {"labelFontSize": 13.5, "titleFontSize": 13.5},  # room for wider fonts: see CSS
        "axisX": {"tickCount": 1 + width // 110, "labelOverlap": "greedy", "labelSeparation": 8},
        "axisY": {"tickCount": 5},
        "axisYDiscrete": {"title": None, "ticks": False, "labelPadding": 5, "labelLimit": 0},
        "legend": {"disable": True},
        "line": {"strokeWidth": 1.6},
        "aria": False,
    }


def amount(field: str, title: str | None, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", "title": title, **more}


def ticks(*values: float, **more: Any) -> Spec:
    return {"values": values, "tickCount": len(values), **more}


def clock(field: str, span_ms: float) -> Spec:
    """For times from `local_ms`."""
    days = span_ms / 86_400_000
    spelling = "%b %Y" if days > 240 else "%-d %b" if days > 7 else "%H:%M|%-d %b"
    axis = {
        "title": None,
        "grid": False,
        "format": spelling,
        "labelExpr": "split(datum.label, '|')",
    }
    return {"field": field, "type": "temporal", "scale": {"type": "utc"}, "axis": axis}


def local_ms(times: pa.ChunkedArray) -> np.ndarray:
    """The site's clock times, to be drawn as if they were UTC."""
    return np.asarray(pc.local_timestamp(times).cast(pa.int64()).to_numpy() // 1_000)


def numbered_rows(field: str) -> Spec:
    """For labels such as `3 cn07`, whose number keeps apart rows of one name and is not shown."""
    axis = {"labelExpr": "slice(datum.label, indexof(datum.label, ' ') + 1)"}
    return {"field": field, "sort": None, "scale": {"paddingInner": 0.25}, "axis": axis}


def painted(field: str, paints: Mapping[Any, Paint], *channels: str) -> Spec:
    """Encodings that give each value of a field its paint: as a fill, or through `channels`."""
    looks: dict[str, Callable[[Paint], object]] = {
        "fill": lambda paint: paint.fill,
        "color": lambda paint: paint.colour,
        "strokeDash": lambda paint: paint.dash,
        "shape": lambda paint: paint.shape,
    }
    return {
        channel: {
            "field": field,
            "type": "nominal",
            "scale": {"domain": list(paints), "range": list(map(looks[channel], paints.values()))},
        }
        for channel in channels or ("fill",)
    }


def stroke(paint: Paint, mark: str = "line", **more: Any) -> Spec:
    return {"type": mark, "color": paint.colour, "strokeDash": paint.dash, **more}


def groups(count: int, width: int) -> np.ndarray:
    """The first of each run of steps that are drawn as one, about 3 pixels wide."""
    return np.arange(0, count, -(-3 * count // width))
