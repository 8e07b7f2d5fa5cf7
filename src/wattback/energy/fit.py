"""Fits power curves to readings by least squares, and says which values they leave open."""

from dataclasses import dataclass

import numpy as np

PARTS = ("idle", "full", "gpu")  # a node's watts at no load and at full load; a GPU's above idle

# These thresholds are our judgement.
_MAX_RELATIVE_ERROR = 0.1  # a value with a larger standard error does not count as fitted
_METER_ERROR = 0.01  # no meter is better than this
_MAX_INDEPENDENT = 100  # readings follow one another, so more than this add little
_RIDGE = 1e-7  # the weight of the guesses, which only settles what the readings leave open
_MAX_GUESS_SHARE = 0.01  # a value that owes more than this to its guess does not count as fitted


@dataclass(frozen=True, eq=False)
class Observations:
    """Meter readings, as the rows of a linear model."""

    uses: np.ndarray  # a column for each unknown: how many times its watts were drawn
    watts: np.ndarray  # the mean of the row's readings
    seconds: np.ndarray  # the time that the row stands for
    variance: np.ndarray  # among the row's readings, in W²
    readings: int  # in all rows together


@dataclass(frozen=True, eq=False)
class Solution:
    """The watts that fit the readings best."""

    values: np.ndarray  # in watts; the guess, where not `fitted`
    fitted: np.ndarray  # whether the readings determine each value
    error: float  # the root mean square residual, over the mean reading


def solve(observed: Observations, guesses: np.ndarray, known_w: np.ndarray) -> Solution:
    """Return the watts v [W] that minimise the time-weighted squared error.

        sum over rows of  seconds * (watts - known_w - uses · v)²

    `guesses` has the PARTS of each curve, and `known_w` is the part of each row that is not fitted.
    A first fit, with a slight ridge towards the guesses, gives each value's standard error. Values
    that the readings leave open keep their guess, and the others are fitted again without the
    ridge. The model is a straight line from idle to full load, so it misses any bend in a curve.
    """
    weights = observed.seconds / observed.seconds.sum()
    mean_w = float(weights @ observed.watts) or 1.0
    # In units of the guesses and of the mean reading, so that one weight suits all.
    x = observed.uses * guesses / mean_w
    y = (observed.watts - known_w) / mean_w - x.sum(1)
    gram, moment = x.T @ (x * weights[:, None]), x.T @ (y * weights)

    def error(change: np.ndarray) -> float:
        return float(np.sqrt(weights @ ((y - x @ change) ** 2 + observed.variance / mean_w**2)))

    inverse = np.linalg.inv(gram + _RIDGE * np.eye(len(gram)))
    change = inverse @ moment
    degrees_of_freedom = min(
        _MAX_INDEPENDENT, observed.readings - int(np.linalg.matrix_rank(gram, _RIDGE))
    )
    standard_error = max(_METER_ERROR, error(change)) * np.sqrt(
        np.diag(inverse) / max(1, degrees_of_freedom)
    )
    fitted = (
        (standard_error < _MAX_RELATIVE_ERROR * (1 + change))
        & (np.diag(inverse) * _RIDGE < _MAX_GUESS_SHARE)
        & (degrees_of_freedom > 0)
    )

    change = np.zeros(len(guesses))
    change[fitted] = np.linalg.solve(gram[np.ix_(fitted, fitted)], moment[fitted])
    # A curve that falls under load, or is not positive, is rejected.
    values = (guesses * (1 + change)).reshape(-1, len(PARTS))
    both = fitted.reshape(values.shape)[:, :2].all(1)
    impossible = (both & (values[:, 0] > values[:, 1] * (1 + _METER_ERROR))) | (values <= 0).any(1)
    fitted &= ~np.repeat(impossible, len(PARTS))
    change[~fitted] = 0
    return Solution(guesses * (1 + change), fitted, error(change))
