"""Finds the columns that tell several series in one file apart, such as zones or devices."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.readers.series.table import Table
from wattback.readers.series.time_columns import TimeColumns, is_time, words
from wattback.readers.tables.columns import key

# Texts that describe a row, and name no series.
_REMARKS = {
    *("status", "state", "pstate", "quality", "flag", "dstflag", "comment", "note", "notes"),
    *("unit", "units", "currency", "estimated", "source", "method", "mode", "rate", "band"),
}
# Both thresholds are a judgement.
_MIN_ALTERNATING_SHARE = 0.8  # the share of rows whose label differs from the one before in time
_MIN_ROW_GAIN = 1.2  # the factor by which a label must raise the count of distinct rows


def find(
    table: Table,
    times: TimeColumns,
    named: Sequence[int],
    unclaimed: Sequence[int],
    within: int | None = None,
) -> list[int]:
    """Return the fewest columns that tell the series apart: `named` ones, then `unclaimed` ones.

    A named column counts if it varies. Another must hold text, and either separate rows that share
    a time, or alternate from one row to the next. The column `within` is a label already.
    """
    instants = _codes(joined(table, times.positions))
    labels = _codes(joined(table, [] if within is None else [within]))
    order = np.lexsort((instants, labels))
    chosen: list[int] = []
    for position in (*named, *(i for i in unclaimed if i not in named and _may_label(table, i))):
        finer = _pairs(labels, _codes(table.cells[position]))
        if finer.max() == labels.max():
            continue
        separates_rows = _count(instants, finer) >= _MIN_ROW_GAIN * _count(instants, labels)
        recurs = 2 * (finer.max() + 1) <= len(finer)
        alternates = (
            recurs and not chosen and np.mean(np.diff(finer[order]) != 0) >= _MIN_ALTERNATING_SHARE
        )
        if separates_rows or alternates or (position in named and recurs and not chosen):
            chosen, labels = [*chosen, position], finer
    return chosen


def joined(table: Table, positions: Sequence[int], separator: str = " ") -> pa.ChunkedArray:
    """Return the texts of these columns, side by side."""
    if not positions:
        return pa.chunked_array([pa.repeat("", len(table.lines))])
    return pc.binary_join_element_wise(*(table.cells[i] for i in positions), separator)


def _may_label(table: Table, position: int) -> bool:
    """Return whether a column holds text that is no remark, amount or time."""
    header = table.headers[position]
    if key(header) in _REMARKS or not _REMARKS.isdisjoint(words(header)):
        return False
    return not table.holds_amounts(position) and not any(map(is_time, table.sample[position]))


def _codes(texts: pa.ChunkedArray) -> np.ndarray:
    """Return a number from 0 for each distinct text, in sorted order."""
    return np.asarray(pc.rank(texts, tiebreaker="dense").to_numpy().astype(np.int64) - 1)


def _pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a number from 0 for each distinct pair of codes."""
    return np.asarray(np.unique(first * (second.max() + 1) + second, return_inverse=True)[1])


def _count(first: np.ndarray, second: np.ndarray) -> int:
    """Count the distinct pairs of codes."""
    return int(_pairs(first, second).max()) + 1
