"""Mean power over time, stacked by the ledger's lines."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.ledger.lines import LINES
from wattback.ledger.result import Audit
from wattback.report import charts
from wattback.report.charts import Chart, Spec
from wattback.report.palette import LEDGER
from wattback.report.words import LINE_NAMES
from wattback.units import HOUR_US

_AXIS, _GAP = 80, 20  # pixels


class _Steps(NamedTuple):
    start_ms: np.ndarray
    end_ms: np.ndarray
    hours: np.ndarray
    kwh: np.ndarray  # a column for each line

    def kw(self, firsts: np.ndarray) -> np.ndarray:
        hours = np.add.reduceat(self.hours, firsts)
        return np.asarray(np.add.reduceat(self.kwh, firsts) / hours[:, None])


def power_over_time(*audits: Audit) -> list[Chart | None]:
    """A chart of each, to one scale. Long stretches in which no job was logged are cut out."""
    each = [list(_stretches(audit)) for audit in audits]

    def top_kw(width: int) -> float:
        every = (steps for stretches in each for steps in stretches)
        return max(float(s.kw(charts.groups(len(s.hours), width)).sum(1).max()) for s in every)

    def spec(stretches: list[_Steps], width: int) -> Spec:
        shares = np.array([steps.hours.sum() for steps in stretches])
        shares = np.maximum(0.2, shares / shares.sum())
        widths = shares / shares.sum() * (width - _AXIS - _GAP * (len(shares) - 1))
        panels = [
            _panel(steps, width, top_kw(width), own, first=not n)
            for n, (steps, own) in enumerate(zip(stretches, widths, strict=True))
        ]
        return {"hconcat": panels, "spacing": _GAP}

    def keys(audit: Audit) -> charts.Keys:
        return {LINE_NAMES[name]: LEDGER[name] for name, line in audit.lines.items() if line.kwh}

    return [
        charts.draw(partial(spec, stretches), keys(audit)) if stretches else None
        for audit, stretches in zip(audits, each, strict=True)
    ]


def _stretches(audit: Audit) -> Iterator[_Steps]:
    timeline = audit.tables["timeline"]
    if not len(timeline) or not audit.coverage.attempts:
        return
    start_us, end_us = (timeline[name].cast(pa.int64()).to_numpy() for name in ("start", "end"))
    instants, at, step = np.unique(start_us, return_index=True, return_inverse=True)
    kwh = np.zeros((len(instants), len(LINES)))
    lines = pc.index_in(timeline["line"], pa.array(LINES)).to_numpy()
    np.add.at(kwh, (step, lines), timeline["kwh"].to_numpy())
    hours = (end_us[at] - instants) / HOUR_US
    columns = (*(charts.local_ms(timeline[name])[at] for name in ("start", "end")), hours, kwh)
    empty = kwh.sum(1) == kwh[:, LINES.index("uncovered")]
    first = 0
    for start, stop in np.flatnonzero(np.diff(empty, prepend=False, append=False)).reshape(-1, 2):
        if hours[start:stop].sum() > hours.sum() / 3 and start > 0 and stop < len(hours):
            yield _Steps(*(column[first:start] for column in columns))
            first = stop
    yield _Steps(*(column[first:] for column in columns))


def _panel(steps: _Steps, width: int, top_kw: float, own_width: float, first: bool) -> Spec:
    firsts = charts.groups(len(steps.hours), width)
    kw = steps.kw(firsts)
    kw = np.vstack([kw, kw[-1]])
    # When the clock goes back, the steps stay in order.
    times_ms = np.maximum.accumulate(np.append(steps.start_ms[firsts], steps.end_ms[-1]))
    times_ms += np.arange(len(times_ms))
    used = np.flatnonzero(steps.kwh.sum(0)).tolist()
    values = [
        {"time": int(time), "line": line, "kw": float(kw[i, line])}
        for i, time in enumerate(times_ms)
        for line in used
    ]
    x = charts.clock("time", times_ms[-1] - times_ms[0])
    count = 1 + own_width // 110
    x["axis"] |= {"tickCount": count} if count > 1 else {"values": [int(times_ms[0])]}
    y = charts.amount("kw", "kW", scale={"domain": [0, top_kw]}, axis={} if first else None)
    fill = charts.painted("line", {place: LEDGER[line] for place, line in enumerate(LINES)})
    return {
        "data": {"values": values},
        "width": own_width,
        "height": 220,
        "mark": {"type": "area", "interpolate": "step-after"},
        "encoding": {"x": x, "y": y, "order": {"field": "line"}, **fill},
    }
