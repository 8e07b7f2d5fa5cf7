"""How jobs can save their work on each scheduler. The tests marked `real` run the script."""

from collections.abc import Mapping

from wattback.core.text import duration_in_words, printable
from wattback.levers.checkpoint.policies import EVERY_QUEUE
from wattback.levers.instructions import Instructions, neutral_lines
from wattback.levers.schedulers import SLURM, Scheduler
from wattback.levers.slurm_scripts import THIS_JOB, signal_option


def instructions(
    intervals_s: Mapping[str, float | None],
    cost_s: float,
    before_limit: bool,
    typical_s: float | None,
    scheduler: Scheduler,
) -> Instructions:
    """Return how jobs can save their work. `typical_s` is what Daly's interval came to."""
    periodic = []
    for queue, every_s in intervals_s.items():
        if every_s:
            when = f"every {duration_in_words(every_s)}"
        elif typical_s:
            when = f"about every {duration_in_words(typical_s)}"
        else:
            when = "as often as their risk of failure warrants"
        periodic.append(when if queue == EVERY_QUEUE else f"{when} in the queue {printable(queue)}")
    moments = list(periodic)
    if before_limit:
        moments.append("just before their time limit")
    summary = f"Ask users to have jobs save their work {', and '.join(moments)}."
    if scheduler.name == SLURM:
        lines = _slurm_script(cost_s, before_limit, periodic)
    else:
        lines = neutral_lines(
            scheduler,
            *(f"Have jobs save their state {when}." for when in moments),
            "Keep it on storage that outlives the node, and resume from it at the next start.",
        )
    return Instructions(
        summary,
        {"every_s": dict(intervals_s), "before_limit": before_limit},
        (f"Every such job can save its work in {duration_in_words(cost_s)}, and resume.",),
        lines,
        "The users, whose programs must save their state and resume from it.",
    )


def _slurm_script(saving_s: float, before_limit: bool, periodic: list[str]) -> tuple[str, ...]:
    """Return a batch script. `periodic` says how often the program should save by itself."""
    lines = ["#!/bin/bash", "#SBATCH --requeue", "#SBATCH --open-mode=append"]
    if before_limit:
        lines.append(f"#SBATCH {signal_option(saving_s)}")
    lines.append("# Your own #SBATCH lines go here. Your program must resume from its saved state.")
    lines += [f"# It must save its state {when}." for when in periodic]
    if not before_limit:
        return (*lines, "./your_program")
    return (
        *lines,
        "# On SIGUSR1 it must save its state and exit with 0. You may start it with srun.",
        *THIS_JOB,
        "save_and_requeue() {",
        '    kill -USR1 "$program"',
        '    wait "$program" && scontrol requeue "$job"',
        "    exit $?",
        "}  # Slurm signals only this script, which would die with no trap.",
        "trap save_and_requeue USR1",
        "./your_program &",
        "program=$!",
        'wait "$program"',
    )
