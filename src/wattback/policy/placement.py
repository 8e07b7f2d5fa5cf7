"""The rule that places a job by its predicted lifetime, so that nodes empty sooner.

`place`'s default, a replay with `Placement.BY_LIFETIME` and the Kubernetes extender all call it.

A few long jobs are enough to keep every node on, so the rule keeps two pools of busy nodes. A node
is *anchored* if something on it should outlast the horizon, and otherwise *draining*. A job that
may be long goes to an anchored node, where it costs nothing. A large group of jobs that are
probably short goes to the draining pool, even if that opens a node, but only while room on anchored
nodes is scarce. So the nodes that a peak opens are those that can sleep after it.

For each job, a caller calls `predict` and `begin_choice`, then `compare` for each busy node with
room, and last `best_node`. Its records need only have the fields listed here, among any others.
Sizes are CPUs, memory and GPUs, each as a share of the largest node's: `node_types` has the units.
"""

import math

import numpy as np

from wattback.core.arrays import Floats, Record, Records
from wattback.core.jit import inlined, inner
from wattback.energy.curves import watts_at
from wattback.energy.kinds import Kind
from wattback.policy.lifetime import lifetime_cost
from wattback.predict.runtimes import outlasts, remaining_s

CURVE_STEPS = 20
MAX_COMPARED = 128  # nodes for one job in a simulation, so that a large fleet is no slower
ROUNDING = 1e-10  # a node has this much extra room, so that ten sizes of 0.1 fit into 1

# The numbers from here to the records were chosen by trial, on the first 60% of the Azure 2017 and
# SWIM traces. They come from no paper, and were not fitted to HPC jobs.
HORIZON_S = 7 * 3600.0
_ANCHORED_BELOW = 0.57  # a node's chance of emptying within the horizon
_FRESH_S = 300.0  # a prediction stands at least this long, and times this close count as equal
# The weights of the terms of `cost_on`.
_STRANDED_WEIGHT = 0.6
_ROOM_WEIGHT = 0.14
_EMPTYING_WEIGHT_ANCHORED = 0.5
_EMPTYING_WEIGHT_DRAINING = 0.27
_SAME_GROUP_WEIGHT = 0.4
_POWER_WEIGHT = 0.07  # more saves more energy, and keeps nodes on for longer
_LIFETIME_WEIGHT = 0.06
_SCARCITY_EXPONENT = 8  # so that nearly all weight is on the resource in most demand
# For the choice of pool, in `best_node`.
_SAFE_RISK = 0.22  # the risk below which a node's worth of jobs may open a node
_UNSEEN_RISK = 0.015  # added to each job's, because running jobs are censored
_GROUP_EXPONENT = 1.3  # how fast that risk grows as the group gets smaller than a node
_SPARE_SHARE = 0.03  # of the busy nodes: the anchored room at which _SAFE_RISK has fallen by e
_GROUP_EVIDENCE = 0.2  # the share of unlike run times that being in one group must remove
_FAR_FACTOR = 6  # a job outlasts a node by far if it runs this many times as long
_EARLY_QUANTILE, _LATE_QUANTILE = 0.1, 0.95  # of a run time: it is surely between these

