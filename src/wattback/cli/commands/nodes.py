"""The command `nodes`."""

from functools import partial
from typing import Annotated, Any

from typer import Option

import wattback
from wattback.cli import options as o

EXAMPLE = "wattback nodes sacct.txt events.txt --horizon 2d --backtest"


@o.sharing(o.HISTORY, o.ANONYMISE, o.OUTPUT)
def command(
    sources: o.Sources = None,
    horizon: Annotated[
        str,
        Option(
            "--horizon",
            metavar="TIME",
            help="Give each node's chance of failing within this time, such as a job's length.",
        ),
    ] = "7d",
    backtest: Annotated[
        bool,
        Option(
            "--backtest", help="Score each way of predicting failures on the last 40% of the log."
        ),
    ] = False,
    node: Annotated[
        str | None,
        Option("--node", metavar="NAME", help="Show one node's outages and failed jobs."),
    ] = None,
    seed: o.Seed = 0,
    **shared: Any,
) -> None:
    """Show which nodes to trust, which may fail, and which make jobs fail."""
    from wattback.cli import output
    from wattback.report.commands.nodes import report

    compute = partial(
        wattback.nodes, sources or [], horizon=horizon, backtest=backtest, node=node, seed=seed
    )
    output.present(compute, report, sources, shared)
