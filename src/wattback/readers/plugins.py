"""Readers that other packages add. docs/writing-a-reader.md is their contract."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa
import pyarrow.parquet as pq

from wattback.errors import InputError
from wattback.readers import plain
from wattback.readers.intake import CERTAIN, Format, Intake, ReadOptions
from wattback.readers.source import Source

GROUP = "wattback.readers"
_TABLES = {"jobs": plain.read_jobs, "outages": plain.read_outages}


@runtime_checkable
class Reader(Protocol):
    """What an entry point names. `read` gives plain tables, under `jobs`, `outages` or both."""

    name: str

    def recognise(self, head: str) -> bool: ...

    def read(self, path: Path) -> Mapping[str, Any]: ...


def find(taken: Collection[str], faults: list[str]) -> list[Format]:
    """The installed readers. One that is broken, now or later, is described in `faults`."""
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
            faults.append(_left_out(label, error))
        else:
            plugin = _Plugin(reader, label, faults)
            found[name] = Format(name, plugin.recognise, plugin.read)
    return list(found.values())


def _left_out(label: str, error: BaseException) -> str:
    return f"Left out {label}: {type(error).__name__}: {error}. Update or uninstall it."


@dataclass(eq=False)
class _Plugin:
    reader: Reader
    label: str
    faults: list[str]

    def recognise(self, source: Source, _: ReadOptions) -> int:
        try:
            return CERTAIN if self.reader.recognise(source.head) else 0
        except (Exception, SystemExit) as error:
            self.faults.append(_left_out(self.label, error))
            return 0

    def read(self, sources: Sequence[Source], intake: Intake) -> None:
        """Its tables take the way of a user's own Parquet files, so they meet the same checks."""
        options = intake.options
        intake.options = replace(options, columns=(), renames={})
        copy = intake.folder / "plug-in.parquet"
        for source in sources:
            for kind, table in self._tables(source):
                try:
                    pq.write_table(table, copy)
                    _TABLES[kind]([Source(copy, source.name)], intake)
                except (InputError, pa.ArrowException) as error:
                    raise InputError(f"{error} (In the {kind} from {self.label}.)") from None
        copy.unlink(missing_ok=True)
        intake.options = options

    def _tables(self, source: Source) -> list[tuple[str, pa.Table]]:
        try:
            tables = self.reader.read(source.path)
            if not isinstance(tables, Mapping) or not tables or set(tables) - set(_TABLES):
                raise TypeError("read must return a dict with `jobs`, `outages` or both")
            return [(kind, pa.table(table)) for kind, table in tables.items()]
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{source.name}: {self.label} cannot read it: {type(error).__name__}: {error}. "
                "Mend the file, or choose another reader with --format."
            ) from error
