"""The features that the controller predicts from: a row for each kind of node and band of spares.

A band is a range of spare nodes above those in use, such as the fifth to the seventh. No feature
depends on which nodes are on, so the model can be trained on a site that never switched one off.

The time scales here are judgements, made while the controller was developed on the public logs of
Mason, Kestrel, ThetaGPU and RICC. A saved model depends on them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints, Record, Records
from wattback.core.jit import inlined, inner, jit
from wattback.core.units import DAY_S, HOUR_S
from wattback.policy.view import View
from wattback.predict.runtimes import learn, new_model, remaining_s

# The top of each band, in nodes above those in use.
BANDS = np.unique(np.geomspace(1, 1 << 20, 36).round().astype(np.int64))

_SOON_S, _LATER_S = 420.0, 1_800.0
_PEAK_WINDOWS_S = np.array([150.0, 600.0, 2_400.0, 14_400.0, 86_000.0])
# The time constants with which counts of past events decay.
_START_DECAYS_S = np.array([300.0, 2_400.0, 20_000.0, 200_000.0])
_END_DECAY_S, _GROWTH_DECAY_S = 300, 600
_MAX_LOG_PEAK = 3.0
_EMPTY_QUEUE = 1e7  # stands for the least age, and the least size, of no jobs
_EPOCH_WEEKDAY = 3  # 1 January 1970 was a Thursday
_MEDIAN = 0.5

# A job that gets its nodes just as a delayed job ends is taken to have waited for that job.
_HANDOVER_S = 0.5
_HANDOVER_JOBS = 8  # how many of the latest ends are compared
_INHERITED_SHARE = 0.8  # of the delay, since the next job seldom follows without a gap

# The tables by job are hash tables of fixed size, in which a new job displaces an old one.
_SLOTS = 1 << 17
_JOB, _SECONDS = 0, 1  # their columns
_ATTEMPTS = 0  # in place of _JOB, in the table of chains
_NAME_STRIDE = 7_919  # a prime, which spreads users' job names over the slots

# The name of each column. A policy file stores these beside the model, so a column may be added
# or moved within its group, but one whose meaning changes needs a new name. Sizes are in nodes'
# worth.
FEATURES: list[str] = []


def _columns(*names: str) -> int:
    """Add columns with these names, and return the place of the first."""
    FEATURES.extend(names)
    return len(FEATURES) - len(names)


# Features of one band.
BAND = _columns("band")  # the band's number
UNUSED_S = _columns("band_unused_s")  # since demand last reached the band
FREE_ABOVE = _columns("free_above_band")  # free nodes above the band's middle
QUEUED_IN_BAND = _columns("queued_in_band")  # waiting jobs whose size falls in the band

# Features of a kind of node that are counted afresh from each view.
_FIRST_OF_KIND = len(FEATURES)
USED = _columns("used_nodes")
FREE = _columns("free_nodes")
HOUR = _columns("hour")  # UTC
WEEKDAY = _columns("weekday")  # 0 is Monday
QUEUED = _columns("queued")  # waiting jobs
QUEUED_SIZE = _columns("queued_size")
FITTING = _columns("fitting")  # waiting jobs that fit the free nodes
FITTING_SIZE = _columns("fitting_size")
NEW = _columns("new")  # jobs submitted within _SOON_S
NEW_SIZE = _columns("new_size")
YOUNGEST_S = _columns("youngest_s")  # the shortest wait so far
OLDEST_SIZE = _columns("oldest_size")  # of the job that has waited longest
SMALLEST_SIZE = _columns("smallest_size")  # of the waiting jobs
DUE = _columns("due")  # jobs whose wait should end within _SOON_S
DUE_SIZE = _columns("due_size")
DUE_LATER_SIZE = _columns("due_later_size")  # within _LATER_S
RUNNING = _columns("running")
ENDING_SIZE = _columns("ending_size")  # of jobs that should end within _SOON_S
ENDING_LATER_SIZE = _columns("ending_later_size")  # within _LATER_S
AT_LIMIT_SIZE = _columns("at_limit_size")  # of jobs that reach their limit within _SOON_S

# Features of a kind of node that carry over from view to view.
_FIRST_CARRIED = len(FEATURES)
LAST_START_S = _columns("last_start_s")  # since a job last started
LAST_END_S = _columns("last_end_s")
ENDED_SIZE = _columns("ended_size")  # of jobs that ended lately
GROWTH = _columns("net_growth")  # the recent rise in used nodes
# Jobs started lately, and their size, with each time constant.
STARTS = _columns(*(f"started{of}_{s:.0f}s" for s in _START_DECAYS_S for of in ("", "_size")))

# How far use rose above the present within each window.
PEAKS = _columns(*(f"peak_{s:.0f}s" for s in _PEAK_WINDOWS_S))
FEATURE_COUNT = len(FEATURES)

# These are given as multiples of the band's height, and these others just as they are.
_RELATIVE = (FITTING_SIZE, NEW_SIZE, DUE_SIZE, DUE_LATER_SIZE, ENDED_SIZE, ENDING_SIZE, GROWTH)
_UNSCALED = (USED, FREE, HOUR, WEEKDAY)


class _Memory(NamedTuple):
    """What is kept from view to view. The fields' names are keys of the live loop's state file."""

    wait_model: Floats  # predicts waits
    run_model: Floats  # predicts run times
    expected_starts: Floats  # by job: when its wait should end
    expected_ends: Floats  # by job: when its run should end
    delays: Floats  # by job: how long boots have delayed it
    chains: Floats  # by user and job name: the attempts so far, and their mean delay
    last_used_s: Floats  # by kind and by a number of nodes: when that many were last in use
    raw: Floats  # by kind and column: the features before they are scaled for each band


class _Jobs(NamedTuple):
    """A view's jobs, and the time that has passed since the view before."""

    queue: Records
    running: Records
    ended: Records
    before_s: float
    now_s: float


