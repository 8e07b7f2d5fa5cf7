"""Tunes each way to keep nodes on with the earlier part of a job log, and scores it on the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa

from wattback import __version__
from wattback.core import progress
from wattback.core.arrays import Floats
from wattback.core.units import DAY_US, SECOND_US, format_duration
from wattback.energy import tariff
from wattback.history.history import Span
from wattback.levers.candidates import PlanLimits
from wattback.levers.power import slurm_conf, tuning
from wattback.levers.power.choice import PowerPolicy, TunedPolicies, as_it_runs, choose
from wattback.levers.power.controller import Controller
from wattback.levers.power.oracle import oracle
from wattback.levers.power.timer import IdleTimer, SchedulerTimer
from wattback.levers.power.tuning import Trial, Trials
from wattback.levers.schedulers import SLURM, Scheduler
from wattback.policy.protocol import AnyPolicy
from wattback.predict import demand as forecasts
from wattback.simulation import caveats, closeness, timeline, waits
from wattback.simulation.periods import known_at, split
from wattback.simulation.run import Trace, simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.scoring import ScoredRun, Scorer
from wattback.simulation.site_rules.learning import with_learnt_rules
from wattback.simulation.workload import Workload
from wattback.studies.capacity import charting, mpc
from wattback.studies.capacity.result import (
    UNPRICED_BOOTS,
    Capacity,
    RunnerUp,
    Score,
    broken_limits,
)

_STEP_S = 300
_STEP_US = _STEP_S * SECOND_US
_MPC_TUNING_STEPS = 8_000  # the latest four weeks or so, to bound the time
_SLA_RANGE = 1e5  # p_sla is sought this many times above and below its first guess
_SLA_TRIALS = 6
_R_SWEEP = (0.01, 1.0, 10.0, 100.0)
_TIMER_SETTINGS = ("after_s", "warm_pool", "min_on")
_CONTROLLER_SETTINGS = ("wait_j", "budget_s", "boot_wear_j", "min_on_s", "min_off_s", "most_cycles")
_METHOD = (
    "Each policy is tuned, and one is recommended, on the first 60% of the covered time. Each "
    "begins with all nodes on at the start of the rest. The oracle is a bound: its boots are free "
    "and instant."
)


@dataclass(frozen=True)
class Prediction:
    """The recommended policy, and what it saved when replayed as `wattback run` would apply it."""

    policy: PowerPolicy
    kwh_a_day: float


def study(
    workload: Workload, reschedule: bool, limits: PlanLimits, seed: int, scheduler: Scheduler
) -> tuple[Capacity, Prediction | None]:
    """Return the study, and what its policy file is to hold if a policy is recommended."""
    early, late = split(workload)
    base = Scenario(reschedule=reschedule)
    with known_at(workload, early[1]) as cut:
        known = with_learnt_rules(cut, early)
        chosen = choose(known, base, early, limits, seed, scheduler)
        # The tariff for the scored part is known ahead, as a day-ahead market's is.
        paper = replace(_tuned_mpc(known, base, early, limits), price=_prices(workload))

    if reschedule:
        workload = with_learnt_rules(workload, early)
    policy_scorer = _PolicyScorer(Scorer(workload, base, late), limits, scheduler)
    scorer, audit = policy_scorer.scorer, policy_scorer.scorer.audit
    timer = chosen.recommended if isinstance(chosen.recommended, IdleTimer) else chosen.timer
    scores, tables = _scored(policy_scorer, timer, chosen.controller, paper)
    points = _frontier(scorer, scores, timer, chosen.controller, paper)
    tables["frontier"] = pa.Table.from_pylist(list(points))
    progress.tell("Scoring the forecasts")
    use = _use(workload, scorer.baseline.trace, _edges(workload, (early[0], late[1])))
    tables["forecast_errors"] = forecasts.forecast_errors(
        use, _STEP_S, (early[1] - early[0]) // _STEP_US
    )

    recommended, runner_up = _name(chosen.recommended), None
    if chosen.runner_up:
        runner_up = RunnerUp(_name(chosen.runner_up), policy_scorer.score(chosen.runner_up))
    broken = tuple(broken_limits(scores[recommended], limits.wait_s, limits.cycles))
    switching = base.plus(SchedulerTimer(IdleTimer(0)))
    result = Capacity(
        mode="rescheduled" if reschedule else "as_logged",
        max_wait_s=limits.wait_s,
        nodes=len(workload.members),
        scored=scorer.period,
        baseline_kwh=audit.total_kwh,
        baseline_cost=audit.cost,
        policies=MappingProxyType(scores),
        recommended=recommended,
        runner_up=runner_up,
        keeps_limits=not broken,
        scheduler=scheduler.name,
        slurm_conf=_slurm_lines(workload, timer, chosen, scheduler),
        policy_file=None,
        input=audit.input,
        assumptions=(_METHOD, *caveats.assumptions(workload, switching), *audit.assumptions),
        warnings=(
            *broken,
            *_warnings(workload, chosen, scores, early),
            *caveats.warnings(workload, switching),
            *audit.warnings,
        ),
        generated=audit.generated,
        version=__version__,
        tables=MappingProxyType(tables),
        closeness=closeness.of(workload, scorer.baseline.trace, late) if reschedule else None,
    )
    return result, policy_scorer.prediction(chosen.recommended) if chosen.recommended else None


class _PolicyScorer:
    """Replays policies on the scored part, each once."""

    def __init__(self, scorer: Scorer, limits: PlanLimits, scheduler: Scheduler) -> None:
        self.scorer, self.limits, self._scheduler = scorer, limits, scheduler
        self.as_it_runs = cache(self._as_it_runs)

    def replay(
        self, *policies: AnyPolicy, live_limits: bool = True, always_on: bool = False
    ) -> ScoredRun:
        """Return the run of these policies from the start of the scored part."""
        base, since_us = self.scorer.base.plus(*policies), self.scorer.span[0]
        scenario = replace(base, live_limits=live_limits, always_on=always_on, since_us=since_us)
        return self.scorer.run(scenario, "Scoring")

    def _as_it_runs(self, policy: PowerPolicy | None) -> ScoredRun:
        if policy is None:
            return self.replay(always_on=True)
        return self.replay(as_it_runs(policy, self._scheduler))

    def score(self, policy: PowerPolicy | None) -> Score:
        """Return the score of a policy as the site would run it. None is always on."""
        names = _CONTROLLER_SETTINGS if isinstance(policy, Controller) else _TIMER_SETTINGS
        settings = {name: getattr(policy, name) for name in names} if policy else {}
        return self.score_of(self.as_it_runs(policy), settings)

    def score_of(self, run: ScoredRun, settings: dict[str, Any]) -> Score:
        """Return a run's score, with whether it kept the limits."""
        totals, change = run.totals, run.change
        cycles = change.boots / self.scorer.workload.node_days(self.scorer.span)
        return Score(
            kwh=totals.total_kwh,
            cost=totals.cost,
            co2_kg=totals.co2_kg,
            saved_kwh=change.supported_kwh,
            saved_cost=change.supported_cost,
            mean_wait_s=change.added_wait_s,
            p95_wait_s=change.p95_added_wait_s,
            keeps_wait=change.added_wait_s <= self.limits.wait_s,
            boots=change.boots,
            boots_per_node_day=cycles,
            settings=MappingProxyType(settings),
            wait=change.wait,
            doubtful_kwh=change.doubtful_kwh,
            saved_kwh_per_boot=change.supported_kwh / change.boots if change.boots else None,
            keeps_cycles=cycles <= self.limits.cycles,
            wait_noise=change.wait_noise,
        )

    def prediction(self, policy: PowerPolicy) -> Prediction:
        """Return the policy with its saving for each day that the scored part covers."""
        change = self.replay(policy).change
        since_us, until_us = self.scorer.span
        covered = self.scorer.workload.covered
        covered_us = sum(max(0, min(b, until_us) - max(a, since_us)) for a, b in covered)
        return Prediction(policy, change.saved_kwh * DAY_US / covered_us)


