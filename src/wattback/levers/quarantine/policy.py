"""The policy that quarantines nodes which fail, or crash jobs, far more than others."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from wattback.core.arrays import Floats, Ints, Record, Records
from wattback.core.jit import inlined, jit
from wattback.core.units import DAY_S, format_duration
from wattback.policy.plan import NOTHING, Hold, Plan
from wattback.policy.settings import NotNegative, Positive
from wattback.policy.view import View

# These numbers are judgements, with no published source.
_FAILURE_EVIDENCE = 5.0  # for a node's going down
_SAME_USER_DISCOUNT = 5  # divides the evidence of a crash by the user who crashed there last
_MIN_CRASH_RATE = 0.02
_SITE_PRIOR_CRASHES, _SITE_PRIOR_JOBS = 1, 10  # the site's crash rate starts at one in ten
_USER_PRIOR_JOBS = 5  # a user's starts at the site's, with the weight of this many jobs
# If more than 2 nodes, and more than one in 100, go down at once, the cause is not in the nodes.
_MAX_LONE_FAILURES, _NODES_PER_LONE_FAILURE = 2, 100

_NOBODY, _SEVERAL = -2, -1  # an unknown user is also -1, and so counts as several
_USER_SLOTS = 1 << 14  # users beyond this many share slots
_EVERYONE = _USER_SLOTS


class _Evidence(NamedTuple):
    """What a quarantine has seen. The fields' names are keys of the live loop's state file."""

    score: Floats  # by node: the evidence against it, as it was at `scored_s`
    scored_s: Floats
    held_until_s: Floats
    only_user: Ints  # by node: whose crashes its score rests on; or _NOBODY, or _SEVERAL
    last_user: Ints  # by node: whose job crashed there last
    user_jobs: Floats  # by user, and last for everyone: the jobs that have ended
    user_crashes: Floats  # and those of them that crashed


@dataclass(eq=False)
class Quarantine:
    """Keeps new jobs off a node for `for_s`, once the `evidence` against it is this strong.

    The evidence is a running log-likelihood ratio (CUSUM). It tests "this node crashes half of the
    jobs that would have succeeded" against the crash rate r of each job's user:

        a crash adds log((1 + r) / 2r), a success adds log(1/2), and a failure of the node adds 5

    A job's evidence is split among its nodes. The sum never falls below 0, and halves in `for_s`.
    The test takes crashes to be independent, which one user's are not. So a node is quarantined
    only if jobs of two or more users crash on it, or it fails itself. At most `most_share` of the
    nodes are held at once, or one node if that is more.
    """

    evidence: Positive = 12.0
    for_s: Positive = 7.0 * DAY_S
    most_share: NotNegative = 0.1
    every_s: Positive = 300.0
    _seen: _Evidence | None = field(default=None, init=False, repr=False)
    assumes: ClassVar[str] = "Where idle nodes are switched off, so is an empty one in quarantine."

    @property
    def title(self) -> str:
        """How reports name it."""
        return f"quarantine for {format_duration(self.for_s)}"

    def decide(self, view: View) -> Plan:
        """Add the latest ends and failures to the evidence, and return the nodes to hold."""
        count, now_s = len(view.site.names), view.now_s
        if self._seen is None or len(self._seen.score) != count:
            self._seen = _no_evidence(count, now_s)
        if not len(view.seats) and not len(view.failed):
            return NOTHING
        seen = self._seen
        if (
            _add_events(seen, view.ended, view.seats, view.failed, now_s, self.for_s)
            < self.evidence
        ):
            return NOTHING
        held, until_s = seen.held_until_s > now_s, now_s + self.for_s
        score = seen.score * 0.5 ** ((now_s - seen.scored_s) / self.for_s)
        suspects = np.flatnonzero((score >= self.evidence) & (seen.only_user == _SEVERAL) & ~held)
        room = max(0, max(1, int(self.most_share * count)) - held.sum())
        suspects = suspects[np.argsort(-score[suspects])][:room]
        seen.score[suspects], seen.held_until_s[suspects] = self.evidence, until_s
        reason = "fails, or crashes jobs, far more than other nodes"
        return Plan(quarantine=tuple(Hold(int(node), until_s, reason) for node in suspects))

    def dump_state(self) -> dict[str, Any]:
        """Return the evidence against each node and the users' crash counts, as arrays."""
        return self._seen._asdict() if self._seen else {}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Carry on from what `dump_state` returned."""
        self._seen = _Evidence(**state) if state else None


def _no_evidence(nodes: int, now_s: float) -> _Evidence:
    return _Evidence(
        score=np.zeros(nodes),
        scored_s=np.full(nodes, now_s, float),
        held_until_s=np.zeros(nodes),
        only_user=np.full(nodes, _NOBODY),
        last_user=np.full(nodes, _NOBODY),
        user_jobs=np.zeros(_USER_SLOTS + 1),
        user_crashes=np.zeros(_USER_SLOTS + 1),
    )


@jit
def _add_events(
    seen: _Evidence, ended: Records, seats: Records, failed: Ints, now_s: float, half_life_s: float
) -> float:
    """Add ended jobs and failures to their nodes' scores, and return the highest such score."""
    highest, first = 0.0, 0
    while first < len(seats):
        stop = first + 1  # one job's seats are next to each other
        while stop < len(seats) and seats[stop].ended == seats[first].ended:
            stop += 1
        job = ended[seats[first].ended]
        rate = _count_job(seen, job)
        for seat in range(first, stop):
            node = seats[seat].node
            _decay(seen, node, now_s, half_life_s)
            _add_job(seen, node, job, rate, stop - first)
            highest = max(highest, seen.score[node])
        first = stop
    max_lone_failures = max(_MAX_LONE_FAILURES, len(seen.score) // _NODES_PER_LONE_FAILURE)
    for node in failed:
        _decay(seen, node, now_s, half_life_s)
        if len(failed) <= max_lone_failures:
            seen.score[node] += _FAILURE_EVIDENCE
            seen.only_user[node] = _SEVERAL
        highest = max(highest, seen.score[node])
    return highest


@inlined
def _count_job(seen: _Evidence, job: Record) -> float:
    """Add a job to its user's counts, and return that user's crash rate from before it."""
    jobs, crashes, user = seen.user_jobs, seen.user_crashes, job.user % _USER_SLOTS
    site_rate = (crashes[_EVERYONE] + _SITE_PRIOR_CRASHES) / (jobs[_EVERYONE] + _SITE_PRIOR_JOBS)
    rate: float = (crashes[user] + _USER_PRIOR_JOBS * site_rate) / (jobs[user] + _USER_PRIOR_JOBS)
    for slot in (user, _EVERYONE):
        jobs[slot] += 1
        crashes[slot] += job.crashed
    return max(_MIN_CRASH_RATE, rate)


@inlined
def _decay(seen: _Evidence, node: int, now_s: float, half_life_s: float) -> None:
    seen.score[node] *= 0.5 ** ((now_s - seen.scored_s[node]) / half_life_s)
    seen.scored_s[node] = now_s


@inlined
def _add_job(seen: _Evidence, node: int, job: Record, crash_rate: float, width: int) -> None:
    """Add to a node's score its share of the evidence of a job that ran on `width` nodes."""
    if job.crashed:
        log_ratio = np.log((1 + crash_rate) / (2 * crash_rate))
        if job.user >= 0 and job.user == seen.last_user[node]:
            log_ratio /= _SAME_USER_DISCOUNT
        is_alone = seen.only_user[node] == _NOBODY or seen.only_user[node] == job.user
        seen.only_user[node] = job.user if is_alone else _SEVERAL
        seen.last_user[node] = job.user
    else:
        log_ratio = np.log(0.5)
    seen.score[node] = max(0.0, seen.score[node] + log_ratio / width)
    if not seen.score[node]:
        seen.only_user[node] = _NOBODY
