"""`wattback nodes` on one screen, with the finding first."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from wattback.reliability.result import Nodes
from wattback.report import nodes_words as words
from wattback.report.nodes_words import hours
from wattback.report.terminal import Grid, say
from wattback.report.words import duration, energy, figure, moment, percent, shortened

_ROWS = 6


def summary(result: Nodes) -> RenderableType:
    label = "Generated data. " if result.generated else ""
    body = _one_node(result) if result.node else _fleet(result)
    return Group(
        say(label + words.headline(result), "bold"),
        say(words.fleet(result), "dim"),
        *body,
        *_backtest(result),
    )


def _fleet(result: Nodes) -> Iterator[RenderableType]:
    ranked = result.prediction == "ranked"
    rows = [row for row in result.tables["nodes"][:_ROWS].to_pylist() if ranked or row["failures"]]
    if rows:
        cells = (
            (
                *(
                    shortened(row["node"]),
                    percent(row["failure_probability"]),
                    f"{row['failures']:,}",
                ),
                *(hours(row["mtbf_h"]), hours(row["mttr_h"])),
                "down now" if row["down"] else (row["why"] or "").partition(";")[0],
            )
            for row in rows
        )
        yield Grid([("node", "risk", "failures", "MTBF", "repair", "why"), *cells], words=[5])
    for row in words.suspects(result)[:3]:
        lost = energy(row["lost_kwh"])
        yield say(f"Suspect {row['node']}: {words.evidence(row)}. {lost} lost.")
    if result.exclude:
        yield say(f"Until checked, and for a week at most: {words.exclude_line(result)}")
    if safest := words.safest(result, 3):
        yield say(f"Safest for a job of {hours(result.horizon_h)}: {', '.join(safest)}.")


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
    yield from (say(line) for line in lines)
    outages = result.tables["outages"]
    if len(outages):
        cells = (
            (
                moment(o["start"]),
                duration((o["end"] - o["start"]).total_seconds()) if o["end"] else "open",
                o["kind"],
                shortened(o["reason"] or "", 90),
            )
            for o in outages[:_ROWS].to_pylist()
        )
        yield Grid([(f"outages ({len(outages):,})", "for", "kind", "reason"), *cells], words=[3])
    if len(jobs := result.tables.get("failed_jobs", ())):
        runs = (
            (
                shortened(j["job"]),
                moment(j["end"]),
                duration(j["run_s"]),
                j["line"],
                j["user"] or "",
            )
            for j in jobs[:_ROWS].to_pylist()
        )
        yield Grid([(f"failed ({len(jobs):,})", "ended", "after", "as", "user"), *runs], words=[4])


def _backtest(result: Nodes) -> Iterator[RenderableType]:
    if not result.backtest:
        return
    rows = [["backtest", "AUC", "Brier skill (95%)", "top tenth", "accuracy"]]
    for method, label in words.METHODS.items():
        score = result.backtest[method]
        rows.append(
            [
                label,
                words.scored(score, "auc", with_interval=False),
                words.scored(score, "brier_skill"),
                words.scored(score, "top_tenth", with_interval=False),
                f"{percent(score.instant_accuracy)}, {percent(score.duration_accuracy)}",
            ]
        )
    yield Grid(rows)
