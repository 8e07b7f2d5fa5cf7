"""`wattback run --apply` on a real control plane with its controllers, and simulated kubelets."""

import json
import random
import subprocess
import sys
import threading
import time
import tomllib
from contextlib import ExitStack, contextmanager
from functools import partial

import pyarrow.parquet as pq
import pytest

import wattback
from tests.support import kubernetes_cluster as real
from tests.support.helpers import START, cli
from tests.support.kubernetes_cluster import wait_for
from tests.support.kubernetes_fake import running_fake
from tests.support.kubernetes_kubelets import BOOT_S, STOP_S, is_ready, running_kubelets
from tests.support.kubernetes_objects import container, ended, node, pod
from wattback.history import store
from wattback.readers.kubernetes import recorder

pytestmark = pytest.mark.real

NAMES = [f"n{n}" for n in range(8)]
MAX_OFF = 3  # with one more NotReady, 4 of 8 are still under 55%
NO_ZONE = {"node.kubernetes.io/exclude-disruption": ""}
TIMER = '[[policies]]\nkind = "idle_timer"\nafter_s = 3\nevery_s = 1\n'
KINDS = {"Job": "batch/v1", "Deployment": "apps/v1", "DaemonSet": "apps/v1"}


class Lab:
    """One test's use of the cluster."""

    def __init__(self, cluster, kubelets, folder):
        self.cluster, self.kubelets, self.folder = cluster, kubelets, folder
        # A boot may take three times this before it counts as failed, which a busy machine needs.
        self.hardware = folder / "cluster.toml"
        self.hardware.write_text(
            f'[[nodes]]\nnames = "n[0-7]"\ncpus = 4\nwatts = [100, 300]\n'
            f"boot_s = {5 * BOOT_S}\nstop_s = {STOP_S}\n"
        )
        self.policy = folder / "policy.toml"
        self.policy.write_text(TIMER)

    def command(self, *more):
        return [
            *(sys.executable, "-m", "wattback", "run", "--kubernetes", *self.kubelets.commands),
            *("--kubeconfig", self.cluster.account, "--cluster", self.hardware),
            *("--state", self.folder / "state", *more),
        ]

    @contextmanager
    def applying(self):
        """Run the loop, and end it with SIGKILL."""
        options = ("--apply", "--every", "1s", "--listen", f"127.0.0.1:{real.free_port()}")
        with (
            (self.folder / "loop.log").open("a") as log,
            subprocess.Popen(self.command(self.policy, *options), stdout=log, stderr=log) as loop,
        ):
            try:
                yield
                assert loop.poll() is None, (self.folder / "loop.log").read_text()
            finally:
                loop.kill()

    def release(self):
        done = subprocess.run(self.command("--release", "--json"), capture_output=True, check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)["left"]

    def apply(self, kind, name, cpus="3", image="app", run_s=None, **spec):
        """Its pods tolerate a silent node for a second, in place of five minutes."""
        silence = {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}
        main = {"name": "main", "image": image, "resources": {"requests": {"cpu": cpus}}}
        template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [main]}}
        if kind == "Job":
            template["metadata"]["annotations"] = {"run-s": str(run_s)}
            template["spec"]["restartPolicy"] = "Never"
        else:
            spec["selector"] = {"matchLabels": {"app": name}}
        if kind == "Deployment":
            briefly = {"effect": "NoExecute", "tolerationSeconds": 1}
            template["spec"]["tolerations"] = [silence | briefly]
        item = {"apiVersion": KINDS[kind], "kind": kind, "metadata": {"name": name}}
        self.create(item | {"spec": spec | {"template": template}})

    def create(self, item):
        file = self.folder / "item.json"
        file.write_text(json.dumps(item))
        self.cluster.kubectl("apply", "-f", file)

    def submit(self, name, pods, run_s):
        self.apply("Job", name, run_s=run_s, parallelism=pods, completions=pods, backoffLimit=0)

    def pods(self, app):
        return self.cluster.call("GET", f"pods?labelSelector=app={app}")["items"]

    def hosts(self, app):
        """Return the nodes on which this application's pods are running."""
        alive = (p for p in self.pods(app) if "deletionTimestamp" not in p["metadata"])
        return {p["spec"]["nodeName"] for p in alive if is_ready(p)}

    def succeeded(self, job):
        return sum(p["status"]["phase"] == "Succeeded" for p in self.pods(job))

    def nodes(self):
        return {n["metadata"]["name"]: n for n in self.cluster.call("GET", "nodes")["items"]}

    def asleep(self):
        """Return the nodes that the loop has seen go off."""
        return {
            name
            for name, item in self.nodes().items()
            if any(taint.get("value") == "off" for taint in item["spec"].get("taints", ()))
        }

    def is_as_found(self):
        """The node controller takes a moment to remove its own taints."""
        return not self.kubelets.off() and all(
            is_ready(item) and not item["spec"] and not item["metadata"].get("annotations")
            for item in self.nodes().values()
        )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if not real.can_start(real.KUBERNETES):
        pytest.skip("needs etcd and the Kubernetes servers: run `make test-real`")
    with real.running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def lab(cluster, tmp_path):
    with running_kubelets(cluster, tmp_path) as kubelets:
        yield Lab(cluster, kubelets, tmp_path)
    cluster.kubectl("delete", "jobs,deployments,replicasets,daemonsets", "--all")
    for item in cluster.call("GET", "pods")["items"]:
        cluster.call("PATCH", f"pods/{item['metadata']['name']}", {"metadata": {"finalizers": []}})
    cluster.clear()
    assert not kubelets.cut_short


