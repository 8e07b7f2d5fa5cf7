"""The command `init`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import wattback
from wattback.cli import options as o

EXAMPLE = "scontrol show node | wattback init -"


@o.sharing(o.under("Fitting watts to a meter", o.METER), o.READING)
def command(
    sources: o.Sources = None,
    out: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="FILE", help="The file to write, or - to print it."),
    ] = Path("cluster.toml"),
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    cluster: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Start from this cluster.toml, and keep what it says."),
    ] = None,
    mode_runs: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Fit power modes to this table of the same jobs' runs under several clocks or "
            "caps.",
        ),
    ] = None,
    mode_nodes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="The nodes on which --mode-runs was measured. May be repeated."
        ),
    ] = None,
    outages: o.Outages = None,
    slurm: o.Slurm = False,
    prometheus: o.Prometheus = None,
    since: o.Since = None,
    until: o.Until = None,
    json: o.Json = False,
    **shared: Any,
) -> None:
    """Write a commented cluster.toml for a log or an inventory, with watts fitted to readings."""
    from wattback.cli import output
    from wattback.report.files import refuse_inputs

    refuse_inputs([out], [*(sources or []), *(outages or []), shared["meter"], mode_runs])
    if out.exists() and not force:
        raise wattback.InputError(f"{out} exists. Give --force to replace it, or -o another name.")
    with output.showing_progress():
        text = wattback.init(
            sources or [],
            cluster=cluster,
            mode_runs=mode_runs,
            mode_nodes=mode_nodes,
            outages=outages,
            slurm=slurm,
            prometheus=prometheus,
            since=since,
            until=until,
            **shared,
        )
    output.show_config(text, None if str(out) == "-" else out, json)
