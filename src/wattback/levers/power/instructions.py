"""How to switch idle nodes off on each scheduler."""

from wattback.core.text import counted, duration_in_words
from wattback.levers.instructions import NOT_LIVE, Instructions, neutral_lines, run_lines
from wattback.levers.power import slurm_conf
from wattback.levers.power.timer import IdleTimer
from wattback.levers.schedulers import KUBERNETES, PBS, SLURM, Scheduler
from wattback.policy.view import Site

# A controller's model is too long to print.
_OWN_FILE = ("# The plan's policy file leaves this out. `wattback capacity` writes its own.",)


def instructions(
    timer: IdleTimer | None, other: IdleTimer | None, site: Site, named: bool, scheduler: Scheduler
) -> Instructions:
    """Return how to switch idle nodes off: by `timer`, or with no timer by our controller.

    `other` is the best timer for the Slurm releases that count the nodes to keep the other way.
    `named` says whether the site's node names are real.
    """
    assumptions = ["Nodes boot and stop as cluster.toml says, and every boot succeeds."]
    if timer is None:
        summary = "Let wattback switch idle nodes off, and keep spare ones on as demand requires."
        lines = run_lines(scheduler, summary, switches_power=True)
        needs = None if scheduler.runs_live else NOT_LIVE
        return Instructions(
            summary, {"policy": "default"}, tuple(assumptions), lines, needs, _OWN_FILE
        )
    summary = f"Switch off nodes that have been idle for {duration_in_words(timer.after_s)}"
    each = " of each kind" if len(set(site.kind.tolist())) > 1 else ""
    if timer.warm_pool:
        summary += f", but keep {counted(timer.warm_pool, 'idle node')}{each} on"
    if timer.min_on:
        summary += f", but keep at least {counted(timer.min_on, 'node')}{each} on"
    summary += "."
    if scheduler.name == SLURM:
        lines = (
            "# In slurm.conf, in place of any settings of the same names:",
            *slurm_conf.lines(timer, site, named, other, scheduler),
        )
        if {"SuspendExcNodes", "SuspendExcParts"} & set(scheduler.settings or ()):
            assumptions.append("Nodes that you exclude from power saving stay on, and save less.")
    elif scheduler.name == KUBERNETES:
        lines = run_lines(scheduler, summary, switches_power=True)
    else:
        lines = neutral_lines(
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
