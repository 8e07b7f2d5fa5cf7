"""Writes reports and tables to disk, whole or not at all."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pcsv
import pyarrow.parquet as pq

from wattback.errors import InputError


def refuse_inputs(outputs: Iterable[Path | None], inputs: Iterable[object]) -> None:
    """Refuse to write over a file that is read, under whatever name."""
    read = [Path(str(name)) for name in inputs if name is not None]
    for path in outputs:
        if path and path.is_file() and any(_holds(source, path) for source in read):
            raise InputError(f"{path} is one of the inputs, and would be lost. Write elsewhere.")


def _holds(source: Path, path: Path) -> bool:
    try:
        if not source.is_dir():
            return source.samefile(path)
    except OSError:
        return False
    # A report or a cluster.toml may lie beside the logs, and is not read with them.
    return path.suffix not in {".html", ".toml"} and source.resolve() in path.resolve().parents


def table_paths(names: Iterable[str], folder: Path, parquet: bool) -> list[Path]:
    return [folder / f"{name}.{'parquet' if parquet else 'csv'}" for name in names]


def write_text(path: Path, text: str) -> None:
    _write(path, lambda target: target.write_text(text, encoding="utf-8"))


def write_tables(tables: Mapping[str, pa.Table], folder: Path, parquet: bool) -> None:
    for path, table in zip(table_paths(tables, folder, parquet), tables.values(), strict=True):
        if parquet:
            _write(path, partial(pq.write_table, table))
        else:
            _write(path, partial(pcsv.write_csv, _without_formulas(table)))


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
