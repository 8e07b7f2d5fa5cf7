"""Feeds task events through the pairing, and stores the attempts."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.database import literal, run_on
from wattback.core.units import DAY_US, GIB, HOUR_US, SECOND_US
from wattback.readers.intake import Intake
from wattback.readers.tables import quick
from wattback.readers.traces.google.pairing import ENDINGS, SCHEDULE, TASK_BITS, WAITING, pair

TRACE_START_US = 600 * SECOND_US  # earlier times mean "before the trace"
AFTER_US = 2**62  # and later ones "after the trace"
LAST_US = 120 * 365 * DAY_US  # which lets times count from 1970, as well as from the trace's start
# The traces give memory as a share of the largest machine's. Only ratios matter to the ledger.
LARGEST_MEMORY_BYTES = 32 * GIB
_MAX_SHARES = 1e6
_BATCH_EVENTS = 400_000  # more would fall out of the processor's cache
_FILE_ATTEMPTS = 500_000
_SILENCE_US = 7 * DAY_US


@dataclass
class TaskStream:
    """Turns task events, given in order of time, into attempts. `offset_us` moves them to UTC.

    Attempts are named from the SQL table `job_names(job, name)`.
    """

    intake: Intake
    offset_us: int
    _files: list[str] = field(default_factory=list)
    _batch: list[pa.Table] = field(default_factory=list)
    _paired: list[pa.Table] = field(default_factory=list)
    _new_events: int = 0
    _open_events: int = 0
    _unsized: int = 0
    _last_us: int | None = None
    _blind_from_us: int | None = None

    def add_file(self, name: str, blocks: Iterable[pa.Table], follows_on: bool) -> None:
        """Add a file's events. Unless it `follows_on` from the last, an hour's silence is a gap.

        The blocks have `user`, `line`, and the float columns `time`, `job`, `task`, `machine`,
        `type`, `priority`, `cpus` and `memory`.
        """
        self._files.append(name)
        silence_us = _SILENCE_US if follows_on else HOUR_US
        for block in blocks:
            events = self._checked(block)
            if not len(events):
                continue
            times = events["time"].to_numpy().clip(TRACE_START_US)
            last_us = TRACE_START_US if self._last_us is None else self._last_us
            if times[0] - last_us > silence_us:
                self._start_gap(int(times[0]))
            silence_us = _SILENCE_US
            cuts = [0, *np.flatnonzero(np.diff(times) > _SILENCE_US) + 1, len(times)]
            for first, stop in itertools.pairwise(cuts):
                if first:
                    self._start_gap(int(times[first]))
                self._last_us = max(self._last_us or 0, int(times[first:stop].max()))
                self._push(events.slice(first, stop - first))

    def close(self) -> None:
        """End the open attempts at the last event, and store all that are not yet stored."""
        self._flush(self._last_us)
        self._write()
        if self._blind_from_us is not None and self._last_us is not None:
            span = (self._blind_from_us + self.offset_us, self._last_us + self.offset_us)
            self.intake.blind.append(span)
        if self._unsized:
            self.intake.assumptions.append(
                f"Attempts that state no CPU request ({self._unsized:,}) put no load on their "
                "machine."
            )

    def _start_gap(self, resumes_us: int) -> None:
        """Close the open attempts at a gap in the events, and mark all later time as blind.

        Tasks that run through a gap leave no event, so no machine is known to be idle after it.
        """
        self._flush(self._last_us)
        if self._blind_from_us is None:
            self._blind_from_us = self._last_us or resumes_us

    def _push(self, events: pa.Table) -> None:
        self._batch.append(events)
        self._new_events += len(events)
        # Open events are sorted again with each batch, so they must not be most of it.
        if self._new_events >= max(_BATCH_EVENTS, 2 * self._open_events):
            self._flush(None)

    def _checked(self, block: pa.Table) -> pa.Table:
        """Return a block's valid events with the columns that `pair` needs, and reject others."""
        time, job, task, kind = (block[name].to_numpy() for name in ("time", "job", "task", "type"))
        valid = ((time >= 0) & (time <= LAST_US)) | (time >= AFTER_US)
        valid &= (job >= 0) & (job < 2 ** (63 - TASK_BITS))
        valid &= (task >= 0) & (task < 2**TASK_BITS) & (kind >= 0) & (kind <= 8)
        for request in (block["cpus"], block["memory"]):
            shares = request.fill_null(0).to_numpy()
            valid &= (shares >= 0) & (shares <= _MAX_SHARES)
        valid &= ~(np.abs(block["machine"].to_numpy()) > 2**53)
        if not valid.all():
            reason = "its time, job, task, event type or request is missing or out of range"
            self._flag(self._with_file(block.filter(~valid)), "rejected", reason)
        # Updates change no attempt.
        used = valid & (kind <= max(ENDINGS)) & (time < AFTER_US)
        if not used.all():
            block = block.filter(used)
            time, job, task, kind = (values[used] for values in (time, job, task, kind))
        events = self._with_file(block.select(["machine", "priority", "cpus", "memory", "line"]))
        columns = {
            "user": pc.dictionary_encode(quick.trimmed(block["user"]).combine_chunks()),
            "key": job.astype(np.int64) << TASK_BITS | task.astype(np.int64),
            "time": time.astype(np.int64),
            "type": kind.astype(np.int8),
            "submit": np.full(len(block), -1),
        }
        for name, values in columns.items():
            events = events.append_column(name, [values])
        # A file re-sorted in a spreadsheet keeps each task's events of one instant in order.
        return events.sort_by("time") if (np.diff(time) < 0).any() else events

    def _with_file(self, table: pa.Table) -> pa.Table:
        return table.append_column("file", [np.full(len(table), len(self._files), np.int32)])

    def _flag(self, rows: pa.Table, action: str, reason: str) -> None:
        if len(rows):
            run_on(
                self.intake.db,
                rows.select(["file", "line"]),
                f"""INSERT INTO problem_rows BY NAME
                    SELECT {literal(self._files)}[file] AS file, line, '{action}' AS action,
                           {literal(reason)} AS reason FROM block""",
            )

    def _flush(self, close_at: int | None) -> None:
        """Pair the batch. With `close_at`, the attempts that are open end at that time."""
        if not self._batch:
            return
        events = pa.concat_tables(self._batch).unify_dictionaries().combine_chunks()
        self._batch, self._new_events = [], 0
        paired = pair(events, close_at)
        self._open_events = len(paired.still_open)
        if self._open_events:
            self._batch = [paired.still_open]
        self._flag(paired.unpaired, "unpaired", "a task ends whose start is not in these files")
        self._paired.append(self._attempts(paired.attempts))
        if sum(map(len, self._paired)) >= _FILE_ATTEMPTS:
            self._write()

    def _write(self) -> None:
        if self._paired:
            self.intake.write_attempts(self._paired)
            self._paired = []

    def _attempts(self, paired: pa.Table) -> pa.Table:
        """Return paired events as rows of the History's attempts."""
        key, time, end, submit, kind, ending = (
            paired[name].to_numpy() for name in ("key", "time", "end", "submit", "type", "ending")
        )
        ran = kind == SCHEDULE
        if paired["cpus"].null_count:
            self._unsized += int(np.sum(ran & np.isnan(paired["cpus"].to_numpy())))
        start_us, end_us, submit_us = (
            t.clip(TRACE_START_US) + self.offset_us for t in (time, np.maximum(time, end), submit)
        )
        job = pc.dictionary_encode(pa.array(key >> TASK_BITS))
        task = pc.dictionary_encode(pa.array(key & (2**TASK_BITS - 1)))
        which = pc.index_in(ending, pa.array(ENDINGS, pa.int64()))
        states, outcomes = (pa.array(words) for words in zip(*ENDINGS.values(), strict=True))
        placed = ran & ~np.isnan(machine := paired["machine"].to_numpy())
        offsets = np.append(0, np.cumsum(placed)).astype(np.int32)
        nodes = pa.array(machine[placed].astype(np.int64)).cast(pa.string())
        user = paired["user"].combine_chunks()
        return pa.table(
            {
                "job": _coded(job.indices, job.dictionary.cast(pa.string())),
                "task": _coded(
                    task.indices,
                    pc.binary_join_element_wise("", task.dictionary.cast(pa.string()), "."),
                ),
                "chain": key,
                "name": self._names_of(job.dictionary).take(job.indices),
                "user": _coded(
                    pc.if_else(
                        pc.equal(user.indices, user.dictionary.index("").as_py()),
                        None,
                        user.indices,
                    ),
                    user.dictionary,
                ),
                "priority": pc.cast(paired["priority"], pa.int64(), safe=False),
                "state": _coded(which, states),
                "outcome": pc.dictionary_encode(outcomes).take(which),
                "ran": ran,
                "submit_us": pa.array(submit_us, mask=submit < 0),
                "eligible_us": pa.array(submit_us, mask=submit < 0),
                "start_us": pa.array(start_us, mask=~ran),
                "end_us": pa.array(end_us, mask=ending == WAITING),
                "run_s": pa.array((end_us - start_us) / SECOND_US, mask=~ran),
                "began_earlier": ran & (time < TRACE_START_US),
                "cpus": paired["cpus"].fill_null(0),
                "memory_bytes": pc.multiply(paired["memory"], float(LARGEST_MEMORY_BYTES)),
                "node_count": np.ones(len(key), np.int32),
                "nodes": pa.ListArray.from_arrays(offsets, nodes, mask=pa.array(~placed)),
            }
        )

    def _names_of(self, jobs: pa.Array) -> pa.Array:
        known = self._job_names
        return known["name"].combine_chunks().take(pc.index_in(jobs, known["job"].combine_chunks()))

    @cached_property
    def _job_names(self) -> pa.Table:
        query = "SELECT CAST(job AS BIGINT) AS job, CAST(name AS VARCHAR) AS name FROM job_names"
        return self.intake.db.sql(query).to_arrow_table()


def _coded(indices: pa.Array, words: pa.Array) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indices, words)
