"""Fits each kind of node's idle and full watts to meter readings, or to the jobs' own.

The ledger is linear in those watts. So pricing the log with curves of 0 and 1 W gives how long
each was drawn, by the very rule that will use them.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from wattback.core.units import GIB
from wattback.energy.config import NodeGroup
from wattback.energy.fit import PARTS, Observations, solve
from wattback.energy.kinds import Kind
from wattback.energy.meters import Meters
from wattback.history.history import Origin
from wattback.ledger import meter_faults, overlap, reconcile
from wattback.ledger.engine import Engine
from wattback.ledger.fleet import ANY_NODE_W, Fleet, Node
from wattback.ledger.pricing import Priced, price
from wattback.ledger.settings import Settings

Engines = Callable[[], AbstractContextManager[Engine]]  # opens a new engine on the History
_MAX_CURVES = 20  # past this many kinds of node, no curve is fitted to each


@dataclass(frozen=True)
class Curve:
    """The fitted watts of one kind of node. A value is None if the readings leave it open."""

    idle_w: float | None
    full_w: float | None
    gpu_w: float | None  # of one GPU, at full load
    readings: int
    error: float  # the root mean square residual, over the mean reading


@dataclass(frozen=True)
class Calibration:
    """The curves that were fitted, and the readings that they come from."""

    source: str  # whose readings: "jobs", "nodes" or "facility"
    curves: Mapping[Kind, Curve]
    shared: bool = False  # whether one curve stands for all kinds
    warnings: tuple[str, ...] = ()


def from_jobs(engines: Engines, origin: Origin, settings: Settings, fleet: Fleet) -> Calibration:
    """Return each kind's curve, fitted to the readings of jobs that had whole nodes alone."""
    with engines() as engine:
        priced = price(engine, origin, _probe(settings, fleet, (0, 1), (0, 1)), in_full=False)
        min_w, max_w = ANY_NODE_W
        groups = priced.queries.given(min_w=min_w, max_w=max_w).fetch("own_readings")
    real = _real_kinds(priced, fleet)
    kinds = {node.kind: real[i] for i, node in enumerate(priced.fleet.nodes)}
    sums = {name: groups[name].to_numpy() for name in groups.column_names}
    curves = {}
    for number, probed in enumerate(priced.fleet.kinds):
        own = {name: values[sums["kind"] == number] for name, values in sums.items()}
        if not len(seconds := own["node_s"]):
            continue
        load, watts = own["load_s"] / seconds, own["j"] / seconds
        uses = np.column_stack([1 - load, load, own["gpu_s"] / seconds])
        variance = (own["square"] / seconds - watts**2).clip(0)
        observations = Observations(uses, watts, seconds, variance, int(own["readings"].sum()))
        curves[kinds[probed]] = _fit(observations, [kinds[probed]])[0]
    return Calibration("jobs", curves)


