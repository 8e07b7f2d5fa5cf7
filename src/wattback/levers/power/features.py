"""What the default controller reads of a View: one row of signs for each band of spare nodes.

None of them depends on which nodes are on, so the site's own history can teach what they mean.
"""

import numpy as np

from wattback.core.arrays import Floats, Ints, Records
from wattback.core.jit import inlined, inner, int64, jit
from wattback.policy.view import View
from wattback.predict.runtimes import learn, new_model, remaining_s

# The top of each band, in nodes above those in use.
BANDS = np.unique(np.geomspace(1, 1 << 20, 36).round().astype(np.int64))
_MEMORIES_S = np.array([300.0, 2_400.0, 20_000.0, 200_000.0])
_WINDOWS_S = np.array([150.0, 600.0, 2_400.0, 14_400.0, 86_000.0])
_SOON_S, _LATER_S = 420.0, 1_800.0
_SLOTS, _LATE, _SHARED = 1 << 17, 2, 3
_NAME_STRIDE = 7_919  # a prime, which spreads users' job names over the slots
_PASSED_ON = 0.8  # of a delay, since the next job seldom follows without a gap

# The name of each column. A policy file stores these beside the model, so a column may be added
# or moved, but one whose meaning changes needs a new name. Sizes are in nodes' worth.
FEATURES: list[str] = []


def _columns(*names: str) -> int:
    """Add columns with these names, and return the place of the first."""
    FEATURES.extend(names)
    return len(FEATURES) - len(names)


HEIGHT = _columns("band")  # the band's number
UNUSED_S = _columns("band_unused_s")  # since demand last reached the band
ROOM = _columns("free_above_band")  # free nodes above the band's middle
QUEUED_HERE = _columns("queued_in_band")  # waiting jobs whose size falls in the band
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
SMALLEST = _columns("smallest_size")  # of the waiting jobs
DUE = _columns("due")  # jobs whose wait should end within _SOON_S
DUE_SIZE = _columns("due_size")
DUE_LATER = _columns("due_later_size")  # within _LATER_S
RUNNING = _columns("running")
ENDING = _columns("ending_size")  # of jobs that should end within _SOON_S
ENDING_LATER = _columns("ending_later_size")  # within _LATER_S
AT_LIMIT = _columns("at_limit_size")  # of jobs that reach their limit within _SOON_S
LAST_START_S = _columns("last_start_s")  # since a job last started
LAST_END_S = _columns("last_end_s")
ENDED_SIZE = _columns("ended_size")  # of jobs that ended lately
NET = _columns("net_growth")  # the recent rise in used nodes
# Jobs started lately, and their size, with each of these memories.
STARTS = _columns(*(f"started{of}_{s:.0f}s" for s in _MEMORIES_S for of in ("", "_size")))
# How far use rose above the present within each of these windows.
PEAKS = _columns(*(f"peak_{s:.0f}s" for s in _WINDOWS_S))
SIGNS = len(FEATURES)


class Reader:
    """Keeps the notes that the signs need. `read` must be given every View in turn."""

    def __init__(self, view: View) -> None:
        self.counts = np.bincount(view.site.kind)
        self._models = new_model(), new_model()  # of waits, and of run times
        # A job's id, and when its wait should end, when its run should, or how late it is.
        # The last part has a job's attempts so far and their mean wait, by its user and name.
        self._due = np.full((4, _SLOTS, 2), -1.0)
        self._used_at = np.full((len(self.counts), self.counts.max() + 2), view.now_s - 86_400)
        self._notes = np.zeros((len(self.counts), SIGNS))
        self._then_s = view.now_s
        self._rows = np.zeros((len(self.counts), len(BANDS), SIGNS), np.float32)
        self._tally = np.zeros(2)

    def read(self, view: View, merge_repeats: bool = False) -> tuple[Records, float, float]:
        """Return the signs by kind and band, the jobs begun since the last View, and their wait.

        With `merge_repeats`, a chain of retries or an array is one job, with its attempts' mean.
        """
        _read(
            view.now_s, self._then_s, view.site.kind, view.usable, view.held, view.queue,
            view.running, view.ended, *self._models, self._due, self._used_at, self._notes,
            self._rows, self._tally, merge_repeats,
        )  # fmt: skip
        self._then_s = view.now_s
        jobs, waited_s = self._tally.tolist()
        return self._rows, jobs, waited_s


