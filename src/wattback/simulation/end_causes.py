"""Links each attempt to its retry, and finds whether the job or a node caused its end.

An interrupted run can be spared only if a later attempt shows how long its work really was.
"""

from collections.abc import Sequence

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.spells import Spells
from wattback.core.units import DAY_US, SECOND_US
from wattback.history.schema import OUTCOMES
from wattback.ledger.fleet import Node
from wattback.ledger.pricing import LOOP_FAILURES
from wattback.ledger.queries import Queries
from wattback.reliability import suspects
from wattback.reliability.record import in_incident
from wattback.simulation import resuming
from wattback.simulation.kernel import records as k
from wattback.simulation.sorting import by_group

_UNFINISHED = [OUTCOMES.index("running"), OUTCOMES.index("unknown")]
_SPARSE = 16  # numbers up to this many times their count can be counted in an array
_GRACE_US = 300 * SECOND_US  # by which a run may outlast its limit


def bad_nodes(queries: Queries, members: Sequence[Node], failed: Spells, origin_us: int) -> Flags:
    """Return which nodes `wattback nodes` suspects. A replay believes it, but tells no policy."""
    failed = failed[np.argsort(failed.start)]
    times = (failed.start + origin_us) / SECOND_US
    usual_per_s = len(times) / max(1.0, np.ptp(times)) if len(times) else 0.0
    incidents = times[in_incident(failed.node, times, usual_per_s)]
    return np.asarray(suspects.find(queries, tuple(n.name for n in members), incidents).suspect)


def assign(
    tasks: Records,
    logged: Records,
    chain: Floats,
    saved: Flags,
    failed: Spells,
    bad: Flags | None,
) -> tuple[Spells, Spells]:
    """Set each task's `retry`, `end_cause` and `final`.

    Returns the node failures, and the crashes caused by bad nodes, that only the jobs show. `saved`
    marks the attempts for which the log records work saved by checkpoints.
    """
    _link_ids(tasks, chain)
    # Only the last part of a resized run ends as the log says.
    outcome = np.where(_goes_on(tasks), k.COMPLETED, tasks["outcome"])
    named = tasks["first_logged"] >= 0
    owner = np.repeat(np.arange(len(tasks)), tasks["width"] * named)
    node = logged["node"].astype(np.int64)
    lost = (outcome == k.NODE_FAILURE) & ~tasks["never_started"]
    explained = np.zeros(len(tasks), bool)
    rows = np.flatnonzero(lost[owner])
    explained[owner[rows][_failed_during(failed, node[rows], tasks[owner[rows]])]] = True
    alone = lost & ~explained & named & (tasks["width"] == 1)
    if bad is not None:
        logged["caused_crash"] = bad[node] & (outcome == k.FAILED)[owner]
    on_bad_node = np.bincount(owner, logged["caused_crash"], len(tasks)) > 0
    causes = {
        k.BY_NODE_FAILURE: explained | alone,
        k.BY_UNKNOWN_NODE: lost,
        k.BY_BAD_NODE: on_bad_node,
        k.BY_PREEMPTION: outcome == k.PREEMPTED,
        k.BY_TIME_LIMIT: outcome == OUTCOMES.index("timed_out"),
    }
    tasks["end_cause"] = np.select(list(causes.values()), list(causes), k.BY_ITSELF)
    _link_loops(tasks)
    _find_finals(tasks, saved)
    tasks["end_cause"][alone & (tasks["final"] == np.arange(len(tasks)))] = k.BY_UNKNOWN_NODE

    def instants(rows: Flags) -> Spells:
        ends = tasks["end"][owner[rows]].astype(float)
        return Spells(node[rows], ends, ends).merged()

    # A fault stays with the node or with the job, never with both.
    spared = (tasks["final"] != np.arange(len(tasks)))[owner]
    return instants(alone[owner] & spared), instants(logged["caused_crash"] & spared)


def _failed_during(failed: Spells, node: Ints, runs: Records) -> Flags:
    """Return whether each node began a failure during the matching run."""
    times = np.unique(np.concatenate([failed.start, runs["start"], runs["end"]]))

    def keys(nodes: Ints, at: Floats) -> Ints:
        return nodes * len(times) + np.searchsorted(times, at)

    starts = np.sort(keys(failed.node, failed.start))
    by_start, by_end = (
        np.searchsorted(starts, keys(node, runs[edge]), "right") for edge in ("start", "end")
    )
    return np.asarray(by_end > by_start)


def _link_ids(tasks: Records, chain: Floats) -> None:
    """Link the retries under one id, and the parts of one run."""
    retry, start, end = tasks["retry"], tasks["start"], tasks["end"]
    retry[:] = k.NONE
    order = _sharing(chain.astype(np.int64) + 1)
    order = order[np.lexsort((tasks["continued"][order], end[order], start[order], chain[order]))]
    a, b = order[:-1], order[1:]
    retried = (chain[a] == chain[b]) & (chain[a] >= 0) & (start[b] >= end[a])
    retry[a[retried]] = b[retried]
    tasks["same_id"][b[retried]] = True
    tasks["submit"][tasks["continued"]] = start[tasks["continued"]]
    tasks["continued"] &= tasks["same_id"]
    lasted = end[order] - start[order]
    tasks["earlier_run"][order] = _running_sum(lasted, ~tasks["continued"][order]) - lasted


