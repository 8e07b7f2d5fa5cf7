"""The page of `wattback place`: machines by time, and the policies beside the bounds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.report import charts, page, palette
from wattback.report import place_words as words
from wattback.report.charts import Chart, draw
from wattback.report.plots import Amounts, Line, Names, Plot, Rule
from wattback.report.words import duration, shortened
from wattback.studies.placement.result import Placement

ROWS = 12
FULLNESS = {
    "At least 90% full": palette.WORK,
    "Half full or more": palette.SOME_WORK,
    "Under half full": palette.STRANDED,
}
_COLUMNS = ("full", "part_full", "nearly_empty")


def render(result: Placement) -> str:
    before = "logged" if "logged" in result.policies else "first_fit"
    timed = "timeline" in result.tables
    return page.template("place.html").render(
        result=result,
        title="Where work should go",
        headline=words.headline(result),
        say=words,
        policies=_policies(result),
        timelines={name: _timeline(result, name) for name in (before, result.planned) if timed},
        plan=_plan_rows(result),
    )


def _policies(result: Placement) -> Chart:
    def plot(_: int) -> Plot:
        bars = (
            charts.spans(
                row, 0, outcome.machine_hours, palette.OURS if name == "default" else palette.OTHER
            )
            for row, (name, outcome) in enumerate(result.policies.items())
        )
        return Plot(
            Amounts("Bins", unit="count") if result.mode == "vectors" else Amounts("Machine hours"),
            Names(tuple(result.policies)),
            (*bars, Rule(result.bound.machine_hours, palette.SOLID, width_px=2)),
            height_px=20 * len(result.policies),
        )

    return draw(plot, {"The bound": palette.SOLID})


def _timeline(result: Placement, policy: str) -> Chart:
    """Each policy is drawn to the same scale."""

    def plot(_: int) -> Plot:
        table, shown = result.tables["timeline"], {"logged", "first_fit", result.planned}
        table = table.filter(pc.is_in(table["policy"], pa.array(shown)))
        most = np.sum([table[name].to_numpy() for name in _COLUMNS], axis=0).max()
        steps = table.filter(pc.equal(table["policy"], policy))
        edges_s = np.append(steps["start_s"].to_numpy(), steps["end_s"][-1].as_py())
        edges_s = edges_s - edges_s[0]
        unit, unit_s = ("Days", 86_400) if edges_s[-1] > 3 * 86_400 else ("Hours", 3_600)
        edges, needed = edges_s / unit_s, steps["free_migration"].to_numpy()
        layers = zip((steps[name].to_numpy() for name in _COLUMNS), FULLNESS.values(), strict=True)
        fewest = Line(edges, np.append(needed, needed[-1]), palette.SOLID, width_px=1, steps=True)
        return Plot(
            Amounts(f"{unit} from the start", limits=(0, edges[-1]), grid=False),
            Amounts("Machines up", limits=(0, max(most, needed.max()) * 1.03), unit="count"),
            (*charts.stacked(edges, layers), fewest),
            height_px=170,
        )

    return draw(plot, FULLNESS | {"Needed with free migration": palette.SOLID})


def _plan_rows(result: Placement) -> list[list[str]]:
    """The first machines of a batch's plan, with their jobs."""
    if result.mode != "batch":
        return []
    plan = result.tables["plan"]
    rows = [["machine", "sleeps after", "VMs", "jobs"]]
    for machine in result.tables["machines"][:ROWS].to_pylist():
        own = plan.filter(pc.equal(plan["machine"], machine["machine"]))
        jobs = [f"{row['count']} × {shortened(row['job'], 24)}" for row in own[:4].to_pylist()]
        more = f" and {len(own) - 4} more" if len(own) > 4 else ""
        cells = (machine["machine"], duration(machine["sleep_s"]), f"{machine['vms']:,}")
        rows.append([*cells, ", ".join(jobs) + more])
    return rows
