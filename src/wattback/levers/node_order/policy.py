"""The policy that orders nodes by the energy that a job is expected to take on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.units import DAY_S, HOUR_S
from wattback.policy.plan import NOTHING, Plan
from wattback.policy.settings import Positive
from wattback.policy.view import View, least_of_kind

# These numbers are judgements, with no published source.
_HALF_LIFE_S = 90.0 * DAY_S  # of all that has been seen
_PRIOR_FAILURES = 2  # how strongly a node's failure rate is drawn toward the fleet's
_MIN_WATCHED_S = DAY_S
_STEP = 0.01  # a difference of under 1% is not worth a move

# These keep the formula finite.
_MIN_FAILURES_IN_A_JOB, _MAX_FAILURES_IN_A_JOB = 1e-12, 20
_MIN_WATTS = 1e-3


@dataclass
class _Totals:
    """Sums that decay with time. The fields' names are keys of the live loop's state file."""

    failures: Floats  # by node
    watched_s: float = 0.0
    work_s: float = 0.0  # node-seconds of the jobs that have ended
    work_by_length: float = 0.0  # the same, with each job's multiplied by its run time

    def add(self, view: View, step_s: float) -> None:
        """Let `step_s` pass, and add the view's failures and ended jobs."""
        kept = 0.5 ** (step_s / _HALF_LIFE_S)
        run_s = view.ended["end_s"] - view.ended["start_s"]
        work_s = np.nan_to_num(run_s * view.ended["size"])
        self.watched_s = kept * self.watched_s + step_s
        self.work_s = kept * self.work_s + work_s.sum()
        self.work_by_length = kept * self.work_by_length + np.nansum(work_s * run_s)
        self.failures *= kept
        np.add.at(self.failures, view.failed, 1)

    def failures_in_a_job(self) -> Floats:
        """Return λT for each node: the failures to expect during a job of typical length."""
        mean = self.failures.mean()
        shrunk = mean * (self.failures + _PRIOR_FAILURES) / (mean + _PRIOR_FAILURES)
        rate = shrunk / max(_MIN_WATCHED_S, self.watched_s)
        expected: Floats = rate * self.work_by_length / max(1.0, self.work_s)
        return expected.clip(_MIN_FAILURES_IN_A_JOB, _MAX_FAILURES_IN_A_JOB)


@dataclass(eq=False)
class NodeOrder:
    """Sends jobs to the nodes on which their expected energy is least.

        watts a CPU × (exp(λT) - 1) / (λT)

    λ is the node's failures a second so far, shrunk to the fleet's, and T the jobs' mean run time
    in seconds, weighted by their work. The second factor is how many times its own length a job
    takes, if failures come at random and each sends it back to its start. So it overstates the loss
    of jobs that checkpoint. Only the watts above idle count, unless the nodes left empty will
    `sleep`. `order` is the latest order that it gave.
    """

    sleep: bool = False
    every_s: Positive = float(HOUR_S)
    order: Floats = field(default_factory=lambda: np.zeros(0), init=False, repr=False)
    _totals: _Totals | None = field(default=None, init=False, repr=False)
    title: ClassVar[str] = "nodes in order of expected energy"

    def decide(self, view: View) -> Plan:
        """Return a plan with the nodes' order within each kind, if that order has changed."""
        site = view.site
        if self._totals is None or len(self._totals.failures) != len(site.names):
            self._totals = _Totals(np.zeros(len(site.names)))
        self._totals.add(view, self.every_s)
        failures = self._totals.failures_in_a_job()
        empty_w = site.off_w if self.sleep else site.idle_w
        watts_a_cpu = (site.full_w - empty_w).clip(_MIN_WATTS) / site.cpus
        log_energy = np.log(watts_a_cpu * np.expm1(failures) / failures)
        order = np.round((log_energy - least_of_kind(log_energy, site.kind)) / _STEP)
        if np.array_equal(order, self.order):
            return NOTHING
        self.order = order
        return Plan(order=order, reason="least expected energy first")

    def dump_state(self) -> dict[str, Any]:
        """Return its latest order and its counts of failures and work, as plain data."""
        return {"order": self.order, "totals": dict(vars(self._totals))} if self._totals else {}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Carry on from what `dump_state` returned."""
        if state:
            self.order, self._totals = state["order"], _Totals(**state["totals"])
