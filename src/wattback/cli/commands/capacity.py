"""The command `capacity`."""

from functools import partial
from typing import Annotated, Any

from typer import Option

import wattback
from wattback.cli import options as o
from wattback.cli import tuning
from wattback.policy.limits import SLEEPS_A_DAY

EXAMPLE = "wattback capacity sacct.txt --cluster cluster.toml --max-wait 30s"


@o.sharing(o.HISTORY, o.RATES, o.ANONYMISE, o.OUTPUT)
def command(
    sources: o.Sources = None,
    max_wait: tuning.MaxWait = "10s",
    max_cycles: tuning.MaxCycles = SLEEPS_A_DAY,
    reschedule: tuning.Reschedule = False,
    nodes: Annotated[
        int | None,
        Option("--nodes", metavar="N", help="How many nodes the cluster has, for a demand series."),
    ] = None,
    scheduler: tuning.Scheduler = None,
    slurm_limits: tuning.SlurmLimits = None,
    policy_out: tuning.PolicyOut = None,
    seed: o.Seed = 0,
    **shared: Any,
) -> None:
    """Show how many nodes should be on, from a job log or a demand series."""
    from wattback.cli import output
    from wattback.report.commands.capacity import report

    own: dict[str, Any] = {
        "max_wait": max_wait,
        "max_cycles": max_cycles,
        "reschedule": reschedule,
        "nodes": nodes,
        "scheduler": scheduler,
        "slurm_limits": slurm_limits,
        "seed": seed,
    }
    compute = partial(wattback.capacity, sources or [], **own)
    output.present(compute, report, sources, shared, policy_out)
