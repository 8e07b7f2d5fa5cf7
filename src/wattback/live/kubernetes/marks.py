"""What a node's own record says that we did to it, and the patches that write it there."""

import json
from contextlib import suppress
from enum import StrEnum
from math import isnan, nan
from typing import NamedTuple

from wattback.readers.kubernetes import objects
from wattback.readers.kubernetes.objects import POWER_TAINT, Object

MANAGER = "wattback"
ANNOTATION = "wattback/state"


class State(StrEnum):
    """Those from STOPPING to FAILURE are also kinds of outage."""

    EMPTYING = "emptying"  # cordoned, and not yet seen to have stayed empty
    STOPPING = "stopping"
    OFF = "off"
    STARTING = "starting"
    FAILURE = "failure"  # it did not boot
    QUARANTINE = "quarantine"


class Mark(NamedTuple):
    state: State
    since_s: float
    reason: str = ""
    until_s: float = nan  # the end of its quarantine, which lasts through the other states


def mark_of(node: Object) -> Mark | None:
    with suppress(*objects.MALFORMED, RecursionError):
        told = json.loads(node["metadata"]["annotations"][ANNOTATION])
        until_s = float(told.get("until_s", nan))
        return Mark(State(told["state"]), float(told["since_s"]), str(told["reason"]), until_s)
    return None


def cordoned_by_others(node: Object) -> bool:
    """The API server notes who set each field, so a mark left behind claims no later cordon."""
    if not node.get("spec", {}).get("unschedulable"):
        return False
    managers = {
        entry.get("manager")
        for entry in node["metadata"].get("managedFields") or ()
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    }
    return not mark_of(node) or bool(managers - {MANAGER})


def patch(node: Object, mark: Mark | None) -> Object:
    """Cordon and mark a node, or with None undo that. It fails if the node has changed since.

    The taint keeps no pod off: it is there because kube-state-metrics exports taints, so that an
    audit can tell a node that is off from one that has failed.
    """
    spec: Object = {}
    taints = [t for t in node.get("spec", {}).get("taints") or () if t["key"] != POWER_TAINT]
    text = None
    if mark:
        told = {"state": mark.state, "since_s": mark.since_s, "reason": mark.reason}
        if not isnan(mark.until_s):
            told["until_s"] = mark.until_s
        if mark.state != State.QUARANTINE:
            kind = State.STOPPING if mark.state == State.EMPTYING else mark.state
            taints.append({"key": POWER_TAINT, "value": kind, "effect": "PreferNoSchedule"})
        text = json.dumps(told)
    if not cordoned_by_others(node):
        spec["unschedulable"] = True if mark else None
    return {
        "metadata": {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "annotations": {ANNOTATION: text},
        },
        "spec": spec | {"taints": taints or None},
    }
