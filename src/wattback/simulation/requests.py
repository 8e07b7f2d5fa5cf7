"""Changes what jobs ask for, and works out what then happens to them.

A job that gets less than it used runs longer, or fails and is run again. A time-out under a longer
limit either finishes its work, or runs on to the new limit.
"""

from dataclasses import replace

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.energy.curves import watts_at
from wattback.history.schema import OUTCOMES
from wattback.policy.rules import Resources
from wattback.simulation import mapped, time_outs, use
from wattback.simulation.kernel import records as k
from wattback.simulation.workload import Workload

# How a task's request was changed, and what came of that.
REQUEST = np.dtype(
    [
        ("cpus", "f8"),  # these three are the shares that it holds of what it held in the log
        ("memory_gb", "f8"),
        ("gpus", "f8"),
        ("run_time", "f8"),  # how many times as long the same work takes
        ("lost_share", "f8"),  # of its time, in a run that failed before it was run again
        ("curve_gain_w", "f8"),  # what only the bend of a power curve takes off its watts
        ("packed_gain_w", "f8"),  # the same, if its nodes are filled with jobs like it
        ("source", "i8"),  # the task whose measured load and watts it has
        ("lost_outcome", "i1"),  # of the run that failed
        ("is_resized", "?"),
        ("is_extended", "?"),  # it timed out in the log, and now has a longer limit
    ]
)
_TIMED_OUT = OUTCOMES.index("timed_out")
_ROUNDING = 1e-9
# For each resource, the fields of a task that hold an amount of it.
_FIELDS = Resources._fields, ("cpu", "memory", "gpu"), ("cpus", "memory", "gpus")


def changed(workload: Workload, asks: Records, since: int) -> Workload:
    """Return the workload in which the jobs submitted from `since` on follow these rules.

    `asks` has each task's `cpu_share`, `memory_share`, `gpu_share` and `limit` [µs].
    """
    tasks, requests = mapped.copy(workload.tasks), mapped.zeros(len(workload.tasks), REQUEST)
    for name in (*Resources._fields, "run_time"):
        requests[name] = 1
    requests["source"] = np.arange(len(tasks))
    is_open = (tasks["submit"] >= since) & ~tasks["never_started"]
    limit = np.where(is_open, np.maximum(asks["limit"], tasks["limit"]), tasks["limit"])
    if (limit > tasks["limit"]).any():
        _raise_limits(workload, tasks, requests, limit, is_open)
    shares = Resources(*(asks[f"{name}_share"] for name in _FIELDS[1]))
    if np.min(shares) < 1:
        _resize(workload, tasks, requests, shares, is_open)
    return replace(workload, tasks=tasks, requests=requests)


def _raise_limits(
    workload: Workload, tasks: Records, requests: Records, limit: Ints, is_open: Flags
) -> None:
    """Let each time-out finish where the log shows that it would have, and else run on."""
    tries, own = time_outs.next_tries(workload), np.arange(len(tasks))
    extended = tries.timed_out & (limit > tasks["limit"])
    finishes = extended & tries.redone & ((tasks["end"] - tasks["start"])[tries.final] <= limit)
    runs_on = extended & ~finishes
    tasks["end"][runs_on] += (limit - tasks["limit"])[runs_on]
    tasks["limit"], tasks["final"][runs_on] = limit, own[runs_on]
    # The kernel gives a task the length and outcome of its `final`, and drops the tries between.
    linked = is_open & (tries.retry >= 0) & np.isin(tries.final, tries.final[finishes])
    tasks["retry"][linked] = tries.retry[linked]
    tasks["final"][finishes], tasks["end_cause"][finishes] = tries.final[finishes], k.BY_ITSELF
    requests["source"][finishes], requests["is_extended"] = tries.final[finishes], extended


