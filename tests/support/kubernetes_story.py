"""A generated cluster's past, told in two ways: as plain tables, and as exporters' samples."""

import csv
import math
import random
from dataclasses import dataclass, field
from itertools import pairwise

GIB = 2**30
GRACE_S = 30


@dataclass
class Run:
    start: int
    end: int
    line: str  # where its energy belongs
    reason: str | None  # None if no scrape could see how it ended
    cpus_used: float


@dataclass
class Pod:
    name: str
    namespace: str
    owner: str  # as in Job/train
    node: str
    cpus: float
    memory_gb: float
    created: int
    gone: int  # when the API server forgot it
    runs: list[Run]
    reason: str | None = None
    deleted: int | None = None
    frozen_until: int | None = None  # on a lost node, it is shown as running until this

    @property
    def service(self):
        return not self.owner.startswith("Job/")


@dataclass
class Story:
    since: int
    until: int
    nodes: list[str]
    pods: list[Pod] = field(default_factory=list)
    outages: list[tuple[str, int, int, str]] = field(default_factory=list)


def generate(since, days, nodes, pods, seed=0):
    """Nodes of 16 CPUs, each with four places for pods, one failure and one cordon."""
    draw = random.Random(seed)
    story = Story(since, since + round(days * 86_400), [f"n{n}" for n in range(1, nodes + 1)])
    span = story.until - since
    turn_s = span * nodes * 4 / pods
    for node in story.nodes:
        down, held = (
            since + round(span * draw.uniform(*part)) for part in ((0.2, 0.4), (0.6, 0.8))
        )
        up, freed = down + span // 12, held + span // 12
        story.outages += [(node, down, up, "failure"), (node, held, freed, "maintenance")]
        agent = [Run(since - 9000, story.until + 9000, "daemon", None, 0.0)]
        story.pods.append(
            Pod(f"agent-{node}", "system", "DaemonSet/agent", node, 0.1, 0.1, 0, 2**40, agent)
        )
        for first, last, fate in (
            (since - round(turn_s / 2), down, "lost"),
            (up + 60, held, "drained"),
            (freed + 60, story.until + 600, "running"),
        ):
            for _ in range(4):
                turns = max(1, round((last - first) / turn_s))
                edges = sorted(
                    first + (n + draw.uniform(-0.3, 0.3)) * (last - first) / turns
                    for n in range(1, turns)
                )
                for start, end in pairwise(map(round, (first, *edges, last))):
                    number = len(story.pods)
                    story.pods.append(
                        _pod(draw, number, node, start, end, fate if end == last else None)
                    )
    return story


