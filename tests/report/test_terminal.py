"""Tables and words in the terminal."""

import pytest
from rich.console import Console

from tests.support.helpers import EXAMPLE, cli
from wattback.report.formatting import percent, shortened
from wattback.report.terminal import Grid


@pytest.mark.parametrize("width", [30, 50, 80])
def test_a_table_that_does_not_fit_goes_on_below_with_no_figure_broken(width):
    figures = [f"{n}2% (48.8-54.7)" for n in range(1, 6)]
    console = Console(width=width)
    with console.capture() as shown:
        console.print(Grid([["mode", *"abcde"], ["micro_saved", *figures]]))
    lines = shown.get().splitlines()
    assert max(map(len, lines)) <= width
    for figure in figures:
        assert sum(figure in line and line.startswith("micro_saved") for line in lines) == 1


def test_long_names_keep_the_end_by_which_they_differ():
    names = [shortened(f"gke-production-default-pool-5d9c7b8f-x{n}", 16) for n in (1, 2)]
    assert names == ["gke-pro…c7b8f-x1", "gke-pro…c7b8f-x2"]


def test_a_share_is_never_rounded_to_all_or_nothing():
    assert [*map(percent, (0, 1e-5, 0.997, 0.99999, 1))] == [
        "0%",
        "<0.1%",
        "99.7%",
        ">99.9%",
        "100%",
    ]


def test_each_line_has_its_cost_and_none_ends_in_spaces():
    given = ("--cluster", EXAMPLE / "cluster.toml", "--outages", EXAMPLE / "outages.csv")
    lines = cli("audit", EXAMPLE / "sacct.txt", *given, "--price", "10").stdout.splitlines()
    assert ["Node", "failure", "0.2", "9.5%", "2.00", "1"] in [line.split()[:6] for line in lines]
    assert not any(line.endswith(" ") for line in lines)


@pytest.mark.parametrize("command", ["audit", "workflow", "run"])
def test_help_shows_no_python_type(command):
    text = cli(command, "--help").stdout
    assert "<" not in text and "{" not in text.partition("\n")[0] and "\nOutput:\n" in text
