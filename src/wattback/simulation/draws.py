"""What each task draws, and how fast it runs, as usual and in power modes.

The ledger prices a mode by the same rule, in `ledger/sql/shares.sql`. A task with a believable
reading is judged by that, and any other by the model.
"""

import threading
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.energy.curves import watts_at
from wattback.energy.kinds import Kind
from wattback.energy.modes import Mode
from wattback.history.spans import ALWAYS
from wattback.ledger.engine import DuckDB
from wattback.ledger.pricing import gpus_untracked, survey, with_shares
from wattback.ledger.window import Window
from wattback.simulation import mapped
from wattback.simulation.shapes import numbers
from wattback.simulation.workload import Workload

_READINGS = """
SELECT attempt, energy_j * 1e6 / nullif(end_us - start_us, 0) AS watts FROM attempts
WHERE energy_j > 0"""
_SETTINGS_KEPT = 3  # the usual one and the last few, since each takes about 80 bytes for each task
_KEEPING = threading.Lock()


@dataclass(frozen=True, eq=False)
class Running:
    """How each task runs under one setting: in the first of the `modes` that its nodes have."""

    modes: tuple[str, ...]
    mode: Ints  # a place in `modes`, or -1 if its nodes have none of them
    affected: Flags  # whether the mode changes its watts or its speed
    run_time: Floats  # as a multiple of the usual
    usual_w: Floats  # with the idle power of its share
    watts: Floats
    above_idle_w: Floats  # the part of `watts` that it adds to idle nodes
    expected_w: Floats  # the same, at the assumed loads: all that is known before it starts
    reading_share: Floats  # what its meter reads, as a share of the usual
    run_time_error: Floats  # these two are a mode's errors, as far as the task feels the mode
    saving_error: Floats

    @property
    def energy_share(self) -> Floats:
        """The energy that each task's work takes, as a share of the usual."""
        return np.asarray(self.run_time * self.watts / self.usual_w.clip(1e-9))


@dataclass(frozen=True, eq=False)
class _Holdings:
    """What some tasks hold on one kind of node. `reading_w` is their part of a reading, or NaN."""

    kind: Kind
    task: Ints
    held: Floats  # [nodes]
    cpu_load: Floats
    gpus: Floats
    gpu_load: Floats
    reading_w: Floats

    @property
    def host_w(self) -> Floats:
        """What the model has them draw, without their GPUs."""
        return self.held * watts_at(self.kind.watts, self.cpu_load)

    @property
    def gpu_w(self) -> Floats:
        """What the model has their GPUs draw."""
        return self.gpus * watts_at(self.kind.gpu_watts, self.gpu_load)

    @property
    def metered_w(self) -> Floats:
        """The part of the model's watts that a reading replaces."""
        return self.host_w + self.kind.meter_covers_gpus * self.gpu_w

    @property
    def idle_w(self) -> Floats:
        """What their share draws when idle."""
        return self.held * self.kind.watts[0] + self.gpus * self.kind.gpu_watts[0]


class _Rise(NamedTuple):
    """What a mode adds to some holdings' watts, and the share of its effect that they feel."""

    felt: Floats
    metered_w: Floats  # to the part that a meter sees
    other_w: Floats


def running(workload: Workload, modes: tuple[str, ...], ignoring: Flags | bool = False) -> Running:
    """Return how the tasks run in these modes. Those that are `ignoring` them run as usual.

    A task on several kinds of node is as slow as on the slowest. Callers share the result, so they
    must not change its arrays.
    """
    if np.any(ignoring):
        return _running(workload, modes, ignoring)
    kept: dict[tuple[str, ...], Running] = workload.derived.setdefault(running, {})
    found = kept.get(modes) or _running(workload, modes, False)
    with _KEEPING:
        kept.pop(modes, None)
        kept[modes] = found
        if len(kept) > _SETTINGS_KEPT:
            del kept[next(filter(None, kept))]
    return found


def _running(workload: Workload, modes: tuple[str, ...], ignoring: Flags | bool) -> Running:
    count, config = len(workload.tasks), workload.settings.config
    follows = ~np.broadcast_to(ignoring, count)
    usual_w, idle_w, expected_w, rise_w, read_w, read_rise_w, time_error, error = np.zeros(
        (8, count)
    )
    place, run_time, affected = np.full(count, -1), np.ones(count), np.zeros(count, bool)
    for each in _holdings(workload):
        task, is_read = each.task, ~np.isnan(each.reading_w)
        assumed = replace(
            each,
            cpu_load=np.full(len(task), config.assumed_cpu_load),
            gpu_load=np.where(each.gpus > 0, config.assumed_gpu_load, 0.0),
            reading_w=np.full(len(task), np.nan),
        )
        usual_w[task] += each.host_w + each.gpu_w + np.nan_to_num(each.reading_w - each.metered_w)
        idle_w[task] += each.idle_w
        expected_w[task] += assumed.host_w + assumed.gpu_w
        read_w[task] += np.nan_to_num(each.reading_w)
        if not (mode := each.kind.mode_among(modes)):
            continue
        felt, metered_w, other_w = (follows[task] * part for part in _rise(each, mode))
        rise_w[task] += metered_w + other_w
        read_rise_w[task] += is_read * metered_w
        expected_w[task] += follows[task] * np.add(*_rise(assumed, mode)[1:])
        own_time = 1 + felt * (mode.run_time - 1)
        is_slowest = (place[task] < 0) | (own_time > run_time[task])
        slowest = task[is_slowest]
        place[slowest], run_time[slowest] = modes.index(mode.name), own_time[is_slowest]
        time_error[slowest] = felt[is_slowest].clip(max=1) * (mode.run_time_error or 0)
        error[slowest] = felt[is_slowest].clip(max=1) * (mode.saving_error or 0)
        affected[task] |= felt > 0
    arrays = {
        "mode": place,
        "affected": affected,
        "run_time": run_time,
        "usual_w": usual_w,
        "watts": usual_w + rise_w,
        "above_idle_w": usual_w + rise_w - idle_w,
        "expected_w": expected_w - idle_w,
        "reading_share": 1 + read_rise_w / read_w.clip(1e-9),
        "run_time_error": time_error,
        "saving_error": error,
    }
    return Running(modes, **{name: mapped.moved(array) for name, array in arrays.items()})


