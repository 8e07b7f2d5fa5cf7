"""Published formulas that tests compare the simulators with."""

import math
from statistics import NormalDist

import numpy as np


def daly_expected_s(work_s, interval_s, cost_s, restart_s, mtbf_s):
    """Return the mean time to finish work that checkpoints, under exponential failures.

    It is M·exp(R/M)·(exp((τ + δ)/M) - 1)·work/τ for the MTBF M, restart R, interval τ and cost δ,
    and holds if the work spans many intervals: Daly (2006), doi:10.1016/j.future.2004.11.016.
    """
    each_s = mtbf_s * np.exp(restart_s / mtbf_s) * np.expm1((interval_s + cost_s) / mtbf_s)
    return each_s * work_s / interval_s


def log_normal_range(*factors):
    """The 10th and 90th percentiles of a product of log-normals, each given by its own two."""
    z = NormalDist().inv_cdf(0.9)
    logs = (NormalDist(math.log(a * b) / 2, math.log(b / a) / (2 * z)) for a, b in factors)
    product = sum(logs, NormalDist(0, 0))
    return math.exp(product.inv_cdf(0.1)), math.exp(product.inv_cdf(0.9))
