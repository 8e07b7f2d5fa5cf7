"""Says a site's rules in plain words. No user is named, since a report may be shared."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from wattback.core.text import counted, listed
from wattback.core.units import HOUR_US, from_us
from wattback.simulation.site_rules.record import Backfill, Limit, Order, Resource
from wattback.simulation.workload import Workload

_ORDERS = {
    Order.PRIORITY: "by priority, then by submission",
    Order.SUBMISSION: "in the order of submission",
    Order.FAIR_SHARE: "by fair share (the user with the least recent use first)",
    Order.SMALLEST: "by size, the smallest first",
    Order.LARGEST: "by size, the largest first",
}
_BACKFILLS = {
    Backfill.EASY: "with EASY backfill on their time limits",
    Backfill.FIRST_FIT: "and any job that fits may pass one that does not",
    Backfill.NONE: "with no backfill",
}
_NOUNS = {Resource.JOBS: "running job", Resource.CPUS: "CPU", Resource.GPUS: "GPU"}
_SHOWN = 5


def assumptions(workload: Workload) -> Iterator[str]:
    """Yield how a rescheduled replay of this workload starts jobs."""
    rules = workload.site_rules
    yield f"Rescheduled, jobs start {_ORDERS[rules.order]}, {_BACKFILLS[rules.backfill]}."
    if rules.learnt_on:
        until = from_us(rules.learnt_on[1], workload.settings.tz)
        yield (
            f"The scheduler's rules were learnt from the log up to {until:%Y-%m-%d}. They imitate "
            "its waits, and may not be the site's settings."
        )
    if given := sum(limit.given for limit in rules.limits):
        yield f"Jobs keep to {counted(given, 'limit')} from sacctmgr."
    if learnt := list(_learnt_limits(workload)):
        more = [counted(len(learnt) - _SHOWN, "other limit")] if len(learnt) > _SHOWN else []
        yield f"Jobs keep to the ceilings that the log shows: {listed([*learnt[:_SHOWN], *more])}."
    if rules.unused_cpus:
        share = sum(rules.unused_cpus) / workload.nodes["cpus"].sum()
        yield f"{share:.0%} of the cluster stays free even while jobs wait, as it did in the log."
    if rules.maintenance:
        drain = ""
        if rules.notice_us:
            drain = (
                f" For {rules.notice_us / HOUR_US:,.1f} hours before, no job starts whose time "
                "limit would reach into one."
            )
        yield (
            f"No job starts in {counted(len(rules.maintenance), 'period')} of maintenance, in "
            f"which the whole machine stood empty while jobs waited.{drain}"
        )
    if (workload.tasks["hold"] > 0).any():
        yield "No job starts before its logged eligible time."
    if rules.holds:
        yield (
            f"{(rules.holds.held_us > 0).mean():.1%} of the earlier jobs waited although there was "
            "room, perhaps for other jobs or for reservations. Such holds are drawn at random for "
            "each user's jobs, and are the same in the baseline and the scenario."
        )
    else:
        yield "Dependencies and reservations that the log does not record are left out."


def _learnt_limits(workload: Workload) -> Iterator[str]:
    """Yield a phrase for each learnt limit. Equal limits of single users are said once."""
    submitters = workload.submitters
    users: dict[tuple[str, str | None], set[int]] = defaultdict(set)
    for limit in workload.site_rules.limits:
        if limit.given:
            continue
        if limit.per_user:
            users[_amount(limit), limit.queue] |= set(submitters.user[limit.submitters].tolist())
        else:
            yield f"{_amount(limit)} in the queue '{limit.queue}'"
    everybody = len(np.unique(submitters.user[submitters.user >= 0]))
    for (amount, queue), bound in users.items():
        who = f"each of {len(bound):,} users" if len(bound) > 1 else "one user"
        who = "each user" if len(bound) == everybody > 1 else who
        yield f"{amount} for {who}" + (f" in the queue '{queue}'" if queue else "")


def _amount(limit: Limit) -> str:
    noun = _NOUNS[limit.resource]
    return counted(limit.most, noun) if limit.most.is_integer() else f"{limit.most:,.2f} {noun}s"
