"""Places work that arrives over time by each policy, beside the bounds."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from wattback.core import progress
from wattback.core.arrays import Floats, Ints, Records
from wattback.core.ranges import Period
from wattback.core.text import counted
from wattback.core.units import HOUR_S, SECOND_US, from_us
from wattback.ledger.settings import Settings
from wattback.studies.placement import bounds, fleet, measure, online, records
from wattback.studies.placement.model import RESOURCES, Machines, Stays
from wattback.studies.placement.result import Bound, ModeResult, PlaceOptions
from wattback.studies.placement.workload import Workload

RULES = {
    "first_fit": records.FIRST_FIT,
    "best_fit": records.BEST_FIT,
    "default": records.PREDICTED,
    "known_lifetimes": records.KNOWN,
    "migration": records.PREDICTED,
}


def place_arrivals(
    work: Workload, machines: Machines, settings: Settings, asked: PlaceOptions
) -> ModeResult:
    """Return what each rule makes of this work, the bounds, and the plan that was asked for."""
    vms, size = work.vms, work.vms["size"]
    measure.check_plan(asked.plan, RULES)
    since_s, until_s = vms["start_s"][0], vms["end_s"].max()
    edges_s = np.linspace(since_s, until_s, measure.STEPS + 1)
    measured, moves = {}, {}
    warnings = [*work.warnings, *fleet.warnings(machines, size)]
    if (work.logged >= 0).all():
        rows = np.arange(len(vms))
        stays = Stays(rows, work.logged, vms["start_s"], vms["end_s"], machines.kind_of_name())
        machines, overcommit_warnings = _overcommitted(stays, size, machines)
        measured["logged"] = measure.measure(stays, size, machines, settings, edges_s)
        warnings += overcommit_warnings
    for name, rule in RULES.items():
        progress.tell(f"Placing {len(vms):,} VMs: {name}")
        move_s = asked.move_s if name == "migration" else None
        stays, moves[name] = online.simulate(vms, machines, settings.config, rule, move_s)
        measured[name] = measure.measure(stays, size, machines, settings, edges_s)
        if name == asked.plan:
            tables = _tables(work, stays, machines, settings)
    peak = np.max([each.most_of_kind for each in measured.values()], axis=0)
    if beyond := int((measured[asked.plan].most_of_kind - machines.count).clip(0).sum()):
        warnings.append(
            f"To start every job on time, the plan needs {counted(beyond, 'machine')} beyond the "
            "cluster's. Such machines are counted, and named extra."
        )
    assumptions = [
        "Every job starts and ends when the log says, and holds what it asked for. Outages and "
        "boot delays are left out.",
        "Predictions use only jobs that had ended, and the log begins with none.",
        measure.ASSUMPTION,
        f"With migration, machines that are at most half full are emptied every "
        f"{online.MIGRATE_EVERY_S / 60:g} minutes, and each move keeps its source up for "
        f"{asked.move_s:g} s. It applies only to work that can move, such as VMs.",
    ]
    if (work.logged >= 0).any():
        assumptions.append("A job with a logged node stays on that kind of node, in any partition.")
    times_s, needed, share = _needed(vms, machines, np.maximum(machines.count, peak))
    free_h, share_h = (float(n @ np.diff(times_s) / HOUR_S) for n in (needed, share))
    outcomes = {n: replace(m.outcome, migrations=moves.get(n, 0)) for n, m in measured.items()}
    kwh = measure.proportional_kwh(size, vms["end_s"] - vms["start_s"], machines, settings.config)
    return ModeResult(
        mode="arrivals",
        vms=len(vms),
        policies=measure.with_gaps(outcomes, free_h),
        bound=Bound(free_h, free_h, share_h, kwh=kwh),
        tables=tables | {"timeline": measure.timeline_table(measured, times_s, needed, edges_s)},
        assumptions=[*assumptions, *fleet.assumptions(machines, size)],
        warnings=warnings,
        period=Period(*(from_us(round(s * SECOND_US), settings.tz) for s in (since_s, until_s))),
    )


def _needed(vms: Records, machines: Machines, count: Ints) -> tuple[Floats, Floats, Floats]:
    """Return the times at which demand changes, and the whole and fractional machines needed.

    That is the need of all VMs, or the sum over kinds for the VMs tied to each, if that is more.
    """
    times_s, demand = bounds.demand_over_time(vms["size"], vms["start_s"], vms["end_s"])
    pooled = bounds.machines_needed(demand, machines.capacity, count)
    changes = np.zeros((2, len(times_s)))
    for k in np.unique(vms["only_kind"][vms["only_kind"] >= 0]):
        own = vms["only_kind"] == k
        at_s, demand = bounds.demand_over_time(*(vms[n][own] for n in ("size", "start_s", "end_s")))
        apart = bounds.machines_needed(demand, machines.capacity[[k]], count[[k]])
        changes[:, np.searchsorted(times_s, at_s)] += np.diff(apart, prepend=0, append=0)
    needed, share = np.maximum(pooled, changes.cumsum(1)[:, :-1])
    return times_s, needed, share


def _overcommitted(logged: Stays, size: Floats, machines: Machines) -> tuple[Machines, list[str]]:
    """Return the machines, enlarged to each kind's median logged peak, and a warning of that."""
    machine = np.tile(logged.machine, 2)
    order = np.lexsort((np.concatenate([logged.end_s, logged.start_s]), machine))
    held = np.cumsum(np.concatenate([-size, size])[order], axis=0)
    nodes, starts = np.unique(machine[order], return_index=True)
    peak, kind = np.maximum.reduceat(held, starts).round(6), logged.kind[nodes]
    capacity = machines.capacity.copy()
    over = np.count_nonzero((peak > capacity[kind] * 1.001).any(1))
    for k in np.unique(kind):
        capacity[k] = np.maximum(capacity[k], np.median(peak[kind == k], axis=0))
    text = (
        f"The log puts more on {over:,} of its nodes than they hold. The policies and the bound "
        "may fill each kind to its nodes' median peak, and no further, so the log can beat them."
    )
    return (replace(machines, capacity=capacity), [text]) if over else (machines, [])


def _tables(
    work: Workload, stays: Stays, machines: Machines, settings: Settings
) -> dict[str, pa.Table]:
    """Return the plan's table, with a row for each stay of a VM."""
    kept = stays.row >= 0
    row, names = stays.row[kept], pa.array(machines.named(stays.kind))

    def moments(seconds: Floats) -> pa.Array:
        time_us = np.round(seconds * SECOND_US).astype(np.int64)
        return pa.array(time_us, pa.timestamp("us", settings.tz.key))

    plan = {
        "vm": row,
        "job": work.job.take(row),
        "machine": names.take(stays.machine[kept]),
        **dict(zip(RESOURCES, work.vms["size"][row].T, strict=True)),
        "start": moments(stays.start_s[kept]),
        "end": moments(stays.end_s[kept]),
    }
    return {"plan": pa.table(plan)}
