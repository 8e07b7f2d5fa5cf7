"""The policies that put nodes in a power mode, and the one that keeps a power limit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal

import numpy as np

from wattback.core.arrays import Floats
from wattback.core.errors import InputError
from wattback.core.text import listed
from wattback.core.units import DAY_S, HOUR_S
from wattback.policy.plan import Plan
from wattback.policy.protocol import no_such_mode
from wattback.policy.rules import PowerLimit, Rules, Submissions
from wattback.policy.settings import Positive
from wattback.policy.view import View

# These numbers are our judgement.
_BUSY_HALF_LIFE_S = DAY_S
_FULL_SHARE = 0.95  # nodes that would be busier than this have no room for slower jobs
_SETTLE_S = HOUR_S / 2  # for which there must have been room, before the mode is set again
_DEAR_QUANTILE = 0.75
# The times whose rates are compared with the present one, from now: a week back and a day ahead.
_COMPARED_S = np.arange(-7 * DAY_S, DAY_S, HOUR_S, dtype=float)


def _split(mode: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip().lower() for name in mode.split(",")))


def _names(mode: str, view: View) -> tuple[str, ...]:
    """Return the modes in a list such as `cap250,cpu2000`. Raises `InputError`."""
    names = _split(mode)
    for name in names:
        if name not in view.site.modes:
            raise InputError(no_such_mode(name, view.site))
    return names


@dataclass(eq=False)
class PowerMode:
    """Keeps the nodes in a `mode`, `always` or only while there is `slack`.

    With several names, separated by commas, each node takes the first that it has. There is slack
    while the jobs that wait for those nodes would fit on the free ones, and the nodes can also hold
    the longer runs: at this moment, or on average over about the last day.
    """

    mode: str
    when: Literal["always", "slack"] = "always"
    every_s: Positive = 300.0
    _busy_s: float = field(default=0.0, init=False, repr=False)  # these two fade with time
    _watched_s: float = field(default=0.0, init=False, repr=False)
    _last_full_s: float = field(default=-inf, init=False, repr=False)

    @property
    def title(self) -> str:
        """How reports name it."""
        return f"the mode {self.mode}" + (" while there is room" if self.when == "slack" else "")

    @property
    def mode_names(self) -> tuple[str, ...]:
        """The modes that it may ask for."""
        return _split(self.mode)

    @property
    def is_constant(self) -> bool:
        """Whether its plan is the same in every view."""
        return self.when == "always"

    def decide(self, view: View) -> Plan:
        """Return a plan with the modes, or with none while there is no slack."""
        names = _names(self.mode, view)
        if self.when == "slack" and not self._has_room(view, names):
            self._last_full_s = view.now_s
        if view.now_s - self._last_full_s < _SETTLE_S:
            return Plan(modes=(), reason="no room for slower jobs")
        return Plan(modes=names, reason="less energy for the same work")

    def _has_room(self, view: View, names: tuple[str, ...]) -> bool:
        run_time = np.full(len(view.held), np.nan)
        for name in reversed(names):
            run_time = np.where(np.isnan(view.site.modes[name]), run_time, view.site.modes[name])
        nodes = ~np.isnan(run_time) & view.usable
        if not (count := int(nodes.sum())):
            return False
        held = view.held[nodes].clip(max=1)
        slowed = float(held @ run_time[nodes])
        waiting = view.queue["size"][np.isin(view.queue["kind"], view.site.kind[nodes])].sum()
        kept = 0.5 ** (self.every_s / _BUSY_HALF_LIFE_S)
        self._busy_s = kept * self._busy_s + self.every_s * slowed / count
        self._watched_s = kept * self._watched_s + self.every_s
        holds_longer_runs = min(slowed / count, self._busy_s / self._watched_s) <= _FULL_SHARE
        return bool(holds_longer_runs and waiting <= count - held.sum() + 1e-6)

    def dump_state(self) -> dict[str, Any]:
        """Return how busy the nodes have been, as plain data."""
        return {"figures": np.array([self._busy_s, self._watched_s, self._last_full_s])}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Carry on from what `dump_state` returned."""
        self._busy_s, self._watched_s, self._last_full_s = map(float, state["figures"])


@dataclass(frozen=True)
class ModeWhileDear:
    """Keeps the nodes in a `mode` while the price or the carbon intensity is high."""

    mode: str
    every_s: float = 300.0
    assumes = (
        "A price or a carbon intensity is high when it is above the mean, and in the top quarter, "
        "of those known for the last week and the next day. A day's prices are known from 13:00 "
        "the day before, and carbon only up to now. A rate that never changes is never high."
    )

    @property
    def title(self) -> str:
        """How reports name it."""
        return f"the mode {self.mode} while energy is dear"

    def decide(self, view: View) -> Plan:
        """Return a plan with the modes while either rate is high, or else with none."""
        names, rates, times_s = _names(self.mode, view), view.rates, view.now_s + _COMPARED_S
        if rates is None:
            raise InputError("--mode-when dear needs a --price or --carbon that changes over time.")
        is_dear = _is_high(rates.price(times_s)) or _is_high(rates.carbon_g(times_s))
        return Plan(modes=names if is_dear else (), reason="price and carbon")


def _is_high(rates: Floats) -> bool:
    now, known = rates[_COMPARED_S == 0][0], rates[~np.isnan(rates)]
    if np.isnan(now) or now <= known.mean() + 1e-9 * abs(now):
        return False
    return bool((known <= now).mean() > _DEAR_QUANTILE)


@dataclass(frozen=True)
class OnlyQueues:
    """Lets the jobs of all other queues run as usual in a power mode."""

    queues: tuple[str, ...]

    @property
    def title(self) -> str:
        """How reports name it."""
        return f"usual speed outside {listed(self.queues)}"

    def scheduling_rules(self, jobs: Submissions) -> Rules:
        """Return its rule."""
        places = [jobs.place_of(queue, "--mode-queues") for queue in self.queues]
        return Rules(ignores_modes=~np.isin(jobs.queue, places))


@dataclass(frozen=True)
class KeepLimit:
    """Keeps the nodes' power under a limit."""

    limit: PowerLimit
    assumes = (
        "The power limit is at the nodes, and counts each as on unless it is retired. A job starts "
        "only if the lowest power mode would keep the limit with it, for all of its time limit, at "
        "the assumed load, or at the highest of the jobs started so far if that is lower. With no "
        "time limit, it may last as long as the longest run so far. What a running job draws is "
        "known. A job that is too large by itself runs alone."
    )

    @property
    def title(self) -> str:
        """How reports name it."""
        hours = f" from {self.limit.hours}".replace("-", " to ") if self.limit.hours else ""
        return f"a limit of {self.limit.watts / 1e3:,g} kW{hours}"

    def scheduling_rules(self, jobs: Submissions) -> Rules:
        """Return its rule."""
        return Rules(power_limit=self.limit)
