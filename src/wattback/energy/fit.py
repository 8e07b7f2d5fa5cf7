"""Least squares for power curves, which says what the readings cannot tell."""

from dataclasses import dataclass

import numpy as np

PARTS = ("idle", "full", "gpu")  # a node's watts at no load and at full load; a GPU's above idle
_DOUBT = 0.1  # the largest standard error, as a share of the value, of one that counts as fitted
_NOISE = 0.01  # no meter is better than this
_INDEPENDENT = 100  # readings follow one another, so more than this add little
_VAGUE = 1e-7  # the weight of the guesses, which only settles what the readings leave open


@dataclass(frozen=True, eq=False)
class Observed:
    """A row is a mean of `watts` over some `seconds`. `uses` has a column for each unknown: how
    many of it were drawn. `spread` is the variance among the readings that a row stands for."""

    uses: np.ndarray
    watts: np.ndarray
    seconds: np.ndarray
    spread: np.ndarray
    readings: int


@dataclass(frozen=True, eq=False)
class Solved:
    """`values` keep the guess where they are not `fitted`. `error` is the RMS over the mean."""

    values: np.ndarray
    fitted: np.ndarray
    error: float


def solve(seen: Observed, guesses: np.ndarray, known_w: np.ndarray) -> Solved:
    """`guesses` has PARTS for each curve. `known_w` is the part of each row that is not fitted."""
    weights = seen.seconds / seen.seconds.sum()
    mean_w = float(weights @ seen.watts) or 1.0
    # In units of the guesses and of the mean reading, so that one weight suits all.
    x = seen.uses * guesses / mean_w
    y = (seen.watts - known_w) / mean_w - x.sum(1)
    gram, moment = x.T @ (x * weights[:, None]), x.T @ (y * weights)

    def error(change: np.ndarray) -> float:
        return float(np.sqrt(weights @ ((y - x @ change) ** 2 + seen.spread / mean_w**2)))

    inverse = np.linalg.inv(gram + _VAGUE * np.eye(len(gram)))
    change = inverse @ moment
    spare = min(_INDEPENDENT, seen.readings - int(np.linalg.matrix_rank(gram, _VAGUE)))
    doubt = max(_NOISE, error(change)) * np.sqrt(np.diag(inverse) / max(1, spare))
    fitted = (doubt < _DOUBT * (1 + change)) & (np.diag(inverse) * _VAGUE < 0.01) & (spare > 0)

    change = np.zeros(len(guesses))
    change[fitted] = np.linalg.solve(gram[np.ix_(fitted, fitted)], moment[fitted])
    # A node that draws less under load is no fit.
    values = (guesses * (1 + change)).reshape(-1, len(PARTS))
    both = fitted.reshape(values.shape)[:, :2].all(1)
    absurd = (both & (values[:, 0] > values[:, 1] * (1 + _NOISE))) | (values <= 0).any(1)
    fitted &= ~np.repeat(absurd, len(PARTS))
    change[~fitted] = 0
    return Solved(guesses * (1 + change), fitted, error(change))
