"""Turns simulated runs into figures, with intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from wattback.core.arrays import Floats, Records
from wattback.core.units import KWH_J
from wattback.studies.workflow.result import Estimate, Outcome
from wattback.studies.workflow.simulator import Simulator

UNKNOWN = Estimate(None, None, None)


@dataclass(frozen=True)
class NodePower:
    """One node's watts, and what a kWh at the node costs and emits, with PUE."""

    idle_w: float
    busy_w: float
    price: float | None = None
    co2_kg: float | None = None

    def kwh(self, runs: Records | np.void, nodes: int) -> Floats:
        """Return each run's energy [kWh], with every node held until the run ends.

            energy = idle_w·nodes·makespan + (busy_w - idle_w)·busy time

        A node that is down draws its idle watts. Storage and network are left out.
        """
        idle_j = self.idle_w * nodes * runs["makespan_s"]
        return np.asarray((idle_j + (self.busy_w - self.idle_w) * runs["busy_s"]) / KWH_J)

    def priced(self, kwh: float | None) -> tuple[float | None, float | None]:
        """Return the cost and the CO2 [kg] of that energy. What is unknown is None."""
        cost, co2_kg = (
            None if kwh is None or rate is None else kwh * rate
            for rate in (self.price, self.co2_kg)
        )
        return cost, co2_kg


def estimate(values: Floats, minimum: float = -np.inf, maximum: float = np.inf) -> Estimate:
    """Return the mean and Student's 95% interval, cut to the values that are possible.

    The interval is too narrow where a few rare, long runs make much of the mean.
    """
    mean = float(values[0] + (values - values[0]).mean())  # exact if all are alike
    if len(values) < 2:
        return Estimate(mean, None, None)
    half = float(stdtrit(len(values) - 1, 0.975) * (values - mean).std(ddof=1) / len(values) ** 0.5)
    return Estimate(
        mean, min(mean, max(minimum, mean - half)), max(mean, min(maximum, mean + half))
    )


def _ratio(need: float, used: Estimate) -> Estimate:
    """Return the failure-free figure over an estimate, with the interval's ends swapped."""
    return Estimate(*(need / x if x else None for x in (used.mean, used.high, used.low)))


def outcome(simulator: Simulator, power: NodePower, runs: Records) -> Outcome:
    """Return the means of some runs, with their intervals.

    Usage efficiency is the failure-free makespan over the mean makespan: the paper's equation 8.
    Energy efficiency is the same ratio for kWh.
    """
    failure_free, nodes = simulator.failure_free, simulator.nodes
    failure_free_s, failure_free_kwh = (
        float(failure_free["makespan_s"]),
        float(power.kwh(failure_free, nodes)),
    )
    time_s = estimate(runs["makespan_s"], failure_free_s)
    kwh = estimate(power.kwh(runs, nodes), failure_free_kwh)
    held_s, busy_s = nodes * runs["makespan_s"], runs["busy_s"]
    share = busy_s.mean() / held_s.mean()
    utilisation = estimate(share + (busy_s - share * held_s) / held_s.mean(), 0, 1)  # delta method
    unfinished = int((runs["left"] > 0).sum())
    if unfinished:  # those runs would have gone on, so the figures so far are lower bounds
        time_s, kwh = (Estimate(None, so_far.mean, None) for so_far in (time_s, kwh))
    cost, co2_kg = power.priced(kwh.mean)
    return Outcome(
        runs=len(runs),
        unfinished=unfinished,
        makespan_s=time_s,
        makespan_p95_s=None if unfinished else float(np.quantile(runs["makespan_s"], 0.95)),
        usage_efficiency=_ratio(failure_free_s, time_s),
        kwh=kwh,
        energy_efficiency=_ratio(failure_free_kwh, kwh),
        utilisation=UNKNOWN if unfinished else utilisation,
        useful_share=None
        if unfinished
        else min(1.0, float(failure_free["busy_s"] / busy_s.mean())),
        setbacks=None if unfinished else float(runs["setbacks"].mean()),
        cost=cost,
        co2_kg=co2_kg,
    )
