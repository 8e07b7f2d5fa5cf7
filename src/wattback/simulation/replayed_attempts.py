"""The table `attempts` of a run: each run is its logged attempt, with what the replay changed.

A run keeps its logged attempt's watts and load, for as long as it now lasts. A power mode changes
its reading here, and the model's watts through the table `modes`. The log is read once, and its
text is copied as it is coded there, so the runs come in the log's order.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.history import schema
from wattback.history.history import ROW_GROUP, History
from wattback.simulation import changed_attempts, mapped, mode_spells
from wattback.simulation.kernel import records as k
from wattback.simulation.run import Trace
from wattback.simulation.workload import Workload

_SCHEMA = schema.arrow_schema("attempts")
_CODED = ("cluster", "name", "user", "account", "queue", "state", "outcome", "gpu_model")
_OF_TASKS = ("start", "end", "outcome", "first_logged", "width")
_OUTCOMES = pa.array(schema.OUTCOMES)


def logged_parts(history: History) -> Iterator[pa.Table]:
    """Yield the log's attempts, without their nodes and the columns that are empty."""
    for path in history.files["attempts"]:
        coded = set(_CODED) & set(pq.read_schema(path).names)
        with pq.ParquetFile(path, read_dictionary=coded) as file:
            for n in range(file.num_row_groups):
                group = file.metadata.row_group(n)
                filled = {
                    chunk.path_in_schema.partition(".")[0]
                    for chunk in map(group.column, range(group.num_columns))
                    if not chunk.statistics or chunk.statistics.null_count < chunk.num_values
                }
                names = [name for name in _SCHEMA.names if name in filled - {"nodes"}]
                for batch in file.iter_batches(2 * ROW_GROUP, [n], names, use_threads=False):
                    yield pa.Table.from_batches([batch])


