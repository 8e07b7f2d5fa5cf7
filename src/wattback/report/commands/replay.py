"""The report of `wattback replay`: the baseline beside the scenario."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from wattback.core.ranges import Range
from wattback.core.text import counted, listed
from wattback.report.blocks import Report, Section, Table, Text
from wattback.report.changed_requests import changed_requests_text
from wattback.report.commands.audit.peak import load_duration
from wattback.report.commands.audit.power_chart import power_over_time
from wattback.report.commands.audit.text import LINE_NAMES, period
from wattback.report.formatting import (
    carbon,
    duration,
    energy,
    energy_range,
    figure,
    money,
    percent,
)
from wattback.report.rescheduled import closeness_text, noise_text
from wattback.report.yardsticks import yardstick_text
from wattback.simulation.measure import Change
from wattback.simulation.power_limit import LimitKept
from wattback.simulation.result import Replay

_NO_SIDE_EFFECTS = "no added wait and no lost job"


def report(result: Replay) -> Report:
    """Return the report of a replay: each line of the ledger before and after, and their charts."""
    baseline, scenario = result.baseline, result.scenario
    comparison = [
        Text(f"{period(baseline)}; {result.mode.replace('_', ' ')}; modelled.", "soft"),
        _table(result),
        *map(Text, _power_limit(result.power_limit) if result.power_limit else ()),
        *map(Text, _slower_jobs(result.change)),
        *(Text(yardstick_text(each, baseline.currency)) for each in result.yardsticks),
        *map(Text, _remarks(result)),
    ]
    charts = [
        Section("The baseline", power_over_time(baseline, scenario)),
        Section("The scenario", power_over_time(scenario, baseline)),
        Section("Peak power", load_duration({"baseline": baseline, "scenario": scenario})),
    ]
    blocks = [
        Section("Baseline beside scenario", comparison, id="ledger"),
        Section(None, charts, id="power", only="page"),
    ]
    return Report(result, "What if", headline(result), blocks)


def _side_effects(change: Change) -> str:
    """Return what a change costs in waits, boots and unfinished jobs."""
    way = "less mean wait" if change.added_wait_s < 0 else "of mean added wait"
    parts = []
    if abs(change.slowdown) >= 5e-5:
        parts.append(
            f"{percent(abs(change.slowdown))} {'longer' if change.slowdown > 0 else 'shorter'} runs"
        )
    if abs(change.added_wait_s) >= 0.05:
        is_noise = change.wait_noise and change.wait_noise.within_noise
        remark = " (within the queue's noise)" if is_noise else ""
        parts.append(f"{duration(abs(change.added_wait_s))} {way}{remark}")
    if change.deferred_wait:
        parts.append(f"deferred jobs starting {duration(change.deferred_wait.mean_s)} later")
    if change.jobs_unplaced:
        parts.append(f"{counted(change.jobs_unplaced, 'job')} left with no nodes to run on")
    if change.boots:
        parts.append(counted(change.boots, "boot"))
    if change.jobs_cut_short:
        parts.append(f"{counted(change.jobs_cut_short, 'job')} cut short that would have succeeded")
    if change.unfinished_jobs:
        parts.append(f"{counted(change.unfinished_jobs, 'job')} not yet finished at the end")
    return listed(parts) or _NO_SIDE_EFFECTS


def headline(result: Replay) -> str:
    """Return what the policies would have saved, and at what cost, without what is doubtful."""
    total, change = result.baseline.covered_kwh, result.change
    mode = result.mode.replace("_", " ")
    if not result.policies:
        wait = duration(result.baseline.mean_wait_s)
        return f"Replayed {mode} with no policy: {energy(total)}, and a mean wait of {wait}."
    policies = listed(result.policies)
    subject = f"{policies[0].upper()}{policies[1:]}"
    saved_kwh = change.supported_kwh
    if result.baseline.coverage.covered_share == 0 and _changes_nothing(result):
        return (
            f"{subject} cannot be tested on this log, which covers none of its period. "
            "Export a longer one."
        )
    verb = "saved" if saved_kwh >= 0 else "used another"
    verified = result.baseline.coverage.unused_verified or not _rests_on_unused(result)
    caveat = "" if verified else ", unverified"
    share = f" ({percent(abs(saved_kwh) / total)}{caveat})" if total else ""
    doubtful = ""
    if change.doubtful_kwh > 1e-9 * total:
        doubtful = f" Another {energy(change.doubtful_kwh)} is doubtful, and not claimed."
    return (
        f"{subject} would have {verb} "
        f"{energy(abs(saved_kwh))}{share}, with {_side_effects(change)}."
        f"{_money_and_carbon(result)}{doubtful}"
    )


def _changes_nothing(result: Replay) -> bool:
    change = result.change
    same_energy = abs(change.saved_kwh) <= 1e-9 * result.baseline.total_kwh
    return same_energy and _side_effects(change) == _NO_SIDE_EFFECTS


def _money_and_carbon(result: Replay) -> str:
    """Return a sentence on what a change does to the bill and to carbon, where rates are known."""
    change, baseline, parts = result.change, result.baseline, []
    if (cost := change.supported_cost) is not None and abs(cost) > 1e-9:
        way = "lowers" if cost >= 0 else "raises"
        parts.append(f"{way} the bill by {money(abs(cost), baseline.currency)}")
    if (co2_kg := change.supported_co2_kg) is not None and abs(co2_kg) > 1e-9:
        parts.append(f"{'avoids' if co2_kg >= 0 else 'adds'} {carbon(abs(co2_kg))} of CO2e")
    return f" It {listed(parts)}." if parts else ""


def _rests_on_unused(result: Replay) -> bool:
    before, after = (side.group_kwh("unused") for side in (result.baseline, result.scenario))
    return before - after > 1e-9 * before


def _table(result: Replay) -> Table:
    old, new = result.baseline, result.scenario

    def row(name: str, was: Any, now: Any, formatted: Callable[[float], str] = figure) -> list[str]:
        same = abs(now - was) <= 1e-9 * abs(was) + 1e-9
        sign = "-" if now < was else "+"
        step = "" if same else sign + formatted(abs(now - was))
        return [name, formatted(was), formatted(now), step]

    lines, apart = [], []
    for name, line in old.lines.items():
        if max(line.kwh, new.lines[name].kwh) <= 1e-9 * old.total_kwh:
            continue
        if name == "uncovered":  # which stands apart from the total, as in an audit
            apart.append(row("Uncovered, not in the total", line.kwh, new.lines[name].kwh))
        else:
            lines.append(row(LINE_NAMES[name], line.kwh, new.lines[name].kwh))
    figures: list[tuple[str, str, Callable[[float], str]]] = [
        ("Total", "covered_kwh", figure),
        ("Cost", "covered_cost", money),
        ("CO2, kg", "covered_co2_kg", figure),
        ("Peak, kW", "peak_kw", figure),
        ("Mean wait", "mean_wait_s", duration),
        ("95th-percentile wait", "p95_wait_s", duration),
        ("Jobs completed", "finished_jobs", figure),
        ("Their node-hours", "finished_node_hours", figure),
    ]
    totals = [
        row(label, getattr(old, name), getattr(new, name), formatted)
        for label, name, formatted in figures
        if None not in (getattr(old, name), getattr(new, name))
    ]
    rows = [*lines, totals[0], *apart, *totals[1:]]
    return Table(["kWh", "baseline", "scenario", "change"], rows, total_rows=[len(lines)])


def _power_limit(kept: LimitKept) -> Iterator[str]:
    before, after = kept.baseline, kept.scenario
    if after.peak_kw is None:
        yield "No quarter-hour of the period lies in the limit's hours."
        return
    yield (
        f"In the limit's hours the peak goes from {figure(before.peak_kw)} to "
        f"{figure(after.peak_kw)} kW, and the time over the limit from {figure(before.over_hours)} "
        f"to {figure(after.over_hours)} hours. That takes {figure(kept.mode_hours)} hours in a "
        f"power mode, delays {counted(kept.delayed_jobs, 'job')} by over a minute, and displaces "
        f"{figure(kept.displaced_node_hours)} node-hours of work."
    )
    if kept.idle_kw >= kept.limit_kw:
        yield f"No delay can keep this limit: the nodes draw {figure(kept.idle_kw)} kW when idle."
    elif after.over_hours:
        yield (
            f"The excess, {energy(after.over_kwh)}, is from jobs that were too large by "
            "themselves, or that drew more or ran longer than expected. No job is ended."
        )
    if not before.over_hours and (kept.delayed_jobs or kept.mode_hours):
        yield (
            "The log itself never passed this limit in a quarter-hour's mean. The replay keeps it "
            "at every instant, and allows for the most that a job may draw before starting it."
        )


def _slower_jobs(change: Change) -> Iterator[str]:
    if (error_kwh := change.saved_error_kwh) and (error := change.slowdown_error):
        saved = Range(change.supported_kwh - error_kwh, change.supported_kwh + error_kwh)
        yield (
            "These figures are for a mix of applications. If yours are all alike, then four times "
            f"in five the saving is {energy_range(saved)}, and runs are "
            f"{percent(max(0, change.slowdown - error))} to {percent(change.slowdown + error)} "
            "longer."
        )
    if change.jobs_past_limit:
        rise = math.ceil(1e3 * change.limit_rise - 1e-6) / 1e3  # rounded up, so that it is enough
        yield (
            f"{counted(change.jobs_past_limit, 'job')} would now pass a time limit. The replay "
            f"lets them finish, which needs limits {rise:.1%} longer."
        )


def _remarks(result: Replay) -> Iterator[str]:
    if changed := result.change.changed_requests:
        yield changed_requests_text(changed, result.change.freed_node_hours)
        if result.change.freed_node_hours > 0 and not result.change.boots:
            yield "What is freed saves energy only if jobs are packed and idle nodes switched off."
    if result.change.doubtful_kwh > 1e-9:
        yield (
            f"The table includes the doubtful {energy(result.change.doubtful_kwh)}, which rests on "
            "idle time, idle power or packing that the log cannot confirm."
        )
    if result.change.undone_kwh > 1e-9:
        undone = energy(result.change.undone_kwh)
        yield (
            f"Work left undone would take {undone}, which is not counted as saved. The first "
            "sentence charges for it, and the table does not."
        )
    before_kwh, after_kwh = (s.lines["uncovered"].kwh for s in (result.baseline, result.scenario))
    if abs(after_kwh - before_kwh) > max(1e-6, 0.005 * abs(result.change.saved_kwh)):
        yield "The saving also counts the change in uncovered energy. The table's total does not."
    if spread := result.spread:
        wait = spread.added_wait_s
        yield (
            f"Over {spread.runs} seeds (95%): {energy_range(spread.saved_kwh)} saved, and "
            f"{figure(wait.low)} to {figure(wait.high)} s of mean added wait."
        )
    if result.change.wait_noise:
        yield f"{noise_text(result.change.wait_noise)} The table shows the first run."
    if result.closeness:
        yield closeness_text(result.closeness)
    if logged := result.logged:
        uncovered = " with the uncovered energy," if before_kwh else ""
        yield (
            f"Over the whole period, the log has {figure(logged.total_kwh)} kWh{uncovered} and a "
            f"mean wait of {duration(logged.mean_wait_s)} "
            f"(95th percentile {duration(logged.p95_wait_s)})."
        )
