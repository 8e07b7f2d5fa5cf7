"""Figures and findings in words, the same in the terminal and on the page."""

from datetime import datetime
from typing import Any

from wattback.core.ranges import Range
from wattback.core.text import counted
from wattback.ledger.result import Audit, Line

GROUP_NAMES = {
    "useful": "Useful",
    "overhead": "Overhead",
    "lost": "Lost",
    "perhaps_lost": "Perhaps lost",
    "not_known": "Not known",
    "unused": "Unused",
}
LINE_NAMES = {
    "completed": "Completed",
    "checkpoint": "Checkpoints",
    "transition": "Starting and stopping",
    "failed": "Failed",
    "out_of_memory": "Out of memory",
    "node_failure": "Node failure",
    "preempted": "Preempted",
    "timed_out": "Timed out",
    "cancelled": "Cancelled",
    "running": "Still running",
    "unknown": "Outcome unknown",
    "uncovered": "Not covered by the log",
    "idle": "Idle nodes",
    "stranded": "Unused part of busy nodes",
    "unavailable": "Down or drained",
    "reserved": "Reserved",
    "off": "Switched off",
}


def figure(value: float | None) -> str:
    """Three digits or so, with thousands marked."""
    if value is None:
        return "–"
    size = abs(value)
    if size < 5e-7:
        return "0"
    if size >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.3g}" if size >= 0.001 else f"{value:.6f}"


def energy(kwh: float, like: float | None = None) -> str:
    """In the unit that suits `like`, which is the value itself by default."""
    size = abs(kwh if like is None else like)
    for unit, factor, least in (("GWh", 1e6, 1e6), ("MWh", 1e3, 1e4), ("kWh", 1, 1)):
        if size >= least:
            return f"{figure(kwh / factor)} {unit}"
    return f"{figure(kwh * 1e3)} Wh"


def energy_range(kwh: Range) -> str:
    return f"{energy(kwh.low, kwh.high).split()[0]} to {energy(kwh.high)}"


def percent(share: float | None) -> str:
    if share is None:
        return "–"
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1 - 1e-9:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.995 <= share < 0.9995 else f"{share:.0%}"


