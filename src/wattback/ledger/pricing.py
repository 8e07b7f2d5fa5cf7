"""Runs the ledger's SQL, leaving the priced tables in the engine."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from wattback.core import progress
from wattback.core.errors import InputError
from wattback.history import exports
from wattback.history.history import Origin
from wattback.history.spans import ALWAYS, NEVER_US
from wattback.ledger import coverage, doubts, money
from wattback.ledger import window as windows
from wattback.ledger.engine import Engine
from wattback.ledger.extent import Extent, OutageExtent
from wattback.ledger.fleet import FROM_JOBS, Fleet, find_fleet, with_fleet
from wattback.ledger.lines import CODE
from wattback.ledger.modes import with_modes
from wattback.ledger.queries import Queries
from wattback.ledger.settings import Settings
from wattback.ledger.waiting import IdleWhileWaiting
from wattback.ledger.window import Window

# The first two are our judgement.
LOOP_FAILURES = 3  # in a row, which make a crash loop
MIN_READINGS = 30  # from which the missing ones may be estimated
WRAP_J = 1e15  # far above any job, and far below a wrapped 64-bit counter
_MAX_CELLS = 200_000  # nodes times time buckets
# The sums that the query `jobs` defines, beside energy on each clock.
_AMOUNTS = [
    *("attempts", "measured_j", "estimated_j", "cpu_s", "gpu_s"),
    *("server_model_j", "idle_model_j", "assumed_load_j", "gpu_model_j", "assumed_gpu_j"),
    *("unseen_gpu_s", "unseen_gpu_j", "gpu_job_j", "gpu_job_cpu_s"),
    *("measured_cpu_s", "unused_cpu_s", "unused_cpu_j"),
    *("measured_gpu_s", "unused_gpu_s", "unused_gpu_j"),
]


@dataclass(frozen=True)
class Priced:
    """A History whose priced tables are in the engine, and what it was priced with.

    `queries` can read `cells` and `node_lines`. If it was priced `in_full`, they can read `jobs`
    and `owner_sums` too.
    """

    queries: Queries
    settings: Settings
    origin: Origin
    extent: Extent
    outage_extent: OutageExtent
    window: Window
    fleet: Fleet
    buckets: pa.Table
    doubtful_idle: tuple[doubts.DoubtfulIdle, ...]
    waiting_share: float | None = None  # of idle energy, if priced in full and the log has waits
    meter_confirms: bool = False  # whether a meter shows that the idle nodes were up

    @property
    def shows_nodes_up(self) -> bool:
        """Whether node events, a recording or a meter tell an idle node from one that was off."""
        has_events = self.outage_extent.row_count or exports.recorded_period(self.origin.blind)
        return bool(has_events) or self.meter_confirms


def survey(engine: Engine, settings: Settings, fleet: Fleet | None = None) -> tuple[Queries, Fleet]:
    """Return queries that know what the History holds, and its fleet, unless that is given."""
    progress.tell("Finding the nodes")
    config = settings.config
    states = {re.sub("[ -]+", "_", word.strip().upper()): to for word, to in config.states.items()}
    queries = Queries(engine, config=config, states=states, never_us=NEVER_US, gpus_untracked=False)
    queries.view("site_outages")
    queries.view("site_attempts")
    extent = Extent(**queries.row("extent"))
    outage_extent = OutageExtent(**queries.row("outage_extent"))
    queries = queries.given(extent=extent, outage_extent=outage_extent)
    return queries, fleet or _size_pools(queries, find_fleet(queries, settings, extent))


def price(
    engine: Engine,
    origin: Origin,
    settings: Settings,
    in_full: bool = True,
    fleet: Fleet | None = None,
) -> Priced:
    """Price the History that `engine` holds, and return the means to read the result.

    On a node at one instant, attempt j holds the share a_j and puts on the load u_j. With their
    sums A and U, the idle power P0 = curve(0) and P = curve(min(1, U)), it is charged [W]

        P0 * a_j / max(1, A) + (P - P0) * u_j / U

    The rest, P0 * (1 - min(1, A)), is `idle` on a node with no attempt and `stranded` on a node
    with some. GPUs are charged likewise on their own curve, and a believable meter reading replaces
    the model. An attempt's load is taken to be even over its run. `sql/sweep.sql` has the rule.
    A power mode adds the difference between its curves and the usual ones, at the attempt's load.
    A `fleet` takes the place of the History's own.
    """
    queries, fleet = survey(engine, settings, fleet)
    return price_surveyed(queries, as_priced(queries, fleet), origin, settings, in_full=in_full)


def as_priced(queries: Queries, fleet: Fleet) -> Fleet:
    """Return the fleet with its pools on the listed nodes, if those come, go or are off."""
    switches_nodes_off = queries.outage_extent.switch_offs
    if fleet.pooled and fleet.listed and (switches_nodes_off or fleet.dated):
        return fleet.unpooled(fleet.listed)
    return fleet


def window_of(queries: Queries, origin: Origin, settings: Settings) -> Window:
    """Return the period to price, with the gaps that the log leaves in it."""
    extent, outages = queries.extent, queries.outage_extent
    asked = (settings.since_us, settings.until_us)
    return windows.find_window(extent, outages, coverage.find_gaps(queries, origin), asked)


def price_surveyed(
    queries: Queries,
    fleet: Fleet,
    origin: Origin,
    settings: Settings,
    window: Window | None = None,
    in_full: bool = True,
) -> Priced:
    """Price a History as `price` does, for a caller who already has its survey.

    Unless `in_full`, energy is summed only by node and line, which is quicker.
    """
    extent, outages = queries.extent, queries.outage_extent
    if not extent.row_count and not outages.row_count:
        raise InputError(no_jobs_message(origin))
    window = window or window_of(queries, origin, settings)
    doubtful_idle = find_doubtful_idle(queries, fleet, origin) if in_full else ()
    settings = money.for_window(settings, window)
    queries = _ready_to_sweep(queries, fleet, origin, settings, window)

    by_cell = settings.by_cell or queries.context["pools_borrow_nodes"]
    if in_full or by_cell:
        max_buckets = min(240, max(24, _MAX_CELLS // max(1, len(fleet.nodes))))
        buckets = windows.buckets(window, settings.tz, max_buckets, settings.edges_us)
    else:
        buckets = windows.fewest_buckets(window, settings.edges_us)
    changes = extent.placements + outages.row_count + len(fleet.nodes) * len(buckets) // 2
    parts = min(queries.engine.parts(changes), max(1, len(fleet.nodes)))
    by_quarter = in_full or bool(settings.config.tariff.demand_charge)
    queries = queries.given(parts=parts, by_cell=by_cell, in_full=in_full, by_quarter=by_quarter)
    idle = IdleWhileWaiting(queries) if in_full and extent.with_waits else None
    queries = _sweep(queries, buckets, in_full, idle=idle)
    if settings.pue_varies:
        whole = [(window.since_us, window.until_us)]
        settings = replace(settings, mean_pue=money.mean_pue(sums(queries), settings, whole))
    if in_full:
        sum_up(queries)
    return Priced(
        queries=queries,
        settings=settings,
        origin=origin,
        extent=extent,
        outage_extent=outages,
        window=window,
        fleet=fleet,
        buckets=buckets,
        doubtful_idle=doubtful_idle,
        waiting_share=idle.share if idle else None,
    )


def price_attempts(
    queries: Queries, fleet: Fleet, origin: Origin, settings: Settings, window: Window
) -> Queries:
    """Price the rows of `site_attempts` for `sum_up`, and none of the nodes' unused energy."""
    queries = _ready_to_sweep(queries, fleet, origin, settings, window)
    parts = min(queries.engine.parts(queries.extent.placements), max(1, len(fleet.nodes)))
    queries = queries.given(parts=parts, by_cell=False, in_full=False, by_quarter=False)
    queries.engine.drop("charges")
    return _sweep(queries, windows.fewest_buckets(window), in_full=False, attempts_only=True)


