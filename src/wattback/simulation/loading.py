"""Turns a History into a Workload."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wattback.core import progress
from wattback.core.arrays import Flags, Floats, Ints, Records
from wattback.core.errors import InputError
from wattback.core.spells import Spells
from wattback.core.units import SECOND_US
from wattback.energy.kinds import Kind
from wattback.history.history import History
from wattback.history.schema import OUTAGE_KINDS, OUTCOMES
from wattback.history.spans import NEVER_US
from wattback.ledger.doubts import DoubtfulIdle
from wattback.ledger.engine import DuckDB
from wattback.ledger.extent import Extent
from wattback.ledger.fleet import Fleet, Node
from wattback.ledger.lines import LINES
from wattback.ledger.pricing import find_doubtful_idle, survey, window_of, with_shares
from wattback.ledger.settings import Settings
from wattback.ledger.window import Window
from wattback.policy.view import Site, run_times_by_mode
from wattback.simulation import end_causes, mapped, shapes
from wattback.simulation.kernel import records as k
from wattback.simulation.rows import Rows, outline
from wattback.simulation.shapes import numbers
from wattback.simulation.site_rules.submitters import Submitters, submitters_of
from wattback.simulation.sorting import lexsort
from wattback.simulation.workload import Outages, Workload

_OUTCOME_OF_LINE = np.array([OUTCOMES.index(n) if n in OUTCOMES else -1 for n in LINES])
_CLUSTERS = "SELECT DISTINCT cluster FROM attempts WHERE cluster NOTNULL"
_OUTAGES = "SELECT node, start_us, end_us, kind FROM site_outages"


class _Surveyed(NamedTuple):
    """What the ledger says of a History. Times are in microseconds after `origin_us`."""

    window: Window
    extent: Extent
    fleet: Fleet
    members: tuple[Node, ...]
    origin_us: int
    outages: Outages
    suspects: tuple[DoubtfulIdle, ...]
    bad_nodes: Flags | None
    clusters: frozenset[str]
    rows: Rows


def load(history: History, settings: Settings, fleet: Fleet | None = None) -> Workload:
    """Return the History's attempts, nodes and outages as arrays. `run.prepare` completes them."""
    if history.has_modes:
        raise InputError(
            "This History is a replay in a power mode. Replay the log that it came from."
        )
    with (
        TemporaryDirectory(prefix="wattback-") as scratch,
        closing(DuckDB(history, Path(scratch))) as engine,
    ):
        log = _surveyed(engine, history, settings, fleet)
    mapped.release_all()
    rows, members, outages = log.rows, log.members, log.outages
    tasks = _as_logged(rows, log.origin_us)
    last_submit_us = int(mapped.column(tasks, "submit").max()) + log.origin_us
    submitters, queue_names = _with_owners(tasks, rows)
    sizes = pa.table({name: rows[name] for name in shapes.COLUMNS})
    mapped.release_all()
    shape = shapes.lay_out(tasks, sizes, members, by_gpus=bool(log.extent.with_gpus))
    del sizes
    mapped.release_all()
    chain, saved = numbers(rows["chain"], -1), numbers(rows["saved_s"], 0) > 0
    failed = outages.spells[outages.kind == OUTAGE_KINDS.index("failure")]
    inferred_failures, node_caused_crashes = end_causes.assign(
        tasks, shape.logged, chain, saved, failed, log.bad_nodes
    )
    mapped.release_all()
    job = np.unique(rows["job"].to_numpy(), return_inverse=True)[1]
    queues = _number(tasks, job, rows["tie"].to_numpy(), queue_names)
    retried = (tasks["retry"] >= 0) & (tasks["end_cause"] != k.BY_ITSELF)
    metered_w = numbers(rows["metered_w"], 0)
    watts = np.where(metered_w > 0, np.minimum(metered_w, 2 * shape.watts), shape.watts)
    site = _site(tuple(n.name for n in members), [n.kind for n in members], shape.nodes["kind"])
    return Workload(
        history=history,
        settings=settings,
        window=log.window,
        extent=log.extent,
        last_submit_us=last_submit_us,
        fleet=log.fleet,
        members=members,
        site=replace(site, queues=queues),
        origin_us=log.origin_us,
        attempts=mapped.moved(rows.attempts),
        jobs=mapped.moved(job[end_causes.last_retry(tasks)]),
        restarts=mapped.moved(end_causes.restarts(tasks)),
        unclaimed=retried & (tasks["final"] == np.arange(len(tasks))),
        saved_work=saved,
        tasks=tasks,
        logged=mapped.moved(shape.logged),
        parts=mapped.moved(shape.parts),
        nodes=shape.nodes,
        families=shape.families,
        eligible=shape.eligible,
        watts=mapped.moved(watts),
        useful=numbers(rows["line"], -1) == LINES.index("completed"),
        metered_part=(metered_w > 0) & (tasks["size"] < 0.999 * tasks["width"]),
        unfit=shape.unfit,
        queues=queues,
        outages=outages,
        inferred_failures=inferred_failures,
        node_caused_crashes=node_caused_crashes,
        suspects=log.suspects,
        submitters=submitters,
        clusters=log.clusters,
    )


