"""The plain built-in policies. Each is a few settings, and the notes that it keeps as it runs."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from wattback.jit import jit
from wattback.simulation.policy import NOTHING, Floats, Hold, Ints, Plan, Power, Records, View
from wattback.units import DAY_S, HOUR_S

# Slurm's default SuspendRate and ResumeRate. Each is a token bucket that holds the tokens of one
# pass of its power saving (power_save_interval; see power_save_rl_setup in power_save.c).
STOPS_A_MINUTE = 60
STARTS_A_MINUTE = 300
POWER_PASS_S = 10

# Quarantine's notes of a node: its score and when that was, its hold, and its first and last
# crashed users. The first is _SEVERAL once there are two, or if users are not known.
_SCORE, _AS_OF, _UNTIL, _FIRST, _LAST = range(5)
_NOBODY, _SEVERAL = -2, -1
_USERS = 1 << 14  # rows of runs and crashes; the last is everyone's
_FAILURE = 5.0  # the evidence of a node's going down


def _none() -> Floats:
    return np.zeros(0)


@dataclass(frozen=True)
class IdleTimer:
    """Slurm's SuspendTime. Of each kind, `warm_pool` idle nodes stay on, and `min_on` in all.

    Like Slurm, it wakes a node only for a job.
    """

    after_s: float
    warm_pool: int = 0
    min_on: int = 0
    every_s: float = 30.0
    switches_power: ClassVar[bool] = True

    def decide(self, view: View) -> Plan:
        on = view.usable & (view.power == Power.ON.value)
        idle = on & (view.held == 0)
        overdue = idle & (view.now_s - view.idle_since_s >= self.after_s)
        if not overdue.any():
            return NOTHING
        sleep = [np.empty(0, np.int64)]
        for kind in np.unique(view.site.kind[overdue]):
            alike = view.site.kind == kind
            spare = min((idle & alike).sum() - self.warm_pool, (on & alike).sum() - self.min_on)
            sleep.append(np.flatnonzero(overdue & alike)[::-1][: max(0, spare)])
        return Plan(sleep=np.concatenate(sleep), reason=f"idle for {self.after_s:g} s")


@dataclass(eq=False)
class Quarantine:
    """Keeps new jobs off a node for `for_s`, once the `evidence` against it is this strong.

    Evidence is a running log-likelihood ratio (CUSUM) of "it crashes half of the jobs that would
    have lived" against each user's own crash rate. One user's crashes alone never convict.
    """

    evidence: float = 12.0
    for_s: float = 7.0 * DAY_S
    most_share: float = 0.1
    every_s: float = 300.0
    _nodes: Floats = field(default_factory=_none, init=False, repr=False)
    _users: Floats = field(default_factory=_none, init=False, repr=False)

    def decide(self, view: View) -> Plan:
        count = len(view.site.names)
        if len(self._nodes) != count:
            self._nodes = np.tile([0.0, view.now_s, 0.0, _NOBODY, _NOBODY], (count, 1))
            self._users = np.zeros((_USERS + 1, 2))
        if not len(view.seats) and not len(view.failed):
            return NOTHING
        nodes = self._nodes
        worst = _weigh(
            nodes, self._users, view.ended, view.seats, view.failed, view.now_s, self.for_s
        )
        if worst < self.evidence:
            return NOTHING
        held, until_s = nodes[:, _UNTIL] > view.now_s, view.now_s + self.for_s
        score = nodes[:, _SCORE] * 0.5 ** ((view.now_s - nodes[:, _AS_OF]) / self.for_s)
        guilty = np.flatnonzero((score >= self.evidence) & (nodes[:, _FIRST] == _SEVERAL) & ~held)
        room = max(0, max(1, int(self.most_share * count)) - held.sum())
        guilty = guilty[np.argsort(-score[guilty])][:room]
        nodes[guilty, _SCORE], nodes[guilty, _UNTIL] = self.evidence, until_s
        reason = "fails, or crashes jobs, far more than other nodes"
        return Plan(quarantine=tuple(Hold(int(n), until_s, reason) for n in guilty))


@jit
def _weigh(
    nodes: Floats, users: Floats, ended: Records, seats: Records, failed: Ints, now_s: float,
    half_life_s: float,
) -> float:  # fmt: skip
    """Add the news to each node's score, and return the highest that it touched."""
    worst, first, width, rate = 0.0, 0, 1, 1.0
    for i in range(len(seats) + len(failed)):
        n = seats[i].node if i < len(seats) else failed[i - len(seats)]
        nodes[n, _SCORE] *= 0.5 ** ((now_s - nodes[n, _AS_OF]) / half_life_s)
        nodes[n, _AS_OF] = now_s
        if i >= len(seats):
            if len(failed) <= max(2, len(nodes) // 100):  # more at once is an incident
                nodes[n, _SCORE] += _FAILURE
                nodes[n, _FIRST] = _SEVERAL
        else:
            job, stop = ended[seats[i].ended], i
            if seats[i].ended != seats[first].ended or not i:
                first = i
                while stop < len(seats) and seats[stop].ended == seats[i].ended:
                    stop += 1
                width, own = stop - first, job.user % _USERS
                usual = (users[-1, 1] + 1) / (users[-1, 0] + 10)
                rate = max(0.02, (users[own, 1] + 5 * usual) / (users[own, 0] + 5))
                for row in (own, _USERS):
                    users[row, 0] += 1
                    users[row, 1] += job.crashed
            weight = np.log((1 + rate) / (2 * rate)) if job.crashed else np.log(0.5)
            if job.crashed:
                again = job.user >= 0 and job.user == nodes[n, _LAST]
                weight /= 5 if again else 1
                alone = nodes[n, _FIRST] == _NOBODY or nodes[n, _FIRST] == job.user
                nodes[n, _FIRST], nodes[n, _LAST] = job.user if alone else _SEVERAL, job.user
            nodes[n, _SCORE] = max(0.0, nodes[n, _SCORE] + weight / width)
            if not nodes[n, _SCORE]:
                nodes[n, _FIRST] = _NOBODY
        worst = max(worst, nodes[n, _SCORE])
    return worst


@dataclass(eq=False)
class NodeOrder:
    """Sends jobs to the nodes on which their expected energy is least.

        watts a CPU × (exp(λT) - 1) / (λT)

    λ is the node's failure rate so far, shrunk to the fleet's, and T the length of a typical
    job. Only the watts above idle count, unless the nodes left empty will `sleep`.
    """

    sleep: bool = False
    every_s: float = float(HOUR_S)
    _failures: Floats = field(default_factory=_none, init=False, repr=False)
    # Seconds watched; node-seconds of work; and those, each times its job's length.
    _sums: Floats = field(default_factory=_none, init=False, repr=False)
    order: Floats = field(default_factory=_none, init=False, repr=False)  # its latest
    _MEMORY_S: ClassVar[float] = 90.0 * DAY_S
    _STEP: ClassVar[float] = 0.01  # smaller differences are not worth a move

    def decide(self, view: View) -> Plan:
        site = view.site
        if len(self._failures) != len(site.names):
            self._failures, self._sums = np.zeros(len(site.names)), np.zeros(3)
        fading = 0.5 ** (self.every_s / self._MEMORY_S)
        run_s = view.ended["end_s"] - view.ended["start_s"]
        work_s = np.nan_to_num(run_s * view.ended["size"])
        self._sums = fading * self._sums + [self.every_s, work_s.sum(), np.nansum(work_s * run_s)]
        self._failures *= fading
        np.add.at(self._failures, view.failed, 1)
        usual = self._failures.mean()
        rate = usual * (self._failures + 2) / (usual + 2) / max(DAY_S, self._sums[0])
        risk = (rate * self._sums[2] / max(1.0, self._sums[1])).clip(1e-12, 20)
        watts = (site.full_w - (site.off_w if self.sleep else site.idle_w)).clip(1e-3) / site.cpus
        order = np.log(watts * np.expm1(risk) / risk)
        order = np.round((order - least_of_kind(order, site.kind)) / self._STEP)
        if np.array_equal(order, self.order):
            return NOTHING
        self.order = order
        return Plan(order=order, reason="least expected energy first")


def least_of_kind(values: Floats, kind: Ints) -> Floats:
    """For each node, the least value among the nodes of its kind."""
    least = np.full(kind.max() + 1, np.inf)
    np.minimum.at(least, kind, values)
    return least[kind]
