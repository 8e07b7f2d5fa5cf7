"""The policy file: what the first release saved, and what is refused."""

import gzip
from dataclasses import replace

import numpy as np
import pytest

import wattback
from tests.support.clusters import cluster, log, office_hours
from tests.support.helpers import ROOT
from wattback.levers import policy_file
from wattback.levers.policy_file import PolicyFile
from wattback.policies import IdleTimer, NodeOrder, Quarantine

# `wattback capacity --max-wait 30s --price 2` wrote this at 62b2faa, for the log below.
SAVED = gzip.decompress((ROOT / "tests/fixtures/capacity-policy-format-1.toml.gz").read_bytes())
LAST = ("last", 24 * 20 + 9, 24 * 20 + 9, 24 * 20 + 17, "completed", "n9", "ann")
OFFICE = log([*office_hours(range(1, 9), 20, notice_h=0.25), LAST])


@pytest.fixture
def saved(write):
    return policy_file.load(write("saved.toml", SAVED))


@pytest.fixture
def change(write):
    def replay(policy):
        given = {"cluster": write("c.toml", cluster(10)), "policy": policy}
        return wattback.replay(write("log.csv", OFFICE), **given).change

    return replay


def test_the_first_releases_controller_decides_as_it_did_then(saved, change):
    """The figures are those of `replay --policy` at 62b2faa, which had no limits of `run`."""
    now = change(saved.policies)
    assert (now.boots, now.added_wait_s) == (170, pytest.approx(29.467, abs=0.001))
    assert now.saved_kwh == pytest.approx(312.627, abs=0.01)


def test_features_are_found_by_name_and_not_by_place(saved, change, write):
    (controller,) = saved.policies
    trees = np.reshape(controller.trees, (-1, 4))
    splits = trees[:, 0] >= 0
    trees[splits, 0] = len(controller.features) - 1 - trees[splits, 0]
    backwards = replace(
        controller, trees=trees.ravel().tolist(), features=controller.features[::-1]
    )
    file = write("p.toml", policy_file.dumps(PolicyFile((backwards,))))
    assert change(policy_file.load(file).policies) == change(controller)
    with pytest.raises(wattback.InputError, match="uses the feature moon"):
        policy_file.load(write("p.toml", file.read_text().replace('"hour"', '"moon"')))


def test_what_is_written_is_read_back(write):
    file = PolicyFile((IdleTimer(600, 2), Quarantine(for_s=60), NodeOrder(True)), 1.5, 30)
    assert repr(policy_file.load(write("p.toml", policy_file.dumps(file)))) == repr(
        replace(file, max_wait_s=30.0)
    )


TIMER = '[[policies]]\nkind = "idle_timer"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"no \[\[policies\]\]"),
        ("format = 2", "newer wattback"),
        ('[[policies]]\nkind = "nap"', "needs a kind"),
        ('[[policies]]\nkind = "idle_timer"', "lacks a setting"),
        ('[[policies]]\nkind = "idle_timer"\nafter_s = -1', "0 or more"),
        (f"{TIMER}after_s = true", "after_s of idle_timer must be a valid number"),
        (f"{TIMER}after_s = nan", "after_s of idle_timer must"),
        (f"{TIMER}after_s = 1\nwarm_pool = 1.5", "warm_pool of idle_timer must be a valid int"),
        (f"{TIMER}after = 1", "has no setting after; it has after_s"),
        (f"{TIMER}after_s = 1 # caf\xe9".encode("latin-1"), "line 3: not UTF-8"),
        ('[[policies]]\nkind = "quarantine"\nevery_s = 0', "above 0"),
        (
            '[[policies]]\nkind = "capacity"\nroots = [0]\ntrees = [3, 0, 0, 0]\nleaves = []\n'
            "wait_j = 1\nbudget_s = 1\nmemory_jobs = 1",
            "damaged",
        ),
        (  # a child of 0.5 is the root again, and a walk would never end
            '[[policies]]\nkind = "capacity"\nroots = [0]\ntrees = [3, 0, 0.5, 1, -1, 0, 0, 0]\n'
            f"leaves = {[0] * 12}\nwait_j = 1\nbudget_s = 1\nmemory_jobs = 1",
            "damaged",
        ),
    ],
)
def test_a_bad_policy_file_is_refused(write, text, message):
    with pytest.raises(wattback.InputError, match=message):
        policy_file.load(write("policy.toml", text))
