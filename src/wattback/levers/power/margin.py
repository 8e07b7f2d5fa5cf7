"""The mean added wait to allow for in a later period, given how it varied in an earlier one."""

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.ranges import TUNING_SHARE

BATCHES = 9
_LATEST_BATCHES = 3


def cautious_mean_s(waited_s: Floats, jobs: Floats) -> float:
    """Return a mean wait that the next period is unlikely to exceed.

    The arguments are the total wait and the number of jobs in each of some equal stretches of
    time, in order. The result is their mean plus one standard error of prediction, by the method
    of batch means (Schmeiser 1982, doi:10.1287/opre.30.3.556):

        error = sqrt(n / (n - 1) · Σ (waited - mean·jobs)²) / Σ jobs · sqrt(1 + earlier / later)

    The last factor allows for chance in the later period too, which is two thirds as long. If the
    load is steady, about five later periods in six keep to the result. A trend breaks that rule,
    so the result is also no less than the mean of the last third.
    """
    count = np.count_nonzero(jobs)
    if not count:
        return 0.0
    mean_s = waited_s.sum() / jobs.sum()
    squares = ((waited_s - mean_s * jobs) ** 2).sum() * count / max(1, count - 1)
    error_s = np.sqrt(squares / (1 - TUNING_SHARE)) / jobs.sum()
    latest_jobs = jobs[-_LATEST_BATCHES:].sum()
    latest_s = waited_s[-_LATEST_BATCHES:].sum() / latest_jobs if latest_jobs else mean_s
    return float(max(mean_s + error_s, latest_s))
