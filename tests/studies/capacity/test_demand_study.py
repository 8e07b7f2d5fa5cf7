import json
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from tests.studies.capacity.test_mpc import follow
from wattback.core.errors import InputError
from wattback.core.units import HOUR_US, to_us
from wattback.energy.config import Config
from wattback.energy.steps import Steps
from wattback.energy.tariff import Rates
from wattback.ledger.settings import Settings
from wattback.readers.series.demand import Demand
from wattback.studies.capacity import series_model as model
from wattback.studies.capacity import series_policies as policies
from wattback.studies.capacity.series import study
from wattback.studies.capacity.series_data import prepare

POLICIES = ("always_on", "timer", "mpc", "default", "oracle")

START_US = to_us(datetime(2024, 3, 1, tzinfo=UTC))


def site(price=None, pue=None, **node):
    """Forty nodes of 100 to 300 W, 10 W off and 200 W in a boot of 300 s or a stop of 60 s."""
    config = Config(pue=pue, nodes=[{"names": "n[01-40]", "watts": [100, 300], **node}])
    return Settings(config, ZoneInfo("UTC"), Rates(price))


def series(values, step_s=300.0, **use):
    return Demand("demand.csv", START_US, step_s, {"cpu": np.array(values, float), **use})


def hourly(values):
    starts = START_US + np.arange(len(values)) * HOUR_US
    return Steps("prices.csv", starts, starts + HOUR_US, np.array(values, float), "as given", ())


def waves(days, seed=0):
    steps = np.arange(288 * days)
    return (
        20
        + 12 * np.sin(steps * 2 * np.pi / 288)
        + np.random.default_rng(seed).normal(0, 1, len(steps))
    )


def test_steady_demand_by_hand():
    # Ten scored hours. 4.5 nodes' worth adds 900 W, and memory needs a sixth node.
    demand = series([4.5] * 300, memory=np.full(300, 5.2))
    result = study(demand, site(price=0.25, pue=2), 10, None)
    assert tuple(result.policies) == POLICIES
    assert (result.baseline_kwh, result.baseline_cost) == pytest.approx((49, 24.5))
    for name in POLICIES[1:]:
        score = result.policies[name]
        assert score.kwh == pytest.approx(10 * (900 + 6 * 100 + 34 * 10) / 1e3)
        assert (score.boots, score.mean_wait_s, score.keeps_wait) == (0, 0, True)
    assert result.recommended == "timer"
    assert result.scored.since == datetime(2024, 3, 1, 15, tzinfo=UTC)


def test_the_default_does_not_switch_steady_demand_for_prices():
    prices = hourly(np.random.default_rng(0).normal(0.1, 0.1, 50))
    assert study(series([7.5] * 600), site(prices), 10, None).policies["default"].boots == 0


def test_a_boot_and_a_stop_by_hand():
    # Hours. Demand rises by 4 in the fourth, and the pool of 1 leaves 3 to wait 300 s.
    setting = prepare(series([2, 2, 2, 6, 2], 3_600), site(), None)
    ran = model.run(setting, policies.timer(setting, 0, 1).orders(5))
    assert ran.on.tolist() == [3, 3, 3, 6, 3]
    assert model.mean_wait_s(setting, ran, slice(3, None)) == pytest.approx(3 * 300 / 4)
    wait_s, shares = model.waits(setting, ran)
    assert (wait_s.tolist(), shares.tolist()) == ([0, 300], [0.25, 0.75])
    boots_wh, stops_wh = 3 * (200 - 10) * 300 / 3_600, 3 * (200 - 10) * 60 / 3_600
    assert 1e3 * ran.saved_kwh[3:] == pytest.approx([34 * 90 - boots_wh, 37 * 90 - stops_wh])


def test_the_timer_waits_its_time_and_does_not_refill_its_pool():
    setting = prepare(series([9, 5, 5, 5, 5, 6, 6]), site(), None)
    ran = model.run(setting, policies.timer(setting, 600, 2).orders(7))
    assert ran.on.tolist() == [11, 9, 9, 7, 7, 7, 7]


def test_least_times_on_and_off_hold_except_against_demand():
    setting = prepare(series([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3]), site(), None)
    wishes = np.array([0, 40, 40, 40, 0, 0, 0, 0, 0, 0, 0.0])
    ran = model.run(setting, model.Orders(wishes, wishes, min_on_s=900, min_off_s=900))
    assert ran.on.tolist() == [0, 0, 0, 40, 40, 40, 40, 0, 0, 0, 3]


