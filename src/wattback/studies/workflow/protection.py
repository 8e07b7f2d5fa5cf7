"""The three remedies: settings are chosen on one set of failures, and scored on another."""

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
from wattback.studies.workflow.scores import Power
from wattback.studies.workflow.simulator import Plan, Simulator

AS_GOOD = 0.005  # a simpler option wins if it is within this share of the best
_CRITICAL = 0.95  # of the longest path
_WORTH_SAVING = (0, 10, 100)  # a task's run time over the time to save its output
_DALY_MULTIPLES = (2, 1, 0.5, 0.25)  # tasks that run side by side wait for the unluckiest


class Trial(NamedTuple):
    """The same starts on random nodes and, if the risk model can choose, on the safest."""

    random: Draws
    reliable: Draws | None = None


@dataclass(frozen=True)
class Option:
    plan: Plan
    words: tuple[str, ...] = ()
    reliable: bool = False


class Bench:
    """Tries options for one graph on one cluster."""

    def __init__(self, simulator: Simulator, power: Power, checkpoint_s: float) -> None:
        self.simulator, self.power, self.checkpoint_s = simulator, power, checkpoint_s

    def compare(self, tuning: Trial, scoring: Trial) -> tuple[tuple[Protection, ...], Protection]:
        """Each remedy at its best, and the one to use.

        The scored runs never pick among remedies. They can only veto the one that was chosen.
        """
        best, chosen = self._tune(tuning)
        runs = {remedy: self._run(option, scoring) for remedy, option in best.items()}
        found = {
            remedy: self._describe(remedy, option, runs[remedy], runs["none"])
            for remedy, option in best.items()
        }
        pick = found[chosen]
        rescues = found["none"].outcome.unfinished and not pick.outcome.unfinished
        pays = any((saves.low or 0) > 0 for saves in (pick.saves_s, pick.saves_kwh))
        return tuple(found.values()), pick if rescues or pays else found["none"]

    def _tune(self, trial: Trial) -> tuple[dict[str, Option], str]:
        tried: dict[Option, float] = {}
        best: dict[str, Option] = {}

        def choose(remedy: str, options: Iterable[Option]) -> None:
            if options := list(options):
                for option in options:
                    tried[option] = self._cost(self._run(option, trial, most_unfinished=1))
                best[remedy] = options[_cheapest([tried[option] for option in options])]

        def of(*remedies: str) -> list[Option]:
            return [best[remedy] for remedy in remedies if remedy in best]

        choose("none", [Option(Plan())])
        if trial.reliable:
            choose("reliable_nodes", [_on_reliable(best["none"])])
        choose("saved_outputs", self._savings())
        mtbf_s = trial.random.law.mtbf_s
        bases = of("none", "saved_outputs")
        choose("checkpoints", (o for base in bases for o in self._checkpoints(base, mtbf_s)))
        choose("replicas", self._replicas())
        storing, replicas = of("saved_outputs", "checkpoints"), of("replicas")
        mixes = [
            Option(replace(a.plan, copies=b.plan.copies), a.words + b.words)
            for a in storing
            for b in replicas
        ]
        if trial.reliable:
            mixes = [*map(_on_reliable, storing + replicas), *mixes, *map(_on_reliable, mixes)]
        choose("combined", mixes)
        return best, list(best)[_cheapest([tried[option] for option in best.values()])]

    def _savings(self) -> Iterator[Option]:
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
        for words, safe in _distinct(sets):
            yield Option(Plan(safe, save_s * safe), (words,))

    def _checkpoints(self, base: Option, mtbf_s: float) -> Iterator[Option]:
        longest_s = self.simulator.graph.run_s.max()
        daly_s = daly.interval_s(mtbf_s, self.checkpoint_s) if mtbf_s < math.inf else math.inf
        for multiple in _DALY_MULTIPLES:
            if multiple * daly_s < longest_s:
                interval_s, words = _rounded(float(multiple * daly_s))
                plan = replace(base.plan, interval_s=interval_s, checkpoint_s=self.checkpoint_s)
                yield Option(plan, (f"checkpoint every {words}", *base.words))

    def _replicas(self) -> Iterator[Option]:
        simulator, graph = self.simulator, self.simulator.graph
        through_s = graph.ahead_s(simulator.transfer_s) + graph.behind_s(simulator.transfer_s)
        through_s -= graph.run_s
        sets = {
            "every task": np.ones(len(graph), bool),
            "the critical tasks": through_s >= _CRITICAL * through_s.max(),
            "the longest quarter of tasks": graph.run_s >= np.quantile(graph.run_s, 0.75),
        }
        for copies in range(2, min(MAX_COPIES, simulator.nodes) + 1):
            for words, tasks in _distinct(sets):
                plan = Plan(copies=np.where(tasks, copies, 1))
                yield Option(plan, (f"run {copies} copies of {words} when nodes are free",))

    def _run(self, option: Option, trial: Trial, **bounds: int) -> Records:
        draws = trial.reliable if option.reliable and trial.reliable else trial.random
        return self.simulator.run(option.plan, draws, _settings(option), **bounds)

    def _cost(self, runs: Records) -> float:
        """Energy times delay: 1% more energy must buy 1% of time."""
        if runs["left"].any():
            return math.inf
        kwh = self.power.kwh(runs, self.simulator.nodes)
        return float(runs["makespan_s"].mean() * (kwh.mean() or 1))

    def _describe(self, remedy: str, option: Option, runs: Records, bare: Records) -> Protection:
        simulator, power, plan = self.simulator, self.power, option.plan
        graph, nodes = simulator.graph, simulator.nodes
        safe, copies = (np.broadcast_to(values, len(graph)) for values in (plan.safe, plan.copies))
        saves_s = saves_kwh = scores.UNKNOWN
        if not runs["left"].any() and not bare["left"].any():
            paired, bare = runs[: len(bare)], bare[: len(runs)]
            saves_s = scores.estimate(bare["makespan_s"] - paired["makespan_s"])
            saves_kwh = scores.estimate(power.kwh(bare, nodes) - power.kwh(paired, nodes))
        calm = simulator.undisturbed(plan)
        calm["makespan_s"] = max(calm["makespan_s"], simulator.calm["makespan_s"])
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
            overhead_s=float(calm["makespan_s"] - simulator.calm["makespan_s"]),
            overhead_kwh=float(power.kwh(calm, nodes) - power.kwh(simulator.calm, nodes)),
            saves_s=saves_s,
            saves_kwh=saves_kwh,
            saves_cost=cost,
            saves_co2_kg=co2_kg,
        )


def _cheapest(costs: Sequence[float]) -> int:
    """Options come simplest first."""
    return next(i for i, cost in enumerate(costs) if cost <= (1 + AS_GOOD) * min(costs))


def _distinct(sets: dict[str, Flags]) -> Iterator[tuple[str, Flags]]:
    seen = set()
    for words, tasks in sets.items():
        if tasks.any() and tasks.tobytes() not in seen:
            seen.add(tasks.tobytes())
            yield words, tasks


def _rounded(seconds: float) -> tuple[float, str]:
    """Two digits, as a person would set it."""
    size, unit = (3_600, "h") if seconds >= 6_000 else (60, "min") if seconds >= 100 else (1, "s")
    amount = float(f"{seconds / size:.2g}")
    return amount * size, f"{amount:g} {unit}"


def _on_reliable(option: Option) -> Option:
    return Option(option.plan, (*option.words, "use the nodes of least risk"), reliable=True)


def _settings(option: Option) -> str:
    return "; ".join(option.words) or "no protection"
