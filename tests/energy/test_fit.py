"""Curves fitted to readings that were made from known watts."""

import gzip
from csv import DictReader

import numpy as np
import pytest

from tests.support.helpers import close
from wattback.energy.fit import IDLE_SHARES, Observations, fit

GUESS = np.array([[100.0, 300.0, 1.0]])
HOURS = 24 * 12


def fitted(on, load, watts, knee=None, constant=True, drifts=False):
    """The fit of one curve to hourly readings."""
    column = lambda values: np.broadcast_to(values, len(watts))[:, None] * 1.0  # noqa: E731
    zeros = np.zeros(len(watts))
    observed = Observations(
        *map(column, (on, load, load if knee is None else knee, 0)),
        watts=watts,
        known_w=zeros,
        seconds=zeros + 3_600,
        variance=zeros,
        block=np.arange(len(watts)) // 24,
        readings=len(watts),
    )
    found = fit(observed, GUESS, constant, drifts)
    return found.curves[0], found.constant_w


def busy(seed=0):
    return np.random.default_rng(seed).integers(0, 11, HOURS) * 1.0


def test_nodes_that_go_off_show_their_idle_power_apart_from_the_fixed_load():
    on = busy() + busy(1)
    curve, constant_w = fitted(on, busy(), 5_000 + 170 * on + 400 * busy())
    assert (curve.idle_w, curve.full_w, constant_w) == close((170, 570, 5_000))
    assert curve.idle_range_w is None


@pytest.mark.parametrize("fixed_w", [0, 30_000, 3_000_000])
def test_a_constant_load_changes_nothing_that_nodes_which_stay_on_are_given(fixed_w):
    curve, constant_w = fitted(10, busy(), fixed_w + 10 * 170 + 405 * busy())
    # A rise of 405 W is 81% of 500 W.
    assert (curve.idle_w, curve.full_w, constant_w) == close((95, 500, fixed_w + 10 * 75))
    assert curve.idle_range_w == close((405 * 15 / 85, 405 * 51 / 49 if fixed_w else 170))


def test_nodes_get_no_more_idle_power_than_the_meter_saw():
    curve, constant_w = fitted(10, busy(), 10 * 20 + 400 * busy())
    assert (curve.idle_w, curve.full_w, constant_w) == close((20, 420, 0))


def test_a_curve_is_bent_only_if_the_readings_are():
    load = busy() / 20
    knee = np.minimum(1, 10 * load)
    noise = np.random.default_rng(3).normal(0, 3, HOURS)
    assert fitted(1, load, 100 + 400 * load + noise, knee, constant=False)[0].bend == 0
    curve, _ = fitted(1, load, 100 + 280 * load + 120 * knee, knee, constant=False)
    assert (curve.idle_w, curve.full_w, curve.bend) == close((100, 500, 0.3))


def test_later_readings_count_for_more_where_the_work_drifts():
    watts = np.linspace(700, 500, HOURS)
    assert fitted(1, 1, watts, constant=False)[0].full_w == close(600)
    assert 500 < fitted(1, 1, watts, constant=False, drifts=True)[0].full_w < 560


def test_the_held_out_error_holds_about_four_in_five_later_days():
    rng, held = np.random.default_rng(0), []
    for _ in range(150):
        days = rng.normal(600, 30, 32)
        curve, _ = fitted(1, 1, np.repeat(days[:12], 24), constant=False)
        held += list(np.abs(days[12:] / curve.full_w - 1) <= curve.held_out_error)
    assert 0.75 <= np.mean(held) <= 0.87


def test_the_idle_shares_are_specpowers(data):
    (path,) = (data / "power/specpower-2026").glob("*.csv.gz")
    with gzip.open(path, "rt", encoding="utf-8") as file:
        shares = [
            float(row["avg. watts @ active idle"]) / float(row["avg. watts @ 100%"])
            for row in DictReader(file)
        ]
    assert np.quantile(shares, [0.1, 0.25, 0.9]) == pytest.approx(IDLE_SHARES, abs=0.005)