def node_by_node(demand, wishes, boot_s, stop_s):
    """Each node's state in each 20 s: the joules above a fleet that is off, and the wait."""
    until, awake, joules, waited = np.zeros(40), np.ones(40, bool), 0.0, 0.0
    for now in range(0, 300 * len(demand), 20):
        step, steady = now // 300, until <= now
        needed = int(np.ceil(demand[step]))
        if now % 300 == 0:
            more = max(needed, wishes[step]) - awake.sum()
            up = np.flatnonzero(~awake & steady)[: max(0, more)]
            down = np.flatnonzero(awake & steady)[needed:][: max(0, -more)]
            awake[up], until[up], awake[down], until[down] = True, now + boot_s, False, now + stop_s
        ready = (awake & (until <= now)).sum()
        joules += 20 * (90 * max(ready, needed) + 190 * (until > now).sum())
        waited += 20 * max(0, demand[step] - ready)
    return joules, waited


@pytest.mark.parametrize(("boot_s", "stop_s"), [(300, 60), (0, 0), (120, 400), (740, 300)])
def test_the_model_agrees_with_a_run_node_by_node(boot_s, stop_s):
    rng = np.random.default_rng(boot_s)
    demand, wishes = np.append(40, rng.uniform(0, 40, 59)), rng.integers(0, 41, 60)
    setting = prepare(series(demand), site(boot_s=boot_s, stop_s=stop_s), None)
    ran = model.run(setting, model.Orders(1.0 * wishes, 1.0 * wishes))
    joules, waited = node_by_node(demand, wishes, boot_s, stop_s)
    assert 40 * 90 * 60 * 300 - 3.6e6 * ran.saved_kwh.sum() == pytest.approx(joules)
    came = np.diff(demand).clip(0).sum()
    assert model.mean_wait_s(setting, ran, slice(0, None)) == pytest.approx(waited / came)
    assert (ran.saved_kwh <= model.oracle(setting).saved_kwh + 1e-12).all()
    wait_s, shares = model.waits(setting, ran)
    assert wait_s @ shares == pytest.approx(model.mean_wait_s(setting, ran, slice(36, None)))


@pytest.mark.parametrize("r", [0.1, 10])
def test_the_controller_is_the_one_that_replay_runs(r):
    demand = waves(1)
    setting = prepare(series(demand), site(hourly(np.linspace(0.3, -0.02, 24)), boot_s=0), None)
    controller = policies.PaperController(setting, 10)
    sla_price = controller.fitted.sla_price / 20
    ran = model.run(setting, controller.choice(sla_price, r).orders(288))
    policy = replace(controller.fitted, sla_price=sla_price, r=r)
    assert ran.on.tolist() == follow(policy, demand, start_s=START_US / 1e6)


@pytest.fixture(scope="module")
def week():
    prices = hourly(0.1 + 0.12 * np.sin(np.arange(24 * 7) / 4))
    return series(waves(7)), site(prices), study(series(waves(7)), site(prices), 10, None)


def test_on_a_daily_wave_the_default_keeps_the_wait_and_beats_the_timer(week):
    result = week[2]
    timer, default, oracle = (result.policies[name] for name in ("timer", "default", "oracle"))
    assert default.keeps_wait
    assert oracle.saved_kwh > default.saved_kwh > 1.2 * timer.saved_kwh > 0
    assert result.recommended == "default"
    assert set(result.tables) == {"timeline", "waits", "frontier", "forecast_errors"}
    assert result.tables["timeline"].column_names == ["time", "demand", *POLICIES]
    frontier = json.loads(json.dumps(result.to_dict(), allow_nan=False))["tables"]["frontier"]
    paper = next(row for row in frontier if row["setting"] == "R = 0.1")
    assert paper["saved_kwh"] == result.policies["mpc"].saved_kwh


def test_later_demand_changes_no_setting_and_no_earlier_step(week):
    demand, settings, first = week
    changed = np.where(np.arange(288 * 7) < 1_500, demand.use["cpu"], 39)
    second = study(series(changed), settings, 10, None)
    assert [s.settings for s in first.policies.values()] == [
        s.settings for s in second.policies.values()
    ]
    assert (first.recommended, first.runner_up.policy) == (
        second.recommended,
        second.runner_up.policy,
    )
    before = 1_500 - int(0.6 * 288 * 7)
    assert first.tables["timeline"][:before] == second.tables["timeline"][:before]


