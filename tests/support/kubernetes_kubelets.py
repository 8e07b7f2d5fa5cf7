"""Simulated kubelets for a real control plane: they renew leases, and run and delete pods.

A node is off for as long as a file has its name, so `touch` and `rm` are its power commands.
"""

import threading
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import httpx2

from tests.support.kubernetes_objects import container, ended, node, ready, running

BOOT_S, STOP_S = 2, 1
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
PODS = "/api/v1/namespaces/default/pods"


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def is_work(pod):
    owner = pod["metadata"]["ownerReferences"][0]
    return owner["kind"] != "DaemonSet" and pod["status"]["phase"] == "Running"


class Kubelets:
    """`cut_short` are the pods whose node lost power under them. `boot_s` gives a boot's length.

    A pod runs for the seconds in its annotation `run-s`, or else until it is deleted.
    """

    def __init__(self, cluster, folder):
        self._cluster, self._switches = cluster, folder / "off"
        self._switches.mkdir()
        self.commands = (
            *("--power-off", f"touch {self._switches}/{{node}}"),
            *("--power-on", f"rm -f {self._switches}/{{node}}"),
        )
        self.boot_s = lambda _: BOOT_S
        self.cut_short, self.ever_off, self.crashed = set(), set(), set()
        self._up_s, self._started = {}, {}

    def add(self, name, **more):
        self._cluster.create(node(name, since=now(), **more))
        self._up_s = self._up_s | {name: 0}

    def off(self):
        return {file.name for file in self._switches.iterdir()}

    def end_hung_boots(self):
        self._up_s = {name: up_s and 0 for name, up_s in self._up_s.items()}

    def beat(self):
        off, now_s = self.off(), time.monotonic()
        self.ever_off |= off
        for name, up_s in self._up_s.items():
            if name in off or up_s is None:
                self._up_s[name] = None if name in off else now_s + self.boot_s(name)
        up = {n for n, up_s in self._up_s.items() if up_s is not None and up_s <= now_s}
        up -= self.crashed
        for item in self._send("GET", "/api/v1/nodes").json()["items"]:
            if item["metadata"]["name"] in up:
                self._report(item)
        for pod in self._send("GET", PODS).json()["items"]:
            host, name = pod["spec"].get("nodeName"), pod["metadata"]["name"]
            if host in up:
                self._tend(pod)
            elif host in off & self.off() and is_work(pod):
                self.cut_short.add(name)

    def _send(self, method, path, body=None):
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        reply = self._cluster.http.request(method, path, json=body, headers=headers)
        return reply.raise_for_status() if method == "GET" else reply

    def _report(self, item):
        name = item["metadata"]["name"]
        lease = {"spec": {"renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}}
        if self._send("PATCH", f"{LEASES}/{name}", lease).status_code == 404:
            self._send("POST", LEASES, lease | {"metadata": {"name": name}})
        if not is_ready(item):
            self._send("PATCH", f"/api/v1/nodes/{name}/status", {"status": ready("True", now())})

    def _tend(self, pod):
        meta, path = pod["metadata"], f"{PODS}/{pod['metadata']['name']}"
        if "deletionTimestamp" in meta:
            only_this = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
            self._send("DELETE", path, only_this)
        elif pod["status"]["phase"] != "Succeeded":
            start_s, start = self._started.setdefault(meta["uid"], (time.monotonic(), now()))
            run_s = float(meta.get("annotations", {}).get("run-s", "inf"))
            done = time.monotonic() > start_s + run_s
            if done or not is_ready(pod):
                state = ended(start, now()) if done else running(start)
                condition = {"type": "Ready", "status": str(not done), "lastTransitionTime": now()}
                status = {
                    "phase": "Succeeded" if done else "Running",
                    "startTime": start,
                    "conditions": [condition],
                    "containerStatuses": [container(state)],
                }
                self._send("PATCH", f"{path}/status", {"status": status})


def is_ready(item):
    conditions = item["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


@contextmanager
def running_kubelets(cluster, folder):
    kubelets, stopped = Kubelets(cluster, folder), threading.Event()

    def beat():
        while not stopped.wait(0.5):
            with suppress(httpx2.HTTPError):  # a test may be restarting the API server
                kubelets.beat()

    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield kubelets
    finally:
        stopped.set()
        thread.join()
