"""Times the scheduler extender, and audits a generated month of 100,000 pods.

python benchmarks/kubernetes.py [extender] [prometheus] [kubectl] [--scale 0.1]
"""

import argparse
import http.client
import json
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
from run import measure

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support import kubernetes_cluster as real
from tests.support import kubernetes_objects as objects
from tests.support import kubernetes_story as stories
from tests.support.kubernetes_fake import running_fake

START_S, DAY_S = 1_772_409_600, 86_400
PODS_A_SECOND, SECONDS, CYCLE_S = 50, 95, 30


def serve(kubeconfig: Path, folder: Path, pipe) -> None:
    """The extender beside the live loop, as in `wattback run`."""
    from wattback.levers.node_order.policy import NodeOrder
    from wattback.live.kubernetes import connect
    from wattback.live.loop import Loop, Setup

    with (
        closing(connect(kubeconfig=kubeconfig, extender="0", apply=True)) as adapter,
        Loop(adapter, Setup([NodeOrder()]), folder / "state", apply=True) as loop,
    ):
        loop.cycle()
        pipe.send(adapter.extender.server_address)
        cycles = []
        while not pipe.poll(CYCLE_S):
            began = time.thread_time()
            loop.cycle()
            cycles.append(time.thread_time() - began)
        pipe.send((np.mean(cycles), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6))


def extender(folder: Path, scale: float) -> None:
    draw = random.Random(0)
    names = [f"ip-10-0-{n // 250}-{n % 250}.eu.compute.internal" for n in range(int(5000 * scale))]

    def pod(number: int, node: str | None) -> dict:
        owner = draw.choice([f"Job/task{number % 200}", f"ReplicaSet/web{number % 300}-5d9c7b8f64"])
        return objects.pod(f"pod{number}", node, owner=owner, cpus=draw.choice(["250m", "1", "2"]))

    with running_fake(folder) as (api, kubeconfig):
        for name in names:
            api.put(objects.node(name, cpus=64))
        count = 20 * len(names)
        for number in range(count):
            api.put(pod(number, draw.choice(names)))
        ours, theirs = multiprocessing.Pipe()
        spawning = multiprocessing.get_context("spawn")
        child = spawning.Process(target=serve, args=(kubeconfig, folder, theirs), daemon=True)
        child.start()
        theirs.close()
        times, candidates = [], json.dumps(names)
        with closing(http.client.HTTPConnection(*ours.recv())) as connection:
            for number in range(count, count + PODS_A_SECOND * SECONDS):
                body = (
                    f'{{"Pod":{json.dumps(pod(number, None))},"NodeNames":{candidates}}}'.encode()
                )
                began = time.perf_counter()
                connection.request("POST", "/prioritize", body)
                answer = connection.getresponse().read()
                times.append(time.perf_counter() - began)
                if b'"Score":10' not in answer:
                    raise SystemExit(f"The extender gave no scores: {answer[:200]}")
                # Every node is offered each time, so the best would soon hold more than any can.
                api.put(pod(number, draw.choice(names)))
                api.put(pod(number - count, None), "DELETED")
                time.sleep(max(0, began + 1 / PODS_A_SECOND - time.perf_counter()))
        ours.send("stop")
        cycle_s, memory_gb = ours.recv()
        child.join()
    median, most, worst = np.quantile(times, [0.5, 0.99, 1]) * 1e3
    print(
        f"extender: {len(names):,} nodes, {count:,} pods, {len(times):,} requests: median "
        f"{median:.1f} ms, 99th percentile {most:.1f} ms, worst {worst:.0f} ms; a cycle takes "
        f"{cycle_s:.2f} CPU s; {memory_gb:.2f} GB; load average {os.getloadavg()[0]:.1f}"
    )


def month(scale: float) -> stories.Story:
    return stories.generate(START_S, max(1, round(30 * scale)), 16, round(121_000 * scale))


def audit(label: str, *arguments: object) -> dict:
    cost = measure("-m", "wattback", "audit", *arguments, "--json")
    result = json.loads(cost.output)
    print(
        f"{label}: {result['coverage']['attempts']:,} attempts, {cost.cpu_s:.0f} CPU s, "
        f"{cost.wall_s:.0f} s, {cost.memory_gb:.2f} GB"
    )
    return result


def prometheus(folder: Path, scale: float) -> None:
    story = month(scale)
    stories.write_tables(story, folder)
    for day in range(story.since, story.until, DAY_S):
        real.backfill(folder, stories.Scraper(day, day + DAY_S).story(story))
    common = ("--cluster", folder / "cluster.toml", "--since", story.since, "--until", story.until)
    with real.running_prometheus(folder) as url:
        told = audit(f"prometheus, {len(story.pods):,} pods", "--prometheus", url, *common)
    plain = audit("plain tables", folder / "jobs.csv", "--outages", folder / "outages.csv", *common)
    print(f"  {'total':14} {told['total_kwh'] / plain['total_kwh'] - 1:+.2%}")
    for name, line in plain["lines"].items():
        if line["kwh"]:
            other = told["lines"][name]
            print(
                f"  {name:14} {other['kwh'] / line['kwh'] - 1:+.2%} of {line['kwh']:8.1f} kWh; "
                f"{other['attempts']:,} attempts of {line['attempts']:,}"
            )


def kubectl(folder: Path, scale: float) -> None:
    story = month(scale)
    with (folder / "pods.json").open("w") as file:
        nodes = (json.dumps(objects.node(name, cpus=16)) for name in story.nodes)
        file.write(f'{{"apiVersion": "v1", "items": [{",".join(nodes)}')
        for pod in story.pods:
            run = pod.runs[-1]
            hours = ((edge - START_S) / 3600 for edge in (run.start, run.end))
            state = objects.container(objects.ended(*hours, run.reason or "Completed"))
            item = objects.pod(pod.name, pod.node, state, owner=pod.owner, cpus=str(pod.cpus))
            file.write(f",{json.dumps(item, indent=4)}")
        file.write("]}")
    audit(f"kubectl, {len(story.pods):,} pods", folder / "pods.json")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (extender, prometheus, kubectl)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--scale", type=float, default=1.0)
    given = parser.parse_args()
    for name in given.cases or cases:
        with tempfile.TemporaryDirectory() as scratch:
            cases[name](Path(scratch), given.scale)
