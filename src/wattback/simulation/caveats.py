"""What a replay assumes, and what is odd about its input."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wattback.core.text import counted
from wattback.core.units import format_duration
from wattback.energy.modes import Mode
from wattback.ledger.fleet import FROM_JOBS
from wattback.policy import limits
from wattback.simulation import initial_state, layout, limiter, node_memory
from wattback.simulation.kernel import records as k
from wattback.simulation.logged import demand, jobs_of
from wattback.simulation.rules import in_force, moves_jobs
from wattback.simulation.run import Trace
from wattback.simulation.scenario import Scenario
from wattback.simulation.site_rules import words
from wattback.simulation.workload import Workload


def as_acted(scenario: Scenario, trace: Trace) -> Scenario:
    """Return the scenario to write caveats for. A policy may switch nodes without saying so."""
    return replace(scenario, always_on=True) if _has_switched(trace) else scenario


def _has_switched(trace: Trace) -> bool:
    """Return whether a policy switched any node that was not taken out."""
    out = trace.changed.taken_out
    return not np.isin(trace.switches["node"], out.node if out else []).all()


def of_trace(workload: Workload, trace: Trace) -> Iterator[str]:
    """Yield warnings about what the policies did."""
    if _has_switched(trace) and workload.saves_power and not trace.scenario.switches_power:
        yield (
            "A policy switched nodes on top of the site's own power saving. To replace that "
            "instead, give the policy `switches_power = True`."
        )
    if trace.deferrable.any() and (excess := _excess_nodes(workload, trace)):
        yield (
            f"With jobs deferred, the replay uses up to {excess:,.0f} nodes' worth more than the "
            "cluster has or the log ever used, since jobs that overfilled it in the log never "
            "wait. So its waits are too short, and its saving and its peak may be too high."
        )
    guessed = any(n.kind.guessed or n.described_by == FROM_JOBS for n in workload.members)
    if trace.reordered and guessed:
        yield (
            "Jobs were moved among nodes whose sizes or watts are guessed, so what that saves is "
            "unverified. Describe the nodes in cluster.toml."
        )


def _excess_nodes(workload: Workload, trace: Trace) -> float:
    """Return by how many whole nodes a run's highest load passes both the cluster and the log's."""
    runs = trace.runs[trace.runs["end"] > trace.runs["start"]]
    size = workload.tasks["size"][runs["job"]]
    order = np.argsort(np.concatenate([runs["end"], runs["start"]]), kind="stable")
    peak = np.concatenate([-size, size])[order].cumsum().max(initial=0)
    return max(0.0, (peak - max(len(workload.members), demand(workload)[1].max(initial=0))) // 1)


def of_modes(workload: Workload, trace: Trace) -> Iterator[str]:
    """Yield what the power modes of a run rest on."""
    kinds = dict.fromkeys(node.kind for node in workload.members)
    used = (kind.mode_among(each.running.modes) for each in trace.modes for kind in kinds)
    yield from dict.fromkeys(mode_basis(mode) for mode in used if mode)
    if trace.modes:
        yield (
            "Time limits rise as far as slowed jobs need, so the same work is finished. Jobs that "
            "timed out run longer too."
        )


def mode_basis(mode: Mode) -> str:
    """Return a mode's setting, its effect, and where that figure comes from."""
    basis = f"the mean of {mode.source}" if mode.source else "what cluster.toml says"
    below = (
        " A job that draws less than the cap neither gains nor slows." if mode.unaffected_w else ""
    )
    return (
        f"With {mode.setting}, a job at full load takes {mode.run_time:.3g} times as long, which "
        f"is {basis}.{below}"
    )


