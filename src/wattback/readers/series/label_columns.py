"""Finds the columns that tell several series in one file apart, such as zones or devices."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.readers.series.table import Table
from wattback.readers.series.time_columns import Times, is_time, words
from wattback.readers.tables.columns import key

# Texts that describe a row, and name no series.
_REMARKS = {
    *("status", "state", "pstate", "quality", "flag", "dstflag", "comment", "note", "notes"),
    *("unit", "units", "currency", "estimated", "source", "method", "mode", "rate", "band"),
}
_TAKING_TURNS = 0.8  # the share of rows whose label differs from the one before in time
_MORE_ROWS = 1.2  # the factor by which a label must raise the count of distinct rows


def label_columns(
    table: Table, times: Times, named: Sequence[int], free: Sequence[int], within: int | None = None
) -> list[int]:
    """The fewest columns that tell the series apart: `named` ones, and then any of `free`.

    A named column counts if it varies. Another must hold text, and either part rows that share
    a time, or take turns from one row to the next. The column `within` is a label already.
    """
    instants = _codes(joined(table, times.places))
    labels = _codes(joined(table, [] if within is None else [within]))
    order = np.lexsort((instants, labels))
    chosen: list[int] = []
    for place in (*named, *(i for i in free if i not in named and _may_label(table, i))):
        finer = _pairs(labels, _codes(table.cells[place]))
        if finer.max() == labels.max():
            continue
        parts_rows = _count(instants, finer) >= _MORE_ROWS * _count(instants, labels)
        recurs = 2 * (finer.max() + 1) <= len(finer)
        turns = recurs and not chosen and np.mean(np.diff(finer[order]) != 0) >= _TAKING_TURNS
        if parts_rows or turns or (place in named and recurs and not chosen):
            chosen, labels = [*chosen, place], finer
    return chosen


def joined(table: Table, places: Sequence[int], separator: str = " ") -> pa.ChunkedArray:
    """The texts of these columns, side by side."""
    if not places:
        return pa.chunked_array([pa.repeat("", len(table.lines))])
    return pc.binary_join_element_wise(*(table.cells[i] for i in places), separator)


def _may_label(table: Table, place: int) -> bool:
    header = table.headers[place]
    if key(header) in _REMARKS or not _REMARKS.isdisjoint(words(header)):
        return False
    return not table.holds_amounts(place) and not any(map(is_time, table.sample[place]))


def _codes(texts: pa.ChunkedArray) -> np.ndarray:
    """A number from 0 for each distinct text, in sorted order."""
    return np.asarray(pc.rank(texts, tiebreaker="dense").to_numpy().astype(np.int64) - 1)


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(np.unique(first * (second.max() + 1) + second, return_inverse=True)[1])


def _count(first: np.ndarray, second: np.ndarray) -> int:
    return int(_pairs(first, second).max()) + 1
