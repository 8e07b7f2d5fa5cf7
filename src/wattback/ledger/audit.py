"""Prices a History and gathers the result."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from wattback import __version__
from wattback.core import progress
from wattback.core.ranges import Range
from wattback.core.units import HOUR_S, KWH_J, from_us
from wattback.energy.meters import Meters
from wattback.history import spans
from wattback.history.history import Origin
from wattback.ledger import (
    caveats,
    demand,
    doubts,
    emissions,
    failures,
    fixed_load,
    money,
    peak,
    reconcile,
    replacement,
    tables,
    uncertainty,
)
from wattback.ledger.engine import Engine
from wattback.ledger.lines import CODE, GROUP_OF, GROUPS, LINES, NODE_LINES
from wattback.ledger.pricing import Priced, price, sums
from wattback.ledger.queries import Queries
from wattback.ledger.result import (
    Audit,
    Coverage,
    Doubt,
    FixedLoad,
    Idle,
    Input,
    Line,
    Metrics,
    Readings,
    Totals,
    Uncovered,
    Unused,
    Work,
)
from wattback.ledger.settings import Settings

Row = Mapping[str, Any]
# Meters must see this share of the ledger to confirm its idle energy. It is our judgement.
_METERED_SHARE = 0.9
# The four causes of terminated tasks in Pruthvin R., "Failure-related energy waste in wide-range
# cloud environment", and the lines that make up each.
_TERMINATIONS = {
    "task_failure": ("failed", "out_of_memory"),
    "server_failure": ("node_failure",),
    "eviction": ("preempted",),
    "kill": ("cancelled", "timed_out"),
}


def audit_history(
    engine: Engine,
    origin: Origin,
    settings: Settings,
    per_attempt: bool = False,
    meters: Meters | None = None,
) -> Audit:
    """Return the audit of the History that `engine` holds.

    `per_attempt` adds the table `attempts`. With `meters`, the ledger is compared with them, and
    idle energy that they confirm is no longer doubtful.
    """
    if meters:
        settings = reconcile.with_edges(engine, settings, meters)
    priced = price(engine, origin, settings)
    audit = build_audit(priced, per_attempt)
    if not meters:
        return audit
    compared = reconcile.reconciled(audit, priced, meters)
    if not _meter_shows_nodes_up(compared, priced):
        return compared
    confirmed = build_audit(replace(priced, doubtful_idle=(), meter_confirms=True), per_attempt)
    return reconcile.reconciled(confirmed, priced, meters)


def _meter_shows_nodes_up(audit: Audit, priced: Priced) -> bool:
    """Return whether meters saw nearly all of the ledger, and its doubtful idle energy too."""
    if not audit.meter or audit.coverage.unused_verified:
        return False
    at_nodes, fixed_kwh = 1.0, 0.0
    if audit.meter.level == "facility":
        config = priced.settings.config
        if config.fixed_watts_guessed:  # it may have been fitted to leave nothing unexplained
            return False
        at_nodes, fixed_kwh = 1 / priced.settings.pue, config.fixed_watts * audit.meter.hours / 1e3
    doubtful_kwh = (audit.idle and audit.idle.doubtful_kwh) or audit.lines["idle"].kwh
    return (
        audit.meter.ledger_kwh * at_nodes - fixed_kwh >= _METERED_SHARE * audit.covered_kwh
        and abs(audit.meter.unexplained_kwh) * at_nodes <= doubtful_kwh / 2
    )


def totals(priced: Priced) -> Totals:
    """Return only the total energy, cost and carbon. The History need not be priced in full."""
    amounts = sums(priced.queries)
    lines = Totals(amounts["j"] / KWH_J, **money.of(amounts, priced.settings))
    lines = demand.added(lines, demand.of(priced))
    return fixed_load.added(lines, fixed_load.in_window(priced.settings, priced.window)[0])


def build_audit(priced: Priced, per_attempt: bool = False) -> Audit:
    """Return the audit of a History that was priced in full."""
    settings, origin = priced.settings, priced.origin
    progress.tell("Analysing failures")
    job_rows = priced.queries.given(keys="line, began_earlier").rows("sums_by_keys")
    node_rows = priced.queries.rows("kind_lines")
    lines = _lines(priced, job_rows, node_rows)
    group = {name: sum(lines[line].kwh for line in members) for name, members in GROUPS.items()}
    total_kwh = sum(group.values())
    covered_kwh = total_kwh - lines["uncovered"].kwh
    waste = Range(group["lost"], group["lost"] + group["perhaps_lost"])
    spent_kwh = group["useful"] + lines["checkpoint"].kwh
    outages, failure_tables = failures.analyse(priced)
    readings = _readings(priced, job_rows)
    idle = _idle(priced, lines["idle"].kwh)
    covered = [line for name, line in lines.items() if name != "uncovered"]
    quarters = peak.quarter_hours(priced)
    peaks = demand.charge(quarters, settings, priced.window)
    whole = demand.added(_totals(list(lines.values())), peaks)
    within = demand.added(_totals(covered), peaks, covered=True)
    fixed, fixed_within = fixed_load.in_window(settings, priced.window)
    billed, billed_within = fixed_load.added(whole, fixed), fixed_load.added(within, fixed_within)
    covered_pue, it_kwh = _covered_pue(priced), covered_kwh + fixed_within.total_kwh
    by_name = tables.breakdowns(priced, per_attempt) | failure_tables | {"quarter_hours": quarters}
    return Audit(
        total_kwh=total_kwh,
        covered_kwh=covered_kwh,
        measured_kwh=sum(line.measured_kwh for line in lines.values()),
        facility_kwh=(total_kwh + fixed.total_kwh) * settings.pue,
        cost=billed.cost,
        co2_kg=billed.co2_kg,
        covered_cost=billed_within.cost,
        covered_co2_kg=billed_within.co2_kg,
        lines=MappingProxyType(lines),
        waste_kwh=waste,
        waste_share=Range(waste.low / covered_kwh, waste.high / covered_kwh)
        if covered_kwh
        else None,
        usage_efficiency=_usage_efficiency(group["useful"], spent_kwh, waste),
        uncertainty=uncertainty.estimate(priced, node_rows, whole, within, (fixed, fixed_within)),
        coverage=_coverage(priced, lines),
        idle=idle,
        unused_cpus=_unused(job_rows, "cpu"),
        unused_gpus=_unused(job_rows, "gpu"),
        terminated_shares=MappingProxyType(_terminated_shares(job_rows)),
        metrics=_metrics(settings, lines, it_kwh, covered_pue),
        outages=outages,
        readings=readings,
        input=input_summary(priced.queries, priced.origin),
        assumptions=caveats.assumptions(priced, readings),
        warnings=(
            *money.warnings(settings, priced.window, _sums_by_clock(priced, job_rows, node_rows)),
            *caveats.warnings(priced, lines, idle, readings, _sum(node_rows, "overfull_s")),
        ),
        generated=origin.generated,
        version=__version__,
        tables=MappingProxyType(by_name),
        name=settings.config.name,
        currency=settings.config.currency,
        fixed=_fixed(settings, fixed, fixed_within),
        demand=peaks,
        emissions=emissions.emissions(priced, it_kwh * covered_pue, billed_within.co2_kg),
        work=_work(job_rows),
        replacements=replacement.replacements(priced, node_rows),
        **vars(peak.peak_of(priced, quarters)),
    )


def _covered_pue(priced: Priced) -> float:
    if not priced.settings.pue_varies:
        return priced.settings.pue
    return money.mean_pue(
        sums(priced.queries, covered=True), priced.settings, priced.window.covered
    )


def _work(job_rows: Sequence[Row]) -> Work:
    def without_gpus(name: str) -> float:
        whole = _sum(job_rows, name)
        rest = whole - _sum(job_rows, f"gpu_job_{name}")
        return rest if rest > 1e-9 * whole else 0.0  # rounding may leave a trace

    return Work(
        cpu_hours=without_gpus("cpu_s") / HOUR_S,
        cpu_kwh=without_gpus("j") / KWH_J,
        gpu_hours=_sum(job_rows, "gpu_s") / HOUR_S,
        gpu_kwh=_sum(job_rows, "gpu_job_j") / KWH_J,
    )


def _fixed(settings: Settings, whole: Totals, covered: Totals) -> FixedLoad | None:
    if not whole.total_kwh:
        return None
    return FixedLoad(
        watts=settings.config.fixed_watts,
        kwh=whole.total_kwh,
        cost=whole.cost,
        co2_kg=whole.co2_kg,
        covered_kwh=covered.total_kwh,
        covered_cost=covered.cost,
        covered_co2_kg=covered.co2_kg,
    )


def _totals(lines: Sequence[Line]) -> Totals:
    return Totals(
        total_kwh=sum(line.kwh for line in lines),
        cost=sum_of_known([line.cost for line in lines]),
        co2_kg=sum_of_known([line.co2_kg for line in lines]),
    )


def _sum(rows: Sequence[Row], name: str) -> float:
    return float(sum(row.get(name) or 0 for row in rows))


def sum_of_known(values: Sequence[float | None]) -> float | None:
    """Return the sum of the values that are not None, or None if all are."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _sums_by_clock(
    priced: Priced, job_rows: Sequence[Row], node_rows: Sequence[Row]
) -> dict[str, float]:
    """Return the whole ledger's sum on each clock. `money` explains the clocks."""
    codes = {CODE[line] for line in NODE_LINES}
    rows = [*job_rows, *(row for row in node_rows if row["line"] in codes)]
    return {clock: _sum(rows, clock) for clock in priced.queries.context["clocks"]}


