"""What a large log needs, tried on small ones with the thresholds lowered."""

import numpy as np
import pytest

import wattback
from tests.support.clusters import cluster, full, log, office_hours
from tests.support.helpers import at, close
from wattback.core import limits, resources
from wattback.simulation import mapped, periods, size, sorting

DAY_US = 86_400_000_000


@pytest.fixture
def site(write):
    """For 21 days n1 is always busy and n2 by day, with 143 jobs in all. n3 runs none."""
    rows = full([1], 20) + office_hours([2], 21, notice_h=1)
    return write("log.csv", log(rows)), {"cluster": write("c.toml", cluster(3))}


def test_arrays_in_files_change_no_figure(site, monkeypatch):
    path, given = site
    given |= {"idle_timer": "10m", "price": 0.2}
    in_memory = wattback.replay(path, **given)
    monkeypatch.setattr(mapped, "MIN_ROWS", 1)
    monkeypatch.setattr(mapped, "BLOCK_ROWS", 7)
    in_files = wattback.replay(path, **given)
    assert in_files.change.boots == in_memory.change.boots == 22
    assert in_files.change.wait == in_memory.change.wait
    for name in ("saved_kwh", "saved_cost", "undone_kwh", "doubtful_kwh"):
        assert getattr(in_files.change, name) == close(getattr(in_memory.change, name))
    assert in_files.scenario.finished_node_hours == in_memory.scenario.finished_node_hours


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_sorts_are_numpys(seed):
    rng = np.random.default_rng(seed)
    keys = [rng.integers(most, size=300) for most in (2, 5, 10 ** (seed + 2))]
    assert (sorting.lexsort(keys) == np.lexsort(keys)).all()
    assert (sorting.by_group(keys[2]) == np.argsort(keys[2], kind="stable")).all()
    ours, theirs = sorting.numbered(keys[2]), np.unique(keys[2], return_inverse=True)
    assert all((a == b).all() for a, b in zip(ours, theirs, strict=True))


def test_a_sample_is_the_last_whole_weeks_that_fit(load):
    workload = load(log(full([1], 40)), cluster(1))  # six jobs a day
    span = workload.origin_us, workload.origin_us + 30 * DAY_US
    cases = {
        (180, 1): 30,
        (179, 1): 28,
        (84, 1): 14,
        (83, 1): 7,
        (41, 1): 6,
        (2, 1): 1,
        (2, 14): 14,
    }
    for (most, least_days), days in cases.items():
        found = periods.latest_weeks(workload, span, most, least_days)
        assert found == (span[1] - days * DAY_US, span[1])


class TestLimit:
    @pytest.fixture(autouse=True)
    def _fifty_jobs(self, monkeypatch):
        monkeypatch.setattr(size, "ALWAYS_ALLOWED", 50)
        monkeypatch.setattr(resources, "memory_bytes", lambda: 0.5e9)

    @pytest.mark.parametrize("command", [wattback.replay, wattback.advise, wattback.capacity])
    def test_a_larger_log_is_refused_before_it_is_priced(self, command, site, monkeypatch):
        monkeypatch.delattr("wattback.ledger.engine.connect")
        message = "has 143 jobs.* about 50 in the 0.5 GB of memory.* --since and --until"
        with pytest.raises(wattback.InputError, match=message):
            command(site[0], **site[1])

    def test_a_shorter_period_mends_it(self, site):
        result = wattback.replay(site[0], **site[1], since=at(48), until=at(120), idle_timer="1h")
        # In three days n1 is full, n2 is for 8 hours of each, and n3 is idle.
        assert result.baseline.total_kwh == close(72 * 0.3 + 24 * 0.3 + 48 * 0.1 + 72 * 0.1)
        assert result.baseline.coverage.covered_share == 1 and result.change.boots == 3
        assert any("only the jobs of the period" in warning for warning in result.warnings)
        with pytest.raises(wattback.InputError, match="This period has"):
            wattback.replay(site[0], **site[1], since=at(48))


def test_the_limit_follows_what_is_scarcest(monkeypatch):
    needs = size.Needs(size.Need(1e9, 500), size.Need(2e9, 1_000), size.Need(0, 1e-3))
    for memory, addresses, expected in (
        (3e9, np.inf, 4_000_000),
        (3e9, 4e9, 2_000_000),
        (1e12, np.inf, limits.REPLAYED_JOBS),
    ):
        monkeypatch.setattr(resources, "memory_bytes", lambda size=memory: size)
        monkeypatch.setattr(resources, "address_space_bytes", lambda size=addresses: size)
        assert size.most_jobs(needs)[0] == expected
