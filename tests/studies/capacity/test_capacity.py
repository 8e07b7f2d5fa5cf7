"""`wattback capacity` on job logs."""

import json

import numpy as np
import pytest

import wattback
from tests.support.clusters import cluster, full, log, office_hours
from tests.support.helpers import at, cli, close, csv
from wattback.levers import policy_file
from wattback.levers.power import forest, margin
from wattback.levers.power.choice import simplest_near_best
from wattback.levers.power.features import FeatureTracker
from wattback.policy.view import JOB, Site, View

# A last submission at 9:00 on day 20 puts the split at 9:00 on day 12.
LAST = ("last", 24 * 20 + 9, 24 * 20 + 9, 24 * 20 + 17, "completed", "n9", "ann")
OFFICE = log([*office_hours(range(1, 9), 20, notice_h=0.25), LAST])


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
    # The live loop leaves one node on through each of the eight nights.
    assert default.mean_wait_s <= 30
    assert default.saved_kwh > 0.95 * (oracle.saved_kwh - 8 * 16 * 0.09)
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
    predicted_kwh = 8 * policy_file.load(folder / "policy.toml").predicted_kwh_a_day
    assert again.saved_kwh == pytest.approx(predicted_kwh, rel=0.01)


def mornings(seed, days=10, since_day=0, jobs=12):
    """Short jobs on nodes 1 to 4 at random times from 8 to 18, submitted up to 12 minutes ahead."""
    rng, rows = np.random.default_rng(seed), []
    for day in range(since_day, days):
        for slot in rng.choice(40, jobs, replace=False).tolist():
            start = 24 * day + 8 + slot // 4
            submit, end = start - rng.integers(3) / 10, start + rng.integers(1, 10) / 10
            state = str(rng.choice(["completed", "failed"], p=[0.8, 0.2]))
            rows.append(
                (f"{day}-{slot}", submit, start, end, state, f"n{slot % 4 + 1}", f"u{slot}")
            )
    return rows


def edges(days):
    """A job at each end of the period, which fix the split at six tenths of it."""
    return [(f"e{h}", h, h, h + 0.1, "completed", "n1", "ann") for h in (0, 24 * days)]


def choices(result):
    runner_up = result.runner_up and (result.runner_up.policy, result.runner_up.score.settings)
    policies = result.policy_file and result.policy_file.partition("[[policies]]")[2]
    settings = {name: score.settings for name, score in result.policies.items()}
    return result.recommended, runner_up, settings, policies, result.slurm_conf


@pytest.mark.parametrize(("seed", "max_wait"), [(0, "30s"), (1, "150s")])
def test_no_choice_depends_on_the_scored_part(write, seed, max_wait):
    earlier = [*edges(10), *mornings(seed, days=6)]
    results = [
        wattback.capacity(
            write(f"{jobs}.csv", log([*earlier, *mornings(seed + jobs, since_day=6, jobs=jobs)])),
            cluster=write("c.toml", cluster(4)),
            max_wait=max_wait,
            scheduler="slurm",
        )
        for jobs in (1, 38)
    ]
    assert results[0].recommended != "always_on" and results[0].scored == results[1].scored
    assert choices(results[0]) == choices(results[1])
    assert results[0].baseline_kwh < results[1].baseline_kwh


def test_a_broken_limit_is_reported_and_changes_no_recommendation(write):
    # Node 2 works without a pause for a day. In the scored part it gets a job every six hours.
    rows = [*full([1], 10), *full([2], 1)]
    rows += [(f"x{h}", h, h, h + 1, "completed", "n2", "bo") for h in range(147, 240, 6)]
    arguments = [write("a.csv", log(rows)), "--cluster", write("c.toml", cluster(2))]
    result = wattback.capacity(arguments[0], cluster=arguments[2], max_wait="10s")
    timer = result.policies["timer"]
    assert (result.recommended, result.keeps_limits, timer.boots) == ("timer", False, 16)
    assert timer.wait.max_s == 300 and timer.mean_wait_s > 10
    assert "over the 10 s allowed" in result.warnings[0]
    assert "breaks the limit of 10 s" in " ".join(cli("capacity", *arguments).stdout.split())


def test_boot_cost_is_charged_and_can_make_switching_pointless(write):
    # A night off saves about 1.4 kWh a node, which is worth 0.56 at 0.2 a kWh and a PUE of 2.
    path = write("a.csv", log(office_hours([1, 2], 10)))

    def study(boot_cost, **options):
        toml = write("c.toml", f"pue = 2\nboot_cost = {boot_cost}\n{cluster(2)}")
        return wattback.capacity(path, cluster=toml, max_wait="10m", **options)

    timer = study(0.4, price=0.2).policies["timer"]
    assert timer.boots and timer.saved_kwh_per_boot == close(timer.saved_kwh / timer.boots)
    assert timer.saved_cost == close(0.4 * timer.saved_kwh - 0.4 * timer.boots)
    assert study(0.8, price=0.2).recommended == "always_on"
    assert any("boots were not charged" in warning for warning in study(0.8).warnings)


