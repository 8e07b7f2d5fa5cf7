"""Refuses a rename in --columns that would quietly do nothing."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow.parquet as pq

from wattback.core.errors import InputError
from wattback.history.history import FileRead
from wattback.readers.formats import FORMATS
from wattback.readers.intake import ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables.columns import key, vocabulary

_COLUMNS = {format_.name: format_.columns for format_ in FORMATS if format_.columns}
_IGNORING = {format_.name for format_ in FORMATS if format_.ignores_renames}


def refuse_unused(options: ReadOptions, files: Sequence[FileRead]) -> None:
    """Refuse a rename that none of the files read could follow.

    A reader checks the files that the user named for it. Only here is it known that no other
    reader took the rename, or that no file of a folder had the column.
    """
    formats = {file.format for file in files}
    if not options.renames or not formats <= _COLUMNS.keys() | _IGNORING:
        return
    tables = [file for file in files if file.format in _COLUMNS]
    known = tuple(column for name in sorted(formats & _COLUMNS.keys()) for column in _COLUMNS[name])
    for ours, theirs in options.renames.items():
        if not tables:
            raise InputError(f"--columns {ours}={theirs}: these logs have no columns to rename.")
        if key(ours) not in vocabulary(known):
            names = ", ".join(dict.fromkeys(column.name for column in known if column.kept))
            raise InputError(
                f"--columns {ours}={theirs}: no column is called {ours!r} here. Put one of these "
                f"before the = sign, and the file's own name after it: {names}."
            )
        if not any(_may_have(file, theirs) for file in tables):
            raise InputError(f"--columns {ours}={theirs}: no file has a column {theirs!r}.")


def _may_have(file: FileRead, header: str) -> bool:
    """Return whether the file may have a column with this header."""
    path = Path(file.name)
    if not path.is_file():
        return True  # a pipe, which its reader has checked
    source = Source(path, file.name)
    return key(header) in key(
        " ".join(pq.read_schema(path).names) if source.is_parquet else source.head
    )
