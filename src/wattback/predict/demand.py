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

HORIZONS_S = (300.0, float(HOUR_S))  # at which the methods are compared
_MAX_ARIMA_STEPS = 6_000  # ARIMA is fitted to the latest steps only, to bound its time
_MAX_ROWS = 20_000  # likewise for the ridge regression
_MIN_STEPS = 30  # with fewer, every forecast is "same as now"

# The ridge regression's settings are judgements, with no published source.
_LAGS = (1, 2, 3, 6)  # steps
_MEMORIES_S = (1_800, 3 * HOUR_S, DAY_S)  # the time constants of its moving means
_SEASONS = ((HOUR_S, (3, 24)), (DAY_S, (1, 7)))  # each period, and how many are averaged
_RIDGE = 0.003  # the penalty, as a share of each feature's sum of squares
_ERRORS_SCHEMA = pa.schema(
    {"resource": pa.string(), "method": pa.string(), "horizon_s": pa.float64(), "rse": pa.float64()}
)


@dataclass(frozen=True)
class Arima:
    """An ARIMA(2,1,1) model, which is the capacity paper's forecast.

        d[t] = ar1·d[t-1] + ar2·d[t-2] + e[t] + ma·e[t-1]

    d is the change in one step and e is the forecast's error, both in the series' own unit. With
    every weight at zero it forecasts "same as now". It has no season, so it cannot foresee a daily
    cycle. Source: Zhang et al. (ICAC 2012), doi:10.1145/2371536.2371562, slide "Usage Prediction".

    Its state at a step is the value, the last change, the change before that, and the last error.
    """

    ar1: float = 0.0
    ar2: float = 0.0
    ma: float = 0.0

    def weights(self, steps: int) -> Floats:
        """Return the matrix that turns a state into the forecasts of the next `steps` values."""
        change = np.zeros((steps + 2, 4))
        change[0, 2] = change[1, 1] = 1
        for h in range(2, steps + 2):
            change[h] = self.ar1 * change[h - 1] + self.ar2 * change[h - 2]
            if h == 2:  # only the first step ahead depends directly on the last error
                change[h, 3] += self.ma
        return np.asarray(change[2:].cumsum(axis=0) + np.eye(4)[0])

    def states(self, values: Floats) -> Floats:
        """Return the state at each step of a series, a row each."""
        from scipy.signal import lfilter

        change = np.diff(values, prepend=values[:1])
        error = lfilter([1, -self.ar1, -self.ar2], [1, self.ma], change)
        return np.column_stack([values, change, _lagged(change, 1), error])

    def advance(self, state: Sequence[float], value: float) -> tuple[float, float, float, float]:
        """Return the state after one more value."""
        last, change, earlier, error = state
        expected = self.ar1 * change + self.ar2 * earlier + self.ma * error
        return value, value - last, change, value - last - expected

    def forecast(self, values: Floats, ahead: int) -> Floats:
        """Return each step's forecast of the value `ahead` steps later."""
        return np.asarray(self.states(values) @ self.weights(ahead)[-1])


def fit_arima(values: Floats) -> Arima:
    """Return the model of greatest likelihood for a series.

    If the series is short or constant, or the fit fails, the model is "same as now".
    """
    change = np.diff(values[-_MAX_ARIMA_STEPS:])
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
class RidgeForecast:
    """The default forecast, which is our own: a ridge regression of the coming change.

        forecast[t + ahead] = value[t] + weights · features[t]

    The features are recent values, moving means, and what followed this time of the hour and of the
    day in the past. `scaled_errors` are the errors on the fitted steps, each divided by the
    `spread` at that step. So `mean + spread · quantile(scaled_errors)` is a quantile of demand, as
    long as errors keep the shape that they had.
    """

    step_s: float
    ahead: int
    weights: Floats
    scaled_errors: Floats

    def mean(self, values: Floats) -> Floats:
        """Return each step's forecast of the value `ahead` steps later."""
        inputs = zip(self.weights, _features(values, self.step_s, self.ahead), strict=True)
        return np.asarray(values + sum(weight * column for weight, column in inputs))

    def spread(self, values: Floats, mean: Floats) -> Floats:
        """Return the mean absolute error lately: half over about an hour, and half over a day."""
        missed = np.abs(values - _lagged(mean, self.ahead))
        return (
            _moving_mean(missed, HOUR_S / self.step_s) + _moving_mean(missed, DAY_S / self.step_s)
        ) / 2


