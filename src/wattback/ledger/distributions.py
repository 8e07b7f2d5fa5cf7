"""Maximum-likelihood fits of durations, some of which may not have ended yet."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Flags, Floats

MIN_ENDED = 10  # fewer ended durations than this are not fitted


@dataclass(frozen=True)
class Fit:
    """One distribution, fitted to durations.

    For the Weibull and the exponential, whose shape is 1, survival is exp(-(t / scale)^shape). For
    the lognormal, log t has the mean log(scale) and the deviation `shape`. A lower `aic` fits
    better.
    """

    distribution: str
    shape: float
    scale_s: float
    aic: float


def fit_all(seconds: Floats, ended: Flags, weights: Floats) -> list[Fit]:
    """Return exponential, Weibull and lognormal fits, best first, or none for too few values.

    Each maximises the log-likelihood L, with the density f for a duration t [s] that has ended and
    the survival S for one that is censored. For k parameters:

        L = sum of weight * (log f(t) if ended else log S(t))
        AIC = 2 k - 2 L

    This takes the durations to be independent. Those of zero are left out.
    """
    positive = seconds > 0
    seconds, ended, weights = seconds[positive], ended[positive], weights[positive]
    if weights[ended].sum() < MIN_ENDED or len(np.unique(seconds[ended])) < 3:
        return []
    from scipy import optimize, special

    logs = np.log(seconds)
    total = weights.sum()

    def weibull(location: float, log_spread: float) -> Floats:
        z = (logs - location) / np.exp(log_spread)
        return np.asarray(ended * (z - log_spread - logs) - np.exp(z.clip(max=200)))

    def lognormal(location: float, log_spread: float) -> Floats:
        z = (logs - location) / np.exp(log_spread)
        density = -z * z / 2 - log_spread - logs - np.log(2 * np.pi) / 2
        return np.asarray(np.where(ended, density, special.log_ndtr(-z)))

    def best(log_likelihood: Callable[[float, float], Floats]) -> tuple[float, float, float]:
        found = optimize.minimize(
            lambda x: -(weights * log_likelihood(*x)).sum() / total,
            [np.log(mean_s), np.log(logs[ended].std())],
            method="Nelder-Mead",
            options={"xatol": 1e-7, "fatol": 1e-12},
        )
        return (
            float(np.exp(found.x[1])),
            float(np.exp(found.x[0])),
            float(4 + 2 * total * found.fun),
        )

    mean_s = float((weights * seconds).sum() / weights[ended].sum())
    spread, scale_s, aic = best(weibull)
    fits = [
        Fit(
            "exponential", 1.0, mean_s, float(2 - 2 * (weights * weibull(np.log(mean_s), 0)).sum())
        ),
        Fit("weibull", 1 / spread, scale_s, aic),
        Fit("lognormal", *best(lognormal)),
    ]
    return sorted(fits, key=lambda fit: fit.aic)
