"""What a node's own record says that we did to it, and the patches that write it there.

We keep pods off a node with a taint, and leave cordons to administrators: `kubectl cordon` and
`kubectl drain` send nothing for a node that is already cordoned, so ours would hide theirs.
"""

import json
from contextlib import suppress
from enum import StrEnum
from math import isnan, nan
from typing import NamedTuple

from wattback.readers.kubernetes import objects
from wattback.readers.kubernetes.objects import POWER_TAINT, Object

MANAGER = "wattback"
ANNOTATION = "wattback/state"
_FORMAT = 2  # a mark with no format came with a cordon


class State(StrEnum):
    """What we last did to a node. Those from STOPPING to FAILURE are also kinds of outage."""

    EMPTYING = "emptying"  # tainted, and not yet seen to have stayed empty
    STOPPING = "stopping"
    OFF = "off"
    STARTING = "starting"
    FAILURE = "failure"  # it did not boot
    QUARANTINE = "quarantine"


_OUTAGE_KINDS = {State.EMPTYING: "stopping", State.QUARANTINE: "maintenance"}


class Mark(NamedTuple):
    """Our annotation on a node."""

    state: State
    since_s: float
    reason: str = ""
    until_s: float = nan  # the end of its quarantine, which lasts through the other states
    unsent: bool = False  # it is STOPPING, but --power-off may not have run
    devices: tuple[tuple[str, float], ...] = ()  # what the node offered before it was switched off
    with_cordon: bool = False  # the first release wrote it, with a cordon in place of a taint


def mark_of(node: Object) -> Mark | None:
    """Return our mark on a node, or None if it has none that can be read."""
    with suppress(*objects.MALFORMED, RecursionError):
        fields = json.loads(node["metadata"]["annotations"][ANNOTATION])
        return Mark(
            State(fields["state"]),
            float(fields["since_s"]),
            str(fields["reason"]),
            float(fields.get("until_s", nan)),
            bool(fields.get("unsent")),
            tuple((name, float(amount)) for name, amount in fields.get("devices", {}).items()),
            with_cordon="format" not in fields,
        )
    return None


def cordoned_by_us(node: Object) -> bool:
    """Return whether a node's cordon came with a mark of the first release.

    The API server records who set each field, so a mark left behind claims no later cordon.
    """
    mark = mark_of(node)
    if not (mark and mark.with_cordon and node.get("spec", {}).get("unschedulable")):
        return False
    return all(
        entry.get("manager") == MANAGER
        for entry in node["metadata"].get("managedFields") or ()
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    )


def is_in_force(node: Object) -> bool:
    """Return whether the node has our mark, and nobody has undone what came with it."""
    mark = mark_of(node)
    if mark and mark.with_cordon:
        return cordoned_by_us(node)
    return mark is not None and POWER_TAINT in objects.taints(node)


def patch(node: Object, mark: Mark | None) -> Object:
    """Return a patch that taints and marks a node, or with None undoes that.

    The API server refuses it if the node has changed since it was read.
    """
    taints = [t for t in node.get("spec", {}).get("taints") or () if t["key"] != POWER_TAINT]
    if mark:
        taints.append(_taint(mark))
    spec: Object = {"taints": taints or None}
    if cordoned_by_us(node):
        spec["unschedulable"] = None
    return {
        "metadata": {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "annotations": {ANNOTATION: mark and _text(mark)},
        },
        "spec": spec,
    }


def _taint(mark: Mark) -> Object:
    """Return the taint that goes with a mark.

    Kubernetes itself keeps pods off a node that is NotReady, so one that is off needs no bar. It
    then takes pods as soon as it is up, even if we are not running. Its taint stays because
    kube-state-metrics exports taints, by which an audit tells it from a node that has failed.
    """
    barred = mark.state in {State.EMPTYING, State.STOPPING} or not isnan(mark.until_s)
    return {
        "key": POWER_TAINT,
        "value": _OUTAGE_KINDS.get(mark.state, mark.state),
        "effect": "NoSchedule" if barred else "PreferNoSchedule",
    }


def _text(mark: Mark) -> str:
    fields = {
        "format": _FORMAT,
        "state": mark.state,
        "since_s": mark.since_s,
        "reason": mark.reason,
    }
    if not isnan(mark.until_s):
        fields["until_s"] = mark.until_s
    if mark.unsent:
        fields["unsent"] = True
    if mark.devices:
        fields["devices"] = dict(mark.devices)
    return json.dumps(fields)
