"""What a Pod or a Node of the API says. Times are epoch seconds."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from wattback.readers.kubernetes import cpus, sizes
from wattback.readers.kubernetes.claims import Claims

Object = dict[str, Any]
# What reading an object raises if it does not follow the API's schema.
MALFORMED = (AttributeError, KeyError, OverflowError, TypeError, ValueError)

POWER_TAINT = "wattback/power"  # on a node that we switched off; its value is the kind of outage
# With these values it keeps pods off. With any other, a node that is Ready is in service again.
BARRING_VALUES = ("stopping", "maintenance")
LEAVING_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
JOINING_S = 900  # a node that is not ready this soon after it was made has not failed

_TEMPLATE_HASH = re.compile(r"-[bcdfghjklmnpqrstvwxz2456789]{5,10}$")
_SCHEDULED_MINUTE = re.compile(r"-\d{8}$")
# Static pods that only connect their own node to the cluster. Any other may serve other nodes.
_NODE_PROXIES = {
    "kube-proxy",
    "nginx-proxy",  # Kubespray's two load balancers for the API servers
    "haproxy",
    "kube-rbac-proxy-crio",  # OpenShift
    "kubernetes-api-proxy",  # Deckhouse
    "nllb",  # k0s
}
_SERVICES = {
    "Deployment",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
    "DaemonSet",
    "Node",
}


class Owner(NamedTuple):
    """The object that a pod belongs to. A `service` is meant to run until it is stopped.

    `job` is the Job or Deployment, and `workload` is the name that all of a CronJob's Jobs share.
    """

    kind: str
    job: str
    workload: str
    service: bool

    @property
    def daemon(self) -> bool:
        """Whether its pods are there only because their node is."""
        return self.kind == "DaemonSet" or (self.kind == "Node" and self.job in _NODE_PROXIES)


class ContainerRun(NamedTuple):
    """One run of one container.

    It has no `start_s` if it never started, and no `end_s` while it runs.
    """

    uid: str
    namespace: str
    pod: str
    container: str
    owner_kind: str
    owner: str
    restart_policy: str
    node: str | None
    priority: int | None
    created_s: float | None
    deleted_s: float | None
    pod_reason: str | None
    phase: str
    cpus: float
    memory_bytes: float
    gpu_units: float | None  # this and the next three are a `gpus.Request`
    gpu_cards: float
    gpu_memory_mib: float
    gpu_sliced: bool
    restarts: int = 0  # before this run
    start_s: float | None = None
    end_s: float | None = None
    reason: str | None = None
    looping: bool = False  # whether it is in CrashLoopBackOff


class Outage(NamedTuple):
    """Why a node is out of service, and since when if that is known. `kind` is the History's."""

    kind: str
    reason: str
    since_s: float | None


def seconds(text: str | None) -> float | None:
    """Return a time of the API in epoch seconds. Go's zero time and the epoch both give None."""
    if not text:
        return None
    moment = datetime.fromisoformat(text)
    time_s = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return time_s if time_s > 0 else None


def owner_of(kind: str, name: str, pod: str, restart_policy: str = "") -> Owner:
    """Return a pod's owner, named as people know it, without what controllers add to names."""
    if kind == "Node":  # a static pod, named after its node
        name = pod.removesuffix(f"-{name}")
    elif kind == "ReplicaSet" and _TEMPLATE_HASH.search(name):
        kind, name = "Deployment", _TEMPLATE_HASH.sub("", name)
    elif not name or name == "<none>":
        kind, name = "Pod", pod
    workload = _SCHEDULED_MINUTE.sub("", name) if kind == "Job" else name
    service = restart_policy == "Always" if restart_policy else kind in _SERVICES
    return Owner(kind if workload == name else "CronJob", name, workload, service)


def controller(pod: Object) -> tuple[str, str]:
    """Return the kind and name of the object that made a pod."""
    owners = pod["metadata"].get("ownerReferences") or [{}]
    found = next((owner for owner in owners if owner.get("controller")), owners[0])
    return str(found.get("kind", "")), str(found.get("name", ""))


def conditions(item: Object) -> dict[str, Object]:
    """Return the conditions of a pod or a node by their type, such as `Ready`."""
    return {c["type"]: c for c in (item.get("status") or {}).get("conditions") or ()}


def latest_s(item: Object) -> float:
    """Return the latest time that an object's creation and conditions show."""
    times = [item["metadata"].get("creationTimestamp")]
    for condition in conditions(item).values():
        times += [condition.get("lastTransitionTime"), condition.get("lastHeartbeatTime")]
    return max(seconds(time) or 0.0 for time in times)


