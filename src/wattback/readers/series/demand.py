"""Demand over time: a plain table in nodes' worth, and the Google 2019 and Azure 2019 series."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.database import connect
from wattback.core.errors import InputError
from wattback.core.units import DAY_S, DAY_US, SECOND_US, duration_s, format_duration
from wattback.readers import plain
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.series import parsing
from wattback.readers.series.parsing import Spans
from wattback.readers.series.table import read_table
from wattback.readers.series.time_columns import Times
from wattback.readers.source import Source, find_sources
from wattback.readers.tables import typed, unused
from wattback.readers.tables.columns import Column, key, vocabulary
from wattback.readers.tables.header import Layout, find_layout, lone_header

FORMAT = "demand"
MAX_STEPS = 1_100_000  # two years of minutes
GOOGLE_STEP_S = 300
_MIN_STEP_US = 60 * SECOND_US
_UNDATED_US = 3_653 * DAY_US  # a time before 1980 is seconds from the series' own start
_TIMES = [
    f"{name}{zone}" for name in "time timestamp datetime date".split() for zone in ("", "utc")
]
_STEP = "step"  # in --columns, the time from one row to the next
# What may follow a resource's name in its header, as in `cpu_util_percent`.
_USES = [
    f"{use}{unit}"
    for use in ("", "util", "utilization", "utilisation", "usage", "used", "load")
    for unit in ("", "percent", "pct")
]
_MEMORY = [f"{name}{use}" for name in ("memory", "mem") for use in _USES]
_COLUMNS = (
    Column("time", "time", tuple(_TIMES), vital=True),
    Column("cpu", "number", ("avg_cpu", *(f"cpu{use}" for use in _USES)), vital=True),
    # Memory that is assigned is closed to other work, whether or not it is used.
    Column("memory", "number", ("mem", "avg_assigned_mem", "assigned_mem", "avg_mem", *_MEMORY)),
    Column("gpu", "number", tuple(f"gpu{use}" for use in _USES)),
)
_OF_JOBS = {"start", "starttime", "end", "endtime", "submit", "state", "job", "jobid", "runs"}


@dataclass(frozen=True, eq=False)
class Demand:
    """Each resource's use at even steps, with NaN in gaps. With no dates, `since_us` is None.

    `unit` is `nodes` (nodes' worth), `share` (of the fleet) or `sum` (in a unit not known).
    """

    file: str
    since_us: int | None
    step_s: float
    use: Mapping[str, np.ndarray]
    unit: str = "nodes"
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def read(names: Sequence[str], reading: ReadOptions, folder: Path) -> Demand | None:
    """The demand in the one file named, or None if the names are left to the readers of logs."""
    asked = (reading.format or "").lower() == FORMAT
    if reading.format and not asked:
        return None
    # A pipe can be read only once.
    files = names if asked else [name for name in names if _is_file(name)]
    sources = find_sources(files, folder)
    found = [source for source in sources if asked or _is_demand(source, reading)]
    if not found and not asked:
        return None
    if not found:
        raise InputError("--format demand needs a file with the columns time and cpu.")
    if max(len(names), len(sources)) > 1:
        raise InputError(
            f"{found[0].name}: a table of demand is read alone. Join its parts into one file, "
            "and leave out any logs."
        )
    return _read(found[0], reading, folder)


def _is_file(name: str) -> bool:
    try:
        return name != "-" and Path(name).is_file()
    except OSError:
        return False


def _layout(source: Source, reading: ReadOptions) -> Layout | None:
    """The table's columns. Demand may have only one that we know, where a log has several."""
    return find_layout(source, _COLUMNS, reading) or lone_header(source, _COLUMNS, reading)


def _is_demand(source: Source, reading: ReadOptions) -> bool:
    layout = _layout(source, reading)
    if not layout or "cpu" not in layout.kept:
        return False
    others = {key(name) for i, name in enumerate(layout.headers) if i not in layout.kept.values()}
    of_jobs = {*vocabulary(plain.JOB_COLUMNS)} if len(layout.kept) == 1 else _OF_JOBS
    return of_jobs.isdisjoint({*others, *map(key, reading.renames)} - {"name", "node", "nodes"})


def _read(source: Source, reading: ReadOptions, folder: Path) -> Demand:
    step_s = _given_step(reading)
    reading = replace(reading, renames={k: v for k, v in reading.renames.items() if k != _STEP})
    layout = _layout(source, reading) or typed.layout_of(source, _COLUMNS, reading)
    keys = set(map(key, layout.headers))
    for ours, theirs in reading.renames.items():
        if key(ours) not in vocabulary(_COLUMNS) or key(theirs) not in keys:
            raise InputError(
                f"{source.name}: --columns {ours}={theirs} does not fit this demand series. Name "
                f"time, cpu, memory or gpu after one of {', '.join(layout.headers[:40])}."
            )
    headers = {name: layout.headers[place].strip() for name, place in layout.kept.items()}
    google = {"avgcpu", "avgassignedmem"} <= keys
    azure = {"cpuusage", "assignedmem"} <= keys
    mend = "If they have other names, give --columns time=when,cpu=load,…"
    typed.require(source, set(headers), ("cpu",), mend=mend)

    timed = headers.pop("time", None) is not None
    if timed and step_s:
        raise InputError(f"{source.name}: it has times. Leave step= out of --columns.")
    if timed:
        tables, warnings = _timed(source, layout, reading, folder)
    elif step_s or google:
        tables, warnings = _untimed(source, layout, reading, folder, step_s or GOOGLE_STEP_S), ()
    else:
        raise InputError(
            f"{source.name}: this demand series has no column of times. Give the step from one row "
            "to the next, as in --columns step=5m, or name its times with --columns time=when."
        )
    spans = {}
    for name, rows in tables.items():
        parsing.refuse(source, rows, rows["value"].to_numpy() < 0, f"{name} cannot be negative")
        spans[name], faults = parsing.spans(source, rows, False, "Give the demand over some days.")
        if faults:
            raise InputError(faults[0].message)
    since_us, step_us, use = _on_grid(source, spans)
    columns = ", ".join(f"{name} from {header!r}" for name, header in headers.items())
    said = [f"Demand is read at steps of {format_duration(step_us / SECOND_US)}: {columns}."]
    if not timed:
        origin = "As given" if step_s else "As in Google's 2019 series"
        said.append(
            f"The file has no times. {origin}, a row is {format_duration(step_s or GOOGLE_STEP_S)}."
        )
    elif ((spans["cpu"][0] - since_us) % step_us).any():
        said.append("Rows count from the nearest step, and a step takes the peak of its rows.")
    unit = "share" if google else "sum" if azure else "nodes"
    if _in_percent(source, headers, tables):
        unit, use = "share", {name: values / 100 for name, values in use.items()}
        said.append("The values are percentages of the fleet.")
    if (others := unused.headers_of(layout)) and not google and not azure:
        warnings += (unused.warning("the demand series", others),)
    dated = since_us if since_us >= _UNDATED_US else None
    return Demand(source.name, dated, step_us / SECOND_US, use, unit, tuple(said), warnings)


def _given_step(reading: ReadOptions) -> float | None:
    if _STEP not in reading.renames:
        return None
    step_s = duration_s(reading.renames[_STEP])
    if not step_s or not 1 <= step_s <= DAY_S:
        raise InputError("--columns step= takes a duration from 1s to 1d, such as step=5m.")
    return step_s


def _in_percent(source: Source, headers: Mapping[str, str], tables: Mapping[str, pa.Table]) -> bool:
    """Whether the values are percentages, as their headers or cells say."""
    found = {
        bool(re.search("(?i)%|percent|pct", header))
        or "%" in pc.unique(tables[name]["unit"]).to_pylist()
        for name, header in headers.items()
    }
    if len(found) > 1:
        raise InputError(
            f"{source.name}: some of {', '.join(headers.values())} are percentages, and some are "
            "not. Give them all in nodes' worth, or all in percent."
        )
    return found.pop()


def _timed(
    source: Source, layout: Layout, reading: ReadOptions, folder: Path
) -> tuple[dict[str, pa.Table], tuple[str, ...]]:
    places, table = layout.kept, read_table(source, layout, folder)
    times = Times(start=places.pop("time"))
    tables, warnings = {}, []
    for name, place in places.items():
        values = parsing.Values(table.headers[place], table.cells[place])
        read = parsing.read_series(table, times, [values], reading, folder, FORMAT)
        tables[name], left_out = parsing.scaled(read.rows, {"": 1.0, "%": 1.0}, FORMAT)
        warnings += [*read.warnings, *left_out]
    return tables, tuple(dict.fromkeys(warnings))


def _untimed(
    source: Source, layout: Layout, reading: ReadOptions, folder: Path, step_s: float
) -> dict[str, pa.Table]:
    """A row's place is its time, so one that cannot be read is refused: all after it would move."""
    with connect(folder) as db:
        typed.load(source, layout, _COLUMNS, Intake(db, folder, reading))
        if odd := db.execute("SELECT line, reason FROM problem_rows ORDER BY line").fetchone():
            cause = odd[1].removesuffix(", so left out")
            raise InputError(f"{source.name}, line {odd[0]}: {cause}. Mend it.")
        step_us = round(step_s * SECOND_US)
        query = f"""SELECT (row_number() OVER (ORDER BY line) - 1) * {step_us} AS time_us,
                           CAST(NULL AS BIGINT) AS end_us, {{}} AS value, '' AS unit, line,
                           false AS clashes
                    FROM typed ORDER BY line"""
        tables = {name: db.sql(query.format(name)).to_arrow_table() for name in layout.kept}
    if not len(tables["cpu"]):
        raise InputError(f"{source.name}: no rows under the header. Did the export fail?")
    return tables


def _on_grid(source: Source, spans: Mapping[str, Spans]) -> tuple[int, int, dict[str, np.ndarray]]:
    """The first time, the usual step, and each resource's peak in each step."""
    start, end, _ = spans["cpu"]
    usual_us = int(np.quantile(end - start, 0.5, method="lower"))
    step_us = max(1, round(usual_us / _MIN_STEP_US)) * _MIN_STEP_US
    # Samples come a little early or late at a pace of whole minutes, or they keep their own.
    own = np.mean(end - start == usual_us) > 0.8 or abs(usual_us - step_us) > 0.03 * step_us
    if own and usual_us > _MIN_STEP_US:
        step_us = round(usual_us / SECOND_US) * SECOND_US

    def step_of(times_us: np.ndarray) -> np.ndarray:
        return np.asarray((times_us - start[0] + min(usual_us, step_us) // 2) // step_us)

    steps = int(max(step_of(end[-1]), step_of(start[-1]) + 1))
    if steps > MAX_STEPS:
        raise InputError(
            f"{source.name}: it spans {steps:,} steps of "
            f"{format_duration(step_us / SECOND_US)}, and the "
            f"limit is {MAX_STEPS:,}. Check its first and last times, or give a shorter period."
        )
    use, places = {}, np.arange(steps)
    for name, (starts, ends, values) in spans.items():
        first = step_of(starts).clip(0, steps - 1)
        row = np.searchsorted(first, places, "right") - 1
        use[name] = np.where((row >= 0) & (places < step_of(ends)[row]), values[row], np.nan)
        np.fmax.at(use[name], first, values)
    return int(start[0]), step_us, use
