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
from wattback.readers.series.time_columns import TimeColumns
from wattback.readers.source import Source, find_sources
from wattback.readers.tables import typed, unused
from wattback.readers.tables.columns import Column, key, vocabulary
from wattback.readers.tables.header import Layout, find_layout, lone_header

FORMAT = "demand"
MAX_STEPS = 1_100_000  # two years of minutes
GOOGLE_STEP_S = 300
_MIN_STEP_US = 60 * SECOND_US
# Samples keep their own pace, and are not rounded to whole minutes, if this share of them has the
# usual length, or if that length is this far from a whole minute. Both are a judgement.
_MIN_REGULAR_SHARE, _MAX_ROUNDING_SHARE = 0.8, 0.03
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


def read(names: Sequence[str], options: ReadOptions, folder: Path) -> Demand | None:
    """Return the demand in the one file named, or None if the files are logs."""
    asked = (options.format or "").lower() == FORMAT
    if options.format and not asked:
        return None
    # A pipe can be read only once.
    files = names if asked else [name for name in names if _is_file(name)]
    sources = find_sources(files, folder)
    found = [source for source in sources if asked or _is_demand(source, options)]
    if not found and not asked:
        return None
    if not found:
        raise InputError("--format demand needs a file with the columns time and cpu.")
    if max(len(names), len(sources)) > 1:
        raise InputError(
            f"{found[0].name}: a table of demand is read alone. Join its parts into one file, "
            "and leave out any logs."
        )
    return _read(found[0], options, folder)


def _is_file(name: str) -> bool:
    try:
        return name != "-" and Path(name).is_file()
    except OSError:
        return False


def _layout(source: Source, options: ReadOptions) -> Layout | None:
    """Return the table's layout. Demand may have only one known column, where a log has several."""
    return find_layout(source, _COLUMNS, options) or lone_header(source, _COLUMNS, options)


def _is_demand(source: Source, options: ReadOptions) -> bool:
    """Return whether the table has a column `cpu`, and none that only a job log would have."""
    layout = _layout(source, options)
    if not layout or "cpu" not in layout.kept:
        return False
    others = {key(name) for i, name in enumerate(layout.headers) if i not in layout.kept.values()}
    of_jobs = {*vocabulary(plain.JOB_COLUMNS)} if len(layout.kept) == 1 else _OF_JOBS
    return of_jobs.isdisjoint({*others, *map(key, options.renames)} - {"name", "node", "nodes"})


def _read(source: Source, options: ReadOptions, folder: Path) -> Demand:
    step_s = _given_step(options)
    options = replace(options, renames={k: v for k, v in options.renames.items() if k != _STEP})
    layout = _layout(source, options) or typed.layout_of(source, _COLUMNS, options)
    keys = set(map(key, layout.headers))
    for ours, theirs in options.renames.items():
        if key(ours) not in vocabulary(_COLUMNS) or key(theirs) not in keys:
            raise InputError(
                f"{source.name}: --columns {ours}={theirs} does not fit this demand series. Name "
                f"time, cpu, memory or gpu after one of {', '.join(layout.headers[:40])}."
            )
    headers = {name: layout.headers[position].strip() for name, position in layout.kept.items()}
    google = {"avgcpu", "avgassignedmem"} <= keys
    azure = {"cpuusage", "assignedmem"} <= keys
    remedy = "If they have other names, give --columns time=when,cpu=load,…"
    typed.require(source, set(headers), ("cpu",), remedy=remedy)

    timed = headers.pop("time", None) is not None
    if timed and step_s:
        raise InputError(f"{source.name}: it has times. Leave step= out of --columns.")
    if timed:
        tables, warnings = _timed(source, layout, options, folder)
    elif step_s or google:
        tables, warnings = _untimed(source, layout, options, folder, step_s or GOOGLE_STEP_S), ()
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
    assumptions = [f"Demand is read at steps of {format_duration(step_us / SECOND_US)}: {columns}."]
    if not timed:
        origin = "As given" if step_s else "As in Google's 2019 series"
        assumptions.append(
            f"The file has no times. {origin}, a row is {format_duration(step_s or GOOGLE_STEP_S)}."
        )
    elif ((spans["cpu"][0] - since_us) % step_us).any():
        assumptions.append(
            "Rows count from the nearest step, and a step takes the peak of its rows."
        )
    unit = "share" if google else "sum" if azure else "nodes"
    if _in_percent(source, headers, tables):
        unit, use = "share", {name: values / 100 for name, values in use.items()}
        assumptions.append("The values are percentages of the fleet.")
    if (others := unused.headers_of(layout)) and not google and not azure:
        warnings += (unused.warning("the demand series", others),)
    dated = since_us if since_us >= _UNDATED_US else None
    return Demand(source.name, dated, step_us / SECOND_US, use, unit, tuple(assumptions), warnings)


def _given_step(options: ReadOptions) -> float | None:
    """Return the seconds that `--columns step=` gives, or None."""
    if _STEP not in options.renames:
        return None
    step_s = duration_s(options.renames[_STEP])
    if not step_s or not 1 <= step_s <= DAY_S:
        raise InputError("--columns step= takes a duration from 1s to 1d, such as step=5m.")
    return step_s


def _in_percent(source: Source, headers: Mapping[str, str], tables: Mapping[str, pa.Table]) -> bool:
    """Return whether the values are percentages, as their headers or cells say."""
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
    source: Source, layout: Layout, options: ReadOptions, folder: Path
) -> tuple[dict[str, pa.Table], tuple[str, ...]]:
    """Return each resource's rows from a table with a column of times, and any warnings."""
    positions, table = layout.kept, read_table(source, layout, folder)
    times = TimeColumns(start=positions.pop("time"))
    tables, warnings = {}, []
    for name, position in positions.items():
        values = parsing.Values(table.headers[position], table.cells[position])
        read = parsing.read_series(table, times, [values], options, folder, FORMAT)
        tables[name], left_out = parsing.scaled(read.rows, {"": 1.0, "%": 1.0}, FORMAT)
        warnings += [*read.warnings, *left_out]
    return tables, tuple(dict.fromkeys(warnings))


def _untimed(
    source: Source, layout: Layout, options: ReadOptions, folder: Path, step_s: float
) -> dict[str, pa.Table]:
    """Return each resource's rows from a table with no times, `step_s` apart.

    A row that cannot be read is refused, since leaving it out would move all the later ones.
    """
    with connect(folder) as db:
        typed.load(source, layout, _COLUMNS, Intake(db, folder, options))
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
    """Return the first time, the usual step, and each resource's peak in each step."""
    start, end, _ = spans["cpu"]
    usual_us = int(np.quantile(end - start, 0.5, method="lower"))
    step_us = max(1, round(usual_us / _MIN_STEP_US)) * _MIN_STEP_US
    # Samples come a little early or late at a pace of whole minutes, or they keep their own.
    is_regular = np.mean(end - start == usual_us) > _MIN_REGULAR_SHARE
    keeps_own_pace = is_regular or abs(usual_us - step_us) > _MAX_ROUNDING_SHARE * step_us
    if keeps_own_pace and usual_us > _MIN_STEP_US:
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
    use, positions = {}, np.arange(steps)
    for name, (starts, ends, values) in spans.items():
        first = step_of(starts).clip(0, steps - 1)
        row = np.searchsorted(first, positions, "right") - 1
        use[name] = np.where((row >= 0) & (positions < step_of(ends)[row]), values[row], np.nan)
        np.fmax.at(use[name], first, values)
    return int(start[0]), step_us, use