@inner
def _size_class(size: float) -> int:
    return int(max(0.0, np.log2(size + 1e-3) + 10))


@inlined
def _due_s(
    due: Floats, which: int, model: Floats, rows: Records, i: int, began_s: float, now_s: float
) -> float:
    """When a wait or a run should end. It is predicted again once that time has passed."""
    job = rows[i]
    slot = np.uint64(job.job) % np.uint64(_SLOTS)
    if due[which, slot, 0] != job.job or due[which, slot, 1] <= now_s:
        name, limit_s = (job.name, job.limit_s) if which else (_size_class(job.size), np.inf)
        left_s = remaining_s(model, job.user, name, limit_s, now_s - began_s, 0.5)
        due[which, slot, 0], due[which, slot, 1] = job.job, now_s + left_s
    return float(due[which, slot, 1] - now_s)


@inner
def _note_start(
    rows: Records, i: int, ended: Records, then_s: float, waits: Floats, due: Floats, notes: Floats,
    tally: Floats, merge_repeats: bool,
) -> None:  # fmt: skip
    job = rows[i]
    slot = job.job % _SLOTS
    if job.given_s > then_s:
        learn(waits, job.user, _size_class(job.size), np.inf, job.given_s - job.submit_s)
        notes[job.kind, LAST_START_S] = 0
        for m in range(len(_MEMORIES_S)):
            notes[job.kind, STARTS + 2 * m] += 1
            notes[job.kind, STARTS + 2 * m + 1] += job.size
        due[_LATE, slot, 0], due[_LATE, slot, 1] = job.job, _passed_on_s(ended, job.given_s, due)
    if job.start_s > then_s and due[_LATE, slot, 0] == job.job:
        due[_LATE, slot, 1] += job.start_s - job.given_s
        wait_s = due[_LATE, slot, 1]
        shared = (job.user * _NAME_STRIDE + job.name) % _SLOTS
        if merge_repeats and job.repeat and due[_SHARED, shared, 0] > 0:
            due[_SHARED, shared, 0] += 1
            change_s = (wait_s - due[_SHARED, shared, 1]) / due[_SHARED, shared, 0]
            due[_SHARED, shared, 1] += change_s
            tally[1] += change_s
            return
        if merge_repeats:
            due[_SHARED, shared, 0], due[_SHARED, shared, 1] = 1, wait_s
        tally[0] += 1
        tally[1] += wait_s


@inner
def _passed_on_s(ended: Records, given_s: float, due: Floats) -> float:
    """A job that gets its nodes as a late one ends has waited for it."""
    low, high, late_s = 0, len(ended), 0.0
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ended[middle].end_s <= given_s else (low, middle)
    for i in range(low - 1, max(-1, low - 9), -1):
        slot = ended[i].job % _SLOTS
        if ended[i].end_s > given_s - 0.5 and due[_LATE, slot, 0] == ended[i].job:
            late_s = max(late_s, due[_LATE, slot, 1])
    return _PASSED_ON * late_s


