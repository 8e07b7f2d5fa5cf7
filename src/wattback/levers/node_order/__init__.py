"""Sends jobs first to the nodes on which they should take least energy."""

from collections.abc import Mapping

from pydantic import Field

from wattback.levers import Candidate, Candidates, Lever, Options, Reason, Search
from wattback.policy.protocol import AnyPolicy, switches_power


class NodeOrderOptions(Options):
    """Whether to order the nodes."""

    node_order: bool = Field(
        False,
        description="Send each job to the nodes that need least energy for it, failures included.",
    )


class NodeOrderLever(Lever):
    """It is tried before power control and after it: idle watts matter once nodes can be off."""

    kind = "node_order"
    title = "Using efficient nodes first"
    options = NodeOrderOptions
    search_order = (30, 50)

    def policies(self, options: NodeOrderOptions, others: tuple[AnyPolicy, ...]) -> list[AnyPolicy]:
        from wattback.levers.node_order.policy import NodeOrder

        return [NodeOrder(sleep=any(map(switches_power, others)))] if options.node_order else []

    def candidates(self, search: Search, plan: Candidates) -> list[Candidate] | Reason:
        from wattback.levers.node_order.search import candidates

        return candidates(search, plan)

    def saved_policies(self) -> Mapping[str, type]:
        from wattback.levers.node_order.policy import NodeOrder

        return {"node_order": NodeOrder}


LEVER = NodeOrderLever()
