"""Gathers the metrics, the ranking, the suspects and the backtest of a History's nodes."""

import difflib
from collections.abc import Iterator
from types import MappingProxyType

import numpy as np
import pyarrow as pa

from wattback import __version__, progress
from wattback.availability import backtest, loading, metrics, ranking, suspects, tables
from wattback.availability.record import Floats, Record
from wattback.availability.result import Cleaning, Nodes
from wattback.errors import InputError
from wattback.history import hostlist
from wattback.history.history import Origin
from wattback.ledger import notes
from wattback.ledger.audit import input_summary
from wattback.ledger.engine import Engine
from wattback.ledger.notes import counted
from wattback.ledger.pricing import price_surveyed, survey
from wattback.ledger.queries import Queries
from wattback.ledger.result import Period
from wattback.ledger.settings import Settings
from wattback.units import HOUR_S, SECOND_US, from_us


def study(
    engine: Engine,
    origin: Origin,
    settings: Settings,
    horizon_s: float,
    with_backtest: bool = False,
    node: str | None = None,
    seed: int = 0,
) -> Nodes:
    tz = settings.tz
    queries, fleet = survey(engine, settings)
    record, described, cleaning = loading.load(queries, fleet, origin, settings)
    if node is not None and node not in record.names:
        close = difflib.get_close_matches(node, record.names, n=1)
        raise InputError(
            f"No node is named {node!r}." + (f" Did you mean {close[0]}?" if close else "")
        )
    incidents, incident_times = tables.incidents(record, tz)

    progress.tell("Ranking the nodes")
    figures = metrics.summarise(record, np.arange(len(record)), len(record), horizon_s)
    if cleaning.from_jobs:
        figures["mttr_h"][:] = np.nan
    classes = metrics.classify(figures["availability"])
    ranked = ranking.rank(record, horizon_s, seed)
    probability = ranked.probability if ranked else np.full(len(record), np.nan)
    down = record.down_at(np.array([record.until]))[0]
    usable = ~down & ~np.isnan(probability)
    usable[record.planned.node[record.planned.end > record.until]] = False
    speed = np.array([n.kind.speed if n else 1.0 for n in described])
    risk_s = ranking.selection_risk_s(probability, speed, usable, horizon_s)

    has_jobs = bool(queries.context["extent"]["named"])
    if has_jobs:
        queries = price_surveyed(queries, fleet, origin, settings).queries
    jobs = _job_columns(queries if has_jobs else None, record, incident_times)
    order = np.lexsort(
        (
            -figures["failures"],
            jobs["p_value"],
            ~jobs["suspect"],
            -np.nan_to_num(probability, nan=-1),
        )
    )
    columns = {
        "node": np.array(record.names),
        "class": np.array(metrics.CLASSES)[classes],
        "down": down,
        **figures,
        "failures": figures["failures"].astype(np.int64),
        "failure_probability": probability,
        "why": pa.array(ranked.why if ranked else [None] * len(record), pa.string()),
        "selection_risk_h": risk_s / HOUR_S,
        **jobs,
    }
    found = {
        "nodes": pa.table({name: tables.nullable(v) for name, v in columns.items()}).take(order),
        **tables.by_class(record, classes, horizon_s, tz),
        "incidents": incidents,
        "outage_map": tables.outage_map(record, order, tz),
        "problems": queries.fetch("problem_list"),
        **(tables.of_node(queries, record, node, has_jobs, tz) if node else {}),
    }
    if cleaning.from_jobs:
        place = found["classes"].column_names.index("mttr_h")
        unknown = pa.nulls(len(found["classes"]), pa.float64())
        found["classes"] = found["classes"].set_column(place, "mttr_h", unknown)
    tested = backtest.run(record, horizon_s, tz, seed) if with_backtest and ranked else None
    if tested:
        found["calibration"] = pa.Table.from_pylist(tested.calibration)
        found["sweeps"] = pa.Table.from_pylist(tested.sweeps)
    warnings = [*_warnings(record, cleaning, horizon_s, bool(fleet.listed), bool(ranked))]
    if has_jobs and not queries.row("head_counts")["users"]:
        warnings.append("The jobs have no user, so a long crash loop may look like a bad node.")
    if with_backtest and not tested:
        warnings.append(
            "There are not enough failures, or horizons, to backtest. Try a shorter --horizon."
        )
    return Nodes(
        period=Period(*(from_us(int(t * SECOND_US), tz) for t in (record.since, record.until))),
        horizon_h=horizon_s / HOUR_S,
        prediction="not_enough_failures"
        if not ranked
        else "ranked"
        if ranked.signal
        else "no_signal",
        fleet=MappingProxyType(found["classes"].drop_columns("class")[-1:].to_pylist()[0]),
        outages=cleaning,
        incidents=len(incidents),
        jobs_checked=int(np.nansum(jobs["runs"])),
        exclude=hostlist.fold([record.names[i] for i in np.flatnonzero(jobs["suspect"])]),
        node=node,
        backtest=MappingProxyType(tested.scores) if tested else None,
        scored=tested.period if tested else None,
        input=input_summary(queries, origin),
        assumptions=(*_assumptions(cleaning, has_jobs, tested), *origin.assumptions),
        warnings=(*warnings, *notes.about_problems(queries)),
        generated=origin.generated,
        version=__version__,
        tables=MappingProxyType(found),
    )


