"""Finds the limits on running jobs, CPUs and GPUs, and the capacity in use, that a log shows.

A limit is evident where jobs waited although there was room, and each started just as another of
the same user or queue ended, which brought that user or queue back up to the same ceiling.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.simulation.site_rules.evidence import Evidence, Levels
from wattback.simulation.site_rules.record import Limit, Resource
from wattback.simulation.site_rules.submitters import Submitters
from wattback.simulation.workload import Workload

# These thresholds are our judgement.
_MIN_SUPPORT = 20  # starts at the ceiling, for a limit of one user or queue
_MIN_SHARED_SUPPORT, _MIN_SHARING_USERS = 5, 3  # starts of each, and users, for a limit on all
_MIN_EXPLAINED_SHARE = 0.25  # of the unexplained waits of that user, queue or zone
_BREACH_WEIGHT = 4  # starts at a ceiling that one start above it outweighs
_EXEMPT_SHARE = 0.05  # of their starts: a user who is above a shared ceiling more often is exempt
_FULL_QUANTILE = 0.99
_MIN_UNUSED_SHARE = 0.05  # of a zone's CPUs: less may be only the gaps between jobs
_RESOURCES = (Resource.JOBS, Resource.CPUS, Resource.GPUS)
_ROUNDING = 0.01


class _Ceiling(NamedTuple):
    """A level that one group kept returning to. `support` is the starts at it, less breaches."""

    group: int
    resource: Resource
    most: float
    support: float


@dataclass(frozen=True, eq=False)
class _Grouping:
    """One way to group submitters, and how full each job's group was once the job had started.

    `released` are the jobs that had waited with room, and started as one of their group ended.
    """

    of_submitter: Ints  # below 0 for a submitter in no group
    of_job: Ints
    released: Flags
    amounts: dict[Resource, Floats]
    levels: dict[Resource, Floats]

    def at_ceiling(self, resource: Resource, most: float) -> Flags:
        """Return which jobs left their group too full for another like them."""
        return np.asarray(self.levels[resource] + self.amounts[resource] > most + _ROUNDING)


def _grouping(evidence: Evidence, of_submitter: Ints) -> _Grouping:
    group = of_submitter[evidence.submitter]
    last_end_s = evidence.last_end_s(group)
    released = evidence.followed(last_end_s) & evidence.had_room(last_end_s - 1) & (group >= 0)
    amounts = {resource: evidence.amounts(resource) for resource in _RESOURCES}
    amounts = {r: amount for r, amount in amounts.items() if amount[released].any()}
    levels = {}
    for resource, amount in amounts.items():
        running = Levels(group, evidence.start_s, evidence.end_s, amount)
        levels[resource] = np.maximum(amount, running.at(group, evidence.start_s))
    return _Grouping(of_submitter, group, released, amounts, levels)


def _ceilings(grouping: _Grouping, unexplained: Flags) -> Iterator[_Ceiling]:
    """Yield the best ceiling of each group and resource, if it has any support."""
    released = grouping.released & unexplained
    order = np.argsort(grouping.of_job, kind="stable")
    in_order = grouping.of_job[order]
    groups, counts = np.unique(grouping.of_job[released], return_counts=True)
    for group in groups[counts >= _MIN_SHARED_SUPPORT].tolist():
        jobs = order[slice(*np.searchsorted(in_order, [group, group + 1]))]
        for resource, all_levels in grouping.levels.items():
            level, amount = all_levels[jobs], grouping.amounts[resource][jobs]
            shown = released[jobs] & (amount > 0)
            if not shown.any():
                continue
            tried = np.unique(level[shown])
            above = tried + _ROUNDING
            at_it = _count_below(level[shown], above) - _count_below((level + amount)[shown], above)
            breaches = (amount > 0).sum() - _count_below(level[amount > 0], above)
            support = at_it - _BREACH_WEIGHT * breaches
            if support.max() >= _MIN_SHARED_SUPPORT:
                yield _Ceiling(group, resource, float(tried[support.argmax()]), support.max())


def _count_below(values: Floats, bounds: Floats) -> Ints:
    return np.searchsorted(np.sort(values), bounds)


def find_limits(
    evidence: Evidence, submitters: Submitters, given: tuple[Limit, ...]
) -> tuple[tuple[Limit, ...], Flags]:
    """Return the given limits and the evident ones, and which jobs' waits none of them explains.

    A limit that is given for a resource stands in place of any that the log suggests for it.
    """
    limits, unexplained = list(given), evidence.waited & ~_stopped_by(evidence, given)

    def keep(limit: Limit, grouping: _Grouping) -> None:
        stated = [each.submitters for each in given if each.resource is limit.resource]
        rest = np.setdiff1d(limit.submitters, np.concatenate([limit.submitters[:0], *stated]))
        if len(rest):
            limits.append(replace(limit, submitters=rest))
            at_ceiling = grouping.at_ceiling(limit.resource, limit.most)
            unexplained[np.isin(evidence.submitter, rest) & at_ceiling] = False

    user, queue = submitters.user, submitters.queue
    scopes: list[tuple[Flags, str | None]] = [(user >= 0, None)]
    queue_names = submitters.names["queue"].to_pylist()
    waited_in = np.bincount(queue[evidence.submitter[evidence.waited]] + 1)[1:]
    has_queues = len(np.unique(queue[evidence.submitter])) > 1
    if has_queues:
        for each in np.flatnonzero(waited_in >= _MIN_SUPPORT):
            scopes.append(((user >= 0) & (queue == each), queue_names[(queue == each).argmax()]))
    by_user = [(_grouping(evidence, np.where(scope, user, -1)), name) for scope, name in scopes]
    for grouping, name in by_user:
        for _ in _RESOURCES:
            if not (limit := _shared_limit(grouping, unexplained)):
                break
            keep(replace(limit, queue=name), grouping)
    if has_queues:
        by_queue = _grouping(evidence, queue)
        for limit in _own_limits(by_queue, unexplained.copy()):
            keep(replace(limit, queue=queue_names[limit.submitters[0]]), by_queue)
    for grouping, name in by_user:
        for limit in _own_limits(grouping, unexplained.copy()):
            keep(replace(limit, per_user=True, queue=name), grouping)
    return tuple(limits), unexplained


def _shared_limit(by_user: _Grouping, unexplained: Flags) -> Limit | None:
    """Return the ceiling that most users share, as a limit on all but those who often exceed it."""
    votes = Counter((each.resource, each.most) for each in _ceilings(by_user, unexplained))
    jobs = by_user.of_job >= 0
    starts = np.bincount(by_user.of_job[jobs])
    for (resource, most), sharing in sorted(votes.items(), key=lambda vote: (-vote[1], vote[0])):
        breaches = np.bincount(
            by_user.of_job[jobs], by_user.levels[resource][jobs] > most + _ROUNDING
        )
        exempt = np.flatnonzero(breaches > _EXEMPT_SHARE * starts)
        if sharing >= max(_MIN_SHARING_USERS, 2 * len(exempt)):
            bound = (by_user.of_submitter >= 0) & ~np.isin(by_user.of_submitter, exempt)
            return Limit(resource, most, np.flatnonzero(bound), per_user=True)
    return None


def _own_limits(grouping: _Grouping, unexplained: Flags) -> Iterator[Limit]:
    """Yield the best supported limit of each group, if it explains enough of the group's waits."""
    waits = Counter(grouping.of_job[unexplained].tolist())
    best: dict[int, _Ceiling] = {}
    for ceiling in _ceilings(grouping, unexplained):
        if ceiling.group not in best or ceiling.support > best[ceiling.group].support:
            best[ceiling.group] = ceiling
    for group, resource, most, support in best.values():
        if support >= max(_MIN_SUPPORT, _MIN_EXPLAINED_SHARE * waits[group]):
            yield Limit(resource, most, np.flatnonzero(grouping.of_submitter == group))


