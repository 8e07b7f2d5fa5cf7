"""Streams the items of one list in a JSON document, which may be larger than memory."""

import re
from collections.abc import Iterator
from typing import Any

import ijson
import numpy as np

from wattback.core import limits
from wattback.core.errors import InputError
from wattback.readers.source import BLOCK_BYTES, Source

# What Slurm's commands print to standard error, which `2>&1` saves along with the document.
_MESSAGE = re.compile(rb"(?m)^(sacct|sacctmgr|sinfo|scontrol|slurm\w*): .*")
# Up to 100 lines of such messages, or of a login banner, and then an object. Slurm's tables hold
# pipes, and a job's script in one may hold JSON.
_OPENING = re.compile(r'((?:(?![ \t]*[{\["])[^\n|]*\n){0,100}?)\s*(?:\[\s*)?\{\s*"')


_NOT_BRACKETS_OR_QUOTES = bytes(set(range(256)) - set(b'"[]{}'))


def document_head(source: Source) -> str:
    """Return the first lines of the JSON, without any text above it; empty if there is none."""
    opening = _OPENING.match(source.head)
    return source.head[opening.end(1) :] if opening else ""


def items(source: Source, key: str, *, several: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the objects in the list `key`. With `several`, documents may follow one another."""
    return values(source, f"{key}.item", several=several)


def values(source: Source, path: str, *, several: bool = False) -> Iterator[Any]:
    """Yield the values at a dotted path, in which `item` stands for each item of a list."""
    found = ijson.sendable_list()
    parser = ijson.items_coro(found, path, use_float=True, multiple_values=several)
    opening = _OPENING.match(source.head)
    depth = since_item = 0
    try:
        with source.text() as text:
            text.read(opening.end(1) if opening else 0)
            # A block ends on no escape, so that one split in two cannot hide a quotation mark.
            in_string = False
            while block := text.read(BLOCK_BYTES) + text.readline(BLOCK_BYTES):
                while block.endswith("\\") and (more := text.read(1)):
                    block += more
                data = block.encode()
                if b"\ns" in data:
                    data = _MESSAGE.sub(b"", data)
                depth, in_string = _follow_depth(data, depth, in_string, source)
                parser.send(data)
                since_item = 0 if found else since_item + len(data)
                if since_item > limits.JSON_RECORD_BYTES:
                    raise InputError(
                        f"{source.name}: a record is larger than the limit of "
                        f"{limits.JSON_RECORD_BYTES >> 20} MB. Export Slurm's as text."
                    )
                yield from found
                found.clear()
        parser.close()
    except ijson.JSONError as error:
        cause = str(error).splitlines()[0].strip()
        state = "truncated" if "EOF" in cause or "Incomplete" in cause else f"malformed ({cause})"
        raise InputError(f"{source.name}: the JSON is {state}. Export it again.") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{source.name}: a text in the JSON has an escape that is half a character, such as "
            "\\udcff. Delete it, or export the file again."
        ) from None
    yield from found


def _follow_depth(data: bytes, depth: int, in_string: bool, source: Source) -> tuple[int, bool]:
    """Return how deep the JSON is nested after `data`, and whether it is then inside a string.

    Raises `InputError` if it is nested past the limit.
    """
    punctuation = (
        data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_BRACKETS_OR_QUOTES)
    )
    codes = np.frombuffer(punctuation, np.uint8)
    if not len(codes):
        return depth, in_string
    quoted = (np.cumsum(codes == ord('"')) + in_string) % 2 == 1
    steps = np.isin(codes, list(b"[{")).astype(int) - np.isin(codes, list(b"]}"))
    depths = depth + np.cumsum(np.where(quoted, 0, steps))
    if depths.max() > limits.JSON_DEPTH:
        raise InputError(
            f"{source.name}: the JSON is nested more than {limits.JSON_DEPTH} deep, which is the "
            "limit. Is this the right file?"
        )
    return int(depths[-1]), bool(quoted[-1])
