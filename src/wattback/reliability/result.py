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
    """One method's forecasts of failure, and the paper's accuracy of its forecasts of "up"."""

    auc: float | None
    brier: float
    brier_skill: float | None
    top_tenth: float | None
    intervals: Mapping[str, Range]
    instant_accuracy: float
    duration_accuracy: float


@dataclass(frozen=True)
class Cleaning:
    """The `failures` used, and the odd outage records among and beside them."""

    failures: int
    merged: int
    zero_length: int
    open: int
    planned: int
    from_jobs: bool
    beyond_log: bool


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
    outages: Cleaning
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
        """The document that `--json` prints."""
        tables = {n: t.to_pylist() for n, t in self.tables.items() if n not in _NOT_IN_JSON}
        document = super().to_dict()
        return document | {"nodes": self.tables["nodes"].to_pylist(), "tables": plain(tables)}
