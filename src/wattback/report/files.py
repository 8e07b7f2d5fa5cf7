"""Writes reports and tables to disk, whole or not at all."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pcsv
import pyarrow.parquet as pq

from wattback.errors import InputError


def write_text(path: Path, text: str) -> None:
    _write(path, lambda target: target.write_text(text, encoding="utf-8"))


def write_tables(tables: Mapping[str, pa.Table], folder: Path, parquet: bool) -> None:
    for name, table in tables.items():
        if parquet:
            _write(folder / f"{name}.parquet", partial(pq.write_table, table))
        else:
            _write(folder / f"{name}.csv", partial(pcsv.write_csv, _without_formulas(table)))


def _without_formulas(table: pa.Table) -> pa.Table:
    """A spreadsheet would run a name that starts with `=`; an apostrophe keeps it text."""
    columns = [
        pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
        if pa.types.is_string(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


def _write(path: Path, write: Callable[[Path], object]) -> None:
    try:
        if path.exists() and not path.is_file():
            write(path)  # a device or a pipe must not be replaced
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            write(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from None
