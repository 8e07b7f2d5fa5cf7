"""What shares a chart can be told apart: in both themes, colour-blind, and in grey."""

from itertools import combinations

import numpy as np
import pytest

from wattback.ledger.lines import LINES
from wattback.report import palette
from wattback.report.commands import run
from wattback.report.commands.capacity import charts as capacity_charts
from wattback.report.commands.nodes import charts as nodes_charts
from wattback.report.commands.place import charts as place_charts
from wattback.report.commands.workflow import charts as workflow_charts

LUMINANCE = [0.2126, 0.7152, 0.0722]
XYZ = np.array([[0.4124, 0.3576, 0.1805], LUMINANCE, [0.0193, 0.1192, 0.9505]])
# On linear RGB. The two deficiencies are from Machado, Oliveira and Fernandes (2009), severity 1.
VISIONS = {
    "usual": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "grey": [LUMINANCE] * 3,
}
PAPER = {"light": "#ffffff", "dark": "#14181d"}
AREAS = {
    "ledger": palette.LEDGER.values(),
    "outages": nodes_charts.OUTAGES.values(),
    "fullness": place_charts.FULLNESS.values(),
    "policies": (palette.OURS, palette.OTHER),
    "days": run.BARS.values(),
    "measures": [paint for _, paint in workflow_charts.MEASURES.values()],
    "spans": [paint for _, paint in workflow_charts.SPANS.values()],
}


def linear(colour):
    rgb = np.array(list(bytes.fromhex(colour[1:]))) / 255
    return np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)


def distance(first, second, vision):
    """CIE76, in which 2.3 is just noticeable."""

    def lab(colour):
        xyz = XYZ @ np.clip(VISIONS[vision] @ linear(colour), 0, 1) / XYZ.sum(1)
        x, y, z = np.where(xyz > 216 / 24389, np.cbrt(xyz), xyz * 841 / 108 + 4 / 29)
        return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])

    return np.linalg.norm(lab(first) - lab(second))


def contrast(*colours):
    """As WCAG defines it."""
    low, high = sorted(LUMINANCE @ linear(colour) + 0.05 for colour in colours)
    return high / low


def test_the_measures_find_a_known_confusion():
    assert (
        round(distance("#000000", "#ffffff", "grey")),
        round(contrast("#000000", "#ffffff")),
    ) == (100, 21)
    red, green = "#d62728", "#2ca02c"
    assert distance(red, green, "deuteranopia") < 10 < 100 < distance(red, green, "usual")


@pytest.mark.parametrize("theme", PAPER)
@pytest.mark.parametrize("chart", AREAS)
def test_areas_differ_in_texture_or_in_any_vision(chart, theme):
    confused = [
        (a.name, b.name, vision)
        for a, b in combinations(AREAS[chart], 2)
        for vision in (VISIONS if a.texture == b.texture else ["usual"])
        if distance(getattr(a, theme), getattr(b, theme), vision) < 10
    ]
    assert confused == []


@pytest.mark.parametrize("lines", [capacity_charts.PAINTS, nodes_charts.CLASSES])
def test_lines_differ_in_dashes_or_points(lines):
    assert len({paint.shape for paint in lines.values()}) == len(lines)
    dashes = [paint.dash for name, paint in lines.items() if name != "oracle"]  # a single point
    assert len(set(dashes)) == len(dashes)


@pytest.mark.parametrize("theme", PAPER)
def test_every_paint_stands_out_from_the_paper(theme):
    assert tuple(palette.LEDGER) == LINES
    for paint in (*palette.PAINTS, palette.OURS_LINE):
        colour = getattr(paint, theme)
        assert distance(colour, PAPER[theme], "grey") >= 10, paint.name
        assert not paint.dash or contrast(colour, PAPER[theme]) >= 4.5, paint.name