class FeatureTracker:
    """Computes the features from a sequence of views. `update` must be given each one in turn."""

    def __init__(self, memory: _Memory, updated_s: float) -> None:
        self._memory, self._updated_s = memory, updated_s
        self._rows = np.zeros((len(memory.raw), len(BANDS), FEATURE_COUNT), np.float32)

    @classmethod
    def starting_at(cls, view: View) -> "FeatureTracker":
        """Return a tracker for the view's site that has seen no job yet."""
        counts = np.bincount(view.site.kind)
        memory = _Memory(
            wait_model=new_model(),
            run_model=new_model(),
            expected_starts=_empty_table(),
            expected_ends=_empty_table(),
            delays=_empty_table(),
            chains=_empty_table(),
            last_used_s=np.full((len(counts), counts.max() + 2), view.now_s - DAY_S),
            raw=np.zeros((len(counts), FEATURE_COUNT)),
        )
        return cls(memory, view.now_s)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "FeatureTracker":
        """Return the tracker that `dump_state` described. A feature that it lacks starts at 0."""
        zeros = np.zeros(len(state["last_used_s"]))
        raw = np.column_stack([state["raw"].get(name, zeros) for name in FEATURES])
        memory = _Memory(*(state[name] for name in _Memory._fields))._replace(raw=raw)
        return cls(memory, state["updated_s"])

    def dump_state(self) -> dict[str, Any]:
        """Return all that it has learnt, as plain data and arrays."""
        raw = dict(zip(FEATURES, self._memory.raw.T.tolist(), strict=True))
        return self._memory._asdict() | {"raw": raw, "updated_s": self._updated_s}

    def update(self, view: View, merge_repeats: bool = False) -> tuple[Records, float, float]:
        """Return the features, the jobs begun since the last view, and their total delay.

        The features are indexed by kind, band and column, and the next call overwrites them. With
        `merge_repeats`, a chain of retries or an array is one job, with its attempts' mean delay.
        """
        jobs = (view.queue, view.running, view.ended, self._updated_s, view.now_s)
        started, delay_s = _update(
            tuple(self._memory),
            jobs,
            view.site.kind,
            view.usable,
            view.held,
            merge_repeats,
            self._rows,
        )
        self._updated_s = view.now_s
        return self._rows, started, delay_s


