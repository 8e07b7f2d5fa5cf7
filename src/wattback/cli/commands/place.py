"""The command `place`."""

from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from wattback.cli import options as o

EXAMPLE = "wattback place batch.csv --cluster cluster.toml --balance --tables plan"


@o.sharing(o.HISTORY, o.RATES, o.ANONYMISE, o.OUTPUT)
def command(
    sources: Annotated[
        list[str] | None,
        Argument(metavar="SOURCE", help="A batch table, a .vbp file, or job logs or VM traces."),
    ] = None,
    balance: Annotated[
        bool, Option("--balance", help="Give more VMs to a batch's jobs that outlast the rest.")
    ] = False,
    serial_share: Annotated[
        float,
        Option(
            metavar="SHARE",
            help="For --balance, the share of a job's time that more VMs do not shorten.",
        ),
    ] = 0.1,
    time_limit: Annotated[
        str,
        Option(
            metavar="TIME", help="How long to search for a better plan, on a batch or a .vbp file."
        ),
    ] = "5s",
    migration_cost: Annotated[
        str, Option(metavar="TIME", help="How long moving a VM keeps its machine up.")
    ] = "30s",
    plan: Annotated[
        str,
        Option(metavar="POLICY", help="The policy whose placements are given, such as first_fit."),
    ] = "default",
    seed: o.Seed = 0,
    **shared: Any,
) -> None:
    """Show where work should go, so that machines empty sooner."""
    from wattback.cli import output
    from wattback.commands.place import place
    from wattback.report.commands.place import report

    compute = partial(
        place,
        sources or [],
        balance=balance,
        serial_share=serial_share,
        time_limit=time_limit,
        migration_cost=migration_cost,
        plan=plan,
        seed=seed,
    )
    output.present(compute, report, sources, shared)
