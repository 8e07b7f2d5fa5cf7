"""Draws plots with Matplotlib. One of its points is one pixel of the page."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from wattback.report.plots import Amounts, Area, Boxes, Line, Mark, Names, Plot, Points, Rule
from wattback.report.svg import Colours, inline


@contextmanager
def _quietly() -> Iterator[None]:
    """Without a home folder Matplotlib uses a temporary one, and need not tell the user so."""
    log = logging.getLogger("matplotlib")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


with _quietly():
    import matplotlib.style
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path
    from matplotlib.textpath import text_to_path

    from wattback.report.ticks import Ticks, ticks_of

_FONT_PX = 12  # as in page.css
_LINE_PX = 18  # the height of a line of labels, or of an axis's title
_EDGE_PX, _GAP_PX = 8, 20  # around a drawing, and between its plots
_TICK_PX = 100  # about how far apart the ticks along the bottom are
_MARKERS = {"circle": "o", "cross": "P", "square": "s", "triangle-up": "^", "diamond": "D"}


@dataclass(frozen=True)
class _Frame:
    """A plot's place across the drawing, and the room that its labels may take, in pixels."""

    left: float
    width: float
    labels_from: float
    labels_to: float


def svg(plots: Plot | Sequence[Plot], width_px: int) -> Markup:
    """Return a plot, or several side by side, as an SVG element."""
    colours, document = Colours(), io.BytesIO()
    with matplotlib.style.context(["default", _style(colours)]), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = _figure([plots] if isinstance(plots, Plot) else plots, width_px, colours)
        figure.savefig(document, format="svg", transparent=True)
    return inline(document.getvalue(), colours)


def _style(colours: Colours) -> dict[str, object]:
    soft = colours.placeholder("var(--soft)")
    return {
        "svg.fonttype": "none",  # text stays text
        "text.parse_math": False,  # and a name may hold a dollar sign
        "font.size": _FONT_PX,
        "axes.axisbelow": True,
        "axes.edgecolor": soft,
        "axes.labelcolor": soft,
        "axes.spines.right": False,
        "axes.spines.top": False,
        "grid.color": colours.placeholder("var(--rule)"),
        "lines.scale_dashes": False,
        "xtick.color": soft,
        "ytick.color": soft,
    }


def _figure(plots: Sequence[Plot], width_px: int, colours: Colours) -> Figure:
    first = plots[0]
    x_title, y_title = (a.title if isinstance(a, Amounts) else "" for a in (first.x, first.y))
    bottom_px = _EDGE_PX + _LINE_PX * (2 if x_title else 1)
    height_px = bottom_px + first.height_px + _EDGE_PX
    figure = Figure(figsize=(width_px / 72, height_px / 72), dpi=72)
    all_axes = [figure.add_axes((0, 0, 1, 1)) for _ in plots]
    for axes, plot in zip(all_axes, plots, strict=True):
        for layer, mark in enumerate(plot.marks):
            _draw_mark(axes, mark, layer, colours)

    y_ticks = ticks_of(first.y, _extent(all_axes[0].dataLim.intervaly), 6)
    labels_px = max(map(_width_px, y_ticks.labels.values()), default=0)
    left_px = labels_px + _EDGE_PX + (_LINE_PX + 2 if y_title else 0)
    for axes, plot, frame in zip(all_axes, plots, _frames(plots, left_px, width_px), strict=True):
        box = np.array([frame.left, bottom_px, frame.width, first.height_px])
        axes.set_position(tuple(box / [width_px, height_px, width_px, height_px]))
        _draw_x_axis(axes, plot, frame)
        _draw_y_axis(axes, first.y, y_ticks, labelled=plot is first)
    all_axes[0].set_xlabel(x_title)
    all_axes[0].set_ylabel(y_title)
    return figure


def _frames(plots: Sequence[Plot], left_px: float, width_px: int) -> Iterator[_Frame]:
    right_px = 3 * _EDGE_PX  # for half of the last label
    room_px = width_px - left_px - right_px - _GAP_PX * (len(plots) - 1)
    for plot in plots:
        own_px = room_px * plot.weight / sum(other.weight for other in plots)
        labels_from = 0 if plot is plots[0] else left_px - _GAP_PX / 2
        labels_to = width_px if plot is plots[-1] else left_px + own_px + _GAP_PX / 2
        yield _Frame(left_px, own_px, labels_from, labels_to)
        left_px += own_px + _GAP_PX


