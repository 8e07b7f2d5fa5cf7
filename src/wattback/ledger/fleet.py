"""The nodes to price: those that cluster.toml or an inventory lists, and those the log names."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any

import pyarrow as pa

from wattback.core import limits
from wattback.core.database import literal
from wattback.core.errors import InputError
from wattback.core.units import to_us
from wattback.energy.catalogue import GPUS
from wattback.energy.catalogue.processors import recognise
from wattback.energy.catalogue.servers import CURRENT_SINCE
from wattback.energy.config import NodeGroup
from wattback.energy.groups import groups_by_node
from wattback.energy.kinds import Facts, Kind, LogContext, describe, pool_of
from wattback.history.history import Span
from wattback.ledger.extent import Extent
from wattback.ledger.queries import Queries, pick
from wattback.ledger.settings import Settings

POOLS = {False: "(unnamed nodes)", True: "(unnamed GPU nodes)"}  # by whether they have GPUs
FROM_CONFIG, FROM_INVENTORY, FROM_JOBS = "cluster.toml", "inventory", "jobs"
# The numbers below are our judgement.
_GPUS_IN_A_NODE = 4  # where a log has neither node names nor node counts
# A reading outside these multiples of a node's idle and full watts is one it could not draw.
_MIN_OF_IDLE = {True: 0.85, False: 0.1}  # by whether the meter covers the whole node
_MAX_OF_FULL = 1.5
ANY_NODE_W = (5.0, 20_000.0)  # the least and most that a node of unknown hardware may draw
# A log whose last job starts between these is old. Earlier times count from a trace's own start.
_OLD_US = [to_us(datetime(year, 1, 1, tzinfo=UTC)) for year in (1990, CURRENT_SINCE)]


@dataclass(frozen=True)
class Node:
    """One node to price, or one pool of unnamed nodes. A date is None if it is not known."""

    name: str
    kind: Kind
    described_by: str  # FROM_CONFIG, FROM_INVENTORY or FROM_JOBS
    joined_us: int | None = None
    left_us: int | None = None
    used: Span | None = None  # from its first job's start to its last one's end
    entry: NodeGroup | None = None  # in cluster.toml; for a pool, that of most of its nodes


@dataclass(frozen=True)
class Fleet:
    """The nodes of a cluster.

    `nodes` are what is priced. If the log has no node names, they are pools of the `listed` ones.
    """

    nodes: tuple[Node, ...]
    listed: tuple[Node, ...]  # those in cluster.toml or an inventory
    seen: int  # nodes that ran a job
    unlisted: int  # nodes that ran a job, and are not listed
    unlisted_outages: int  # nodes that only an outage names, and that are not priced
    gpus_unpriced: int  # nodes on which jobs held GPUs, though they are described with none

    @cached_property
    def kinds(self) -> list[Kind]:
        """Each distinct kind. In SQL, a kind is its place in this list."""
        return list(dict.fromkeys(node.kind for node in self.nodes))

    def with_counts(self, counts: Mapping[int, float]) -> "Fleet":
        """Return the fleet with new node counts for the pools at these places in `nodes`."""
        nodes = (
            replace(node, kind=replace(node.kind, count=counts[i])) if i in counts else node
            for i, node in enumerate(self.nodes)
        )
        return replace(self, nodes=tuple(nodes))

    def unpooled(self, members: Sequence[Node]) -> "Fleet":
        """Return a fleet whose pools run on these nodes, so that their outages can be priced."""
        pools = (
            replace(pool, kind=replace(pool.kind, count=0, borrowed_nodes=pool.kind.count))
            for pool in self.nodes
        )
        return replace(self, nodes=(*members, *pools))

    def pool_for(self, member: Node) -> Node:
        """Return the pool that stands for a listed node, in a fleet that is `pooled`."""
        pools = {pool.name: pool for pool in self.nodes}
        return pools.get(POOLS[bool(member.kind.gpus)], self.nodes[0])

    @property
    def dated(self) -> bool:
        """Whether any listed node joined or left."""
        return any((node.joined_us, node.left_us) != (None, None) for node in self.listed)

    @property
    def pooled(self) -> bool:
        """Whether only pools are priced, as when the log names no node."""
        return all(node.kind.pool for node in self.nodes)


def find_fleet(queries: Queries, settings: Settings, extent: Extent) -> Fleet:
    """Return the nodes to price, each with its kind and its dates.

    A size that neither cluster.toml nor an inventory gives is inferred from the jobs.
    """
    known = {row["node"]: row for row in queries.rows("known_nodes")}
    seen = {row["node"]: row for row in queries.rows("seen_nodes")}
    in_outages = {row["node"] for row in queries.rows("outage_nodes")}
    groups = groups_by_node(settings.config, [*known, *seen, *in_outages])
    if groups and extent.ran and not extent.named and groups.keys().isdisjoint(known):
        known = {}  # both describe the same nodes, under names that no job ties together
    listed = dict.fromkeys([*groups, *known])
    only_in_outages = in_outages - set(listed) - set(seen)
    outages_add_nodes = not listed and (extent.named or not extent.ran)
    names = sorted({*listed, *seen, *(only_in_outages if outages_add_nodes else ())})
    if len(names) > limits.NODES:
        raise InputError(f"There are more than {limits.NODES:,} nodes, which is the limit.")

    facts = {
        name: Facts(**{f.name: row[f.name] for f in fields(Facts)}) for name, row in known.items()
    }
    unsized = [n for n in names if _lacks_size(groups.get(n), facts.get(n), seen.get(n))]
    for name, (cpus, gpus) in _sizes_from_jobs(queries, unsized, seen).items():
        fact = facts.get(name, Facts())
        cpus = fact.cpus or _at_least_one_chip(cpus, groups.get(name), fact)
        facts[name] = replace(fact, cpus=cpus, gpus=fact.gpus or gpus)
    log = LogContext(
        is_old=_OLD_US[0] <= (extent.last_start_us or 0) < _OLD_US[1],
        has_gpu_watts=bool(extent.with_gpu_load) and queries.engine.traits.has_mean_gpu_load,
    )
    kind_of = cache(describe)
    life_of = cache(lambda group: group.life_us(settings.tz))
    nodes = []
    for name in names:
        fact = facts.get(name, Facts())
        if not fact.gpu_model and (gpu_model := seen.get(name, {}).get("gpu_model")):
            fact = replace(fact, gpu_model=gpu_model)
        source = FROM_CONFIG if name in groups else FROM_INVENTORY if name in known else FROM_JOBS
        life = (known.get(name, {}).get("joined_us"), known.get(name, {}).get("left_us"))
        if name in groups and (stated := life_of(groups[name])) != (None, None):
            life = stated
        use = seen.get(name, {})
        used = (use["first_us"], use["last_us"]) if use.get("first_us") is not None else None
        entry = groups.get(name)
        nodes.append(Node(name, kind_of(entry, fact, log), source, *life, used, entry))

    pooled = extent.ran and not extent.named
    pools = _pools(queries, nodes, extent, log) if extent.named < extent.ran else []
    return Fleet(
        nodes=tuple(pools if pooled else nodes + pools),
        listed=tuple(node for node in nodes if node.described_by != FROM_JOBS),
        seen=len(seen),
        unlisted=len(set(seen) - set(listed)),
        unlisted_outages=0 if outages_add_nodes else len(only_in_outages),
        gpus_unpriced=sum(
            bool(seen.get(n.name, {}).get("has_gpus")) and not n.kind.gpus for n in nodes
        ),
    )


def _lacks_size(
    group: NodeGroup | None, facts: Facts | None, seen: Mapping[str, Any] | None
) -> bool:
    has_cpus = (group and group.cpus) or (facts and facts.cpus)
    has_gpus = (group and group.gpus is not None) or (facts and facts.gpus)
    return not has_cpus or bool(seen and seen["has_gpus"] and not has_gpus)


def _at_least_one_chip(cpus: float | None, group: NodeGroup | None, facts: Facts) -> float | None:
    """Return the CPUs that jobs imply, raised to the cores of one of the node's chips if known."""
    processor = recognise(group.cpu_model if group else None) or recognise(facts.cpu_model)
    if cpus and processor and processor.chip:
        return max(cpus, processor.chip.cores)
    return cpus


