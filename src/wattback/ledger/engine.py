"""What the ledger needs of a SQL engine, and DuckDB as that engine."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from wattback.core.database import connect, literal, run_on
from wattback.history.history import History

# Placements swept at a time. This, and not the length of the log, sets the memory needed.
PART_ROWS = 450_000
_LARGE_BYTES = 300_000_000  # about 8 million attempts


class Engine(Protocol):
    """Runs queries written in DuckDB's dialect, over a History's tables."""

    # Whether a running sum may follow the order of a sorted subquery, which is the faster way.
    keeps_order: bool

    def parts(self, rows: int) -> int:
        """Into how many pieces to cut work on this many rows."""

    def load(self, name: str, table: pa.Table) -> None: ...

    def view(self, name: str, query: str) -> None: ...

    def store(self, name: str, query: str) -> None: ...

    def hold(self, name: str, query: str) -> None:
        """Store a result that is as small as one part, and soon dropped."""

    def append(self, name: str, query: str) -> None: ...

    def split(self, name: str, query: str, parts: int) -> None:
        """Store a query with a column `part`, so that each part can be read alone."""

    def drop(self, name: str) -> None: ...

    def fetch(self, query: str) -> pa.Table: ...


class DuckDB:
    keeps_order = True

    def __init__(self, history: History, scratch: Path) -> None:
        size = sum(path.stat().st_size for path in history.files["attempts"])
        self._db = connect(scratch, large=size > _LARGE_BYTES)
        self._scratch = scratch
        history.attach(self._db)

    def close(self) -> None:
        self._db.close()

    def parts(self, rows: int) -> int:
        return max(1, -(-rows // PART_ROWS))

    def load(self, name: str, table: pa.Table) -> None:
        run_on(self._db, table, f"CREATE OR REPLACE TABLE {name} AS FROM block")

    def view(self, name: str, query: str) -> None:
        self._db.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")

    def store(self, name: str, query: str) -> None:
        self._db.execute(f"CREATE OR REPLACE TABLE {name} AS {query}")

    def hold(self, name: str, query: str) -> None:
        self._db.unregister(name)
        self._db.register(name, self.fetch(query))

    def append(self, name: str, query: str) -> None:
        folder = self._scratch / name
        folder.mkdir(exist_ok=True)
        path = folder / f"{len(list(folder.iterdir()))}.parquet"
        # Small row groups let a range of attempts be read without the rest.
        pq.write_table(self.fetch(query), path, 16_384, use_dictionary=False, compression="lz4")
        self._attach(name, folder.iterdir())

    def split(self, name: str, query: str, parts: int) -> None:
        if parts == 1:
            self.store(name, query)
            return
        folder = self._scratch / name
        self._db.execute(f"""
            SET preserve_insertion_order = false;
            COPY ({query}) TO {literal(str(folder))}
                (FORMAT parquet, PARTITION_BY (part), COMPRESSION lz4_raw, DICTIONARY_SIZE_LIMIT 0);
            SET preserve_insertion_order = true
        """)
        if any(folder.glob("*/*")):
            self._attach(name, folder.glob("*/*"))
        else:
            self.store(name, query)

    def drop(self, name: str) -> None:
        self._db.unregister(name)
        kind = "VIEW" if any((self._scratch / name).rglob("*.parquet")) else "TABLE"
        self._db.execute(f"DROP {kind} IF EXISTS {name}")
        shutil.rmtree(self._scratch / name, ignore_errors=True)

    def fetch(self, query: str) -> pa.Table:
        return self._db.sql(query).to_arrow_table()

    def _attach(self, name: str, files: Iterator[Path]) -> None:
        self.view(name, f"FROM read_parquet({literal(sorted(map(str, files)))})")
