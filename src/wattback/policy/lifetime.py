"""How well a job's lifetime matches a node's. It is one term of the rule in `placement`."""

import math

from wattback.core.jit import jit

# These were chosen by trial, on the first 60% of the Azure 2017 trace.
_ALIKE_S = 1500.0  # times that differ by much less than this count as alike
_KEEPS_ROOM_AWAKE = 1.5
_LEAVES_EARLY = 0.2
_ROOM_LEFT = 0.5


@jit
def lifetime_cost(job_left_s: float, node_left_s: float, held: float, share: float) -> float:
    """Return the cost, lower being better, of putting a job on a busy node that has room for it.

    The job should run for `job_left_s` more, and takes `share` of the node. The node's jobs should
    be gone in `node_left_s`, and hold `held` of it. With

        r = ln((job_left_s + 1500) / (node_left_s + 1500))  and  room = 1 - held - share,

    the cost is r·(1 + 1.5·room) + 0.5·room if the job outlasts the others, and so keeps the node
    on. Otherwise it is 0.2·|r| + 0.5·room, since the job takes room that a longer one could use.
    It is finite, not negative, and has no unit: it only ranks nodes for one job.
    """
    ratio = math.log((job_left_s + _ALIKE_S) / (node_left_s + _ALIKE_S))
    room = max(1 - held - share, 0.0)
    mismatch = ratio * (1 + _KEEPS_ROOM_AWAKE * room if ratio > 0 else -_LEAVES_EARLY)
    return mismatch + _ROOM_LEFT * room
