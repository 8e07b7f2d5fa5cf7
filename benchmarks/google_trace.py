"""Generates a trace in Google's 2011 format, of any size, shaped like the real parts.

As in them: 57 events a second in parts of 83 minutes, a full cell at time 0, jobs of many
tasks, 930 hashed users, and crash loops behind most failures.
"""

import base64
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xopen import xopen

ZERO_US, PART_US, PART_EVENTS = 600_000_000, 5_011_000_000, 288_000
MACHINES = 12_500
EVICT, FAIL, FINISH, KILL = 2, 3, 4, 5
_REQUESTS = np.array(["0.006248", "0.0125", "0.01874", "0.025", "0.03125", "0.0625"])


def write(folder: Path, events: int, usage_rows: int = 0, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    users = np.array([base64.b64encode(rng.bytes(32)).decode() for _ in range(930)])
    parts = max(1, round(events / PART_EVENTS))
    _write_machines(folder, parts, rng)
    later = _attempts(rng, 0, min(130_000, events // 10), resident=True)
    per_part = (events - 2 * len(later)) // parts // 3
    for part in range(parts):
        first, stop = ZERO_US + part * PART_US, ZERO_US + (part + 1) * PART_US
        runs = pa.concat_tables([later, _attempts(rng, part, per_part)])
        name = f"part-{part:05}-of-{parts:05}.csv.gz"
        _save(folder / "task_events" / name, [_events(runs, first * bool(part), stop, users)])
        if usage_rows:
            _save(folder / "task_usage" / name, _usage(runs, first, stop, usage_rows // parts, rng))
        later = runs.filter(pc.greater_equal(runs["end"], stop))


def _attempts(rng: np.random.Generator, part: int, count: int, resident: bool = False) -> pa.Table:
    """Attempts in order of task, where a quarter belong to tasks that fail ten times over."""
    loops = 0 if resident else count // 40
    tries = np.concatenate([np.full(loops, 10), np.ones(count - 10 * loops, int)])
    task = np.repeat(np.arange(len(tries)), tries)
    job = task // 38 + 6_000_000_000 + 10_000 * (part + 1) * (not resident)
    wait = rng.exponential(20e6, count).astype(int) + 1
    run = rng.lognormal(np.log(400e6), 1.4, count).astype(int) + 1
    submit = ZERO_US + part * PART_US + rng.integers(PART_US, size=len(tries))[task]
    before = np.cumsum(wait + run) - (wait + run)
    submit += before - before[(np.cumsum(tries) - tries)[task]]
    if resident:
        submit, wait, run = submit * 0, wait * 0, rng.exponential(5e12, count).astype(int) + ZERO_US
    ending = rng.choice([EVICT, FAIL, FINISH, KILL], count, p=[0.16, 0.05, 0.5, 0.29])
    columns = {
        "job": job,
        "task": task % 38,
        "machine": 4_000_000 + rng.integers(MACHINES, size=count),
    }
    times = {"submit": submit, "start": submit + wait, "end": submit + wait + run}
    return pa.table(columns | times | {"ending": np.where(task < loops, FAIL, ending)})


def _events(runs: pa.Table, first: int, stop: int, users: np.ndarray) -> pa.Array:
    count = len(runs)
    time = np.concatenate([runs[name].to_numpy() for name in ("end", "submit", "start")])
    kind = np.concatenate([runs["ending"].to_numpy(), np.zeros(count, int), np.ones(count, int)])
    inside = np.flatnonzero((time >= first) & (time < stop))
    order = inside[np.argsort(time[inside], kind="stable")]
    rows, kind = runs.take(order % count), kind[order]
    job = rows["job"].to_numpy()
    machine = pc.if_else(kind == 0, "", rows["machine"].cast(pa.string()))
    user = pa.array(users).take((job * 7919 % 930) ** 2 // 930)
    cpus, memory = (pa.array(_REQUESTS).take(job // n % 6) for n in (1, 6))
    values = (time[order], "", job, rows["task"], machine, kind, user, job % 4, job % 10)
    return _lines(*values, cpus, memory, "0.0001154", "0")


def _usage(
    runs: pa.Table, first: int, stop: int, rows: int, rng: np.random.Generator
) -> Iterator[pa.Array]:
    """Five-minute samples of what runs, thinned or repeated to the number asked for."""
    samples = np.round(rng.random((1000, 14)) / 50, 6)
    tails = pa.array([",".join(map(str, row)) for row in samples])
    start, end = runs["start"].to_numpy(), runs["end"].to_numpy()
    windows = np.linspace(first, stop, 18).astype(int)
    for opens, closes in itertools.pairwise(windows):
        running = np.flatnonzero((start < closes) & (end > opens))
        chosen = np.resize(running, rows // 17)
        part, pick = runs.take(chosen), rng.integers(1000, size=len(chosen))
        rate = pa.array(samples[:, 0].astype(str)).take(pick)
        span = start[chosen].clip(opens), end[chosen].clip(max=closes)
        yield _lines(*span, part["job"], part["task"], part["machine"], rate, tails.take(pick))


def _write_machines(folder: Path, parts: int, rng: np.random.Generator) -> None:
    cpus = rng.choice(["0.25", "0.5", "1"], MACHINES, p=[0.01, 0.93, 0.06])
    failed = rng.choice(MACHINES, min(MACHINES, 18 * parts), replace=False)
    down = ZERO_US + rng.integers(parts * PART_US, size=len(failed))
    up = down + rng.lognormal(np.log(1.5e9), 1.5, len(failed)).astype(int)
    time = np.concatenate([np.zeros(MACHINES, int), down, up])
    order = np.argsort(time, kind="stable")
    machine = np.concatenate([np.arange(MACHINES), failed, failed])[order]
    kind = np.repeat([0, 1, 0], [MACHINES, len(failed), len(failed)])[order]
    lines = _lines(time[order], machine + 4_000_000, kind, "platform", cpus[machine], "0.4995")
    _save(folder / "machine_events/part-00000-of-00001.csv.gz", [lines])


def _lines(*columns: object) -> pa.Array:
    texts = (c if isinstance(c, str) else pc.cast(c, pa.string()) for c in columns)
    return pc.binary_join_element_wise(pc.binary_join_element_wise(*texts, ","), "", "\n")


def _save(path: Path, blocks: Iterator[pa.Array] | list[pa.Array]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with xopen(path, "wb", threads=0, compresslevel=2) as file:
        for block in blocks:
            lines = block.combine_chunks() if isinstance(block, pa.ChunkedArray) else block
            file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py() or 0])
