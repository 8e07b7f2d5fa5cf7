"""What a capacity study returns. Every figure is modelled, and of the scored period."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from wattback.core.ranges import Period
from wattback.core.result import Result, plain
from wattback.ledger.result import Input
from wattback.simulation.closeness import Closeness
from wattback.simulation.noise import WaitNoise
from wattback.simulation.waits import Wait

_IN_JSON = ("frontier", "forecast_errors", "by_priority")


@dataclass(frozen=True)
class Score:
    """One policy's energy, savings and waits in the scored period.

    Waits are those that the policy adds, and savings are against the site as it ran. `saved_kwh`
    leaves out work that the policy put off past the end, and `doubtful_kwh`, which is saved only if
    idle time that the log cannot support was real. `saved_cost` leaves out the same, and is after
    `boot_cost`. `saved_kwh_per_boot` is null if there were no boots. Rescheduled, waits are means
    over several runs, and `wait_noise` says how they varied.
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
    wait: Wait
    doubtful_kwh: float
    saved_kwh_per_boot: float | None
    keeps_cycles: bool
    wait_noise: WaitNoise | None = None


@dataclass(frozen=True)
class RunnerUp:
    """The strongest policy that is not recommended. `policy` is timer or default."""

    policy: str
    score: Score


@dataclass(frozen=True, repr=False)
class Capacity(Result):
    """How many nodes to keep on: each policy's score, and the one to use.

    `mode` is as_logged, rescheduled or demand. `policy_file` is the text that `run` takes.
    `closeness` is null unless it is rescheduled.

    `recommended` and `runner_up` are chosen before the scored period, so `keeps_limits` says
    whether the recommended policy then kept the wait and the cap on power cycles.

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
    runner_up: RunnerUp | None
    keeps_limits: bool
    scheduler: str | None
    slurm_conf: tuple[str, ...]
    policy_file: str | None = field(repr=False)
    input: Input | None
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    generated: bool
    version: str
    tables: Mapping[str, pa.Table] = field(repr=False)
    closeness: Closeness | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints, without the policy file and long tables."""
        document = super().to_dict()
        kept = (name for name in _IN_JSON if name in self.tables)
        return document | {"tables": {name: plain(self.tables[name].to_pylist()) for name in kept}}


def broken_limits(score: Score, max_wait_s: float, max_cycles: float) -> Iterator[str]:
    """Yield a warning for each limit that the recommended policy broke in the scored period."""
    if not score.keeps_wait:
        yield (
            f"In the scored period, the recommended policy added {score.mean_wait_s:,.1f} s of "
            f"mean wait, over the {max_wait_s:g} s allowed. Give a lower --max-wait for more room."
        )
    if not score.keeps_cycles:
        yield (
            f"In the scored period, the recommended policy needed {score.boots_per_node_day:,.1f} "
            f"power cycles for each node and day, over the {max_cycles:g} allowed."
        )


UNPRICED_BOOTS = (
    "cluster.toml has a boot_cost, but there is no price above zero to set it against, so boots "
    "were not charged in choosing. Give --price."
)
