"""Forecasts of demand at even steps: ARIMA(2,1,1), "same as now", and the default.

Row t of a forecast is made at step t, from the values up to and including that one.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Floats
from wattback.core.units import DAY_S, HOUR_S

HORIZONS_S = (300.0, float(HOUR_S))
ARIMA_STEPS = 6_000  # the latest, on which ARIMA is fitted
_MIN_STEPS = 30  # with fewer, every forecast is "same as now"
_MAX_ROWS = 20_000  # the latest, on which the default is fitted
_LAGS = (1, 2, 3, 6)
_FADES_S = (1_800, 3 * HOUR_S, DAY_S)
# Each period, and the numbers of past periods that are averaged.
_SEASONS = ((HOUR_S, (3, 24)), (DAY_S, (1, 7)))
_RIDGE = 0.003
_ERRORS = pa.schema(
    {"resource": pa.string(), "method": pa.string(), "horizon_s": pa.float64(), "rse": pa.float64()}
)


@dataclass(frozen=True)
class Arima:
    """d[t] = ar1·d[t-1] + ar2·d[t-2] + e[t] + ma·e[t-1], d being the change in one step.

    With every weight at zero it is "same as now".
    """

    ar1: float = 0.0
    ar2: float = 0.0
    ma: float = 0.0

    def weights(self, steps: int) -> Floats:
        """What turns (value, change, change before, error) into each of the next values."""
        change = np.zeros((steps + 2, 4))
        change[0, 2] = change[1, 1] = 1
        for h in range(2, steps + 2):
            change[h] = self.ar1 * change[h - 1] + self.ar2 * change[h - 2]
            change[h, 3] += self.ma * (h == 2)
        return np.asarray(change[2:].cumsum(axis=0) + np.eye(4)[0])

    def states(self, values: Floats) -> Floats:
        """Those four at each step."""
        from scipy.signal import lfilter

        change = np.diff(values, prepend=values[:1])
        error = lfilter([1, -self.ar1, -self.ar2], [1, self.ma], change)
        return np.column_stack([values, change, _before(change, 1), error])

    def advance(self, state: Sequence[float], value: float) -> tuple[float, float, float, float]:
        """The state after one more value."""
        last, change, earlier, error = state
        expected = self.ar1 * change + self.ar2 * earlier + self.ma * error
        return value, value - last, change, value - last - expected

    def forecast(self, values: Floats, ahead: int) -> Floats:
        return np.asarray(self.states(values) @ self.weights(ahead)[-1])


def fit_arima(values: Floats) -> Arima:
    """By maximum likelihood. A series that is short, constant or beyond fitting stays as it is."""
    change = np.diff(values[-ARIMA_STEPS:])
    change = change[np.isfinite(change)]
    if len(change) < _MIN_STEPS or not change.std() > 0:
        return Arima()
    from statsmodels.tsa.arima.model import ARIMA

    with warnings.catch_warnings(action="ignore"):
        try:
            model = ARIMA(change / change.std(), order=(2, 0, 1), trend="n", concentrate_scale=True)
            weights = model.fit(return_params=True)
        except (ValueError, IndexError):  # LinAlgError is a ValueError
            return Arima()
    return Arima(*weights.tolist()) if np.isfinite(weights).all() else Arima()


@dataclass(frozen=True, eq=False)
class Forecast:
    """The default: a ridge regression of the change `ahead` steps from now.

    Its inputs are recent values, fading means, and what followed this time of the hour and of
    the day before. `misses` are its errors on the fitted part, each over the `spread` then.
    """

    step_s: float
    ahead: int
    weights: Floats
    misses: Floats

    def mean(self, values: Floats) -> Floats:
        inputs = zip(self.weights, _inputs(values, self.step_s, self.ahead), strict=True)
        return np.asarray(values + sum(weight * column for weight, column in inputs))

    def spread(self, values: Floats, mean: Floats) -> Floats:
        """The size of recent errors: half from the last hour or so, and half from the day."""
        missed = np.abs(values - _before(mean, self.ahead))
        return (_faded(missed, HOUR_S / self.step_s) + _faded(missed, DAY_S / self.step_s)) / 2


def fit_default(values: Floats, step_s: float, ahead: int) -> Forecast:
    """A NaN is a step that was not seen: it is never a target, and holds the value before it."""
    filled = held(values)
    rows = np.flatnonzero(np.isfinite(values[:-ahead] + values[ahead:]))[-_MAX_ROWS:]
    inputs = np.column_stack([column[rows] for column in _inputs(filled, step_s, ahead)])
    weights: Floats = np.zeros(inputs.shape[1])
    if len(rows) >= _MIN_STEPS:
        gram = inputs.T @ inputs
        # The second term holds a short series near "same as now".
        gram += np.diag(np.diag(gram) * (_RIDGE + len(weights) / len(rows)))
        weights = np.linalg.lstsq(gram, inputs.T @ (values[rows + ahead] - values[rows]))[0].astype(
            float
        )
    model = Forecast(step_s, ahead, weights, np.zeros(1))
    mean = model.mean(filled)
    spread = model.spread(filled, mean)
    rows = rows[spread[rows] > 0]
    misses = (values[rows + ahead] - mean[rows]) / spread[rows]
    return Forecast(step_s, ahead, weights, misses) if len(rows) else model


def held(values: Floats) -> Floats:
    """Each NaN takes the value before it, or else zero."""
    known = np.isfinite(values)
    last = np.maximum.accumulate(np.where(known, np.arange(len(values)), 0))
    return np.asarray(np.where(known, values, 0.0)[last])


def rse(actual: Floats, forecast: Floats) -> float | None:
    """Relative squared error, Σ(G - forecast)² / Σ(G - mean G)². None if G does not vary."""
    if not len(actual) or np.ptp(actual) <= 1e-9 * np.abs(actual).max():
        return None
    return float(np.mean((actual - forecast) ** 2) / actual.var())


def errors(use: Mapping[str, Floats], step_s: float, split: int) -> pa.Table:
    """Each method's error, fitted before the step `split` and scored from it on."""
    rows = []
    for resource, values in use.items():
        filled, arima = held(values), fit_arima(values[:split])
        for ahead in sorted({max(1, round(horizon_s / step_s)) for horizon_s in HORIZONS_S}):
            made = np.flatnonzero(np.isfinite(values[:-ahead] + values[ahead:]))
            made = made[made + ahead >= split]
            forecasts = {"same_as_now": filled, "arima": filled, "default": filled}
            if len(made) and split > ahead:
                forecasts["arima"] = arima.forecast(filled, ahead)
                forecasts["default"] = fit_default(values[:split], step_s, ahead).mean(filled)
            rows += [
                (resource, method, ahead * step_s, rse(values[made + ahead], forecast[made]))
                for method, forecast in forecasts.items()
            ]
    return pa.Table.from_pylist([dict(zip(_ERRORS.names, r, strict=True)) for r in rows], _ERRORS)


