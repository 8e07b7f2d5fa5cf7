"""Turns a run into a History, and has the ledger price it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, starmap
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.database import connect, literal
from wattback.core.spells import Spells
from wattback.core.units import KWH_J
from wattback.history import schema
from wattback.history.history import History, write_arrow, write_table
from wattback.ledger import demand, money
from wattback.ledger.audit import build_audit, totals
from wattback.ledger.engine import DuckDB
from wattback.ledger.pricing import Priced, price_surveyed, survey
from wattback.ledger.result import Audit, Totals
from wattback.ledger.window import Window
from wattback.simulation import changed_attempts, mapped, mode_spells
from wattback.simulation.kernel import records as k
from wattback.simulation.layout import POWER_KINDS
from wattback.simulation.replayed_attempts import ReplayedAttempts, logged_parts
from wattback.simulation.run import Trace
from wattback.simulation.sorting import by_group
from wattback.simulation.workload import Workload

# The kind of outage for each power state and then for a hold; and the reasons for the last two.
_KINDS = pa.array(["on", "stopping", "off", "starting", "failure", "maintenance"])
_REASONS = pa.array(["failed to boot", "quarantine"])
_SWITCHES = 2_000_000  # at a time
MODELLED = "This History is a replay: a model of what would have happened, not a log."
_UNREPLAYED = """
SELECT * REPLACE ({first} + row_number() OVER () - 1 AS attempt)
FROM attempts WHERE start_us ISNULL"""


def _spells(switches: Records) -> tuple[Spells, Ints]:
    order = by_group(switches["node"])
    node, time, power = (switches[name][order] for name in ("node", "time", "power"))
    end = np.append(np.where(node[1:] == node[:-1], time[1:], np.inf), np.inf)[: len(node)]
    kept = (power != k.ON) & (end > time)
    spells = Spells(node[kept].astype(np.int64), time[kept].astype(float), end[kept])
    return spells, power[kept].astype(np.int64)


def power_spells(trace: Trace) -> Iterator[tuple[Spells, Ints]]:
    """Yield the spells in which nodes were not on, and their power states, some nodes at a time."""
    parts = -(-len(trace.switches) // _SWITCHES)
    part_of = (trace.switches["node"] % max(1, parts)).astype(np.uint16)
    return (_spells(trace.switches.compress(part_of == part)) for part in range(parts))


def history_of(
    workload: Workload, trace: Trace, folder: Path, unmetered: Flags | None = None
) -> tuple[History, Ints]:
    """Write a run into a folder. Return it as a History, and the task of each attempt that ran.

    The `unmetered` tasks lose their readings, and are priced by the model.
    """
    folder.mkdir(parents=True, exist_ok=True)
    names = pa.array(workload.site.names, pa.string())
    files: dict[str, list[Path]] = defaultdict(list)

    def path(table: str) -> Path:
        files[table].append(folder / f"{table}-{len(files[table])}.parquet")
        return files[table][-1]

    with closing(connect(folder)) as db:
        workload.history.attach(db)
        attempts = ReplayedAttempts(workload, trace, unmetered)
        logged_attempts = (
            logged_parts(workload.history)
            if trace.changed.requests is None
            else changed_attempts.parts(db, workload, trace.changed)
        )
        count = write_arrow("attempts", attempts.parts(logged_attempts), path("attempts"))
        write_table(db, "attempts", _UNREPLAYED.format(first=count), path("attempts"))
        dropped = POWER_KINDS if trace.scenario.switches_power else ("",)
        logged = f"FROM outages WHERE NOT list_contains({literal(dropped)}, kind)"
        write_table(db, "outages", logged, path("outages"))
    write_arrow("outages", _own_outages(workload, trace, names), path("outages"))
    if trace.modes:
        runs = trace.runs.take(attempts.run_of)
        parts = (mode_spells.table_parts(workload, each, runs) for each in trace.modes)
        write_arrow("modes", chain.from_iterable(parts), path("modes"))
    written = {table: tuple(paths) for table, paths in files.items()}
    tasks = mapped.moved(mapped.column(trace.runs, "job")[attempts.run_of])
    return replace(workload.history, files={**workload.history.files, **written}), tasks


def to_store(workload: Workload, history: History, folder: Path) -> History:
    """Return a run's History, labelled as a replay and with the sizes of its nodes.

    Those sizes could not be inferred again from jobs that have been moved.
    """
    kinds = [node.kind for node in workload.members]
    columns = {
        "node": workload.site.names,
        "cpus": [kind.cpus if kind.cpus_known else None for kind in kinds],
        **{
            name: [getattr(kind, name) for kind in kinds]
            for name in ("threads_per_core", "memory_bytes", "gpus", "gpu_model", "model")
        },
        "cpu_model": [kind.cpu_model for kind in kinds],
        "gpu_slices": [kind.gpu_slices for kind in kinds],
        "kind": [kind.name for kind in kinds],
        **{n: [getattr(node, n) for node in workload.members] for n in ("joined_us", "left_us")},
    }
    types = schema.arrow_schema("nodes")
    table = pa.table(columns, pa.schema(types.field(name) for name in columns))
    write_arrow("nodes", [table], folder / "nodes.parquet")
    origin = replace(history.origin, assumptions=(*history.origin.assumptions, MODELLED))
    return History({**history.files, "nodes": (folder / "nodes.parquet",)}, origin)


def _own_outages(workload: Workload, trace: Trace, names: pa.Array) -> Iterator[pa.Table]:
    """Yield the outages that the run itself caused: its holds and its power states."""

    def table(spells: Spells, causes: Ints) -> pa.Table:
        over, coded = spells.end < k.NEVER, pa.DictionaryArray.from_arrays
        end_us = np.where(over, spells.end, 0).astype(np.int64) + workload.origin_us
        return pa.table(
            {
                "node": coded(spells.node, names),
                "start_us": spells.start.astype(np.int64) + workload.origin_us,
                "end_us": pa.array(end_us, mask=~over),
                "kind": coded(causes, _KINDS),
                "reason": coded(pa.array(causes - k.BROKEN, mask=causes < k.BROKEN), _REASONS),
            }
        )

    yield table(trace.holds, np.full(len(trace.holds), k.BROKEN + 1))
    yield from starmap(table, power_spells(trace))


@contextmanager
def _priced(
    workload: Workload,
    trace: Trace,
    window: Window,
    unmetered: Flags | None,
    in_full: bool,
    edges_us: Sequence[int] = (),
) -> Iterator[tuple[Priced, Ints]]:
    """Yield the run's ledger in this window, on the log's own fleet, and its attempts' tasks."""
    fleet, members = trace.changed.fleet, trace.changed.members
    if trace.scenario.reschedule:
        fleet = replace(fleet, nodes=members)
    elif fleet.pooled and (
        len(trace.switches)
        or len(trace.holds)
        or fleet.dated
        or (fleet.listed and workload.saves_power)
    ):
        fleet = fleet.unpooled(members)
    mapped.release_all()
    with TemporaryDirectory(prefix="wattback-") as scratch:
        folder = Path(scratch)
        history, tasks = history_of(workload, trace, folder / "history", unmetered)
        mapped.release_all()
        with closing(DuckDB(history, folder)) as engine:
            settings = replace(workload.settings, edges_us=tuple(edges_us))
            queries, _ = survey(engine, settings, fleet)
            # What a missing count of GPUs means is judged by the whole log, not by these runs.
            log = workload.extent
            gpus = {"gpu_jobs": log.gpu_jobs, "with_gpu_slices": log.with_gpu_slices}
            queries = queries.given(extent=replace(queries.extent, **gpus))
            yield price_surveyed(queries, fleet, history.origin, settings, window, in_full), tasks
    mapped.release_all()


