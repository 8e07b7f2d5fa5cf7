"""Pieces of plots that several charts share."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from wattback.report.formatting import shortened
from wattback.report.palette import Paint
from wattback.report.plots import Area, Boxes, Names

ROW_PX = 14  # for each node of a chart of nodes by time


def local_ms(times: pa.ChunkedArray) -> np.ndarray:
    """Return the site's clock times, to be drawn as if they were UTC."""
    return np.asarray(pc.local_timestamp(times).cast(pa.int64()).to_numpy() // 1_000)


def groups(count: int, width: int) -> np.ndarray:
    """Return the index at which each group of steps starts, for groups about 3 pixels wide."""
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
