"""The plan, in sentences that a director can follow."""

from collections.abc import Callable, Iterator
from itertools import groupby

from wattback.advice import sampling
from wattback.advice.result import Action, Advice, Alternative, Effect
from wattback.core.goal import Goal
from wattback.core.ranges import Range
from wattback.core.text import counted, listed
from wattback.report.blocks import Card
from wattback.report.changed_requests import changed_requests_text
from wattback.report.commands.audit.text import period_covered
from wattback.report.formatting import (
    carbon,
    duration,
    energy,
    energy_range,
    figure,
    money,
    percent,
    shortened,
)
from wattback.report.rescheduled import closeness_text, noise_text
from wattback.report.yardsticks import yardstick_text

OFFERS = "These need a decision or other people, so they are in none of the figures above."
BOUNDS = (
    "Replay cannot show how much of this could be saved. These are upper bounds, for the whole log."
)
# The amounts with which a headline leads, for each goal.
_LEADING = {
    Goal.ENERGY: (Goal.COST, Goal.ENERGY),
    Goal.COST: (Goal.COST, Goal.ENERGY),
    Goal.CARBON: (Goal.CARBON, Goal.COST, Goal.ENERGY),
}


def title(advice: Advice) -> str:
    """Return the report's title, with the site's name if it has one."""
    return f"{advice.name}: what to change" if advice.name else "What to change"


def headline(advice: Advice) -> str:
    """Return the finding in one sentence."""
    if advice.user:
        return f"The jobs of {advice.user.name} took {energy(advice.user.kwh)}."
    if not advice.scored:
        lack = f", since a plan {advice.tried[0].reason}" if advice.tried else ""
        return f"No saving can be shown{lack}."
    plan, goal = advice.combined, advice.goal
    days = duration((advice.scored.until - advice.scored.since).total_seconds())
    if not advice.actions:
        limit = duration(advice.max_wait_s)
        text = f"Change nothing: no change that you can make alone pays within {limit} of waiting."
        if advice.offers and advice.offers[0].saved(goal) > 0:
            text += f" The best offer would have saved {_share(advice, advice.offers[0])}."
        return text
    subject = advice.actions[0].title
    if len(advice.actions) > 1:
        subject = counted(len(advice.actions), "change")
    if plan.saved(goal) <= 0:
        return (
            f"{subject} paid earlier in the log, but would have saved nothing in its last {days}."
        )
    saved = _amounts(advice, plan)[0]
    first, *others = [saved[each] for each in _LEADING[goal] if each in saved] or ["a little"]
    amount = f"{first} ({others[0]})" if others else first
    text = f"{subject} would have saved {amount} in {days}: {_share(advice, plan)}."
    return text + _trade(advice, plan)


def _share(advice: Advice, effect: Effect) -> str:
    """Return a saving as a share of what the goal counts."""
    plan, goal = advice.combined, advice.goal
    whole = goal.pick(plan.baseline_kwh, plan.baseline_cost, plan.baseline_co2_kg)
    noun = "bill" if goal is Goal.COST else goal.noun
    if goal is Goal.ENERGY and advice.audit.fixed:  # which the whole leaves out
        noun = "nodes' energy"
    return f"{percent(effect.saved(goal) / abs(whole) if whole else None)} of the {noun}"


def _amounts(advice: Advice, effect: Effect) -> tuple[dict[Goal, str], dict[Goal, str]]:
    """Return in words what a change saves, and what it adds, of money, energy and carbon.

    An amount that is too small to tell from the total's rounding is in neither.
    """
    plan, saved, added = advice.combined, dict[Goal, str](), dict[Goal, str]()
    in_words: dict[Goal, Callable[[float], str]] = {
        Goal.COST: lambda amount: _money(advice, amount),
        Goal.ENERGY: lambda kwh: _facility_energy(advice, kwh),
        Goal.CARBON: lambda kg: f"{carbon(kg)} of CO2e",
    }
    for goal, words in in_words.items():
        whole = goal.pick(plan.baseline_kwh, plan.baseline_cost, plan.baseline_co2_kg)
        if abs(amount := effect.saved(goal)) > 1e-9 * abs(whole):
            (saved if amount > 0 else added)[goal] = words(abs(amount))
    return saved, added


