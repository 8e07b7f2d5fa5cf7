"""The loop, the extender and the recorder, against a real API server and scheduler."""

import json
import signal
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest

from tests.support import kubernetes_cluster as real
from tests.support.helpers import cli
from tests.support.kubernetes_cluster import wait_for
from tests.support.kubernetes_objects import container, ended, node, pod, ready, running
from wattback.energy.config import NodeGroup
from wattback.history import store
from wattback.levers.power.timer import IdleTimer
from wattback.live import kubernetes
from wattback.live.adapter import Action, Service, Verb
from wattback.live.kubernetes.effects import switch
from wattback.live.loop import Loop, Setup
from wattback.policy.view import Power
from wattback.readers.kubernetes.api import Api, ApiError

WEB = "ReplicaSet/web-5d9c7b8f64"


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


# One test, so that one cluster serves all its parts when tests run side by side.
@pytest.mark.real
def test_a_real_kubernetes(tmp_path, monkeypatch):
    if not real.can_start(real.KUBERNETES):
        pytest.skip("needs etcd and the Kubernetes servers: run `make test-real`")
    monkeypatch.setattr(switch, "SETTLE_S", 0.2)
    with real.running_cluster(tmp_path) as cluster:
        for check in (
            check_the_scheduler_binds_by_our_scores,
            check_a_node_is_switched_off_and_woken,
            check_the_command_wakes_ahead_of_demand,
            check_the_account_can_do_no_more,
            check_the_findings,
            check_the_recorder,
        ):
            folder = tmp_path / check.__name__
            folder.mkdir()
            check(cluster, folder)
            cluster.clear()


def placed(cluster, item):
    cluster.create(item)
    return wait_for(lambda: cluster.node_of(item["metadata"]["name"]))


def check_the_scheduler_binds_by_our_scores(cluster, _):
    for name in ("brief", "lasting", "spare1", "spare2"):
        cluster.create(node(name))
    minutes = {"activeDeadlineSeconds": 600}
    cluster.create(pod("short", "brief", cpus="2", spec=minutes))
    cluster.create(pod("service", "lasting", cpus="1", owner=WEB))
    address = f"127.0.0.1:{cluster.extender_port}"

    def choice(name, **more):
        chosen = placed(cluster, pod(name, **{"cpus": "1", "owner": WEB} | more))
        cluster.delete(f"pods/{name}")
        return chosen

    with closing(kubernetes.connect(kubeconfig=cluster.account, extender=address)) as shadow:
        shadow.observe()
        assert choice("in-shadow") == "brief"  # the fullest, as the scheduler has it
    ours = kubernetes.connect(kubeconfig=cluster.account, extender=address, apply=True)
    with closing(ours):
        ours.observe()
        assert choice("web") == "lasting"
        assert choice("quick", owner="Job/quick", spec={"activeDeadlineSeconds": 240}) == "brief"
        for first, last in (("spare1", "spare2"), ("spare2", "spare1")):
            for name, weight in ((first, 0), (last, 3)):
                ours.act(Action(Verb.WEIGH, (name,), "it fails more often", weight=weight))
            assert choice(f"whole-{first}", cpus="4") == first
            wait_for(lambda: not any(n.held for n in ours.observe().nodes if "spare" in n.name))
    assert choice("while-down") == "brief"


