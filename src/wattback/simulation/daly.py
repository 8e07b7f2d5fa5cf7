"""Checkpoint arithmetic under exponential failures.

J. T. Daly, "A higher order estimate of the optimum checkpoint interval for restart dumps",
Future Generation Computer Systems 22 (2006), doi:10.1016/j.future.2004.11.016.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wattback.core.jit import inner


def interval_s(mtbf_s: ArrayLike, cost_s: ArrayLike) -> NDArray[np.float64]:
    """The best seconds of work between checkpoints. To first order it is Young's sqrt(2·cost·MTBF).

    `mtbf_s` is the job's: a node's, over the number of its nodes. If that is infinite, so is this.
    """
    mtbf, cost = np.asarray(mtbf_s, float), np.asarray(cost_s, float)
    return np.asarray(np.where(cost < 2 * mtbf, _series(mtbf, cost), mtbf))


def _series(mtbf: Any, cost: Any) -> Any:
    ratio = cost / (2 * mtbf)
    return np.sqrt(2 * cost * mtbf) * (1 + np.sqrt(ratio) / 3 + ratio / 9) - cost


_compiled_series = inner(_series)


@inner
def best_interval(mtbf: float, cost: float) -> float:
    """`interval_s`, for compiled code."""
    return float(_compiled_series(mtbf, cost)) if cost < 2 * mtbf else mtbf
