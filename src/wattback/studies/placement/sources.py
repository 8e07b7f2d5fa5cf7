"""Recognises and reads the formats that only placement knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from wattback.core import progress
from wattback.core.arrays import Floats, Ints
from wattback.core.database import connect
from wattback.core.errors import InputError
from wattback.history.history import FileRead, History, Origin, write_arrow, write_table
from wattback.readers import batches, plain
from wattback.readers.intake import Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables import typed
from wattback.readers.tables.header import find_layout
from wattback.readers.traces import azure, swim, vbp

_FORMATS = {
    "vbp": vbp.recognise,
    "azure-2017": azure.recognise,
    "batch": batches.recognise,
    "swim": swim.recognise,
}


@dataclass(frozen=True, eq=False)
class PlacementInput:
    """The work to place. Its History has no attempts if the work is a `batch` or `vectors`."""

    history: History
    batch: pa.Table | None = None
    vectors: tuple[Floats, Floats, Ints] | None = None  # a bin's capacity, and the sizes and counts


def read_special_formats(
    sources: Sequence[Source], options: ReadOptions, folder: Path
) -> PlacementInput | None:
    """Return the work in the files, or None if they are logs for the usual readers."""
    asked = (options.format or "").lower()
    if asked and asked not in _FORMATS:
        return None
    formats = {source: _format_of(source, asked, options) for source in sources}
    own = [source for source in sources if formats[source]]
    if not own:
        return None
    name = formats[own[0]] or ""
    progress.tell(f"Reading {own[0].name}")
    with connect(folder) as db:
        intake = Intake(db, folder, options)
        attempts = batch = vectors = None
        used: Sequence[Source] = [source for source in own if formats[source] == name]
        if name == "azure-2017":
            attempts, used = azure.read(sources, intake)
        elif name == "vbp":
            used, vectors = used[:1], vbp.read(used[0], intake)
        for source in sources:
            if source not in used and (formats[source] or not source.in_folder):
                raise InputError(
                    f"{source.name} cannot be placed together with {used[0].name}, whose format "
                    f"is {name}. Name one of them."
                )
        if name == "swim":
            attempts = swim.read(used, intake)
        elif name == "batch":
            batch = batches.read(used, intake)
        unread = {"action": "unread", "reason": f"not of the format {name}"}
        others = (s for s in sources if s not in used and s.path.suffix not in {".md", ".toml"})
        intake.add_records("problem_rows", ({"file": s.name, **unread} for s in others))
        return PlacementInput(_history(attempts, intake, name, used), batch, vectors)


def _format_of(source: Source, asked: str, options: ReadOptions) -> str | None:
    if source.in_folder and source.path.suffix in {".md", ".toml", ".html"}:
        return None
    if asked and not source.in_folder:
        return asked
    return next((name for name, test in _FORMATS.items() if test(source, options)), None)


def _history(
    attempts: pa.Table | None, intake: Intake, name: str, used: Sequence[Source]
) -> History:
    tables = ("attempts", "nodes", "outages", "problems")
    files = {table: (intake.folder / f"{table}.parquet",) for table in tables}
    parts = []
    if attempts is not None:
        numbered = attempts.append_column("attempt", [np.arange(len(attempts))])
        parts.append(numbered.append_column("ran", [np.ones(len(attempts), bool)]))
    for table in tables[:3]:
        write_arrow(table, parts if table == "attempts" else [], files[table][0])
    write_table(intake.db, "problems", "FROM problem_rows", files["problems"][0])
    read = tuple(FileRead(source.name, name, intake.rows[source.name]) for source in used)
    return History(files, Origin(read, tuple(intake.assumptions), tuple(intake.warnings)))


def row_of(
    sources: Sequence[Source], options: ReadOptions, folder: Path, size: Floats
) -> str | None:
    """Return the file and line of the first job of this size, which a History does not keep.

    Only plain tables are searched.
    """
    with connect(folder) as db:
        intake = Intake(db, folder, options)
        for source in sources:
            if layout := find_layout(source, plain.JOB_COLUMNS, options):
                typed.load(source, layout, plain.JOB_COLUMNS, intake)
                query = """SELECT min(line) FROM typed WHERE abs(coalesce(cpus, 0) - ?)
                           + abs(coalesce(memory_gb, 0) - ?) + abs(coalesce(gpus, 0) - ?) < 1e-6"""
                if line := db.execute(query, size.tolist()).fetchall()[0][0]:
                    return f"{source.name}, line {line}"
    return None
