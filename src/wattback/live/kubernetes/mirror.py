"""The cluster's pods and nodes, kept up to date by watching, with when each node should empty."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache
from math import log

import numpy as np

from wattback.core.arrays import Floats, Records
from wattback.energy.config import NodeGroup
from wattback.energy.kinds import Kind, describe
from wattback.live.kubernetes.lifetimes import Lifetimes
from wattback.live.kubernetes.model import Machine, Pod, machine_of, pod_of
from wattback.live.kubernetes.records import (
    CURVE,
    EMPTY_CHANCE,
    EMPTY_S,
    GROUP,
    HELD,
    LOG_WATTS,
    PODS,
    ROOM,
)
from wattback.policy import placement
from wattback.readers.kubernetes.objects import Object

_FORECAST_S = 300  # a node's forecast is made again after this


class Mirror:
    """The pods and nodes as last seen. Hold `lock` to use it.

    Only a mirror that is `predicting`, from before its first pod, keeps the nodes' forecasts.
    """

    def __init__(self, groups: Mapping[str, NodeGroup], clock: Callable[[], float] = time.time):
        self.lock, self.clock = threading.Lock(), clock
        self.predicting = False
        self.machines: dict[str, Machine] = {}
        self.pods: dict[str, Pod] = {}
        self.gone: list[Pod] = []  # deleted since the loop last took them
        self.left_s: dict[str, float] = {}  # when a pod last left each node
        self.rows: dict[str, int] = {}
        self.table = np.zeros((64, CURVE + placement.CURVE_STEPS + 1))
        self.lifetimes = Lifetimes()
        self.pod_events, self.node_events = _PodEvents(self), _NodeEvents(self)
        self._groups, self._describe = groups, cache(describe)
        self._on: dict[str, dict[str, Pod]] = defaultdict(dict)
        self._stale: set[str] = set()
        self._forecast_s: dict[str, float] = {}
        self._free_rows: list[int] = []
        self._curve_w = cache(placement.curve_w)
        self._node_types: tuple[Floats, Records] | None = None

    def kind(self, machine: Machine) -> Kind:
        """Return a node's sizes and watts, from cluster.toml and from what the node says."""
        return self._describe(self._groups.get(machine.name), machine.facts)

    def put_machine(self, machine: Machine) -> None:
        """Add or update a node, unless a later version is known from one of our own patches."""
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
        if not known or (known.room, known.facts) != (machine.room, machine.facts):
            self._node_types = None
        row[ROOM:HELD], row[CURVE:] = machine.room, self._curve_w(kind)
        # The catalogue's guess is no ground for preferring one kind of node.
        row[LOG_WATTS] = np.nan if kind.guessed else log(max(1e-3, max(kind.watts)) / kind.cpus)

    def drop_machine(self, name: str) -> None:
        """Forget a node that has been deleted, and free its row."""
        if self.machines.pop(name, None):
            self._free_rows.append(self.rows.pop(name))
            self.table[self._free_rows[-1]], self._node_types = 0, None
            for times_s in (self.left_s, self._forecast_s):
                times_s.pop(name, None)

    def put_pod(self, uid: str, pod: Pod) -> None:
        """Add or update a pod. Its node's row is up to date again after `settle`."""
        before = self.pods.get(uid)
        if before and before.node and (pod.ended or pod.node != before.node):
            self._take_off_node(uid, before)
        self.pods[uid] = pod
        if self.predicting and not pod.daemon:
            self.lifetimes.note(uid, pod)
        if pod.node and not pod.ended:
            self._on[pod.node][uid] = pod
            self._stale.add(pod.node)

    def drop_pod(self, uid: str) -> None:
        """Move a deleted pod to `gone`. If it had not ended, it ends now."""
        if pod := self.pods.get(uid):
            self.put_pod(uid, pod if pod.ended else pod._replace(end_s=self.clock()))
            self.gone.append(self.pods.pop(uid))
            self.lifetimes.forget(uid)

    def _take_off_node(self, uid: str, pod: Pod) -> None:
        if self._on[pod.node].pop(uid, None):
            self._stale.add(pod.node)
            if not pod.daemon and pod.node in self.machines:
                self.left_s[pod.node] = self.clock()
        if not self._on[pod.node]:
            del self._on[pod.node]

    def node_types(self) -> tuple[Floats, Records]:
        """Return `placement.node_types` for the rows of the table."""
        if self._node_types is None:
            self._node_types = placement.node_types(self.table[:, ROOM:HELD], self.table[:, CURVE:])
        return self._node_types

    def refresh(self) -> None:
        """Make the forecasts that are due. It takes the lock itself, for one node at a time."""
        with self.lock:
            old_s = self.clock() - _FORECAST_S
            due = [name for name, time_s in self._forecast_s.items() if time_s < old_s]
        for name in due:
            with self.lock:
                self._update_row(name)
            time.sleep(0)  # or the extender would never win the lock

    def settle(self) -> None:
        """Bring up to date the rows of all nodes that have changed."""
        while self._stale:
            self._update_row(self._stale.pop())

    def _update_row(self, name: str) -> None:
        if name not in self.rows:
            return
        row, now_s = self.table[self.rows[name]], self.clock()
        pods = self._on.get(name, {})
        work = {uid: pod for uid, pod in pods.items() if not pod.daemon}
        row[HELD:PODS] = [sum(pod.size[n] for pod in pods.values()) for n in range(3)]
        row[PODS] = len(work)
        if self.predicting:
            forecast = self.lifetimes.forecast(work, now_s)
            row[EMPTY_S], row[EMPTY_CHANCE] = forecast["empty_s"], forecast["empty_chance"]
            row[GROUP], self._forecast_s[name] = forecast["group"], now_s


class _PodEvents:
    """Passes the events of the watch on pods to a mirror."""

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
    """Passes the events of the watch on nodes to a mirror."""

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
