"""The charts of `wattback workflow`: efficiency by mode, and one run."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.report import charts, palette
from wattback.report.blocks import Chart
from wattback.report.plots import Amounts, Boxes, Line, Mark, Names, Plot
from wattback.studies.workflow.result import Workflow

MAX_NODES = 48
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


def efficiency(result: Workflow) -> Chart:
    """Return a chart of each mode's efficiency by time and by energy, and its utilisation."""
    description = "Usage efficiency by time and by energy, and utilisation, in each mode."
    return Chart(lambda _: _efficiency(result), dict(MEASURES.values()), description)


def gantt(result: Workflow) -> Chart | None:
    """Return a chart of one run's tasks and outages on each node, unless it took no time."""
    spans = result.tables["gantt"]
    if not len(spans) or not pc.max(spans["end_s"]).as_py():
        return None
    description = "Nodes by time, with tasks, lost work and outages marked."
    return Chart(partial(_gantt, spans), dict(SPANS.values()), description)


def _efficiency(result: Workflow) -> Plot:
    """Return a group of bars for each mode, with a line for each interval."""
    thickness = 0.8 / len(MEASURES)
    names, top = [], 1.0
    marks: list[Mark] = []
    for row, (mode, outcome) in enumerate(result.modes.items()):
        names.append(f"{mode} (unfinished)" if outcome.unfinished else mode)
        for place, (measure, (_, paint)) in enumerate(MEASURES.items()):
            found = getattr(outcome, measure)
            mean, low, high = (value or 0 for value in (found.mean, found.low, found.high))
            edge = row - 0.4 + place * thickness
            marks.append(Boxes(0, mean, edge, edge + thickness, paint))
            if high > low:
                middle = edge + thickness / 2
                marks.append(Line((max(0, low), high), (middle, middle), palette.SOLID, width_px=2))
            top = max(top, mean, high)
    x = Amounts(limits=(0, top), unit="share")
    return Plot(x, Names(tuple(names)), tuple(marks), height_px=200)


def _gantt(spans: pa.Table, width: int) -> Plot:
    slot, start_s, end_s = (spans[name].to_numpy() for name in ("slot", "start_s", "end_s"))
    kind = pc.index_in(spans["kind"], pa.array(list(SPANS))).to_numpy()
    slots, first = np.unique(slot, return_index=True)
    lost_s = np.bincount(slot, (end_s - start_s) * np.isin(kind, [1, 2]))[slots]
    shown = np.sort(np.argsort(-lost_s, kind="stable")[:MAX_NODES])
    units = [(86_400, "days"), (3_600, "hours"), (60, "minutes")]
    size, unit = next((pair for pair in units if end_s.max() >= 3 * pair[0]), (1, "seconds"))
    last = end_s.max() / size
    marks = []
    for code, (_, paint) in enumerate(SPANS.values()):
        bars = []
        for row, shown_slot in enumerate(slots[shown]):
            own = (slot == shown_slot) & (kind == code)
            found = _bars(start_s[own] / size, end_s[own] / size, last / width)
            bars += [(row, start, end) for start, end in found]
        rows, starts, ends = np.reshape(bars, (-1, 3)).T
        marks.append(charts.spans(rows, starts, ends, paint))
    return Plot(
        Amounts(f"Time, {unit}", limits=(0, last)),
        charts.node_rows(spans["node"].take(first[shown]).to_pylist(), width),
        tuple(marks),
        height_px=charts.ROW_PX * len(shown),
    )


def _bars(opens: np.ndarray, closes: np.ndarray, pixel: float) -> list[list[float]]:
    """Return the bars for these spans. Those that share a pixel are one; wide ones keep a gap."""
    if not len(opens):
        return []
    wide = closes - opens > 12 * pixel
    apart = (opens[1:] - closes[:-1] > pixel) | wide[1:] | wide[:-1]
    ends = np.maximum(np.where(wide, closes - pixel, closes), opens + pixel)
    bars = np.column_stack([opens[np.append(True, apart)], ends[np.append(apart, True)]])
    return list(bars.tolist())
