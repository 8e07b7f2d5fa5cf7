"""The kernel's arrays, and the meaning of each of their fields.

Times are whole microseconds [µs] from the workload's origin, unless a name ends in `_s`. Memory
is in GiB. A field that names a row of some array is NONE where there is none.

A task is one logged attempt of a job. It has `width` parts, one for each of its nodes, and an
allocation is a part that has been put on a node.
"""

from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Records
from wattback.core.jit import int64
from wattback.history.schema import OUTCOMES
from wattback.policy import placement
from wattback.policy.rules import Placement


def _codes(count: int) -> list[int]:
    return list(map(int64, range(count)))


NEVER = int64(1 << 57)
NONE = int64(-1)
SLACK = 1e-6  # the rounding error allowed in a sum of shares

# A node's power state: those of policy.Power, and BROKEN after a failed boot.
ON, STOPPING, OFF, STARTING, BROKEN = _codes(5)
# The tiers in which a job looks for nodes, in this order: on with jobs, on and empty, starting,
# off, and stopping. TIERS is their count.
BUSY, IDLE, WAKING, ASLEEP, LEAVING, TIERS = _codes(6)
# The events, in the order in which those of one instant happen: a job ends, a node finishes a
# switch, an outage ends, an outage begins, a job is submitted, a job is ready to start, a
# scheduling pass is due, and an idle timer runs out. An event's key is `time * EVENTS + event`.
END, SWITCHED, BACK, DOWN, SUBMIT, READY, PASS, TIMER, EVENTS = _codes(9)
# Why a node goes down. A FAILURE kills all its jobs, and a NODE_CAUSED_CRASH kills the last job
# that was moved there. An ABSENT node has not joined the cluster yet, or has left it.
PLANNED, FAILURE, NODE_CAUSED_CRASH, ABSENT = _codes(4)
# A task's state: not submitted yet, submitted, waiting for room, waiting for its nodes to boot,
# running, ended, not needed because an earlier attempt succeeded, and dropped by a retry limit.
UNSEEN, QUEUED, BLOCKED, GIVEN, RUNNING, DONE, NEEDLESS, CUT = _codes(8)
# Why a logged run ended. A bad node is one on which jobs crash although it stays up. An unknown
# node is one that failed, but that the log does not identify.
BY_ITSELF, BY_NODE_FAILURE, BY_BAD_NODE, BY_PREEMPTION, BY_TIME_LIMIT, BY_UNKNOWN_NODE = _codes(6)
BY_LIFETIME = int64(Placement.BY_LIFETIME)
COMPLETED, FAILED, OUT_OF_MEMORY, NODE_FAILURE, PREEMPTED = (
    int64(OUTCOMES.index(name))
    for name in ("completed", "failed", "out_of_memory", "node_failure", "preempted")
)
JOBS, CPUS, GPUS, MEMORY, NODES = _codes(5)  # what a quota counts
# What a job may do when one before it in the queue has no room: start if that does not delay the
# first such job, start wherever it fits, or wait.
EASY_BACKFILL, FIRST_FIT, NO_BACKFILL = _codes(3)
STOPS, STARTS = _codes(2)  # the rows of `Sim.rate_limits`


def _record(*fields: tuple[str, str]) -> np.dtype[np.void]:
    return np.dtype(list(fields), align=True)


