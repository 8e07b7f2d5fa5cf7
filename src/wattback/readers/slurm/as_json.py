"""`sacct --json`, `sinfo --json` and `scontrol show node --json`, from Slurm 21.08 on.

Each record is spelt as the text commands would print it, and then read the same way.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from wattback import progress
from wattback.errors import InputError
from wattback.readers import json_items
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.slurm import nodes
from wattback.readers.slurm.sacct import add_jobs
from wattback.readers.slurm.sacct_columns import COLUMNS
from wattback.readers.source import Source
from wattback.readers.tables import typed

_JOB_PATHS = {
    "JobName": "name",
    "Cluster": "cluster",
    "User": "user",
    "Account": "account",
    "Partition": "partition",
    "Priority": "priority",
    "NodeList": "nodes",
    "NNodes": "allocation_nodes",
    "Submit": "time.submission",
    "Eligible": "time.eligible",
    "Start": "time.start",
    "End": "time.end",
    "ElapsedRaw": "time.elapsed",
    "TimelimitRaw": "time.limit",
}
_NAMES = (*_JOB_PATHS, "JobID", "State", "AllocTRES", "Suspended", "TotalCPU", "TRESUsageInTot")
_NODE_PATHS = {
    "nodename": "name",
    "cputot": "cpus",
    "threadspercore": "threads",
    "realmemory": "real_memory",
    "gres": "gres",
}
_SCHEMA = pa.schema([*((name, pa.string()) for name in _NAMES), ("line", pa.int64())])
# Flags that the text form prints in place of the base state.
_FLAGS = ("RESIZING", "REQUEUED", "REVOKED")


def recognise(source: Source, _: ReadOptions) -> int:
    return CERTAIN if re.match(r'\s*\{\s*"', source.head) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    for source in sources:
        if re.match(r'(?s)((?!"jobs").)*"nodes"\s*:\s*\[', source.head[:4096]):
            records = enumerate(json_items.items(source, "nodes"), 1)
            fields = (
                (n, {k: _get(node, p) for k, p in _NODE_PATHS.items()}) for n, node in records
            )
            nodes.add_nodes(source, fields, intake)
        else:
            headers = {name: name for name in _NAMES}
            typed.load_blocks(source, _blocks(source, intake), headers, COLUMNS, intake)
            add_jobs(set(_NAMES), intake)


def _blocks(source: Source, intake: Intake) -> Iterator[pa.Table]:
    jobs = enumerate(json_items.items(source, "jobs"), 1)
    while rows := [row for n, job in islice(jobs, 20_000) for row in _rows(n, job, source)]:
        intake.rows[source.name] += len(rows) - sum("." in row["JobID"] for row in rows)
        progress.tell(f"Reading {source.name}: {intake.rows[source.name]:,} jobs")
        yield pa.Table.from_pylist(rows, _SCHEMA)


def _rows(number: int, job: Any, source: Source) -> Iterator[dict[str, Any]]:
    """The job's row, and one that sums up its steps' use of GPUs."""
    if not isinstance(_get(job, "time"), dict) or _get(job, "job_id") is None:
        raise InputError(
            f"{source.name}, job {number}: missing columns: job_id with time.start, time.end and "
            "tres.allocated. Give the output of `sacct --json`; squeue's has no history."
        )
    steps = _list(job, "steps")
    used_s = _cpu_s(job) or sum(map(_cpu_s, steps))
    row = {name: _text(_get(job, path)) for name, path in _JOB_PATHS.items()}
    yield row | {
        "line": number,
        "JobID": _job_id(job),
        "State": _state(_get(job, "state.current")),
        "AllocTRES": ",".join(f"{k}={v}" for k, v in _tres(job, "tres.allocated").items()),
        "Suspended": _clock(_number(job, "time.suspended")),
        "TotalCPU": _clock(used_s),
    }
    busy = [
        percent * _number(step, "time.elapsed")
        for step in steps
        if (percent := _tres(step, "tres.requested.total").get("gres/gpuutil")) is not None
    ]
    if busy:
        use = {"TRESUsageInTot": f"gres/gpuutil={sum(busy)}", "ElapsedRaw": "1"}
        yield use | {"line": -number, "JobID": f"{_job_id(job)}.all", "Start": row["Start"]}


def _get(record: Any, path: str) -> Any:
    """The value at a dotted path. From 23.02 a number may be `{set, infinite, number}`."""
    for key in path.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    if isinstance(record, dict) and "set" in record:
        return record.get("number") if record["set"] and not record.get("infinite") else None
    return record


def _number(record: Any, path: str) -> float:
    value = _get(record, path)
    return value if isinstance(value, int | float) else 0


def _list(record: Any, path: str) -> list[Any]:
    value = _get(record, path)
    return value if isinstance(value, list) else []


def _text(value: Any) -> str | None:
    return None if value is None else str(value)


def _clock(seconds: float) -> str:
    return f"{int(seconds // 60)}:{seconds % 60:09.6f}"


def _cpu_s(record: Any) -> float:
    return _number(record, "time.total.seconds") + _number(record, "time.total.microseconds") / 1e6


def _tres(record: Any, path: str) -> dict[str, float]:
    return {
        "/".join(str(part) for part in (_get(item, "type"), _get(item, "name")) if part): count
        for item in _list(record, path)
        if isinstance(count := _get(item, "count"), int | float) and count >= 0
    }


def _state(state: Any) -> str | None:
    """From 23.11 the state is a list: the base state, and any flags."""
    words = [str(word) for word in state] if isinstance(state, list) else [_text(state)]
    return next((word for word in words if word in _FLAGS), words[0] if words else None)


def _job_id(job: Any) -> str:
    if leader := _get(job, "array.job_id"):
        task = _get(job, "array.task_id")
        return f"{leader}_{task}" if task is not None else f"{leader}_[{_get(job, 'array.task')}]"
    if leader := _get(job, "het.job_id"):
        return f"{leader}+{_get(job, 'het.job_offset') or 0}"
    return str(job["job_id"])


FORMAT = Format("slurm-json", recognise, read)
