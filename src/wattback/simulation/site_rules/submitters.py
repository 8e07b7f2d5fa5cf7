"""Who submitted each task, and where to: what a site's limits go by."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from wattback.core.arrays import Ints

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


def submitters_of(rows: pa.Table) -> Submitters:
    """Return the submitters of these tasks. Names are numbered as they first appear."""
    codes = [
        rows[name].combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
        for name in _COLUMNS
    ]
    combined = np.zeros(len(rows), np.int64)
    for code in codes:
        combined = combined * (int(code.max()) + 2) + code + 1
    _, first, of_task = np.unique(combined, return_index=True, return_inverse=True)
    numbers = (code[first].astype(np.int64) for code in codes)
    return Submitters(of_task, rows.select(_COLUMNS).take(first), *numbers)
