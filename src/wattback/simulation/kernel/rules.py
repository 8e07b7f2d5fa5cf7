"""Looks up the rules that apply to a job."""

from wattback.core.jit import inlined
from wattback.simulation.kernel import records as k
from wattback.simulation.kernel.records import Sim


@inlined
def rule_row(sim: Sim, j: int) -> int:
    """Return the row of `sim.rules` for a task."""
    return j if len(sim.rules) > 1 else 0


@inlined
def by_lifetime(sim: Sim, j: int) -> bool:
    """Return whether a task is placed by its predicted lifetime at this moment."""
    return bool(
        sim.state[0].places_by_rule and sim.rules[rule_row(sim, j)].placement == k.BY_LIFETIME
    )
