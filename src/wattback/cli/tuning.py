"""Options of the commands that choose a policy's settings."""

from pathlib import Path
from typing import Annotated

from typer import Option

Goal = Annotated[
    str, Option("--goal", metavar="GOAL", help="What to save: energy, cost or carbon.")
]
MaxSlowdown = Annotated[
    str | None, Option("--max-slowdown", metavar="SHARE", help="Let jobs run longer: 5%.")
]
Defer = Annotated[
    str | None, Option("--defer", metavar="QUEUE=TIME", help="Let jobs start later: low=12h.")
]
MaxWait = Annotated[
    str, Option("--max-wait", metavar="TIME", help="The mean added wait that you accept.")
]
MaxCycles = Annotated[
    int, Option("--max-cycles", metavar="N", help="Power cycles a day that a node may have.")
]
Reschedule = Annotated[
    bool, Option("--reschedule", help="Start jobs by our scheduler, and not as logged.")
]
SlurmLimits = Annotated[
    list[Path] | None,
    Option(
        "--slurm-limits",
        metavar="FILE",
        help="sacctmgr's associations or QOS, for our scheduler. May be repeated.",
    ),
]
Scheduler = Annotated[
    str | None,
    Option(
        "--scheduler",
        metavar="NAME",
        help="slurm, slurm-24.11, kubernetes, pbs, lsf or sge, if the log does not tell.",
    ),
]
PolicyOut = Annotated[
    Path | None, Option("--policy-out", metavar="FILE", help="Write the policy file for `run`.")
]
