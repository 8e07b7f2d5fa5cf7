"""A stored History: Parquet files that never change, and a manifest that lists them.

A writer writes and syncs new files, and then replaces the manifest in one step. So a kill or a
full disk leaves the store as it was. It lists each file before it adds or retires it, and only
files so listed are ever removed. Hold the lock, from `locked`, while you read or write.
"""

import fcntl
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from wattback.core import atomic, progress
from wattback.core.errors import InputError
from wattback.history import manifest as manifests
from wattback.history import schema
from wattback.history.history import History
from wattback.history.manifest import FORMAT_VERSION, Contents, Entry, Manifest, Part

MANIFEST = "wattback-history.json"
_LOCK = ".wattback-lock"
_DATA = "tables"
# These three lie in _DATA.
_SPARE = ".wattback-history.json"  # a copy of the manifest
_DRAFT = ".wattback-draft"
_CHANGING = ".wattback-changing"  # lists the parts that a writer may add or remove
_IMPORT = "import-"  # begins the names of the parts that hold one import's own rows
_PART_NAME = re.compile(rf"({_IMPORT})?({'|'.join(schema.TABLES)})-[0-9a-f]{{32}}\.parquet")
_REMEDY = "Restore it from a backup, or import the logs into a new folder. No file was changed."


def is_store(path: Path) -> bool:
    """Return whether a folder holds a stored History, even a damaged or an unfinished one."""
    return (path / MANIFEST).is_file() or (path / _LOCK).is_file() or bool(_parts_on_disk(path))


@contextmanager
def locked(folder: Path, write: bool) -> Iterator[None]:
    """Hold the store's lock: shared among readers, or alone to write. It dies with the process."""
    try:
        lock = _open_to_write(folder) if write else os.open(folder / _LOCK, os.O_RDONLY)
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
    """Return the stored History, or None if nothing is stored."""
    merged = read_manifest(folder).merged
    return history_of(folder, merged) if merged else None


def read_manifest(folder: Path) -> Manifest:
    """Return the store's manifest. The spare copy stands in for one that is lost or damaged."""
    try:
        return manifests.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    except manifests.NewerFormatError as error:
        raise InputError(
            f"{folder}: stored in format {error}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade wattback."
        ) from None
    except FileNotFoundError:
        fault = "missing"
    except OSError as error:
        raise InputError(f"{folder / MANIFEST}: cannot be read: {error.strerror}.") from None
    except ValueError as error:
        fault = f"damaged ({str(error).splitlines()[0]})"
    on_disk = _parts_on_disk(folder)
    with suppress(OSError, ValueError, manifests.NewerFormatError):
        spare = manifests.loads((folder / _DATA / _SPARE).read_text(encoding="utf-8"))
        # A part that the spare does not list may be of a later import.
        if on_disk <= spare.parts.keys():
            return spare
    if fault == "missing" and not on_disk:
        return Manifest()
    raise InputError(f"{folder / MANIFEST}: the stored History's manifest is {fault}. {_REMEDY}")


def history_of(folder: Path, contents: Contents) -> History:
    """Return the History of these contents, after checking that no part is damaged."""
    data = folder / _DATA
    for part in contents.parts:
        if fault := _fault(data / part.name, part):
            raise InputError(
                f"{data / part.name}: this part of the store is damaged: {fault}. {_REMEDY}"
            )
    files = {
        table: tuple(data / part.name for part in parts) for table, parts in contents.tables.items()
    }
    return History(files, contents.origin)


def write(
    folder: Path, merged: History, imported: History | None = None, number: int | None = None
) -> int:
    """Store `merged`, which now includes `imported`, and return that import's number.

    By default the import is the whole of `merged`. With a `number`, it replaces that import.
    """
    before = read_manifest(folder)
    number = number or before.last_number + 1
    now = datetime.now(UTC).replace(microsecond=0)
    with _change(folder, before) as writer:
        contents = writer.add(merged)
        entries = {entry.number: entry for entry in before.imports}
        if before.format == 1 and before.merged:
            entries[1] = Entry(1, None, writer.add(history_of(folder, before.merged), _IMPORT))
        entries[number] = Entry(number, now, writer.add(imported or merged, _IMPORT))
        last_number = max(number, before.last_number)
        writer.commit(Manifest(FORMAT_VERSION, contents, tuple(entries.values()), last_number))
    return number


def remove_import(folder: Path, number: int, merged: History | None) -> None:
    """Forget an import, and store `merged`, which is the History of the others."""
    before = read_manifest(folder)
    others = tuple(entry for entry in before.imports if entry.number != number)
    with _change(folder, before) as writer:
        contents = writer.add(merged) if merged else None
        writer.commit(Manifest(FORMAT_VERSION, contents, others, before.last_number))


def snapshot(history: History, scratch: Path) -> History:
    """Return the History in files of its own, which a later import cannot remove."""
    scratch.mkdir()
    for path in history.paths:
        if not _hard_link(path, scratch / path.name):
            shutil.copyfile(path, scratch / path.name)
    files = {
        table: tuple(scratch / p.name for p in paths) for table, paths in history.files.items()
    }
    return History(files, history.origin)


