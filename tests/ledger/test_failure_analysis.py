import numpy as np
import pytest
from scipy import stats

from tests.support.helpers import at, close, csv, pluck
from wattback.ledger.distributions import fit_all

JOBS = "job user name submit start end nodes cpus state"


def run(job, hour, state="failed", user="a", name="sim", submit=None):
    return (
        job,
        user,
        name,
        at(hour if submit is None else submit),
        at(hour),
        at(hour + 1),
        "n1",
        4,
        state,
    )


def test_crash_loops_under_one_id_and_under_new_ones(audit):
    rows = [run(1, hour, name="retry") for hour in range(4)] + [
        run(1, 4, "completed", name="retry")
    ]
    rows += [run(10 + n, 10 + n) for n in range(3)]
    rows += [run(13, 13, "completed"), run(14, 14), run(15, 15)]  # a success ends the loop
    rows += [run(20 + n, 20 + n, name="sweep", submit=20) for n in range(3)]
    rows += [run(30 + n, 30 + n, user=f"u{n}") for n in range(3)]
    rows += [run(40 + n, 40 + 30 * n, name="rare") for n in range(3)]
    loops = audit(csv(JOBS, *rows)).tables["loops"].to_pylist()
    assert pluck(loops, "kind", "first_job", "last_job", "attempts") == [
        ("retried", "1", "1", 4),
        ("resubmitted", "10", "12", 3),
    ]
    assert pluck(loops, "kwh") == close([1.2, 0.9])


def test_a_loop_is_broken_by_a_success_that_was_submitted_long_before(audit):
    rows = [run(10 + n, 100 + 2 * n) for n in range(3)]
    assert len(audit(csv(JOBS, *rows)).tables["loops"]) == 1
    assert not audit(csv(JOBS, *rows, run(1, 101, "completed", submit=0))).tables["loops"]


def test_of_equally_costly_jobs_the_same_is_named_in_any_order(audit):
    rows = [run(job, job) for job in (3, 9, 5)]
    for order in (rows, rows[::-1], rows[1:] + rows[:1]):
        assert audit(csv(JOBS, *order)).tables["by_user"]["costliest_job"].to_pylist() == ["9"]


def test_owners_get_rates_as_well_as_totals(audit):
    rows = [
        run(1, 0),
        run(2, 1, "completed"),
        run(3, 2, "completed"),
        run(4, 3, "completed"),
        run(5, 4, user="b"),
    ]
    result = audit(csv(JOBS, *rows))
    users = result.tables["by_user"].to_pylist()
    assert pluck(users, "user", "failure_rate", "costliest_job") == [
        ("a", 0.25, "1"),
        ("b", 1, "5"),
    ]
    assert pluck(users, "lost_share") == close([0.25, 1])
    times = result.tables["run_times"].to_pylist()
    assert pluck(times, "line", "attempts", "median_s") == [
        ("completed", 3, 3600),
        ("failed", 2, 3600),
    ]


def test_overlapping_failures_are_one_and_open_ones_are_no_repair(audit):
    outages = csv(
        "node start end",
        ("n1", at(1), at(3)),
        ("n1", at(2), at(4)),
        ("n1", at(6), at(7)),
        ("n2", at(8), ""),
    )
    log = csv("start end nodes cpus", (at(0), at(10), "n3", 4))
    summary = audit(log, outages=outages).outages
    assert (summary.mtbf_h, summary.mttr_h) == close(((30 - 3 - 1 - 2) / 3, 2))


@pytest.mark.parametrize("name", ["weibull", "lognormal"])
def test_censored_fits_agree_with_scipy(name):
    family = {"weibull": stats.weibull_min, "lognormal": stats.lognorm}[name]
    true = family.rvs(0.7, scale=5000, size=2000, random_state=np.random.default_rng(1))
    seconds, ended = true.clip(max=12_000), true < 12_000
    shape, _, scale = family.fit(stats.CensoredData.right_censored(seconds, ~ended), floc=0)
    fits = fit_all(seconds, ended, np.ones(2000))
    assert fits[0].distribution == name
    assert (fits[0].shape, fits[0].scale_s) == close((shape, scale), rel=1e-3)
    exponential = next(fit for fit in fits if fit.distribution == "exponential")
    assert exponential.scale_s == close(seconds.sum() / ended.sum())


def test_too_few_durations_get_no_fit():
    assert fit_all(np.arange(1.0, 9), np.ones(8, bool), np.ones(8)) == []