def _sharing(group: Ints) -> Ints:
    """Return the rows that are not alone in their group. Most are, and need not be sorted."""
    if group.max() > _SPARSE * len(group):
        group = np.unique(group, return_inverse=True)[1]
    return np.flatnonzero(np.bincount(group)[group] > 1)


def _running_sum(values: Ints, begins: Flags) -> Ints:
    """Return the cumulative sum of values, none negative, from zero again at each of `begins`."""
    total = np.cumsum(values)
    return np.asarray(total - np.maximum.accumulate(np.where(begins, total - values, 0)))


def _goes_on(tasks: Records) -> Flags:
    """Return which tasks are followed by another part of the same run."""
    return np.asarray((tasks["retry"] >= 0) & tasks["continued"][tasks["retry"]])


def restarts(tasks: Records) -> Ints:
    """Return each task's restart number under its id, which is 0 for the first run."""
    chain = last_retry(tasks, tasks["same_id"][tasks["retry"]])
    order = _sharing(chain)
    keys = (tasks["same_id"], tasks["end"], tasks["start"], chain)
    order = order[np.lexsort([key[order] for key in keys])]
    restarted = (tasks["same_id"] & ~tasks["continued"]).astype(np.int64)
    found = np.zeros(len(tasks), np.int64)
    found[order] = _running_sum(restarted[order], ~tasks["same_id"][order])
    return found


def _link_loops(tasks: Records) -> None:
    """Link a crashed job to its resubmission, as the audit's loops do."""
    retry, start, end, follows = tasks["retry"], tasks["start"], tasks["end"], tasks["same_id"]
    known = np.flatnonzero((tasks["name"] >= 0) & ~tasks["never_started"])
    order = known[np.argsort(start[known], kind="stable")]
    for name in ("name", "user"):
        order = order[by_group(tasks[name][order] + 1)]
    crashed = np.isin(tasks["outcome"], (k.FAILED, k.OUT_OF_MEMORY))
    # Only a crashed job can be resubmitted. The job after it is kept, since it ends any streak.
    is_near = crashed[order]
    is_near[1:] |= crashed[order[:-1]]
    order = order[is_near]
    a, b = order[:-1], order[1:]
    gap = tasks["submit"][b] - end[a]
    again = (tasks["user"][a] == tasks["user"][b]) & (tasks["name"][a] == tasks["name"][b])
    again &= crashed[a] & (retry[a] < 0) & ~follows[b] & (start[b] >= end[a])
    again &= (gap >= -SECOND_US) & (gap <= DAY_US)
    # A policy learns of a loop only once that many of its crashes have happened.
    tasks["repeat"][b] = _running_sum(again.astype(np.int64), ~again) >= LOOP_FAILURES
    streak = np.cumsum(~again)
    crashes = np.bincount(streak, again & crashed[b])[streak] + 1 if len(a) else streak
    again &= (crashes >= LOOP_FAILURES) | (tasks["end_cause"][a] == k.BY_BAD_NODE)
    retry[a[again]] = b[again]
    earlier = np.flatnonzero(retry >= 0)
    tasks["submit"][retry[earlier]] = np.maximum(tasks["submit"][retry[earlier]], end[earlier])


def last_retry(tasks: Records, goes_on: Flags | bool = True) -> Ints:
    """Return the end of each task's chain of retries, or the first whose `goes_on` is false."""
    last = np.where(goes_on & (tasks["retry"] >= 0), tasks["retry"], np.arange(len(tasks)))
    while (last[last] != last).any():
        last = last[last]
    return last


def _find_finals(tasks: Records, saved: Flags) -> None:
    """Set `final` to the first later attempt that ended by itself, if that one did all the work."""
    own, lasted = np.arange(len(tasks)), tasks["end"] - tasks["start"]
    final = last_retry(tasks, tasks["end_cause"] != k.BY_ITSELF)
    shows_work = (tasks["end_cause"][final] == k.BY_ITSELF) & ~np.isin(
        tasks["outcome"][final], _UNFINISHED
    )
    shows_work &= lasted[final] >= lasted
    shows_work &= (lasted[final] - _GRACE_US <= tasks["limit"]) | (
        tasks["end_cause"] == k.BY_TIME_LIMIT
    )
    in_parts = tasks["continued"] | _goes_on(tasks)
    in_parts = np.bincount(final, in_parts, len(tasks))[final] > 0
    shows_work &= ~in_parts & resuming.began_again(tasks, np.where(in_parts, own, final), saved)
    tasks["final"] = np.where(shows_work, final, own)
