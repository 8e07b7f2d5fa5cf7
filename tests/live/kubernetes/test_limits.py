"""What Kubernetes' controllers and queues need of the live loop, on a model of the cluster."""

from types import SimpleNamespace

import pytest

from tests.support.kubernetes_model import BOOT_S, GPU, TICK_S, Model, looping, run_for
from tests.support.kubernetes_objects import node
from wattback.levers.power.timer import IdleTimer
from wattback.live.kubernetes import editor
from wattback.live.kubernetes.effects import switch
from wattback.policy.limits import max_not_ready
from wattback.readers.kubernetes import objects

NO_ZONE = {"node.kubernetes.io/exclude-disruption": ""}
TIMER = IdleTimer(after_s=60)
SETTLED_S = 240  # for idle nodes to be seen to be off
WOKEN_S = BOOT_S + 2 * TICK_S
WORKLOADS = "apis/kueue.x-k8s.io/v1beta2/workloads"
GROUPS = "apis/scheduling.volcano.sh/v1beta1/podgroups"


@pytest.fixture
def model(tmp_path, monkeypatch):
    made = Model(tmp_path)
    monkeypatch.setattr(switch, "time", SimpleNamespace(sleep=made.advance))
    monkeypatch.setattr(editor, "_AT_ONCE", 1)
    monkeypatch.setattr("os.fsync", lambda _: None)
    return made


@pytest.fixture
def loop(model):
    """The loop on four nodes, of which only `a` is left on."""
    for name in "abc":
        model.add_node(name, labels=NO_ZONE)
    model.add_node("d", {GPU: "1", "rdma/port": "1"}, labels=NO_ZONE)
    with looping(model, TIMER) as running:
        run_for(model, running, SETTLED_S)
        assert model.off() == set("bcd")
        model.switched.clear()
        yield running


def test_one_more_failure_never_makes_a_zone_unhealthy():
    def is_unhealthy(not_ready, nodes):
        return not_ready > 2 and 100 * not_ready >= 55 * nodes

    for nodes in range(3, 300):
        most = max_not_ready(nodes)
        assert (is_unhealthy(most + 1, nodes), is_unhealthy(most + 2, nodes)) == (False, True)


def test_each_zone_keeps_its_limit_and_makes_up_for_failures(model):
    for zone, count in (("east", 10), ("west", 6)):
        for n in range(count):
            model.add_node(f"{zone}{n}", labels={"topology.kubernetes.io/zone": zone})

    def by_zone(names):
        return [sum(name.startswith(zone) for name in names) for zone in ("east", "west")]

    with looping(model, TIMER, apply=False) as shadow:
        run_for(model, shadow, SETTLED_S)
        assert (by_zone(shadow.journal.holdings.asleep), model.off()) == ([4, 2], set())
    with looping(model, TIMER) as loop:
        run_for(model, loop, SETTLED_S)
        assert by_zone(model.off()) == [4, 2]  # with one more, 5 of 10 and 3 of 6
        for name in ("east0", "east1"):
            model.machines[name].down_s = model.now_s
        run_for(model, loop, 2 * SETTLED_S)
    assert by_zone(model.off() - {"east0", "east1"}) == [2, 2]
    assert sum(command.startswith("on") for command in model.switched) == 2


@pytest.mark.parametrize(
    ("given", "taken_back"),
    [
        ({"spec": {"unschedulable": True}}, {"spec": {"unschedulable": None}}),
        tuple({"metadata": {"labels": {"wattback/exclude": value}}} for value in ("", None)),
    ],
)
def test_an_off_node_that_is_taken_from_us_stays_off(model, loop, given, taken_back):
    model.change("d", given)
    model.submit("train", devices={GPU: "1"})
    run_for(model, loop, WOKEN_S)
    assert model.switched == []
    model.change("d", taken_back)
    run_for(model, loop, WOKEN_S)
    assert model.waiting() == []


def test_a_mark_that_came_with_a_cordon_is_undone_with_it(model):
    model.add_node("old", spec={"unschedulable": True})
    mark = '{"state": "off", "since_s": 1700000000.0, "reason": "idle"}'
    taint = {"key": "wattback/power", "value": "off", "effect": "PreferNoSchedule"}
    model.change("old", {"metadata": {"annotations": {"wattback/state": mark}}})
    model.change("old", {"spec": {"taints": [taint]}})
    model.machines["old"].down_s = 0
    model.is_protected = lambda _: False  # this cordon is not an administrator's
    model.advance(5)
    model.submit("p")
    with looping(model, TIMER) as loop:
        run_for(model, loop, WOKEN_S)
    assert (model.waiting(), model.spec("old"), model.mark("old")) == ([], {}, {})


