"""Options of the commands that choose a policy's settings."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
        help="slurm, slurm-24.11, kubernetes or pbs, if the log does not tell.",
    ),
]
PolicyOut = Annotated[
    Path | None, Option("--policy-out", metavar="FILE", help="Write the policy file for `run`.")
]
