from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import lsq_linear, minimize_scalar

from wattback.core.units import HOUR_US
from wattback.energy.tariff import Filled
from wattback.policy.view import JOB, SEAT, Power, Site, View
from wattback.studies.capacity import mpc, mpc_model
from wattback.studies.capacity.mpc import Mpc
from wattback.studies.capacity.mpc_model import DelayModel


def site(count):
    watts = [np.full(count, float(value)) for value in (4, 130, 300, 10, 200, 300, 60)]
    return Site(tuple(f"n{i}" for i in range(count)), np.zeros(count, np.int64), *watts)


def follow(policy, demand, count=40, resource="cpu", start_s=0):
    """The nodes on after each step, where jobs fill the first nodes and switching is instant."""
    power, zeros, none, on = np.zeros(count, np.int64), np.zeros(count), np.zeros(0, JOB), []
    for step, size in enumerate(demand):
        running = np.zeros(1, JOB)
        running[f"{resource}_size"] = size
        held = np.nan_to_num(size - np.arange(count)).clip(0, 1)
        power[held > 0] = Power.ON
        lists = none, running, none, np.zeros(0, SEAT), np.zeros(0, np.int64)
        now_s = start_s + step * policy.every_s
        plan = policy.decide(
            View(now_s, site(count), power, zeros, zeros == 0, held, zeros, *lists)
        )
        assert not held[plan.sleep].any()
        power[plan.wake], power[plan.sleep] = Power.ON, Power.OFF
        on.append(int((power == Power.ON).sum()))
    return on


@pytest.mark.parametrize("queueing", [True, False])
@pytest.mark.parametrize("wait_weight", [0.5, 3, 400])
def test_the_optimal_capacity_has_the_least_cost(queueing, wait_weight):
    def cost(x):
        u = 30 / x
        return x + wait_weight * (7 * (u / (1 - u) if queueing else u) + 2)

    best = minimize_scalar(cost, bounds=(30 + 1e-9, 1_000)).x
    assert DelayModel(7, 2, queueing).capacity(np.array(30.0), wait_weight) == pytest.approx(
        best, abs=1e-3
    )


def test_at_a_price_of_zero_or_below_the_whole_fleet_is_optimal():
    prices = np.array([4, 1, 1e-9, 0, -5])
    found = mpc_model.optimal(DelayModel(a_s=2), np.full(5, 8.0), 4, prices, 50)
    assert found.tolist() == [8 + 4, 8 + 8, 50, 50, 50]


@pytest.mark.parametrize("r", [0, 0.1, 5, 1_000])
def test_the_gain_gives_the_first_step_of_the_bounded_problem(r):
    rng, (stay, track) = np.random.default_rng(0), mpc_model.gain(r)
    for _ in range(10):
        now, reference = rng.uniform(0, 100), rng.uniform(-100, 200, 12).clip(0, 100)
        rows = np.vstack([np.eye(12), r**0.5 * (np.eye(12) - np.eye(12, k=-1))])
        aims = np.concatenate([reference, [r**0.5 * now], np.zeros(11)])
        solved = lsq_linear(rows, aims, bounds=(0, 100), method="bvls").x[0]
        assert stay * now + track @ reference == pytest.approx(solved, abs=1e-6)


@pytest.mark.parametrize("queueing", [True, False])
def test_the_delay_model_that_made_the_waits_is_found(queueing):
    u = np.linspace(0.1, 0.9, 50)
    waits = 12 * (u / (1 - u) if queueing else u) + 3
    waits[::7] = np.nan
    best, other = mpc_model.fit_delays(u, waits, np.arange(50.0))
    assert (best.queueing, other.queueing) == (queueing, not queueing)
    assert (best.a_s, best.b_s) == pytest.approx((12, 3))


@pytest.mark.parametrize("resource", mpc.RESOURCES)
def test_steady_demand_settles_at_the_optimum_and_stays(resource):
    policy = mpc.fit(site(40), {}, np.zeros(0), np.zeros(0), 300, 10, None)
    policy = replace(policy, sla_price=2.1 * policy.idle_kwh)
    on = follow(policy, [10] * 50, resource=resource)
    assert on == sorted(on, reverse=True)
    assert set(on[3:]) == {15}  # 10 + sqrt(2.1 × 10), rounded up


def test_a_larger_r_switches_less_and_a_larger_sla_price_keeps_more_on():
    demand, policy = [5, 5, 15, 15] * 20, Mpc(300, sla_price=10)
    usual = follow(policy, demand)
    calm = follow(replace(policy, r=50), demand)
    assert np.abs(np.diff(calm)).sum() < np.abs(np.diff(usual)).sum() / 3
    assert sum(follow(replace(policy, sla_price=30), demand)) > sum(usual)


def test_nodes_wake_a_step_before_the_price_turns_negative():
    price = Filled(np.arange(3) * HOUR_US, np.array([1.0, -1]), np.zeros(2, bool))
    on = follow(Mpc(300, sla_price=0.4, r=0, price=price), [10] * 30)
    assert on == [12] * 11 + [40] * 19


def test_a_failed_forecast_keeps_nodes_on_and_is_forgotten():
    assert follow(Mpc(300, sla_price=0.4, r=0), [np.nan, np.nan, 10]) == [40, 40, 12]


@pytest.mark.parametrize("steps", [0, 1, 100])
@pytest.mark.parametrize("level", [0, 7, 90, np.nan])
@pytest.mark.parametrize("max_wait_s", [0, 30])
def test_any_history_gives_a_controller(steps, level, max_wait_s):
    use, waits = {"cpu": np.full(steps, float(level))}, np.full(steps, np.nan)
    policy = mpc.fit(site(40), use, waits, np.zeros(steps), 300, max_wait_s, None)
    assert 7 < follow(policy, [7] * 5)[-1] < 40


def test_the_first_sla_price_gives_the_wait_that_was_asked_for():
    use = np.tile([10.0, 20, 30], 7)
    policy = mpc.fit(site(40), {"cpu": use}, 5 * use / (40 - use), np.ones(21), 300, 20, None)
    assert policy.reference(np.array([20.0]), 0, 40) == pytest.approx(25)  # 5 × 20 / 5 = 20 s
