"""`wattback workflow` on one screen, with the finding first."""

from rich.console import Group, RenderableType

from wattback.report import workflow_words as words
from wattback.report.terminal import Grid, say
from wattback.report.words import percent
from wattback.studies.workflow.result import Workflow


def summary(result: Workflow) -> RenderableType:
    form = result.closed_forms["exponential"]
    return Group(
        say("Generated data. " * result.generated + words.headline(result), "bold"),
        say(words.facts(result), "dim"),
        Grid(words.mode_rows(result)),
        say(
            f"Closed form for the critical path alone: micro {percent(form['micro'])}, macro "
            f"{percent(form['macro'])}.",
            "dim",
        ),
        say(words.scoring(result)),
        Grid(words.protection_rows(result)),
        say(words.recommendation(result), "bold"),
    )
