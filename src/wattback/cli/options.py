"""Options that several commands share."""

import copy
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option


def _option(name: str, metavar: str, text: str) -> Any:
    return Option(name, metavar=metavar, help=text, show_default=False)


class TableFormat(StrEnum):
    """The file formats in which --tables can write."""

    csv = "csv"
    parquet = "parquet"


Sources = Annotated[
    list[str] | None,
    Argument(
        metavar="SOURCE",
        help="Job logs, node events and inventories, or folders of them; a History from "
        "`import`; or - for standard input.",
    ),
]
Cluster = Annotated[
    Path | None,
    _option(
        "--cluster", "FILE", "The cluster.toml with your nodes and their watts. `init` writes one."
    ),
]
Outages = Annotated[
    list[str] | None,
    _option("--outages", "FILE", "A file of the times when nodes were down. May be repeated."),
]
Since = Annotated[
    str | None,
    _option(
        "--since",
        "WHEN",
        "The start of the period: a time such as 2026-09-01, or how long ago, as in 30d.",
    ),
]
Until = Annotated[
    str | None,
    _option(
        "--until",
        "WHEN",
        "The end of the period, written like --since. A date means the start of that day.",
    ),
]
Timezone = Annotated[
    str | None,
    _option(
        "--timezone",
        "ZONE",
        "The zone of times that name none, such as Europe/Berlin. The default is "
        "cluster.toml's, or UTC.",
    ),
]
Format = Annotated[
    str | None,
    _option("--format", "NAME", "The logs' format, such as sacct or pbs, if it is not recognised."),
]
Columns = Annotated[
    str | None,
    _option(
        "--columns",
        "LIST",
        "Name the columns of a file with no header (A,B,...), or say which of a file's "
        "columns to read (start=begin,...).",
    ),
]
Dates = Annotated[
    str | None,
    _option(
        "--dates",
        "ORDER",
        "How to read ambiguous dates: dmy, mdy, serial (a spreadsheet's) or epoch.",
    ),
]
Decimal = Annotated[
    str | None,
    _option("--decimal", "MARK", "The decimal mark of ambiguous numbers: a point or a comma."),
]
Price = Annotated[
    str | None,
    _option(
        "--price", "AMOUNT|FILE", "The price of a kWh, such as 0.25, or a file of prices over time."
    ),
]
Carbon = Annotated[
    str | None,
    _option(
        "--carbon",
        "GRAMS|FILE",
        "Grams of CO2 for each kWh, such as 350, or a file of them over time.",
    ),
]
PriceColumn = Annotated[
    str | None,
    _option("--price-column", "NAME", "Which column or grid zone of the price file to read."),
]
CarbonColumn = Annotated[
    str | None,
    _option("--carbon-column", "NAME", "Which column or grid zone of the carbon file to read."),
]
PriceUnit = Annotated[
    str | None, _option("--price-unit", "UNIT", "The unit of --price: kWh, MWh or ct/kWh.")
]
PricePublished = Annotated[
    str | None,
    _option(
        "--price-published",
        "WHEN",
        "When a policy may know a day's prices: from a time on the day before (13:00 by"
        " default), always, or never (real-time prices).",
    ),
]
CarbonUnit = Annotated[
    str | None,
    _option("--carbon-unit", "UNIT", "The unit of --carbon, such as g/kWh, kg/kWh or lb/MWh."),
]
_TIME = "column of times, or some of start=NAME,end=NAME,date=NAME,zone=ZONE."
PriceTime = Annotated[str | None, _option("--price-time", "NAME", f"The price file's {_TIME}")]
CarbonTime = Annotated[str | None, _option("--carbon-time", "NAME", f"The carbon file's {_TIME}")]
MeterTime = Annotated[str | None, _option("--meter-time", "NAME", f"The meter file's {_TIME}")]
MeterColumn = Annotated[
    str | None,
    _option(
        "--meter-column", "LIST", "Which column of the meter file to read, or several to add up."
    ),
]
Month = Annotated[
    str | None,
    _option(
        "--month", "PERIOD", "Report and bill 2026-09, 2026-Q3 or 2026, beside the period before."
    ),
]
By = Annotated[
    str | None,
    _option(
        "--by", "KEY", "Split the bill of --month by account, user, queue, priority or department."
    ),
]
Invoice = Annotated[
    float | None,
    _option("--invoice", "AMOUNT", "Scale the bill of --month so that it adds up to this invoice."),
]
Books = Annotated[
    Path | None,
    _option("--books", "DIR", "The folder that keeps closed months as they were billed."),
]
Close = Annotated[
    bool, Option("--close", help="Close the month: record its bill in --books, for good.")
]
Meter = Annotated[
    Path | None,
    _option(
        "--meter", "FILE", "A file of power or energy readings from the facility, racks or nodes."
    ),
]
MeterUnit = Annotated[
    str | None,
    _option(
        "--meter-unit",
        "UNIT",
        "The unit of the readings, such as W, kW or kWh, if the file names none.",
    ),
]
Slurm = Annotated[
    bool,
    Option(
        "--slurm", help="Read the history from Slurm itself. Needs a period, such as --since 30d."
    ),
]
Prometheus = Annotated[
    str | None,
    _option(
        "--prometheus",
        "URL",
        "Read the history from a Kubernetes cluster's Prometheus. Needs --since.",
    ),
]
KUBECONFIG = "The kubeconfig to use. The default is the pod's own account, or kubectl's."
Kubeconfig = Annotated[Path | None, _option("--kubeconfig", "FILE", KUBECONFIG)]
Engine = Annotated[
    str, _option("--engine", "NAME", "What computes the ledger: duckdb (the default) or spark.")
]
Master = Annotated[
    str | None,
    _option("--master", "URL", "The master for --engine spark, such as spark://host:7077."),
]
Seed = Annotated[int, Option("--seed", metavar="N", help="The seed of the random numbers.")]
Html = Annotated[Path | None, _option("--html", "FILE", "Write the report as one offline page.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Tables = Annotated[Path | None, _option("--tables", "DIR", "Write every table into this folder.")]
TablesAs = Annotated[
    TableFormat,
    Option("--table-format", metavar="NAME", help="The file format of --tables: csv or parquet."),
]
PerAttempt = Annotated[
    bool, Option("--per-attempt", help="Add a table of each job run's energy to --tables.")
]
Anonymise = Annotated[
    bool,
    Option(
        "--anonymise",
        "--anonymize",
        help="Replace names with labels such as user-1, in every output.",
    ),
]
Problems = Annotated[
    bool,
    Option(
        "--problems", help="Print every note, and each odd row of the input with its line number."
    ),
]

# Groups of options for `sharing`: each one's name, type and default.
Group = dict[str, tuple[Any, Any]]
READING: Group = {
    "timezone": (Timezone, None),
    "format": (Format, None),
    "columns": (Columns, None),
    "dates": (Dates, None),
    "decimal": (Decimal, None),
}
HISTORY: Group = {
    "slurm": (Slurm, False),
    "prometheus": (Prometheus, None),
    "cluster": (Cluster, None),
    "outages": (Outages, None),
    "since": (Since, None),
    "until": (Until, None),
    **READING,
}
RATES: Group = {
    "price": (Price, None),
    "price_column": (PriceColumn, None),
    "price_unit": (PriceUnit, None),
    "price_time": (PriceTime, None),
    "carbon": (Carbon, None),
    "carbon_column": (CarbonColumn, None),
    "carbon_unit": (CarbonUnit, None),
    "carbon_time": (CarbonTime, None),
}
PUBLISHED: Group = {"price_published": (PricePublished, None)}
METER: Group = {
    "meter": (Meter, None),
    "meter_column": (MeterColumn, None),
    "meter_unit": (MeterUnit, None),
    "meter_time": (MeterTime, None),
}
ANONYMISE: Group = {"anonymise": (Anonymise, False)}
OUTPUT: Group = {
    "html": (Html, None),
    "json": (Json, False),
    "tables": (Tables, None),
    "table_format": (TablesAs, TableFormat.csv),
    "problems": (Problems, False),
}


def under(heading: str, group: Group) -> Group:
    """Return the same options, to be listed under this heading in --help."""

    def moved(annotation: Any) -> Any:
        kind, option = get_args(annotation)
        option = copy.copy(option)
        option.rich_help_panel = heading
        return Annotated[kind, option]

    return {name: (moved(annotation), default) for name, (annotation, default) in group.items()}


def sharing(*groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that gives a command these options too, in its `**shared`."""

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        *own, _ = inspect.signature(command).parameters.values()
        shared = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default
            )
            for group in groups
            for name, (kind, default) in group.items()
        ]
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in (*own, *shared)}
        return command

    return extend
