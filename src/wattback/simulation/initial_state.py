"""Makes the kernel's arrays for one run."""

from collections.abc import Mapping

import numpy as np

from wattback.core.arrays import Floats, Records
from wattback.core.units import HOUR_US, SECOND_US
from wattback.policy import placement, view
from wattback.policy.limits import POWER_PASS_S, STARTS_A_MINUTE, STOPS_A_MINUTE
from wattback.predict.runtimes import new_model
from wattback.simulation import mapped, node_memory, without
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.records import Sim
from wattback.simulation.layout import layout_for
from wattback.simulation.rules import RulesInForce, changes_since
from wattback.simulation.scenario import Scenario
from wattback.simulation.shapes import UNKNOWN_MEMORY
from wattback.simulation.site_rules import tables
from wattback.simulation.site_rules.record import SiteRules
from wattback.simulation.workload import Workload

_GROWING = (
    "allocations",
    "overcommitted",
    "starts",
    "runs",
    "placed",
    "switches",
    "ended",
    "seats",
    "failed",
)
_BLOCK_TASKS = 2_048
REPAIR_US = HOUR_US  # retry a failed boot
# Above this many nodes, backfill is planned every 30 s, as Slurm's is, and not at every event.
_EXACT_NODES, _BACKFILL_US = 256, 30 * SECOND_US


def build(workload: Workload, scenario: Scenario, rules: RulesInForce) -> Sim:
    """Return the kernel's arrays as they are before the first event."""
    layout = layout_for(workload, scenario)
    columns = layout.columns
    if scenario.preempt:
        columns = columns | {"preemptible": np.ones(len(workload.tasks), bool)}
    tasks, nodes = _tasks(workload.tasks, columns), workload.nodes.copy()
    if rules.places_jobs or rules.without or scenario.reschedule:
        nodes["memory"] = node_memory.room_gb(workload)
    site_rules = workload.site_rules if scenario.reschedule else SiteRules()
    without.restrict(tasks, workload, scenario.reschedule)
    zones = np.zeros(len(layout.zone_tasks), k.ZONE)
    zones["stop"] = layout.zone_tasks.cumsum()
    zones["first"][1:] = zones["stop"][:-1]
    zones["free_cpus"][: len(site_rules.unused_cpus)] -= site_rules.unused_cpus
    zones["head"] = zones["overcommitted"] = k.NONE
    kinds = np.zeros(nodes["kind"].max() + 1, k.KIND)
    kinds["overdue"] = nodes["allocation"] = nodes["tier"] = k.NONE
    for name in ("cpus", "memory", "gpus"):
        nodes[f"free_{name}"] = nodes[name]
    nodes["stand_in"] = nodes["stands_for"] = np.arange(len(nodes))
    nodes["since_s"] = workload.origin_us / SECOND_US

    slots, leaves = len(tasks) + len(nodes) + len(zones) + 1, _leaves(len(nodes))
    has_view = bool(scenario.deciding or rules.power_limit)
    shown, spare = len(tasks) + 1 if has_view else 1, 8 * len(nodes) + 64
    sim = Sim(
        state=_state(workload, scenario, site_rules, layout.log_preempts),
        tasks=tasks,
        rules=rules.rows,
        paces=np.zeros((1, 1), k.PACE),
        settings=np.zeros(1, k.SETTING),
        logged=workload.logged,
        parts=workload.parts,
        rate_limits=_rate_limits(),
        nodes=nodes,
        kinds=kinds,
        zones=zones,
        families=workload.families.copy(),
        eligible=np.ascontiguousarray(workload.eligible),
        script=layout.script,
        heap=np.empty((slots, 2), np.int64),
        heap_rows=np.full(slots, k.NONE, np.int32),
        room=np.empty((k.TIERS, 2 * leaves, 3)),
        masks=np.zeros(2 * leaves, np.int64),
        leaves=np.zeros(len(nodes), np.int64),
        waiting=np.full(2 * _leaves(len(tasks) + 1), np.inf),
        **{name: table.copy() for name, table in layout.queue._asdict().items()},
        numbered=layout.numbered,
        allocations=np.empty(spare, k.ALLOCATION),
        picks=np.empty(max(len(nodes), layout.max_width), k.PICK),
        overcommitted=np.empty(64, k.OVERCOMMITTED),
        **_lifetime_arrays(workload, nodes, rules.places_jobs),
        starts=mapped.empty(len(tasks) + spare, k.START),
        runs=mapped.empty(len(tasks) + 64, k.RUN),
        placed=mapped.empty(len(workload.logged) + spare, k.PLACED),
        switches=np.empty(spare, k.SWITCH),
        queue=np.empty(shown, view.JOB),
        running=np.empty(shown, view.JOB),
        ended=mapped.empty(shown, view.JOB),
        seats=np.empty(spare, view.SEAT),
        failed=np.empty(64, np.int64),
    )
    mapped.release()
    sim.state["has_view"], sim.state["tracks_lifetimes"] = has_view, rules.places_jobs
    reorder(sim, np.zeros(len(nodes)))
    return sim


