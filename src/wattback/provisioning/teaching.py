"""Makes the default controller for a site: its forest, its price of waiting and its budget."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from wattback import progress
from wattback.energy.tariff import filled
from wattback.history.history import Span
from wattback.provisioning import lessons
from wattback.provisioning.controller import Controller
from wattback.provisioning.tuning import Limits, Trial, Trials, bisect
from wattback.simulation.policies import IdleTimer
from wattback.simulation.policy import Floats
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload
from wattback.units import HOUR_US, SECOND_US

_MARGIN = 0.85  # of the wait that the controller aims at
_CHECKED_SHARE, _TUNING_STEPS = 0.35, 40_000
_SAFE = 0.8  # of the wait: a timer that adds less needs no guard
_CLEARLY = 1.005  # what the controller must save, over the timer, to take its place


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
    every_s, aim_s = Controller.every_s, _MARGIN * limits.wait_s
    length_us = min(_CHECKED_SHARE * (span[1] - span[0]), _TUNING_STEPS * every_s * SECOND_US)
    checked = (span[1] - int(length_us), span[1])
    learnt = lessons.gather(workload, base, span, every_s)
    progress.tell("Learning the site's habits")
    if not learnt or not (forest := learnt.forest(checked[0] / SECOND_US, seed)):
        return None
    fixed = Controller(
        **forest,
        wait_j=0,
        budget_s=aim_s,
        memory_jobs=1e11,  # so no feedback
        weights=_hourly_weights(workload, span),
        most_cycles=limits.cycles,
    )
    trials = Trials(workload, base, checked, "Tuning the controller")
    watts = max(1.0, float((workload.site.idle_w - workload.site.off_w).mean()))

    def attempt(wait_j: float) -> Trial:
        return trials(policies=(replace(fixed, wait_j=wait_j),))

    tried = dict(bisect(attempt, lambda t: t.added_wait_s <= aim_s, watts / 30, watts * 1_000, 5))
    guarded = timer if timer and _does_as_well(trials(timer=timer), tried, limits) else None
    if guarded and Trials(workload, base, span)(timer=timer).added_wait_s <= _SAFE * limits.wait_s:
        return timer
    seen = 1.0 if base.reschedule else _seen_share(tried)
    starts = workload.tasks["start"][~workload.tasks["ghost"]] + workload.origin_us
    tuned = replace(
        fixed,
        **(learnt.forest(span[1] / SECOND_US, seed) or {}),
        wait_j=_best_wait_j(tried, aim_s),
        budget_s=round(aim_s * seen, 3),
        memory_jobs=max(20.0, float(((starts >= span[0]) & (starts < span[1])).sum() // 4)),
    )
    if not guarded:
        return tuned
    return replace(
        tuned,
        timer_s=max(1, guarded.after_s),
        warm_pool=guarded.warm_pool,
        min_on=guarded.min_on,
        wait_j=max(tuned.wait_j, round(10 * watts)),
        budget_s=round(0.95 * limits.wait_s * seen, 3),
    )


def _best_wait_j(tried: Mapping[float, Trial], aim_s: float) -> float:
    """The highest price that saves nearly the most: no wait is spent on next to nothing."""
    kept = {j: trial.saved_kwh for j, trial in tried.items() if trial.added_wait_s <= aim_s}
    best_kwh = max(kept.values(), default=0)
    near = (j for j in kept if kept[j] >= best_kwh - 0.005 * abs(best_kwh))
    return float(f"{max(near, default=max(tried)):.4g}")


def _seen_share(tried: Mapping[float, Trial]) -> float:
    """What the controller sees of the wait is an estimate: replay says by how much it is off."""
    true_s = np.array([trial.added_wait_s for trial in tried.values()])
    seen_s = np.array([cast(Controller, t.policies[0]).seen_wait_s for t in tried.values()])
    weight = 1 / (1 + abs(true_s))
    if true_s @ weight <= 0:
        return 1.0
    return float(np.clip(seen_s @ weight / (true_s @ weight), 0.25, 1.5))


def _does_as_well(timer: Trial, tried: Mapping[float, Trial], limits: Limits) -> bool:
    """Whether the timer keeps the wait, and saves what the controller would at no less wait."""
    waits_s, kwh = zip(*sorted((t.added_wait_s, t.saved_kwh) for t in tried.values()), strict=True)
    at_s = max(_MARGIN * limits.wait_s, timer.added_wait_s)
    ours_kwh = float(np.interp(at_s, waits_s, np.maximum.accumulate(kwh)))
    return timer.added_wait_s <= limits.wait_s and ours_kwh <= timer.saved_kwh * _CLEARLY


def _hourly_weights(workload: Workload, span: Span) -> list[float]:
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