def _job_columns(
    queries: Queries | None, record: Record, incident_times: Floats
) -> dict[str, np.ndarray]:
    """The evidence from jobs; null throughout if there are none."""
    names = ("runs", "failed_runs", "expected_failed_runs", "failing_users", "p_value", "lost_kwh")
    if not queries:
        unknown = {name: np.full(len(record), np.nan) for name in names}
        return {"suspect": np.zeros(len(record), bool), **unknown}
    progress.tell("Comparing each node's jobs with the same users' others")
    *evidence, suspect = suspects.find(queries, record.names, incident_times)
    lost = queries.given(key="node").fetch("by_machine").to_pydict()
    kwh = dict(zip(lost["node"], np.add(lost["failed_kwh"], lost["node_failure_kwh"]), strict=True))
    columns = dict(
        zip(names, [*evidence, np.array([kwh.get(n, 0.0) for n in record.names])], strict=True)
    )
    counts = {
        name: columns[name].astype(np.int64) for name in ("runs", "failed_runs", "failing_users")
    }
    if not queries.row("head_counts")["users"]:
        counts["failing_users"] = np.full(len(record), np.nan)
    return {"suspect": suspect, **columns, **counts}


def _warnings(
    record: Record, cleaning: Cleaning, horizon_s: float, listed: bool, predicted: bool
) -> Iterator[str]:
    if cleaning.from_jobs:
        yield (
            "With no failure records, a node's failures are those of its one-node jobs that ended "
            "in NODE_FAIL, and repairs are not known. Give `sacctmgr show event` as --outages."
        )
    elif not listed:
        yield "There is no inventory, so nodes that the logs never name are left out."
    if cleaning.beyond_log:
        yield (
            "The jobs, or the period asked for, reach far beyond the outage records. The default "
            "period stops with those; in one that you chose, time with no records counts as up."
        )
    if predicted and horizon_s > (record.until - record.since) / 8:
        yield "The horizon is long for this history, so its risk is extended from a shorter one."
    if cleaning.merged or cleaning.zero_length or cleaning.open:
        yield (
            f"Of the failure records, {cleaning.merged:,} overlapped another and were merged, "
            f"{cleaning.zero_length:,} took no time, and {cleaning.open:,} had not ended."
        )


def _assumptions(
    cleaning: Cleaning, has_jobs: bool, tested: backtest.Backtest | None
) -> Iterator[str]:
    yield (
        "Probabilities are modelled, for a failure that begins within the horizon after the log "
        "ends."
    )
    yield "Times up that the period's ends or planned work cut short are censored (Kaplan-Meier)."
    if cleaning.planned:
        yield (
            f"{counted(cleaning.planned, 'planned outage')} lower availability, and are no "
            "failures."
        )
    yield "Classes go by availability: dedicated from 90%, temporal from 30%, on demand below."
    if has_jobs:
        yield (
            f"At most {suspects.FALSE_DISCOVERY_RATE:.0%} of suspects are expected to be false. A "
            "node's lost energy is that of all its failed runs, as the audit prices them."
        )
    if tested:
        yield (
            "The paper's predictors see each node as up or down every "
            f"{tested.step_s / HOUR_S:.3g} "
            "hours."
        )
