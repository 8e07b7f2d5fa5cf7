"""Lays a graph out for the kernel, and runs it under a plan."""

import math
from dataclasses import dataclass

import numpy as np

from wattback.core import progress
from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.studies.workflow import failures, kernel, records
from wattback.studies.workflow.failures import Draws
from wattback.studies.workflow.graph import Graph

# An event is the start of a task or a failure. A run stops, unfinished, at this many.
EVENTS, EVENTS_A_TASK = 1_000_000, 100
# No further run starts after this many unfinished ones, or once all together have had this many
# events and, for each run that was asked for, these besides.
MAX_UNFINISHED = 5
BUDGET, BUDGET_A_RUN, BUDGET_A_TASK = 2_000_000, 2_000, 4
_REPORT_EVENTS = 3e6


@dataclass(frozen=True, eq=False)
class Plan:
    """How a run meets failures. Arrays have a value for each task of the graph.

    The node of a `safe` task spends `save_s` on its output, which no failure then destroys.
    """

    safe: Flags | bool = False
    save_s: Floats | float = 0.0
    copies: Ints | int = 1
    interval_s: float = math.inf
    checkpoint_s: float = 0.0
    macro: bool = False


MODES = {"micro_saved": Plan(safe=True), "micro_lost": Plan(), "macro": Plan(macro=True)}


class Simulator:
    """One graph on a number of identical nodes. `calm` is its failure-free run."""

    def __init__(self, graph: Graph, nodes: int, bytes_per_s: float) -> None:
        self.graph, self.nodes, self.bytes_per_s = graph, nodes, bytes_per_s
        self.most_events = EVENTS + EVENTS_A_TASK * len(graph)
        self.transfer_s = graph.edge_bytes / bytes_per_s
        # HEFT ranks by the mean transfer time, and one node sends nothing to itself.
        self.rank_s = graph.ahead_s(self.transfer_s * (nodes > 1))
        self._order = np.argsort(-self.rank_s, kind="stable")
        place = np.argsort(self._order)
        parent, child = place[graph.parent], place[graph.child]
        self._tasks = np.zeros(len(graph) + 1, records.TASK)
        self._tasks["work_s"][:-1] = graph.run_s[self._order]
        self._tasks["final"][:-1] = graph.final[self._order]
        self._edges = np.zeros(0, records.EDGE)
        for name, own, other in (("parents", child, parent), ("children", parent, child)):
            rows = np.lexsort((other, own))
            first = np.searchsorted(own[rows], np.arange(len(graph) + 1))
            self._tasks[name], edges = len(self._edges) + first, np.zeros(len(rows), records.EDGE)
            edges["task"], edges["transfer_s"] = other[rows], self.transfer_s[rows]
            self._edges = np.append(self._edges, edges)
        self.calm = self.undisturbed(Plan())

    def undisturbed(self, plan: Plan) -> np.void:
        """The plan's run if nothing fails."""
        run: np.void = self._once(plan, failures.no_failures(self.nodes), 0)[0]
        return run

    def run(
        self, plan: Plan, draws: Draws, label: str = "", most_unfinished: int = MAX_UNFINISHED
    ) -> Records:
        """A row for each draw, or for the first ones if the work passes its bounds.

        A list scheduler can gain from a disturbance by luck. No run is credited with that.
        """
        calm = self.undisturbed(plan)
        state = self._state(plan, draws, calm["makespan_s"], 0)
        runs = np.full(len(draws), calm)
        budget = BUDGET + len(draws) * (BUDGET_A_RUN + BUDGET_A_TASK * len(self.graph))
        done = unfinished = 0
        while done < len(draws) and budget > 0 and unfinished < most_unfinished:
            progress.tell(f"Simulating {label}: run {done + 1:,} of {len(draws):,}")
            first = done
            done += _play(state, draws[done:], runs[done:])
            budget -= runs["events"][first:done].sum()
            unfinished += runs["left"][done - 1] > 0
        runs["makespan_s"] = runs["makespan_s"].clip(self.calm["makespan_s"])
        return runs[:done]

    def spans(self, plan: Plan, draws: Draws, most: int) -> Records:
        """What each node did in the first run of the draws, up to `most` rows."""
        log = self._once(plan, draws, most)[1]
        log["task"] = np.where(log["task"] < 0, records.NONE, self._order[log["task"]])
        return log

    def _once(self, plan: Plan, draws: Draws, logged: int) -> tuple[np.void, Records]:
        state, runs = self._state(plan, draws, math.inf, logged), np.zeros(1, records.RUN)
        _play(state, draws, runs)
        return runs[0], state.log[: state.rules["logged"]]

    def _state(self, plan: Plan, draws: Draws, calm_s: float, logged: int) -> records.State:
        count, tasks, law = len(self.graph), self._tasks.copy(), draws.law
        for name in ("safe", "save_s", "copies"):
            tasks[name][:-1] = np.broadcast_to(getattr(plan, name), count)[self._order]
        tasks["safe"] |= tasks["final"]  # a final output is delivered as its task ends
        rules = np.zeros(1, records.RULES)[0]
        rules["scale_s"], rules["shape"], rules["repair_s"] = law.scale_s, law.shape, law.mttr_s
        rules["interval_s"], rules["checkpoint_s"] = plan.interval_s, plan.checkpoint_s
        rules["macro"], rules["calm_s"], rules["most_events"] = plan.macro, calm_s, self.most_events

        def tree(leaves: int) -> Floats:
            return np.full(2 << (leaves - 1).bit_length(), np.inf)

        return records.State(
            rules=rules,
            run=np.zeros(1, records.RUN)[0],
            tasks=tasks,
            edges=self._edges,
            outputs=np.zeros(count * records.MAX_COPIES, records.OUTPUT),
            nodes=np.zeros(self.nodes, records.NODE),
            ready=tree(count),
            free=tree(self.nodes),
            events=tree(self.nodes),
            log=np.zeros(logged, records.SPAN),
        )


def _play(state: records.State, draws: Draws, runs: Records) -> int:
    drawn = draws.sources, draws.spells, draws.seeds, draws.nodes, draws.phases_s
    return kernel.simulate(state, *drawn, runs, _REPORT_EVENTS)
