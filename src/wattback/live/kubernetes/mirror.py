"""The cluster's pods and nodes, kept up to date by watching, with when each node should empty."""

import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from math import isnan, log

import numpy as np

from wattback.core.units import DAY_S
from wattback.energy.config import NodeGroup
from wattback.energy.kinds import Kind, describe
from wattback.live.kubernetes.model import Machine, Pod, machine_of, pod_of
from wattback.predict import runtimes
from wattback.readers.kubernetes.objects import Object

# The columns of `Mirror.table`: what pods may have of a node and what they hold, each as CPUs,
# memory and GPUs; how many pods; when the last should end; the loop's weight; log watts a CPU.
ROOM, HELD, PODS, END, WEIGHT, WATTS = 0, 3, 6, 7, 8, 9
_FORESEE_S = 300  # a node's end is predicted again after this


class Mirror:
    """Hold `lock` to use it. Only a mirror that is `predicting` keeps the table's END."""

    def __init__(self, groups: Mapping[str, NodeGroup], clock: Callable[[], float] = time.time):
        self.lock, self.clock = threading.Lock(), clock
        self.predicting = False
        self.machines: dict[str, Machine] = {}
        self.pods: dict[str, Pod] = {}
        self.gone: list[Pod] = []  # deleted since the loop last took them
        self.left_s: dict[str, float] = {}  # when a pod last left each node
        self.rows: dict[str, int] = {}
        self.table = np.zeros((64, WATTS + 1))
        self.pod_events, self.node_events = _PodEvents(self), _NodeEvents(self)
        self._groups, self._describe = groups, cache(describe)
        self._on: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._stale: set[str] = set()
        self._foreseen_s: dict[str, float] = {}
        self._free_rows: list[int] = []
        self._model = runtimes.new_model()

    def kind(self, machine: Machine) -> Kind:
        return self._describe(self._groups.get(machine.name), machine.facts)

    def put_machine(self, machine: Machine) -> None:
        """Our own patches arrive twice, and the watch may then still be behind them."""
        name, known = machine.name, self.machines.get(machine.name)
        if known and known.version > machine.version:
            return
        if name not in self.rows:
            self.rows[name] = self._free_rows.pop() if self._free_rows else len(self.rows)
            if len(self.rows) > len(self.table):
                self.table = np.vstack([self.table, np.zeros_like(self.table)])
            self._stale.add(name)
        self.machines[name], kind = machine, self.kind(machine)
        row = self.table[self.rows[name]]
        row[ROOM:HELD] = machine.room
        # The catalogue's guess is no ground for preferring one kind of node.
        row[WATTS] = np.nan if kind.guessed else log(max(1e-3, max(kind.watts)) / kind.cpus)

    def drop_machine(self, name: str) -> None:
        if self.machines.pop(name, None):
            self._free_rows.append(self.rows.pop(name))
            self.table[self._free_rows[-1]] = 0
            for notes in (self.left_s, self._foreseen_s):
                notes.pop(name, None)

    def put_pod(self, uid: str, pod: Pod) -> None:
        before = self.pods.get(uid)
        if before and before.node and (pod.ended or pod.node != before.node):
            self._unseat(uid, before)
        self.pods[uid] = pod
        if pod.ended and not (before and before.ended):
            if self.predicting and not pod.daemon and not isnan(pod.start_s):
                runtimes.learn(self._model, *_identity(pod), pod.end_s - pod.start_s)
        elif pod.node and not pod.ended:
            self._on[pod.node][uid] = pod
            self._stale.add(pod.node)

    def drop_pod(self, uid: str) -> None:
        if pod := self.pods.get(uid):
            self.put_pod(uid, pod if pod.ended else pod._replace(end_s=self.clock()))
            self.gone.append(self.pods.pop(uid))

    def _unseat(self, uid: str, pod: Pod) -> None:
        if self._on[pod.node].pop(uid, None):
            self._stale.add(pod.node)
            if not pod.daemon and pod.node in self.machines:
                self.left_s[pod.node] = self.clock()
        if not self._on[pod.node]:
            del self._on[pod.node]

    def left_of(self, pod: Pod, now_s: float) -> float:
        """How much longer it should run. The model learns from ends, which services seldom have."""
        age_s = 0.0 if isnan(pod.start_s) else now_s - pod.start_s
        left_s: float = runtimes.remaining_s(self._model, *_identity(pod), age_s, 0.5)
        return max(left_s, DAY_S) if pod.service else left_s

    def refresh(self) -> None:
        """Predict again where that is due. It takes the lock itself, for a node at a time."""
        with self.lock:
            old_s = self.clock() - _FORESEE_S
            due = [name for name, time_s in self._foreseen_s.items() if time_s < old_s]
        for name in due:
            with self.lock:
                self._sum(name)
            time.sleep(0)  # or the extender would never win the lock

    def settle(self) -> None:
        """Bring up to date the rows of all nodes that have changed."""
        while self._stale:
            self._sum(self._stale.pop())

    def _sum(self, name: str) -> None:
        if name not in self.rows:
            return
        row, now_s = self.table[self.rows[name]], self.clock()
        pods = self._on[name].values() if name in self._on else ()
        work = [pod for pod in pods if not pod.daemon]
        row[HELD:PODS] = [sum(pod.size[n] for pod in pods) for n in range(3)]
        row[PODS] = len(work)
        if self.predicting:
            row[END] = now_s + max((self.left_of(pod, now_s) for pod in work), default=0)
            self._foreseen_s[name] = now_s


def _identity(pod: Pod) -> tuple[int, int, float]:
    return zlib.crc32(pod.user.encode()), zlib.crc32(pod.name.encode()), pod.limit_s


class _PodEvents:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._listed = mirror, False

    def put(self, item: Object) -> None:
        self._mirror.put_pod(item["metadata"]["uid"], pod_of(item))
        if self._listed:
            self._mirror.settle()

    def drop(self, item: Object) -> None:
        self._mirror.put_pod(item["metadata"]["uid"], pod_of(item))
        self._mirror.drop_pod(item["metadata"]["uid"])
        self._mirror.settle()

    def listed(self, uids: set[str], blind_since_s: float | None) -> None:
        for uid in self._mirror.pods.keys() - uids:
            self._mirror.drop_pod(uid)
        self._mirror.settle()
        self._listed = True


class _NodeEvents:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._uids: dict[str, str] = {}

    def put(self, item: Object) -> None:
        self._uids[item["metadata"]["name"]] = item["metadata"]["uid"]
        self._mirror.put_machine(machine_of(item))

    def drop(self, item: Object) -> None:
        self._uids.pop(item["metadata"]["name"], None)
        self._mirror.drop_machine(item["metadata"]["name"])

    def listed(self, uids: set[str], blind_since_s: float | None) -> None:
        for name in [name for name, uid in self._uids.items() if uid not in uids]:
            del self._uids[name]
            self._mirror.drop_machine(name)
