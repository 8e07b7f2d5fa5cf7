"""Expected times of a chain of tasks, each retried on its own node: the paper's section 3.

Usage efficiency is the time without failures over the expected time with them (its equation 8).
`macro` reruns the whole chain (section 3.1), and `micro` the task that failed (section 3.2). These
forms ignore the tasks off the chain, lost outputs, and moves to other nodes, which the simulator
models.

Arrays run along the chain on their last axis. A time too long for a float is infinite.
"""

import numpy as np
from numpy.typing import ArrayLike

from wattback.core.arrays import Floats


def uniform_s(run_s: ArrayLike, probability: ArrayLike) -> Floats:
    """Return the expected time [s] of work that fails with probability p, at a uniform moment.

        E[T] = T·(1 + p / (2(1 - p)))

    T is `run_s`. There are p / (1 - p) failed attempts on average, and each loses T/2. These are
    the paper's assumptions: p is the same for each attempt, and repairs take no time.
    """
    p = np.asarray(probability, float)
    with np.errstate(divide="ignore"):
        return np.asarray(np.multiply(run_s, 1 + p / (2 * (1 - p))))


def printed_s(run_s: ArrayLike, probability: ArrayLike) -> Floats:
    """Return the expected time [s] as the paper prints it, which is wrong.

        E[T] = T·(p / (2(1 - p)) + 1 - p)

    It leaves out the last, successful attempt of work that failed, and so is below T for any p
    under one half. It is kept only for comparison with `uniform_s`.
    """
    return uniform_s(run_s, probability) - np.multiply(run_s, probability)


def exponential_s(run_s: ArrayLike, rate: ArrayLike, repair_s: ArrayLike) -> Floats:
    """Return the expected time [s] of work that starts again after each failure.

        E[T] = (1/λ + R)·(exp(λT) - 1)

    λ is the `rate` of failures [1/s], R the mean repair [s], and T is `run_s`. This is a standard
    result, which the paper does not give. It needs exponential times up, so it does not hold for
    failures that come in bursts.
    """
    hazard = np.multiply(rate, run_s, dtype=float)
    with np.errstate(over="ignore"):
        growth = np.divide(np.expm1(hazard), hazard, out=np.ones_like(hazard), where=hazard > 0)
        return np.asarray(np.multiply(run_s, growth) * (1 + np.multiply(rate, repair_s)))


def on_path(run_s: Floats, rate: Floats, repair_s: Floats) -> dict[str, dict[str, Floats]]:
    """Return a chain's expected time [s], by formula and then by `micro` or `macro`.

    `rate` [1/s] and `repair_s` are those of each task's node.
    """
    hazard = rate * run_s
    each, whole = -np.expm1(-hazard), -np.expm1(-hazard.sum(-1))
    alone_s = exponential_s(run_s, rate, repair_s)
    # A task is passed once for each try of all that follows it.
    later = np.cumsum(hazard[..., ::-1], -1)[..., ::-1] - hazard
    with np.errstate(over="ignore"):
        restarted_s = (alone_s * np.exp(later.clip(max=700))).sum(-1)  # exp(710) overflows
        return {
            "exponential": {"micro": alone_s.sum(-1), "macro": restarted_s},
            **{
                name: {"micro": form(run_s, each).sum(-1), "macro": form(run_s.sum(), whole)}
                for name, form in (("uniform", uniform_s), ("as_printed", printed_s))
            },
        }