def _lines(priced: Priced, job_rows: Sequence[Row], node_rows: Sequence[Row]) -> dict[str, Line]:
    """Return each line of the ledger, from the attempts' sums and the nodes' unused energy."""
    rows: dict[int, list[Row]] = defaultdict(list)
    node_codes = {CODE[line] for line in (*NODE_LINES, "stranded_measured")}
    for row in (*job_rows, *(row for row in node_rows if row["line"] in node_codes)):
        rows[row["line"]].append(row)
    verified = caveats.unverified_because(priced) is None

    def hours(own: Sequence[Row], name: str) -> float | None:
        unknown = any(row.get("attempts") for row in own) and all(r[name] is None for r in own)
        return None if unknown else _sum(own, name) / HOUR_S

    # Rounding can leave a trace of energy, of either sign, on a line that has none.
    rounding_j = 1e-11 * _sum(node_rows, "j")
    lines = {}
    for name in LINES:
        own = rows[CODE[name]]
        amounts = {clock: _sum(own, clock) for clock in priced.queries.context["clocks"]}
        measured = _sum(own, "measured_j")
        if name == "stranded":
            measured = _sum(rows[CODE["stranded_measured"]], "j")
        if name in NODE_LINES and amounts["j"] < rounding_j:
            amounts = dict.fromkeys(amounts, 0.0)
        kwh = max(0.0, amounts["j"] / KWH_J)
        lines[name] = Line(
            group=GROUP_OF[name],
            kwh=kwh,
            measured_kwh=min(kwh, max(0.0, measured / KWH_J)),
            attempts=round(_sum(own, "attempts")),
            cpu_hours=hours(own, "cpu_s"),
            gpu_hours=hours(own, "gpu_s"),
            verified=name != "uncovered" and (verified or GROUP_OF[name] != "unused"),
            **money.of(amounts, priced.settings),
        )
    return lines


