"""The report of `wattback nodes`: which nodes to trust."""

from collections.abc import Iterator, Mapping
from typing import Any

from wattback.core.text import counted as counted
from wattback.core.text import listed as listed
from wattback.reliability.result import Nodes, Score
from wattback.report import palette as palette
from wattback.report.blocks import Bar as Bar
from wattback.report.blocks import (
    Block,
    Cell,
    Code,
    Column,
    Entry,
    Report,
    Section,
    Table,
    Text,
    rest_in_json,
)
from wattback.report.blocks import Bullets as Bullets
from wattback.report.blocks import Card as Card
from wattback.report.blocks import Cards as Cards
from wattback.report.blocks import Chart as Chart
from wattback.report.blocks import Share as Share
from wattback.report.blocks import ShareBar as ShareBar
from wattback.report.blocks import definitions as definitions
from wattback.report.commands.nodes import charts, text
from wattback.report.commands.nodes.text import hours
from wattback.report.formatting import between as between
from wattback.report.formatting import carbon as carbon
from wattback.report.formatting import duration, energy, figure, moment, percent, shortened
from wattback.report.formatting import energy_range as energy_range
from wattback.report.formatting import money as money

TITLE = "Which nodes to trust"
_TERMINAL_ROWS = slice(6)
_PAGE_NODES, _PAGE_SUSPECTS, _PAGE_EVENTS = 12, 20, 30
_METHODS = {
    "default": "Default",
    "base_rate": "Base rate",
    "same_as_now": "Same as now",
    "own_rate": "Own past rate",
    "bayes": "Bayes",
    "nearest_neighbour": "Nearest neighbour",
    "pattern_matching": "Pattern matching",
}


def report(result: Nodes) -> Report:
    """Return the report on a fleet's reliability. With `--node` it is led by that node's record."""
    return Report(result, TITLE, text.headline(result), blocks(result))


def blocks(result: Nodes) -> Iterator[Block]:
    """Yield all that follows the headline, for this report or to stand below a plan."""
    yield Text(text.fleet(result), "soft")
    if result.node:
        yield Section(f"Node {shortened(result.node)}", _one_node(result), id="one-node")
    yield Section(None, _fleet(result), only="page" if result.node else None)
    yield Section(None, _details(result), only="page")
    yield from _backtest(result)


def _fleet(result: Nodes) -> Iterator[Block]:
    horizon, ranked = hours(result.horizon_h), result.prediction == "ranked"
    rows: list[list[Entry]] = [
        [
            shortened(row["node"]),
            percent(row["failure_probability"]),
            f"{row['failures']:,}",
            hours(row["mtbf_h"]),
            hours(row["mttr_h"]),
            percent(row["dependability"]),
            _why(row),
        ]
        for row in result.tables["nodes"][:_PAGE_NODES].to_pylist()
        if ranked or row["failures"]
    ]
    last = [Column("dependability", only="page"), Column("why", "prose", soft=True)]
    table = Table(
        ["node", "risk", "failures", "MTBF", "repair", *last], rows, terminal_rows=_TERMINAL_ROWS
    )
    title = f"Most at risk within {horizon}" if ranked else "The nodes' record"
    yield Section(title, [table], id="ranking")
    intro = (
        "Jobs fail here far more than the same users' jobs do elsewhere, even without the user who "
        "fails most."
    )
    yield Section("Suspects", _suspects(result), intro, id="suspects")
    if safest := text.safest(result, 3):
        names = Text(f"Safest for a job of {horizon}: {', '.join(safest)}.")
        yield Section("The least selection risk", [names])


def _why(row: Mapping[str, Any]) -> Cell:
    """Return the reasons for a node's risk, of which the terminal shows the first."""
    reasons = ["down now" if row["down"] else None, row["why"]]
    first, separator, rest = "; ".join(filter(None, reasons)).partition(";")
    return Cell(first, detail=separator + rest)


def _suspects(result: Nodes) -> Iterator[Block]:
    suspects = text.suspects(result)
    for row in suspects[:3]:
        line = f"Suspect {row['node']}: {text.evidence(row)}. {energy(row['lost_kwh'])} lost."
        yield Text(line, only="terminal")
    rows = [
        [
            shortened(row["node"]),
            f"{row['runs']:,}",
            f"{row['failed_runs']:,}",
            figure(row["expected_failed_runs"]),
            figure(row["failing_users"]),
            f"{row['p_value']:.0e}",
            figure(row["lost_kwh"]),
        ]
        for row in suspects[:_PAGE_SUSPECTS]
    ]
    headers = ["node", "runs", "failed", "expected", "users hit", "p", "lost, kWh"]
    yield Table(headers, rows, only="page")
    yield rest_in_json(len(suspects), _PAGE_SUSPECTS, "suspect")
    if result.exclude:
        yield Text("Until checked, and for a week at most:")
        yield Code([text.exclude_line(result)])


