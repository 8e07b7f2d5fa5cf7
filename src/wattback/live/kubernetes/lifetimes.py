"""Learns how long pods run, and describes them to the rule of policy.placement."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import isnan, nan

import numpy as np

from wattback.core.arrays import Floats, Record, Records
from wattback.core.jit import jit
from wattback.core.units import DAY_S
from wattback.live.kubernetes.model import Pod
from wattback.policy import placement
from wattback.predict import runtimes

NODE = np.dtype(placement.NODE_FIELDS, align=True)
_JOB = np.dtype(placement.JOB_FIELDS, align=True)
_CHOOSER = np.dtype(placement.CHOOSER_FIELDS, align=True)
_SERVICE_LEFT_S = DAY_S  # the model learns from ends, which services seldom have
_GroupKey = tuple[str, str, float]


@dataclass(slots=True, eq=False)
class _Group:
    """The pods of one user and name that were created in the same second."""

    key: _GroupKey
    number: int
    pods: int = 0  # that still exist
    size: tuple[float, ...] = (0.0, 0.0, 0.0)  # the sum over all that have been seen


@dataclass(slots=True, eq=False)
class _Arrival:
    """What is kept of one pod."""

    group: _Group
    trains_model: bool  # only a group's first pod does, or a burst would swamp the model
    ended: bool = False
    run_s: float = nan  # NaN until it has ended, and if it never started
    # The pods seen just before and just after it, until both of a pair have ended.
    neighbours: list["_Arrival"] = field(default_factory=list)


class Lifetimes:
    """The run-time model and the groups of one cluster's pods, which it knows by their uids."""

    def __init__(self) -> None:
        self.model = runtimes.new_model()
        self.chooser = np.zeros(1, _CHOOSER)
        self._groups: dict[_GroupKey, _Group] = {}
        self._arrivals: dict[str, _Arrival] = {}
        self._latest: _Arrival | None = None
        self._numbers = itertools.count(1)  # 0 is for a pod that has not been seen

    def note(self, uid: str, pod: Pod) -> None:
        """Take in the latest state of a pod, and learn from it if it has just ended."""
        arrival = self._arrivals.get(uid) or self._arrive(uid, pod)
        if not pod.ended or arrival.ended:
            return
        arrival.ended, arrival.run_s = True, pod.end_s - pod.start_s
        if arrival.trains_model and not isnan(arrival.run_s):
            runtimes.learn(self.model, _code(pod.user), _code(pod.name), pod.limit_s, arrival.run_s)
        for other in [other for other in arrival.neighbours if other.ended]:
            arrival.neighbours.remove(other)
            other.neighbours.remove(arrival)
            if not isnan(arrival.run_s + other.run_s):
                same_group = arrival.group is other.group
                placement.count_pair(self.chooser[0], same_group, arrival.run_s, other.run_s)

    def _arrive(self, uid: str, pod: Pod) -> _Arrival:
        key = _key(pod)
        if key not in self._groups:
            self._groups[key] = _Group(key, next(self._numbers))
        group = self._groups[key]
        arrival = self._arrivals[uid] = _Arrival(group, trains_model=not group.pods)
        group.pods += 1
        group.size = tuple(a + b for a, b in zip(group.size, pod.size, strict=True))
        if self._latest:
            arrival.neighbours.append(self._latest)
            self._latest.neighbours.append(arrival)
        self._latest = arrival
        return arrival

    def forget(self, uid: str) -> None:
        """Drop a pod that has been deleted, and its group if it was the last."""
        if arrival := self._arrivals.pop(uid, None):
            arrival.group.pods -= 1
            if not arrival.group.pods:
                del self._groups[arrival.group.key]

    def job_of(self, pod: Pod, unit: Floats, now_s: float) -> Record:
        """Return a pod that is to be placed as the rule's job, with sizes in these units."""
        group = self._groups.get(_key(pod))
        job = _jobs([pod], [group.number if group else 0], now_s)[0]
        job["size"] = np.divide(pod.size, unit)
        group_size = np.maximum(pod.size, group.size) if group else pod.size
        job["group_share"] = np.divide(group_size, unit).max().clip(1e-6, 1)
        return job

    def forecast(self, pods: Mapping[str, Pod], now_s: float) -> Record:
        """Return a NODE with the forecast for these pods, which are by uid, the oldest first."""
        groups = [self._arrivals[uid].group.number for uid in pods]
        node = np.zeros(1, NODE)[0]
        _forecast(node, _jobs(list(pods.values()), groups, now_s), self.model, now_s)
        return node


def _key(pod: Pod) -> _GroupKey:
    return pod.user, pod.name, 0.0 if isnan(pod.submit_s) else pod.submit_s


def _code(text: str) -> int:
    return zlib.crc32(text.encode())


def _jobs(pods: Sequence[Pod], groups: Sequence[int], now_s: float) -> Records:
    """Return the rule's record for each pod, with no size and no prediction yet."""
    jobs = np.zeros(len(pods), _JOB)
    jobs["user"], jobs["name"] = [_code(p.user) for p in pods], [_code(p.name) for p in pods]
    jobs["start_s"] = [now_s if isnan(pod.start_s) else pod.start_s for pod in pods]
    jobs["limit_s"] = [pod.limit_s for pod in pods]
    jobs["min_left_s"] = [_SERVICE_LEFT_S if pod.service else 0 for pod in pods]
    jobs["group"], jobs["stale_s"] = groups, now_s
    return jobs


@jit
def _forecast(node: Record, jobs: Records, model: Floats, now_s: float) -> None:
    placement.clear_forecast(node, now_s)
    node.group, group = jobs[-1].group if len(jobs) else -1, -1
    for i in range(len(jobs) - 1, -1, -1):
        if jobs[i].group != group:
            group = jobs[i].group
            placement.add_running_group(node, jobs[i], model, now_s)
