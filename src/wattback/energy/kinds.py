"""Kinds of node: a size and a power model, from cluster.toml, the logs and the catalogue."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from wattback.core.units import GIB
from wattback.energy import catalogue
from wattback.energy.config import NodeGroup
from wattback.energy.curves import watts_at

CERTAIN = (1.0, 1.0)  # the uncertainty of watts that the site has stated


@dataclass(frozen=True)
class Facts:
    """What the logs say of a node. The fields are columns of the History's table `nodes`."""

    cpus: float | None = None
    threads_per_core: int | None = None
    memory_bytes: float | None = None
    gpus: float | None = None
    gpu_model: str | None = None
    model: str | None = None
    kind: str | None = None
    gpu_slices: float | None = None


@dataclass(frozen=True)
class Kind:
    """The size and the power model that some nodes have in common.

    A `pool` stands for `count` nodes among which the log does not tell jobs apart. A pool with a
    count of 0 has nothing unused of its own, since its jobs run on named nodes.
    """

    name: str
    cpus: float  # as the scheduler counts them
    cpus_known: bool  # false if `cpus` is the catalogue's default
    threads_per_core: int
    memory_bytes: float | None
    watts: tuple[float, ...]  # without GPUs, at even steps of load from idle to full
    model: str | None  # the catalogue's server that `watts` come from
    uncertainty: tuple[float, float]  # the factors between which the true watts may lie
    gpus: float
    gpu_watts: tuple[float, ...]  # of one GPU, from idle to full
    gpu_model: str | None  # the catalogue's GPU that `gpu_watts` come from
    gpu_uncertainty: tuple[float, float]
    off_w: float
    boot_w: float  # while it starts or stops
    boot_s: float
    stop_s: float
    meter_covers_gpus: bool  # whether a job's meter reading is of the whole node
    gpu_slices: float | None = None  # into which all its GPUs together are divided
    speed: float = 1.0  # relative to the other kinds
    pool: bool = False
    count: float = 1  # the nodes that a pool stands for
    borrowed_nodes: float = 0  # the named nodes that a pool of count 0 runs on; 0 if not known

    @property
    def guessed(self) -> bool:
        """Whether `watts` are a guess, and not stated by the site."""
        return self.uncertainty != CERTAIN

    @property
    def interchange_key(self) -> str:
        """A text that is equal for kinds among which a job may move, in replay and live alike."""
        return f"{self.name} {self.speed}"

    @property
    def idle_w(self) -> float:
        """The idle power of the whole node, with its GPUs."""
        return self.watts[0] + self.gpus * self.gpu_watts[0]

    @property
    def full_w(self) -> float:
        """The highest power of the whole node, with its GPUs."""
        return max(self.watts) + self.gpus * max(self.gpu_watts)


def describe(group: NodeGroup | None, facts: Facts) -> Kind:
    """Return the kind of a node, from its entry in cluster.toml and from what the logs say.

    cluster.toml beats the logs, which beat the catalogue's guess by core count. Unless it is given,
    the power while booting is halfway from idle to full, with the GPUs idle.
    """
    group = group or NodeGroup.model_construct(names="")
    cpus = group.cpus or facts.cpus
    threads = group.threads_per_core or facts.threads_per_core or 1
    stated = bool(group.watts or group.model)
    guess = catalogue.server_for((cpus or catalogue.DEFAULT_CPUS) / threads)
    model = None if group.watts else group.model or facts.model or guess
    watts = group.watts or catalogue.SERVERS[model or guess].watts

    gpus = group.gpus
    if gpus is None:
        # Watts given with no word of GPUs are taken for the whole node's.
        gpus = 0 if stated and not (group.gpu_watts or group.gpu_model) else facts.gpus or 0
    named_gpu = group.gpu_model or catalogue.gpu_for(facts.gpu_model)
    gpu_model = None if group.gpu_watts or not gpus else named_gpu or catalogue.DEFAULT_GPU
    gpu_watts = group.gpu_watts or (catalogue.GPUS[gpu_model].watts if gpu_model else (0.0, 0.0))
    gpu_uncertainty = (
        catalogue.NAMED_GPU_UNCERTAINTY if named_gpu else catalogue.UNNAMED_GPU_UNCERTAINTY
    )

    halfway_w = (watts[0] + watts[-1]) / 2 + gpus * gpu_watts[0]
    size = f"{cpus:g} CPUs" if cpus else "unknown size"
    cards = f", {gpus:.3g} × {named_gpu or 'GPU'}" if gpus else ""
    return Kind(
        name=group.kind or facts.kind or size + cards,
        cpus=cpus or catalogue.DEFAULT_CPUS,
        cpus_known=cpus is not None,
        threads_per_core=threads,
        memory_bytes=group.memory_gb * GIB if group.memory_gb else facts.memory_bytes,
        watts=tuple(map(float, watts)),
        model=model,
        uncertainty=CERTAIN if stated and not group.watts_guessed else catalogue.SERVER_UNCERTAINTY,
        gpus=gpus,
        gpu_watts=tuple(map(float, gpu_watts)),
        gpu_model=gpu_model,
        gpu_uncertainty=gpu_uncertainty if gpu_model and not group.gpu_model else CERTAIN,
        off_w=group.off_watts,
        boot_w=halfway_w if group.boot_watts is None else group.boot_watts,
        boot_s=group.boot_s,
        stop_s=group.stop_s,
        meter_covers_gpus=group.meter_covers == "node",
        gpu_slices=group.gpu_slices or facts.gpu_slices,
        speed=group.speed,
    )


def pool_of(counts: Mapping[Kind, int]) -> Kind:
    """Return one pool for all these nodes, with their mean size and mean power curves."""
    kinds, weights = list(counts), np.array(list(counts.values()), float)
    commonest = kinds[int(weights.argmax())]
    pool = replace(commonest, pool=True, count=float(weights.sum()))
    if len(kinds) == 1:
        return pool

    def mean(values: list[float]) -> float:
        return float(np.average(values, weights=weights))

    def mean_curve(curves: list[tuple[float, ...]], weight: list[float]) -> tuple[float, ...]:
        loads = np.linspace(0, 1, 11)
        points = [watts_at(curve, loads) for curve in curves]
        return tuple(np.average(points, axis=0, weights=weights * weight).tolist())

    gpus = [kind.gpus for kind in kinds]
    memories = [kind.memory_bytes or 0 for kind in kinds]
    return replace(
        pool,
        name=f"mean of {len(kinds)} kinds" + (" with GPUs" if any(gpus) else ""),
        cpus=mean([kind.cpus for kind in kinds]),
        memory_bytes=mean(memories) if all(memories) else None,
        watts=mean_curve([kind.watts for kind in kinds], [1.0] * len(kinds)),
        uncertainty=min(kind.uncertainty for kind in kinds),
        gpus=mean(gpus),
        gpu_watts=mean_curve([k.gpu_watts for k in kinds], gpus) if any(gpus) else (0.0, 0.0),
        gpu_uncertainty=min(kind.gpu_uncertainty for kind in kinds),
    )