def _ready_to_sweep(
    queries: Queries, fleet: Fleet, origin: Origin, settings: Settings, window: Window
) -> Queries:
    failures = bool(queries.outage_extent.failures and queries.extent.named)
    queries = queries.given(gpus_untracked=gpus_untracked(origin, queries.extent))
    queries = _with_sweep_terms(with_shares(queries, fleet, window, failures), fleet)
    return money.with_clocks(queries, settings, window)


def sums(queries: Queries, covered: bool = False) -> dict[str, float]:
    """Return a swept ledger's sum on each clock, or with `covered` that without `uncovered`."""
    left_out = {CODE["stranded_measured"], CODE["uncovered"] if covered else None}
    rows = [row for row in queries.rows("kind_lines") if row["line"] not in left_out]
    return {
        clock: float(sum(row[clock] or 0 for row in rows)) for clock in queries.context["clocks"]
    }


def find_doubtful_idle(
    queries: Queries, fleet: Fleet, origin: Origin
) -> tuple[doubts.DoubtfulIdle, ...]:
    """Return the idle time that is doubtful, to judge by the whole log."""
    if exports.recorded_period(origin.blind):  # a recording has the nodes' states
        return ()
    if fleet.pooled:
        queries = with_shares(queries, fleet, Window(*ALWAYS), failures=False)
    elif pools := [node for node in fleet.nodes if node.kind.borrowed_nodes]:
        # The listed nodes stand in for these pools, and so the jobs name none of them.
        counted = (
            replace(p, kind=replace(p.kind, count=p.kind.borrowed_nodes, borrowed_nodes=0))
            for p in pools
        )
        pooled = replace(fleet, nodes=tuple(counted))
        return () if fleet.dated else find_doubtful_idle(queries, pooled, origin)
    return doubts.find(queries, fleet)


