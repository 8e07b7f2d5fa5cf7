"""The command `workflow`."""

from typing import Annotated, Any

from typer import Argument, Option

from wattback.cli import options as o

EXAMPLE = "wattback workflow montage.json --nodes 32 --mtbf 30d --mttr 4h"


def _option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text)


@o.sharing(o.HISTORY, o.RATES, o.ANONYMISE, o.OUTPUT)
def command(
    graph: Annotated[
        str,
        Argument(
            metavar="GRAPH",
            help="A WfFormat, DAX or STG file, or "
            "random:weight=1h,communication=0.01,height=10,width=10.",
        ),
    ],
    nodes: Annotated[int, _option("N", "How many nodes run the workflow.")],
    mtbf: Annotated[
        str | None,
        _option("TIME", "A node's mean time between failures, if there is no --outages."),
    ] = None,
    mttr: Annotated[
        str | None, _option("TIME", "A node's mean time to repair, with --mtbf.")
    ] = None,
    shape: Annotated[
        float | None,
        _option("K", "Draw the times between failures from a Weibull distribution of this shape."),
    ] = None,
    pool: Annotated[
        str | None,
        _option("NODES", "Use only these nodes of --outages, such as cn[01-64] or gpu*."),
    ] = None,
    runs: Annotated[
        int | None,
        _option(
            "N", "Simulated runs of each mode. The default is 30 to 10,000, by the graph's size."
        ),
    ] = None,
    time_scale: Annotated[float, _option("FACTOR", "Multiply every run time by this.")] = 1.0,
    bandwidth: Annotated[
        float, _option("MB/S", "The speed of transfers between nodes, and to storage.")
    ] = 1000,
    checkpoint_cost: Annotated[
        str, _option("TIME", "How long it takes to write or read a checkpoint.")
    ] = "1m",
    seed: o.Seed = 0,
    **shared: Any,
) -> None:
    """Show what failures cost a workflow, and the cheapest protection."""
    from functools import partial

    from wattback.cli import output
    from wattback.commands.workflow import workflow
    from wattback.report.commands.workflow import report

    compute = partial(
        workflow,
        graph,
        nodes=nodes,
        mtbf=mtbf,
        mttr=mttr,
        shape=shape,
        pool=pool,
        runs=runs,
        time_scale=time_scale,
        bandwidth=bandwidth,
        checkpoint_cost=checkpoint_cost,
        seed=seed,
    )
    output.present(compute, report, [graph], shared)
