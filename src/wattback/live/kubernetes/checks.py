"""The findings of `--check`: this account's rights, and what will keep nodes on."""

from collections import Counter
from collections.abc import Iterator, Sequence

from wattback.live.adapter import Finding
from wattback.live.kubernetes import marks, queues
from wattback.live.kubernetes.marks import Mark, State
from wattback.live.kubernetes.model import NO_DISRUPTION_LABEL, Machine, Pod
from wattback.policy.limits import max_not_ready
from wattback.readers.kubernetes.api import Api, ApiError

_RIGHTS = (
    *((verb, resource) for resource in ("pods", "nodes") for verb in ("list", "watch")),
    *(("get", "nodes"), ("patch", "nodes")),
)
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_APPLY = (
    "Apply this release's deploy/kubernetes/rbac.yaml, and use its account. "
    "pip puts that file under share/wattback in the environment."
)
_REFUSED = (403, 422)


def of_rights(api: Api) -> Finding:
    """Return whether this account may watch and patch nodes. Raises `ApiError`."""
    if lacking := [f"{verb} {what}" for verb, what in _RIGHTS if not _may(api, verb, what)]:
        return Finding(f"This account may not {', '.join(lacking)}.", _APPLY, blocking=True)
    return Finding(f"This account may watch and patch the nodes of {api.server}.")


def of_cluster(api: Api, machines: Sequence[Machine], pods: Sequence[Pod]) -> Iterator[Finding]:
    """Yield findings on what will keep nodes on. Raises `ApiError`."""
    if machines and (refusal := _refusal_of_taint(api, machines[0].name)):
        yield Finding(f"This account may not taint a node: {refusal}.", _APPLY, blocking=True)
    yield _of_zones(machines)
    yield from _of_controllers(api)
    yield from _of_pods(pods, machines)


def _may(api: Api, verb: str, resource: str, group: str = "") -> bool:
    review = {"spec": {"resourceAttributes": {"verb": verb, "resource": resource, "group": group}}}
    return bool(api.call("POST", _REVIEWS, review).get("status", {}).get("allowed"))


def _refusal_of_taint(api: Api, name: str) -> str:
    """Return why an admission policy would refuse our taint, if a dry run shows that it would."""
    path = f"/api/v1/nodes/{name}"
    try:
        patch = marks.patch(api.call("GET", path), Mark(State.EMPTYING, 0))
        api.call("PATCH", path, patch, dryRun="All")
    except ApiError as error:
        if error.status in _REFUSED:
            return str(error)
    return ""


def _of_zones(machines: Sequence[Machine]) -> Finding:
    sizes = Counter(machine.zone for machine in machines if machine.zone is not None)
    if all(machine.excluded or machine.zone is None for machine in machines):
        return Finding("No node that may be switched off counts toward its zone's health.")
    limit = sum(map(max_not_ready, sizes.values()))
    return Finding(
        f"At most {limit:,} of {sizes.total():,} nodes will be off, because Kubernetes stops "
        "replacing a failed node's pods once 55% of its zone is NotReady. Nodes with the label "
        f"{NO_DISRUPTION_LABEL} do not count."
    )


def _of_controllers(api: Api) -> Iterator[Finding]:
    if _may(api, "list", "daemonsets", "apps"):
        yield Finding("A DaemonSet's nodes are woken for its rollout, which would stall otherwise.")
    else:
        yield Finding(
            "This account may not list DaemonSets, so one that is updated OnDelete keeps its nodes "
            "on until all its pods are new.",
            _APPLY,
        )
    for queue, _ in queues.installed(api):
        cause = f"{queue.product} admits jobs only to nodes that are on"
        if _may(api, "list", queue.resource, queue.group):
            yield Finding(f"{cause}, so a job in its queue wakes every node that it may need.")
        else:
            text = f"{cause}, and this account may not list its {queue.resource}."
            yield Finding(text, _APPLY, blocking=True)


def _of_pods(pods: Sequence[Pod], machines: Sequence[Machine]) -> Iterator[Finding]:
    ours = {machine.name for machine in machines if not machine.excluded}
    work = [pod for pod in pods if pod.node in ours and not (pod.daemon or pod.ended)]
    if static := sorted({pod.owner for pod in work if pod.kind == "Node"}):
        yield Finding(f"These static pods keep their nodes on: {', '.join(static[:10])}.")
    if stores := sorted({pod.owner for pod in work if pod.kind == "DaemonSet"}):
        yield Finding(f"These DaemonSets keep their nodes on: {', '.join(stores[:10])}.")
    if any("cluster-autoscaler" in pod.owner and not pod.ended for pod in pods):
        yield Finding(
            "cluster-autoscaler runs here. It stops scaling once 45% of all nodes are NotReady, "
            "and may delete those of its own groups.",
            "Raise its --max-total-unready-percentage, and label its nodes wattback/exclude.",
        )
