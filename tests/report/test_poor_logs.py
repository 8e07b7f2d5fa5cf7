"""What the reports say of a log that covers little, or has no record of failures."""

from dataclasses import replace

import pytest

import wattback
from tests.support.helpers import CLUSTER, at, cli, csv
from tests.support.reports import page_of

# n1 and n2 are each busy for two of four hours, and n3 is idle: 2 kWh in all.
LOG = csv(
    "start end nodes cpus state",
    (at(0), at(2), "n1", 4, "completed"),
    (at(2), at(4), "n2", 4, "completed"),
)


@pytest.fixture
def three_days(data):
    """An export of the jobs that ended in three days, some of which ran for a week."""
    return data / "jobs/slurm-xdmod-ub/pozidriv.log.gz"


def words(done):
    return " ".join(done.stdout.split())


def test_a_replays_total_leaves_out_uncovered_energy_as_an_audits_does(write):
    given = (write("log.csv", LOG), "--cluster", write("c.toml", CLUSTER), "--price", "2")
    printed = words(cli("replay", *given, "--since", at(-2), check=True))
    # Three nodes of 100 W, for the two hours before the log.
    assert "Total 2 2 Uncovered, not in the total 0.6 0.6 Cost 4.00 4.00" in printed


def test_a_log_that_covers_nothing_is_not_said_to_have_nothing_to_save(three_days):
    done = cli("replay", three_days, "--idle-timer", "10m", check=True)
    assert words(done).startswith("An idle timer of 10m cannot be tested on this log")
    assert "Export a longer period" in done.stderr


def test_advice_on_such_a_log_leads_with_what_is_lacking(three_days):
    printed = words(cli("advise", three_days, check=True))
    assert "No saving can be shown, since a plan needs a longer log" in printed
    assert "of which the log covers 0%" in printed


def test_nodes_are_not_called_dependable_without_any_record_of_failures(write, tmp_path):
    done = cli("nodes", write("log.csv", LOG), "--html", tmp_path / "nodes.html", check=True)
    assert "2 nodes, 0 failures." in words(done) and "–" not in done.stdout
    assert "Dependability" not in (tmp_path / "nodes.html").read_text(encoding="utf-8")


def test_a_page_opens_with_four_of_many_notes_and_ends_with_the_rest(write):
    notes = tuple(f"Note {n}." for n in range(7))
    page = page_of(replace(wattback.audit(write("log.csv", LOG)), warnings=notes))
    opening, _, rest = page.partition("</header>")
    assert [note in opening for note in notes] == [True] * 4 + [False] * 3
    assert [note in rest for note in notes] == [False] * 4 + [True] * 3
    assert "3 more notes are at the end" in opening
