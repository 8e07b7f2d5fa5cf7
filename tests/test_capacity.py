"""`wattback capacity` on job logs."""

import json

import numpy as np
import pytest
from clusters import cluster, full, log, office_hours
from helpers import at, cli, close, csv

import wattback
from wattback.advice import policy_file
from wattback.provisioning import forest

OFFICE = log(office_hours(range(1, 9), 20, notice_h=0.25))


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    """Eight of ten nodes work from 9 to 17. Eight days are scored."""
    folder = tmp_path_factory.mktemp("office")
    (folder / "log.csv").write_text(OFFICE)
    (folder / "c.toml").write_text(cluster(10))
    return folder, wattback.capacity(
        folder / "log.csv", cluster=folder / "c.toml", max_wait="30s", price=2
    )


def test_the_last_two_fifths_are_scored_and_the_bounds_are_arithmetic(office):
    result = office[1]
    assert [t.isoformat() for t in vars(result.scored).values()] == [
        f"{at(24 * d + 9)}+00:00" for d in (12, 20)
    ]
    busy_h, unused_h = 8 * 8 * 8, 10 * 24 * 8 - 8 * 8 * 8
    always_on, oracle = result.policies["always_on"], result.policies["oracle"]
    assert (always_on.kwh, always_on.cost) == close(
        [f * (busy_h * 0.3 + unused_h * 0.1) for f in (1, 2)]
    )
    assert (oracle.kwh, oracle.boots) == (close(busy_h * 0.3 + unused_h * 0.01), 8 * 7)
    assert all(oracle.kwh <= score.kwh for score in result.policies.values())


def test_the_controller_uses_the_queue_that_a_timer_cannot_see(office):
    result = office[1]
    timer, default, oracle = (result.policies[name] for name in ("timer", "default", "oracle"))
    # A timer within the wait can switch off only the two nodes that are never used.
    assert timer.keeps_wait and timer.saved_kwh < 2 * 24 * 8 * 0.09
    assert default.mean_wait_s <= 30 and default.saved_kwh > 0.9 * oracle.saved_kwh
    assert result.recommended == "default"


def test_the_policy_file_is_the_controller_that_was_scored(office):
    folder, result = office
    (folder / "policy.toml").write_text(result.policy_file)
    assert policy_file.dumps(policy_file.load(folder / "policy.toml")) == result.policy_file
    options = {
        "cluster": folder / "c.toml",
        "since": result.scored.since,
        "until": result.scored.until,
    }
    again = wattback.replay(folder / "log.csv", policy=folder / "policy.toml", **options).change
    assert again.saved_kwh == pytest.approx(result.policies["default"].saved_kwh, rel=0.05)


def test_settings_do_not_depend_on_the_scored_part(office, write):
    rows = [
        (*r[:3], r[3] - 5 * (r[2] > 24 * 13), *r[4:]) for r in office_hours(range(1, 9), 20, 0.25)
    ]
    other = wattback.capacity(
        write("a.csv", log(rows)), cluster=office[0] / "c.toml", max_wait="30s", price=2
    )
    for name, score in office[1].policies.items():
        assert (
            other.policies[name].settings == score.settings
            and other.policies[name].kwh != score.kwh
        )


def test_steady_demand_causes_no_switching(write):
    result = wattback.capacity(
        write("a.csv", log(full(range(1, 5), 10))), cluster=write("c.toml", cluster(6))
    )
    for name in ("timer", "default", "oracle"):
        assert (result.policies[name].boots, result.policies[name].mean_wait_s) == (0, 0)
        assert result.policies[name].saved_kwh == pytest.approx(2 * 96 * 0.09, rel=0.01)
    assert result.recommended == "timer" and result.slurm_conf[0] == "SuspendTime=60"


def test_the_command_on_a_log_without_node_names_and_on_a_series(write, tmp_path):
    rows = [(*row[:5], "", row[6]) for row in office_hours(range(1, 4), 5)]
    arguments = ["--cluster", write("c.toml", cluster(4)), "--json", "--html", tmp_path / "a.html"]
    document = json.loads(cli("capacity", write("a.csv", log(rows)), *arguments).stdout)
    assert document["policies"]["oracle"]["kwh"] == close(2 * (24 * 0.3 + 72 * 0.01))
    assert list(document["policies"]) == ["always_on", "timer", "mpc", "default", "oracle"]
    assert (tmp_path / "a.html").read_text().count("<figure") == 3
    series = write("d.csv", csv("time cpu", *((at(n / 12), 2) for n in range(600))))
    document = json.loads(cli("capacity", series, *arguments).stdout)
    assert (document["mode"], document["policies"]["default"]["boots"]) == ("demand", 0)


def test_a_log_with_one_start_is_too_short(write):
    with pytest.raises(wattback.InputError, match="too little time"):
        wattback.capacity(write("a.csv", log(office_hours([1], 0))))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"no \[\[policies\]\]"),
        ("format = 2", "newer wattback"),
        ('[[policies]]\nkind = "nap"', "needs a kind"),
        ('[[policies]]\nkind = "idle_timer"', "lacks a setting"),
        ('[[policies]]\nkind = "idle_timer"\nafter_s = -1', "0 or more"),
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


def test_the_forest_learns_a_step_and_a_slope():
    rng = np.random.default_rng(0)
    signs = rng.random((4_000, 10), np.float32)
    outcomes = np.column_stack([signs[:, 0] > 0.5, 3 * signs[:, 1]]).astype(np.float32)
    model = forest.fit(signs, outcomes, outcomes, 0)
    assert forest.is_sound(**model, signs=10, outputs=2)
    trees, leaves = np.reshape(model["trees"], (-1, 4)), np.reshape(model["leaves"], (-1, 2))
    for row, truth in (([0.1, 0.2] + [0.5] * 8, [0, 0.6]), ([0.9, 0.7] + [0.5] * 8, [1, 2.1])):
        mean, roots = np.empty(2), np.array(model["roots"])
        forest.predict.py_func(roots, trees, leaves, np.array(row), roots.copy(), mean)
        assert mean == pytest.approx(truth, abs=0.15)
