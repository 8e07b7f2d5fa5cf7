"""Readings of the facility's, a rack's or a node's meter: power, energy a period, or a counter."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.database import connect, run_on
from wattback.core.errors import InputError
from wattback.core.units import SECOND_US
from wattback.energy.meters import JOULES, WATTS, Gauge, Meters
from wattback.history import hostlist
from wattback.readers.intake import ReadOptions
from wattback.readers.series import (
    label_columns,
    meter_columns,
    meter_counters,
    meter_devices,
    parsing,
)
from wattback.readers.series.meter_columns import SIZES, UNITS
from wattback.readers.series.parsing import Choices, Spans
from wattback.readers.series.table import HOST_HEADERS, Table, open_table
from wattback.readers.series.time_columns import TimeColumns
from wattback.readers.source import Source
from wattback.readers.tables import unused

# A device that is the sum of the others, which Dell's controllers call `Pwr Consumption`.
_TOTAL = re.compile(r"(?i)(?<![a-z])(total|sum|pwr consumption)(?![a-z])")
_LABEL_SEPARATOR = "\x1f"  # between the hosts and the device in a row's label


def read_meters(name: str, choices: Choices, options: ReadOptions, folder: Path) -> Meters:
    """Return the mean watts over time of each meter in the file `name`.

    Energy is divided by the length of its period. A meter's devices are added up, and time without
    a reading is left out, never taken for zero.
    """
    table = open_table(name, folder)
    source, times = table.source, parsing.times_of(table, choices.time, "meter")
    values, unit, factors, others = _readings(table, times, choices)
    read = parsing.read_series(table, times, values, options, folder, "meter")
    rows, warnings = _in_one_unit(read.rows, values, unit, factors, choices)
    parsing.refuse(source, rows, rows["value"].to_numpy() < 0, "a reading cannot be negative")
    parts = _by_label(rows)
    firsts = {
        label.partition(_LABEL_SEPARATOR)[0]: part["line"][0].as_py()
        for label, part in parts.items()
    }
    hosts = _hosts(source, dict(sorted(firsts.items())), folder)
    parts = {
        f"{label}{number or ''}": device
        for label, part in parts.items()
        for number, device in enumerate(meter_devices.polled_together(part))
    }

    header, has_ends = values[0].header, rows["end_us"].null_count < len(rows)
    counter = unit in JOULES and meter_counters.is_counter(
        source, list(parts.values()), choices.unit or "", header, has_ends, warnings
    )
    remedy = "Give each meter two rows, or a column `end`."
    given = [parsing.spans(source, part, read.ending, remedy) for part in parts.values()]
    if counter:
        spans = meter_counters.rises_of(source, list(parts.values()), warnings)
    else:
        spans = [_known(*one) for one, _ in given]
        if blank := sum(part["value"].null_count for part in parts.values()):
            warnings.append(
                f"Blank meter readings ({blank:,}) are left out, and not taken for zero."
            )
    devices: dict[str, dict[str, Spans]] = defaultdict(dict)
    for label, (start, end, amounts) in zip(parts, spans, strict=True):
        if len(amounts):
            host_list, _, device = label.partition(_LABEL_SEPARATOR)
            devices[host_list][device] = (start, end, _watts(amounts, end - start, unit))
    gauges = _added(source, devices, hosts, warnings)

    if others:
        warnings.append(unused.warning("the meter's file", others, "--meter-column reads others."))
    basis = f"The meter's {header!r} is {_meaning(unit, counter, has_ends, read.ending)}."
    if (device_count := max(map(len, devices.values()))) > 1:
        basis += f" Up to {device_count} devices are added, for the time that they all cover."
    return Meters(
        source.name,
        gauges,
        unit,
        basis,
        (*read.warnings, *warnings),
        tuple(Gauge(name, (), *one) for name, one in devices.get("", {}).items()),
        tuple(fault for _, faults in given for fault in faults),
    )


def _meaning(unit: str, counter: bool, has_ends: bool, ending: bool) -> str:
    """Return the words that tell the user how the readings were understood."""
    if counter:
        return "a counter, whose rise from one reading to the next was used"
    what = "the energy of each period" if unit in JOULES else "the mean power"
    if has_ends:
        return f"{what} from its start to its end"
    return f"{what} {'since the row before' if ending else 'from its time to the next row'}"


def _readings(
    table: Table, times: TimeColumns, choices: Choices
) -> tuple[list[parsing.Values], str, list[float], list[str]]:
    """Return the cells to read, the meter's unit, each column's size in it, and unused headers."""
    headers = table.headers
    host, unit_position = table.column(HOST_HEADERS), table.column("unit units")
    taken = {*times.positions, host, unit_position}
    unclaimed = [i for i, header in enumerate(headers) if header and i not in taken]
    if not unclaimed:
        raise table.error("it has no readings. Add a column such as watts or kwh.")
    device_positions = meter_devices.named_columns(table, unclaimed)
    has_ends = times.start is not None and times.end is not None
    candidates = [i for i in unclaimed if i not in device_positions] or unclaimed
    columns = meter_columns.reading_columns(table, candidates, choices, has_ends)
    stated = meter_columns.stated_unit(choices)
    first = next(iter(columns))
    if not (unit := stated or columns[first]):
        raise table.error(
            f"{headers[first]!r} names no unit. Call the column watts or kwh, or give "
            f"--meter-unit with one of {UNITS}."
        )
    if any((own in JOULES) != (unit in JOULES) for own in columns.values() if own):
        raise table.error(
            f"{headers[first]!r} is not in {unit}: power and energy differ. Check --meter-unit and "
            "--meter-column."
        )
    unclaimed = [i for i in unclaimed if i not in columns]
    named = [i for i in device_positions if i in unclaimed]
    positions = label_columns.find(table, times, named, unclaimed, host)
    host_list = label_columns.joined(table, [] if host is None else [host])
    device = label_columns.joined(table, positions)
    units = None if unit_position is None else table.cells[unit_position]
    values = []
    for i in columns:
        column = meter_columns.device_name(headers[i]) if len(columns) > 1 else ""
        label = pc.binary_join_element_wise(host_list, _LABEL_SEPARATOR, device, column, "")
        values.append(parsing.Values(headers[i], table.cells[i], label, units))
    sizes = [SIZES[stated or own or unit] / SIZES[unit] for own in columns.values()]
    return values, unit, sizes, [headers[i] for i in unclaimed if i not in positions]


def _in_one_unit(
    rows: pa.Table,
    columns: Sequence[parsing.Values],
    unit: str,
    sizes: Sequence[float],
    choices: Choices,
) -> tuple[pa.Table, list[str]]:
    """Return the rows with their values in `unit`, and warnings. A cell's own unit counts first."""
    texts = [text for text in pc.unique(rows["unit"]).to_pylist() if text]
    own = {text: meter_columns.unit_in(text) for text in texts}
    alike = {t: u for t, u in own.items() if u and (u in JOULES) == (unit in JOULES)}
    factors = {text: SIZES[found] / SIZES[unit] for text, found in alike.items()}
    if choices.unit and len(set(alike.values())) == 1:
        factors = dict.fromkeys(factors, 1.0)
    rows, warnings = parsing.scaled(rows, {"": 1.0, **factors}, "meter")
    values = rows["value"]
    for column, size in zip(columns, sizes, strict=True):
        if size != 1:
            its = pc.and_(
                pc.is_in(rows["label"], pc.unique(column.labels)), pc.equal(rows["unit"], "")
            )
            values = pc.if_else(its, pc.multiply(values, size), values)
    return rows.set_column(rows.column_names.index("value"), "value", values), warnings


