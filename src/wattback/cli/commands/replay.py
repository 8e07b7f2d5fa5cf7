"""The command `replay`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import wattback
from wattback.cli import options as o
from wattback.cli import tuning
from wattback.cli.lever_options import lever_options

EXAMPLE = "wattback replay sacct.txt --idle-timer 10m --warm-pool 2 --max-retries 3"


_OWN: o.Group = {
    "policy": (
        Annotated[
            Path | None,
            Option(metavar="FILE", help="Replay the policies in this file from `advise`."),
        ],
        None,
    ),
    "output": (
        Annotated[
            Path | None,
            Option(
                "-o",
                "--output",
                metavar="DIR",
                help="Store the replayed jobs as a History, for other commands to read.",
            ),
        ],
        None,
    ),
}
_CONDITIONS: o.Group = {
    "boot_failure": (
        Annotated[
            float,
            Option(
                metavar="SHARE",
                help="The share of boots that fail. Each takes its node down for an hour.",
            ),
        ],
        0.0,
    ),
    "reschedule": (tuning.Reschedule, False),
    "preempt": (
        Annotated[
            bool | None,
            Option(
                "--preempt/--no-preempt",
                help="Let the simulated scheduler preempt jobs by priority. By default it does if "
                "the log shows preemption.",
            ),
        ],
        None,
    ),
    "slurm_limits": (tuning.SlurmLimits, None),
    "runs": (
        Annotated[
            int,
            Option(
                "--runs",
                metavar="N",
                help="How many runs to average, with --reschedule or --boot-failure.",
            ),
        ],
        5,
    ),
    "seed": (o.Seed, 0),
}


@o.sharing(
    _OWN,
    lever_options(),
    o.under("How the replay runs", _CONDITIONS),
    o.HISTORY,
    o.RATES,
    o.PUBLISHED,
    o.ANONYMISE,
    o.OUTPUT,
)
def command(sources: o.Sources = None, **shared: Any) -> None:
    """Show what this history would have cost under other policies."""
    from wattback.cli import output
    from wattback.report.commands.replay import report

    compute = partial(wattback.replay, sources or [])
    output.present(compute, report, sources, shared)
