"""Machines, the VMs to put on them, and where they went. Sizes are CPUs, memory in GB and GPUs."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.energy.kinds import Kind

RESOURCES = ("cpus", "memory_gb", "gpus")
UNLIMITED = 1 << 40  # machines of a kind, where no inventory limits them
# Sizes are added as floats, so a machine may be this much over: ten 0.1s must fit into 1.
SLACK = 1e-10
_BOUNDLESS = 1e4  # times the largest known capacity stands in for one that is not known


@dataclass(frozen=True, eq=False)
class Machines:
    """A row of `capacity` and a `count` for each kind. Unknown memory is infinite."""

    capacity: Floats
    count: Ints
    kinds: tuple[Kind, ...] = ()
    names: tuple[tuple[str, ...], ...] = ()

    def holds(self, size: Floats) -> Flags:
        """For each size and kind, whether it fits an empty machine."""
        return np.column_stack([(size <= row * (1 + SLACK)).all(1) for row in self.capacity])

    def scaled(self, size: Floats) -> tuple[Floats, Floats]:
        """Sizes and capacities as shares of the largest machine, in the resources that can bind."""
        known = np.where(np.isfinite(self.capacity), self.capacity, 0).max(0)
        used = (known > 0) & size.any(0)
        used[0] |= not used.any()
        unit = np.where(known > 0, known, 1)[used]
        sizes = size[:, used] / unit
        capacity = np.minimum(self.capacity[:, used] / unit, _BOUNDLESS)
        return np.ascontiguousarray(sizes), np.ascontiguousarray(capacity + SLACK)

    def preferred(self) -> Ints:
        """The kinds in the order to open them: without GPUs, then large, then frugal."""
        if not self.kinds:
            return np.arange(len(self.count))
        watts = [kind.full_w for kind in self.kinds]
        cpus, memory, gpus = self.capacity.T
        return np.lexsort((watts, -memory, -cpus, -gpus, gpus > 0))

    def kind_of_name(self) -> Ints:
        """For all kinds' names in turn."""
        return np.repeat(np.arange(len(self.names)), [len(names) for names in self.names])

    def named(self, kinds: Ints) -> list[str]:
        """Names for machines of these kinds: the cluster's, and past those, numbers."""
        word = "extra" if any(self.names) else "machine"
        more = (f"{word}-{number}" for number in itertools.count(1))
        unused = [itertools.chain(names, more) for names in self.names]
        return [next(unused[kind]) for kind in kinds]


@dataclass(frozen=True, eq=False)
class Batch:
    """VMs that are all ready at once. `size` and `capacity` are as `Machines.scaled` gives them.

    `sizes` has a row for each distinct size, and `type` is each VM's row. `order` is that in
    which kinds are opened, and `count` how many there are of each.
    """

    sizes: Floats
    type: Ints
    run_s: Floats
    capacity: Floats
    count: Ints
    order: Ints

    def __len__(self) -> int:
        return len(self.type)

    @cached_property
    def longest_first(self) -> Ints:
        return np.lexsort((self.type, -self.sizes.sum(1)[self.type], -self.run_s))

    @cached_property
    def demand(self) -> Floats:
        """Of each resource, in largest machines."""
        return np.asarray(np.bincount(self.type, minlength=len(self.sizes)) @ self.sizes)

    @cached_property
    def scarcity(self) -> Floats:
        """Weights that sum to 1, nearly all on the resources in most demand."""
        weights = (self.demand / max(self.demand.max(), 1e-12)) ** 4 + 1e-3
        return np.asarray(weights / weights.sum())


def batch_of(size: Floats, run_s: Floats, count: Ints, machines: Machines) -> Batch:
    """A VM for each `count` of each row."""
    scaled, capacity = machines.scaled(size)
    sizes, type_ = np.unique(scaled, axis=0, return_inverse=True)
    return Batch(
        sizes,
        np.repeat(type_.ravel(), count),
        np.repeat(run_s, count),
        capacity,
        machines.count,
        machines.preferred(),
    )


@dataclass(frozen=True, eq=False)
class Packing:
    """Each VM's load or -1, and each load's kind. A load is one machine's VMs, started together."""

    load: Ints
    kind: Ints

    def uptime_s(self, run_s: Floats) -> Floats:
        uptime_s = np.zeros(len(self.kind) + 1)
        np.maximum.at(uptime_s, self.load, run_s)
        return uptime_s[:-1]


@dataclass(frozen=True, eq=False)
class Stays:
    """Each stay of a VM on a machine. `kind` is each machine's; `row` is the VM's job."""

    row: Ints
    machine: Ints
    start_s: Floats
    end_s: Floats
    kind: Ints
