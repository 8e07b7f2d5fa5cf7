"""`wattback workflow`, as its users call it."""

import json
import math
import re

import numpy as np
import pytest

from tests.report.test_page import visit  # noqa: F401
from tests.support.helpers import CLUSTER, ROOT, at, cli, csv
from tests.support.reports import page_of, screen_of
from wattback import InputError
from wattback.commands.workflow import workflow
from wattback.studies.workflow import simulator

EXAMPLE = ROOT / "examples/workflow/ensemble.json"
MODES = ["no_failure", "micro_saved", "micro_lost", "macro"]
LAW = {"mtbf": "5d", "mttr": "2h"}
LANL = "outages/lanl-failures/LA-UR-05-7318-failure-data-1996-2005.csv.gz"


@pytest.fixture
def hour(write):
    return write("hour.stg", "1\n1 3600 0\n")


def test_the_command_prints_the_contract(tmp_path):
    page = tmp_path / "page.html"
    flags = "--nodes 4 --mtbf 5d --mttr 2h --runs 200 --json".split()
    done = cli("workflow", EXAMPLE, *flags, "--html", page, "--tables", tmp_path)
    found = json.loads(done.stdout)
    assert list(found["makespan_s"]) == list(found["usage_efficiency"]) == MODES
    # The longest chain stays on one node. At its end, the other results are 5 s away.
    assert found["makespan_s"]["no_failure"] == (3 + 42 + 4 + 1) * 3_600 + 5
    for mode, efficiency in found["usage_efficiency"].items():
        assert efficiency == found["makespan_s"]["no_failure"] / found["makespan_s"][mode]
    assert sorted(found["usage_efficiency"].values())[::-1] == [*found["usage_efficiency"].values()]
    assert page.read_text().count("<figure") == 2
    assert (tmp_path / "runs.csv").read_text().count("\n") == 1 + 3 * 200
    assert found == workflow(EXAMPLE, nodes=4, runs=200, **LAW).to_dict()


def test_without_failures_efficiency_is_one_and_nothing_is_recommended():
    result = workflow(EXAMPLE, nodes=3, mtbf="9999999999d", mttr="0")
    assert set(result.usage_efficiency.values()) == {1}
    assert {outcome.energy_efficiency.mean for outcome in result.modes.values()} == {1}
    assert result.recommendation.remedy == "none"
    assert "No failure touched" in screen_of(result)


def test_an_empty_trace_has_no_failures(hour, write):
    result = workflow(hour, nodes=2, outages=write("o.csv", "node,start,end\n"))
    assert set(result.usage_efficiency.values()) == {1}
    assert "no rows" in result.warnings[0] and "never fail" in screen_of(result)


def test_time_energy_and_money_by_arithmetic(hour, write):
    cluster = write("c.toml", "pue = 1.5\n" + CLUSTER)
    given = {"cluster": cluster, "price": 0.2, "carbon": 400, "time_scale": 2}
    result = workflow(hour, nodes=1, mtbf="2h", mttr="1h", runs=200_000, **given)
    busy_h, down_h = 2 * (math.e - 1), math.e - 1
    kwh, lost = 0.3 * busy_h + 0.1 * down_h, result.modes["micro_lost"]
    assert result.modes["no_failure"].kwh.mean == pytest.approx(0.6)
    found = lost.kwh.mean, lost.energy_efficiency.mean, lost.utilisation.mean, lost.useful_share
    assert found == pytest.approx((kwh, 0.6 / kwh, 2 / 3, 2 / busy_h), rel=0.01)
    assert (lost.cost, lost.co2_kg) == pytest.approx((kwh * 0.3, kwh * 0.6), rel=0.01)
    efficiency = 2 / (busy_h + down_h)
    assert result.closed_forms["exponential"]["micro"] == pytest.approx(efficiency)
    assert lost.usage_efficiency.mean == pytest.approx(efficiency, rel=0.01)


