"""Tells what an import, or the undoing of one, has left in a store."""

import json
from pathlib import Path

from wattback.cli import output
from wattback.core.result import plain
from wattback.core.text import counted, printable
from wattback.readers.importing.importer import Import, Stored

_FILES_SHOWN = 3


def show_stored(stored: Stored, folder: Path, as_json: bool) -> None:
    """Print what the store in `folder` now holds, and a note on any odd rows."""
    if as_json:
        print(json.dumps(plain(stored), indent=2))
    else:
        for line in _lines(stored, folder):
            print(printable(line))
    if stored.stale:
        output.note(
            f"Note: {counted(stored.stale, 'stored job')} still running when last seen are not in "
            "this import, so their energy stops there. Import logs that reach back to their start."
        )
    if stored.repaired or stored.rejected:
        output.note(
            f"Note: {counted(stored.repaired, 'row')} repaired and {stored.rejected:,} set aside. "
            f"`wattback audit {folder} --problems` lists them."
        )


def _lines(stored: Stored, folder: Path) -> list[str]:
    holdings = (
        f"{counted(stored.attempts, 'job record')}, {counted(stored.nodes, 'node')} and "
        f"{counted(stored.outages, 'outage')}"
    )
    if stored.undone:
        return [f"Took back import {_described(stored.undone)}.", f"{folder} now holds {holdings}."]
    if stored.number is None:
        imports = [f"Import {_described(each)}" for each in stored.imports]
        return [*imports, f"{folder} holds {holdings}."]
    return [
        f"Read {counted(stored.rows, 'row')}: {counted(stored.added, 'new job record')}, "
        f"{stored.known:,} known already. {folder} now holds {holdings}."
    ]


def _described(one: Import) -> str:
    when = f"{one.time:%Y-%m-%d %H:%M} UTC" if one.time else "all that format 1 held"
    files = ", ".join(one.files[:_FILES_SHOWN])
    if len(one.files) > _FILES_SHOWN:
        files += f" and {len(one.files) - _FILES_SHOWN:,} more"
    return f"{one.number} ({when}): {counted(one.rows, 'row')} from {files}"
