"""Several devices in one meter's file, such as feeds, phases or GPUs: told apart, and added."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from wattback.readers.series.parsing import Spans
from wattback.readers.series.table import Table
from wattback.readers.tables.columns import key

_DEVICE = (
    "(pdu|device|meter|feed|outlet|socket|phase|channel|circuit|bank|rack|psu|ups|sensor|gpu|card"
    "|series|metric|instance|serial|pcibus|entity)(id|name|index|number|no|uuid)?|index|uuid|name|id"
)
# Rows are of one poll if they are within this share of the time between polls, and usually within
# this time of each other. Both are a judgement.
_SAME_POLL_SHARE = 0.05
_SAME_POLL_US = 500_000


def named_columns(table: Table, unclaimed: Sequence[int]) -> list[int]:
    """Return the columns whose headers say that they name a device."""
    return [i for i in unclaimed if re.fullmatch(_DEVICE, key(table.headers[i]))]


def polled_together(rows: pa.Table) -> list[pa.Table]:
    """Return the rows of each device, where only their turn in each poll tells them apart.

    Without `index`, nvidia-smi prints a row for each GPU, a few milliseconds after the last.
    """
    steps = np.diff(rows["time_us"].to_numpy())
    if len(steps) < 3 or rows["end_us"].null_count < len(rows):
        return [rows]
    firsts = np.append(0, 1 + np.flatnonzero(steps > _SAME_POLL_SHARE * steps.max()))
    sizes = np.diff(firsts, append=len(rows))
    within = np.delete(steps, firsts[1:] - 1)
    # Stretches of one device's readings, between gaps, have no rows so close together.
    if len(sizes) < 2 or sizes[0] < 2 or (sizes[:-1] != sizes[0]).any() or sizes[-1] > sizes[0]:
        return [rows]
    if np.median(within) >= _SAME_POLL_US:
        return [rows]
    return [rows.take(np.arange(turn, len(rows), sizes[0])) for turn in range(sizes[0])]


def added(devices: Sequence[Spans]) -> tuple[Spans, bool]:
    """Return the sum of the devices' watts, and whether time was left out because one was silent.

    Devices that follow one another, as when a meter is replaced, are joined instead.
    """
    devices = sorted(devices, key=lambda spans: spans[0][0])
    if all(before[1][-1] <= after[0][0] for before, after in pairwise(devices)):
        start, end, watts = map(np.concatenate, zip(*devices, strict=True))
        return (start, end, watts), False
    devices = _in_step(devices)
    edges = np.unique(
        np.concatenate([times for start, end, _ in devices for times in (start, end)])
    )
    total, usual, zeroed = np.zeros(len(edges) - 1), 0.0, np.zeros(len(edges) - 1)
    any_known = np.zeros(len(total), bool)
    for start, end, watts in devices:
        row = np.searchsorted(start, edges[:-1], "right") - 1
        known = (row >= 0) & (edges[:-1] < end[row])
        typical = float(np.median(watts[watts > 0])) if watts.any() else 0.0
        total += np.where(known, watts[row], np.nan)
        zeroed += np.where(known & (watts[row] == 0), typical, 0)
        any_known |= known
        usual += typical
    # A feed that fails hands its load to the other. A sensor that dies takes it out of the sum.
    dead = (zeroed > 0) & (total > 0) & (total < usual - zeroed / 2)
    good = ~np.isnan(total) & ~dead
    return (edges[:-1][good], edges[1:][good], total[good]), bool((any_known & ~good).any())


def _in_step(devices: Sequence[Spans]) -> list[Spans]:
    """Return the devices with their first and last readings stretched over the whole poll.

    Devices are polled in turn, so their times differ a little.
    """
    first_us = min(start[0] for start, _, _ in devices)
    last_us = max(end[-1] for _, end, _ in devices)
    found = []
    for start, end, watts in devices:
        start, end = start.copy(), end.copy()
        if start[0] - first_us < end[0] - start[0]:
            start[0] = first_us
        if last_us - end[-1] < end[-1] - start[-1]:
            end[-1] = last_us
        found.append((start, end, watts))
    return found
