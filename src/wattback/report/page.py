"""An audit as one HTML file, with no script and nothing to fetch."""

import re

import jinja2
from markupsafe import Markup, escape

from wattback.ledger.result import Audit
from wattback.report import charts, statement, words

ROWS = 8  # in each table, however long the log


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def render(audit: Audit) -> str:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    for spell in (words.energy, words.figure, words.percent, words.duration, words.moment):
        jinja.filters[spell.__name__] = spell
    jinja.filters["prose"] = _prose
    jinja.filters["count"] = "{:,}".format
    chart = charts.power_over_time(audit)
    return jinja.get_template("audit.html").render(
        audit=audit,
        words=words,
        statement=statement,
        lines={name: line for name, line in audit.lines.items() if line.kwh or line.attempts},
        chart=chart and Markup(chart),  # it holds no text from a log
        top=lambda table: words.most_to_gain(audit, table, ROWS),
        rows=lambda table: audit.tables[table].to_pylist(),
    )