def check_a_node_is_switched_off_and_woken(cluster, folder):
    cluster.create(node("a"))
    cluster.create(node("b"))
    cluster.create(node("control", labels={"node-role.kubernetes.io/control-plane": ""}, cpus=1))
    cluster.create(node("drained", spec={"unschedulable": True}))
    cluster.create(pod("long", "a", cpus="3"))
    cluster.create(pod("ending", "b", cpus="3"))
    cluster.create(pod("agent", "b", cpus="100m", owner="DaemonSet/agent"))
    log = folder / "switched"
    log.touch()
    options = {f"power_{way}": f"sh -c 'echo {way} $0 >>{log}'" for way in ("off", "on")}
    options |= {"groups": {"b": NodeGroup(names="b", stop_s=0)}, "kubeconfig": cluster.account}
    setup = Setup([IdleTimer(after_s=0, every_s=0)])

    def cordoned():
        """Or tainted."""
        return {n["metadata"]["name"] for n in cluster.call("GET", "nodes")["items"] if n["spec"]}

    def set_ready(status):
        """The node controller would bar pods from a node that is silent."""
        cluster.set_status("nodes/b", ready(status, now()))
        taint = "node.kubernetes.io/unreachable:NoSchedule"
        cluster.kubectl("taint", "node", "b", f"{taint}-" if status == "True" else taint)

    def cycle_until(condition, apply=True):
        """Each cycle is a new adapter's and a new loop's, as after a crash."""

        def cycled():
            with (
                closing(kubernetes.connect(**options, apply=apply)) as adapter,
                Loop(adapter, setup, folder, apply) as loop,
            ):
                assert not any(finding.mend for finding in adapter.check())
                assert loop.cycle() and not loop.trouble
                return condition(loop)

        wait_for(cycled)

    cycle_until(lambda _: True)
    assert (cordoned(), log.read_text()) == ({"drained"}, "")
    cluster.set_status("pods/ending", {"phase": "Succeeded"})
    cycle_until(lambda loop: "b" in loop.journal.holdings.asleep, apply=False)
    assert (cordoned(), log.read_text()) == ({"drained"}, "")

    cycle_until(lambda _: log.read_text())
    assert (cordoned(), log.read_text()) == ({"b", "drained"}, "off b\n")
    set_ready("Unknown")
    cycle_until(
        lambda _: cluster.call("GET", "nodes/b")["spec"]["taints"][-1].get("value") == "off"
    )

    cluster.create(pod("huge", cpus="64"))
    wait_for(lambda: cluster.call("GET", "pods/huge")["status"].get("conditions"))
    cycle_until(lambda _: True)
    assert log.read_text() == "off b\n"
    cluster.create(pod("next", cpus="3"))
    cycle_until(lambda _: "on" in log.read_text())
    assert (cordoned(), cluster.node_of("next")) == ({"b", "drained"}, None)
    set_ready("True")
    cycle_until(lambda _: cordoned() == {"drained"})
    assert wait_for(lambda: cluster.node_of("next")) == "b"
    woken = cluster.call("GET", "nodes/b")
    assert (woken["spec"], woken["metadata"].get("annotations")) == ({}, None)
    assert log.read_text() == "off b\non b\n"
    assert len(cluster.call("GET", "pods")["items"]) == 5

    with closing(kubernetes.connect(**options, apply=True)) as adapter:
        assert adapter.act(Action(Verb.SLEEP, ("a",), "idle")) == {"a": "a pod arrived"}
        assert not adapter.act(Action(Verb.QUARANTINE, ("a", "b"), "crashes", until_s=0))
        cluster.kubectl("cordon", "a")
        assert set(adapter.act(Action(Verb.LIFT, ("a", "b", "drained"), ""))) == {"drained"}
        assert cluster.call("GET", "nodes/a")["spec"] == {"unschedulable": True}
    assert (cordoned(), log.read_text()) == ({"a", "drained"}, "off b\non b\n")

    def b_is(*state):
        def seen():
            b = next(one for one in adapter.observe().nodes if one.name == "b")
            return (b.power, b.service) == state

        wait_for(seen)

    # A quarantine outlasts a switch that is called off and one that is not, and ends while off.
    with closing(kubernetes.connect(**options, apply=True)) as adapter:
        assert not adapter.act(Action(Verb.QUARANTINE, ("b",), "crashes", until_s=1e10))
        assert adapter.act(Action(Verb.SLEEP, ("b",), "")) == {"b": "a pod arrived"}
        b_is(Power.ON, Service.QUARANTINED)
        cluster.set_status("pods/next", {"phase": "Succeeded"})
        wait_for(lambda: not any(n.held for n in adapter.observe().nodes if n.name == "b"))
        assert not adapter.act(Action(Verb.SLEEP, ("b",), ""))
        cluster.set_status("nodes/b", ready("Unknown", now()))
        b_is(Power.OFF, Service.QUARANTINED)
        assert not adapter.act(Action(Verb.LIFT, ("b",), ""))
        b_is(Power.OFF, Service.FREE)
    assert (cordoned(), log.read_text()) == ({"a", "b", "drained"}, "off b\non b\noff b\n")


def check_the_command_wakes_ahead_of_demand(cluster, folder):
    cluster.create(node("a"))
    cluster.create(node("b"))
    (folder / "policy.toml").write_text('[[policies]]\nkind = "idle_timer"\nafter_s = 0\n')
    (folder / "cluster.toml").write_text('[[nodes]]\nnames = "a,b"\nstop_s = 0\n')

    def run(*more):
        done = cli(
            *("run", "policy.toml", "--kubernetes", "--kubeconfig", cluster.account, "--apply"),
            *("--power-off", "mkdir", "--power-on", "mv {node} {node}-woken", "--once", *more),
            *("--cluster", "cluster.toml", "--state", "state"),
            cwd=folder,
        )
        assert done.returncode == 0, done.stderr

    run()
    assert (folder / "b").is_dir()
    cluster.set_status("nodes/b", ready("Unknown", now()))
    run("--min-on", "2")
    assert (folder / "b-woken").is_dir()


