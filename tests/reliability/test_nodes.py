"""`wattback nodes`: metrics on paper, and what the ranking may and may not claim."""

import json

import numpy as np
import pytest
from scipy import stats

import wattback
from tests.support.helpers import at, cli, close, csv, pluck

OUTAGES = "node start end kind"


@pytest.fixture
def nodes(write):
    def run(*rows, cluster=None, **options):
        log = write(
            "outages.csv",
            csv(OUTAGES, *((n, at(a), b and at(b), *(k or ["failure"])) for n, a, b, *k in rows)),
        )
        return wattback.nodes(log, cluster=cluster and write("c.toml", cluster), **options)

    return run


def row_of(result, name):
    return next(row for row in result.tables["nodes"].to_pylist() if row["node"] == name)


def random_failures(seed, rates_a_day, days):
    rng = np.random.default_rng(seed)
    return [
        (f"n{n}", hour, hour + 1)
        for n, rate in enumerate(rates_a_day)
        for hour in rng.uniform(0, 24 * days, rng.poisson(rate * days))
    ]


def test_metrics_on_paper(nodes):
    # Up for 2 h (cut by the start), 10, 30, 20 (cut by maintenance) and 26 (cut by the end).
    rows = [
        ("a", 2, 4),
        ("a", 14, 16),
        ("a", 15, 18),
        ("a", 48, 49),
        ("a", 69, 74, "maintenance"),
        ("b", 90, ""),
        ("b", 5, 5),
    ]
    result = nodes(*rows, since=at(0), until=at(100), horizon="8h")
    a = row_of(result, "a")
    assert (a["failures"], a["availability"], a["mtbf_h"], a["mttr_h"]) == close(
        (3, 0.88, 88 / 3, 7 / 3)
    )
    # Kaplan-Meier puts a quarter on 10 h, and the rest on 30 h.
    assert (a["dependability"], a["stability"], a["class"]) == (
        1,
        close(0.25 * 1 + 0.75 * 3),
        "temporal",
    )
    assert row_of(nodes(*rows, since=at(0), until=at(100), horizon="12h"), "a")[
        "dependability"
    ] == close(0.75)
    assert (row_of(result, "b")["down"], row_of(result, "b")["mttr_h"]) == (True, 0)
    cleaning = result.outages
    assert (
        cleaning.failures,
        cleaning.merged,
        cleaning.zero_length,
        cleaning.open,
        cleaning.planned,
    ) == (5, 1, 1, 1, 1)
    assert (result.prediction, a["failure_probability"]) == ("not_enough_failures", None)
    assert result.fleet["mtbf_h"] == close((88 + 90) / 5)


def test_a_time_up_that_a_boot_began_and_a_failure_ended_is_whole(nodes):
    # Each day the node is up for 4 h and fails, then is up for 1 h and is switched off.
    rows = [
        row for h in range(0, 240, 24) for row in (("a", h, h + 18, "off"), ("a", h + 22, h + 23))
    ]
    result = nodes(*rows, since=at(0), until=at(300), horizon="8h")
    # Of the 11 times up that reach 4 h, only the last goes on.
    assert result.fleet["dependability"] == close(1 / 11)


def test_dependability_is_scipys_kaplan_meier(nodes):
    rng = np.random.default_rng(3)
    rows, whole, censored = [], [], []
    for node in range(30):
        starts = np.sort(rng.choice(np.arange(2, 990, 4), rng.integers(1, 6), replace=False))
        rows += [(f"n{node}", int(start), int(start) + 1) for start in starts]
        whole += list(np.diff(starts) - 1)
        censored += [starts[0], 999 - starts[-1]]
    curve = stats.ecdf(stats.CensoredData(uncensored=whole, right=censored)).sf
    result = nodes(*rows, since=at(0), until=at(1000), horizon="200h")
    assert result.fleet["dependability"] == close(curve.evaluate(200))


def test_profiles_go_by_the_local_clock(nodes):
    # The record is two weeks from a Monday. Berlin is an hour ahead.
    result = nodes(
        ("a", 2, 3), ("a", 26, 26.5), since=at(0), until=at(336), timezone="Europe/Berlin"
    )
    profile = {
        (row["by"], row["slot"]): row["availability"]
        for row in result.tables["node_profiles"].to_pylist()
    }
    assert (profile["hour", 2], profile["hour", 3]) == close((1 - 1.5 / 14, 1))
    assert [profile["weekday", day] for day in range(3)] == close([1 - 1 / 48, 1 - 0.5 / 48, 1])


def test_flaky_nodes_rank_first_with_calibrated_risks(nodes):
    rates = np.where(np.arange(100) % 20 == 7, 0.1, 0.005)
    result = nodes(
        *random_failures(1, rates, 700), cluster="[[nodes]]\nnames = 'n[0-100]'\ncpus = 1"
    )
    rows = result.tables["nodes"].to_pylist()
    assert set(pluck(rows[:5], "node")) == {"n7", "n27", "n47", "n67", "n87"}
    risks = pluck(rows, "failure_probability")
    assert np.mean(risks[:5]) == pytest.approx(1 - np.exp(-0.7), abs=0.12)
    assert np.mean(risks[5:]) == pytest.approx(1 - np.exp(-0.035), rel=0.3)
    assert all(pluck(rows[:5], "why")) and row_of(result, "n100")["failure_probability"] > 0


