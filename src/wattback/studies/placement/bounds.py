"""The paper's two ideal placements (the review's "Evaluation"), which no real one can beat."""

import numpy as np

from wattback.core.arrays import Floats, Ints

_ROUNDING = 1e-6  # of a machine


def demand_over_time(size: Floats, start_s: Floats, end_s: Floats) -> tuple[Floats, Floats]:
    """Return the moments at which demand changes, and the demand between each two.

    A last column counts the VMs, since even one of no size needs a machine.
    """
    times, at = np.unique(np.concatenate([start_s, end_s]), return_inverse=True)
    columns = (*size.T, np.ones(len(size)))
    changes = [np.bincount(at, np.concatenate([column, -column])) for column in columns]
    return times, np.cumsum(np.column_stack(changes), axis=0, dtype=np.float64)[:-1]


def machines_needed(demand: Floats, capacity: Floats, count: Ints) -> tuple[Floats, Floats]:
    """Return the machines that each row of demand needs: whole ones, and as a fraction.

        fraction = the largest, over the resources, of demand / capacity
        whole    = ceil(fraction)

    The first result bounds free migration, and the second perfectly proportional power. Each
    resource is counted alone, on the machines that have most of it. VMs are taken to be divisible,
    so the bound is loose where they are large.
    """
    needed = np.zeros(len(demand))
    # No more machines than VMs are ever used; the cap keeps the sums below exact.
    count = np.minimum(count, demand[:, -1].max(initial=0))
    for amounts, each in zip(demand.T, capacity.T, strict=False):
        kinds = np.argsort(-each)[: np.count_nonzero(each)]
        held = np.append(0, np.cumsum(each[kinds] * count[kinds]))
        needed = np.maximum(needed, np.interp(amounts, held, np.append(0, np.cumsum(count[kinds]))))
    return np.maximum(np.ceil(needed - _ROUNDING), demand[:, -1] > 0.5), needed
