import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wattback.policy.lifetime import lifetime_cost
from wattback.predict.runtimes import learn, new_model, outlasts, remaining_s

INF = math.inf


def taught(*jobs):
    model = new_model()
    for user, name, limit_s, runs in jobs:
        for run_s in runs:
            learn(model, user, name, float(limit_s), float(run_s))
    return model


def test_a_repeated_job_is_predicted_to_the_second():
    model = taught((1, 1, INF, [5000] * 20), (1, 2, INF, [60] * 20), (2, 1, INF, [90000] * 20))
    assert remaining_s(model, 1, 1, INF, 0.0, 0.5) == pytest.approx(5000, abs=1)
    assert remaining_s(model, 1, 1, INF, 4500.0, 0.5) == pytest.approx(500, abs=1)
    assert remaining_s(model, 1, 2, INF, 0.0, 0.5) == pytest.approx(60, abs=1)


def test_a_new_name_takes_after_its_user_and_a_new_user_after_the_type():
    model = taught((1, 1, INF, [5000] * 20), (2, 2, INF, [60] * 200))
    assert remaining_s(model, 1, 9, INF, 0.0, 0.5) == pytest.approx(5000, abs=1)
    assert remaining_s(model, 9, 1, INF, 0.0, 0.5) == pytest.approx(5000, abs=1)
    assert remaining_s(model, 9, 9, INF, 0.0, 0.5) == pytest.approx(60, abs=1)


def test_a_job_that_outlived_the_short_runs_is_one_of_the_long():
    model = taught((-1, -1, INF, [60, 60, 60, 60, 36000] * 100))
    assert remaining_s(model, -1, -1, INF, 0.0, 0.5) == pytest.approx(60, abs=1)
    assert remaining_s(model, -1, -1, INF, 100.0, 0.5) == pytest.approx(35900, abs=1)


@pytest.mark.parametrize("age_s", [0.0, 500.0, 2000.0])
@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_exponential_runs_have_no_memory(age_s, quantile):
    model = taught((-1, -1, INF, np.random.default_rng(1).exponential(1000, 20000)))
    expected = -1000 * math.log(1 - quantile)
    assert remaining_s(model, -1, -1, INF, age_s, quantile) == pytest.approx(expected, rel=0.12)


def test_the_limit_caps_the_prediction_and_guides_a_first_one():
    assert remaining_s(taught((1, 1, INF, [9000] * 20)), 1, 1, 600.0, 100.0, 0.5) == 500
    assert remaining_s(new_model(), 1, 1, 7200.0, 0.0, 0.5) == pytest.approx(3600, rel=0.03)


def test_many_passing_users_do_not_push_out_a_type():
    model = taught((-1, 7, INF, [5000] * 20), *((user, 8, INF, [60]) for user in range(20000)))
    assert remaining_s(model, -1, 7, INF, 0.0, 0.5) == pytest.approx(5000, abs=1)


codes = st.integers(-1, 2)
seconds = st.floats(0, 1e12) | st.sampled_from([0.0, 8.0, 600.0, INF, math.nan, -1.0])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.tuples(codes, codes, seconds, seconds), max_size=8), codes, seconds, seconds)
def test_predictions_are_positive_finite_and_rise_with_the_quantile(jobs, code, limit_s, age_s):
    model = taught(*((user, name, limit, [run]) for user, name, limit, run in jobs))
    left = [remaining_s(model, code, code, limit_s, age_s, q) for q in (0.0, 0.3, 0.5, 0.9, 1.0)]
    assert all(0 < value < INF for value in left)
    assert left == sorted(left)


def test_the_cost_prefers_a_node_that_outlasts_the_job_and_then_a_full_one():
    assert lifetime_cost(3600.0, 7200.0, 0.5, 0.1) < lifetime_cost(3600.0, 600.0, 0.5, 0.1)
    assert lifetime_cost(3600.0, 7200.0, 0.8, 0.1) < lifetime_cost(3600.0, 7200.0, 0.2, 0.1)


def test_the_chance_of_outlasting_a_horizon_grows_with_survival():
    model = taught((-1, -1, INF, [60, 60, 60, 60, 36000] * 200))
    assert outlasts(model, -1, -1, INF, 0.0, 3600.0) == pytest.approx(0.2, abs=0.01)
    assert outlasts(model, -1, -1, INF, 100.0, 3600.0) == pytest.approx(1, abs=0.01)
    assert outlasts(model, -1, -1, 3000.0, 100.0, 3600.0) == 0