def _trade(advice: Advice, effect: Effect) -> str:
    """Return a sentence on what a change adds of one amount to save another, if it does."""
    added = _amounts(advice, effect)[1]
    return f" In exchange it adds {listed(list(added.values()))}." if added else ""


def warning(advice: Advice) -> str | None:
    """Return what must be known before acting, if the plan failed its test."""
    if not advice.combined.breaks:
        return None
    return f"The plan broke its limits when tested: {'; '.join(advice.combined.breaks)}."


def cards(advice: Advice) -> list[Card]:
    """Return the plan's saving in money, energy and carbon, and its cost in waiting."""
    plan, pue = advice.combined, _pue(advice)
    if not advice.actions:
        return []
    found = []
    if plan.saves_cost is not None and plan.saves.cost:
        low, high = plan.saves.cost.low, plan.saves.cost.high
        span = f"{figure(low) if high >= 100 else money(low)} to {money(high, advice.currency)}"
        year = None if plan.yearly_cost is None else money(plan.yearly_cost, advice.currency)
        found.append(Card("Money saved", _money(advice, plan.saves_cost), _detail(span, year)))
    span = energy_range(Range(plan.saves.kwh.low * pue, plan.saves.kwh.high * pue))
    year = None if plan.yearly_kwh is None else energy(plan.yearly_kwh * pue)
    label = "Energy saved, with cooling" if pue != 1 else "Energy saved"
    found.append(Card(label, energy(plan.saves_facility_kwh), _detail(span, year)))
    if plan.saves_co2_kg is not None and plan.saves.co2_kg:
        span = f"{carbon(plan.saves.co2_kg.low)} to {carbon(plan.saves.co2_kg.high)}"
        year = None if plan.yearly_co2_kg is None else carbon(plan.yearly_co2_kg)
        found.append(Card("CO2e avoided", carbon(plan.saves_co2_kg), _detail(span, year)))
    delayed = f"{percent(plan.wait.delayed_share)} of jobs wait over a minute longer"
    limit = f"the limit is {_wait(advice.max_wait_s)}"
    found.append(Card("Added wait for a job", _wait(plan.added_wait_s), f"{limit}; {delayed}"))
    if plan.slowdown:
        limit = f"the limit is {percent(advice.max_slowdown)}"
        found.append(Card("Longer runs", percent(plan.slowdown), limit))
    return found


def _detail(span: str, year: str | None) -> str:
    return f"range {span}; about {year} a year" if year else f"range {span}"


def context(advice: Advice) -> str | None:
    """Return how the figures were found, and what they leave out."""
    if not advice.scored or not advice.chosen_on:
        if advice.audit.coverage.covered_share in (None, 1):
            return None
        return f"Only covered time counts. The period is {period_covered(advice.audit)}."
    text = (
        f"These figures are modelled. The changes were chosen on the log up to "
        f"{advice.chosen_on.until:%Y-%m-%d}, and tested by replaying it from then to "
        f"{advice.scored.until:%Y-%m-%d}."
    )
    if advice.actions and advice.combined.saves_cost is None:
        text += " Give --price for the saving in money."
    switches = any(action.switches_nodes for action in advice.actions)
    if switches and not advice.audit.coverage.unused_verified:
        text += " They assume that idle nodes were on, which the log does not show."
    text = " ".join([text, *sampling.sentences(advice.sampled)])
    if advice.closeness:
        text += f" They were also rescheduled. {closeness_text(advice.closeness)}"
    return text


def about(advice: Advice, action: Action) -> list[str]:
    """Return an action's or an offer's saving and its costs, a short paragraph for each."""
    found = (
        action.needs and f"It needs: {action.needs}",
        _gain(advice, action),
        _unclaimed(advice, action),
        _slowdown(advice, action),
        _deferrals(action),
        _waits(action),
        noise_text(action.wait_noise) if action.wait_noise else None,
        _boots(advice, action),
        f"When tested, {'; '.join(action.breaks)}." if action.breaks else None,
        _instead(advice, action.instead) if action.instead else None,
        _alternative(advice, action.alternative) if action.alternative else None,
        *(yardstick_text(each, advice.currency) for each in action.yardsticks),
    )
    return [text for text in found if text]


