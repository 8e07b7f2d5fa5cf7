"""The audit's sections on each kind of node: its work for a kWh, and what replacing it saves."""

from collections.abc import Callable, Iterator

from wattback.core.text import counted
from wattback.ledger.result import Audit, Payback, Replacement
from wattback.report import palette
from wattback.report.blocks import (
    Bar,
    Block,
    Bullets,
    Cell,
    Column,
    Section,
    Table,
    Text,
    rest_in_json,
)
from wattback.report.formatting import carbon, energy, figure, money, percent, shortened

_MAX_ROWS = 12
_WORK = (
    "Work is the cores that jobs held, or the GPUs on nodes that have some, times their hours and "
    "the node's `speed`, however the jobs ended. The energy includes idle time, where the log "
    "covers it. Without `speed` in cluster.toml, an old core counts as much as a new one."
)
_REPLACING = (
    "Modelled, at the logged load and rates. The new nodes have the same capacity and are always "
    "on. Making the old nodes is not counted, nor are the demand charge, upkeep and interest."
)


def efficiency(audit: Audit) -> Section:
    """Return the page's table of work for each kWh."""
    return Section("Work for each kWh", _efficiency(audit), _WORK, id="efficiency", only="page")


def _efficiency(audit: Audit) -> Iterator[Block]:
    kinds = [row for row in audit.tables["by_kind"].to_pylist() if row.get("work_unit")]
    kinds.sort(key=lambda row: (row["work_unit"], row["work_per_kwh"] or 0))
    best = {row["work_unit"]: row["work_per_kwh"] for row in kinds}
    rows = [
        [
            Cell(shortened(row["kind"]), tag="watts guessed" if row["watts_guessed"] else ""),
            row["work_unit"],
            figure(row["work"]),
            figure(row["kwh"] - row["uncovered_kwh"]),
            figure(row["work_per_kwh"]),
            Bar(row["work_per_kwh"] / most, palette.OURS)
            if len(kinds) > 1 and row["work_per_kwh"] and (most := best[row["work_unit"]])
            else None,
            figure(row["full_load_work_per_kwh"]),
        ]
        for row in kinds[:_MAX_ROWS]
    ]
    bars = Column("", "bars", optional=True)
    yield Table(
        ["kind", Column("unit", "names"), "work", "kWh", "for a kWh", bars, "at full load"], rows
    )
    yield rest_in_json(len(kinds), _MAX_ROWS, "kind")
    if any(row["watts_guessed"] for row in kinds):
        yield Text("Guessed watts make these figures, and any ranking by them, unsure.", "soft")


def replacing(audit: Audit) -> Section:
    """Return a few sentences for each kind that a new node could replace."""
    found = audit.replacements
    blocks = [
        Bullets([_replacement(each, audit.currency) for each in found[:_MAX_ROWS]]),
        rest_in_json(len(found), _MAX_ROWS, "replacement"),
    ]
    return Section("Replacing nodes", blocks, _REPLACING, id="replacing", role="titled")


def _replacement(found: Replacement, currency: str | None) -> str:
    saved_kwh = found.yearly_saved_facility_kwh
    names = shortened(found.nodes) if found.nodes else counted(found.count, "node")
    new = counted(found.new_count, "new node")
    if found.new_node:
        new += f" ({shortened(found.new_node)})"
    cooling = ", with cooling" if saved_kwh != found.yearly_saved_kwh else ""
    parts = [
        f"{names} ({shortened(found.kind)}; {percent(found.busy_share)} busy): {new} would do the "
        f"same work on {energy(abs(saved_kwh))} {'less' if saved_kwh > 0 else 'more'} a "
        f"year{cooling}.",
        _payback("money", found.cost, lambda amount: money(amount, currency), "--price", "price"),
        _payback("carbon", found.co2_kg, carbon, "--carbon", "embodied_kg"),
    ]
    if found.yearly_doubtful_kwh > 1e-6:
        parts.append(
            f"Another {energy(found.yearly_doubtful_kwh)} a year of their idle energy is doubtful, "
            "and not claimed."
        )
    if found.guessed:
        parts.append("Their watts or their size are guessed, so all this is unsure.")
    return " ".join(parts)


def _payback(
    noun: str, payback: Payback | None, amount: Callable[[float], str], option: str, key: str
) -> str:
    if payback is None:
        return f"For the payback in {noun}, give {option}."
    if payback.yearly_saving <= 0:
        return f"In {noun}, it never pays back."
    yearly = f"In {noun}, it saves {amount(payback.yearly_saving)} a year"
    if payback.outlay is None or payback.years is None:
        return f"{yearly}; for the payback, give the new node's `{key}`."
    outlay, years = amount(payback.outlay), f"{figure(payback.years)} years"
    if payback.never:
        return (
            f"{yearly}, and never pays back {outlay}: that takes {years}, which is past its life."
        )
    return f"{yearly}, and pays back {outlay} in {years}."
