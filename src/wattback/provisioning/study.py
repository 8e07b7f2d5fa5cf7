"""Tunes each way to keep nodes on with the earlier part of a job log, and scores it on the rest."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa

from wattback import __version__, progress
from wattback.energy import tariff
from wattback.history.history import Span
from wattback.predict import demand as forecasts
from wattback.provisioning import charting, mpc, slurm_conf, tuning
from wattback.provisioning.controller import Controller
from wattback.provisioning.oracle import oracle
from wattback.provisioning.result import Capacity, Score, recommend
from wattback.provisioning.teaching import best_controller
from wattback.provisioning.tuning import Limits, Trial, Trials
from wattback.simulation import notes, waits
from wattback.simulation.periods import Judge, Judged, split
from wattback.simulation.policies import IdleTimer
from wattback.simulation.policy import Floats, Policy
from wattback.simulation.run import Trace
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload
from wattback.units import DAY_US, SECOND_US, spelt

_STEP_S = 300
_MPC_TUNING_STEPS = 8_000
_R_SWEEP = (0.01, 1.0, 10.0, 100.0)


@dataclass(frozen=True)
class Chosen:
    """`timer` is the best, and `other` the best that counts the nodes to keep the other way."""

    timer: IdleTimer | None
    other: IdleTimer | None
    default: Controller | IdleTimer | None

    @property
    def controller(self) -> Controller | None:
        return self.default if isinstance(self.default, Controller) else None

    def changes(self, name: str) -> dict[str, Any]:
        """Those of a Scenario. With no controller, the default is the timer."""
        if name == "default" and self.controller:
            return {"policies": (self.controller,)}
        return {"timer": self.timer} if self.timer else {"always_on": True}

    def policy(self, name: str) -> Policy | None:
        return (
            None if name == "always_on" else (name == "default" and self.controller) or self.timer
        )

    def slurm_lines(self, workload: Workload) -> tuple[str, ...]:
        named = workload.named or bool(workload.fleet.listed)
        return slurm_conf.lines(self.timer, workload.site, named, self.other) if self.timer else ()


def choose(workload: Workload, base: Scenario, span: Span, limits: Limits, seed: int) -> Chosen:
    timer, other = tuning.best_timers(Trials(workload, base, span), limits)
    return Chosen(timer, other, best_controller(workload, base, span, limits, seed, timer))


def study(
    workload: Workload, reschedule: bool, limits: Limits, seed: int
) -> tuple[Capacity, Policy | None]:
    """Also the recommended policy."""
    early, late = split(workload)
    base = Scenario(reschedule=reschedule)
    judge = Judge(workload, base, late)
    baseline = judge.baseline.trace
    chosen = choose(workload, base, early, limits, seed)
    step_us = _STEP_S * SECOND_US
    edges = (np.arange(early[0], late[1] + step_us, step_us) - workload.origin_us).astype(float)
    use = {name: charting.use(workload, baseline, edges, f"{name}_size") for name in mpc.RESOURCES}
    use = {name: values for name, values in use.items() if values.any()}
    cut = int((early[1] - early[0]) // step_us)
    paper = _tuned_mpc(workload, baseline, use, edges[: cut + 1], early, limits)

    scores, tables = _scored(judge, limits, chosen, paper)
    tables["frontier"] = pa.Table.from_pylist(list(_frontier(judge, scores, chosen, paper)))
    progress.tell("Scoring the forecasts")
    tables["forecast_errors"] = forecasts.errors(use, _STEP_S, cut)
    audit, recommended = judge.audit, recommend(scores)
    switching = replace(base, always_on=True, timer=IdleTimer(0))
    result = Capacity(
        mode="rescheduled" if reschedule else "as_logged",
        max_wait_s=limits.wait_s,
        nodes=len(workload.members),
        scored=judge.period,
        baseline_kwh=audit.total_kwh,
        baseline_cost=audit.cost,
        policies=MappingProxyType(scores),
        recommended=recommended,
        slurm_conf=chosen.slurm_lines(workload),
        policy_file=None,
        input=audit.input,
        assumptions=(
            "Each policy is tuned on the first 60% of the covered time, and begins with all nodes "
            "on at the start of the rest. The oracle is a bound: its boots are free and instant.",
            *notes.assumptions(workload, switching),
            *audit.assumptions,
        ),
        warnings=(
            *_warnings(chosen, scores, early, reschedule),
            *notes.warnings(workload, switching),
            *audit.warnings,
        ),
        generated=audit.generated,
        version=__version__,
        tables=MappingProxyType(tables),
    )
    return result, chosen.policy(recommended)


def _scored(
    judge: Judge, limits: Limits, chosen: Chosen, paper: mpc.Mpc
) -> tuple[dict[str, Score], dict[str, pa.Table]]:
    """Each policy's score on the later part, and the tables that need its whole run."""
    workload, baseline, late = judge.workload, judge.baseline.trace, judge.span
    changes = {
        "always_on": {"always_on": workload.saves_power},
        "timer": chosen.changes("timer"),
        "mpc": {"policies": (paper,)},
        "default": chosen.changes("default"),
    }
    judged = {
        name: judge(replace(judge.base, since_us=late[0], **change), f"Scoring {name}")
        for name, change in changes.items()
    }
    progress.tell("Pricing the oracle")
    bound, boots = oracle(workload, baseline, late)
    best = judge.of(bound)
    judged["oracle"] = replace(best, change=replace(best.change, boots=boots))
    settings = _settings(chosen, paper)
    scores = {n: _score(judge, j, limits, settings.get(n, {})) for n, j in judged.items()}
    traces = {name: each.trace for name, each in judged.items()}
    delaying = {name: traces[name] for name in ("timer", "mpc", "default")}
    added_s = {
        n: waits.of_jobs(workload, waits.added(workload, baseline, t, late))
        for n, t in delaying.items()
    }
    return scores, {
        "timeline": charting.timeline(workload, baseline, traces, late),
        "waits": charting.waits(added_s),
        "by_priority": charting.by_priority(workload, baseline, delaying, late),
        "problems": judge.audit.tables["problems"],
    }


