"""Replays a workload as it ran and under a scenario, and sets the two side by side."""

from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import MappingProxyType

import numpy as np
import pyarrow as pa

from wattback import __version__
from wattback.core import progress
from wattback.core.arrays import Flags
from wattback.core.errors import InputError
from wattback.history import store
from wattback.ledger.result import Audit
from wattback.policy.protocol import title_of
from wattback.simulation import (
    caveats,
    closeness,
    layout,
    measure,
    outcome,
    power_limit,
    waits,
)
from wattback.simulation.noise import mean_interval
from wattback.simulation.perturbed import Perturbed
from wattback.simulation.result import Logged, Replay, Replayed, Spread
from wattback.simulation.rules import in_force, moves_jobs
from wattback.simulation.run import Trace, simulate
from wattback.simulation.scenario import Scenario
from wattback.simulation.site_rules.learning import for_rescheduling
from wattback.simulation.workload import Workload
from wattback.simulation.yardsticks import StandIns, Yardstick


def compare(
    workload: Workload,
    scenario: Scenario,
    runs: int,
    output: Path | None,
    stand_ins: StandIns | None = None,
) -> Replay:
    """Return the scenario beside its baseline. If chance enters, `runs` seeds are tried."""
    window = workload.window
    span = later = (window.since_us, window.until_us)
    if scenario.reschedule:
        workload, later = for_rescheduling(workload)
    unmetered = workload.metered_part if moves_jobs(workload, scenario) else None
    if in_force(workload, scenario).by_model:
        unmetered = np.ones(len(workload.tasks), bool)

    def priced(scenario: Scenario, name: str) -> tuple[Trace, Audit]:
        trace = simulate(workload, scenario, doing=f"Replaying the {name}")
        progress.tell(f"Pricing the {name}")
        return trace, outcome.audit_of(workload, trace, window, unmetered)

    trace = simulate(workload, scenario.baseline, doing="Replaying the baseline")
    progress.tell("Pricing the baseline")
    before, baseline_audit = outcome.audited_baseline(workload, trace, window, unmetered)
    as_it_ran = before.trace, baseline_audit
    after = as_it_ran if scenario.is_baseline else priced(scenario, "scenario")
    changes = [measure.change(workload, before, after, span)]
    for n in range(1, runs if scenario.boot_failure else 1):
        again = priced(replace(scenario, seed=scenario.seed + n), f"scenario, run {n + 1}")
        changes.append(measure.change(workload, before, again, span))
    change, spread, logged = changes[0], _spread(changes), None
    if not scenario.is_baseline:
        change = Perturbed(workload, scenario.baseline, span, runs).averaged(change, scenario)
    if spread and change.wait_noise:
        spread = replace(spread, added_wait_s=change.wait_noise.interval_s)
    if scenario.reschedule:
        trace, audit = priced(Scenario(), "log")
        wait = waits.summary(workload, waits.of_tasks(workload, trace, span))
        logged = Logged(audit.total_kwh, wait.mean_s, wait.p95_s)
    yardsticks = []
    for stand_in in stand_ins(scenario.policies, workload, before.trace, span) if stand_ins else ():
        other = replace(scenario, policies=stand_in.policies)
        trace = simulate(workload, other, doing="Replaying a yardstick")
        run = trace, outcome.totals_of(workload, trace, window, workload.metered_part)
        yardsticks.append(Yardstick.of(stand_in, measure.change(workload, before, run, span)))
    if output:
        _store(workload, after[0], unmetered, output)
    acted = caveats.as_acted(scenario, after[0])
    baseline, replayed = (_side(workload, *side) for side in (as_it_ran, after))
    limit = in_force(workload, scenario).power_limit
    return Replay(
        mode="rescheduled" if scenario.reschedule else "as_logged",
        policies=tuple(map(title_of, scenario.policies)),
        baseline=baseline,
        scenario=replayed,
        change=change,
        spread=spread,
        logged=logged,
        closeness=closeness.of(workload, before.trace, later) if scenario.reschedule else None,
        skipped_jobs=int(layout.skipped(workload, scenario).sum()),
        input=baseline.input,
        assumptions=(
            *caveats.assumptions(workload, acted),
            *caveats.of_modes(workload, after[0]),
            *baseline_audit.assumptions,
        ),
        warnings=(
            *caveats.of_trace(workload, after[0]),
            *caveats.warnings(workload, acted),
            *baseline.warnings,
        ),
        generated=baseline.generated,
        version=__version__,
        tables=MappingProxyType(
            {"lines": _lines(baseline, replayed), "problems": baseline.tables["problems"]}
        ),
        power_limit=power_limit.kept(workload, limit, as_it_ran, after) if limit else None,
        yardsticks=tuple(yardsticks),
    )


def _side(workload: Workload, trace: Trace, audit: Audit) -> Replayed:
    """Return one run's audit, with its waits and its finished work."""
    span = (workload.window.since_us, workload.window.until_us)
    wait = waits.summary(workload, waits.of_tasks(workload, trace, span))
    done = measure.finished(workload, trace, span)
    labelled = replace(audit, assumptions=(outcome.MODELLED, *audit.assumptions))
    return Replayed(
        **{field.name: getattr(labelled, field.name) for field in fields(audit)},
        mean_wait_s=wait.mean_s,
        p95_wait_s=wait.p95_s,
        finished_jobs=int((done & ~workload.column("continued")).sum()),
        finished_node_hours=measure.node_hours(workload, done),
    )


def _spread(changes: list[measure.Change]) -> Spread | None:
    if len(changes) < 2:
        return None
    figures = np.array([(change.saved_kwh, change.added_wait_s) for change in changes])
    return Spread(len(changes), mean_interval(figures[:, 0]), mean_interval(figures[:, 1]))


def _lines(baseline: Audit, scenario: Audit) -> pa.Table:
    """Return a table of each ledger line's energy, cost and carbon in both runs."""
    return pa.Table.from_pylist(
        [
            {"line": name}
            | {
                f"{side}_{amount}": getattr(audit.lines[name], amount)
                for amount in ("kwh", "cost", "co2_kg")
                for side, audit in (("baseline", baseline), ("scenario", scenario))
            }
            for name in baseline.lines
        ]
    )


def _store(workload: Workload, trace: Trace, unmetered: Flags | None, output: Path) -> None:
    """Store a run as a History, in a folder that has none."""
    with TemporaryDirectory(prefix="wattback-") as scratch, store.locked(output, write=True):
        if store.read(output):
            raise InputError(f"{output} holds a History already. Store a replay in a new folder.")
        history, _ = outcome.history_of(workload, trace, Path(scratch), unmetered)
        store.write(output, outcome.to_store(workload, history, Path(scratch)))
