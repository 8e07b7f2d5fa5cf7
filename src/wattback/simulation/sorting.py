"""Quicker forms of NumPy's sorts, for the keys that a log has: few values, or nearly in order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from wattback.core.arrays import Flags, Floats, Ints


def numbered(keys: Ints) -> tuple[Ints, Ints]:
    """Return the distinct keys in order, and each key's place among them. It suits few keys."""
    coded = pa.array(keys).dictionary_encode()
    distinct, places = np.unique(coded.dictionary.to_numpy(), return_inverse=True)
    return distinct, places[coded.indices.to_numpy()]


def lexsort(keys: Sequence[Ints | Floats | Flags]) -> Ints:
    """Return what `np.lexsort` does. Only rows that tie in the last key are sorted by the rest."""
    order = np.argsort(keys[-1], kind="stable")
    last = keys[-1][order]
    is_tied = np.zeros(len(order) + 1, bool)
    is_tied[1:-1] = last[1:] == last[:-1]
    places = np.flatnonzero(is_tied[1:] | is_tied[:-1])
    rows = order[places]
    order[places] = rows[np.lexsort([key[rows] for key in keys])]
    return order


def by_group(group: NDArray[np.integer[Any]]) -> Ints:
    """Return the stable order of these numbers, none of which is negative."""
    order = np.argsort(group.astype(np.uint16), kind="stable")  # only 16 bits get a radix sort
    if group.max(initial=0) < 1 << 16:
        return order
    return order[np.argsort(group[order] >> 16, kind="stable")]
