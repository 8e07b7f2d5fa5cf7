"""Gathers the metrics, the ranking, the suspects and the backtest of a History's nodes."""

import difflib
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wattback import __version__
from wattback.core import progress
from wattback.core.arrays import Floats, Ints
from wattback.core.errors import InputError
from wattback.core.ranges import Period
from wattback.core.units import HOUR_S, SECOND_US, from_us
from wattback.history import hostlist
from wattback.history.history import Origin
from wattback.ledger.audit import input_summary
from wattback.ledger.caveats import about_problems
from wattback.ledger.engine import Engine
from wattback.ledger.pricing import price_surveyed, survey
from wattback.ledger.queries import Queries
from wattback.ledger.settings import Settings
from wattback.reliability import backtest, caveats, loading, metrics, ranking, suspects, tables
from wattback.reliability.ranking import Ranking
from wattback.reliability.record import OutageRecord
from wattback.reliability.result import Nodes

_EVIDENCE = ("runs", "failed_runs", "expected_failed_runs", "failing_users", "p_value", "lost_kwh")


class _JobEvidence(NamedTuple):
    """The evidence from jobs, as columns of the table of nodes."""

    columns: dict[str, np.ndarray]
    warnings: tuple[str, ...] = ()


def study(
    engine: Engine,
    origin: Origin,
    settings: Settings,
    horizon_s: float,
    with_backtest: bool = False,
    node: str | None = None,
    seed: int = 0,
) -> Nodes:
    """Return each node's reliability, its risk over `horizon_s`, and whether jobs blame it.

    Naming a `node` adds the tables of its outages and failed jobs.
    """
    tz = settings.tz
    queries, fleet = survey(engine, settings)
    record, described, outage_counts = loading.load(queries, fleet, origin, settings)
    _check_name(node, record.names)
    incidents, incident_times = tables.incidents(record, tz)

    progress.tell("Ranking the nodes")
    ranked = ranking.rank(record, horizon_s, seed)
    jobs = _no_job_evidence(len(record))
    if has_jobs := bool(queries.extent.named):
        queries = price_surveyed(queries, fleet, origin, settings).queries
        jobs = _job_evidence(queries, record, incident_times)
    speed = np.array([n.kind.speed if n else 1.0 for n in described])
    table, classes, order = _nodes_table(record, ranked, jobs, speed, horizon_s)
    result_tables = {
        "nodes": table.take(order),
        **tables.by_class(record, classes, horizon_s, tz),
        "incidents": incidents,
        "outage_map": tables.outage_map(record, order, tz),
        "problems": queries.fetch("problem_list"),
        **(tables.of_node(queries, record, node, has_jobs, tz) if node else {}),
    }
    warnings = [
        *caveats.warnings(record, outage_counts, horizon_s, bool(fleet.listed), bool(ranked))
    ]
    warnings += jobs.warnings
    tested = backtest.run(record, horizon_s, tz, seed) if with_backtest and ranked else None
    if tested:
        result_tables["calibration"] = pa.Table.from_pylist(tested.calibration)
        result_tables["sweeps"] = pa.Table.from_pylist(tested.sweeps)
    elif with_backtest:
        warnings.append(
            "There are not enough failures, or horizons, to backtest. Try a shorter --horizon."
        )
    prediction = "not_enough_failures"
    if ranked:
        prediction = "ranked" if ranked.signal else "no_signal"
    return Nodes(
        period=Period(*(from_us(int(t * SECOND_US), tz) for t in (record.since, record.until))),
        horizon_h=horizon_s / HOUR_S,
        prediction=prediction,
        fleet=MappingProxyType(result_tables["classes"].drop_columns("class")[-1:].to_pylist()[0]),
        outages=outage_counts,
        incidents=len(incidents),
        jobs_checked=int(np.nansum(jobs.columns["runs"])),
        exclude=hostlist.fold([record.names[i] for i in np.flatnonzero(jobs.columns["suspect"])]),
        node=node,
        backtest=MappingProxyType(tested.scores) if tested else None,
        scored=tested.period if tested else None,
        input=input_summary(queries, origin),
        assumptions=(*caveats.assumptions(outage_counts, has_jobs, tested), *origin.assumptions),
        warnings=(*warnings, *origin.warnings, *about_problems(queries)),
        generated=origin.generated,
        version=__version__,
        tables=MappingProxyType(result_tables),
    )


def _check_name(node: str | None, names: tuple[str, ...]) -> None:
    if node is not None and node not in names:
        close = difflib.get_close_matches(node, names, n=1)
        raise InputError(
            f"No node is named {node!r}." + (f" Did you mean {close[0]}?" if close else "")
        )


def _nodes_table(
    record: OutageRecord,
    ranked: Ranking | None,
    jobs: _JobEvidence,
    speed: Floats,
    horizon_s: float,
) -> tuple[pa.Table, Ints, Ints]:
    """Return a table with a row for each node, each node's class, and their order, worst first."""
    figures = metrics.summarise(record, np.arange(len(record)), len(record), horizon_s)
    classes = metrics.classify(figures["availability"])
    probability = ranked.probability if ranked else np.full(len(record), np.nan)
    down = record.down_at(np.array([record.until]))[0]
    usable = ~down & ~np.isnan(probability)
    usable[record.planned.node[record.planned.end > record.until]] = False
    risk_s = ranking.selection_risk_s(probability, speed, usable, horizon_s)
    columns = {
        "node": np.array(record.names),
        "class": np.array(metrics.CLASSES)[classes],
        "down": down,
        **figures,
        "failures": figures["failures"].astype(np.int64),
        "failure_probability": probability,
        "why": pa.array(ranked.why if ranked else [None] * len(record), pa.string()),
        "selection_risk_h": risk_s / HOUR_S,
        **jobs.columns,
    }
    by_jobs = jobs.columns["p_value"], ~jobs.columns["suspect"]
    order = np.lexsort((-figures["failures"], *by_jobs, -np.nan_to_num(probability, nan=-1)))
    return pa.table({name: tables.nullable(v) for name, v in columns.items()}), classes, order


def _no_job_evidence(count: int) -> _JobEvidence:
    unknown = {name: np.full(count, np.nan) for name in _EVIDENCE}
    return _JobEvidence({"suspect": np.zeros(count, bool), **unknown})


def _job_evidence(queries: Queries, record: OutageRecord, incident_times: Floats) -> _JobEvidence:
    progress.tell("Comparing each node's jobs with the same users' others")
    tested = suspects.find(queries, record.names, incident_times)
    lost = queries.given(key="node").fetch("by_machine").to_pydict()
    kwh = dict(zip(lost["node"], np.add(lost["failed_kwh"], lost["node_failure_kwh"]), strict=True))
    has_users = bool(queries.row("head_counts")["users"])
    evidence = (
        tested.runs.astype(np.int64),
        tested.failed.astype(np.int64),
        tested.expected,
        tested.users.astype(np.int64) if has_users else np.full(len(record), np.nan),
        tested.p_value,
        np.array([kwh.get(name, 0.0) for name in record.names]),
    )
    columns = {"suspect": tested.suspect, **dict(zip(_EVIDENCE, evidence, strict=True))}
    return _JobEvidence(columns, tuple(caveats.about_jobs(has_users, tested.spared_runs)))
