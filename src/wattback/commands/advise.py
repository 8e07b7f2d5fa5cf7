"""What should I change first?"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Unpack, cast

from wattback.advice import plan
from wattback.advice import user as users
from wattback.advice.result import Advice
from wattback.advice.suggestions import suggestions
from wattback.commands import inputs, options
from wattback.commands.inputs import CommonOptions
from wattback.commands.options import Files
from wattback.core import checks, parallel
from wattback.core.checks import Duration
from wattback.core.errors import InputError
from wattback.core.goal import Goal
from wattback.core.units import DAY_S
from wattback.history.history import History
from wattback.ledger.anonymise import anonymised
from wattback.ledger.audit import audit_history
from wattback.ledger.settings import Settings
from wattback.levers.candidates import PlanLimits
from wattback.levers.schedulers import Scheduler, scheduler_of
from wattback.policy.limits import SLEEPS_A_DAY
from wattback.policy.rules import place_of
from wattback.readers.slurm.limits import SlurmLimits
from wattback.reliability.assessment import study as study_nodes
from wattback.reliability.result import Nodes
from wattback.simulation import size


def advise(
    *sources: Files,
    max_wait: Duration = "30s",
    max_cycles: int = SLEEPS_A_DAY,
    max_slowdown: str | float | None = None,
    defer: str | Mapping[str, Duration] | None = None,
    goal: str = "energy",
    user: str | None = None,
    scheduler: str | None = None,
    slurm_limits: Files | None = None,
    seed: int = 0,
    anonymise: bool = False,
    **common: Unpack[CommonOptions],
) -> Advice:
    """Return a ranked plan within these limits, each saving tested by replay; or a `user`'s note.

    `max_slowdown`, such as `5%` or 0.05, lets slower jobs into the plan, and `defer`, such as
    `low=12h`, later starts. The `goal` is to save `energy`, `cost` or `carbon`.
    `scheduler` says whose lines to print, if the log does not tell. Raises `InputError`.
    """
    checks.check_counts(seed=seed)
    limits = plan_limits(max_wait, max_cycles, max_slowdown, defer, goal)
    stated = options.slurm_limits(slurm_limits)
    with inputs.opened(sources, common) as (history, settings):
        check_rate(limits.goal, settings)
        site = scheduler_of(history.origin, scheduler)
        result = advice_of(history, settings, limits, site, stated, user, seed)
    return anonymised(result) if anonymise else result


def plan_limits(
    max_wait: Duration,
    max_cycles: int,
    max_slowdown: str | float | None,
    defer: str | Mapping[str, Duration] | None,
    goal: str,
) -> PlanLimits:
    """Return the limits that these options give. Raises `InputError`."""
    checks.check_counts(max_cycles=max_cycles)
    slowdown = None if max_slowdown is None else checks.share("--max-slowdown", max_slowdown)
    return PlanLimits(
        checks.seconds("--max-wait", max_wait, 0),
        max_cycles,
        slowdown,
        checks.seconds_by_queue("--defer", defer),
        Goal.of(goal),
    )


def check_rate(goal: Goal, settings: Settings) -> None:
    """Raise `InputError` unless the settings have the rate that the goal counts."""
    if goal is Goal.COST and settings.rates.price is None:
        raise InputError("--goal cost needs a --price, or a [tariff] in cluster.toml.")
    if goal is Goal.CARBON and settings.rates.carbon_g is None:
        raise InputError("--goal carbon needs --carbon, in grams of CO2 for a kWh.")


def advice_of(
    history: History,
    settings: Settings,
    limits: PlanLimits,
    scheduler: Scheduler,
    stated: SlurmLimits | None,
    user: str | None,
    seed: int,
) -> Advice:
    """Return the plan for an open History, or a `user`'s note."""
    if user is None:
        size.check(history, settings, size.SEARCH)
    with inputs.open_engine(history) as engine:
        audit = audit_history(engine, history.origin, settings, per_attempt=user is not None)
    if user is not None:
        note = users.user_note(audit, user, scheduler, suggestions(history, settings, audit))
        return replace(
            plan.unreplayed(audit, None, limits, scheduler, None), user=note, upper_bounds=()
        )
    study = partial(_nodes, history, settings, seed)
    if not audit.coverage.timed:
        return plan.unreplayed(audit, study(), limits, scheduler, plan.NO_TIMES)
    if audit.coverage.covered_share == 0:  # known now, which spares a first run the compiling
        return plan.unreplayed(audit, study(), limits, scheduler, plan.TOO_SHORT)

    def planned() -> Advice:
        with size.prepared(history, settings, stated, size.SEARCH) as workload:
            for queue in sorted(limits.defer_s.keys() - {"*"}):
                place_of(queue, workload.queues, "--defer")
            advice = plan.make_plan(workload, audit, None, limits, scheduler, seed)
            added = (
                w for w in workload.history.origin.warnings if w not in history.origin.warnings
            )
            return replace(advice, warnings=(*advice.warnings, *added))

    with parallel.workers(size.threads(history, settings)):
        nodes, advice = parallel.together(study, planned)
    return cast(Advice, replace(advice, nodes=nodes))


def _nodes(history: History, settings: Settings, seed: int) -> Nodes | None:
    with inputs.open_engine(history) as engine:
        try:
            return study_nodes(engine, history.origin, settings, 2 * DAY_S, seed=seed)
        except InputError:  # it has no node names and no outages
            return None