def _name(policy: PowerPolicy | None) -> str:
    if policy is None:
        return "always_on"
    return "default" if isinstance(policy, Controller) else "timer"


def _slurm_lines(
    workload: Workload, timer: IdleTimer | None, chosen: TunedPolicies, scheduler: Scheduler
) -> tuple[str, ...]:
    if not timer or scheduler.name != SLURM:
        return ()
    named = workload.named or bool(workload.fleet.listed)
    return slurm_conf.lines(timer, workload.site, named, chosen.other, scheduler)


def _scored(
    policy_scorer: _PolicyScorer,
    timer: IdleTimer | None,
    controller: Controller | None,
    paper: mpc.Mpc,
) -> tuple[dict[str, Score], dict[str, pa.Table]]:
    """Return each policy's score on the later part, and the tables that need its whole run."""
    scorer = policy_scorer.scorer
    workload, baseline, late = scorer.workload, scorer.baseline.trace, scorer.span
    runs = {
        "always_on": policy_scorer.replay(always_on=workload.saves_power),
        "timer": policy_scorer.as_it_runs(timer),
        "mpc": policy_scorer.replay(paper, live_limits=False),
        "default": policy_scorer.as_it_runs(controller or timer),
    }
    progress.tell("Pricing the oracle")
    bound, boots = oracle(workload, baseline, late)
    best = scorer.priced(bound)
    runs["oracle"] = replace(best, change=replace(best.change, boots=boots))
    scores = {
        "always_on": policy_scorer.score_of(runs["always_on"], {}),
        "timer": policy_scorer.score(timer),
        "mpc": policy_scorer.score_of(runs["mpc"], {"r": paper.r, "sla_price": paper.sla_price}),
        "default": policy_scorer.score(controller or timer),
        "oracle": policy_scorer.score_of(runs["oracle"], {}),
    }
    traces = {name: each.trace for name, each in runs.items()}
    delaying = {name: traces[name] for name in ("timer", "mpc", "default")}
    added_s = {
        n: waits.of_jobs(workload, waits.added(workload, baseline, t, late))
        for n, t in delaying.items()
    }
    return scores, {
        "timeline": timeline.nodes_on(workload, baseline, traces, late),
        "waits": charting.waits(added_s),
        "by_priority": charting.by_priority(workload, baseline, delaying, late),
        "problems": scorer.audit.tables["problems"],
    }


