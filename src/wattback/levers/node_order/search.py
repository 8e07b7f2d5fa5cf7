"""The order of nodes to advise."""

import numpy as np

from wattback.history.schema import OUTAGE_KINDS
from wattback.levers.candidates import (
    NO_NAMES,
    Candidate,
    Candidates,
    Reason,
    Search,
    policies_of,
)
from wattback.levers.node_order.instructions import instructions
from wattback.levers.node_order.policy import NodeOrder
from wattback.policy.protocol import switches_power

NODES_ALIKE = Reason("nodes of a kind have the same watts, and none failed")


def candidates(search: Search, plan: Candidates) -> list[Candidate] | Reason:
    """Return an order of nodes, if those of a kind differ in their watts or their failures."""
    workload, site = search.workload, search.workload.site
    if not workload.named:
        return NO_NAMES
    curves = np.unique(np.column_stack([site.kind, site.idle_w, site.full_w]), axis=0)
    failed = (workload.outages.kind == OUTAGE_KINDS.index("failure")).any()
    if (
        len(curves) == len(np.unique(site.kind))
        and not failed
        and not len(workload.inferred_failures)
    ):
        return NODES_ALIKE
    policy = NodeOrder(sleep=any(map(switches_power, policies_of(plan))))
    how = instructions(search.scheduler)
    return [Candidate("node_order", (policy,), how, live=policy)]
