"""The command `advise`."""

from functools import partial
from typing import Annotated, Any

from typer import Option

import wattback
from wattback.cli import options as o
from wattback.cli import tuning
from wattback.policy.limits import SLEEPS_A_DAY

EXAMPLE = "wattback advise sacct.txt --cluster cluster.toml --price 0.25 --html plan.html"


@o.sharing(o.HISTORY, o.RATES, o.PUBLISHED, o.ANONYMISE, o.OUTPUT)
def command(
    sources: o.Sources = None,
    goal: tuning.Goal = "energy",
    max_wait: tuning.MaxWait = "30s",
    max_cycles: tuning.MaxCycles = SLEEPS_A_DAY,
    max_slowdown: tuning.MaxSlowdown = None,
    defer: tuning.Defer = None,
    user: Annotated[
        str | None,
        Option(
            "--user",
            metavar="NAME",
            help="Show what this user should ask for, in place of the cluster's plan.",
        ),
    ] = None,
    scheduler: tuning.Scheduler = None,
    slurm_limits: tuning.SlurmLimits = None,
    policy_out: tuning.PolicyOut = None,
    seed: o.Seed = 0,
    **shared: Any,
) -> None:
    """Show what to change first, with each saving tested by replay."""
    from wattback.cli import output
    from wattback.report.commands.advise import report

    own: dict[str, Any] = {
        "max_wait": max_wait,
        "max_cycles": max_cycles,
        "max_slowdown": max_slowdown,
        "defer": defer,
        "goal": goal,
        "user": user,
        "scheduler": scheduler,
        "slurm_limits": slurm_limits,
        "seed": seed,
    }
    compute = partial(wattback.advise, sources or [], **own)
    output.present(compute, report, sources, shared, policy_out)
