"""Each change in a sentence, what it assumes, and the lines that make it on the site's scheduler.

Where we have no tested lines for a scheduler, the lines are comments in neutral words.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wattback.advice.instructions import kubernetes, slurm
from wattback.provisioning import slurm_conf
from wattback.provisioning.schedulers import KUBERNETES, PBS, SLURM, Scheduler
from wattback.simulation.policies import IdleTimer
from wattback.simulation.policy import Site
from wattback.simulation.scenario import EVERY_QUEUE, Checkpoints
from wattback.units import spelt

_NAMES_SHOWN = 5
_NOT_LIVE = "Your own tooling, since wattback can act only on Slurm and Kubernetes."
_ASK = "# The log does not name its scheduler. On Slurm, --scheduler slurm prints the lines."


@dataclass(frozen=True)
class Instructions:
    """How to make one change. `apply` must be shown as it is, neither wrapped nor indented.

    `needs` is None for an action. For an offer, it says whose decision or work it needs.
    """

    summary: str
    settings: Mapping[str, Any]
    assumptions: tuple[str, ...]
    apply: tuple[str, ...]
    needs: str | None = None


def power(
    timer: IdleTimer | None, other: IdleTimer | None, site: Site, named: bool, scheduler: Scheduler
) -> Instructions:
    """Return how to switch idle nodes off: by `timer`, or with no timer by our controller.

    `other` is the best timer for the Slurm releases that count the nodes to keep the other way.
    `named` says whether the site's node names are real.
    """
    assumptions = ["Nodes boot and stop as cluster.toml says, and every boot succeeds."]
    if timer is None:
        summary = "Let wattback switch idle nodes off, and keep spare ones on as demand requires."
        lines = _run(scheduler, summary, switches_power=True)
        needs = None if scheduler.runs_live else _NOT_LIVE
        return Instructions(summary, {"policy": "default"}, tuple(assumptions), lines, needs)
    summary = f"Switch off nodes that have been idle for {_in_words(timer.after_s)}"
    each = " of each kind" if len(set(site.kind.tolist())) > 1 else ""
    if timer.warm_pool:
        summary += f", but keep {_counted(timer.warm_pool, 'idle node')}{each} on"
    if timer.min_on:
        summary += f", but keep at least {_counted(timer.min_on, 'node')}{each} on"
    summary += "."
    if scheduler.name == SLURM:
        lines = (
            "# In slurm.conf, in place of any settings of the same names:",
            *slurm_conf.lines(timer, site, named, other, scheduler),
        )
        if {"SuspendExcNodes", "SuspendExcParts"} & set(scheduler.settings or ()):
            assumptions.append("Nodes that you exclude from power saving stay on, and save less.")
    elif scheduler.name == KUBERNETES:
        lines = _run(scheduler, summary, switches_power=True)
    else:
        lines = _neutral(
            scheduler,
            summary,
            "Switch a node on when a job needs it. Leave on those that are out of service.",
        )
        if scheduler.name == PBS:
            lines += ("# In OpenPBS, see node_idle_limit in the settings of the PBS_power hook.",)
    settings = {
        "policy": "timer",
        "after_s": timer.after_s,
        "warm_pool": timer.warm_pool,
        "min_on": timer.min_on,
    }
    return Instructions(summary, settings, tuple(assumptions), lines)


def restart_cap(max_restarts: int, scheduler: Scheduler) -> Instructions:
    """Return how to stop a job after that many restarts under one id, whatever their cause."""
    summary = "Do not restart jobs automatically."
    if max_restarts:
        summary = f"Do not start a job again once it has been restarted {_times(max_restarts)}."
    needs = None
    if scheduler.name == SLURM:
        lines = slurm.restart_cap(max_restarts, scheduler)
    elif scheduler.name == KUBERNETES:
        lines = kubernetes.backoff_limit(max_restarts, count_evictions=True)
        needs = "The owner of each Job, who must set the limit in it."
    else:
        lines = _neutral(scheduler, f"End a job in place of its run number {max_restarts + 2}.")
        if scheduler.name == PBS:
            needs = "Your PBS administrator, who must write and test a hook that counts runs."
    assumption = "Every restart counts, also one after a preemption, node failure or checkpoint."
    return Instructions(summary, {"max_restarts": max_restarts}, (assumption,), lines, needs)


def retry_cap(max_retries: int, scheduler: Scheduler) -> Instructions:
    """Return how users can end the loops in which they resubmit a failing job under new ids."""
    summary = "Ask users not to resubmit a failed job automatically."
    if max_retries:
        summary = f"Ask users to stop resubmitting a job after {max_retries + 1} failures in a row."
    if scheduler.name == SLURM:
        lines = slurm.retry_loop(max_retries)
    elif scheduler.name == KUBERNETES:
        lines = kubernetes.backoff_limit(max_retries, count_evictions=False)
    else:
        lines = _neutral(scheduler, f"Submit a failing job {_times(max_retries + 1)} at most.")
    return Instructions(
        summary,
        {"max_retries": max_retries},
        ("Every user whose job loops sets this limit.",),
        lines,
        "The users who resubmit these jobs, since the scheduler sees each one as a new job.",
    )


def checkpoint(
    checkpoints: Checkpoints, typical_s: float | None, scheduler: Scheduler
) -> Instructions:
    """Return how jobs can save their work. `typical_s` is what Daly's interval came to."""
    periodic = []
    for queue, every_s in checkpoints.every_s.items():
        if every_s:
            when = f"every {_in_words(every_s)}"
        elif typical_s:
            when = f"about every {_in_words(typical_s)}"
        else:
            when = "as often as their risk of failure warrants"
        periodic.append(when if queue == EVERY_QUEUE else f"{when} in the queue {_text(queue)}")
    moments = list(periodic)
    if checkpoints.before_limit:
        moments.append("just before their time limit")
    summary = f"Ask users to have jobs save their work {', and '.join(moments)}."
    if scheduler.name == SLURM:
        lines = slurm.checkpoint_script(checkpoints.cost_s, checkpoints.before_limit, periodic)
    else:
        lines = _neutral(
            scheduler,
            *(f"Have jobs save their state {when}." for when in moments),
            "Keep it on storage that outlives the node, and resume from it at the next start.",
        )
    return Instructions(
        summary,
        {"every_s": dict(checkpoints.every_s), "before_limit": checkpoints.before_limit},
        (f"Every such job can save its work in {_in_words(checkpoints.cost_s)}, and resume.",),
        lines,
        "The users, whose programs must save their state and resume from it.",
    )