def _tuned_mpc(
    workload: Workload,
    baseline: Trace,
    use: Mapping[str, Floats],
    edges: Floats,
    span: Span,
    limits: Limits,
) -> mpc.Mpc:
    progress.tell("Fitting the paper's controller")
    steps, window = workload.settings.rates.series.get("price"), workload.window
    price = tariff.filled(steps, window.since_us, window.until_us) if steps else None
    known = {name: values[: len(edges) - 1] for name, values in use.items()}
    delay_s, tasks = charting.starts(baseline, edges) if len(edges) > 1 else (edges[:0], edges[:0])
    first = mpc.fit(workload.site, known, delay_s, tasks, _STEP_S, limits.wait_s, price)
    since = max(span[0], span[1] - _MPC_TUNING_STEPS * _STEP_S * SECOND_US)
    trials = Trials(workload, baseline.scenario, (since, span[1]), "Tuning the paper's controller")

    def attempt(factor: float) -> Trial:
        return trials(policies=(replace(first, sla_price=first.sla_price * factor),))

    tried = tuning.bisect(attempt, limits.allow, 1e-5, 1e5, 6)
    factor = min((factor for factor, trial in tried if limits.allow(trial)), default=1e5)
    return replace(first, sla_price=first.sla_price * factor)


def _settings(chosen: Chosen, paper: mpc.Mpc) -> dict[str, dict[str, Any]]:
    timer = {
        n: getattr(chosen.timer, n) for n in ("after_s", "warm_pool", "min_on") if chosen.timer
    }
    names = ("wait_j", "timer_s", "min_on_s", "min_off_s", "most_cycles")
    default = {n: getattr(chosen.controller, n) for n in names} if chosen.controller else timer
    return {"timer": timer, "mpc": {"r": paper.r, "sla_price": paper.sla_price}, "default": default}


def _score(judge: Judge, judged: Judged, limits: Limits, settings: dict[str, Any]) -> Score:
    audit, change = judged.totals, judged.change
    node_days = judge.workload.node_days(judge.span)
    return Score(
        kwh=audit.total_kwh,
        cost=audit.cost,
        co2_kg=audit.co2_kg,
        saved_kwh=change.saved_kwh,
        saved_cost=change.saved_cost,
        mean_wait_s=change.added_wait_s,
        p95_wait_s=change.p95_added_wait_s,
        keeps_wait=change.added_wait_s <= limits.wait_s,
        boots=change.boots,
        boots_per_node_day=change.boots / node_days,
        settings=MappingProxyType(settings),
    )


def _frontier(
    judge: Judge, scores: Mapping[str, Score], chosen: Chosen, paper: mpc.Mpc
) -> Iterator[dict[str, Any]]:
    """Other settings on the scored part, for the chart. Nothing is chosen from them."""
    for name, score in scores.items():
        yield {
            "policy": name,
            "setting": "as tuned",
            "mean_wait_s": score.mean_wait_s,
            "saved_kwh": score.saved_kwh,
        }
    timer, controller = chosen.timer or IdleTimer(0), chosen.controller
    others: list[tuple[str, str, dict[str, Any]]] = [
        *(("timer", spelt(s), {"timer": replace(timer, after_s=s)}) for s in tuning.TIMERS_S[::2]),
        *(("mpc", f"R = {r:g}", {"policies": (replace(paper, r=r),)}) for r in _R_SWEEP),
    ]
    if controller:
        others += [
            ("default", f"{factor:.2g} × the wait", {"policies": (controller.waiting(factor),)})
            for factor in (1 / 3, 3)
        ]
    trials = Trials(judge.workload, judge.base, judge.span, "Sweeping settings for the chart")
    for name, setting, change in others:
        trial = trials(**change)
        saved_kwh = trial.saved_kwh + scores["always_on"].saved_kwh
        yield {
            "policy": name,
            "setting": setting,
            "mean_wait_s": trial.added_wait_s,
            "saved_kwh": saved_kwh,
        }


def _warnings(
    chosen: Chosen, scores: Mapping[str, Score], early: Span, reschedule: bool
) -> Iterator[str]:
    if not chosen.timer:
        yield "No idle timer saved energy within that wait on the earlier part, so none is set."
    if not chosen.default:
        yield "There is too little history to teach the controller, so `default` is the timer."
    if early[1] - early[0] < 4 * DAY_US:
        yield "The log covers less than a week, so the settings may not suit other days."
    if max(score.saved_kwh for score in scores.values()) > scores["oracle"].saved_kwh + 1e-6:
        yield (
            "A policy beats the oracle, which keeps the baseline's nodes: jobs that were moved "
            "landed on better or fuller ones. Do not count on that part."
        )
    if reschedule:
        yield "Rescheduled, one boot can reorder the whole queue, so added waits are noisy."
