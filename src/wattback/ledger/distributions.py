"""Maximum-likelihood fits of durations, some of which may not have ended yet."""

from dataclasses import dataclass

import numpy as np

from wattback.core.arrays import Flags, Floats

MIN_ENDED = 10  # fewer ended durations than this are not fitted
_SHAPES = (1e-3, 1e9)  # the range in which the Weibull's shape is sought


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
    logs = np.log(seconds)
    mean_s = float((weights * seconds).sum() / weights[ended].sum())

    def aic(parameters: int, log_likelihoods: Floats) -> float:
        return float(2 * parameters - 2 * weights @ log_likelihoods)

    def weibull(shape: float, location: float) -> Floats:
        z = shape * (logs - location)
        return np.asarray(ended * (z + np.log(shape) - logs) - np.exp(z.clip(max=200)))

    shape, location = _weibull(logs, ended, weights)
    mean, deviation = _lognormal(logs, ended, weights)
    lognormal = _lognormal_likelihoods(logs, ended, mean, deviation)
    fits = [
        Fit("exponential", 1.0, mean_s, aic(1, weibull(1, np.log(mean_s)))),
        Fit("weibull", shape, float(np.exp(location)), aic(2, weibull(shape, location))),
        Fit("lognormal", deviation, float(np.exp(mean)), aic(2, lognormal)),
    ]
    return sorted(fits, key=lambda fit: fit.aic)


def _weibull(logs: Floats, ended: Flags, weights: Floats) -> tuple[float, float]:
    """Return the most likely shape k, and the log of the scale.

    L is highest where the mean of log t, weighted by t^k, exceeds that of the ended durations by
    1 / k. The one rises with k and the other falls, so halving the range of k finds it.
    """
    below = logs - logs.max()  # so that t^k cannot overflow
    ended_mean = np.average(below[ended], weights=weights[ended])
    low, high = _SHAPES
    while high > low * (1 + 1e-12):
        shape = float(np.sqrt(low * high))
        powers = weights * np.exp(shape * below)
        too_high = np.average(below, weights=powers) - ended_mean > 1 / shape
        low, high = (low, shape) if too_high else (shape, high)
    return shape, float(logs.max() + np.log(powers.sum() / weights[ended].sum()) / shape)


def _lognormal(logs: Floats, ended: Flags, weights: Floats) -> tuple[float, float]:
    """Return the most likely mean and deviation of log t: its own, unless some are censored."""
    mean = float(np.average(logs, weights=weights))
    deviation = float(np.sqrt(np.average((logs - mean) ** 2, weights=weights)))
    if ended.all():
        return mean, deviation
    from scipy import optimize  # slow to load, and most logs have no censored durations

    found = optimize.minimize(
        lambda x: -np.average(_lognormal_likelihoods(logs, ended, x[0], np.exp(x[1])), 0, weights),
        [mean, np.log(deviation)],
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-12},
    )
    return float(found.x[0]), float(np.exp(found.x[1]))


def _lognormal_likelihoods(logs: Floats, ended: Flags, mean: float, deviation: float) -> Floats:
    z = (logs - mean) / deviation
    found: Floats = -z * z / 2 - np.log(deviation) - logs - np.log(2 * np.pi) / 2
    if not ended.all():
        from scipy import special

        found[~ended] = special.log_ndtr(-z[~ended])
    return found
