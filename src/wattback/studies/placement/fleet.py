"""The machines to place work on: the cluster's, or those assumed where it names none."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core.arrays import Floats
from wattback.core.units import GIB
from wattback.energy.kinds import Facts, Kind, describe
from wattback.ledger.fleet import Fleet
from wattback.studies.placement.model import UNLIMITED, Machines

_CPUS, _MEMORY_GB, _GPUS = 64, 256, 8  # the machine that is assumed where none is known


def machines_of(fleet: Fleet, work: pa.Table) -> Machines:
    """Return the fleet's machines by kind, or an unlimited number if no node has a name."""
    names: dict[Kind, list[str]] = defaultdict(list)
    for node in dict.fromkeys((*fleet.listed, *fleet.nodes)):
        if not node.kind.pool:
            names[node.kind].append(node.name)
    if not names:
        with_gpus = bool(pc.max(work["gpus"]).as_py())
        usual = Facts(cpus=_CPUS, memory_bytes=_MEMORY_GB * GIB, gpus=_GPUS if with_gpus else 0)
        sized = [node.kind for node in fleet.nodes if node.kind.cpus_known]
        names = {kind: [] for kind in sized or [describe(None, usual)]}
    return Machines(
        capacity=np.array(
            [(k.cpus, (k.memory_bytes or np.inf) / GIB, k.gpus) for k in names], float
        ),
        count=np.array([len(listed) or UNLIMITED for listed in names.values()]),
        kinds=tuple(names),
        names=tuple(map(tuple, names.values())),
    )


def _format_size(size: Floats) -> str:
    """Return a size as text, such as `8 CPUs, 32 GB`."""
    units = ("CPUs", "GB", "GPUs")
    return ", ".join(
        f"{n:.10g} {unit}" for n, unit in zip(size, units, strict=True) if 0 < n < np.inf
    )


def fits_none(size: Floats, machines: Machines) -> str:
    """Return the cause and the remedy, for the message about a VM that is too large."""
    largest = machines.capacity[machines.preferred()]
    kinds = "; ".join(dict.fromkeys(map(_format_size, largest[:6])))
    if len(largest) > 6:
        kinds += "; …"
    have = "The machines have" if any(machines.names) else "With no --cluster, machines have"
    remedy = "Make it smaller, or describe a larger machine in --cluster"
    return f"a VM of {_format_size(size)} fits no machine. {have} {kinds}. {remedy}"


def assumptions(machines: Machines, size: Floats) -> Iterator[str]:
    """Yield what is assumed of the machines, for VMs of these sizes."""
    if not any(machines.names):
        kinds = " or ".join(map(_format_size, machines.capacity))
        yield f"With no --cluster, there are as many machines as needed, of {kinds}."
    if any(kind.guessed for kind in machines.kinds):
        yield "Some machines' watts are a guess from their CPUs. Give them in --cluster."
    if size[:, 2].any():
        yield "A machine's GPUs are one pool: shares of a card are added up, and models are alike."


def warnings(machines: Machines, size: Floats) -> Iterator[str]:
    """Yield a warning for each unknown of the machines that affects VMs of these sizes."""
    if size[:, 1].any() and np.isinf(machines.capacity[:, 1]).any():
        yield "Some machines' memory is unknown, so limits nothing. Give memory_gb in --cluster."
    if not all(kind.cpus_known for kind in machines.kinds):
        yield "Some machines' CPUs are a guess. Give cpus in --cluster."
    if len({kind.speed for kind in machines.kinds}) > 1:
        yield "The machines differ in speed, and each run time is taken to be the same on all."
