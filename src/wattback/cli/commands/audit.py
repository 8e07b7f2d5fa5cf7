"""The command `audit`."""

from functools import partial
from typing import Annotated, Any

from typer import Option

import wattback
from wattback.cli import options as o

EXAMPLE = "wattback audit --slurm --since 30d --price 0.25 --html report.html"
_BILLING: o.Group = {
    "month": (o.Month, None),
    "by": (o.By, None),
    "invoice": (o.Invoice, None),
    "books": (o.Books, None),
    "close": (o.Close, False),
}
_OWN: o.Group = {
    "engine": (o.Engine, "duckdb"),
    "master": (o.Master, None),
    "per_attempt": (o.PerAttempt, False),
    "anonymise": (o.Anonymise, False),
}


@o.sharing(
    o.HISTORY,
    o.RATES,
    o.under("Billing", _BILLING),
    o.under("Checking against a meter", o.METER),
    _OWN,
    o.OUTPUT,
)
def command(
    sources: o.Sources = None,
    _seed: Annotated[int, Option("--seed", hidden=True)] = 0,  # an audit draws nothing
    **shared: Any,
) -> None:
    """Show where the energy went: finished work, failures, time-outs, idling."""
    from wattback.cli import output
    from wattback.report.commands.audit import report

    compute = partial(wattback.audit, sources or [])
    output.present(compute, report, sources, shared)
