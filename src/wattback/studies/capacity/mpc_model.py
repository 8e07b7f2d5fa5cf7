"""The paper's formulas: the delay, the optimal capacity, and the controller's gain."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from wattback.core.arrays import Floats

HORIZON = 12  # steps. The slides give no H, so this is our choice: an hour, at five minutes a step
_MAX_UTILISATION = 0.99  # a queue's delay has no value at a utilisation of 1


@dataclass(frozen=True)
class DelayModel:
    """The mean wait q [s] as a function of the utilisation u, from 0 to 1.

        q(u) = a·u/(1 - u) + b    if `queueing`, which has the form of an M/M/1 queue
        q(u) = a·u + b            otherwise

    Both are from the slide "Trace Analysis". They describe many small tasks in one pool, and not a
    wide job's wait or a node's boot. `error_s` is the root of the fit's mean squared error, or None
    if nothing was fitted.
    """

    a_s: float = 1.0
    b_s: float = 0.0
    queueing: bool = True
    error_s: float | None = None

    def capacity(self, demand: Floats, wait_weight: Floats | float) -> Floats:
        """Return the number of nodes x ≥ w with the least cost of energy and waiting.

            cost(x) = p_power·E_idle·x + N·p_sla·q(w/x)
            x* = w + sqrt(N·p_sla·a·w / (p_power·E_idle))

        `demand` is w [nodes], and `wait_weight` is N·p_sla / (p_power·E_idle) [nodes/s]. The slide
        "Optimal Capacity" gives this x* for the queueing form. For the linear one, it is the larger
        of w and the same root.
        """
        root = np.sqrt(demand * wait_weight * self.a_s)
        return np.asarray(demand + root if self.queueing else np.maximum(demand, root))

    def wait_weight(self, demand: float, spare: float) -> float:
        """Return the weight at which `capacity` is the demand plus that many spare nodes."""
        return (spare if self.queueing else demand + spare) ** 2 / (self.a_s * demand)


def fit_delays(utilisation: Floats, delay_s: Floats, tasks: Floats) -> list[DelayModel]:
    """Return both delay models, the better first, by least squares over tasks with a, b ≥ 0.

    A model whose wait does not rise with utilisation gives a node no value, and is left out.
    """
    from scipy.optimize import nnls

    known = np.isfinite(utilisation + delay_s) & (tasks > 0)
    u, weight = utilisation[known].clip(0, _MAX_UTILISATION), np.sqrt(tasks[known])
    if len(u) < 3 or not np.ptp(u):
        return []
    fits = []
    for queueing, shape in ((True, u / (1 - u)), (False, u)):
        columns = np.column_stack([shape * weight, weight])
        (a_s, b_s), residual = nnls(columns, delay_s[known] * weight)
        if a_s > 1e-6:
            error_s = float(residual / np.linalg.norm(weight))
            fits.append(DelayModel(float(a_s), float(b_s), queueing, error_s))
    return sorted(fits, key=lambda fit: fit.error_s or 0)


def optimal(
    delay: DelayModel, demand: Floats, wait_weight: float, price: Floats, fleet: int
) -> Floats:
    """Return the optimal capacity x* [nodes] at each price, within the fleet.

    `wait_weight` is that at a price of 1. The paper's formula has no value at a price of zero or
    below. A node then costs nothing to keep on, so x* is the whole fleet.
    """
    nodes = delay.capacity(demand, wait_weight / np.maximum(price, 1e-12))
    return np.where(price > 0, np.minimum(nodes, fleet), fleet)


@lru_cache(maxsize=64)
def gain(r: float, horizon: int = HORIZON) -> tuple[float, Floats]:
    """Return the weights of the present capacity, and of each x* ahead, in the next capacity.

        minimise Σ (x[h] - x*[h])² + R·(x[h] - x[h-1])²  over h = 1 … horizon

    This is the problem of the slide "Designing the Controller" with Q = 1, of which only the first
    step is applied. Every step's weights are positive and sum to 1. So while x and x* lie between 0
    and the fleet, no bound binds, and this is the constrained optimum too.
    """
    change = np.eye(horizon) - np.eye(horizon, k=-1)
    first = np.linalg.solve(np.eye(horizon) + r * change.T @ change, np.eye(horizon)[0])
    return float(r * first[0]), first
