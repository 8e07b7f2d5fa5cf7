"""The policy that orders nodes."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.units import DAY_S, HOUR_S
from wattback.policy.plan import NOTHING, Plan
from wattback.policy.settings import Positive
from wattback.policy.view import View, least_of_kind


@dataclass(eq=False)
class NodeOrder:
    """Sends jobs to the nodes on which their expected energy is least.

        watts a CPU × (exp(λT) - 1) / (λT)

    λ is the node's failure rate so far, shrunk to the fleet's, and T the length of a typical
    job. Only the watts above idle count, unless the nodes left empty will `sleep`.
    """

    sleep: bool = False
    every_s: Positive = float(HOUR_S)
    _failures: Floats = field(default_factory=lambda: np.zeros(0), init=False, repr=False)
    # Seconds watched; node-seconds of work; and those, each times its job's length.
    _sums: Floats = field(default_factory=lambda: np.zeros(0), init=False, repr=False)
    order: Floats = field(default_factory=lambda: np.zeros(0), init=False, repr=False)  # its latest
    title: ClassVar[str] = "nodes in order of expected energy"
    _MEMORY_S: ClassVar[float] = 90.0 * DAY_S
    _STEP: ClassVar[float] = 0.01  # smaller differences are not worth a move

    def decide(self, view: View) -> Plan:
        site = view.site
        if len(self._failures) != len(site.names):
            self._failures, self._sums = np.zeros(len(site.names)), np.zeros(3)
        fading = 0.5 ** (self.every_s / self._MEMORY_S)
        run_s = view.ended["end_s"] - view.ended["start_s"]
        work_s = np.nan_to_num(run_s * view.ended["size"])
        self._sums = fading * self._sums + [self.every_s, work_s.sum(), np.nansum(work_s * run_s)]
        self._failures *= fading
        np.add.at(self._failures, view.failed, 1)
        usual = self._failures.mean()
        rate = usual * (self._failures + 2) / (usual + 2) / max(DAY_S, self._sums[0])
        risk = (rate * self._sums[2] / max(1.0, self._sums[1])).clip(1e-12, 20)
        watts = (site.full_w - (site.off_w if self.sleep else site.idle_w)).clip(1e-3) / site.cpus
        order = np.log(watts * np.expm1(risk) / risk)
        order = np.round((order - least_of_kind(order, site.kind)) / self._STEP)
        if np.array_equal(order, self.order):
            return NOTHING
        self.order = order
        return Plan(order=order, reason="least expected energy first")
