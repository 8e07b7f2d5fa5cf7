"""The command `publish`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import wattback
from wattback.cli import options as o
from wattback.cli import tuning
from wattback.cli.commands import verify
from wattback.policy.limits import SLEEPS_A_DAY

EXAMPLE = "wattback publish sacct.txt --cluster cluster.toml --price 0.25 -o site"
_Months = Annotated[int, Option("--months", metavar="N", help="How many months to show.")]
_ShowNames = Annotated[
    bool,
    Option(
        "--show-names",
        help="Name users and accounts on the shared pages, and not only in private/.",
    ),
]
_Plan = Annotated[
    bool, Option("--plan/--no-plan", help="Include the plan of `advise`, which takes the longest.")
]
_Change = Annotated[
    str | None,
    Option(
        "--change",
        metavar="WHEN",
        help="Measure the saving of a change made at this time, as `verify` does.",
    ),
]
_OWN: o.Group = {
    "months": (_Months, 12),
    "books": (o.Books, None),
    "show_names": (_ShowNames, False),
}
_PLAN: o.Group = {
    "plan": (_Plan, True),
    "goal": (tuning.Goal, "energy"),
    "max_wait": (tuning.MaxWait, "30s"),
    "max_cycles": (tuning.MaxCycles, SLEEPS_A_DAY),
    "max_slowdown": (tuning.MaxSlowdown, None),
    "defer": (tuning.Defer, None),
    "scheduler": (tuning.Scheduler, None),
    "slurm_limits": (tuning.SlurmLimits, None),
    "seed": (o.Seed, 0),
}
_VERIFIED: o.Group = {"change": (_Change, None), **verify.OPTIONS}


@o.sharing(
    _OWN,
    o.under("The plan", _PLAN),
    o.under("The verified saving", _VERIFIED),
    o.HISTORY,
    o.RATES,
    o.OUTPUT,
)
def command(
    folder: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The folder to write the site into.")
    ],
    sources: o.Sources = None,
    **shared: Any,
) -> None:
    """Write a site of pages, statements and metrics, for cron."""
    from wattback.cli import output
    from wattback.report.commands.publish import report

    compute = partial(wattback.publish, sources or [], output=folder)
    output.present(compute, report, sources, shared)
