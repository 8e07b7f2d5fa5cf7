"""One list of blocks gives both the terminal's output and the page."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support.reports import printed
from wattback.report import page, palette, terminal
from wattback.report.blocks import (
    Bar,
    Bullets,
    Card,
    Cards,
    Cell,
    Chart,
    Code,
    Column,
    Report,
    Section,
    Table,
    Text,
)

RESULT = SimpleNamespace(warnings=("Odd.",), assumptions=("Guessed.",), generated=True, version="9")


def report(*blocks):
    return Report(RESULT, "Title", "The finding.", blocks)


def screen(*blocks, width=80):
    return printed(terminal.render(report(*blocks)), width)


def html(*blocks):
    return page.render(report(*blocks))


def test_both_lead_with_the_finding_and_the_page_adds_warnings_and_assumptions():
    assert screen() == "Generated data. The finding.\n"
    assert all(
        text in html() for text in ("<h1>The finding.", "Generated data", "Odd.", "Guessed.")
    )


@pytest.mark.parametrize(
    "block",
    [
        Text,
        lambda name: Bullets([name]),
        lambda name: Code([name]),
        lambda name: Cards([Card(name, name, name)]),
        lambda name: Table([name, name], [[name, Cell(name, detail=name, tag=name)]]),
        lambda name: Section(name, [Text("x")], name, role="titled"),
    ],
)
def test_a_users_text_stays_text_in_every_block(block):
    shown = block("<i>[bold]{{7*7}}\x1b")
    assert "<i>[bold]{{7*7}}?" in screen(shown) and "\x1b" not in screen(shown)
    assert "&lt;i&gt;[bold]{{7*7}}" in html(shown) and "<i>" not in html(shown)


def test_the_page_has_the_rows_columns_and_details_that_the_terminal_leaves_out():
    table = Table(
        ["name", "unknown", Column("extra", only="page")],
        [[Cell("first", detail=" in full"), None, "7"], ["second", None, "8"]],
        terminal_rows=slice(1),
    )
    assert screen(table).split()[4:] == ["name", "first"]
    assert "<td>first in full</td><td>7</td>" in html(table) and "second" in html(table)
    assert "Unknown" not in html(table)


def test_a_section_with_nothing_to_show_has_no_title():
    section = Section("Hollow", [Text(""), Section("Inner", [Table(["a"], [])])], role="titled")
    assert "Hollow" not in screen(section) + html(section)


def test_the_terminal_neither_builds_the_pages_sections_nor_draws_charts():
    def fail(_):
        raise AssertionError

    blocks = [Section("Detail", map(fail, [1]), only="page"), Chart(fail, {}, "A chart")]
    assert screen(*blocks) == screen()


@pytest.mark.parametrize(
    ("width", "row"),
    [
        (50, ["aaaaa", "bbbbb", "ccccc", "ddddd", "█" * 8]),  # half of the 16 cells of a full bar
        (26, ["aaaaa", "bbbbb", "ccccc", "ddddd"]),
        (25, ["aaaaa", "bbbbb", "ddddd"]),
        (18, ["aaaaa", "ddddd"]),
    ],
)
def test_a_narrow_terminal_drops_bars_and_then_optional_columns_from_the_last(width, row):
    optional = [Column(name, optional=True) for name in "bc"]
    cells = ["aaaaa", "bbbbb", Bar(0.5, palette.OURS), "ccccc", "ddddd"]
    table = Table(["a", optional[0], Column("", "bars"), optional[1], "d"], [cells])
    assert screen(table, width=width).splitlines()[-1].split() == row


def test_no_report_imports_the_pages_libraries_for_the_terminal():
    code = (
        "import pkgutil, sys, importlib, wattback.cli.output, wattback.report.commands as all\n"
        "for found in pkgutil.iter_modules(all.__path__):\n"
        "    importlib.import_module(f'{all.__name__}.{found.name}').report\n"
        "print({'matplotlib', 'wattback.report.page'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
