"""Saves and loads the loop's state.

The file is one gzip stream: a line of JSON, and then the arrays that it refers to, each in NumPy's
.npy format. The arrays are large and mostly zero, and are written in every cycle, which is why this
is not an .npz file: ISA-L compresses them several times faster than zlib does.
"""

import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from wattback.core.arrays import Records
from wattback.core.atomic import replacing
from wattback.live import private
from wattback.live.state import format_1
from wattback.live.state.loop_state import Data, LoopState, from_data, key_of, to_data
from wattback.policy.protocol import Policy

FORMAT = 2
FILE_NAME = "state"
_ARRAY = "\0array"  # the only key of an object that stands for an array. No name holds a NUL


def save(state: LoopState, folder: Path) -> None:
    """Write the state to its file in the folder, whole or not at all."""
    arrays = []

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {_ARRAY: len(arrays) - 1}
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(
            f"a policy's state must be plain data or arrays, not {type(value).__name__}"
        )

    text = json.dumps({"format": FORMAT, **to_data(state)}, default=encode)
    folder.mkdir(private.FOLDER, exist_ok=True)
    file = folder / FILE_NAME
    with (
        replacing(file, private.FILE, draft=file.with_suffix(".draft")) as draft,
        igzip.IGzipFile(draft, "wb", 1) as out,  # type: ignore[no-untyped-call]
    ):
        out.write(f"{text}\n".encode())  # type: ignore[no-untyped-call]
        for array in arrays:
            _write_array(out, array)
    (folder / format_1.FILE_NAME).unlink(missing_ok=True)


def _write_array(out: BufferedIOBase, array: Records) -> None:
    """Write an array in .npy format. Unlike `np.save`, this does not copy it first."""
    array = np.asarray(array, order="C")
    np.lib.format.write_array_header_1_0(out, np.lib.format.header_data_from_array_1_0(array))
    out.write(array.reshape(-1).view(np.uint8).data)


def load(folder: Path, policies: Sequence[Policy]) -> LoopState:
    """Return the state that was saved for these policies, or else a new one.

    A file that is damaged, of a later format or for other policies is passed over. So is one that
    another user could have written, since it may hold a pickle, which can run code.
    """
    key = key_of(policies)
    # Saving deletes a file of format 1, so if there is one, it is the newer.
    for name, read in ((format_1.FILE_NAME, format_1.read), (FILE_NAME, _read)):
        with suppress(Exception):  # a damaged file may raise anything
            data = _read_if_ours(folder / name, read)
            if data and data["key"] == key:
                return from_data(data, policies)
    return LoopState(key)


def _read_if_ours(file: Path, read: Callable[[BufferedIOBase], Data | None]) -> Data | None:
    with file.open("rb") as stored:
        status = os.fstat(stored.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            return None
        with igzip.IGzipFile(fileobj=stored) as stream:  # type: ignore[no-untyped-call]
            data = read(stream)
            stream.read()  # the checksum is at the end
            return data


def _read(stream: BufferedIOBase) -> Data | None:
    def decode(value: Data) -> Any:
        # JSON is parsed in the order in which it was written, which is that of the arrays.
        return np.lib.format.read_array(stream, allow_pickle=False) if _ARRAY in value else value

    data: Data = json.loads(stream.readline(), object_hook=decode)
    return data if data["format"] == FORMAT else None
