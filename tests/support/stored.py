"""Helpers for tests that compare a store with the logs that went into it."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq

import wattback
from wattback.commands import options
from wattback.readers.importing import importer


def imported(folder, *imports, **keywords):
    """Return a new store of these imports, each of which is a file or a list of them."""
    store = Path(tempfile.mkdtemp(dir=folder))
    for files in imports:
        wattback.import_history(files, output=store, **keywords)
    return store


def opened(*sources, timezone=None):
    """Return the History of logs and stores, as a command would get it."""
    reading = options.read_options(options.settings_of(None, timezone), None, None, None, None)
    return importer.load(sources, [], reading, Path(tempfile.mkdtemp(dir=sources[0].parent)))


def rows(history, table, *columns):
    """Return these columns of a table, as sorted tuples."""
    found = pq.read_table(list(history.files[table]), columns=list(columns)).to_pylist()
    return sorted((tuple(row.values()) for row in found), key=str)