def _resize(
    workload: Workload, tasks: Records, requests: Records, shares: Resources, is_open: Flags
) -> None:
    """Shrink the tasks whose measured use can show what that does to them."""
    own, measured = np.arange(len(tasks)), use.use_of(workload)
    # The length of an interrupted run's work is that of its retry, so neither may change alone.
    is_redone = tasks["final"] != own
    is_open = is_open & ~is_redone & ~np.isin(own, tasks["final"][is_redone])
    is_open &= workload.by_model | ~measured.is_metered
    shares = Resources(
        *(
            np.where(is_open & (asked > 0) & ~np.isnan(used), share.clip(max=1), 1.0)
            for share, asked, used in zip(shares, measured.asked, measured.used, strict=True)
        )
    )
    lasted = tasks["end"] - tasks["start"]
    run_time, outcome = _harm(workload, shares)
    passes_limit = (run_time > 1) & (lasted * run_time > tasks["limit"])
    outcome[(outcome < 0) & passes_limit] = _TIMED_OUT
    # The log does not say when a job would have failed, so it fails as late as it could. It keeps
    # its old size meanwhile, and is run again at once.
    fails = outcome >= 0
    lost = np.where(outcome == _TIMED_OUT, tasks["limit"], lasted) * fails
    run_time[fails] = 1
    tasks["end"] += lost + np.round(lasted * (run_time - 1)).astype(np.int64)
    requests["is_resized"] = np.min(shares, axis=0) < 1
    requests["run_time"], requests["lost_outcome"] = run_time, outcome
    requests["lost_share"] = lost / (lost + lasted).clip(1)
    for share, name, size, part in zip(shares, *_FIELDS, strict=True):
        requests[name] = np.where(fails, 1, share)
        for field in (part, f"total_{part}", f"{size}_size", f"asked_{size}_size"):
            tasks[field] *= requests[name]
    smaller = requests["is_resized"] & ~fails
    for prefix in ("", "asked_"):
        largest = np.max([tasks[f"{prefix}{size}_size"] for size in _FIELDS[1]], axis=0)
        tasks[f"{prefix}size"][smaller] = np.minimum(largest, tasks[f"{prefix}size"])[smaller]
    _note_curve_gains(workload, tasks, requests, np.flatnonzero(smaller))


def _harm(workload: Workload, shares: Resources) -> tuple[Floats, Ints]:
    """Return how many times as long each task now takes, and how it fails, or NONE."""
    sizes, used = use.sizes(workload), use.most_on_a_node(workload)
    cpus, memory_gb, gpus = (a * share for a, share in zip(sizes.asked, shares, strict=True))
    # A job that asks for no memory has the share of its node's that goes with its CPUs.
    goes_with_cpus = np.isnan(memory_gb) & (shares.cpus < 1)
    memory_gb = np.where(goes_with_cpus, sizes.node.memory_gb * cpus / sizes.node.cpus, memory_gb)
    has_less_memory = goes_with_cpus | (shares.memory_gb < 1)
    lacks_memory = has_less_memory & (used.memory_gb > memory_gb * (1 + _ROUNDING))
    lacks_all = ((gpus == 0) & (used.gpus > 0)) | (cpus == 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        run_time = np.fmax(np.fmax(used.cpus / cpus, used.gpus / gpus), 1)
    run_time[lacks_all | (run_time < 1 + _ROUNDING)] = 1
    return run_time, np.select([lacks_all, lacks_memory], [k.FAILED, k.OUT_OF_MEMORY], k.NONE)


def _note_curve_gains(workload: Workload, tasks: Records, requests: Records, rows: Ints) -> None:
    """Note what these tasks gain only because a curve prices the same work lower at another load.

    Work `u` on `n` nodes or GPUs draws `n * (curve(u / n) - curve(0))` above idle. On a straight
    line that does not depend on `n`, and the energy does not depend on the speed.
    """
    measured, old = use.use_of(workload), workload.tasks
    kinds = list(dict.fromkeys(node.kind for node in workload.members))
    kind_of = np.array([kinds.index(node.kind) for node in workload.members])[measured.node[rows]]
    for place in np.unique(kind_of):
        kind, own = kinds[place], rows[kind_of == place]
        run_time, width = requests["run_time"][own], old["width"][own]
        assumed = old["cpu_size"][own] * workload.settings.config.assumed_cpu_load
        busy = measured.used.cpus[own] / kind.cpus
        busy, gpus = np.where(np.isnan(busy), assumed, busy), np.nan_to_num(measured.used.gpus[own])
        held_gpus = old["total_gpus"][own], tasks["total_gpus"][own]
        gpu_w = _gain_w(kind.gpu_watts, gpus, *held_gpus, run_time) if kind.gpus else 0
        alone_w = _gain_w(kind.watts, busy, width, width, run_time)
        packed_w = _gain_w(kind.watts, busy, old["size"][own], tasks["size"][own], run_time)
        requests["curve_gain_w"][own] = gpu_w + alone_w
        requests["packed_gain_w"][own] = gpu_w + np.maximum(alone_w, packed_w)


def _gain_w(
    curve_w: tuple[float, ...], work: Floats, before: Floats, after: Floats, run_time: Floats
) -> Floats:
    def above_idle_w(load: Floats, count: Floats) -> Floats:
        return count * (watts_at(curve_w, load / np.maximum(count, _ROUNDING)) - curve_w[0])

    gain_w = above_idle_w(work, before) / run_time - above_idle_w(work / run_time, after)
    return np.where(gain_w > 1e-3, gain_w, 0.0)
