"""When each task is due, its turn in the queue, and the events that are known beforehand.

These take sorting to work out, and are the same for most runs of one workload.
"""

from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.units import SECOND_US
from wattback.history.schema import OUTAGE_KINDS
from wattback.simulation import mapped
from wattback.simulation.end_causes import last_retry
from wattback.simulation.kernel import records as k
from wattback.simulation.scenario import Scenario
from wattback.simulation.site_rules import tables
from wattback.simulation.site_rules.record import SiteRules
from wattback.simulation.workload import Workload

POWER_KINDS = OUTAGE_KINDS[:3]
MAX_PERTURBATION_US = 60 * SECOND_US
_MAX_KEPT_TASKS = 1_200_000  # in all the layouts that a workload keeps, at about 60 bytes each
_MIN_KEPT = 3  # layouts; those of a large workload are in files
_Columns = dict[str, Records]


@dataclass(frozen=True, eq=False)
class Layout:
    """The part of a run's first state that no policy's settings change. Runs only read it."""

    columns: _Columns  # the fields of TASK that are neither 0 nor as in the log
    queue: tables.QueueTables
    zone_tasks: Ints  # how many tasks each zone has
    script: Records  # SCRIPTED
    numbered: Records  # the task of each number
    max_width: int  # of the tasks that are replayed
    log_preempts: bool


def skipped(workload: Workload, scenario: Scenario) -> Flags:
    """Return which tasks are left out: they fit no node, and cannot keep their logged ones."""
    placed = scenario.reschedule | (workload.column("first_logged") < 0)
    return np.asarray(workload.unfit & ~workload.column("never_started") & placed)