def runs_of(pod: Object, claims: Claims | None = None) -> Iterator[ContainerRun]:
    """Yield the runs that a pod still shows: for each container, the latest and the one before."""
    meta, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    deleted_s = seconds(meta.get("deletionTimestamp"))
    disruption = conditions(pod).get("DisruptionTarget", {})
    reason = status.get("reason") or (disruption.get("status") == "True" and disruption["reason"])
    namespace, name = str(meta.get("namespace", "default")), str(meta["name"])
    by_name = sizes.statuses(status)
    for container in sizes.containers_of(spec, status, (claims or Claims()).held_by(pod)):
        entry = by_name.get(container.name, {})
        run = ContainerRun(
            str(meta.get("uid") or f"{namespace}/{name}"),
            namespace,
            name,
            container.name,
            *controller(pod),
            str(spec.get("restartPolicy", "")),
            str(spec["nodeName"]) if spec.get("nodeName") else None,
            None
            if spec.get("priority") is None
            else max(-(2**31), min(2**31, int(spec["priority"]))),
            seconds(meta.get("creationTimestamp")),
            deleted_s and deleted_s - float(meta.get("deletionGracePeriodSeconds") or 0),
            str(reason) if reason else None,
            str(status.get("phase", "Pending")),
            container.cpus,
            container.memory_bytes,
            container.gpu.units,
            container.gpu.cards,
            container.gpu.memory_mib,
            container.gpu.sliced,
        )
        shown = list(_shown(run, entry))
        if shown and shown[-1].end_s is None and run.phase in {"Succeeded", "Failed"}:
            # The control plane ended the pod, and no kubelet was there to say so of its containers.
            shown[-1] = shown[-1]._replace(end_s=max(shown[-1].start_s or 0, latest_s(pod)))
        yield from shown
        if container.is_main and not (shown and shown[-1].end_s is None):
            yield from _implied(run, pod, entry, shown)


def _shown(run: ContainerRun, entry: sizes.Fields) -> Iterator[ContainerRun]:
    """Yield the runs for which a container's status gives a start: the last and the current one."""
    state, count = entry.get("state") or {}, min(int(entry.get("restartCount") or 0), 2**31)
    looping = (state.get("waiting") or {}).get("reason") == "CrashLoopBackOff"
    current = state.get("running") or state.get("terminated") or {}
    before = (entry.get("lastState") or {}).get("terminated") or {}
    for record, restarts in ((before, count - 1 if current else count), (current, count)):
        if start_s := seconds(record.get("startedAt")):
            shown = run._replace(start_s=start_s, restarts=max(0, restarts), looping=looping)
            if record is state.get("running"):
                yield shown
            else:
                reason = record.get("reason") or (
                    "Error" if record.get("exitCode") else "Completed"
                )
                end_s = seconds(record.get("finishedAt")) or start_s
                yield shown._replace(end_s=end_s, reason=str(reason))


def _implied(
    run: ContainerRun, pod: Object, entry: sizes.Fields, shown: list[ContainerRun]
) -> Iterator[ContainerRun]:
    """Yield the run of a container that waits, or whose times were dropped, as at an eviction."""
    state = entry.get("state") or {}
    lost = state.get("terminated")
    if shown and (not lost or seconds(lost.get("startedAt"))):
        return
    start_s = shown[-1].end_s if shown else seconds((pod.get("status") or {}).get("startTime"))
    # The kubelet fails a pod that it will not admit, with a start time and nothing else.
    refused = run.phase == "Failed" and run.pod_reason not in {None, "Evicted"} and not entry
    if not start_s or run.phase == "Pending" or "waiting" in state or refused:
        yield run._replace(end_s=latest_s(pod) if run.phase == "Failed" else run.deleted_s)
    elif run.phase in {"Succeeded", "Failed"} or lost:
        reason = (lost or {}).get("reason") or {"Failed": "Error"}.get(run.phase, "Completed")
        end_s = max(start_s, latest_s(pod))
        restarts = shown[-1].restarts + 1 if shown else 0
        yield run._replace(start_s=start_s, end_s=end_s, reason=str(reason), restarts=restarts)
    else:
        yield run._replace(start_s=start_s)


def node_row(node: Object) -> dict[str, Any]:
    """Return a row for `node_rows`. Its size is its capacity, since all of that draws power."""
    meta = node["metadata"]
    labels = meta.get("labels") or {}
    size = sizes.size_of((node.get("status") or {}).get("capacity"))
    cards = sizes.cards_of(node)
    created_s = seconds(meta.get("creationTimestamp"))
    kind = labels.get("node.kubernetes.io/instance-type")
    return {
        "node": str(meta["name"]),
        "cpus": size.cpus or None,
        "memory_bytes": size.memory_bytes or None,
        "gpus": cards.count,
        "gpu_slices": cards.slices,
        "gpu_model": cards.model,
        **cpus.facts_of(labels),
        "kind": kind and str(kind),
        "joined_us": created_s and round(created_s * 1e6),
    }


def taints(node: Object) -> dict[str, Object]:
    """Return a node's taints by their key."""
    return {taint["key"]: taint for taint in (node.get("spec") or {}).get("taints") or ()}


def outage_of(node: Object) -> Outage | None:
    """Return why a node is out of service, or None. One taken out on purpose has not failed."""
    node_taints, ready = taints(node), conditions(node).get("Ready", {})
    down = ready.get("status", "True") != "True"
    since_s = seconds(ready.get("lastTransitionTime")) if down else None
    cordoned = (node.get("spec") or {}).get("unschedulable")
    ours = node_taints.get(POWER_TAINT)
    if ours and (cordoned or down or ours.get("value") in BARRING_VALUES):
        return Outage(str(ours.get("value")), "wattback", seconds(ours.get("timeAdded")))
    if cordoned or not node_taints.keys().isdisjoint(LEAVING_TAINTS):
        added = node_taints.get("node.kubernetes.io/unschedulable", {}).get("timeAdded")
        return Outage("maintenance", "cordoned", seconds(added) or since_s)
    if not down:
        return None
    age_s = (since_s or 0) - (seconds(node["metadata"].get("creationTimestamp")) or 0)
    return Outage("starting" if since_s and age_s < JOINING_S else "failure", "NotReady", since_s)
