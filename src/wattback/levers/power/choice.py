"""Chooses power control for a site, from the earlier part of its history alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar, cast

from wattback.core import parallel
from wattback.history.history import Span
from wattback.levers.candidates import NEAR_SHARE, PlanLimits
from wattback.levers.power import training
from wattback.levers.power.controller import Controller
from wattback.levers.power.oracle import oracle
from wattback.levers.power.timer import IdleTimer, SchedulerTimer
from wattback.levers.power.tuning import TimerSearch, Trial, Trials, best_of
from wattback.levers.schedulers import Scheduler
from wattback.policy.protocol import AnyPolicy
from wattback.simulation import fidelity
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

PowerPolicy = IdleTimer | Controller
T = TypeVar("T")

_ENOUGH_SHARE = 0.97  # of the oracle's saving: a timer that gets this much needs no controller


@dataclass(frozen=True)
class TunedPolicies:
    """The tuned policies. Each is None if there is none that pays within the limits.

    `timer` is the best that the scheduler can be given. If it keeps nodes on, `other` is the best
    that counts them the other way. `controller` is given only if it saved more than the timers.
    `runner_up` is the best policy if a simpler one is `recommended`, or else the best simpler one.
    """

    timer: IdleTimer | None = None
    other: IdleTimer | None = None
    controller: Controller | None = None
    recommended: PowerPolicy | None = None
    runner_up: PowerPolicy | None = None


def as_it_runs(policy: PowerPolicy, scheduler: Scheduler) -> AnyPolicy:
    """Return the policy to replay: a timer is left to the scheduler, if that has its own."""
    if isinstance(policy, IdleTimer) and scheduler.has_own_timer:
        return SchedulerTimer(policy)
    return policy


def choose(
    workload: Workload,
    base: Scenario,
    span: Span,
    limits: PlanLimits,
    seed: int,
    scheduler: Scheduler,
) -> TunedPolicies:
    """Return the policies tuned on `span`, of a workload that is cut at its end.

    `base` may change other things too; the wait that they add counts toward the limit. Savings
    are compared after `boot_cost`, and without those on doubtful idle time. If our scheduler's
    waits are close to the log's, and steadier than the limit on them, the limits must hold both as
    logged and rescheduled.
    """
    sample, sampled = (workload, span) if base.reschedule else fidelity.sample(workload, span)
    both_ways = not base.reschedule and fidelity.can_judge_waits(sample, sampled, limits.wait_s)

    def trials_on(part: Span, label: str) -> tuple[Trials, Trials | None]:
        within = max(part[0], sampled[0]), part[1]
        other = Trials(sample, replace(base, reschedule=True), within, label) if both_ways else None
        return Trials(workload, base, part, label), other

    whole, rescheduled = trials_on(span, "Tuning the timer")
    search = TimerSearch(whole, limits, rescheduled)
    searches = (partial(search.best_keeping, kept) for kept in scheduler.kept_counts)
    *keeping, plain = parallel.together(*searches, search.best_plain)
    best = best_of([plain, *keeping])
    timer, other = _timer(best), None
    if timer and (timer.warm_pool or timer.min_on) and len(keeping) > 1:
        other = _timer(best_of([plain, *(trial for trial in keeping if trial is not best)]))
    savings: list[tuple[PowerPolicy, float]] = [
        (each, trial.net_kwh) for trial in (plain, best) if trial and (each := _timer(trial))
    ]
    controller = None
    if scheduler.runs_live and not (best and _is_near_oracle(whole, best)):
        held_out, rescheduled = trials_on(training.held_out(span), "Tuning the controller")
        if trained := training.train(held_out, span, limits, seed, rescheduled):
            candidate, candidate_kwh = trained
            timers = [(p, held_out(as_it_runs(p, scheduler)).net_kwh) for p, _ in savings]
            if candidate_kwh > max([0.0, *(kwh for _, kwh in timers)]):
                controller, savings = candidate, [*timers, trained]
    return TunedPolicies(timer, other, controller, *simplest_near_best(savings))


def simplest_near_best(savings: Sequence[tuple[T, float]]) -> tuple[T | None, T | None]:
    """Return the policy to recommend and the runner-up, of policies given simplest first."""
    if not savings:
        return None, None
    best, best_kwh = max(savings, key=lambda pair: pair[1])
    enough_kwh = best_kwh - NEAR_SHARE * abs(best_kwh)
    place = next(n for n, (_, kwh) in enumerate(savings) if kwh >= enough_kwh)
    if savings[place][0] != best:
        return savings[place][0], best
    simpler = max(savings[:place], key=lambda pair: pair[1], default=None)
    return best, simpler[0] if simpler else None


def _timer(trial: Trial | None) -> IdleTimer | None:
    return cast(SchedulerTimer, trial.scenario.policies[-1]).timer if trial else None


def _is_near_oracle(trials: Trials, timer: Trial) -> bool:
    """Return whether the timer saves so nearly all that a controller could not do better."""
    workload, span = trials.workload, trials.span
    bound, _ = oracle(workload, simulate(workload, trials.base), span)
    return timer.net_kwh >= _ENOUGH_SHARE * trials.of(bound).saved_kwh
