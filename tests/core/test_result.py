from dataclasses import dataclass, field
from datetime import date

from wattback.core.ranges import Range
from wattback.core.result import Result


@dataclass(frozen=True, repr=False)
class Example(Result):
    days: tuple[date, ...] = (date(2026, 3, 1),)
    kwh: Range = field(default=Range(1 / 3, 2.0))
    inner: Result | None = None
    warnings: tuple[str, ...] = ()
    tables: dict[str, object] = field(default_factory=lambda: {"by_day": object()}, repr=False)


def test_the_document_leaves_out_hidden_fields_at_every_level():
    shared = {"days": ["2026-03-01"], "kwh": {"low": 1 / 3, "high": 2.0}, "warnings": []}
    assert Example(inner=Example()).to_dict() == {**shared, "inner": {**shared, "inner": None}}


def test_the_repr_is_brief_but_has_each_warning_in_full():
    warning = "A long warning. " * 20
    assert repr(Example(inner=Example(), warnings=(warning,))).splitlines() == [
        "<Example",
        "  days=(1 item)",
        "  kwh=Range(low=0.333333, high=2)",
        "  inner=Example(...)",
        "  tables={by_day}",
        f"  warning: {warning}>",
    ]
