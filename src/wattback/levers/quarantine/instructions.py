"""How to quarantine nodes on each scheduler."""

from collections.abc import Sequence

from wattback.core.text import duration_in_words, printable
from wattback.levers.instructions import NOT_LIVE, Instructions, run_lines
from wattback.levers.schedulers import Scheduler

_NAMES_SHOWN = 5


def instructions(names: Sequence[str], for_s: float, scheduler: Scheduler) -> Instructions:
    """Return how to keep jobs off nodes that fail them. The replay held `names`, worst first."""
    how_long = duration_in_words(for_s)
    rule = f"Keep new jobs off a node for {how_long} when it fails far more than others"
    examples = ", ".join(map(printable, names[:_NAMES_SHOWN]))
    if len(names) > _NAMES_SHOWN:
        examples += f" and {len(names) - _NAMES_SHOWN:,} more"
    return Instructions(
        f"{rule}, as {examples} did." if names else f"{rule}.",
        {"for_s": for_s},
        ("A job moved off such a node runs as its logged retry did. The node is not repaired.",),
        run_lines(scheduler, f"{rule}."),
        None if scheduler.runs_live else NOT_LIVE,
    )
