"""When a simulated node fails and comes back. Each has its own stream of random numbers, so every
mode and protection meets the same failures."""

from typing import Any

import numpy as np

from wattback.core.jit import inner
from wattback.core.random_numbers import SPLITMIX_STEP, splitmix64


@inner
def _exponential(node: Any) -> Any:
    node["random"] += SPLITMIX_STEP
    return -np.log(((splitmix64(node["random"]) >> np.uint64(11)) + 0.5) / 2.0**53)


@inner
def enter(node: Any, sources: Any, spells: Any, phase_s: float) -> None:
    """Begin a run. `phase_s` is how far into its life a trace's node is, or else its time up."""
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
        node["change_s"] = max(0.0, _replayed_s(node, source, spells))


@inner
def _replayed_s(node: Any, source: Any, spells: Any) -> Any:
    if source["first"] == source["stop"]:
        return np.inf
    if node["spell"] == source["stop"]:
        node["spell"] = source["first"]
        node["lap_s"] += source["life_s"]
    return node["lap_s"] + spells[node["spell"]]["start_s"]


@inner
def turn(node: Any, sources: Any, spells: Any, rules: Any) -> None:
    """Take a node down or bring it up, and find its next change."""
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
        node["change_s"] = max(now, _replayed_s(node, sources[node["source"]], spells))
    node["up"] = 1 - node["up"]