def gpus_untracked(origin: Origin, extent: Extent) -> bool:
    """Return whether the log's zero GPUs mean only that the site does not account for them.

    Slurm lists a job's GPUs only if `gres/gpu` is in AccountingStorageTRES, which it is not by
    default. So a Slurm log in which no job has any says nothing of them.
    """
    return origin.traits.may_omit_gpus and not extent.gpu_jobs and not extent.with_gpu_slices


def no_jobs_message(origin: Origin) -> str:
    """Return why these files gave no jobs, and what to try."""
    names = ", ".join(file.name for file in origin.files[:3])
    if not any(file.rows for file in origin.files):
        return f"{names}: no rows below the header. Was the period empty?"
    if any(file.format == "sacct" and not file.rows for file in origin.files):
        return (
            "sacct lists no jobs in this period. Choose a longer one with --since, and check "
            "that you may see other users' jobs."
        )
    return (
        f"{names}: no jobs to audit. Missing columns: an audit needs a job log with "
        "Start, End, State and AllocCPUS or NodeList, such as sacct's, or Google's task events."
    )


def with_shares(queries: Queries, fleet: Fleet, window: Window, failures: bool) -> Queries:
    """Return queries that can read the views `classified`, `pieces` and `shares`.

    With `failures`, an attempt that ended badly during a failure of its node is a `node_failure`.
    """
    queries = with_fleet(queries, fleet).given(window=window, failures=failures)
    extent = queries.extent
    needs_node_totals = (
        extent.exclusive
        or extent.with_gpu_slices
        or (extent.multi_node and queries.context["mixed_sizes"])
    )
    if needs_node_totals:
        queries.store("node_totals")
        needs_node_totals = queries.row("has_node_totals")["found"]
    queries = queries.given(needs_node_totals=bool(needs_node_totals))
    if failures:
        queries.store("killed_by_node")
    for view in ("classified", "pieces", "shares"):
        queries.view(view)
    return queries


def _size_pools(queries: Queries, fleet: Fleet) -> Fleet:
    """Return the fleet with its pools as large as their peak use, if nothing else sizes them."""
    guessed = all(node.kind.pool and node.described_by == FROM_JOBS for node in fleet.nodes)
    if not guessed or not queries.extent.timed:
        return fleet
    peaks = with_shares(queries, fleet, Window(*ALWAYS), failures=False).rows("pool_peaks")
    return fleet.with_counts({row["node_id"]: math.ceil(row["held"] - 1e-6) for row in peaks})