def _sizes_from_jobs(
    queries: Queries, names: list[str], seen: Mapping[str, Any]
) -> dict[str, tuple[float | None, float]]:
    """Return each node's CPUs and GPUs, as its jobs imply them.

    A node is as large as the most that it held at once, or as the upper quartile of that figure
    among the nodes that are named like it.
    """
    if not names:
        return {}
    queries.engine.load("unsized", pa.table({"node": names, "node_id": range(len(names))}))
    peaks = {names[row["node_id"]]: row for row in queries.rows("peaks")} if seen else {}

    def family(name: str) -> str:
        return re.sub(r"\d+\D*$", "", name)

    peaks_by_family: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name, peak in peaks.items():
        for resource in ("cpus", "gpus"):
            if peak[resource] > 1e-6:
                peaks_by_family[family(name), resource].append(peak[resource])
    upper_quartile = {
        key: sorted(sizes)[len(sizes) * 3 // 4] for key, sizes in peaks_by_family.items()
    }

    def size(name: str, resource: str) -> float:
        own = peaks.get(name, {}).get(resource, 0)
        if resource == "gpus" and own < 1e-6:
            return 0
        return math.ceil(max(own, upper_quartile.get((family(name), resource), 0)) - 1e-6)

    return {name: (size(name, "cpus") or None, size(name, "gpus")) for name in names}


def _pools(queries: Queries, nodes: list[Node], extent: Extent, log: LogContext) -> list[Node]:
    """Return the pools for attempts without node names: at most one with GPUs and one without."""
    if not nodes:
        pools = []
        for row in queries.rows("unnamed_sizes"):
            cpus = math.ceil(row["cpus"]) if row["cpus"] else None
            gpus = math.ceil(row["gpus"] or _GPUS_IN_A_NODE) if row["has_gpus"] else 0
            kind = describe(None, Facts(cpus=cpus, gpus=gpus, gpu_model=row["gpu_model"]), log)
            pools.append(Node(POOLS[row["has_gpus"]], replace(kind, pool=True, count=0), FROM_JOBS))
        return sorted(pools, key=lambda pool: pool.name)
    counts: dict[bool, Counter[Kind]] = defaultdict(Counter)
    entries: dict[bool, Counter[NodeGroup | None]] = defaultdict(Counter)
    for node in nodes:
        has_gpus = bool(extent.with_gpus and node.kind.gpus)
        counts[has_gpus][node.kind] += 1
        entries[has_gpus][node.entry] += 1
    kinds = {has_gpus: pool_of(members) for has_gpus, members in counts.items()}
    if extent.named:
        kinds = {has_gpus: replace(kind, count=0) for has_gpus, kind in kinds.items()}
    return [
        Node(POOLS[key], kind, nodes[0].described_by, entry=entries[key].most_common(1)[0][0])
        for key, kind in kinds.items()
    ]


def with_fleet(queries: Queries, fleet: Fleet) -> Queries:
    """Load the table `fleet`, and give templates each kind's constants as SQL."""
    kinds = fleet.kinds
    index = {kind: i for i, kind in enumerate(kinds)}
    nodes = fleet.nodes
    queries.engine.load(
        "fleet",
        pa.table(
            {
                "node": pa.array([node.name for node in nodes], pa.string()),
                "node_id": pa.array(range(len(nodes)), pa.int32()),
                "kind": pa.array([index[node.kind] for node in nodes], pa.int32()),
                "kind_name": pa.array([node.kind.name for node in nodes], pa.string()),
                "described_by": pa.array([node.described_by for node in nodes], pa.string()),
                "joined_us": pa.array([node.joined_us for node in nodes], pa.int64()),
                "left_us": pa.array([node.left_us for node in nodes], pa.int64()),
            }
        ),
    )
    constants = [_sql_constants(kind) for kind in kinds or [describe(None, Facts())]]
    pools = [node.name for node in nodes if node.kind.pool] or [""]
    pool_name = literal(pools[0])
    if len(pools) == 2:
        pool_name = (
            f"CASE WHEN gpus > 0 THEN {literal(POOLS[True])} ELSE {literal(POOLS[False])} END"
        )
    return queries.given(
        of_kind={name: pick([c[name] for c in constants], "kind") for name in constants[0]},
        curves=[kind.watts for kind in kinds],
        swept_curves=[(k.watts[0], max(k.watts)) if k.pool else k.watts for k in kinds],
        gpu_curves=[kind.gpu_watts for kind in kinds],
        has_gpus=any(kind.gpus for kind in kinds),
        pool_name=pool_name,
        mixed_sizes=len({(k.cpus, k.gpus, k.memory_bytes) for k in kinds if not k.pool}) > 1,
        pools_borrow_nodes=len({kind.pool for kind in kinds}) > 1,
    )


def _sql_constants(kind: Kind) -> dict[str, float | None]:
    """Return the values of a kind that templates read as `of_kind`."""
    covers_gpus = kind.meter_covers_gpus
    min_w, max_w = _MIN_OF_IDLE[covers_gpus] * kind.watts[0], _MAX_OF_FULL * max(kind.watts)
    if kind.guessed:
        min_w, max_w = ANY_NODE_W
    if covers_gpus:
        gpu_idle_w = kind.gpu_watts[0] * kind.gpu_idle_uncertainty[0]
        min_w += _MIN_OF_IDLE[covers_gpus] * kind.gpus * gpu_idle_w
    if covers_gpus and not kind.guessed:
        limit_w = kind.gpu_limit_w
        if kind.gpu_model and not kind.gpu_named:
            limit_w = max(card.limit_w for card in GPUS.values())
        max_w += _MAX_OF_FULL * kind.gpus * limit_w
    return {
        "cpus": kind.cpus,
        "known_cpus": kind.cpus if kind.cpus_known else None,
        "threads_per_core": kind.threads_per_core,
        "memory_bytes": kind.memory_bytes,
        "gpus": kind.gpus,
        "gpu_slices": kind.gpu_slices,
        "idle_w": kind.watts[0],
        "range_w": max(kind.watts) - kind.watts[0],
        "gpu_idle_w": kind.gpu_watts[0],
        "gpu_range_w": max(kind.gpu_watts) - kind.gpu_watts[0],
        "off_w": kind.off_w,
        "boot_w": kind.boot_w,
        "pool": kind.pool,
        "count": kind.count,
        "size": kind.count or kind.borrowed_nodes or 1e12,
        "guessed": kind.guessed,
        "meter_covers_gpus": covers_gpus,
        "min_metered_w": 0 if kind.pool and kind.guessed else min_w,
        "max_metered_w": max_w,
    }
