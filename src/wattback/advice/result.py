"""What `advise` returns. Savings are modelled, at the node, and over the scored period."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from wattback.core.goal import Goal
from wattback.core.ranges import Period, Range
from wattback.core.result import Result
from wattback.ledger.result import Audit, Input, Replacement
from wattback.levers.instructions import TradeOff
from wattback.reliability.result import Nodes
from wattback.simulation.closeness import Closeness
from wattback.simulation.freed import ChangedRequests
from wattback.simulation.noise import WaitNoise
from wattback.simulation.waits import Wait
from wattback.simulation.yardsticks import Yardstick


@dataclass(frozen=True)
class Saving:
    """The ranges of a saving. `cost` and `co2_kg` are the facility's."""

    kwh: Range
    cost: Range | None
    co2_kg: Range | None


NO_SAVING, NO_WAIT = Saving(Range(0.0, 0.0), None, None), Wait()


@dataclass(frozen=True)
class Way:
    """A saving and its wait under one way to start jobs: `as_logged` or `rescheduled`."""

    way: str
    saves_kwh: float
    added_wait_s: float
    wait_noise: WaitNoise | None = None


@dataclass(frozen=True, kw_only=True)
class Effect:
    """What a change saved and cost over the scored period, all from one replay: that of `way`.

    The `saves_` figures leave out `doubtful_kwh`, and `saves_cost` is after `boot_cost`. `saves` is
    their range. The `yearly` figures come from the whole log, and need 90 days of it.
    `freed_node_hours` is capacity that comes free, and no saving beyond `saves_kwh`. `breaks` says
    which limits it broke. `break_even_failed_boots` is the share of boots that may fail before
    nothing is saved. Only a rescheduled wait has `wait_noise`.

    `slowdown` is how much longer jobs run, and `jobs_past_limit` would need a longer time limit.
    The ranges `by_application` hold four applications in five, each as if it were the only one.
    """

    saves_kwh: float = 0.0
    saves_facility_kwh: float = 0.0
    saves_cost: float | None = None
    saves_co2_kg: float | None = None
    doubtful_kwh: float = 0.0
    saves: Saving = NO_SAVING
    yearly_kwh: float | None = None
    yearly_cost: float | None = None
    yearly_co2_kg: float | None = None
    yearly: Saving | None = None
    freed_node_hours: float = 0.0
    added_wait_s: float = 0.0
    wait: Wait = NO_WAIT
    wait_noise: WaitNoise | None = None
    deferred_wait: Wait | None = None  # of the jobs that may be deferred, which `wait` leaves out
    changed_requests: ChangedRequests | None = None
    boots: int = 0
    saves_per_boot_kwh: float | None = None
    saves_per_boot_cost: float | None = None
    break_even_failed_boots: float | None = None
    jobs_cut_short: int = 0
    unfinished_jobs: int = 0
    slowdown: float = 0.0
    slowdown_by_application: Range | None = None
    saves_by_application_kwh: Range | None = None
    jobs_past_limit: int = 0
    keeps_limits: bool = True
    breaks: tuple[str, ...] = ()
    way: str = "as_logged"
    other_way: Way | None = None

    def saved(self, goal: Goal) -> float:
        """Return its saving in what the goal counts."""
        return goal.pick(self.saves_kwh, self.saves_cost, self.saves_co2_kg)


@dataclass(frozen=True)
class Evidence:
    """Examples of those whom a change concerns, the most affected first."""

    users: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Alternative:
    """The strongest other way to make the same change, scored as logged."""

    summary: str
    saves_kwh: float
    saves_cost: float | None
    added_wait_s: float
    boots: int
    slowdown: float = 0.0
    saves_co2_kg: float | None = None
    deferred_wait_s: float | None = None


@dataclass(frozen=True)
class Ask:
    """What a job asks for on each of its nodes, and its time limit. What is not known is null."""

    cpus: float | None
    memory_gb: float | None
    gpus: float | None
    limit_s: float | None


@dataclass(frozen=True, kw_only=True)
class Request(ChangedRequests):
    """The runs of one user, job name and size, what they `asked` for, and what to `ask` for now.

    `job` is the last of them. `saves_kwh` is their part of the offer's saving, by freed node-hours.
    """

    user: str | None
    name: str | None
    job: str | None
    node_count: int
    asked: Ask
    ask: Ask
    freed_node_hours: float
    saves_kwh: float


@dataclass(frozen=True, kw_only=True)
class Action(Effect):
    """An action or an offer. The effect is of it alone, and `adds_kwh` is what it adds to the plan.

    Only an offer has `needs`: the decision, or the other people, that it waits for. An offer that
    pays only beside some of the actions has the effect that it adds to those.
    """

    kind: str
    title: str  # of its lever
    switches_nodes: bool
    summary: str
    adds_kwh: float
    settings: Mapping[str, Any]
    evidence: Evidence
    assumptions: tuple[str, ...]
    apply: tuple[str, ...]
    needs: str | None
    alternative: Alternative | None
    trade_offs: tuple[TradeOff, ...] = ()
    instead: Alternative | None = None  # the offer alone, in the place of the actions it overlaps
    requests: tuple[Request, ...] = ()
    yardsticks: tuple[Yardstick, ...] = ()  # scored as logged


@dataclass(frozen=True, kw_only=True)
class Combined(Effect):
    """All actions replayed together. `recovered_share` is of the lost and unused energy."""

    baseline_kwh: float
    recovered_share: float | None = None
    baseline_cost: float | None = None
    baseline_co2_kg: float | None = None


@dataclass(frozen=True)
class Tried:
    """A lever that gave neither an action nor an offer, and why."""

    kind: str
    reason: str
    title: str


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
    """One user's energy, and what went wrong in their jobs, the costliest first."""

    name: str
    kwh: float
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Sampled:
    """The parts of a large log that stood for longer ones. Each is null where all was used.

    `search` is where the changes were chosen. Our scheduler's waits were compared with the log's in
    `rescheduled_in_search` while they were chosen, and in `rescheduled` before they were scored.
    No figure comes from a sample.
    """

    search: Period | None
    rescheduled_in_search: Period | None
    rescheduled: Period | None


@dataclass(frozen=True, repr=False)
class Advice(Result):
    """What to change first, with each saving tested by replay.

    `scored` is null if the log cannot be replayed. `policy_file` is the text that `run` takes.

    The operator can apply the `actions` as printed, and only they are in `combined`. Every choice
    was made on the period `chosen_on`. `closeness` is null unless changes were also rescheduled.
    `sampled` is null unless the log is so large that some weeks stood for the rest.
    `audit` and `nodes` are those commands' results for the whole log, and are not in the JSON.
    """

    name: str | None
    currency: str | None
    scheduler: str | None
    actions: tuple[Action, ...]
    offers: tuple[Action, ...]
    combined: Combined
    chosen_on: Period | None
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
    closeness: Closeness | None = None
    max_slowdown: float | None = None
    replacements: tuple[Replacement, ...] = ()  # the audit's
    goal: Goal = Goal.ENERGY
    marginal_pue: float = 1.0  # the facility's energy that is saved with each kWh at the nodes
    sampled: Sampled | None = None