def _one_node(result: Nodes) -> Iterator[Block]:
    nodes = result.tables["nodes"]
    [row] = nodes.slice(nodes["node"].index(result.node).as_py(), 1).to_pylist()
    state = row["class"].replace("_", " ") + (", down now" if row["down"] else "")
    yield Text(
        f"{row['node']} ({state}): {row['failures']:,} failures, availability "
        f"{text.availability(row['availability'])}, MTBF {hours(row['mtbf_h'])}, repair "
        f"{hours(row['mttr_h'])}."
    )
    why = f" Why: {row['why']}." if row["why"] else ""
    yield Text(
        f"For {hours(result.horizon_h)}: risk {percent(row['failure_probability'])}, dependability "
        f"{percent(row['dependability'])}, stability {figure(row['stability'])}.{why}"
    )
    if row["runs"]:
        yield Text(f"{'A suspect' if row['suspect'] else 'No suspect'}: {text.evidence(row)}.")
    outages = result.tables["outages"]
    rows = [
        [
            moment(outage["start"]),
            duration((outage["end"] - outage["start"]).total_seconds())
            if outage["end"]
            else "open",
            outage["kind"],
            shortened(outage["reason"] or "", 90),
        ]
        for outage in outages[:_PAGE_EVENTS].to_pylist()
    ]
    headers = [f"outages ({len(outages):,})", "for", "kind"]
    yield Table([*headers, Column("reason", "prose")], rows, terminal_rows=_TERMINAL_ROWS)
    if (jobs := result.tables.get("failed_jobs")) is not None:
        rows = [
            [
                shortened(job["job"]),
                moment(job["end"]),
                duration(job["run_s"]),
                job["line"],
                job["user"] or "",
            ]
            for job in jobs[:_PAGE_EVENTS].to_pylist()
        ]
        headers = [f"failed ({len(jobs):,})", "ended", "after", "as"]
        yield Table([*headers, Column("user", "names")], rows, terminal_rows=_TERMINAL_ROWS)


def _details(result: Nodes) -> Iterator[Block]:
    if chart := charts.outage_map(result):
        intro = (
            "A step of time is marked if any outage touches it, so short outages look longer than "
            "they were."
        )
        yield Section("When the worst nodes were out", [chart], intro, id="map")
    pair = []
    if chart := charts.dependability(result):
        pair.append(Section("Dependability", [chart], id="dependability"))
    if chart := charts.calibration(result):
        key = Text("On the scored period. Below the line, the forecast risk was too high.", "soft")
        pair.append(Section("Calibration of the default", [chart, key], id="calibration"))
    yield Section(None, pair, role="pair")
    if result.outages.failures or result.fleet["availability"] is not None:
        yield _classes(result)  # with no record of failures, every node would look dependable


def _classes(result: Nodes) -> Section:
    classes = result.tables["classes"].to_pylist()
    rows = [
        [
            row["class"].replace("_", " ").capitalize(),
            f"{row['nodes']:,}",
            text.availability(row["availability"]),
            hours(row["mtbf_h"]),
            hours(row["mttr_h"]),
            percent(row["dependability"]),
            figure(row["stability"]),
        ]
        for row in classes
        if len(classes) > 2 or row["class"] != "fleet"  # a single class is the fleet
    ]
    headers = ["class", "nodes", "availability", "MTBF", "repair", "dependability", "stability"]
    intro = (
        f"Dependability is the share of times up that outlast {hours(result.horizon_h)}. Stability "
        "is how many jobs of that length fit into one, on average."
    )
    return Section("Classes", [Table(headers, rows)], intro)


def _backtest(result: Nodes) -> Iterator[Block]:
    if not result.backtest or not result.scored:
        return
    scores = {label: result.backtest[method] for method, label in _METHODS.items()}
    rows: list[list[Entry]] = [
        [
            label,
            Cell(*_with_interval(score, "auc", 2)),
            "".join(_with_interval(score, "brier_skill", 3)),
            Cell(*_with_interval(score, "top_tenth", 2)),
            f"{percent(score.instant_accuracy)}, {percent(score.duration_accuracy)}",
        ]
        for label, score in scores.items()
    ]
    accuracy = Column("accuracy", detail=": instant, duration")
    table = Table(["backtest", "AUC", "Brier skill (95%)", "top tenth", accuracy], rows)
    intro = (
        "Each forecast knew only what came before it. Brackets are 95% intervals. An AUC of 0.5 is "
        "chance, and a Brier skill of 0 is the base rate. Top tenth is the share of failing nodes "
        "that were in the tenth ranked riskiest. Accuracy flatters, since most nodes stay up: read "
        'it beside "same as now".'
    )
    title = f"Backtest, {moment(result.scored.since)} to {moment(result.scored.until)}"
    yield Section(title, [table], intro, id="backtest")
    yield Section("The paper's sweeps", _sweeps(result), only="page")


def _with_interval(score: Score, measure: str, digits: int) -> tuple[str, str]:
    """Return one of a score's measures, and its interval in brackets if it has one."""
    value, span = getattr(score, measure), score.intervals.get(measure)
    if value is None:
        return "–", ""
    interval = f" ({span.low:.{digits}f} to {span.high:.{digits}f})" if span else ""
    return f"{value + 0.0:.{digits}f}", interval  # adding zero turns -0.0 into 0.0


def _sweeps(result: Nodes) -> Iterator[Block]:
    yield Table(
        ["method", "history or pattern", "Brier score", "instant accuracy", "duration accuracy"],
        [
            [
                _METHODS[row["method"]],
                hours(row["length_h"]),
                f"{row['brier']:.4f}",
                f"{row['instant_accuracy']:.1%}",
                f"{row['duration_accuracy']:.1%}",
            ]
            for row in result.tables["sweeps"].to_pylist()
        ],
    )
