"""Which nodes must be on for a DaemonSet to be updated.

The controller counts the pod of a node that is off against `maxUnavailable`, which is 1 by default
(pkg/controller/daemon/update.go). So one such node keeps every other from being updated.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from wattback.live.kubernetes.marks import State
from wattback.live.kubernetes.model import DaemonPod, Machine, Pod
from wattback.readers.kubernetes.api import Api, ApiError


def wanted(api: Api, pods: Iterable[Pod], machines: Sequence[Machine]) -> dict[str, str]:
    """Return the nodes that a rollout needs, each with the reason."""
    # A node that is down for a cause of its own may hold an old pod for good.
    reachable = {machine.name for machine in machines if machine.ready or _may_wake(machine)}
    by_set: dict[str, list[DaemonPod]] = defaultdict(list)
    for pod in pods:
        if pod.of_daemon_set and not pod.ended and pod.of_daemon_set.node in reachable:
            by_set[pod.of_daemon_set.name].append(pod.of_daemon_set)
    rolling = {name for name, own in by_set.items() if len({pod.revision for pod in own}) > 1}
    if rolling:
        rolling -= _updated_by_hand(api)
    # Only a node's own kubelet can finish deleting a pod.
    return {
        pod.node: f"the DaemonSet {name} is being updated"
        for name, own in by_set.items()
        for pod in own
        if pod.leaving or name in rolling
    }


def _may_wake(machine: Machine) -> bool:
    ours = machine.mark is not None and machine.mark.state != State.FAILURE
    return ours and not (machine.drained or machine.excluded or machine.quarantined)


def _updated_by_hand(api: Api) -> set[str]:
    """Return the DaemonSets that never roll, and so may have pods of two revisions for good."""
    try:
        return {
            "{namespace}/{name}".format(**item["metadata"])
            for item in api.items("daemonsets", "apis/apps/v1")
            if item["spec"].get("updateStrategy", {}).get("type") == "OnDelete"
        }
    except ApiError:
        return set()
