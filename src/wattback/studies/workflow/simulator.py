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
MAX_EVENTS, _MAX_EVENTS_PER_TASK = 1_000_000, 100
# No further run starts after this many unfinished ones, or once all together have had this many
# events and, for each run that was asked for, these besides.
_MAX_UNFINISHED = 5
_BUDGET, _BUDGET_PER_RUN, _BUDGET_PER_TASK = 2_000_000, 2_000, 4
_REPORT_EVENTS = 3e6  # between two reports of progress


@dataclass(frozen=True, eq=False)
class RecoveryPlan:
    """How a run protects its work, and recovers from a failure. Arrays are by task."""

    safe: Flags | bool = False  # whether its output is saved where no failure destroys it
    save_s: Floats | float = 0.0  # the time that its node spends on saving it
    copies: Ints | int = 1
    interval_s: float = math.inf  # the work between two checkpoints
    checkpoint_s: float = 0.0  # the time to write or read one
    macro: bool = False  # whether any loss of work restarts the whole graph


# The paper's Recover1_without_lost, Recover1_lost and RecoverAll (its section 4).

MODES = {
    "micro_saved": RecoveryPlan(safe=True),
    "micro_lost": RecoveryPlan(),
    "macro": RecoveryPlan(macro=True),
}


class Simulator:
    """One graph on a number of identical nodes. `failure_free` is its run if nothing fails."""

    def __init__(self, graph: Graph, nodes: int, bytes_per_s: float) -> None:
        self.graph, self.nodes, self.bytes_per_s = graph, nodes, bytes_per_s
        self.max_events = MAX_EVENTS + _MAX_EVENTS_PER_TASK * len(graph)
        self.transfer_s = graph.edge_bytes / bytes_per_s
        # HEFT ranks by the mean transfer time, and one node sends nothing to itself.
        self.rank_s = graph.upward_rank_s(
            self.transfer_s if nodes > 1 else np.zeros_like(self.transfer_s)
        )
        self._order = np.argsort(-self.rank_s, kind="stable")
        position = np.argsort(self._order)
        parent, child = position[graph.parent], position[graph.child]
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
        self.failure_free = self.without_failures(RecoveryPlan())

    def without_failures(self, plan: RecoveryPlan) -> np.void:
        """Return the plan's run if nothing fails, as a `records.RUN` row."""
        run: np.void = self._once(plan, failures.no_failures(self.nodes), 0)[0]
        return run

    def run(
        self,
        plan: RecoveryPlan,
        draws: Draws,
        label: str = "",
        max_unfinished: int = _MAX_UNFINISHED,
    ) -> Records:
        """Return a `records.RUN` row for each draw, or for as many as the budget allows.

        A list scheduler can gain from a disturbance by luck. No run is credited with that.
        """
        failure_free = self.without_failures(plan)
        state = self._state(plan, draws, failure_free["makespan_s"], 0)
        runs = np.full(len(draws), failure_free)
        budget = _BUDGET + len(draws) * (_BUDGET_PER_RUN + _BUDGET_PER_TASK * len(self.graph))
        done = unfinished = 0
        while done < len(draws) and budget > 0 and unfinished < max_unfinished:
            progress.tell(f"Simulating {label}: run {done + 1:,} of {len(draws):,}")
            first = done
            done += _play(state, draws[done:], runs[done:])
            budget -= runs["events"][first:done].sum()
            unfinished += runs["left"][done - 1] > 0
        runs["makespan_s"] = runs["makespan_s"].clip(self.failure_free["makespan_s"])
        return runs[:done]

    def spans(self, plan: RecoveryPlan, draws: Draws, max_rows: int) -> Records:
        """Return what each node did in the first run of the draws, up to `max_rows` rows."""
        log = self._once(plan, draws, max_rows)[1]
        log["task"] = np.where(log["task"] < 0, records.NONE, self._order[log["task"]])
        return log

    def _once(self, plan: RecoveryPlan, draws: Draws, log_rows: int) -> tuple[np.void, Records]:
        state, runs = self._state(plan, draws, math.inf, log_rows), np.zeros(1, records.RUN)
        _play(state, draws, runs)
        return runs[0], state.log[: state.rules["logged"]]

    def _state(
        self, plan: RecoveryPlan, draws: Draws, failure_free_s: float, log_rows: int
    ) -> records.State:
        count, tasks, law = len(self.graph), self._tasks.copy(), draws.law
        for name in ("safe", "save_s", "copies"):
            tasks[name][:-1] = np.broadcast_to(getattr(plan, name), count)[self._order]
        tasks["safe"] |= tasks["final"]  # a final output is delivered as its task ends
        rules = np.zeros(1, records.RULES)[0]
        rules["scale_s"], rules["shape"], rules["repair_s"] = law.scale_s, law.shape, law.mttr_s
        rules["interval_s"], rules["checkpoint_s"] = plan.interval_s, plan.checkpoint_s
        rules["macro"], rules["failure_free_s"], rules["max_events"] = (
            plan.macro,
            failure_free_s,
            self.max_events,
        )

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
            log=np.zeros(log_rows, records.SPAN),
        )


def _play(state: records.State, draws: Draws, runs: Records) -> int:
    drawn = draws.sources, draws.spells, draws.seeds, draws.nodes, draws.phases_s
    return kernel.simulate(state, *drawn, runs, _REPORT_EVENTS)