def _by_label(rows: pa.Table) -> dict[str, pa.Table]:
    """Return the rows of each device that has a reading. Others are sensors of something else."""
    labels = pc.dictionary_encode(rows["label"].combine_chunks())
    firsts = np.flatnonzero(np.diff(labels.indices.to_numpy(), prepend=-1))
    parts = (rows[first:last] for first, last in pairwise([*firsts, len(rows)]))
    named = zip(labels.dictionary.to_pylist(), parts, strict=True)
    return {label: part for label, part in named if part["value"].null_count < len(part)}


def _added(
    source: Source,
    devices: Mapping[str, Mapping[str, Spans]],
    hosts: Mapping[str, tuple[str, ...]],
    warnings: list[str],
) -> tuple[Gauge, ...]:
    """Return a meter for each list of hosts: the sum of its devices, unless one is the total."""
    gauges, silent = [], False
    for host_list, own in devices.items():
        totals = [spans for name, spans in own.items() if _TOTAL.search(name)]
        (start, end, watts), lacking = meter_devices.added(totals or list(own.values()))
        silent |= lacking
        if len(watts):
            gauges.append(Gauge(host_list, hosts.get(host_list, ()), start, end, watts))
    if not gauges:
        raise InputError(
            f"{source.name}: there is no time for which all its devices have a reading. Remove the "
            "rows of those that do not count."
        )
    if silent:
        warnings.append(
            "Where one of a meter's devices is silent, or drops to zero, their sum is left out."
        )
    return tuple(gauges)


def _hosts(
    source: Source, first_lines: Mapping[str, int], folder: Path
) -> dict[str, tuple[str, ...]]:
    """Return each meter's nodes. A node behind two meters is refused, as it would count twice."""
    labels, lines = list(first_lines), list(first_lines.values())
    if labels in ([], [""]):
        return {}
    with connect(folder) as db:
        lists = pa.table({"hostlist": labels, "line": lines, "file": [source.name] * len(labels)})
        run_on(db, lists, "CREATE TABLE lists AS FROM block")
        hostlist.expand(db, "SELECT hostlist, {'file': file, 'line': line} AS place FROM lists")
        hosts = dict(db.execute("SELECT hostlist, nodes FROM hostlists").fetchall())
    seen: set[str] = set()
    for label, line in zip(labels, lines, strict=True):
        if label not in hosts:
            raise InputError(
                f"{source.name}, line {line}: {label[:60]!r} is no host list. Write cn[01-16], "
                "and keep the facility's readings in a file with no column `node`."
            )
        if twice := seen.intersection(hosts[label]):
            raise InputError(
                f"{source.name}, line {line}: {min(twice)} is behind two meters, and would count "
                "twice. Keep racks and their nodes in separate files."
            )
        seen.update(hosts[label])
    return {label: tuple(nodes) for label, nodes in hosts.items()}


def _watts(values: np.ndarray, span_us: np.ndarray, unit: str) -> np.ndarray:
    """Return readings in `unit` as mean watts over spans of these lengths."""
    factor = WATTS[unit] if unit in WATTS else JOULES[unit] * SECOND_US / span_us
    return np.asarray(values * factor)


def _known(start: np.ndarray, end: np.ndarray, values: np.ndarray) -> Spans:
    """Return the spans whose value is not NaN."""
    known = ~np.isnan(values)
    return start[known], end[known], values[known]
