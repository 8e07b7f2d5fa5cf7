"""How much of the idle energy was spent while some job was free to start, and had not."""

import numpy as np

from wattback.history import spans
from wattback.ledger.queries import Queries


class IdleWhileWaiting:
    """Sums idle energy, and its part with jobs waiting, over each group of nodes that is swept.

    If the idle watts change by w at the time t, and jobs have waited for W(t) seconds by then, the
    energy is -Σ w·t and that part of it is -Σ w·W(t). So the changes need not be sorted.
    """

    def __init__(self, queries: Queries) -> None:
        waits = queries.fetch("wait_spans").sort_by("first_s")
        first_s, last_s = (column.to_numpy().astype(np.int64) for column in waits.columns)
        last_s = np.maximum.accumulate(last_s)
        begins, ends = np.ones((2, len(waits)), bool)
        begins[1:] = ends[:-1] = first_s[1:] > last_s[:-1]
        self._waits_s = list(zip(first_s[begins].tolist(), last_s[ends].tolist(), strict=True))
        self._idle_j = self._waiting_j = 0.0

    def add(self, queries: Queries) -> None:
        """Add the nodes that the table `sweep` holds."""
        second, watts = (column.to_numpy() for column in queries.fetch("idle_steps").columns)
        if not len(second):
            return
        self._idle_j -= float(watts @ (second - second[0]))
        waited_s = spans.length_before_us(self._waits_s, second.astype(np.int64))  # in any unit
        self._waiting_j -= float(watts @ waited_s)

    @property
    def share(self) -> float:
        """The share of the idle energy that was spent with jobs waiting."""
        share = self._waiting_j / self._idle_j if self._idle_j > 0 else 0.0
        return min(1.0, max(0.0, round(share, 12)))
