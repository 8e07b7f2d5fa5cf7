"""Idle time that may not have been idle: the nodes may have been off, down, or not there.

A job log shows only that a node ran nothing. Unless node events or a meter show that it was up,
some patterns make that doubtful. The energy stays in `idle`, and no saving is claimed on it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wattback.core.units import DAY_US, HOUR_US, KWH_J, SECOND_US
from wattback.history import spans
from wattback.history.history import Span
from wattback.history.spans import ALWAYS, NEVER_US
from wattback.ledger.fleet import Fleet, Node
from wattback.ledger.queries import Queries
from wattback.ledger.window import Window

# These thresholds are our judgement.
UNUSED_US = 14 * DAY_US  # "weeks" without a job, at either end of the log
EMPTY_US = HOUR_US  # a machine or partition that stands empty for longer while jobs wait
_WAIT_US = 300 * SECOND_US  # a shorter wait may be only the scheduler's own delay
_WAITING_SHARE = 0.01  # of the covered time, in which jobs must wait to count as waiting
_EXPLAINED_SHARE = 0.5  # of the doubtful time, which jobs with no node names must be able to fill
# Node events that begin this long after the log, though there are this many, were purged.
_LATE_EVENTS_US, _MANY_EVENTS = 7 * DAY_US, 50

CAUSES = {
    "unused_at_edge": "nodes ran nothing for weeks at the start or the end of the log",
    "fleet_never_used": "the fleet is larger than the log ever used, although jobs were waiting",
    "empty_with_jobs_waiting": "a machine or partition stood empty while jobs waited",
    "before_node_events": "the node events begin long after the jobs, as if they were purged",
}


@dataclass(frozen=True)
class DoubtfulIdle:
    """Spans in which these nodes' idle time is doubtful. `cause` is a key of CAUSES.

    On a pool, only `count` of its nodes are meant.
    """

    cause: str
    nodes: tuple[Node, ...]
    spans: tuple[Span, ...]
    count: float | None = None


def find(queries: Queries, fleet: Fleet) -> tuple[DoubtfulIdle, ...]:
    """Return the doubtful idle time of the whole log. No node and instant is in two results.

    The view `shares` must hold the whole log.
    """
    extent = queries.extent
    if queries.outage_extent.row_count or not extent.span_us:
        return ()
    waiting = _by_queue(queries, waits=True)
    all_waiting = spans.union(span for each in waiting.values() for span in each)
    log = extent.span_us
    in_demand = spans.length_us(all_waiting) >= _WAITING_SHARE * (log[1] - log[0]) > 0
    busy = _by_queue(queries, waits=False) if waiting else {}
    all_empty = _long_enough(
        spans.without(all_waiting, (s for each in busy.values() for s in each))
    )
    if fleet.pooled:
        return tuple(_in_pools(queries, fleet, all_empty, in_demand))
    nodes = [node for node in fleet.nodes if not node.kind.pool]
    empty = _empty_partitions(queries, waiting, busy)
    nodes_by_doubt: dict[tuple[str, tuple[Span, ...]], list[Node]] = defaultdict(list)
    for node in nodes:
        cause, unused = _unused(node, log, in_demand)
        nodes_by_doubt[cause, unused].append(node)
        stood_empty = spans.without([*all_empty, *empty.get(node.name, ())], unused)
        nodes_by_doubt["empty_with_jobs_waiting", tuple(stood_empty)].append(node)
    found = tuple(
        DoubtfulIdle(cause, tuple(members), times)
        for (cause, times), members in nodes_by_doubt.items()
        if times
    )
    if extent.named < extent.ran and _unnamed_jobs_may_explain(queries, found, log):
        return (DoubtfulIdle("empty_with_jobs_waiting", tuple(nodes), tuple(all_empty)),)
    return found


def _unnamed_jobs_may_explain(queries: Queries, found: Sequence[DoubtfulIdle], log: Span) -> bool:
    """Return whether the jobs that name no node could have filled much of the doubtful time."""
    if not found:
        return False
    doubted_us = sum(
        len(d.nodes) * spans.length_us(spans.intersection(d.spans, [log])) for d in found
    )
    cpus = float(np.median([node.kind.cpus for doubt in found for node in doubt.nodes]))
    unnamed_us = queries.given(node_cpus=cpus).row("unnamed_time")["node_us"]
    return bool(unnamed_us >= _EXPLAINED_SHARE * doubted_us)


def before_events(queries: Queries, window: Window) -> Span | None:
    """Return the span before the node events, if the site switches nodes off and purged them."""
    events = queries.outage_extent
    if events.switch_offs < _MANY_EVENTS or events.first_end_us is None:
        return None
    first_start_us = queries.extent.first_start_us or NEVER_US
    if events.first_end_us - first_start_us <= _LATE_EVENTS_US:
        return None
    return window.since_us, events.first_end_us


def kwh_by_cause(doubtful_idle: Iterable[DoubtfulIdle], window: Window) -> dict[str, float]:
    """Return the doubtful idle energy by cause, within the covered time and each node's dates."""
    found: dict[str, float] = defaultdict(float)
    for doubtful in doubtful_idle:
        edges = np.ravel(spans.intersection(doubtful.spans, window.covered))
        if not len(edges):
            continue
        elapsed_s = np.cumsum(np.diff(edges, prepend=edges[0]) * (np.arange(len(edges)) % 2))
        for node in doubtful.nodes:
            since, until = np.interp(_life(node), edges, elapsed_s / SECOND_US)
            count = node.kind.count if doubtful.count is None else doubtful.count
            found[doubtful.cause] += count * node.kind.idle_w * (until - since) / KWH_J
    return {cause: float(found[cause]) for cause in CAUSES if found[cause] > 0}


