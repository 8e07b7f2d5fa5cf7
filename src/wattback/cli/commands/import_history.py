"""The command `import`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import wattback
from wattback.cli import options as o

EXAMPLE = "wattback import --slurm --since 2d -o history"


@o.sharing(o.READING)
def command(
    out: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="DIR", help="The folder of the History to create or extend."
        ),
    ],
    sources: o.Sources = None,
    slurm: o.Slurm = False,
    prometheus: o.Prometheus = None,
    outages: o.Outages = None,
    since: o.Since = None,
    until: o.Until = None,
    list_imports: Annotated[
        bool, typer.Option("--list", help="List the imports that the History holds.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Take back the latest import.")] = False,
    number: Annotated[
        int | None,
        typer.Option(
            "--number",
            metavar="N",
            help="With --undo, take back the import that has this number in --list.",
        ),
    ] = None,
    json: o.Json = False,
    **shared: Any,
) -> None:
    """Store logs as a History, or extend one. Overlapping exports count once."""
    from wattback.cli import output
    from wattback.cli.stored import show_stored

    with output.showing_progress():
        stored = wattback.import_history(
            sources or [],
            output=out,
            outages=outages,
            since=since,
            until=until,
            slurm=slurm,
            prometheus=prometheus,
            list_imports=list_imports,
            undo=undo,
            number=number,
            **shared,
        )
    show_stored(stored, out, json)
