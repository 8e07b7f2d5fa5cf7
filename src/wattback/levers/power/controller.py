"""The default controller: it keeps a spare node on while that is worth more than it costs.

For each band of spare nodes and each horizon, a forest learnt from the site's history gives the
chance P that the band is needed, the share I of the horizon for which it idles first, and the
jobs J that would otherwise wait for its boot. With W the watts that being off saves:

    keeping is worth   λ·J·boot + P·cycle - W·I·horizon
    waking is worth    λ·J·boot - (1 - P)·cycle - W·I·horizon

λ, the joules that a second of waiting is worth, rises when the wait runs over its budget.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.jit import inner, jit
from wattback.levers.power.features import BANDS, FEATURES, FREE, Reader
from wattback.levers.power.forest import is_sound, predict
from wattback.levers.power.timer import IdleTimer
from wattback.policy.plan import NOTHING, Plan
from wattback.policy.settings import NotNegative, Number, Positive, WholeNumber
from wattback.policy.view import View
from wattback.simulation.kernel.records import OFF, ON, STARTING

HORIZONS_S = np.array([120.0, 480.0, 1_800.0, 5_400.0])
OUTPUTS = 3 * len(HORIZONS_S)  # P, I and J at each
_WAKING_WORTH = 0.7  # below keeping, so that a node does not come and go on a small change
_WAKING_FROM = 1  # the first horizon that outlasts a boot
# Credit is the wait saved up, in budgets of `memory_jobs`. λ goes as exp(-_URGENCY × credit).
_URGENCY, _MAX_CREDIT, _MAX_RISE, _MAX_FALL = 5.0, 1.5, 3.0, 1.2
# The features of a policy file that does not name its own, as the first release wrote them.
_UNNAMED_FEATURES = (
    "band band_unused_s free_above_band queued_in_band used_nodes free_nodes hour weekday queued "
    "queued_size fitting fitting_size new new_size youngest_s oldest_size smallest_size due "
    "due_size due_later_size running ending_size ending_later_size at_limit_size last_start_s "
    "last_end_s ended_size net_growth started_300s started_size_300s started_2400s "
    "started_size_2400s started_20000s started_size_20000s started_200000s started_size_200000s "
    "peak_150s peak_600s peak_2400s peak_14400s peak_86000s "
).split()


@dataclass(eq=False)
class Controller:
    """Keeps spare nodes on as the site's demand requires.

    `roots`, `trees` and `leaves` are a forest, whose splits are on the `features` of these names.
    `budget_s` is the mean wait to aim at, and
    `memory_jobs` the number of jobs over which a miss is made good. `weights` are the relative
    price of each UTC hour. With `merge_repeats`, a chain of retries or an array counts as one job.

    With `timer_s`, on a site where a timer does best, it is that timer, lengthened as the wait
    runs over its budget; the forest takes over if that is not enough.
    """

    roots: list[int]
    trees: list[Number]
    leaves: list[Number]
    wait_j: NotNegative
    budget_s: NotNegative
    memory_jobs: NotNegative
    weights: list[Number] = field(default_factory=lambda: [1.0] * 24)
    timer_s: NotNegative = 0.0
    warm_pool: WholeNumber = 0
    min_on: WholeNumber = 0
    boot_wear_j: NotNegative = 0.0
    min_on_s: NotNegative = 120.0
    min_off_s: NotNegative = 300.0
    most_cycles: WholeNumber = 24
    every_s: Positive = 60.0
    merge_repeats: bool = False
    features: list[str] = field(default_factory=_UNNAMED_FEATURES.copy, repr=False)
    switches_power: ClassVar[bool] = True
    title: ClassVar[str] = "the capacity controller"
    _notes: Any = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        sound = len(self.weights) == 24 and self.memory_jobs > 0
        if not (
            sound and is_sound(self.roots, self.trees, self.leaves, len(self.features), OUTPUTS)
        ):
            raise ValueError("the controller's model is damaged; write the file again")
        if unknown := set(self.features) - set(FEATURES):
            raise ValueError(
                f"the controller's model uses the feature {min(unknown)}, which this release does "
                "not have; write the file again"
            )

    @property
    def seen_wait_s(self) -> float:
        """The mean wait that it has seen itself add."""
        jobs, waited_s = self._notes.totals if self._notes else (0, 0)
        return float(waited_s / max(1, jobs))

    def waiting(self, factor: float) -> "Controller":
        """The same, but aiming at this many times the wait."""
        return replace(self, budget_s=self.budget_s * factor, wait_j=self.wait_j / factor)

    def decide(self, view: View) -> Plan:
        if not self._notes or len(self._notes.cycles) != len(view.held):
            self._notes = _Notes(self, view)
        notes = self._notes
        signs, jobs, waited_s = notes.reader.read(view, self.merge_repeats)
        notes.totals = notes.totals[0] + jobs, notes.totals[1] + waited_s
        scale = self.memory_jobs * max(self.budget_s, 1e-3)
        notes.credit = min(_MAX_CREDIT, notes.credit + (jobs * self.budget_s - waited_s) / scale)
        if self.timer_s and notes.credit > -1.5:
            after_s = self.timer_s * math.exp(3 * max(0.0, -0.5 - notes.credit)) - self.every_s / 2
            return IdleTimer(after_s, self.warm_pool, self.min_on).decide(view)
        wait_j = self.wait_j * math.exp(min(_MAX_RISE, max(-_MAX_FALL, -_URGENCY * notes.credit)))
        if (day := view.now_s // 86_400) != notes.day:
            notes.day, notes.cycles[:] = day, 0
        weight = self.weights[int(view.now_s // 3_600 % 24)]
        waking, sleeping = _switch(
            view.now_s, view.power, view.since_s, view.usable, view.held, signs, notes.kind,
            notes.order, notes.figures, notes.roots, notes.trees, notes.leaves, wait_j, weight,
            self.min_on_s, self.min_off_s, self.most_cycles, notes.cycles, notes.chosen,
        )  # fmt: skip
        if not waking and not sleeping:
            return NOTHING
        reason = f"spare nodes for the jobs expected, at {wait_j:.3g} J a second of waiting"
        wake, sleep = notes.chosen[0, :waking].copy(), notes.chosen[1, :sleeping].copy()
        return Plan(wake=wake, sleep=sleep, reason=reason)


class _Notes:
    def __init__(self, settings: Controller, view: View) -> None:
        site, self.reader = view.site, Reader(view)
        self.kind, self.credit, self.day = site.kind, 0.0, 0.0
        self.totals = 0.0, 0.0
        self.order = np.argsort((site.full_w + site.idle_w) / site.cpus, kind="stable")
        self.cycles = np.zeros(len(site.kind), np.int64)
        self.chosen = np.zeros((2, len(site.kind)), np.int64)
        cycle_j = (site.boot_w - site.off_w) * (site.boot_s + site.stop_s) + settings.boot_wear_j
        columns = (site.idle_w - site.off_w, cycle_j, site.boot_s)
        counts = np.bincount(site.kind).clip(1)
        self.figures = np.column_stack([np.bincount(site.kind, c) / counts for c in columns])
        self.roots = np.array(settings.roots, np.int64)
        self.trees = np.array(settings.trees, float).reshape(-1, 4)
        places = np.array([FEATURES.index(name) for name in settings.features])
        splits = self.trees[:, 0] >= 0
        self.trees[splits, 0] = places[self.trees[splits, 0].astype(int)]
        self.leaves = np.array(settings.leaves, float).reshape(-1, OUTPUTS)


@inner
def _worth_j(mean: Floats, delay_j: float, cycle_j: float, watts: float) -> tuple[float, float]:
    """What keeping and waking a spare node are worth, each at its best horizon."""
    keep_j = wake_j = -np.inf
    for h in range(len(HORIZONS_S)):
        needed, idles, jobs = mean[3 * h], mean[3 * h + 1], mean[3 * h + 2]
        idle_j = watts * idles * HORIZONS_S[h]
        keep_j = max(keep_j, delay_j * jobs + needed * cycle_j - idle_j)
        if h >= _WAKING_FROM:
            jobs -= mean[2]  # too late for those
            wake_j = max(wake_j, _WAKING_WORTH * delay_j * jobs - (1 - needed) * cycle_j - idle_j)
    return keep_j, wake_j


@jit
def _switch(
    now_s: float, power: Ints, since_s: Floats, usable: Records, held: Floats, signs: Records,
    kind: Ints, order: Ints, figures: Floats, roots: Ints, trees: Floats, leaves: Floats,
    wait_j: float, weight: float, min_on_s: float, min_off_s: float, most_cycles: int,
    cycles: Ints, chosen: Ints,
) -> tuple[int, int]:  # fmt: skip
    """Fill `chosen` with nodes to wake, the most efficient first, and to stop, the least."""
    waking = sleeping = 0
    spares, mean, walks = np.zeros(len(signs), np.int64), np.empty(OUTPUTS), np.empty_like(roots)
    for n in range(len(kind)):
        spares[kind[n]] += usable[n] & (held[n] == 0) & ((power[n] == ON) | (power[n] == STARTING))
    for c in range(len(signs)):
        watts, cycle_j, boot_s = figures[c, 0] * weight, figures[c, 1] * weight, figures[c, 2]
        free, spare = int(signs[c, 0, FREE]), spares[c]
        # The best number of spare nodes, given those that are awake now.
        best, best_j, total_j, below = 0, 0.0, 0.0, 0
        for band in range(len(BANDS)):
            if below >= free:
                break
            predict(roots, trees, leaves, signs[c, band], walks, mean)
            keep_j, wake_j = _worth_j(mean, wait_j * boot_s, cycle_j, watts)
            top = min(BANDS[band], free)
            for level, each_j in ((min(top, max(below, spare)), keep_j), (top, wake_j)):
                total_j += (level - below) * each_j
                if total_j > best_j:
                    best, best_j = level, total_j
                below = level
        if watts <= 0:
            best = spare  # nothing is gained by switching
        for i in range(len(order)):
            if best == spare:
                break
            n = order[i] if best > spare else order[len(order) - 1 - i]
            if kind[n] != c or not usable[n] or held[n] > 0:
                continue
            if best > spare and power[n] == OFF and now_s - since_s[n] >= min_off_s:
                chosen[0, waking] = n
                waking, spare = waking + 1, spare + 1
            elif (
                best < spare
                and power[n] == ON
                and now_s - since_s[n] >= min_on_s
                and cycles[n] < most_cycles
            ):
                chosen[1, sleeping] = n
                sleeping, spare, cycles[n] = sleeping + 1, spare - 1, cycles[n] + 1
    return waking, sleeping