def _rise(holdings: _Holdings, mode: Mode) -> _Rise:
    """Return what a mode does to these holdings.

    A reading that covers the GPUs tells what they drew: it, less the model of the rest. A cap takes
    off what lies above it, and slows the job in proportion. Otherwise a mode's effect on the watts
    is scaled by how far the reading lies above idle.
    """
    kind, gpus, is_read = holdings.kind, holdings.gpus, ~np.isnan(holdings.reading_w)
    felt = mode.share_felt(kind.gpu_watts, holdings.gpu_load)
    full_fall_w, is_cap = kind.gpu_watts[-1] - mode.gpu_watts[-1], mode.unaffected_w is not None
    shows_draw = is_cap and kind.meter_covers_gpus
    if shows_draw and mode.gpu_cap_w and full_fall_w > 0:
        free_w = (holdings.held * kind.gpus - gpus).clip(0) * kind.gpu_watts[0]
        draw_w = (holdings.reading_w - holdings.host_w - free_w) / gpus.clip(1e-9)
        above_w = (draw_w.clip(max=kind.gpu_limit_w) - mode.gpu_cap_w).clip(0)
        felt = np.where(is_read, (gpus > 0) * above_w / full_fall_w, felt)
    in_mode = replace(holdings, kind=replace(kind, watts=mode.watts, gpu_watts=mode.gpu_watts))
    host_w = felt.clip(max=1) * (in_mode.host_w - holdings.host_w)
    gpu_w = felt * (-gpus * full_fall_w if is_cap else in_mode.gpu_w - holdings.gpu_w)
    covers = kind.meter_covers_gpus
    metered_w = host_w + covers * gpu_w
    if not shows_draw:
        idle_w = holdings.held * kind.watts[0] + covers * gpus * kind.gpu_watts[0]
        modelled_w = holdings.metered_w - idle_w
        scale = (holdings.reading_w - idle_w).clip(0) / modelled_w.clip(1e-9)
        metered_w = metered_w * np.where(is_read & (modelled_w > 1e-6), scale, 1)
    return _Rise(felt, metered_w, (not covers) * gpu_w)


def _holdings(workload: Workload) -> list[_Holdings]:
    """Return the tasks' holdings on each kind of node, as the ledger has them."""
    if _holdings not in workload.derived:
        workload.derived[_holdings] = _read_holdings(workload)
    found: list[_Holdings] = workload.derived[_holdings]
    return found


def _read_holdings(workload: Workload) -> list[_Holdings]:
    with (
        TemporaryDirectory(prefix="wattback-") as scratch,
        closing(DuckDB(workload.history, Path(scratch))) as engine,
    ):
        queries, fleet = survey(engine, workload.settings, workload.fleet)
        queries = queries.given(
            gpus_untracked=gpus_untracked(workload.history.origin, queries.extent)
        )
        rows = with_shares(queries, fleet, Window(*ALWAYS), failures=False).fetch("draws")
        readings = engine.fetch(_READINGS)
    count, task_of = len(workload.tasks), np.zeros(queries.extent.last_attempt + 1, np.int64)
    task_of[workload.attempts] = np.arange(count)
    task, kind = task_of[rows["attempt"].to_numpy()], rows["kind"].to_numpy()
    figures = [rows[name].to_numpy() for name in ("held", "cpu_load", "gpus", "gpu_load")]
    found = [
        _Holdings(
            fleet.kinds[n], *(a[kind == n] for a in (task, *figures, np.full(len(task), np.nan)))
        )
        for n in np.unique(kind)
    ]
    reading_w = np.full(len(task_of), np.nan)
    reading_w[readings["attempt"].to_numpy()] = numbers(readings["watts"], np.nan)
    reading_w = reading_w[workload.attempts]
    min_w, max_w = (np.bincount(task, rows[name].to_numpy(), count) for name in ("min_w", "max_w"))
    reading_w[(reading_w < min_w) | (reading_w > max_w) | workload.metered_part] = np.nan
    modelled_w = sum(np.bincount(each.task, each.metered_w, count) for each in found)
    scale = reading_w / np.clip(modelled_w, 1e-9, None)
    return [replace(each, reading_w=scale[each.task] * each.metered_w) for each in found]
