"""Which nodes must be on for Kueue or Volcano to admit the jobs in their queues.

Both count only nodes that are Ready, and make no pod for a job until they have admitted it. So
there is no unschedulable pod to wake a node for.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wattback.live.kubernetes import demand, model
from wattback.live.kubernetes.model import Machine
from wattback.readers.kubernetes import objects
from wattback.readers.kubernetes.api import Api, ApiError
from wattback.readers.kubernetes.objects import Object

_FORBIDDEN = 403
_ENQUEUE_S = 20  # every PodGroup is Pending until Volcano's next pass


class Queue(NamedTuple):
    """A product that queues jobs, where its API lists them, and which nodes one may need."""

    product: str
    group: str
    resource: str
    nodes_for: Callable[[Object, Sequence[Machine], float], Iterator[Machine]]


def _nodes_for_workload(item: Object, machines: Sequence[Machine], _: float) -> Iterator[Machine]:
    """Yield the nodes that fit a pod of a Workload, if it waits for anything but quota."""
    conditions = objects.conditions(item)
    reserved = conditions.get("QuotaReserved", {})
    finished = conditions.get("Finished", {}).get("status") == "True"
    if reserved.get("status") != "False" or finished or item["spec"].get("active") is False:
        return
    message = reserved.get("message", "").lower()
    if "topolog" not in message and (
        "quota" in message or reserved.get("reason") == "Inadmissible"
    ):
        return
    for pod_set in item["spec"]["podSets"]:
        template = pod_set["template"]
        # Its ResourceFlavor may add tolerations.
        wants = model.wants_of(template["spec"])._replace(tolerations=[{"operator": "Exists"}])
        size = model.size_of_pod(template)
        for machine in machines:
            large_enough = all(a >= b for a, b in zip(machine.room, size, strict=True))
            if large_enough and demand.admits(machine, wants):
                yield machine


def _nodes_for_group(item: Object, machines: Sequence[Machine], now_s: float) -> Iterator[Machine]:
    """Yield the nodes for a PodGroup that is not yet enqueued. It tells only its total needs."""
    created_s = objects.seconds(item["metadata"].get("creationTimestamp")) or 0
    phase = (item.get("status") or {}).get("phase", "Pending")
    if phase != "Pending" or now_s - created_s < _ENQUEUE_S:
        return
    asked = model.devices_in(item["spec"].get("minResources") or {})
    having = [machine for machine in machines if asked.keys() & machine.devices.keys()]
    yield from having or machines


_QUEUES = (
    Queue("Kueue", "kueue.x-k8s.io", "workloads", _nodes_for_workload),
    Queue("Volcano", "scheduling.volcano.sh", "podgroups", _nodes_for_group),
)


def installed(api: Api) -> list[tuple[Queue, str]]:
    """Return the queues that the cluster has, each with the root of its API. Raises `ApiError`."""
    roots = {
        group["name"]: f"apis/{group['preferredVersion']['groupVersion']}"
        for group in api.call("GET", "/apis").get("groups") or ()
    }
    return [(queue, roots[queue.group]) for queue in _QUEUES if queue.group in roots]


def wanted(api: Api, machines: Sequence[Machine], now_s: float) -> dict[str, str]:
    """Return the nodes that queued jobs may need, each with the reason. Raises `ApiError`."""
    reasons: dict[str, str] = {}
    every_node = [machine.name for machine in machines]
    for queue, root in installed(api):
        rest, reason = list(machines), f"a job waits in {queue.product}'s queue"
        try:
            for item in api.items(queue.resource, root):
                if found := {machine.name for machine in queue.nodes_for(item, rest, now_s)}:
                    reasons |= dict.fromkeys(found, reason)
                    rest = [machine for machine in rest if machine.name not in found]
        except objects.MALFORMED:
            return dict.fromkeys(every_node, f"{queue.product}'s queue is not understood")
        except ApiError as error:
            if error.status != _FORBIDDEN:
                raise
            return dict.fromkeys(every_node, f"this account may not read {queue.product}'s queue")
    return reasons
