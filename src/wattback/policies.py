"""What you need to write a policy, and the built-in ones. See docs/policies.md."""

from wattback.levers.node_order.policy import NodeOrder
from wattback.levers.power.timer import IdleTimer
from wattback.levers.quarantine.policy import Quarantine
from wattback.policy.plan import Hold, Plan
from wattback.policy.protocol import Policy
from wattback.policy.rules import Rules, Submissions
from wattback.policy.view import Power, Site, View

__all__ = [
    "Hold",
    "IdleTimer",
    "NodeOrder",
    "Plan",
    "Policy",
    "Power",
    "Quarantine",
    "Rules",
    "Site",
    "Submissions",
    "View",
]
