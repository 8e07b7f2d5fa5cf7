"""Chooses each policy's settings on the earlier part of a history, and nothing later."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from wattback import progress
from wattback.energy.tariff import filled
from wattback.history.history import Span
from wattback.provisioning import lessons
from wattback.provisioning.controller import Controller
from wattback.simulation import measure
from wattback.simulation.kernel import layout as k
from wattback.simulation.outcome import power_spells
from wattback.simulation.policies import IdleTimer
from wattback.simulation.policy import Floats, Policy
from wattback.simulation.run import Trace, simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload
from wattback.units import HOUR_US, KWH_J, SECOND_US

TIMERS_S = (60, 180, 600, 1_200, 2_400, 4_800, 10_800, 28_800, 86_400)
_MARGIN = 0.85  # of the wait that the controller aims at
_CHECKED_SHARE, _TUNING_STEPS = 0.35, 40_000
_SAFE = 0.8  # of the wait: a timer that adds less needs no guard
_CLEARLY = 1.005  # what the controller must save, over the timer, to take its place


@dataclass(frozen=True)
class Trial:
    """One setting's figures in a span, from the switches alone: quicker than the ledger."""

    scenario: Scenario
    saved_kwh: float
    added_wait_s: float
    boots_per_node_day: float
    policies: tuple[Policy, ...]  # with their notes


@dataclass(frozen=True)
class Limits:
    """What the operator accepts: the mean added wait, and a node's power cycles in a day."""

    wait_s: float
    cycles: int

    def allow(self, trial: Trial) -> bool:
        return trial.added_wait_s <= self.wait_s and trial.boots_per_node_day <= self.cycles


class Trials:
    """Tries scenarios on one span. Each is replayed from the span's start to its end."""

    def __init__(
        self, workload: Workload, base: Scenario, span: Span, doing: str = "Tuning the timer"
    ) -> None:
        self.doing, self._count = doing, 0
        self.workload, self.base, self.span = workload, base, span
        self._before = measure.waits_s(workload, simulate(workload, base, span[1]), span)

    def __call__(self, **changes: object) -> Trial:
        scenario = replace(self.base, since_us=self.span[0], **changes)  # type: ignore[arg-type]
        self._count += 1
        progress.tell(f"{self.doing}: trial {self._count}")
        trace = simulate(self.workload, scenario, self.span[1])
        added = measure.waits_s(self.workload, trace, self.span) - self._before
        node_days = self.workload.node_days(self.span)
        return Trial(
            scenario,
            switched_kwh(self.workload, trace, self.span),
            measure.mean_and_p95(added)[0],
            measure.boots(self.workload, trace, self.span) / node_days,
            trace.policies,
        )


def switched_kwh(workload: Workload, trace: Trace, span: Span) -> float:
    """The idle energy that switching saved, after boots."""
    (spells, power), site = power_spells(trace), workload.site
    since, until = (edge - workload.origin_us for edge in span)
    seconds = (spells.end.clip(since, until) - spells.start.clip(since, until)) / SECOND_US
    watts = np.where(power == k.OFF, site.off_w[spells.node], site.boot_w[spells.node])
    return float(seconds @ ((site.idle_w[spells.node] - watts) * (power != k.BROKEN))) / KWH_J


def best_timers(trials: Trials, limits: Limits) -> tuple[IdleTimer | None, IdleTimer | None]:
    """The best timer, and the best that counts the nodes to keep the other way, if it keeps any."""
    found = [best_timer(trials, limits.allow, "warm_pool")]
    if not found[0] or found[0].scenario.timer.warm_pool:  # type: ignore[union-attr]
        found.append(best_timer(trials, limits.allow, "min_on"))
    ranked = sorted(filter(None, found), key=lambda trial: -trial.saved_kwh)
    first, second, *_ = *(trial.scenario.timer for trial in ranked), None, None
    return first, second


def best_timer(trials: Trials, allowed: Callable[[Trial], bool], kept: str) -> Trial | None:
    """The timer that saves most of those allowed. `kept` is warm_pool or min_on.

    A longer timer needs no more nodes kept, so one walk along the edge of the allowed finds it.
    """
    most = int(np.bincount(trials.workload.site.kind).max())
    even = np.linspace(0, most, 13)[:-1] if kept == "min_on" else np.geomspace(1, most, 14)[:-1]
    counts = sorted({0, *even.round().astype(int).tolist()})
    best, place = None, len(counts)
    for after_s in TIMERS_S:
        low, found = 0, None
        while low < place:
            middle = (low + place) // 2 if after_s == TIMERS_S[0] else place - 1
            trial = trials(timer=IdleTimer(after_s, **{kept: counts[middle]}))
            if allowed(trial):
                place, found = middle, trial
            else:
                low = middle + 1
        if found and found.saved_kwh > (best.saved_kwh if best else 0):
            best = found
        if not place or (best and not found and trial.saved_kwh < best.saved_kwh * 0.9):
            break
    return best


