"""A result as one HTML file, with no script and nothing to fetch."""

import re
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from wattback.ledger.result import Audit
from wattback.reliability.result import Nodes
from wattback.report import nodes_charts, nodes_words, palette, statement, words
from wattback.report.power_chart import power_over_time

ROWS = 8  # in each table, however long the log


def _prose(text: str) -> Markup:
    """Words in backticks, and options, are code."""
    code = r"`([^`]+)`|(?<!\S)(--[a-z][a-z-]*)"
    return Markup(re.sub(code, r"<code>\1\2</code>", str(escape(text))))


@cache
def _jinja() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    for spell in (words.energy, words.figure, words.percent, words.duration, words.moment):
        jinja.filters[spell.__name__] = spell
    jinja.filters |= {"prose": _prose, "count": "{:,}".format, "name": words.shortened}
    jinja.globals |= {"palette": palette, "words": words}
    return jinja


def template(name: str) -> jinja2.Template:
    return _jinja().get_template(name)


def _of_nodes(nodes: Nodes | None) -> dict[str, Any]:
    if not nodes:
        return {"nodes": None}
    drawn = {
        "map": nodes_charts.outage_map(nodes),
        "dependability": nodes_charts.dependability(nodes),
        "calibration": nodes_charts.calibration(nodes),
    }
    return {"nodes": nodes, "say": nodes_words, "node_charts": drawn}


def render_nodes(nodes: Nodes) -> str:
    return template("nodes.html").render(
        _of_nodes(nodes),
        title="Which nodes to trust",
        headline=nodes_words.headline(nodes),
        result=nodes,
    )


def audit_context(audit: Audit, nodes: Nodes | None) -> dict[str, Any]:
    """Return what the audit's sections need, on its own page or below a plan."""
    return _of_nodes(nodes) | {
        "audit": audit,
        "statement": statement,
        "chart": power_over_time(audit)[0],
        "top": lambda table: words.most_to_gain(audit, table, ROWS),
        "rows": lambda table: audit.tables[table].to_pylist(),
    }


def render(audit: Audit, nodes: Nodes | None = None) -> str:
    return template("audit.html").render(
        audit_context(audit, nodes),
        title="Where the cluster's energy went",
        headline=words.headline(audit),
        result=audit,
    )
