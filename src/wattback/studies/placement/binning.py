"""The paper's policies (the review's "Algorithms"): bin VMs by run time, then fill machines."""

from collections.abc import Callable, Iterator

import numpy as np

from wattback.core.arrays import Ints
from wattback.studies.placement.fit import first_fit
from wattback.studies.placement.model import Batch, Packing
from wattback.studies.placement.recipes import by_recipes

_SMALL = 30_000  # VMs; past this, the size of a bin matters less and takes longer to try
FILLS: dict[str, Callable[[Batch, Ints, Ints], Packing]] = {
    "first_fit": first_fit,
    "recipe": by_recipes,
}


def binned(batch: Batch, rule: str, size: float, fill: str) -> Packing:
    """Return the packing in which no machine has VMs of two bins.

    A bin spans `size` seconds under the rule `duration`, and `size` VMs under `cardinality`. Its
    VMs keep the table's order. Run times must be known beforehand.
    """
    bin_of = np.empty(len(batch), np.int64)
    if rule == "duration":
        bin_of[:] = (batch.run_s.max() - batch.run_s) // size
    else:
        bin_of[batch.longest_first] = np.arange(len(batch)) // size
    vms = np.argsort(bin_of, kind="stable")
    return FILLS[fill](batch, vms, bin_of[vms])


def paper_policies(batch: Batch) -> Iterator[tuple[str, Packing, dict[str, float]]]:
    """Yield each policy's name, its packing, and the size of bin that it chose.

    Each bin wastes part of a machine, and each machine part of its bin's span. The two losses are
    alike near the square root of the machines needed, so bins are tried around that number.
    """
    for fill in FILLS:
        yield fill, binned(batch, "cardinality", len(batch), fill), {}
    factors = (0.25, 0.5, 1, 2, 4, 8) if len(batch) <= _SMALL else (0.5, 1, 2)
    counts = np.unique(np.ceil(batch.demand.max() ** 0.5 * np.array(factors)).clip(1))
    span_s = max(1.0, float(np.ptp(batch.run_s)) * (1 + 1e-9))
    for rule, key, sizes in (
        ("duration", "bin_s", span_s / counts),
        ("cardinality", "bin_vms", np.ceil(len(batch) / counts)),
    ):
        for fill in FILLS:
            tried = ((binned(batch, rule, size, fill), size) for size in sizes)
            packing, size = min(tried, key=lambda pair: pair[0].uptime_s(batch.run_s).sum())
            yield f"{rule}_{fill}", packing, {key: float(size)}
