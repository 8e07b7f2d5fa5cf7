"""Trains the default controller for a site: its forest, its price of waiting and its budget."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from wattback.core import progress
from wattback.core.arrays import Floats
from wattback.core.units import HOUR_US, KWH_J, SECOND_US
from wattback.energy.tariff import filled
from wattback.history.history import Span
from wattback.levers.candidates import PlanLimits
from wattback.levers.power import training_data
from wattback.levers.power.controller import Controller
from wattback.levers.power.features import FEATURES
from wattback.levers.power.tuning import Trial, Trials, bisect
from wattback.simulation.workload import Workload

# These are judgements, made on the public logs of Mason, Kestrel, ThetaGPU and RICC.
AIM_SHARE = 0.85  # of the wait allowed: feedback overshoots, so the controller aims below it
HELD_OUT_SHARE = 0.35
_MAX_HELD_OUT_STEPS = 40_000
_NEAR_SHARE = 0.005  # of the best saving: no wait is spent on a smaller gain
# The price of waiting is searched for between these multiples of the watts that one node saves.
_MIN_PRICE, _MAX_PRICE, _PRICE_TRIALS = 1 / 30, 1_000, 5
_MEMORIES_IN_SPAN, _MIN_MEMORY_JOBS = 4, 20.0  # `memory_jobs` is a quarter of the span's jobs
_MIN_SEEN_SHARE, _MAX_SEEN_SHARE = 0.25, 1.5

_NO_FEEDBACK = 1e11  # as `memory_jobs`


def held_out(span: Span) -> Span:
    """Return the last part of the span. Policies are compared there, on days not trained on."""
    longest_us = _MAX_HELD_OUT_STEPS * Controller.every_s * SECOND_US
    return span[1] - int(min(HELD_OUT_SHARE * (span[1] - span[0]), longest_us)), span[1]


def train(
    trials: Trials, span: Span, limits: PlanLimits, seed: int, rescheduled: Trials | None = None
) -> tuple[Controller, float] | None:
    """Return a controller trained on the span, and the `net_kwh` to expect of it in `trials`.

    `trials` are on the span's held-out part. The price of waiting is tuned there, with a model
    that has not seen it. With `rescheduled`, the controller aims to keep the wait that way too.
    The result is None if there is too little to learn from, or if no price keeps the limits.
    """
    workload, aim_s = trials.workload, AIM_SHARE * limits.wait_s
    data = training_data.gather(workload, trials.base, span, Controller.every_s)
    progress.tell("Learning the site's habits")
    if not data or not (forest := data.fit(trials.span[0] / SECOND_US, seed)):
        return None
    fixed = Controller(
        *forest,
        wait_j=0,
        budget_s=aim_s,
        memory_jobs=_NO_FEEDBACK,
        weights=_hourly_weights(workload, span),
        boot_wear_j=round(trials.boot_kwh * KWH_J),
        most_cycles=limits.cycles,
        merge_repeats=True,
        features=list(FEATURES),
    )
    saved_w = max(1.0, float((workload.site.idle_w - workload.site.off_w).mean()))

    def attempt(wait_j: float) -> Trial:
        controller = replace(fixed, wait_j=wait_j)
        trial = trials(controller)
        if not rescheduled:
            return trial
        other = rescheduled(controller)
        return replace(trial, added_wait_s=max(trial.added_wait_s, other.added_wait_s))

    low_j, high_j = _MIN_PRICE * saved_w, _MAX_PRICE * saved_w
    tried = dict(bisect(attempt, lambda t: t.added_wait_s <= aim_s, low_j, high_j, _PRICE_TRIALS))
    if all(trial.added_wait_s > limits.wait_s for trial in tried.values()):
        return None
    starts_us = workload.tasks["start"] + workload.origin_us
    started = ~workload.tasks["never_started"] & (starts_us >= span[0]) & (starts_us < span[1])
    jobs = len(np.unique(workload.jobs[started]))
    forest = data.fit(span[1] / SECOND_US, seed) or forest
    tuned = replace(
        fixed,
        **forest._asdict(),
        wait_j=_best_wait_j(tried, aim_s),
        budget_s=round(aim_s * _seen_share(tried), 3),
        memory_jobs=max(_MIN_MEMORY_JOBS, float(jobs // _MEMORIES_IN_SPAN)),
    )
    return tuned, _net_kwh_at(tried, aim_s)


def _best_wait_j(tried: Mapping[float, Trial], aim_s: float) -> float:
    """Return the highest price of waiting that keeps the aim and saves nearly the most."""
    kept = {j: trial.net_kwh for j, trial in tried.items() if trial.added_wait_s <= aim_s}
    best_kwh = max(kept.values(), default=0)
    near = (j for j in kept if kept[j] >= best_kwh - _NEAR_SHARE * abs(best_kwh))
    return float(f"{max(near, default=max(tried)):.4g}")


def _net_kwh_at(tried: Mapping[float, Trial], aim_s: float) -> float:
    """Return the saving at the wait that feedback will steer to, between those of the trials."""
    waits_s, kwh = zip(*sorted((t.added_wait_s, t.net_kwh) for t in tried.values()), strict=True)
    return float(np.interp(aim_s, waits_s, np.maximum.accumulate(kwh)))


def _seen_share(tried: Mapping[float, Trial]) -> float:
    """Return the share of the added wait that the controller sees, since it can only estimate."""
    true_s = np.array([trial.added_wait_s for trial in tried.values()])
    seen_s = np.array([cast(Controller, t.policies[-1]).seen_wait_s for t in tried.values()])
    weight = 1 / (1 + abs(true_s))
    if true_s @ weight <= 0:
        return 1.0
    return float(np.clip(seen_s @ weight / (true_s @ weight), _MIN_SEEN_SHARE, _MAX_SEEN_SHARE))


def _hourly_weights(workload: Workload, span: Span) -> list[float]:
    """Return the relative price, or else carbon, of each UTC hour in the span."""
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
