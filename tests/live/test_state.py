"""The loop's state file: what carries over a restart or an upgrade, and what is not trusted."""

import gzip
import json
import os
import pickle
import tarfile
from dataclasses import dataclass, make_dataclass
from pathlib import Path

import pytest

from tests.support import live_upgrade
from tests.support.fake_cluster import Asks, FakeCluster
from tests.support.live_upgrade import AFTER, BEFORE, CASES
from wattback.levers import policy_file
from wattback.levers.node_order.policy import NodeOrder
from wattback.levers.power.controller import FIRST_RELEASE_FEATURES
from wattback.levers.power.timer import IdleTimer
from wattback.levers.quarantine.policy import Quarantine
from wattback.live.state import store
from wattback.live.state.loop_state import key_of


@pytest.fixture(autouse=True)
def no_sync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def first_release(tmp_path, power, mode, cluster_name="any"):
    """Return the state folder that the first release left, and the policies that it ran."""
    with tarfile.open(live_upgrade.ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    state = tmp_path / f"{power}-{mode}"
    for file in state.glob("*/*.jsonl"):
        file.write_text(file.read_text().replace(live_upgrade.CLUSTER_NAME, cluster_name))
    (tmp_path / "policy.toml").write_text(live_upgrade.policy_text(power))
    return state, policy_file.load(tmp_path / "policy.toml").policies


@pytest.mark.parametrize(("power", "mode"), CASES)
def test_after_an_upgrade_the_loop_does_just_what_the_first_release_would_have(
    tmp_path, power, mode
):
    cluster = FakeCluster(live_upgrade.NODES)
    state, policies = first_release(tmp_path, power, mode, cluster.name)
    live_upgrade.run(cluster, tmp_path / "lead-up", policies, mode, BEFORE)  # moves the cluster on

    entries = live_upgrade.run(cluster, state, policies, mode, AFTER)

    expected = json.loads((state / "expected.json").read_text())
    assert entries == expected["entries"]
    # The hold on n1 was asked for before the upgrade, and n2 crashed jobs before and after it.
    assert [e["nodes"] for e in entries if e["event"] == "quarantine"] == [["n1"], ["n2"]]
    if power == "controller":
        learnt = store.load(state / mode, policies).runners[0].policy.dump_state()
        raw = [learnt["tracker"]["raw"][name][0] for name in FIRST_RELEASE_FEATURES[4:]]
        assert [learnt["credit"], *raw] == pytest.approx([expected["credit"], *expected["raw"]])
    assert not (state / mode / "notes").exists()
    saved = gzip.decompress((state / mode / "state").read_bytes())
    assert b"wattback" not in saved and b'"pickle"' not in saved


def test_the_first_releases_evidence_and_counts_are_read(tmp_path):
    state, policies = first_release(tmp_path, "controller", "apply")
    loaded = store.load(state / "apply", policies)
    controller, quarantine, _ = (runner.policy for runner in loaded.runners)
    # The quarantine was asked in every third cycle, last in the 19th. Four jobs ended in each.
    assert quarantine.dump_state()["user_jobs"][-1] == 4 * 19
    assert quarantine.dump_state()["user_crashes"][-1] == 6 + 8 + 2
    assert [len(runner.unseen.ended) for runner in loaded.runners] == [0, 4, 4 * 19]
    # From the second cycle on, one job began in each, 40 s after it was given its node.
    assert (controller.dump_state()["jobs"], controller.seen_wait_s) == (19, 40)


def test_the_first_releases_state_is_not_used_for_other_settings(tmp_path):
    state, (timer, *others) = first_release(tmp_path, "timer", "shadow")
    assert store.load(state / "shadow", (timer, *others)).shadow.power
    assert not store.load(state / "shadow", (IdleTimer(60), *others)).shadow.power


def test_the_key_goes_by_kinds_and_by_settings_that_are_not_the_default():
    assert key_of([IdleTimer(600)]) == key_of([IdleTimer(600.0, warm_pool=0)])
    others = [IdleTimer(600)], [IdleTimer(600, warm_pool=1)], [Quarantine()], [NodeOrder()], []
    assert len({key_of(policies) for policies in others}) == len(others)
    earlier = make_dataclass("Mine", ["after_s"])
    later = make_dataclass("Mine", ["after_s", ("added", bool, False)])
    assert key_of([earlier(5)]) == key_of([later(5)]) != key_of([later(5, added=True)])


def times_asked(cluster, state, *others):
    with cluster.loop(state, Asks(), *others) as loop:
        cluster.run(loop)
    return len(loop._state.runners[0].policy.views)


def spoil_checksum(file):
    stored = file.read_bytes()
    file.write_bytes(stored[:-8] + bytes([stored[-8] ^ 1]) + stored[-7:])


def claim_later_format(file):
    stored = gzip.decompress(file.read_bytes())
    file.write_bytes(gzip.compress(stored.replace(b'"format": 2', b'"format": 3', 1)))


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda file: file.chmod(0o666), id="others could write it"),
        pytest.param(lambda file: file.write_text("damaged"), id="overwritten"),
        pytest.param(lambda file: file.write_bytes(file.read_bytes()[:-40]), id="cut short"),
        spoil_checksum,
        claim_later_format,
    ],
)
def test_policies_start_afresh_if_the_file_cannot_be_trusted(tmp_path, spoil):
    cluster = FakeCluster()
    assert (times_asked(cluster, tmp_path), times_asked(cluster, tmp_path)) == (1, 2)
    spoil(tmp_path / "apply/state")
    assert times_asked(cluster, tmp_path) == 1


@dataclass
class MakesFolder:
    """Shows that it was unpickled, by making a folder."""

    path: Path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("mode", "is_ours", "is_read"),
    [(0o600, True, True), (0o620, True, False), (0o602, True, False), (0o600, False, False)],
)
def test_a_pickle_is_read_only_if_no_other_user_could_have_written_it(
    tmp_path, monkeypatch, mode, is_ours, is_read
):
    file = tmp_path / "notes"
    file.write_bytes(gzip.compress(pickle.dumps(MakesFolder(tmp_path / "read"))))
    file.chmod(mode)
    if not is_ours:
        monkeypatch.setattr(os, "geteuid", lambda: file.stat().st_uid + 1)
    assert store.load(tmp_path, ()).snapshot is None
    assert (tmp_path / "read").exists() == is_read


class Unreadable(Asks):
    def __setstate__(self, state):
        raise AttributeError("its package has changed")


def test_a_policy_that_cannot_be_restored_costs_the_others_nothing(tmp_path):
    cluster = FakeCluster()
    assert [times_asked(cluster, tmp_path, Unreadable()) for _ in range(2)] == [1, 2]