def _inputs(values: Floats, step_s: float, ahead: int) -> Iterator[Floats]:
    """Each is a difference, so that steady demand is forecast as steady."""
    for lag in _LAGS:
        yield _before(values, lag) - values
    for fade_s in _FADES_S:
        yield _faded(values, fade_s / step_s) - values
    for period_s, counts in _SEASONS:
        period = round(period_s / step_s)
        if period < max(2, ahead):
            continue
        # How far a step lay from its hour's or day's level: as it will be, and as it is.
        swing = values - _faded(values, period)
        for count in counts:
            pasts = range(period, count * period + 1, period)
            yield np.mean([_before(swing, past - ahead) for past in pasts], axis=0)
            yield np.mean([_before(swing, past) for past in pasts], axis=0)


def _before(values: Floats, steps: int) -> Floats:
    """The value that many steps earlier, or else the first."""
    return np.asarray(values[(np.arange(len(values)) - steps).clip(0)])


def _faded(values: Floats, steps: float) -> Floats:
    """The mean so far, with weights that fall by 1/e in that many steps."""
    from scipy.signal import lfilter

    keep = [1, -np.exp(-1 / steps)]
    return np.asarray(
        values[:1]
        + lfilter([1], keep, values - values[:1]) / lfilter([1], keep, np.ones(len(values)))
    )
