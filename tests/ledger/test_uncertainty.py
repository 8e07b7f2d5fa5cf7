"""The 80% ranges of an audit's totals."""

from dataclasses import astuple

import numpy as np
import pytest

from tests.support.helpers import at, close, csv

USED = "start end nodes cpus cpu_used_s"


def entry(names, watts, error, more=""):
    return f"[[nodes]]\nnames = '{names}'\ncpus = 4\nwatts = {watts}\nwatts_error = {error}\n{more}"


def test_a_kinds_nodes_err_together_and_kinds_err_apart(audit):
    log = csv(USED, *((at(0), at(1), f"n{n}", 4, 4 * 3600) for n in range(1, 5)))
    one_kind = audit(log, entry("n[1-4]", [100, 300], 0.2))
    assert astuple(one_kind.uncertainty.total_kwh) == close((1.2 / 1.2, 1.2 * 1.2))

    two_kinds = audit(log, entry("n[1-2]", [100, 300], 0.2) + entry("n[3-4]", [90, 300], 0.2))
    draws = np.random.default_rng(0).lognormal(0, np.log(1.2) / 1.2816, (200_000, 2))
    sampled = np.quantile(0.6 * draws.sum(1), [0.1, 0.9])
    assert astuple(two_kinds.uncertainty.total_kwh) == pytest.approx(sampled, rel=0.01)


def test_fitted_watts_have_their_held_out_error_and_no_doubt_of_the_load(audit):
    log = csv("start end nodes cpus", (at(0), at(1), "n1", 4))
    result = audit(log, entry("n[1-2]", [100, 300], 0.05, "fitted_to = 'meter'"), price=2)
    assert astuple(result.uncertainty.total_kwh) == close((0.4 / 1.05, 0.4 * 1.05))
    assert astuple(result.uncertainty.cost) == close((0.8 / 1.05, 0.8 * 1.05))


def test_doubtful_idle_power_widens_the_nodes_range_but_not_the_bills(audit):
    log = csv("start end nodes cpus", (at(0), at(1), "n1", 4))
    more = "fitted_to = 'meter'\nidle_watts_range = [60, 150]"
    span = audit(log, entry("n[1-2]", [100, 300], 0, more), price=2).uncertainty
    assert astuple(span.total_kwh) == close((0.32, 0.5))
    assert astuple(span.cost) == close((0.8, 0.8))
    assert "`fixed_watts`" in span.best_input