def _empty_table() -> Floats:
    return np.full((_SLOTS, 2), -1.0)


@jit
def _update(
    memory_fields: tuple[Any, ...],
    jobs_fields: tuple[Any, ...],
    kind: Ints,
    usable: Flags,
    held: Floats,
    merge_repeats: bool,
    rows: Records,
) -> tuple[float, float]:
    """Fill `rows`, and return the number of jobs begun since the last view and their delay.

    The two records come as plain tuples, which Numba takes from Python much sooner.
    """
    memory, jobs = _Memory(*memory_fields), _Jobs(*jobs_fields)
    raw = memory.raw
    _advance(raw, jobs.now_s - jobs.before_s)
    for node in range(len(kind)):
        raw[kind[node], USED if held[node] > 0 else FREE] += usable[node]
    # By kind: the largest job that came and went between two views, and the longest wait so far.
    unseen_size, oldest_wait_s = np.zeros(len(raw)), np.zeros(len(raw))
    started, delay_s = _add_ended_and_running(memory, jobs, merge_repeats, unseen_size)
    _add_queue(memory, jobs, oldest_wait_s, rows)
    for each in range(len(raw)):
        _add_use(raw, memory.last_used_s, each, unseen_size[each], jobs.now_s)
        _fill_bands(raw, memory.last_used_s, each, jobs.now_s, rows)
    return started, delay_s


