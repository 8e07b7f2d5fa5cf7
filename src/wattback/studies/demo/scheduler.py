"""Runs the demo's jobs through a small first-fit scheduler, on nodes that sometimes fail."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from wattback.core.units import DAY_S
from wattback.studies.demo.jobs import DAYS, Job

END_S = DAYS * DAY_S
CPU_NODES = tuple(f"cn{n:02}" for n in range(1, 49))
GPU_NODES = tuple(f"gpu{n}" for n in range(1, 5))
CPUS, GPUS = 64, 4
BAD_NODE = "cn07"
_BAD_NODE_CRASH_SHARE = 0.4  # of the jobs that run on it


@dataclass(frozen=True)
class Outage:
    """A node's time out of service, with Slurm's state and reason for it."""

    node: str
    start_s: int
    end_s: int
    state: str
    reason: str


@dataclass
class Attempt:
    """One run of a job, in Slurm's states. Times are seconds from the month's start."""

    job_id: int
    job: Job
    submit_s: int
    start_s: int | None = None
    end_s: int | None = None
    nodes: tuple[str, ...] = ()
    state: str = "PENDING"


def outages(rng: np.random.Generator) -> list[Outage]:
    """Return the month's outages.

    The bad node goes down about every other day, four others go down once, and a rack is serviced.
    """
    days = [(BAD_NODE, day + rng.random()) for day in range(2, DAYS - 1, 2)]
    others = rng.choice([n for n in CPU_NODES[:32] + GPU_NODES if n != BAD_NODE], 4, replace=False)
    days += [(str(node), rng.uniform(1, DAYS - 2)) for node in others]
    down = [
        Outage(
            node,
            int(day * DAY_S),
            int(day * DAY_S + rng.uniform(1_800, 21_600)),
            "DOWN*",
            "Not responding",
        )
        for node, day in days
    ]
    return down + [Outage(n, 19 * DAY_S, 21 * DAY_S, "DRAIN", "firmware") for n in CPU_NODES[40:]]


class FirstFitScheduler:
    """Starts every waiting job that fits on the first free nodes, with no reservations."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._free = {
            node: [CPUS, GPUS if node in GPU_NODES else 0] for node in CPU_NODES + GPU_NODES
        }
        self._closed: set[str] = set()
        self._events: list[tuple[int, int, Job | Attempt | Outage]] = []
        self._order, self._ids = count(), count(410_001)
        self._waiting: list[Attempt] = []
        self._running: list[Attempt] = []
        self._attempts: list[Attempt] = []

    def run(self, jobs: Sequence[Job], failures: Sequence[Outage]) -> list[Attempt]:
        """Return every attempt of the month. A job that loses a node is requeued."""
        for job in jobs:
            self._at(job.submit_s, job)
        for outage in failures:
            self._at(outage.start_s, outage)
            self._at(outage.end_s, outage)
        while self._events and self._events[0][0] < END_S:
            now, _, event = heapq.heappop(self._events)
            if isinstance(event, Job):
                self._submit(Attempt(next(self._ids), event, now))
            elif isinstance(event, Outage):
                self._switch(event, now)
            elif event.state == "RUNNING":
                self._finish(event, now)
            self._start_what_fits(now)
        return self._attempts

    def _at(self, time_s: int, event: Job | Attempt | Outage) -> None:
        heapq.heappush(self._events, (time_s, next(self._order), event))

    def _submit(self, attempt: Attempt) -> None:
        self._waiting.append(attempt)
        self._attempts.append(attempt)

    def _switch(self, outage: Outage, now: int) -> None:
        """Begin or end an outage. A failure ends the node's jobs, and a drain does not."""
        self._closed ^= {outage.node}
        if now == outage.start_s and outage.state.startswith("DOWN"):
            for attempt in [attempt for attempt in self._running if outage.node in attempt.nodes]:
                self._release(attempt, now, "NODE_FAIL")
                self._submit(Attempt(attempt.job_id, attempt.job, now))

    def _finish(self, attempt: Attempt, now: int) -> None:
        cut_short = now - (attempt.start_s or 0) < attempt.job.run_s
        self._release(attempt, now, "FAILED" if cut_short else attempt.job.state)
        if attempt.job.resubmits:
            self._at(now + 60, replace(attempt.job, resubmits=attempt.job.resubmits - 1))

    def _release(self, attempt: Attempt, now: int, state: str) -> None:
        attempt.end_s, attempt.state = now, state
        self._running = [other for other in self._running if other is not attempt]
        self._take(attempt, -1)

    def _take(self, attempt: Attempt, sign: int) -> None:
        """Take an attempt's CPUs and GPUs from its nodes, or with `sign` -1 return them."""
        for node in attempt.nodes:
            self._free[node][0] -= sign * attempt.job.cpus
            self._free[node][1] -= sign * attempt.job.gpus

    def _start_what_fits(self, now: int) -> None:
        too_large: set[tuple[int, int, int]] = set()
        for attempt in self._waiting:
            job = attempt.job
            if (job.nodes, job.cpus, job.gpus) in too_large:
                continue
            nodes = [
                node
                for node in (GPU_NODES if job.gpus else CPU_NODES)
                if self._free[node][0] >= job.cpus
                and self._free[node][1] >= job.gpus
                and node not in self._closed
            ]
            if len(nodes) < job.nodes:
                too_large.add((job.nodes, job.cpus, job.gpus))
                continue
            attempt.start_s, attempt.nodes, attempt.state = (
                now,
                tuple(nodes[: job.nodes]),
                "RUNNING",
            )
            self._take(attempt, 1)
            self._running.append(attempt)
            crashes = BAD_NODE in attempt.nodes and self._rng.random() < _BAD_NODE_CRASH_SHARE
            self._at(
                now + int(job.run_s * (self._rng.uniform(0.01, 0.6) if crashes else 1)), attempt
            )
        self._waiting = [attempt for attempt in self._waiting if attempt.start_s is None]
