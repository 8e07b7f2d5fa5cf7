"""Input files: finding them, and reading their text in blocks."""

import codecs
import io
import lzma
import shutil
import sys
import zlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
from isal import isal_zlib
from xopen import xopen

from wattback.core import limits
from wattback.core.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BLOCK_BYTES = 1 << 20
_HEAD_CHARS = 1 << 16
_DAMAGE: Any = (OSError, zlib.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)


@dataclass(frozen=True)
class Source:
    """One file. `in_folder` means that the user named its folder, and not the file.

    `layouts` keeps what was made of its header, since that is asked several times.
    """

    path: Path
    name: str
    in_folder: bool = False
    layouts: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False)

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """The file as text, decompressed. A byte that is not UTF-8 never stops the read."""
        with self._bytes() as raw:
            yield io.TextIOWrapper(raw, encoding="utf-8-sig", errors="surrogateescape")

    @contextmanager
    def _bytes(self) -> Iterator[BinaryIO]:
        try:
            with self.path.open("rb") as file, xopen(file, "rb", threads=0) as raw:
                yield raw
        except EOFError:
            raise InputError(
                f"{self.name}: the compressed file is truncated. Copy or export it again."
            ) from None
        except _DAMAGE as error:
            cause = getattr(error, "strerror", None) or f"it is damaged ({error})"
            raise InputError(f"{self.name}: cannot be read: {cause}.") from None

    @cached_property
    def head(self) -> str:
        """The first lines, by which the format is recognised."""
        with self.text() as text:
            head = text.read(_HEAD_CHARS) + text.readline(limits.LINE_BYTES)
        return head.encode(errors="replace").decode()

    @property
    def is_parquet(self) -> bool:
        return self.head.startswith("PAR1")

    def blocks(self, skip: int = 0) -> Iterator[tuple[int, bytes]]:
        """Whole lines as UTF-8, each block with the number of its first line."""
        return ((lines.start, data) for lines, data in self.numbered_blocks(skip))

    def numbered_blocks(self, skip: int = 0) -> Iterator[tuple[range, bytes]]:
        """The same, with the numbers of all the lines that end in the block.

        A stray byte becomes one `?`, so that fixed-width columns stay in place.
        """
        line, rest = 1, b""
        with self._bytes() as file:
            more = file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
            while more:
                data, more = rest + more, file.read(BLOCK_BYTES)
                # A carriage return at the very end may be half of a Windows line break.
                stop = (
                    (data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1) if more else len(data)
                )
                data, rest = data[:stop], data[stop:]
                if b"\r" in data:
                    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                while data and line <= skip:
                    data, line = data.partition(b"\n")[2], line + 1
                lines = range(line, line := line + _count_lines(data))
                if not data.isascii():
                    data = data.decode(errors="surrogateescape").encode(errors="replace")
                if data:
                    yield lines, data
                if len(rest) > limits.LINE_BYTES:
                    raise self.too_long(line)

    def too_long(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line}: longer than {limits.LINE_BYTES:,} bytes, which is the "
            "limit. Is this a log with one record a line?"
        )


def _count_lines(data: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def find_sources(names: Iterable[str | Path], scratch: Path) -> list[Source]:
    """The files that the names stand for. Pipes are copied, since we read their start twice."""
    sources: dict[Path, Source] = {}
    for name in map(str, names):
        path = Path(name)
        try:
            if name != "-" and path.is_dir():
                found = [Source(file, str(file), in_folder=True) for file in _files_in(path)]
                if not found:
                    raise InputError(f"{name}: the folder is empty. Name a job log.")
            elif name != "-" and path.is_file():
                found = [Source(path, path.name if path.parent == scratch else name)]
            else:
                found = [_spool(name, scratch)]
        except OSError as error:
            raise InputError(f"{name}: cannot be read: {error.strerror}.") from None
        for source in found:
            sources.setdefault(source.path.resolve(), source)
    return list(sources.values())


def _files_in(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not any(p.startswith(".") for p in path.relative_to(folder).parts)
    ]


def _spool(name: str, scratch: Path) -> Source:
    copy = scratch / f"pipe-{len(list(scratch.glob('pipe-*')))}"
    with copy.open("wb") as target:
        if name == "-":
            shutil.copyfileobj(sys.stdin.buffer, target)
        else:
            with Path(name).open("rb") as pipe:
                shutil.copyfileobj(pipe, target)
    return Source(copy, "standard input" if name == "-" else name)
