"""What `wattback place` returns. Energy is modelled, at the node, while a machine is up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from wattback.core.ranges import Period
from wattback.core.result import Result
from wattback.ledger.result import Input


@dataclass(frozen=True)
class Outcome:
    """One policy's placement. `gap` is its share above the bound; `machines` the most up at once.

    `boot_kwh` is the part of `kwh` that its `boots` take: a machine sleeps whenever it is empty.
    What does not apply to the input or the policy is null.
    """

    machine_hours: float
    gap: float
    machines: int
    boots: int | None = None
    kwh: float | None = None
    boot_kwh: float | None = None
    cost: float | None = None
    co2_kg: float | None = None
    migrations: int | None = None
    spatial_inefficiency: float | None = None
    temporal_imbalance_h: float | None = None
    bin_s: float | None = None
    bin_vms: float | None = None
    added_vms: int | None = None
    late_jobs: int | None = None


@dataclass(frozen=True)
class Bound:
    """Lower bounds, which no placement can beat.

    Gaps are from `machine_hours`, which is free migration's unless jobs may grow.
    """

    machine_hours: float
    free_migration_hours: float
    proportional_hours: float
    recipe_hours: float | None = None
    kwh: float | None = None
    bins: int | None = None


@dataclass(frozen=True, repr=False)
class Placement(Result):
    """Where work should go. `mode` is `batch`, `arrivals` or `vectors`.

    The tables `plan` and `machines` are those of the policy `planned`. Only `vectors` have `bins`
    and an `assignment`, and each of their items counts as running for an hour.
    """

    mode: str
    vms: int
    policies: Mapping[str, Outcome]
    bound: Bound
    planned: str
    bins: int | None
    assignment: tuple[int, ...] | None
    period: Period | None
    input: Input
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    generated: bool
    version: str
    tables: Mapping[str, pa.Table] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints, with a batch's plan and machines."""
        document = super().to_dict()
        if self.mode == "batch":
            plan = self.tables["plan"].select(["machine", "job", "count", "start_s", "end_s"])
            document |= {"plan": plan.to_pylist(), "machines": self.tables["machines"].to_pylist()}
        return document


@dataclass(frozen=True)
class ModeResult:
    """The part of a `Placement` that one mode computes. The command adds the facts of the input."""

    mode: str
    vms: int
    policies: dict[str, Outcome]
    bound: Bound
    tables: dict[str, pa.Table]
    assumptions: list[str]
    warnings: list[str]
    assignment: tuple[int, ...] | None = None
    period: Period | None = None


@dataclass(frozen=True)
class PlaceOptions:
    """The options of `place` that are not about its input."""

    time_limit_s: float
    serial_share: float | None  # of Amdahl's law; None unless jobs are to be balanced
    move_s: float  # how long a migration keeps its source machine up
    plan: str  # the policy whose plan is returned
    seed: int
