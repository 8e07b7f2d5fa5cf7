"""The locks that allow one instance at a time. Both locks die with the process."""

import fcntl
import hashlib
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wattback.core.errors import InputError
from wattback.live import private

_REMEDY = "Stop it first; --report and --check work beside it."


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Create the state folder if need be, and keep other instances out of it.

    Raises `InputError` if one is using it.
    """
    try:
        private.make_state_folder(folder)
        file = private.open_text(folder / "lock", "a+")
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be written: {error.strerror}. Name another with --state."
        ) from None
    with file:
        file.seek(0)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"Another `wattback run` (process {file.read(20)}) is using {folder}. {_REMEDY}"
            ) from None
        if (holder := file.read(20)) and not holder.isdigit():
            raise InputError(
                f"{folder / 'lock'} is not wattback's. Name another folder with --state."
            )
        file.truncate(0)
        file.write(str(os.getpid()))
        file.flush()
        yield


@contextmanager
def cluster_lock(cluster: str) -> Iterator[None]:
    """Keep other instances on this host from applying to the cluster, whatever their folder.

    It binds a name in Linux's abstract namespace, which all users share. Nothing listens there.
    """
    with socket.socket(socket.AF_UNIX) as name:
        if sys.platform == "linux":
            try:
                name.bind(f"\0wattback-{hashlib.sha256(cluster.encode()).hexdigest()}")
            except OSError:
                raise InputError(
                    f"Another `wattback run` on this host is applying to {cluster}. {_REMEDY}"
                ) from None
        yield
