"""The report of `wattback place`: where work should go."""

from collections.abc import Callable, Iterator

import pyarrow.compute as pc

from wattback.core.text import counted as counted
from wattback.core.text import listed as listed
from wattback.core.units import HOUR_S
from wattback.report import palette as palette
from wattback.report.blocks import Bar as Bar
from wattback.report.blocks import Block, Column, Report, Section, Table, Text, definitions
from wattback.report.blocks import Bullets as Bullets
from wattback.report.blocks import Card as Card
from wattback.report.blocks import Cards as Cards
from wattback.report.blocks import Cell as Cell
from wattback.report.blocks import Chart as Chart
from wattback.report.blocks import Code as Code
from wattback.report.blocks import Entry as Entry
from wattback.report.blocks import Share as Share
from wattback.report.blocks import ShareBar as ShareBar
from wattback.report.blocks import rest_in_json as rest_in_json
from wattback.report.commands.place import charts, text
from wattback.report.formatting import between as between
from wattback.report.formatting import carbon as carbon
from wattback.report.formatting import duration, energy, figure, percent, shortened
from wattback.report.formatting import energy_range as energy_range
from wattback.report.formatting import moment as moment
from wattback.report.formatting import money as money
from wattback.studies.placement.result import Outcome, Placement

_PAGE_MACHINES, _JOBS_A_MACHINE = 12, 4


def report(result: Placement) -> Report:
    """Return the report of a placement: each policy beside the bound, and the plan."""
    return Report(result, "Where work should go", text.headline(result), _blocks(result))


def _blocks(result: Placement) -> Iterator[Block]:
    yield Text(text.facts(result), "soft")
    intro = (
        "Machines that are up, by how full they are in their fullest resource. What lies above the "
        "line is uptime that free migration would save."
    )
    yield Section("Machines by time", _timelines(result), intro, id="machines", only="page")
    yield Section("Policies beside the bound", _policies(result), _key(result), id="policies")
    yield Section("The plan", _plan(result), id="plan", only="page")
    also = "" if result.mode == "arrivals" else ", and --json prints it"
    yield Text(f"--tables DIR writes the plan{also}.", "soft")


def _timelines(result: Placement) -> Iterator[Block]:
    if "timeline" in result.tables:
        before = "logged" if "logged" in result.policies else "first_fit"
        for name in dict.fromkeys([before, result.planned]):
            yield Section(f"Under `{name}`", [charts.timeline(result, name)])


def _key(result: Placement) -> str:
    """Return how to read the table of policies."""
    key, bound = "Each gap is measured from the bound.", result.bound
    if "timeline" in result.tables and bound.kwh is not None:
        key += (
            f" With free migration the work would take {figure(bound.free_migration_hours)} "
            "machine hours. If power were proportional to use, it would take "
            f"{figure(bound.proportional_hours)} and {energy(bound.kwh)}."
        )
    if result.mode == "batch":
        key += (
            " Unused is the share of the scarcest resource that no VM ever holds. Imbalance is a "
            "machine's longest run less its shortest, on average."
        )
    return key


def _policies(result: Placement) -> Iterator[Block]:
    yield charts.policies(result)
    columns: list[str | Column] = [
        "policy",
        "bins" if result.mode == "vectors" else "hours",
        "gap",
        "kWh",
        "boots",
        Column("boot kWh", only=None if result.period else "page"),
        "moves",
        "unused",
        "imbalance",
        *(
            Column(name, only="page")
            for name in ("cost", "kg CO2", "bin", "VMs added", "late jobs")
        ),
    ]
    bound = ["bound", figure(result.bound.machine_hours), None, _known(result.bound.kwh, figure)]
    bound += [None] * (len(columns) - len(bound))
    yield Table(columns, [*(_row(*policy) for policy in result.policies.items()), bound])
    yield from map(Text, text.remarks(result))
    yield definitions({name: text.meaning(result, name) for name in result.policies})
    if result.period:
        yield Text(
            "For the saving after boots and waits, run `wattback advise` on a job log.",
            only="page",
        )


def _row(name: str, outcome: Outcome) -> list[str | None]:
    count = "{:,}".format
    return [
        name,
        figure(outcome.machine_hours),
        percent(outcome.gap) if outcome.gap >= 0 else f"-{percent(-outcome.gap)}",
        _known(outcome.kwh, figure),
        _known(outcome.boots, count),
        _known(outcome.boot_kwh, figure),
        _known(outcome.migrations or None, count),
        _known(outcome.spatial_inefficiency, percent),
        _known(outcome.temporal_imbalance_h, lambda hours: duration(hours * HOUR_S)),
        _known(outcome.cost, figure),
        _known(outcome.co2_kg, figure),
        _known(outcome.bin_s, duration) or _known(outcome.bin_vms, "{:,.0f} VMs".format),
        _known(outcome.added_vms or None, count),
        _known(outcome.late_jobs or None, count),
    ]


def _known(value: float | None, formatted: Callable[[float], str]) -> str | None:
    return None if value is None else formatted(value)


def _plan(result: Placement) -> Iterator[Block]:
    """Yield the first machines of a batch's plan, with their jobs."""
    if result.mode != "batch":
        return
    plan, machines = result.tables["plan"], result.tables["machines"]
    rows = []
    for machine in machines[:_PAGE_MACHINES].to_pylist():
        own = plan.filter(pc.equal(plan["machine"], machine["machine"]))
        first = own[:_JOBS_A_MACHINE].to_pylist()
        jobs = ", ".join(f"{row['count']} × {shortened(row['job'], 24)}" for row in first)
        if len(own) > len(first):
            jobs += f" and {len(own) - len(first)} more"
        sleeps_after = duration(machine["sleep_s"])
        rows.append([str(machine["machine"]), sleeps_after, f"{machine['vms']:,}", jobs])
    if len(machines) > len(rows):
        yield Text(f"{len(rows)} of its {len(machines):,} machines.", "soft")
    yield Table(["machine", "sleeps after", "VMs", Column("jobs", "prose")], rows)