def test_a_run_that_never_ends_has_no_mean(hour, monkeypatch):
    monkeypatch.setattr(simulator, "MAX_EVENTS", 5_000)
    result = workflow(hour, nodes=1, mtbf="1m", mttr="1s", checkpoint_cost="1s", runs=50)
    assert result.makespan_s["macro"] is result.usage_efficiency["macro"] is None
    assert result.unfinished["macro"] == result.modes["macro"].runs == 5
    assert result.modes["macro"].usage_efficiency.high < 0.03
    assert "unfinished at the bound of 5,100" in result.warnings[0]
    assert result.recommendation.remedy == "checkpoints"
    assert "may never finish" in screen_of(result)
    assert "unfinished" in page_of(result)
    json.dumps(result.to_dict(), allow_nan=False)


def test_one_unfinished_run_is_not_averaged_away(hour, monkeypatch):
    monkeypatch.setattr(simulator, "MAX_EVENTS", 0)
    result = workflow(hour, nodes=1, mtbf="25m", mttr="1s", runs=400)
    assert 0 < result.unfinished["macro"] < result.modes["macro"].runs / 10
    assert result.makespan_s["macro"] is None


def test_a_remedy_pays_its_own_overhead(hour):
    result = workflow(hour, nodes=1, time_scale=100, mtbf="50h", mttr="0s", checkpoint_cost="6m")
    pick = result.recommendation
    assert pick.checkpoint_interval_s == pytest.approx(math.sqrt(2 * 360 * 180_000), rel=0.05)
    assert pick.overhead_s == 360 * (360_000 // pick.checkpoint_interval_s)
    assert pick.outcome.makespan_s.low > 360_000 + pick.overhead_s
    assert pick.saves_s.low < 180_000 * math.expm1(2) - pick.outcome.makespan_s.mean
    assert "Recommended: checkpoint every 3.1 h" in screen_of(result)


def test_replicas_win_where_checkpoints_are_dear(hour, write):
    cluster = write("c.toml", CLUSTER)
    result = workflow(hour, nodes=2, mtbf="40m", mttr="1m", checkpoint_cost="2h", cluster=cluster)
    assert (result.recommendation.remedy, result.recommendation.copies) == ("replicas", 2)
    assert result.recommendation.overhead_kwh == pytest.approx(0.3 - 0.1)


def flaky(write):
    """Ten nodes for 1,000 hours. The first five fail every hour or so."""
    rng = np.random.default_rng(0)
    rows = [
        (f"n{node}", at(hours), at(hours + 0.01))
        for node in range(5)
        for hours in rng.uniform(0, 1_000, 1_000)
    ]
    return {
        "outages": write("outages.csv", csv("node start end", *rows)),
        "cluster": write("c.toml", '[[nodes]]\nnames = "n[0-9]"\nwatts = [100, 300]'),
    }


def test_reliable_nodes_are_found_and_scored_later(hour, write):
    trace = flaky(write)
    result = workflow(hour, nodes=1, checkpoint_cost="2h", runs=500, **trace)
    assert result.recommendation.remedy == "reliable_nodes"
    assert result.recommendation.outcome.usage_efficiency.mean == 1
    assert result.usage_efficiency["micro_lost"] == pytest.approx(2 / math.e, rel=0.1)
    assert at(598) < result.scored.since.isoformat() < at(602)
    assert result.tables["nodes"]["failure_probability"].to_pylist() == pytest.approx(
        [1 - 1 / math.e] * 5 + [0] * 5, abs=0.02
    )
    calm = workflow(hour, nodes=2, pool="n[5-8],*9", runs=50, **trace)
    assert (calm.failures.nodes, calm.usage_efficiency["macro"]) == (5, 1)
    with pytest.raises(InputError, match="matches no node"):
        workflow(hour, nodes=1, pool="gpu*", **trace)


def test_a_thin_trace_says_so(hour, write):
    outages = write("o.csv", csv("node start end", ("n1", at(0), at(1)), ("n1", at(50), at(51))))
    notes = " ".join(workflow(hour, nodes=3, outages=outages, runs=100).warnings)
    assert "2 more replay" in notes and "only 2 failures" in notes and "same period" in notes


def test_the_gantt_accounts_for_every_task():
    result = workflow(EXAMPLE, nodes=4, runs=100, **LAW)
    spans = result.tables["gantt"].to_pylist()
    useful = [span for span in spans if span["kind"] == "useful"]
    assert len(useful) == len({span["task"] for span in useful}) == 10
    assert sum(s["end_s"] - s["start_s"] for s in useful) == pytest.approx(164 * 3_600)
    assert {"killed", "outage"} <= {span["kind"] for span in spans}
    lines = screen_of(result).splitlines()
    assert len(lines) <= 24 and lines[0].startswith("Failures add")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "Say how the nodes fail"),
        ({"mtbf": "1d"}, "both --mtbf and --mttr"),
        (LAW | {"outages": "o.csv"}, "either"),
        (LAW | {"since": "3d"}, "need --outages"),
        (LAW | {"mtbf": "0s"}, "--mtbf 0s"),
        (LAW | {"mttr": "4"}, "--mttr 4"),
        (LAW | {"nodes": 0}, "--nodes 0"),
        (LAW | {"runs": 0}, "--runs 0"),
        (LAW | {"runs": 10**6, "nodes": 100}, "Give 1 to 500,000"),
        (LAW | {"time_scale": math.nan}, "--time-scale nan"),
        (LAW | {"shape": 0}, "--shape 0"),
        (LAW | {"bandwidth": -1}, "--bandwidth -1"),
        (LAW | {"seed": -1}, "--seed"),
    ],
)
def test_bad_options(hour, given, message):
    with pytest.raises(InputError, match=message):
        workflow(hour, **{"nodes": 2} | given)


