"""What `run` did, or would have done: in the terminal and as a page."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType

from wattback.core.text import counted
from wattback.core.units import HOUR_S
from wattback.history.hostlist import fold
from wattback.live.result import Run
from wattback.live.snapshot import expand
from wattback.report import palette
from wattback.report.terminal import Grid, say
from wattback.report.words import duration, energy, figure, percent

if TYPE_CHECKING:
    from wattback.report.charts import Chart

_DAYS, _DECISIONS, _HOSTS_WIDTH = 7, 6, 100
# Each event as it reads with --apply, and in shadow mode.
_EVENTS = {
    "sleep": ("Switching off", "Would switch off"),
    "wake": ("Waking", "Would wake"),
    "quarantine": ("Quarantining", "Would quarantine"),
    "lift": ("Putting back in service", "Would put back in service"),
    "weigh": ("Setting the weight of", "Would set the weight of"),
    "finish": ("Finishing with", "Would finish with"),
    "refused": ("Left alone", "Left alone"),
    "taken": ("Left alone", "Left alone"),
    "withheld": ("Held back by", "Held back by"),
    "boot_failed": ("Failed boot of", "Failed boot of"),
    "trouble": ("Trouble", "Trouble"),
    "check": ("Note", "Note"),
    "history": ("Trouble", "Trouble"),
}
BARS = {"Saved": palette.OURS, "Predicted": palette.PREDICTED}


def headline(run: Run) -> str:
    if run.task == "check":
        return "--apply can run here." if run.ok else "--apply cannot run here yet."
    if run.task == "release":
        if run.left:
            verdict = "Released all but" if run.ok else "Stopped before releasing"
            return f"{verdict} {counted(len(run.left), 'node')}."
        return "Released: wattback holds no node." if run.ok else "Stopped before the end."
    saving = run.saving
    lead = "" if run.mode == "apply" else "Shadow mode: nothing was changed. "
    if not saving.watched_h:
        return f"{lead}Savings are counted from the second cycle."
    verb = "saved" if saving.realised_kwh >= 0 else "cost"
    verb = verb.capitalize() if run.mode == "apply" else f"It would have {verb}"
    text = f"{lead}{verb} {energy(abs(saving.realised_kwh))} (modelled)"
    text += f" in {duration(saving.watched_h * HOUR_S)}"
    if saving.predicted_kwh is not None:
        text += f", against a predicted saving of {energy(saving.predicted_kwh)}"
        if min(saving.predicted_kwh, saving.realised_kwh) > 0:
            text += f" ({percent(saving.realised_kwh / saving.predicted_kwh)})"
    return f"{text}."


def cost(run: Run) -> str:
    saving = run.saving
    text = f"The cost: {counted(saving.boots, 'boot')}"
    text += f" ({saving.failed_boots:,} failed)" if saving.failed_boots else ""
    if saving.added_wait_s is None:
        return f"{text}. No job started."
    text += f", and {duration(saving.added_wait_s)} of mean added wait"
    text += f" over {counted(saving.jobs, 'job')}"
    return text + (f" (allowed: {duration(run.max_wait_s)})." if run.max_wait_s else ".")


def _hosts(hosts: str) -> str:
    if len(hosts) <= _HOSTS_WIDTH:
        return hosts
    return f"{counted(len(expand(hosts)), 'node')} ({hosts[:_HOSTS_WIDTH].rpartition(',')[0]},…)"


def _deed(row: Mapping[str, Any], applied: bool) -> str:
    verb, hosts = _EVENTS.get(row["event"], ("", ""))[not applied], _hosts(row["nodes"])
    return f"{f'{verb} {hosts}'.strip()}: {row['reason'].removesuffix('.')}."


def line(row: Mapping[str, Any], applied: bool) -> str:
    return f"{row['time']:%Y-%m-%dT%H:%M:%SZ} {_deed(row, applied)}"


def _state(run: Run) -> Iterator[str]:
    if run.nodes:
        counts = ", ".join(f"{count:,} {name}" for name, count in run.nodes.items() if count)
        had = "had" if run.mode == "apply" else "would have had"
        yield f"At the last look, {run.cluster} {had} {counts}."
    held = [f"{_hosts(hosts)} {how}" for how, hosts in run.holding.items() if hosts]
    if held and run.task != "release":
        yield f"wattback {'holds' if run.mode == 'apply' else 'would hold'} {'; '.join(held)}."
    by_cause = defaultdict(list)
    for node, cause in run.left.items():
        by_cause[cause].append(node)
    for cause, nodes in by_cause.items():
        yield f"Left {_hosts(fold(nodes))}: {cause}."


def _day_rows(run: Run, last: int) -> list[list[str]]:
    header = ["day (UTC)", "hours", "saved kWh", "predicted", "node-h off", "boots", "added wait"]
    amounts = ("watched_h", "realised_kwh", "predicted_kwh", "off_node_hours", "boots")
    return [header] + [
        [day["day"], *(figure(day[name]) for name in amounts), duration(day["added_wait_s"])]
        for day in run.tables["days"].to_pylist()[-last:]
    ]


def summary(run: Run) -> RenderableType:
    parts: list[RenderableType] = [say(headline(run), "bold")]
    for finding in run.checks:
        label = "NO  " if finding.blocking else "note" if finding.mend else "ok  "
        parts.append(say(f"{label} {finding.text}", "bold" if finding.blocking else ""))
        parts += [say(f"     {finding.mend}")] if finding.mend else []
    if run.saving.watched_h and run.task != "release":
        parts.append(say(cost(run)))
        parts += [Grid(_day_rows(run, _DAYS))] if run.task == "report" else []
    parts += map(say, _state(run))
    decisions = run.tables["decisions"].to_pylist() if run.task != "release" else []
    parts += [say(line(row, run.mode == "apply"), "dim") for row in decisions[-_DECISIONS:]]
    return Group(*parts)


def _chart(run: Run) -> "Chart | None":
    from wattback.report import charts
    from wattback.report.plots import Amounts, Boxes, Names, Plot

    days = run.tables["days"].to_pylist()[-31:]
    if len(days) < 2:
        return None
    columns = dict(zip(BARS, ("realised_kwh", "predicted_kwh"), strict=True))
    keys = {n: BARS[n] for n in BARS if any(day[columns[n]] is not None for day in days)}

    def plot(_: int) -> Plot:
        bars = []
        for place, (name, paint) in enumerate(keys.items()):
            thickness = 0.8 / len(keys)
            for n, day in enumerate(days):
                left = n - 0.4 + place * thickness
                if (kwh := day[columns[name]]) is not None:
                    bars.append(Boxes(left, left + thickness, 0, kwh, paint))
        names = Names(tuple(day["day"][5:] for day in days))
        return Plot(names, Amounts("kWh"), tuple(bars), height_px=200)

    return charts.draw(plot, keys)


def page(run: Run) -> str:
    from wattback.report.page import template

    return template("run.html").render(
        title=f"{run.cluster or 'The cluster'}, live",
        headline=headline(run),
        result=run,
        cost=cost(run),
        state=list(_state(run)),
        chart=_chart(run),
        days=_day_rows(run, 92),
        decisions=[
            (row["time"], _deed(row, run.mode == "apply"))
            for row in run.tables["decisions"].to_pylist()[:-51:-1]
        ],
    )
