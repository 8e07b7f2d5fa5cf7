"""How to limit restarts and retries on each scheduler. The tests marked `real` run these lines."""

import shlex

from wattback.core.text import times
from wattback.levers.instructions import Instructions, neutral_lines
from wattback.levers.schedulers import IN_WORDS, KUBERNETES, PBS, SLURM, Scheduler
from wattback.levers.slurm_scripts import THIS_JOB

RESTART_CAP = "/usr/local/sbin/wattback-restart-cap"
BOTH_PROLOGS = "/usr/local/sbin/wattback-prolog"


def restart_cap(max_restarts: int, scheduler: Scheduler) -> Instructions:
    """Return how to stop a job after that many restarts under one id, whatever their cause."""
    summary = "Do not restart jobs automatically."
    if max_restarts:
        summary = f"Do not start a job again once it has been restarted {times(max_restarts)}."
    needs = None
    if scheduler.name == SLURM:
        lines = _slurm_restart_cap(max_restarts, scheduler)
    elif scheduler.name == KUBERNETES:
        lines = _backoff_limit(max_restarts, count_evictions=True)
        needs = "The owner of each Job, who must set the limit in it."
    else:
        lines = neutral_lines(
            scheduler, f"End a job in place of its run number {max_restarts + 2}."
        )
        if scheduler.name == PBS:
            needs = "Your PBS administrator, who must write and test a hook that counts runs."
        elif scheduler.name in IN_WORDS:
            needs = f"Your {IN_WORDS[scheduler.name]} administrator, who must set and test a limit."
    assumption = "Every restart counts, also one after a preemption, node failure or checkpoint."
    return Instructions(summary, {"max_restarts": max_restarts}, (assumption,), lines, needs)


def retry_cap(max_retries: int, scheduler: Scheduler) -> Instructions:
    """Return how users can end the loops in which they resubmit a failing job under new ids."""
    summary = "Ask users not to resubmit a failed job automatically."
    if max_retries:
        summary = f"Ask users to stop resubmitting a job after {max_retries + 1} failures in a row."
    if scheduler.name == SLURM:
        lines = _slurm_retry_loop(max_retries)
    elif scheduler.name == KUBERNETES:
        lines = _backoff_limit(max_retries, count_evictions=False)
    else:
        lines = neutral_lines(scheduler, f"Submit a failing job {times(max_retries + 1)} at most.")
    return Instructions(
        summary,
        {"max_retries": max_retries},
        ("Every user whose job loops sets this limit.",),
        lines,
        "The users who resubmit these jobs, since the scheduler sees each one as a new job.",
    )


def _slurm_retry_loop(max_retries: int) -> tuple[str, ...]:
    """Return a shell loop that submits a job again only so many times."""
    return (
        "# In place of a loop that resubmits without end:",
        f"for attempt in $(seq {max_retries + 1}); do sbatch --wait job.sh && break; done",
    )


def _slurm_restart_cap(max_restarts: int, scheduler: Scheduler) -> tuple[str, ...]:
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
        *THIS_JOB,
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


def _backoff_limit(limit: int, count_evictions: bool) -> tuple[str, ...]:
    """Return the part of a Job that lets it replace `limit` failed pods, and no more.

    With `restartPolicy: OnFailure`, Kubernetes would count container restarts, and stop one sooner.
    """
    lines = [
        "# In each Job. The failures of all its pods count together, and end the whole Job,",
        "# so give an Indexed Job backoffLimitPerIndex instead. A Deployment has no such limit.",
        "spec:",
        f"  backoffLimit: {limit}",
    ]
    if not count_evictions:
        lines += [
            "  podFailurePolicy:",
            "    rules:",
            "      - action: Ignore",
            "        onPodConditions: [{type: DisruptionTarget}]",
        ]
    return (*lines, "  template:", "    spec:", "      restartPolicy: Never")
