"""Mean power over time, stacked by the ledger's lines."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.units import HOUR_US
from wattback.ledger.lines import LINES
from wattback.ledger.result import Audit
from wattback.report import charts
from wattback.report.blocks import Chart
from wattback.report.commands.audit.text import LINE_NAMES
from wattback.report.palette import LEDGER
from wattback.report.plots import Amounts, Clock, Plot

_MIN_SHARE = 0.2  # of the width, so that a short stretch can still be read


class _Steps(NamedTuple):
    """Consecutive steps of an audit's timeline, with times on the site's clock."""

    start_ms: np.ndarray
    end_ms: np.ndarray
    hours: np.ndarray
    kwh: np.ndarray  # a column for each line

    def kw(self, firsts: np.ndarray) -> np.ndarray:
        """Return each line's mean power in each group of steps. `firsts` are where groups start."""
        hours = np.add.reduceat(self.hours, firsts)
        return np.asarray(np.add.reduceat(self.kwh, firsts) / hours[:, None])


def power_over_time(audit: Audit, *same_scale_as: Audit) -> Iterator[Chart]:
    """Yield an audit's chart, if it has times. Long stretches with no job logged are cut out."""

    def plots(width: int) -> list[Plot]:
        every = (steps for other in (audit, *same_scale_as) for steps in _stretches(other))
        top_kw = max(s.kw(charts.groups(len(s.hours), width)).sum(1).max() for s in every)
        stretches = list(_stretches(audit))
        hours = sum(steps.hours.sum() for steps in stretches)
        return [
            _plot(steps, width, top_kw, max(_MIN_SHARE, steps.hours.sum() / hours))
            for steps in stretches
        ]

    if _has_power(audit):
        legend = {LINE_NAMES[name]: LEDGER[name] for name, line in audit.lines.items() if line.kwh}
        yield Chart(plots, legend, "Mean power over time, stacked by the ledger's lines.")


def _has_power(audit: Audit) -> bool:
    return bool(len(audit.tables["timeline"]) and audit.coverage.attempts)


def _stretches(audit: Audit) -> Iterator[_Steps]:
    """Yield the timeline in stretches, cut where a third or more of it has no job logged."""
    if not _has_power(audit):
        return
    timeline = audit.tables["timeline"]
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


def _plot(steps: _Steps, width: int, top_kw: float, weight: float) -> Plot:
    firsts = charts.groups(len(steps.hours), width)
    kw = steps.kw(firsts)
    # When the clock goes back, the steps stay in order.
    edges_ms = np.maximum.accumulate(np.append(steps.start_ms[firsts], steps.end_ms[-1]))
    layers = [(kw[:, n], LEDGER[line]) for n, line in enumerate(LINES) if kw[:, n].any()]
    return Plot(
        Clock((edges_ms[0], edges_ms[-1])),
        Amounts("kW", limits=(0, top_kw)),
        charts.stacked(edges_ms, layers),
        height_px=220,
        weight=weight,
    )
