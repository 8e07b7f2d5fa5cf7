"""Chooses how many spare nodes are worth their watts, and which nodes to switch for that.

For each band of spare nodes and each horizon, the forest predicts three things for one node: the
chance P that it is needed, the share I of the horizon for which it idles first, and the jobs J
that would otherwise wait for its boot. In joules, at the best horizon:

    keeping it on is worth   λ·J·boot + P·cycle - W·I·horizon
    waking it is worth       0.7·λ·J'·boot - (1 - P)·cycle - W·I·horizon

λ is the price of waiting in J/s, `boot` the seconds of a boot, `cycle` the joules of a stop and a
boot, and W the watts that being off saves. J' leaves out the jobs of the first horizon, which come
too soon for a boot to help. That takes a boot to last from about 2 to 8 minutes.

The horizons and the 0.7 are judgements, made on the public logs of Mason, Kestrel, ThetaGPU and
RICC.
"""

from typing import Any, NamedTuple

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.jit import inlined, inner, jit
from wattback.levers.power.features import BANDS, FREE
from wattback.levers.power.forest import predict
from wattback.simulation.kernel.records import OFF, ON, STARTING

HORIZONS_S = np.array([120.0, 480.0, 1_800.0, 5_400.0])
# The forest's outputs are P, I and J for the first horizon, then for the second, and so on.
NEEDED, IDLE_SHARE, DELAYED_JOBS = range(3)
PER_HORIZON = 3
OUTPUTS = PER_HORIZON * len(HORIZONS_S)
_WAKING_DISCOUNT = 0.7  # so that a node does not come and go on a small change


class Model(NamedTuple):
    """The forest and the site's hardware, which stay the same from step to step."""

    roots: Ints
    trees: Floats  # whose features are columns of `features.FEATURES`
    leaves: Floats
    kind: Ints  # of each node
    by_efficiency: Ints  # the nodes, those with the least watts a CPU first
    saved_w: Floats  # by kind: what being off saves against idling
    cycle_j: Floats  # by kind: the cost of a stop and a boot
    boot_s: Floats  # by kind


class Nodes(NamedTuple):
    """The nodes at one step. All but the last field are the View's."""

    now_s: float
    power: Ints
    since_s: Floats
    usable: Flags
    held: Floats
    stops_today: Ints


class Terms(NamedTuple):
    """The prices and the limits at one step."""

    wait_j: float  # λ
    energy_weight: float  # the price of energy in this hour, against its mean
    min_on_s: float
    min_off_s: float
    max_stops_a_day: int


def choose(model: Model, features: Records, nodes: Nodes, terms: Terms) -> tuple[Ints, Ints] | None:
    """Return the nodes to wake and the nodes to stop, or None if there are none of either.

    The most efficient nodes are woken first, and the least efficient are stopped first. Each stop
    is added to `nodes.stops_today`.
    """
    chosen = np.empty((2, len(nodes.held)), np.int64)
    # Numba takes plain tuples from Python much sooner than named ones.
    woken, stopped = _choose(tuple(model), features, tuple(nodes), tuple(terms), chosen)
    return (chosen[0, :woken], chosen[1, :stopped]) if woken or stopped else None


@jit
def _choose(
    model_fields: tuple[Any, ...],
    features: Records,
    nodes_fields: tuple[Any, ...],
    terms_fields: tuple[Any, ...],
    chosen: Ints,
) -> tuple[int, int]:
    """Put the nodes to wake and to stop in the two rows of `chosen`, and return their counts."""
    model, nodes, terms = Model(*model_fields), Nodes(*nodes_fields), Terms(*terms_fields)
    wake, sleep = chosen[0], chosen[1]
    order, power = model.by_efficiency, nodes.power
    spares = np.zeros(len(features), np.int64)
    for node in range(len(order)):
        is_up = (power[node] == ON) | (power[node] == STARTING)
        spares[model.kind[node]] += nodes.usable[node] & (nodes.held[node] == 0) & is_up
    positions, predicted = np.empty_like(model.roots), np.empty(OUTPUTS)
    woken = stopped = 0
    for kind in range(len(features)):
        spare = spares[kind]
        wanted = _best_count(model, features, kind, spare, terms, positions, predicted)
        for i in range(len(order)):
            if spare == wanted:
                break
            node = order[i] if spare < wanted else order[len(order) - 1 - i]
            if model.kind[node] != kind or not nodes.usable[node] or nodes.held[node] > 0:
                continue
            unchanged_s = nodes.now_s - nodes.since_s[node]
            if spare < wanted:
                if power[node] == OFF and unchanged_s >= terms.min_off_s:
                    wake[woken] = node
                    woken, spare = woken + 1, spare + 1
            elif (
                power[node] == ON
                and unchanged_s >= terms.min_on_s
                and nodes.stops_today[node] < terms.max_stops_a_day
            ):
                sleep[stopped] = node
                nodes.stops_today[node] += 1
                stopped, spare = stopped + 1, spare - 1
    return woken, stopped


@inlined
def _best_count(
    model: Model,
    features: Records,
    kind: int,
    spare: int,
    terms: Terms,
    positions: Ints,
    predicted: Floats,
) -> int:
    """Return the number of spare nodes that is worth most, given that `spare` are on now."""
    saved_w = model.saved_w[kind] * terms.energy_weight
    if saved_w <= 0:
        return spare  # nothing is gained by switching
    cycle_j, delay_j = model.cycle_j[kind] * terms.energy_weight, terms.wait_j * model.boot_s[kind]
    free = int(features[kind, 0, FREE])
    best, best_j, count, total_j = 0, 0.0, 0, 0.0
    for band in range(len(BANDS)):
        if count >= free:
            break
        predict(model.roots, model.trees, model.leaves, features[kind, band], positions, predicted)
        keep_j, wake_j = _worth_j(predicted, delay_j, cycle_j, saved_w)
        top = min(BANDS[band], free)
        # Up to `spare`, the band's nodes need only be kept on. Those above must be woken.
        for level, each_j in ((min(top, max(count, spare)), keep_j), (top, wake_j)):
            total_j += (level - count) * each_j
            if total_j > best_j:
                best, best_j = level, total_j
            count = level
    return best


@inner
def _worth_j(
    predicted: Floats, delay_j: float, cycle_j: float, saved_w: float
) -> tuple[float, float]:
    """Return what keeping and waking a spare node are worth, by the formulas at the top."""
    keep_j = wake_j = -np.inf
    for horizon in range(len(HORIZONS_S)):
        first = PER_HORIZON * horizon
        needed, jobs = predicted[first + NEEDED], predicted[first + DELAYED_JOBS]
        idle_j = saved_w * predicted[first + IDLE_SHARE] * HORIZONS_S[horizon]
        keep_j = max(keep_j, delay_j * jobs + needed * cycle_j - idle_j)
        if horizon > 0:
            spared_j = _WAKING_DISCOUNT * delay_j * (jobs - predicted[DELAYED_JOBS])
            wake_j = max(wake_j, spared_j - (1 - needed) * cycle_j - idle_j)
    return keep_j, wake_j
