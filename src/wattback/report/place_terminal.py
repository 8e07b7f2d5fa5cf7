"""A placement on one screen, with the finding first."""

from rich.console import Group, RenderableType

from wattback.report import place_words as words
from wattback.report.terminal import Grid, say
from wattback.studies.placement.result import Placement


def summary(result: Placement) -> RenderableType:
    label = "Generated data. " if result.generated else ""
    also = "" if result.mode == "arrivals" else ", and --json prints it"
    return Group(
        say(label + words.headline(result), "bold"),
        say(words.facts(result), "dim"),
        Grid(words.policy_rows(result)),
        *map(say, words.remarks(result)),
        say(f"--tables DIR writes the plan{also}.", "dim"),
    )
