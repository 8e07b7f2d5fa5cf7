"""The recorder, on a clock that the test moves. Each pod fills a node of 300 W."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import wattback
from tests.support.helpers import CLUSTER, at, close, us, wh
from tests.support.kubernetes_cluster import wait_for
from tests.support.kubernetes_fake import running_fake
from tests.support.kubernetes_objects import (
    BACKING_OFF,
    container,
    ended,
    node,
    pod,
    running,
    stamp,
)
from wattback.commands.record import record
from wattback.readers.importing import importer
from wattback.readers.kubernetes import api
from wattback.readers.kubernetes.recorder import Recorder

WEB = "ReplicaSet/web-5d9c7b8f64"


class Session:
    def __init__(self, fake, connection, folder):
        self.fake, self.folder, self.hour = fake, folder, 0
        self.recorder = Recorder(connection, lambda: us(self.hour) / 1e6)

    def tell(self, hour, *items, kind="MODIFIED"):
        """At this hour, the recorder hears of these."""
        self.hour = hour
        for item in items:
            self.fake.put(item, kind)
            self.wait(f"{item['kind'].lower()}s")

    def wait(self, resource):
        [follower] = (f for f in self.recorder._followers if f._resource == resource)
        wait_for(lambda: follower._version == str(len(self.fake.events)) and not follower.fault)

    def store(self, hour):
        self.hour = hour
        scratch = Path(tempfile.mkdtemp(dir=self.folder))
        importer.extend(self.folder / "history", self.recorder.take(scratch), scratch)

    def audit(self, until):
        (self.folder / "cluster.toml").write_text(CLUSTER.replace("n[1-3]", "n[1-2]"))
        cluster = self.folder / "cluster.toml"
        return wattback.audit(
            self.folder / "history", cluster=cluster, since=at(0), until=at(until)
        )


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "_RETRY_S", (0.01, 0.05))
    with running_fake(tmp_path) as (fake, kubeconfig), closing(api.Api(kubeconfig)) as connection:
        fake.put(node("n1"))
        fake.put(node("n2"))
        session = Session(fake, connection, tmp_path)
        session.recorder.start()
        yield session
        session.recorder.stop()


def test_it_keeps_every_run_though_the_api_shows_two(session):
    before = None
    for n in range(4):
        session.tell(n, pod("loop", "n1", container(running(n), before, n), message="\u2028"))
        before = ended(n, n + 0.5, "Error")
        session.tell(n + 0.5, pod("loop", "n1", container(BACKING_OFF, before, n)))
        if n == 1:
            session.store(1.75)
    session.tell(4, pod("web", "n2", container(running(4)), owner=WEB))
    session.store(5)
    session.tell(6, pod("web", "n2", container(running(4)), owner=WEB), kind="DELETED")
    session.store(7)
    result = session.audit(7)
    assert wh(result) == close({"failed": 600, "completed": 600, "idle": 1000})
    assert result.tables["loops"]["attempts"].to_pylist() == [4]
    assert [file.format for file in result.input.files] == ["kubernetes"]


def test_an_eviction_and_a_lost_node_end_runs_when_they_happened(session):
    session.tell(1, pod("a", "n1", container(running(1)), startTime=stamp(0.5)))
    session.tell(1, pod("b", "n2", container(running(1))))
    session.tell(1, pod("refused", "n2", phase="Failed", reason="OutOfcpu"))
    session.store(1.5)
    lost = ended(None, None, "ContainerStatusUnknown")
    over = [{"type": "Ready", "status": "False", "lastTransitionTime": stamp(2)}]
    evicted = {"phase": "Failed", "reason": "Evicted", "startTime": stamp(0.5), "conditions": over}
    session.tell(2, pod("a", "n1", container(lost, lost), **evicted))
    session.store(2.5)
    session.tell(3, node("n2", status="Unknown", since=3))
    session.store(3.05)
    session.tell(3.1, pod("b", "n2", container(running(1)), deleted=3.1))
    session.tell(5, node("n2", since=5))
    session.tell(5, pod("b", "n2", container(running(1)), deleted=5), kind="DELETED")
    session.tell(5, pod("a", "n1", container(lost, lost), **evicted), kind="DELETED")
    session.store(6)
    result = session.audit(6)
    assert wh(result) == close(
        {"preempted": 300, "node_failure": 600, "unavailable": 200, "idle": 700}
    )
    assert (result.coverage.attempts, result.coverage.never_started) == (2, 1)
    assert result.outages.failures == 1


@pytest.mark.parametrize(
    ("expire", "lists", "expected"),
    [
        (False, 2, {"failed": 300, "completed": 300, "idle": 600}),
        (True, 4, {"completed": 300, "uncovered": 300, "idle": 400}),
    ],
)
def test_a_broken_watch_loses_nothing_and_an_expired_one_leaves_a_gap(
    session, expire, lists, expected
):
    session.tell(1, pod("a", "n1", container(running(1))), node("n1"))
    session.fake.set_up(False)
    wait_for(lambda: all(follower.fault for follower in session.recorder._followers))
    session.fake.put(pod("a", "n1", container(ended(1, 2, "Error")), phase="Failed"), "DELETED")
    session.fake.put(pod("b", "n2", container(ended(2, 3)), phase="Succeeded"))
    session.store(2.5)
    session.hour = 3
    session.fake.set_up(True, expire)
    session.wait("pods")
    wait_for(lambda: not session.recorder.fault and session.fake.lists == lists)
    session.store(4)
    assert wh(session.audit(4)) == close(expected)


def test_record_stores_and_refuses(tmp_path, write):
    with running_fake(tmp_path) as (fake, kubeconfig):
        fake.put(node("n1"))
        fake.put(pod("a", "n1", container(running(1))))
        stored = record(tmp_path / "history", kubeconfig=kubeconfig, duration="1s")
        assert (stored.attempts, stored.nodes) == (1, 1)
        fake.set_up(False)
        for options, message in (
            ({}, "answered 503"),
            ({"every": "0s"}, "--every 0s is no duration"),
            ({"kubeconfig": tmp_path / "none"}, "not found"),
            ({"kubeconfig": write("odd", "token: s3cret: [")}, r"not a kubeconfig \(\w+\)\. Try"),
        ):
            with pytest.raises(wattback.InputError, match=message):
                record(tmp_path / "history", **{"kubeconfig": kubeconfig} | options)
