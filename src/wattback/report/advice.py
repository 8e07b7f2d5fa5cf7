"""The plan in the terminal and as a page. Both take their sentences from `advice_words`."""

from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding

from wattback.advice.result import Action, Advice, UserNote
from wattback.report import advice_words as tell
from wattback.report.terminal import Grid, say, verbatim
from wattback.report.words import energy


def summary(advice: Advice) -> RenderableType:
    label = "Generated data. " if advice.generated else ""
    headline = say(label + tell.headline(advice), "bold")
    if advice.user:
        return Group(headline, *_note(advice.user))
    return Group(say(tell.title(advice), "dim"), headline, *_plan(advice))


def _indented(text: str, style: str = "") -> RenderableType:
    return Padding(say(text, style), (0, 0, 0, 3), expand=False)


def _note(user: UserNote) -> Iterator[RenderableType]:
    for finding in user.findings:
        jobs = f" See {', '.join(finding.jobs)}." if finding.jobs else ""
        yield say(f"{finding.what}: {energy(finding.kwh)}.{jobs}")
        yield _indented(finding.fix, "cyan")
    if not user.findings:
        yield say("None of it was lost: there is nothing to fix.")


def _plan(advice: Advice) -> Iterator[RenderableType]:
    if warning := tell.warning(advice):
        yield say(warning, "bold yellow")
    if figures := tell.figures(advice):
        yield Grid([("", "", ""), *figures], words=[2], dim=[2])
    if context := tell.context(advice):
        yield say(context, "dim")
    yield from _changes(advice, advice.actions)
    if advice.offers:
        yield from ("", say(f"Offers. {tell.OFFERS}", "bold"))
        yield from _changes(advice, advice.offers)
    if advice.tried:
        yield from ("", say("Left out", "bold"), *map(_indented, tell.left_out(advice)))
    if advice.upper_bounds:
        yield from ("", say(tell.BOUNDS), *map(_indented, tell.bounds(advice)))


def _changes(advice: Advice, changes: Iterable[Action]) -> Iterator[RenderableType]:
    for number, change in enumerate(changes, 1):
        yield from ("", say(f"{number}. {change.summary}", "bold"))
        yield from map(_indented, tell.about(advice, change))
        yield verbatim(change.apply)
        if small_print := tell.small_print(change):
            yield _indented(small_print, "dim")


def _waterfall(advice: Advice) -> list[dict[str, Any]]:
    """Return bars from the baseline's energy down to the plan's, as shares of the baseline's."""
    before_kwh = level = advice.combined.baseline_kwh
    bars = [("As it ran", 0.0, before_kwh, "total")]
    for action in advice.actions:
        level -= action.adds_kwh
        bars.append((action.title, level, action.adds_kwh, "step"))
    bars.append(("With the plan", 0.0, level, "total"))
    return [
        {
            "name": name,
            "left": 100 * min(left, left + kwh) / before_kwh,
            "width": 100 * abs(kwh) / before_kwh,
            "kwh": kwh * (advice.audit.metrics.pue or 1),
            "role": role,
        }
        for name, left, kwh, role in bars
    ]


def page(advice: Advice) -> str:
    # The pages' libraries take long to import, so only a run that writes one does.
    from wattback.report import capacity_charts
    from wattback.report.page import audit_context, template

    if advice.user:
        return template("user.html").render(
            title="Your jobs' energy", result=advice, headline=tell.headline(advice)
        )
    timeline = None
    if any(action.switches_nodes for action in advice.actions):
        timeline = capacity_charts.timeline(advice.tables["timeline"], {"plan": "default"})
    return template("plan.html").render(
        audit_context(advice.audit, advice.nodes),
        title=tell.title(advice),
        headline=tell.headline(advice),
        result=advice,
        tell=tell,
        waterfall=_waterfall(advice) if advice.actions else None,
        timeline=timeline,
    )
