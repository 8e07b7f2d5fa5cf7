"""Stores logs as a History."""

from pathlib import Path
from typing import Unpack

from wattback.commands import inputs, options
from wattback.commands.inputs import SourceOptions
from wattback.commands.options import File, Files
from wattback.core.errors import InputError
from wattback.readers.importing import importer


def import_history(
    *sources: Files,
    output: File,
    outages: Files | None = None,
    list_imports: bool = False,
    undo: bool = False,
    number: int | None = None,
    **common: Unpack[SourceOptions],
) -> importer.Stored:
    """Store logs as a History in the folder `output`, or add them to the one that is there.

    With no sources, `list_imports` gives the imports that it holds, and `undo` takes back the
    latest, or the one of that `number`.
    """
    settings, reading = inputs.parsed(common, SourceOptions)
    slurm, prometheus = common.get("slurm", False), common.get("prometheus")
    if number is not None and not undo:
        raise InputError("--number says which import to take back, so it needs --undo.")
    if undo or list_imports:
        has_sources = options.paths(*sources) or options.paths(outages) or slurm or prometheus
        if has_sources or (undo and list_imports):
            raise InputError("--undo and --list each go alone with -o DIR, without logs.")
        if list_imports:
            return importer.list_imports(Path(output))
        with options.scratch() as folder:
            return importer.undo(Path(output), number, folder)
    if not slurm and prometheus is None and (settings.since_us, settings.until_us) != (None, None):
        raise InputError(
            "--since and --until say what to ask of --slurm or --prometheus. "
            "Files are stored whole."
        )
    fetch_for = inputs.fetch_period(settings, slurm, prometheus)
    with options.scratch() as folder:
        history = inputs.as_read(sources, outages, reading, fetch_for, folder, prometheus)
        return importer.extend(Path(output), history, folder)