def _stopped_by(evidence: Evidence, limits: tuple[Limit, ...]) -> Flags:
    """Return which jobs left one of these limits too full for another like them.

    Each limit is for all of its submitters together, as given ones are.
    """
    stopped = np.zeros(len(evidence.tasks), bool)
    amounts = {resource: evidence.amounts(resource) for resource in Resource}
    order = np.argsort(evidence.submitter, kind="stable")
    in_order = evidence.submitter[order]
    for limit in limits:
        ends = zip(
            *np.searchsorted(in_order, [limit.submitters, limit.submitters + 1]), strict=True
        )
        jobs = np.concatenate([order[first:stop] for first, stop in ends])
        amount, start_s, group = amounts[limit.resource][jobs], evidence.start_s[jobs], 0 * jobs
        level = Levels(group, start_s, evidence.end_s[jobs], amount).at(group, start_s)
        stopped[jobs] |= level + amount > limit.most + _ROUNDING
    return stopped


def unused_cpus(workload: Workload, evidence: Evidence, unexplained: Flags) -> tuple[float, ...]:
    """Return the CPUs of each zone that stayed free even while jobs queued for room.

    Jobs queue for room where they start as others end, and fill the zone to near its usual peak.
    """
    zone, start_s, cpus = evidence.zone, evidence.start_s, evidence.amounts(Resource.CPUS)
    total = np.bincount(workload.nodes["zone"], workload.nodes["cpus"])
    taken = Levels(zone, start_s, evidence.end_s, cpus).at(zone, start_s)
    free = total[zone] - taken - evidence.cpus_out_of_service.at(zone, start_s)
    queued = evidence.followed(evidence.last_end_s(zone)) & unexplained
    # Whatever is kept free, the largest job must still fit on the nodes that never go for good.
    outages, tasks = workload.outages.spells, workload.tasks[~workload.tasks["never_started"]]
    gone = workload.nodes[np.unique(outages.node[np.isinf(outages.end)])]
    lasting = total - np.bincount(gone["zone"], gone["cpus"], len(total))
    zone_of_task = workload.families["zone"][tasks["family"]]
    unused = np.zeros(len(total))
    for z in np.flatnonzero(np.bincount(zone[queued]) >= _MIN_SUPPORT):
        here = zone == z
        least = np.quantile(free[here & evidence.inside], 1 - _FULL_QUANTILE, method="lower")
        margin = _MIN_UNUSED_SHARE * total[z]
        support = (queued & here & (free - cpus < least + margin)).sum()
        enough = max(_MIN_SUPPORT, _MIN_EXPLAINED_SHARE * (unexplained & here).sum())
        if least >= margin and support >= enough:
            largest = tasks["total_cpus"][zone_of_task == z].max()
            unused[z] = max(0.0, min(least, lasting[z] - largest))
    return tuple(unused.tolist()) if unused.any() else ()
