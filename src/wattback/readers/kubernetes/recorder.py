"""Gathers what the API server tells of pods and nodes, and hands it over as Histories."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from wattback.core.units import DAY_S
from wattback.history.history import History
from wattback.readers import formats
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.kubernetes import objects, runs
from wattback.readers.kubernetes.api import Api, Follower
from wattback.readers.kubernetes.objects import ContainerRun, Object

Clock = Callable[[], float]


@dataclass
class _Pod:
    """The runs of one pod, by container and start."""

    runs: dict[tuple[str, float | None], ContainerRun] = field(default_factory=dict)
    stored: dict[str, float] = field(default_factory=dict)  # each container's last settled start
    changed: bool = True
    gone: bool = False


class _Pods:
    """A listener that keeps each pod's runs, which outlast the two that the API shows."""

    def __init__(self, clock: Clock, blind: list[tuple[float, float]]) -> None:
        self._clock, self._blind = clock, blind
        self.pods: dict[str, _Pod] = {}

    def put(self, item: Object) -> None:
        pod = self.pods.setdefault(item["metadata"]["uid"], _Pod())
        for run in objects.runs_of(item):
            if run.start_s is None or run.start_s > pod.stored.get(run.container, 0):
                self._merge_run(pod, run)

    def _merge_run(self, pod: _Pod, run: ContainerRun) -> None:
        """Add or update a run, and end the container's earlier one if its end was not seen."""
        for key, old in list(pod.runs.items()):
            if old.container != run.container or old.start_s == run.start_s:
                continue
            if old.start_s is None:
                del pod.runs[key]
            elif old.end_s is None and run.start_s is not None:
                if run.start_s > old.start_s:
                    pod.runs[key] = old._replace(end_s=run.start_s)
                elif run.restarts >= old.restarts:  # the same run, whose start the kubelet dropped
                    end_s = run.end_s and max(run.end_s, old.start_s)
                    run = run._replace(start_s=old.start_s, end_s=end_s)
            elif (
                run.start_s is not None
                and run.start_s < old.start_s
                and run.restarts >= old.restarts
            ):
                run = run._replace(start_s=old.start_s, end_s=old.end_s)
        key = (run.container, run.start_s)
        if before := pod.runs.get(key):
            run = run._replace(
                looping=run.looping or before.looping,
                deleted_s=before.deleted_s or run.deleted_s,
                end_s=(run.start_s and run.end_s) or before.end_s or run.end_s,
            )
        pod.changed |= run != before
        pod.runs[key] = run

    def drop(self, item: Object) -> None:
        self.put(item)
        asked_s = objects.seconds(item["metadata"].get("deletionTimestamp"))
        end_s = min(self._clock(), asked_s or self._clock())
        self._close(self.pods[item["metadata"]["uid"]], end_s, deleted_s=end_s)

    def listed(self, uids: set[str], blind_since_s: float | None) -> None:
        if blind_since_s is not None:
            self._blind.append((blind_since_s, self._clock()))
            for uid in self.pods.keys() - uids:
                self._close(self.pods[uid], blind_since_s, deleted_s=None)

    def _close(self, pod: _Pod, end_s: float, deleted_s: float | None) -> None:
        """End the open runs of a pod that is gone."""
        pod.changed = pod.gone = True
        for key, run in pod.runs.items():
            if run.start_s is None:
                pod.runs[key] = run._replace(
                    deleted_s=run.deleted_s or end_s, end_s=run.end_s or end_s
                )
            elif run.end_s is None:
                pod.runs[key] = run._replace(
                    end_s=max(end_s, run.start_s), deleted_s=run.deleted_s or deleted_s
                )

    def take(self) -> list[ContainerRun]:
        """Return the runs that are open or have changed, and forget those that cannot change."""
        taken: list[ContainerRun] = []
        for uid, pod in list(self.pods.items()):
            if pod.changed or any(run.end_s is None for run in pod.runs.values()):
                taken += pod.runs.values()
            pod.changed = False
            if pod.gone:
                del self.pods[uid]
            last = dict(sorted(pod.runs, key=lambda key: key[1] or 0))
            for name, start_s in list(pod.runs):
                if start_s and start_s != last[name]:
                    pod.stored[name] = max(start_s, pod.stored.get(name, 0))
                    del pod.runs[name, start_s]
        return taken


@dataclass
class _OutageSpan:
    node: str
    kind: str
    reason: str
    start_s: float
    end_s: float | None = None


