"""What a capacity study returns. Every figure is modelled, and of the scored period."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from wattback.brief import brief
from wattback.ledger.result import Input, Period, plain

_IN_JSON = ("frontier", "forecast_errors", "by_priority")


@dataclass(frozen=True)
class Score:
    """Waits are those that the policy adds, and savings are against the site as it ran.

    `saved_kwh` leaves out work that the policy put off past the end.
    """

    kwh: float
    cost: float | None
    co2_kg: float | None
    saved_kwh: float
    saved_cost: float | None
    mean_wait_s: float
    p95_wait_s: float
    keeps_wait: bool
    boots: int
    boots_per_node_day: float
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Capacity:
    """`mode` is as_logged, rescheduled or demand. `policy_file` is the text that `run` takes.

    Tables: `timeline` (time, demand, and the nodes on under each policy), `waits` (policy, wait_s,
    and the share that waited longer), `frontier` (policy, setting, mean_wait_s, saved_kwh),
    `forecast_errors` (resource, method, horizon_s, rse) and, from jobs, `by_priority`.
    """

    mode: str
    max_wait_s: float
    nodes: int
    scored: Period
    baseline_kwh: float
    baseline_cost: float | None
    policies: Mapping[str, Score]
    recommended: str
    slurm_conf: tuple[str, ...]
    policy_file: str | None = field(repr=False)
    input: Input | None
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    generated: bool
    version: str
    tables: Mapping[str, pa.Table] = field(repr=False)

    __repr__ = brief

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        document: dict[str, Any] = plain(self, skip="tables")
        del document["policy_file"]
        kept = (name for name in _IN_JSON if name in self.tables)
        return document | {"tables": {name: plain(self.tables[name].to_pylist()) for name in kept}}


def recommend(policies: Mapping[str, Score]) -> str:
    """The policy that saves most of those that keep the wait. The simpler one wins a near tie."""
    best = "always_on"
    for name in ("timer", "default"):
        score, saved_kwh = policies[name], max(0.0, policies[best].saved_kwh)
        if score.keeps_wait and score.saved_kwh > 1.01 * saved_kwh + 1e-9:
            best = name
    return best