@pytest.mark.parametrize("seed", range(3))
def test_no_choice_depends_on_later_demand_or_prices(seed):
    rng, results = np.random.default_rng(seed), []
    for _ in range(2):
        demand = np.append(waves(3, seed), rng.uniform(0, rng.uniform(5, 40), 2 * 288))
        prices = hourly([0.1] * 72 + rng.uniform(0, 3, 48).tolist())
        results.append(study(series(demand), site(prices), 10, None))
    first, second = ([s.settings for s in result.policies.values()] for result in results)
    assert first == second and results[0].recommended == results[1].recommended != "always_on"


def test_a_broken_limit_is_reported():
    result = study(series([5] * 80 + [30] * 20), site(), 10, None)
    assert (result.recommended, result.keeps_limits) == ("timer", False)
    assert result.policies["timer"].wait.max_s == 300
    assert "added 300.0 s of mean wait, over the 10 s allowed" in result.warnings[0]


def test_boot_cost_is_charged():
    def costing(boot_cost):
        priced = site(price=0.25)
        settings = replace(priced, config=priced.config.model_copy(update={"boot_cost": boot_cost}))
        return study(series(waves(5)), settings, 300, None).policies["timer"]

    free, dear = costing(0), costing(0.02)
    assert 0 < dear.boots < free.boots
    assert dear.saved_cost == pytest.approx(0.25 * dear.saved_kwh - 0.02 * dear.boots)


def test_the_default_keeps_to_the_cap_on_cycles(week):
    demand, settings, free = week

    def most_stops_in_a_day(result):
        stops = (-np.diff(result.tables["timeline"]["default"])).clip(0)
        return np.convolve(stops, np.ones(288)).max()

    capped = study(demand, settings, 10, None, max_cycles=0.25)
    assert 0 < most_stops_in_a_day(capped) <= 10 < most_stops_in_a_day(free)


def test_nodes_stay_on_in_gaps():
    demand = np.array([9.0] * 70 + [np.nan] * 2 + [5] * 8 + [np.nan] * 12 + [5] * 8)
    result = study(series(demand), site(), 10, None)
    assert any("2 gaps, of 1.17 hours" in warning for warning in result.warnings)
    timeline = result.tables["timeline"]
    assert timeline["demand"].null_count == 14
    for name in POLICIES:
        assert min(timeline[name].to_pylist()[10:12]) >= 9
        assert timeline[name].to_pylist()[20:32] == [40] * 12


def test_missing_values_at_the_ends_shorten_the_period_and_are_reported():
    found = prepare(series([np.nan, 1, 2, np.nan]), site(), None)
    assert (found.since_us, found.demand.tolist()) == (START_US + 300 * 10**6, [1, 2])
    assert "the period's ends lose 2 steps" in found.warnings[0]


def test_the_fleet_and_the_start_are_stated():
    bare = Settings(Config(), ZoneInfo("UTC"), Rates(hourly([1] * 9)))
    undated = replace(series([0.2, 0.5, 0.25]), since_us=None)
    found = prepare(undated, bare, None)
    assert (found.nodes, found.since_us) == (1, START_US)
    assert any("where the price file does" in line for line in found.assumptions)
    assert any("catalogue's guess" in line for line in found.warnings)
    later = replace(bare, since_us=START_US + HOUR_US)
    found = prepare(replace(undated, unit="share"), later, None)
    assert (found.demand.tolist(), found.since_us) == ([200, 500, 250], START_US + HOUR_US)
    assert prepare(replace(undated, unit="sum"), bare, 10).demand.tolist() == [4, 10, 5]
    assert any(
        "In 1 step, demand is above" in w for w in prepare(series([1, 41]), site(), None).warnings
    )


def test_gpus_are_priced_by_their_demand():
    demand = series([1, 1], gpu=np.array([2.0, 2]))
    setting = prepare(demand, site(gpus=4, gpu_watts=[50, 400]), None)
    assert setting.always_on_w[0] == 40 * (100 + 4 * 50) + 200 + 2 * 4 * 350


@pytest.mark.parametrize("values", [[0, 0], [1, 30, 2], [40] * 20, [3, np.nan, np.nan, 3]])
@pytest.mark.parametrize("max_wait_s", [0, 3_600])
def test_any_series_gives_a_study(values, max_wait_s):
    result = study(series(values, 86_400), site(price=0), max_wait_s, None)
    assert min(score.kwh for score in result.policies.values()) == result.policies["oracle"].kwh
    json.dumps(result.to_dict(), allow_nan=False)


def test_an_empty_period_or_fleet_is_refused():
    with pytest.raises(InputError, match="check --since and --until"):
        study(series([1, 2]), replace(site(), since_us=START_US + HOUR_US), 10, None)
    with pytest.raises(InputError, match="a fleet of 0 nodes"):
        study(series([1, 2]), site(), 10, 0)
