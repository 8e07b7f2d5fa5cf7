"""Which nodes suit a pod: by when their pods should end, their risk of failing, and their watts."""

from collections.abc import Sequence

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.core.jit import jit
from wattback.live.kubernetes.mirror import END, HELD, PODS, ROOM, WATTS, WEIGHT, Mirror
from wattback.live.kubernetes.model import Pod
from wattback.policy.lifetime import lifetime_cost

BEST = 10
# At the weight in deploy/kubernetes/scheduler.yaml, this lead outweighs the scheduler's packing,
# and gives way to a pod's wish to be spread or to be on certain nodes.
RUNNER_UP = 6
_EMPTY = 2.0  # a node that could have been switched off
_WEIGHT_STEP = 0.1  # for each eighth of its pool that the policies' order puts before it
_ALIKE = 0.02


def scores(mirror: Mirror, pod: Pod, names: Sequence[str]) -> Ints:
    """From 0 to BEST for each of these nodes. One that we do not know has 0."""
    with mirror.lock:
        now_s, get = mirror.clock(), mirror.rows.get
        rows = np.array([get(name, -1) for name in names], np.int64)
        left_s = mirror.left_of(pod, now_s)
        table = mirror.table[rows]
    known = rows >= 0
    if not known.any():
        return np.zeros(len(names), np.int64)
    cost = _costs(table, np.array(pod.size), left_s, now_s)
    if not np.isnan(watts := table[:, WATTS])[known].any():
        cost += watts
    cost -= cost[known].min()
    rest = np.rint(RUNNER_UP * (1 - cost / max(_ALIKE, cost[known].max())))
    result: Ints = np.where(known, np.where(cost < _ALIKE, BEST, rest), 0).astype(np.int64)
    return result


@jit
def _costs(table: Floats, size: Floats, left_s: float, now_s: float) -> Floats:
    cost = np.empty(len(table))
    for n in range(len(table)):
        held = share = 0.0
        for resource in range(3):
            room = table[n, ROOM + resource]
            if room > 0:
                held = max(held, table[n, HELD + resource] / room)
                share = max(share, size[resource] / room)
        empty = table[n, PODS] == 0
        node_left_s = 0.0 if empty else max(0.0, table[n, END] - now_s)
        cost[n] = lifetime_cost(left_s, node_left_s, held, share) + _EMPTY * empty
        cost[n] += _WEIGHT_STEP * table[n, WEIGHT]
    return cost