def _edges(workload: Workload, span: Span) -> Floats:
    """Return the edges of the whole steps in the span, in the workload's microseconds."""
    return (np.arange(span[0], span[1] + 1, _STEP_US) - workload.origin_us).astype(float)


def _use(workload: Workload, baseline: Trace, edges: Floats) -> dict[str, Floats]:
    """Return each resource's demand in each step, in nodes' worth, if it has any."""
    use = {
        name: timeline.demand(workload, baseline, edges, f"{name}_size") for name in mpc.RESOURCES
    }
    return {name: values for name, values in use.items() if values.any()}


def _prices(workload: Workload) -> tariff.Filled | None:
    steps, window = workload.settings.rates.series.get("price"), workload.window
    if not steps or not tariff.reaches(steps, window.since_us, window.until_us):
        return None
    return tariff.filled(steps, window.since_us, window.until_us)


def _tuned_mpc(workload: Workload, base: Scenario, span: Span, limits: PlanLimits) -> mpc.Mpc:
    """Return the paper's controller, tuned as the paper does: to the mean wait, with no margin."""
    progress.tell("Fitting the paper's controller")
    baseline, edges = simulate(workload, base), _edges(workload, span)
    delay_s, tasks = charting.starts(baseline, edges) if len(edges) > 1 else (edges[:0], edges[:0])
    use, prices = _use(workload, baseline, edges), _prices(workload)
    first = mpc.fit(workload.site, use, delay_s, tasks, _STEP_S, limits.wait_s, prices)
    since = max(span[0], span[1] - _MPC_TUNING_STEPS * _STEP_US)
    trials = Trials(workload, base, (since, span[1]), "Tuning the paper's controller")

    def attempt(factor: float) -> Trial:
        return trials(replace(first, sla_price=first.sla_price * factor), live_limits=False)

    def allowed(trial: Trial) -> bool:
        return trial.added_wait_s <= limits.wait_s and trial.boots_per_node_day <= limits.cycles

    tried = tuning.bisect(attempt, allowed, 1 / _SLA_RANGE, _SLA_RANGE, _SLA_TRIALS)
    factor = min((factor for factor, trial in tried if allowed(trial)), default=_SLA_RANGE)
    return replace(first, sla_price=first.sla_price * factor)


def _frontier(
    scorer: Scorer,
    scores: Mapping[str, Score],
    timer: IdleTimer | None,
    controller: Controller | None,
    paper: mpc.Mpc,
) -> Iterator[dict[str, Any]]:
    """Yield other settings on the scored part, for the chart. Nothing is chosen from them."""

    def point(policy: str, setting: str, wait_s: float, saved_kwh: float) -> dict[str, Any]:
        return {"policy": policy, "setting": setting, "mean_wait_s": wait_s, "saved_kwh": saved_kwh}

    for name, score in scores.items():
        yield point(name, "as tuned", score.mean_wait_s, score.saved_kwh)
    timer = timer or IdleTimer(0)
    others: list[tuple[str, str, AnyPolicy]] = [
        ("timer", format_duration(after_s), SchedulerTimer(replace(timer, after_s=after_s)))
        for after_s in tuning.TIMERS_S[::2]
    ]
    others += [("mpc", f"R = {r:g}", replace(paper, r=r)) for r in _R_SWEEP]
    if controller:
        others += [("default", f"{f:.2g} × the wait", controller.waiting(f)) for f in (1 / 3, 3)]
    trials = Trials(scorer.workload, scorer.base, scorer.span, "Sweeping settings for the chart")
    for name, setting, policy in others:
        trial = trials(policy, live_limits=isinstance(policy, Controller))
        yield point(name, setting, trial.added_wait_s, trial.saved_kwh)


def _warnings(
    workload: Workload,
    chosen: TunedPolicies,
    scores: Mapping[str, Score],
    early: Span,
) -> Iterator[str]:
    if not chosen.timer:
        yield "No idle timer paid within that wait on the earlier part, so none is set."
    if tuning.boot_kwh(workload.settings, early) is None:
        yield UNPRICED_BOOTS
    if early[1] - early[0] < 4 * DAY_US:
        yield "The log covers less than a week, so the settings may not suit other days."
    whole_kwh = {name: score.saved_kwh + score.doubtful_kwh for name, score in scores.items()}
    if max(whole_kwh.values()) > whole_kwh["oracle"] + 1e-6:
        yield (
            "A policy beats the oracle, which keeps the baseline's nodes: jobs that were moved "
            "landed on better or fuller ones. Do not count on that part."
        )
