"""Packing keeps to the memory that the log shows. Expected values are worked out by hand."""

import pytest

import wattback
from tests.support.helpers import at, close, csv

NODES = '[[nodes]]\nnames = "n[1-2]"\ncpus = 8\nwatts = [100, 300]\noff_watts = 0\nstop_s = 0\n'


@pytest.mark.parametrize(
    ("hours", "gb", "more", "nodes_on", "said"),
    [
        (10, 50, "", 2, "taken to have 100 GB"),
        (10, 50, "memory_gb = 200", 1, None),
        (10, 4, "", 1, "taken to have 16 GB"),
        (2, 50, "", 1, "Give memory_gb"),
    ],
    ids=["memory is full", "memory is given", "2 GB a core", "too few to tell"],
)
def test_no_more_memory_is_packed_than_a_node_has_held(write, hours, gb, more, nodes_on, said):
    """Each hour, each of two nodes runs two jobs of 2 CPUs. By CPUs, one node holds all four."""
    rows = [(at(h), at(h + 1), f"n{1 + n % 2}", 2, gb) for h in range(hours) for n in range(4)]
    log = write("jobs.csv", csv("start end nodes cpus memory_gb", *rows))
    result = wattback.replay(log, cluster=write("c.toml", NODES + more), pack=True, idle_timer="6m")
    # A freed node is off after its 6 minutes. The rule may use it in the first hour, as it is on.
    choices_kwh = [(2 - nodes_on) * (hours - used_h - 0.1) * 0.1 for used_h in (0, 1)]
    assert close(result.change.saved_kwh) in choices_kwh
    assert result.change.added_wait_s == 0
    about_memory = [sentence for sentence in result.assumptions if "memory_gb" in sentence]
    assert any(said in each for each in about_memory) if said else not about_memory
