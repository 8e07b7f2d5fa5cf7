"""The plan in the terminal, and its part of the page."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding

from wattback.advice.result import Action, Advice, Effect, Saving, UserNote
from wattback.ledger.notes import counted
from wattback.ledger.result import Range
from wattback.report.replay import listed
from wattback.report.terminal import say, verbatim
from wattback.report.words import between, duration, energy, energy_range, figure, moment, percent

TITLES = {
    "power": "Power control",
    "retry_cap": "Retry cap",
    "checkpoint": "Checkpoints",
    "quarantine": "Quarantine",
    "node_order": "Node order",
    "packing": "Packing",
}


def headline(advice: Advice) -> str:
    if advice.user:
        return f"The jobs of {advice.user.name} took {energy(advice.user.kwh)}."
    plan, count = advice.combined, len(advice.actions)
    if not advice.scored:
        return "This log cannot be replayed, so no saving is proved."
    if not count:
        return f"Change nothing: no policy paid within {duration(advice.max_wait_s)} of added wait."
    on_unused = any(action.kind in {"power", "packing"} for action in advice.actions)
    doubt = " (unverified)" if on_unused and not advice.audit.coverage.unused_verified else ""
    return (
        f"{counted(count, 'change')} would have saved {energy(plan.saves_kwh)}{doubt} in the last "
        f"{duration((advice.scored.until - advice.scored.since).total_seconds())}"
        f"{_worth(plan)}: "
        f"{percent(plan.saves_kwh / plan.baseline_kwh)} of the energy then, and "
        f"{percent(plan.recovered_share)} of what was lost or unused. {price(plan)}"
    )


def context(advice: Advice) -> str:
    if not advice.scored:
        return ""
    return (
        f"Replayed from {moment(advice.scored.since)} to {moment(advice.scored.until)}; modelled."
    )


def _between(amounts: Range) -> str:
    return between(figure(amounts.low), figure(amounts.high))


def amounts(saving: Saving) -> str:
    same = figure(saving.kwh.low) == figure(saving.kwh.high)
    parts = [energy(saving.kwh.low) if same else energy_range(saving.kwh)]
    parts += [f"{_between(saving.cost)} in cost"] if saving.cost else []
    parts += [f"{_between(saving.co2_kg)} kg of CO2"] if saving.co2_kg else []
    return listed(parts)


def price(effect: Effect) -> str:
    parts = [f"{duration(effect.added_wait_s)} of mean added wait"] * (effect.added_wait_s >= 0.05)
    parts += [counted(effect.boots, "boot")] * bool(effect.boots)
    parts += [f"{counted(effect.jobs_cut_short, 'job')} cut short"] * bool(effect.jobs_cut_short)
    return f"It costs {listed(parts)}." if parts else "It adds no wait, and cuts no job short."


def _worth(effect: Effect) -> str:
    return f", worth {figure(effect.saves_cost)} at your price" if effect.saves_cost else ""


def gain(action: Action) -> str:
    span = action.saves.kwh
    doubt = f" (range: {energy_range(span)})" * (figure(span.low) != figure(span.high))
    parts = [energy(action.saves_kwh) + doubt]
    parts += [f"{figure(action.saves_cost)} in cost"] if action.saves_cost else []
    parts += [f"{figure(action.saves_co2_kg)} kg of CO2"] if action.saves_co2_kg else []
    alone = f"Alone it saves {listed(parts)}."
    if action.saves_kwh < 0.5 * action.adds_kwh:
        beside, by_itself = energy(action.adds_kwh), energy(action.saves_kwh)
        alone = f"Beside the others it saves {beside}; alone, {by_itself}."
    freed = f" It frees {figure(action.freed_node_hours)} node-hours." * (
        action.freed_node_hours >= 1 and action.kind != "power"
    )
    return f"{alone}{freed} {price(action)}"


def evidence(action: Action) -> str:
    groups = {name: getattr(action.evidence, name) for name in ("users", "jobs", "nodes")}
    return "; ".join(f"{name} {', '.join(found)}" for name, found in groups.items() if found)


def tried(advice: Advice) -> str:
    by_reason = groupby(sorted(advice.tried, key=lambda t: t.reason), key=lambda t: t.reason)
    return "; ".join(
        f"{', '.join(TITLES[t.kind].lower() for t in group)} ({reason})"
        for reason, group in by_reason
    )


def yearly(advice: Advice) -> str | None:
    year = advice.combined.yearly
    return f"In a year like this: {amounts(year)}." if year and advice.actions else None


def _note(user: UserNote) -> Iterator[RenderableType]:
    for finding in user.findings:
        jobs = f" See {', '.join(finding.jobs)}." * bool(finding.jobs)
        yield say(f"{finding.what}: {energy(finding.kwh)}.{jobs}")
        yield Padding(say(finding.fix, "cyan"), (0, 0, 0, 3), expand=False)
    if not user.findings:
        yield say("None of it was lost: there is nothing to fix.")


def _plan(advice: Advice) -> Iterator[RenderableType]:
    if advice.scored:
        yield say(" ".join(filter(None, [context(advice), yearly(advice)])), "dim")
    for number, action in enumerate(advice.actions, 1):
        yield say(f"{number}. {action.summary}", "bold")
        lines = [
            say(gain(action)),
            *[say(f"See {evidence(action)}.", "dim")] * bool(evidence(action)),
        ]
        yield from (Padding(line, (0, 0, 0, 3), expand=False) for line in lines)
        yield verbatim(action.apply)
    if advice.tried:
        yield say(f"Left out: {tried(advice)}.")
    if advice.upper_bounds:
        bounds = "; ".join(f"{b.what}, {energy(b.kwh)}" for b in advice.upper_bounds)
        yield say(f"Not proved, and at most, over the whole log: {bounds}.")


def summary(advice: Advice) -> RenderableType:
    body = _note(advice.user) if advice.user else _plan(advice)
    return Group(say("Generated data. " * advice.generated + headline(advice), "bold"), *body)


def _waterfall(advice: Advice) -> list[dict[str, Any]]:
    """Bars from the baseline's energy down to the plan's, as shares of the baseline's."""
    before_kwh = level = advice.combined.baseline_kwh
    bars = [("As it ran", 0.0, before_kwh, "total")]
    for action in advice.actions:
        level -= action.adds_kwh
        bars.append((TITLES[action.kind], level, action.adds_kwh, "step"))
    bars.append(("With the plan", 0.0, level, "total"))
    return [
        {
            "name": name,
            "left": 100 * min(left, left + kwh) / before_kwh,
            "width": 100 * abs(kwh) / before_kwh,
            "kwh": kwh,
            "role": role,
        }
        for name, left, kwh, role in bars
    ]


def page(advice: Advice) -> str:
    from wattback.report import advice as words
    from wattback.report import capacity_charts
    from wattback.report.page import render, template

    if advice.user:
        return template("user.html").render(
            title="Your jobs' energy", result=advice, headline=headline(advice)
        )
    switches = any(action.kind == "power" for action in advice.actions)
    story = {
        "result": advice,
        "say": words,
        "waterfall": _waterfall(advice) if advice.actions else None,
        "timeline": switches
        and capacity_charts.timeline(advice.tables["timeline"], {"plan": "default"}),
    }
    return render(advice.audit, advice.nodes, story)
