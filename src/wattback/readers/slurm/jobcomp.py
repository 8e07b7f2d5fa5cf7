"""Slurm's job completion log: the lines of `jobcomp/filetxt`, or a table of the same fields.

The table may be those lines saved as CSV, or a dump of the one that `jobcomp/mysql` keeps.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.errors import InputError
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.slurm import translate
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.columns import Column
from wattback.readers.tables.rows import in_batches, lines_of, read_rows

COLUMNS = (
    *(Column(name, vital=True) for name in ("JobId", "StartTime", "EndTime")),
    Column("UserId", aliases=("user_name", "User", "uid")),
    Column("Name", aliases=("JobName",), free_text=True),
    Column("JobState", aliases=("State",)),
    *(Column(name, free_text=True) for name in ("NodeList", "Tres")),
    *map(Column, ("Partition", "TimeLimit", "NodeCnt", "ProcCnt", "Account", "Cluster")),
    *map(Column, ("SubmitTime", "EligibleTime")),
    *map(Column, ("ArrayJobId", "ArrayTaskId", "HetJobId", "HetJobOffset")),
)
_COPIED = {
    "JobName": "Name",
    "Partition": "Partition",
    "Account": "Account",
    "Submit": "SubmitTime",
    "Eligible": "EligibleTime",
    "Start": "StartTime",
    "End": "EndTime",
    "NNodes": "NodeCnt",
    "AllocCPUS": "ProcCnt",
    "ReqTRES": "Tres",  # the log has the request, and no list of what was allocated
}
_FIELDS = {
    **{field: (column, f'"{column}"') for field, column in _COPIED.items()},
    "JobID": (
        "JobId",
        translate.job_id("JobId", "ArrayJobId", "ArrayTaskId", "HetJobId", "HetJobOffset"),
    ),
    "User": ("UserId", r"regexp_replace(UserId, '(.)\(\d+\)$', '\1')"),
    "Cluster": ("Cluster", "nullif(Cluster, 'unknown')"),
    "TimelimitRaw": ("TimeLimit", "TimeLimit"),
    "NodeList": ("NodeList", "replace(NodeList, '(null)', 'None assigned')"),
    # Only an end is logged. The log drops a state's flags, which leaves PENDING of REQUEUED.
    "State": ("JobState", f"replace({translate.state('JobState')}, 'PENDING', 'REQUEUED')"),
}
# The name is free text, and may itself hold `JobState=`.
_RECORD = (
    r"(?P<ids>JobId=\S+ UserId=.*?)(?: Name=(?P<name>.*))? (?P<rest>JobState=\S* .*EndTime=.*)"
)


def _has_lines(source: Source) -> bool:
    return bool(re.search(r"(?m)^[ \t]*JobId=\d+ UserId=.* JobState=", source.head))


def recognise(source: Source, options: ReadOptions) -> int:
    """Claim the log's own lines, or a table with its times and its ProcCnt or NodeCnt."""
    if _has_lines(source):
        return CERTAIN
    found = translate.columns_found(source, COLUMNS, options)
    is_table = {"StartTime", "EndTime"} <= found and bool({"ProcCnt", "NodeCnt"} & found)
    return CERTAIN if is_table else 0


def read(sources: Sequence[Source], intake: Intake) -> None:
    """Add the log's jobs, after turning each record into sacct's fields."""
    for source in sources:
        if _has_lines(source):
            headers = {column.name: column.name for column in COLUMNS}
            blocks = in_batches(_blocks(source, intake), source, intake)
            translate.add(source, blocks, headers, COLUMNS, _FIELDS, intake)
            continue
        layout = typed.layout_of(source, COLUMNS, intake.options)
        needs = (("StartTime+EndTime",), ("ProcCnt", "NodeCnt", "NodeList"))
        typed.require(source, set(layout.kept), *needs, remedy="Give the log as Slurm wrote it.")
        headers = {name: layout.headers[i].strip() for name, i in layout.kept.items()}
        blocks = read_rows(source, layout, intake)
        translate.add(source, blocks, headers, COLUMNS, _FIELDS, intake, layout.separator)


def _blocks(source: Source, intake: Intake) -> Iterator[pa.Table]:
    """Yield the fields of the log's lines as text, and reject lines that are not records."""
    for first, data in source.blocks():
        lines = pc.ascii_trim_whitespace(lines_of(data + b"\n"))
        parts = pc.extract_regex(lines, _RECORD)
        _refuse_cut_line(source, first + len(lines) - 1, lines[-1].as_py())
        facts = pc.binary_join_element_wise(
            "", pc.struct_field(parts, "ids"), pc.struct_field(parts, "rest"), " "
        )
        table = pa.table(
            {column.name: _values(facts, column.name) for column in COLUMNS}
            | {"Name": pc.struct_field(parts, "name"), "text": lines}
            | {"line": np.arange(first, first + len(lines))}
        )
        odd = table.filter(pc.and_(pc.is_null(parts), pc.not_equal(lines, "")))
        intake.rows[source.name] += len(odd)
        problem = {"file": source.name, "action": "rejected", "reason": "it is not a job's record"}
        intake.add_records(
            "problem_rows",
            (
                problem | {"line": row["line"], "value": row["text"][:120]}
                for row in odd.to_pylist()
            ),
        )
        yield table.filter(pc.is_valid(parts))


def _refuse_cut_line(source: Source, number: int, unfinished: str) -> None:
    """Refuse a last line with no line break that stops before the job's size is whole."""
    if unfinished.startswith("JobId=") and not re.search(r" ProcCnt=\d+( |$)", unfinished):
        raise InputError(
            f"{source.name}, line {number}: the file is truncated: it ends in the middle of a "
            "record. Copy it again, or delete that line."
        )


def _values(facts: pa.Array, name: str) -> pa.Array:
    return pc.struct_field(pc.extract_regex(facts, rf" {name}=(?P<value>\S*)"), 0)


FORMAT = Format("slurm-jobcomp", recognise, read)
