"""Reads Slurm's other records of jobs by turning each row into sacct's fields."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from wattback.core.database import literal
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.slurm.sacct import add_jobs
from wattback.readers.slurm.sacct_columns import COLUMNS
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column, key, vocabulary
from wattback.readers.tables.header import find_layout

# From slurm.h: a state's low byte indexes these words, and its higher bits are flags.
_STATES = (
    "PENDING RUNNING SUSPENDED COMPLETED CANCELLED FAILED TIMEOUT NODE_FAIL PREEMPTED BOOT_FAIL "
    "DEADLINE OUT_OF_MEMORY"
).split()
_FLAG_BITS = {
    "RESIZING": 13,
    "REQUEUED": 10,
    "REQUEUE_FED": 20,
    "REQUEUE_HOLD": 11,
    "SPECIAL_EXIT": 12,
    "REVOKED": 19,
}
_NO_VALUE = 2**32 - 2  # and one more is "infinite"
_NULLS = ("", "NULL", "null", r"\N", "nan", "NaN")


def columns_found(source: Source, columns: tuple[Column, ...], options: ReadOptions) -> set[str]:
    """Return the columns that the file has; none if --columns asks for ones we do not know."""
    known = vocabulary(columns)
    if any(key(name) not in known for name in options.renames):
        return set()
    layout = find_layout(source, columns, options)
    return set(layout.kept) if layout else set()


def whole(text: str) -> str:
    """Return SQL for a whole number, also if saved as `3.0` or `1,024`; null for "no value"."""
    digits = rf"""CASE WHEN regexp_full_match({text}, '\d{{1,3}}(\D\d{{3}})+')
                       THEN regexp_replace({text}, '\D', '', 'g') ELSE {text} END"""
    number = f"TRY_CAST(TRY_CAST({digits} AS DOUBLE) AS BIGINT)"
    return f"CASE WHEN {number} < {_NO_VALUE} THEN {number} END"


def state(text: str) -> str:
    """Return SQL for the word for a state's number. Any other text is kept."""
    code = whole(text)
    flags = " ".join(f"WHEN {code} & {1 << bit} > 0 THEN '{w}'" for w, bit in _FLAG_BITS.items())
    return f"coalesce(CASE {flags} ELSE {literal(_STATES)}[({code} & 255) + 1] END, {text})"


def job_id(job: str, array: str, task: str, leader: str, offset: str) -> str:
    """Return SQL for sacct's id, from the columns of a job, its array and its heterogeneous job."""
    return f"""coalesce(nullif({whole(array)}, 0) || '_' || {whole(task)},
                         nullif({whole(leader)}, 0) || '+' || {whole(offset)},
                         CAST({whole(job)} AS VARCHAR), {job})"""


def add(
    source: Source,
    blocks: Iterable[pa.Table],
    headers: Mapping[str, str],
    columns: tuple[Column, ...],
    fields: Mapping[str, tuple[str, str]],
    intake: Intake,
    separator: str = ",",
) -> None:
    """Add the jobs in blocks of text.

    `headers` gives the file's own name for each of the `columns` that it has. `fields` gives, for
    each of sacct's fields, the column without which it is left out, and the SQL for its value.
    """
    inputs = ", ".join(
        f'{_cleaned(column.name) if column.name in headers else "NULL::VARCHAR"} AS "{column.name}"'
        for column in columns
        if column.kept
    )
    present = {name: field for name, field in fields.items() if field[0] in headers}
    outputs = ", ".join(f'CAST({sql} AS VARCHAR) AS "{name}"' for name, (_, sql) in present.items())
    query = f"SELECT line, {outputs} FROM (SELECT line, {inputs} FROM own_rows OFFSET 0)"

    def translated(block: pa.Table) -> pa.Table:
        intake.db.register("own_rows", block)
        return pa.table(intake.db.sql(query))

    own_names = {name: headers[column] for name, (column, _) in present.items()}
    typed.load_blocks(source, map(translated, blocks), own_names, COLUMNS, intake, separator)
    add_jobs(set(present), intake, has_every_run=True)


def _cleaned(name: str) -> str:
    """Return SQL for a column's trimmed text, or null if it is a dump's word for no value."""
    value = f'trim("{name}")'
    return f"CASE WHEN NOT list_contains({literal(_NULLS)}, {value}) THEN {value} END"