JOB_FIELDS = [
    ("size", "3f8"),  # on one node
    ("start_s", "f8"),  # when it was placed
    ("limit_s", "f8"),  # its time limit, or infinity
    ("min_left_s", "f8"),  # it runs at least this much longer at any age, as a service does
    ("group_share", "f8"),  # the share of one node that its whole group needs, at most 1
    ("left_s", "f8"),  # predicted: the median of its time left
    ("long_chance", "f8"),  # predicted: the chance that it outlasts the horizon
    ("stale_s", "f8"),  # when those two must be predicted again
    ("user", "i8"),  # as predict.runtimes takes it
    ("name", "i8"),  # likewise
    ("group", "i8"),  # shared by the jobs that arrive together from one user; 0 or more
]
NODE_FIELDS = [
    ("room", "3f8"),  # what is free
    ("per_unit", "3f8"),  # 1 / its capacity; 0 where it has none, or no known limit
    ("empty_s", "f8"),  # predicted: when its jobs will have ended
    ("empty_chance", "f8"),  # predicted: the chance that they end within the horizon
    ("stale_s", "f8"),  # when those two must be predicted again
    ("group", "i8"),  # of the last job that it took, or -1
]
# A node's power at even steps of its CPUs held. Its unit makes the mean slope of the fleet's
# steepest curve 1 for each unit of size.
POWER_FIELD = ("power", f"{CURVE_STEPS + 1}f8")
NODE_TYPE_FIELDS = [
    ("room", "3f8"),  # of an empty node
    ("per_unit", "3f8"),  # as a node's
    POWER_FIELD,
]
CHOOSER_FIELDS = [
    # What the caller keeps up to date.
    ("now_s", "f8"),
    ("demand", "3f8"),  # the sum of the sizes of all running jobs
    # What `count_pair` has learnt: first for jobs of different groups, then for those of one.
    ("pairs", "2f8"),  # how many pairs of jobs that arrived in turn have ended
    ("alike", "2f8"),  # how many of them ran within a factor of two of each other
    # The choice that is being made.
    ("scarcity", "3f8"),  # each resource's weight; they sum to 1
    ("spare", "f8"),  # the usable room on the anchored nodes compared so far [nodes]
    ("anchored", "i8"),  # the best anchored node so far, or -1
    ("anchored_cost", "f8"),
    ("anchored_empty_s", "f8"),
    ("draining", "i8"),  # the best draining node so far, or -1
    ("draining_cost", "f8"),
    ("draining_empty_s", "f8"),
    ("uses_groups", "?"),  # the jobs of one group have been seen to end together
]


def curve_w(kind: Kind, cpu_load: float = 1.0) -> Floats:
    """Return a node's watts at even steps of its CPUs held, at this load and with its GPUs idle."""
    held = np.linspace(0, 1, CURVE_STEPS + 1) * kind.cpus
    return watts_at(kind.watts, held / kind.cpus * cpu_load) + kind.gpus * kind.gpu_watts[0]


def node_types(capacity: Floats, curves_w: Floats) -> tuple[Floats, Records]:
    """Return the unit of each resource, and a record of NODE_TYPE_FIELDS for each row given.

    A row of `capacity` has CPUs, memory and GPUs, and is infinite where no limit is known.
    """
    limited = np.isfinite(capacity) & (capacity > 0)
    unit = np.where(limited.any(0), np.where(limited, capacity, 0).max(0), 1e100)
    types = np.zeros(len(capacity), np.dtype(NODE_TYPE_FIELDS, align=True))
    types["room"] = (capacity / unit).clip(max=1e9) + ROUNDING
    types["per_unit"] = np.where(limited, unit / np.where(limited, capacity, 1), 0)
    rise_w = np.maximum(np.ptp(curves_w, axis=1), curves_w[:, 0] / 3)  # a flat curve has no slope
    types["power"] = curves_w / (rise_w * types["per_unit"][:, 0]).max(initial=1e-9)
    return unit, types


@inner
def predict(job: Record, model: Floats, now_s: float) -> None:
    """Predict a job's lifetime. That stands for half its age or time left, so is seldom redone."""
    age_s = now_s - job.start_s
    job.left_s = _left_s(job, model, age_s, 0.5)
    job.long_chance = 1.0
    if job.min_left_s < HORIZON_S:
        job.long_chance = outlasts(model, job.user, job.name, job.limit_s, age_s, HORIZON_S)
    job.stale_s = now_s + max(_FRESH_S, min(age_s, job.left_s) / 2)


@inlined
def _left_s(job: Record, model: Floats, age_s: float, quantile: float) -> float:
    left_s = remaining_s(model, job.user, job.name, job.limit_s, age_s, quantile)
    return float(max(left_s, job.min_left_s))


@inlined
def clear_forecast(node: Record, now_s: float) -> None:
    """Give a node the forecast of one that has no jobs."""
    node.empty_s, node.empty_chance, node.stale_s = now_s, 1.0, math.inf


