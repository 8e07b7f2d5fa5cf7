"""Tells the wait that a change adds to a rescheduled run from the noise of the queue.

One job that starts a minute later can reorder the queue for days. So the baseline and the scenario
are replayed several times, both with the same small delays to the submissions each time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.ranges import Range
from wattback.simulation.waits import Wait

RUNS = 5  # of which the first is not perturbed


@dataclass(frozen=True)
class WaitNoise:
    """How the added wait varied over the runs of which it is the mean.

    `interval_s` is that mean's 95% interval. It is `within_noise` if the runs differ and the
    interval holds 0, so that they do not show whether the change adds any wait.
    """

    runs: int
    std_s: float
    interval_s: Range
    within_noise: bool


def mean_interval(values: Floats) -> Range:
    """Return the 95% confidence interval of the mean, by Student's t."""
    from scipy.special import stdtrit

    reach = stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return Range(float(values.mean() - reach), float(values.mean() + reach))


def averaged(added: Sequence[Wait]) -> tuple[Wait, WaitNoise]:
    """Return the mean of several runs' added waits, and its noise.

    The longest wait is the longest of any run. The worst queue is that of the first run.
    """
    names = ("mean_s", "p95_s", "p99_s", "by_size_s", "delayed_share")
    mean_s, p95_s, p99_s, by_size_s, delayed_share = (
        float(np.mean([getattr(wait, name) for wait in added])) for name in names
    )
    mean = replace(
        added[0],
        mean_s=mean_s,
        p95_s=p95_s,
        p99_s=p99_s,
        max_s=max(wait.max_s for wait in added),
        by_size_s=by_size_s,
        delayed_share=delayed_share,
    )
    means_s = np.array([wait.mean_s for wait in added])
    interval, std_s = mean_interval(means_s), float(means_s.std(ddof=1))
    return mean, WaitNoise(len(added), std_s, interval, interval.low < 0 < interval.high)
