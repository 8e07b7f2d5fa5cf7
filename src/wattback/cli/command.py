"""What every command does alike: how it starts, and how its --help is laid out."""

import os
import sys
from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

from wattback.cli import options

_TOPICS = {"Input": options.HISTORY, "Cost and carbon": options.RATES, "Output": options.OUTPUT}


class Command(TyperCommand):
    def invoke(self, ctx: Any) -> Any:
        if self.name == "run":  # which stays: Arrow's own pool would keep 40 MB more
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        _spare_pandas()
        return super().invoke(ctx)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Its own options first, and the shared ones under their topics."""
        topic_of = {name: topic for topic, group in _TOPICS.items() for name in group}
        rows = defaultdict(list)
        for param in self.get_params(ctx):
            if not (record := param.get_help_record(ctx)):
                continue
            if param.param_type_name == "argument":  # Typer would add its Python type
                rows["Arguments"].append((param.metavar, record[1]))
            else:
                rows[topic_of.get(param.name or "", "Options")].append(record)
        for topic in filter(rows.get, ("Arguments", "Options", *_TOPICS)):
            with formatter.section(topic):
                formatter.write_dl(rows[topic], col_max=24 if formatter.width >= 70 else 2)


def _spare_pandas() -> None:
    """Arrow imports pandas to ask whether a list is a Series, which costs 0.3 s and 40 MB.

    It asks once, so hide pandas for that once. Whatever needs pandas later still gets it.
    """

    import pyarrow as pa

    class Hidden:
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, hidden := Hidden())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(hidden)
