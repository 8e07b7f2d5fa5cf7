"""The monthly report: one month's audit by owner, beside the month before."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, fields, replace
from datetime import datetime
from types import MappingProxyType
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from wattback.core.errors import InputError
from wattback.core.units import to_us
from wattback.energy.steps import Steps
from wattback.energy.tariff import Rates, reaches
from wattback.history.history import Span
from wattback.ledger.audit import sum_of_known
from wattback.ledger.lines import NODE_LINES
from wattback.ledger.result import Amounts, Audit, Configuration, Month, MonthTotals
from wattback.ledger.settings import Settings
from wattback.ledger.window import OutsideLogError

KEYS = ("account", "user", "queue", "priority")
AMOUNTS = tuple(field.name for field in fields(Amounts))
# The rows that no job is charged to, with their lines. They make the table add up.
_UNOWNED = {
    "unused": [line for line in NODE_LINES if line != "uncovered"],
    "uncovered": ["uncovered"],
}
Rows = dict[tuple[str, Any], dict[str, Any]]  # amounts, by use and owner


def spans(month: str, tz: ZoneInfo) -> dict[str, Span]:
    """Return the month before and this month, by name, as spans between local midnights."""
    found = re.fullmatch(r"(19[7-9]\d|2[01]\d\d)-(0?[1-9]|1[0-2])", month.strip())
    if not found:
        raise InputError(f"--month {month} is not a month. Write it like 2026-09.")
    count = int(found[1]) * 12 + int(found[2]) - 1
    firsts = [datetime(n // 12, n % 12 + 1, 1, tzinfo=tz) for n in range(count - 1, count + 2)]
    return {f"{firsts[i]:%Y-%m}": (to_us(firsts[i]), to_us(firsts[i + 1])) for i in (0, 1)}


def monthly(
    run: Callable[[Settings, bool], Audit], settings: Settings, month: str, by: str
) -> Audit:
    """Return the month's audit, with a table that sets each owner beside the month before.

    `run` audits the log, in full or only for its sums. `by` is one of KEYS. `settings.until_us` may
    cut the month short.
    """
    (earlier, before), (name, span) = spans(month, settings.tz).items()
    until_us = min(span[1], settings.until_us or span[1])
    try:
        audit = run(replace(settings, since_us=span[0], until_us=until_us), True)
    except OutsideLogError as error:
        raise InputError(f"{error.extent}, which is outside {name}. Change --month.") from None
    if not audit.coverage.since:
        raise InputError("--month needs jobs with start and end times, and this log has none.")

    not_reached = [n for n, steps in settings.rates.series.items() if not reaches(steps, *before)]
    rates = Rates(
        None if "price" in not_reached else settings.rates.price,
        None if "carbon" in not_reached else settings.rates.carbon_g,
    )
    try:
        previous = run(
            replace(settings, since_us=before[0], until_us=before[1], rates=rates), False
        )
    except OutsideLogError:
        previous = None
    this_month, last_month = _totals(name, span, audit), _totals(earlier, before, previous)
    warnings = [*_coverage_warnings(this_month), *_coverage_warnings(last_month), *audit.warnings]
    if previous and last_month.total:
        warnings += [
            f"The {n} file does not reach {earlier}, which has no {n}." for n in not_reached
        ]
        warnings += [f"In {earlier}: {w}" for w in previous.warnings if "has no value for" in w]
    report = Month(by, this_month, last_month, configuration(settings))
    rows = (
        _rows(a, by) if a and m.total else {}
        for a, m in ((audit, this_month), (previous, last_month))
    )
    tables = {
        "month": _table(report, audit, *rows),
        "configuration": configuration_table(report.configuration),
    }
    return replace(
        audit,
        month=report,
        warnings=tuple(warnings),
        tables=MappingProxyType({**audit.tables, **tables}),
    )


def _totals(name: str, span: Span, audit: Audit | None) -> MonthTotals:
    if not audit or not audit.coverage.since or not audit.coverage.until:
        return MonthTotals(name, 0.0, None)
    coverage = audit.coverage
    covered_us = to_us(audit.coverage.until) - to_us(audit.coverage.since)
    covered_us -= sum(to_us(gap.until) - to_us(gap.since) for gap in coverage.uncovered)
    if not covered_us and not coverage.attempts:
        return MonthTotals(name, 0.0, None)
    rows = _rows(audit, "account").values()
    total: dict[str, Any] = {
        amount: sum_of_known([row[amount] for row in rows]) for amount in AMOUNTS
    }
    return MonthTotals(name, covered_us / (span[1] - span[0]), Amounts(**total))


def _coverage_warnings(month: MonthTotals) -> Iterator[str]:
    if not month.total:
        yield f"The log does not cover {month.name}, so it has no figures."
    elif month.covered_share < 1:
        yield (
            f"The log covers only {int(month.covered_share * 1000) / 10:g}% of {month.name}: jobs "
            "may be missing from the rest, so the months are not like for like."
        )


def _rows(audit: Audit, by: str) -> Rows:
    """Return the amounts of each owner's jobs, and of the energy that is no one's."""
    rows: Rows = {("jobs", row[by]): row for row in audit.tables[f"by_{by}"].to_pylist()}
    for use, names in _UNOWNED.items():
        lines = [asdict(audit.lines[name]) for name in names]
        sums = {a: sum_of_known([line[a] for line in lines]) for a in ("kwh", "cost", "co2_kg")}
        if sums["kwh"] or use == "unused":
            rows[use, None] = {**sums, "cpu_hours": None, "gpu_hours": None}
    pue = audit.metrics.pue or 1.0
    rows = {key: {**row, "facility_kwh": row["kwh"] * pue} for key, row in rows.items()}
    if fixed := audit.fixed:
        # `kwh` is at the nodes, so the fixed load has none.
        amounts = {"facility_kwh": fixed.kwh * pue, "cost": fixed.cost, "co2_kg": fixed.co2_kg}
        rows["fixed", None] = {"kwh": 0.0, **amounts, "cpu_hours": None, "gpu_hours": None}
    return rows


def _table(report: Month, audit: Audit, this_month: Rows, last_month: Rows) -> pa.Table:
    """Return a row for each owner in either month. In a covered month, no jobs means 0."""
    uses = ["jobs", *_UNOWNED, "fixed"]

    def rank(key: tuple[str, Any]) -> tuple[Any, ...]:
        kwh = (-round(rows.get(key, {}).get("kwh", 0), 9) for rows in (this_month, last_month))
        return (uses.index(key[0]), *kwh, str(key[1]))

    def amounts(rows: Rows, month: MonthTotals, name: str) -> pa.Array:
        known = month.total and getattr(month.total, name) is not None
        absent = {
            use: 0.0 if known and (use == "jobs" or "hours" not in name) else None for use in uses
        }
        values = [rows[key][name] if key in rows else absent[key[0]] for key in keys]
        return pa.array(values, pa.float64())

    keys, by = sorted(this_month | last_month, key=rank), report.by
    same = {
        "month": report.current.name,
        "covered_share": report.current.covered_share,
        "previous_covered_share": report.previous.covered_share,
        "version": audit.version,
        "configuration": report.configuration.digest,
    }
    return pa.table(
        {
            by: pa.array([key[1] for key in keys], audit.tables[f"by_{by}"][by].type),
            "use": pa.array([key[0] for key in keys], pa.string()),
            **{name: amounts(this_month, report.current, name) for name in AMOUNTS},
            **{f"previous_{name}": amounts(last_month, report.previous, name) for name in AMOUNTS},
            **{name: pa.repeat(value, len(keys)) for name, value in same.items()},
        }
    )


def configuration(settings: Settings) -> Configuration:
    """Return the values that price a log, defaults included. A series is given by its digest."""
    values = {
        **settings.config.model_dump(mode="json"),
        "timezone": settings.tz.key,
        "price": _rate(settings.rates.price),
        "carbon": _rate(settings.rates.carbon_g),
    }
    return Configuration(_digest(json.dumps(values, sort_keys=True).encode()), values)


def configuration_table(priced_with: Configuration) -> pa.Table:
    """Return the digest and each value as a row of text, to keep beside a monthly report."""
    values: Mapping[str, Any] = {"digest": priced_with.digest, **priced_with.values}
    texts = [
        v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values.values()
    ]
    return pa.table({"setting": list(values), "value": texts})


def _rate(rate: float | Steps | None) -> Any:
    if not isinstance(rate, Steps):
        return rate
    data = b"".join(part.tobytes() for part in (rate.start_us, rate.end_us, rate.values))
    return {"series": rate.basis, "digest": _digest(data)}


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
