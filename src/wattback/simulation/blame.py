"""Links each attempt to its retry, and says whether its end stays with the job or the node.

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

_UNFINISHED = [OUTCOMES.index("running"), OUTCOMES.index("unknown")]
_GRACE_US = 300 * SECOND_US  # by which a run may outlast its limit


def job_eaters(queries: Queries, members: Sequence[Node], failed: Spells, origin_us: int) -> Flags:
    """The suspects of `wattback nodes`. They are what is true in a replay; no policy is told."""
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
    eaters: Flags | None,
) -> tuple[Spells, Spells]:
    """Set `after`, `blame` and `final`. Returns the failures and bites that only the jobs show.

    `saved` are the attempts for which the log records work saved by checkpoints.
    """
    _link_ids(tasks, chain)
    # Only the last part of a resized run ends as the log says.
    outcome = np.where(_goes_on(tasks), k.COMPLETED, tasks["outcome"])
    named = tasks["seat"] >= 0
    owner = np.repeat(np.arange(len(tasks)), tasks["width"] * named)
    node = logged["node"].astype(np.int64)
    lost = (outcome == k.NODE_FAILURE) & ~tasks["never_started"]
    explained = np.zeros(len(tasks), bool)
    seats = np.flatnonzero(lost[owner])
    explained[owner[seats][_failed_during(failed, node[seats], tasks[owner[seats]])]] = True
    alone = lost & ~explained & named & (tasks["width"] == 1)
    if eaters is not None:
        logged["bites"] = eaters[node] & (outcome == k.FAILED)[owner]
    bitten = np.bincount(owner, logged["bites"], len(tasks)) > 0
    causes = {
        k.NODE: explained | alone,
        k.CHANCE: lost,
        k.BAD_NODE: bitten,
        k.SITE: outcome == k.PREEMPTED,
        k.LIMIT: outcome == OUTCOMES.index("timed_out"),
    }
    tasks["blame"] = np.select(list(causes.values()), list(causes), k.OWN)
    _link_loops(tasks)
    _find_finals(tasks, saved)
    tasks["blame"][alone & (tasks["final"] == np.arange(len(tasks)))] = k.CHANCE

    def instants(seats: Flags) -> Spells:
        ends = tasks["end"][owner[seats]].astype(float)
        return Spells(node[seats], ends, ends).merged()

    # A fault stays with the node or with the job, never with both.
    spared = (tasks["final"] != np.arange(len(tasks)))[owner]
    return instants(alone[owner] & spared), instants(logged["bites"] & spared)


def _failed_during(failed: Spells, node: Ints, runs: Records) -> Flags:
    """Whether each node began a failure during each run."""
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
    after, start, end = tasks["after"], tasks["start"], tasks["end"]
    after[:] = k.NONE
    order = np.lexsort((tasks["continued"], end, start, chain))
    a, b = order[:-1], order[1:]
    retried = (chain[a] == chain[b]) & (chain[a] >= 0) & (start[b] >= end[a])
    after[a[retried]] = b[retried]
    tasks["same_id"][b[retried]] = True
    tasks["submit"][tasks["continued"]] = start[tasks["continued"]]
    tasks["continued"] &= tasks["same_id"]
    lasted = (end - start)[order]
    tasks["earlier"][order] = _running_sum(lasted, ~tasks["continued"][order]) - lasted


def _running_sum(values: Ints, begins: Flags) -> Ints:
    """Return the cumulative sum of values, none negative, from zero again at each of `begins`."""
    total = np.cumsum(values)
    return np.asarray(total - np.maximum.accumulate(np.where(begins, total - values, 0)))


def _goes_on(tasks: Records) -> Flags:
    """Return which tasks are followed by another part of the same run."""
    return np.asarray((tasks["after"] >= 0) & tasks["continued"][tasks["after"]])


def restarts(tasks: Records) -> Ints:
    """Return each task's restart number under its id, which is 0 for the first run."""
    chain = last_retry(tasks, tasks["same_id"][tasks["after"]])
    order = np.lexsort((tasks["same_id"], tasks["end"], tasks["start"], chain))
    restarted = (tasks["same_id"] & ~tasks["continued"]).astype(np.int64)
    found = np.zeros(len(tasks), np.int64)
    found[order] = _running_sum(restarted[order], ~tasks["same_id"][order])
    return found


def _link_loops(tasks: Records) -> None:
    """Link a crashed job to its resubmission, as the audit's loops do."""
    after, start, end, follows = tasks["after"], tasks["start"], tasks["end"], tasks["same_id"]
    known = np.flatnonzero((tasks["name"] >= 0) & ~tasks["never_started"])
    order = known[np.lexsort((start[known], tasks["name"][known], tasks["user"][known]))]
    a, b = order[:-1], order[1:]
    crashed = np.isin(tasks["outcome"], (k.FAILED, k.OUT_OF_MEMORY))
    gap = tasks["submit"][b] - end[a]
    again = (tasks["user"][a] == tasks["user"][b]) & (tasks["name"][a] == tasks["name"][b])
    again &= crashed[a] & (after[a] < 0) & ~follows[b] & (start[b] >= end[a])
    again &= (gap >= -SECOND_US) & (gap <= DAY_US)
    # A policy learns of a loop only once that many of its crashes have happened.
    tasks["repeat"][b] = _running_sum(again.astype(np.int64), ~again) >= LOOP_FAILURES
    streak = np.cumsum(~again)
    crashes = np.bincount(streak, again & crashed[b])[streak] + 1 if len(a) else streak
    again &= (crashes >= LOOP_FAILURES) | (tasks["blame"][a] == k.BAD_NODE)
    after[a[again]] = b[again]
    earlier = np.flatnonzero(after >= 0)
    tasks["submit"][after[earlier]] = np.maximum(tasks["submit"][after[earlier]], end[earlier])


def last_retry(tasks: Records, goes_on: Flags | bool = True) -> Ints:
    """Where each task's chain of retries ends, or first reaches one that `goes_on` is false for."""
    last = np.where(goes_on & (tasks["after"] >= 0), tasks["after"], np.arange(len(tasks)))
    while (last[last] != last).any():
        last = last[last]
    return last


def _find_finals(tasks: Records, saved: Flags) -> None:
    """The first later attempt that ended by itself, if it evidently began again from nothing."""
    own, lasted = np.arange(len(tasks)), tasks["end"] - tasks["start"]
    final = last_retry(tasks, tasks["blame"] != k.OWN)
    shows = (tasks["blame"][final] == k.OWN) & ~np.isin(tasks["outcome"][final], _UNFINISHED)
    shows &= lasted[final] >= lasted
    shows &= (lasted[final] - _GRACE_US <= tasks["limit"]) | (tasks["blame"] == k.LIMIT)
    in_parts = tasks["continued"] | _goes_on(tasks)
    in_parts = np.bincount(final, in_parts, len(tasks))[final] > 0
    shows &= ~in_parts & resuming.began_again(tasks, np.where(in_parts, own, final), saved)
    tasks["final"] = np.where(shows, final, own)
