"""How much longer a job will run, learned only from the jobs that have ended.

Jobs are grouped five ways, from all jobs down to one user's jobs of one name and limit. Each
group keeps a histogram of its run times that slowly forgets. Given that a job has reached its
age a, a group's chance that it outlives t is shrunk toward that of the next wider group:

    P(t | a) = (outlived(t) + _TRUST * wider(t | a)) / (outlived(a) + _TRUST)

The widest guess is 1 / (1 + t / scale). Jobs still running teach nothing, so the first days'
predictions run short. The model is one array of fixed size; a group not seen lately gives way.
"""

import math

import numpy as np
from numpy.typing import NDArray

from wattback.core.jit import inner, jit

Model = NDArray[np.float64]
_Rows = tuple[int, int, int, int, int]
_Weights = tuple[float, float, float, float, float]

# Bin k ends at _FIRST_S * sqrt(2) ** k; the last, from 137 days, has no end.
_BINS = 43
_FIRST_S = 8.0
_EDGES = np.concatenate(([0.0], _FIRST_S * 2 ** (np.arange(_BINS - 1) / 2), [1e10]))
# A row: its group's tag, when it was last taught, then for each bin the weight of runs in it or
# beyond (and a closing zero), their sum and their sum of squares.
_TAG, _TAUGHT, _BEYOND = 0, 1, 2
_SUM = _BEYOND + _BINS + 1
_SQUARES = _SUM + _BINS
_WIDTH = _SQUARES + _BINS
# Row 0 stays empty and row 1 is all jobs. Each narrower level has rows of its own.
_EMPTY, _ALL = 0, 1
_STARTS = (1, 2, 1026, 3074, 5122, 9218)
_KEPT = (0.9999, 0.999, 0.97, 0.9, 0.8)  # of a group's weight, at each new run
_TRUST = 1.0
_USUAL_S = 3600.0
_MIN_S = 1.0


def new_model() -> Model:
    """A model that has seen no job."""
    return np.zeros((_STARTS[-1], _WIDTH))


@jit
def learn(model: Model, user: int, name: int, limit_s: float, run_s: float) -> None:
    """Take in a job that has ended. No user or name is -1, and no limit is infinite."""
    if not 0 <= run_s < _EDGES[-1]:
        return
    own = _bin(run_s)
    now = model[_ALL, _TAUGHT] + 1
    for level in range(5):
        tag = _tag(level, user, name, limit_s)
        if tag < 0:
            continue
        row = _claim(model, level, tag)
        model[row, _TAUGHT] = now
        kept = _KEPT[level]
        for column in range(_BEYOND, _WIDTH):
            # The floor keeps old weights from becoming denormal numbers, which are slow.
            weight = model[row, column] * kept
            model[row, column] = weight if weight > 1e-100 else 0.0
        for k in range(own + 1):
            model[row, _BEYOND + k] += 1
        model[row, _SUM + own] += run_s
        model[row, _SQUARES + own] += run_s * run_s


@jit
def remaining_s(
    model: Model, user: int, name: int, limit_s: float, age_s: float, quantile: float
) -> float:
    """The time left that this share of such jobs, having run for `age_s`, end within.

    It is positive and finite. It stays within the limit or, past that, within the overrun.
    """
    age = min(age_s, _EDGES[-1]) if age_s > 0 else 0.0
    rows, weights, guess, scale = _mixture(model, user, name, limit_s, age)
    first = _bin(age)
    wanted = 1 - min(max(quantile, 0.001), 0.999)

    low, high, before, after = first, _BINS, 1.0, 0.0
    while high - low > 1:
        middle = (low + high) // 2
        chance = _mixed(model, rows, weights, _BEYOND + middle) + guess / (scale + _EDGES[middle])
        if chance >= wanted:
            low, before = middle, chance
        else:
            high, after = middle, chance

    unseen = guess / (scale + max(age, _EDGES[low])) - guess / (scale + _EDGES[high])
    start, stop = _spread(model, rows, weights, low, unseen)
    if stop <= age:
        stop = min(_EDGES[high], 2 * age)
    start = max(start, age)
    left = start + (stop - start) * (before - wanted) / max(before - after, 1e-12) - age
    if 0 < limit_s < math.inf:
        left = min(left, abs(limit_s - age))
    return left if left > _MIN_S else _MIN_S


@jit
def outlasts(
    model: Model, user: int, name: int, limit_s: float, age_s: float, more_s: float
) -> float:
    """The chance that a job which has run for `age_s` is still running `more_s` later."""
    age = min(age_s, _EDGES[-1]) if age_s > 0 else 0.0
    if 0 < limit_s < math.inf and more_s >= abs(limit_s - age):
        return 0.0
    rows, weights, guess, scale = _mixture(model, user, name, limit_s, age)
    later = min(age + more_s, _EDGES[-1])
    k = _bin(later)
    chance = guess / (scale + later)
    for level in range(5):
        chance += weights[level] * _outlived(model, rows[level], k, later)
    return min(chance, 1.0)


