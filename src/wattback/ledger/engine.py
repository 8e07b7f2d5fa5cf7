"""What the ledger needs of a SQL engine, and DuckDB as that engine."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from wattback.core.database import connect, literal, run_on
from wattback.history.history import ROW_GROUP, History
from wattback.history.traits import Traits

# Placements swept at a time. This, and not the length of the log, sets the memory needed.
PART_ROWS = 450_000
_LARGE_BYTES = 300_000_000  # about 8 million attempts


class Engine(Protocol):
    """Runs queries written in DuckDB's dialect, over a History's tables."""

    # Whether a running sum may follow the order of a sorted subquery, which is the faster way.
    keeps_order: bool
    traits: Traits  # of the History's formats
    has_modes: bool  # whether the History has the table `modes`

    def parts(self, rows: int) -> int:
        """Return into how many parts to cut the work on this many rows."""

    def load(self, name: str, table: pa.Table) -> None:
        """Make an Arrow table available to queries under this name."""

    def view(self, name: str, query: str) -> None:
        """Name a query, which runs each time that it is read."""

    def store(self, name: str, query: str) -> None:
        """Run a query now, and keep its result under this name in place of any earlier one."""

    def hold(self, name: str, query: str) -> None:
        """Store a result that is as small as one part, and soon dropped."""

    def append(self, name: str, query: str) -> None:
        """Run a query now, and add its rows to those under this name."""

    def split(self, name: str, query: str, parts: int) -> None:
        """Store a query with a column `part`, so that each part can be read alone."""

    def drop(self, name: str) -> None:
        """Free the result of this name."""

    def fetch(self, query: str) -> pa.Table:
        """Run a query, and return its rows."""


class DuckDB:
    """The default `Engine`. It runs in this process, and keeps large results in `scratch`."""

    keeps_order = True

    def __init__(self, history: History, scratch: Path) -> None:
        size = sum(path.stat().st_size for path in history.files["attempts"])
        self._db = connect(scratch, large=size > _LARGE_BYTES)
        self._scratch = scratch
        self.traits, self.has_modes = history.origin.traits, history.has_modes
        history.attach(self._db)

    def close(self) -> None:
        """Close the connection, and so free all its tables."""
        self._db.close()

    def parts(self, rows: int) -> int:
        """Return the number of parts that leaves at most PART_ROWS rows in each."""
        return max(1, -(-rows // PART_ROWS))

    def load(self, name: str, table: pa.Table) -> None:
        """Copy an Arrow table into the database."""
        run_on(self._db, table, f"CREATE OR REPLACE TABLE {name} AS FROM block")

    def view(self, name: str, query: str) -> None:
        """Create or replace a view of the query."""
        self._db.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")

    def store(self, name: str, query: str) -> None:
        """Create or replace a table of the query's result."""
        self._db.execute(f"CREATE OR REPLACE TABLE {name} AS {query}")

    def hold(self, name: str, query: str) -> None:
        """Keep the result in memory as an Arrow table, which is never spilled."""
        self._db.unregister(name)
        self._db.register(name, self.fetch(query))

    def append(self, name: str, query: str) -> None:
        """Write the result as one more Parquet file of the view `name`."""
        folder = self._scratch / name
        folder.mkdir(exist_ok=True)
        path = folder / f"{len(list(folder.iterdir()))}.parquet"
        # Small row groups let a range of attempts be read without the rest.
        pq.write_table(self.fetch(query), path, 16_384, use_dictionary=False, compression="lz4")
        self._attach(name, folder.iterdir())

    def split(self, name: str, query: str, parts: int) -> None:
        """Write each part to Parquet files of its own. A single part is stored as a table."""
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
        """Remove the table or view, with any files behind it."""
        self._db.unregister(name)
        kind = "VIEW" if any((self._scratch / name).rglob("*.parquet")) else "TABLE"
        self._db.execute(f"DROP {kind} IF EXISTS {name}")
        shutil.rmtree(self._scratch / name, ignore_errors=True)

    def fetch(self, query: str) -> pa.Table:
        """Return the query's result as one Arrow table."""
        return self._db.sql(query).to_arrow_table()

    def batches(self, query: str) -> pa.RecordBatchReader:
        """Return a reader that gives the query's result a part at a time."""
        return self._db.sql(query).to_arrow_reader(ROW_GROUP)

    def _attach(self, name: str, files: Iterator[Path]) -> None:
        self.view(name, f"FROM read_parquet({literal(sorted(map(str, files)))})")
