"""The layout of --help, and the remedies for a full disk."""

import errno
import os

import pytest

import wattback
from tests.support.helpers import EXAMPLE, cli
from wattback.levers.options import flag_of
from wattback.levers.registry import levers


def sections(command):
    """Return the options under each heading of a command's help."""
    found = {}
    for section in cli(command, "--help").stdout.split("\n\n"):
        heading, *lines = section.splitlines()
        found[heading] = [line.split()[0] for line in lines if line.startswith("  --")]
    return found


def test_each_levers_options_stand_under_its_title():
    found = sections("replay")
    for lever in levers():
        assert found[f"{lever.title}:"] == [*map(flag_of, lever.options.model_fields)]


def test_a_heading_in_one_command_does_not_move_the_option_in_another():
    assert "--max-wait" in sections("publish")["The plan:"]
    assert "--max-wait" in sections("advise")["Options:"]


@pytest.mark.parametrize(
    ("code", "remedy"),
    [(errno.ENOSPC, "TMPDIR"), (errno.EDQUOT, "TMPDIR"), (errno.EFBIG, "ulimit -f")],
)
def test_a_limit_on_files_is_named_with_its_remedy(monkeypatch, code, remedy):
    def audit(*sources, **options):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(wattback, "audit", audit, raising=False)
    done = cli("audit", EXAMPLE / "sacct.txt")
    assert done.returncode == 1 and remedy in done.stderr
