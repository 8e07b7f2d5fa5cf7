"""Readers of task graphs, one module a format."""

from pathlib import Path

from wattback.core import progress
from wattback.core.errors import InputError
from wattback.readers.source import find_sources
from wattback.studies.workflow.formats import dax, stg, wfformat
from wattback.studies.workflow.graph import Graph

FORMATS = {"wfformat": wfformat.read, "dax": dax.read, "stg": stg.read}
_BY_FIRST_CHARACTER = {"{": "wfformat", "<": "dax", **dict.fromkeys("#0123456789", "stg")}


def read(name: str, scratch: Path, format: str | None = None) -> Graph:
    """Return the graph in a file, whose first character tells its format unless that is given."""
    progress.tell(f"Reading {name}")
    sources = find_sources([name], scratch)
    if len(sources) > 1:
        raise InputError(f"{name}: a folder of {len(sources):,} files. Name one workflow in it.")
    first = sources[0].head.lstrip()[:1]
    if first and (format := format or _BY_FIRST_CHARACTER.get(first)):
        return FORMATS[format](sources[0])
    cause = "it is no task graph" if first else "it is empty"
    raise InputError(
        f"{sources[0].name}: {cause}. Give WfFormat (JSON), Pegasus DAX (XML) or STG, in UTF-8."
    )
