"""Advice on a large log, tried on one of 60 days with the thresholds lowered."""

import pytest

import wattback
from tests.support.clusters import cluster, full, log
from tests.support.helpers import at, close, csv
from tests.support.reports import page_of
from wattback.advice import sampling
from wattback.core import resources
from wattback.report.commands.advise import text
from wattback.simulation import fidelity, size

ROWS = full([1, 2], 60)  # twelve jobs a day, and n3 runs none


@pytest.fixture
def advise(write, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SEARCHED", 200)
    monkeypatch.setattr(fidelity, "MAX_RESCHEDULED", 100)
    events = write("events.csv", csv("node start end kind", ("n1", at(0), at(0), "maintenance")))
    given = {"cluster": write("c.toml", cluster(3)), "outages": events, "scheduler": "slurm"}
    return lambda rows: wattback.advise(write("log.csv", log(rows)), **given)


def days(period):
    return (period.until - period.since).days


def test_weeks_stand_for_the_rest_and_the_result_says_so(advise, monkeypatch):
    advice = advise(ROWS)
    sampled, (action,) = advice.sampled, advice.actions
    assert (days(sampled.search), days(sampled.rescheduled), days(advice.scored)) == (14, 7, 24)
    assert advice.chosen_on == sampled.search and sampled.search.until == advice.scored.since
    assert days(sampled.rescheduled_in_search) == 7
    # The figures are of all 24 days, in both ways: n3 is off, at 10 W in place of 100.
    assert action.saves_kwh == pytest.approx(24 * 24 * 0.09, rel=0.002)
    assert action.other_way.saves_kwh == close(action.saves_kwh)
    assert advice.closeness.scored == advice.scored
    for shown in (text.context(advice), page_of(advice)):
        assert "chosen on a sample: the 2 weeks from" in shown
        assert "with the log" in shown and "on a sample: the week from" in shown
    assert advice.to_dict()["sampled"]["rescheduled"]["since"]

    monkeypatch.setenv("WATTBACK_THREADS", "3")
    monkeypatch.setattr(size, "MIN_JOBS_FOR_THREADS", 0)
    monkeypatch.setattr(resources, "memory_bytes", lambda: 1e10)
    assert advise(ROWS).to_dict() == advice.to_dict()


@pytest.mark.parametrize("first_day", [40, 55], ids=["before the sample", "in it"])
def test_waits_that_our_scheduler_does_not_give_are_found(advise, first_day):
    """For two days, jobs wait ten hours in the log although their nodes are free."""
    rows = [
        (job, submit - 10 * (first_day <= start / 24 < first_day + 2), start, *rest)
        for job, submit, start, *rest in ROWS
    ]
    advice = advise(rows)
    assert advice.closeness is None and advice.combined.other_way is None
    assert days(advice.sampled.rescheduled) == 7
