"""The report of `wattback workflow`: what failures cost a workflow, and what protects it."""

from collections.abc import Iterator
from dataclasses import replace

from wattback.core.text import counted as counted
from wattback.core.text import listed as listed
from wattback.report import palette as palette
from wattback.report.blocks import Bar as Bar
from wattback.report.blocks import Block, Bullets, Report, Section, Text, definitions
from wattback.report.blocks import Card as Card
from wattback.report.blocks import Cards as Cards
from wattback.report.blocks import Cell as Cell
from wattback.report.blocks import Chart as Chart
from wattback.report.blocks import Code as Code
from wattback.report.blocks import Column as Column
from wattback.report.blocks import Entry as Entry
from wattback.report.blocks import Share as Share
from wattback.report.blocks import ShareBar as ShareBar
from wattback.report.blocks import Table as Table
from wattback.report.blocks import rest_in_json as rest_in_json
from wattback.report.commands.workflow import charts, text
from wattback.report.formatting import between as between
from wattback.report.formatting import carbon as carbon
from wattback.report.formatting import duration, percent, shortened
from wattback.report.formatting import energy as energy
from wattback.report.formatting import energy_range as energy_range
from wattback.report.formatting import figure as figure
from wattback.report.formatting import moment as moment
from wattback.report.formatting import money as money
from wattback.studies.workflow.result import Workflow


def report(result: Workflow) -> Report:
    """Return the report on a workflow: its efficiency in each mode, then each protection's."""
    title = f"What failures cost this workflow: {shortened(result.graph.name, 120)}"
    return Report(result, title, text.headline(result), _blocks(result))


def _blocks(result: Workflow) -> Iterator[Block]:
    # The recommendation opens the long page, and ends the screen, just above the prompt.
    recommendation = [Text(text.recommendation(result), "strong")]
    yield Text(text.facts(result), "soft")
    yield Section(None, recommendation, id="recommendation", only="page")
    yield _modes(result)
    yield Section("One run", _one_run(result), id="gantt", only="page")
    yield _closed_forms(result)
    yield Section("Protection", _protections(result), id="protections")
    yield Section(None, recommendation, only="terminal")


def _modes(result: Workflow) -> Section:
    intro = (
        "Usage efficiency is the failure-free figure over the mean one. Utilisation counts a node "
        "as used even when its work is lost. Lines are 95% intervals."
    )
    blocks = [
        charts.efficiency(result),
        definitions(text.MODES),
        text.modes(result),
        Section("In a mean run", [text.mean_runs(result)], only="page"),
    ]
    return Section("Efficiency by mode", blocks, intro, id="modes")


def _one_run(result: Workflow) -> Iterator[Block]:
    if not (chart := charts.gantt(result)):
        return
    which, left_out = "In `micro_lost`, with no protection", "Nodes that did nothing are left out"
    if result.modes["micro_lost"].setbacks != 0:
        which += ": of the runs that lost work, the one of middle length"
    if result.nodes > charts.MAX_NODES:
        left_out += f", and all but the {charts.MAX_NODES} that lost most"
    yield Text(f"{which}. {left_out}.", "soft")
    yield chart


def _closed_forms(result: Workflow) -> Section:
    graph, form = result.graph, result.closed_forms["exponential"]
    intro = (
        f"It holds {graph.critical_tasks:,} of the tasks, and takes "
        f"{duration(graph.critical_path_s)}. These formulas ignore all others, and make a task "
        "wait for its own node's repair."
    )
    summary = (
        f"Closed form for the critical path alone: micro {percent(form['micro'])}, macro "
        f"{percent(form['macro'])}."
    )
    blocks = [
        replace(text.closed_forms(result), only="page"),
        Text(summary, "soft", only="terminal"),
    ]
    return Section("The critical path alone", blocks, intro, id="closed-forms")


def _protections(result: Workflow) -> Iterator[Block]:
    yield Text(text.scoring(result))
    yield text.protections(result)
    yield Text(
        "The overhead is what each adds when nothing fails, and the other figures include it. The "
        "star marks the recommendation.",
        "soft",
        only="page",
    )
    settings = [
        f"{each.remedy.replace('_', ' ').capitalize()}: {each.settings}."
        for each in result.protections[1:]
    ]
    yield Bullets(settings, only="page")
