import numpy as np
import pyarrow.csv as pcsv
import pytest
from scipy.signal import lfilter
from statsmodels.tsa.arima.model import ARIMA

from wattback.predict import demand


def quantiles(model, values, levels):
    mean = model.mean(values)
    return mean[:, None] + np.outer(
        model.spread(values, mean), np.quantile(model.scaled_errors, levels)
    )


def wandering(steps, seed=0):
    """ARIMA(2,1,1) with weights 0.5, -0.3 and 0.4."""
    noise = np.random.default_rng(seed).normal(size=steps)
    return 500 + lfilter([1, 0.4], [1, -0.5, 0.3], noise).cumsum()


def scores(use, step_s, split):
    rows = demand.forecast_errors(use, step_s, split).to_pylist()
    return {(row["resource"], row["method"], row["horizon_s"]): row["rse"] for row in rows}


def test_the_fit_finds_the_weights_that_made_the_series():
    model = demand.fit_arima(wandering(3_000))
    assert (model.ar1, model.ar2, model.ma) == pytest.approx((0.5, -0.3, 0.4), abs=0.07)


def test_the_recursion_gives_the_forecasts_of_statsmodels():
    values, model = wandering(300), demand.Arima(0.5, -0.3, 0.4)
    for origin in (150, 299):
        theirs = ARIMA(values[: origin + 1], order=(2, 1, 1)).filter([0.5, -0.3, 0.4, 1])
        ours = [model.forecast(values, ahead)[origin] for ahead in range(1, 13)]
        assert ours == pytest.approx(theirs.forecast(12), abs=1e-6)
    state = (values[0], 0, 0, 0)
    for value in values:
        state = model.advance(state, value)
    assert model.weights(12) @ state == pytest.approx(theirs.forecast(12), abs=1e-6)


@pytest.mark.parametrize("ahead", [1, 12, 40])
def test_no_forecast_sees_the_future(ahead):
    values = wandering(1_500)
    other = np.where(np.arange(1_500) > 1_200, 0, values)
    model = demand.fit_ridge(values[:900], 300, ahead)
    first, second = (quantiles(model, series, [0.1, 0.9]) for series in (values, other))
    assert np.array_equal(first[:1_201], second[:1_201])
    assert not np.array_equal(first[1_201], second[1_201])


def test_quantiles_cover_their_share_of_later_values():
    values = wandering(8_000, seed=1)
    bounds = quantiles(demand.fit_ridge(values[:4_000], 300, 2), values, [0.1, 0.5, 0.95])
    below = (values[4_002:, None] <= bounds[4_000:-2]).mean(axis=0)
    assert below == pytest.approx([0.1, 0.5, 0.95], abs=0.03)


def test_rse_by_hand():
    # The scored values 2, 4, 6 lie 8 from their mean, squared; "same as now" misses by 1, 2, 2.
    found = scores({"cpu": np.array([0.0, 1, 2, 4, 6])}, 3_600, 2)
    assert found["cpu", "same_as_now", 3_600] == pytest.approx(9 / 8)


@pytest.mark.parametrize("values", [[], [3], [1, 2], [0.1] * 500, [np.nan] * 500])
def test_a_series_with_nothing_to_score_has_no_error_figure(values):
    found = scores({"cpu": np.array(values, float)}, 300, int(0.6 * len(values)))
    assert list(found.values()) == [None] * 6


def test_steps_that_were_not_seen_are_not_scored():
    values = np.array([0, 0, 1, 2, np.nan, 100, 104.0])
    assert scores({"cpu": values}, 3_600, 3)["cpu", "same_as_now", 3_600] == (1 + 16) / (2 * 51**2)


@pytest.mark.parametrize(("name", "column"), [("google*", "avg_cpu"), ("azure*", "cpu_usage")])
def test_the_default_beats_arima_on_real_demand(data, name, column):
    values = pcsv.read_csv(next(data.glob(f"demand/*/{name}")))[column].to_numpy()
    found = scores({"cpu": values}, 300, int(0.6 * len(values)))
    for horizon_s in (300, 3_600):
        assert found["cpu", "default", horizon_s] < found["cpu", "arima", horizon_s]
