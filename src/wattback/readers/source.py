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
from typing import Any, TextIO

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
_QUESTION_MARKS = "wattback-question-marks"
_DAMAGE: Any = (OSError, zlib.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)


def _question_marks(error: UnicodeError) -> tuple[str, int]:
    """Return one `?` for each byte that is not UTF-8, so that fixed-width columns stay in place."""
    assert isinstance(error, UnicodeDecodeError)
    return "?" * (error.end - error.start), error.end


codecs.register_error(_QUESTION_MARKS, _question_marks)


@dataclass(frozen=True)
class Source:
    """One input file. `name` is what messages call it.

    `in_folder` means that the user named its folder, and not the file. `layouts` caches the
    readings of its header, since each format asks for them.
    """

    path: Path
    name: str
    in_folder: bool = False
    layouts: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False)

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Open the file as text, decompressed. This is the one place that decodes it.

        The text has no byte-order mark, and each line ends in a line feed alone. A byte that is
        not UTF-8 never stops the read.
        """
        try:
            with self.path.open("rb") as file, xopen(file, "rb", threads=0) as raw:
                yield io.TextIOWrapper(raw, encoding="utf-8-sig", errors=_QUESTION_MARKS)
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
            return text.read(_HEAD_CHARS) + text.readline(limits.LINE_BYTES)

    @property
    def is_parquet(self) -> bool:
        """Whether the file starts as Parquet does, whatever its name."""
        return self.head.startswith("PAR1")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line's number and its text, without the line break. Use it for small files."""
        with self.text() as text:
            for number, line in enumerate(iter(lambda: _read_line(text), ""), 1):
                if len(line) > limits.LINE_BYTES:
                    raise self.too_long(number)
                yield number, line.removesuffix("\n")

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield the first line's number and the text of each block that `numbered_blocks` has."""
        return ((lines.start, data) for lines, data in self.numbered_blocks())

    def numbered_blocks(self, skip: int = 0) -> Iterator[tuple[range, bytes]]:
        """Yield blocks of whole lines as UTF-8, which Arrow needs, after the first `skip` lines.

        Each comes with the numbers of the lines that end in it. Only the last block may end without
        a line break.
        """
        line = 1
        with self.text() as text:
            while start := text.read(BLOCK_BYTES):
                rest_of_line = _read_line(text)
                # Files that were joined with `cat` have a byte-order mark where each began.
                data = (start + rest_of_line).replace("\ufeff", "").encode()
                if len(rest_of_line) > limits.LINE_BYTES:
                    raise self.too_long(line + start.count("\n"))
                while data and line <= skip:
                    data, line = data.partition(b"\n")[2], line + 1
                numbers = range(line, line + _count_lines(data))
                line = numbers.stop
                if data:
                    yield numbers, data

    def too_long(self, line: int) -> InputError:
        """Return the refusal of this line for its length."""
        return InputError(
            f"{self.name}, line {line}: longer than {limits.LINE_BYTES:,} bytes, which is the "
            "limit. Is this a log with one record a line?"
        )


def _read_line(text: TextIO) -> str:
    """Return the next line, or just enough of it to show that it is over the limit."""
    return text.readline(limits.LINE_BYTES + 1)


def _count_lines(data: bytes) -> int:
    """Count the line breaks, several times as fast as `bytes.count` does."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def find_sources(names: Iterable[str | Path], scratch: Path) -> list[Source]:
    """Return the files that the names stand for: a folder stands for all that it holds.

    A pipe is copied into `scratch`, since its start is read more than once.
    """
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