class ReplayedAttempts:
    """The runs of a trace as attempts. The `unmetered` tasks lose their readings.

    Once `parts` has ended, `run_of` has the row of `trace.runs` that each attempt is. The attempts
    after those failed for want of what they asked for, and were run again.
    """

    def __init__(self, workload: Workload, trace: Trace, unmetered: Flags | None) -> None:
        self._workload, self._trace = workload, trace
        self._unmetered = (
            np.ones(len(workload.tasks), bool) if trace.changed.by_model else unmetered
        )
        self._names = pa.array(workload.site.names, pa.string())
        attempts = workload.attempts[mapped.column(trace.runs, "job")]
        self._by_attempt = np.argsort(attempts, kind="stable")
        self._counts = np.bincount(attempts, minlength=workload.extent.last_attempt + 1)
        self._firsts = self._counts.cumsum() - self._counts
        self.run_of = np.empty(len(attempts), np.int64)

    def parts(self, logged: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield the rows for these parts of the log."""
        count, failed, requests = 0, [], self._trace.changed.requests
        for part in logged:
            attempts = part["attempt"].to_numpy()
            counts = self._counts[attempts]
            rows = self._by_attempt[_ranges(self._firsts[attempts], counts)]
            if not len(rows):
                continue
            if (counts != 1).any():
                part = part.take(np.repeat(np.arange(len(part)), counts))
            runs = self._trace.runs.take(rows)
            own = self._columns(runs, part)
            if requests is not None and requests["lost_share"][runs["job"]].any():
                lost_rows = requests["lost_share"][runs["job"]] > 0
                own, lost = changed_attempts.split_reruns(own, requests[runs["job"]])
                failed.append((part.filter(lost_rows), lost))
            self.run_of[count : count + len(rows)] = rows
            yield _replayed(part, own, count)
            count += len(rows)
            mapped.release()
        for part, lost in failed:
            yield _replayed(part, lost, count)
            count += len(part)

    def _columns(self, runs: Records, logged: pa.Table) -> pa.Table:
        """Return what the replay says of these runs, whose attempts are `logged`."""
        workload, modes, job = self._workload, self._trace.modes, runs["job"]
        tasks = {name: workload.column(name)[job] for name in _OF_TASKS}
        logged_us, lasted = tasks["end"] - tasks["start"], runs["end"] - runs["start"]
        # A run that only its node's outage made a node failure must say so, once it is elsewhere.
        restated = runs["outcome"] != tasks["outcome"]
        restated |= ~runs["as_logged"] & (tasks["outcome"] == k.NODE_FAILURE)
        work = mode_spells.work_between(modes, job, runs["start"], runs["end"])
        metered_us = mode_spells.metered_time(modes, runs)
        return pa.table(
            {
                **{f"{n}_us": runs[n] + workload.origin_us for n in ("submit", "start", "end")},
                "stretch": np.where(logged_us > 0, lasted / logged_us.clip(1), 1),
                "run_time": np.where(work > 0, lasted / work.clip(1e-9), 1),
                "outcome": _OUTCOMES.take(pa.array(runs["outcome"].copy(), mask=~restated)),
                "saved_s": runs["saved"] / 1e6,
                "spent_s": runs["spent"] / 1e6,
                "metered_stretch": pa.array(
                    np.where(logged_us > 0, metered_us / logged_us.clip(1), 1),
                    mask=None if self._unmetered is None else self._unmetered[job],
                ),
                **self._placement(runs, tasks, logged),
            }
        )

    def _placement(
        self, runs: Records, tasks: dict[str, Ints], logged: pa.Table
    ) -> dict[str, pa.Array]:
        """Return the runs' `nodes`, and what they held of each.

        That is what the log says if they are its nodes, and else is given only if it is uneven.
        """
        width, named = runs["width"].astype(np.int64), runs["width"] > 0
        placed = self._trace.placed.take(_ranges(runs["first"], width))
        owner, offsets = np.repeat(np.arange(len(runs)), width), np.append(0, width.cumsum())

        def lists(values: pa.Array | Floats, given: Flags) -> pa.Array:
            kept = pa.array(values) if given[owner].all() else pa.array(values).filter(given[owner])
            ends = pa.array(np.append(0, (width * given).cumsum()), pa.int32())
            return pa.ListArray.from_arrays(ends, kept, mask=pa.array(~given))

        def any_of_run(marked: Flags) -> Flags:
            return np.bincount(owner[marked], minlength=len(runs)) > 0

        columns = {"nodes": lists(self._names.take(placed["node"].copy()), named)}
        cpus = placed["cpus"]
        uneven = any_of_run(cpus != cpus[offsets[owner]])
        sizes = [name for name in ("node_cpus", "node_gpus") if name in logged.column_names]
        if not (sizes or uneven.any()):
            return columns
        same = named & (tasks["first_logged"] >= 0) & (tasks["width"] == width)
        if same.any():
            nodes = self._workload.logged["node"].take(_ranges(tasks["first_logged"], width * same))
            differs = np.zeros(len(owner), bool)
            differs[same[owner]] = nodes != placed["node"][same[owner]]
            same &= ~any_of_run(differs)
        with np.errstate(invalid="ignore"):
            shares = cpus * _floats(logged, "cpus")[owner] / np.bincount(owner, cpus)[owner]
        others = {"node_cpus": lists(pa.array(shares, from_pandas=True), uneven & ~same)}
        for name in sizes:
            other = others.get(name, pa.nulls(len(runs), logged[name].type))
            others[name] = pc.if_else(same, logged[name], other.cast(logged[name].type))
        return columns | others


def _replayed(logged: pa.Table, runs: pa.Table, first: int) -> pa.Table:
    """Return these attempts, each as the run in the same row made it, numbered from `first`."""
    submit_us, start_us, end_us = (runs[f"{n}_us"].to_numpy() for n in ("submit", "start", "end"))
    stretch, run_time, run_s = (
        _floats(runs, "stretch"),
        _floats(runs, "run_time"),
        _floats(logged, "run_s"),
    )
    had_length = _floats(logged, "end_us") > _floats(logged, "start_us")
    new_s = np.where(end_us != start_us, (end_us - start_us) / 1e6, run_s)
    amounts = {
        "run_s": np.where(had_length, run_s * stretch, new_s),
        "cpu_used_s": _floats(logged, "cpu_used_s") * stretch,
        "cpu_held_s": _floats(logged, "cpu_held_s") * stretch,
        "energy_j": _floats(logged, "energy_j") * _floats(runs, "metered_stretch"),
    }
    for name, own in (("saved_s", "saved_s"), ("checkpoint_s", "spent_s")):
        seconds = _floats(runs, own)
        amounts[name] = run_time * np.where(seconds != 0, seconds, _floats(logged, name))

    dropped = ("node_cpus", "node_gpus")
    columns = {name: logged[name] for name in logged.column_names if name not in dropped}
    columns |= {name: pa.array(values, from_pandas=True) for name, values in amounts.items()}
    taken = ("submit_us", "start_us", "end_us", "nodes", *dropped)
    columns |= {name: runs[name] for name in taken if name in runs.column_names}
    columns["attempt"] = np.arange(first, first + len(runs))
    widths = pc.list_value_length(runs["nodes"])
    columns["node_count"] = pc.coalesce(widths, columns.get("node_count", widths))
    if "eligible_us" in columns:
        held_us = np.fmax(0, _floats(logged, "eligible_us") - _floats(logged, "submit_us"))
        eligible_us = np.minimum(start_us, submit_us + held_us.astype(np.int64))
        is_null = logged["eligible_us"].is_null().to_numpy()
        columns["eligible_us"] = pa.array(eligible_us, mask=is_null)
    if runs["outcome"].null_count < len(runs):
        for name, new in (("outcome", runs["outcome"]), ("state", pc.utf8_upper(runs["outcome"]))):
            old = columns.get(name, new).cast(pa.string())
            columns[name] = pc.coalesce(new, old).dictionary_encode()
    return pa.table(columns)


def _floats(table: pa.Table, name: str) -> Floats:
    """Return a column with NaN for null. Times in microseconds are exact until the year 2255."""
    if name not in table.column_names:
        return np.full(len(table), np.nan)
    return np.asarray(table[name].cast(pa.float64(), safe=False).to_numpy())


def _ranges(firsts: Ints, counts: Ints) -> Ints:
    """Return the numbers of these ranges, one range after another."""
    return np.asarray(
        np.repeat(firsts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
    )
