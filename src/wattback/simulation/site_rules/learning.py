"""Learns a site's rules from the earlier part of its log.

Limits, capacity and the notice of maintenance are read off the log. The order of service, the
backfill and whether to draw holds are chosen by a few trial replays of that part's last jobs.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from wattback.core import progress
from wattback.core.arrays import Flags
from wattback.core.errors import InputError
from wattback.core.units import DAY_US, SECOND_US
from wattback.history.history import Span
from wattback.simulation import closeness, mapped
from wattback.simulation.periods import split
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.site_rules import ceilings, given, maintenance
from wattback.simulation.site_rules.evidence import PROMPT_S, Evidence, gather
from wattback.simulation.site_rules.record import Backfill, Holds, Order, SiteRules
from wattback.simulation.workload import Workload

MAX_TRIAL_TASKS = 200_000
# These thresholds are our judgement.
_MIN_WAITED = 50  # jobs: fewer cannot show an order of service
_MIN_GAIN = 0.05  # in `closeness.distance`, for a rule to replace a plainer one
_MAX_OVERTAKING_SHARE = 0.05  # of the count of jobs that waited, at a site without backfill
_MIN_HELD_SHARE = 0.05  # of all waiting, for holds to be worth a rule
_MAX_HOLD_US = 7 * DAY_US


def for_rescheduling(workload: Workload) -> tuple[Workload, Span]:
    """Return the workload with the rules that its earlier part shows, and the later part."""
    try:
        earlier, later = split(workload)
    except InputError:  # it is too short to learn from
        window = workload.window
        return replace(workload, site_rules=_given_rules(workload)), (
            window.since_us,
            window.until_us,
        )
    return with_learnt_rules(workload, earlier), later


def _given_rules(workload: Workload) -> SiteRules:
    return given.rules_of(workload.slurm_limits, workload.submitters, workload.clusters)


def with_learnt_rules(workload: Workload, span: Span) -> Workload:
    """Return the workload with the rules that the span shows, beside the limits that were given.

    Of the time after the span, only the dates of maintenance and the jobs' requests are used.
    """
    progress.tell("Learning the site's rules")
    evidence, until = gather(workload, span), span[1] - workload.origin_us
    closed = maintenance.find(workload)
    earlier = [each for each in closed if each[1] + maintenance.OPENING_US <= until]
    rules = replace(_given_rules(workload), learnt_on=span, maintenance=tuple(earlier))
    if evidence.waited.any():
        limits, unexplained = ceilings.find_limits(evidence, workload.submitters, rules.limits)
        rules = replace(
            rules,
            limits=limits,
            unused_cpus=ceilings.unused_cpus(workload, evidence, unexplained),
            notice_us=maintenance.notice_us(evidence, earlier),
        )
        if evidence.waited.sum() >= _MIN_WAITED:
            holds = _holds(workload, evidence, unexplained, rules)
            rules = _best_by_trials(workload, evidence, span, rules, holds)
    return replace(workload, site_rules=replace(rules, maintenance=closed))


def _holds(
    workload: Workload, evidence: Evidence, unexplained: Flags, rules: SiteRules
) -> Holds | None:
    """Return the waits of the jobs that had room well before they started, and met no other rule.

    Such a job waited for another job, a begin time, a reservation or a person.
    """
    held = unexplained & evidence.had_room(evidence.start_s - PROMPT_S)
    for start, end in rules.maintenance:
        held &= (evidence.eligible_s * SECOND_US >= end) | (evidence.tasks["start"] < start)
    waited_us = ((evidence.start_s - evidence.eligible_s) * SECOND_US).clip(max=_MAX_HOLD_US)
    if waited_us[held].sum() < _MIN_HELD_SHARE * waited_us[evidence.inside].sum():
        return None
    user = workload.submitters.user[evidence.submitter[evidence.inside]]
    order = np.argsort(user, kind="stable")
    return Holds(user[order], np.where(held, waited_us, 0)[evidence.inside][order])


def _best_by_trials(
    workload: Workload, evidence: Evidence, span: Span, rules: SiteRules, holds: Holds | None
) -> SiteRules:
    """Return the rules with the order, backfill and holds that come closest to the log.

    It takes seven trials at most. Plainer rules come first, and give way only to clearly closer
    ones.
    """
    starts = np.sort(evidence.tasks["start"][evidence.inside])[-MAX_TRIAL_TASKS:]
    span = (int(starts[0]) + workload.origin_us, span[1])
    sample = _cut_to(workload, span)
    # A trial begins with a queue that our scheduler did not make, so its first half is not scored.
    scored = (sum(span) // 2, span[1])
    is_scored = workload.column("submit") + workload.origin_us >= scored[0]
    if (is_scored & ~sample.column("never_started")).sum() < _MIN_WAITED:
        scored, is_scored = span, np.ones(len(is_scored), bool)

    @cache
    def trial(tried: SiteRules) -> closeness.Closeness:
        ruled = replace(sample, site_rules=tried)
        return closeness.of(ruled, simulate(ruled, Scenario(reschedule=True)), scored, is_scored)

    def closest(plain: SiteRules, others: list[SiteRules]) -> SiteRules:
        enough = closeness.distance(trial(plain)) - _MIN_GAIN
        if enough <= 0 or not others:
            return plain
        other = min(others, key=lambda each: closeness.distance(trial(each)))
        return other if closeness.distance(trial(other)) < enough else plain

    others = [replace(rules, holds=holds)] if holds else []
    if _shows_backfill(evidence):
        others.append(replace(rules, backfill=Backfill.FIRST_FIT, holds=holds))
    else:
        others.append(replace(rules, backfill=Backfill.NONE))
    best = closest(rules, others)
    too_long = trial(best).mean_wait_s > trial(best).logged_mean_wait_s
    best = closest(
        best, [replace(best, order=order) for order in _other_orders(evidence, too_long)]
    )
    # The order alone may explain what the backfill and the holds were needed for.
    return closest(rules if best.order is rules.order else replace(rules, order=best.order), [best])


def _other_orders(evidence: Evidence, waits_too_long: bool) -> Iterator[Order]:
    """Yield the orders that would differ, for these jobs, from that by priority."""
    tasks = evidence.tasks
    if np.ptp(tasks["priority"]):
        yield Order.SUBMISSION
    if np.ptp(tasks["user"]):
        yield Order.FAIR_SHARE
    if np.ptp(tasks["size"]):
        yield Order.SMALLEST if waits_too_long else Order.LARGEST


def _shows_backfill(evidence: Evidence) -> bool:
    """Return whether jobs often started well before one that had been eligible for longer."""
    start_s = evidence.start_s[np.lexsort((evidence.start_s, evidence.eligible_s))]
    overtook = np.maximum.accumulate(start_s) > start_s + PROMPT_S
    return bool(overtook.sum() > _MAX_OVERTAKING_SHARE * evidence.waited.sum())


def _cut_to(workload: Workload, span: Span) -> Workload:
    """Return the workload with only the jobs that ran in a span, each cut off at its end."""
    since, until = (edge - workload.origin_us for edge in span)
    tasks = mapped.copy(workload.tasks)
    for part in mapped.parts(tasks):
        part["never_started"] |= (part["end"] < since) | (part["start"] >= until)
        part["end"] = part["end"].clip(max=until)
    return replace(workload, tasks=tasks, window=workload.window.part(span))
