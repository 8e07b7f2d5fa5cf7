"""Writes a file whole or not at all, and refuses to replace one that wattback did not write."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path

from wattback.core.atomic import replacing
from wattback.core.errors import InputError

_PAGE_ENDS_BYTES = 4_096
_GENERATOR = b'<meta name="generator" content="wattback'
_FOOTER = b"<footer>Made by wattback "  # all that marks a page of release 0.1
_CHECKSUM = "# Checksum: {}. If you edit this file, wattback will not replace it.\n"
_POLICY_TITLE = "# Policies for `wattback run` and `wattback replay --policy`.\n"
_POLICY_BYTES = 64 << 20

Recogniser = Callable[[Path], bool]


def refuse_inputs(outputs: Iterable[Path | None], inputs: Iterable[object]) -> None:
    """Refuse to write over a file that is read, under whatever name."""
    inputs = list(inputs)
    for path in outputs:
        if path and is_input(path, inputs):
            raise InputError(f"{path} is one of the inputs, and would be lost. Write elsewhere.")


def is_input(path: Path, inputs: Iterable[object]) -> bool:
    """Return whether a file is one of these inputs, or is read as part of one."""
    read = (Path(str(name)) for name in inputs if name is not None)
    return os.path.isfile(path) and any(_holds(source, path) for source in read)  # noqa: PTH113


def _holds(source: Path, path: Path) -> bool:
    try:
        if not source.is_dir():
            return source.samefile(path)
    except OSError:
        return False
    # A report or a cluster.toml may lie beside the logs, and is not read with them.
    return path.suffix not in {".html", ".toml"} and source.resolve() in path.resolve().parents


def refuse_unwritable(path: Path, is_folder: bool = False) -> None:
    """Refuse a place where a file, or a folder of files, could not be written."""
    try:
        if not is_folder and path.is_dir():
            raise InputError(f"{path}: cannot be written: it is a folder. Name a file.")
        if not is_folder and path.exists() and not path.is_file():
            return  # a device or a pipe
        folder = path.resolve() if is_folder else path.resolve().parent
        nearest = next(place for place in (folder, *folder.parents) if place.exists())
    except (OSError, RuntimeError) as error:  # the latter for a loop of links
        raise _unwritable(path, error) from None
    if not nearest.is_dir():
        raise InputError(f"{path}: cannot be written: {nearest} is not a folder. Write elsewhere.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"{path}: cannot be written: {nearest} is read-only. Write elsewhere.")


def refuse_foreign(path: Path, is_ours: Recogniser, noun: str) -> None:
    """Refuse to replace anything but an empty file, or a `noun` of ours."""
    refuse_unwritable(path)
    if path.is_file() and path.stat().st_size and not recognised(path, is_ours):
        raise InputError(
            f"{path} would be lost: it is not a {noun} as wattback wrote it. Move it, or write "
            "elsewhere."
        )


def recognised(path: Path, is_ours: Recogniser) -> bool:
    """Return whether this is a file of ours. One that cannot be read is not."""
    try:
        return path.is_file() and is_ours(path)
    except (OSError, ValueError):
        return False


def is_page(path: Path) -> bool:
    """Return whether this is a page that any release of wattback wrote."""
    with path.open("rb") as file:
        head = file.read(_PAGE_ENDS_BYTES)
        file.seek(max(0, path.stat().st_size - _PAGE_ENDS_BYTES))
        tail = file.read()
    opens_as_page = head.lstrip().lower().startswith(b"<!doctype html>")
    return opens_as_page and (_GENERATOR in head or _FOOTER in tail)


def with_checksum(policy: str) -> str:
    """Return a policy file's text with a line that shows whether it is edited later."""
    title, _, body = policy.partition("\n")
    return f"{title}\n{_CHECKSUM.format(hashlib.sha256(policy.encode()).hexdigest()[:16])}{body}"


def is_policy(path: Path) -> bool:
    """Return whether this is an unedited policy file. Release 0.1 wrote no checksum or comment."""
    with path.open(encoding="utf-8") as file:
        if file.read(len(_POLICY_TITLE)) != _POLICY_TITLE:
            return False
        body = file.read(_POLICY_BYTES)
    without_checksum = _POLICY_TITLE + body.partition("\n")[2]
    return "#" not in body or with_checksum(without_checksum) == _POLICY_TITLE + body


def remove(path: Path, is_ours: Recogniser) -> bool:
    """Remove the file if it is ours, and return whether it was."""
    if not recognised(path, is_ours):
        return False
    try:
        path.resolve().unlink()
    except OSError as error:
        raise InputError(f"{path}: is stale, but cannot be removed: {error.strerror}.") from None
    return True


def keep_copy(path: Path, text: str) -> Path | None:
    """Copy a file that `text` is about to replace, and return the copy. None if nothing is lost."""
    try:
        if not path.is_file() or path.read_bytes() in (b"", text.encode()):
            return None
        names = (path.with_name(f"{path.name}.~{number}~") for number in count(1))
        return Path(shutil.copy2(path, next(name for name in names if not os.path.lexists(name))))
    except OSError as error:
        raise _unwritable(path, error) from None


def write_text(path: Path, text: str) -> None:
    """Write a text as UTF-8, whole or not at all."""
    write(path, lambda target: target.write_text(text, encoding="utf-8"))


def write(path: Path, write_to: Callable[[Path], object]) -> None:
    """Have `write_to` fill a draft, which then takes the file's place and its permissions."""
    try:
        if path.exists() and not path.is_file():
            write_to(path)  # a device or a pipe must not be replaced
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            write_to(draft)
            if path.exists():
                shutil.copymode(path, draft)  # only now, since the file may be read-only
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path}: cannot be written: {getattr(error, 'strerror', None) or error}.")
