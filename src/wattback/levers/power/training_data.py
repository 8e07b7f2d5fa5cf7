"""Teaches the default controller from the site's own past: the signs, and what followed them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.jit import jit
from wattback.core.units import SECOND_US
from wattback.history.history import Span
from wattback.levers.power import forest
from wattback.levers.power.controller import HORIZONS_S, OUTPUTS
from wattback.levers.power.features import BANDS, FREE, USED, Reader
from wattback.policy.view import View
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

MAX_STEPS = 130_000  # of the past to learn from: 90 days
_SAMPLES = 20_000
_SPLIT_BY = [0, 2, 3, 5, 6, 8, 11]  # of the outcomes: P and J


@dataclass(eq=False)
class _Observer:
    """A policy that does nothing, and keeps a share of the signs that it sees."""

    share: float
    every_s: float
    reader: Reader | None = None
    kept: list[tuple[float, Records]] = field(default_factory=list)
    _owed: float = 0.0

    def decide(self, view: View) -> None:
        self.reader = self.reader or Reader(view)
        signs = self.reader.read(view)[0]
        self._owed += self.share
        if self._owed >= 1:
            self._owed -= 1
            self.kept.append(
                (view.now_s, signs[:, : BANDS.searchsorted(len(view.held)) + 1].copy())
            )


@dataclass(frozen=True, eq=False)
class Lessons:
    """Rows of signs, when each was seen and what followed it."""

    times_s: Floats
    signs: Records
    outcomes: Records

    def forest(self, until_s: float, seed: int) -> dict[str, Any] | None:
        """The controller's model, from what was known by then. None if that is too little."""
        rows = np.flatnonzero(self.times_s + HORIZONS_S[-1] <= until_s)
        # Bursts of jobs are tamed for choosing the splits, but count in full at the leaves.
        tamed = np.log1p(self.outcomes[rows][:, _SPLIT_BY])
        return forest.fit(self.signs[rows], tamed, self.outcomes[rows], seed)


def gather(workload: Workload, base: Scenario, span: Span, every_s: float) -> Lessons | None:
    """Watch the site as it ran in this span. None if nothing was seen."""
    since_us = max(span[0], span[1] - int(MAX_STEPS * every_s * SECOND_US))
    kinds = workload.site.kind.max() + 1
    observer = _Observer(
        min(1.0, _SAMPLES / kinds * every_s * SECOND_US / max(1, span[1] - since_us)), every_s
    )
    scenario = replace(base, policies=(*base.policies, observer), since_us=since_us)
    trace = simulate(workload, scenario, span[1], "Learning the site's habits")
    seen: Any = trace.policies[-1]
    if not (kept := seen.kept):
        return None
    times, signs = np.array([time for time, _ in kept]), np.stack([signs for _, signs in kept])
    starts = trace.starts[np.argsort(trace.starts["given"], kind="stable")]
    tasks = workload.tasks[starts["job"]]
    # A wait counts from half to one and a half, by the job's place among the priorities.
    ordered = np.sort(tasks["priority"])
    places = ordered.searchsorted(tasks["priority"]) + ordered.searchsorted(
        tasks["priority"], "right"
    )
    weight = 0.5 + places / (2 * max(1, len(places)))
    # The attempts of a chain or an array share one job's weight, as they do in the mean wait.
    jobs = workload.jobs[starts["job"]]
    weight /= np.bincount(jobs)[jobs]
    given_s = (starts["given"] + workload.origin_us) / SECOND_US
    outcomes = np.zeros((*signs.shape[:3], OUTPUTS), np.float32)
    for c in range(kinds):
        own = workload.families["kind"][tasks["family"]] == c
        boot_s = float(workload.site.boot_s[workload.site.kind == c].mean())
        used, free = (signs[:, c, 0, column].astype(np.int64) for column in (USED, FREE))
        found = np.zeros(outcomes[:, c].shape)
        _follow(
            times,
            used,
            free,
            given_s[own],
            starts["busy"][own].astype(np.int64),
            weight[own],
            boot_s,
            found,
        )
        outcomes[:, c] = found
    real = np.append(0, BANDS)[: signs.shape[2]] < signs[:, :, :1, FREE]
    return Lessons(times[np.nonzero(real)[0]], signs[real], outcomes[real])


@jit
def _follow(
    times: Floats, used: Ints, free: Ints, given_s: Floats, busy: Ints, weight: Floats,
    boot_s: float, found: Floats,
) -> None:  # fmt: skip
    """P, I and J for each time and band, each for one node, from the starts that came after.

    A job waits if more nodes are in use with it than were at any time up to a boot before.
    """
    first = 0
    for t in range(len(times)):
        while first < len(given_s) and given_s[first] <= times[t]:
            first += 1
        peak = ready = 0
        j = booted = first
        for band in range(found.shape[1]):
            for h in range(len(HORIZONS_S)):
                found[t, band, 3 * h + 1] = 1
        while j < len(given_s) and given_s[j] <= times[t] + HORIZONS_S[-1]:
            while booted < j and given_s[booted] <= given_s[j] - boot_s:
                ready, booted = max(ready, busy[booted] - used[t]), booted + 1
            height, after_s = min(busy[j] - used[t], free[t]), given_s[j] - times[t]
            below = 0
            for band in range(found.shape[1] if height > ready else 0):
                top = min(BANDS[band], free[t])
                if below >= height:
                    break
                newly = max(0, min(top, height) - max(below, peak)) / (top - below)
                for h in range(len(HORIZONS_S)):
                    if after_s <= HORIZONS_S[h]:
                        found[t, band, 3 * h] += newly
                        found[t, band, 3 * h + 1] -= newly * (1 - after_s / HORIZONS_S[h])
                        found[t, band, 3 * h + 2] += weight[j] * (height <= top) / (top - below)
                below = top
            peak, j = max(peak, height), j + 1
