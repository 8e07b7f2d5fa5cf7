"""The section of `audit --meter`: whether the ledger matches the meter."""

from collections.abc import Iterator

from wattback.core.text import counted
from wattback.ledger.result import Audit
from wattback.report.blocks import Block, Section, Table, Text
from wattback.report.formatting import (
    duration,
    energy,
    figure,
    moment,
    percent,
)

_MAX_ROWS = 8


def section(audit: Audit) -> Section:
    """Return the comparison with the meter, which is empty if the audit was given none."""
    blocks = [Text(finding(audit)), Section(None, _details(audit), only="page")]
    return Section("Does it match the meter?", blocks, id="meter")


def finding(audit: Audit) -> str:
    """Return how far the meter and the ledger differ, or nothing if there is no meter."""
    if not (meter := audit.meter):
        return ""
    read, scope = f"{counted(meter.meters, 'meter')} on nodes read", "for those nodes"
    if meter.level == "facility":
        read, scope = "the facility's meter read", f"at a PUE of {audit.metrics.pue or 1:g}"
        if audit.fixed:
            scope = f"with the fixed load, {scope}"
    share = meter.unexplained_share
    rest = energy(abs(meter.unexplained_kwh), meter.meter_kwh)
    rest += "" if share is None else f" ({percent(abs(round(share, 9)))})"
    verdict = "is unexplained" if meter.unexplained_kwh >= 0 else "too much is in the ledger"
    text = (
        f"Over {duration(meter.hours * 3_600)}, {read} {energy(meter.meter_kwh)} and the ledger "
        f"has {energy(meter.ledger_kwh, meter.meter_kwh)} {scope}: {rest} {verdict}."
    )
    if share is not None and (meter.absolute_share or 0) > abs(share) + 0.001:
        text += f" Period by period they differ by {percent(meter.absolute_share)}."
    return text


def _details(audit: Audit) -> Iterator[Block]:
    if not audit.meter:
        return
    yield Text(
        "Unexplained is the meter less the ledger. Above zero it may be switches, storage, cooling "
        "or watts set too low; below zero, watts set too high or nodes that were off.",
        "soft",
    )
    if audit.meter.level != "facility":
        yield Section("The meters that differ most", [_table(audit, "by_meter", "nodes")])
    if len(audit.tables["meter_periods"]) > 1:
        yield Section("The periods that differ most", [_table(audit, "meter_periods", "from")])


def _table(audit: Audit, table: str, first_header: str) -> Table:
    rows = sorted(audit.tables[table].to_pylist(), key=lambda row: -abs(row["unexplained_kwh"]))
    body = [
        [
            row.get("meter") or moment(row["start"]),
            *(figure(round(row[f"{name}_kwh"], 6)) for name in ("meter", "ledger", "unexplained")),
            "–" if row["unexplained_share"] is None else f"{row['unexplained_share']:+.1%}",
        ]
        for row in rows[:_MAX_ROWS]
    ]
    return Table(
        [first_header, "meter, kWh", "ledger, kWh", "unexplained, kWh", "of the meter"], body
    )
