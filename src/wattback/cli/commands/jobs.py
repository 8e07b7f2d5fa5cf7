"""The command `jobs`."""

from functools import partial
from typing import Annotated, Any

from typer import Option

import wattback
from wattback.cli import options as o

EXAMPLE = "wattback jobs sacct.txt --user alice --price 0.25 --carbon 350"
_SEVERAL = "May be repeated, or a list with commas."


@o.sharing(o.HISTORY, o.RATES, o.ANONYMISE, o.OUTPUT)
def command(
    sources: o.Sources = None,
    job: Annotated[
        list[str] | None,
        Option("--job", metavar="ID", help=f"A job, an array, or a task such as 12_3. {_SEVERAL}"),
    ] = None,
    user: Annotated[
        list[str] | None, Option("--user", metavar="NAME", help=f"This user's jobs. {_SEVERAL}")
    ] = None,
    account: Annotated[
        list[str] | None,
        Option("--account", metavar="NAME", help=f"This account's jobs. {_SEVERAL}"),
    ] = None,
    name: Annotated[
        list[str] | None,
        Option(
            "--name",
            metavar="PATTERN",
            help="Jobs of this name, in which * and ? are wildcards. May be repeated.",
        ),
    ] = None,
    by: Annotated[
        str, Option("--by", metavar="KEY", help="Sum by job, user, account or name.")
    ] = "job",
    limit: Annotated[
        int, Option("--limit", metavar="N", help="The most rows in --json. --tables has all.")
    ] = 10_000,
    _seed: Annotated[int, Option("--seed", hidden=True)] = 0,  # nothing is drawn
    **shared: Any,
) -> None:
    """Show the energy, cost and carbon of a job, a user or an account."""
    from wattback.cli import output
    from wattback.report.commands.jobs import report

    chosen: dict[str, Any] = {"job": job, "user": user, "account": account, "name": name}
    compute = partial(wattback.jobs, sources or [], by=by, limit=limit, **chosen)
    output.present(compute, report, sources, shared)