def _draw_mark(axes: Axes, mark: Mark, layer: int, colours: Colours) -> None:
    """Nothing is clipped, since the axes are made to hold the marks."""
    paint = mark.paint
    order = 3 + layer  # Matplotlib draws the axes' lines below 3
    colour = colours.placeholder(paint.fill if isinstance(mark, Area | Boxes) else paint.colour)
    dashes = (0, paint.dash) if paint.dash and paint.dash[1] else "solid"
    match mark:
        case Area(x, low, high):
            axes.fill_between(
                x, low, high, step="post" if mark.steps else None, fc=colour, lw=0, zorder=order
            )
        case Boxes():
            path = _rectangles(mark)
            axes.add_artist(PathPatch(path, fc=colour, ec="none", zorder=order))
            axes.update_datalim(path.vertices)
        case Line(x, y):
            [line] = axes.plot(x, y, c=colour, ls=dashes, lw=mark.width_px, zorder=order)
            line.set(alpha=mark.opacity, drawstyle="steps-post" if mark.steps else "default")
        case Points(x, y):
            marker = _MARKERS[paint.shape]
            axes.plot(x, y, marker, c=colour, ms=mark.size_px, mew=0, zorder=order)
        case Rule(x):
            axes.axvline(x, c=colour, ls=dashes, lw=mark.width_px, zorder=order)
    for artist in (*axes.lines, *axes.collections):
        artist.set_clip_on(False)


def _rectangles(boxes: Boxes) -> Path:
    """Return one path for all, which is far shorter in the page than one for each."""
    edges = map(np.atleast_1d, (boxes.left, boxes.right, boxes.low, boxes.high))
    left, right, low, high = np.broadcast_arrays(*edges)
    corners = np.array([[left, low], [right, low], [right, high], [left, high]], float)
    return Path.make_compound_path_from_polys(corners.transpose(2, 0, 1))


def _extent(interval: np.ndarray) -> tuple[float, float]:
    return (interval[0], interval[1]) if np.isfinite(interval).all() else (1, 1)


def _draw_x_axis(axes: Axes, plot: Plot, frame: _Frame) -> None:
    ticks = ticks_of(plot.x, _extent(axes.dataLim.intervalx), 2 + int(frame.width // _TICK_PX))
    if isinstance(plot.x, Amounts):
        axes.xaxis.grid(plot.x.grid)
        if plot.x.scale == "log":
            axes.set_xscale("log")
        elif plot.x.scale == "symlog":
            axes.set_xscale("asinh", linear_width=5)  # a smooth form of it
    axes.set_xlim(ticks.limits)
    axes.minorticks_off()
    labels = _labels_that_fit(axes, ticks, frame)
    axes.set_xticks(list(labels), list(labels.values()))


def _labels_that_fit(axes: Axes, ticks: Ticks, frame: _Frame) -> dict[float, str]:
    """Return every label, or every second, third and so on, so that none touches the next."""
    positions = np.array(list(ticks.labels))
    centres = axes.transData.transform(np.column_stack([positions, np.zeros(len(positions))]))[:, 0]
    halves = np.array([_width_px(text) / 2 for text in ticks.labels.values()])
    starts, ends = centres - halves, centres + halves
    inside = np.flatnonzero((starts >= frame.labels_from) & (ends <= frame.labels_to))
    if not len(inside):  # a narrow plot, whose label had better reach under the next than be lost
        inside = np.flatnonzero((starts >= 0) & (ends <= axes.figure.bbox.width))[:1]
    kept, stride = inside, 1
    while (starts[kept[1:]] - ends[kept[:-1]] < 4).any():
        stride += 1
        kept = inside[::stride]
    return {position: ticks.labels[position] for position in positions[kept].tolist()}


def _draw_y_axis(axes: Axes, axis: Amounts | Names, ticks: Ticks, labelled: bool) -> None:
    axes.set_yticks(list(ticks.labels), [_printable(text) for text in ticks.labels.values()])
    axes.set_ylim(ticks.limits)
    if isinstance(axis, Names):
        axes.invert_yaxis()
        axes.tick_params("y", length=0, pad=5)
    else:
        axes.yaxis.grid(axis.grid)
    if not labelled:
        axes.tick_params("y", left=False, labelleft=False)
        axes.spines["left"].set_visible(False)


def _printable(text: str) -> str:
    """Return the text without control characters, which XML cannot hold."""
    return "".join(character if character.isprintable() else "?" for character in text)


def _width_px(text: str) -> float:
    """Return the width in Matplotlib's font, which is wider than those of most browsers."""
    font = FontProperties(size=_FONT_PX)
    return float(text_to_path.get_text_width_height_descent(_printable(text), font, False)[0])