def layout_for(workload: Workload, scenario: Scenario) -> Layout:
    """Return a scenario's layout. A workload keeps the first few."""
    has_power_outages = (workload.outages.kind < len(POWER_KINDS)).any()
    key = (
        scenario.reschedule,
        scenario.reschedule and scenario.perturbation,
        _shows_never_started(scenario) and bool(workload.column("never_started").any()),
        scenario.switches_power and bool(has_power_outages),
    )
    kept: dict[object, Layout] = workload.layouts
    layout = kept.get(key) or _laid_out(workload, scenario)
    if len(kept) < max(_MIN_KEPT, _MAX_KEPT_TASKS // len(workload.tasks)):
        kept[key] = layout
    return layout


def _shows_never_started(scenario: Scenario) -> bool:
    """Return whether jobs that never started are put in the queue, for a policy to see."""
    return bool(scenario.deciding) and not scenario.reschedule


def _laid_out(workload: Workload, scenario: Scenario) -> Layout:
    tasks = workload.tasks
    site_rules = workload.site_rules if scenario.reschedule else SiteRules()
    columns = {"submitted": tasks["submit"], "due": tasks["start"]}
    order: tuple[Ints | Floats, ...] = (tasks["start"],)
    if scenario.reschedule:
        columns["submitted"] = tasks["submit"] + _perturbations_us(tasks, scenario.perturbation)
        columns["hold"] = tables.holds_us(workload)
        eligible = columns["submitted"] + columns["hold"]
        columns["due"] = _due(workload, eligible)
        order = tables.sort_keys(tasks, eligible, site_rules.order)
    left_out = skipped(workload, scenario)
    if not _shows_never_started(scenario):
        left_out |= tasks["never_started"]
    if left_out.any():
        columns |= _unlinked(tasks, left_out)
    preempted = tasks["end_cause"] == k.BY_PREEMPTION
    if preempted.any():
        is_low = tasks["priority"] <= tasks["priority"][preempted].max()
        columns["preemptible"] = is_low & np.isin(tasks["queue"], tasks["queue"][preempted])

    zone = workload.families["zone"][tasks["family"]]
    places, queue = tables.lay_out(np.lexsort(order), zone, workload.submitters, site_rules)
    numbered = np.empty(len(tasks), np.int32)
    numbered[tasks["number"]] = np.arange(len(tasks))
    first = numbered[~left_out[numbered]]
    retry = columns.get("retry", tasks["retry"])
    follows = np.zeros(len(tasks), bool)
    follows[retry[retry >= 0]] = True
    first = first[~follows[first]]
    script = _script(workload, scenario, _events(columns["submitted"][first], k.SUBMIT, first))
    # Some columns are only views of the tasks.
    own = {n: mapped.moved(c) for n, c in (columns | places).items() if c.flags.c_contiguous}
    return Layout(
        columns=columns | own,
        queue=queue,
        zone_tasks=np.bincount(zone, minlength=workload.nodes["zone"].max() + 1),
        script=mapped.moved(script),
        numbered=mapped.moved(numbered),
        max_width=int(tasks["width"][~left_out].max(initial=0)),
        log_preempts=bool(preempted.any()),
    )


def _perturbations_us(tasks: Records, seed: int) -> Ints:
    """Return a small random delay for each task, or none if the seed is 0.

    They are drawn in the order of submission, so that later jobs do not change earlier ones'.
    """
    if not seed:
        return np.zeros(len(tasks), np.int64)
    delays_us = np.random.default_rng(seed).random(len(tasks)) * MAX_PERTURBATION_US
    return np.asarray(delays_us.astype(np.int64)[tasks["number"]])


def _due(workload: Workload, eligible: Ints) -> Ints:
    """Return when each task is first offered to our scheduler.

    Before the covered time, the cluster was busy with jobs that the log does not have. So what
    started then keeps its logged start, and all else waits for the covered time.
    """
    start, covered = workload.tasks["start"], workload.covered
    opening = start[~workload.tasks["never_started"]].min()
    if covered:
        opening = max(opening, covered[0][0] - workload.origin_us)
    return np.where(start < opening, start, np.maximum(eligible, opening))


def _unlinked(tasks: Records, left_out: Flags) -> _Columns:
    """Return the chains of retries cut at the tasks that are left out, so the rest stand alone."""
    links = np.empty(len(tasks), [("retry", np.int32)])
    links["retry"] = np.where(left_out | left_out[tasks["retry"]], k.NONE, tasks["retry"])
    last, own = last_retry(links), np.arange(len(tasks), dtype=np.int32)
    final = np.where(last == last[tasks["final"]], tasks["final"], own)
    return {"retry": links["retry"], "final": final}


def _script(workload: Workload, scenario: Scenario, submissions: Records) -> Records:
    """Return the events that are known beforehand: first attempts' submissions, and outages."""
    kind = workload.outages.kind
    kept = (kind >= len(POWER_KINDS)) | (not scenario.switches_power)
    spells, kind = workload.outages.spells[kept], kind[kept]
    cause = np.select(
        [kind == OUTAGE_KINDS.index("failure"), kind == len(OUTAGE_KINDS)],
        [k.FAILURE, k.ABSENT],
        k.PLANNED,
    )
    ends = np.isfinite(spells.end) & (spells.end > spells.start)
    inferred_failures, crashes = workload.inferred_failures, workload.node_caused_crashes
    script = np.concatenate(
        [
            submissions,
            _events(spells.start, k.DOWN, spells.node, cause, spells.end <= spells.start),
            _events(spells.end[ends], k.BACK, spells.node[ends]),
            _events(inferred_failures.start, k.DOWN, inferred_failures.node, k.FAILURE, True),
            _events(crashes.start, k.DOWN, crashes.node, k.NODE_CAUSED_CRASH, True),
            _events(np.array([2 * k.NEVER]), k.END, np.zeros(1, np.int64)),
        ]
    )
    return script[np.argsort(script["key"], kind="stable")]


def _events(
    times: Floats | Ints, event: int, subjects: Records, cause: object = 0, instant: object = False
) -> Records:
    events = np.zeros(len(times), k.SCRIPTED)
    events["key"] = times.astype(np.int64) * k.EVENTS + event
    events["subject"], events["cause"], events["instant"] = subjects, cause, instant
    return events
