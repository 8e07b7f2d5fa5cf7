"""The audit's sections on who and what lost the most energy, and on how jobs fail."""

from collections.abc import Iterator, Mapping
from typing import Any

from wattback.core.text import counted
from wattback.core.units import HOUR_S
from wattback.ledger.fleet import POOLS
from wattback.ledger.result import Audit
from wattback.report import palette
from wattback.report.blocks import Block, Bullets, Cell, Column, Section, Table, Text
from wattback.report.commands.audit import text
from wattback.report.commands.audit.text import LINE_NAMES
from wattback.report.formatting import between, duration, energy, figure, moment, percent, shortened

_MAX_ROWS = 8  # in each table, however long the log


def sections(audit: Audit) -> list[Section]:
    """Return the page's tables of losses and failures, and the terminal's lines on the worst."""
    intro = (
        "Large totals often just mean much work, so read the rates beside them. A failed run is a "
        "lead to follow, and is often not its owner's doing."
    )
    return [
        Section(None, map(Text, _leads(audit)), only="terminal"),
        Section("Where there is most to gain", _tables(audit), intro, id="gains", only="page"),
        Section("How jobs and nodes fail", _failures(audit), id="failures", only="page"),
    ]


def _worst(audit: Audit, key: str, count: int) -> list[dict[str, Any]]:
    """Return the first accounts, users, queues or nodes that have a name and lost any energy."""
    if key == "node" and not audit.coverage.nodes_seen:
        return []
    unnamed = {None, "", *(POOLS.values() if key == "node" else ())}
    rows = audit.tables[f"by_{key}"][: count + len(unnamed)].to_pylist()
    losses = ["lost_kwh"] if key == "node" else ["lost_kwh", "perhaps_lost_kwh"]
    named = (row for row in rows if row[key] not in unnamed)
    return [row for row in named if sum(row[name] for name in losses) > 0][:count]


def _job_ids(loop: Mapping[str, Any]) -> str:
    return between(shortened(loop["first_job"]), shortened(loop["last_job"]))


def _leads(audit: Audit) -> Iterator[str]:
    for key in ("account", "user"):
        for row in _worst(audit, key, 1):
            kwh = row["lost_kwh"] + row["perhaps_lost_kwh"]
            yield (
                f"Most to gain, {key} {shortened(row[key])}: up to {energy(kwh)}, "
                f"{percent(kwh / row['kwh'])} of what it used."
            )
    for loop in audit.tables["loops"][:1].to_pylist():
        yield (
            f"Costliest crash loop: {loop['attempts']:,} failures, {energy(loop['kwh'])}, "
            f"job {_job_ids(loop)}."
        )
    for node in _worst(audit, "node", 1):
        yield (
            f"Costliest node, {shortened(node['node'])}: {energy(node['lost_kwh'])} lost, in "
            f"{node['lost_attempts']:,} of {counted(node['attempts'], 'run')}."
        )
    if audit.uncertainty and text.wide_range(audit):
        yield f"To narrow the range most, give {audit.uncertainty.best_input}."


def _tables(audit: Audit) -> Iterator[Block]:
    yield _owners(audit, "account")
    yield _owners(audit, "user")
    if audit.coverage.queues > 1:
        yield _owners(audit, "queue")
    yield _loops(audit)
    yield _nodes(audit)


def _runs_lost(row: Mapping[str, Any]) -> str:
    return f"{percent(row['failure_rate'])} of {row['attempts']:,}"


def _owners(audit: Audit, key: str) -> Section:
    amounts = ["used, kWh", "lost, kWh", "perhaps lost, kWh"]
    rows = [
        [
            shortened(row[key]),
            *(figure(row[name]) for name in ("kwh", "lost_kwh", "perhaps_lost_kwh")),
            between(
                percent(row["lost_share"]),
                percent((row["lost_kwh"] + row["perhaps_lost_kwh"]) / row["kwh"]),
            ),
            _runs_lost(row),
            shortened(row["costliest_job"], 24),
        ]
        for row in _worst(audit, key, _MAX_ROWS)
    ]
    table = Table([key, *amounts, "share of own use", "runs lost", "job to look at"], rows)
    return Section(f"{key.capitalize()}s", [table])


def _loops(audit: Audit) -> Section:
    loops = audit.tables["loops"]
    rows = [
        [
            _job_ids(row),
            *(shortened(row[name], 24) for name in ("user", "name", "kind")),
            f"{row['attempts']:,}",
            figure(row["kwh"]),
            moment(row["start"]),
        ]
        for row in loops[:_MAX_ROWS].to_pylist()
    ]
    names = [Column(header, "names") for header in ("user", "name", "how")]
    intro = (
        "Three or more failures of one job, or of one user's same job in a row: "
        f"{len(loops):,} in all."
    )
    return Section(
        "Crash loops", [Table(["jobs", *names, "failures", "kWh", "began"], rows)], intro
    )


def _nodes(audit: Audit) -> Section:
    rows = [
        [
            shortened(row["node"]),
            shortened(row["kind"]),
            figure(row["lost_kwh"]),
            percent(row["lost_kwh"] / (row["kwh"] - row["uncovered_kwh"])),
            _runs_lost(row),
            f"{row['failures']:,}" if audit.outages.count else "–",
        ]
        for row in _worst(audit, "node", _MAX_ROWS)
    ]
    figures = ["lost, kWh", "share of its energy", "runs lost", "own failures"]
    intro = "Where energy was lost. The jobs may be the cause, and not the node."
    return Section("Nodes", [Table(["node", Column("kind", "names"), *figures], rows)], intro)


def _failures(audit: Audit) -> Iterator[Block]:
    run_times, outages = audit.tables["run_times"].to_pylist(), audit.outages
    if not run_times and not outages.failures:
        return
    yield Table(
        ["run time before the end", "runs", "shortest tenth", "median", "longest tenth", "mean"],
        [
            [
                Cell(LINE_NAMES[row["line"]], paint=palette.LEDGER[row["line"]]),
                f"{row['attempts']:,}",
                f"≤ {duration(row['p10_s'])}",
                duration(row["median_s"]),
                f"≥ {duration(row['p90_s'])}",
                duration(row["mean_s"]),
            ]
            for row in run_times
        ],
    )
    remarks = []
    if outages.failures:
        remark = (
            f"The outage records hold {counted(outages.failures, 'failure')} of "
            f"{counted(outages.failed_nodes, 'node')}."
        )
        if outages.mtbf_h:
            remark += f" A node is up {duration(outages.mtbf_h * HOUR_S)} for each failure."
        if outages.mttr_h:
            remark += f" A repair takes {duration(outages.mttr_h * HOUR_S)} on average."
        remarks.append(remark)
    yield Bullets([*remarks, *(_fit(f) for f in audit.tables["fits"].to_pylist() if f["best"])])


def _fit(fit: Mapping[str, Any]) -> str:
    name = fit["distribution"].replace("weibull", "Weibull")
    shape = "" if name == "exponential" else f" and shape {figure(fit['shape'])}"
    return (
        f"Best fit for the {fit['quantity']}: {name}, with scale {duration(fit['scale_s'])}{shape} "
        f"({fit['observed']:,} observed)."
    )