def _pod(draw, number, node, start, end, fate):
    service, cpus = draw.random() < 0.4, draw.choice([0.5, 1, 2, 4])
    owner = f"ReplicaSet/web{number % 9}-5d9c7b8f64" if service else f"Job/task{number}"
    namespace, created = f"team{number % 5}", start
    start += draw.randrange(1, 20)
    if not fate:
        end = start + round((end - start) * draw.uniform(0.5, 0.95))
        fate = draw.choices(
            ["done", "error", "oom", "evicted", "preempted", "loop"], [5, 1, 1, 1, 1, 1]
        )[0]
    pod = Pod(
        f"pod{number}", namespace, owner, node, cpus, draw.choice([1, 4]), created, end + 400, []
    )

    def ran(first, last, line, reason):
        pod.runs.append(Run(first, last, line, reason, round(cpus * draw.uniform(0.1, 1.0), 2)))

    if fate == "loop" or (service and fate in {"error", "oom"}):
        crashes = draw.randrange(3, 6) if fate == "loop" else 1
        share = (end - start) // (crashes + 1)
        for n in range(crashes):
            pause = min(share // 2, 10 * 2**n) if n else 1
            ending = ("out_of_memory", "OOMKilled") if fate == "oom" else ("failed", "Error")
            ran(start, start + share - pause, *ending)
            start += share
        fate = "done"
    if fate == "lost":
        ran(start, end, "node_failure", None)
        pod.deleted, pod.frozen_until, pod.gone = end + 340, end + 900, end + 900
    elif fate == "running":
        ran(start, end, "running", None)
    elif fate in {"preempted", "drained"}:
        ran(start, end, "preempted", None)
        pod.deleted, pod.gone = end - GRACE_S - 40, end
        pod.reason = "PreemptionByScheduler" if fate == "preempted" else "EvictionByEvictionAPI"
    elif fate == "evicted":
        ran(start, end, "preempted", "Error")
        pod.reason = "Evicted"
    elif service:
        ran(start, end, "completed", None)
        pod.deleted, pod.gone = end - 5, end
    else:
        reasons = {"done": "Completed", "error": "Error", "oom": "OOMKilled"}
        lines = {"done": "completed", "error": "failed", "oom": "out_of_memory"}
        ran(start, end, lines[fate], reasons[fate])
    return pod


def write_tables(story, folder):
    """jobs.csv and outages.csv. A service's work is useful up to the last hour of a run."""
    with (folder / "jobs.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(
            "job account start end nodes cpus memory_gb state cpu_used_s saved_s".split()
        )
        for pod in story.pods:
            for run in pod.runs:
                if run.line == "daemon" or run.end <= story.since or run.start >= story.until:
                    continue
                end = min(run.end, story.until)
                line = run.line if end == run.end else "running"
                saved_s = max(0, end - run.start - 3600) if pod.service else 0
                place = (pod.name, pod.namespace, run.start, end, pod.node, pod.cpus, pod.memory_gb)
                table.writerow((*place, line, run.cpus_used * (end - run.start), saved_s))
    with (folder / "outages.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("node", "start", "end", "kind"), *story.outages])
    nodes = f'names = "n[1-{len(story.nodes)}]"\ncpus = 16\nmemory_gb = 64\nwatts = [100, 400]\n'
    (folder / "cluster.toml").write_text(f"[[nodes]]\n{nodes}")


class Scraper:
    """Writes OpenMetrics lines for the scrapes from `since` up to `until`, outside `gaps`."""

    def __init__(self, since, until, every_s=60, gaps=(), offset_s=17):
        self.since, self.until, self.gaps = since, until, gaps
        self.every_s, self.offset_s = every_s, offset_s

    def series(self, name, labels, start, end, value):
        """`value` may be a function of the time."""
        first = math.ceil((max(start, self.since) - self.offset_s) / self.every_s)
        times = range(first * self.every_s + self.offset_s, min(end, self.until), self.every_s)
        for a, b in self.gaps:
            times = [t for t in times if not a <= t < b]
        head = name + "{" + ",".join(f'{key}="{text}"' for key, text in labels.items()) + "}"
        if callable(value):
            return "".join(f"{head} {value(t)} {t}\n" for t in times)
        return "".join(f"{head} {value} {t}\n" for t in times)

    def story(self, story):
        for node in story.nodes:
            yield from self.node(node, [o[1:] for o in story.outages if o[0] == node])
        for pod in story.pods:
            if pod.created < self.until and pod.gone > self.since:
                yield from self.pod(pod)

    def node(self, name, outages=(), life=(0, 2**40), **more):
        def during(kind):
            return lambda t: int(any(a <= t < b and k == kind for a, b, k in outages))

        labels, down = {"node": name}, during("failure")
        yield self.series("kube_node_info", labels, *life, 1)
        for resource, amount in {"cpu": 16, "memory": 64 * GIB, **more}.items():
            sized = labels | {"resource": resource}
            yield self.series("kube_node_status_capacity", sized, *life, amount)
        yield self.series("kube_node_spec_unschedulable", labels, *life, during("maintenance"))
        ready = labels | {"condition": "Ready", "status": "true"}
        yield self.series("kube_node_status_condition", ready, *life, lambda t: 1 - down(t))

    def pod(self, pod):
        who = {"namespace": pod.namespace, "pod": pod.name, "uid": f"uid-{pod.name}"}
        kind, owner = pod.owner.split("/")
        life, last = (pod.created, pod.gone), pod.runs[-1]
        info = who | {"node": pod.node, "created_by_kind": kind, "created_by_name": owner}
        yield self.series("kube_pod_info", info, *life, 1)
        yield self.series("kube_pod_created", who, *life, pod.created)
        if pod.deleted:
            stamp = pod.deleted + GRACE_S
            yield self.series("kube_pod_deletion_timestamp", who, pod.deleted, pod.gone, stamp)
        if pod.reason:
            name = "kube_pod_status" + ("_disruption_reason" if pod.deleted else "_reason")
            why = who | {"reason": pod.reason}
            yield self.series(name, why, pod.deleted or last.end, pod.gone, 1)
        if last.reason:
            yield self.series("kube_pod_completion_time", who, last.end, pod.gone, last.end)
        yield from self._container(pod, who | {"container": "main"})

    def _container(self, pod, who):
        def series(name, *span, **more):
            return self.series(f"kube_pod_container_{name}", who | more, *span)

        for resource, amount in (("cpu", pod.cpus), ("memory", pod.memory_gb * GIB)):
            yield series("resource_requests", pod.created, pod.gone, amount, resource=resource)
        yield series("status_restarts_total", pod.created, pod.runs[0].start, 0)
        for number, (run, after) in enumerate(zip(pod.runs, [*pod.runs[1:], None], strict=True)):
            yield series("state_started", run.start, run.end if after else pod.gone, run.start)
            yield series(
                "status_restarts_total", run.start, after.start if after else pod.gone, number
            )
            if after:
                shown = (run.end, pod.gone if after is pod.runs[-1] else after.end)
                yield series("status_last_terminated_reason", *shown, 1, reason=run.reason)
                yield series("status_last_terminated_timestamp", *shown, run.end)
                yield series(
                    "status_waiting_reason", run.end, after.start, 1, reason="CrashLoopBackOff"
                )
            elif run.reason:
                yield series("status_terminated_reason", run.end, pod.gone, 1, reason=run.reason)
            # With its `id` dropped, a container's counter starts again at each restart.
            cgroup = {key: who[key] for key in ("namespace", "pod", "container")}
            yield self.series(
                "container_cpu_usage_seconds_total",
                cgroup,
                run.start,
                run.end,
                lambda t, run=run: round((t - run.start) * run.cpus_used, 2),
            )
