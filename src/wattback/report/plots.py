"""What a chart shows, as plain data: two axes and some marks. `drawing.py` draws it."""

from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike

from wattback.report.palette import Paint


@dataclass(frozen=True)
class Amounts:
    """An axis of numbers. Without `limits` it spans the marks and zero, out to round numbers.

    The scale `symlog` is linear below about 5 and logarithmic above, so that it can show zero.
    """

    title: str = ""
    limits: tuple[float, float] | None = None
    scale: Literal["linear", "log", "symlog"] = "linear"
    ticks: tuple[float, ...] = ()  # by default round numbers, and on a log scale powers of ten
    unit: Literal["number", "count", "share"] = "number"  # a share is shown as a percentage
    grid: bool = True


@dataclass(frozen=True)
class Clock:
    """An axis of the site's clock times, in milliseconds since 1970."""

    limits: tuple[float, float]


@dataclass(frozen=True)
class Names:
    """An axis with a name at 0, 1, 2 and so on, from the left or from the top."""

    names: tuple[str, ...]


Axis = Amounts | Clock | Names


@dataclass(frozen=True)
class Area:
    """Fills from `low` to `high`. With `steps`, each value holds until the next `x`."""

    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    paint: Paint
    steps: bool = False


@dataclass(frozen=True)
class Line:
    """Joins points in their order, and breaks at a NaN."""

    x: ArrayLike
    y: ArrayLike
    paint: Paint
    width_px: float = 1.6
    opacity: float = 1
    steps: bool = False


@dataclass(frozen=True)
class Points:
    """Marks each point with the paint's shape."""

    x: ArrayLike
    y: ArrayLike
    paint: Paint
    size_px: float


@dataclass(frozen=True)
class Boxes:
    """Rectangles, such as bars. An edge may be one number for all."""

    left: ArrayLike
    right: ArrayLike
    low: ArrayLike
    high: ArrayLike
    paint: Paint


@dataclass(frozen=True)
class Rule:
    """An upright line across the whole plot."""

    x: float
    paint: Paint
    width_px: float = 1


Mark = Area | Line | Points | Boxes | Rule


@dataclass(frozen=True)
class Plot:
    """Marks on two axes, of which later marks cover earlier ones.

    Plots side by side divide the width by `weight`, and have the first one's `y` and height.
    """

    x: Axis
    y: Amounts | Names
    marks: tuple[Mark, ...]
    height_px: int = 210
    weight: float = 1