@pytest.mark.parametrize("device", [GPU, "rdma/port"])
def test_a_pod_wakes_the_node_that_had_its_device(model, loop, device):
    assert model.nodes["d"]["status"]["allocatable"][device] == "0"
    model.submit("p", devices={device: "1"})
    run_for(model, loop, WOKEN_S)
    assert (model.waiting(), [c for c in model.switched if "on" in c]) == ([], ["on d"])


def test_a_pod_with_a_need_that_we_cannot_see_gets_its_node(model, loop):
    model.submit("p", only_on=["c"])
    run_for(model, loop, 2 * WOKEN_S + TICK_S)
    assert model.waiting() == []


def test_a_pod_that_lacks_its_volume_claim_wakes_nothing(model, loop):
    waiting = model.submit("p", cpus="5")
    waiting["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1"
    waiting["status"]["conditions"][0]["message"] = 'persistentvolumeclaim "data" not found'
    model.only_on["p"] = ["d"]
    run_for(model, loop, TICK_S)
    assert model.switched == []


def workload(message, reason="Pending", status="False", **spec):
    main = {"resources": {"requests": {GPU: "1"}}}
    condition = {"type": "QuotaReserved", "status": status, "reason": reason, "message": message}
    return {
        "spec": {"podSets": [{"count": 1, "template": {"spec": {"containers": [main]}}}], **spec},
        "status": {"conditions": [condition]},
    }


def group(phase, **needs):
    return {"metadata": {}, "spec": {"minResources": needs}, "status": {"phase": phase}}


NO_FIT = "couldn't assign flavors to pod set main: topology \"racks\" doesn't allow to fit any"


@pytest.mark.parametrize(
    ("path", "items", "left_off"),
    [
        (WORKLOADS, [workload(NO_FIT)], "bc"),
        (WORKLOADS, [workload(NO_FIT, active=False), workload("", status="True")], "bcd"),
        (WORKLOADS, [workload("insufficient unused quota for cpu in flavor a")], "bcd"),
        (WORKLOADS, [{"spec": None, "status": workload(NO_FIT)["status"]}], ""),
        (WORKLOADS, None, ""),  # it may not be listed
        (GROUPS, [group("Pending", **{GPU: "1"}), group("Running", cpu="8")], "bc"),
        (GROUPS, [group("Pending", cpu="8")], ""),
    ],
)
def test_a_queued_job_keeps_on_the_nodes_that_it_may_need(model, loop, path, items, left_off):
    model.submit("busy")
    model.lists[path] = items
    run_for(model, loop, WOKEN_S + 120)
    assert model.off() == set(left_off)
    assert not any(command.startswith("off") for command in model.switched)


@pytest.mark.parametrize(("strategy", "left_off"), [("RollingUpdate", "d"), ("OnDelete", "bcd")])
def test_a_daemon_sets_nodes_are_on_while_it_rolls(model, loop, strategy, left_off):
    meta = {"namespace": "default", "name": "agent"}
    daemon_set = {"metadata": meta, "spec": {"updateStrategy": {"type": strategy}}}
    model.lists["apis/apps/v1/daemonsets"] = [daemon_set]
    for name, revision in zip("abc", ("new", "old", "old"), strict=True):
        agent = model.submit(f"agent-{name}", on=name, owner="DaemonSet/agent", cpus="0")
        agent["metadata"]["labels"] = {"controller-revision-hash": revision}
    run_for(model, loop, WOKEN_S + 120)
    assert model.off() == set(left_off)


@pytest.mark.parametrize(
    ("value", "ready", "kind"),
    [
        ("off", "Unknown", "off"),
        ("off", "True", None),  # someone has switched it on, and it takes pods
        ("stopping", "True", "stopping"),
        ("maintenance", "True", "maintenance"),
    ],
)
def test_an_audit_reads_our_taint_without_a_cordon(value, ready, kind):
    taints = [{"key": "wattback/power", "value": value}]
    outage = objects.outage_of(node("a", spec={"taints": taints}, status=ready))
    assert (outage and outage.kind) == kind


def test_only_a_nodes_own_agents_let_it_go_off(model):
    owners = {
        "a": "Job/work",
        "b": "Node/b",
        "c": "Node/c",
        "d": "DaemonSet/portworx",
        "e": "DaemonSet/agent",
    }
    names = {"b": "nginx-proxy-b", "c": "etcd-c"}
    for name, owner in owners.items():
        model.add_node(name, labels=NO_ZONE)
        model.submit(names.get(name, name), on=name, owner=owner, cpus="1")
    with looping(model, TIMER, apply=False) as shadow:
        run_for(model, shadow, SETTLED_S)
        assert set(shadow.journal.holdings.asleep) == {"b", "e"}