@inner
def _advance(raw: Floats, step_s: float) -> None:
    """Clear the features that are counted afresh, and age those that carry over."""
    for kind in range(len(raw)):
        raw[kind, GROWTH] = raw[kind, GROWTH] * np.exp(-step_s / _GROWTH_DECAY_S) - raw[kind, USED]
        for column in range(_FIRST_OF_KIND, _FIRST_CARRIED):
            raw[kind, column] = 0
        raw[kind, YOUNGEST_S] = raw[kind, SMALLEST_SIZE] = _EMPTY_QUEUE
        raw[kind, LAST_START_S] += step_s
        raw[kind, LAST_END_S] += step_s
        raw[kind, ENDED_SIZE] *= np.exp(-step_s / _END_DECAY_S)
        for column in range(STARTS, PEAKS):
            raw[kind, column] *= np.exp(-step_s / _START_DECAYS_S[(column - STARTS) // 2])


@inlined
def _add_ended_and_running(
    memory: _Memory, jobs: _Jobs, merge_repeats: bool, unseen_size: Floats
) -> tuple[float, float]:
    """Count the jobs that have had nodes, and return how many are new and their total delay."""
    raw, started, delay_s = memory.raw, 0.0, 0.0
    for i in range(len(jobs.ended)):
        job = jobs.ended[i]
        count, added_s = _add_start(memory, jobs, job, merge_repeats)
        started, delay_s = started + count, delay_s + added_s
        learn(memory.run_model, job.user, job.name, job.limit_s, job.end_s - job.start_s)
        raw[job.kind, LAST_END_S] = 0
        raw[job.kind, ENDED_SIZE] += job.size
        if job.given_s > jobs.before_s:
            unseen_size[job.kind] = max(unseen_size[job.kind], job.size)
    for i in range(len(jobs.running)):
        job = jobs.running[i]
        if not job.start_s <= jobs.before_s:  # which is also so while `start_s` is NaN
            count, added_s = _add_start(memory, jobs, job, merge_repeats)
            started, delay_s = started + count, delay_s + added_s
        left_s = _run_left_s(memory.expected_ends, memory.run_model, job, jobs.now_s)
        raw[job.kind, RUNNING] += 1
        if left_s < _LATER_S:
            raw[job.kind, ENDING_SIZE] += job.size * (left_s < _SOON_S)
            raw[job.kind, ENDING_LATER_SIZE] += job.size
        if job.given_s + job.limit_s < jobs.now_s + _SOON_S:
            raw[job.kind, AT_LIMIT_SIZE] += job.size
    return started, delay_s


@inlined
def _add_start(
    memory: _Memory, jobs: _Jobs, job: Record, merge_repeats: bool
) -> tuple[float, float]:
    """Count a job if it got its nodes or began since the last view.

    Return what it adds to the number of jobs begun, and to their total delay.
    """
    raw, delays, chains, slot = memory.raw, memory.delays, memory.chains, job.job % _SLOTS
    if job.given_s > jobs.before_s:
        waited_s = job.given_s - job.submit_s
        learn(memory.wait_model, job.user, _size_class(job.size), np.inf, waited_s)
        raw[job.kind, LAST_START_S] = 0
        for decay in range(len(_START_DECAYS_S)):
            raw[job.kind, STARTS + 2 * decay] += 1
            raw[job.kind, STARTS + 2 * decay + 1] += job.size
        inherited_s = _inherited_delay_s(jobs.ended, job.given_s, delays)
        delays[slot, _JOB], delays[slot, _SECONDS] = job.job, inherited_s
    if not (job.start_s > jobs.before_s and delays[slot, _JOB] == job.job):
        return 0.0, 0.0
    delays[slot, _SECONDS] += job.start_s - job.given_s
    delay_s = delays[slot, _SECONDS]
    if merge_repeats:
        chain = (job.user * _NAME_STRIDE + job.name) % _SLOTS
        if job.repeat and chains[chain, _ATTEMPTS] > 0:
            chains[chain, _ATTEMPTS] += 1
            change_s = (delay_s - chains[chain, _SECONDS]) / chains[chain, _ATTEMPTS]
            chains[chain, _SECONDS] += change_s
            return 0.0, change_s
        chains[chain, _ATTEMPTS], chains[chain, _SECONDS] = 1, delay_s
    return 1.0, delay_s


@inner
def _inherited_delay_s(ended: Records, given_s: float, delays: Floats) -> float:
    """Return the delay that a job takes over from those that ended just as it got its nodes."""
    low, high, longest_s = 0, len(ended), 0.0
    while low < high:  # find the first job that ended later
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ended[middle].end_s <= given_s else (low, middle)
    for i in range(max(0, low - _HANDOVER_JOBS), low):
        slot = ended[i].job % _SLOTS
        if ended[i].end_s > given_s - _HANDOVER_S and delays[slot, _JOB] == ended[i].job:
            longest_s = max(longest_s, delays[slot, _SECONDS])
    return _INHERITED_SHARE * longest_s


@inlined
def _add_queue(memory: _Memory, jobs: _Jobs, oldest_wait_s: Floats, rows: Records) -> None:
    """Count the waiting jobs, for each kind and for each band."""
    raw = memory.raw
    for kind in range(len(raw)):
        for band in range(len(BANDS)):
            rows[kind, band, QUEUED_IN_BAND] = 0
    for i in range(len(jobs.queue)):
        job = jobs.queue[i]
        kind, waited_s = job.kind, jobs.now_s - job.submit_s
        is_new = waited_s < _SOON_S
        raw[kind, QUEUED] += 1
        raw[kind, QUEUED_SIZE] += job.size
        raw[kind, NEW] += is_new
        raw[kind, NEW_SIZE] += is_new * job.size
        raw[kind, YOUNGEST_S] = min(raw[kind, YOUNGEST_S], waited_s)
        raw[kind, SMALLEST_SIZE] = min(raw[kind, SMALLEST_SIZE], job.size)
        if waited_s > oldest_wait_s[kind]:
            oldest_wait_s[kind], raw[kind, OLDEST_SIZE] = waited_s, job.size
        if job.size <= raw[kind, FREE]:
            left_s = _wait_left_s(memory.expected_starts, memory.wait_model, job, jobs.now_s)
            raw[kind, FITTING] += 1
            raw[kind, FITTING_SIZE] += job.size
            raw[kind, DUE] += left_s < _SOON_S
            raw[kind, DUE_SIZE] += job.size * (left_s < _SOON_S)
            raw[kind, DUE_LATER_SIZE] += job.size * (left_s < _LATER_S)
            band = 0
            while BANDS[band] < job.size:
                band += 1
            rows[kind, band, QUEUED_IN_BAND] += 1


@inlined
def _run_left_s(expected: Floats, model: Floats, job: Record, now_s: float) -> float:
    """Return how much longer a job should run. It is predicted again once that time is up."""
    slot = np.uint64(job.job) % np.uint64(_SLOTS)
    if expected[slot, _JOB] != job.job or expected[slot, _SECONDS] <= now_s:
        left_s = remaining_s(model, job.user, job.name, job.limit_s, now_s - job.given_s, _MEDIAN)
        expected[slot, _JOB], expected[slot, _SECONDS] = job.job, now_s + left_s
    return float(expected[slot, _SECONDS] - now_s)


@inlined
def _wait_left_s(expected: Floats, model: Floats, job: Record, now_s: float) -> float:
    """Return how much longer a job should wait, going by its user and its size."""
    slot = np.uint64(job.job) % np.uint64(_SLOTS)
    if expected[slot, _JOB] != job.job or expected[slot, _SECONDS] <= now_s:
        size_class = _size_class(job.size)
        left_s = remaining_s(model, job.user, size_class, np.inf, now_s - job.submit_s, _MEDIAN)
        expected[slot, _JOB], expected[slot, _SECONDS] = job.job, now_s + left_s
    return float(expected[slot, _SECONDS] - now_s)


@inner
def _size_class(size: float) -> int:
    """Return a number that is 0 at a thousandth of a node, and rises by 1 with each doubling."""
    return int(max(0.0, np.log2(size + 1e-3) + 10))


@inner
def _add_use(raw: Floats, last_used_s: Floats, kind: int, unseen_size: float, now_s: float) -> None:
    """Set a kind's features of the time of day, and of its use now against its recent peaks."""
    used, top = int(raw[kind, USED]), last_used_s.shape[1] - 1
    raw[kind, GROWTH] += used
    raw[kind, HOUR] = now_s / HOUR_S % 24
    raw[kind, WEEKDAY] = (now_s / DAY_S + _EPOCH_WEEKDAY) % 7
    for level in range(min(top, used + int(np.ceil(unseen_size))) + 1):
        last_used_s[kind, level] = now_s
    level = min(top, used)
    for window in range(len(_PEAK_WINDOWS_S)):
        while level < top and last_used_s[kind, level + 1] > now_s - _PEAK_WINDOWS_S[window]:
            level += 1
        raw[kind, PEAKS + window] = level - used


@inner
def _fill_bands(raw: Floats, last_used_s: Floats, kind: int, now_s: float, rows: Records) -> None:
    """Write a row for each band that has free nodes.

    The forest draws its thresholds evenly over a feature's range, so long tails are compressed by
    arcsinh or a logarithm.
    """
    used, free, top = int(raw[kind, USED]), int(raw[kind, FREE]), last_used_s.shape[1] - 1
    for band in range(len(BANDS)):
        below = BANDS[band - 1] if band else 0
        if band and below >= free:
            break
        height = (below + 1 + min(BANDS[band], free)) // 2  # the band's middle, in nodes
        for column in range(_FIRST_OF_KIND, PEAKS):
            if band:
                rows[kind, band, column] = rows[kind, 0, column]
            else:
                rows[kind, band, column] = np.arcsinh(raw[kind, column])
        for column in range(PEAKS, FEATURE_COUNT):
            log_peak = np.log1p(raw[kind, column] / max(1, height))
            rows[kind, band, column] = min(_MAX_LOG_PEAK, log_peak)
        for column in _RELATIVE:
            rows[kind, band, column] = np.arcsinh(raw[kind, column] / max(1, height))
        for column in _UNSCALED:
            rows[kind, band, column] = raw[kind, column]
        rows[kind, band, BAND] = band
        rows[kind, band, FREE_ABOVE] = np.arcsinh(raw[kind, FREE] - height)
        rows[kind, band, UNUSED_S] = np.log1p(now_s - last_used_s[kind, min(top, used + height)])
