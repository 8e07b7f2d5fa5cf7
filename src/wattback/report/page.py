"""Renders a report as one HTML file, with no script and nothing to fetch.

Jinja and Matplotlib take long to import, so import this module only to write a page.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import jinja2
from markupsafe import Markup, escape

from wattback.report import palette
from wattback.report.blocks import Bullets, Chart, Report, Section, Text, rest_in_json, shown_in
from wattback.report.formatting import shortened

# Text shrinks with a drawing, so a phone has a narrow one of its own.
WIDE_PX, NARROW_PX = 780, 340
_MAX_WARNINGS = 20
_OPENING_WARNINGS = 4  # more would push the figures off the first screen
_MAX_CELL_CHARS = 160
_SYMBOLS = {"kg", "p"}  # which keep their case at the start of a header


@dataclass(frozen=True)
class Drawing:
    """A chart as SVG. A small one has no `wide` form, and one that failed has only `failure`."""

    wide: Markup | None
    narrow: Markup | None
    failure: str | None = None


def render(report: Report) -> str:
    """Return a report's page."""
    results = (report.result, *report.related)
    warnings = _unique(text for result in results for text in result.warnings)
    assumptions = _unique(text for result in results for text in result.assumptions)
    first = _OPENING_WARNINGS if len(warnings) > _OPENING_WARNINGS + 1 else len(warnings)
    if report.warnings_last:
        first = 0
    opening = [*report.opening, Bullets(warnings[:first], "warning")]
    if 0 < first < len(warnings):
        opening.append(Text(f"{len(warnings) - first:,} more notes are at the end.", "soft"))
    notes = [
        Bullets(warnings[first:_MAX_WARNINGS], "warning"),
        rest_in_json(len(warnings), _MAX_WARNINGS, "note"),
    ]
    blocks = [*report.blocks, Section("Assumptions", [Bullets(assumptions)], id="assumptions")]
    blocks.append(Section("Notes on the input", notes, id="notes"))
    return _template().render(
        report=report, opening=shown_in("page", opening), blocks=shown_in("page", blocks)
    )


def draw(chart: Chart) -> Drawing:
    """Return a chart drawn at each of its widths. No error here loses the page."""
    try:
        from wattback.report.drawing import svg  # which fails too, if memory is short

        wide = None if chart.small else svg(chart.plot(WIDE_PX), WIDE_PX)
        return Drawing(wide, svg(chart.plot(NARROW_PX), NARROW_PX))
    except Exception as error:
        return failed(error)


def failed(error: Exception) -> Drawing:
    """Return what stands in for a chart that could not be drawn."""
    # The error's own text is left out, since it may hold a name or a path.
    sentence = (
        f"This chart could not be drawn ({type(error).__name__}). The figures are not affected."
    )
    return Drawing(None, None, sentence)


def _unique(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def _with_code(text: str) -> Markup:
    """Return text as HTML, with its options and its words in backticks set as code."""
    code = r"`([^`]+)`|(?<!\S)(--[a-z][a-z-]*)"
    return Markup(re.sub(code, r"<code>\1\2</code>", str(escape(text))))


def _capitalised(header: str) -> str:
    """Return a column's header with a capital letter, unless it starts with a unit or a symbol."""
    first_word = header.partition(" ")[0]
    if not first_word.islower() or first_word in _SYMBOLS:
        return header
    return header[0].upper() + header[1:]


@cache
def _template() -> jinja2.Template:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    jinja.filters |= {
        "with_code": _with_code,
        "capitalised": _capitalised,
        "shortened": lambda text: shortened(text, _MAX_CELL_CHARS),
        "type_name": lambda value: type(value).__name__,
    }
    jinja.globals |= {"palette": palette, "draw": draw}
    return jinja.get_template("page.html")
