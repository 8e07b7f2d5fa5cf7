"""The formulas of Zhang et al., "Dynamic Energy-Aware Capacity Provisioning" (ICAC 2012)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from wattback.core.arrays import Floats

HORIZON = 12  # steps
_FULLEST = 0.99  # a queue's delay has no value at a utilisation of 1


@dataclass(frozen=True)
class Delay:
    """The wait at utilisation u: a·u/(1 - u) + b if `queueing`, and else a·u + b.

    `error_s` is the root of the fit's mean squared error, or None if nothing was fitted.
    """

    a_s: float = 1.0
    b_s: float = 0.0
    queueing: bool = True
    error_s: float | None = None

    def capacity(self, demand: Floats, worth: Floats | float) -> Floats:
        """The x ≥ w with the least p_power·E_idle·x + N·p_sla·q(w/x).

        `demand` is w, and `worth` is N·p_sla / (p_power·E_idle).
        """
        root = np.sqrt(demand * worth * self.a_s)
        return np.asarray(demand + root if self.queueing else np.maximum(demand, root))

    def worth(self, demand: float, spare: float) -> float:
        """The `worth` at which `capacity` is the demand and so many spare nodes."""
        return (spare if self.queueing else demand + spare) ** 2 / (self.a_s * demand)


def fit_delays(utilisation: Floats, delay_s: Floats, tasks: Floats) -> list[Delay]:
    """Both models, by least squares over tasks with a, b ≥ 0; the better one first.

    One whose wait does not rise with utilisation can price no node, and is left out.
    """
    from scipy.optimize import nnls

    known = np.isfinite(utilisation + delay_s) & (tasks > 0)
    u, weight = utilisation[known].clip(0, _FULLEST), np.sqrt(tasks[known])
    if len(u) < 3 or not np.ptp(u):
        return []
    fits = []
    for queueing, shape in ((True, u / (1 - u)), (False, u)):
        columns = np.column_stack([shape * weight, weight])
        (a_s, b_s), missed = nnls(columns, delay_s[known] * weight)
        if a_s > 1e-6:
            error_s = float(missed / np.linalg.norm(weight))
            fits.append(Delay(float(a_s), float(b_s), queueing, error_s))
    return sorted(fits, key=lambda fit: fit.error_s or 0)


def optimal(delay: Delay, demand: Floats, worth: float, price: Floats, fleet: int) -> Floats:
    """x*, within the fleet. `worth` is that at a price of 1.

    At a price of zero or below a node costs nothing to keep on, so x* is the whole fleet.
    """
    nodes = delay.capacity(demand, worth / np.maximum(price, 1e-12))
    return np.where(price > 0, np.minimum(nodes, fleet), fleet)


@lru_cache(maxsize=64)
def gain(r: float, horizon: int = HORIZON) -> tuple[float, Floats]:
    """The first step of min Σ e² + R·u²: the weight of x now, and that of each x* ahead.

    Every step's weights are positive and sum to 1. So while x and x* lie between 0 and the fleet,
    no bound binds, and this is the constrained optimum too.
    """
    change = np.eye(horizon) - np.eye(horizon, k=-1)
    first = np.linalg.solve(np.eye(horizon) + r * change.T @ change, np.eye(horizon)[0])
    return float(r * first[0]), first
