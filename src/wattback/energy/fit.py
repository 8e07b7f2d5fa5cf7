"""Fits power curves to readings by least squares, and says which values they leave open."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints

# A server's idle watts as a share of its full watts: the 10th, 25th and 90th percentiles of the
# 1,088 SPECpower_ssj2008 results published from 2007 to March 2026. Where readings cannot show
# idle power, nodes get the second. It is low on purpose, since savings rest on it.
IDLE_SHARES = (0.15, 0.19, 0.51)
KNEE = 0.1  # the load up to which a bent curve rises steeply, as SPECpower's do
# The columns of a curve's unknowns: a node's watts at no load and at full load, and one GPU's
# watts above its idle.
IDLE, FULL, GPU = range(3)

# The numbers below are our judgement.
_MAX_RELATIVE_ERROR = 0.1  # a value with a larger standard error does not count as fitted
_METER_ERROR = 0.01  # no meter is better than this
_MAX_INDEPENDENT = 100  # readings follow one another, so more than this add little
_RIDGE = 1e-7  # the weight of the guesses, which only settles what the readings leave open
_MAX_GUESS_SHARE = 0.01  # a value that owes more than this to its guess does not count as fitted
_BENDS = (0.1, 0.2, 0.3, 0.4, 0.5)  # the shares of a curve's rise that may come at the knee
_HALF_LIVES = 5  # in the period of the readings, where the later ones count for more
_MIN_GAIN = 0.05  # by which a refinement must lower the held-out error to be used
_MAX_ORIGINS = 8  # times from which the later readings are predicted


@dataclass(frozen=True, eq=False)
class Observations:
    """Meter readings, as the rows of a linear model.

    The first four arrays have a column for each curve, and hold means over the row's time.
    """

    on: Floats  # the nodes that were on
    load: Floats  # the sum of their loads
    knee: Floats  # the sum of min(1, load / KNEE)
    gpu: Floats  # the sum of their GPUs' loads
    watts: Floats  # the mean of the row's readings
    known_w: Floats  # the part of them that the nodes drew, and that is not to be fitted
    seconds: Floats  # the time that the row stands for
    variance: Floats  # among the row's readings, in W²
    block: Ints  # the row's period, about a day long, counted from the earliest
    readings: int  # in all rows together


@dataclass(frozen=True)
class Curve:
    """The fitted watts of one kind of node. A value is None if the readings leave it open.

    With `idle_range_w`, the readings show only the rise from idle to full load. Both ends then
    rest on a cautious guess of the idle power, which may lie anywhere in this range.
    """

    idle_w: float | None
    full_w: float | None
    gpu_rise_w: float | None  # of one GPU, from idle to full load
    bend: float  # the share of the rise that comes at the knee
    idle_range_w: tuple[float, float] | None
    readings: int
    error: float  # the root mean square residual, over the mean reading
    held_out_error: float | None  # as `error_of_four_in_five` gives it

    @property
    def fitted(self) -> bool:
        """Whether either end of the node's own curve is fitted."""
        return bool(self.idle_w or self.full_w)


@dataclass(frozen=True)
class Fit:
    """The curves that fit some readings, and the constant load beside the nodes, if any."""

    curves: tuple[Curve, ...]
    constant_w: float


@dataclass(frozen=True, eq=False)
class _Model:
    """The form of a fit."""

    constant: bool  # whether the meter also sees a constant load of unknown size
    idle_per_rise: Floats  # each curve's idle watts over its rise; NaN if its idle is fitted apart
    bend: float = 0.0
    recent: bool = False  # whether later readings count for more


@dataclass(frozen=True, eq=False)
class _Solution:
    """The watts that fit the readings best, with a row of IDLE, FULL and GPU for each curve."""

    model: _Model
    values: Floats  # the guess, where not `fitted`
    fitted: Flags
    constant_w: float
    error_w: float  # the root mean square residual


def fit(observed: Observations, guesses: Floats, constant: bool, drifts: bool) -> Fit:
    """Return the curves that minimise the time-weighted squared error of

        watts = known_w + constant_w + sum over curves of
                idle * on + (full - idle) * ((1 - bend) * load + bend * knee) + gpu_rise * gpu

    `guesses` has a row of IDLE, FULL and GPU for each curve [W]. Without `constant`, `constant_w`
    is 0. The bend is 0 unless another lowers the held-out error. If the work `drifts`, later
    readings count for more, again only if that lowers the held-out error.

    A constant load cannot be told from the idle power of nodes that are always on. Such nodes get
    a low idle power for their rise (IDLE_SHARES), or less if the readings leave no room for that.
    """
    straight = _Model(constant, np.full(len(guesses), np.nan))
    best = _solve_with_constant(observed, guesses, straight)
    held_out = _held_out_error(observed, best)

    def keep_if_better(other: _Solution) -> None:
        nonlocal best, held_out
        error = _held_out_error(observed, other)
        fits_as_much = (other.fitted >= best.fitted).all()
        if error and held_out and error < (1 - _MIN_GAIN) * held_out and fits_as_much:
            best, held_out = other, error

    if not np.allclose(observed.knee, observed.load):
        models = (replace(straight, bend=bend) for bend in _BENDS)
        bent = (_solve_with_constant(observed, guesses, model) for model in models)
        keep_if_better(min(bent, key=lambda solution: solution.error_w))
    if drifts:
        keep_if_better(_solve(observed, guesses, replace(best.model, recent=True)))
    curves = (_curve(observed, best, number, held_out) for number in range(len(guesses)))
    return Fit(tuple(curves), max(0.0, best.constant_w))


