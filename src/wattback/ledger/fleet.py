"""The nodes to price: those that cluster.toml or an inventory lists, and those the log names."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any

import pyarrow as pa

from wattback.core import limits
from wattback.core.database import literal
from wattback.core.errors import InputError
from wattback.energy.config import NodeGroup
from wattback.energy.groups import groups_by_node
from wattback.energy.kinds import Facts, Kind, describe, pool_of
from wattback.history.history import Span
from wattback.ledger.extent import Extent
from wattback.ledger.queries import Queries, pick
from wattback.ledger.settings import Settings

POOLS = {False: "(unnamed nodes)", True: "(unnamed GPU nodes)"}
FROM_CONFIG, FROM_INVENTORY, FROM_JOBS = "cluster.toml", "inventory", "jobs"
_GPUS_IN_A_NODE = 4  # where a log has neither node names nor node counts
# A reading outside these multiples of a node's idle and full watts is one it could not draw.
_MIN_OF_IDLE = {True: 0.85, False: 0.1}  # by whether the meter covers the whole node
_MAX_OF_FULL = 1.5
ANY_NODE_W = (5.0, 20_000.0)  # the least and most that a node of unknown hardware may draw


@dataclass(frozen=True)
class Node:
    name: str
    kind: Kind
    described_by: str
    joined_us: int | None = None
    left_us: int | None = None
    used: Span | None = None  # from its first job's start to its last one's end


@dataclass(frozen=True)
class Fleet:
    """`nodes` are what is priced: with no node names in the log, pools of the `listed` ones."""

    nodes: tuple[Node, ...]
    listed: tuple[Node, ...]
    seen: int
    unlisted: int
    unlisted_outages: int
    gpus_unpriced: int

    @cached_property
    def kinds(self) -> list[Kind]:
        return list(dict.fromkeys(node.kind for node in self.nodes))

    def with_counts(self, counts: Mapping[int, float]) -> "Fleet":
        nodes = (
            replace(node, kind=replace(node.kind, count=counts[i])) if i in counts else node
            for i, node in enumerate(self.nodes)
        )
        return replace(self, nodes=tuple(nodes))

    def unpooled(self, members: Sequence[Node]) -> "Fleet":
        """Pools that run on these nodes, so that each node's own outages can be priced."""
        pools = (
            replace(pool, kind=replace(pool.kind, count=0, borrowed_nodes=pool.kind.count))
            for pool in self.nodes
        )
        return replace(self, nodes=(*members, *pools))

    @property
    def dated(self) -> bool:
        """Whether any listed node joined or left."""
        return any((node.joined_us, node.left_us) != (None, None) for node in self.listed)

    @property
    def pooled(self) -> bool:
        return all(node.kind.pool for node in self.nodes)