def _tasks(attempts: Records, columns: Mapping[str, Records]) -> Records:
    """Return a TASK for each ATTEMPT, with these columns filled in.

    Copying bytes is far quicker than copying fields, and a block stays in the processor's cache
    from one column to the next.
    """
    tasks = mapped.zeros(len(attempts), k.TASK)
    rows, given = (each.view(np.uint8).reshape(len(tasks), -1) for each in (tasks, attempts))
    pairs = [(rows[:, : attempts.itemsize], given), *((tasks[n], c) for n, c in columns.items())]
    allocation = tasks["allocation"]
    for first in range(0, len(tasks), _BLOCK_TASKS):
        block = slice(first, first + _BLOCK_TASKS)
        for target, source in pairs:
            target[block] = source[block]
        allocation[block] = k.NONE
        if first % mapped.BLOCK_ROWS == 0 and first:
            mapped.release()
    return tasks


def _lifetime_arrays(workload: Workload, nodes: Records, needed: bool) -> dict[str, Records]:
    """Return the fields of `Sim` for placing jobs by lifetime, each of one row unless `needed`."""
    tasks, chooser = workload.tasks, np.zeros(1, k.CHOOSER)
    forecasts = np.zeros(len(nodes) if needed else 1, k.FORECAST)
    labels = np.zeros(max(tasks["user"].max(), tasks["name"].max()) + 2 if needed else 1, k.LABEL)
    chooser["last_ready"] = labels["user_group"] = labels["name_group"] = k.NONE
    if needed:
        kinds, load = [n.kind for n in workload.members], workload.settings.config.assumed_cpu_load
        curves_w = {kind: placement.curve_w(kind, load) for kind in set(kinds)}
        memory = np.where(nodes["memory"] == UNKNOWN_MEMORY, np.inf, nodes["memory"])
        capacity = np.column_stack([nodes["cpus"], memory, nodes["gpus"]])
        unit, types = placement.node_types(capacity, np.array([curves_w[kind] for kind in kinds]))
        chooser["unit"] = unit
        forecasts["per_unit"], forecasts["power"] = types["per_unit"], types["power"]
    return {
        "model": new_model() if needed else np.zeros((1, 1)),
        "chooser": chooser,
        "lifetimes": mapped.zeros(len(tasks) if needed else 1, k.LIFETIME),
        "forecasts": forecasts,
        "labels": labels,
    }


def _rate_limits() -> Records:
    """Return Slurm's default limits on stops and starts, as full token buckets."""
    rate_limits = np.zeros(2, k.RATE_LIMIT)
    for row, a_minute in ((k.STOPS, STOPS_A_MINUTE), (k.STARTS, STARTS_A_MINUTE)):
        rate_limits["gap"][row] = 60 * SECOND_US // a_minute
        rate_limits["burst"][row] = a_minute * POWER_PASS_S // 60
    return rate_limits


def reorder(sim: Sim, order: Floats) -> None:
    """Put the nodes in this order in the tree, which is left empty until they are refreshed."""
    sim.leaves[:] = np.argsort(order, kind="stable")
    sim.nodes["leaf"][sim.leaves] = np.arange(len(order))
    sim.room[:] = -np.inf
    level = len(sim.masks) // 2
    sim.masks[level : level + len(order)] = (
        1 << sim.nodes["group"][sim.leaves].astype(np.int64) % 63
    )
    while level := level // 2:
        below = sim.masks[2 * level : 4 * level]
        sim.masks[level : 2 * level] = below[::2] | below[1::2]


def grown(sim: Sim) -> Sim:
    """Return the arrays, with each one enlarged that is nearly too short for one more event."""
    state = sim.state[0]
    margin = 4 * len(sim.nodes) + state["live_allocations"] + 1
    larger = {}
    for name in _GROWING:
        old, used = getattr(sim, name), state[name]
        if len(old) - used <= margin:
            larger[name] = mapped.empty(2 * (used + margin), old.dtype)
            larger[name][:used] = old[:used]
    return sim._replace(**larger)


def _leaves(count: int) -> int:
    """Return the size of a binary tree's last level, for this many items."""
    return 1 << max(1, count - 1).bit_length()


def _state(
    workload: Workload, scenario: Scenario, site_rules: SiteRules, log_preempts: bool
) -> Records:
    state = np.zeros(1, k.STATE)
    preempt = log_preempts if scenario.preempt is None else scenario.preempt
    values = {
        "free_allocation": k.NONE,
        "idle_timeout": k.NONE,
        "random_state": np.random.default_rng(scenario.seed).integers(1 << 60),
        "backfill": _BACKFILL_US if len(workload.nodes) > _EXACT_NODES else 0,
        "backfill_rule": site_rules.backfill,
        "half_life": tables.HALF_LIFE_US,
        "repair": REPAIR_US,
        "origin_s": workload.origin_us / SECOND_US,
        "boot_failure": scenario.boot_failure,
        "is_baseline": scenario.is_baseline and not scenario.reschedule,
        "reschedule": scenario.reschedule,
        # With one priority there is nothing to preempt by, and the logged preemptions stand.
        "preempt": scenario.reschedule and preempt and np.ptp(workload.tasks["priority"]) > 0,
        "limit_w": np.inf,
        "changes_since": changes_since(workload, scenario),
    }
    for name, value in values.items():
        state[name] = value
    return state
