"""Turns a site's rules into the kernel's arrays."""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.units import DAY_US
from wattback.simulation import mapped
from wattback.simulation.kernel import records as k
from wattback.simulation.site_rules.record import Order, SiteRules
from wattback.simulation.site_rules.submitters import Submitters
from wattback.simulation.sorting import by_group, numbered
from wattback.simulation.workload import Workload

HALF_LIFE_US = 7 * DAY_US  # Slurm's default PriorityDecayHalfLife
_MIN_OWN_JOBS = 20  # a user with fewer earlier jobs draws holds from everybody's


class QueueTables(NamedTuple):
    """The fields of a `Sim` that decide whose turn it is."""

    ranked: Records
    lanes: Records
    cursors: Records
    quotas: Records
    lane_quotas: Records
    shares: Records
    closures: Records


def holds_us(workload: Workload) -> Ints:
    """Return how long each task is held after its submission.

    That is until its logged eligible time. If the site has holds that its log does not record, it
    is then as long again as one of its user's earlier jobs was, which is drawn at random.
    """
    tasks, holds = workload.tasks, workload.site_rules.holds
    if holds is None:
        return np.asarray(tasks["hold"])
    user = workload.submitters.user[workload.submitters.of_task]
    first = np.searchsorted(holds.user, user)
    count = np.searchsorted(holds.user, user, "right") - first
    has_own = count >= _MIN_OWN_JOBS
    first, count = np.where(has_own, first, 0), np.where(has_own, count, len(holds.user))
    chance = np.random.default_rng(0).random(len(tasks))[tasks["number"]]
    return np.asarray(tasks["hold"] + holds.held_us[first + (chance * count).astype(np.int64)])


def sort_keys(tasks: Records, eligible: Ints, order: Order) -> tuple[Ints | Floats, ...]:
    """Return the keys that put tasks in this order of service, the weightiest last."""
    if order is Order.PRIORITY:
        return eligible, -tasks["priority"]
    if order is Order.SMALLEST:
        return eligible, tasks["size"]
    if order is Order.LARGEST:
        return eligible, -tasks["size"]
    return (eligible,)  # the kernel itself applies fair share


def lay_out(
    in_turn: Ints, zone: Ints, submitters: Submitters, rules: SiteRules
) -> tuple[dict[str, Records], QueueTables]:
    """Return each task's `turn`, `lane` and `rank`, and the arrays that those refer to.

    `in_turn` are the tasks in their order of service. A zone has one lane for each submitter, or
    only one in all if no rule tells them apart.
    """
    by_share = rules.order is Order.FAIR_SHARE
    lane_keys = zone.astype(np.int64) * len(submitters)
    if by_share or rules.limits:
        lane_keys += submitters.of_task
    turn, lane, rank = np.empty((3, len(zone)), np.int32)
    lane_keys, lane[:] = numbered(lane_keys)
    ranked = in_turn[by_group(lane[in_turn])]
    turn[in_turn] = rank[ranked] = np.arange(len(zone))

    submitter = lane_keys % len(submitters)
    quotas, owners, lane_quotas = _quotas(submitters, rules)
    lanes = np.zeros(len(lane_keys), k.LANE)
    lanes["stop"] = np.bincount(lane).cumsum()
    lanes["first_quota"] = np.searchsorted(owners, submitter)
    lanes["stop_quota"] = np.searchsorted(owners, submitter, "right")
    lanes["share"] = submitters.user[submitter] + 1 if by_share else k.NONE
    return {"turn": turn, "lane": lane, "rank": rank}, QueueTables(
        ranked=mapped.moved(ranked.astype(np.int32)),
        lanes=lanes,
        cursors=np.zeros(len(lanes), k.CURSOR),
        quotas=quotas,
        lane_quotas=lane_quotas,
        shares=np.zeros(submitters.user.max() + 2, k.SHARE),
        closures=_closures(rules),
    )


def _quotas(submitters: Submitters, rules: SiteRules) -> tuple[Records, Ints, Ints]:
    """Return the quotas, and the pairs of a submitter and one of its quotas, by submitter."""
    quotas: list[tuple[float, float, int, bool]] = []
    owners, rows = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for limit in rules.limits:
        users = submitters.user[limit.submitters]
        apart, row = np.unique(users if limit.per_user else 0 * users, return_inverse=True)
        owners.append(limit.submitters)
        rows.append(len(quotas) + row)
        quotas += [(limit.most, 0.0, limit.resource, False)] * len(apart)
    owner, row = np.concatenate(owners), np.concatenate(rows)
    order = np.argsort(owner, kind="stable")
    return np.array(quotas, k.QUOTA), owner[order], row[order]


def _closures(rules: SiteRules) -> Records:
    closures = [(start - rules.notice_us, start, end) for start, end in rules.maintenance]
    return np.array([*closures, (4 * k.NEVER,) * 3], k.CLOSURE)
