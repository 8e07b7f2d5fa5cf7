"""A History: Parquet files for each table, and what is known of their origin."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wattback.database import Connection, literal
from wattback.history import schema

Span = tuple[int, int]


@dataclass(frozen=True)
class FileRead:
    name: str
    format: str
    rows: int


@dataclass(frozen=True)
class Origin:
    """What the readers know of a History besides its rows.

    `blind` are spans in which the log does not show all that ran, so that an empty node
    cannot be called idle. `partial` marks a log known to leave out jobs throughout.
    """

    files: tuple[FileRead, ...] = ()
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    blind: tuple[Span, ...] = ()
    partial: bool = False
    generated: bool = False


@dataclass(frozen=True)
class History:
    files: Mapping[str, tuple[Path, ...]]
    origin: Origin = field(default_factory=Origin)

    def attach(self, db: Connection) -> None:
        """Make each table a view of the same name."""
        for table, paths in self.files.items():
            source = literal([str(path) for path in paths])
            db.execute(f"CREATE OR REPLACE VIEW {table} AS FROM read_parquet({source})")


def write_table(db: Connection, table: str, query: str, path: Path) -> int:
    """Write a query's rows as a file of `table`, and return how many there were."""
    present = {row[0] for row in db.execute(f"DESCRIBE {query}").fetchall()}
    columns = schema.conform(schema.TABLES[table], present)
    written = db.execute(
        f"COPY (SELECT {columns} FROM ({query})) TO {literal(str(path))} (FORMAT parquet)"
    ).fetchall()
    return int(written[0][0])
