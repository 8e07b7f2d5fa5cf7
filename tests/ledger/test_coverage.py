"""Missing data is not idle time: gaps between exports, their edges, and rejected rows."""

import random

import pytest

import wattback
from tests.support.helpers import CLUSTER, START, at, close, csv, wh
from tests.support.reports import page_of
from wattback.report.commands.audit import text as audit_text

JOBS = "job start end nodes cpus state"
BUSY_CLUSTER = CLUSTER.replace("n[1-3]", "n[1-40]")


def hours(moment):
    return (moment - START).total_seconds() / 3600


def gaps(result):
    return [(hours(gap.since), hours(gap.until), gap.cause) for gap in result.coverage.uncovered]


def hourly(first, last):
    """A job of one hour on n1, every hour."""
    return [(hour, at(hour), at(hour + 1), "n1", 4, "completed") for hour in range(first, last)]


def steady():
    """Forty nodes, each busy with one job after another from long before day 0 to after day 20."""
    rng, jobs = random.Random(1), []
    for node in range(1, 41):
        start = -rng.randint(200, 300)
        while start < 700:
            end = start + rng.choice([1, 1, 2, 96])
            jobs.append((len(jobs), start, end, f"n{node}"))
            start = end
    return sorted(jobs, key=lambda job: job[1])


def export(jobs, keep):
    rows = ((n, at(a), at(b), node, 4, "completed") for n, a, b, node in jobs if keep(a, b))
    return csv(JOBS, *rows)


class TestEdges:
    """Jobs of 96 hours take 96% of the load, so 5% of it is still missing after 91 hours."""

    def test_jobs_that_started_in_the_period_have_a_leading_ramp(self, audit):
        result = audit(export(steady(), lambda start, _: 0 <= start < 480), BUSY_CLUSTER)
        (_, ramp_ends, cause), (last_start, _, _) = gaps(result)
        assert (ramp_ends, cause) == (pytest.approx(91, abs=4), "edge")
        assert last_start == pytest.approx(480, abs=6)
        assert result.lines["idle"].kwh < 0.001 * result.covered_kwh

    def test_jobs_that_ended_in_the_period_have_a_trailing_ramp(self, audit):
        result = audit(export(steady(), lambda _, end: 0 < end <= 480), BUSY_CLUSTER)
        (_, first_end, _), (ramp_begins, _, cause) = gaps(result)
        assert (ramp_begins, cause) == (pytest.approx(480 - 91, abs=6), "edge")
        assert first_end == pytest.approx(0, abs=6)
        assert result.lines["idle"].kwh < 0.001 * result.covered_kwh

    def test_an_export_with_the_jobs_begun_before_it_has_no_edge_in_its_period(self, audit):
        log = export(steady(), lambda start, end: end > 0 and start < 480)
        assert gaps(audit(log, BUSY_CLUSTER, since=at(6), until=at(474))) == []

    def test_one_long_job_makes_no_edge(self, audit):
        long_job = (1000, at(100), at(400), "n2", 4, "completed")
        assert gaps(audit(csv(JOBS, *hourly(0, 480), long_job))) == []

    def test_a_job_that_outlasts_the_export_does_not_make_the_others_idle(self, audit):
        long_job = (1000, at(10), at(200), "n2", 4, "completed")
        assert gaps(audit(csv(JOBS, *hourly(0, 48), long_job))) == [(48, 200, "no_export")]


class TestNamedPeriods:
    def test_time_beyond_the_log_is_uncovered(self, audit):
        result = audit(csv(JOBS, *hourly(0, 2)), since=at(-1), until=at(5))
        assert wh(result) == close({"completed": 600, "idle": 400, "uncovered": 4 * 300})
        assert result.coverage.covered_share == close(2 / 6)

    def test_a_hole_stays_uncovered(self, audit):
        log = csv(JOBS, *hourly(0, 24), *hourly(240, 264))
        assert gaps(audit(log, since=at(0), until=at(264))) == [(24, 240, "no_jobs")]


class TestBetweenExports:
    @pytest.fixture
    def audit_of(self, write):
        def run(*parts):
            logs = [write(f"{n}.csv", csv(JOBS, *rows)) for n, rows in enumerate(parts)]
            return wattback.audit(*logs, cluster=write("cluster.toml", CLUSTER))

        return run

    def test_a_missed_day_is_uncovered_although_long_jobs_span_it(self, audit_of):
        long_job = (1000, at(20), at(60), "n2", 4, "completed")
        result = audit_of([*hourly(0, 24), long_job], [long_job, *hourly(48, 72)])
        assert gaps(result) == [(24, 48, "no_export")]

    def test_half_a_day_between_two_busy_exports_is_uncovered(self, audit_of):
        assert gaps(audit_of(hourly(0, 72), hourly(84, 160))) == [(72, 84, "no_export")]

    def test_the_night_between_daily_exports_is_idle(self, audit_of):
        assert gaps(audit_of(hourly(8, 18), hourly(32, 42))) == []

    def test_a_store_keeps_each_period_and_a_late_import_fills_the_gap(self, write, tmp_path):
        def after_importing(first, last):
            log = write("day.csv", csv(JOBS, *hourly(first, last)))
            return gaps(wattback.audit(wattback.import_history(log, output=tmp_path / "store")))

        assert after_importing(0, 24) == []
        assert after_importing(48, 72) == [(24, 48, "no_export")]
        assert after_importing(24, 48) == []


class TestRejectedRows:
    @staticmethod
    def damaged(rows, *places):
        return [(r[0], "####", *r[2:]) if n in places else r for n, r in enumerate(rows)]

    def test_the_time_between_its_neighbours_is_uncovered(self, audit):
        result = audit(csv(JOBS, *self.damaged(hourly(0, 24), 10)))
        assert gaps(result) == [(9, 12, "rejected_rows")]
        assert result.lines["idle"].kwh == close(21 * 0.2)

    def test_in_an_unsorted_file_it_may_have_run_at_any_time(self, audit):
        rows = random.Random(0).sample(hourly(0, 24), 24)
        assert "idle" not in wh(audit(csv(JOBS, *self.damaged(rows, 5, 6))))

    def test_a_sound_export_of_the_same_time_fills_in(self, write):
        bad = write("bad.csv", csv(JOBS, *self.damaged(hourly(0, 24), 10)))
        assert gaps(wattback.audit(bad, write("good.csv", csv(JOBS, *hourly(0, 24))))) == []


def test_a_report_has_one_total(audit):
    log = csv(JOBS, *hourly(0, 10))
    result = audit(log, f"currency = 'EUR'\n{CLUSTER}", until=at(20), price=100, price_unit="kWh")
    assert (result.covered_cost, result.cost) == close((500, 800))
    assert "cost 500 EUR" in audit_text.total(result)
    html = page_of(result)
    assert "<b>500 EUR</b>" in html and "<td>500</td>" in html and ">800" not in html
