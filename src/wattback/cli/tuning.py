"""Options of the commands that choose a policy's settings."""

from pathlib import Path
from typing import Annotated

from typer import Option

Goal = Annotated[
    str, Option("--goal", metavar="GOAL", help="What to save: energy, cost or carbon.")
]
MaxSlowdown = Annotated[
    str | None,
    Option(
        "--max-slowdown",
        metavar="SHARE",
        help="Allow power modes that make jobs run up to this much longer, such as 5%.",
    ),
]
Defer = Annotated[
    str | None,
    Option(
        "--defer",
        metavar="QUEUE=TIME",
        help="Allow a queue's jobs to start up to this much later, such as low=12h.",
    ),
]
MaxWait = Annotated[
    str,
    Option("--max-wait", metavar="TIME", help="How much longer jobs may wait, on average."),
]
MaxCycles = Annotated[
    int,
    Option(
        "--max-cycles", metavar="N", help="The most times a day that a node may be switched off."
    ),
]
Reschedule = Annotated[
    bool,
    Option(
        "--reschedule", help="Start jobs by a simulated scheduler, and not at their logged times."
    ),
]
SlurmLimits = Annotated[
    list[Path] | None,
    Option(
        "--slurm-limits",
        metavar="FILE",
        help="sacctmgr's list of associations or QOS, whose limits the simulated scheduler "
        "keeps. May be repeated.",
    ),
]
Scheduler = Annotated[
    str | None,
    Option(
        "--scheduler",
        metavar="NAME",
        help="The scheduler to print settings for, if the log does not tell: slurm, "
        "slurm-24.11, kubernetes, pbs, lsf or sge.",
    ),
]
PolicyOut = Annotated[
    Path | None, Option("--policy-out", metavar="FILE", help="Write the policy file for `run`.")
]
