"""The checkpoints to offer."""

from collections.abc import Mapping

import numpy as np

from wattback.core import parallel
from wattback.core.units import HOUR_S, SECOND_US
from wattback.levers.candidates import (
    NO_STATES,
    Candidate,
    Reason,
    Search,
)
from wattback.levers.checkpoint.instructions import instructions
from wattback.levers.checkpoint.policies import EVERY_QUEUE, USUAL_COST_S, checkpoint_policies
from wattback.policy.protocol import AnyPolicy
from wattback.simulation.kernel import records as k
from wattback.simulation.run import simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.workload import Workload

NO_WORK_REDONE = Reason("no interrupted job has a retry that began again from nothing")
CHECKPOINTS_COST = Reason("checkpoints cost more than they spared")
_INTERVALS_S = (None, HOUR_S / 2, 2.0 * HOUR_S, 8.0 * HOUR_S)  # None is Daly's


def candidates(search: Search) -> list[Candidate] | Reason:
    """Return the checkpoints that spare most: at intervals, before the time limit, or both."""
    if not search.workload.has_states:
        return NO_STATES
    tasks = search.workload.tasks
    redone = tasks["final"] != np.arange(len(tasks))
    if not redone.any():
        return NO_WORK_REDONE
    intervals_s = _best_intervals_s(search)
    settings: list[tuple[Mapping[str, float | None], bool]] = []
    if intervals_s:
        settings.append((intervals_s, False))
    if (redone & (tasks["end_cause"] == k.BY_TIME_LIMIT)).any():
        settings.append(({}, True))
        if intervals_s:
            settings.append((intervals_s, True))
    if not settings:
        return CHECKPOINTS_COST

    def spared_j(setting: tuple[Mapping[str, float | None], bool]) -> float:
        return float(
            search.spared_j(*checkpoint_policies(setting[0], before_limit=setting[1])).sum()
        )

    every_s, before_limit = max(settings, key=spared_j)
    policies = checkpoint_policies(every_s, before_limit=before_limit)
    typical_s = _typical_interval_s(search.workload, policies)
    how = instructions(every_s, USUAL_COST_S, before_limit, typical_s, search.scheduler)
    return [Candidate("checkpoint", policies, how)]


def _best_intervals_s(search: Search) -> dict[str, float | None]:
    """Return, for each queue that gains from checkpoints, the interval that spares it most."""
    tasks, queues = search.workload.tasks, search.workload.queues
    # Jobs in no queue can be reached only as "every queue".
    by_queue = len(queues) > 1 and tasks["queue"].min() >= 0
    queue = tasks["queue"] if by_queue else np.zeros(len(tasks), int)
    names = queues if by_queue else (EVERY_QUEUE,)
    tried = (checkpoint_policies({EVERY_QUEUE: every_s}) for every_s in _INTERVALS_S)
    spared_j = parallel.each(lambda p: np.bincount(queue, search.spared_j(*p), len(names)), tried)
    return {
        name: _INTERVALS_S[joules.argmax()]
        for name, joules in zip(names, np.transpose(spared_j), strict=True)
        if joules.max() > 0
    }


def _typical_interval_s(workload: Workload, policies: tuple[AnyPolicy, ...]) -> float | None:
    """Return the mean work between two checkpoints, to five minutes."""
    runs = simulate(workload, Scenario(policies=policies)).runs
    runs = runs[runs["spent"] > 0]
    if not len(runs):
        return None
    taken = runs["spent"].sum() / SECOND_US / USUAL_COST_S + len(runs) / 2
    return float(300 * max(1, round((runs["end"] - runs["start"]).sum() / SECOND_US / taken / 300)))
