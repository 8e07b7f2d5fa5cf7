"""Stored Histories as sources, and as the target of an import."""

from collections.abc import Sequence
from dataclasses import InitVar, dataclass, replace
from datetime import datetime
from pathlib import Path

import pyarrow.parquet as pq

from wattback.core import progress
from wattback.core.errors import InputError
from wattback.history import store as stores
from wattback.history.history import History
from wattback.history.manifest import FORMAT_VERSION, Entry, Manifest
from wattback.readers import formats, zones
from wattback.readers.assembly import inventories
from wattback.readers.importing.merging import merge
from wattback.readers.intake import ReadOptions
from wattback.readers.pbs import joining


@dataclass(frozen=True)
class Import:
    """One import into a store. `time` is None for all that the store held in format 1."""

    number: int
    time: datetime | None
    files: tuple[str, ...]
    rows: int


@dataclass(frozen=True)
class Stored:
    """What a store holds after an import.

    Of the `rows` read, `repaired` and `rejected` were odd. Of the job records in them, `added`
    are new, and `known` repeated or replaced a stored one. `stale` jobs were running in an earlier
    import, and are not in this one. `number` is this import's. Where imports were listed or one
    was `undone`, `imports` are those that the store holds. It can be given wherever the store's
    path can.
    """

    format: int
    attempts: int
    nodes: int
    outages: int
    rows: int = 0
    repaired: int = 0
    rejected: int = 0
    added: int = 0
    known: int = 0
    stale: int = 0
    number: int | None = None
    undone: Import | None = None
    imports: tuple[Import, ...] = ()
    _folder: InitVar[str] = ""  # no field, and so no key in the JSON

    def __post_init__(self, folder: str) -> None:
        object.__setattr__(self, "_folder", folder)

    def __fspath__(self) -> str:
        return str(vars(self)["_folder"])


def load(
    names: Sequence[str | Path], outages: Sequence[str | Path], options: ReadOptions, folder: Path
) -> History:
    """Read logs and stored Histories into one History, whose files lie in `folder`."""
    stored = [Path(name) for name in names if stores.is_store(Path(name))]
    logs = [name for name in names if Path(name) not in stored]
    histories = [_opened(path, options, folder / f"store-{n}") for n, path in enumerate(stored)]
    if logs or outages or not stored:
        histories.append(formats.read(logs, outages, options, folder))
    history = histories[0]
    for number, later in enumerate(histories[1:]):
        history = merge(history, later, folder / f"merged-{number}")
    return inventories.with_dates(history, folder / "dated")


def _opened(path: Path, options: ReadOptions, scratch: Path) -> History:
    """Return a stored History, with its zoneless times in the zone that the user has named."""
    with stores.locked(path, write=False):
        if not (history := stores.read(path)):
            raise InputError(f"{path}: nothing is stored yet. Import a log into it.")
        history = stores.snapshot(history, scratch)
    if not options.zone_given:
        return history
    zone, origin = options.timezone.key, history.origin
    if origin.times == "unknown" and zone != "UTC":
        warning = (
            f"The zone {zone} is not applied to the stored times, since format 1 did not record "
            "whether they had one. If logs without a zone were imported without --timezone, "
            "import them into a new folder."
        )
    elif origin.timezone not in (None, zone):
        warning = f"Stored times keep the zone {origin.timezone} of their import, and not {zone}."
    else:
        return zones.in_zone(history, zone, scratch / "in-zone")
    return replace(history, origin=replace(origin, warnings=(*origin.warnings, warning)))