def _open_to_write(folder: Path) -> int:
    """Return the open lock file. The folder is made if need be, for its owner alone."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(folder.iterdir()) and not is_store(folder):
        raise InputError(f"{folder}: holds other files. Name a new or empty folder.")
    with suppress(FileExistsError):
        _create(folder / _LOCK, folder)
    return os.open(folder / _LOCK, os.O_RDWR)


def _fault(path: Path, part: Part) -> str | None:
    """Return how the file differs from the part that was stored, if it does."""
    try:
        if path.stat().st_size != part.bytes:
            return "its size has changed"
        if part.sha256 and manifests.checksum(path) != part.sha256:
            return "its checksum does not match"
    except FileNotFoundError:
        return "it is missing"
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    return None


class _Writer:
    """Adds parts to a store, and then makes them count by replacing the manifest."""

    def __init__(self, folder: Path, before: Manifest) -> None:
        self._folder, self._data = folder, folder / _DATA
        self._before = before
        self._changing_parts = _changing_parts(folder) | before.parts.keys()
        self._copies: dict[Path, Path] = {}

    def add(self, history: History, prefix: str = "") -> Contents:
        """Return the History as parts whose names begin with `prefix` and their table's."""
        tables = {
            table: tuple(self._part(path, prefix + table) for path in paths)
            for table, paths in history.files.items()
        }
        return Contents(tables, history.origin)

    def commit(self, manifest: Manifest) -> None:
        """Replace the manifest. Once that is done the change stands, whatever else fails."""
        text = manifests.dumps(manifest)
        _replace(self._folder, self._data / _CHANGING, "\n".join(self._changing_parts))
        atomic.sync(self._data)
        _replace(self._folder, self._folder / MANIFEST, text)
        with suppress(OSError):
            atomic.sync(self._folder)
            _replace(self._folder, self._data / _SPARE, text)
            _remove_unlisted(self._folder, manifest)

    def _part(self, path: Path, stem: str) -> Part:
        """Return a part with this file's content, which is stored only if the store lacks it."""
        part = Part(path.name, path.stat().st_size, manifests.checksum(path))
        if path.parent == self._data and path.name.startswith(stem):
            return part
        for known in self._before.parts.values():
            is_same = known.sha256 == part.sha256 and known.name.startswith(stem)
            if is_same and not _fault(self._data / known.name, known):
                return known
        target = self._data / f"{stem}-{uuid.uuid4().hex}.parquet"
        self._changing_parts.add(target.name)
        with (self._data / _CHANGING).open("a", encoding="utf-8") as note:
            note.write(f"\n{target.name}")
        stored = path if path.parent == self._data else self._copies.get(path)
        if not (stored and _hard_link(stored, target)):
            _create(target, self._folder)
            shutil.copyfile(path, target)
            atomic.sync(target)
        self._copies[path] = target
        return replace(part, name=target.name)


@contextmanager
def _change(folder: Path, before: Manifest) -> Iterator[_Writer]:
    """Yield a writer, and remove what it added if the disk fails it."""
    data = folder / _DATA
    try:
        if not data.is_dir():
            data.mkdir(mode=0o700)
            with suppress(PermissionError):  # some file systems have no modes
                data.chmod(folder.stat().st_mode & (stat.S_ISGID | 0o770))
        # No part is written without a manifest, so parts that lack one have lost it.
        if not (folder / MANIFEST).exists():
            _replace(folder, folder / MANIFEST, manifests.dumps(before))
        with suppress(FileExistsError):
            _create(data / _CHANGING, folder)
        yield _Writer(folder, before)
    except OSError as error:
        with suppress(OSError):
            _remove_unlisted(folder, before)
        raise InputError(
            f"{folder}: cannot be written: {error.strerror}. The store is as it was."
        ) from None


def _remove_unlisted(folder: Path, manifest: Manifest) -> None:
    """Remove the parts that a writer was changing and that the manifest does not list."""
    for name in (*(_changing_parts(folder) - manifest.parts.keys()), _DRAFT, _CHANGING):
        (folder / _DATA / name).unlink(missing_ok=True)


def _changing_parts(folder: Path) -> set[str]:
    """Return the parts that an unfinished change was to add or could retire."""
    try:
        names = (folder / _DATA / _CHANGING).read_text(encoding="utf-8", errors="replace").split()
    except OSError:
        return set()
    return set(filter(_PART_NAME.fullmatch, names))


def _parts_on_disk(folder: Path) -> set[str]:
    try:
        return {p.name for p in (folder / _DATA).iterdir() if _PART_NAME.fullmatch(p.name)}
    except OSError:
        return set()


def _hard_link(source: Path, target: Path) -> bool:
    """Give a file a second name, and return whether the file system allowed that."""
    try:
        os.link(source, target)
    except OSError:
        return False
    return True


def _file_mode(folder: Path) -> int:
    """Return the mode that lets the group use a file as it may use `folder`, and no one else."""
    return 0o600 | (folder.stat().st_mode & 0o060)


def _create(path: Path, folder: Path) -> None:
    """Make an empty file with the store's mode. Raises `FileExistsError` if there is one."""
    path.touch(mode=0o600, exist_ok=False)
    with suppress(PermissionError):  # some file systems have no modes
        path.chmod(_file_mode(folder))


def _replace(folder: Path, target: Path, text: str) -> None:
    """Give `target` this text in one step, once the text is on the disk."""
    draft = folder / _DATA / _DRAFT
    with atomic.replacing(target, _file_mode(folder), durable=True, draft=draft):
        draft.write_text(text, encoding="utf-8")
