"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

import wattback
from wattback.cli import options as o
from wattback.cli.nodes import nodes

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"wattback {wattback.__version__}")
        raise typer.Exit


@app.callback(epilog="Example: wattback audit sacct.txt --html report.html")
def _main(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Find where a compute cluster wastes energy, from the logs it already has."""


@app.command(epilog="Example: wattback audit --slurm --since 30d --price 0.25 --html report.html")
def audit(
    sources: o.Sources = None,
    slurm: o.Slurm = False,
    cluster: o.Cluster = None,
    outages: o.Outages = None,
    since: o.Since = None,
    until: o.Until = None,
    timezone: o.Timezone = None,
    format: o.Format = None,
    columns: o.Columns = None,
    dates: o.Dates = None,
    decimal: o.Decimal = None,
    price: o.Price = None,
    price_column: o.PriceColumn = None,
    price_unit: o.PriceUnit = None,
    carbon: o.Carbon = None,
    carbon_column: o.CarbonColumn = None,
    carbon_unit: o.CarbonUnit = None,
    month: o.Month = None,
    by: o.By = None,
    meter: o.Meter = None,
    meter_unit: o.MeterUnit = None,
    engine: o.Engine = "duckdb",
    master: o.Master = None,
    html: o.Html = None,
    json: o.Json = False,
    tables: o.Tables = None,
    table_format: o.TablesAs = o.TableFormat.csv,
    per_attempt: o.PerAttempt = False,
    anonymise: o.Anonymise = False,
    problems: o.Problems = False,
    _seed: Annotated[int, typer.Option("--seed", hidden=True)] = 0,  # an audit draws nothing
) -> None:
    """Show where the energy went: finished work, failures, time-outs, idling."""
    from wattback.cli import output
    from wattback.report.files import refuse_inputs

    inputs = [*(sources or []), *(outages or []), cluster, price, carbon, meter]
    refuse_inputs([html], inputs)
    with output.showing_progress():
        result = wattback.audit(
            sources or [],
            cluster=cluster,
            outages=outages,
            since=since,
            until=until,
            timezone=timezone,
            format=format,
            columns=columns,
            dates=dates,
            decimal=decimal,
            price=price,
            price_column=price_column,
            price_unit=price_unit,
            carbon=carbon,
            carbon_column=carbon_column,
            carbon_unit=carbon_unit,
            month=month,
            by=by,
            meter=meter,
            meter_unit=meter_unit,
            slurm=slurm,
            engine=engine,
            master=master,
            anonymise=anonymise,
            per_attempt=per_attempt,
        )
    if tables:
        output.write_tables(result.tables, tables, table_format is o.TableFormat.parquet, inputs)
    output.show(result, json, html, problems)


app.command(epilog="Example: wattback nodes sacct.txt events.txt --horizon 2d --backtest")(nodes)


@app.command(epilog="Example: scontrol show node | wattback init -")
def init(
    sources: o.Sources = None,
    out: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="Where to write; - to print.")
    ] = Path("cluster.toml"),
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    timezone: o.Timezone = None,
    format: o.Format = None,
    columns: o.Columns = None,
    dates: o.Dates = None,
    decimal: o.Decimal = None,
    meter: o.Meter = None,
    meter_unit: o.MeterUnit = None,
    json: o.Json = False,
) -> None:
    """Write a commented cluster.toml for a log or an inventory, with watts fitted to readings."""
    from wattback.cli import output
    from wattback.report.files import refuse_inputs

    refuse_inputs([out], [*(sources or []), meter])
    if out.exists() and not force:
        raise wattback.InputError(f"{out} exists. Give --force to replace it, or -o another name.")
    with output.showing_progress():
        text = wattback.init(
            sources or [],
            timezone=timezone,
            format=format,
            columns=columns,
            dates=dates,
            decimal=decimal,
            meter=meter,
            meter_unit=meter_unit,
        )
    output.show_config(text, None if str(out) == "-" else out, json)


@app.command("import", epilog="Example: wattback import --slurm --since 2d -o history")
def import_history(
    out: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="The History's folder.")
    ],
    sources: o.Sources = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Ask Slurm. Needs --since.")] = False,
    outages: o.Outages = None,
    since: o.Since = None,
    until: o.Until = None,
    timezone: o.Timezone = None,
    format: o.Format = None,
    columns: o.Columns = None,
    dates: o.Dates = None,
    decimal: o.Decimal = None,
    json: o.Json = False,
) -> None:
    """Store logs as a History, or extend one. Overlapping exports count once."""
    from wattback.cli import output

    with output.showing_progress():
        stored = wattback.import_history(
            sources or [],
            output=out,
            outages=outages,
            since=since,
            until=until,
            timezone=timezone,
            format=format,
            columns=columns,
            dates=dates,
            decimal=decimal,
            slurm=slurm,
        )
    output.show_stored(stored, out, json)


@app.command(epilog="Example: wattback demo --seed 7")
def demo(
    out: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="Folder for the files.")
    ] = Path("wattback-demo"),
    seed: o.Seed = 1,
    html: o.Html = None,
    json: o.Json = False,
) -> None:
    """Generate a month of a CPU and GPU cluster as sacct logs it, and study that."""
    from wattback.cli import output
    from wattback.generate.demo_cluster import FILES

    with output.showing_progress():
        result = wattback.demo(out, seed=seed)
        jobs, events, cluster = (out / name for name in FILES)
        trust = wattback.nodes(jobs, events, cluster=cluster, horizon="2d", backtest=True)
    output.show(result, json, html or out / "report.html", nodes=trust)


def main() -> None:
    """Exit with 0 when done, 2 for bad input or usage, and 1 for anything else."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="wattback")
    except Exception as error:
        bad_input = isinstance(error, wattback.InputError)
        if not bad_input and os.environ.get("WATTBACK_DEBUG"):
            raise
        message = str(error) if bad_input else _unexpected(error)
        print(
            f"wattback: {''.join(c if c.isprintable() else ' ' for c in message)}", file=sys.stderr
        )
        sys.exit(2 if bad_input else 1)


def _unexpected(error: Exception) -> str:
    cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    if "OutOfMemory" in cause:
        return f"{cause} Allow more memory with WATTBACK_MEMORY=4GB."
    if "No space left" in cause:
        return f"{cause} Free some disk, or point TMPDIR at a larger one."
    return f"{cause} (WATTBACK_DEBUG=1 shows where.)"
