"""`wattback nodes` on one screen, with the finding first."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from wattback.availability.result import Nodes
from wattback.report import nodes_words as words
from wattback.report.nodes_words import hours
from wattback.report.terminal import printable
from wattback.report.words import duration, energy, figure, moment, percent

_ROWS = 6


def summary(result: Nodes) -> RenderableType:
    label = "Generated data. " if result.generated else ""
    body = _one_node(result) if result.node else _fleet(result)
    return Group(
        Text(printable(label + words.headline(result)), style="bold"),
        Text(words.fleet(result), style="dim"),
        *body,
        *_backtest(result),
    )


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]], wrap_last: bool) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for i, header in enumerate(headers):
        prose = wrap_last and i == len(headers) - 1
        table.add_column(header, justify="left" if prose or not i else "right", no_wrap=not prose)
    for row in rows:
        table.add_row(
            *(Text(printable(cell or "")[: 16 if not i else 90]) for i, cell in enumerate(row))
        )
    return table


def _fleet(result: Nodes) -> Iterator[RenderableType]:
    ranked = result.prediction == "ranked"
    rows = [row for row in result.tables["nodes"][:_ROWS].to_pylist() if ranked or row["failures"]]
    if rows:
        cells = (
            (
                *(row["node"], percent(row["failure_probability"]), f"{row['failures']:,}"),
                *(hours(row["mtbf_h"]), hours(row["mttr_h"])),
                "down now" if row["down"] else (row["why"] or "").partition(";")[0],
            )
            for row in rows
        )
        yield _table(("node", "risk", "failures", "MTBF", "repair", ""), cells, wrap_last=True)
    for row in words.suspects(result)[:3]:
        lost = energy(row["lost_kwh"])
        yield Text(printable(f"Suspect {row['node']}: {words.evidence(row)}. {lost} lost."))
    if result.exclude:
        yield Text(
            printable(f"Until checked, and for a week at most: {words.exclude_line(result)}")
        )
    if safest := words.safest(result, 3):
        yield Text(
            printable(f"Safest for a job of {hours(result.horizon_h)}: {', '.join(safest)}.")
        )


def _one_node(result: Nodes) -> Iterator[RenderableType]:
    nodes = result.tables["nodes"]
    row = nodes.slice(nodes["node"].index(result.node).as_py(), 1).to_pylist()[0]
    lines = [
        f"{row['node']} ({row['class'].replace('_', ' ')}{', down now' * row['down']}): "
        f"{row['failures']:,} failures, availability {words.availability(row['availability'])}, "
        f"MTBF {hours(row['mtbf_h'])}, repair {hours(row['mttr_h'])}.",
        f"For {hours(result.horizon_h)}: risk {percent(row['failure_probability'])}, dependability "
        f"{percent(row['dependability'])}, stability {figure(row['stability'])}."
        + (f" Why: {row['why']}." if row["why"] else ""),
    ]
    if row["runs"]:
        lines.append(f"{'A suspect' if row['suspect'] else 'No suspect'}: {words.evidence(row)}.")
    yield from (Text(printable(line)) for line in lines)
    outages = result.tables["outages"]
    if len(outages):
        cells = (
            (
                moment(o["start"]),
                duration((o["end"] - o["start"]).total_seconds()) if o["end"] else "open",
                o["kind"],
                o["reason"],
            )
            for o in outages[:_ROWS].to_pylist()
        )
        yield _table((f"outages ({len(outages):,})", "for", "kind", "reason"), cells, True)
    if len(jobs := result.tables.get("failed_jobs", ())):
        runs = (
            (j["job"], moment(j["end"]), duration(j["run_s"]), j["line"], j["user"])
            for j in jobs[:_ROWS].to_pylist()
        )
        yield _table((f"failed ({len(jobs):,})", "ended", "after", "as", "user"), runs, True)


def _backtest(result: Nodes) -> Iterator[RenderableType]:
    if not result.backtest:
        return
    table = Table(box=None, pad_edge=False, header_style="dim")
    for header in ("backtest", "AUC", "Brier skill (95%)", "top tenth", "accuracy"):
        table.add_column(header, justify="left" if header == "backtest" else "right", no_wrap=True)
    for method, label in words.METHODS.items():
        score = result.backtest[method]
        table.add_row(
            label,
            words.scored(score, "auc", with_interval=False),
            words.scored(score, "brier_skill"),
            words.scored(score, "top_tenth", with_interval=False),
            f"{score.instant_accuracy:.0%}, {score.duration_accuracy:.0%}",
        )
    yield table
