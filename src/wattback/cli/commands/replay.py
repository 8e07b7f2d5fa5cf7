"""The command `replay`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import wattback
from wattback.cli import options as o

EXAMPLE = "wattback replay sacct.txt --idle-timer 10m --warm-pool 2 --max-retries 3"


def _time(name: str, text: str) -> Any:
    return Option(name, metavar="TIME", help=text)


def _count(name: str, text: str) -> Any:
    return Option(name, metavar="N", help=text)


_POLICIES: o.Group = {
    name: (Annotated[kind, option] if option else kind, default)
    for name, kind, default, option in [
        ("idle_timer", str | None, None, _time("--idle-timer", "Switch off nodes idle this long.")),
        ("warm_pool", int, 0, _count("--warm-pool", "Idle nodes of each kind to leave on.")),
        ("min_on", int, 0, _count("--min-on", "Nodes of each kind to leave on, busy or not.")),
        ("boot_failure", float, 0.0, Option(metavar="SHARE", help="Share of boots that fail.")),
        ("max_retries", int | None, None, _count("--max-retries", "Retries after a failure.")),
        ("max_restarts", int | None, None, _count("--max-restarts", "Restarts under one job id.")),
        ("backoff", str | None, None, _time("--backoff", "Wait before a retry; it doubles.")),
        ("checkpoint", str | None, None, _time("--checkpoint", "1h, auto, or gpu=30m,auto.")),
        ("checkpoint_cost", str, "60s", _time("--checkpoint-cost", "What each one takes.")),
        (
            "checkpoint_before_limit",
            bool,
            False,
            Option("--checkpoint-before-limit", help="Take one as the time limit nears."),
        ),
        ("quarantine", bool, False, Option("--quarantine", help="Keep jobs off suspect nodes.")),
        ("quarantine_for", str | None, None, _time("--quarantine-for", "How long; 7d by default.")),
        ("node_order", bool, False, Option("--node-order", help="Least expected energy first.")),
        ("pack", bool, False, Option("--pack", help="Put together jobs that should end together.")),
        ("policy", Path | None, None, Option(metavar="FILE", help="A policy file from `advise`.")),
        ("reschedule", bool, False, Option("--reschedule", help="Start jobs by our scheduler.")),
        (
            "preempt",
            bool | None,
            None,
            Option("--preempt/--no-preempt", help="By priority. Default: as the log shows."),
        ),
        ("runs", int, 5, _count("--runs", "Seeds to try, if boots can fail.")),
        ("seed", o.Seed, 0, None),
        (
            "output",
            Path | None,
            None,
            Option("-o", "--output", metavar="DIR", help="Store the scenario as a History."),
        ),
    ]
}


@o.sharing(_POLICIES, o.HISTORY, o.RATES, {"anonymise": (o.Anonymise, False)}, o.OUTPUT)
def command(sources: o.Sources = None, **shared: Any) -> None:
    """Show what this history would have cost under other policies."""
    from wattback.cli import output
    from wattback.report import replay

    compute = partial(wattback.replay, sources or [])
    output.present(compute, replay.summary, replay.page, sources, shared)
