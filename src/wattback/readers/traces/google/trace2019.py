"""Google's 2019 cluster trace, as JSON lines: instance, machine and collection events."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from wattback.core import progress
from wattback.core.database import literal, scalar
from wattback.readers import lines
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.traces.google import machines
from wattback.readers.traces.google.tasks import TRACE_START_US, TaskStream

OFFSET_US = 1_556_694_000_000_000 - TRACE_START_US  # the trace starts 2019-05-01 00:00 PDT
# A file's table is the first whose keys it has.
_TABLES = {
    "usage": ("start_time", "collection_id"),
    "instances": ("time", "collection_id", "instance_index"),
    "collections": ("time", "collection_id"),
    "machines": ("time", "machine_id", "type"),
    "attributes": ("time", "machine_id", "name"),
}
_SHAPE = json.dumps(
    dict.fromkeys("time type collection_id collection_type instance_index".split(), "BIGINT")
    | dict.fromkeys(("machine_id", "priority"), "BIGINT")
    | dict.fromkeys(("user", "collection_logical_name"), "VARCHAR")
    | {name: {"cpus": "DOUBLE", "memory": "DOUBLE"} for name in ("resource_request", "capacity")}
)
_SHARDS = "the instance events"
_LINE_BITS = 36

# Event types become 2011's: SUBMIT, then SCHEDULE to LOST. The rest start and end nothing.
# Shards have no order, so within one instant an ending comes first only if the task was running.
_IN_ORDER = f"""
SELECT time::DOUBLE AS time, job::DOUBLE AS job, task::DOUBLE AS task,
       CASE WHEN machine > 0 THEN machine::DOUBLE END AS machine,
       greatest(type - 2, 0)::DOUBLE AS type, priority::DOUBLE AS priority, cpus, memory,
       coalesce(owner, '') AS "user", (shard << {_LINE_BITS}) + line AS line
FROM (SELECT *, max(CASE WHEN type = 3 THEN time END) OVER earlier
                >= coalesce(max(CASE WHEN type > 3 THEN time END) OVER earlier, 0) AS was_running
      FROM instances WHERE NOT is_alloc AND (type = 0 OR type BETWEEN 3 AND 8)
      WINDOW earlier AS (PARTITION BY job, task ORDER BY time
                         RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)) event
JOIN shards USING (file) LEFT JOIN job_names USING (job)
ORDER BY event.time, CASE WHEN event.type > 3 AND was_running THEN -1 ELSE event.type END"""


def recognise(source: Source, _: ReadOptions) -> int:
    """Claim JSON lines that have the keys of one of the trace's tables."""
    return CERTAIN if _table_of(source) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add the instances as attempts, and the machines. Usage and attributes are not read."""
    files: dict[str, list[Source]] = {name: [] for name in _TABLES}
    for source in sources:
        files[_table_of(source) or "instances"].append(source)
    unread = {"action": "unread", "reason": "Google's 2019 usage and attributes are not read"}
    others = files["usage"] + files["attributes"]
    intake.add_records("problem_rows", ({"file": source.name, **unread} for source in others))
    _read_names(files["collections"], intake)
    if files["instances"]:
        _read_instances(files["instances"], intake)
    elif not files["machines"]:
        intake.warnings.append("Google's other tables need instance_events beside them.")
        return
    _load(
        files["machines"],
        intake,
        "machine_events",
        """e.time::DOUBLE AS time, e.machine_id::DOUBLE AS machine, e.type - 1e0 AS type,
           e.capacity.cpus AS cpus, e.capacity.memory AS memory""",
        "e.machine_id NOTNULL",
    )
    machines.add_machines(intake, OFFSET_US)
    intake.assumptions.append(
        "Google gives no power for its 2019 machines, so they take the curves of 2011's."
    )


def _table_of(source: Source) -> str | None:
    if not re.match(r'\s*\{[^\n]*"(collection|machine)_id"\s*:', source.head):
        return None
    keys = set(re.findall(r'"(\w+)"\s*:', "".join(lines.first_lines(source))))
    return next((table for table, needed in _TABLES.items() if keys >= set(needed)), None)


def _load(sources: Sequence[Source], intake: Intake, table: str, values: str, whole: str) -> None:
    """Create `table` of the SQL `values` of each event `e`. One that fails `whole` is rejected."""
    query = f"""
        SELECT {lines.LINE_COLUMNS}, {values} FROM (
            SELECT *, coalesce(e.time >= 0 AND e.type BETWEEN 0 AND 10 AND {whole}, false)
                      AS is_valid
            FROM (SELECT *, from_json(TRY_CAST(text AS JSON), {literal(_SHAPE)}) AS e
                  FROM block OFFSET 0))"""
    lines.load(sources, intake, table, query, "a JSON event with its time, type and ids")


def _read_names(sources: Sequence[Source], intake: Intake) -> None:
    """Create `job_names`, with each collection's name and owner."""
    values = 'e.collection_id AS job, e."user" AS "user", e.collection_logical_name AS name'
    _load(sources, intake, "collections", values, "e.collection_id NOTNULL")
    intake.db.execute("""
        CREATE OR REPLACE TABLE job_names AS
        SELECT job, max(name) AS name, max("user") AS owner FROM collections GROUP BY job;
        DROP TABLE collections""")


def _read_instances(sources: Sequence[Source], intake: Intake) -> None:
    """Sort the events of all shards by time, and pair them into attempts."""
    _load(
        sources,
        intake,
        "instances",
        """e.time AS time, e.type AS type, e.collection_id AS job, e.instance_index AS task,
           e.machine_id AS machine, e.priority AS priority, e.resource_request.cpus AS cpus,
           e.resource_request.memory AS memory,
           coalesce(e.collection_type = 1, false) AS is_alloc""",
        "e.collection_id NOTNULL AND e.instance_index NOTNULL",
    )
    db, names = intake.db, literal([source.name for source in sources])
    if count := scalar(db, "SELECT count(*) FROM instances WHERE is_alloc"):
        intake.assumptions.append(
            "Tasks inside an alloc set are priced, and the set's own instances are not "
            f"({count:,} events): what they reserve beyond their tasks counts as unused."
        )
    progress.tell("Sorting instance events")
    path = intake.folder / "instance-events.parquet"
    db.execute(f"""
        CREATE OR REPLACE TABLE shards AS
        SELECT unnest({names}) AS file, unnest(range(1, {len(sources) + 1})) AS shard;
        COPY ({_IN_ORDER}) TO {literal(str(path))};
        DROP TABLE instances; DROP TABLE shards""")
    stream = TaskStream(intake, OFFSET_US)
    stream.add_file(_SHARDS, _blocks(path), True)
    stream.close()
    path.unlink()
    unpaired = f"FROM problem_rows WHERE file = '{_SHARDS}' AND action = 'unpaired'"
    if scalar(db, f"SELECT count(*) {unpaired}") > intake.attempt_count / 100:
        intake.partial = True
        intake.warnings.append(
            "Many tasks end that never started. Shards are in no order of time, so the figures "
            "hold only with every shard of instance_events."
        )
    # The sorted stream is one file to TaskStream, so each line's number carried its shard's.
    db.execute(f"""UPDATE problem_rows
                   SET file = {names}[line >> {_LINE_BITS}], line = line % {2**_LINE_BITS}
                   WHERE file = '{_SHARDS}'""")


def _blocks(path: Path) -> Iterator[pa.Table]:
    with pq.ParquetFile(path) as file:
        yield from (pa.table(batch) for batch in file.iter_batches(200_000))


FORMAT = Format("google-2019", recognise, read)
