"""Readers that other packages add. docs/writing-a-reader.md is their contract."""

import re
import traceback
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.parquet as pq

from wattback.core.errors import InputError
from wattback.readers import plain
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.source import Source
from wattback.readers.tables.columns import Column, key, vocabulary

GROUP = "wattback.readers"
_NOT_PLUGIN_FILES = rf"{re.escape(__file__)}|importlib|pyarrow"
_TABLES = {
    "jobs": (plain.read_jobs, plain.JOB_COLUMNS),
    "outages": (plain.read_outages, plain.OUTAGE_COLUMNS),
}


@runtime_checkable
class Reader(Protocol):
    """The object that an entry point names: a reader of one format, from another package."""

    name: str

    def recognise(self, head: str) -> bool:
        """Return whether a file that starts with this text is of the reader's format."""

    def read(self, path: Path) -> Mapping[str, Any]:
        """Return the file's rows as plain tables, under `jobs`, `outages` or both."""


def find(taken: Collection[str], faults: list[str]) -> list[Format]:
    """Return the installed readers. One that is broken, now or later, is described in `faults`."""
    found: dict[str, Format] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        label = f"the reader plug-in {entry.name} ({entry.value})"
        try:
            reader = entry.load()
            if not isinstance(reader, Reader) or isinstance(reader, type):
                raise TypeError("it must be an object or module with name, recognise and read")
            name = reader.name.lower()
            if name in taken or name in found:
                raise ValueError(f"another format is named {name}")
        except (Exception, SystemExit) as error:
            faults.append(_left_out_warning(label, error))
        else:
            plugin = _Plugin(reader, label, faults)
            found[name] = Format(name, plugin.recognise, plugin.read)
    return list(found.values())


def _left_out_warning(label: str, error: BaseException) -> str:
    return f"Left out {label}: {_describe(error)}. Update or uninstall it."


def _describe(error: BaseException) -> str:
    """Return the error, with the last line that it passed in the first of the plug-in's files."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not re.search(_NOT_PLUGIN_FILES, frame.filename)]
    own = [frame for frame in own if frame.filename == own[0].filename]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {str(error).rstrip('.')}{where}"


@dataclass(eq=False)
class _Plugin:
    """Adapts a plug-in's reader to a `Format`, and turns its exceptions into messages."""

    reader: Reader
    label: str
    faults: list[str]

    def recognise(self, source: Source, _: ReadOptions) -> int:
        try:
            return CERTAIN if self.reader.recognise(source.head) else 0
        except (Exception, SystemExit) as error:
            self.faults.append(_left_out_warning(self.label, error))
            return 0

    def read(self, sources: Sequence[Source], intake: Intake) -> None:
        """Read the plug-in's tables as a user's Parquet files are read, with the same checks."""
        options = intake.options
        intake.options = replace(options, columns=(), renames={})
        copy = intake.folder / "plug-in.parquet"
        for source in sources:
            for kind, table in self._tables(source):
                read, columns = _TABLES[kind]
                unknown = _unknown_columns(table.column_names, columns)
                try:
                    pq.write_table(table, copy)
                    read([Source(copy, source.name)], intake)
                except (InputError, pa.ArrowException) as error:
                    cause = str(error).removesuffix(f" {plain.RENAME}")
                    raise InputError(
                        f"{cause} (In the {kind} from {self.label}{unknown}.)"
                    ) from None
                if unknown:
                    intake.warnings.append(f"There are {kind} from {self.label}{unknown}.")
        copy.unlink(missing_ok=True)
        intake.options = options

    def _tables(self, source: Source) -> list[tuple[str, pa.Table]]:
        try:
            tables = self.reader.read(source.path)
            if not isinstance(tables, Mapping) or not tables or set(tables) - set(_TABLES):
                got = list(tables)[:20] if isinstance(tables, Mapping) else type(tables).__name__
                raise TypeError(f"read must return a dict of `jobs`, `outages` or both, not {got}")
            return [(kind, _table(table)) for kind, table in tables.items()]
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{source.name}: {self.label} cannot read it: {_describe(error)}. Mend the file "
                "or the plug-in, or choose another reader with --format."
            ) from error


def _table(given: Any) -> pa.Table:
    """Return a list of rows, or anything that Arrow takes for a table, as an Arrow table."""
    is_rows = isinstance(given, list) and given and isinstance(given[0], Mapping)
    return pa.Table.from_struct_array(pa.array(given)) if is_rows else pa.table(given)


def _unknown_columns(names: Sequence[str], columns: tuple[Column, ...]) -> str:
    """Return a clause that names the columns which a plain table lacks, or an empty string."""
    known = vocabulary(columns)
    found = []
    for name in (name for name in names if key(name) not in known):
        near = get_close_matches(key(name), known, 1)
        found.append(f"{name} ({known[near[0]].name}?)" if near else name)
    return f", with columns that are not read: {', '.join(found)}" if found else ""
