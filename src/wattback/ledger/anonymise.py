"""Hides the names in an audit. Job ids stay, so that an operator can still look them up."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType

import pyarrow as pa
import pyarrow.compute as pc

from wattback.ledger.month import configuration_table
from wattback.ledger.result import Audit, Configuration, Input

_LABELS = {
    "user": "user",
    "account": "account",
    "queue": "queue",
    "name": "job",
    "node": "node",
    "file": "file",
    "meter": "meter",
}


def anonymised(audit: Audit) -> Audit:
    tables, read = numbered(audit.tables, audit.input)
    # A site may name its kinds of node. In `loops`, `kind` is our own word.
    kinds = tables["by_kind"]["kind"].combine_chunks()
    for name in ("by_node", "by_kind"):
        tables[name] = _renamed(tables[name], "kind", kinds, "kind")
    if audit.month:
        stamp = _without_names(audit.month.configuration)
        tables["configuration"] = configuration_table(stamp)
        audit = replace(audit, month=replace(audit.month, configuration=stamp))
    return replace(audit, tables=MappingProxyType(tables), input=read)


def numbered(given: Mapping[str, pa.Table], read: Input) -> tuple[dict[str, pa.Table], Input]:
    """Number each kind of name in order of first appearance, the same in every table."""
    files = pa.table({"file": pa.array([file.name for file in read.files], pa.string())})
    tables = {**given, "problems": given["problems"].drop_columns("value")}
    ranked = sorted(tables, key=lambda name: not name.startswith("by_"))
    for column, label in _LABELS.items():
        names = _distinct([files, *(tables[name] for name in ranked)], column)
        tables = {name: _renamed(table, column, names, label) for name, table in tables.items()}
    hidden = (replace(file, name=f"file-{n}") for n, file in enumerate(read.files, 1))
    return tables, replace(read, files=tuple(hidden))


def _without_names(stamp: Configuration) -> Configuration:
    values = dict(stamp.values)
    named = {"names", "kind", "queue", "user", "name", "reason"}
    for section in ("nodes", "remap", "outage_rules"):
        values[section] = [
            {key: "hidden" if key in named and value else value for key, value in entry.items()}
            for entry in values[section]
        ]
    return replace(stamp, values=values)


def _renamed(table: pa.Table, column: str, names: pa.Array, label: str) -> pa.Table:
    if column not in table.column_names:
        return table
    aliases = pa.array([f"{label}-{n}" for n in range(1, len(names) + 1)], pa.string())
    hidden = aliases.take(pc.index_in(table[column].cast(pa.string()), names))
    return table.set_column(table.column_names.index(column), column, hidden)


def _distinct(tables: Iterable[pa.Table], column: str) -> pa.Array:
    chunks = [
        chunk.cast(pa.string())
        for table in tables
        if column in table.column_names
        for chunk in table[column].chunks
    ]
    return pc.unique(pa.chunked_array(chunks, pa.string())).drop_null()
