"""The policies for a demand series, each tuned to a mean wait on the steps before the split."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d

from wattback.core.arrays import Floats
from wattback.core.jit import jit
from wattback.core.units import DAY_S, HOUR_S, KWH_J
from wattback.policy.view import Site
from wattback.predict import demand as forecasts
from wattback.studies.capacity import mpc, mpc_model
from wattback.studies.capacity import series_model as model
from wattback.studies.capacity.mpc import ROUNDING
from wattback.studies.capacity.series_data import DemandSeries
from wattback.studies.capacity.series_model import Orders

# The settings that tuning tries.
TIMERS_S = (0, 300, 600, 1_800, HOUR_S, 2 * HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S)
_SLA_STEPS, _SLA_RANGE = 400, 1e8  # p_sla is sought in even ratios, this far on either side
_QUANTILES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 1.0)
_BANDS = (0, 1, 2, 4, 8)
_TUNED = ("quantile", "band", "by_day", "by_rate")

# The default's fixed settings are judgements, with no published source.
MIN_ON_S, MIN_OFF_S = 900.0, 900.0
WEAR_S = 600.0  # a boot costs its energy, and that of idling this long
_RESERVE_SHARE = 0.1  # of the wait that the tuning period allows
_GUARD_SHARE = 0.02  # of the fleet: the margin of a guarded timer
_MAX_RATE_RATIO = 5  # a price or a carbon intensity counts as within this factor of the usual one


@dataclass(frozen=True, eq=False)
class SeriesPolicy:
    """A policy's settings, and a function that gives its orders for the first n steps."""

    settings: Mapping[str, Any]
    orders: Callable[[int], Orders]


def always_on(series: DemandSeries) -> SeriesPolicy:
    """Return the policy that keeps the whole fleet on."""
    return SeriesPolicy({}, lambda steps: Orders(*np.full((2, steps), float(series.nodes))))


def timer(series: DemandSeries, after_s: float, warm_pool: int) -> SeriesPolicy:
    """Return an idle timer that keeps `warm_pool` idle nodes on.

    Like Slurm, it wakes a node only for demand, so a pool that is used up is not refilled.
    """

    def orders(steps: int) -> Orders:
        needed = series.needed[:steps]
        lately = _peak(needed, series.steps(after_s) + 1)
        return Orders(needed, np.maximum(lately, needed + warm_pool))

    return SeriesPolicy({"after_s": after_s, "warm_pool": warm_pool}, orders)


def best_timers(series: DemandSeries, max_wait_s: float, max_cycles: float) -> list[SeriesPolicy]:
    """Return the best timer with no pool, if one keeps the limits, and then the best of all."""
    node_days = series.nodes * series.split * series.step_s / DAY_S

    def allowed(choice: SeriesPolicy) -> bool:
        outcome = _tuning_run(series, choice)[0]
        keeps_cycles = outcome.boots.sum() <= max_cycles * node_days
        return bool(keeps_cycles and model.cautious_wait_s(series, outcome) <= max_wait_s)

    def net_kwh(choice: SeriesPolicy) -> float:
        return model.net_kwh(series, _tuning_run(series, choice)[0])

    found = [
        _first_allowed(partial(timer, series, after_s), series.nodes, allowed)
        for after_s in sorted({series.steps(after_s) * series.step_s for after_s in TIMERS_S})
    ]
    plain = [choice for choice in found if not choice.settings["warm_pool"]]
    return [max(choices, key=net_kwh) for choices in (plain, found) if choices]