def _life(node: Node) -> Span:
    """Return the span in which a node was part of the cluster."""
    joined_us = -NEVER_US if node.joined_us is None else node.joined_us
    return joined_us, NEVER_US if node.left_us is None else node.left_us


def _by_queue(queries: Queries, waits: bool) -> dict[str | None, list[Span]]:
    """Return when each queue had a job waiting, or else when it had one running."""
    table = queries.given(waits=waits, wait_us=_WAIT_US).fetch("queue_spans")
    columns = (table[name].to_pylist() for name in ("queue", "start_us", "end_us"))
    found = defaultdict(list)
    for queue, start_us, end_us in zip(*columns, strict=True):
        found[queue].append((start_us, end_us))
    return found


def _long_enough(found: Iterable[Span]) -> list[Span]:
    return [(start, end) for start, end in found if end - start > EMPTY_US]


def _unused(node: Node, log: Span, in_demand: bool) -> tuple[str, tuple[Span, ...]]:
    """Return the cause and the spans for a node that ran nothing at either end of the log."""
    since_us, until_us = max(log[0], _life(node)[0]), min(log[1], _life(node)[1])
    if not node.used:
        if in_demand:
            return "fleet_never_used", (ALWAYS,)
        return "unused_at_edge", (ALWAYS,) if until_us - since_us >= UNUSED_US else ()
    edges = []
    if node.used[0] - since_us >= UNUSED_US:
        edges.append((-NEVER_US, node.used[0]))
    if until_us - node.used[1] >= UNUSED_US:
        edges.append((node.used[1], NEVER_US))
    return "unused_at_edge", tuple(edges)


def _empty_partitions(
    queries: Queries,
    waiting: Mapping[str | None, Sequence[Span]],
    busy: Mapping[str | None, Sequence[Span]],
) -> dict[str, list[Span]]:
    """Return, for each node, when all the nodes of one of its queues stood empty as jobs waited."""
    stalled = {
        q: found for q in waiting if (found := _long_enough(spans.without(waiting[q], busy[q])))
    }
    if len(busy) < 2 or not stalled:
        return {}
    members: dict[str | None, set[str]] = defaultdict(set)
    for row in queries.rows("queue_nodes"):
        members[row["queue"]].add(row["node"])
    empty: dict[str, list[Span]] = defaultdict(list)
    for queue, found in stalled.items():
        sharing = (other for other in busy if not members[other].isdisjoint(members[queue]))
        stood_empty = _long_enough(
            spans.without(found, (span for other in sharing for span in busy[other]))
        )
        for name in members[queue]:
            empty[name] += stood_empty
    return empty


def _in_pools(
    queries: Queries, fleet: Fleet, empty: Sequence[Span], in_demand: bool
) -> Iterator[DoubtfulIdle]:
    """Yield the doubts of a log with no node names, where only the number of nodes is known."""
    peaks = {}
    if in_demand and fleet.listed:
        peaks = {row["node_id"]: row["held"] for row in queries.rows("pool_peaks")}
    for number, pool in enumerate(fleet.nodes):
        used = pool.kind.count
        if peaks:
            used = min(used, float(np.ceil(peaks.get(number, 0) - 1e-6)))
        if used < pool.kind.count:
            yield DoubtfulIdle("fleet_never_used", (pool,), (ALWAYS,), pool.kind.count - used)
        yield DoubtfulIdle("empty_with_jobs_waiting", (pool,), tuple(empty), used)
