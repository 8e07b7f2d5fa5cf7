"""Turns the rules that a scenario's policies give into the kernel's table of job rules."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from wattback.core.arrays import Records
from wattback.core.errors import InputError
from wattback.core.units import SECOND_US
from wattback.policy.protocol import gives_rules
from wattback.policy.rules import IdleTimeout, Placement, PowerLimit, Rules, Submissions, Without
from wattback.simulation import time_outs, use
from wattback.simulation.kernel import records as k
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

# For each field of Rules: its column of the kernel's RULE, and the factor to that column's unit.
_COLUMNS = {
    "max_retries": ("max_retries", 1),
    "max_restarts": ("max_restarts", 1),
    "backoff_s": ("backoff", SECOND_US),
    "checkpoint_every_s": ("checkpoint_every", SECOND_US),
    "checkpoint_cost_s": ("checkpoint_cost", SECOND_US),
    "checkpoint_before_limit": ("checkpoint_before_limit", 1),
    "placement": ("placement", 1),
    "min_wait_s": ("min_wait", SECOND_US),
    "ignores_modes": ("ignores_modes", 1),
}
# Likewise for the rules that change the workload itself, and so never reach the kernel.
_ASKS = {
    **{name: (name, 1) for name in ("cpu_share", "memory_share", "gpu_share")},
    "limit_s": ("limit", SECOND_US),
}
_ASK = np.dtype([(column, "i8" if column == "limit" else "f8") for column, _ in _ASKS.values()])


@dataclass(frozen=True, eq=False)
class RulesInForce:
    """All of a scenario's rules. `rows` has a RULE for each task, or one for all of them."""

    rows: Records
    idle_timeout: IdleTimeout | None
    power_limit: PowerLimit | None
    without: tuple[Without, ...]
    asks: Records | None = None  # each task's shares and limit, if any rule is about those
    by_model: bool = False

    @property
    def places_jobs(self) -> bool:
        """Whether some job is placed by a rule, and not on its logged nodes."""
        return bool((self.rows["placement"] != Placement.AS_LOGGED).any())

    @property
    def takes_checkpoints(self) -> bool:
        """Whether some job takes checkpoints."""
        return bool(
            self.rows["checkpoint_every"].any() or self.rows["checkpoint_before_limit"].any()
        )


def in_force(workload: Workload, scenario: Scenario) -> RulesInForce:
    """Return the scenario's rules. Where two policies set the same rule, the later one wins."""
    given = [
        (type(policy).__name__, policy.scheduling_rules(submissions(workload)))
        for policy in filter(gives_rules, scenario.policies)
    ]
    by_task = any(_differs_by_task(rules) for _, rules in given)
    rows = np.zeros(len(workload.tasks) if by_task else 1, k.RULE)
    rows["max_retries"] = rows["max_restarts"] = k.NEVER
    idle_timeout = power_limit = None
    for who, rules in given:
        idle_timeout = rules.idle_timeout or idle_timeout
        power_limit = rules.power_limit or power_limit
        _fill(rows, _COLUMNS, rules, who)
    without = tuple(rules.without for _, rules in given if rules.without)
    by_model = any(rules.by_model for _, rules in given)
    return RulesInForce(rows, idle_timeout, power_limit, without, _asks(workload, given), by_model)


def _asks(workload: Workload, given: list[tuple[str, Rules]]) -> Records | None:
    if all(getattr(rules, name) is None for _, rules in given for name in _ASKS):
        return None
    asks = np.ones(len(workload.tasks), _ASK)
    asks["limit"] = 0
    for who, rules in given:
        _fill(asks, _ASKS, rules, who)
    return asks


def changes_since(workload: Workload, scenario: Scenario) -> int:
    """Return the scenario's `changes_since_us` in the workload's microseconds."""
    return max(0, (scenario.changes_since_us or workload.origin_us) - workload.origin_us)


def moves_jobs(workload: Workload, scenario: Scenario) -> bool:
    """Return whether a job may run on other nodes than its logged ones."""
    rules = in_force(workload, scenario)
    by_rule = rules.idle_timeout or rules.power_limit or rules.without or rules.places_jobs
    return bool(scenario.reschedule or scenario.deciding or by_rule or rules.asks is not None)


def submissions(workload: Workload, in_hindsight: bool = False) -> Submissions:
    """Return what policies know of each task. `in_hindsight`, every run counts as earlier."""
    column, limit = workload.column, workload.column("limit")
    return Submissions(
        queues=workload.queues,
        queue=column("queue").astype(np.int64),
        user=column("user").astype(np.int64),
        name=column("name").astype(np.int64),
        size=column("asked_size").copy(),
        limit_s=np.where(limit < k.NEVER, limit / SECOND_US, np.inf),
        sizes=partial(use.sizes, workload, in_hindsight),
        time_outs=partial(time_outs.known, workload, in_hindsight),
        varying_rates=workload.settings.rates.varying,
    )


def _differs_by_task(rules: Rules) -> bool:
    return any(np.ndim(getattr(rules, name)) for name in ("where", *_COLUMNS))


def _fill(rows: Records, columns: dict[str, tuple[str, int]], rules: Rules, who: str) -> None:
    chosen = slice(None) if rules.where is None else rules.where
    for name, (column, factor) in columns.items():
        if (value := getattr(rules, name)) is None:
            continue
        try:
            values = np.broadcast_to(np.multiply(value, factor, dtype=float), len(rows))
            if np.isnan(values).any() or (values.min() < 0 and column != "checkpoint_every"):
                raise ValueError
            rows[column][chosen] = values.clip(max=k.NEVER)[chosen]
        except (ValueError, TypeError, IndexError):
            raise InputError(
                f"{who}'s rule `{name}` must be a number that is 0 or more, or have one for each "
                "job. So must `where` have a flag for each."
            ) from None