class PaperController:
    """The paper's controller as `Mpc.decide` runs it, with all forecasts made at once."""

    def __init__(self, series: DemandSeries, max_wait_s: float) -> None:
        self._setting, node, split = series, series.node, series.split
        each = (
            node.cpus,
            node.idle_w,
            node.full_w,
            node.off_w,
            node.boot_w,
            node.boot_s,
            node.stop_s,
        )
        site = Site(
            ("",) * series.nodes,
            np.zeros(series.nodes, np.int64),
            *(np.broadcast_to(value, series.nodes) for value in each),
        )
        # A series logs no waits. Only the product of a, N and p_sla matters, and that is tuned.
        self.fitted = mpc.fit(
            site,
            {name: use[:split] for name, use in series.use.items()},
            delay_s=np.full(split, np.nan),
            tasks=np.ones(split),
            step_s=series.step_s,
            max_wait_s=max_wait_s,
            price=series.tariff,
        )
        self._ahead = np.zeros((len(series.demand), mpc_model.HORIZON))
        for name, use in series.use.items():
            arima = self.fitted.forecasts[name]
            ahead = arima.states(forecasts.forward_filled(use)) @ arima.weights(mpc_model.HORIZON).T
            np.maximum(self._ahead, ahead, out=self._ahead)

    def choice(self, sla_price: float, r: float = mpc.PAPER_R) -> SeriesPolicy:
        """Return the policy for these values of p_sla and R."""
        series, policy = self._setting, replace(self.fitted, sla_price=sla_price, r=r)

        def orders(steps: int) -> Orders:
            stay, track = mpc_model.gain(r)
            now_us = series.time_us(np.arange(steps))[:, None]
            planned = policy.reference(self._ahead[:steps], now_us, series.nodes) @ track
            _track(planned, stay, series.needed, float(series.nodes))
            return Orders(planned, planned)

        return SeriesPolicy({"r": r, "sla_price": sla_price}, orders)

    def best(self, max_wait_s: float) -> SeriesPolicy:
        """Return the policy of the lowest p_sla that keeps the mean wait before the split."""
        prices = self.fitted.sla_price * np.geomspace(1 / _SLA_RANGE, _SLA_RANGE, _SLA_STEPS + 1)
        return _first_allowed(
            lambda i: self.choice(float(prices[i])),
            _SLA_STEPS,
            lambda choice: _tuning_run(self._setting, choice)[1] <= max_wait_s,
        )


@jit
def _track(planned: Floats, stay: float, needed: Floats, now: float) -> None:
    """Add to each step's plan its share of the previous capacity, which demand may have raised."""
    for t in range(len(planned)):
        planned[t] += stay * (now if now - ROUNDING > needed[t] - 1 else needed[t])
        now = planned[t]


class QuantilePlanner:
    """The default, which is our own: it keeps on a quantile of the demand at a boot's end.

        wake to  = forecast + spread·(quantile of the errors - tail·ln(rate / usual rate))
        sleep to = wake to + band·spread

    All are in nodes, and `spread` is the forecast's recent mean error. The rate is the price or the
    carbon, and counts only `by_rate`. Both levels rise as the wait's allowance runs out. Nodes do
    not sleep if the forecast wants them back within their minimum time off. `by_day` also covers
    the last week's peak at this time of day. A jump in demand that no past day shows is met only
    after a boot.
    """

    def __init__(self, series: DemandSeries, max_cycles: float) -> None:
        self._max_cycles = max_cycles
        self._setting, node, demand = series, series.node, series.demand
        seen = np.where(series.gaps, np.nan, demand)[: series.split]
        lead = max(1, series.steps(node.boot_s))
        later = lead + series.steps(MIN_OFF_S + node.stop_s)
        near, far = (forecasts.fit_ridge(seen, series.step_s, ahead) for ahead in (lead, later))
        self._mean, self._later = near.mean(demand), far.mean(demand)
        self._spread = near.spread(demand, self._mean)
        self._error_quantiles = dict(
            zip(_QUANTILES, np.quantile(near.scaled_errors, _QUANTILES), strict=True)
        )
        # The rise in the quantile that makes a shortfall about e times as rare.
        self._tail = max(
            1.0, (self._error_quantiles[0.99] - self._error_quantiles[0.9]) / math.log(10)
        )
        self._daily, self._relative_rate = _daily_peak(series, lead), _relative_rate(series)
        self._arrived = float(model.rises(series)[: series.split].sum())

    def choice(
        self, wait_s: float, quantile: float, band: int, by_day: bool, by_rate: bool
    ) -> SeriesPolicy:
        """Return the policy with these settings, for an allowed mean wait of `wait_s`."""

        def orders(steps: int) -> Orders:
            spread = self._spread[:steps]
            log_rate = np.log(self._relative_rate[:steps]) if by_rate else 0.0
            spare = spread * (self._error_quantiles[quantile] - self._tail * log_rate)
            wake_to = np.maximum(self._mean[:steps] + spare, self._daily[:steps] if by_day else 0.0)
            sleep_to = np.maximum(wake_to + band * spread, self._later[:steps] + spare)
            return Orders(
                wake_to,
                sleep_to,
                min_on_s=MIN_ON_S,
                min_off_s=MIN_OFF_S,
                max_cycles=self._max_cycles,
                margin=spread * self._tail,
                allowed_s=wait_s,
                reserve=self._reserve(wait_s),
                saves_up=True,
            )

        settings = dict(zip(_TUNED, (quantile, band, by_day, by_rate), strict=True))
        return SeriesPolicy(settings | {"min_on_s": MIN_ON_S, "min_off_s": MIN_OFF_S}, orders)

    def guarded(self, wait_s: float, after_s: float, warm_pool: int) -> SeriesPolicy:
        """Return the timer, with more nodes on while the waits are over their allowance."""
        plain = timer(self._setting, after_s, warm_pool)

        def orders(steps: int) -> Orders:
            margin = np.full(steps, _GUARD_SHARE * self._setting.nodes)
            capped = replace(plain.orders(steps), max_cycles=self._max_cycles)
            return replace(capped, margin=margin, allowed_s=wait_s, reserve=self._reserve(wait_s))

        return SeriesPolicy(plain.settings, orders)

    def at(self, choice: SeriesPolicy, wait_s: float) -> SeriesPolicy:
        """Return the policy with the same settings, for another allowed wait."""
        if "warm_pool" in choice.settings:
            return self.guarded(wait_s, **choice.settings)
        return self.choice(wait_s, *(choice.settings[name] for name in _TUNED))

    def best(self, max_wait_s: float, rival: SeriesPolicy) -> SeriesPolicy:
        """Return the cheapest setting that keeps the wait and saves as much energy as `rival`.

        The cost includes the wear of boots. If no setting is cheaper, it is the rival timer,
        guarded.
        """
        series, node = self._setting, self._setting.node
        wear_kwh = (node.idle_w - node.off_w) * WEAR_S / KWH_J + series.boot_kwh

        def gain(outcome: model.SeriesRun) -> float:
            saved_kwh = outcome.saved_kwh @ self._relative_rate[: series.split]
            return float(saved_kwh - wear_kwh * outcome.boots.sum())

        best = self.at(rival, max_wait_s)
        rival_run = _tuning_run(series, best)[0]
        rated = (False, True) if np.ptp(self._relative_rate) else (False,)
        rival_kwh, best_gain = model.net_kwh(series, rival_run), gain(rival_run)
        for values in product(_QUANTILES, _BANDS, (False, True), rated):
            outcome, wait_s = _tuning_run(series, choice := self.choice(max_wait_s, *values))
            if (
                wait_s <= max_wait_s
                and model.net_kwh(series, outcome) >= rival_kwh
                and gain(outcome) > best_gain
            ):
                best, best_gain = choice, gain(outcome)
        return best

    def _reserve(self, wait_s: float) -> float:
        return max(_RESERVE_SHARE * wait_s * self._arrived, 1e-3)