class _Nodes:
    """A listener that keeps each node's row, and the spans in which it was out of service."""

    def __init__(self, clock: Clock, blind: list[tuple[float, float]]) -> None:
        self._clock, self._blind = clock, blind
        self.rows: dict[str, dict[str, object]] = {}
        self.spans: list[_OutageSpan] = []
        self._open: dict[str, _OutageSpan] = {}
        self._uids: dict[str, str] = {}
        self._left_s: dict[str, float] = {}

    def put(self, item: Object) -> None:
        name, outage, now_s = item["metadata"]["name"], objects.outage_of(item), self._clock()
        row = objects.node_row(item)
        if left_s := self._left_s.pop(name, None):
            self.spans.append(_OutageSpan(name, "off", "deleted", left_s, now_s))
        # An outage found under way began when the node says. Any other begins as it is seen.
        since_s = (outage and outage.since_s) or now_s
        span = self._open.get(name)
        if span and (not outage or outage.kind != span.kind):
            self._end(name, now_s)
            since_s = now_s
        if outage and name not in self._open:
            self._open[name] = _OutageSpan(name, outage.kind, outage.reason, min(since_s, now_s))
            self.spans.append(self._open[name])
        self.rows[name], self._uids[name] = row, item["metadata"]["uid"]

    def drop(self, item: Object) -> None:
        self._leave(item["metadata"]["name"], self._clock())

    def listed(self, uids: set[str], blind_since_s: float | None) -> None:
        if blind_since_s is not None:
            for name in [name for name, uid in self._uids.items() if uid not in uids]:
                self._leave(name, blind_since_s)

    def _end(self, name: str, end_s: float) -> None:
        if span := self._open.pop(name, None):
            span.end_s = max(end_s, span.start_s)

    def _leave(self, name: str, left_s: float) -> None:
        self._end(name, left_s)
        if self._uids.pop(name, None):
            self._left_s[name] = left_s
            self.rows[name] = self.rows[name] | {"left_us": round(left_s * 1e6)}

    def take(self, now_s: float) -> tuple[list[dict[str, object]], list[dict[str, object]]]:
        """Return the nodes and their outages. A day's are kept, as a pod's end may come late."""
        outages: list[dict[str, object]] = [
            {
                "node": span.node,
                "kind": span.kind,
                "reason": span.reason,
                "start_us": round(span.start_s * 1e6),
                "end_us": round((span.end_s or max(now_s, span.start_s)) * 1e6),
            }
            for span in self.spans
        ]
        rows = list(self.rows.values())
        self.spans = [span for span in self.spans if (span.end_s or now_s) > now_s - DAY_S]
        for name in [name for name, left_s in self._left_s.items() if left_s < now_s - DAY_S]:
            del self._left_s[name], self.rows[name]
        return rows, outages


class Recorder:
    """Follows a cluster from `start` to `stop`."""

    def __init__(self, api: Api, clock: Clock = time.time) -> None:
        self._name, self._clock = api.server, clock
        self._lock = threading.Lock()
        self._blind: list[tuple[float, float]] = []
        self._pods, self._nodes = _Pods(clock, self._blind), _Nodes(clock, self._blind)
        self._followers = (
            Follower(api, "nodes", self._nodes, self._lock, clock),
            Follower(api, "pods", self._pods, self._lock, clock),
        )
        self._since_s = 0.0

    @property
    def fault(self) -> str:
        """Why changes are not arriving, or an empty string if they are."""
        return next((follower.fault for follower in self._followers if follower.fault), "")

    def start(self) -> None:
        """List the nodes and pods, and go on watching them. Raises `ApiError` if a list fails."""
        self._since_s = self._clock()
        for follower in self._followers:
            follower.start()

    def stop(self) -> None:
        """End the watches. What they have seen can still be taken."""
        for follower in self._followers:
            follower.stop()

    def take(self, folder: Path) -> History:
        """Return what has happened since the last call, as a History in `folder`."""
        with self._lock:
            now_s = min(follower.current_s for follower in self._followers)
            taken = self._pods.take()
            nodes, outages = self._nodes.take(now_s)
            gaps = [(round(start * 1e6), round(end * 1e6)) for start, end in self._blind]

        def fill(intake: Intake) -> None:
            intake.rows[self._name] = len(taken) + len(nodes)
            intake.add_records("node_rows", nodes)
            intake.add_records("outage_rows", outages)
            intake.watched(round(self._since_s * 1e6), round(now_s * 1e6), gaps)
            runs.begin(intake)
            runs.add(intake, self._name, ((None, max(now_s, r.start_s or 0), r) for r in taken))
            runs.finish(intake)

        return formats.gather(self._name, "kubernetes", fill, ReadOptions(), folder)
