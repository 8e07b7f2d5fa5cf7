"""Builds the controller's training rows: each minute's features, and the demand that followed."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.jit import jit
from wattback.core.units import SECOND_US
from wattback.history.history import Span
from wattback.levers.power import forest
from wattback.levers.power.features import BANDS, FREE, USED, FeatureTracker
from wattback.levers.power.spares import (
    DELAYED_JOBS,
    HORIZONS_S,
    IDLE_SHARE,
    NEEDED,
    OUTPUTS,
    PER_HORIZON,
)
from wattback.policy.view import View
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

MAX_STEPS = 130_000  # of the past to learn from: 90 days
_MAX_SAMPLES = 20_000  # steps that are kept, counted once for each kind of node
# The targets that choose the splits: J at every horizon, and P at all but the last.
_SPLIT_BY = sorted(
    [*range(DELAYED_JOBS, OUTPUTS, PER_HORIZON), *range(NEEDED, OUTPUTS - PER_HORIZON, PER_HORIZON)]
)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """One row for each sampled step, kind of node and band that had free nodes."""

    times_s: Floats
    features: Records
    targets: Records  # P, I and J at each horizon, as `spares.py` defines them

    def fit(self, until_s: float, seed: int) -> forest.Forest | None:
        """Return a forest fitted to what was known by then, or None if that is too little."""
        rows = np.flatnonzero(self.times_s + HORIZONS_S[-1] <= until_s)
        # The logarithm keeps bursts of jobs from choosing the splits. Leaves count them in full.
        split_by = np.log1p(self.targets[rows][:, _SPLIT_BY])
        return forest.fit(self.features[rows], split_by, self.targets[rows], seed)


@dataclass(eq=False)
class _Sampler:
    """A policy that changes nothing, and keeps the features of an even `share` of its steps."""

    share: float
    every_s: float
    times_s: list[float] = field(default_factory=list)
    samples: list[Records] = field(default_factory=list)
    _tracker: FeatureTracker | None = None
    _samples_due: float = 0.0

    def decide(self, view: View) -> None:
        self._tracker = self._tracker or FeatureTracker.starting_at(view)
        features, _, _ = self._tracker.update(view)
        self._samples_due += self.share
        if self._samples_due >= 1:
            self._samples_due -= 1
            bands = BANDS.searchsorted(len(view.held)) + 1
            self.times_s.append(view.now_s)
            self.samples.append(features[:, :bands].copy())


class _Starts(NamedTuple):
    """The jobs of one kind of node, in the order in which they were given nodes."""

    given_s: Floats
    busy: Ints  # the nodes in use once the job had its own
    weight: Floats  # how much its wait counts


def gather(workload: Workload, base: Scenario, span: Span, every_s: float) -> TrainingData | None:
    """Return training data from a replay of the span, or None if it is too short to give any."""
    since_us = max(span[0], span[1] - int(MAX_STEPS * every_s * SECOND_US))
    kinds = workload.site.kind.max() + 1
    share = min(1.0, _MAX_SAMPLES / kinds * every_s * SECOND_US / max(1, span[1] - since_us))
    scenario = replace(base, policies=(*base.policies, _Sampler(share, every_s)), since_us=since_us)
    trace = simulate(workload, scenario, span[1], "Learning the site's habits")
    sampler = cast(_Sampler, trace.policies[-1])
    if not sampler.samples:
        return None
    times_s, features = np.array(sampler.times_s), np.stack(sampler.samples)
    starts = trace.starts[np.argsort(trace.starts["given"], kind="stable")]
    given_s = (starts["given"] + workload.origin_us) / SECOND_US
    weight = _wait_weights(workload, starts["job"])
    kind_of_start = workload.families["kind"][workload.tasks["family"][starts["job"]]]
    targets = np.zeros((*features.shape[:3], OUTPUTS), np.float32)
    for kind in range(kinds):
        own = kind_of_start == kind
        own_starts = _Starts(given_s[own], starts["busy"][own].astype(np.int64), weight[own])
        boot_s = float(workload.site.boot_s[workload.site.kind == kind].mean())
        used, free = (features[:, kind, 0, column].astype(np.int64) for column in (USED, FREE))
        own_targets = np.zeros(targets[:, kind].shape)
        _fill_targets(times_s, used, free, own_starts, boot_s, own_targets)
        targets[:, kind] = own_targets
    band_bottoms = np.append(0, BANDS)[: features.shape[2]]
    has_free = band_bottoms < features[:, :, :1, FREE]
    return TrainingData(times_s[np.nonzero(has_free)[0]], features[has_free], targets[has_free])


def _wait_weights(workload: Workload, attempts: Ints) -> Floats:
    """Return how much each attempt's wait counts.

    A job counts from 0.5 to 1.5, by the rank of its priority. The attempts of a chain or an array
    share one job's weight, as they do in the mean wait.
    """
    priority = workload.tasks["priority"][attempts]
    ordered = np.sort(priority)
    twice_rank = ordered.searchsorted(priority) + ordered.searchsorted(priority, "right")
    jobs = workload.jobs[attempts]
    weight: Floats = (0.5 + twice_rank / (2 * max(1, len(attempts)))) / np.bincount(jobs)[jobs]
    return weight


@jit
def _fill_targets(
    times_s: Floats, used: Ints, free: Ints, starts: _Starts, boot_s: float, targets: Floats
) -> None:
    """Fill in P, I and J for one node of each band at each time, from the starts that followed.

    A job would have waited if more nodes are in use with it than were at any time up to a boot
    before it. Heights are counted in nodes above those that were in use at the sampled time.
    """
    given_s, busy, weight = starts
    first = 0
    for step in range(len(times_s)):
        while first < len(given_s) and given_s[first] <= times_s[step]:
            first += 1
        for band in range(targets.shape[1]):
            for horizon in range(len(HORIZONS_S)):
                targets[step, band, PER_HORIZON * horizon + IDLE_SHARE] = 1
        peak = booted_height = 0
        job = earlier = first
        while job < len(given_s) and given_s[job] <= times_s[step] + HORIZONS_S[-1]:
            while earlier < job and given_s[earlier] <= given_s[job] - boot_s:
                booted_height = max(booted_height, busy[earlier] - used[step])
                earlier += 1
            height, after_s = min(busy[job] - used[step], free[step]), given_s[job] - times_s[step]
            below = 0
            for band in range(targets.shape[1] if height > booted_height else 0):
                if below >= height:
                    break
                top = min(BANDS[band], free[step])
                newly_needed = max(0, min(top, height) - max(below, peak)) / (top - below)
                delayed = weight[job] * (height <= top) / (top - below)
                for horizon in range(len(HORIZONS_S)):
                    if after_s <= HORIZONS_S[horizon]:
                        column, busy_share = (
                            PER_HORIZON * horizon,
                            1 - after_s / HORIZONS_S[horizon],
                        )
                        targets[step, band, column + NEEDED] += newly_needed
                        targets[step, band, column + IDLE_SHARE] -= newly_needed * busy_share
                        targets[step, band, column + DELAYED_JOBS] += delayed
                below = top
            peak, job = max(peak, height), job + 1
