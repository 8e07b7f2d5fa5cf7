"""Expected times of a chain of tasks, each retried on its own node: Nguyen and Shi, section 3.

Arrays run along the chain on their last axis. `micro` reruns the task that failed, and `macro` the
whole chain. A time too long for a float is infinite.
"""

import numpy as np
from numpy.typing import ArrayLike

from wattback.core.arrays import Floats


def uniform_s(run_s: ArrayLike, probability: ArrayLike) -> Floats:
    """T·(1 + p / (2(1 - p))), for work that fails with probability p at a uniform moment."""
    p = np.asarray(probability, float)
    with np.errstate(divide="ignore"):
        return np.asarray(np.multiply(run_s, 1 + p / (2 * (1 - p))))


def printed_s(run_s: ArrayLike, probability: ArrayLike) -> Floats:
    """T·(p / (2(1 - p)) + 1 - p), as the paper prints it. It is wrong: it leaves out the last,
    successful attempt of work that failed, and so is below T for any p under one half."""
    return uniform_s(run_s, probability) - np.multiply(run_s, probability)


def exponential_s(run_s: ArrayLike, rate: ArrayLike, repair_s: ArrayLike) -> Floats:
    """(1/λ + R)·(exp(λT) - 1), for failures at the rate λ a second and repairs of mean R."""
    hazard = np.multiply(rate, run_s, dtype=float)
    with np.errstate(over="ignore"):
        growth = np.divide(np.expm1(hazard), hazard, out=np.ones_like(hazard), where=hazard > 0)
        return np.asarray(np.multiply(run_s, growth) * (1 + np.multiply(rate, repair_s)))


def on_path(run_s: Floats, rate: Floats, repair_s: Floats) -> dict[str, dict[str, Floats]]:
    """By formula and then by scheme. `rate` and `repair_s` are those of each task's node."""
    hazard = rate * run_s
    each, whole = -np.expm1(-hazard), -np.expm1(-hazard.sum(-1))
    alone_s = exponential_s(run_s, rate, repair_s)
    # A task is passed once for each try of all that follows it.
    later = np.cumsum(hazard[..., ::-1], -1)[..., ::-1] - hazard
    with np.errstate(over="ignore"):
        restarted_s = (alone_s * np.exp(later.clip(max=700))).sum(-1)
        return {
            "exponential": {"micro": alone_s.sum(-1), "macro": restarted_s},
            **{
                name: {"micro": form(run_s, each).sum(-1), "macro": form(run_s.sum(), whole)}
                for name, form in (("uniform", uniform_s), ("as_printed", printed_s))
            },
        }
