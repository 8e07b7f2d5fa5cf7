"""Measures the replay kernel on generated clusters, beside a SimPy model of the same case.

python benchmarks/replay.py [--scale 0.1]
"""

import argparse
import json
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from run import measure

NODES, CPUS, BOOT_S, STOP_S, TIMER_S, REPAIR_S = 10_000, 8, 300, 60, 600, 7_200
START_S, MEAN_RUN_S, MTBF_S = 1_788_220_800, 3_600, 30 * 86_400


def case(tasks, at_once=False):
    """Tasks of 1 to 8 CPUs that fill 70% of the cluster, with a daily rhythm; or all at once."""
    rng = np.random.default_rng(1)
    cpus = rng.choice([1, 2, 4, 8], tasks)
    even = rng.exponential(cpus.mean() * MEAN_RUN_S / (0.7 * NODES * CPUS), tasks).cumsum()
    submit = (even + 4_000 * np.sin(even * 2 * np.pi / 86_400)).round() * (not at_once)
    run = rng.exponential(MEAN_RUN_S, tasks).round() + 1
    failures = rng.poisson(NODES * even[-1] / MTBF_S)
    return submit, run, cpus, rng.integers(NODES, size=failures), even[-1] * rng.random(failures)


def write(folder, tasks, at_once):
    submit, run, cpus, node, down = case(tasks, at_once)
    jobs = {"submit": START_S + submit, "wait_s": 0 * run, "run_s": run, "cpus": cpus}
    jobs |= {"limit_s": 2 * run, "state": pa.repeat("completed", tasks)}
    pq.write_table(pa.table(jobs), folder / "jobs.parquet")
    down = START_S + down.round()
    outages = {"node": [f"n{n}" for n in node], "start": down, "end": down + REPAIR_S}
    pq.write_table(pa.table(outages), folder / "outages.parquet")
    cluster = f'[[nodes]]\nnames = "n[0-{NODES - 1}]"\ncpus = {CPUS}\nwatts = [100, 300]\n'
    (folder / "cluster.toml").write_text(cluster)


def kernel(folder):
    from wattback.commands import inputs
    from wattback.levers.power.timer import IdleTimer, SchedulerTimer
    from wattback.simulation.run import prepare, simulate
    from wattback.simulation.scenario import Scenario

    given = {"cluster": folder / "cluster.toml", "outages": folder / "outages.parquet"}
    with inputs.opened((folder / "jobs.parquet",), given) as (history, settings):
        workload = prepare(history, settings)
        began = time.process_time()
        trace = simulate(
            workload, Scenario(reschedule=True, policies=(SchedulerTimer(IdleTimer(TIMER_S)),))
        )
    return {"cpu_s": time.process_time() - began, "runs": len(trace.runs)}


def simpy_model(tasks):
    """First come, first served, with nodes indexed by free CPUs so that no search is a scan."""
    import simpy

    submit, run, cpus, failing, down = (column.tolist() for column in case(tasks))
    env, queue, runs = simpy.Environment(), deque(), [0]
    by_free, off = [{} for _ in range(CPUS + 1)], {}
    free, jobs, ready, version = (
        [CPUS] * NODES,
        [{} for _ in range(NODES)],
        [0] * NODES,
        [0] * NODES,
    )
    by_free[CPUS].update(dict.fromkeys(range(NODES)))

    def set_free(node, count):
        by_free[free[node]].pop(node, None)
        free[node], version[node] = count, version[node] + 1
        by_free[count][node] = None
        if count == CPUS:
            env.process(timer(node, version[node]))

    def timer(node, seen):
        yield env.timeout(TIMER_S)
        if version[node] == seen and by_free[CPUS].pop(node, 0) is None:
            yield env.timeout(STOP_S)
            off[node] = None

    def dispatch():
        while queue:
            need = cpus[queue[0]]
            node = next((next(iter(nodes)) for nodes in by_free[need:] if nodes), None)
            if node is None:
                if not off:
                    return
                node = off.popitem()[0]
                ready[node] = env.now + BOOT_S
            set_free(node, free[node] - need)
            job = queue.popleft()
            jobs[node][job] = env.process(work(job, node))

    def work(job, node):
        runs[0] += 1
        try:
            yield env.timeout(max(0, ready[node] - env.now) + run[job])
        except simpy.Interrupt:
            queue.appendleft(job)
        else:
            del jobs[node][job]
            set_free(node, free[node] + cpus[job])
        dispatch()

    def arrivals():
        for job, at in enumerate(submit):
            yield env.timeout(max(0, at - env.now))
            queue.append(job)
            dispatch()

    def failure(node, at):
        yield env.timeout(at)
        by_free[free[node]].pop(node, None)
        off.pop(node, None)
        while jobs[node]:
            jobs[node].popitem()[1].interrupt()
        yield env.timeout(REPAIR_S)
        if not jobs[node]:
            set_free(node, CPUS)
        dispatch()

    began = time.process_time()
    env.process(arrivals())
    for node, at in zip(failing, down, strict=True):
        env.process(failure(node, at))
    env.run()
    return {"cpu_s": time.process_time() - began, "runs": runs[0]}


def part(*arguments):
    cost = measure(__file__, "--part", *arguments)
    return json.loads(cost.output) | {"gb": cost.memory_gb, "all_s": cost.cpu_s}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    tasks = round(1_000_000 * parser.parse_args().scale)
    with tempfile.TemporaryDirectory() as scratch:

        def ours(count, at_once=""):
            part("write", scratch, count, at_once)
            return part("kernel", scratch)

        ours(1_000)  # compiles, if need be
        start, small, large = ours(1_000), ours(tasks // 10), ours(tasks)
        rival = part("simpy", tasks)
        short, long = ours(tasks // 20, "yes"), ours(tasks // 5, "yes")
    print(
        f"{tasks:,} tasks on {NODES:,} nodes: {tasks / large['cpu_s']:,.0f} a CPU second, "
        f"{rival['cpu_s'] / large['cpu_s']:.1f}× SimPy ({large['runs']:,} runs against "
        f"{rival['runs']:,}); {large['gb']:.2f} GB with reading\n"
        f"ten times the tasks: {large['cpu_s'] / small['cpu_s']:.1f}× the time\n"
        f"{tasks // 5:,} submitted at once: {long['cpu_s'] / short['cpu_s']:.1f}× a fourth\n"
        f"warm start, to the end of 1,000 tasks: {start['all_s']:.1f} CPU s"
    )


if __name__ == "__main__":
    if sys.argv[1:2] != ["--part"]:
        main()
    elif sys.argv[2] == "write":
        write(Path(sys.argv[3]), int(sys.argv[4]), bool(sys.argv[5]))
        print("{}")
    else:
        own = sys.argv[2] == "kernel"
        print(json.dumps(kernel(Path(sys.argv[3])) if own else simpy_model(int(sys.argv[3]))))
