"""Turns observations, one after another, into the arrays that policies and safety rules read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.energy.config import NodeGroup
from wattback.energy.kinds import Facts, describe
from wattback.live.adapter import Node, Observation, Service
from wattback.policy.view import JOB, SEAT, Power, Site, View

WORDS = 200_000  # users, job names or queues. Any more count as not known
_KIND_FIELDS = ("cpus", "idle_w", "full_w", "off_w", "boot_w", "boot_s", "stop_s")


@dataclass(frozen=True, eq=False)
class Picture:
    """The view's `ended` and `failed` are what is new since the picture before."""

    view: View
    index: Mapping[str, int]
    pool: Ints  # a job can move among the nodes that share this
    queue_pool: Ints  # the pool that each job in the view's queue waits for
    service: Ints
    quarantined_until_s: Floats
    weight: Floats  # NaN if it cannot be set
    marked: Flags
    unfinished: Flags
    ended_keys: Ints
    numbers: dict[str, dict[str, int]]  # what stands for each user, job name and queue
    wanted: Mapping[str, Flags]  # the nodes that must be on, by the reason
    zone: Ints  # -1 for none
    ready: Flags

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In notes that have no pools, the kinds are pools. They may have no zones either."""
        view = state["view"]
        count = len(view.power)
        vars(self).update(pool=view.site.kind, queue_pool=view.queue["kind"], wanted={})
        vars(self).update(zone=np.full(count, -1), ready=np.ones(count, bool))
        vars(self).update(state)

    def flags(self, names: Iterable[str]) -> Flags:
        """Which nodes are among these names."""
        flags = np.zeros(len(self.index), bool)
        flags[[self.index[name] for name in self.index.keys() & names]] = True
        return flags

    def names(self, nodes: Ints) -> tuple[str, ...]:
        return tuple(self.view.site.names[node] for node in nodes)

    @property
    def serving(self) -> Flags:
        """Nodes that take new jobs when they are on."""
        return np.isin(self.service, (Service.FREE, Service.EXCLUDED))


class Hardware:
    """Gives nodes their watts, from cluster.toml or else the catalogue."""

    def __init__(self, groups: Mapping[str, NodeGroup]) -> None:
        self._groups = groups
        self._describe = cache(describe)
        self._known: tuple[list[tuple[str, Facts, str]], Site, Ints] | None = None
        self.guessed = 0  # nodes whose watts are the catalogue's guess

    def site(self, nodes: Sequence[Node]) -> tuple[Site, Ints]:
        """The site and each node's pool: the same objects for as long as the nodes are the same.

        Kinds are replay's, on which the policies' settings were chosen. A pool is finer.
        """
        key = [(node.name, node.facts, node.pool) for node in nodes]
        if not self._known or self._known[0] != key:
            pairs = [(self._describe(self._groups.get(n), facts), pool) for n, facts, pool in key]
            numbers = {pair: number for number, pair in enumerate(dict.fromkeys(pairs))}
            pool = np.array([numbers[pair] for pair in pairs], np.int64)
            kind = np.unique([k.interchange_key for k, _ in numbers], return_inverse=True)[1]
            columns = {
                name: np.array([getattr(k, name) for k, _ in numbers], float)[pool]
                for name in _KIND_FIELDS
            }
            self.guessed = sum(k.guessed for k, _ in pairs)
            self._known = key, Site(tuple(node.name for node in nodes), kind[pool], **columns), pool
        return self._known[1:]


def picture_of(
    seen: Observation, site: Site, pool: Ints, now_s: float, before: Picture | None
) -> Picture:
    """`before` must be of the same nodes."""
    column = dict(zip(Node._fields, zip(*seen.nodes, strict=True), strict=True))
    power, service = (np.array(column[name], np.int64) for name in ("power", "service"))
    held, told_s = (np.array(column[name], float) for name in ("held", "idle_since_s"))
    since_s = np.full(len(power), now_s)
    down = np.isin(service, (Service.DOWN, Service.BOOT_FAILED))
    if before:
        last = before.view
        changed = power != last.power
        since_s = np.where(changed, now_s, last.since_s)
        emptied = (last.held > 0) & ~(told_s >= last.now_s)
        idle_since_s = np.where(changed | emptied, now_s, np.fmax(last.idle_since_s, told_s))
        failed = down & ~np.isin(before.service, (Service.DOWN, Service.BOOT_FAILED))
    else:
        idle_since_s, failed = told_s, np.zeros_like(down)
    idle_since_s = np.where(held > 0, now_s, np.fmin(idle_since_s, now_s))
    if not before:
        since_s = np.where(power == Power.ON, idle_since_s, now_s)

    index = before.index if before else {name: n for n, name in enumerate(site.names)}
    numbers = before.numbers if before else {"user": {}, "name": {}, "queue": {}}
    like = pc.index_in(seen.jobs["like"], pa.array(site.names)).fill_null(0).to_numpy()
    jobs = _jobs(seen.jobs, like, site, column["facts"], numbers)
    over, given = ~np.isnan(jobs["end_s"]), ~np.isnan(jobs["given_s"])
    rows = np.flatnonzero(over)
    keys = jobs["job"][rows] * 1_000_003 + jobs["end_s"][rows].astype(np.int64)
    rows = rows[~np.isin(keys, before.ended_keys)] if before else rows
    rows = rows[np.argsort(jobs["end_s"][rows], kind="stable")]
    view = View(
        now_s,
        site,
        power,
        since_s,
        usable=service == Service.FREE,
        held=held,
        idle_since_s=idle_since_s,
        queue=jobs[~over & ~given],
        running=jobs[~over & given],
        ended=jobs[rows],
        seats=_seats(seen.jobs["nodes"].take(rows).fill_null("").to_pylist(), index),
        failed=np.flatnonzero(failed),
    )
    zones = {name: n for n, name in enumerate(dict.fromkeys(column["zone"]))} | {None: -1}
    reasons = np.array(column["wanted"], object)
    return Picture(
        view,
        index,
        pool,
        pool[like[~over & ~given]],
        service,
        np.array(column["quarantined_until_s"], float),
        np.array(column["weight"], float),
        np.array(column["marked"], bool),
        np.array(column["unfinished"], bool),
        keys,
        numbers,
        {reason: reasons == reason for reason in sorted(set(column["wanted"])) if reason},
        np.array([zones[name] for name in column["zone"]], np.int64),
        np.array(column["ready"], bool),
    )


def with_news(view: View, news: Sequence[tuple[Records, Records, Ints]]) -> View:
    """The view for a policy that has not been asked for some cycles, given each one's news."""
    ended, seats, failed = zip(*news, strict=True)
    joined = np.concatenate(seats)
    joined["ended"] += np.repeat(np.cumsum([0, *map(len, ended[:-1])]), [*map(len, seats)])
    return replace(view, ended=np.concatenate(ended), seats=joined, failed=np.concatenate(failed))


