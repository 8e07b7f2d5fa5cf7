"""How much of the idle energy was spent while some job was free to start, and had not."""

import numpy as np

from wattback.ledger.queries import Queries


class IdleWhileWaiting:
    """Sums idle energy, and its part with jobs waiting, over each group of nodes that is swept.

    If the idle watts change by w at the time t, and jobs have waited for W(t) seconds by then, the
    energy is -Σ w·t and that part of it is -Σ w·W(t). So the changes need not be sorted.
    """

    def __init__(self, queries: Queries) -> None:
        waits = queries.fetch("wait_spans").sort_by("first_s")
        first_s, last_s = (column.to_numpy().astype(float) for column in waits.columns)
        last_s = np.maximum.accumulate(last_s)
        begins, ends = np.ones((2, len(waits)), bool)
        begins[1:] = ends[:-1] = first_s[1:] > last_s[:-1]
        self._edges_s = np.column_stack([first_s[begins], last_s[ends]]).ravel()
        lengths_s = np.diff(self._edges_s, prepend=self._edges_s[:1])
        self._waited_s = np.cumsum(lengths_s * (np.arange(len(lengths_s)) % 2))
        self._idle_j = self._waiting_j = 0.0

    def add(self, queries: Queries) -> None:
        """Add the nodes that the table `sweep` holds."""
        second, watts = (column.to_numpy() for column in queries.fetch("idle_steps").columns)
        if not len(second):
            return
        self._idle_j -= float(watts @ (second - second[0]))
        if len(self._edges_s):
            self._waiting_j -= float(watts @ np.interp(second, self._edges_s, self._waited_s))

    @property
    def share(self) -> float:
        """The share of the idle energy that was spent with jobs waiting."""
        share = self._waiting_j / self._idle_j if self._idle_j > 0 else 0.0
        return min(1.0, max(0.0, round(share, 12)))
