"""The page of `wattback place`: machines by time, and the policies beside the bounds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.placement.result import Placement
from wattback.report import page, palette
from wattback.report import place_words as words
from wattback.report.charts import Chart, amount, draw, painted, stroke
from wattback.report.words import duration, shortened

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
    values = [
        {"policy": name, "hours": outcome.machine_hours, "ours": name == "default"}
        for name, outcome in result.policies.items()
    ]
    x = amount("hours", "Bins" if result.mode == "vectors" else "Machine hours")
    fill = painted("ours", {True: palette.OURS, False: palette.OTHER})
    bars = {
        "data": {"values": values},
        "mark": "bar",
        "encoding": {"x": x, "y": {"field": "policy", "sort": None}, **fill},
    }
    bound = {
        "data": {"values": [{"hours": result.bound.machine_hours}]},
        "mark": stroke(palette.SOLID, "rule", strokeWidth=2),
        "encoding": {"x": x},
    }
    return draw({"height": {"step": 20}, "layer": [bars, bound]}, {"The bound": palette.SOLID})


def _timeline(result: Placement, policy: str) -> Chart:
    """Each policy is drawn to the same scale."""
    table, shown = result.tables["timeline"], {"logged", "first_fit", result.planned}
    table = table.filter(pc.is_in(table["policy"], pa.array(shown)))
    most = np.sum([table[name].to_numpy() for name in _COLUMNS], axis=0).max()
    steps = table.filter(pc.equal(table["policy"], policy)).to_pylist()
    first_s, last_s = steps[0]["start_s"], steps[-1]["end_s"]
    steps.append(steps[-1] | {"start_s": last_s})
    unit, unit_s = ("Days", 86_400) if last_s - first_s > 3 * 86_400 else ("Hours", 3_600)
    values = [
        {"time": (step["start_s"] - first_s) / unit_s, "needed": step["free_migration"]}
        | {"up": step[name], "order": order}
        for step in steps
        for order, name in enumerate(_COLUMNS)
    ]
    x = amount("time", f"{unit} from the start", scale={"nice": False}, axis={"grid": False})
    y = {"scale": {"domain": [0, float(most) * 1.03]}, "axis": {"tickMinStep": 1}}
    area = {"y": amount("up", "Machines up", **y), "order": {"field": "order"}}
    layers = [
        {
            "mark": {"type": "area", "interpolate": "step-after"},
            "encoding": area | painted("order", dict(enumerate(FULLNESS.values()))),
        },
        {
            "transform": [{"filter": {"field": "order", "equal": 0}}],
            "mark": stroke(palette.SOLID, interpolate="step-after", strokeWidth=1),
            "encoding": {"y": amount("needed", "Machines up", **y)},
        },
    ]
    spec = {"height": 170, "data": {"values": values}, "encoding": {"x": x}, "layer": layers}
    return draw(spec, FULLNESS | {"Needed with free migration": palette.SOLID})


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
