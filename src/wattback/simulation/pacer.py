"""Tells the kernel of power modes and of a power limit, and notes when each mode was in force."""

from collections.abc import Iterable

import numpy as np

from wattback.core.arrays import Records
from wattback.core.units import DAY_US, HOUR_US, SECOND_US
from wattback.energy.kinds import Kind
from wattback.energy.modes import Mode
from wattback.simulation.draws import Running, running
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.records import Sim
from wattback.simulation.mode_spells import ModeSpells
from wattback.simulation.rules import RulesInForce
from wattback.simulation.workload import Workload

REVIEW_US = HOUR_US  # how often a mode that a limit called for may be lifted again
# With no event for this long, no job is waiting for the limit's hours to end.
_QUIET_US = 2 * DAY_US
_MOST_SETTINGS = 12


class Pacer:
    """The power modes of one run. Times are the workload's microseconds.

    After `ask_for` or `review`, the kernel must be given the command SET_MODES.
    """

    def __init__(self, workload: Workload, rules: RulesInForce) -> None:
        self._workload, self._limit = workload, rules.power_limit
        self._ignoring = rules.rows["ignores_modes"]
        self._kinds = {node.kind for node in workload.members}
        self._rows: list[Running] = []  # of `Sim.paces`
        self._changes = [(0, 0)]  # each time at which another row came into force, and that row
        self._busy_until = int(workload.tasks["end"].max()) if self._limit else 0
        self.asked: tuple[str, ...] = ()
        self.next_review = 0 if self._limit else int(k.NEVER) + 1

    def ask_for(self, sim: Sim, modes: tuple[str, ...]) -> Sim:
        """Return the kernel's arrays with these modes as the highest setting."""
        self.asked = modes
        known, lower = len(self._rows), lower_settings(self._kinds) if self._limit else []
        self._row_of(())
        settings = np.zeros(1 + len(lower), k.SETTING)
        settings["row"] = [self._row_of(each) for each in (modes, *lower)]
        settings["since"] = k.NONE
        sim.state["has_paces"] = True
        paces = (
            np.stack([_paces(row) for row in self._rows]) if len(self._rows) > known else sim.paces
        )
        return sim._replace(paces=paces, settings=settings)

    def review(self, sim: Sim, now: int) -> Sim:
        """Return the kernel's arrays with the limit's present or next hours, and plan a review."""
        assert self._limit
        workload, hours = self._workload, self._limit.hours
        if not self._rows:
            sim = self.ask_for(sim, self.asked)
            sim.state["limit_w"] = self._limit.watts - idle_w(workload)
        start, end = 0, int(k.NEVER)
        if hours:
            now_us = workload.origin_us + now
            span = hours.spans(now_us, now_us + 3 * DAY_US, workload.settings.tz)[0]
            start, end = (edge - workload.origin_us for edge in span)
            sim.state["limit_gap"] = DAY_US - hours.minutes * 60 * SECOND_US
        sim.state["limit_from"] = start
        if sim.state["heap"][0]:
            self._busy_until = max(self._busy_until, int(sim.heap[0, 0] // k.EVENTS))
        self.next_review = start if now < start else min(end, now + REVIEW_US)
        if now > self._busy_until + _QUIET_US:
            self.next_review = int(k.NEVER) + 1
        return sim

    def note_changes(self, sim: Sim) -> None:
        """Note each setting that has come into force since the kernel was last called."""
        if self._rows and (settings := sim.settings[sim.settings["since"] >= 0]).size:
            self._changes += settings[["since", "row"]].tolist()
            sim.settings["since"] = k.NONE

    def spells(self) -> tuple[ModeSpells, ...]:
        """Return the spells of each setting but the usual one. The last goes on for ever."""
        start, row = np.array(self._changes, np.int64).T
        lasted = start < np.append(start[1:], k.NEVER)
        start, row = start[lasted], row[lasted]
        start, row = (column[np.diff(row, prepend=-1) != 0] for column in (start, row))
        end = np.append(start[1:], k.NEVER)
        return tuple(
            ModeSpells(each, start[row == n], end[row == n], self._is_on_unused(each.modes))
            for n, each in enumerate(self._rows)
            if n and n in row
        )

    def _row_of(self, modes: tuple[str, ...]) -> int:
        if modes not in (row.modes for row in self._rows):
            self._rows.append(running(self._workload, modes, self._ignoring))
        return [row.modes for row in self._rows].index(modes)

    def _is_on_unused(self, modes: tuple[str, ...]) -> bool:
        """Return whether the modes are set on whole nodes, and the names leave no doubt which."""
        counts = (sum(mode.name in modes for mode in kind.modes) for kind in self._kinds)
        return not self._ignoring.any() and max(counts) <= 1


def _paces(row: Running) -> Records:
    paces = np.empty(len(row.run_time), k.PACE)
    paces["run_time"], paces["watts"] = row.run_time, row.above_idle_w
    paces["expected_w"] = row.expected_w
    return paces


def lower_settings(kinds: Iterable[Kind]) -> list[tuple[str, ...]]:
    """Return ever slower settings. In each, nodes draw the least that they can at that speed."""

    def full_w(kind: Kind, mode: Mode) -> float:
        return max(mode.watts) + kind.gpus * max(mode.gpu_watts)

    cooler = [(kind, m) for kind in kinds for m in kind.modes if full_w(kind, m) < kind.full_w]
    chosen: dict[Kind, Mode] = {}
    found = []
    for kind, mode in sorted(cooler, key=lambda pair: (pair[1].run_time, pair[1].name)):
        if kind not in chosen or full_w(kind, mode) < full_w(kind, chosen[kind]):
            chosen[kind] = mode
            slowest_first = sorted(chosen.values(), key=lambda each: (-each.run_time, each.name))
            found.append(tuple(dict.fromkeys(each.name for each in slowest_first)))
    found = list(dict.fromkeys(found))
    return found[:: -(len(found) // _MOST_SETTINGS + 1)][::-1]


def idle_w(workload: Workload) -> float:
    """Return the most that the nodes in the cluster at any one time draw when on and idle.

    Nodes that a rule takes out for good draw nothing.
    """
    never, watts = int(k.NEVER), workload.site.idle_w.copy()
    if out := workload.taken_out:
        watts[out.node[np.isinf(out.end)]] = 0
    dates = [(node.joined_us or -never, node.left_us or never) for node in workload.members]
    _, at = np.unique(np.transpose(dates), return_inverse=True)
    steps_w = np.outer([1, -1], watts)
    return float(np.bincount(at.ravel(), steps_w.ravel()).cumsum().max())
