"""The settings that advice prints for Kubernetes."""

EXTENDER_PORT = 18888
# The part of deploy/kubernetes/scheduler.yaml that asks wattback, for those with no checkout.
EXTENDER = (
    "# Add this to kube-scheduler's --config file, and run wattback on the same host:",
    "extenders:",
    f"  - urlPrefix: http://127.0.0.1:{EXTENDER_PORT}",
    "    prioritizeVerb: prioritize",
    "    weight: 3",
    "    nodeCacheCapable: true",
    "    ignorable: true",
    "    httpTimeout: 200ms",
)
RIGHTS = (
    "# Its account must be able to list and watch pods and nodes, and to get and patch nodes.",
    "# It must also list DaemonSets, and Kueue's Workloads or Volcano's PodGroups if in use.",
)


def backoff_limit(limit: int, count_evictions: bool) -> tuple[str, ...]:
    """Return the part of a Job that lets it replace `limit` failed pods, and no more.

    With `restartPolicy: OnFailure`, Kubernetes would count container restarts, and stop one sooner.
    """
    lines = [
        "# In each Job. The failures of all its pods count together, and end the whole Job,",
        "# so give an Indexed Job backoffLimitPerIndex instead. A Deployment has no such limit.",
        "spec:",
        f"  backoffLimit: {limit}",
    ]
    if not count_evictions:
        lines += [
            "  podFailurePolicy:",
            "    rules:",
            "      - action: Ignore",
            "        onPodConditions: [{type: DisruptionTarget}]",
        ]
    return (*lines, "  template:", "    spec:", "      restartPolicy: Never")
