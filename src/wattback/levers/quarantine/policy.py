"""The policy that quarantines nodes."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.jit import jit
from wattback.core.units import DAY_S, format_duration
from wattback.policy.plan import NOTHING, Hold, Plan
from wattback.policy.settings import NotNegative, Positive
from wattback.policy.view import View

# Quarantine's notes of a node: its score and when that was, its hold, and its first and last
# crashed users. The first is _SEVERAL once there are two, or if users are not known.
_SCORE, _AS_OF, _UNTIL, _FIRST, _LAST = range(5)
_NOBODY, _SEVERAL = -2, -1
_USERS = 1 << 14  # rows of runs and crashes; the last is everyone's
_FAILURE = 5.0  # the evidence of a node's going down


@dataclass(eq=False)
class Quarantine:
    """Keeps new jobs off a node for `for_s`, once the `evidence` against it is this strong.

    Evidence is a running log-likelihood ratio (CUSUM) of "it crashes half of the jobs that would
    have lived" against each user's own crash rate. One user's crashes alone never convict.
    """

    evidence: Positive = 12.0
    for_s: Positive = 7.0 * DAY_S
    most_share: NotNegative = 0.1
    every_s: Positive = 300.0
    _nodes: Floats = field(default_factory=lambda: np.zeros(0), init=False, repr=False)
    _users: Floats = field(default_factory=lambda: np.zeros(0), init=False, repr=False)
    assumes: ClassVar[str] = "Where idle nodes are switched off, so is an empty one in quarantine."

    @property
    def title(self) -> str:
        """How reports name it."""
        return f"quarantine for {format_duration(self.for_s)}"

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