def fit_ridge(values: Floats, step_s: float, ahead: int) -> RidgeForecast:
    """Return the default forecast for `ahead` steps, fitted to a series.

    A NaN is a step that was not seen. It is never a target, and as a feature it takes the value
    before it.
    """
    filled = forward_filled(values)
    rows = np.flatnonzero(np.isfinite(values[:-ahead] + values[ahead:]))[-_MAX_ROWS:]
    features = np.column_stack([column[rows] for column in _features(filled, step_s, ahead)])
    weights: Floats = np.zeros(features.shape[1])
    if len(rows) >= _MIN_STEPS:
        gram = features.T @ features
        # The second term holds a short series near "same as now".
        gram += np.diag(np.diag(gram) * (_RIDGE + len(weights) / len(rows)))
        changes = values[rows + ahead] - values[rows]
        weights = np.linalg.lstsq(gram, features.T @ changes)[0].astype(float)
    model = RidgeForecast(step_s, ahead, weights, np.zeros(1))
    mean = model.mean(filled)
    spread = model.spread(filled, mean)
    rows = rows[spread[rows] > 0]
    scaled_errors = (values[rows + ahead] - mean[rows]) / spread[rows]
    return RidgeForecast(step_s, ahead, weights, scaled_errors) if len(rows) else model


def forward_filled(values: Floats) -> Floats:
    """Return the series with each NaN replaced by the last known value, or else by zero."""
    known = np.isfinite(values)
    last = np.maximum.accumulate(np.where(known, np.arange(len(values)), 0))
    return np.asarray(np.where(known, values, 0.0)[last])


def rse(actual: Floats, forecast: Floats) -> float | None:
    """Return the relative squared error, or None if the actual values G do not vary.

        RSE = Σ(G - forecast)² / Σ(G - mean G)²

    It is 0 for a perfect forecast and 1 for the mean. Source: as for `Arima`.
    """
    if not len(actual) or np.ptp(actual) <= 1e-9 * np.abs(actual).max():
        return None
    return float(np.mean((actual - forecast) ** 2) / actual.var())


def forecast_errors(use: Mapping[str, Floats], step_s: float, split: int) -> pa.Table:
    """Return each method's RSE by resource and horizon, fitted before `split` and scored after."""
    rows = []
    for resource, values in use.items():
        filled, arima = forward_filled(values), fit_arima(values[:split])
        for ahead in sorted({max(1, round(horizon_s / step_s)) for horizon_s in HORIZONS_S}):
            made = np.flatnonzero(np.isfinite(values[:-ahead] + values[ahead:]))
            made = made[made + ahead >= split]
            forecasts = {"same_as_now": filled, "arima": filled, "default": filled}
            if len(made) and split > ahead:
                forecasts["arima"] = arima.forecast(filled, ahead)
                forecasts["default"] = fit_ridge(values[:split], step_s, ahead).mean(filled)
            rows += [
                (resource, method, ahead * step_s, rse(values[made + ahead], forecast[made]))
                for method, forecast in forecasts.items()
            ]
    return pa.Table.from_pylist(
        [dict(zip(_ERRORS_SCHEMA.names, r, strict=True)) for r in rows], _ERRORS_SCHEMA
    )


def _features(values: Floats, step_s: float, ahead: int) -> Iterator[Floats]:
    """Yield the regression's features. Each is a difference, so steady demand stays steady."""
    for lag in _LAGS:
        yield _lagged(values, lag) - values
    for memory_s in _MEMORIES_S:
        yield _moving_mean(values, memory_s / step_s) - values
    for period_s, counts in _SEASONS:
        period = round(period_s / step_s)
        if period < max(2, ahead):
            continue
        # How far a step lay from its hour's or day's level: as it will be, and as it is.
        deviation = values - _moving_mean(values, period)
        for count in counts:
            pasts = range(period, count * period + 1, period)
            yield np.mean([_lagged(deviation, past - ahead) for past in pasts], axis=0)
            yield np.mean([_lagged(deviation, past) for past in pasts], axis=0)


def _lagged(values: Floats, steps: int) -> Floats:
    """Return the value that many steps earlier, or the first value where there is none."""
    return np.asarray(values[(np.arange(len(values)) - steps).clip(0)])


def _moving_mean(values: Floats, steps: float) -> Floats:
    """Return the mean so far, with weights that fall by 1/e in that many steps."""
    from scipy.signal import lfilter

    keep = [1, -np.exp(-1 / steps)]
    return np.asarray(
        values[:1]
        + lfilter([1], keep, values - values[:1]) / lfilter([1], keep, np.ones(len(values)))
    )