def test_one_node_with_most_failures_in_a_short_history_ranks_first(nodes):
    rows = [("n7", 48 * n + 5, 48 * n + 9) for n in range(14)] + [
        (f"n{n}", 40 * n, 40 * n + 2) for n in (1, 4, 12)
    ]
    first = (
        nodes(*rows, cluster="[[nodes]]\nnames = 'n[1-50]'\ncpus = 1", horizon="2d")
        .tables["nodes"]
        .to_pylist()[0]
    )
    assert first["node"] == "n7" and first["failure_probability"] > 0.3


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_not_ranked(nodes, seed):
    result = nodes(*random_failures(seed, [0.02] * 80, 300))
    assert result.prediction == "no_signal"
    (risk,) = set(result.tables["nodes"]["failure_probability"].to_pylist())
    assert risk == pytest.approx(1 - np.exp(-0.14), rel=0.3)


def test_many_nodes_going_down_together_are_one_incident(nodes):
    result = nodes(
        *[(f"n{n}", 100 + n / 100, 102) for n in range(20)], ("n1", 5, 6), ("n2", 300, 301)
    )
    assert result.tables["incidents"]["failures"].to_pylist() == [20]


def test_selection_risk_weighs_speed():
    from wattback.reliability.ranking import selection_risk_s

    risk = selection_risk_s(
        np.array([0.19, 0.1, 0.5]), np.array([2.0, 1, 1]), np.array([True, True, False]), 100
    )
    assert risk[:2] == close([0.1 * (25 + 100) - 0.9 * 50, 0.1 * (50 + 50) + 0.9 * 50])
    assert np.isnan(risk[2])


def test_the_command_gives_the_contracts_keys_and_one_nodes_reasons(write):
    rows = [
        (n, at(a), at(b), "<b>dimm") for n, a, b in random_failures(2, [0.2] + [0.01] * 29, 200)
    ]
    log = write("o.csv", csv("node start end reason", *rows))
    document = json.loads(cli("nodes", log, "--backtest", "--json").stdout)
    assert document["nodes"][0]["node"] == "n0"
    assert {
        "mtbf_h",
        "mttr_h",
        "stability",
        "dependability",
        "failure_probability",
        "suspect",
    } <= set(document["nodes"][0])
    assert len(document["backtest"]) == 7
    assert {"auc", "brier_skill", "top_tenth"} <= set(document["backtest"]["default"])
    assert "<b>dimm" in cli("nodes", log, "--node", "n0").stdout
    for option, message in [
        ("--node=n00", "Did you mean n0?"),
        ("--horizon=soon", "is no duration"),
    ]:
        done = cli("nodes", log, option)
        assert done.returncode == 2 and message in done.stderr


def test_short_and_unsuited_histories_say_so(nodes, write):
    result = nodes(*random_failures(0, [1] * 5, 8), backtest=True)
    assert result.backtest is None and any("shorter --horizon" in w for w in result.warnings)
    with pytest.raises(wattback.InputError, match="no outages, and no jobs with node names"):
        wattback.nodes(write("j.csv", csv("start end cpus", (0, 9, 1))))


def test_time_that_the_outage_log_does_not_cover_is_not_time_up(nodes, write):
    rows = random_failures(4, [0.1] * 20, 30)
    plain = nodes(*rows)
    assert nodes(*rows, ("old", -17_000, "")).period == plain.period
    jobs = write(
        "jobs.csv",
        csv("start end nodes cpus", *((at(h), at(h + 1), "n1", 1) for h in range(24, 2900, 24))),
    )
    both = wattback.nodes(jobs, outages=jobs.with_name("outages.csv"))
    assert both.period.until == plain.period.until
    for result in (both, nodes(*rows, until=at(8000))):
        assert any("far beyond the outage records" in warning for warning in result.warnings)


def test_maintenance_counts_outside_the_failures_and_bars_a_node(nodes):
    result = nodes(*random_failures(1, [0.5, 0.05, 0], 60), ("n2", 1500, "", "maintenance"))
    assert (result.outages.planned, row_of(result, "n2")["selection_risk_h"]) == (1, None)


def test_one_flapping_node_is_no_incident(nodes):
    flaps = [("n7", 30 * n + k / 40, 30 * n + k / 40 + 0.01) for n in range(23) for k in range(4)]
    result = nodes(*flaps, *random_failures(0, [0.05] * 20, 29))
    assert (result.incidents, result.prediction, result.tables["nodes"]["node"][0].as_py()) == (
        0,
        "ranked",
        "n7",
    )


@pytest.mark.parametrize(("horizon", "days"), [("1m", 1 / 1440), ("1h", 1 / 24)])
def test_short_horizons_are_calibrated(nodes, horizon, days):
    risks = nodes(*random_failures(5, [0.02] * 20, 365), horizon=horizon).tables["nodes"][
        "failure_probability"
    ]
    assert np.mean(risks.to_pylist()) == pytest.approx(0.02 * days, rel=0.35)