def _usage_efficiency(useful_kwh: float, spent_kwh: float, waste: Range) -> Range | None:
    """Return useful / (useful + checkpoint + waste), for the highest and the lowest waste.

    `spent_kwh` is the useful and the checkpoint energy together.
    """
    if not spent_kwh + waste.high:
        return None
    at_best = useful_kwh / (spent_kwh + waste.low) if spent_kwh + waste.low else 1.0
    return Range(useful_kwh / (spent_kwh + waste.high), at_best)


def _coverage(priced: Priced, lines: Mapping[str, Line]) -> Coverage:
    window, fleet, tz = priced.window, priced.fleet, priced.settings.tz
    return Coverage(
        since=from_us(window.since_us, tz) if window.timed else None,
        until=from_us(window.until_us, tz) if window.timed else None,
        timezone=tz.key,
        covered_share=spans.length_us(window.covered) / (window.until_us - window.since_us)
        if window.timed
        else None,
        uncovered=tuple(
            Uncovered(from_us(since, tz), from_us(until, tz), cause)
            for since, until, cause in window.gaps
        ),
        attempts=sum(line.attempts for line in lines.values()),
        never_started=priced.queries.row("never_started")["tasks"],
        nodes_seen=fleet.seen,
        nodes_listed=len(fleet.listed),
        nodes_priced=round(sum(node.kind.count for node in fleet.nodes)),
        unused_verified=lines["idle"].verified,
        timed=bool(priced.extent.timed),
        **priced.queries.row("head_counts"),
    )


