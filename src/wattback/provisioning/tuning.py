"""Tries settings on the earlier part of a history, and nothing later; and finds the best timer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from wattback import progress
from wattback.history.history import Span
from wattback.simulation import measure, waits
from wattback.simulation.kernel import layout as k
from wattback.simulation.outcome import power_spells
from wattback.simulation.policies import IdleTimer
from wattback.simulation.policy import Policy
from wattback.simulation.run import Trace, simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload
from wattback.units import KWH_J, SECOND_US

TIMERS_S = (60, 180, 600, 1_200, 2_400, 4_800, 10_800, 28_800, 86_400)


@dataclass(frozen=True)
class Trial:
    """One setting's figures in a span, from the switches alone: quicker than the ledger."""

    scenario: Scenario
    saved_kwh: float
    added_wait_s: float
    boots_per_node_day: float
    policies: tuple[Policy, ...]  # with their notes


@dataclass(frozen=True)
class Limits:
    """What the operator accepts: the mean added wait, and a node's power cycles in a day."""

    wait_s: float
    cycles: int

    def allow(self, trial: Trial) -> bool:
        return trial.added_wait_s <= self.wait_s and trial.boots_per_node_day <= self.cycles


class Trials:
    """Tries scenarios on one span. Each is replayed from the span's start to its end."""

    def __init__(
        self, workload: Workload, base: Scenario, span: Span, doing: str = "Tuning the timer"
    ) -> None:
        self.doing, self._count = doing, 0
        self.workload, self.base, self.span = workload, base, span
        self._before = waits.of_tasks(workload, simulate(workload, base, span[1]), span)

    def __call__(self, **changes: object) -> Trial:
        scenario = replace(self.base, since_us=self.span[0], **changes)  # type: ignore[arg-type]
        self._count += 1
        progress.tell(f"{self.doing}: trial {self._count}")
        trace = simulate(self.workload, scenario, self.span[1])
        added = waits.of_tasks(self.workload, trace, self.span) - self._before
        node_days = self.workload.node_days(self.span)
        return Trial(
            scenario,
            switched_kwh(self.workload, trace, self.span),
            waits.mean_s(self.workload, added),
            measure.boots(self.workload, trace, self.span) / node_days,
            trace.policies,
        )


def switched_kwh(workload: Workload, trace: Trace, span: Span) -> float:
    """The idle energy that switching saved, after boots."""
    site, saved_j = workload.site, 0.0
    since, until = (edge - workload.origin_us for edge in span)
    for spells, power in power_spells(trace):
        seconds = (spells.end.clip(since, until) - spells.start.clip(since, until)) / SECOND_US
        watts = np.where(power == k.OFF, site.off_w[spells.node], site.boot_w[spells.node])
        saved_j += (seconds * (site.idle_w[spells.node] - watts))[power != k.BROKEN].sum()
    return saved_j / KWH_J


def best_timers(trials: Trials, limits: Limits) -> tuple[IdleTimer | None, IdleTimer | None]:
    """The best timer, and the best that counts the nodes to keep the other way, if it keeps any."""
    found = [best_timer(trials, limits.allow, "warm_pool")]
    if not found[0] or found[0].scenario.timer.warm_pool:  # type: ignore[union-attr]
        found.append(best_timer(trials, limits.allow, "min_on"))
    ranked = sorted(filter(None, found), key=lambda trial: -trial.saved_kwh)
    first, second, *_ = *(trial.scenario.timer for trial in ranked), None, None
    return first, second


def best_timer(trials: Trials, allowed: Callable[[Trial], bool], kept: str) -> Trial | None:
    """The timer that saves most of those allowed. `kept` is warm_pool or min_on.

    A longer timer needs no more nodes kept, so one walk along the edge of the allowed finds it.
    """
    most = int(np.bincount(trials.workload.site.kind).max())
    even = np.linspace(0, most, 13)[:-1] if kept == "min_on" else np.geomspace(1, most, 14)[:-1]
    counts = sorted({0, *even.round().astype(int).tolist()})
    best, place = None, len(counts)
    for after_s in TIMERS_S:
        low, found = 0, None
        while low < place:
            middle = (low + place) // 2 if after_s == TIMERS_S[0] else place - 1
            trial = trials(timer=IdleTimer(after_s, **{kept: counts[middle]}))
            if allowed(trial):
                place, found = middle, trial
            else:
                low = middle + 1
        if found and found.saved_kwh > (best.saved_kwh if best else 0):
            best = found
        if not place or (best and not found and trial.saved_kwh < best.saved_kwh * 0.9):
            break
    return best


def bisect(
    attempt: Callable[[float], Trial],
    allowed: Callable[[Trial], bool],
    low: float,
    high: float,
    rounds: int,
) -> Iterator[tuple[float, Trial]]:
    """Trials that close in, by ratios, on the least value that is allowed."""
    for _ in range(rounds):
        value = (low * high) ** 0.5
        trial = attempt(value)
        low, high = (low, value) if allowed(trial) else (value, high)
        yield value, trial
