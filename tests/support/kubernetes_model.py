"""A model of a Kubernetes cluster on a clock of its own, for the live loop to drive in-process.

It has an API server, a first-come scheduler, the node controller, and machines that take time to
stop and boot. It fails a test as soon as the loop does harm.
"""

import json
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf

from tests.support.kubernetes_objects import node, pod
from wattback.energy.config import NodeGroup
from wattback.live.kubernetes.adapter import Kubernetes
from wattback.live.loop import Loop, Setup
from wattback.readers.kubernetes.api import ApiError

TICK_S, BOOT_S, STOP_S = 30, 120, 30
NOTICE_S = 40  # for the node controller to mark a silent node
PLUG_IN_S = 40  # the end of a boot, in which a node is Ready but offers no devices
GPU = "nvidia.com/gpu"


class Killed(BaseException):
    """The loop's process has died."""


@dataclass
class Machine:
    devices: dict
    up_s: float = -inf  # when its boot ends
    down_s: float = inf  # when it loses power


def merged(old, patch):
    """Return an object after a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    new = (old or {}) | {key: merged((old or {}).get(key), part) for key, part in patch.items()}
    return {key: part for key, part in new.items() if part is not None and part != {}}


def requests_of(item):
    return item["spec"]["containers"][0]["resources"]["requests"]


class Model:
    """`lists` holds other resources, by their path. `next_boot_s` gives each boot's length."""

    def __init__(self, folder):
        self.server, self.folder = f"model:{folder}", folder
        self.now_s, self.version = 1_800_000_000.0, 0
        self.nodes, self.machines, self.pods, self.lists = {}, {}, {}, {}
        self.ends_s, self.only_on = {}, {}  # by pod; the latter is a need that the API hides
        self.switched = []
        self.next_boot_s = lambda _: BOOT_S
        self.calls_left, self.api_is_up = inf, True

    def stamp(self):
        return f"{datetime.fromtimestamp(self.now_s, UTC):%Y-%m-%dT%H:%M:%SZ}"

    def add_node(self, name, devices=None, **more):
        self.nodes[name], self.machines[name] = node(name, **more), Machine(devices or {})
        self.change(name, {"status": {"allocatable": devices or {}}})

    def submit(self, name, run_s=inf, devices=None, only_on=None, **more):
        item = self.pods[name] = pod(name, **more)
        item["metadata"]["creationTimestamp"] = self.stamp()
        requests_of(item).update(devices or {})
        self.ends_s[name], self.only_on[name] = run_s, only_on
        self._schedule()
        return item

    def change(self, name, patch):
        self.version += 1
        changed = merged(self.nodes[name], patch)
        self.nodes[name] = merged(changed, {"metadata": {"resourceVersion": str(self.version)}})

    def spec(self, name):
        return self.nodes[name].get("spec", {})

    def is_ready(self, name):
        return self.nodes[name]["status"]["conditions"][0]["status"] == "True"

    def is_protected(self, name):
        labelled = "wattback/exclude" in self.nodes[name]["metadata"]["labels"]
        return labelled or bool(self.spec(name).get("unschedulable"))

    def mark(self, name):
        annotations = self.nodes[name]["metadata"].get("annotations", {})
        return json.loads(annotations.get("wattback/state", "{}"))

    def work_on(self, name):
        return [
            item
            for item in self.pods.values()
            if item["spec"].get("nodeName") == name
            and item["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
        ]

    def waiting(self):
        return [name for name, item in self.pods.items() if "nodeName" not in item["spec"]]

    def off(self):
        return {name for name, machine in self.machines.items() if machine.down_s < inf}

    def advance(self, seconds):
        for _ in range(round(seconds / 5)):
            self.now_s += 5
            for name in self.nodes:
                self._report(name)
            for name in self.pods.keys() - self.waiting():
                if self.ends_s[name] <= self.now_s:
                    del self.pods[name]
            self._schedule()

    def _report(self, name):
        machine, status = self.machines[name], self.nodes[name]["status"]
        registered_s = machine.up_s - (PLUG_IN_S if machine.devices else 0)
        ready = registered_s <= self.now_s < machine.down_s + NOTICE_S
        if ready != self.is_ready(name):
            condition = {"type": "Ready", "status": "True" if ready else "Unknown"}
            condition["lastTransitionTime"] = self.stamp()
            self.change(name, {"status": {"conditions": [condition]}})
        plugged_in = machine.up_s <= self.now_s < machine.down_s
        offered = machine.devices if plugged_in else dict.fromkeys(machine.devices, "0")
        if not offered.items() <= status["allocatable"].items():
            self.change(name, {"status": {"allocatable": offered}})

    def _schedule(self):
        for name in self.waiting():
            item = self.pods[name]
            host = next((n for n in self.only_on[name] or self.nodes if self._fits(item, n)), None)
            if host:
                assert host not in self.off(), f"{name} was put on {host}, which is going off"
                item["spec"]["nodeName"], item["status"] = host, {"phase": "Running"}
                self.ends_s[name] += self.now_s
            elif "conditions" not in item["status"]:
                refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
                item["status"]["conditions"] = [refusal]

    def _fits(self, item, name):
        tolerated = {toleration["key"] for toleration in item["spec"].get("tolerations", ())}
        taints = self.spec(name).get("taints", ())
        barred = {taint["key"] for taint in taints if taint["effect"] == "NoSchedule"} - tolerated
        if barred or self.spec(name).get("unschedulable") or not self.is_ready(name):
            return False
        room, pods = self.nodes[name]["status"]["allocatable"], [item, *self.work_on(name)]
        return all(
            sum(int(requests_of(each).get(resource, 0)) for each in pods)
            <= int(room.get(resource, 0))
            for resource in requests_of(item)
        )

    def power_off(self, name):
        assert not self.work_on(name), f"{name} was switched off under a pod"
        machine = self.machines[name]
        machine.down_s = min(machine.down_s, self.now_s + STOP_S)

    def power_on(self, name):
        machine = self.machines[name]
        if machine.down_s <= self.now_s or machine.up_s == inf:
            machine.up_s, machine.down_s = self.now_s + self.next_boot_s(name), inf

    @contextmanager
    def mortal(self):
        """A step of the loop's, just before or just after which it may be killed."""
        self._count_down()
        yield
        self._count_down()

    def _count_down(self):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise Killed

    # The rest stands in for `Api`.

    def call(self, method, path, body=None, **_):
        self._answer()
        if path == "/apis":
            versions = [path.split("/")[1:3] for path in self.lists]
            groups = [
                {"name": group, "preferredVersion": {"groupVersion": f"{group}/{version}"}}
                for group, version in versions
            ]
            return {"groups": groups}
        name = path.removeprefix("/api/v1/nodes/")
        with self.mortal():
            if method == "PATCH":
                self._patch(name, body)
        return self.nodes[name]

    def _patch(self, name, body):
        before = self.nodes[name]
        if body["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"]:
            raise ApiError("the object has been modified", 409)
        had_mark, protected = self.mark(name), self.is_protected(name)
        self.change(name, json.loads(json.dumps(body)))
        assert had_mark or not protected, f"{name} is protected, and was marked"

    def _answer(self):
        if not self.api_is_up:
            raise ApiError("the API server is restarting")

    def items(self, resource, root="api/v1", fieldSelector=""):  # noqa: N803
        self._answer()
        if root != "api/v1":
            found = self.lists.get(f"{root}/{resource}")
            if found is None:
                raise ApiError("forbidden", 403)
            return found
        found = list((self.nodes if resource == "nodes" else self.pods).values())
        host = fieldSelector.removeprefix("spec.nodeName=")
        return [item for item in found if not host or item["spec"].get("nodeName") == host]

    def pages(self, resource):
        yield {"metadata": {"resourceVersion": str(self.version)}, "items": self.items(resource)}

    @contextmanager
    def watch(self, *_):
        yield (), None

    def close(self):
        pass


class Switch:
    """Stands in for `Command`."""

    arguments = ("switch",)

    def __init__(self, model, way):
        self._model, self._way = model, way

    def run(self, name):
        model = self._model
        assert not model.is_protected(name), f"{name} is protected, and was switched {self._way}"
        with model.mortal():
            model.switched.append(f"{self._way} {name}")
            getattr(model, f"power_{self._way}")(name)
        return ""


class Driver:
    """The real adapter, made anew for each look as `--once` does: the model has no watches."""

    def __init__(self, model):
        self._model, self._adapter = model, None
        self.groups = {
            name: NodeGroup(names=name, boot_s=BOOT_S, stop_s=STOP_S) for name in model.nodes
        }

    def observe(self):
        self.close()
        model = self._model
        switches = Switch(model, "off"), Switch(model, "on")
        self._adapter = Kubernetes(model, *switches, self.groups, lambda: model.now_s)
        return self._adapter.observe()

    def act(self, action):
        return self._adapter.act(action)

    def close(self):
        if self._adapter:
            self._adapter.close()


@contextmanager
def looping(model, *policies, apply=True, tell=lambda _: None):
    with closing(Driver(model)) as driver:
        setup = Setup(policies, groups=driver.groups)
        with Loop(driver, setup, model.folder, apply, tell, lambda: model.now_s) as loop:
            yield loop


def run_for(model, loop, seconds):
    for _ in range(seconds // TICK_S):
        assert loop.cycle() and not loop.trouble, loop.trouble
        model.advance(TICK_S)
