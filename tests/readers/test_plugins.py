"""Readers from other packages, installed as real distributions."""

import re
import sys

import pytest

from tests.support.helpers import ROOT, at, close, csv, pluck, us, wh
from wattback import InputError

PAGE = ROOT / "docs/writing-a-reader.md"
READER = re.search("```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S)[1]
ZERO_S = us(0) // 10**6
LOG = f"#acme-log\n1:n1:4:{ZERO_S}:{ZERO_S + 3600}:FAILED\n2:n2:4:{ZERO_S}:{ZERO_S - 1}:FAILED\n"


@pytest.fixture
def install(write, monkeypatch):
    def run(code):
        info = "site/acme_reader-1.0.dist-info"
        write(f"{info}/METADATA", "Metadata-Version: 2.1\nName: acme-reader\nVersion: 1.0\n")
        write(f"{info}/entry_points.txt", "[wattback.readers]\nacme = acme_reader\n")
        monkeypatch.syspath_prepend(write("site/acme_reader.py", code).parent)

    yield run
    sys.modules.pop("acme_reader", None)


def test_the_documented_reader_meets_the_usual_checks(install, audit):
    install(READER)
    result = audit(LOG)
    # The rejected row may have run on the other nodes, so they are not counted as idle.
    assert wh(result) == close({"failed": 300, "uncovered": 200})
    assert (result.input.rows, result.input.rejected) == (2, 1)
    assert result.input.files[0].format == "acme"


def test_a_reader_may_claim_json_and_give_outages(install, read):
    install(
        "name = 'acme'\nrecognise = lambda head: 'acme' in head\n"
        f"read = lambda path: dict(outages=dict(node=['n1'], start=['{at(0)}'], end=['{at(1)}']))"
    )
    assert pluck(read('{"acme": 1}').outages, "node", "end_us") == [("n1", us(1))]


@pytest.mark.parametrize(
    "fault",
    ["import not_installed", "del read", "name = 'sacct'", "recognise = lambda head: 1 / 0"],
)
def test_a_broken_reader_is_named_and_stops_no_other(install, read, fault):
    install(f"{READER}\n{fault}\n")
    history = read(csv("start end cpus", (at(0), at(1), 4)))
    assert len(history.attempts) == 1
    assert any("plug-in acme" in text for text in history.origin.warnings)
    with pytest.raises(InputError, match="plug-in acme"):
        read(LOG)


@pytest.mark.parametrize(
    "result, cause",
    [
        ("1 / 0", r"ZeroDivisionError.*acme_reader.py, line \d"),
        ("[]", "must return.*not list"),
        ("{'jobs': {'a': [1]}}", "columns.*not read: a"),
    ],
)
def test_a_failed_read_is_one_message(install, read, result, cause):
    install(f"{READER}\nread = lambda path: {result}\n")
    with pytest.raises(InputError, match=f"(?=.*plug-in acme).*log0.txt.*{cause}"):
        read(LOG)


def test_rows_may_be_dicts_and_a_misspelt_column_is_named(install, read):
    job = {"start": us(0) // 1000, "end": us(1) // 1000, "cpus": 4}
    rows = [job, job | {"user": "ann", "cpu_used": 9, "memory_gb": 2**31}]
    install(f"{READER}\nread = lambda path: dict(jobs={rows})\n")
    history = read(LOG)
    assert pluck(history.attempts, "end_us", "user", "memory_bytes") == [
        (us(1), None, None),
        (us(1), "ann", None),
    ]
    assert "another unit" in history.problems[0]["reason"]
    assert "cpu_used (cpu_used_s?)" in " ".join(history.origin.warnings)
