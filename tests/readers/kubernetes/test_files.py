"""`kubectl get pods,nodes -o json`. Each pod fills a node of 300 W, so an hour is 300 Wh."""

import json
import sys

import pytest

import wattback
from tests.support.helpers import close, pluck, us, wh
from tests.support.kubernetes_objects import (
    BACKING_OFF,
    container,
    disrupted,
    ended,
    listing,
    node,
    pod,
    running,
    stamp,
)
from wattback.readers.kubernetes import sizes

WEB = "ReplicaSet/web-5d9c7b8f64"
LOST_TIMES = ended(None, None, "ContainerStatusUnknown")
# What each pod shows, then its runs: their state, outcome, start and end.
ENDINGS = {
    "done": (pod("", "n1", container(ended(1, 2)), phase="Succeeded"), "COMPLETED completed 1 2"),
    "error": (pod("", "n1", container(ended(1, 2, "Error")), phase="Failed"), "ERROR failed 1 2"),
    "oom": (
        pod("", "n1", container(running(2), ended(1, 2, "OOMKilled"))),
        "OOMKILLED out_of_memory 1 2, RUNNING running 2 9",
    ),
    "loop": (
        pod("", "n1", container(BACKING_OFF, ended(1, 2, "Error"), 7), owner=WEB),
        "CRASHLOOPBACKOFF failed 1 2",
    ),
    "loop-exit-0": (
        pod("", "n1", container(BACKING_OFF, ended(1, 2), 7), owner=WEB),
        "CRASHLOOPBACKOFF failed 1 2",
    ),
    "evicted": (
        pod(
            "",
            "n1",
            container(LOST_TIMES, LOST_TIMES),
            phase="Failed",
            reason="Evicted",
            startTime=stamp(1),
            conditions=disrupted("TerminationByKubelet", 3),
        ),
        "EVICTED preempted 1 3",
    ),
    "evicted-with-no-end": (
        pod("", "n1", phase="Failed", reason="Evicted", startTime=stamp(1)),
        "EVICTED preempted 1 1",
    ),
    "node-deleted": (
        pod(
            "",
            "n1",
            container(running(1)),
            phase="Failed",
            conditions=disrupted("DeletionByPodGC", 3),
        ),
        "DELETIONBYPODGC node_failure 1 3",
    ),
    "preempted-exit-0": (
        pod(
            "",
            "n1",
            container(ended(1, 2)),
            deleted=2,
            phase="Succeeded",
            conditions=disrupted("PreemptionByScheduler", 2),
        ),
        "PREEMPTIONBYSCHEDULER preempted 1 2",
    ),
    "node-gone-silent": (
        pod("", "lost", container(running(1)), deleted=4.1),
        "NODELOST node_failure 1 4",
    ),
    "node-may-return": (pod("", "lost", container(running(1))), "RUNNING running 1 9"),
    "node-rebooted": (
        pod("", "n1", container(running(3), ended(1, 3, "Unknown"))),
        "NODELOST node_failure 1 3, RUNNING running 3 9",
    ),
    "rolled-out": (
        pod("", "n1", container(ended(1, 2, "Error")), owner=WEB, deleted=2, phase="Failed"),
        "SERVICESTOPPED completed 1 2",
    ),
    "job-deleted": (
        pod("", "n1", container(ended(1, 2, "Error")), deleted=2, phase="Failed"),
        "DELETED cancelled 1 2",
    ),
    "cleaned-up-later": (
        pod("", "n1", container(ended(1, 2, "Error")), deleted=5, phase="Failed"),
        "ERROR failed 1 2",
    ),
    "deadline": (
        pod("", "n1", container(ended(1, 2, "Error")), phase="Failed", reason="DeadlineExceeded"),
        "DEADLINEEXCEEDED timed_out 1 2",
    ),
    "sidecar": (
        pod(
            "",
            "n1",
            container(ended(1, 2)),
            phase="Succeeded",
            spec={"initContainers": [{"name": "proxy", "restartPolicy": "Always"}]},
            initContainerStatuses=[container(ended(0.5, 2, "Error"), name="proxy")],
        ),
        "COMPLETED completed 0.5 2, COMPLETED completed 1 2",
    ),
    "init-then-evicted": (
        pod(
            "",
            "n1",
            container(ended(1, 2, "Error")),
            phase="Failed",
            reason="Evicted",
            spec={"initContainers": [{"name": "fetch"}]},
            initContainerStatuses=[container(ended(0.5, 1), name="fetch")],
        ),
        "COMPLETED completed 0.5 1, EVICTED preempted 1 2",
    ),
    "daemon": (pod("", "n1", container(running(1)), owner="DaemonSet/agent"), ""),
    "daemon-crashed": (
        pod("", "n1", container(running(2), ended(1, 2, "Error")), owner="DaemonSet/agent"),
        "ERROR failed 1 2",
    ),
}


def named(name, item):
    return item | {"metadata": item["metadata"] | {"name": name, "uid": name}}


