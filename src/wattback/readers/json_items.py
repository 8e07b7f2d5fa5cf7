"""Streams the items of one list in a JSON document, which may be larger than memory."""

from collections.abc import Iterator
from typing import Any

import ijson
import numpy as np

from wattback import limits
from wattback.errors import InputError
from wattback.readers.source import BLOCK_BYTES, Source


def items(source: Source, key: str) -> Iterator[dict[str, Any]]:
    """The objects in the top-level list `key`."""
    found = ijson.sendable_list()
    parser = ijson.items_coro(found, f"{key}.item", use_float=True)
    depth = since_item = 0
    try:
        with source.text() as text:
            # A block ends on no escape, so that one split in two cannot hide a quotation mark.
            in_string = False
            while block := text.read(BLOCK_BYTES):
                while block.endswith("\\") and (more := text.read(1)):
                    block += more
                data = block.encode(errors="replace")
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
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_MARKS)
    codes = np.frombuffer(marks, np.uint8)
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


_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
