"""The monthly report and the meter's, in words and cells: the same in the terminal and the page."""

from typing import Any

from wattback.core.text import counted
from wattback.ledger.coverage import CAUSES
from wattback.ledger.month import AMOUNTS
from wattback.ledger.result import Audit, Meter, Month, MonthTotals
from wattback.report.words import basis, duration, energy, figure, moment, percent

_HEADERS = {
    "kwh": "kWh",
    "facility_kwh": "with cooling",
    "cost": "cost",
    "co2_kg": "kg CO2e",
    "cpu_hours": "CPU-h",
    "gpu_hours": "GPU-h",
}
_LIKE_SHARE = 0.99  # two months are compared only if the log covers this much of each


def month_headline(audit: Audit, month: Month) -> str:
    now, then = month.current, month.previous
    if not now.total:
        return f"The log does not cover {now.name}."
    rows = _covered_rows(audit)
    kwh, before_kwh = (_sum(rows, name) or 0 for name in ("kwh", "previous_kwh"))
    text = f"{now.name}: {energy(kwh)} at the nodes ({basis(audit)}{_covered(now)})"
    if not then.total:
        return f"{text}. The log does not cover {then.name}."
    alike = min(now.covered_share, then.covered_share) >= _LIKE_SHARE and before_kwh
    change = f"{kwh / before_kwh - 1:+.1%} on" if alike else "beside"
    return f"{text}, {change} {energy(before_kwh)} in {then.name}{_covered(then)}."


def _covered_rows(audit: Audit) -> list[dict[str, Any]]:
    """The estimate for time that the log does not cover stands apart from the table."""
    return [row for row in audit.tables["month"].to_pylist() if row["use"] != "uncovered"]


def _covered(month: MonthTotals) -> str:
    share = int(month.covered_share * 1000) / 10
    return f"; the log covers {share:g}% of it" if month.covered_share < 1 else ""


def month_cells(audit: Audit, month: Month, most: int, beside: int = 6) -> list[list[str]]:
    """A header, at most `most` owners, the rest, and the total. The first `beside` amounts have
    the month before next to them."""
    rows = _covered_rows(audit)
    owners = [row for row in rows if row["use"] == "jobs"]
    labelled = [(_name(row[month.by], month.by), row) for row in owners]
    total = {name: _sum(rows, name) for name in (*AMOUNTS, *(f"previous_{n}" for n in AMOUNTS))}
    if len(owners) > most:
        rest = owners[most - 1 :]
        labelled[most - 1 :] = [(counted(len(rest), "other"), {n: _sum(rest, n) for n in total})]
    labelled += [("Unused capacity", row) for row in rows if row["use"] != "jobs"]
    known = [n for n in _HEADERS if n == "kwh" or total[n] or total[f"previous_{n}"]]
    # Cost is at the facility's meter, so the energy that it pays for stands beside it.
    if "cost" not in known or (audit.metrics.pue or 1) == 1:
        known = [name for name in known if name != "facility_kwh"]
    columns = {}
    for place, name in enumerate(known):
        columns[name] = _HEADERS[name]
        if place < beside and month.previous.total:
            columns[f"previous_{name}"] = month.previous.name
    body = [[label, *(_amount(row[n]) for n in columns)] for label, row in labelled]
    return [[month.by, *columns.values()], *body, ["Total", *(_amount(total[n]) for n in columns)]]


def _amount(value: float | None) -> str:
    return "<0.01" if value and 0 < value < 0.01 else figure(value)


def _name(name: object, by: str) -> str:
    return f"(no {by})" if name is None else str(name)


def _sum(rows: list[dict[str, Any]], name: str) -> float | None:
    known = [row[name] for row in rows if row[name] is not None]
    return sum(known) if known else None


def stamp(audit: Audit, month: Month) -> str:
    return (
        f"wattback {audit.version}, configuration {month.configuration.digest}, "
        f"PUE {audit.metrics.pue or 1:g}, {audit.coverage.timezone}."
    )


def meter_finding(audit: Audit, meter: Meter) -> str:
    read, own = f"{counted(meter.meters, 'meter')} on nodes read", "for those nodes"
    if meter.level == "facility":
        read, own = "the facility's meter read", f"at a PUE of {audit.metrics.pue or 1:g}"
    share = meter.unexplained_share
    rest = energy(abs(meter.unexplained_kwh), meter.meter_kwh)
    rest += "" if share is None else f" ({percent(abs(round(share, 9)))})"
    verdict = "is unexplained" if meter.unexplained_kwh >= 0 else "too much is in the ledger"
    text = (
        f"Over {duration(meter.hours * 3_600)}, {read} {energy(meter.meter_kwh)} and the ledger "
        f"has {energy(meter.ledger_kwh, meter.meter_kwh)} {own}: {rest} {verdict}."
    )
    if share is not None and (meter.absolute_share or 0) > abs(share) + 0.001:
        text += f" Period by period they differ by {percent(meter.absolute_share)}."
    return text


def meter_cells(audit: Audit, table: str, most: int) -> list[list[str]]:
    rows = sorted(audit.tables[table].to_pylist(), key=lambda row: -abs(row["unexplained_kwh"]))
    body = [
        [
            row.get("meter") or moment(row["start"]),
            *(figure(round(row[f"{name}_kwh"], 6)) for name in ("meter", "ledger", "unexplained")),
            "–" if row["unexplained_share"] is None else f"{row['unexplained_share']:+.1%}",
        ]
        for row in rows[:most]
    ]
    first = "Nodes" if table == "by_meter" else "From"
    return [[first, "Meter, kWh", "Ledger, kWh", "Unexplained, kWh", "Of the meter"], *body]


def gap_cells(audit: Audit) -> list[list[str]]:
    """Return a header, and the spans that the log does not cover, the longest first."""
    gaps = sorted(audit.coverage.uncovered, key=lambda gap: gap.since - gap.until)
    rows = [[moment(gap.since), moment(gap.until), CAUSES[gap.cause]] for gap in gaps]
    return [["Not covered from", "Until", "Why"], *rows]