def _with_sweep_terms(queries: Queries, fleet: Fleet) -> Queries:
    """Return queries that know which integrals the sweep must keep, and the weight of each."""
    queries, extent = with_modes(queries, fleet), queries.extent
    # A pool that borrows its nodes has no idle energy of its own for a job to keep on.
    keeps_nodes_on = bool(
        extent.with_node_count and fleet.pooled and any(k.count for k in fleet.kinds)
    )
    if keeps_nodes_on:
        queries.store("nodes_kept_on")
    terms = {"base": "a", "load": "u"}
    if queries.context["has_gpus"]:
        terms["gpu"] = "gpu_w"
    if queries.context["in_modes"]:
        terms["mode"] = "mode_w"
    if extent.metered:
        terms |= {"spare": "a", "node": "is_main", "shared": "is_main"}
    return queries.given(
        terms=terms,
        keeps_nodes_on=keeps_nodes_on,
        metered=bool(extent.metered),
        untimed=extent.timed < extent.ran,
        amounts=_AMOUNTS,
        wrap_j=WRAP_J,
        min_readings=MIN_READINGS,
        loop_failures=LOOP_FAILURES,
    )


def _ticks(buckets: pa.Table) -> pa.Table:
    """Return the buckets' edges as steps whose running sum is the bucket's number.

    The first sorts before all else. The last sorts after all else, and brings the sum back to zero.
    """
    times = np.append(buckets["start_us"], buckets["end_us"][-1:]).astype(np.int64)
    position, step = times.copy(), np.ones(len(times), np.int32)
    if len(times):
        position[0] -= 1
        position[-1] += 1
        step[-1] = -len(buckets)
    return pa.table({"t": times, "position": position, "step": step})


def _sweep(
    queries: Queries,
    buckets: pa.Table,
    in_full: bool,
    attempts_only: bool = False,
    idle: IdleWhileWaiting | None = None,
) -> Queries:
    """Sweep a group of nodes at a time, leaving `cells` and `node_lines` in the engine.

    With meters it takes two passes: a reading is shared out by the model of all its attempt's
    nodes, and then scales that attempt on each.
    """
    engine, parts, metered = queries.engine, queries.context["parts"], queries.context["metered"]
    engine.load("buckets", buckets)
    engine.load("ticks", _ticks(buckets))
    for name in ("absences", "work"):
        engine.split(name, queries.text(name), parts)
    if queries.context["untimed"]:
        queries.view("untimed")

    def sweep(results: list[str], ticks: str = "ticks", held: bool = False) -> None:
        for part in range(parts):
            progress.tell(f"Pricing nodes: group {part + 1} of {parts}")
            if not held:
                for name in ("state_changes", "sweep"):
                    engine.hold(name, queries.given(part=part, ticks=ticks).text(name))
            for name in results:
                queries.append(name)
            if idle and "swept_cells" in results:
                idle.add(queries)

    by_time = ["swept_cells"]
    if queries.context["by_quarter"]:
        by_time.append("power_steps")
    if attempts_only:
        sweep(["charges"])
    elif not metered:
        sweep(["charges", *by_time] if in_full else by_time)
    elif parts == 1:
        sweep(["charges"])
    else:
        engine.load("few_ticks", _ticks(windows.fewest_buckets(queries.context["window"])))
        sweep(["charges"], "few_ticks")
    if in_full or metered or attempts_only:
        if queries.context["untimed"]:
            engine.append("charges", queries.text("untimed_charges"))
        queries.view("modelled")
    if metered:
        queries.store("meter_checks")
        estimating = estimates_readings(queries)
        if estimating:
            queries.store("past_factors")
        queries.given(estimating=estimating).store("readings")
        if not attempts_only:
            sweep(by_time, held=parts == 1)
    if in_full:
        queries.store("node_attempts")
    for name in ("sweep", "state_changes", "work", "absences"):
        engine.drop(name)
    if not attempts_only:
        queries.view("cells")
        queries.store("node_lines")
    return queries


def estimates_readings(queries: Queries) -> bool:
    """Return whether `meter_checks` lacks some readings, and has enough to estimate them from."""
    counts = queries.row("meter_counts")
    return bool(counts["kept"] >= MIN_READINGS and counts["missing"] + counts["impossible"] > 0)


def sum_up(queries: Queries) -> None:
    """Sum the priced attempts, a range at a time, into `jobs` and `owner_sums`."""
    queries.store("looping")
    count = queries.extent.last_attempt + 1
    size = -(-count // queries.engine.parts(count))
    for first in range(0, count, size):
        progress.tell(f"Summing up: {first / count:.0%}")
        queries.given(first=first, last=first + size - 1).view("priced")
        queries.append("jobs")
    queries.given(first=0, last=count).view("priced")
    queries.store("owner_sums")
