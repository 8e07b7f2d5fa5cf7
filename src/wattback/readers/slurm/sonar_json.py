"""The JSON of `sonar slurm`: one document for each time that it asked sacct."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from wattback.readers import json_items
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.slurm.sacct import add_jobs
from wattback.readers.slurm.sacct_columns import COLUMNS, clock
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.rows import in_batches

_COPIED = {
    "JobName": "job_name",
    "State": "job_state",
    "User": "user_name",
    "Account": "account",
    "Partition": "partition",
    "Submit": "submit_time",
    "Start": "start_time",
    "End": "end_time",
    "ReqCPUS": "requested_cpus",
    "ReqNodes": "requested_node_count",
    "ElapsedRaw": "ElapsedRaw",
}
_NAMES = (
    *_COPIED,
    *("JobID", "Cluster", "NodeList", "AllocTRES", "Priority", "Timelimit", "Suspended"),
    "TotalCPU",
)
_SCHEMA = pa.schema([*((name, pa.string()) for name in _NAMES), ("line", pa.int64())])
# In a limit or a priority, 0 is "not set" and 1 is "infinite". Any other value is 2 too large.
_BIAS = 2
# The last record of each job or step that has not ended, by cluster, job and step.
OpenRecords = dict[tuple[str, ...], dict[str, Any]]


def recognise(source: Source, _: ReadOptions) -> int:
    """Claim JSON that has Sonar's `slurm_jobs`, or its envelope for jobs."""
    head = json_items.document_head(source)
    pattern = r'"slurm_jobs"\s*:|"type"\s*:\s*"jobs?"\s*,\s*"attributes"'
    return CERTAIN if re.search(pattern, head) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add each job and step as a row of sacct's, and reject those with no id or state."""
    open_records: OpenRecords = {}
    for source in sources:
        blocks = in_batches(_blocks(source, open_records), source, intake)
        typed.load_blocks(source, blocks, {name: name for name in _NAMES}, COLUMNS, intake)
        typed.reject(intake, "it has no job_id or job_state", "JobID IS NULL OR State IS NULL")
        add_jobs(set(_NAMES), intake)


def _blocks(source: Source, open_records: OpenRecords) -> Iterator[pa.Table]:
    records = enumerate(_records(source, open_records), 1)
    while rows := [_row(record) | {"line": n} for n, record in islice(records, 20_000)]:
        yield pa.Table.from_pylist(rows, _SCHEMA)


def _records(source: Source, open_records: OpenRecords) -> Iterator[dict[str, Any]]:
    """Yield flat records. Sonar need not repeat the fields of a job that it has sent before."""
    in_list = json_items.document_head(source).lstrip().startswith("[")
    path = "item.data.attributes" if in_list else "data.attributes"
    for document in map(_object, json_items.values(source, path, several=True)):
        jobs = document.get("slurm_jobs")
        for job in map(_object, jobs if isinstance(jobs, list) else []):
            fields = job | _object(job.get("sacct")) | {"cluster": document.get("cluster")}
            key = tuple(str(fields.get(name) or "") for name in ("cluster", "job_id", "job_step"))
            record = open_records.pop(key, {}) | {k: v for k, v in fields.items() if v}
            # The elapsed time of an earlier record is out of date.
            record["ElapsedRaw"] = fields.get("ElapsedRaw")
            if record.get("job_state") in ("PENDING", "RUNNING", "SUSPENDED"):
                open_records[key] = record
            yield record


def _row(record: dict[str, Any]) -> dict[str, Any]:
    """Return a flat record as the text of sacct's fields."""
    nodes = record.get("nodes")
    limit_s, priority = (_number(record, name) - _BIAS for name in ("time_limit", "priority"))
    row = {name: record.get(key) for name, key in _COPIED.items()} | {
        "JobID": _job_id(record),
        "Cluster": record.get("cluster"),
        "NodeList": ",".join(map(str, nodes)) if isinstance(nodes, list) else nodes,
        "AllocTRES": record.get("allocated_resources") or record.get("AllocTRES"),
        "Priority": priority if priority >= 0 else None,
        # Sonar's manual gives the limit in minutes, but its code writes seconds.
        "Timelimit": clock(limit_s) if limit_s > 0 else None,
        "Suspended": clock(_number(record, "suspend_time")),
        "TotalCPU": clock(_number(record, "UserCPU") + _number(record, "SystemCPU")),
    }
    return {name: None if value is None else str(value) for name, value in row.items()}


def _job_id(record: dict[str, Any]) -> str | None:
    """Return sacct's id. Sonar leaves out a field that is 0, such as an array's first task."""
    if "job_id" not in record:
        return None
    job = str(record["job_id"])
    if "array_job_id" in record:
        job = f"{record['array_job_id']}_{record.get('array_task_id', 0)}"
    elif "het_job_id" in record:
        job = f"{record['het_job_id']}+{record.get('het_job_offset', 0)}"
    return f"{job}.{record['job_step']}" if "job_step" in record else job


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _number(record: dict[str, Any], name: str) -> float:
    value = record.get(name)
    return value if isinstance(value, int | float) else 0


FORMAT = Format("sonar-json", recognise, read)
