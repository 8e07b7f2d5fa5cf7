"""Checkpoint arithmetic under exponential failures.

J. T. Daly, "A higher order estimate of the optimum checkpoint interval for restart dumps",
Future Generation Computer Systems 22 (2006), doi:10.1016/j.future.2004.11.016.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wattback.core.jit import inner


def interval_s(mtbf_s: ArrayLike, cost_s: ArrayLike) -> NDArray[np.float64]:
    """Return the best seconds of work between two checkpoints.

    With M the mean time between failures and C the cost of a checkpoint, both in seconds, it is

        sqrt(2·C·M) · (1 + sqrt(C / 2M) / 3 + (C / 2M) / 9) - C    if C < 2M, and otherwise M.

    M is the job's: a node's, divided by the job's count of nodes. If it is infinite, so is the
    result. The formula holds for failures that come independently at a steady rate.
    """
    mtbf, cost = np.asarray(mtbf_s, float), np.asarray(cost_s, float)
    return np.asarray(np.where(cost < 2 * mtbf, _series(mtbf, cost), mtbf))


def _series(mtbf: Any, cost: Any) -> Any:
    ratio = cost / (2 * mtbf)
    return np.sqrt(2 * cost * mtbf) * (1 + np.sqrt(ratio) / 3 + ratio / 9) - cost


_compiled_series = inner(_series)


@inner
def best_interval(mtbf: float, cost: float) -> float:
    """Return `interval_s` for compiled code, in the unit of its arguments."""
    return float(_compiled_series(mtbf, cost)) if cost < 2 * mtbf else mtbf
