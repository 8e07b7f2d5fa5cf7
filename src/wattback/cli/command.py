"""What every command does alike: how it starts, and how its --help is laid out."""

import os
from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from wattback.cli import options

_TOPICS = {
    "Input": options.HISTORY,
    "Cost and carbon": options.RATES | options.PUBLISHED,
    "Output": options.OUTPUT | options.ANONYMISE,
}


class Command(TyperCommand):
    """Typer's command, with its options grouped by topic in --help."""

    def invoke(self, ctx: Any) -> Any:
        """Run the command, after choosing how Arrow allocates its memory."""
        if self.name == "run":  # it runs for months, and Arrow's own pool keeps 40 MB more
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Return the parts of the usage line, without Typer's braces."""
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the command's own options first, under any headings, and then the shared ones."""
        topic_of = {name: topic for topic, group in _TOPICS.items() for name in group}
        rows = defaultdict(list)
        for param in self.get_params(ctx):
            if not (record := param.get_help_record(ctx)):
                continue
            if param.param_type_name == "argument":  # Typer would add its Python type
                rows["Arguments"].append((param.metavar, record[1]))
            else:
                heading = getattr(param, "rich_help_panel", None)
                rows[heading or topic_of.get(param.name or "", "Options")].append(record)
        first = ("Arguments", "Options")
        own = [heading for heading in rows if heading not in (*first, *_TOPICS)]
        for topic in filter(rows.get, (*first, *own, *_TOPICS)):
            with formatter.section(topic):
                formatter.write_dl(rows[topic], col_max=24 if formatter.width >= 70 else 2)
