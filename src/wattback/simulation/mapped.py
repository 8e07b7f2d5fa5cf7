"""Long arrays that live in scratch files, so that only the part in use takes memory.

A replay moves through its jobs in the order of time, and needs none of them while the ledger
works. So for a large log the arrays are mapped from files, and `release` is called between steps.
The data stay in the system's file cache for as long as there is room.
"""

import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from wattback.core import resources

MIN_ROWS = 500_000  # a shorter array is kept in memory
BLOCK_ROWS = 131_072  # that are worked on between two releases

_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_lock = threading.Lock()


def zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return an array of zeros. If it is long, its file has no name, and goes with the array."""
    if count < MIN_ROWS:
        return np.zeros(count, dtype)
    size = count * np.dtype(dtype).itemsize
    with TemporaryFile(prefix="wattback-") as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # so that a full disk is an error here, and no crash
            os.posix_fallocate(file.fileno(), 0, size)
        return np.frombuffer(_map(file), dtype)


def table(batches: pa.RecordBatchReader, count: int) -> pa.Table:
    """Return these `count` rows as one table, which is in a file if it is long."""
    if count < MIN_ROWS:
        return batches.read_all()
    with TemporaryFile(prefix="wattback-") as file:
        with pa.ipc.new_stream(file, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
        file.flush()
        return pa.ipc.open_stream(pa.py_buffer(_map(file))).read_all()


def _map(file: IO[bytes]) -> mmap.mmap:
    pages = mmap.mmap(file.fileno(), 0)
    with _lock:
        _maps.add(pages)
    return pages


def empty(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return the same, for a caller that does not need it zeroed."""
    return np.empty(count, dtype) if count < MIN_ROWS else zeros(count, dtype)


def moved(array: NDArray[Any]) -> NDArray[Any]:
    """Return a short array as it is, and a long one as a copy in a file."""
    return array if len(array) < MIN_ROWS else copy(array)


def copy(records: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of an array, which is in a file if it is long."""
    result = empty(len(records), records.dtype)
    target, source = (each.view((np.void, records.itemsize)) for each in (result, records))
    for block in blocks(len(records)):  # bytes are copied far quicker than fields
        target[block] = source[block]
    return result


def chosen(records: NDArray[Any], marked: NDArray[np.bool_]) -> NDArray[Any]:
    """Return a copy of the marked records, which is in a file if it is long."""
    result, count = empty(int(marked.sum()), records.dtype), 0
    for block in blocks(len(records)):
        part = records[block].compress(marked[block])
        result[count : count + len(part)] = part
        count += len(part)
    return result


def column(records: NDArray[Any], name: str) -> NDArray[Any]:
    """Return a copy of one field, without bringing all of the records into memory at once."""
    values = np.empty(len(records), records.dtype[name])
    for block in blocks(len(records)):
        values[block] = records[name][block]
    return values


def blocks(count: int) -> Iterator[slice]:
    """Yield slices that cover this many rows, and release the memory after each."""
    for first in range(0, count, BLOCK_ROWS):
        yield slice(first, first + BLOCK_ROWS)
        if count >= MIN_ROWS:
            release()


def parts(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield the array a block at a time."""
    return (array[block] for block in blocks(len(array)))


def release() -> None:
    """Give back the memory of all mapped arrays. What is next read of them is mapped again."""
    with _lock:
        maps = list(_maps)
    for pages in maps:
        pages.madvise(mmap.MADV_DONTNEED)


def release_all() -> None:
    """Give back that, and all that the allocators have kept for later. It is for between phases."""
    release()
    pa.default_memory_pool().release_unused()
    if _maps:
        resources.trim_heap()
