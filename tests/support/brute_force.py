"""The ledger's rule, minute by minute, written apart from the product's SQL."""

from collections import Counter

import numpy as np

PRECEDENCE = ["off", "starting", "stopping", "failure", "maintenance", "reserved"]


def curve(points, load):
    return float(np.interp(min(1, load), np.linspace(0, 1, len(points)), points))


def line_of(job, outages):
    struck = any(
        o["kind"] == "failure"
        and o["node"] in job["nodes"]
        and o["start"] <= job["end"] <= o["end"]
        for o in outages
    )
    movable = job["state"] in ("failed", "cancelled", "preempted")
    return "node_failure" if struck and movable else job["state"]


def part(job, node, nodes, amount):
    """The job's amount on this node, in proportion to its nodes' sizes."""
    total = sum(other[amount] for other in nodes if other["name"] in job["nodes"])
    return job[amount] * node[amount] / total if total else 0


def watts(node, nodes, jobs, outages, minute, cpu_load, gpu_load):
    """Yield (line, user, watts) for one node in one minute."""
    idle, gpu_idle = node["watts"][0], node["gpu_watts"][0]
    here = []
    for job in jobs:
        if node["name"] in job["nodes"] and job["start"] <= minute < job["end"]:
            awake = job["run"] / (job["end"] - job["start"])
            cpus, memory, gpus = (part(job, node, nodes, k) for k in ("cpus", "memory", "gpus"))
            share = max(cpus / node["cpus"], memory / node["memory"], gpus / (node["gpus"] or 1))
            efficiency = (
                cpu_load
                if job["efficiency"] is None
                else min(1, job["efficiency"] * node["threads"])
            )
            here.append(
                (job, share * awake, cpus / node["cpus"] * efficiency * awake, gpus * awake)
            )
    if not here:
        kinds = [
            o["kind"]
            for o in outages
            if o["node"] == node["name"] and o["start"] <= minute < o["end"]
        ]
        kind = min(kinds, key=PRECEDENCE.index, default=None)
        whole = idle + node["gpus"] * gpu_idle
        yield {
            None: ("idle", None, whole),
            "off": ("off", None, node["off"]),
            "starting": ("transition", None, node["boot"]),
            "stopping": ("transition", None, node["boot"]),
            "failure": ("unavailable", None, whole),
            "maintenance": ("unavailable", None, whole),
            "reserved": ("reserved", None, whole),
        }[kind]
        return
    held, load, cards = (sum(item[i] for item in here) for i in (1, 2, 3))
    for job, a, u, g in here:
        server = idle * a / max(1, held) + (
            (curve(node["watts"], load) - idle) * u / load if load else 0
        )
        gpu = g * curve(node["gpu_watts"], gpu_load) / max(1, cards / (node["gpus"] or 1))
        yield line_of(job, outages), job["user"], server + gpu
    yield "stranded", None, idle * (1 - min(1, held)) + gpu_idle * max(0, node["gpus"] - cards)


def ledger(nodes, jobs, outages, minutes, cpu_load, gpu_load):
    """kWh by (minute, node, line, user)."""
    kwh = Counter()
    for minute in minutes:
        for node in nodes:
            for line, user, power in watts(node, nodes, jobs, outages, minute, cpu_load, gpu_load):
                kwh[minute, node["name"], line, user] += power / 60_000
    return kwh