def error_of_four_in_five(truth: Floats, predicted: Floats, periods: int) -> float | None:
    """Return the relative error within which 80% of such predictions should fall.

    Each prediction is of a period's energy, and there are `periods` different ones; under two give
    None. Errors are taken to be normal, and the factor sqrt(1 + 2 / periods) allows for a spread
    that is itself estimated, much as Student's t does. A meter's own error is added.
    """
    usable = predicted > 0
    if periods < 2 or not usable.any():
        return None
    truth, predicted = truth[usable], predicted[usable]
    variance = np.average((truth / predicted - 1) ** 2, weights=predicted) * (1 + 2 / periods)
    return float(NormalDist().inv_cdf(0.9) * np.sqrt(variance + _METER_ERROR**2))


def _idle_per_rise(idle_share: float) -> float:
    return idle_share / (1 - idle_share)


def _solve_with_constant(observed: Observations, guesses: Floats, model: _Model) -> _Solution:
    """Return the solution in which any constant load is divided between the nodes and the rest."""
    solved = _solve(observed, guesses, model)
    if not model.constant:
        return solved

    def tied(curves: Flags, idle_per_rise: float) -> _Solution:
        ratios = np.where(curves, idle_per_rise, np.nan)
        return _solve(observed, guesses, replace(model, idle_per_rise=ratios))

    cautious = _idle_per_rise(IDLE_SHARES[1])
    open_idle = ~solved.fitted[:, IDLE]
    open_idle &= tied(open_idle, cautious).fitted[:, FULL]
    solved = tied(open_idle, cautious)
    if solved.constant_w >= 0:
        return solved
    mean_on = np.average(observed.on, axis=0, weights=observed.seconds)
    idle_w = float(mean_on[open_idle] @ solved.values[open_idle, IDLE])
    if idle_w + solved.constant_w > 0:
        return tied(open_idle, cautious * (1 + solved.constant_w / idle_w))
    return _solve(observed, guesses, replace(model, constant=False))


def _uses(observed: Observations, model: _Model) -> Floats:
    """Return how many times each unknown's watts were drawn in each row."""
    load = (1 - model.bend) * observed.load + model.bend * observed.knee
    idle, full = observed.on - load, load
    # Where idle power is a set share of full power, only the latter is unknown.
    tied = ~np.isnan(model.idle_per_rise)
    idle_share = np.where(tied, model.idle_per_rise / (1 + model.idle_per_rise), 0)
    uses = np.stack([np.where(tied, 0, idle), full + idle_share * idle, observed.gpu], axis=2)
    return uses.reshape(len(uses), uses[0].size)


def _weights(seconds: Floats, block: Ints, recent: bool) -> Floats:
    """Return the rows' weights, which sum to 1."""
    age = (block.max() - block) / (np.ptp(block) + 1)
    weights = seconds * 0.5 ** (_HALF_LIVES * age) if recent else seconds
    return np.asarray(weights / weights.sum())


