"""The command `verify`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import wattback
from wattback.cli import options as o

EXAMPLE = "wattback verify sacct.txt --change 2026-09-01 --meter pdu.csv --policy policy.toml"


def _optional(kind: Any, name: str, metavar: str, text: str) -> tuple[Any, None]:
    return Annotated[kind | None, Option(name, metavar=metavar, help=text)], None


OPTIONS: o.Group = {
    **o.METER,
    "policy": _optional(
        Path,
        "--policy",
        "FILE",
        "The policy file that was applied, to compare the saving with its prediction.",
    ),
    "temperature": _optional(
        Path, "--temperature", "FILE", "Outdoor temperatures over time, to allow for the weather."
    ),
    "temperature_column": _optional(
        str, "--temperature-column", "NAME", "Which column of the temperature file to read."
    ),
    "temperature_time": _optional(
        str, "--temperature-time", "NAME", "The temperature file's column of times."
    ),
    "slowdown": _optional(
        str,
        "--slowdown",
        "SHARE",
        "How much longer jobs take since the change, if you know: 4%, or 0.",
    ),
}


@o.sharing(OPTIONS, o.HISTORY, o.RATES, o.ANONYMISE, o.OUTPUT)
def command(
    change: Annotated[
        str,
        Option("--change", metavar="WHEN", help="When the change was made, such as 2026-09-01."),
    ],
    sources: o.Sources = None,
    _seed: Annotated[int, Option("--seed", hidden=True)] = 0,  # it draws nothing
    **shared: Any,
) -> None:
    """Measure what a change saved, for the same finished work."""
    from wattback.cli import output
    from wattback.report.commands.verify import report

    compute = partial(wattback.verify, sources or [], change=change)
    output.present(compute, report, sources, shared)
