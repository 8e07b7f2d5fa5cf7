"""The default for a batch: the best of several starts, improved until the time is up."""

import time
from collections.abc import Iterable

import numpy as np

from wattback.core.arrays import Floats
from wattback.studies.placement.anneal import annealed
from wattback.studies.placement.columns import MAX_TYPES, Program
from wattback.studies.placement.fit import first_fit, held
from wattback.studies.placement.model import Batch, Packing
from wattback.studies.placement.priced import by_value

_TO_GENERATE, _TO_ROUND = 0.25, 0.5  # shares of the time, after which each step stops


def search(
    batch: Batch,
    starts: Iterable[Packing],
    kind_cost: Floats,
    enough: float,
    until: float,
    seed: int,
) -> tuple[Packing, float]:
    """The packing of least uptime times `kind_cost` found, and a bound from recipes or 0.

    It stops at `until` on the monotonic clock, or at a cost of `enough`.
    """

    def rank(packing: Packing) -> tuple[int, float]:
        beyond = np.bincount(packing.kind, minlength=len(batch.count)) > batch.count
        return int(beyond.any()), float(packing.uptime_s(batch.run_s) @ kind_cost[packing.kind])

    best = min([*starts, completed(batch, None), by_value(batch, kind_cost)], key=rank)
    if rank(best)[0]:
        best = min(best, _hardest_first(batch), key=rank)
    bound, began = 0.0, time.monotonic()
    if len(batch.sizes) <= MAX_TYPES and rank(best)[1] > enough * (1 + 1e-9) and until > began:
        program = Program(batch, kind_cost)
        bound = program.solve(began + _TO_GENERATE * (until - began))
        rounded = program.rounded(began + _TO_ROUND * (until - began))
        best = min(best, completed(batch, rounded), key=rank)
    return annealed(batch, best, kind_cost, max(enough, bound), until, seed), bound


def _hardest_first(batch: Batch) -> Packing:
    """For a tight inventory: the VMs that fewest machines can hold go first, and large ones."""
    homes = (batch.sizes[:, None] <= batch.capacity).all(2) @ batch.count
    vms = np.lexsort((-batch.sizes.max(1)[batch.type], homes[batch.type]))
    return first_fit(batch, vms, np.zeros_like(vms))


def completed(batch: Batch, packing: Packing | None) -> Packing:
    """Add the VMs that a packing lacks by first fit, longest first."""
    vms = batch.longest_first
    vms = vms[packing.load[vms] < 0] if packing else vms
    return first_fit(batch, vms, np.zeros_like(vms), packing)


def on_cheapest_kinds(batch: Batch, packing: Packing, watts: Floats) -> Packing:
    """Move each load, longest first, to the kind that holds it for the fewest `watts`."""
    kind, holds = packing.kind.copy(), held(batch, packing)
    order = np.argsort(-packing.uptime_s(batch.run_s), kind="stable")
    for k in np.argsort(watts, kind="stable"):
        better = (watts[kind] > watts[k]) & (holds <= batch.capacity[k]).all(1)
        kind[order[better[order]][: max(0, batch.count[k] - np.count_nonzero(kind == k))]] = k
    return Packing(packing.load, kind)