@pytest.mark.parametrize("format", ["dax", "x"])
def test_a_format_of_no_file_is_said_to_be_ignored(format):
    result = workflow("random", nodes=2, runs=2, format=format, **LAW)
    assert result.warnings[0].startswith(f"--format {format} is ignored")


def test_every_public_workflow_with_run_times_runs(data):
    patterns = "wfinstances/*-*-*.json*", "stg/*.stg", "pegasus-dax/generated/*"
    paths = [path for pattern in patterns for path in (data / "workflows").glob(pattern)]
    assert len(paths) == 16 + 3 + 7
    for path in paths:
        result = workflow(path, nodes=8, runs=3, **LAW)
        least_s = max(result.graph.critical_path_s, result.graph.work_s / 8)
        # Graham's bound for a list scheduler, and a little for the transfers.
        assert least_s * (1 - 1e-9) <= result.makespan_s["no_failure"] < 2.1 * least_s, path.name
        assert all(0 < share <= 1 for share in result.usage_efficiency.values()), path.name


def test_on_lanl_protection_lifts_a_poor_efficiency_past_90_percent(data):
    trace = {"outages": data / LANL, "pool": "2.*", "since": "2001-01-01", "until": "2003-01-01"}
    result = workflow("random:width=16", nodes=32, time_scale=24, runs=200, **trace)
    assert 0.3 < result.usage_efficiency["micro_lost"] < 0.6
    assert result.recommendation.outcome.usage_efficiency.low > 0.9


def test_names_stay_text_on_the_page(write):
    name = "<b>x</b>"
    rows = [(name, at(hours), at(hours + 0.1)) for hours in range(0, 40, 3)]
    outages = write("o.csv", csv("node start end", *rows))
    result = workflow(write("<b>.stg", "1\n1 3600 0\n"), nodes=1, outages=outages, runs=20)
    page = page_of(result)
    assert "&lt;b&gt;x" in page and not re.search(r"<b>(x|\.stg)", page)


@pytest.mark.real
def test_the_page_is_whole_and_fits_a_phone(visit):  # noqa: F811
    page = visit(workflow(EXAMPLE, nodes=4, runs=100, **LAW), 380)
    assert page.locator("#gantt svg path[fill='url(#paint-failed)']").count() >= 1
    assert "Recommended" in page.inner_text("#recommendation")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
