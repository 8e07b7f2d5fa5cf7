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


@dataclass(frozen=True)
class Outage:
    node: str
    start_s: int
    end_s: int
    state: str
    reason: str


@dataclass
class Run:
    job_id: int
    job: Job
    submit_s: int
    start_s: int | None = None
    end_s: int | None = None
    nodes: tuple[str, ...] = ()
    state: str = "PENDING"


def outages(rng: np.random.Generator) -> list[Outage]:
    """The bad node goes down every other day or so; four others once; a rack is serviced."""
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


class Scheduler:
    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._free = {node: [CPUS, GPUS * (node in GPU_NODES)] for node in CPU_NODES + GPU_NODES}
        self._closed: set[str] = set()
        self._events: list[tuple[int, int, Job | Run | Outage]] = []
        self._order, self._ids = count(), count(410_001)
        self._waiting: list[Run] = []
        self._running: list[Run] = []
        self._runs: list[Run] = []

    def run(self, jobs: Sequence[Job], failures: Sequence[Outage]) -> list[Run]:
        for job in jobs:
            self._at(job.submit_s, job)
        for outage in failures:
            self._at(outage.start_s, outage)
            self._at(outage.end_s, outage)
        while self._events and self._events[0][0] < END_S:
            now, _, event = heapq.heappop(self._events)
            if isinstance(event, Job):
                self._submit(Run(next(self._ids), event, now))
            elif isinstance(event, Outage):
                self._switch(event, now)
            elif event.state == "RUNNING":
                self._finish(event, now)
            self._start_what_fits(now)
        return self._runs

    def _at(self, time_s: int, event: Job | Run | Outage) -> None:
        heapq.heappush(self._events, (time_s, next(self._order), event))

    def _submit(self, run: Run) -> None:
        self._waiting.append(run)
        self._runs.append(run)

    def _switch(self, outage: Outage, now: int) -> None:
        self._closed ^= {outage.node}
        if now == outage.start_s and outage.state.startswith("DOWN"):
            for run in [run for run in self._running if outage.node in run.nodes]:
                self._release(run, now, "NODE_FAIL")
                self._submit(Run(run.job_id, run.job, now))

    def _finish(self, run: Run, now: int) -> None:
        cut_short = now - (run.start_s or 0) < run.job.run_s
        self._release(run, now, "FAILED" if cut_short else run.job.state)
        if run.job.resubmits:
            self._at(now + 60, replace(run.job, resubmits=run.job.resubmits - 1))

    def _release(self, run: Run, now: int, state: str) -> None:
        run.end_s, run.state = now, state
        self._running = [other for other in self._running if other is not run]
        self._take(run, -1)

    def _take(self, run: Run, sign: int) -> None:
        for node in run.nodes:
            self._free[node][0] -= sign * run.job.cpus
            self._free[node][1] -= sign * run.job.gpus

    def _start_what_fits(self, now: int) -> None:
        too_large: set[tuple[int, int, int]] = set()
        for run in self._waiting:
            job = run.job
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
            run.start_s, run.nodes, run.state = now, tuple(nodes[: job.nodes]), "RUNNING"
            self._take(run, 1)
            self._running.append(run)
            crashes = BAD_NODE in run.nodes and self._rng.random() < 0.4
            self._at(now + int(job.run_s * (self._rng.uniform(0.01, 0.6) if crashes else 1)), run)
        self._waiting = [run for run in self._waiting if run.start_s is None]
