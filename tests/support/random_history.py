"""Seeded random clusters, as plain data for the brute force and as files for the product."""

import random
from types import SimpleNamespace

from tests.support.brute_force import PRECEDENCE
from tests.support.helpers import at, csv

STATES = [
    "completed",
    "failed",
    "out_of_memory",
    "node_failure",
    "preempted",
    "timed_out",
    "cancelled",
    "unknown",
]


def random_history(seed):
    rng = random.Random(seed)
    nodes = [_node(f"n{n}", rng) for n in range(rng.randint(2, 6))]
    names = [node["name"] for node in nodes]
    jobs = [_job(names, rng) for _ in range(rng.randint(10, 40))]
    outages = []
    for _ in range(rng.randint(1, 12)):
        start = rng.choice([rng.randint(0, 400), rng.choice(jobs)["end"]])
        kind = rng.choice([*PRECEDENCE, "failure", "failure"])
        outages.append(
            {
                "node": rng.choice(names),
                "start": start,
                "end": start + rng.randint(0, 120),
                "kind": kind,
            }
        )
    loads = {"cpu_load": rng.choice([0, 0.6, 1]), "gpu_load": rng.choice([0.3, 1])}
    return SimpleNamespace(
        nodes=nodes,
        jobs=jobs,
        outages=outages,
        loads=loads,
        log=_log(jobs),
        cluster=_cluster(nodes, **loads),
        outage_log=csv(
            "node start end kind",
            *((o["node"], at(o["start"] / 60), at(o["end"] / 60), o["kind"]) for o in outages),
        ),
    )


def _node(name, rng):
    return {
        "name": name,
        "cpus": rng.choice([4, 8, 24]),
        "threads": rng.choice([1, 2]),
        "memory": rng.choice([16, 64]),
        "watts": sorted(rng.randint(50, 500) for _ in range(rng.choice([2, 3, 11]))),
        "gpus": rng.choice([0, 0, 4]),
        "gpu_watts": sorted(rng.randint(20, 400) for _ in range(rng.choice([2, 4]))),
        "off": rng.randint(0, 20),
        "boot": rng.randint(100, 300),
    }


def _job(names, rng):
    start, span = rng.randint(0, 300), rng.choice([0, 1, *range(5, 200, 13)])
    nodes = rng.sample(names, rng.choice([1, 1, 2]))
    return {
        "start": start,
        "end": start + span,
        "run": span * rng.choice([1, 1, 1, 0.25]),
        "nodes": nodes,
        "cpus": rng.randint(1, 5),
        "memory": rng.randint(1, 12),
        "gpus": rng.choice([0, 0, 1, 3]),
        "efficiency": rng.choice([None, 0.25, 0.75]),
        "state": rng.choice(STATES),
        "user": rng.choice("abc"),
    }


def _log(jobs):
    rows = (
        (
            at(j["start"] / 60),
            at(j["end"] / 60),
            j["run"] * 60,
            " ".join(j["nodes"]),
            j["cpus"],
            j["memory"],
            j["gpus"],
            "" if j["efficiency"] is None else j["efficiency"] * j["cpus"] * j["run"] * 60,
            j["state"],
            j["user"],
        )
        for j in jobs
    )
    return csv("start end run_s nodes cpus memory_gb gpus cpu_used_s state user", *rows)


def _cluster(nodes, cpu_load, gpu_load):
    entries = (
        f"[[nodes]]\nnames = '{n['name']}'\ncpus = {n['cpus']}\nthreads_per_core = {n['threads']}\n"
        f"memory_gb = {n['memory']}\nwatts = {n['watts']}\ngpus = {n['gpus']}\n"
        f"gpu_watts = {n['gpu_watts']}\noff_watts = {n['off']}\nboot_watts = {n['boot']}\n"
        for n in nodes
    )
    return f"assumed_cpu_load = {cpu_load}\nassumed_gpu_load = {gpu_load}\n" + "".join(entries)
