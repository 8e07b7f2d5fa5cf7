"""The page of `wattback workflow`: efficiency by mode, the remedies and one run."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.graphs.result import Workflow
from wattback.report import charts, page, palette
from wattback.report import workflow_words as words
from wattback.report.charts import Chart, Spec, amount, draw, painted, stroke
from wattback.report.words import shortened

MOST_NODES = 48
MEASURES = {
    "usage_efficiency": ("Usage efficiency by time", palette.WORK),
    "energy_efficiency": ("By energy", palette.SOME_WORK),
    "utilisation": ("Conventional utilisation", palette.OTHER),
}
SPANS = {
    "useful": ("Useful", palette.WORK),
    "lost": ("Finished, then lost with its node", palette.LEDGER["preempted"]),
    "killed": ("Killed while running", palette.LEDGER["failed"]),
    "outage": ("Node down", palette.DOWN),
}


def render(result: Workflow) -> str:
    spans = result.tables["gantt"]
    drawn = len(spans) and pc.max(spans["end_s"]).as_py()
    return page.template("workflow.html").render(
        result=result,
        title="What failures cost this workflow",
        headline=words.headline(result),
        say=words,
        efficiency=_efficiency(result),
        gantt=drawn and draw(partial(_gantt, spans), dict(SPANS.values())),
        most_nodes=MOST_NODES,
    )


def _efficiency(result: Workflow) -> Chart:
    values = [
        {"mode": mode + " (unfinished)" * bool(o.unfinished), "measure": name}
        | {part: value or 0 for part, value in vars(getattr(o, name)).items()}
        for mode, o in result.modes.items()
        for name in MEASURES
    ]
    x = {"scale": {"domain": [0, 1]}, "axis": {"format": "%"}}
    fill = painted("measure", {name: paint for name, (_, paint) in MEASURES.items()})
    bars = {"mark": "bar", "encoding": {"x": amount("mean", None, **x), **fill}}
    intervals = {
        "transform": [{"filter": "datum.high > datum.low"}],
        "mark": stroke(palette.SOLID, "rule", strokeWidth=2),
        "encoding": {"x": amount("low", None, **x), "x2": {"field": "high"}},
    }
    rows = {"y": {"field": "mode", "sort": None}, "yOffset": {"field": "measure", "sort": None}}
    spec = {"data": {"values": values}, "height": 200, "encoding": rows, "layer": [bars, intervals]}
    return draw(spec, dict(MEASURES.values()))


def _gantt(spans: pa.Table, width: int) -> Spec:
    slot, start_s, end_s = (spans[name].to_numpy() for name in ("slot", "start_s", "end_s"))
    kind = pc.index_in(spans["kind"], pa.array(list(SPANS))).to_numpy()
    slots, first = np.unique(slot, return_index=True)
    harm = np.bincount(slot, (end_s - start_s) * np.isin(kind, [1, 2]))[slots]
    shown = np.sort(np.argsort(-harm, kind="stable")[:MOST_NODES])
    units = [(86_400, "days"), (3_600, "hours"), (60, "minutes")]
    size, unit = next((pair for pair in units if end_s.max() >= 3 * pair[0]), (1, "seconds"))
    values: list[dict[str, Any]] = []
    for row in shown:
        label = f"{slots[row]} {shortened(spans['node'][first[row]].as_py(), width // 26)}"
        for code in range(len(SPANS)):
            own = (slot == slots[row]) & (kind == code)
            bars = _bars(start_s[own] / size, end_s[own] / size, end_s.max() / size / width)
            values += ({"node": label, "start": a, "end": b, "kind": code} for a, b in bars)
    return {
        "data": {"values": values},
        "height": {"step": 14},
        "mark": "rect",
        "encoding": {
            "x": amount("start", f"Time, {unit}", scale={"nice": False, "zero": True}),
            "x2": {"field": "end"},
            "y": charts.numbered_rows("node"),
            **painted("kind", {code: paint for code, (_, paint) in enumerate(SPANS.values())}),
        },
    }


def _bars(opens: np.ndarray, closes: np.ndarray, pixel: float) -> list[list[float]]:
    """Spans that share a pixel are drawn as one. Those wide enough to see keep a gap."""
    if not len(opens):
        return []
    wide = closes - opens > 12 * pixel
    apart = (opens[1:] - closes[:-1] > pixel) | wide[1:] | wide[:-1]
    ends = np.maximum(closes - wide * pixel, opens + pixel)
    bars = np.column_stack([opens[np.append(True, apart)], ends[np.append(apart, True)]])
    return list(bars.tolist())