def from_meters(
    engines: Engines, origin: Origin, settings: Settings, fleet: Fleet, meters: Meters
) -> Calibration:
    """Return each kind's curve, fitted to the meters of nodes or of the facility.

    If the readings cannot tell the kinds apart, and no kind has GPUs, one curve is fitted to all.
    """
    with engines() as engine:
        settings = reconcile.with_edges(engine, settings, meters, every=True)
    meters = meter_faults.cleaned(meters, fleet)
    probes = {"on": ((1, 1), (0, 0)), "load": ((0, 1), (0, 0)), "gpu": ((0, 0), (0, 1))}
    kinds = fleet.kinds
    cells: dict[str, pa.Table] = {}
    grid = None
    for name, (watts, gpu_watts) in probes.items():
        if name == "gpu" and not any(kind.gpus for kind in kinds):
            continue
        with engines() as engine:
            # The jobs' own readings would replace the probe.
            engine.store("unmetered", "SELECT * REPLACE (NULL::DOUBLE AS energy_j) FROM attempts")
            engine.view("attempts", "FROM unmetered")
            priced = price(engine, origin, _probe(settings, fleet, watts, gpu_watts), in_full=False)
            # The first probe draws whenever a node is on, so it alone tells a dead sensor.
            grid = grid or overlap.overlap(priced, meters)
            real = _real_kinds(priced, fleet)
            cells[name] = overlap.ledger_j(priced, grid, dict(enumerate(map(kinds.index, real))))

    assert grid is not None
    meter_faults.refuse_wrong_unit(meters, fleet)
    # A meter with a node that the log never names reads more than the ledger can explain.
    pairs = zip(grid.gauges, grid.node_ids, strict=True)
    all_known = np.array([len(gauge.nodes) <= len(nodes) for gauge, nodes in pairs])
    warnings = (*reconcile.about_faulty(grid), *meters.warnings)
    if left_out := len(meters.gauges) - int(all_known.sum()):
        warnings += (f"Meters with nodes that these files do not name ({left_out}) are left out.",)
    source = "facility" if meters.facility else "nodes"
    used = (grid.seconds > 0) & all_known[:, None]
    if not used.any():
        return Calibration(source, {}, warnings=warnings)
    count = min(int(used.sum()), sum(len(gauge.watts) for gauge in grid.gauges))
    seconds = grid.seconds[used]

    def observed(width: int) -> Observations:
        sums = {name: np.zeros((*used.shape, width)) for name in probes}
        for name, table in cells.items():
            gauge, curve, bucket, joules = (column.to_numpy() for column in table.columns)
            np.add.at(sums[name], (gauge, bucket, curve % width), joules)
        on, load, gpu = (sums[name][used] / seconds[:, None] for name in probes)
        nodes = [sum(priced.fleet.nodes[n].kind.count for n in ids) for ids in grid.node_ids]
        off = (np.array(nodes)[used.nonzero()[0]] - on.sum(1)).clip(0)
        watts = grid.meter_j[used] / seconds - off * kinds[0].off_w
        uses = np.stack([on - load, load, gpu], axis=2).reshape(len(on), -1)
        return Observations(uses, watts, seconds, np.zeros(len(on)), count)

    curves = {}
    if len(kinds) <= _MAX_CURVES:
        observations = observed(len(kinds))
        metered = observations.uses.reshape(-1, len(kinds), len(PARTS)).sum((0, 2)) != 0
        curves = {
            k: c for k, c, m in zip(kinds, _fit(observations, kinds), metered, strict=True) if m
        }
    any_fitted = any(curve.idle_w or curve.full_w for curve in curves.values())
    if any_fitted or len(kinds) == 1 or any(kind.gpus for kind in kinds):
        return Calibration(source, curves, warnings=warnings)
    return Calibration(
        source,
        dict.fromkeys(kinds, _fit(observed(1), kinds[:1])[0]),
        shared=True,
        warnings=warnings,
    )


def _fit(observations: Observations, kinds: list[Kind]) -> list[Curve]:
    """Return a curve for each kind.

    A GPU's idle watts cannot be told from its node's, so they stay the catalogue's.
    """
    guesses = [(k.watts[0], k.watts[-1], k.gpu_watts[-1] - k.gpu_watts[0] or 1) for k in kinds]
    gpus_idle_w = np.ravel([(k.gpus * k.gpu_watts[0],) * 2 + (0,) for k in kinds])
    solved = solve(observations, np.ravel(guesses), observations.uses @ gpus_idle_w)
    values = np.where(solved.fitted, solved.values, 0).reshape(-1, len(PARTS)).tolist()
    return [
        Curve(
            idle or None,
            full or None,
            gpu + kind.gpu_watts[0] if gpu else None,
            observations.readings,
            solved.error,
        )
        for kind, (idle, full, gpu) in zip(kinds, values, strict=True)
    ]


def _probe(
    settings: Settings, fleet: Fleet, watts: tuple[int, int], gpu_watts: tuple[int, int]
) -> Settings:
    """Return settings that give every node these curves. A pool is as many nodes as it holds."""
    names: dict[Kind, list[str]] = defaultdict(list)
    for node in nodes_to_list(fleet):
        pooled = f"pool{len(names)}-[1-{max(1, round(node.kind.count))}]"
        names[node.kind].append(pooled if node.kind.pool else node.name)
    groups = tuple(
        NodeGroup(
            names=",".join(members),
            kind=str(number),
            cpus=kind.cpus,
            threads_per_core=kind.threads_per_core,
            memory_gb=kind.memory_bytes / GIB if kind.memory_bytes else None,
            watts=watts,
            gpus=kind.gpus,
            gpu_watts=gpu_watts,
            off_watts=0,
            boot_watts=sum(watts) / 2,
        )
        for number, (kind, members) in enumerate(names.items())
    )
    return replace(settings, config=settings.config.model_copy(update={"nodes": groups}))


def _real_kinds(priced: Priced, fleet: Fleet) -> list[Kind]:
    """Return the kind that each of a probe's nodes stands for."""
    kinds = {node.name: node.kind for node in fleet.nodes}
    return [kinds.get(node.name, fleet.nodes[-1].kind) for node in priced.fleet.nodes]


def nodes_to_list(fleet: Fleet) -> tuple[Node, ...]:
    """Return the nodes that a cluster.toml should list: pools only if no node has a name."""
    return tuple(n for n in fleet.nodes if not n.kind.pool) or fleet.listed or fleet.nodes
