"""Turns a History's attempts into VMs that arrive over time: one for each node that a job held."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.errors import InputError
from wattback.core.text import counted
from wattback.core.units import GIB, SECOND_US, from_us
from wattback.ledger.engine import Engine
from wattback.ledger.settings import Settings
from wattback.studies.placement import fleet, records
from wattback.studies.placement.model import SLACK, Machines

MAX_VMS = 10_000_000
_WHERE = "ran AND start_us NOTNULL AND end_us >= {0} AND start_us < {1}"
_ATTEMPTS = f"""
SELECT job || coalesce(task, '') AS job, "user", name, nodes, node_cpus, node_count, cpus, gpus,
       memory_bytes / {GIB} AS memory_gb, limit_s,
       greatest(start_us, {{0}}) AS start_us, least(end_us, {{1}}) AS end_us,
       start_us >= {{0}} AND end_us <= {{1}} AND began_earlier IS NOT TRUE
           AND outcome IS DISTINCT FROM 'running' AS trains_model
FROM attempts WHERE {_WHERE} ORDER BY attempts.start_us, attempt"""


@dataclass(frozen=True, eq=False)
class Workload:
    """The VMs to place, in order of start.

    `job` names each VM's job, and `logged` is its node among all kinds' names, or -1.
    """

    vms: Records
    job: pa.ChunkedArray
    logged: Ints
    warnings: list[str]


def attempts_of(engine: Engine, settings: Settings) -> pa.Table:
    """Return the attempts that ran in the period, cut to it, in order of start."""
    edges = (settings.since_us or 0, 2**62 if settings.until_us is None else settings.until_us)
    rows = engine.fetch(f"SELECT count(*) AS n FROM attempts WHERE {_WHERE.format(*edges)}")
    _check_count(rows["n"][0].as_py())
    return engine.fetch(_ATTEMPTS.format(*edges))


def workload_of(
    attempts: pa.Table, machines: Machines, plain: bool, row_of: Callable[[Floats], str | None]
) -> Workload:
    """Return one VM for each node that each attempt held.

    In a `plain` table, a job that fits no machine is an error, and `row_of` finds its row. A
    scheduler's log shows that the job ran, so it spans machines if the log counts none, and is
    otherwise cut to fit.
    """
    table = attempts.filter(pc.greater(attempts["end_us"], attempts["start_us"]))
    if not len(table):
        raise InputError(
            "No job ran for any time in this period. Give a log with starts and ends, a batch "
            "(job, count, cpus, run_s), or other --since and --until."
        )
    whole = np.column_stack([_floats(table[name], 0) for name in ("cpus", "memory_gb", "gpus")])
    named = _floats(pc.list_value_length(table["nodes"]), 0)
    width = np.where(named, named, _floats(table["node_count"], 0))
    by_node = (width > 0) & (whole[:, 0] == 0) & (whole[:, 2] == 0)
    if not plain:
        spans = np.ceil((whole / machines.capacity.max(0).clip(1e-9))[:, ::2].max(1) - 1e-9)
        width = np.where((width > 0) | (spans > MAX_VMS), width, spans)
    _check_count(width.clip(1).sum())
    width = width.clip(1).astype(np.int64)
    row = np.repeat(np.arange(len(table)), width)

    vms = np.zeros(len(row), records.VM)
    size = (whole / width[:, None])[row]
    uneven = table["node_cpus"].is_valid().to_numpy()[row]
    size[uneven, 0] = _floats(pc.list_flatten(table["node_cpus"]), 0)
    logged = np.full(len(row), -1)
    names = pa.array([name for names in machines.names for name in names], pa.string())
    logged[named[row] > 0] = _floats(pc.index_in(pc.list_flatten(table["nodes"]), names), -1)
    only = np.append(machines.kind_of_name(), -1)[logged]
    usual = np.where(only < 0, machines.preferred()[0], only)
    size[by_node[row], 0] = machines.capacity[usual[by_node[row]], 0]

    holds = machines.holds(size)
    large = np.flatnonzero(~np.where(only < 0, holds.any(1), holds[np.arange(len(row)), only]))
    unplaceable = large[only[large] < 0]
    if plain and len(unplaceable):
        vm = unplaceable[0]
        job = table.slice(row[vm], 1).to_pylist()[0]
        place = row_of(whole[row[vm]]) or f"The job that began {from_us(job['start_us']):%F %T} UTC"
        place += f", job {job['job'][:60]!r}" if job["job"] else ""
        raise InputError(
            f"{place}: {fleet.fits_none(size[vm], machines)}. If it spans several, give node_count."
        )
    over = size[large, None] / (machines.capacity + SLACK)
    nearest = np.where(only[large] < 0, over.clip(1, 1e6).sum(2).argmin(1), only[large])
    size[large] = np.minimum(size[large], machines.capacity[nearest])

    vms["size"], vms["only_kind"] = size, only
    vms["start_s"], vms["end_s"] = (
        table[n].to_numpy()[row] / SECOND_US for n in ("start_us", "end_us")
    )
    vms["limit_s"] = _floats(table["limit_s"], np.inf)[row]
    vms["wide_job"] = np.where(width[row] > 1, row, -1)
    vms["user"], vms["name"] = _codes(table["user"])[row], _job_types(table)[row]
    tenant = np.where(vms["user"] < 0, -1 - vms["name"], vms["user"]) + len(table) * 2
    instant = np.cumsum(np.diff(vms["start_s"], prepend=-1) > 0)
    keys = instant * (4 * len(table) + 1) + tenant
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    # A group's VMs tend to end together, so only one trains the model, or a burst would swamp it.
    vms["trains_model"][first] = table["trains_model"].to_numpy()[row[first]]
    shares = size / machines.capacity[usual].clip(1e-9)
    together = np.max([np.bincount(group, share) for share in shares.T], axis=0)
    vms["group"], vms["group_share"] = group, together.clip(1e-6, 1)[group]

    warnings = []
    if instant_jobs := len(attempts) - len(table):
        warnings.append(f"Left out, as they ran for no time: {counted(instant_jobs, 'job')}.")
    if cut := len(np.unique(row[large])):
        warnings.append(f"Cut to fit, as they exceed their machines: {counted(cut, 'job')}.")
    return Workload(vms, table["job"].take(row), logged, warnings)


def _check_count(vms: float) -> None:
    if vms > MAX_VMS:
        raise InputError(
            f"These jobs are {vms:,.0f} placements on nodes, and the limit is {MAX_VMS:,}. "
            "Choose a shorter period with --since and --until."
        )


def _floats(column: pa.ChunkedArray, missing: float) -> Floats:
    return np.asarray(column.cast(pa.float64()).fill_null(missing).to_numpy())


def _codes(column: pa.ChunkedArray) -> Ints:
    """Return a number for each distinct value, and -1 for a null."""
    return np.asarray(column.combine_chunks().dictionary_encode().indices.fill_null(-1), np.int64)


def _job_types(table: pa.Table) -> Ints:
    """Return a number for each job's name, or for its size if it has none or is the first of it."""
    name = _codes(table["name"])
    cpus, memory = (
        np.unique(_floats(table[n], 0), return_inverse=True)[1] for n in ("cpus", "memory_gb")
    )
    size = np.unique(cpus * len(table) + memory, return_inverse=True)[1]
    name[np.unique(name, return_index=True)[1]] = -1
    return np.where(name < 0, size, len(table) + name)