def _gain(advice: Advice, action: Action) -> str:
    pue = _pue(advice)
    saved, added = _amounts(advice, action)
    if span := _range(advice, action, advice.goal if advice.goal in saved else None):
        saved[advice.goal] += f" (range {span})"
    several = action.needs is None and len(advice.actions) > 1
    text = f"{'Alone it' if several else 'It'} saves {listed(list(saved.values())) or 'nothing'}."
    if Goal.ENERGY not in saved | added and saved:
        text += " It saves no energy."
    text += _trade(advice, action)
    if several and abs(action.adds_kwh - action.saves_kwh) > 0.05 * abs(action.saves_kwh):
        text += f" In the plan it adds {energy(action.adds_kwh * pue)}."
    if action.changed_requests:
        text += f" {changed_requests_text(action.changed_requests, action.freed_node_hours)}"
    elif action.freed_node_hours >= 1 and not action.boots:
        text += f" It frees {figure(action.freed_node_hours)} node-hours for other work."
    return text


def _range(advice: Advice, effect: Effect, goal: Goal | None) -> str | None:
    """Return the range of a saving in what this goal counts."""
    saves, pue = effect.saves, _pue(advice)
    if goal is Goal.COST and saves.cost:
        return f"{money(saves.cost.low)} to {money(saves.cost.high)}"
    if goal is Goal.CARBON and saves.co2_kg:
        return f"{carbon(saves.co2_kg.low)} to {carbon(saves.co2_kg.high)}"
    return energy_range(Range(saves.kwh.low * pue, saves.kwh.high * pue)) if goal else None


def _unclaimed(advice: Advice, action: Action) -> str | None:
    if action.doubtful_kwh <= max(1e-6, 0.005 * abs(action.saves_kwh)):
        return None
    text = (
        f"Another {energy(action.doubtful_kwh * _pue(advice))} is not claimed, since the log does "
        "not show that those nodes were on and empty, or all that they draw when idle."
    )
    if action.changed_requests:
        text += " Nor is a gain that comes only from the bend of a power curve."
    return text


def _slowdown(advice: Advice, effect: Effect) -> str | None:
    if not effect.slowdown:
        return None
    text = f"Jobs on these nodes run {percent(effect.slowdown)} longer."
    if (slower := effect.slowdown_by_application) and (saves := effect.saves_by_application_kwh):
        pue = _pue(advice)
        text += (
            " That and the saving hold for a mix of applications. If yours are all alike, expect "
            f"{percent(slower.low)} to {percent(slower.high)} longer, and a saving of "
            f"{energy_range(Range(saves.low * pue, saves.high * pue))}."
        )
    if effect.jobs_past_limit:
        text += (
            f" Unless time limits rise, {counted(effect.jobs_past_limit, 'job')} would pass theirs."
        )
    return text


def _deferrals(effect: Effect) -> str | None:
    if not (wait := effect.deferred_wait):
        return None
    return (
        f"The jobs that may be deferred start {_wait(wait.mean_s)} later on average, and at most "
        f"{_wait(wait.max_s)}."
    )


def _waits(effect: Effect) -> str:
    wait, jobs = effect.wait, "Other jobs" if effect.deferred_wait else "Jobs"
    if wait.max_s < 0.5:
        return "Other jobs wait no longer." if effect.deferred_wait else "It adds no wait."
    text = (
        f"{jobs} wait {longer_or_less(effect.added_wait_s)} on average, and "
        f"{longer_or_less(wait.by_size_s)} if weighed by their size. "
    )
    if wait.p99_s < 0.5:
        text += "At least 99% wait no longer,"
    elif wait.p95_s < 0.5:
        text += f"At least 95% wait no longer, 99% at most {_wait(wait.p99_s)} longer,"
    else:
        text += f"Of them, 95% wait at most {_wait(wait.p95_s)} longer, "
        text += f"99% at most {_wait(wait.p99_s)},"
    text += f" and the worst waits {_wait(wait.max_s)} longer."
    if wait.worst_queue and (wait.worst_queue_s or 0) > max(0.5, 1.05 * effect.added_wait_s):
        queue = shortened(wait.worst_queue)
        text += f" The queue {queue} is hit hardest, at {_wait(wait.worst_queue_s or 0)}."
    return text


