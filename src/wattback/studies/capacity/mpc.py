"""The paper's controller as a policy: forecast, find the optimal capacity, and track it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.units import KWH_J, SECOND_US
from wattback.energy.tariff import Filled
from wattback.policy.plan import Plan
from wattback.policy.view import Power, Site, View
from wattback.predict.demand import Arima, fit_arima
from wattback.studies.capacity.mpc_model import HORIZON, DelayModel, fit_delays, gain, optimal

PAPER_R = 0.1  # from the slide "Simulation Setup"
RESOURCES = ("cpu", "memory", "gpu")
ROUNDING = 1e-6  # of a node: less is not a reason to have one more on
_ON, _OFF, _STARTING = int(Power.ON), int(Power.OFF), int(Power.STARTING)
_KEEP = Plan(reason="the capacity is as planned")


@dataclass(eq=False)
class Mpc:
    """The paper's model predictive controller. A larger `sla_price` keeps more nodes on.

    In each step it forecasts the demand for each resource, finds the optimal capacity for the
    largest, and moves toward that. `mpc_model.py` has the formulas. Without a `price`, a kWh costs
    1. It treats the nodes as one pool of equals, and sees neither the queue nor which nodes a job
    needs.
    """

    every_s: float
    sla_price: float  # p_sla: the cost of one task's waiting for a second
    r: float = PAPER_R  # R: the weight of switching, against Q = 1 for the tracking error
    delay: DelayModel = field(default_factory=DelayModel)
    tasks: float = 1.0  # N: the tasks that start in a step
    idle_kwh: float = 1.0  # E_idle: what a node that is off saves in a step
    forecasts: Mapping[str, Arima] = field(default_factory=lambda: {"cpu": Arima()})
    price: Filled | None = field(default=None, repr=False)
    switches_power: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._weights = np.array([model.weights(HORIZON) for model in self.forecasts.values()])
        self._ahead_us = np.arange(1, HORIZON + 1) * round(self.every_s * SECOND_US)
        self._states: list[tuple[float, float, float, float]] = []
        self._planned, self._asked_s = 0.0, -math.inf

    @property
    def title(self) -> str:
        """Return the policy's name in a sentence."""
        return f"the paper's controller with R = {self.r:g}"

    def reference(self, demand: Floats, now_us: int | np.ndarray, fleet: int) -> Floats:
        """Return the optimal capacity x* [nodes] in each step ahead, for that forecast demand."""
        wait_weight = self.tasks * self.sla_price / self.idle_kwh
        if self.price is None:
            return np.minimum(self.delay.capacity(demand, wait_weight), fleet)
        rows = self.price.edges_us[1:-1].searchsorted(now_us + self._ahead_us, "right")
        return optimal(self.delay, demand, wait_weight, self.price.values[rows], fleet)

    def decide(self, view: View) -> Plan:
        """Return the nodes to wake or put to sleep, so that the planned capacity is on."""
        power, fleet = view.power, len(view.power)
        empty = view.held == 0
        on = np.count_nonzero(((power == _ON) | (power == _STARTING)) & (view.usable | ~empty))
        # The plan keeps its fraction of a node, unless jobs or outages have overruled it.
        now = self._planned if math.ceil(self._planned - ROUNDING) == on else on
        stay, track = gain(self.r)
        reference = self.reference(self._forecast(view), int(view.now_s * SECOND_US), fleet)
        planned = stay * now + float(track.dot(reference))
        if not math.isfinite(planned):
            self._asked_s = -math.inf
            return Plan(reason="the forecast failed, so nodes stay on")
        self._planned = planned
        wanted = math.ceil(planned - ROUNDING)
        if wanted == on:
            return _KEEP
        reason = f"the planned capacity is {wanted} nodes"
        if wanted > on:
            asleep = ((power == _OFF) & view.usable).nonzero()[0]
            return Plan(wake=asleep[: wanted - on], reason=reason)
        idle = ((power == _ON) & view.usable & empty).nonzero()[0]
        return Plan(sleep=idle[wanted - on :], reason=reason)

    def _forecast(self, view: View) -> Floats:
        """Return the largest resource's demand [nodes] in each step ahead.

        After a pause of more than two steps, the forecasts start again from the present demand.
        """
        sizes = [float(np.add.reduce(view.running[f"{name}_size"])) for name in self.forecasts]
        if not 0 <= view.now_s - self._asked_s <= 2 * self.every_s:
            self._states = [(size, 0.0, 0.0, 0.0) for size in sizes]
        self._asked_s = view.now_s
        self._states = list(map(Arima.advance, self.forecasts.values(), self._states, sizes))
        ahead = self._weights @ np.array(self._states)[:, :, None]
        return np.asarray(np.maximum.reduce(ahead, axis=(0, 2), initial=0.0))


def fit(
    site: Site,
    use: Mapping[str, Floats],
    delay_s: Floats,
    tasks: Floats,
    step_s: float,
    max_wait_s: float,
    price: Filled | None,
) -> Mpc:
    """Return the controller fitted to a period at even steps.

    `use` is each resource's demand [nodes]. `delay_s` and `tasks` are the mean wait and the count
    of the tasks that started. `sla_price` is only a start for tuning: at the mean demand and price
    it makes the delay model give `max_wait_s`, with at most half of the unused nodes spare.
    """
    fleet = max(1, len(site.names))
    busiest = np.max([*use.values(), np.zeros(len(tasks))], axis=0)
    delay = next(iter(fit_delays(busiest / fleet, delay_s, tasks)), DelayModel())
    demand = _typical(busiest, fleet / 2)
    spare = max(1.0, (fleet - demand) / 2)
    if delay.error_s is not None and delay.queueing and max_wait_s > 0:
        spare = min(spare, delay.a_s * demand / max_wait_s)
    idle_kwh = _typical(site.idle_w - site.off_w, 1.0) * step_s / KWH_J
    usual_price, count = _typical(price.values, 1.0) if price else 1.0, _typical(tasks, 1.0)
    sla_price = delay.wait_weight(demand, spare) * usual_price * idle_kwh / count
    # A resource that the period lacks may still come into use.
    forecasts = {name: fit_arima(use[name]) if name in use else Arima() for name in RESOURCES}
    return Mpc(step_s, sla_price, PAPER_R, delay, count, idle_kwh, forecasts, price)


def _typical(values: Floats, otherwise: float) -> float:
    """Return the mean of the known values if that is above zero, and else `otherwise`."""
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.sum() > 0 else otherwise
