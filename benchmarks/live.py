"""CPU time, memory and queries of one live cycle, on generated answers from Slurm.

`scontrol` and `squeue` are stood in for, so their own time and slurmctld's are not counted.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from wattback.levers.node_order.policy import NodeOrder
from wattback.levers.policy_file import PolicyFile, dumps
from wattback.levers.power.controller import Controller
from wattback.levers.power.spares import OUTPUTS
from wattback.levers.power.timer import IdleTimer
from wattback.levers.quarantine.policy import Quarantine
from wattback.live.loop import Loop, Setup
from wattback.live.slurm.adapter import Slurm
from wattback.policy.plan import Plan
from wattback.policy.protocol import Policy
from wattback.policy.view import View

CONFIG = f"""ClusterName = bench
SLURM_VERSION = 22.05.8
SlurmUser = slurm({os.geteuid()})
SuspendProgram = a
ResumeProgram = b
SuspendTime = 31536000 sec
"""
REPORTING = """import atexit, re, sys, time
from wattback.cli.app import main
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
atexit.register(lambda: print(f"{time.process_time():.2f} CPU s, {peak()} MB", file=sys.stderr))
main()"""
NODE = (
    "NodeName={name} Arch=x86_64 CoresPerSocket=32  CPUAlloc={cpus} CPUEfctv=64 CPUTot=64 "
    "CPULoad=3.43 AvailableFeatures=ib,avx512 ActiveFeatures=ib,avx512 Gres=(null) NodeAddr={name} "
    "NodeHostName={name} Version=22.05.8 OS=Linux 6.1.0-1-amd64 #1 SMP PREEMPT_DYNAMIC Mon Jan  1 "
    "00:00:00 UTC 2024  RealMemory=256000 AllocMem={memory} FreeMem=17994 Sockets=2 Boards=1 "
    "State={state} ThreadsPerCore=1 TmpDisk=0 Weight=10 Owner=N/A MCS_label=N/A Partitions=batch  "
    "BootTime=1700000000 SlurmdStartTime=1700000000 LastBusyTime={busy_s} "
    "CfgTRES=cpu=64,mem=250G,billing=64 AllocTRES=cpu={cpus},mem={memory}M CapWatts=n/a "
    "CurrentWatts=0 AveWatts=0 ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s\n"
)


class Generated:
    """Four nodes in five are busy. Of the jobs, 60% wait, 37% run and 3% have just ended."""

    def __init__(self, nodes: int, jobs: int) -> None:
        self.now_s = int(time.time())
        self.names, self.jobs = [f"cn{n:05}" for n in range(nodes)], jobs
        self.asked: Counter[str] = Counter()
        self.own_s, self.first_job = 0.0, 0

    def _node(self, n: int) -> str:
        cpus = 16 * (n % 5)
        state, name = "MIXED" if cpus else "IDLE", self.names[n]
        busy_s = self.now_s - 3600
        return NODE.format(name=name, cpus=cpus, memory=cpus * 999, state=state, busy_s=busy_s)

    def _job(self, n: int, end: str) -> str:
        first = n % (len(self.names) - 4)
        host, hosts = self.names[first], f"cn[{first:05}-{first + 3:05}]"
        state = "PENDING" if n % 100 < 60 else "RUNNING" if n % 100 < 97 else "COMPLETED"
        cells = (
            *(self.first_job + n, state, f"user{n % 500}", "batch", n),
            *(f"cpu={1 + n % 64},mem={1 + n % 97}G,node=1", f"{n % 48}:00:00"),
            *(self.now_s - 900, self.now_s - 600, self.now_s, host, hosts if n % 4 == 0 else host),
            *("Priority", self.first_job + n, 0, f"job-{n % 5000}"),
        )
        return end.join(map(str, cells)) + end + "\n"

    def answer(self, command: list[str], _: float) -> bytes:
        began_s = time.process_time()
        what = command[5] if "show" in command else command[1] if "update" in command else "squeue"
        self.asked["changes" if what == "update" else "queries"] += 1
        if what == "squeue":
            self.first_job += self.jobs
            end = command[-1].rpartition(":")[2]
            text = "".join(self._job(n, end) for n in range(self.jobs))
        elif what == "node":
            chosen = map(int, re.findall(r"\d+", command[6])) if command[6:] else None
            text = "".join(map(self._node, chosen or range(len(self.names))))
        else:
            text = CONFIG if what == "config" else ""
        self.own_s += time.process_time() - began_s
        return text.encode()


class Shuffle:
    """The worst case for weights: every node's changes in every cycle."""

    every_s = 60

    def decide(self, view: View) -> Plan:
        return Plan(order=np.random.default_rng(int(view.now_s)).random(len(view.power)))