@inlined
def add_running_group(node: Record, job: Record, model: Floats, now_s: float) -> None:
    """Add to a node's forecast one job of a group. Its others count as ending with that one."""
    if job.stale_s <= now_s:
        predict(job, model, now_s)
    node.empty_s = max(node.empty_s, now_s + job.left_s)
    node.empty_chance *= 1 - job.long_chance
    node.stale_s = min(node.stale_s, job.stale_s)


@inlined
def add_new_job(node: Record, job: Record, now_s: float) -> None:
    """Add to a node's forecast a job that has just been put on it."""
    if node.group != job.group:
        node.empty_chance *= 1 - job.long_chance
    node.group = job.group
    node.empty_s = max(node.empty_s, now_s + job.left_s)
    node.stale_s = min(node.stale_s, job.stale_s)


def count_pair(chooser: Record, same_group: bool, run_s: float, other_run_s: float) -> None:
    """Learn from two ended jobs that arrived one after the other whether groups end together."""
    chooser["pairs"][int(same_group)] += 1
    if run_s < 2 * other_run_s and other_run_s < 2 * run_s:
        chooser["alike"][int(same_group)] += 1


compiled_count_pair = inner(count_pair)


@inner
def begin_choice(chooser: Record) -> None:
    """Forget the last job's candidates, and weigh the resources by the present demand."""
    total = 1e-100
    for d in range(3):
        chooser.scarcity[d] = chooser.demand[d] ** _SCARCITY_EXPONENT
        total += chooser.scarcity[d]
    for d in range(3):
        chooser.scarcity[d] /= total
    # If groups do not end together, a large one is many risks and not one, and gets no pool.
    across = chooser.alike[0] / (chooser.pairs[0] + 1)
    within = chooser.alike[1] / (chooser.pairs[1] + 1)
    chooser.uses_groups = within - across > _GROUP_EVIDENCE * (1 - across)
    chooser.anchored = chooser.draining = -1
    chooser.anchored_cost = chooser.draining_cost = math.inf
    chooser.spare = 1.0  # one node more than there is, so that a small fleet opens none for this


@inlined
def is_anchored(node: Record) -> bool:
    """Return whether some job on a node should outlast the horizon."""
    return bool(node.empty_chance < _ANCHORED_BELOW)


@inlined
def compare(chooser: Record, job: Record, node: Record, node_type: Record, number: int) -> None:
    """Consider a busy node that has room for the job. `best_node` returns it as `number`."""
    anchored = is_anchored(node)
    to_beat = chooser.anchored_cost if anchored else chooser.draining_cost
    cost, usable = cost_on(chooser, job, node, node_type, to_beat)
    if anchored:
        chooser.spare += usable
    if cost < to_beat and anchored:
        chooser.anchored, chooser.anchored_cost = number, cost
        chooser.anchored_empty_s = node.empty_s
    elif cost < to_beat:
        chooser.draining, chooser.draining_cost = number, cost
        chooser.draining_empty_s = node.empty_s


@inlined
def cost_on(
    chooser: Record, job: Record, node: Record, node_type: Record, to_beat: float
) -> tuple[float, float]:
    """Return the cost of a node for a job, and the node's usable room as a share of it.

    The cost has no unit, and ranks the nodes of one pool. It is the weighted sum of:

    - the room that the job strands, for each share that it takes;
    - the room that it leaves, so that full nodes come first;
    - the node's chance of emptying, which the job would spoil;
    - minus 1 if the node's last job is of the same group;
    - the power that the job adds;
    - `lifetime_cost`. That is slow, and so is left out where the rest reaches `to_beat`.
    """
    anchored = is_anchored(node)
    share, usable, after, stranded = shares(chooser, job, node)
    cost = _STRANDED_WEIGHT * stranded / share + _ROOM_WEIGHT * after
    emptying_weight = _EMPTYING_WEIGHT_ANCHORED if anchored else _EMPTYING_WEIGHT_DRAINING
    cost += emptying_weight * node.empty_chance
    if chooser.uses_groups and node.group == job.group:
        cost -= _SAME_GROUP_WEIGHT
    # Spreading short jobs over anchored nodes to save power would take the room that a peak needs.
    power_weight = _POWER_WEIGHT * (job.long_chance if anchored else 1.0)
    node_left_s = max(node.empty_s - chooser.now_s, 0.0)
    cost += power_weight * _added_power(job, node, node_type, node_left_s)
    if cost < to_beat:
        cost += _LIFETIME_WEIGHT * lifetime_cost(job.left_s, node_left_s, 1 - after - share, share)
    return cost, usable