def _solve(observed: Observations, guesses: Floats, model: _Model) -> _Solution:
    """Return the least-squares solution of one model.

    A first fit, with a slight ridge towards the guesses, gives each value's standard error. Values
    that the readings leave open keep their guess, and the others are fitted again without the
    ridge. A constant is fitted by taking the mean from every column.
    """
    weights = _weights(observed.seconds, observed.block, model.recent)
    uses = _uses(observed, model)
    # In units of the guesses and of the power that they give, so that one ridge suits all.
    unit_w = float(weights @ uses @ guesses.ravel()) or 1.0
    x = uses * guesses.ravel() / unit_w
    y = (observed.watts - observed.known_w) / unit_w - x.sum(1)
    mean_x, mean_y = weights @ x, weights @ y
    if model.constant:
        x, y = x - mean_x, y - mean_y
    gram, moment = x.T @ (x * weights[:, None]), x.T @ (y * weights)

    def error(change: Floats) -> float:
        squares = (y - x @ change) ** 2 + observed.variance / unit_w**2
        return float(np.sqrt(np.average(squares, weights=observed.seconds)))

    inverse = np.linalg.inv(gram + _RIDGE * np.eye(len(gram)))
    change = inverse @ moment
    unknowns = int(np.linalg.matrix_rank(gram, _RIDGE)) + model.constant
    degrees_of_freedom = min(_MAX_INDEPENDENT, observed.readings - unknowns)
    standard_error = max(_METER_ERROR, error(change)) * np.sqrt(
        np.diag(inverse) / max(1, degrees_of_freedom)
    )
    fitted = (
        (standard_error < _MAX_RELATIVE_ERROR * (1 + change))
        & (np.diag(inverse) * _RIDGE < _MAX_GUESS_SHARE)
        & (degrees_of_freedom > 0)
    )

    change = np.zeros(len(gram))
    change[fitted] = np.linalg.solve(gram[np.ix_(fitted, fitted)], moment[fitted])
    # A curve that falls under load, or is not positive, is rejected.
    values = guesses * (1 + change).reshape(guesses.shape)
    both = fitted.reshape(guesses.shape)[:, [IDLE, FULL]].all(1)
    falls = both & (values[:, IDLE] > values[:, FULL] * (1 + _METER_ERROR))
    fitted &= ~np.repeat(falls | (values <= 0).any(1), guesses.shape[1])
    change[~fitted] = 0

    values = guesses * (1 + change).reshape(guesses.shape)
    tied_idle_w = values[:, FULL] * model.idle_per_rise / (1 + model.idle_per_rise)
    values[:, IDLE] = np.where(np.isnan(tied_idle_w), values[:, IDLE], tied_idle_w)
    constant_w = float(mean_y - mean_x @ change) * unit_w if model.constant else 0.0
    return _Solution(
        model, values, fitted.reshape(guesses.shape), constant_w, error(change) * unit_w
    )


def _held_out_error(observed: Observations, solution: _Solution) -> float | None:
    """Return the error of the nodes' energy in a block, when only earlier blocks are fitted.

    From each of several times, the fitted values are found again, and all later blocks predicted.
    """
    model = solution.model
    uses = _uses(observed, model)
    nodes_w = uses @ solution.values.ravel() + observed.known_w
    residual_w = observed.watts - nodes_w - solution.constant_w
    unit_w = float(np.average(nodes_w, weights=observed.seconds)) or 1.0
    x = (uses * solution.values.ravel())[:, solution.fitted.ravel()] / unit_w
    if model.constant:
        x = np.column_stack([x, np.ones(len(x))])
    blocks, block = np.unique(observed.block, return_inverse=True)
    first = max(1, len(blocks) // 3)
    if len(blocks) - first < 2:
        return None
    truth: list[Floats] = []
    predicted: list[Floats] = []
    for origin in np.unique(np.linspace(first, len(blocks) - 1, _MAX_ORIGINS).round().astype(int)):
        past = block < origin
        weights = _weights(observed.seconds[past], observed.block[past], model.recent)
        weighted = x[past] * weights[:, None]
        gram = x[past].T @ weighted + _RIDGE * np.eye(x.shape[1])
        change_w = x @ np.linalg.solve(gram, weighted.T @ residual_w[past])
        for sums, watts in ((truth, nodes_w + residual_w), (predicted, nodes_w + change_w)):
            sums.append(np.bincount(block, watts * observed.seconds)[origin:].astype(float))
    periods = len(blocks) - first
    return error_of_four_in_five(np.concatenate(truth), np.concatenate(predicted), periods)


def _curve(
    observed: Observations, solution: _Solution, number: int, held_out_error: float | None
) -> Curve:
    """Return one curve of a solution."""
    idle_w, full_w, gpu_rise_w = (
        float(value) if fitted else None
        for value, fitted in zip(solution.values[number], solution.fitted[number], strict=True)
    )
    idle_range_w = None
    if full_w and not np.isnan(solution.model.idle_per_rise[number]):
        idle_w = float(solution.values[number, IDLE])
        low_w, _, high_w = ((full_w - idle_w) * _idle_per_rise(share) for share in IDLE_SHARES)
        # These nodes can draw no more than all of the constant load.
        nodes = np.average(observed.on[:, number], weights=observed.seconds)
        room_w = max(0.0, solution.constant_w) / max(1.0, float(nodes))
        idle_range_w = (min(low_w, idle_w), min(high_w, idle_w + room_w))
    mean_w = float(np.average(observed.watts, weights=observed.seconds)) or 1.0
    return Curve(
        idle_w=idle_w,
        full_w=full_w,
        gpu_rise_w=gpu_rise_w,
        bend=solution.model.bend,
        idle_range_w=idle_range_w,
        readings=observed.readings,
        error=solution.error_w / mean_w,
        held_out_error=held_out_error,
    )
