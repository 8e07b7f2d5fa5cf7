"""Turns Matplotlib's SVG file into an element of a page, in the page's own colours and font.

Matplotlib knows only fixed colours, and the page's change with its theme. So each is drawn as a
placeholder, which is replaced here.
"""

import re
from xml.etree.ElementTree import Element, tostring

from defusedxml.ElementTree import fromstring
from markupsafe import Markup

_SVG, _LINK = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}href"
_KEPT = "d x y transform fill stroke stroke-width stroke-dasharray stroke-opacity text-anchor"
_FINE_DIGITS = re.compile(r"(?<=\.\d)\d+")  # a tenth of a pixel is fine enough


class Colours:
    """The page's colours that one drawing uses, such as `var(--ours)`."""

    def __init__(self) -> None:
        self.by_placeholder: dict[str, str] = {}

    def placeholder(self, colour: str) -> str:
        """Return a fixed colour to draw with in place of the page's."""
        placeholder = f"#{len(self.by_placeholder) + 1:06x}"
        self.by_placeholder[placeholder] = colour
        return placeholder


def inline(document: bytes, colours: Colours) -> Markup:
    """Return the drawing as paths and text alone. It has no ids, which two charts could share."""
    source = fromstring(document)
    defined = {f"#{path.get('id')}": path for path in source.iterfind(f".//{_SVG}defs/*[@id]")}
    view = _FINE_DIGITS.sub("", source.get("viewBox"))
    drawing = Element("svg", {"class": "marks", "viewBox": view})
    for element in source.find(f"{_SVG}g").iter():
        if element.tag not in (f"{_SVG}path", f"{_SVG}use", f"{_SVG}text") or element.get("id"):
            continue
        attributes = _attributes(element)
        if element.tag == f"{_SVG}use":  # a marker, whose path is defined once
            place = f"translate({attributes.pop('x')} {attributes.pop('y')})"
            attributes |= {"d": defined[element.get(_LINK)].get("d"), "transform": place}
        for name, value in attributes.items():
            if name in ("fill", "stroke"):
                attributes[name] = colours.by_placeholder.get(value, value)
            elif name in ("d", "x", "y", "transform"):
                attributes[name] = _FINE_DIGITS.sub("", " ".join(value.split()))
        if element.tag == f"{_SVG}text":
            if attributes["transform"].startswith("rotate(-0 "):
                del attributes["transform"]
            drawing.append(text := Element("text", attributes))
            text.text = element.text
        elif "d" in attributes:
            attributes["d"] = re.sub(r" ?([MLCz]) ?", r"\1", attributes["d"])
            drawing.append(Element("path", attributes))
    return Markup(tostring(drawing, encoding="unicode"))


def _attributes(element: Element) -> dict[str, str]:
    """Return the attributes that we keep, whether they were written as such or as a style."""
    style = dict(re.findall(r"([\w-]+): ([^;]+)", element.get("style", "")))
    given = element.attrib | style
    return {name: given[name] for name in _KEPT.split() if name in given}