def bisect(
    attempt: Callable[[float], Trial],
    allowed: Callable[[Trial], bool],
    low: float,
    high: float,
    rounds: int,
) -> Iterator[tuple[float, Trial]]:
    """Trials that close in, by ratios, on the least value that is allowed."""
    for _ in range(rounds):
        value = (low * high) ** 0.5
        trial = attempt(value)
        low, high = (low, value) if allowed(trial) else (value, high)
        yield value, trial


def hourly_weights(workload: Workload, span: Span) -> list[float]:
    """The relative price, or else carbon, of each UTC hour in the span."""
    steps = next(iter(workload.settings.rates.series.values()), None)
    if steps is None or not steps.start_us[0] < span[1] or not steps.end_us[-1] > span[0]:
        return [1.0] * 24
    rate, hours = filled(steps, *span), np.arange(span[0] // HOUR_US, span[1] // HOUR_US + 1)
    values: Floats = rate.values[
        (rate.edges_us.searchsorted(hours * HOUR_US, "right") - 1).clip(0, len(rate.values) - 1)
    ]
    if len(hours) < 24 or values.mean() <= 0:
        return [1.0] * 24
    means = np.bincount(hours % 24, values) / np.bincount(hours % 24)
    return list((means / values.mean()).round(3).tolist())


def best_controller(
    workload: Workload,
    base: Scenario,
    span: Span,
    limits: Limits,
    seed: int,
    timer: IdleTimer | None,
) -> Controller | IdleTimer | None:
    """None if the span is too short to learn from; the best `timer` if that does as well, safely.

    Its price of waiting is tuned on the span's last part, with a model that has not seen that.
    """
    every_s, max_wait_s = Controller.every_s, limits.wait_s
    length_us = min(_CHECKED_SHARE * (span[1] - span[0]), _TUNING_STEPS * every_s * SECOND_US)
    late = (span[1] - int(length_us), span[1])
    learnt = lessons.gather(workload, base, span, every_s)
    progress.tell("Learning the site's habits")
    if not learnt or not (forest := learnt.forest(late[0] / SECOND_US, seed)):
        return None
    trials, aim_s = Trials(workload, base, late, "Tuning the controller"), _MARGIN * max_wait_s
    weights = hourly_weights(workload, span)
    fixed = Controller(
        **forest,
        wait_j=0,
        budget_s=aim_s,
        memory_jobs=1e11,
        weights=weights,
        most_cycles=limits.cycles,
    )
    watts = max(1.0, float((workload.site.idle_w - workload.site.off_w).mean()))

    def attempt(wait_j: float) -> Trial:
        return trials(policies=(replace(fixed, wait_j=wait_j),))

    tried = list(bisect(attempt, lambda t: t.added_wait_s <= aim_s, watts / 30, watts * 1_000, 5))
    kept = {j: trial.saved_kwh for j, trial in tried if trial.added_wait_s <= aim_s}
    # No wait is spent on a saving that is next to nothing.
    best_kwh = max(kept.values(), default=0)
    wait_j = max(
        (j for j in kept if kept[j] >= best_kwh - 0.005 * abs(best_kwh)), default=tried[-1][0]
    )
    # What it sees of the wait is an estimate: the replay says by how much that falls short.
    seen_s, true_s = sum(
        np.array([cast(Controller, trial.policies[0]).seen_wait_s, trial.added_wait_s])
        / (1 + abs(trial.added_wait_s))
        for _, trial in tried
    ) + np.zeros(2)
    seen = 1.0 if base.reschedule or true_s <= 0 else float(np.clip(seen_s / true_s, 0.25, 1.5))
    logged = workload.tasks["start"][~workload.tasks["ghost"]] + workload.origin_us
    tuned = replace(
        fixed,
        **(learnt.forest(span[1] / SECOND_US, seed) or {}),
        wait_j=float(f"{wait_j:.4g}"),
        budget_s=round(aim_s * seen, 3),
        memory_jobs=max(20.0, float(((logged >= span[0]) & (logged < span[1])).sum() // 4)),
    )
    if timer:
        rival = trials(timer=timer)
        waits, savings = zip(*sorted((t.added_wait_s, t.saved_kwh) for _, t in tried), strict=True)
        ours_kwh = np.interp(max(aim_s, rival.added_wait_s), waits, np.maximum.accumulate(savings))
        if rival.added_wait_s <= max_wait_s and ours_kwh <= rival.saved_kwh * _CLEARLY:
            if Trials(workload, base, span)(timer=timer).added_wait_s <= _SAFE * max_wait_s:
                return timer
            budget_s = round(0.95 * max_wait_s * seen, 3)
            tuned = replace(
                tuned,
                timer_s=max(1, timer.after_s),
                warm_pool=timer.warm_pool,
                min_on=timer.min_on,
                wait_j=max(tuned.wait_j, round(10 * watts)),
                budget_s=budget_s,
            )
    return tuned
