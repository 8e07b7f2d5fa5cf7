"""Google's 2011 cluster trace: task events, machine events, job events and task usage."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from wattback.core.database import literal, run_on
from wattback.readers.intake import CERTAIN, Format, Intake, NearMiss, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables.columns import Column
from wattback.readers.tables.header import Layout, find_layout, split
from wattback.readers.tables.rows import read_rows
from wattback.readers.traces.google import machines, usage
from wattback.readers.traces.google.tasks import TRACE_START_US, TaskStream

OFFSET_US = 1_304_290_800_000_000 - TRACE_START_US  # the trace starts 2011-05-01 19:00 EDT
_SAMPLE_ROWS = 100


def _number(name: str, *aliases: str, vital: bool = False, shape: str | None = None) -> Column:
    return Column(name, "float", aliases, vital=vital, shape=shape)


def _unused(*names: str) -> tuple[Column, ...]:
    return tuple(Column(name, kept=False) for name in names)


_TIME = _number("time", "timestamp", vital=True)
_JOB = _number("job", "job ID", vital=True)
_TASK = _number("task", "task index", vital=True)
_MACHINE = _number("machine", "machine ID", vital=True)
_TYPE = _number("type", "event type", vital=True, shape=r"[0-8](\.0)?")
_USAGE = (
    *(_number("start", "start time", vital=True), _number("end", "end time", vital=True)),
    *(_JOB, _TASK, _MACHINE, _number("rate", "CPU rate", "mean CPU usage rate", vital=True)),
    *_unused(*(f"usage {n}" for n in range(7, 21))),
)
# Columns in the order of the trace's schema.csv. The first release has one less for usage.
TABLES = {
    "tasks": (
        *(_TIME, *_unused("missing info"), _JOB, _TASK, _MACHINE, _TYPE),
        *(
            Column("user", vital=True),
            *_unused("scheduling class"),
            _number("priority", vital=True),
        ),
        *(
            _number("cpus", "CPU request", vital=True),
            _number("memory", "memory request", vital=True),
        ),
        *_unused("disk space request", "different machines restriction"),
    ),
    "machines": (
        *(_TIME, _MACHINE, _TYPE, *_unused("platform ID")),
        *(_number("cpus", vital=True), _number("memory", vital=True)),
    ),
    "jobs": (
        *(_TIME, *_unused("missing info"), _JOB, _TYPE),
        *(*_unused("user", "scheduling class", "job name"), Column("logical job name", vital=True)),
    ),
    "usage": _USAGE,
}


def recognise(source: Source, options: ReadOptions) -> int:
    """Claim any of the trace's four tables, and its schema.csv, which is then passed over."""
    is_schema = source.head.startswith("file pattern,field number")
    return CERTAIN if is_schema or _table_of(source, options) else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add the tasks as attempts, with their jobs' names and their use of CPUs, and the machines."""
    tables: dict[str, list[tuple[Source, Layout]]] = {name: [] for name in TABLES}
    for source in sources:
        if found := _table_of(source, intake.options):
            tables[found[0]].append((source, found[1]))

    def blocks(table: str) -> Iterator[tuple[str, pa.Table]]:
        for source, layout in tables[table]:
            yield from ((source.name, block) for block in read_rows(source, layout, intake))

    db = intake.db
    db.execute(f"""CREATE OR REPLACE TABLE machine_events ({machines.DEFINITION});
                   CREATE OR REPLACE TABLE job_events (job BIGINT, name VARCHAR)""")
    for name, block in blocks("machines"):
        run_on(
            db,
            block,
            f"INSERT INTO machine_events BY NAME SELECT {literal(name)} AS file, * FROM block",
        )
    for _, block in blocks("jobs"):
        names = """SELECT DISTINCT TRY_CAST(job AS BIGINT), nullif("logical job name", '')"""
        run_on(db, block, f"INSERT INTO job_events {names} FROM block")
    db.execute("""CREATE OR REPLACE TABLE job_names AS
                  SELECT job, max(name) AS name FROM job_events GROUP BY job;
                  DROP TABLE job_events""")
    first_file = len(intake.attempt_files)
    _read_tasks(tables["tasks"], intake)
    if tables["usage"] and tables["tasks"]:
        usage.add_usage(blocks("usage"), intake, first_file)
    elif tables["usage"] or (tables["jobs"] and not tables["tasks"]):
        intake.warnings.append("Google's job events and task usage need task_events beside them.")
    if tables["tasks"] or tables["machines"]:
        machines.add_machines(intake, OFFSET_US)


def _table_of(source: Source, options: ReadOptions) -> tuple[str, Layout] | None:
    """Return which of TABLES the file is, with its layout, or None."""
    if source.is_parquet:
        return None
    options = replace(options, columns=(), renames={})
    for name, columns in TABLES.items():
        names = [column.name for column in columns]
        layout = find_layout(
            source, columns, options, [names, names[:-1]] if name == "usage" else [names]
        )
        if layout and all(column.name in layout.kept for column in columns if column.vital):
            return name, layout
    return None


def _near_miss(source: Source, options: ReadOptions) -> NearMiss | None:
    """Return the cause if the file would be one of the tables, but for marks within its numbers."""
    text = "\n".join(source.head.split("\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS])
    marked = r"\d+(?:[,.'\u00a0\u202f ]\d+)+(?:[eE][-+]?\d+)?"
    number = f'"?({marked})"?' if re.search("[;\t]", text) else f'"({marked})"'
    text, count = re.subn(number, lambda found: re.sub(r"[^\deE+-]", "", found[1]), text)
    unmarked = replace(source)
    vars(unmarked)["head"] = text  # in place of the cached one
    if not count or not _table_of(unmarked, options):
        return None
    return NearMiss(
        "Google's trace with decimal commas or thousands marks",
        "this is Google's trace with decimal commas or thousands marks, as a spreadsheet saves it. "
        "Give the file as it was published, or save it without them.",
    )


def _read_tasks(files: list[tuple[Source, Layout]], intake: Intake) -> None:
    """Pair the files of task events in order of time. A copy of a file is read once."""
    stream = TaskStream(intake, OFFSET_US)
    last_part = -1
    seen: set[int] = set()
    for source, layout in sorted(files, key=lambda file: (_first_time(*file), file[0].name)):
        if (digest := hash(source.head)) in seen:
            copy = {"file": source.name, "action": "unread", "reason": "a copy of another part"}
            intake.add_records("problem_rows", [copy])
            continue
        seen.add(digest)
        numbered = re.search(r"part-(\d+)", source.path.name)
        part = int(numbered[1]) if numbered else -2
        stream.add_file(source.name, read_rows(source, layout, intake), part == last_part + 1)
        last_part = part
    stream.close()


def _first_time(source: Source, layout: Layout) -> float:
    """Return the time of the file's first event, in the trace's microseconds."""
    for line in source.head.split("\n")[layout.skip :]:
        values = split(line, layout.separator, layout.quoted)
        if len(values) == len(layout.columns) and re.fullmatch(
            r"\d+(\.0)?", values[layout.kept["time"]]
        ):
            return float(values[layout.kept["time"]])
    return 0.0


FORMAT = Format("google-2011", recognise, read, near_miss=_near_miss)