def _near(workload: Workload, trace: Trace, window: Window) -> Trace:
    """Return a trace without the first and last runs, which cannot add to this window's energy."""
    runs = trace.runs
    since, until = window.since_us - workload.origin_us, window.until_us - workload.origin_us
    inside = np.flatnonzero((runs["end"] >= since) & (runs["start"] <= until))
    return replace(trace, runs=runs[inside[0] : inside[-1] + 1]) if len(inside) else trace


def audit_of(
    workload: Workload, trace: Trace, window: Window, unmetered: Flags | None = None
) -> Audit:
    """Return the full audit of a run in this window."""
    with _priced(workload, trace, window, unmetered, True) as (ledger, _):
        return build_audit(ledger)


@dataclass(frozen=True, eq=False)
class Amounts:
    """Energy at the nodes, and the facility's cost and carbon, for each of some tasks or spans."""

    kwh: Floats
    cost: Floats | None
    co2_kg: Floats | None


@dataclass(frozen=True, eq=False)
class Baseline:
    """A run that others are set against. `by_task` is what the ledger charged each task."""

    trace: Trace
    totals: Audit | Totals
    by_task: Amounts


def audited_baseline(
    workload: Workload, trace: Trace, window: Window, unmetered: Flags | None = None
) -> tuple[Baseline, Audit]:
    """Return a run with what the ledger charged each task, and its audit."""
    with _priced(workload, trace, window, unmetered, True) as (ledger, tasks):
        by_task, audit = _by_task(workload, tasks, ledger), build_audit(ledger)
        return Baseline(trace, audit, by_task), audit


