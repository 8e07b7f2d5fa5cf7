"""Who submitted each task, and where to: what a site's limits go by."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Ints
from wattback.simulation import mapped
from wattback.simulation.sorting import numbered

_COLUMNS = ("user", "account", "queue")


@dataclass(frozen=True, eq=False)
class Submitters:
    """Each combination of a user, an account and a queue that the log has, numbered from 0.

    `names` has the three columns, with null where the log gives none. `user`, `account` and `queue`
    number those names, with -1 for null. `of_task` is each task's submitter.
    """

    of_task: Ints
    names: pa.Table
    user: Ints
    account: Ints
    queue: Ints

    def __len__(self) -> int:
        return len(self.names)


def submitters_of(coded: Mapping[str, pa.DictionaryArray]) -> Submitters:
    """Return the submitters of tasks, from their columns with the names numbered as they appear."""
    codes = [coded[name].indices.fill_null(-1).to_numpy() for name in _COLUMNS]
    combined = np.zeros(len(codes[0]), np.int64)
    for code in codes:
        combined = combined * (int(code.max()) + 2) + code + 1
    distinct, of_task = numbered(combined)
    example = np.empty(len(distinct), np.int64)
    example[of_task] = np.arange(len(of_task))
    names = pa.table({name: coded[name].take(example).dictionary_decode() for name in _COLUMNS})
    numbers = (code[example].astype(np.int64) for code in codes)
    return Submitters(mapped.moved(of_task), names, *numbers)
