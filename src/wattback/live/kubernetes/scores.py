"""Scores nodes for a pod: by the rule of policy.placement, and by the policies' order of nodes."""

import math
from collections.abc import Sequence

import numpy as np

from wattback.core.arrays import Floats, Ints, Record, Records
from wattback.core.jit import jit
from wattback.live.kubernetes import records as columns
from wattback.live.kubernetes.lifetimes import NODE
from wattback.live.kubernetes.mirror import Mirror
from wattback.live.kubernetes.model import Pod
from wattback.policy import placement

BEST = 10
# At the weight in deploy/kubernetes/scheduler.yaml, this lead outweighs the scheduler's packing,
# and gives way to a pod's wish to be spread or to be on certain nodes.
RUNNER_UP = 6
# The rule makes one choice, but the scheduler wants every node ranked. So each gets a penalty,
# which is 0 for that choice. These sizes are judgements.
_MAX_IN_POOL = 1.0  # the most that a node gets for costing more than the best of its pool
_OTHER_POOL = 0.3
_WRONG_STATE = 2.0  # for being empty where the rule wants a busy node, or the reverse
_WEIGHT_STEP = 0.1  # for each eighth of its kind that the policies' order puts before it
_TIE = 0.002  # nodes this close to the best are left for the scheduler to choose among


def scores(mirror: Mirror, pod: Pod, names: Sequence[str]) -> Ints:
    """Return a score from 0 to BEST for each of these nodes. One that is not known has 0."""
    with mirror.lock:
        now_s, get, lifetimes = mirror.clock(), mirror.rows.get, mirror.lifetimes
        rows = np.array([get(name, -1) for name in names], np.int64)
        known = rows >= 0
        rows, (unit, types), chooser = rows[known], mirror.node_types(), lifetimes.chooser[0]
        chooser["now_s"] = now_s
        job = lifetimes.job_of(pod, unit, now_s)
        penalty = _penalties(chooser, job, lifetimes.model, mirror.table, types, unit, rows)
        pods, weight, log_watts = (
            mirror.table[rows, column]
            for column in (columns.PODS, columns.WEIGHT, columns.LOG_WATTS)
        )
    result = np.zeros(len(names), np.int64)
    if not len(rows):
        return result
    penalty += _WEIGHT_STEP * weight
    # The rule does not choose among empty nodes, so the frugal ones come first.
    empty = pods == 0
    if empty.any() and not np.isnan(log_watts[empty]).any():
        penalty[empty] += log_watts[empty] - log_watts[empty].min()
    penalty -= penalty.min()
    others = np.rint(RUNNER_UP * (1 - penalty / max(_TIE, penalty.max())))
    result[known] = np.where(penalty < _TIE, BEST, others)
    return result


@jit
def _penalties(
    chooser: Record,
    job: Record,
    model: Floats,
    table: Floats,
    types: Records,
    unit: Floats,
    rows: Ints,
) -> Floats:
    """Return how far each of these rows of a mirror's table is from the rule's choice."""
    busy_nodes = 0
    for d in range(3):
        chooser.demand[d] = 0.0
    for n in range(len(table)):
        busy_nodes += table[n, columns.PODS] > 0
        for d in range(3):
            chooser.demand[d] += table[n, columns.HELD + d] / unit[d]
    placement.predict(job, model, chooser.now_s)
    placement.begin_choice(chooser)

    nodes, cost = np.empty(len(rows), NODE), np.empty(len(rows))
    for i in range(len(rows)):
        n, node = rows[i], nodes[i]
        if table[n, columns.PODS]:
            for d in range(3):
                node.room[d] = types[n].room[d] - table[n, columns.HELD + d] / unit[d]
                node.per_unit[d] = types[n].per_unit[d]
            node.empty_s, node.group = table[n, columns.EMPTY_S], int(table[n, columns.GROUP])
            node.empty_chance = table[n, columns.EMPTY_CHANCE]
            placement.compare(chooser, job, node, types[n], i)
            cost[i] = placement.cost_on(chooser, job, node, types[n], math.inf)[0]
    best, prefers_empty = placement.best_node(chooser, job, model, busy_nodes)

    penalty = np.empty(len(rows))
    for i in range(len(rows)):
        if not table[rows[i], columns.PODS]:
            penalty[i] = 0.0 if prefers_empty else _WRONG_STATE
            continue
        anchored = placement.is_anchored(nodes[i])
        least = chooser.anchored_cost if anchored else chooser.draining_cost
        penalty[i] = min(cost[i] - least, _MAX_IN_POOL)
        if anchored != (best == chooser.anchored):
            penalty[i] += _OTHER_POOL
        if prefers_empty:
            penalty[i] += _WRONG_STATE
    return penalty