def baseline_of(workload: Workload, trace: Trace, window: Window, unmetered: Flags) -> Baseline:
    """Return a run with its totals, and with what the ledger charged each task."""
    near = _near(workload, trace, window)
    with _priced(workload, near, window, unmetered, True) as (ledger, tasks):
        return Baseline(trace, totals(ledger), _by_task(workload, tasks, ledger))


def _by_task(workload: Workload, tasks: Ints, ledger: Priced) -> Amounts:
    runs = ledger.queries.given(count=len(tasks)).fetch("attempt_sums")
    amounts = _summed(ledger, runs, tasks[runs["attempt"].to_numpy()], len(workload.tasks))
    kwh, cost, co2_kg = amounts.kwh, amounts.cost, amounts.co2_kg
    return Amounts(
        mapped.moved(kwh), *(a if a is None else mapped.moved(a) for a in (cost, co2_kg))
    )


def amounts_between(
    workload: Workload, trace: Trace, edges_us: Sequence[int], unmetered: Flags
) -> Amounts:
    """Return the run's ledger between each two of these times."""
    window = workload.window.part((edges_us[0], edges_us[-1]))
    with _priced(workload, trace, window, unmetered, False, edges_us) as (ledger, _):
        cells = ledger.queries.fetch("bucket_lines")
        starts_us = ledger.buckets["start_us"].to_numpy()[cells["bucket"].to_numpy() - 1]
        spans = np.searchsorted(edges_us, starts_us, "right") - 1
        amounts = _summed(ledger, cells, spans, len(edges_us) - 1)
        if amounts.cost is None:
            return amounts
        return replace(amounts, cost=amounts.cost + demand.between(ledger, edges_us))


def _summed(ledger: Priced, rows: pa.Table, groups: Ints, count: int) -> Amounts:
    clocks = ledger.queries.context["clocks"]
    sums = {clock: np.bincount(groups, rows[clock].to_numpy(), count) for clock in clocks}
    return Amounts(sums["j"] / KWH_J, **money.of(sums, ledger.settings))


def totals_of(workload: Workload, trace: Trace, window: Window, unmetered: Flags) -> Totals:
    """Return a run's energy, cost and carbon in this window, which is quicker than its audit."""
    with _priced(workload, _near(workload, trace, window), window, unmetered, False) as (ledger, _):
        return totals(ledger)
