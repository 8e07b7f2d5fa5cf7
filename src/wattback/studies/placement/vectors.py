"""Vector bin packing: the fewest bins that hold items of several sizes each."""

import time

import numpy as np
import pyarrow as pa

from wattback.core import progress
from wattback.core.arrays import Floats, Ints
from wattback.studies.placement.best import completed
from wattback.studies.placement.columns import MAX_TYPES, RecipeProgram
from wattback.studies.placement.fit import first_fit, held
from wattback.studies.placement.measure import check_plan
from wattback.studies.placement.model import UNLIMITED, Batch, Machines, Packing, batch_of
from wattback.studies.placement.result import Bound, ModeResult, Outcome, PlaceOptions
from wattback.studies.placement.search import initial_state, repair

_WORK_AT_ONCE = 300_000  # items and resources, times steps, between looks at the clock
_MAX_STEPS_AN_ITEM = 50_000
_MAX_STEP_WORK = 500_000_000  # past this, one step would overrun the time limit
_MAX_CONFLICT_TYPES = 2_000
# The shares of the time limit at which the first search, the recipes and their rounding stop.
_TO_SEARCH, _TO_GENERATE, _TO_ROUND = 0.2, 0.4, 0.5


def place_vectors(capacity: Floats, size: Floats, count: Ints, options: PlaceOptions) -> ModeResult:
    """Return the bins that first fit and the default need, with a lower bound."""
    machines = Machines(capacity[None], np.array([UNLIMITED]))
    batch = batch_of(size, np.ones(len(size)), count, machines)
    progress.tell(f"Packing {len(batch):,} items")
    items = np.arange(len(batch))
    bins = {"first_fit": first_fit(batch, items, np.zeros_like(items)).load}
    bins["default"], bound = fewest_bins(
        batch, bins["first_fit"], options.time_limit_s, options.seed
    )
    counts = {name: int(bin_of.max()) + 1 for name, bin_of in bins.items()}
    bin_of, share = bins[check_plan(options.plan, bins)], float(batch.demand.max())
    shares = held(batch, Packing(bin_of, np.zeros(counts[options.plan], np.int64)))
    each = {"bin": np.arange(len(shares)), "items": np.bincount(bin_of), "fullest": shares.max(1)}
    return ModeResult(
        mode="vectors",
        vms=len(batch),
        policies={name: Outcome(float(n), n / bound - 1, n) for name, n in counts.items()},
        bound=Bound(float(bound), max(1.0, float(np.ceil(share - 1e-6))), share, bins=bound),
        tables={"plan": pa.table({"item": items, "bin": bin_of}), "bins": pa.table(each)},
        assumptions=["Items and bins are numbered from 0. A type's items follow one another."],
        warnings=[],
        assignment=tuple(bin_of.tolist()),
    )


def fewest_bins(batch: Batch, start: Ints, time_limit_s: float, seed: int) -> tuple[Ints, int]:
    """Return each item's bin, and a lower bound on the bins. It stops early if they meet."""
    repair(_Search(batch, start, seed).bin_state, 0)  # compiles
    RecipeProgram.prepare()
    began = time.monotonic()
    bound = max(1, int(np.ceil(batch.demand.max() - 1e-6)), _conflict_bound(batch))
    size = batch.sizes[batch.type]
    items = np.argsort(-size.max(1), kind="stable")
    starts = [start, completed(batch, None).load]
    if time.monotonic() < began + time_limit_s / 2:
        starts.append(first_fit(batch, items, 0 * items).load)
    search = _Search(batch, min(starts, key=np.max), seed)
    search.run(bound, began + _TO_SEARCH * time_limit_s)
    if search.bins > bound and len(batch.sizes) <= MAX_TYPES:
        program = RecipeProgram(batch, np.ones(1))
        bound = max(bound, int(np.ceil(program.solve(began + _TO_GENERATE * time_limit_s) - 1e-6)))
        if search.bins > bound:
            rounded = completed(batch, program.rounded(began + _TO_ROUND * time_limit_s))
            if len(rounded.kind) < search.bins:
                search = _Search(batch, rounded.load, seed)
    search.run(bound, began + time_limit_s)
    # Search may have emptied a bin.
    return np.unique(search.best, return_inverse=True)[1], bound


class _Search:
    """Empties the lightest bin into the others, searches until none is over, and repeats."""

    def __init__(self, batch: Batch, bin_of: Ints, seed: int) -> None:
        self.batch, self.seed = batch, seed
        self._accept(bin_of)

    def _accept(self, bin_of: Ints) -> None:
        """Keep a valid packing as the best, and set up the search for one bin fewer."""
        batch = self.batch
        self.best, self.bins = bin_of, int(bin_of.max()) + 1
        size = batch.sizes[batch.type]
        excess = held(batch, Packing(bin_of, np.zeros(self.bins, np.int64))) - batch.capacity[0]
        lightest = excess.sum(1).argmin()
        excess = np.delete(excess, lightest, axis=0)
        trial = bin_of - (bin_of > lightest)
        for item in np.flatnonzero(bin_of == lightest) if self.bins > 1 else ():
            trial[item] = ((excess + size[item]).clip(0) - excess.clip(0)).sum(1).argmin()
            excess[trial[item]] += size[item]
        self.bin_state = initial_state(size, batch.type, trial, excess, self.seed)

    def run(self, bound: int, until: float) -> None:
        """Search until the bins meet `bound`, the clock reaches `until`, or the steps run out."""
        items = len(self.batch)
        step_work = self.bin_state.size.size * items // self.bins
        steps = 1 + _WORK_AT_ONCE // step_work
        while (
            self.bins > bound
            and step_work < _MAX_STEP_WORK
            and time.monotonic() < until
            and self.bin_state.counters[1] < _MAX_STEPS_AN_ITEM * items
        ):
            if repair(self.bin_state, steps):
                self._accept(self.bin_state.bin)


def _conflict_bound(batch: Batch) -> int:
    """Return the size of a set of items, found greedily, of which no two fit into one bin."""
    types = np.argsort(-batch.sizes.max(1))[:_MAX_CONFLICT_TYPES]
    conflict = np.zeros((len(types), len(types)), bool)
    for size, capacity in zip(batch.sizes[types].T, batch.capacity[0], strict=True):
        conflict |= size[:, None] > capacity - size
    count = np.where(conflict.diagonal(), np.bincount(batch.type)[types], 1)
    allowed, found = np.ones(len(types), bool), 0
    for type_ in np.argsort(-conflict.sum(1), kind="stable"):
        if allowed[type_]:
            found += int(count[type_])
            allowed &= conflict[type_]
    return found
