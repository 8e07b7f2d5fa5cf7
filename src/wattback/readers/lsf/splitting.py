"""Rewrites LSF's text so that each record is one line, with a tab between its fields.

LSF puts a blank between fields, quotes its strings, and doubles a quote inside one. So a blank or
a line break belongs to a string just if an odd number of quotes comes before it in the record.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from wattback.core import limits
from wattback.core.arrays import Flags
from wattback.readers.source import Source
from wattback.readers.tables.rows import lines_of

_START = r'^\s*"[A-Z][A-Z_0-9]+"\s+"[\d.]+"\s'
_QUOTE, _BLANK, _TAB, _BREAK = b'" \t\n'


def blocks(source: Source) -> Iterator[tuple[int, bytes]]:
    """Yield what `Source.blocks` does, rewritten. Each record keeps its first line's number."""
    rest, rest_line = b"", 1
    for first, data in source.blocks():
        if rest:
            first, data = rest_line, rest + data
        text, rest = _rewrite(data, more_follows=data.endswith(b"\n"))
        if rest:
            rest_line = first + data.count(b"\n") - rest.count(b"\n")
        if len(rest) > limits.LINE_BYTES:
            raise source.too_long(rest_line)
        yield first, text
    if rest:
        yield rest_line, _rewrite(rest, more_follows=False)[0]


def _rewrite(data: bytes, more_follows: bool) -> tuple[bytes, bytes]:
    """Return a block's records rewritten, and the last one as it is if it may go on in the next."""
    is_cut = not data.endswith(b"\n")
    whole = data + b"\n" if is_cut else data
    text = np.frombuffer(whole, np.uint8).copy()
    ends = np.flatnonzero(text == _BREAK)
    in_string = np.logical_xor.accumulate(text == _QUOTE)
    is_odd = np.diff(in_string[ends], prepend=False)
    goes_on = np.zeros(len(ends), bool)
    if is_odd.any():
        goes_on = _goes_on(whole, is_odd)
        is_open, goes_on[-1] = goes_on[-1], False
        # The quotes of a damaged record must not count for the next one.
        last = ends[~goes_on]
        in_string ^= np.repeat(np.append(False, in_string[last[:-1]]), np.diff(last, prepend=-1))
        if is_open and more_follows:
            cut = last[-2] + 1 if len(last) > 1 else 0
            return _rewrite(data[:cut], more_follows=False)[0] if cut else b"", data[cut:]
    if b"\t" in data:
        text[text == _TAB] = _BLANK
    text -= ((text == _BLANK) & ~in_string).view(np.uint8) * np.uint8(_BLANK - _TAB)
    if goes_on.any():
        # The breaks inside a record become blank lines after it.
        text[ends[goes_on]] = _BLANK
        last = ends[~goes_on]
        after = last[np.searchsorted(last, ends[goes_on])]
        text = np.insert(text, after[after < ends[-1]] if is_cut else after, _BREAK)
    return (text[:-1] if is_cut else text).tobytes(), b""


def _goes_on(data: bytes, is_odd: Flags) -> Flags:
    """Return which lines end inside a string of a record, and are not followed by another record.

    `is_odd` says which have an odd number of quotes.
    """
    starts = pc.match_substring_regex(lines_of(data), _START).to_numpy(zero_copy_only=False)
    first = np.maximum.accumulate(np.where(starts, np.arange(len(starts)), 0))
    odd_lines = np.cumsum(is_odd)
    is_open = (starts & is_odd)[first] & (odd_lines == odd_lines[first])
    return np.asarray(is_open & ~np.append(starts[1:], False))
