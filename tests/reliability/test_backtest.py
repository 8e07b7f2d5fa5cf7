"""The predictors and their scores, against plain loops; and that none sees the future."""

from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy import stats

import wattback
from tests.support.helpers import close
from wattback.core.spells import Spells
from wattback.reliability import backtest, paper, risk, scores
from wattback.reliability.record import OutageRecord

HOUR, UTC = 3600.0, ZoneInfo("UTC")
MONDAY = 4 * 24 * HOUR


def random_record(seed, nodes=20, hours=600, count=400):
    rng = np.random.default_rng(seed)
    start = MONDAY + rng.uniform(0, hours * HOUR, count)
    node = (nodes * rng.random(count) ** 2).astype(int)
    failures = Spells(node, start, start + rng.exponential(5 * HOUR, count)).merged()
    edges = MONDAY, MONDAY + hours * HOUR
    life = (np.full(nodes, edge) for edge in edges)
    return OutageRecord(
        tuple(map(str, range(nodes))), np.arange(nodes) % 2, *life, failures, failures[:0], *edges
    )


def steps_of(record, hours=600):
    return paper.sample(record, MONDAY + np.arange(hours + 1) * HOUR, 4, UTC)


@pytest.mark.parametrize("seed", range(3))
def test_no_forecast_sees_the_future(seed):
    record, step = random_record(seed), np.array([400])
    now = MONDAY + step * HOUR
    past, other = record.before(now[0]).failures, random_record(seed + 50).failures
    # Another future: open repairs end at other times, and other failures follow.
    past = Spells(past.node, past.start, np.where(np.isinf(past.end), now[0] + 1, past.end))
    changed = OutageRecord(
        **vars(record) | {"failures": (past + other[other.start > now[0] + 2]).merged()}
    )

    def forecasts(record):
        steps = steps_of(record)
        default = backtest.default_forecasts(record, risk.panel(record, now, 4 * HOUR), 4 * HOUR)
        found = (
            paper.bayes(steps, step, [100])[0],
            paper.nearest_neighbour(steps, step),
            paper.pattern_matching(steps, step),
        )
        return np.concatenate([default.ravel(), *(chances.ravel() for chances in found)])

    assert not np.array_equal(steps_of(record).fails[400], steps_of(changed).fails[400])
    assert forecasts(changed) == close(forecasts(record))


def test_a_watch_knows_the_same_whether_told_at_once_or_hour_by_hour():
    """With one failure every two hours there is no incident, whose bar moves with time."""
    record = random_record(0)
    start = MONDAY + (np.arange(250) * 2 + 0.5) * HOUR
    failures = Spells(np.arange(250) ** 2 % 19, start, start + np.arange(250) % 7 * HOUR).merged()
    left = np.where(np.arange(20) == 19, MONDAY + 100 * HOUR, record.left)
    record = OutageRecord(**vars(record) | {"failures": failures, "left": left})
    times = MONDAY + np.arange(400) * HOUR
    at_once, stepped = (risk.panel(record, t, HOUR).features[-1] for t in (times[-1:], times))
    assert at_once == pytest.approx(stepped, abs=1e-5)


def test_the_papers_predictors_meet_plain_loops():
    steps, now, length = steps_of(random_record(1)), 500, 3
    at = np.array([now])
    patterns, bayes = (
        paper.pattern_matching(steps, at, length)[0, 0],
        paper.bayes(steps, at, [300])[0][0, 0],
    )
    nearest = paper.nearest_neighbour(steps, at)[0, 0]
    for node in range(20):
        up, fails = steps.up[:, node], steps.fails[:, node]
        text = "1" * (length - 1) + "".join(str(int(state)) for state in up)
        found = [fails[i] for i in range(now - 3) if text.startswith(text[now : now + length], i)]
        assert patterns[node] == close(np.mean(found) if found else 0)

        past = range(now - 300, now - 3)
        features = [(lambda i: i % 24, 24), (lambda i: i // 24 % 7, 7), (up.__getitem__, 2)]
        joint = []
        for label in (False, True):
            rows = [i for i in past if fails[i] == label]
            likelihoods = [
                (sum(f(i) == f(now) for i in rows) + 1) / (len(rows) + n) for f, n in features
            ]
            joint.append((len(rows) + 1) * np.prod(likelihoods))
        assert bayes[node] == close(joint[1] / sum(joint))
        if up[now - 168] == up[now]:
            assert nearest[node] == fails[now - 168]


def test_duration_accuracy_gives_partial_credit():
    one = Spells(np.array([0]), np.array([MONDAY + 3 * HOUR]), np.array([MONDAY + 9 * HOUR]))
    record = OutageRecord(**vars(random_record(0, nodes=2)) | {"failures": one})
    everywhere = np.ones((1, 2), bool)
    scored = paper.accuracy(steps_of(record), np.array([0]), everywhere, everywhere, everywhere)
    assert scored == close({"instant_accuracy": 1, "duration_accuracy": (0.75 + 1) / 2})


def test_scores_meet_their_definitions():
    rng = np.random.default_rng(0)
    chance = np.round(rng.random((30, 40)), 1)
    failed, known = rng.random((30, 40)) < chance, np.ones((30, 40), bool)
    skill = scores.skill(chance, failed, known, 0.3, seed=0)
    assert skill.auc == close(
        stats.mannwhitneyu(chance[failed], chance[~failed]).statistic
        / failed.sum()
        / (~failed).sum()
    )
    assert skill.brier_skill == close(
        1 - np.mean((chance - failed) ** 2) / np.mean((0.3 - failed) ** 2)
    )
    tops = (np.argsort(-chance + rng.random(chance.shape) / 100)[:, :4] for _ in range(300))
    caught = np.mean([np.take_along_axis(failed, top, axis=1).sum() for top in tops])
    assert skill.top_tenth == close(caught / failed.sum(), rel=0.01)
    assert skill.intervals["auc"].low < skill.auc < skill.intervals["auc"].high
    flat = scores.skill(np.full((30, 40), 0.3), failed, known, 0.3, seed=0)
    assert (flat.auc, flat.brier_skill, flat.top_tenth) == close((0.5, 0, 0.1))


def test_on_googles_machines_the_default_has_skill(data):
    result = wattback.nodes(data / "jobs/google-2011/machine_events", horizon="1d", backtest=True)
    assert (len(result.tables["nodes"]), result.prediction) == (12_583, "ranked")
    assert result.backtest["default"].intervals["auc"].low > 0.5
    assert result.backtest["default"].brier_skill > max(0, result.backtest["own_rate"].brier_skill)


def test_on_skype_the_default_beats_the_papers_predictors(data):
    found = wattback.nodes(
        data / "outages/skype-availability", horizon="1d", backtest=True
    ).backtest
    assert found["default"].brier < min(
        found[m].brier for m in ("bayes", "nearest_neighbour", "pattern_matching")
    )
