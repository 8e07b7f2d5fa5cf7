"""The command `demo`."""

from pathlib import Path
from typing import Annotated

import typer

import wattback
from wattback.cli import options as o

EXAMPLE = "wattback demo --seed 7"


def command(
    out: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="Folder for the files.")
    ] = Path("wattback-demo"),
    seed: o.Seed = 1,
    html: o.Html = None,
    json: o.Json = False,
) -> None:
    """Generate a month of a CPU and GPU cluster as sacct logs it, and study that."""
    from dataclasses import replace

    from wattback import options
    from wattback.cli import output
    from wattback.generate import demo_cluster

    options.check_counts(seed=seed)
    with output.showing_progress():
        jobs, events, cluster = demo_cluster.write(out, seed)
        advice = wattback.advise(jobs, outages=events, cluster=cluster, **demo_cluster.RATES)
    audit = replace(advice.audit, generated=True)
    output.show_story(
        replace(advice, audit=audit, generated=True), json, html or out / "report.html"
    )
