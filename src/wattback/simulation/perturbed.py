"""Replays a rescheduled scenario and its baseline again, with small delays to the submissions."""

import copy
from dataclasses import replace

import numpy as np

from wattback.core import parallel
from wattback.core.arrays import Floats
from wattback.history.history import Span
from wattback.simulation import mapped, noise, waits
from wattback.simulation.measure import Change
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario, ScenarioKey
from wattback.simulation.workload import Workload

_SEED_STEP = 1_000_000  # more than there can be runs, so that no two seeds share a perturbation


class Perturbed:
    """The further runs of a baseline and of any number of scenarios. Each is replayed once."""

    def __init__(
        self, workload: Workload, base: Scenario, span: Span, runs: int = noise.RUNS
    ) -> None:
        self._workload, self._base, self._span = workload, base, span
        self._runs = runs if base.reschedule else 1
        self._known_s: parallel.Memo[Floats] = parallel.Memo()

    def against(self, base: Scenario) -> "Perturbed":
        """Return the same runs, set against another baseline whose jobs start in the same way."""
        other = copy.copy(self)
        other._base = base
        return other

    def averaged(self, change: Change, scenario: Scenario) -> Change:
        """Return the change of a scenario's first run, with the mean added waits of all runs.

        As logged there is no queue to reorder, and the change is returned as it is.
        """
        if self._runs == 1:
            return change

        def added(run: int) -> waits.Wait:
            perturbation = scenario.seed * _SEED_STEP + run
            before_s = self._waits_s(self._base, run, perturbation)
            added_s = self._waits_s(scenario, run, perturbation) - before_s
            return waits.summary(self._workload, added_s)

        others = parallel.each(added, range(1, self._runs))
        wait, spread = noise.averaged([change.wait, *others])
        return replace(
            change,
            added_wait_s=wait.mean_s,
            p95_added_wait_s=wait.p95_s,
            wait=wait,
            wait_noise=spread,
        )

    def _waits_s(self, scenario: Scenario, run: int, perturbation: int) -> Floats:
        scenario = replace(scenario, seed=scenario.seed + run, perturbation=perturbation)

        def replayed() -> Floats:
            doing = f"Measuring queue noise, run {run + 1}"
            trace = simulate(self._workload, scenario, doing=doing)
            waits_s = waits.of_tasks(self._workload, trace, self._span)
            return mapped.moved(np.where(trace.deferrable, np.nan, waits_s))  # as `waits.added`

        return self._known_s.get(ScenarioKey(scenario), replayed)
