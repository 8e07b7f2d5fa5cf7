"""As much of a pod and of a node as the live loop needs."""

import hashlib
import json
import re
from math import inf, isnan, nan
from typing import NamedTuple

from wattback.energy.kinds import Facts
from wattback.live.kubernetes import marks
from wattback.readers.kubernetes import objects, sizes
from wattback.readers.kubernetes.objects import Object, seconds
from wattback.readers.kubernetes.sizes import Size

EXCLUDE_LABEL = "wattback/exclude"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
# The scheduler's words for needs that we do not follow, and that only certain nodes may meet.
_PINNED = re.compile(r"(?i)volume('s)? node affinity|volume zone|topology spread|pod affinity")


class Pod(NamedTuple):
    """Times that are not known are NaN."""

    key: int
    node: str  # where it is bound or about to be, if anywhere
    size: Size
    user: str
    name: str
    owner: str  # its Job or Deployment, or else its own name
    kind: str
    service: bool
    daemon: bool
    priority: float
    limit_s: float
    submit_s: float
    given_s: float
    start_s: float
    end_s: float
    crashed: bool
    wants: str  # if the scheduler has found no node for it: what it asks of one, as JSON
    pinned: bool

    @property
    def ended(self) -> bool:
        return self.end_s == self.end_s


class Machine(NamedTuple):
    name: str
    version: int
    facts: Facts
    room: Size  # what pods may have of it
    cards_in_unit: float  # below 1 where a GPU card is offered as several units
    labels: dict[str, str]
    taints: tuple[tuple[str, str, str], ...]  # those that keep pods off even when it is well
    ready: bool
    cordoned: bool
    drained: bool  # someone else is taking it out of service
    excluded: bool
    mark: marks.Mark | None

    @property
    def quarantined(self) -> bool:
        """By us, whether it is on or off."""
        marked = self.mark is not None and not isnan(self.mark.until_s)
        return marked and self.cordoned and not self.drained

    @property
    def pool(self) -> str:
        platform = (self.labels.get(f"kubernetes.io/{name}", "") for name in ("os", "arch"))
        return " ".join((*platform, *("{}={}:{}".format(*taint) for taint in self.taints)))


def size_of_pod(pod: Object) -> Size:
    """Return what the scheduler sets aside for a pod.

    Sidecars run beside all, and init containers one at a time. During a resize it is the larger of
    the old size and the new, unless the node can never grant the new.
    """
    spec, status = pod["spec"], pod.get("status") or {}
    by_name = sizes.statuses(status)
    refused = objects.conditions(pod).get("PodResizePending", {}).get("reason") == "Infeasible"

    def set_aside(holder: Object, own_status: sizes.Fields) -> Size:
        granted = sizes.size_of(sizes.granted(holder, own_status))
        if refused or status.get("resize") == "Infeasible":  # the latter before Kubernetes 1.33
            return granted
        return Size(*map(max, granted, sizes.size_of(sizes.requested(holder))))

    def of_container(container: Object) -> Size:
        return set_aside(container, by_name.get(container.get("name", ""), {}))

    inits = spec.get("initContainers") or ()
    beside = [*spec["containers"], *(c for c in inits if c.get("restartPolicy") == "Always")]
    together = [sum(amounts) for amounts in zip(*map(of_container, beside), strict=True)]
    most = map(max, together, set_aside(spec, status), *map(of_container, inits))
    return Size(*(a + b for a, b in zip(most, sizes.size_of(spec.get("overhead")), strict=True)))


def pod_of(item: Object) -> Pod:
    meta, spec, status = item["metadata"], item["spec"], item.get("status") or {}
    name, found = meta.get("name", ""), objects.conditions(item)
    owner = objects.owner_of(*objects.controller(item), name, spec.get("restartPolicy", ""))
    node = spec.get("nodeName") or status.get("nominatedNodeName") or ""
    submit_s = seconds(meta.get("creationTimestamp")) or nan
    scheduled = found.get("PodScheduled", {})
    leaving = "deletionTimestamp" in meta
    end_s = nan
    if status.get("phase") in {"Succeeded", "Failed"}:
        runs = objects.runs_of(item)
        end_s = max((run.end_s for run in runs if run.end_s), default=objects.latest_s(item))
    wants = ""
    if not node and not leaving and scheduled.get("reason") == "Unschedulable":
        affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}
        wants = json.dumps(
            [
                spec.get("nodeSelector") or {},
                terms.get("nodeSelectorTerms"),
                spec.get("tolerations"),
            ]
        )
    displaced = leaving or "DisruptionTarget" in found or "reason" in status
    return Pod(
        key=int.from_bytes(hashlib.blake2b(meta.get("uid", "").encode(), digest_size=5).digest()),
        node=node,
        size=size_of_pod(item),
        user=meta.get("namespace", ""),
        name=owner.workload,
        owner=owner.job,
        kind=owner.kind,
        service=owner.service,
        daemon=owner.daemon,
        priority=float(spec.get("priority") or 0),
        limit_s=float(spec.get("activeDeadlineSeconds") or inf),
        submit_s=submit_s,
        given_s=(seconds(scheduled.get("lastTransitionTime")) or submit_s) if node else nan,
        start_s=seconds(status.get("startTime")) or nan,
        end_s=end_s,
        crashed=status.get("phase") == "Failed" and not displaced,
        wants=wants,
        pinned=bool(wants and _PINNED.search(scheduled.get("message", ""))),
    )


def machine_of(item: Object) -> Machine:
    meta, status = item["metadata"], item.get("status") or {}
    labels, row = meta.get("labels") or {}, objects.node_row(item)
    taints = item.get("spec", {}).get("taints") or ()
    lasting = (
        (taint["key"], taint.get("value", ""), taint["effect"])
        for taint in taints
        if taint["effect"] != "PreferNoSchedule"
        and not taint["key"].startswith(
            ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
        )
    )
    leaving = "deletionTimestamp" in meta or any(t["key"] in objects.LEAVING_TAINTS for t in taints)
    facts = {name: row[name] for name in ("cpus", "memory_bytes", "gpus", "gpu_model", "kind")}
    return Machine(
        name=meta["name"],
        version=int(meta["resourceVersion"]),
        facts=Facts(**facts),
        room=sizes.size_of(status.get("allocatable") or status.get("capacity")),
        cards_in_unit=(row["gpus"] or 0) / row["gpu_slices"] if row["gpu_slices"] else 1.0,
        labels=labels,
        taints=tuple(sorted(lasting)),
        ready=objects.conditions(item).get("Ready", {}).get("status") == "True",
        cordoned=bool(item.get("spec", {}).get("unschedulable")),
        drained=leaving or marks.cordoned_by_others(item),
        excluded=any(label in labels for label in (EXCLUDE_LABEL, *_CONTROL_PLANE))
        or (meta.get("annotations") or {}).get(_NO_SCALE_DOWN) == "true",
        mark=marks.mark_of(item),
    )