def _jobs(
    table: pa.Table,
    like: Ints,
    site: Site,
    facts: Sequence[Facts],
    numbers: dict[str, dict[str, int]],
) -> Records:
    jobs = np.zeros(len(table), JOB)
    for name in ("job", "submit_s", "given_s", "start_s", "end_s"):
        jobs[name] = table[name].to_numpy()
    defaults = {"priority": 0.0, "limit_s": np.inf, "crashed": False, "repeat": False}
    for name, default in defaults.items():
        jobs[name] = table[name].fill_null(default).to_numpy()
    for name, known in numbers.items():
        words = table[name].combine_chunks().dictionary_encode()
        codes = [
            known.setdefault(word, len(known)) if len(known) < WORDS else known.get(word, -1)
            for word in words.dictionary.to_pylist()
        ]
        jobs[name] = np.array([*codes, -1])[words.indices.fill_null(-1).to_numpy()]
    jobs["kind"] = site.kind[like]
    for name, field in (
        ("cpus", "cpu_size"),
        ("memory_bytes", "memory_size"),
        ("gpus", "gpu_size"),
    ):
        size = site.cpus if name == "cpus" else [getattr(f, name) or np.inf for f in facts]
        share = table[name].fill_null(0).to_numpy() / np.asarray(size)[like]
        jobs[field], jobs["size"] = share, np.maximum(jobs["size"], share)
    return jobs


def _seats(hostlists: list[str], index: Mapping[str, int]) -> Records:
    seats = [
        (row, index[name])
        for row, hosts in enumerate(hostlists)
        for name in ([hosts] if hosts in index else expand(hosts))
        if name in index
    ]
    return np.array(seats, SEAT)


def expand(hostlist: str) -> list[str]:
    """The names in a list that the cluster itself wrote. Empty if it is no such list."""
    try:
        return list(NodeSet(hostlist, resolver=RESOLVER_NOGROUP))
    except NodeSetException:
        return []
