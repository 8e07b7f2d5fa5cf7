"""Tells our own failed boots from nodes that someone else has taken out of service.

Slurm keeps one reason for each node, and replaces it when the node boots or fails to. A node that
an administrator marked while it was off then looks like one that only failed to boot for us. So
the journal remembers which of our sleeping nodes bore another's mark, until they are in service
again. Where the cluster itself records our part (`Node.marked`), none of this is needed.
"""

from collections.abc import Collection, Sequence

from wattback.live.adapter import Node, Service
from wattback.live.journal import Holdings

_IN_SERVICE = {Service.FREE, Service.EXCLUDED, Service.QUARANTINED}


def newly_taken(nodes: Sequence[Node], holdings: Holdings, watched: bool) -> list[str]:
    """Return our sleeping nodes that are now someone else's.

    `watched` says that the last observation was recent. If it was not, a node that is down after a
    boot may have served and crashed since, so it is not ours to put back in service.
    """

    def is_theirs(node: Node) -> bool:
        if node.service == Service.DRAINED:
            # Our own quarantine looks like this from the power-down until we set it again.
            return not (node.unfinished and node.name in holdings.parked)
        return node.service == Service.DOWN and not (node.unfinished and watched)

    ours = holdings.asleep.keys() - holdings.taken.keys()
    return [
        node.name for node in nodes if node.name in ours and not node.marked and is_theirs(node)
    ]


def given_back(nodes: Sequence[Node], holdings: Holdings) -> list[str]:
    """Return the taken nodes that are in service again."""
    return [n.name for n in nodes if n.name in holdings.taken and n.service in _IN_SERVICE]


def left_down(nodes: Sequence[Node], taken: Collection[str]) -> list[Node]:
    """Return the nodes, with the taken ones that are down shown as not ours to resume."""
    return [
        node._replace(service=Service.DOWN, unfinished=False)
        if node.name in taken and node.service in {Service.DOWN, Service.BOOT_FAILED}
        else node
        for node in nodes
    ]