@jit
def _read(
    now_s: float, then_s: float, kind: Ints, usable: Records, held: Floats, queue: Records,
    running: Records, ended: Records, waits: Floats, runs: Floats, due: Floats, used_at: Floats,
    notes: Floats, rows: Records, tally: Floats, merge_repeats: bool,
) -> None:  # fmt: skip
    step_s, one, zero = now_s - then_s, int64(1), int64(0)
    tally[0] = tally[1] = 0
    for c in range(len(notes)):
        notes[c, NET] = notes[c, NET] * np.exp(-step_s / 600) - notes[c, USED]
        for column in range(LAST_START_S):
            notes[c, column] = 0
        notes[c, YOUNGEST_S] = notes[c, SMALLEST] = 1e7
        notes[c, LAST_START_S] += step_s
        notes[c, LAST_END_S] += step_s
        notes[c, ENDED_SIZE] *= np.exp(-step_s / 300)
        for column in range(STARTS, PEAKS):
            notes[c, column] *= np.exp(-step_s / _MEMORIES_S[(column - STARTS) // 2])
        for band in range(len(BANDS)):
            rows[c, band, QUEUED_HERE] = 0
    for n in range(len(kind)):
        notes[kind[n], USED if held[n] > 0 else FREE] += usable[n]

    for i in range(len(ended)):
        job = ended[i]
        _note_start(ended, i, ended, then_s, waits, due, notes, tally, merge_repeats)
        learn(runs, job.user, job.name, job.limit_s, job.end_s - job.start_s)
        notes[job.kind, LAST_END_S] = 0
        notes[job.kind, ENDED_SIZE] += job.size
        if job.given_s > then_s:  # it came and went unseen; HEIGHT holds the largest such
            notes[job.kind, HEIGHT] = max(notes[job.kind, HEIGHT], job.size)
    for i in range(len(running)):
        job = running[i]
        if not job.start_s <= then_s:
            _note_start(running, i, ended, then_s, waits, due, notes, tally, merge_repeats)
        left_s = _due_s(due, one, runs, running, i, job.given_s, now_s)
        notes[job.kind, RUNNING] += 1
        if left_s < _LATER_S:
            notes[job.kind, ENDING] += job.size * (left_s < _SOON_S)
            notes[job.kind, ENDING_LATER] += job.size
        if job.given_s + job.limit_s < now_s + _SOON_S:
            notes[job.kind, AT_LIMIT] += job.size
    for i in range(len(queue)):
        job = queue[i]
        c, age_s = job.kind, now_s - job.submit_s
        fits, new = job.size <= notes[c, FREE], age_s < _SOON_S
        notes[c, QUEUED] += 1
        notes[c, QUEUED_SIZE] += job.size
        notes[c, NEW] += new
        notes[c, NEW_SIZE] += new * job.size
        notes[c, YOUNGEST_S] = min(notes[c, YOUNGEST_S], age_s)
        notes[c, SMALLEST] = min(notes[c, SMALLEST], job.size)
        if age_s > notes[c, ROOM]:  # which holds the oldest age
            notes[c, ROOM], notes[c, OLDEST_SIZE] = age_s, job.size
        if fits:
            left_s = _due_s(due, zero, waits, queue, i, job.submit_s, now_s)
            notes[c, FITTING] += 1
            notes[c, FITTING_SIZE] += job.size
            notes[c, DUE] += left_s < _SOON_S
            notes[c, DUE_SIZE] += job.size * (left_s < _SOON_S)
            notes[c, DUE_LATER] += job.size * (left_s < _LATER_S)
            band = 0
            while BANDS[band] < job.size:
                band += 1
            rows[c, band, QUEUED_HERE] += 1

    for c in range(len(notes)):
        used, top = int(notes[c, USED]), used_at.shape[1] - 1
        notes[c, NET] += used
        notes[c, HOUR], notes[c, WEEKDAY] = now_s / 3_600 % 24, (now_s / 86_400 + 3) % 7
        for level in range(min(top, used + int(np.ceil(notes[c, HEIGHT]))) + 1):
            used_at[c, level] = now_s
        level = min(top, used)
        for w in range(len(_WINDOWS_S)):  # how far above the present use lately rose
            while level < top and used_at[c, level + 1] > now_s - _WINDOWS_S[w]:
                level += 1
            notes[c, PEAKS + w] = level - used
        for band in range(len(BANDS)):
            below = BANDS[band - 1] if band else 0
            if band and below >= notes[c, FREE]:
                break
            height = (below + 1 + min(BANDS[band], int(notes[c, FREE]))) // 2
            for column in range(USED, PEAKS):
                rows[c, band, column] = rows[c, 0, column] if band else np.arcsinh(notes[c, column])
            for column in range(PEAKS, SIGNS):
                rows[c, band, column] = min(3.0, np.log1p(notes[c, column] / max(1, height)))
            # Nodes' worths are given against the band's height.
            for column in (FITTING_SIZE, NEW_SIZE, DUE_SIZE, DUE_LATER, ENDED_SIZE, ENDING, NET):
                rows[c, band, column] = np.arcsinh(notes[c, column] / max(1, height))
            for column in (USED, FREE, HOUR, WEEKDAY):
                rows[c, band, column] = notes[c, column]
            rows[c, band, HEIGHT] = band
            rows[c, band, ROOM] = np.arcsinh(notes[c, FREE] - height)
            rows[c, band, UNUSED_S] = np.log1p(now_s - used_at[c, min(top, used + height)])
