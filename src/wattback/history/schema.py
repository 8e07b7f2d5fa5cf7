"""The one schema of a History. Times are UTC microseconds; missing is null, never zero."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa


class Field(NamedTuple):
    """A column's DuckDB type, and its meaning as the reference page gives it."""

    type: str
    meaning: str


OUTCOMES = (
    "completed",
    "failed",
    "out_of_memory",
    "node_failure",
    "preempted",
    "timed_out",
    "cancelled",
    "running",
    "unknown",
)
# Where outages overlap, the first of these counts.
OUTAGE_KINDS = ("off", "starting", "stopping", "failure", "maintenance", "reserved")

ATTEMPTS = {
    "attempt": Field("BIGINT", "row number, from 0"),
    "cluster": Field("VARCHAR", "the cluster's name"),
    "job": Field("VARCHAR", "job id; the leader's for an array or a heterogeneous job"),
    "task": Field("VARCHAR", "the rest of the id: `_3`, `+1`, `.17`"),
    "chain": Field("BIGINT", "shared by the retries of one task"),
    "name": Field("VARCHAR", "job name"),
    "user": Field("VARCHAR", "who submitted it"),
    "account": Field("VARCHAR", "who pays for it"),
    "queue": Field("VARCHAR", "queue or partition"),
    "priority": Field("BIGINT", "the scheduler's priority"),
    "state": Field("VARCHAR", "the log's own word for how it ended, in capitals"),
    "outcome": Field("VARCHAR", "what that word means; `pending` while it waits"),
    "submit_us": Field("BIGINT", "when it was submitted or requeued"),
    "eligible_us": Field("BIGINT", "when it was first free to start"),
    "start_us": Field("BIGINT", "null if it never started, or the log has no times"),
    "end_us": Field("BIGINT", "when it ended; while it runs or waits, when it was last seen"),
    "run_s": Field("DOUBLE", "time run, without suspensions"),
    "timed_by": Field(
        "VARCHAR",
        "while times await their zone: `elapsed` if the run time was logged, `clock change` if "
        "it also corrected the end",
    ),
    "limit_s": Field("DOUBLE", "time limit"),
    "ran": Field("BOOLEAN", "whether it started"),
    "began_earlier": Field("BOOLEAN", "it was already running when the log began"),
    "continued": Field("BOOLEAN", "a later piece of a resized run, and no attempt of its own"),
    "copies": Field("INTEGER", "tasks that the row stands for: above 1 for a waiting array"),
    "cpus": Field("DOUBLE", "CPUs held, over all its nodes"),
    "memory_bytes": Field("DOUBLE", "memory held, over all its nodes"),
    "gpus": Field("DOUBLE", "GPU cards held, over all its nodes"),
    "gpu_slices": Field("DOUBLE", "slices of shared cards held, beside `gpus`"),
    "gpu_model": Field("VARCHAR", "the log's name for them"),
    "node_count": Field("INTEGER", "nodes held"),
    "nodes": Field("VARCHAR[]", "their names: its placements"),
    "node_cpus": Field("DOUBLE[]", "CPUs on each of them, where the log says"),
    "node_gpus": Field("DOUBLE[]", "GPU cards on each of them, where the log says"),
    "exclusive": Field("BOOLEAN", "it held the whole of each node, whatever it asked for"),
    "cpu_held_s": Field("DOUBLE", "CPU-seconds held, where the log has no CPU count or run time"),
    "cpu_used_s": Field("DOUBLE", "measured CPU time"),
    "gpu_load": Field("DOUBLE", "measured GPU load, 0 to 1"),
    "peak_memory_bytes": Field("DOUBLE", "measured peak memory, over all its nodes"),
    "energy_j": Field("DOUBLE", "meter reading"),
    "saved_s": Field("DOUBLE", "seconds of work that checkpoints saved"),
    "checkpoint_s": Field("DOUBLE", "seconds spent on checkpoints"),
}
NODES = {
    "node": Field("VARCHAR", "name"),
    "cpus": Field("DOUBLE", "CPUs, as the scheduler counts them"),
    "threads_per_core": Field("INTEGER", "CPUs in a physical core"),
    "memory_bytes": Field("DOUBLE", "memory"),
    "gpus": Field("DOUBLE", "GPU cards"),
    "gpu_slices": Field("DOUBLE", "slices that its cards are shared out in, over all of them"),
    "gpu_model": Field("VARCHAR", "the log's name for them"),
    "cpu_model": Field("VARCHAR", "its processors, or their generation"),
    "model": Field("VARCHAR", "a server in the catalogue that stands in for it"),
    "kind": Field("VARCHAR", "class of node"),
    "joined_us": Field("BIGINT", "null if it was always there"),
    "left_us": Field("BIGINT", "null if it is still there"),
    "first_listed_us": Field("BIGINT", "the date of the first inventory that lists it"),
    "last_listed_us": Field("BIGINT", "the date of the last inventory that lists it"),
}
OUTAGES = {
    "node": Field("VARCHAR", "name"),
    "start_us": Field("BIGINT", "when it went out of service"),
    "end_us": Field("BIGINT", "null if it had not come back"),
    "kind": Field("VARCHAR", ", ".join(OUTAGE_KINDS)),
    "reason": Field("VARCHAR", "as logged"),
}
MODES = {
    "attempt": Field(
        "BIGINT", "the attempt whose share of its nodes it was; null for all unused parts"
    ),
    "start_us": Field("BIGINT", "when the nodes went into a power mode"),
    "end_us": Field("BIGINT", "when they left it"),
    "mode": Field("VARCHAR", "the mode's name"),
}
PROBLEMS = {
    "file": Field("VARCHAR", "the file"),
    "line": Field("BIGINT", "its line; in JSON or Parquet, the record's number"),
    "action": Field("VARCHAR", "`repaired`, `rejected`, `duplicate`, `unpaired` or `unread`"),
    "reason": Field("VARCHAR", "what was odd"),
    "value": Field("VARCHAR", "the odd text"),
}
# Only a replay in a power mode has `modes`. Every History has the others.
TABLES: Mapping[str, Mapping[str, Field]] = {
    "attempts": ATTEMPTS,
    "nodes": NODES,
    "outages": OUTAGES,
    "modes": MODES,
    "problems": PROBLEMS,
}


def definition(fields: Mapping[str, Field]) -> str:
    """Return the column list of a CREATE TABLE."""
    return ", ".join(f'"{name}" {field.type}' for name, field in fields.items())


ARROW_TYPES = {
    "BIGINT": pa.int64(),
    "INTEGER": pa.int32(),
    "DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "VARCHAR": pa.string(),
    "VARCHAR[]": pa.list_(pa.string()),
    "DOUBLE[]": pa.list_(pa.float64()),
}


def arrow_schema(table: str) -> pa.Schema:
    """Return the columns of one of the TABLES, with Arrow's types."""
    return pa.schema((name, ARROW_TYPES[field.type]) for name, field in TABLES[table].items())