def find_fleet(queries: Queries, settings: Settings, extent: Extent) -> Fleet:
    known = {row["node"]: row for row in queries.rows("known_nodes")}
    seen = {row["node"]: row for row in queries.rows("seen_nodes")}
    in_outages = {row["node"] for row in queries.rows("outage_nodes")}
    groups = groups_by_node(settings.config, [*known, *seen, *in_outages])
    if groups and extent.ran and not extent.named and groups.keys().isdisjoint(known):
        known = {}  # both describe the same nodes, under names that no job ties together
    listed = dict.fromkeys([*groups, *known])
    strangers = in_outages - set(listed) - set(seen)
    joins = not listed and (extent.named or not extent.ran)
    names = sorted({*listed, *seen, *(strangers if joins else ())})
    if len(names) > limits.NODES:
        raise InputError(f"There are more than {limits.NODES:,} nodes, which is the limit.")

    facts = {
        name: Facts(**{f.name: row[f.name] for f in fields(Facts)}) for name, row in known.items()
    }
    unsized = [n for n in names if _lacks_size(groups.get(n), facts.get(n), seen.get(n))]
    for name, (cpus, gpus) in _sizes_from_jobs(queries, unsized, seen).items():
        fact = facts.get(name, Facts())
        facts[name] = replace(fact, cpus=fact.cpus or cpus, gpus=fact.gpus or gpus)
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
        nodes.append(Node(name, kind_of(groups.get(name), fact), source, *life, used))

    pooled = extent.ran and not extent.named
    pools = _pools(queries, nodes, extent) if extent.named < extent.ran else []
    return Fleet(
        nodes=tuple(pools if pooled else nodes + pools),
        listed=tuple(node for node in nodes if node.described_by != FROM_JOBS),
        seen=len(seen),
        unlisted=len(set(seen) - set(listed)),
        unlisted_outages=0 if joins else len(strangers),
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


def _sizes_from_jobs(
    queries: Queries, names: list[str], seen: Mapping[str, Any]
) -> dict[str, tuple[float | None, float]]:
    """A node is as large as the most it held at once, or as the fuller nodes named like it."""
    if not names:
        return {}
    queries.engine.load("unsized", pa.table({"node": names, "node_id": range(len(names))}))
    peaks = {names[row["node_id"]]: row for row in queries.rows("peaks")} if seen else {}

    def family(name: str) -> str:
        return re.sub(r"\d+\D*$", "", name)

    usual: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name, peak in peaks.items():
        for resource in ("cpus", "gpus"):
            if peak[resource] > 1e-6:
                usual[family(name), resource].append(peak[resource])
    upper_quartile = {key: sorted(sizes)[len(sizes) * 3 // 4] for key, sizes in usual.items()}

    def size(name: str, resource: str) -> float:
        own = peaks.get(name, {}).get(resource, 0)
        if resource == "gpus" and own < 1e-6:
            return 0
        return math.ceil(max(own, upper_quartile.get((family(name), resource), 0)) - 1e-6)

    return {name: (size(name, "cpus") or None, size(name, "gpus")) for name in names}


def _pools(queries: Queries, nodes: list[Node], extent: Extent) -> list[Node]:
    """Where attempts without node names run: one pool with GPUs and one without, at most."""
    if not nodes:
        pools = []
        for row in queries.rows("nameless_sizes"):
            cpus = math.ceil(row["cpus"]) if row["cpus"] else None
            gpus = math.ceil(row["gpus"] or _GPUS_IN_A_NODE) if row["has_gpus"] else 0
            kind = describe(None, Facts(cpus=cpus, gpus=gpus, gpu_model=row["gpu_model"]))
            pools.append(Node(POOLS[row["has_gpus"]], replace(kind, pool=True, count=0), FROM_JOBS))
        return sorted(pools, key=lambda pool: pool.name)
    counts: dict[bool, Counter[Kind]] = defaultdict(Counter)
    for node in nodes:
        counts[bool(extent.with_gpus and node.kind.gpus)][node.kind] += 1
    kinds = {has_gpus: pool_of(members) for has_gpus, members in counts.items()}
    if extent.named:
        kinds = {has_gpus: replace(kind, count=0) for has_gpus, kind in kinds.items()}
    return [Node(POOLS[has_gpus], kind, nodes[0].described_by) for has_gpus, kind in kinds.items()]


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
    constants = [_constants(kind) for kind in kinds or [describe(None, Facts())]]
    pools = [node.name for node in nodes if node.kind.pool] or [""]
    pool_name = literal(pools[0])
    if len(pools) == 2:
        pool_name = (
            f"CASE WHEN gpus > 0 THEN {literal(POOLS[True])} ELSE {literal(POOLS[False])} END"
        )
    return queries.given(
        each={name: pick([c[name] for c in constants], "kind") for name in constants[0]},
        curves=[kind.watts for kind in kinds],
        swept_curves=[(k.watts[0], max(k.watts)) if k.pool else k.watts for k in kinds],
        gpu_curves=[kind.gpu_watts for kind in kinds],
        has_gpus=any(kind.gpus for kind in kinds),
        pool_name=pool_name,
        unequal=len({(k.cpus, k.gpus, k.memory_bytes) for k in kinds if not k.pool}) > 1,
        borrowing=len({kind.pool for kind in kinds}) > 1,
    )


def _constants(kind: Kind) -> dict[str, float | None]:
    whole = kind.meter_covers_gpus
    least_w, most_w = _MIN_OF_IDLE[whole] * kind.watts[0], _MAX_OF_FULL * max(kind.watts)
    if kind.guessed:
        least_w, most_w = ANY_NODE_W
    if whole:
        least_w += _MIN_OF_IDLE[whole] * kind.gpus * kind.gpu_watts[0] * kind.gpu_uncertainty[0]
    if whole and not kind.guessed:
        most_w += _MAX_OF_FULL * kind.gpus * max(kind.gpu_watts) * kind.gpu_uncertainty[1]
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
        "meter_covers_gpus": whole,
        "least_metered_w": 0 if kind.pool and kind.guessed else least_w,
        "most_metered_w": most_w,
    }
