"""Charts as plain SVG, so that the page needs no script."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from markupsafe import Markup
from numpy.typing import ArrayLike

from wattback.report.palette import Paint
from wattback.report.plots import Area, Boxes, Names, Plot
from wattback.report.words import shortened

Keys = Mapping[str, Paint]  # by the name that the legend shows
# In pixels. Text shrinks with a drawing, so a phone has one of its own.
WIDE, NARROW = 780, 340
ROW_PX = 14  # for each node of a chart of nodes by time


@dataclass(frozen=True)
class Chart:
    """A small chart has no `wide` drawing. One that failed has only a sentence, `failure`."""

    wide: Markup | None
    narrow: Markup | None
    keys: Keys
    failure: str | None = None


def draw(
    describe: Callable[[int], Plot | Sequence[Plot]], keys: Keys, small: bool = False
) -> Chart:
    """Return the chart that `describe` gives for each width. No error here loses the page."""
    try:
        from wattback.report.drawing import svg  # which fails too, if memory is short

        wide = None if small else svg(describe(WIDE), WIDE)
        return Chart(wide, svg(describe(NARROW), NARROW), keys)
    except Exception as error:
        return failed(error)


def failed(error: Exception) -> Chart:
    """Return what stands in for a chart that could not be drawn."""
    # The error's own text is left out, since it may hold a name or a path.
    sentence = (
        f"This chart could not be drawn ({type(error).__name__}). The figures are not affected."
    )
    return Chart(None, None, {}, sentence)


def local_ms(times: pa.ChunkedArray) -> np.ndarray:
    """Return the site's clock times, to be drawn as if they were UTC."""
    return np.asarray(pc.local_timestamp(times).cast(pa.int64()).to_numpy() // 1_000)


def groups(count: int, width: int) -> np.ndarray:
    """Return the first of each run of steps that are drawn as one, about 3 pixels wide."""
    return np.arange(0, count, -(-3 * count // width))


def stacked(edges: ArrayLike, layers: Iterable[tuple[np.ndarray, Paint]]) -> tuple[Area, ...]:
    """Return areas that lie on one another. A layer has a value between each two edges."""
    areas, low = [], np.zeros(np.size(edges))
    for values, paint in layers:
        high = low + np.append(values, values[-1])
        areas.append(Area(edges, low, high, paint, steps=True))
        low = high
    return tuple(areas)


def node_rows(nodes: Iterable[str], width: int) -> Names:
    """Return an axis of nodes, whose names leave most of the width to the marks."""
    return Names(tuple(shortened(node, width // 26) for node in nodes))


def spans(rows: ArrayLike, starts: ArrayLike, ends: ArrayLike, paint: Paint) -> Boxes:
    """Return bars along the rows of an axis of names, with a gap between rows."""
    return Boxes(starts, ends, np.subtract(rows, 0.38), np.add(rows, 0.38), paint)