def _idle(priced: Priced, idle_kwh: float) -> Idle | None:
    """Return the idle line's parts: by whether jobs were waiting, and by why it is doubtful."""
    if not priced.window.timed:
        return None
    found = doubts.kwh_by_cause(priced.doubtful_idle, priced.window)
    if early := doubts.before_events(priced.queries, priced.window):
        found["before_node_events"] = _idle_kwh_before(priced, early[1])
    # Jobs that name no node ran on some, so the parts can come to more than the whole.
    scale = min(1.0, idle_kwh / sum(found.values())) if any(found.values()) else 0.0
    parts = tuple(Doubt(cause, kwh * scale) for cause, kwh in found.items() if kwh * scale > 1e-9)
    waiting_kwh = quiet_kwh = None
    if (share := priced.waiting_share) is not None:
        waiting_kwh, quiet_kwh = idle_kwh * share, idle_kwh * (1 - share)
    return Idle(waiting_kwh, quiet_kwh, sum(part.kwh for part in parts), parts)


def _idle_kwh_before(priced: Priced, time_us: int) -> float:
    """Return the idle energy of the time buckets that end by then."""
    count = int((priced.buckets["end_us"].to_numpy() <= time_us).sum())
    rows = priced.queries.rows("bucket_lines")
    return (
        _sum([r for r in rows if r["line"] == CODE["idle"] and r["bucket"] <= count], "j") / KWH_J
    )


def _unused(rows: Sequence[Row], resource: str) -> Unused | None:
    """Return what jobs held of "cpu" or "gpu" and did not use, where their use was measured."""
    held_s = _sum(rows, f"measured_{resource}_s")
    unused_s, unused_j = (_sum(rows, f"unused_{resource}_{unit}") for unit in "sj")
    return Unused(held_s / HOUR_S, unused_s / HOUR_S, unused_j / KWH_J) if held_s else None


def _terminated_shares(rows: Sequence[Row]) -> dict[str, float]:
    """Return each cause's share of the energy of terminated attempts.

    As in the paper that the causes come from, attempts that began before the log are left out.
    """
    joules = {
        cause: _sum([r for r in rows if LINES[r["line"]] in lines and not r["began_earlier"]], "j")
        for cause, lines in _TERMINATIONS.items()
    }
    total = sum(joules.values())
    return {cause: j / total for cause, j in joules.items()} if total else {}


def _metrics(
    settings: Settings, lines: Mapping[str, Line], it_kwh: float, covered_pue: float
) -> Metrics:
    """Return the efficiency metrics, each None unless its inputs are known.

    `it_kwh` is the covered energy of the nodes and the fixed load.

    DCiE = 1 / PUE
    PPE  = CPU-hours of completed jobs / facility kWh
    DCPE = CPU-hours of all jobs / facility kWh
    """
    pue, spue = covered_pue if settings.config.pue else None, settings.config.spue
    useful_hours = lines["completed"].cpu_hours
    all_hours = sum_of_known([line.cpu_hours for line in lines.values()])
    known = pue and it_kwh and useful_hours is not None and all_hours
    facility_kwh = it_kwh * covered_pue
    return Metrics(
        pue=pue,
        dcie=1 / pue if pue else None,
        spue=spue,
        ppe=(useful_hours or 0) / facility_kwh if known else None,
        # (1/PUE)(1/SPUE)(computation / energy to the electronics), in which SPUE cancels.
        dcpe=(all_hours or 0) / facility_kwh if known and spue else None,
    )


def _readings(priced: Priced, rows: Sequence[Row]) -> Readings:
    if not priced.extent.metered:
        return Readings()
    estimated_kwh = _sum(rows, "estimated_j") / KWH_J
    return Readings(**priced.queries.row("meter_counts"), estimated_kwh=estimated_kwh)


def input_summary(queries: Queries, origin: Origin) -> Input:
    """Return how many rows were read, and how many of them were repaired or set aside."""
    counts = {row["action"]: row["row_count"] for row in queries.rows("problem_totals")}
    return Input(
        rows=sum(file.rows for file in origin.files),
        repaired=counts.get("repaired", 0),
        rejected=counts.get("rejected", 0),
        duplicates=counts.get("duplicate", 0),
        unpaired=counts.get("unpaired", 0),
        files=origin.files,
    )