def test_each_ending_reaches_its_line(read):
    pods = [named(name, item) for name, (item, _) in ENDINGS.items()]
    history = read(listing(*pods, node("n1", beat=9), node("lost", status="Unknown", since=4)))
    found = dict.fromkeys(ENDINGS, "")
    for run in sorted(history.attempts, key=lambda run: run["start_us"]):
        start, end = ((run[edge] - us(0)) / 3.6e9 for edge in ("start_us", "end_us"))
        found[run["task"].split("/")[1]] += f", {run['state']} {run['outcome']} {start:g} {end:g}"
    assert {k: v[2:] for k, v in found.items()} == {k: v for k, (_, v) in ENDINGS.items()}
    assert pluck(history.outages, "node", "kind", "start_us") == [("lost", "failure", us(4))]
    assert pluck(history.nodes, "cpus", "memory_bytes") == [(4, 16 * 2**30)] * 2
    assert (history.rows, history.origin.files[0].format) == (len(pods) + 2, "kubernetes")
    # Each of the two loops shows one of its eight runs.
    assert any("(14)" in warning for warning in history.origin.warnings)


def test_a_service_loses_only_its_last_hour_and_daemons_leave_a_node_idle(audit):
    result = audit(
        listing(
            pod("web", "n1", container(ended(0, 5, "OOMKilled")), owner=WEB),
            pod("train", "n2", container(ended(0, 5, "OOMKilled"))),
            pod("agent", "n3", container(running(0)), owner="DaemonSet/agent"),
        )
    )
    assert wh(result) == close({"completed": 1200, "out_of_memory": 300 + 1500, "idle": 500})
    assert result.lines["out_of_memory"].attempts == 2
    assert not result.lines["idle"].verified
    assert "--all-namespaces" in " ".join(result.warnings)


def test_owners_sizes_and_waiting_pods(read):
    shared = {"resources": {"requests": {"cpu": "3"}}}
    gpu = {"limits": {"nvidia.com/gpu": 2, "nvidia.com/mig-3g.20gb": "1", "memory": "1.5Gi"}}
    state = container(running(1))
    attempts = read(
        listing(
            pod("a", "n1", state, owner=WEB, cpus="250m"),
            pod("b", "n1", state, owner="Job/report-29540160", cpus="1", spec=shared),
            pod(
                "c",
                "n1",
                state,
                owner="",
                spec={"containers": [{"name": "main", "resources": gpu}]},
            ),
            pod("etcd-n1", "n1", state, owner="Node/n1"),
            pod("waits", owner="StatefulSet/db"),
        )
    ).attempts
    assert pluck(attempts, "account", "job", "name", "queue", "cpus", "ran") == [
        ("default", "default/c", "c", "Pod", 0, True),
        ("default", "default/db", "db", "StatefulSet", 4, False),
        ("default", "default/etcd", "etcd", "Node", 4, True),
        ("default", "default/report-29540160", "report", "CronJob", 3, True),
        ("default", "default/web", "web", "Deployment", 0.25, True),
    ]
    assert (attempts[0]["gpus"], attempts[0]["memory_bytes"]) == close((2 + 3 / 7, 1.5 * 2**30))


def test_later_lists_add_runs_and_count_none_twice(read):
    first = listing(pod("a", "n1", container(running(2), ended(1, 2, "Error"))), node("n1", beat=3))
    later = listing(
        pod("a", "n1", container(running(4), ended(2, 4, "Error"), 2)), node("n1", beat=5)
    )
    attempts = read(first, later, first).attempts
    assert pluck(attempts, "outcome", "end_us") == [
        ("failed", us(2)),
        ("failed", us(4)),
        ("running", us(5)),
    ]
    assert len(set(pluck(attempts, "chain"))) == 1


def test_the_lists_of_the_api_itself_and_odd_items(read):
    def raw(kind, *items):
        bare = [
            {k: v for k, v in item.items() if k not in {"kind", "apiVersion"}} for item in items
        ]
        return json.dumps({"kind": kind, "apiVersion": "v1", "items": bare})

    odd = listing({"kind": "Service"}, pod("b", cpus="lots"), {"kind": "Pod"}, 7, node("n2"))
    pods = raw("PodList", pod("a", "n1", container(running(1))))
    history = read(pods, raw("NodeList", node("n1", beat=6)), odd)
    assert pluck(history.attempts, "end_us") == [us(6)]
    assert pluck(history.problems, "line", "action") == [(n, "rejected") for n in (1, 2, 3, 4)]
    assert "'lots' is no quantity" in pluck(history.problems, "value")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (listing(), "holds no list of pods"),
        (json.dumps(pod("a")), "holds no list of pods"),
        (listing(pod("a"))[:300], "truncated"),
        ("apiVersion: v1\nitems: []\nkind: List\n", "not JSON.*-o json"),
    ],
)
def test_what_is_no_list_is_refused(read, text, message):
    with pytest.raises(wattback.InputError, match=message):
        read(text)


def test_quantities_agree_with_lightkube():
    from lightkube.utils.quantity import parse_quantity

    for text in "0 1 1.5 100m 12k 129M 129e6 1E 2E3 123Mi 0.9Gi 4Ti +2 .5 966367641600m".split():
        assert sizes.quantity(text) == close(float(parse_quantity(text.replace("E3", "e3"))))


def test_without_the_extra_the_message_says_how_to_get_it(monkeypatch, tmp_path):
    from wattback.commands.record import record

    monkeypatch.delitem(sys.modules, "wattback.readers.kubernetes.api", raising=False)
    monkeypatch.setitem(sys.modules, "lightkube", None)
    with pytest.raises(wattback.InputError, match=r"extra `kubernetes`.*lightkube.*pip install"):
        record(tmp_path)