def test_failover_a_rollout_and_a_repair_go_on_while_nodes_are_off(lab):
    cluster, kubelets = lab.cluster, lab.kubelets
    for name in NAMES:
        kubelets.add(name)
    with cluster.controllers(), lab.applying():
        lab.apply("DaemonSet", "agent", cpus="0")
        lab.apply("Deployment", "web", replicas=1)
        (failing,) = wait_for(lambda: lab.hosts("web"))
        wait_for(lambda: len(lab.asleep()) >= MAX_OFF and lab.asleep() == kubelets.off())
        assert len(kubelets.off()) == MAX_OFF

        # Without the nodes that are off, the controller would update none of the others.
        lab.apply("DaemonSet", "agent", cpus="0", image="newer")
        wait_for(
            lambda: (
                [p["spec"]["containers"][0]["image"] for p in lab.pods("agent")] == ["newer"] * 8
            )
        )
        wait_for(lambda: len(lab.asleep()) == MAX_OFF)

        # Under repair, they cannot be woken to make the zone healthier, nor for the pod.
        repaired = lab.asleep()
        cluster.kubectl("drain", "--ignore-daemonsets", *repaired)
        kubelets.crashed.add(failing)
        wait_for(lambda: lab.hosts("web") - {failing})
        lab.submit("wide", pods=4, run_s=3)  # one more than there is room for
        wait_for(lambda: lab.succeeded("wide") == 4)
        assert kubelets.off() == repaired
        assert all(lab.nodes()[name]["spec"]["unschedulable"] for name in repaired)

        # Once they are handed back, one is woken to make up for the node that failed.
        cluster.kubectl("uncordon", *repaired)
        wait_for(lambda: len(kubelets.off()) == MAX_OFF - 1)


