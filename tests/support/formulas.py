"""Published formulas that tests compare the simulators with."""

import numpy as np


def daly_expected_s(work_s, interval_s, cost_s, restart_s, mtbf_s):
    """Return the mean time to finish work that checkpoints, under exponential failures.

    It is M·exp(R/M)·(exp((τ + δ)/M) - 1)·work/τ for the MTBF M, restart R, interval τ and cost δ,
    and holds if the work spans many intervals: Daly (2006), doi:10.1016/j.future.2004.11.016.
    """
    each_s = mtbf_s * np.exp(restart_s / mtbf_s) * np.expm1((interval_s + cost_s) / mtbf_s)
    return each_s * work_s / interval_s
