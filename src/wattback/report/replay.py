"""A replay in the terminal and as a page: the baseline beside the scenario."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Group, RenderableType

from wattback.core.text import counted, listed
from wattback.report import words
from wattback.report.terminal import Grid, say
from wattback.report.words import duration, energy, figure, percent
from wattback.simulation.measure import Change
from wattback.simulation.result import Replay


def price_of(change: Change) -> str:
    """What a saving costs."""
    way = "less mean wait" if change.added_wait_s < 0 else "of mean added wait"
    parts = [f"{duration(abs(change.added_wait_s))} {way}"] * (abs(change.added_wait_s) >= 0.05)
    parts += [counted(change.boots, "boot")] * bool(change.boots)
    if change.jobs_cut_short:
        parts.append(f"{counted(change.jobs_cut_short, 'job')} cut short that would have succeeded")
    if change.unfinished_jobs:
        parts.append(f"{counted(change.unfinished_jobs, 'job')} not yet finished at the end")
    return listed(parts) or "no added wait and no lost job"


def headline(result: Replay) -> str:
    total, change = result.baseline.covered_kwh, result.change
    mode = result.mode.replace("_", " ")
    if not result.policies:
        wait = duration(result.baseline.mean_wait_s)
        return f"Replayed {mode} with no policy: {energy(total)}, and a mean wait of {wait}."
    verb = "saved" if change.saved_kwh >= 0 else "cost another"
    sure = result.baseline.coverage.unused_verified or not _rests_on_unused(result)
    doubt = "" if sure else ", unverified"
    share = f" ({percent(abs(change.saved_kwh) / total)}{doubt})" if total else ""
    policies = listed(result.policies)
    return (
        f"{policies[0].upper()}{policies[1:]} would have {verb} "
        f"{energy(abs(change.saved_kwh))}{share}, with {price_of(change)}."
    )


def _rests_on_unused(result: Replay) -> bool:
    before, after = (side.group_kwh("unused") for side in (result.baseline, result.scenario))
    return before - after > 1e-9 * before


def rows(result: Replay) -> list[list[str]]:
    old, new = result.baseline, result.scenario

    def row(name: str, was: Any, now: Any, spell: Callable[[float], str] = figure) -> list[str]:
        same = abs(now - was) <= 1e-9 * abs(was) + 1e-9
        step = "" if same else "+-"[now < was] + spell(abs(now - was))
        return [name, spell(was), spell(now), step]

    table = [["kWh", "baseline", "scenario", "change"]]
    for name, line in old.lines.items():
        if max(line.kwh, new.lines[name].kwh) > 1e-9 * old.total_kwh:
            table.append(row(words.LINE_NAMES[name], line.kwh, new.lines[name].kwh))
    figures = [
        ("Total", "total_kwh", figure),
        ("Cost", "cost", figure),
        ("CO2, kg", "co2_kg", figure),
        ("Mean wait", "mean_wait_s", duration),
        ("95th-percentile wait", "p95_wait_s", duration),
        ("Jobs completed", "finished_jobs", figure),
        ("Their node-hours", "finished_node_hours", figure),
    ]
    return table + [
        row(label, getattr(old, name), getattr(new, name), spell)
        for label, name, spell in figures
        if getattr(old, name) is not None
    ]


def remarks(result: Replay) -> Iterator[str]:
    if result.change.undone_kwh > 1e-9:
        undone = energy(result.change.undone_kwh)
        yield f"Work left undone would take {undone}, which is not counted as saved."
    if spread := result.spread:
        wait = spread.added_wait_s
        yield (
            f"Over {spread.runs} seeds (95%): {words.energy_range(spread.saved_kwh)} saved, and "
            f"{figure(wait.low)} to {figure(wait.high)} s of mean added wait."
        )
    if logged := result.logged:
        yield (
            f"The log itself has {figure(logged.total_kwh)} kWh and a mean wait of "
            f"{duration(logged.mean_wait_s)} (95th percentile {duration(logged.p95_wait_s)})."
        )


def _context(result: Replay) -> str:
    return f"{words.period(result.baseline)}; {result.mode.replace('_', ' ')}; modelled."


def summary(result: Replay) -> RenderableType:
    return Group(
        say("Generated data. " * result.generated + headline(result), "bold"),
        say(_context(result), "dim"),
        Grid(rows(result)),
        *map(say, remarks(result)),
    )


def page(result: Replay) -> str:
    from wattback.report.page import template
    from wattback.report.power_chart import power_over_time

    table, charts = rows(result), power_over_time(result.baseline, result.scenario)
    return template("replay.html").render(
        title="What if",
        result=result,
        headline=headline(result),
        context=_context(result),
        rows=table,
        total=[row[0] for row in table].index("Total"),
        remarks=list(remarks(result)),
        charts=dict(zip(("The baseline", "The scenario"), charts, strict=True)),
    )
