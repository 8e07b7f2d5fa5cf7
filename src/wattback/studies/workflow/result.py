"""What `wattback workflow` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from wattback.core.ranges import Period
from wattback.core.result import Result
from wattback.ledger.result import Input


@dataclass(frozen=True)
class Estimate:
    """A mean over the runs, with its 95% interval.

    If a run was unfinished the mean is null, and only a bound on the runs played is given.
    """

    mean: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Outcome:
    """The means over the runs of one mode or remedy.

    Both efficiencies are the failure-free figure over the mean one. `kwh` is that of all the nodes,
    busy or not, until the run ends. `utilisation` is the share of their time spent on tasks, and
    `useful_share` the part of that which a failure-free run needs. A setback is a failure that
    destroyed work.
    """

    runs: int
    unfinished: int
    makespan_s: Estimate
    makespan_p95_s: float | None
    usage_efficiency: Estimate
    kwh: Estimate
    energy_efficiency: Estimate
    utilisation: Estimate
    useful_share: float | None
    setbacks: float | None
    cost: float | None
    co2_kg: float | None


@dataclass(frozen=True)
class Protection:
    """A remedy for `micro_lost` at its best settings, scored on runs that did not choose them.

    The overhead is what it adds to a run in which nothing fails. The savings are against no
    protection on the same failures, after that overhead.
    """

    remedy: str
    settings: str
    copies: int
    replicated_tasks: int
    saved_tasks: int
    saved_gb: float | None
    checkpoint_interval_s: float | None
    reliable_nodes: bool
    outcome: Outcome
    overhead_s: float
    overhead_kwh: float
    saves_s: Estimate
    saves_kwh: Estimate
    saves_cost: float | None
    saves_co2_kg: float | None


@dataclass(frozen=True)
class Shape:
    """The size of a task graph. `work_s` is the sum of its run times."""

    name: str
    tasks: int
    edges: int
    work_s: float
    critical_path_s: float
    critical_tasks: int


@dataclass(frozen=True)
class Failures:
    """A node's mean times up and down. `period` and `nodes` are the trace's, if there is one."""

    mtbf_s: float | None
    mttr_s: float
    shape: float | None
    period: Period | None
    nodes: int | None


@dataclass(frozen=True, repr=False)
class Workflow(Result):
    """What failures cost a task graph. Every figure is modelled.

    `makespan_s`, `usage_efficiency` and `unfinished` repeat the main figures of `modes`.
    `closed_forms` are the critical path's efficiencies, by formula and then `micro` or `macro`.
    `recommendation` is one of `protections`, of which the first is none at all.
    """

    graph: Shape
    nodes: int
    runs: int
    failures: Failures
    makespan_s: Mapping[str, float | None]
    usage_efficiency: Mapping[str, float | None]
    unfinished: Mapping[str, int]
    most_events: int
    modes: Mapping[str, Outcome]
    closed_forms: Mapping[str, Mapping[str, float]]
    protections: tuple[Protection, ...]
    recommendation: Protection
    scored: Period | None
    input: Input | None
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    generated: bool
    version: str
    tables: Mapping[str, pa.Table] = field(repr=False)
