"""The command `demo`."""

from pathlib import Path
from typing import Annotated

import typer

import wattback
from wattback.cli import options as o
from wattback.core import checks

EXAMPLE = "wattback demo --seed 7"


def command(
    out: Annotated[
        Path,
        typer.Option(
            "-o",
            "--output",
            metavar="DIR",
            help="The folder for the generated logs and the report.",
        ),
    ] = Path("wattback-demo"),
    seed: o.Seed = 1,
    html: o.Html = None,
    json: o.Json = False,
) -> None:
    """Generate a month of a CPU and GPU cluster as sacct logs it, and study that."""
    from dataclasses import replace

    from wattback.advice.result import Advice
    from wattback.cli import output
    from wattback.commands.demo import generate
    from wattback.studies.demo import cluster as demo_cluster

    def study() -> Advice:
        jobs, events, cluster = generate(out, seed)
        advice = wattback.advise(
            jobs, outages=events, cluster=cluster, scheduler="slurm-24.11", **demo_cluster.RATES
        )
        return replace(advice, audit=replace(advice.audit, generated=True), generated=True)

    checks.check_counts(seed=seed)
    output.present_demo(study, json, html or out / "report.html")