def test_seeded_faults_do_no_harm(lab):
    cluster, kubelets, chance = lab.cluster, lab.kubelets, random.Random(1)
    kubelets.add(NAMES[0], labels={"wattback/exclude": ""})
    for name in NAMES[1:]:
        kubelets.add(name, labels=NO_ZONE)
    boots = iter([10**6, 4 * BOOT_S])  # the first hangs, and the second is slow
    kubelets.boot_s = lambda _: next(boots, BOOT_S)
    cordoned, jobs = set(), {}
    with ExitStack() as controllers:
        controllers.enter_context(cluster.controllers())
        with lab.applying():
            wait_for(lambda: len(lab.asleep()) == 7)
            cluster.api_server.close()
            cluster.start_api_server()
            lab.apply("Deployment", "web", replicas=2)  # only one fits the node that is on
            wait_for(lambda: len(kubelets.off()) < 7)
            lab.apply("Deployment", "web", replicas=0)
        for step in range(4):
            with lab.applying():
                jobs[f"job{step}"] = pods = chance.randint(2, 4)
                lab.submit(f"job{step}", pods, run_s=chance.randint(1, 4))
                name = chance.choice(NAMES[1:])
                cluster.kubectl("uncordon" if name in cordoned else "cordon", name)
                cordoned ^= {name}
                if step == 1:
                    controllers.close()
                    controllers.enter_context(cluster.controllers())
                time.sleep(chance.uniform(2, 8))
        with lab.applying():
            wait_for(lambda: all(lab.succeeded(job) == pods for job, pods in jobs.items()))
            wait_for(lambda: kubelets.off() - cordoned)
        assert cordoned == {n for n, item in lab.nodes().items() if "unschedulable" in item["spec"]}
        assert NAMES[0] not in kubelets.ever_off
        kubelets.end_hung_boots()
        cluster.kubectl("uncordon", *NAMES)
        assert lab.release() == {}
        wait_for(lab.is_as_found)


def record_working_days(folder, monkeypatch, days):
    """Return a History in which all nodes work from 9 to 17, and one through the night.

    A real API server dates each pod by its own clock, so these days come from the fake one.
    """
    clock_s = START.timestamp()

    def attempts():
        with store.locked(history, write=False):
            stored = store.read(history)
            return stored and pq.read_table(list(stored.files["attempts"])).num_rows

    history, stop = folder / "history", threading.Event()
    monkeypatch.setattr(recorder, "Recorder", partial(recorder.Recorder, clock=lambda: clock_s))
    with running_fake(folder) as (fake, kubeconfig):
        for name in NAMES:
            fake.put(node(name))
        options = {"kubeconfig": kubeconfig, "every": "1s", "stop": stop}
        recording = threading.Thread(target=wattback.record, args=(history,), kwargs=options)
        recording.start()
        try:
            wait_for(lambda: fake.lists == 2)
            clock_s += days * 86_400
            count = 0
            for hour in range(24 * days):
                for name in NAMES if 9 <= hour % 24 < 17 else NAMES[:1]:
                    run = container(ended(hour, hour + 0.95))
                    owner, count = f"Job/batch{count}", count + 1
                    item = pod(f"p{count}", name, run, owner=owner, cpus="3", phase="Succeeded")
                    item["metadata"]["creationTimestamp"] = run["state"]["terminated"]["startedAt"]
                    fake.put(item)
            wait_for(lambda: attempts() == count)
        finally:
            stop.set()
            recording.join()
    return history


def test_advice_from_a_recording_is_carried_out_and_every_pod_runs(lab, monkeypatch):
    history = record_working_days(lab.folder, monkeypatch, days=10)
    lab.policy.unlink()
    done = cli("advise", history, "--cluster", lab.hardware, "--policy-out", lab.policy, "--json")
    assert done.returncode == 0, done.stderr
    (action,) = json.loads(done.stdout)["actions"]
    # Of the 7 nodes that idle for 16 hours a day, only 3 may be off. Each then draws 90 W less.
    predicted = tomllib.loads(lab.policy.read_text())["predicted_kwh_a_day"]
    assert (action["kind"], predicted) == ("power", pytest.approx(MAX_OFF * 16 * 0.09, rel=0.05))

    for name in NAMES:
        lab.kubelets.add(name)
    with lab.cluster.controllers(), lab.applying():
        wait_for(lambda: len(lab.asleep()) == MAX_OFF, 300)
        lab.submit("morning", pods=len(NAMES), run_s="inf")
        wait_for(lambda: lab.hosts("morning") == set(NAMES))
        wait_for(lab.is_as_found)
    assert len(lab.kubelets.ever_off) == MAX_OFF
