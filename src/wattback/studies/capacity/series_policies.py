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
from wattback.studies.capacity.series_model import Orders
from wattback.studies.capacity.series_setting import Setting

TIMERS_S = (0, 300, 600, 1_800, HOUR_S, 2 * HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S)
MIN_ON_S, MIN_OFF_S = 900.0, 900.0
WEAR_S = 600.0  # to the default, a boot costs its energy and that of idling this long
_SLA_STEPS, _SLA_RANGE = 400, 1e8  # p_sla is sought in even ratios, this far on either side
_QUANTILES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997, 1.0)
_TUNED = ("quantile", "band", "by_day", "by_rate")
_BANDS = (0, 1, 2, 4, 8)
_RESERVE_SHARE = 0.1  # of the wait that the tuning period allows
_GUARD_SHARE = 0.02  # of the fleet: the margin of a guarded timer


@dataclass(frozen=True, eq=False)
class Choice:
    """A policy's settings, and its orders for the first so many steps."""

    settings: Mapping[str, Any]
    orders: Callable[[int], Orders]


def always_on(setting: Setting) -> Choice:
    return Choice({}, lambda steps: Orders(*np.full((2, steps), float(setting.nodes))))


def timer(setting: Setting, after_s: float, warm_pool: int) -> Choice:
    """Like Slurm, it wakes a node only for demand, so a pool that is used up is not refilled."""

    def orders(steps: int) -> Orders:
        needed = setting.needed[:steps]
        lately = _peak(needed, setting.steps(after_s) + 1)
        return Orders(needed, np.maximum(lately, needed + warm_pool))

    return Choice({"after_s": after_s, "warm_pool": warm_pool}, orders)


def best_timers(setting: Setting, max_wait_s: float, max_cycles: float) -> list[Choice]:
    """Return the best timer with no pool, if one keeps the limits, and then the best of all."""
    node_days = setting.nodes * setting.split * setting.step_s / DAY_S

    def allowed(choice: Choice) -> bool:
        ran = _tried(setting, choice)[0]
        keeps_cycles = ran.boots.sum() <= max_cycles * node_days
        return bool(keeps_cycles and model.cautious_wait_s(setting, ran) <= max_wait_s)

    def net_kwh(choice: Choice) -> float:
        return model.net_kwh(setting, _tried(setting, choice)[0])

    found = [
        _first_allowed(partial(timer, setting, after_s), setting.nodes, allowed)
        for after_s in sorted({setting.steps(after_s) * setting.step_s for after_s in TIMERS_S})
    ]
    plain = [choice for choice in found if not choice.settings["warm_pool"]]
    return [max(choices, key=net_kwh) for choices in (plain, found) if choices]


class Controller:
    """The paper's, as `Mpc.decide` would run it, but with every step's forecast made at once."""

    def __init__(self, setting: Setting, max_wait_s: float) -> None:
        self._setting, node, split = setting, setting.node, setting.split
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
            ("",) * setting.nodes,
            np.zeros(setting.nodes, np.int64),
            *(np.broadcast_to(value, setting.nodes) for value in each),
        )
        # A series logs no waits. Only the product of a, N and p_sla matters, and that is tuned.
        self.fitted = mpc.fit(
            site,
            {name: use[:split] for name, use in setting.use.items()},
            *(np.full(split, np.nan), np.ones(split), setting.step_s, max_wait_s, setting.tariff),
        )
        self._ahead = np.zeros((len(setting.demand), mpc_model.HORIZON))
        for name, use in setting.use.items():
            arima = self.fitted.forecasts[name]
            ahead = arima.states(forecasts.forward_filled(use)) @ arima.weights(mpc_model.HORIZON).T
            np.maximum(self._ahead, ahead, out=self._ahead)

    def choice(self, sla_price: float, r: float = mpc.PAPER_R) -> Choice:
        setting, policy = self._setting, replace(self.fitted, sla_price=sla_price, r=r)

        def orders(steps: int) -> Orders:
            stay, track = mpc_model.gain(r)
            now_us = setting.time_us(np.arange(steps))[:, None]
            planned = policy.reference(self._ahead[:steps], now_us, setting.nodes) @ track
            _track(planned, stay, setting.needed, float(setting.nodes))
            return Orders(planned, planned)

        return Choice({"r": r, "sla_price": sla_price}, orders)

    def best(self, max_wait_s: float) -> Choice:
        prices = self.fitted.sla_price * np.geomspace(1 / _SLA_RANGE, _SLA_RANGE, _SLA_STEPS + 1)
        return _first_allowed(
            lambda i: self.choice(float(prices[i])),
            _SLA_STEPS,
            lambda choice: _tried(self._setting, choice)[1] <= max_wait_s,
        )


@jit
def _track(planned: Floats, stay: float, needed: Floats, now: float) -> None:
    """Add to each step's plan its share of the capacity before, which demand may have raised."""
    for t in range(len(planned)):
        planned[t] += stay * (now if now - ROUNDING > needed[t] - 1 else needed[t])
        now = planned[t]