def extend(store: Path, history: History, scratch: Path, continues: int | None = None) -> Stored:
    """Add a History to the store, which is made if need be. Imports wait for one another.

    It is a new import, unless it `continues` the one of that number, as a recording does.
    """
    with stores.locked(store, write=True):
        manifest = stores.read_manifest(store)
        before = stores.history_of(store, manifest.merged) if manifest.merged else None
        progress.tell(f"Storing in {store}")
        had = _rows(before, "attempts")
        after = merge(before, history, scratch / "extended") if before else history
        counts = _counts(after)
        carried = before and joining.applies(before.origin, history.origin)
        stale = _stale(after, history) if before and not carried else 0
        begun = next((entry for entry in manifest.imports if entry.number == continues), None)
        if not begun:
            number = stores.write(store, after, history)
        elif len(manifest.imports) == 1:
            number = stores.write(store, after, after, continues)
        else:
            so_far = merge(stores.history_of(store, begun.contents), history, scratch / "continued")
            number = stores.write(store, after, so_far, continues)
    odd = pq.read_table(list(history.files["problems"]), columns=["action", "file", "line"])
    actions = odd.group_by(odd.column_names).aggregate([])["action"].value_counts().to_pylist()
    problems = {row["values"]: row["counts"] for row in actions}
    added = max(0, counts[0] - had)
    return Stored(
        FORMAT_VERSION,
        *counts,
        rows=sum(file.rows for file in history.origin.files),
        repaired=problems.get("repaired", 0),
        rejected=problems.get("rejected", 0),
        added=added,
        known=_rows(history, "attempts") - added,
        stale=stale,
        number=number,
        _folder=str(store.absolute()),
    )


def list_imports(store: Path) -> Stored:
    """Return what the store holds, with its imports."""
    _require_store(store)
    with stores.locked(store, write=False):
        return _summary(store)


def undo(store: Path, number: int | None, scratch: Path) -> Stored:
    """Take back the import of this number, or else the latest, by merging the others again."""
    _require_store(store)
    with stores.locked(store, write=True):
        manifest = stores.read_manifest(store)
        unwanted = _chosen(store, manifest, number)
        merged = None
        for entry in manifest.imports:
            if entry is not unwanted:
                progress.tell(f"Merging import {entry.number} again")
                later = stores.history_of(store, entry.contents)
                merged = merge(merged, later, scratch / f"undo-{entry.number}") if merged else later
                for path in set(scratch.glob("undo-*/**/*.parquet")) - set(merged.paths):
                    path.unlink()
        stores.remove_import(store, unwanted.number, merged)
        return _summary(store, undone=_as_import(unwanted))


def _require_store(path: Path) -> None:
    if not stores.is_store(path):
        raise InputError(f"{path}: no stored History is there.")


def _chosen(store: Path, manifest: Manifest, number: int | None) -> Entry:
    """Return the import to take back."""
    if not manifest.imports:
        raise InputError(f"{store}: it holds no import to take back.")
    if number is None and manifest.imports[-1].time is None:
        raise InputError(
            f"{store}: format 1 did not keep its imports apart, so all of them would go. "
            "If you mean that, give --undo --number 1."
        )
    for entry in reversed(manifest.imports):
        if number in (None, entry.number):
            return entry
    raise InputError(f"{store}: it holds no import {number}. --list shows those that it has.")


def _summary(store: Path, undone: Import | None = None) -> Stored:
    """Return what the store holds. The caller holds its lock."""
    manifest = stores.read_manifest(store)
    return Stored(
        manifest.format,
        *_counts(stores.read(store)),
        undone=undone,
        imports=tuple(map(_as_import, manifest.imports)),
        _folder=str(store.absolute()),
    )


def _as_import(entry: Entry) -> Import:
    files = entry.contents.origin.files
    names = tuple(file.name for file in files)
    return Import(entry.number, entry.time, names, sum(file.rows for file in files))


def _stale(after: History, new: History) -> int:
    """Count the jobs that are running in the merged History, but not in the new import."""

    def running(history: History) -> int:
        files = list(history.files["attempts"])
        return len(pq.read_table(files, columns=["ran"], filters=[("outcome", "=", "running")]))

    return max(0, running(after) - running(new))


def _counts(history: History | None) -> tuple[int, int, int]:
    """Return the numbers of attempts, nodes and outages."""
    return _rows(history, "attempts"), _rows(history, "nodes"), _rows(history, "outages")


def _rows(history: History | None, table: str) -> int:
    return sum(pq.read_metadata(path).num_rows for path in history.files[table]) if history else 0
