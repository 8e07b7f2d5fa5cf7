"""What packing could save on Mason, worked out from its records alone, beside wattback's replay.

    python benchmarks/packing.py

In the calculation, jobs keep their logged starts. A node is on until it has been idle for 8 hours,
and boots are free.
"""

import gzip
import heapq
import re
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path

import numpy as np
from public import LOGS

from wattback.commands import inputs
from wattback.levers.packing import Packing
from wattback.levers.power.timer import IdleTimer, SchedulerTimer
from wattback.simulation.periods import split
from wattback.simulation.run import prepare
from wattback.simulation.scenario import Scenario
from wattback.simulation.scoring import Scorer

FOLDER = Path(__file__).resolve().parents[2] / "shared/data/jobs/pbs-iu-mason/accounting"
NODES, CPUS, MEMORY_GB, TIMER_S, STEP_S = 18, 32, 504, 8 * 3600, 60
SAVED_KW = 0.29  # from 300 W idle to 10 W off
# The period that `advise` scores.
SINCE_S, UNTIL_S = (
    datetime.fromisoformat(time).timestamp()
    for time in ("2017-11-25T09:01:17+00:00", "2018-01-01T04:21:03+00:00")
)
TIMES_S = np.arange(SINCE_S - TIMER_S, UNTIL_S, STEP_S)


def jobs():
    """Yield each job's start, end, CPUs by node, and virtual memory for each CPU."""
    for path in sorted(FOLDER.iterdir()):
        for line in gzip.decompress(path.read_bytes()).decode().splitlines():
            fields = dict(re.findall(r"([\w.]+)=(\S+)", line))
            if line[20] != "E" or "exec_host" not in fields:
                continue
            cpus = Counter()
            for node, slots in re.findall(r"c(\d+)/([\d,-]+)", fields["exec_host"]):
                for ends in (each.split("-") for each in slots.split(",")):
                    cpus[int(node) - 1] += int(ends[-1]) - int(ends[0]) + 1
            amount, unit = re.match(r"(\d+)([kmgt]?)", fields["Resource_List.vmem"]).groups()
            gb = int(amount) * 1024.0 ** (" kmgt".index(unit or " ") - 3)
            yield int(fields["start"]), int(fields["end"]), cpus, gb / cpus.total()


def best_fit(logged, memory_gb):
    """Yield the jobs, each part on the fullest node with room, or else on the emptiest."""
    held, ends = np.zeros((NODES, 2)), []
    for start, end, cpus, gb in sorted(logged, key=lambda job: job[:2]):
        while ends and ends[0][0] <= start:
            _, node, *need = heapq.heappop(ends)
            held[node] -= need
        placed = {}
        for count in sorted(cpus.values(), reverse=True):
            after = (
                ((held + np.array([count, count * gb])) / (CPUS, memory_gb)).max(axis=1).round(9)
            )
            rank = np.where(after <= 1, -after, after)
            rank[list(placed)] = np.inf
            placed[node := int(rank.argmin())] = count
            held[node] += count, count * gb
            heapq.heappush(ends, (end, node, count, count * gb))
        yield start, end, placed, gb


def held_by_node(placed):
    """Return the CPUs and the memory that are held on each node at each time."""
    steps = np.zeros((2, NODES, len(TIMES_S) + 1))
    for start, end, cpus, gb in placed:
        first, stop = np.searchsorted(TIMES_S, (start, end))
        for node, count in cpus.items():
            steps[:, node, first] += count, count * gb
            steps[:, node, stop] -= count, count * gb
    return steps.cumsum(axis=2)[:, :, :-1]


def hours_on(is_busy):
    """Return the node-hours that are on under the timer."""
    last_s = np.maximum.accumulate(np.where(is_busy, TIMES_S, -np.inf), axis=1)
    return ((TIMES_S - last_s <= TIMER_S) & (TIMES_S >= SINCE_S)).sum() * STEP_S / 3600


def replayed():
    """Yield what wattback's packing adds to the same timer, on each part of the log."""
    with tempfile.TemporaryDirectory() as folder:
        cluster = Path(folder, "cluster.toml")
        cluster.write_text(f"[[nodes]]\n{LOGS['mason'][2]}\n")
        with inputs.opened((FOLDER,), {"cluster": cluster}) as (history, settings):
            workload = prepare(history, settings)
            for part, span in zip(("earlier", "scored"), split(workload), strict=True):
                timer = Scenario(policies=(SchedulerTimer(IdleTimer(TIMER_S)),)).advised_for(span)
                scorer = Scorer(workload, timer, span, audited=False)
                change = scorer.change(timer.plus(Packing()))
                yield (
                    f"replay of the {part} part: {change.saved_kwh:,.0f} kWh saved of "
                    f"{scorer.baseline.totals.total_kwh:,.0f}, {change.doubtful_kwh:,.0f} of them "
                    f"doubtful; {change.added_wait_s:.0f} s of added wait"
                )


if __name__ == "__main__":
    logged = list(jobs())
    cpus, gb = held_by_node(logged)
    as_logged = hours_on(cpus > 0)
    print(f"as logged: {as_logged:,.0f} node-hours on; at most {gb.max():,.0f} GB on a node")
    for name, memory_gb in (("CPUs", np.inf), ("CPUs and memory", MEMORY_GB)):
        needed = np.maximum(cpus.sum(axis=0) / CPUS, gb.sum(axis=0) / memory_gb)
        packed_cpus, packed_gb = held_by_node(best_fit(logged, memory_gb))
        bound = np.arange(NODES)[:, None] < needed.round(6)
        for how, is_busy in (("best fit", packed_cpus > 0), ("free migration", bound)):
            hours = hours_on(is_busy)
            saved_kwh = (as_logged - hours) * SAVED_KW
            print(f"{how} by {name}: {hours:,.0f} node-hours on, {saved_kwh:,.0f} kWh saved")
        print(f"  best fit puts up to {packed_gb.max():,.0f} GB on a node")
    print(*replayed(), sep="\n")
