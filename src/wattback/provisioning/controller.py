"""The default controller: it keeps a spare node on while that is worth more than it costs.

For each band of spare nodes and each horizon, a forest learnt from the site's history gives the
chance P that the band is needed, the share I of the horizon for which it idles first, and the
jobs J that would otherwise wait for its boot. With W the watts that being off saves:

    keeping is worth   λ·J·boot + P·cycle - W·I·horizon
    waking is worth    λ·J·boot - (1 - P)·cycle - W·I·horizon

λ, the joules that a second of waiting is worth, rises when the wait runs over its budget.
"""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from wattback.jit import jit
from wattback.provisioning.signs import BANDS, FREE, SIGNS, Reader
from wattback.simulation.policies import IdleTimer
from wattback.simulation.policy import NOTHING, Floats, Ints, Plan, Records, View

HORIZONS_S = np.array([120.0, 480.0, 1_800.0, 5_400.0])
OUTPUTS = 3 * len(HORIZONS_S)  # P, I and J at each
_WAKING_WORTH = 0.7  # below keeping, so that a node does not come and go on a small change
_WAKING_FROM = 1  # the first horizon that outlasts a boot
# Credit is the wait saved up, in budgets of `memory_jobs`. λ goes as exp(-_URGENCY × credit).
_URGENCY, _MOST_CREDIT, _MOST_RISE, _MOST_FALL = 5.0, 1.5, 3.0, 1.2


@dataclass(eq=False)
class Controller:
    """`trees` are rows of a sign, its threshold and two children; a leaf has -1 and its row in
    `leaves`. `budget_s` is the mean wait to aim at, and `memory_jobs` the number of jobs
    over which a miss is made good. `weights` are the relative price of each UTC hour.

    With `timer_s`, on a site where a timer does best, it is that timer, lengthened as the wait
    runs over its budget; the forest takes over if that is not enough.
    """

    roots: list[int]
    trees: list[float]
    leaves: list[float]
    wait_j: float
    budget_s: float
    memory_jobs: float
    weights: list[float] = field(default_factory=lambda: [1.0] * 24)
    timer_s: float = 0.0
    warm_pool: int = 0
    min_on: int = 0
    boot_wear_j: float = 0.0
    min_on_s: float = 120.0
    min_off_s: float = 300.0
    most_cycles: int = 24
    every_s: float = 60.0
    switches_power: ClassVar[bool] = True
    title: ClassVar[str] = "the capacity controller"
    _notes: Any = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        roots, trees = np.array(self.roots), np.array(self.trees)
        sound = len(self.weights) == 24 and len(roots) and not len(trees) % 4
        if sound := sound and self.memory_jobs > 0 and not len(self.leaves) % OUTPUTS:
            sign, _, left, right = trees.reshape(-1, 4).T
            place, split = np.arange(len(sign)), sign >= 0
            onward = (place < left) & (place < right) & (np.maximum(left, right) < len(sign))
            ends = (left >= 0) & (left < len(self.leaves) // OUTPUTS)
            sound = np.where(split, onward & (sign < SIGNS), ends).all()
            sound = sound and 0 <= roots.min() <= roots.max() < len(sign)
        if not sound:
            raise ValueError("the controller's model is damaged; write the file again")

    @property
    def seen_wait_s(self) -> float:
        """The mean wait that it has seen itself add."""
        jobs, waited_s = self._notes.totals if self._notes else (0, 0)
        return float(waited_s / max(1, jobs))

    def decide(self, view: View) -> Plan:
        if not self._notes or len(self._notes.cycles) != len(view.held):
            self._notes = _Notes(self, view)
        notes = self._notes
        signs, jobs, waited_s = notes.reader.read(view)
        notes.totals = notes.totals[0] + jobs, notes.totals[1] + waited_s
        scale = self.memory_jobs * max(self.budget_s, 1e-3)
        notes.credit = min(_MOST_CREDIT, notes.credit + (jobs * self.budget_s - waited_s) / scale)
        if self.timer_s and notes.credit > -1.5:
            after_s = self.timer_s * math.exp(3 * max(0.0, -0.5 - notes.credit)) - self.every_s / 2
            return IdleTimer(after_s, self.warm_pool, self.min_on).decide(view)
        wait_j = self.wait_j * math.exp(min(_MOST_RISE, max(-_MOST_FALL, -_URGENCY * notes.credit)))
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
        self.leaves = np.array(settings.leaves, float).reshape(-1, OUTPUTS)


@jit
def _switch(
    now_s: float, power: Ints, since_s: Floats, usable: Records, held: Floats, signs: Records,
    kind: Ints, order: Ints, figures: Floats, roots: Ints, trees: Floats, leaves: Floats,
    wait_j: float, weight: float, min_on_s: float, min_off_s: float, most_cycles: int,
    cycles: Ints, chosen: Ints,
) -> tuple[int, int]:  # fmt: skip
    """Fill `chosen` with nodes to wake, the most efficient first, and to stop, the least."""
    waking = sleeping = 0
    mean = np.empty(OUTPUTS)
    for c in range(len(signs)):
        watts, cycle_j, boot_s = figures[c, 0] * weight, figures[c, 1] * weight, figures[c, 2]
        free, spare = int(signs[c, 0, FREE]), 0
        for n in range(len(kind)):
            spare += (
                kind[n] == c and usable[n] and held[n] == 0 and (power[n] == 0 or power[n] == 3)
            )
        # The best number of spare nodes, given those that are awake now.
        best, best_j, total_j, below = 0, 0.0, 0.0, 0
        for band in range(len(BANDS)):
            if below >= free:
                break
            for o in range(OUTPUTS):
                mean[o] = 0
            for root in roots:
                at = root
                while trees[at, 0] >= 0:
                    at = int(
                        trees[at, 2 if signs[c, band, int(trees[at, 0])] <= trees[at, 1] else 3]
                    )
                for o in range(OUTPUTS):
                    mean[o] += leaves[int(trees[at, 2]), o] / len(roots)
            top, keep_j, wake_j = min(BANDS[band], free), -np.inf, -np.inf
            for h in range(len(HORIZONS_S)):
                needed, idles, jobs = mean[3 * h], mean[3 * h + 1], mean[3 * h + 2]
                idle_j = watts * idles * HORIZONS_S[h]
                keep_j = max(keep_j, wait_j * jobs * boot_s + needed * cycle_j - idle_j)
                if h >= _WAKING_FROM:
                    jobs -= mean[2]  # too late for those
                    wake_j = max(
                        wake_j,
                        _WAKING_WORTH * wait_j * jobs * boot_s - (1 - needed) * cycle_j - idle_j,
                    )
            for level, each_j in ((min(top, max(below, spare)), keep_j), (top, wake_j)):
                total_j += (level - below) * each_j
                if total_j > best_j:
                    best, best_j = level, total_j
                below = level
        if watts <= 0:
            best = spare  # nothing is gained by switching
        for i in range(len(order) if best != spare else 0):
            n = order[i] if best > spare else order[len(order) - 1 - i]
            if kind[n] != c or not usable[n] or held[n] > 0 or best == spare:
                continue
            if best > spare and power[n] == 2 and now_s - since_s[n] >= min_off_s:
                chosen[0, waking] = n
                waking, spare = waking + 1, spare + 1
            elif (
                best < spare
                and power[n] == 0
                and now_s - since_s[n] >= min_on_s
                and cycles[n] < most_cycles
            ):
                chosen[1, sleeping] = n
                sleeping, spare, cycles[n] = sleeping + 1, spare - 1, cycles[n] + 1
    return waking, sleeping