def measure(nodes: int, jobs: int, apply: bool, power: Policy) -> None:
    cluster, seconds, most = Generated(nodes, jobs), [], Counter[str]()
    setup = Setup([power, Quarantine(every_s=60), Shuffle()])
    with (
        tempfile.TemporaryDirectory() as state,
        Loop(Slurm(cluster.answer), setup, Path(state), apply, clock=lambda: cluster.now_s) as loop,
    ):
        for _ in range(7):
            cluster.now_s, cluster.own_s, cluster.asked = cluster.now_s + 60, 0.0, Counter()
            began_s = time.process_time()
            if not loop.cycle() or loop.trouble:
                raise SystemExit(loop.trouble)
            seconds.append(time.process_time() - began_s - cluster.own_s)
            most |= cluster.asked
    print(
        f"{nodes:,} nodes, {jobs:,} jobs, {'apply' if apply else 'shadow'} with "
        f"{type(power).__name__}: "
        f"{np.median(seconds):.2f} CPU s a cycle (at most {max(seconds):.2f}), "
        f"{most['queries']} queries, {most['changes']} changes"
    )


def measure_process(nodes: int, jobs: int, power: Policy) -> None:
    """All of `wattback run --once --apply`, as cron starts it, with `cat` and `sed` for Slurm."""
    cluster = Generated(nodes, jobs)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for what in ("config", "partition", "reservation", "node"):
            (folder / what).write_bytes(cluster.answer([*"scontrol 1 2 3 show".split(), what], 0))
        (folder / "jobs").write_bytes(cluster.answer(["squeue", "Name:@"], 0))
        scripts = {
            "scontrol": f'[ $1 = update ] || head -n $([ "$6" ] && echo 60 || echo -0) {name}/$5',
            "squeue": f'sed "s/@/${{6##*:}}/g" {name}/jobs',
        }
        for program, script in scripts.items():
            (folder / program).write_text(f"#!/bin/sh\n{script}\n")
            (folder / program).chmod(0o755)
        policies = PolicyFile((power, Quarantine(), NodeOrder()))
        (folder / "policy.toml").write_text(dumps(policies))
        command = [sys.executable, "-c", REPORTING, "run", folder / "policy.toml", "--state", name]
        command += ["--once", "--apply", "--history", "off", "--json"]
        env = os.environ | {"PATH": f"{name}:{os.environ['PATH']}", "NUMBA_CACHE_DIR": f"{name}/c"}
        for run in ("compiling", "compiled"):
            done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
            print(
                f"{nodes:,} nodes, {jobs:,} jobs, --once with {type(power).__name__}, {run}: "
                f"{done.stderr.splitlines()[-1]}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--jobs", type=int, default=50_000)
    given = parser.parse_args()
    stump = Controller([0], [-1, 0, 0, 0], [0.0] * OUTPUTS, wait_j=1, budget_s=10, memory_jobs=100)
    for policy in (IdleTimer(600), stump):
        measure(100, 500, True, policy)
        for applying in (True, False):
            measure(given.nodes, given.jobs, applying, policy)
        measure_process(given.nodes, given.jobs, policy)
