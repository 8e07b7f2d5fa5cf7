"""The scripts that advice prints for Slurm. The tests marked `real` run each of them."""

import shlex

from wattback.provisioning.schedulers import Scheduler

RESTART_CAP = "/usr/local/sbin/wattback-restart-cap"
BOTH_PROLOGS = "/usr/local/sbin/wattback-prolog"
# The end of a batch script. The shell runs a trap at once only while it is in `wait`.
PASS_SIGNAL_ON = "trap 'kill -USR1 $!; wait $!; exit $?' USR1; ./your_program & wait $!"
_SIGNAL_MARGIN_S = 60
_LONGEST_WARNING_S = 65_535
# One task of an array has the array's own id, and that id would stand for all of the tasks.
_THIS_JOB = (
    "job=$SLURM_JOB_ID",
    '[ -z "$SLURM_ARRAY_TASK_ID" ] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID',
)


def signal_option(saving_s: float) -> str:
    """Return sbatch's option that warns the batch script in time to save for `saving_s`."""
    return f"--signal=B:USR1@{min(round(saving_s) + _SIGNAL_MARGIN_S, _LONGEST_WARNING_S)}"


def checkpoint_script(saving_s: float, before_limit: bool, periodic: list[str]) -> tuple[str, ...]:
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
        *_THIS_JOB,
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


def retry_loop(max_retries: int) -> tuple[str, ...]:
    """Return a shell loop that submits a job again only so many times."""
    return (
        "# In place of a loop that resubmits without end:",
        f"for attempt in $(seq {max_retries + 1}); do sbatch --wait job.sh && break; done",
    )


def restart_cap(max_restarts: int, scheduler: Scheduler) -> tuple[str, ...]:
    """Return the commands and the setting that cancel a job in place of one restart too many.

    slurmctld runs its prolog before every start, whatever caused the requeue, and with neither
    PATH nor SLURM_CONF. A prolog that fails would requeue the job again.
    """
    return (
        "# As root, on each host that runs slurmctld:",
        "conf=$(scontrol show config | sed -n 's/^SLURM_CONF *= //p')",
        'scancel="SLURM_CONF=$conf $(command -v scancel)"',
        f'sed "s|SCANCEL|$scancel|" > {RESTART_CAP} <<\\EOF',
        "#!/bin/sh",
        *_THIS_JOB,
        f'[ "${{SLURM_JOB_RESTART_COUNT:-0}}" -le {max_restarts} ] || SCANCEL "$job"',
        "exit 0",
        "EOF",
        f"chmod 755 {RESTART_CAP}",
        *_as_prolog(scheduler),
    )


def _as_prolog(scheduler: Scheduler) -> tuple[str, ...]:
    """Return the lines that make slurmctld run the cap, and still run the site's own prologs.

    From 24.05 there may be several PrologSlurmctld lines. But the job then starts as soon as one of
    them ends, which may be before the cap has cancelled it. So there must be only one.
    """
    heading = "# In slurm.conf, as the only PrologSlurmctld. Then restart slurmctld."
    if scheduler.settings is None:
        instead = "# If you have one already, keep it, and call the script first from it instead."
        return (heading, instead, f"PrologSlurmctld={RESTART_CAP}")
    own = scheduler.settings.get("PrologSlurmctld", "").splitlines()
    if RESTART_CAP in own or BOTH_PROLOGS in own:
        return ("# Your PrologSlurmctld runs this script already.",)
    if not own:
        return (heading, f"PrologSlurmctld={RESTART_CAP}")
    return (
        "# This runs the cap, and then your own PrologSlurmctld:",
        f"cat > {BOTH_PROLOGS} <<\\EOF",
        "#!/bin/sh -e",
        RESTART_CAP,
        *map(shlex.quote, own),
        "EOF",
        f"chmod 755 {BOTH_PROLOGS}",
        heading,
        f"PrologSlurmctld={BOTH_PROLOGS}",
    )
