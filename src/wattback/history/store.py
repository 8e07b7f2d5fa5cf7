"""A stored History: Parquet files that never change, and a manifest that lists them.

New files are written and synced first, and the manifest is then replaced in one step. So a
kill or a full disk leaves the store as it was, at worst with stray files that the next
writer removes.
"""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from wattback import progress
from wattback.errors import InputError
from wattback.history import schema
from wattback.history.history import Export, FileRead, History, Origin

FORMAT_VERSION = 1
MANIFEST = "wattback-history.json"
_LOCK = ".wattback-lock"
_DATA = "tables"


def is_store(path: Path) -> bool:
    return (path / MANIFEST).is_file() or (path / _LOCK).is_file()


@contextmanager
def locked(folder: Path, write: bool) -> Iterator[None]:
    """Hold the store's lock: shared among readers, or alone to write. It dies with the process."""
    try:
        if write:
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()) and not is_store(folder):
                raise InputError(f"{folder}: holds other files. Name a new or empty folder.")
        lock = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT if write else os.O_RDONLY, 0o666)
    except OSError as error:
        if write:
            raise InputError(f"{folder}: cannot be written: {error.strerror}.") from None
        lock = os.open(os.devnull, os.O_RDONLY)  # a copy that lost its hidden file
    try:
        mode = fcntl.LOCK_EX if write else fcntl.LOCK_SH
        try:
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.tell(f"Waiting for {folder}, which another wattback is using")
            fcntl.flock(lock, mode)
        yield
    finally:
        os.close(lock)


def read(folder: Path) -> History | None:
    """The stored History, or None if nothing is stored yet. Hold the lock while using its files."""
    if not (folder / MANIFEST).exists():
        return None
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format"] > FORMAT_VERSION:
            raise InputError(
                f"{folder}: stored in format {manifest['format']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade wattback."
            )
        files = {table: manifest["tables"][table] for table in schema.TABLES}
        for name, size in (item for sizes in files.values() for item in sizes.items()):
            if Path(name).name != name or (folder / _DATA / name).stat().st_size != size:
                raise ValueError(f"{name} is not the file that was stored")
        origin = manifest["origin"]
        return History(
            {table: tuple(folder / _DATA / name for name in files[table]) for table in files},
            Origin(
                files=tuple(FileRead(**file) for file in origin["files"]),
                assumptions=tuple(origin["assumptions"]),
                warnings=tuple(origin["warnings"]),
                blind=tuple((start, end) for start, end in origin["blind"]),
                partial=origin["partial"],
                generated=origin["generated"],
                exports=tuple(Export(**export) for export in origin.get("exports", ())),
            ),
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder}: the stored History is damaged ({error}). Restore it from a backup, or "
            "import the logs into a new folder."
        ) from None


def write(folder: Path, history: History) -> None:
    """Make `history` the stored one. Hold the lock to write."""
    data = folder / _DATA
    before = read(folder)
    kept = [path for paths in before.files.values() for path in paths] if before else []
    try:
        data.mkdir(exist_ok=True)
        _remove_all_but(data, kept)
        files = {
            table: [path if path.parent == data else _copied(path, table, data) for path in paths]
            for table, paths in history.files.items()
        }
        _sync(data)
        sizes = {table: {p.name: p.stat().st_size for p in files[table]} for table in files}
        manifest = {"format": FORMAT_VERSION, "tables": sizes, "origin": asdict(history.origin)}
        draft = data / "manifest.draft"
        draft.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        _sync(draft)
        draft.replace(folder / MANIFEST)
        kept = [path for paths in files.values() for path in paths]
    except OSError as error:
        _remove_all_but(data, kept)
        raise InputError(
            f"{folder}: cannot be written: {error.strerror}. The store is as it was."
        ) from None
    _sync(folder)
    _remove_all_but(data, kept)


def snapshot(history: History, scratch: Path) -> History:
    """The History in files of its own, which a later import cannot remove."""
    scratch.mkdir()
    for path in (path for paths in history.files.values() for path in paths):
        try:
            os.link(path, scratch / path.name)
        except OSError:  # another file system
            shutil.copyfile(path, scratch / path.name)
    files = {
        table: tuple(scratch / p.name for p in paths) for table, paths in history.files.items()
    }
    return History(files, history.origin)


def _copied(path: Path, table: str, data: Path) -> Path:
    target = data / f"{table}-{uuid.uuid4().hex}.parquet"
    shutil.copyfile(path, target)
    _sync(target)
    return target


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def _remove_all_but(data: Path, kept: list[Path]) -> None:
    for path in set(data.glob("*")) - set(kept):
        path.unlink()