def between(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def shortened(name: object, most: int = 40) -> str:
    """Long names tend to differ at their ends, so the middle is left out."""
    text = "–" if name is None else str(name)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most - most // 2) :]}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "–"
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{figure(round(seconds / size, 1))} {unit}"
    return f"{figure(seconds)} s"


def moment(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if time else "–"


def money(amount: float | None, currency: str | None = None) -> str:
    """Return an amount in whole units from 100, and with two decimals below that."""
    if amount is None:
        return "–"
    digits = f"{amount:,.0f}" if abs(amount) >= 99.995 else f"{amount:.2f}"
    if 0 < abs(amount) < 0.005:
        digits = f"{amount:.2g}" if abs(amount) >= 1e-4 else "0.00"
    return f"{digits} {currency}" if currency else digits


def carbon(kg: float) -> str:
    return f"{figure(kg / 1e3)} t" if abs(kg) >= 1e4 else f"{figure(kg)} kg"


def wide_range(audit: Audit) -> Range | None:
    """Return the range of the covered energy, unless it is too narrow to show."""
    span = audit.uncertainty.covered_kwh if audit.uncertainty else None
    return span if span and span.high - span.low > 0.005 * audit.covered_kwh else None


def covered_lines(audit: Audit) -> dict[str, Line]:
    """Return the lines that make up the total, without the empty ones."""
    lines = ((name, line) for name, line in audit.lines.items() if name != "uncovered")
    return {name: line for name, line in lines if line.kwh or line.attempts}


def covers(audit: Audit) -> str:
    """Return the period, and how much of it the log covers."""
    share = audit.coverage.covered_share
    if share is None:
        return period(audit)
    return f"{period(audit)}, of which the log covers {'all' if share == 1 else percent(share)}"


def total(audit: Audit) -> str:
    """Return the one total that a report leads with, with its cost and carbon."""
    parts = [f"Total {energy(audit.covered_kwh)} at the nodes ({basis(audit)})"]
    if audit.metrics.pue:
        pue = audit.metrics.pue
        parts.append(f"{energy(audit.covered_kwh * pue)} with cooling (PUE {pue:g})")
    if audit.covered_cost is not None:
        parts.append(f"cost {money(audit.covered_cost, audit.currency)}")
    if audit.covered_co2_kg is not None:
        parts.append(f"{carbon(audit.covered_co2_kg)} CO2e")
    return "; ".join(parts) + "."


def apart(audit: Audit) -> str | None:
    """Return the estimate for the time that the log does not cover, if there is any."""
    kwh = audit.lines["uncovered"].kwh
    if not kwh:
        return None
    return (
        f"Not in the total: {energy(kwh)} for unused nodes in the time that the log does not "
        "cover, if they were idle."
    )


def headline(audit: Audit) -> str:
    total_kwh = audit.covered_kwh
    if not audit.coverage.attempts:
        outages = audit.outages
        if not outages.failures:
            return "No job ran in this period."
        return (
            f"No job ran in these logs. They hold {counted(outages.failures, 'failure')} of "
            f"{counted(outages.failed_nodes, 'node')}."
        )
    if not total_kwh:
        return "The jobs in this log used no energy."
    share = {group: audit.group_kwh(group) / total_kwh for group in GROUP_NAMES}
    amount = energy(total_kwh)
    if span := wide_range(audit):
        amount = f"about {energy(total_kwh, span.high)} ({energy_range(span)})"
    lost = f"{percent(share['lost'])} was lost to failures"
    lost += " and preemption" if audit.lines["preempted"].kwh else ""
    if share["perhaps_lost"]:
        most = percent(share["lost"] + share["perhaps_lost"])
        lost += f" ({most} with time-outs and cancellations)"
    parts = [f"{percent(share['useful'])} went to completed jobs", lost]
    if audit.lines["unknown"].kwh > 0.999 * (1 - share["unused"]) * total_kwh:
        parts = []
    if share["not_known"] >= 0.05:
        parts.append(f"{percent(share['not_known'])} went to jobs whose end is not known")
    if share["unused"]:
        doubt = "" if audit.coverage.unused_verified else " (unverified)"
        parts.append(f"{percent(share['unused'])} went to unused capacity{doubt}")
    listed = " and ".join(parts) if len(parts) < 3 else f"{', '.join(parts[:-1])}, and {parts[-1]}"
    return f"Of {amount}, {listed}."


def basis(audit: Audit) -> str:
    """Whether the figures are measured or modelled."""
    share = audit.measured_kwh / audit.covered_kwh if audit.covered_kwh else 0
    if share > 0.9995:
        return "measured"
    return f"{percent(share)} measured, the rest modelled" if share else "modelled"


def period(audit: Audit) -> str:
    coverage = audit.coverage
    if not coverage.since:
        if coverage.timed:
            return "The jobs ran for no time"
        return "No start or end times" if coverage.attempts else "No job started"
    return f"{moment(coverage.since)} to {moment(coverage.until)} {coverage.timezone}"


def nodes(audit: Audit) -> str:
    coverage = audit.coverage
    if not coverage.nodes_seen:
        known = f"{coverage.nodes_listed:,} listed" if coverage.nodes_listed else "no inventory"
        return f"no node names in the jobs ({known})"
    if not coverage.nodes_listed:
        return f"{counted(coverage.nodes_seen, 'node')} seen (no inventory)"
    return f"{coverage.nodes_seen:,} nodes seen, {coverage.nodes_listed:,} listed"


def most_to_gain(audit: Audit, table: str, count: int) -> list[dict[str, Any]]:
    """The first rows of a table that lost any energy and have a name."""
    rows = audit.tables[table][: count + 1].to_pylist()
    if table == "loops":
        return list(rows[:count])
    key = table.removeprefix("by_")
    perhaps = key not in {"node", "kind"}
    if key == "node" and not audit.coverage.nodes_seen:
        return []
    return [r for r in rows if r[key] and r["lost_kwh"] + perhaps * r["perhaps_lost_kwh"] > 0][
        :count
    ]


def job_ids(loop: dict[str, Any]) -> str:
    first, last = loop["first_job"], loop["last_job"]
    return between(shortened(first), shortened(last))