class Planner:
    """The default. It keeps on a quantile of the demand forecast for when a boot would end.

    The quantile is higher as the wait's allowance runs out and, `by_rate`, where energy is cheap.
    Nodes sleep only `band` typical errors above it, and not if the forecast wants them back within
    their least time off. `by_day` also covers the last week's peak at this time of day.
    """

    def __init__(self, setting: Setting, max_cycles: float) -> None:
        self._max_cycles = max_cycles
        self._setting, node, demand = setting, setting.node, setting.demand
        seen = np.where(setting.gaps, np.nan, demand)[: setting.split]
        lead = max(1, setting.steps(node.boot_s))
        later = lead + setting.steps(MIN_OFF_S + node.stop_s)
        near, far = (forecasts.fit_ridge(seen, setting.step_s, ahead) for ahead in (lead, later))
        self._mean, self._later = near.mean(demand), far.mean(demand)
        self._spread = near.spread(demand, self._mean)
        self._bounds = dict(
            zip(_QUANTILES, np.quantile(near.scaled_errors, _QUANTILES), strict=True)
        )
        # The rise in the quantile that makes a shortfall about e times as rare.
        self._tail = max(1.0, (self._bounds[0.99] - self._bounds[0.9]) / math.log(10))
        self._daily, self._dearness = _daily_peak(setting, lead), _dearness(setting)
        self._came = float(model.rises(setting)[: setting.split].sum())

    def choice(
        self, wait_s: float, quantile: float, band: int, by_day: bool, by_rate: bool
    ) -> Choice:
        def orders(steps: int) -> Orders:
            spread, dearer = self._spread[:steps], by_rate * np.log(self._dearness[:steps])
            spare = spread * (self._bounds[quantile] - self._tail * dearer)
            wake_to = np.maximum(self._mean[:steps] + spare, by_day * self._daily[:steps])
            sleep_to = np.maximum(wake_to + band * spread, self._later[:steps] + spare)
            account = spread * self._tail, wait_s, self._reserve(wait_s), True
            return Orders(wake_to, sleep_to, MIN_ON_S, MIN_OFF_S, self._max_cycles, *account)

        settings = dict(zip(_TUNED, (quantile, band, by_day, by_rate), strict=True))
        return Choice(settings | {"min_on_s": MIN_ON_S, "min_off_s": MIN_OFF_S}, orders)

    def guarded(self, wait_s: float, after_s: float, warm_pool: int) -> Choice:
        """The timer, with more nodes on while the waits are over their allowance."""
        plain = timer(self._setting, after_s, warm_pool)

        def orders(steps: int) -> Orders:
            margin = np.full(steps, _GUARD_SHARE * self._setting.nodes)
            capped = replace(plain.orders(steps), max_cycles=self._max_cycles)
            return replace(capped, margin=margin, allowed_s=wait_s, reserve=self._reserve(wait_s))

        return Choice(plain.settings, orders)

    def at(self, choice: Choice, wait_s: float) -> Choice:
        """The same settings, allowed another wait."""
        if "warm_pool" in choice.settings:
            return self.guarded(wait_s, **choice.settings)
        return self.choice(wait_s, *(choice.settings[name] for name in _TUNED))

    def best(self, max_wait_s: float, rival: Choice) -> Choice:
        """The least cost, with wear, of those that keep the wait and save the timer's energy."""
        setting, node = self._setting, self._setting.node
        wear_kwh = (node.idle_w - node.off_w) * WEAR_S / KWH_J + setting.boot_kwh

        def gain(ran: model.Run) -> float:
            saved_kwh = ran.saved_kwh @ self._dearness[: setting.split]
            return float(saved_kwh - wear_kwh * ran.boots.sum())

        best = self.at(rival, max_wait_s)
        theirs = _tried(setting, best)[0]
        rated = (False, True) if np.ptp(self._dearness) else (False,)
        least_kwh, most = model.net_kwh(setting, theirs), gain(theirs)
        for values in product(_QUANTILES, _BANDS, (False, True), rated):
            ran, wait_s = _tried(setting, choice := self.choice(max_wait_s, *values))
            if (
                wait_s <= max_wait_s
                and model.net_kwh(setting, ran) >= least_kwh
                and gain(ran) > most
            ):
                best, most = choice, gain(ran)
        return best

    def _reserve(self, wait_s: float) -> float:
        return max(_RESERVE_SHARE * wait_s * self._came, 1e-3)


def _dearness(setting: Setting) -> Floats:
    """Each step's price, or else its carbon, over the usual one; from a fifth to five times."""
    for rate in (setting.price, setting.carbon_kg):
        if rate is not None and np.ptp(rate) > 1e-6 * (usual := rate[: setting.split].mean()) > 0:
            return np.asarray(rate / usual).clip(0.2, 5)
    return np.ones(len(setting.demand))


def _daily_peak(setting: Setting, lead: int) -> Floats:
    """The most demand, on the seven days before, from now until half an hour after a boot."""
    day, reach = round(DAY_S / setting.step_s), lead + setting.steps(HOUR_S / 2)
    peaks, found = _peak(setting.demand, reach + 1), np.zeros(len(setting.demand))
    found[:day] = setting.nodes  # no day is known yet
    for days in range(1, 8):
        if 0 < (back := days * day - reach) < len(found):
            np.maximum(found[back:], peaks[:-back], out=found[back:])
    return found


def _peak(values: Floats, steps: int) -> Floats:
    """The largest of the last so many values."""
    return np.asarray(maximum_filter1d(values, steps, mode="nearest", origin=(steps - 1) // 2))


def _tried(setting: Setting, choice: Choice) -> tuple[model.Run, float]:
    """Its run over the tuning period, and the mean wait."""
    ran = model.run(setting, choice.orders(setting.split))
    return ran, model.mean_wait_s(setting, ran, slice(0, setting.split))


def _first_allowed(
    choose: Callable[[int], Choice], most: int, allowed: Callable[[Choice], bool]
) -> Choice:
    """Return the first allowed of the choices from 0 to `most`, whose waits fall, by bisection."""
    return choose(bisect_left(range(most), True, key=lambda i: allowed(choose(i))))