def _surveyed(
    engine: DuckDB, history: History, settings: Settings, fleet: Fleet | None
) -> _Surveyed:
    """Return all that is needed of the engine, so that its memory can be freed."""
    queries, fleet = survey(engine, settings, fleet)
    extent = queries.extent
    if not extent.timed:
        raise InputError(
            "No job in these logs has a start time, so there is nothing to replay. Missing "
            "columns: Start and End, and Submit for the waits."
        )
    window = window_of(queries, history.origin, settings)
    suspects = find_doubtful_idle(queries, fleet, history.origin)
    progress.tell("Laying out the jobs")
    members = _members(fleet)
    failures = bool(queries.outage_extent.failures and extent.named)
    queries = with_shares(queries, fleet, Window(-NEVER_US, NEVER_US), failures)
    names = pa.array([node.name for node in members], pa.string())
    outages = _outages(engine.fetch(_OUTAGES), members, names)
    first_submit_us, has_crashes = outline(engine)
    # Failures from before the first job are known to a policy, and so the clock starts with them.
    first_failure = outages.spells.start[outages.kind == OUTAGE_KINDS.index("failure")]
    origin_us = int(min(first_submit_us, window.since_us, *first_failure))
    spells = outages.spells
    spells = Spells(spells.node, (spells.start - origin_us).clip(0), spells.end - origin_us)
    outages = Outages(spells[spells.end >= 0], outages.kind[spells.end >= 0])
    bad = None
    if extent.named and has_crashes:
        failed = outages.spells[outages.kind == OUTAGE_KINDS.index("failure")]
        bad = end_causes.bad_nodes(queries, members, failed, origin_us)
    clusters = frozenset(engine.fetch(_CLUSTERS)["cluster"].to_pylist())
    rows = Rows(engine, names)
    return _Surveyed(
        window, extent, fleet, members, origin_us, outages, suspects, bad, clusters, rows
    )


def _fill(tasks: Records, name: str, values: Floats | Ints | Flags) -> None:
    for block in mapped.blocks(len(tasks)):
        tasks[name][block] = values[block]


def _as_logged(rows: Rows, origin_us: int) -> Records:
    """Return the tasks, with the fields that the log gives as they are."""
    tasks = mapped.zeros(len(rows), k.ATTEMPT)

    for name in ("submit", "start", "end"):
        _fill(tasks, name, rows[f"{name}_us"].to_numpy() - origin_us)
    limit = np.minimum(numbers(rows["limit_s"], np.inf) * SECOND_US, k.NEVER).astype(np.int64)
    _fill(tasks, "limit", np.where(limit > 0, limit, k.NEVER))
    _fill(tasks, "hold", numbers(rows["hold_us"], 0))
    _fill(tasks, "outcome", _OUTCOME_OF_LINE[numbers(rows["cause"], 0).astype(int)])
    for name in ("priority", "never_started", "continued"):
        _fill(tasks, name, numbers(rows[name], 0))
    mapped.release_all()
    return tasks


