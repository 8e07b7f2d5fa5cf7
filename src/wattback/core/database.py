"""DuckDB connections, and the quoting that keeps users' text out of SQL."""

import os
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from wattback.core import resources
from wattback.core.errors import InputError

Connection = duckdb.DuckDBPyConnection

DEFAULT_MEMORY, LARGE_MEMORY = "480MB", "1400MB"


def connect(scratch: Path | None = None, large: bool = False) -> Connection:
    """Return a connection that works offline, in UTC, and spills to `scratch` past its memory.

    For a `large` History it takes more, or what it spills would outgrow the History itself.
    Without `scratch` it is for small work, and writes nothing.
    """
    threads = resources.threads()
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "preserve_insertion_order": True,
        "temp_directory": str(scratch / "spill") if scratch else "",
        "threads": threads,
        "async_threads": threads - 1,  # which read ahead; the default is four to a core
        "pin_threads": "off",  # or on a large node, every user's would share the first cores
    }
    if not resources.address_space_is_limited():
        # Reusing blocks saves a fifth of the CPU time, which went to page faults. But it reserves
        # addresses for more than all the machine's memory.
        config["block_allocator_memory"] = "256MB"
    db = duckdb.connect(config=config)
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    memory = os.environ.get("WATTBACK_MEMORY", LARGE_MEMORY if large else DEFAULT_MEMORY)
    try:
        db.execute(f"SET memory_limit = {literal(memory)}")
    except duckdb.Error:
        raise InputError(f"WATTBACK_MEMORY={memory} is no size. Write it like 4GB.") from None
    return db


def literal(value: object) -> str:
    """Return a value as a SQL constant.

    Floats carry an exponent, or DuckDB and Spark would take them for decimals.
    """
    if value is None:
        return "NULL"
    if isinstance(value, bool | int):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.17e}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return "'" + str(value).replace("\0", "").replace("'", "''") + "'"


def scalar(db: Connection, sql: str) -> Any:
    """Return the first value of a query's first row, or None if it has no row."""
    rows = db.execute(sql).fetchall()
    return rows[0][0] if rows else None


def run_on(db: Connection, table: pa.Table, sql: str) -> None:
    """Run `sql`, in which `block` names the Arrow table."""
    db.register("block", table)
    db.execute(sql)
    db.unregister("block")


def fetch_on(db: Connection, table: pa.Table, sql: str) -> pa.Table:
    """Return the rows of `sql`, in which `block` names the Arrow table."""
    db.register("block", table)
    rows = db.sql(sql).to_arrow_table()
    db.unregister("block")
    return rows
