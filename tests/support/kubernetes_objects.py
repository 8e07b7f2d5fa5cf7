"""Pods and nodes as the API writes them. Times are hours after START, unless they are text."""

import json

from tests.support.helpers import at


def stamp(hours):
    return hours if isinstance(hours, str) else f"{at(hours)}Z"


def ready(status="True", since=-100, beat=None):
    condition = {"type": "Ready", "status": status, "lastTransitionTime": stamp(since)}
    return {"conditions": [condition | {"lastHeartbeatTime": stamp(beat or since)}]}


def node(name, cpus=4, labels=None, spec=None, **condition):
    size = {"cpu": str(cpus), "memory": "16Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "uid": f"uid-{name}",
            "creationTimestamp": stamp(-200),
            "labels": {"kubernetes.io/hostname": name} | (labels or {}),
        },
        "spec": spec or {},
        "status": {"capacity": size, "allocatable": size} | ready(**condition),
    }


def running(start):
    return {"running": {"startedAt": stamp(start)}}


def ended(start, end, reason="Completed"):
    times = {"startedAt": start is not None and stamp(start), "finishedAt": end and stamp(end)}
    code = {"Completed": 0, "Error": 1}.get(reason, 137)
    return {
        "terminated": {k: v or None for k, v in times.items()}
        | {"reason": reason, "exitCode": code}
    }


BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}


def container(state, before=None, restarts=None, name="main"):
    count = int(bool(before)) if restarts is None else restarts
    entry = {"name": name, "image": "app", "imageID": "", "ready": False, "restartCount": count}
    return entry | {"state": state, "lastState": before or {}}


def disrupted(reason, when):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason}
    return [condition | {"lastTransitionTime": stamp(when)}]


def pod(name, on=None, *containers, owner="Job/batch", cpus="4", deleted=None, spec=None, **status):
    kind, _, owner_name = owner.partition("/")
    names = [entry["name"] for entry in containers] or ["main"]
    resources = {"requests": {"cpu": cpus}}
    metadata = {"name": name, "namespace": "default", "uid": f"uid-{name}"}
    metadata["creationTimestamp"] = stamp(0)
    if kind:
        reference = {"apiVersion": "v1", "kind": kind, "name": owner_name, "uid": "owner"}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    if deleted is not None:
        metadata |= {
            "deletionTimestamp": stamp(deleted + 30 / 3600),
            "deletionGracePeriodSeconds": 30,
        }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {
            "containers": [{"name": n, "image": "app", "resources": resources} for n in names],
            "restartPolicy": "OnFailure" if kind == "Job" else "Always",
            **({"nodeName": on} if on else {}),
            **(spec or {}),
        },
        "status": {
            "phase": "Running" if containers else "Pending",
            "containerStatuses": list(containers),
            **status,
        },
    }


def listing(*items):
    return json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4)
