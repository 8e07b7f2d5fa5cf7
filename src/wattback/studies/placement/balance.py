"""The paper's incremental time balancing: more VMs for jobs that keep their machines up alone.

    run time on m VMs = t·(s + (1 - s)·n / m)

This is Amdahl's law for a job that takes t [s] on the n VMs that it asked for, with the serial
share s. The review names no model of speed-up, so that is our choice. It ignores communication,
which can make a wider job slower. Jobs only get shorter, and no VM moves.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wattback.core.arrays import Floats, Ints
from wattback.studies.placement.best import completed
from wattback.studies.placement.model import Batch, Packing

# These settings are judgements. A step is kept only if it really shortens the uptime.
MAX_GROWTH = 2  # times the VMs that a job asked for
_GROWTHS = np.array([0.0, 0.1, 0.2, 0.35, 0.5, 1.0])  # the steps tried, as shares of those VMs
_NEW_VM_CHARGE = 0.8  # the share of a new VM's work that is expected to add to the uptime
_MIN_TRIES, _MAX_TRIES = 10, 60
_WORK = 1_000_000  # VMs times tries


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """A batch's VMs, the row of each in the table of jobs, and their packing."""

    batch: Batch
    row: Ints
    packing: Packing

    @property
    def uptime_s(self) -> Floats:
        """Return how long each load keeps its machine up."""
        return self.packing.uptime_s(self.batch.run_s)


def balanced(
    plan: BatchPlan, serial_share: float, allowed: Callable[[BatchPlan], bool]
) -> BatchPlan:
    """Return the plan with more VMs for some jobs, where that is `allowed` and lowers uptime.

    It grows the most promising jobs together and, if that does not pay, fewer of them.
    """
    first = np.unique(plan.row, return_index=True)[1]
    asked, asked_s, types = np.bincount(plan.row), plan.batch.run_s[first], plan.batch.type[first]

    def run_s(count: Ints) -> Floats:
        return asked_s * (serial_share + (1 - serial_share) * asked / count)

    share = plan.batch.sizes[types] @ plan.batch.scarcity
    tried, at_once = np.zeros(len(asked), bool), len(asked)
    for _ in range(int(np.clip(_WORK // len(plan.row), _MIN_TRIES, _MAX_TRIES))):
        count = np.bincount(plan.row)
        leader, lead_s = _leads(plan)
        # Each job's gain on the machines that it leads, less what its new VMs take of others.
        counts = np.minimum(count + np.ceil(_GROWTHS[:, None] * asked).clip(1), MAX_GROWTH * asked)
        gains = np.array(
            [
                np.bincount(
                    leader, np.minimum(lead_s, (run_s(count) - run_s(more))[leader]), len(asked)
                )
                - (more - count) * share * run_s(more) * _NEW_VM_CHARGE
                for more in counts
            ]
        )
        gain = np.where(tried, 0, gains.max(0))
        jobs = np.argsort(-gain, kind="stable")[: min(at_once, np.count_nonzero(gain > 1e-6))]
        if not len(jobs):
            break
        added = np.repeat(jobs, (counts[gains.argmax(0)[jobs], jobs] - count[jobs]).astype(int))
        row = np.append(plan.row, added)
        batch = replace(plan.batch, type=types[row], run_s=run_s(np.bincount(row))[row])
        load = np.append(plan.packing.load, np.full(len(added), -1))
        grown = BatchPlan(batch, row, completed(batch, Packing(load, plan.packing.kind)))
        if grown.uptime_s.sum() < plan.uptime_s.sum() * (1 - 1e-9) and allowed(grown):
            plan, at_once = grown, 2 * len(jobs)
        else:
            if len(jobs) == 1:
                tried[jobs[0]] = True
            at_once = max(1, len(jobs) // 2)
    return plan


def _leads(plan: BatchPlan) -> tuple[Ints, Floats]:
    """Return each load's longest job, and the seconds by which it outlasts the load's others."""
    load, run_s, uptime_s = plan.packing.load, plan.batch.run_s, plan.uptime_s
    leader, longest = np.zeros(len(uptime_s), np.int64), run_s == uptime_s[load]
    leader[load[longest]] = plan.row[longest]
    return leader, uptime_s - plan.packing.uptime_s(run_s * (plan.row != leader[load]))