def _relative_rate(series: DemandSeries) -> Floats:
    """Return each step's price, or else its carbon intensity, over the tuning period's mean."""
    for rate in (series.price, series.carbon_kg):
        if rate is not None and np.ptp(rate) > 1e-6 * (usual := rate[: series.split].mean()) > 0:
            return np.asarray(rate / usual).clip(1 / _MAX_RATE_RATIO, _MAX_RATE_RATIO)
    return np.ones(len(series.demand))


def _daily_peak(series: DemandSeries, lead: int) -> Floats:
    """Return the last seven days' peak demand from this time until half an hour after a boot."""
    day, reach = round(DAY_S / series.step_s), lead + series.steps(HOUR_S / 2)
    peaks, found = _peak(series.demand, reach + 1), np.zeros(len(series.demand))
    found[:day] = series.nodes  # no day is known yet
    for days in range(1, 8):
        if 0 < (back := days * day - reach) < len(found):
            np.maximum(found[back:], peaks[:-back], out=found[back:])
    return found


def _peak(values: Floats, steps: int) -> Floats:
    """Return the largest of the last `steps` values, at each step."""
    return np.asarray(maximum_filter1d(values, steps, mode="nearest", origin=(steps - 1) // 2))


def _tuning_run(series: DemandSeries, choice: SeriesPolicy) -> tuple[model.SeriesRun, float]:
    """Return a policy's run over the tuning period, and its mean wait [s]."""
    outcome = model.run(series, choice.orders(series.split))
    return outcome, model.mean_wait_s(series, outcome, slice(0, series.split))


def _first_allowed(
    choose: Callable[[int], SeriesPolicy], last: int, allowed: Callable[[SeriesPolicy], bool]
) -> SeriesPolicy:
    """Return the first allowed of the choices from 0 to `most`, whose waits fall, by bisection."""
    return choose(bisect_left(range(last), True, key=lambda i: allowed(choose(i))))
