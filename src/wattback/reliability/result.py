"""What `wattback nodes` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from wattback.core.ranges import Period, Range
from wattback.core.result import Result, plain
from wattback.ledger.result import Input

_NOT_IN_JSON = {"nodes", "node_profiles", "outage_map", "problems"}


@dataclass(frozen=True)
class Score:
    """The scores of one method of forecasting, in the backtest.

    `scores.Skill` defines the first five, which are of its forecasts of failure. The accuracies are
    the paper's scores of its forecasts that a node is up.
    """

    auc: float | None
    brier: float
    brier_skill: float | None
    top_tenth: float | None
    intervals: Mapping[str, Range]
    instant_accuracy: float
    duration_accuracy: float


@dataclass(frozen=True)
class OutageCounts:
    """How many failures were used, and how many outage records were unusual."""

    failures: int
    merged: int  # records that overlapped another of the same node
    zero_length: int
    open: int  # failures that had not ended
    planned: int  # maintenance and power saving, which are not failures
    from_jobs: bool  # whether the failures were inferred from jobs that ended in NODE_FAIL
    beyond_log: bool  # whether the jobs, or the period asked for, reach far beyond the records


@dataclass(frozen=True, repr=False)
class Nodes(Result):
    """Which nodes to trust. `tables["nodes"]` has a row for each, worst first.

    `prediction` is `ranked`, `no_signal` or `not_enough_failures`. `exclude` is a host list of the
    suspects. `backtest` and `scored` are null unless one was asked for and could be run.
    """

    period: Period
    horizon_h: float
    prediction: str
    fleet: Mapping[str, Any]
    outages: OutageCounts
    incidents: int
    jobs_checked: int
    exclude: str
    node: str | None
    backtest: Mapping[str, Score] | None
    scored: Period | None
    input: Input
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    generated: bool
    version: str
    tables: Mapping[str, pa.Table] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints, without the largest tables."""
        tables = {n: t.to_pylist() for n, t in self.tables.items() if n not in _NOT_IN_JSON}
        document = super().to_dict()
        return document | {"nodes": self.tables["nodes"].to_pylist(), "tables": plain(tables)}