def _boots(advice: Advice, effect: Effect) -> str | None:
    if effect.saves_per_boot_kwh is None:
        return None
    each = energy(effect.saves_per_boot_kwh * _pue(advice))
    if effect.saves_per_boot_cost is not None:
        each = f"{money(effect.saves_per_boot_cost, advice.currency)} ({each})"
    text = f"It takes {counted(effect.boots, 'boot')}, and saves {each} for each."
    if effect.break_even_failed_boots:
        text += (
            f" It pays until {percent(effect.break_even_failed_boots)} of boots fail, if each "
            "such node is repaired within an hour."
        )
    return text


def _saving(advice: Advice, other: Alternative) -> str:
    if advice.goal is Goal.COST:
        return _money(advice, other.saves_cost or 0)
    if advice.goal is Goal.CARBON:
        return f"{carbon(other.saves_co2_kg or 0)} of CO2e"
    return energy(other.saves_kwh * _pue(advice))


def _instead(advice: Advice, alone: Alternative) -> str:
    return (
        "Those figures are what it adds to switching idle nodes off. In the place of that, it "
        f"would save {_saving(advice, alone)}, for {_wait(alone.added_wait_s)} of waiting."
    )


def _alternative(advice: Advice, other: Alternative) -> str:
    amount = _saving(advice, other)
    costs = [f"{_wait(other.added_wait_s)} of waiting"]
    if other.slowdown:
        costs.append(f"{percent(other.slowdown)} longer runs")
    if other.deferred_wait_s is not None:
        costs.append(f"deferred jobs starting {_wait(other.deferred_wait_s)} later")
    if other.boots or len(costs) == 1:
        costs.append(counted(other.boots, "boot"))
    return f"The other choice saves {amount}, for {listed(costs)}: {other.summary}"


def small_print(action: Action) -> str:
    """Return what an action assumes, and where to look in the log."""
    groups = {name: getattr(action.evidence, name) for name in ("users", "jobs", "nodes")}
    seen = "; ".join(f"{name} {', '.join(found)}" for name, found in groups.items() if found)
    parts = [f"See {seen}."] if seen else []
    if action.assumptions:
        parts.append(f"It assumes: {' '.join(action.assumptions)}")
    return " ".join(parts)


def left_out(advice: Advice) -> Iterator[str]:
    """Yield the kinds of change that were tried in vain, grouped by the reason."""
    if not advice.scored:  # none was tried, and the headline says why
        return
    for reason, group in groupby(sorted(advice.tried, key=lambda t: t.reason), lambda t: t.reason):
        yield f"{listed([tried.title.lower() for tried in group]).capitalize()}: {reason}."


def bounds(advice: Advice) -> list[str]:
    """Return a sentence for each upper bound on what could be saved."""
    return [f"At most {energy(bound.kwh)}: {bound.what}." for bound in advice.upper_bounds]


def _pue(advice: Advice) -> float:
    return advice.marginal_pue


def _facility_energy(advice: Advice, node_kwh: float) -> str:
    """Return energy with cooling, to match the money beside it, which is the facility's."""
    pue = _pue(advice)
    return f"{energy(node_kwh * pue)} with cooling" if pue != 1 else energy(node_kwh)


def _money(advice: Advice, amount: float) -> str:
    return money(amount, advice.currency or "at your price")


def longer_or_less(added_s: float) -> str:
    """Return a change in waiting, such as `8 s longer` or `2 min less`."""
    return f"{_wait(abs(added_s))} {'less' if round(added_s, 1) < 0 else 'longer'}"


def _wait(seconds: float) -> str:
    return duration(round(seconds, 0 if abs(seconds) >= 10 else 1))