def check_the_account_can_do_no_more(cluster, folder):
    cluster.create(node("a"))
    cluster.create(pod("p", "a"))
    evicting = {"spec": {"taints": [{"key": "wattback/power", "effect": "NoExecute"}]}}
    path = "/api/v1/namespaces/default/pods/p"
    with closing(Api(cluster.account)) as api:
        for call, message in (
            (("DELETE", path), "forbidden"),
            (("POST", f"{path}/eviction", {"metadata": {"name": "p"}}), "forbidden"),
            (("PATCH", "/api/v1/nodes/a", evicting), "no taint but its own"),
            (("PATCH", "/api/v1/nodes/a", {"metadata": {"labels": {"a": "b"}}}), "no label"),
        ):
            with pytest.raises(ApiError, match=message):
                api.call(*call)
    token = cluster.kubectl("create", "token", "wattback", "-n", "wattback").strip()
    done = cli("record", "-o", folder, "--kubeconfig", cluster.kubeconfig("wrong", token + "x"))
    assert (done.returncode, "401" in done.stderr, token in done.stderr) == (2, True, False)


def check_the_findings(cluster, folder):
    """With Kueue's kind installed, under this release's rules and then under narrower ones."""

    def findings():
        with closing(kubernetes.connect(kubeconfig=cluster.account, extender="0")) as adapter:
            found = adapter.check()
            wanted = {one.wanted for one in adapter.observe().nodes}
        return [f.text for f in found if f.blocking], " ".join(f.text for f in found), wanted

    def apply(text):
        (folder / "applied.yaml").write_text(text)
        cluster.kubectl("apply", "-f", folder / "applied.yaml")

    for name in "abcdef":
        cluster.create(node(name))
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1beta2", "served": True, "storage": True}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "workloads.kueue.x-k8s.io"},
        "spec": {
            "group": "kueue.x-k8s.io",
            "scope": "Namespaced",
            "names": {"plural": "workloads", "kind": "Workload"},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }
    apply(json.dumps(definition))
    wait_for(lambda: "Kueue admits" in findings()[1])
    refusal = {"type": "QuotaReserved", "status": "False", "message": "no topology domains"}
    workload = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload"}
    workload["metadata"], workload["status"] = {"name": "train"}, {"conditions": [refusal]}
    workload["spec"] = {"podSets": [{"template": {"spec": pod("train")["spec"]}}]}
    apply(json.dumps(workload))
    blocking, text, wanted = findings()
    assert (blocking, wanted) == ([], {"a job waits in Kueue's queue"})
    assert "At most 2 of 6 nodes will be off" in text

    rules = (real.DEPLOY / "rbac.yaml").read_text()
    narrower = rules.replace('== "NoExecute"', '!= "PreferNoSchedule"')
    apply(narrower.replace("[workloads]", "[other]"))
    wait_for(lambda: len(findings()[0]) == 2)
    blocking, _, wanted = findings()
    assert "may not taint" in blocking[0] and "may not list its workloads" in blocking[1]
    assert wanted == {"this account may not read Kueue's queue"}
    apply(rules)


def check_the_recorder(cluster, folder):
    def stored():
        with store.locked(folder, write=False):
            history = store.read(folder)
            rows = pq.read_table(list(history.files["attempts"])).to_pylist() if history else []
        return sorted((row["task"], row["outcome"]) for row in rows)

    def start(name, owner, state):
        cluster.create(pod(name, "a", cpus="1", owner=owner))
        cluster.set_status(f"pods/{name}", pod(name, "a", state)["status"])

    cluster.create(node("a"))
    start("web", WEB, container(running(1)))
    start("train", "Job/train", container(running(1)))
    options = ("-o", folder, "--kubeconfig", cluster.account, "--every", "1s", "--json")
    command = [sys.executable, "-m", "wattback", "record", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as recorder:
        try:
            wait_for(stored)
            cluster.delete("pods/web")
            cluster.api_server.close()
            cluster.start_api_server()
            again = container(running(2), ended(1, 2, "OOMKilled"))
            cluster.set_status("pods/train", {"containerStatuses": [again]})
            wait_for(lambda: len(stored()) == 3)
            recorder.send_signal(signal.SIGTERM)
            assert json.load(recorder.stdout)["attempts"] == 3
        finally:
            recorder.kill()
    assert stored() == [
        ("/train/main", "out_of_memory"),
        ("/train/main", "running"),
        ("/web/main", "completed"),
    ]
    listed = cluster.kubectl("get", "pods,nodes", "--all-namespaces", "-o", "json")
    lines = json.loads(cli("audit", "-", "--json", input=listed).stdout)["lines"]
    assert (lines["out_of_memory"]["attempts"], lines["running"]["attempts"]) == (1, 1)