def quarantine(names: Sequence[str], for_s: float, scheduler: Scheduler) -> Instructions:
    """Return how to keep jobs off nodes that fail them. The replay held `names`, worst first."""
    rule = f"Keep new jobs off a node for {_in_words(for_s)} when it fails far more than others"
    examples = ", ".join(map(_text, names[:_NAMES_SHOWN]))
    if len(names) > _NAMES_SHOWN:
        examples += f" and {len(names) - _NAMES_SHOWN:,} more"
    return Instructions(
        f"{rule}, as {examples} did." if names else f"{rule}.",
        {"for_s": for_s},
        ("A job moved off such a node runs as its logged retry did. The node is not repaired.",),
        _run(scheduler, f"{rule}."),
        None if scheduler.runs_live else _NOT_LIVE,
    )


def node_order(scheduler: Scheduler) -> Instructions:
    """Return how to send jobs to the best nodes first."""
    summary = "Send jobs first to the nodes that need least energy for them, failures included."
    lines = _run(scheduler, summary, places_pods=True)
    if scheduler.name == SLURM:
        lines += ("# It adds to your own node weights, and keeps the order that they set.",)
    needs = None if scheduler.runs_live else _NOT_LIVE
    return Instructions(summary, {}, ("Nodes of one kind run a job equally fast.",), lines, needs)


def packing(scheduler: Scheduler) -> Instructions:
    """Return the offer to fill busy nodes first."""
    summary = "Fill busy nodes first, with jobs that should end at about the same time."
    if scheduler.name == KUBERNETES:
        lines = _run(scheduler, summary, places_pods=True)
        needs = "Whoever runs kube-scheduler. Its own scores count too, so it may save less."
    else:
        lines = (f"# {summary}", "# We know of no scheduler setting that does this.")
        needs = "A change to how the scheduler picks nodes, such as a plug-in of your own."
    assumption = "Jobs that share a node do not slow each other."
    return Instructions(summary, {}, (assumption,), lines, needs)


def _run(
    scheduler: Scheduler, rule: str, switches_power: bool = False, places_pods: bool = False
) -> tuple[str, ...]:
    """Return the lines that start `wattback run`, or else the `rule` that it would follow."""
    if scheduler.name is None:
        return _neutral(scheduler, rule, "wattback can do this itself on Slurm and Kubernetes.")
    if not scheduler.runs_live:
        return _neutral(scheduler, rule)
    lines: list[str] = []
    command = "wattback run policy.toml"
    if scheduler.name == KUBERNETES:
        command += " --kubernetes"
        if places_pods:
            lines += kubernetes.EXTENDER
            command += f" --extender {kubernetes.EXTENDER_PORT}"
        if switches_power:
            lines.append("# node-off and node-on stand for your own commands that switch a node.")
            command += " --power-off 'node-off {node}' --power-on 'node-on {node}'"
        lines += kubernetes.RIGHTS
    return (
        *lines,
        "# Write policy.toml with --policy-out. Add your --cluster file to these commands.",
        f"{command} --check",
        "# Keep this running, as a service. Without --apply, it only shows what it would do.",
        f"{command} --apply",
    )


def _neutral(scheduler: Scheduler, *sentences: str) -> tuple[str, ...]:
    comments = tuple(f"# {sentence}" for sentence in sentences)
    return (*comments, _ASK) if scheduler.name is None else comments


def _text(name: str) -> str:
    """Return a user's text with nothing in it that could end a comment's line."""
    return "".join(character if character.isprintable() else "?" for character in name)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _in_words(seconds: float) -> str:
    """Return a duration such as `10 minutes`."""
    text = spelt(round(seconds))
    unit = {"s": "second", "m": "minute", "h": "hour", "d": "day"}[text[-1]]
    return _counted(int(text[:-1]), unit)