_ATTEMPT_FIELDS = (
    ("submit", "i8"),  # as logged [µs]
    ("start", "i8"),  # as logged [µs]
    ("end", "i8"),  # as logged [µs]
    ("limit", "i8"),  # its time limit [µs], or NEVER
    ("earlier_run", "i8"),  # how long the run had lasted before, if it is `continued` [µs]
    ("hold", "i8"),  # from its submission until it was eligible to start [µs]
    ("cpus", "f8"),  # of each part; -1 if it takes whole nodes
    ("memory", "f8"),  # of each part [GiB]
    ("gpus", "f8"),  # of each part
    ("last_scale", "f8"),  # the last part's size, as a share of the others'
    ("size", "f8"),  # the largest of `cpu_size`, `memory_size` and `gpu_size` [nodes]
    ("total_cpus", "f8"),  # of all its parts
    ("asked_size", "f8"),  # `size` as policies see it while it waits [nodes]
    ("priority", "f4"),  # higher goes first
    ("total_gpus", "f4"),  # of all its parts
    ("total_memory", "f4"),  # of all its parts [GiB]
    ("cpu_size", "f4"),  # its CPUs [nodes]
    ("memory_size", "f4"),  # its memory [nodes]
    ("gpu_size", "f4"),  # its GPUs [nodes]
    ("asked_cpu_size", "f4"),  # its CPUs, on the usual node of its queue [nodes]
    ("asked_memory_size", "f4"),  # its memory, on that node [nodes]
    ("asked_gpu_size", "f4"),  # its GPUs, on that node [nodes]
    ("retry", "i4"),  # the task that follows it
    ("final", "i4"),  # the task that shows how long its work is, which may be itself
    ("first_logged", "i4"),  # its first row of `Sim.logged`, if the log names its nodes
    ("first_part", "i4"),  # its first row of `Sim.parts`, if its parts are uneven
    ("width", "i4"),  # its count of nodes
    ("family", "i4"),  # its row of `Sim.families`
    ("user", "i4"),  # a number for the user
    ("name", "i4"),  # a number for the job's name
    ("queue", "i4"),  # a place in `Workload.queues`
    ("number", "i4"),  # its place in the order of submission, by which policies know it
    ("asked_kind", "i4"),  # the kind of the usual node of its queue
    ("outcome", "i1"),  # as logged: a place in OUTCOMES
    ("end_cause", "i1"),  # BY_ITSELF, BY_NODE_FAILURE and so on
    ("never_started", "?"),  # it left the queue without running
    ("may_overcommit", "?"),  # it had no room at its logged start, and may do without it again
    ("same_id", "?"),  # it follows an attempt with the same job id
    ("continued", "?"),  # it is a later stretch of a run that was resized
    ("repeat", "?"),  # a retry, or a further task of an array: its job is counted already
)
# One logged attempt.
ATTEMPT = _record(*_ATTEMPT_FIELDS)
# An attempt, and how it fares in one replay.
TASK = _record(
    *_ATTEMPT_FIELDS,
    ("submitted", "i8"),  # when it is submitted here [µs]
    ("due", "i8"),  # when it is ready to start [µs]
    ("given", "i8"),  # when it was given nodes [µs]
    ("started", "i8"),  # when they were all on [µs]
    ("saved", "i8"),  # the work that earlier attempts' checkpoints saved [µs]
    ("checkpoint_interval", "i8"),  # the work between two checkpoints [µs]; 0 for none
    ("work", "i8"),  # how long this run takes at the usual speed [µs]
    ("work_left", "i8"),  # the part of that which was left at `paced_at` [µs]
    ("paced_at", "i8"),  # when it took on its `run_time` [µs]
    ("run_time", "f8"),  # how many times as long its work takes, in its nodes' power mode
    ("unplaced_cpus", "f8"),  # those that it runs without, on an overcommitted cluster
    ("turn", "i4"),  # its place in the scheduler's order
    ("rank", "i4"),  # its place when tasks are sorted by lane, and then by turn
    ("lane", "i4"),  # its row of `Sim.lanes`
    ("allocation", "i4"),  # the first of its allocations
    ("booting", "i4"),  # how many of its nodes are not on yet
    ("failures", "i4"),  # in a row, before this attempt
    ("restarts", "i4"),  # under its id, before this attempt
    ("view_row", "i4"),  # its row of `Sim.queue` or `Sim.running`
    ("busy", "i4"),  # the busy nodes of its kind, once it had been given its own
    ("state", "i1"),  # UNSEEN, QUEUED and so on
    ("kill_outcome", "i1"),  # the outcome with which it is being killed, or NONE
    ("deferred", "?"),  # a policy put it off, so it waits for room whatever the log did
    ("preemptible", "?"),  # a job of higher priority may end it
    ("on_logged_nodes", "?"),  # it runs where the log has it
    ("ends_as_logged", "?"),  # what interrupted it in the log does so here too
    ("under_limit", "?"),  # its watts count toward the power limit
)
# A job's rules, as in policy.rules.Rules.
RULE = _record(
    ("max_retries", "i8"),  # after failures in a row
    ("max_restarts", "i8"),  # under one id
    ("backoff", "i8"),  # before the first retry [µs]
    ("min_wait", "i8"),  # from its submission until it may start [µs]
    ("checkpoint_every", "i8"),  # [µs] of work; 0 for never, and below 0 for Daly's interval
    ("checkpoint_cost", "i8"),  # to take one, and to restart from one [µs]
    ("placement", "i1"),  # a policy.rules.Placement
    ("checkpoint_before_limit", "?"),  # it takes one just before its time limit
    ("ignores_modes", "?"),  # it runs as usual in every power mode
)
# How a task runs under one setting of power modes. Watts are those above its nodes' idle.
PACE = _record(
    ("run_time", "f8"),  # as a multiple of the usual
    ("watts", "f4"),  # what it draws
    ("expected_w", "f4"),  # what it would draw at the assumed load
)
# A setting of power modes that the cluster may go into. Each is lower than the one before.
SETTING = _record(
    ("row", "i8"),  # of `Sim.paces`
    ("since", "i8"),  # when it came into force [µs]; NONE once Python has noted that
    ("watts", "f8"),  # what the jobs that are `under_limit` would draw in it
)
# One of the nodes on which the log has a task.
LOGGED_NODE = _record(
    ("node", "i4"),  # its row of `Sim.nodes`
    ("caused_crash", "?"),  # it is a bad node, and the task failed on it
)
# What a task with uneven parts holds of one logged node.
PART = _record(
    ("cpus", "f8"),
    ("memory", "f8"),  # [GiB]
    ("gpus", "f8"),
    ("by_size", "i4"),  # in a task's n-th row: which of its parts is the n-th largest
)
NODE_ROW = _record(
    ("power", "i8"),  # ON, STOPPING and so on
    ("boot", "i8"),  # how long it takes to start [µs]
    ("stop", "i8"),  # how long it takes to stop [µs]
    ("fit_at", "i8"),  # when the first job of the queue would fit on it [µs]
    ("pick_stamp", "i8"),  # the stamp of the last search that picked it
    ("reservation", "i8"),  # the stamp of the last backfill reservation that included it
    ("cpus", "f8"),
    ("memory", "f8"),  # [GiB]
    ("gpus", "f8"),
    ("free_cpus", "f8"),  # below 0 if it is overcommitted, as are the next two
    ("free_memory", "f8"),  # [GiB]
    ("free_gpus", "f8"),
    ("counted_cpus", "f8"),  # what it now adds to its zone's `free_cpus`
    ("spare", "f8"),  # the share of it that its reservation leaves to other jobs
    ("held", "f8"),  # the share of it that jobs hold
    ("since_s", "f8"),  # when it reached its power state [epoch s]
    ("idle_since_s", "f8"),  # when it last became empty or came on [epoch s]
    ("kind", "i4"),  # its row of `Sim.kinds`
    ("group", "i4"),  # shared by the nodes of one kind that serve the same queues
    ("zone", "i4"),  # its row of `Sim.zones`
    ("leaf", "i4"),  # its place in the order of nodes, and so in `Sim.room`
    ("allocation", "i4"),  # the newest of its allocations
    ("jobs", "i4"),  # how many allocations it has
    ("outages", "i4"),  # how many outages, holds and failed boots keep it out of service
    ("next_overdue", "i4"),  # the next node in its kind's list of overdue ones
    ("stand_in", "i4"),  # the node that now takes the jobs logged on this one
    ("stands_for", "i4"),  # the node whose logged jobs this one now takes
    ("tier", "i1"),  # BUSY, IDLE and so on; NONE while it is out of service
    ("usable", "?"),  # it is in service
    ("on_hold", "?"),  # a policy keeps new jobs off it
    ("wake_pending", "?"),  # it will start once it has stopped and the rate limit allows
    ("idle", "?"),  # it is usable, on and empty
    ("awake", "?"),  # it is usable and on
    ("overdue", "?"),  # it has been idle for longer than the idle time-out
    ("in_overdue_list", "?"),  # it is in that list, even if it is no longer overdue
)
# A part of a job on a node. It is in a list of the job's, and in a two-way list of the node's.
ALLOCATION = _record(
    ("cpus", "f8"),
    ("memory", "f8"),  # [GiB]
    ("gpus", "f8"),
    ("job", "i4"),  # its row of `Sim.tasks`
    ("node", "i4"),  # its row of `Sim.nodes`
    ("next_of_job", "i4"),  # the job's next allocation; in an unused row, the next unused one
    ("previous_on_node", "i4"),  # the node's next newer allocation
    ("next_on_node", "i4"),  # the node's next older allocation
)
# The nodes among which a job may move.
KIND = _record(
    ("idle", "i4"),  # how many are usable, on and empty
    ("awake", "i4"),  # how many are usable and on
    ("overdue", "i4"),  # the first node in its list of overdue ones
)
# Nodes that share no queue with others, and so are scheduled apart.
ZONE = _record(
    ("head", "i8"),  # the first task of the queue, for which nodes are reserved
    ("head_start", "i8"),  # when it can start [µs]: EASY backfill's "shadow time"
    ("stamp", "i8"),  # of that reservation
    ("next_pass", "i8"),  # when backfill may be planned again [µs]
    ("free_cpus", "f8"),  # on its usable nodes, less any that the site leaves unused
    ("first", "i4"),  # the first rank of its tasks
    ("stop", "i4"),  # the rank after their last
    ("deferred_until", "i8"),  # until when deferred jobs hold some of it [µs]
    ("overcommitted", "i4"),  # the first row of its list in `Sim.overcommitted`
    ("dirty", "?"),  # it needs a scheduling pass at this instant
    ("overfull", "?"),  # the log itself uses more than it has at this instant
    ("has_unnamed", "?"),  # a job whose nodes the log does not name has been ready here
)
# The tasks of one zone that count toward the same quotas and fair share. Their ranks are adjacent.
LANE = _record(
    ("stop", "i4"),  # the rank after their last
    ("first_quota", "i4"),  # their first row of `Sim.lane_quotas`
    ("stop_quota", "i4"),  # the row after their last
    ("share", "i4"),  # their row of `Sim.shares`, if the order is by fair share
)
# How far a scheduling pass has come in a lane.
CURSOR = _record(
    ("rank", "i8"),  # the first that it has not tried
    ("lane", "i8"),  # its row of `Sim.lanes`
    ("recent_use", "f8"),  # of the lane's share, when the pass began [nodes]
)
# A limit on what some jobs may have running at once.
QUOTA = _record(
    ("most", "f8"),
    ("used", "f8"),
    ("resource", "i1"),  # JOBS, CPUS and so on
    ("stopped_a_job", "?"),  # since `used` last fell
)
# What one user has had running, for fair share.
SHARE = _record(
    ("running", "f8"),  # now [nodes]
    ("recent_use", "f8"),  # the fading mean of that, as it was at `since` [nodes]
    ("since", "i8"),  # when `running` last changed [µs]
)
# A maintenance of the whole machine, in which no job starts.
CLOSURE = _record(
    ("announced", "i8"),  # from when the scheduler keeps jobs from running into it [µs]
    ("start", "i8"),  # [µs]
    ("end", "i8"),  # [µs]
)
# Jobs that may use the same nodes.
FAMILY = _record(
    ("mask", "i8"),  # has the bit `group % 63` of each group of nodes that they may use
    ("preempted", "i8"),  # how many of them have been preempted so far
    ("ran", "f8"),  # how long they have run so far, in all [µs]
    ("zone", "i4"),  # its row of `Sim.zones`
    ("kind", "i4"),  # of a typical one of those nodes
)
# An event that is known before the replay begins.
SCRIPTED = _record(
    ("key", "i8"),  # its time and its event
    ("subject", "i4"),  # the task or the node
    ("cause", "i1"),  # of a DOWN: PLANNED, FAILURE and so on
    ("instant", "?"),  # of a DOWN: it may kill jobs, but the node stays in service
)
# Working space for one part of the job that is being placed.
PICK = _record(
    ("node", "i8"),  # the node picked for it
    ("fit_at", "i8"),  # a node's `fit_at`, while a reservation is planned [µs]
)
# A token bucket, which limits how fast the idle time-out switches nodes.
RATE_LIMIT = _record(
    ("gap", "i8"),  # the time in which it gains one token [µs]
    ("burst", "i8"),  # the most tokens that it holds
    ("full_at", "i8"),  # when it will be full again [µs]
)
# An entry in a zone's list of the running jobs that have `unplaced_cpus`.
OVERCOMMITTED = _record(
    ("job", "i4"),  # its row of `Sim.tasks`
    ("next", "i4"),  # the next entry
)
# A run that has ended.
RUN = _record(
    ("submit", "i8"),  # [µs]
    ("given", "i8"),  # when it was given nodes [µs]
    ("start", "i8"),  # [µs]
    ("end", "i8"),  # [µs]
    ("saved", "i8"),  # the useful work that its checkpoints saved [µs]
    ("spent", "i8"),  # on taking checkpoints and restarting from one [µs]
    ("first", "i8"),  # its first row of `Sim.placed`
    ("job", "i4"),  # its row of `Sim.tasks`
    ("width", "i4"),  # how many rows of `Sim.placed` it has
    ("outcome", "i1"),  # a place in OUTCOMES
    ("as_logged", "?"),  # it had its logged nodes, start and end
)
# A run that has started.
START = _record(
    ("submit", "i8"),  # [µs]
    ("given", "i8"),  # when it was given nodes [µs]
    ("start", "i8"),  # [µs]
    ("job", "i4"),  # its row of `Sim.tasks`
    ("busy", "i4"),  # the busy nodes of its kind, once it had been given its own
)
# One node of a run that has ended.
PLACED = _record(
    ("cpus", "f8"),  # that the run held there
    ("node", "i4"),  # its row of `Sim.nodes`
)
# A change of a node's power state.
SWITCH = _record(
    ("time", "i8"),  # [µs]
    ("node", "i4"),  # its row of `Sim.nodes`
    ("power", "i4"),  # the new state
)
# A task, as the rule of policy.placement sees it. Its `group` is the first task of that group.
LIFETIME = _record(
    *placement.JOB_FIELDS,
    ("group_size", "3f8"),  # in a group's first task: its CPUs, memory and GPUs so far [nodes]
    ("run_s", "f8"),  # how long it ran; NaN until it has ended
    ("previous", "i4"),  # the task that became ready just before it
    ("next", "i4"),  # the task that became ready just after it
    ("was_ready", "?"),  # it has been ready to start since it was submitted
    ("trains_model", "?"),  # it was the first of its group to be ready
    ("group_was_ready", "?"),  # in a group's first task: some task of the group has been ready
)
# A node, as that rule sees it.
FORECAST = _record(*placement.NODE_FIELDS, placement.POWER_FIELD)
CHOOSER = _record(
    *placement.CHOOSER_FIELDS,
    ("unit", "3f8"),  # the CPUs, memory [GiB] and GPUs that the rule counts as a size of 1
    ("last_ready", "i8"),  # the task that became ready last
)
# What has been seen of the user, and of the job name, whose number is one less than the row's.
LABEL = _record(
    ("user_group", "i4"),  # the user's latest group
    ("name_group", "i4"),  # the latest group of this name that has no user
    ("name_was_ready", "?"),  # a task of this name has been ready
)
STATE = _record(
    ("now", "i8"),  # [µs]
    ("cursor", "i8"),  # the next row of `Sim.script`
    ("stamp", "i8"),  # a new number for each search and reservation, with which it marks nodes
    ("free_allocation", "i8"),  # the first in the list of unused allocations
    ("live_allocations", "i8"),  # how many are in use
    ("random_state", "i8"),  # of the generator that decides which boots fail
    ("failures", "i8"),  # of nodes, so far
    ("longest_run", "i8"),  # of those that have ended [µs]
    ("setting", "i8"),  # the row of `Sim.settings` that is in force
    ("limited_jobs", "i8"),  # how many are `under_limit`
    # How many rows are used in the array of `Sim` that has the same name.
    ("heap", "i8"),
    ("allocations", "i8"),
    ("overcommitted", "i8"),
    ("starts", "i8"),
    ("runs", "i8"),
    ("placed", "i8"),
    ("switches", "i8"),
    ("queue", "i8"),
    ("running", "i8"),
    ("ended", "i8"),
    ("seats", "i8"),
    ("failed", "i8"),
    ("cursors", "i8"),
    ("closure", "i8"),  # the rows of `Sim.closures` that are over
    # Settings.
    ("backfill_rule", "i8"),  # EASY_BACKFILL, FIRST_FIT or NO_BACKFILL
    ("half_life", "f8"),  # of the use that fair share counts [µs]
    ("idle_timeout", "i8"),  # after which an idle node is stopped [µs], or NONE
    ("warm_pool", "i8"),  # the idle nodes of each kind that the time-out leaves on
    ("min_on", "i8"),  # the nodes of each kind that it leaves on in all
    ("backfill", "i8"),  # the least time between two plans for backfill [µs]
    ("repair", "i8"),  # how long a node is down after a failed boot [µs]
    ("changes_since", "i8"),  # from when the rule `min_wait` holds [µs]
    ("limit_from", "i8"),  # when the power limit next begins, or began [µs]
    ("limit_gap", "i8"),  # the time between its hours [µs]; 0 if it holds all day
    ("limit_w", "f8"),  # what jobs may draw above idle; infinite if there is no limit
    ("hungriest", "f8"),  # the most that a job has drawn so far, over its `expected_w`; or 0
    ("origin_s", "f8"),  # the time 0 [epoch s]
    ("boot_failure", "f8"),  # the chance that a boot fails
    ("is_baseline", "?"),  # every job starts when and where the log says
    ("reschedule", "?"),  # our own scheduler starts the jobs
    ("preempt", "?"),  # and it preempts by priority
    ("has_view", "?"),  # the lists that policies see are kept
    ("has_paces", "?"),  # `Sim.paces` has a column for each task
    ("tracks_lifetimes", "?"),  # some job has the rule BY_LIFETIME, so its arrays are kept
    ("ordered", "?"),  # a policy's order of nodes is in force
    ("places_by_rule", "?"),  # the jobs' placement rules are in force
    ("stops_held_nodes", "?"),  # a node on hold is switched off once it is empty
    ("dirty", "?"),  # some zone is dirty
)


