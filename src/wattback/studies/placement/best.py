"""The default for a batch: the best of several starts, improved until the time is up."""

import time
from collections.abc import Iterable

import numpy as np

from wattback.core.arrays import Floats
from wattback.studies.placement.anneal import annealed
from wattback.studies.placement.columns import MAX_TYPES, RecipeProgram
from wattback.studies.placement.fit import first_fit, held
from wattback.studies.placement.model import Batch, Packing
from wattback.studies.placement.priced import by_value

_TO_GENERATE, _TO_ROUND = 0.25, 0.5  # the shares of the time at which those two steps stop


def search(
    batch: Batch,
    starts: Iterable[Packing],
    kind_cost: Floats,
    enough: float,
    until: float,
    seed: int,
) -> tuple[Packing, float]:
    """Return the cheapest packing found, and a lower bound on its cost, or 0 if none is proven.

    The cost is the sum of uptime [s] times `kind_cost`. It stops at `until` on the monotonic clock,
    or at a cost of `enough`.
    """

    def rank(packing: Packing) -> tuple[int, float]:
        beyond = np.bincount(packing.kind, minlength=len(batch.count)) > batch.count
        return int(beyond.any()), float(packing.uptime_s(batch.run_s) @ kind_cost[packing.kind])

    best = min([*starts, completed(batch, None), by_value(batch, kind_cost)], key=rank)
    if rank(best)[0]:
        best = min(best, _hardest_first(batch), key=rank)
    bound, began = 0.0, time.monotonic()
    if len(batch.sizes) <= MAX_TYPES and rank(best)[1] > enough * (1 + 1e-9) and until > began:
        program = RecipeProgram(batch, kind_cost)
        bound = program.solve(began + _TO_GENERATE * (until - began))
        rounded = program.rounded(began + _TO_ROUND * (until - began))
        best = min(best, completed(batch, rounded), key=rank)
    return annealed(batch, best, kind_cost, max(enough, bound), until, seed), bound


def _hardest_first(batch: Batch) -> Packing:
    """Return first fit for a tight inventory: the VMs that fewest machines hold go first."""
    machines_that_fit = (batch.sizes[:, None] <= batch.capacity).all(2) @ batch.count
    vms = np.lexsort((-batch.sizes.max(1)[batch.type], machines_that_fit[batch.type]))
    return first_fit(batch, vms, np.zeros_like(vms))


def completed(batch: Batch, packing: Packing | None) -> Packing:
    """Return the packing with the VMs that it lacks added by first fit, longest first."""
    vms = batch.longest_first
    vms = vms[packing.load[vms] < 0] if packing else vms
    return first_fit(batch, vms, np.zeros_like(vms), packing)


def on_cheapest_kinds(batch: Batch, packing: Packing, watts: Floats) -> Packing:
    """Return the packing with each load, longest first, on the kind of fewest `watts` that fits."""
    kind, holds = packing.kind.copy(), held(batch, packing)
    order = np.argsort(-packing.uptime_s(batch.run_s), kind="stable")
    for k in np.argsort(watts, kind="stable"):
        better = (watts[kind] > watts[k]) & (holds <= batch.capacity[k]).all(1)
        kind[order[better[order]][: max(0, batch.count[k] - np.count_nonzero(kind == k))]] = k
    return Packing(packing.load, kind)
