"""The report of `wattback jobs`: what some jobs used, and how that is known."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wattback.core.text import counted
from wattback.ledger.jobs.result import METHODS, Group, Job, Jobs, Usage
from wattback.report.blocks import (
    Block,
    Column,
    Entry,
    Medium,
    Report,
    Section,
    Table,
    Text,
    definitions,
)
from wattback.report.formatting import (
    carbon,
    energy,
    energy_range,
    figure,
    moment,
    money,
    percent,
    shortened,
)

_ROWS: dict[Medium, int] = {"terminal": 15, "page": 200}


def report(result: Jobs) -> Report:
    """Return the report: the total, the largest jobs or groups, and the sentence for a paper."""
    site = f"{result.name}: " if result.name else ""
    period = f"{moment(result.since)} to {moment(result.until)}" if result.since else "No times"
    zone = f" ({result.since.tzinfo})" if result.since else ""
    context = f"{site}{period}{zone}; {counted(result.total.attempts, 'job run')}."
    sentence = Section("For a paper", [Text(result.sentence)], id="sentence", role="titled")
    blocks = [
        replace(sentence, only="page"),  # whose table may be long
        Section(f"By {result.by}", _listing(result), id="jobs"),
        replace(sentence, only="terminal"),
    ]
    title = "What these jobs used"
    return Report(
        result, title, _headline(result), blocks, context, _opening(result), warnings_last=True
    )


def _headline(result: Jobs) -> str:
    total = result.total
    text = f"{counted(total.jobs, 'job')} used {energy(total.kwh)} at the nodes"
    if result.pue:
        text += f", and {energy(total.facility_kwh)} at the facility"
    amounts = []
    if total.cost is not None:
        amounts.append(f"a cost of {money(total.cost, result.currency)}")
    if total.co2_kg is not None:
        amounts.append(f"{carbon(total.co2_kg)} of CO2e")
    return f"{text}: {' and '.join(amounts)}." if amounts else f"{text}."


def _opening(result: Jobs) -> Iterator[Block]:
    total, span = result.total, result.kwh_range
    if span.high - span.low > 0.01 * total.kwh:
        yield Text(
            f"Given what was assumed, the 80% range is {energy_range(span)}. "
            "A single job can be further off.",
            "soft",
        )
    if total.lost_kwh > 0:
        yield Text(f"{percent(total.lost_kwh / total.kwh)} went to failed or preempted runs.")
    rates = {"--price for the cost": total.cost, "--carbon for the emissions": total.co2_kg}
    if missing := [option for option, amount in rates.items() if amount is None]:
        yield Text(f"Give {' and '.join(missing)}.", "soft")


def _listing(result: Jobs) -> Iterator[Block]:
    by_job = result.by == "job"
    items: Sequence[Job | Group] = result.jobs if by_job else result.groups
    count = len(items) + (result.jobs_omitted if by_job else result.groups_omitted)
    for medium, most in _ROWS.items():
        shown = items[:most]
        rows = [_row(result, item) for item in shown]
        if count != 1 or not rows:
            total = result.total
            rows.append(
                [
                    "Total",
                    None,
                    None,
                    None if by_job else f"{total.jobs:,}",
                    *_figures(result, total),
                ]
            )
        yield Table(_columns(result), rows, range(len(shown), len(rows)), only=medium)
        if rest := count - len(shown):
            more = counted(rest, f"smaller {result.by}")
            yield Text(
                f"The total includes {more}. --tables writes all as CSV.", "soft", only=medium
            )
    yield definitions(METHODS | {"mixed": "several of these, which --tables gives apart"})


def _columns(result: Jobs) -> list[str | Column]:
    return [
        Column(result.by.capitalize(), "names"),
        Column("Name", "names", optional=True),
        Column("User", "names", optional=True),
        "Jobs",
        Column("Runs", only="page"),
        "kWh",
        Column("Facility", detail=" kWh"),
        Column("Cost", detail=f", {result.currency}" if result.currency else ""),
        "kg CO2e",
        Column("Method", "names"),
    ]


def _row(result: Jobs, item: Job | Group) -> list[Entry]:
    if isinstance(item, Group):
        key = "(none)" if item.key is None else shortened(item.key)
        return [key, None, None, f"{item.jobs:,}", *_figures(result, item)]
    name, user = (text and shortened(text, 20) for text in (item.name, item.user))
    return [shortened(item.job), name, user, None, *_figures(result, item)]


def _figures(result: Jobs, usage: Usage) -> list[Entry]:
    return [
        f"{usage.attempts:,}",
        figure(usage.kwh),
        figure(usage.facility_kwh) if result.pue else None,
        None if usage.cost is None else money(usage.cost),
        None if usage.co2_kg is None else figure(usage.co2_kg),
        usage.method,
    ]
