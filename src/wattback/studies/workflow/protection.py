"""Searches for remedies: saved outputs, checkpoints, replicas and reliable nodes.

These are the approaches of the paper's section 5. Settings are chosen on one sample of failures,
and scored on another.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Flags, Records
from wattback.simulation import daly
from wattback.studies.workflow import scores
from wattback.studies.workflow.failures import Draws
from wattback.studies.workflow.records import MAX_COPIES
from wattback.studies.workflow.result import Protection
from wattback.studies.workflow.scores import NodePower
from wattback.studies.workflow.simulator import RecoveryPlan, Simulator

# These are judgements. The last three only set which options are tried.
_AS_GOOD = 0.005  # a simpler option wins if its cost is within this share of the best
_CRITICAL_SHARE = 0.95  # a task is critical if a path through it is this share of the longest
_WORTH_SAVING = (0, 10, 100)  # a task's run time over the time to save its output
# Of Daly's interval. Shorter ones can win, since parallel tasks all wait for the unluckiest.
_DALY_MULTIPLES = (2, 1, 0.5, 0.25)


class FailureSamples(NamedTuple):
    """Runs on random nodes and, if risks can be forecast, the same runs on the safest."""

    random: Draws
    reliable: Draws | None = None


@dataclass(frozen=True)
class RemedyOption:
    """One setting of a remedy, the phrases that describe it, and whether it uses safe nodes."""

    plan: RecoveryPlan
    description: tuple[str, ...] = ()
    reliable: bool = False


class RemedySearch:
    """Tries each remedy's options, for one graph on one cluster."""

    def __init__(self, simulator: Simulator, power: NodePower, checkpoint_s: float) -> None:
        self.simulator, self.power, self.checkpoint_s = simulator, power, checkpoint_s

    def compare(
        self, tuning: FailureSamples, scoring: FailureSamples
    ) -> tuple[tuple[Protection, ...], Protection]:
        """Return each remedy at its best setting, and the one to use.

        The scored runs never pick among remedies. They can only reject the one that was chosen.
        """
        best, chosen = self._tune(tuning)
        runs = {remedy: self._run(option, scoring) for remedy, option in best.items()}
        described = {
            remedy: self._describe(remedy, option, runs[remedy], runs["none"])
            for remedy, option in best.items()
        }
        pick = described[chosen]
        rescues = described["none"].outcome.unfinished and not pick.outcome.unfinished
        pays = any((saves.low or 0) > 0 for saves in (pick.saves_s, pick.saves_kwh))
        return tuple(described.values()), pick if rescues or pays else described["none"]

    def _tune(self, samples: FailureSamples) -> tuple[dict[str, RemedyOption], str]:
        """Return each remedy's best option, and the name of the best remedy."""
        tried: dict[RemedyOption, float] = {}
        best: dict[str, RemedyOption] = {}

        def choose(remedy: str, options: Iterable[RemedyOption]) -> None:
            if options := list(options):
                for option in options:
                    tried[option] = self._cost(self._run(option, samples, max_unfinished=1))
                best[remedy] = options[_cheapest([tried[option] for option in options])]

        def of(*remedies: str) -> list[RemedyOption]:
            return [best[remedy] for remedy in remedies if remedy in best]

        choose("none", [RemedyOption(RecoveryPlan())])
        if samples.reliable:
            choose("reliable_nodes", [_on_reliable(best["none"])])
        choose("saved_outputs", self._saved_outputs())
        mtbf_s = samples.random.law.mtbf_s
        bases = of("none", "saved_outputs")
        choose("checkpoints", (o for base in bases for o in self._checkpoints(base, mtbf_s)))
        choose("replicas", self._replicas())
        storing, replicas = of("saved_outputs", "checkpoints"), of("replicas")
        mixes = [
            RemedyOption(replace(a.plan, copies=b.plan.copies), a.description + b.description)
            for a in storing
            for b in replicas
        ]
        if samples.reliable:
            mixes = [*map(_on_reliable, storing + replicas), *mixes, *map(_on_reliable, mixes)]
        choose("combined", mixes)
        return best, list(best)[_cheapest([tried[option] for option in best.values()])]

    def _saved_outputs(self) -> Iterator[RemedyOption]:
        graph = self.simulator.graph
        save_s = np.full(len(graph), self.checkpoint_s)
        if graph.output_bytes is not None:
            save_s = graph.output_bytes / self.simulator.bytes_per_s
        sets = {
            f"save the outputs of tasks that run {ratio} times as long as that takes"
            if ratio
            else "save every output": ~graph.final & (graph.run_s >= ratio * save_s)
            for ratio in _WORTH_SAVING
        }
        for description, safe in _distinct(sets):
            yield RemedyOption(RecoveryPlan(safe, save_s * safe), (description,))

    def _checkpoints(self, base: RemedyOption, mtbf_s: float) -> Iterator[RemedyOption]:
        longest_s = self.simulator.graph.run_s.max()
        daly_s = daly.interval_s(mtbf_s, self.checkpoint_s) if mtbf_s < math.inf else math.inf
        for multiple in _DALY_MULTIPLES:
            if multiple * daly_s < longest_s:
                interval_s, description = _rounded(float(multiple * daly_s))
                plan = replace(base.plan, interval_s=interval_s, checkpoint_s=self.checkpoint_s)
                yield RemedyOption(plan, (f"checkpoint every {description}", *base.description))

    def _replicas(self) -> Iterator[RemedyOption]:
        simulator, graph = self.simulator, self.simulator.graph
        through_s = graph.upward_rank_s(simulator.transfer_s) + graph.earliest_finish_s(
            simulator.transfer_s
        )
        through_s -= graph.run_s
        sets = {
            "every task": np.ones(len(graph), bool),
            "the critical tasks": through_s >= _CRITICAL_SHARE * through_s.max(),
            "the longest quarter of tasks": graph.run_s >= np.quantile(graph.run_s, 0.75),
        }
        for copies in range(2, min(MAX_COPIES, simulator.nodes) + 1):
            for description, tasks in _distinct(sets):
                plan = RecoveryPlan(copies=np.where(tasks, copies, 1))
                yield RemedyOption(
                    plan, (f"run {copies} copies of {description} when nodes are free",)
                )

    def _run(self, option: RemedyOption, samples: FailureSamples, **bounds: int) -> Records:
        draws = samples.reliable if option.reliable and samples.reliable else samples.random
        return self.simulator.run(option.plan, draws, _settings(option), **bounds)

    def _cost(self, runs: Records) -> float:
        """Return the mean energy times the mean makespan: 1% more energy must save 1% of time."""
        if runs["left"].any():
            return math.inf
        kwh = self.power.kwh(runs, self.simulator.nodes)
        return float(runs["makespan_s"].mean() * (kwh.mean() or 1))

    def _describe(
        self, remedy: str, option: RemedyOption, runs: Records, unprotected: Records
    ) -> Protection:
        """Return an option's result, with its savings over the same failures unprotected."""
        simulator, power, plan = self.simulator, self.power, option.plan
        graph, nodes = simulator.graph, simulator.nodes
        safe, copies = (np.broadcast_to(values, len(graph)) for values in (plan.safe, plan.copies))
        saves_s = saves_kwh = scores.UNKNOWN
        if not runs["left"].any() and not unprotected["left"].any():
            paired, unprotected = runs[: len(unprotected)], unprotected[: len(runs)]
            saves_s = scores.estimate(unprotected["makespan_s"] - paired["makespan_s"])
            saves_kwh = scores.estimate(power.kwh(unprotected, nodes) - power.kwh(paired, nodes))
        failure_free = simulator.without_failures(plan)
        failure_free["makespan_s"] = max(
            failure_free["makespan_s"], simulator.failure_free["makespan_s"]
        )
        cost, co2_kg = power.priced(saves_kwh.mean)
        sizes = graph.output_bytes
        return Protection(
            remedy=remedy,
            settings=_settings(option),
            copies=int(copies.max()),
            replicated_tasks=int((copies > 1).sum()),
            saved_tasks=int(safe.sum()),
            saved_gb=None if sizes is None else float(sizes[safe].sum() / 1e9),
            checkpoint_interval_s=plan.interval_s if plan.interval_s < math.inf else None,
            reliable_nodes=option.reliable,
            outcome=scores.outcome(simulator, power, runs),
            overhead_s=float(failure_free["makespan_s"] - simulator.failure_free["makespan_s"]),
            overhead_kwh=float(
                power.kwh(failure_free, nodes) - power.kwh(simulator.failure_free, nodes)
            ),
            saves_s=saves_s,
            saves_kwh=saves_kwh,
            saves_cost=cost,
            saves_co2_kg=co2_kg,
        )


def _cheapest(costs: Sequence[float]) -> int:
    """Return the index of the first cost that is as good as the least. Simple ones come first."""
    return next(i for i, cost in enumerate(costs) if cost <= (1 + _AS_GOOD) * min(costs))


def _distinct(sets: dict[str, Flags]) -> Iterator[tuple[str, Flags]]:
    """Yield the named sets of tasks, without empty or repeated ones."""
    seen = set()
    for description, tasks in sets.items():
        if tasks.any() and tasks.tobytes() not in seen:
            seen.add(tasks.tobytes())
            yield description, tasks


def _rounded(seconds: float) -> tuple[float, str]:
    """Return a duration rounded to two digits as a person would set it, in seconds and as text."""
    if seconds >= 6_000:
        size, unit = 3_600, "h"
    elif seconds >= 100:
        size, unit = 60, "min"
    else:
        size, unit = 1, "s"
    amount = float(f"{seconds / size:.2g}")
    return amount * size, f"{amount:g} {unit}"


def _on_reliable(option: RemedyOption) -> RemedyOption:
    return RemedyOption(
        option.plan, (*option.description, "use the nodes of least risk"), reliable=True
    )


def _settings(option: RemedyOption) -> str:
    return "; ".join(option.description) or "no protection"
