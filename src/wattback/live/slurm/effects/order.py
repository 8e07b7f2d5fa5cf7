"""Orders nodes by their Weight: Slurm gives a job the lightest nodes that suit it."""

from wattback.live.adapter import Action
from wattback.live.slurm.client import Client


def set_weight(client: Client, action: Action) -> dict[str, str]:
    """Set the nodes' weight, ours or the site's own. That is safe whatever their state."""
    client.update(action.nodes, f"Weight={action.weight}")
    return {}
