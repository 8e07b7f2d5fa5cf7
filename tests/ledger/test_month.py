"""The monthly report."""

import json
from datetime import UTC, datetime

import pytest

import wattback
from tests.support.helpers import cli, close, csv, pluck
from tests.support.reports import page_of
from wattback import InputError
from wattback.commands import inputs
from wattback.readers.slurm.fetch import Fetched

CLUSTER = (
    'pue = 2\ntimezone = "Europe/Berlin"\n[[nodes]]\nnames = "secret1"\ncpus = 4\n'
    'watts = [100, 1000]\n[[remap]]\nuser = "secret-user"\nto = "completed"\n'
)


def log(*jobs):
    rows = ((f"2026-{a}", f"2026-{b}", "secret1", 4, "completed", who) for a, b, who in jobs)
    return csv("start end nodes cpus state account", *rows)


# October has 745 hours in Berlin, and September 720.
LOG = log(
    ("08-31T00:00", "08-31T01:00", "secret-old"),
    ("08-31T01:00", "09-02T00:00", "secret-old"),
    ("09-02T00:00", "10-01T10:00", "secret-a"),
    ("10-02T00:00", "11-01T05:00", "<b>"),
    ("11-01T06:00", "11-01T07:00", "<b>"),
)


def test_two_months_side_by_side(audit):
    result = audit(LOG, CLUSTER, month="2026-10", price=0.5, carbon=100)
    rows = result.tables["month"].to_pylist()
    assert pluck(rows, "account") == ["<b>", "secret-a", "secret-old", None]
    assert pluck(rows, "kwh") == close([721, 10, 0, 1.4])
    assert pluck(rows, "previous_kwh") == close([0, 696, 24, 0])
    assert pluck(rows, "cost") == close([721, 10, 0, 1.4])
    assert pluck(rows[:3], "previous_cpu_hours") == close([0, 2784, 96])
    month = result.month
    assert (result.total_kwh, month.current.total.co2_kg) == close((732.4, 146.48))
    assert (month.current.covered_share, month.previous.covered_share) == (1, 1)


def test_a_month_that_the_log_misses_is_null(audit):
    result = audit(LOG, CLUSTER, month="2026-08")
    assert result.month.previous.total is None
    assert set(result.tables["month"]["previous_kwh"].to_pylist()) == {None}
    assert result.month.current.covered_share == close(1 / 31)
    assert result.lines["uncovered"].kwh == close(72)
    assert sum(result.tables["month"]["kwh"].to_pylist()) == close(24 + 72)
    assert "only 3.2% of 2026-08" in result.warnings[0]
    assert "does not cover 2026-07" in result.warnings[1]


def test_prices_that_miss_the_month_before_leave_its_cost_null(audit, write):
    prices = write("p.csv", csv("start end value", ("2026-10-01", "2026-11-01", 0.5)))
    month = audit(LOG, CLUSTER, month="2026-10", price=prices).month
    assert (month.current.total.cost, month.previous.total.cost) == (close(732.4), None)


def test_the_page_keeps_names_as_text(audit):
    html = page_of(audit(LOG, CLUSTER, month="2026-11"))
    assert "<td>&lt;b&gt;</td>" in html
    assert "<code>uncovered</code>" in html


def test_slurm_is_asked_for_both_months_and_their_edges(write, monkeypatch):
    asked = []

    def fetch(since, until, folder):
        asked.extend([since, until])
        file = write("log.csv", LOG.replace("2026", "2022"))
        return Fetched([file], [], False, since, None, None)

    monkeypatch.setattr(inputs, "fetch", fetch)
    result = wattback.audit(slurm=True, month="2022-10", cluster=write("c.toml", CLUSTER))
    assert asked == [datetime(2022, 8, 29, 22, tzinfo=UTC), datetime(2022, 11, 2, 23, tzinfo=UTC)]
    assert result.total_kwh == close(732.4)


def test_the_digest_follows_the_configuration_alone(audit):
    first, same, other = (
        audit(LOG, CLUSTER + comment, month=month, price=price).month.configuration.digest
        for comment, month, price in [("", "2026-08", 1), ("#", "2026-10", 1), ("", "2026-08", 2)]
    )
    assert first == same != other


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"month": "2026-13"}, "not a month"),
        ({"month": "2025-01"}, "Change --month"),
        ({"month": "2026-09", "since": "2026-09-02"}, "Leave out --since"),
        ({"month": "2026-09", "by": "colour"}, "Choose from account"),
        ({"by": "user"}, "needs --month"),
    ],
)
def test_refusals(audit, options, message):
    with pytest.raises(InputError, match=message):
        audit(LOG, CLUSTER, **options)


def test_every_output_is_stamped_and_anonymous(write, tmp_path):
    given = [write("log.csv", LOG), "--cluster", write("c.toml", CLUSTER), "--month", "2026-10"]
    given += ["--anonymise", "--html", tmp_path / "out/r.html", "--tables", tmp_path / "out"]
    document, screen = cli("audit", *given, "--json").stdout, cli("audit", *given).stdout
    files = {path.name: path.read_text("utf-8") for path in (tmp_path / "out").iterdir()}
    digest = json.loads(document)["month"]["configuration"]["digest"]
    assert all(digest in text for text in (screen, files["r.html"], files["month.csv"]))
    assert "secret" not in "".join([document, screen, *files.values()])