@inner
def shares(chooser: Record, job: Record, node: Record) -> tuple[float, float, float, float]:
    """Return four shares of a node: the job, the usable room, the room after, and what it strands.

    Room is stranded where there is less CPU or memory to go with it, and usable up to twice the
    lesser of those two. The last three weigh each resource by its scarcity.
    """
    least = least_after = 1.0
    for d in range(2):
        if node.per_unit[d]:
            least = min(least, node.room[d] * node.per_unit[d])
            least_after = min(least_after, (node.room[d] - job.size[d]) * node.per_unit[d])
    share, usable, after, stranded = 1e-9, 0.0, 0.0, 0.0
    for d in range(3):
        own, room = job.size[d] * node.per_unit[d], node.room[d] * node.per_unit[d]
        share = max(share, own)
        usable += chooser.scarcity[d] * min(room, 2 * least)
        after += chooser.scarcity[d] * (room - own)
        stranded += chooser.scarcity[d] * (max(room - own, least_after) - least_after)
        stranded -= chooser.scarcity[d] * (max(room, least) - least)
    return share, usable, after, stranded


@inner
def _added_power(job: Record, node: Record, node_type: Record, node_left_s: float) -> float:
    """Return the power that a job adds for each unit of its CPUs, in the unit of the curve.

    That is the rise on the curve, and the idle power for the share of its run in which it alone
    keeps the node on. GPUs are left out, since one in use draws much the same on any node.
    """
    before = 1 - node.room[0] * node.per_unit[0]
    rise = _power(node_type, before + job.size[0] * node.per_unit[0]) - _power(node_type, before)
    alone = max(0.0, 1 - node_left_s / job.left_s)
    size = max(job.size[0], job.size[1] / 4, job.size[2] / 4, 1e-9)  # it may have hardly any CPU
    return float((rise + alone * node_type.power[0]) / size)


@inner
def _power(node_type: Record, held: float) -> float:
    """Return the curve's value for this share of the CPUs: `watts_at`, for compiled code."""
    at, power = held * CURVE_STEPS, node_type.power
    step = min(max(int(at), 0), CURVE_STEPS - 1)
    return float(power[step] + (at - step) * (power[step + 1] - power[step]))


@inner
def best_node(chooser: Record, job: Record, model: Floats, busy_nodes: int) -> tuple[int, bool]:
    """Return the best of the nodes compared, or -1, and whether an empty node would be better.

    The job goes to the draining pool if it surely ends before the best node there, or if

        (long_chance + _UNSEEN_RISK) / group_share ^ _GROUP_EXPONENT
            < _SAFE_RISK · exp(-spare / (_SPARE_SHARE · busy_nodes))

    An empty node is better if that pool has no room, or if the job outlasts the best node by far.
    """
    risk = (job.long_chance + _UNSEEN_RISK) / job.group_share**_GROUP_EXPONENT
    plenty = chooser.spare / (_SPARE_SHARE * busy_nodes + 1e-9)
    drains = chooser.anchored < 0 or (chooser.uses_groups and risk < _SAFE_RISK * math.exp(-plenty))
    if not drains and chooser.draining >= 0:
        latest_s = chooser.now_s + _left_s(job, model, 0.0, _LATE_QUANTILE)
        drains = latest_s <= chooser.draining_empty_s + _FRESH_S
    if drains and chooser.draining < 0:
        return chooser.anchored, True
    best = chooser.draining if drains else chooser.anchored
    far_s = far_beyond_s(chooser, chooser.draining_empty_s if drains else chooser.anchored_empty_s)
    return best, job.left_s > far_s and _left_s(job, model, 0.0, _EARLY_QUANTILE) > far_s


@inlined
def far_beyond_s(chooser: Record, empty_s: float) -> float:
    """Return the run time above which a job gains little from a node that empties at this time."""
    return float(_FAR_FACTOR * (max(empty_s - chooser.now_s, 0.0) + _FRESH_S))
