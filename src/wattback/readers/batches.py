"""Reads a batch of jobs to place, from a plain table.

A plan must lose no VM, so a bad row is an error here, and is never just left out.
"""

from collections.abc import Sequence

import pyarrow as pa

from wattback.core import limits
from wattback.core.database import literal
from wattback.core.errors import InputError
from wattback.readers import plain
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column
from wattback.readers.tables.header import find_layout

MAX_VMS = 2_000_000
_SIZES = ("cpus", "memory_gb", "gpus")
COLUMNS = (
    Column("job", aliases=("job_id", "name", "job_name"), free_text=True),
    Column("type", aliases=("vm_type", "flavour", "flavor")),
    Column("count", "number", ("vms",), vital=True),
    Column("cpus", "number", ("vcpus", "cores", "ncpus"), vital=True),
    Column("run_s", "number", ("runtime_s", "run_time_s"), vital=True),
    Column("memory_gb", "number", ("ram_gb", "mem_gb"), vital=True),
    Column("gpus", "number", ("ngpus",), vital=True),
    Column("deadline_s", "number", vital=True),
)
_SIZE_IN_TYPE = r"^(\d+(?:\.\d+)?) *[x×] *(\d+(?:\.\d+)?)$"  # such as 4x16: CPUs by GB
_MAX_RUN_S = limits.SPAN_YEARS * 366 * 86_400
# A condition, and what is then wrong with the row.
_FAULTS = (
    *(
        (f"{name} < 0", f"{name} is negative ({{{name}:g}}). Give 0 or more")
        for name in (*_SIZES, "count", "run_s", "deadline_s")
    ),
    ("count IS NULL", "it has no count. Give the number of its VMs"),
    ("count <> round(count)", "its count is {count:g}. Give a whole number of VMs"),
    ("coalesce(run_s, 0) = 0", "it has no run_s. Give its run time in seconds"),
    (f"run_s > {_MAX_RUN_S}", f"it runs over {limits.SPAN_YEARS} years. Give run_s in seconds"),
    (
        "coalesce(greatest(cpus, gpus), 0) = 0",
        "it has no CPUs or GPUs. Give cpus, or a type such as 4x16 (CPUs by GB)",
    ),
    (
        "run_s > deadline_s",
        "its deadline is impossible: it runs {run_s:,.10g} s, and must end within "
        "{deadline_s:,.10g} s. Give a later deadline_s, or none",
    ),
)


def recognise(source: Source, options: ReadOptions) -> bool:
    """Return whether the file is a table of run times or counts that has no times of day."""
    layout = find_layout(source, COLUMNS, options)
    if not layout or {"run_s", "count", "deadline_s"}.isdisjoint(layout.kept):
        return False
    jobs = find_layout(source, plain.JOB_COLUMNS, options)
    return not jobs or {"start", "end", "submit"}.isdisjoint(jobs.kept)


def read(sources: Sequence[Source], intake: Intake) -> pa.Table:
    """Return the batch's COLUMNS, with each row's file and line. Only a deadline can be null."""
    table = pa.concat_tables(_rows(source, intake) for source in sources)
    vms = table["count"].to_numpy().sum()
    if not 0 < vms <= MAX_VMS:
        raise InputError(
            f"{sources[0].name}: it has {vms:,.0f} VMs. A batch may have 1 to {MAX_VMS:,}."
        )
    return table


def _rows(source: Source, intake: Intake) -> pa.Table:
    """Return one file's jobs, or refuse it at its first bad row."""
    layout = typed.layout_of(source, COLUMNS, intake.options)
    remedy = (
        "A batch has job, count, cpus and run_s. For other names, give --columns run_s=runtime,…"
    )
    typed.require(source, set(layout.kept), ("run_s",), ("cpus", "gpus", "type"), remedy=remedy)
    typed.load(source, layout, COLUMNS, intake)
    db = intake.db
    unread = db.execute("""SELECT file, line, reason, value FROM problem_rows
                           WHERE action = 'rejected' ORDER BY line LIMIT 1""").fetchall()
    for file, line, reason, value in unread:
        shown = f" ({value!r})" if value else ""
        raise InputError(f"{file}, line {line}: {reason}{shown}. Mend the row, or take it out.")
    total = "lower(job) IN ('total', 'totals', 'sum') AND line = (SELECT max(line) FROM typed)"
    intake.flag("typed", "rejected", "it is a total, and no job", total)
    # A row with a type and no size takes it from that type's other rows, or from the type's name.
    sizes = ", ".join(
        f"""coalesce({name}, CASE WHEN cpus IS NULL AND type NOTNULL THEN coalesce(
                min({name}) OVER (PARTITION BY type),
                TRY_CAST(regexp_extract(lower(type), {literal(_SIZE_IN_TYPE)}, {part}) AS DOUBLE))
            END, 0) AS {name}"""
        for part, name in enumerate(_SIZES, 1)
    )
    count = "count" if "count" in layout.kept else "1e0"
    db.execute(rf"""
        CREATE OR REPLACE TABLE batch AS
        SELECT file, line,
               coalesce(regexp_replace(job, '^(\d+)\.0$', '\1'), 'line ' || line) AS job,
               {count} AS count, {sizes}, run_s, deadline_s
        FROM typed WHERE ({total}) IS NOT TRUE ORDER BY line""")
    fault = " ".join(f"WHEN {where} THEN {n}" for n, (where, _) in enumerate(_FAULTS))
    query = f"SELECT *, CASE {fault} END AS fault FROM batch WHERE fault NOTNULL ORDER BY line"
    for row in db.sql(f"{query} LIMIT 1").to_arrow_table().to_pylist():
        raise InputError(f"{named(row)}: {_FAULTS[row['fault']][1].format(**row)}.")
    return db.sql("FROM batch WHERE count > 0 ORDER BY line").to_arrow_table()


def named(row: dict[str, object]) -> str:
    """Return the start of a message about a row: its file, line and job."""
    return f"{row['file']}, line {row['line']}, job {str(row['job'])[:60]!r}"