def assumptions(workload: Workload, scenario: Scenario) -> Iterator[str]:
    """Yield what a replay of this scenario assumes."""
    moves = moves_jobs(workload, scenario)
    yield (
        "Every figure of a replay is modelled. A job keeps its logged watts and run time, unless a "
        "power mode or a new request changes them."
    )
    if scenario.reschedule:
        yield from words.assumptions(workload)
    else:
        yield (
            "A job is ready at its logged start, and waits longer only for a boot, or for nodes "
            "that late jobs still hold. Other than a retry, it does not wait for the job before it."
        )
    if not workload.named:
        yield "The log has no node names, so jobs are placed on the first nodes that have room."
    rules = in_force(workload, scenario)
    if rules.places_jobs or rules.without:
        yield from node_memory.assumptions(workload)
    if scenario.switches_power:
        site = workload.site
        boot, stop = (format_duration(float(np.median(s))) for s in (site.boot_s, site.stop_s))
        yield (
            f"A typical node takes {boot} to boot and {stop} to stop, at "
            f"{np.median(site.boot_w):.0f} W, and draws {np.median(site.off_w):.0f} W when off. "
            "Set yours in cluster.toml. Wear from power cycles is not priced."
        )
    if scenario.live_limits and scenario.deciding:
        yield (
            f"The policies keep to the default limits of `wattback run`: "
            f"{limits.ACTIONS_A_MINUTE} actions a minute, "
            f"{counted(limits.MIN_ON, 'node')} always on, and "
            f"{limits.SLEEPS_A_DAY} power cycles a day for each node."
        )
        if scenario.switches_power and limiter.is_zoned(workload.history.origin):
            yield (
                "Under 55% of the nodes are off, with room for one more to fail: past that, "
                "Kubernetes stops replacing a failed node's pods. The cluster counts as one zone. "
                "With several, up to two more nodes in each stay on."
            )
    yield from dict.fromkeys(filter(None, (getattr(p, "assumes", "") for p in scenario.policies)))
    if scenario.boot_failure:
        yield (
            f"{scenario.boot_failure:.1%} of boots fail. Such a node is down for "
            f"{format_duration(initial_state.REPAIR_US / 1e6)}, and its jobs look for another."
        )
    if moves and (workload.column("end_cause") != k.BY_ITSELF).any():
        yield (
            "A node's failure stays with the node. A job that escapes one is spared only if its "
            "retry shows how long it would have run; one that is moved into a failure is killed."
        )
    if moves and workload.metered_part.any():
        yield (
            f"{counted(int(workload.metered_part.sum()), 'reading')} of jobs on part of a node "
            "depend on their neighbours, so the model replaces them on both sides."
        )


def warnings(workload: Workload, scenario: Scenario) -> Iterator[str]:
    """Yield warnings about what in the log makes a replay of this scenario less sure."""
    skipped = layout.skipped(workload, scenario)
    kept = workload.unfit & ~workload.column("never_started") & ~skipped
    for rows, fate in ((skipped, "skipped"), (kept, "left on the logged nodes")):
        if count := int(rows.sum()):
            ids = [i for i in jobs_of(workload, np.flatnonzero(rows)[:5])["job"].to_pylist() if i]
            more = ", …" if count > 5 else ""
            named = f" ({', '.join(ids)}{more})" if ids else ""
            yield (
                f"{counted(count, 'job')}{named} fit no node, or too few, and "
                f"{'was' if count == 1 else 'were'} {fate}. Check the sizes in cluster.toml."
            )
    count = int(workload.unclaimed.sum())
    if count and in_force(workload, scenario).takes_checkpoints:
        yield (
            f"Checkpoints are credited with nothing for {counted(count, 'interrupted run')}: the "
            "log shows that the work was resumed, or does not show that it began again."
        )
    peak, nodes = demand(workload)[1].max(initial=0), len(workload.members)
    if peak > nodes * 1.001:
        fate = (
            "Rescheduled, the excess waits"
            if scenario.reschedule
            else "The excess is tolerated, and no node is counted idle meanwhile"
        )
        yield (
            f"The log uses more than the cluster has: {peak:,.0f} nodes' worth at its peak, "
            f"against {nodes:,}. {fate}."
        )
    if workload.window.uncovered and not scenario.is_baseline:
        yield "Policies act only in the time that the log covers."
    if scenario.switches_power and not workload.fleet.listed:
        yield "There is no inventory, so what is saved on unused nodes is unverified."
    if scenario.reschedule:
        yield from workload.site_rules.warnings
    if scenario.reschedule and (workload.tasks["submit"] == workload.tasks["start"]).all():
        yield "No job waited in the log, or it has no submit times: jobs arrive as they started."
