"""The cost of a place for a job, given when it and the node's other jobs should end."""

import math

from wattback.core.jit import jit

# Times that differ by less than this count as alike.
_ALIKE_S = 1500.0
# Chosen on the first 60% of the Azure 2017 trace.
_KEEPS_ROOM_AWAKE = 1.5
_LEAVES_EARLY = 0.2
_ROOM_LEFT = 0.5


@jit
def lifetime_cost(job_left_s: float, node_left_s: float, held: float, share: float) -> float:
    """The cost, lower being better, of putting a job on a busy node that has room for it.

    The job should run `job_left_s` more and takes `share` of the node. The node's jobs should be
    gone in `node_left_s` and hold `held` of it. A job that outlasts them keeps the node awake; one
    that leaves long before them takes room that a longer job could use; a fuller node is better.
    The cost is finite and not negative. It has no unit: it ranks nodes for one job.
    """
    ratio = math.log((job_left_s + _ALIKE_S) / (node_left_s + _ALIKE_S))
    room = max(1 - held - share, 0.0)
    mismatch = ratio * (1 + _KEEPS_ROOM_AWAKE * room if ratio > 0 else -_LEAVES_EARLY)
    return mismatch + _ROOM_LEFT * room
