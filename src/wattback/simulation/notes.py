"""What a replay assumes, and what is odd about its input."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from wattback.ledger.fleet import FROM_JOBS
from wattback.ledger.notes import counted
from wattback.simulation import live_limits, setup
from wattback.simulation.kernel import layout as k
from wattback.simulation.policies import (
    STARTS_A_MINUTE,
    STOPS_A_MINUTE,
    IdleTimer,
    NodeOrder,
    Quarantine,
)
from wattback.simulation.policy import Flags, Floats, Ints, Policy
from wattback.simulation.run import Trace
from wattback.simulation.scenario import EVERY_QUEUE, Scenario
from wattback.simulation.workload import Workload
from wattback.units import spelt


def jobs_of(workload: Workload, rows: Ints, columns: Sequence[str] = ()) -> pa.Table:
    """The `job` id, and these columns, of each of these tasks."""
    wanted = pa.array(workload.attempts[rows])
    files, names = list(workload.history.files["attempts"]), ["attempt", "job", "task", *columns]
    table = pq.read_table(files, columns=names, filters=pc.field("attempt").isin(wanted))
    table = table.take(pc.index_in(wanted, table["attempt"]))
    ids = pc.binary_join_element_wise(table["job"], table["task"], "", null_handling="replace")
    return table.select(columns).add_column(0, "job", ids)


def demand(workload: Workload, chosen: Flags | bool = True) -> tuple[Ints, Floats]:
    """The logged jobs' use in nodes' worth, from each time at which it changes."""
    tasks = workload.tasks
    kept = ~tasks["ghost"] & ~workload.unfit & chosen
    times, at = np.unique([tasks["start"][kept], tasks["end"][kept]], return_inverse=True)
    steps = np.bincount(at.ravel(), np.outer([1, -1], tasks["size"][kept]).ravel(), len(times))
    return times, steps.cumsum().round(6).clip(0)


def described(scenario: Scenario) -> tuple[str, ...]:
    found = [_described(policy) for policy in (scenario.timer, *scenario.policies) if policy]
    if scenario.max_retries is not None:
        found.append(f"at most {scenario.max_retries} retries")
    if scenario.max_restarts is not None:
        found.append(f"at most {counted(scenario.max_restarts, 'restart')} under one job id")
    if scenario.backoff_s:
        found.append(f"back-off from {spelt(scenario.backoff_s)}")
    if checkpoints := scenario.checkpoints:
        for queue, every_s in checkpoints.every_s.items():
            when = f"every {spelt(every_s)}" if every_s else "at Daly's interval"
            found.append(f"checkpoints {when}" + (f" in {queue}" if queue != EVERY_QUEUE else ""))
        found += ["a checkpoint before the time limit"] * checkpoints.before_limit
    return (*found, *["packing by lifetime"] * scenario.pack)


def _described(policy: Policy) -> str:
    if isinstance(policy, IdleTimer):
        kept = [f"a warm pool of {policy.warm_pool}"] * bool(policy.warm_pool)
        kept += [f"{policy.min_on} kept on"] * bool(policy.min_on)
        return " with ".join([f"an idle timer of {spelt(policy.after_s)}", *kept])
    if isinstance(policy, Quarantine):
        return f"quarantine for {spelt(policy.for_s)}"
    if isinstance(policy, NodeOrder):
        return "nodes in order of expected energy"
    return getattr(policy, "title", type(policy).__name__)


def as_acted(scenario: Scenario, trace: Trace) -> Scenario:
    """The scenario for its notes: a policy may switch nodes without saying that it does."""
    return replace(scenario, always_on=True) if len(trace.switches) else scenario


def of_trace(workload: Workload, trace: Trace) -> Iterator[str]:
    """Warnings about what the policies did."""
    if len(trace.switches) and workload.saves_power and not trace.scenario.switches_power:
        yield (
            "A policy switched nodes on top of the site's own power saving. To replace that "
            "instead, give the policy `switches_power = True`."
        )
    guessed = any(n.kind.guessed or n.described_by == FROM_JOBS for n in workload.members)
    if trace.reordered and guessed:
        yield (
            "Jobs were moved among nodes whose sizes or watts are guessed, so what that saves is "
            "unverified. Describe the nodes in cluster.toml."
        )


def assumptions(workload: Workload, scenario: Scenario) -> Iterator[str]:
    yield "Every figure of a replay is modelled. A job keeps its logged watts and run time."
    if scenario.reschedule:
        yield (
            "Jobs start by priority, then by submission, with EASY backfill on their time limits. "
            "Fair share, quotas, reservations and dependencies are not in a log, and are left out."
        )
    else:
        yield (
            "A job is ready at its logged start, and waits longer only for a boot, or for nodes "
            "that late jobs still hold. Other than a retry, it does not wait for the job before it."
        )
    if not workload.named:
        yield "The log has no node names, so jobs are placed on the first nodes that have room."
    if scenario.switches_power:
        site = workload.site
        boot, stop = (spelt(float(np.median(s))) for s in (site.boot_s, site.stop_s))
        yield (
            f"A typical node takes {boot} to boot and {stop} to stop, at "
            f"{np.median(site.boot_w):.0f} W, and draws {np.median(site.off_w):.0f} W when off. "
            "Set yours in cluster.toml. Wear from power cycles is not priced."
        )
    if scenario.timer:
        yield (
            f"As by Slurm's defaults, at most {STOPS_A_MINUTE} nodes stop in a minute, and "
            f"{STARTS_A_MINUTE} start."
        )
    if scenario.live_limits and scenario.policies:
        yield (
            f"The policies keep to the default limits of `wattback run`: "
            f"{live_limits.ACTIONS_A_MINUTE} actions a minute, "
            f"{counted(live_limits.MIN_ON, 'node')} always on, and "
            f"{live_limits.SLEEPS_A_DAY} power cycles a day for each node."
        )
        if scenario.switches_power and live_limits.is_zoned(workload.history.origin):
            yield (
                "Under 55% of the nodes are off, with room for one more to fail: past that, "
                "Kubernetes stops replacing a failed node's pods. The cluster counts as one zone. "
                "With several, up to two more nodes in each stay on."
            )
    if scenario.switches_power and any(isinstance(p, Quarantine) for p in scenario.policies):
        yield "A node in quarantine is switched off once it is empty."
    if scenario.boot_failure:
        yield (
            f"{scenario.boot_failure:.1%} of boots fail. Such a node is down for "
            f"{spelt(setup.REPAIR_US / 1e6)}, and its jobs look for another."
        )
    if scenario.moves_jobs and (workload.tasks["blame"] != k.OWN).any():
        yield (
            "A node's failure stays with the node. A job that escapes one is spared only if its "
            "retry shows how long it would have run; one that is moved into a failure is killed."
        )
    if scenario.checkpoints:
        yield (
            f"A checkpoint, or a restart from one, takes {spelt(scenario.checkpoints.cost_s)}, and "
            "time limits stretch to cover it. A job's own crash gains nothing from one."
        )
    if scenario.moves_jobs and workload.metered_part.any():
        yield (
            f"{counted(int(workload.metered_part.sum()), 'reading')} of jobs on part of a node "
            "depend on their neighbours, so the model replaces them on both sides."
        )


def warnings(workload: Workload, scenario: Scenario) -> Iterator[str]:
    skipped = setup.skipped(workload, scenario)
    kept = workload.unfit & ~workload.tasks["ghost"] & ~skipped
    for rows, fate in ((skipped, "skipped"), (kept, "left on the logged nodes")):
        if count := int(rows.sum()):
            ids = [i for i in jobs_of(workload, np.flatnonzero(rows)[:5])["job"].to_pylist() if i]
            named = f" ({', '.join(ids)}{', …' * (count > 5)})" if ids else ""
            yield (
                f"{counted(count, 'job')}{named} fit no node, or too few, and "
                f"{'was' if count == 1 else 'were'} {fate}. Check the sizes in cluster.toml."
            )
    if scenario.checkpoints and (count := int(workload.unclaimed.sum())):
        yield (
            f"Checkpoints are credited with nothing for {counted(count, 'interrupted run')}: the "
            "log shows that the work was resumed, or does not show that it began again."
        )
    peak, nodes = demand(workload)[1].max(initial=0), len(workload.members)
    if peak > nodes * 1.001:
        fate = (
            "Rescheduled, the excess waits, so waits are overstated"
            if scenario.reschedule
            else "The excess is tolerated, and no node is counted idle meanwhile"
        )
        yield (
            f"The log uses more than the cluster has: {peak:,.0f} nodes' worth at its peak, "
            f"against {nodes:,}. {fate}."
        )
    if workload.window.uncovered and not scenario.is_baseline:
        yield "The log does not cover all of the period. Power and packing act only where it does."
    if scenario.switches_power and not workload.fleet.listed:
        yield "There is no inventory, so what is saved on unused nodes is unverified."
    if scenario.reschedule and (workload.tasks["submit"] == workload.tasks["start"]).all():
        yield "No job waited in the log, or it has no submit times: jobs arrive as they started."