def _with_owners(tasks: Records, rows: Rows) -> tuple[Submitters, pa.Array]:
    """Fill in the tasks' users, names and queues, and return the submitters and the queues."""
    coded = {n: rows[n].dictionary_encode() for n in ("user", "name", "queue", "account")}
    for name in ("user", "name", "queue"):
        _fill(tasks, name, coded[name].indices.fill_null(-1).to_numpy())
    return submitters_of(coded), coded["queue"].dictionary


def _number(tasks: Records, job: Ints, tie: Ints, queues: pa.Array) -> tuple[str, ...]:
    """Number the tasks, users, names and queues by submission, and return the queues in that order.

    So no number that a policy sees tells it of the future. Each `job` is counted at its first task.
    """
    order = lexsort((tasks["same_id"], tie, mapped.column(tasks, "submit")))
    number = np.empty(len(tasks), np.int32)
    number[order] = np.arange(len(tasks))
    tasks["number"] = number

    def first_number(codes: Ints) -> Ints:
        first = np.full(codes.max() + 2, len(tasks), np.int32)  # the last is for -1
        np.minimum.at(first, codes, number)
        return first[:-1]

    tasks["repeat"] |= number > first_number(job)[job]
    for name in ("user", "name", "queue"):
        codes = tasks[name].astype(np.int64)
        old = np.argsort(first_number(codes))
        tasks[name] = np.append(np.argsort(old), -1)[codes]
    return tuple(queues.take(old).to_pylist())


def _members(fleet: Fleet) -> tuple[Node, ...]:
    """Return the nodes to replay on. Where nothing names them, they are numbered."""
    if not fleet.pooled:
        return tuple(node for node in fleet.nodes if not node.kind.pool)
    if fleet.listed:
        return fleet.listed
    members: list[Node] = []
    for pool in fleet.nodes:
        kind, prefix = replace(pool.kind, pool=False, count=1), "gpu" if pool.kind.gpus else "node"
        count = max(1, round(pool.kind.count))
        members += (Node(f"{prefix}{n + 1}", kind, pool.described_by) for n in range(count))
    return tuple(members)


def _site(names: tuple[str, ...], kinds: list[Kind], kind: Ints) -> Site:
    figures = ("cpus", "idle_w", "full_w", "off_w", "boot_w", "boot_s", "stop_s")
    columns = (np.array([getattr(each, name) for each in kinds], float) for name in figures)
    modes = run_times_by_mode([each.modes for each in kinds])
    return Site(names, kind.astype(np.int64), *columns, modes=modes)


def _outages(rows: pa.Table, members: tuple[Node, ...], names: pa.Array) -> Outages:
    node = numbers(pc.index_in(rows["node"], names), -1).astype(np.int64)
    spells = Spells(node, numbers(rows["start_us"], 0), numbers(rows["end_us"], np.inf))[node >= 0]
    kind = numbers(pc.index_in(rows["kind"], pa.array(OUTAGE_KINDS)), 0)[node >= 0]
    away: list[tuple[float, ...]]
    away = [(n, -np.inf, m.joined_us) for n, m in enumerate(members) if m.joined_us is not None]
    away += [(n, m.left_us, np.inf) for n, m in enumerate(members) if m.left_us is not None]
    absent = np.array(away, float).reshape(-1, 3).T
    spells += Spells(absent[0].astype(np.int64), absent[1], absent[2])
    return Outages(spells, np.append(kind, [len(OUTAGE_KINDS)] * len(away)).astype(np.int64))
