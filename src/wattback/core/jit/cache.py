"""The folder in which Numba keeps our compiled code between runs.

Numba's own cache notices a change only in a function's own file, loads a damaged file, and never
removes anything. So the folder is named for all of the package's source, each file in it has a
checksum, and the folders of other versions are removed once they fall out of use.
"""

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import numba
import numpy as np
import platformdirs

from wattback.core import atomic
from wattback.core.units import DAY_S

MAX_UNUSED_DAYS = 28
_FOLDER_NAME = re.compile(r"wattback-[0-9a-f]{16}")
_LAST_USED = "last-used"


@cache
def folder() -> Path | None:
    """Return the folder, ready for use, or None if there is no private place to write.

    Numba's files are pickles, and so can run code. No other user may be able to change them.
    """
    try:
        home = _home()
        home.mkdir(0o700, parents=True, exist_ok=True)
        own = home / f"wattback-{_source_hash()}"
        own.mkdir(0o700, exist_ok=True)
        if not _is_private(own):
            return None
        # This write also finds out a full disk, on which Numba would raise an error later.
        with atomic.replacing(own / _LAST_USED) as draft:
            draft.write_text(time.ctime(), encoding="utf-8")
        _remove_damaged_files(own)
    except (OSError, RuntimeError):
        return None
    _remove_unused_folders(home)
    return own


def record_checksums() -> None:
    """Write the checksum of each file that Numba has saved. One that has none is not trusted."""
    own = folder()
    for path in _numba_files(own) if own else ():
        with suppress(OSError):
            if not _matches_checksum(path):
                with atomic.replacing(_checksum_file(path)) as draft:
                    draft.write_bytes(_checksum(path))


def _home() -> Path:
    """Return the folder that holds every version's. Raises `RuntimeError` if the user has none."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(chosen).absolute()
    return Path(platformdirs.user_cache_dir("wattback")).expanduser().absolute()


def _source_hash() -> str:
    """Return a hash of all that compiled code is built from: any module may supply a constant."""
    package = Path(__file__).parents[2]
    # With the user's id in it, users who share one NUMBA_CACHE_DIR each get their own folder.
    digest = hashlib.sha256(f"{numba.__version__} {np.__version__} {os.geteuid()}".encode())
    for path in sorted(package.rglob("*.py")):
        with suppress(FileNotFoundError):  # an editor's lock file is a link to nothing
            digest.update(b"\0".join([bytes(path.relative_to(package)), path.read_bytes(), b""]))
    return digest.hexdigest()[:16]


def _is_private(path: Path) -> bool:
    """Return whether a folder is this user's, and others can neither write to it nor replace it."""
    status, parent_mode = path.lstat(), path.parent.stat().st_mode
    anyone_can_replace = parent_mode & stat.S_IWOTH and not parent_mode & stat.S_ISVTX
    return (
        stat.S_ISDIR(status.st_mode)
        and status.st_uid == os.geteuid()
        and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        and not anyone_can_replace
    )


def _remove_damaged_files(own: Path) -> None:
    """Remove each file that does not match its checksum. Numba compiles what is missing again."""
    for path in _numba_files(own):
        if not _matches_checksum(path):
            path.unlink(missing_ok=True)


def _remove_unused_folders(home: Path) -> None:
    """Remove this user's folders that no run has used for MAX_UNUSED_DAYS."""
    oldest_s = time.time() - MAX_UNUSED_DAYS * DAY_S
    for other in home.glob("wattback-*"):
        with suppress(OSError):
            is_ours = _FOLDER_NAME.fullmatch(other.name) and _is_private(other)
            # Each run replaces the file _LAST_USED, and so renews the time of its folder.
            if is_ours and other.stat().st_mtime < oldest_s:
                shutil.rmtree(other)


def _numba_files(own: Path) -> Iterator[Path]:
    """Return Numba's index files (.nbi) and code files (.nbc)."""
    return own.rglob("*.nb[ic]")


def _matches_checksum(path: Path) -> bool:
    try:
        return _checksum_file(path).read_bytes() == _checksum(path)
    except OSError:
        return False


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")