def test_savings_on_nodes_that_the_log_never_shows_are_set_apart(write):
    result = wattback.capacity(
        write("a.csv", log(full([1, 2], 40, hours=24))), cluster=write("c.toml", cluster(4))
    )
    timer = result.policies["timer"]
    assert timer.saved_kwh == pytest.approx(0, abs=0.1)
    assert timer.doubtful_kwh == pytest.approx(2 * 16 * 24 * 0.09, rel=0.01)


def test_a_site_gets_only_what_its_scheduler_can_do(office):
    folder, unknown = office
    assert (unknown.scheduler, unknown.slurm_conf) == (None, ())
    pbs = wattback.capacity(
        folder / "log.csv", cluster=folder / "c.toml", max_wait="30s", scheduler="pbs"
    )
    settings = pbs.policies["timer"].settings
    assert (pbs.slurm_conf, settings["warm_pool"], settings["min_on"]) == ((), 0, 0)
    assert pbs.recommended != "default" and pbs.policies["default"].settings == settings


@pytest.mark.parametrize(
    ("savings", "expected"),
    [
        ({"plain": 95, "kept": 98, "controller": 100}, ("plain", "controller")),
        ({"plain": 94, "kept": 98, "controller": 100}, ("kept", "controller")),
        ({"plain": 80, "kept": 94, "controller": 100}, ("controller", "kept")),
        ({"plain": 100, "kept": 90}, ("plain", None)),
        ({}, (None, None)),
    ],
)
def test_the_simplest_policy_within_a_twentieth_of_the_best_is_recommended(savings, expected):
    assert simplest_near_best(list(savings.items())) == expected


def test_the_margin_covers_most_later_periods_and_follows_a_trend():
    jobs = np.full(9, 10.0)
    assert margin.cautious_mean_s(7 * jobs, jobs) == 7
    assert margin.cautious_mean_s(np.repeat([0, 0, 9], 3) * jobs, jobs) == 9
    batches = np.random.default_rng(0).normal(200, 40, (2_000, 15))
    kept = [row[9:].mean() / 10 <= margin.cautious_mean_s(row[:9], jobs) for row in batches]
    assert 0.8 < np.mean(kept) < 0.9  # one standard error: 83% by Student's t, with 8 degrees


def test_steady_demand_causes_no_switching(write):
    result = wattback.capacity(
        write("a.csv", log(full(range(1, 5), 10))),
        cluster=write("c.toml", cluster(6)),
        scheduler="slurm",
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


@pytest.mark.parametrize(("merge_repeats", "expected"), [(True, (2, 60 + 30)), (False, (4, 210))])
def test_the_feedback_counts_an_array_once_unless_an_older_file_says_not_to(
    merge_repeats, expected
):
    ones, zeros = np.ones(4), np.zeros(4, np.int64)
    site = Site(("a", "b", "c", "d"), zeros, *[ones] * 7)
    jobs = np.zeros(4, JOB)
    jobs["job"], jobs["user"], jobs["repeat"] = range(4), [0, 0, 0, 1], [0, 1, 1, 0]
    jobs["given_s"], jobs["start_s"] = 10, 10 + np.array([0, 0, 180, 30])

    def view(now_s, running):
        none = jobs[:0]
        return View(
            now_s, site, zeros, ones, ones > 0, ones, ones, none, running, none, none, zeros
        )

    tracker = FeatureTracker.starting_at(view(0.0, jobs[:0]))
    assert tracker.update(view(200.0, jobs), merge_repeats)[1:] == expected


def test_the_forest_learns_a_step_and_a_slope():
    rng = np.random.default_rng(0)
    features = rng.random((4_000, 10), np.float32)
    outcomes = np.column_stack([features[:, 0] > 0.5, 3 * features[:, 1]]).astype(np.float32)
    model = forest.fit(features, outcomes, outcomes, 0)
    assert model.is_sound(features=10, outputs=2)
    trees, leaves = np.reshape(model.trees, (-1, 4)), np.reshape(model.leaves, (-1, 2))
    for row, truth in (([0.1, 0.2] + [0.5] * 8, [0, 0.6]), ([0.9, 0.7] + [0.5] * 8, [1, 2.1])):
        mean, roots = np.empty(2), np.array(model.roots)
        forest.predict.py_func(roots, trees, leaves, np.array(row), roots.copy(), mean)
        assert mean == pytest.approx(truth, abs=0.15)