class Sim(NamedTuple):
    """The whole state of a replay."""

    state: Records  # STATE: one row
    tasks: Records  # TASK
    rules: Records  # RULE: one for each task, or one for all
    paces: Records  # PACE: a row for each setting that has been used, the first being the usual
    settings: Records  # SETTING: the one that policies ask for, and then those for a power limit
    logged: Records  # LOGGED_NODE
    parts: Records  # PART
    rate_limits: Records  # RATE_LIMIT: for STOPS and for STARTS
    nodes: Records  # NODE_ROW
    kinds: Records  # KIND
    zones: Records  # ZONE
    families: Records  # FAMILY
    eligible: Records  # whether each family may use each group of nodes
    script: Records  # SCRIPTED, in order
    # The other events, as rows of a key and a slot. A slot has at most one event. There is a slot
    # for each task, then for each node, then for each zone, and last one for the next stop.
    heap: Records
    heap_rows: Records  # each slot's row in the heap
    room: Records  # a tree over the nodes for each tier: the most CPUs, memory and GPUs free
    masks: Records  # the groups below each branch of that tree
    leaves: Records  # the node at each of its leaves
    waiting: Records  # a tree over the ranks: the least CPUs that a waiting job needs
    ranked: Records  # the task of each rank
    numbered: Records  # the task of each number
    lanes: Records  # LANE
    cursors: Records  # CURSOR: one for each lane that a pass has yet to finish
    quotas: Records  # QUOTA
    lane_quotas: Records  # rows of `quotas`, lane after lane
    shares: Records  # SHARE
    closures: Records  # CLOSURE, in order; the last never comes
    allocations: Records  # ALLOCATION
    picks: Records  # PICK
    overcommitted: Records  # OVERCOMMITTED
    # For placing jobs by lifetime. They have one row each unless the state `tracks_lifetimes`.
    model: Records  # of run times, from predict.runtimes
    chooser: Records  # CHOOSER: one row
    lifetimes: Records  # LIFETIME: one for each task
    forecasts: Records  # FORECAST: one for each node
    labels: Records  # LABEL
    # What happened.
    starts: Records  # START
    runs: Records  # RUN
    placed: Records  # PLACED
    switches: Records  # SWITCH
    # What policies see, as in policy.view.View.
    queue: Records
    running: Records
    ended: Records
    seats: Records
    failed: Records