@inner
def _mixture(
    model: Model, user: int, name: int, limit_s: float, age: float
) -> tuple[_Rows, _Weights, float, float]:
    """P(t | age) is the rows' weighted runs beyond t, plus guess / (scale + t)."""
    scale = limit_s / 2 if 0 < limit_s < math.inf else _USUAL_S
    rows = (
        _ALL,
        _find(model, 1, _tag(1, user, name, limit_s)),
        _find(model, 2, _tag(2, user, name, limit_s)),
        _find(model, 3, _tag(3, user, name, limit_s)),
        _find(model, 4, _tag(4, user, name, limit_s)),
    )
    k = _bin(age)
    w4 = 1 / (_outlived(model, rows[4], k, age) + _TRUST)
    w3 = w4 * _TRUST / (_outlived(model, rows[3], k, age) + _TRUST)
    w2 = w3 * _TRUST / (_outlived(model, rows[2], k, age) + _TRUST)
    w1 = w2 * _TRUST / (_outlived(model, rows[1], k, age) + _TRUST)
    w0 = w1 * _TRUST / (_outlived(model, rows[0], k, age) + _TRUST)
    return rows, (w0, w1, w2, w3, w4), w0 * _TRUST * (scale + age), scale


@inner
def _bin(seconds: float) -> int:
    if seconds < _FIRST_S:
        return 0
    return min(int(2 * math.log2(seconds / _FIRST_S)) + 1, _BINS - 1)


@inner
def _tag(level: int, user: int, name: int, limit_s: float) -> int:
    """A number for the job's group at this level, or -1 where it has none."""
    limit = int(min(limit_s, 1e12)) if 0 < limit_s < math.inf else -1
    if level == 0:
        return 1
    if level == 1:  # a limit says more than a name that users happen to share
        return -1 if limit < 0 and name < 0 else _hash(-1, name if limit < 0 else -1, limit)
    if level == 2:
        return -1 if user < 0 else _hash(user, -1, -1)
    if level == 3:
        return -1 if user < 0 or limit < 0 else _hash(user, -1, limit)
    return -1 if name < 0 or (user < 0 and limit < 0) else _hash(user, name, limit)


@inner
def _hash(user: int, name: int, limit: int) -> int:
    """Positive and under 2**52, so that a float holds it."""
    mixed = np.uint64(0)
    for part in (np.int64(user), np.int64(name), np.int64(limit)):
        mixed = (mixed + np.uint64(part) + np.uint64(2)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    return int(np.int64(mixed >> np.uint64(13))) + 1


@inner
def _home(level: int, tag: int) -> int:
    """The first of the two rows that a group may have."""
    return _STARTS[level] + (tag & (_STARTS[level + 1] - _STARTS[level] - 2))


@inner
def _find(model: Model, level: int, tag: int) -> int:
    row = _home(level, tag)
    if model[row, _TAG] == tag:
        return row
    return row + 1 if model[row + 1, _TAG] == tag else _EMPTY


@inner
def _claim(model: Model, level: int, tag: int) -> int:
    row = _find(model, level, tag) if level else _ALL
    if row == _EMPTY:
        row = _home(level, tag)
        if model[row + 1, _TAUGHT] < model[row, _TAUGHT]:
            row += 1
        for column in range(_WIDTH):
            model[row, column] = 0.0
        model[row, _TAG] = tag
    return row


@inner
def _mixed(model: Model, rows: _Rows, weights: _Weights, column: int) -> float:
    total = 0.0
    for level in range(5):
        total += weights[level] * model[rows[level], column]
    return total


@inner
def _even(weight: float, total: float, squares: float, k: int) -> tuple[float, float]:
    """The ends of the even spread that has these moments: all of bin k, if it is most of it."""
    mean = min(max(total / weight, _EDGES[k]), _EDGES[k + 1])
    half = math.sqrt(3 * max(squares / weight - mean * mean, 0.0))
    if half > 0.4 * (_EDGES[k + 1] - _EDGES[k]):
        return _EDGES[k], _EDGES[k + 1]
    return max(mean - half, _EDGES[k]), min(mean + half, _EDGES[k + 1])


@inner
def _outlived(model: Model, row: int, k: int, age: float) -> float:
    """The weight of a group's runs that were longer than an age in bin k."""
    beyond: float = model[row, _BEYOND + k + 1]
    within: float = model[row, _BEYOND + k] - beyond
    if within < 1e-9 or age == 0:
        return beyond + within
    start, stop = _even(within, model[row, _SUM + k], model[row, _SQUARES + k], k)
    if age >= stop:
        return beyond
    return beyond + (within if age <= start else within * (stop - age) / (stop - start))


@inner
def _spread(
    model: Model, rows: _Rows, weights: _Weights, k: int, unseen: float
) -> tuple[float, float]:
    """Where in bin k runs end: as the groups saw it, unless the widest guess weighs more."""
    seen = _mixed(model, rows, weights, _BEYOND + k) - _mixed(model, rows, weights, _BEYOND + k + 1)
    if seen <= unseen + 1e-9:
        return _EDGES[k], _EDGES[k + 1] if k + 1 < _BINS else 2 * _EDGES[k]
    total = _mixed(model, rows, weights, _SUM + k)
    return _even(seen, total, _mixed(model, rows, weights, _SQUARES + k), k)
