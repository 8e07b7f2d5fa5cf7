"""What `advise` returns. Savings are modelled, at the node, and over the scored period."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import pyarrow as pa

from wattback.availability.result import Nodes
from wattback.brief import brief
from wattback.ledger.result import Audit, Input, Period, Range, plain

KINDS = ("power", "retry_cap", "checkpoint", "quarantine", "node_order", "packing")


@dataclass(frozen=True)
class Saving:
    """`cost` and `co2_kg` are the facility's."""

    kwh: Range
    cost: Range | None
    co2_kg: Range | None


@dataclass(frozen=True)
class Effect:
    """`saves` and `yearly` are ranges about the `saves_` figures; a year needs 90 days of history.

    `freed_node_hours` is capacity that comes free, and no saving beyond `saves_kwh`.
    """

    saves_kwh: float
    saves: Saving
    yearly: Saving | None
    freed_node_hours: float
    added_wait_s: float
    boots: int
    jobs_cut_short: int
    unfinished_jobs: int
    saves_cost: float | None = field(default=None, kw_only=True)
    saves_co2_kg: float | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Evidence:
    users: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Action(Effect):
    """The effect is of this action alone. `adds_kwh` is what it adds to those listed before it."""

    kind: str
    summary: str
    adds_kwh: float
    settings: Mapping[str, Any]
    evidence: Evidence
    assumptions: tuple[str, ...]
    apply: tuple[str, ...]


@dataclass(frozen=True)
class Combined(Effect):
    """All actions replayed together. `recovered_share` is of the lost and unused energy."""

    baseline_kwh: float
    recovered_share: float | None


@dataclass(frozen=True)
class Tried:
    kind: str
    reason: str


@dataclass(frozen=True)
class UpperBound:
    """Energy over the whole log that replay cannot prove recoverable."""

    what: str
    kwh: float


@dataclass(frozen=True)
class Finding:
    """Some of one user's jobs, the energy that they took or left unused, and the fix."""

    what: str
    kwh: float
    jobs: tuple[str, ...]
    fix: str


@dataclass(frozen=True)
class UserNote:
    name: str
    kwh: float
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Advice:
    """`scored` is null if the log cannot be replayed. `policy_file` is the text that `run` takes.

    `audit` and `nodes` are those commands' results for the whole log, and are not in the JSON.
    """

    actions: tuple[Action, ...]
    combined: Combined
    scored: Period | None
    max_wait_s: float
    tried: tuple[Tried, ...]
    upper_bounds: tuple[UpperBound, ...]
    user: UserNote | None
    input: Input
    assumptions: tuple[str, ...]
    warnings: tuple[str, ...]
    generated: bool
    version: str
    policy_file: str | None = field(repr=False)
    audit: Audit = field(repr=False)
    nodes: Nodes | None = field(repr=False)
    tables: Mapping[str, pa.Table] = field(repr=False)

    __repr__ = brief

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        return {f.name: plain(getattr(self, f.name)) for f in fields(self) if f.repr}
