"""When a simulated node fails and comes back, as compiled code.

Each node has its own stream of random numbers, so every mode and remedy meets the same failures.
"""

from typing import Any

import numpy as np

from wattback.core.jit import inner
from wattback.core.random_numbers import SPLITMIX_STEP, splitmix64


@inner
def _exponential(node: Any) -> Any:
    """Return the next number of the node's stream, exponential with a mean of 1."""
    node["random"] += SPLITMIX_STEP
    return -np.log(((splitmix64(node["random"]) >> np.uint64(11)) + 0.5) / 2.0**53)


@inner
def begin_run(node: Any, sources: Any, spells: Any, phase_s: float) -> None:
    """Set the time of a node's first failure in a run.

    Under a trace, `phase_s` is how far into its life the replayed node is. Under a law, it is that
    time itself.
    """
    node["change_s"] = phase_s
    if len(sources):
        source = sources[node["source"]]
        low, high = source["first"], source["stop"]
        while low < high:
            middle = (low + high) // 2
            if spells[middle]["end_s"] <= phase_s:
                low = middle + 1
            else:
                high = middle
        node["spell"], node["lap_s"] = low, -phase_s
        node["change_s"] = max(0.0, _next_failure_s(node, source, spells))


@inner
def _next_failure_s(node: Any, source: Any, spells: Any) -> Any:
    """Return when the replayed node next fails. After its last outage, its life begins again."""
    if source["first"] == source["stop"]:
        return np.inf
    if node["spell"] == source["stop"]:
        node["spell"] = source["first"]
        node["lap_s"] += source["life_s"]
    return node["lap_s"] + spells[node["spell"]]["start_s"]


@inner
def change_state(node: Any, sources: Any, spells: Any, rules: Any) -> None:
    """Take a node down or bring it up, and set the time of its next change."""
    now = node["change_s"]
    if not len(sources):
        draw = _exponential(node)
        wait_s = rules["repair_s"] * draw
        if not node["up"]:
            wait_s = rules["scale_s"] * draw ** (1 / rules["shape"])
        node["change_s"] = now + wait_s
    elif node["up"]:
        node["change_s"] = max(now, node["lap_s"] + spells[node["spell"]]["end_s"])
        node["spell"] += 1
    else:
        node["change_s"] = max(now, _next_failure_s(node, sources[node["source"]], spells))
    node["up"] = 1 - node["up"]
