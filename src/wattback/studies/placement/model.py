"""Machines, the VMs to put on them, and where they went. Sizes are CPUs, memory in GB and GPUs."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wattback.core.arrays import Flags, Floats, Ints
from wattback.energy.kinds import Kind

RESOURCES = ("cpus", "memory_gb", "gpus")
UNLIMITED = 1 << 40  # machines of a kind, where no inventory limits them
# A judgement: a resource in 10% less demand than the scarcest weighs a third less.
_SCARCITY_POWER = 4
# Sizes are added as floats, so a machine may be this much over: ten 0.1s must fit into 1.
SLACK = 1e-10
_BOUNDLESS = 1e4  # times the largest known capacity stands in for one that is not known


@dataclass(frozen=True, eq=False)
class Machines:
    """The kinds of machine, with a row of `capacity` and a `count` for each.

    Unknown memory is infinite.
    """

    capacity: Floats
    count: Ints
    kinds: tuple[Kind, ...] = ()
    names: tuple[tuple[str, ...], ...] = ()

    def holds(self, size: Floats) -> Flags:
        """Return whether each size (row) fits an empty machine of each kind (column)."""
        return np.column_stack([(size <= row * (1 + SLACK)).all(1) for row in self.capacity])

    def scaled(self, size: Floats) -> tuple[Floats, Floats]:
        """Return sizes and capacities as shares of the largest machine.

        Only the resources that can limit a placement are kept.
        """
        known = np.where(np.isfinite(self.capacity), self.capacity, 0).max(0)
        used = (known > 0) & size.any(0)
        if not used.any():
            used[0] = True
        unit = np.where(known > 0, known, 1)[used]
        sizes = size[:, used] / unit
        capacity = np.minimum(self.capacity[:, used] / unit, _BOUNDLESS)
        return np.ascontiguousarray(sizes), np.ascontiguousarray(capacity + SLACK)

    def preferred(self) -> Ints:
        """Return the kinds in the order to open them: without GPUs, large, then low in watts."""
        if not self.kinds:
            return np.arange(len(self.count))
        watts = [kind.full_w for kind in self.kinds]
        cpus, memory, gpus = self.capacity.T
        return np.lexsort((watts, -memory, -cpus, -gpus, gpus > 0))

    def kind_of_name(self) -> Ints:
        """Return the kind of each named machine, in the order of `names`."""
        return np.repeat(np.arange(len(self.names)), [len(names) for names in self.names])

    def named(self, kinds: Ints) -> list[str]:
        """Return names for machines of these kinds: the cluster's, and then numbers."""
        word = "extra" if any(self.names) else "machine"
        more = (f"{word}-{number}" for number in itertools.count(1))
        unused = [itertools.chain(names, more) for names in self.names]
        return [next(unused[kind]) for kind in kinds]


@dataclass(frozen=True, eq=False)
class Batch:
    """VMs that are all ready at once. Sizes are as `Machines.scaled` gives them."""

    sizes: Floats  # a row for each type, which is a distinct size
    type: Ints  # of each VM
    run_s: Floats  # of each VM
    capacity: Floats  # a row for each kind of machine
    count: Ints  # of each kind
    order: Ints  # in which the kinds are opened

    def __len__(self) -> int:
        return len(self.type)

    @cached_property
    def longest_first(self) -> Ints:
        """Return the VMs by falling run time, and then by falling size."""
        return np.lexsort((self.type, -self.sizes.sum(1)[self.type], -self.run_s))

    @cached_property
    def demand(self) -> Floats:
        """Return the total size in each resource, in units of the largest machine."""
        return np.asarray(np.bincount(self.type, minlength=len(self.sizes)) @ self.sizes)

    @cached_property
    def scarcity(self) -> Floats:
        """Return a weight for each resource. They sum to 1, mostly on those in most demand."""
        weights = (self.demand / max(self.demand.max(), 1e-12)) ** _SCARCITY_POWER + 1e-3
        return np.asarray(weights / weights.sum())


def batch_of(size: Floats, run_s: Floats, count: Ints, machines: Machines) -> Batch:
    """Return a batch that has `count` VMs of each row's size and run time."""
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
    """Which VMs share a machine. A load is one machine's VMs, which start together."""

    load: Ints  # of each VM, or -1 if it has none yet
    kind: Ints  # of each load's machine

    def uptime_s(self, run_s: Floats) -> Floats:
        """Return each load's longest run time, which is how long its machine is up."""
        uptime_s = np.zeros(len(self.kind) + 1)
        np.maximum.at(uptime_s, self.load, run_s)
        return uptime_s[:-1]


@dataclass(frozen=True, eq=False)
class Stays:
    """The times that VMs spend on machines. A VM that moves has several stays."""

    row: Ints  # of the VM's job
    machine: Ints
    start_s: Floats
    end_s: Floats
    kind: Ints  # of each machine, and not of each stay
